//! Columns from samples of records.

use std::fmt;

use hashbrown::HashMap;
use millrace_scalar::{Column, SqlResult, SqlType};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;

use super::cannot_infer;
use super::guess::Guess;
use crate::format::{Sample, Spelling, Table};

/// A longer name would be cut, and would then match no field.
const MAX_NAME_BYTES: usize = 63;

/// The fields of the records so far, in the order in which they first appeared.
pub(crate) struct Survey {
    spelling: Spelling,
    fields: Vec<(String, Guess)>,
    positions: HashMap<String, usize>,
}

impl Survey {
    pub fn new(spelling: Spelling) -> Self {
        Self { spelling, fields: Vec::new(), positions: HashMap::new() }
    }

    pub fn add(&mut self, sample: Sample) -> SqlResult<()> {
        match sample {
            Sample::Json(lines) => lines.lines().for_each(|line| self.add_json(line.as_bytes())),
            Sample::Csv(table) => self.add_table(&table)?,
            Sample::Text => drop(self.position("line")),
        }
        Ok(())
    }

    /// A record that is not an object adds nothing: it will be rejected when it is read.
    pub fn add_json(&mut self, record: &[u8]) {
        let spelling = self.spelling;
        let members = serde_json::Deserializer::from_slice(record).deserialize_map(Members);
        for (name, value) in members.unwrap_or_default().iter().filter(|(name, _)| !name.is_empty()) {
            let position = self.position(name);
            self.fields[position].1.add_json(value, &spelling);
        }
    }

    fn add_table(&mut self, Table { delimiter, header, rows }: &Table) -> SqlResult<()> {
        let numbered = || (1..=rows.first().map_or(0, Vec::len)).map(|number| format!("column{number}")).collect();
        let headings = header.clone().unwrap_or_else(numbered);
        let is_number = |heading: &String| heading.parse::<f64>().is_ok();
        if is_number(&headings[0]) {
            return Err(cannot_infer(format!("the first heading, {}, looks like data", headings[0]))
                .hint("Set header = false if the file has no header, or list the columns after the source's name."));
        }
        let (spelling, mut seen) = (self.spelling.with_delimiter(*delimiter), Vec::new());
        for (cell, heading) in headings.iter().enumerate().filter(|(_, heading)| !heading.is_empty()) {
            let position = self.position(&heading.replace([' ', '-'], "_"));
            if seen.contains(&position) {
                return Err(cannot_infer(format!("the header has \"{heading}\" more than once")));
            }
            seen.push(position);
            let guess = &mut self.fields[position].1;
            rows.iter().filter_map(|row| row.get(cell)).for_each(|value| guess.add_text(value, &spelling));
        }
        Ok(())
    }

    /// Names are in lower case, so that queries need no quotes.
    fn position(&mut self, name: &str) -> usize {
        *self.positions.entry(name.to_lowercase()).or_insert_with_key(|name| {
            self.fields.push((name.clone(), Guess::default()));
            self.fields.len() - 1
        })
    }

    pub fn columns(self) -> SqlResult<Vec<Column>> {
        let column = |(name, guess): (String, Guess)| match guess.finish() {
            Ok(ty) => named(name, ty),
            Err(doubt) => Err(cannot_infer(format!("in column \"{name}\", {}", doubt.message))),
        };
        match self.fields.is_empty() {
            true => Err(cannot_infer("its input holds no record yet")),
            false => self.fields.into_iter().map(column).collect(),
        }
    }
}

pub(crate) fn named(name: String, ty: SqlType) -> SqlResult<Column> {
    if name.len() > MAX_NAME_BYTES || name.contains('\0') {
        return Err(cannot_infer(format!(
            "{name:?} is longer than {MAX_NAME_BYTES} bytes, or is no name for a column"
        )));
    }
    Ok(Column::new(name, ty))
}

/// Reads an object's members in the order in which they are written.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, Value)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
