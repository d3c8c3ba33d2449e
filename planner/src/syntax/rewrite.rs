//! Keeps the text of a definition in step with each `ALTER` of it. All that the change leaves alone stays as written.

use std::ops::Range;

use sqlparser::tokenizer::Token;

use super::spelling::{Edit, Spelling, quote_name, quote_names, quote_path, quote_text, splice};
use crate::catalog::{Definition, Kind, Name};

impl Definition {
    /// The same under another name.
    pub fn renamed(&self, name: Name) -> Self {
        let mut renamed = Self { name, ..self.clone() };
        if let Kind::Dashboard(dashboard) = &self.kind {
            renamed.sql = dashboard.layout.statement(&renamed.name, false);
        } else if !matches!(self.kind, Kind::Index(_)) {
            let spelling = Spelling::of(&self.sql);
            let written = spelling.created_name();
            let elements = spelling.parenthesized(written.end);
            let qualifies =
                |index: &usize| spelling.name(*index) == self.name.name && spelling.token(index + 1) == &Token::Period;
            // A trigger is in the schema of its relation.
            let name =
                if self.trigger().is_some() { quote_name(&renamed.name.name) } else { quote_path(&renamed.name) };
            let mut edits = vec![(spelling.bytes(written), name)];
            let qualifier = quote_name(&renamed.name.name);
            edits.extend(elements.filter(qualifies).map(|index| (spelling.bytes(index..index + 1), qualifier.clone())));
            renamed.edit(edits);
        }
        renamed
    }

    pub(crate) fn rename_column(&mut self, column: usize, name: &str) {
        self.spell_out_columns();
        let old = std::mem::replace(&mut self.columns[column].name, name.to_owned());
        let spelling = Spelling::of(&self.sql);
        let list = spelling.parenthesized(spelling.created_name().end);
        if matches!(self.kind, Kind::Table(_) | Kind::Source(_)) {
            let mentions = spelling.items(list).into_iter().flat_map(|item| column_names(&spelling, item));
            let mentions = mentions.filter(|&index| spelling.name(index) == old);
            self.edit(mentions.map(|index| (spelling.bytes(index..index + 1), quote_name(name))).collect());
        } else {
            let names = quote_names(self.columns.iter().map(|column| &column.name));
            let space = if list.is_empty() { " " } else { "" };
            self.edit(vec![(spelling.bytes(list), format!("{space}({names})"))]);
        }
    }

    /// Lists a column, as it was written, after those that the definition has so far.
    pub(crate) fn write_column(&mut self, written: &str) {
        self.spell_out_columns();
        let spelling = Spelling::of(&self.sql);
        let last = spelling.parenthesized(spelling.created_name().end).end - 1;
        self.edit(vec![(spelling.bytes(last..last), format!(", {written}"))]);
    }

    /// Sets an option, or with no value takes it away.
    pub(crate) fn write_option(&mut self, name: &str, value: Option<&str>) {
        let spelling = Spelling::of(&self.sql);
        let clause = spelling.options();
        let parts: Vec<String> = name.split('.').map(quote_name).collect();
        let mut setting = value.map(|value| format!("{} = {}", parts.join("."), quote_text(value)));
        let mut settings = Vec::new();
        for item in spelling.items((clause.start + 1).min(clause.end)..clause.end) {
            let written: Vec<&str> = spelling.path(item.start).step_by(2).map(|index| spelling.name(index)).collect();
            match written.join(".").to_lowercase() == name {
                true => settings.extend(setting.take()),
                false => settings.push(spelling.text(item).to_owned()),
            }
        }
        settings.extend(setting);
        let space = if clause.is_empty() { " " } else { "" };
        let text = if settings.is_empty() { String::new() } else { format!("{space}WITH ({})", settings.join(", ")) };
        self.edit(vec![(spelling.bytes(clause), text)]);
    }

    /// Lists the columns of a table that was made from a query.
    pub(super) fn spell_out_columns(&mut self) {
        let spelling = Spelling::of(&self.sql);
        let (list, query) = (spelling.parenthesized(spelling.created_name().end), spelling.query_start());
        if !matches!(self.kind, Kind::Table(_)) || query == spelling.len() {
            return;
        }
        let columns: Vec<String> =
            self.columns.iter().map(|column| format!("{} {:#}", quote_name(&column.name), column.ty)).collect();
        let space = if list.is_empty() { " " } else { "" };
        let rest = spelling.bytes(query..query).start..self.sql.len();
        self.edit(vec![(spelling.bytes(list), format!("{space}({})", columns.join(", "))), (rest, String::new())]);
    }

    fn edit(&mut self, edits: Vec<Edit>) {
        let characters = |text: &str| text.chars().count();
        let shift = |(bytes, replacement): &Edit| {
            let growth = characters(replacement) as isize - characters(&self.sql[bytes.clone()]) as isize;
            (characters(&self.sql[..bytes.end]), growth)
        };
        let shifts: Vec<(usize, isize)> = edits.iter().map(shift).collect();
        self.sql = splice(&self.sql, edits);
        self.move_references(|place| {
            place.saturating_add_signed(shifts.iter().filter(|(end, _)| *end < place).map(|(_, growth)| growth).sum())
        });
    }

    pub(crate) fn move_references(&mut self, moved: impl Fn(usize) -> usize) {
        let references = match &mut self.kind {
            Kind::View(view) => &mut view.references,
            Kind::MaterializedView(view) => &mut view.references,
            Kind::Sink(sink) => &mut sink.references,
            _ => return,
        };
        references.iter_mut().flat_map(|reference| &mut reference.places).for_each(|place| *place = moved(*place));
    }
}

/// The tokens of a column's definition, a constraint or a watermark that may name a column, and not a type or a function.
fn column_names(spelling: &Spelling, item: Range<usize>) -> Vec<usize> {
    let is_named = matches!(spelling.word(item.start), "constraint" | "primary" | "unique" | "check");
    let is_watermark = (spelling.word(item.start), spelling.word(item.start + 1)) == ("watermark", "for");
    let outermost: Vec<usize> = spelling.outermost(item.clone()).collect();
    let expression = outermost.iter().copied().find(|&index| spelling.word(index) == "as").unwrap_or(item.end);
    let names_column = |&index: &usize| {
        let is_inside = !outermost.contains(&index);
        let is_other =
            matches!(spelling.token(index + 1), Token::LParen | Token::Period | Token::SingleQuotedString(_))
                || spelling.token(index - 1) == &Token::DoubleColon
                || (is_inside && spelling.word(index - 1) == "as");
        index == item.start + 2 * usize::from(is_watermark) && !is_named
            || (is_inside || index > expression) && !is_other
    };
    item.clone().filter(names_column).collect()
}
