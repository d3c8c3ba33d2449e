//! Working out a CSV file's dialect from its first lines.

use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::csv::{BadQuote, Dialect, Separators};
use super::encoding::Charset;
use super::{Layout, Syntax};
use crate::options::{Options, invalid_value};
use crate::schema::Schema;

/// In order of preference.
const DELIMITERS: [u8; 4] = *b",;\t|";

/// How many lines of titles and comments may come before a header.
pub(super) const MAX_TITLE_LINES: usize = 32;

pub(super) struct CsvOptions {
    pub has_header: bool,
    pub delimiters: Vec<u8>,
    pub null: String,
    keeps_empty_rows: bool,
}

/// The record at some line, as one delimiter splits it.
struct Candidate {
    separators: Separators,
    cells: Vec<String>,
    lines: usize,
}

impl CsvOptions {
    pub fn new(options: Options) -> SqlResult<Self> {
        let delimiters = match options.get("delimiter").map(|value| (value, value.as_bytes())) {
            None => DELIMITERS.to_vec(),
            Some(("\\t", _)) => vec![b'\t'],
            Some((_, &[byte])) if !matches!(byte, b'"' | b'\r' | b'\n') => vec![byte],
            Some((value, _)) => {
                return Err(invalid_value("delimiter", value)
                    .hint("A delimiter is one ASCII character, other than a quote or the end of a line."));
            }
        };
        let null = options.get("null").unwrap_or_default().to_owned();
        let keeps_empty_rows = options.flag("keep_empty_rows")?.unwrap_or(false);
        Ok(Self { has_header: options.flag("header")?.unwrap_or(true), delimiters, null, keeps_empty_rows })
    }

    /// For records that have the fields in order, and no header to tell the delimiter by.
    pub fn positional(self, schema: &Schema) -> Dialect {
        let separators = Separators { delimiter: self.delimiters[0], terminator: b'\n' };
        let (fields, null) = ((0..schema.fields().count()).map(Some).collect(), self.null);
        Dialect { separators, fields, title_lines: 0, header_lines: 0, null, is_spaced: false, keeps_empty_rows: true }
    }

    /// `head` starts after the byte-order mark.
    pub fn layout(&self, head: &[u8], is_whole: bool, charset: Charset, schema: &Schema) -> SqlResult<Option<Layout>> {
        let units = charset.units(head);
        let Some(terminator) = csv_terminator(&units, is_whole) else { return Ok(None) };
        let line_ends: Vec<usize> = memchr::memchr_iter(terminator, &units).map(|end| end + 1).collect();
        let whole_lines = if is_whole { head.len() } else { line_ends.last().unwrap_or(&0) * charset.unit_len() };
        let text = charset.transcode(&head[..whole_lines], terminator);
        let Some(dialect) = self.dialect(&text, terminator, is_whole, schema)? else { return Ok(None) };
        let header_end = match dialect.title_lines + dialect.header_lines {
            0 => 0,
            lines => line_ends.get(lines - 1).map_or(head.len(), |end| end * charset.unit_len()),
        };
        Ok(Some(Layout {
            charset,
            terminator,
            data_start: charset.mark_len + header_end,
            syntax: Syntax::Csv(dialect),
        }))
    }

