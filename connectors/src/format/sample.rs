//! The first records of a file, read without knowing its columns.

use hashbrown::HashMap;
use millrace_scalar::SqlResult;

use super::csv::Separators;
use super::header::{CsvOptions, MAX_TITLE_LINES, csv_terminator};
use super::{Format, Kind};

/// How many records decide the delimiter.
const SNIFFED_RECORDS: usize = 100;

pub(crate) enum Sample {
    /// Whole lines, each of which should be an object.
    Json(String),
    Csv(Table),
    Text,
}

pub(crate) struct Table {
    pub delimiter: u8,
    pub header: Option<Vec<String>>,
    /// A NULL is empty.
    pub rows: Vec<Vec<String>>,
}

impl Format {
    /// `None` if `head` holds too little. `is_whole` says that it is all of the file.
    pub fn sample(&self, head: &[u8], is_whole: bool) -> SqlResult<Option<Sample>> {
        let Some(charset) = self.charset(head, is_whole)? else { return Ok(None) };
        let body = &head[charset.mark_len..];
        Ok(match &self.kind {
            Kind::Csv(options) => csv_terminator(&charset.units(body), is_whole).and_then(|terminator| {
                let text = charset.transcode(body, terminator);
                let len = if is_whole { text.len() } else { text.rfind(char::from(terminator))? };
                options.table(&text[..len], terminator).map(Sample::Csv)
            }),
            Kind::Json => self.plain_layout(body, is_whole, charset).map(|layout| {
                let len = if is_whole { body.len() } else { layout.whole_records(body) };
                let text = layout.excerpt(&body[..len]);
                Sample::Json(String::from_utf8_lossy(&layout.as_lines(&text).unwrap_or(text)).into_owned())
            }),
            Kind::Text | Kind::Parquet => Some(Sample::Text),
        })
    }
}

impl CsvOptions {
    fn table(&self, text: &str, terminator: u8) -> Option<Table> {
        let records = |delimiter| records(text, Separators { delimiter, terminator });
        // The delimiter is the one that gives the most records one width.
        let agreement = |&delimiter: &u8| {
            let mut counts: HashMap<usize, usize> = HashMap::new();
            records(delimiter).take(SNIFFED_RECORDS).for_each(|cells| *counts.entry(cells.len()).or_default() += 1);
            counts.into_iter().map(|(width, count)| (width > 1 && count > 1, count, width)).max()
        };
        let delimiter = self.delimiters.iter().copied().rev().max_by_key(agreement)?;
        let (_, _, width) = agreement(&delimiter)?;
        let mut rows: Vec<Vec<String>> = records(delimiter).filter(|cells| cells.len() >= width).collect();
        let filled = |cells: &Vec<String>| cells.iter().filter(|cell| !cell.is_empty()).count();
        let most = rows.iter().take(MAX_TITLE_LINES).map(filled).max()?;
        // A title leaves most cells empty, and a header at most the one above a row's number.
        let is_header = |cells: &Vec<String>| filled(cells) + usize::from(cells[0].is_empty()) >= most;
        let header = rows.iter().position(is_header).filter(|_| self.has_header);
        let header = header.and_then(|line| rows.drain(..=line).next_back());
        rows.iter_mut().flatten().filter(|cell| **cell == self.null).for_each(String::clear);
        Some(Table { delimiter, header, rows })
    }
}

fn records(text: &str, separators: Separators) -> impl Iterator<Item = Vec<String>> {
    let (mut at, mut cells) = (0, Vec::new());
    std::iter::from_fn(move || {
        while at < text.len() {
            let Ok(end) = separators.split(text.as_bytes(), at, &mut cells) else {
                at = separators.next_line(text.as_bytes(), at);
                continue;
            };
            let start = std::mem::replace(&mut at, end + 1);
            let record: Vec<String> = cells.iter().map(|cell| cell.value(text).trim().to_owned()).collect();
            if !text[start..end].starts_with("sep=") && record.iter().any(|cell| !cell.is_empty()) {
                return Some(record);
            }
        }
        None
    })
}