    fn dialect(&self, text: &str, terminator: u8, is_whole: bool, schema: &Schema) -> SqlResult<Option<Dialect>> {
        let dialect = |separators, fields, title_lines, header_lines, is_spaced| {
            let (null, keeps_empty_rows) = (self.null.clone(), self.keeps_empty_rows);
            Ok(Some(Dialect { separators, fields, title_lines, header_lines, null, is_spaced, keeps_empty_rows }))
        };
        let (mut next_start, mut saw_record) = (0, false);
        for (index, line) in text.split_inclusive(char::from(terminator)).enumerate() {
            let start = next_start;
            next_start += line.len();
            if line.trim_ascii().is_empty() {
                continue;
            }
            let Some(candidates) = self.candidates(&text[start..], terminator, is_whole) else { return Ok(None) };
            if !self.has_header {
                let width = schema.fields().count();
                let closest = candidates.iter().min_by_key(|candidate| candidate.cells.len().abs_diff(width));
                let preferred = Separators { delimiter: self.delimiters[0], terminator };
                let separators = closest.map_or(preferred, |candidate| candidate.separators);
                return dialect(separators, (0..width).map(Some).collect(), 0, 0, false);
            }
            let named =
                |candidate: &&Candidate| candidate.cells.iter().filter_map(|cell| field_for(cell, schema)).count();
            if let Some(header) = candidates.iter().rev().max_by_key(named).filter(|header| named(header) > 0) {
                let mut later = header.cells[1..].iter().filter(|cell| !cell.is_empty()).peekable();
                let is_spaced = later.peek().is_some() && later.all(|cell| cell.starts_with(' '));
                return dialect(header.separators, header.fields(schema)?, index, header.lines, is_spaced);
            }
            saw_record |= candidates.iter().any(|candidate| candidate.cells.len() >= schema.fields().count());
            if index >= MAX_TITLE_LINES {
                return Err(no_header(text, schema));
            }
        }
        if saw_record || (is_whole && !text.trim_ascii().is_empty()) { Err(no_header(text, schema)) } else { Ok(None) }
    }

    /// The ways to read the first record of `text`, or `None` if it may be unfinished.
    fn candidates(&self, text: &str, terminator: u8, is_whole: bool) -> Option<Vec<Candidate>> {
        let (mut candidates, mut cells) = (Vec::new(), Vec::new());
        for &delimiter in &self.delimiters {
            let separators = Separators { delimiter, terminator };
            match separators.split(text.as_bytes(), 0, &mut cells) {
                Ok(end) => candidates.push(Candidate {
                    separators,
                    cells: cells.iter().map(|cell| cell.value(text).into_owned()).collect(),
                    lines: text[..end].split(char::from(terminator)).count(),
                }),
                Err(BadQuote::Unclosed) if !is_whole => return None,
                Err(_) => {}
            }
        }
        Some(candidates)
    }
}

impl Candidate {
    /// The field that each cell of a header names. A delimiter at the end of the line adds no cell.
    fn fields(&self, schema: &Schema) -> SqlResult<Vec<Option<usize>>> {
        let width = self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        let fields: Vec<_> = self.cells[..width].iter().map(|cell| field_for(cell, schema)).collect();
        for (field, (_, column)) in schema.fields().enumerate() {
            match fields.iter().filter(|&&named| named == Some(field)).count() {
                0 => tracing::warn!(column = column.name, "a CSV header lacks a column, which will be NULL"),
                1 => {}
                _ => return Err(bad_header(format!("its header names column \"{}\" more than once", column.name))),
            }
        }
        Ok(fields)
    }
}

/// The byte that ends lines, or `None` if that takes more of the file.
pub(super) fn csv_terminator(units: &[u8], is_whole: bool) -> Option<u8> {
    match memchr::memchr2(b'\r', b'\n', units).map(|first| &units[first..]) {
        None | Some(b"\r") if !is_whole => None,
        Some([b'\r', b'\n' | b'\r', ..] | [b'\n', ..]) | None if units.contains(&b'\n') => Some(b'\n'),
        _ => Some(b'\r'),
    }
}

/// People write `Unit Price` for `unit_price`.
fn field_for(heading: &str, schema: &Schema) -> Option<usize> {
    let heading = heading.trim();
    schema.field_named(heading).or_else(|| schema.field_named(&heading.replace([' ', '-'], "_")))
}

fn no_header(text: &str, schema: &Schema) -> SqlError {
    let first_line: String =
        text.trim_start().chars().take_while(|next| !next.is_control() || *next == '\t').take(200).collect();
    let names: Vec<&str> = schema.fields().map(|(_, column)| column.name.as_str()).collect();
    bad_header("it has no header that names one of the source's columns".to_owned())
        .detail(format!("The first line is \"{first_line}\", and the columns are {}.", names.join(", ")))
        .hint("Set header = false if the file has no header, or delimiter if it is not a comma, semicolon, tab or bar.")
}

fn bad_header(message: String) -> SqlError {
    SqlError::new(SqlState::BadCopyFileFormat, message)
}
