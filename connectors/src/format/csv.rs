//! CSV records.
//!
//! A quote opens a field only at its start. When the quote is never closed, or is closed in the middle of a field,
//! only the line that opened it is malformed: a stray quote does not swallow the records after it.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use wide::u8x16;

use super::fields::{Fault, Field, Records};
use super::null_advice;

/// How one file is written.
#[derive(Serialize, Deserialize)]
pub(super) struct Dialect {
    pub separators: Separators,
    /// For each cell of a record, the field that it fills.
    pub fields: Vec<Option<usize>>,
    /// The lines before the header, and those of the header.
    pub title_lines: usize,
    pub header_lines: usize,
    pub null: String,
    /// Whether a space follows each delimiter, and so is no part of a value.
    pub is_spaced: bool,
    /// Whether a line of only delimiters is a row of NULLs, and not an empty row of a spreadsheet.
    pub keeps_empty_rows: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Separators {
    pub delimiter: u8,
    pub terminator: u8,
}

/// One value of a record, without its quotes.
pub(super) struct Cell {
    range: Range<usize>,
    is_quoted: bool,
    has_doubled_quotes: bool,
}

impl Cell {
    pub fn value<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let written = &text[self.range.clone()];
        if self.has_doubled_quotes { written.replace("\"\"", "\"").into() } else { written.into() }
    }
}

#[derive(PartialEq)]
pub(super) enum BadQuote {
    Unclosed,
    Stray,
}

impl Separators {
    /// Finds the cells of the record at `at`, and gives the position of its terminator or the end of the input.
    #[inline(always)]
    pub fn split(self, bytes: &[u8], mut at: usize, cells: &mut Vec<Cell>) -> Result<usize, BadQuote> {
        cells.clear();
        loop {
            let opening = self.skip_padding(bytes, at);
            let end = if bytes.get(opening) == Some(&b'"') {
                let cell = quoted_cell(bytes, opening + 1)?;
                let mut end = self.skip_padding(bytes, cell.range.end + 1);
                end += usize::from(self.terminator == b'\n' && bytes.get(end) == Some(&b'\r'));
                cells.push(cell);
                end
            } else {
                let end = self.next_separator(bytes, at);
                let has_return = bytes.get(end) != Some(&self.delimiter) && bytes[at..end].ends_with(b"\r");
                cells.push(Cell {
                    range: at..end - usize::from(has_return),
                    is_quoted: false,
                    has_doubled_quotes: false,
                });
                end
            };
            match bytes.get(end) {
                Some(&byte) if byte == self.delimiter => at = end + 1,
                Some(&byte) if byte != self.terminator => return Err(BadQuote::Stray),
                _ => return Ok(end),
            }
        }
    }

    #[inline(always)]
    fn skip_padding(self, bytes: &[u8], mut at: usize) -> usize {
        while bytes.get(at) == Some(&b' ') && self.delimiter != b' ' {
            at += 1;
        }
        at
    }

    #[inline(always)]
    fn next_separator(self, bytes: &[u8], at: usize) -> usize {
        // Most cells are too short to repay a call.
        if let Some(&block) = bytes[at..].first_chunk() {
            let equal = |byte| u8x16::new(block).cmp_eq(u8x16::splat(byte));
            let mask = (equal(self.delimiter) | equal(self.terminator)).move_mask();
            if mask != 0 {
                return at + mask.trailing_zeros() as usize;
            }
        }
        memchr::memchr2(self.delimiter, self.terminator, &bytes[at..]).map_or(bytes.len(), |found| at + found)
    }

    /// The length of the whole records in `lines`, which end with a terminator. Only lines with quotes are split.
    pub fn whole_records(self, lines: &[u8]) -> usize {
        let (mut at, mut cells) = (0, Vec::new());
        while let Some(quote) = memchr::memchr(b'"', &lines[at..]) {
            at += memchr::memrchr(self.terminator, &lines[at..at + quote]).map_or(0, |end| end + 1);
            at = match self.split(lines, at, &mut cells) {
                Ok(end) => end + 1,
                Err(BadQuote::Unclosed) => return at,
                Err(BadQuote::Stray) => self.next_line(lines, at),
            };
        }
        lines.len()
    }

    pub fn next_line(self, bytes: &[u8], at: usize) -> usize {
        memchr::memchr(self.terminator, &bytes[at..]).map_or(bytes.len(), |end| at + end + 1)
    }
}

fn quoted_cell(bytes: &[u8], start: usize) -> Result<Cell, BadQuote> {
    let mut at = start;
    loop {
        let quote = at + memchr::memchr(b'"', &bytes[at..]).ok_or(BadQuote::Unclosed)?;
        if bytes.get(quote + 1) != Some(&b'"') {
            return Ok(Cell { range: start..quote, is_quoted: true, has_doubled_quotes: at > start });
        }
        at = quote + 2;
    }
}

impl Dialect {
    pub fn decode(&self, records: &mut Records, at_start: bool) {
        let bytes = records.input.text().as_bytes();
        let may_be_invalid = memchr::memchr(0, bytes).is_some();
        let lacks_fields = self.fields.iter().flatten().count() < records.fields.len();
        let mut start = if at_start { self.skip_header(records) } else { 0 };
        for field in &mut records.fields {
            field.spelling = field.spelling.with_delimiter(self.separators.delimiter);
        }
        let mut cells = Vec::new();
        while start < bytes.len() {
            let (end, outcome) = match self.separators.split(bytes, start, &mut cells) {
                Ok(end) if self.is_blank(&cells, bytes) => {
                    start = end + 1;
                    continue;
                }
                Ok(end) if may_be_invalid => {
                    (end, records.require_valid_text(start..end).and_then(|()| self.push_cells(records, &cells)))
                }
                Ok(end) => (end, self.push_cells(records, &cells)),
                Err(_) => (records.line_end(start), Err(Fault::new("a quoted field does not end with its quote"))),
            };
            match outcome {
                Ok(()) => {
                    if lacks_fields {
                        records.fill_missing();
                    }
                    records.accept(start..end);
                }
                Err(fault) => records.reject(start..end, fault),
            }
            start = end + 1;
        }
    }

    /// Each range holds one record, which may end with a line break.
    pub fn decode_messages(&self, records: &mut Records, ranges: impl Iterator<Item = Range<usize>>) {
        let (bytes, mut cells) = (records.input.text().as_bytes(), Vec::new());
        for field in &mut records.fields {
            field.spelling = field.spelling.with_delimiter(self.separators.delimiter);
        }
        for range in ranges {
            let outcome = match self.separators.split(&bytes[..range.end], range.start, &mut cells) {
                Ok(end) if end + 1 < range.end => Err(Fault::new("the message holds more than one line")),
                Ok(_) => records.require_valid_text(range.clone()).and_then(|()| self.push_cells(records, &cells)),
                Err(_) => Err(Fault::new("a quoted field does not end with its quote")),
            };
            match outcome {
                Ok(()) => records.accept(range),
                Err(fault) => records.reject(range, fault),
            }
        }
    }

    #[inline(always)]
    fn is_blank(&self, cells: &[Cell], bytes: &[u8]) -> bool {
        let is_empty = |cell: &Cell| !cell.is_quoted && bytes[cell.range.clone()].trim_ascii().is_empty();
        (cells.len() == 1 || !self.keeps_empty_rows) && cells.iter().all(is_empty)
    }

    /// A title is listed as malformed, so that no line vanishes unseen.
    fn skip_header(&self, records: &mut Records) -> usize {
        let bytes = records.input.text().as_bytes();
        let mut start = 0;
        for line in 0..self.title_lines + self.header_lines {
            let end = records.line_end(start);
            // Spreadsheets announce their delimiter as in `sep=;`.
            let written = &bytes[start..end];
            let is_title = !matches!(written, [b's', b'e', b'p', b'=', _] | [b's', b'e', b'p', b'=', _, b'\r'])
                && written.iter().any(|byte| !byte.is_ascii_whitespace() && *byte != self.separators.delimiter);
            if line < self.title_lines && is_title {
                records.reject(start..end, Fault::new("the line comes before the header"));
            }
            start = bytes.len().min(end + 1);
        }
        start
    }

    #[inline(always)]
    fn push_cells(&self, records: &mut Records, cells: &[Cell]) -> Result<(), Fault> {
        let surplus = cells.get(self.fields.len()..);
        if !surplus.is_some_and(|surplus| surplus.iter().all(|cell| cell.range.is_empty())) {
            return Err(Fault::new(format_args!("expected {} fields, found {}", self.fields.len(), cells.len())));
        }
        let text = records.input.text();
        for (cell, field) in cells.iter().zip(&self.fields) {
            let Some(field) = field.map(|field| &mut records.fields[field]) else { continue };
            let is_padded = self.is_spaced && !cell.is_quoted && text[cell.range.clone()].starts_with(' ');
            let cell = &Cell { range: cell.range.start + usize::from(is_padded)..cell.range.end, ..*cell };
            if self.is_null(cell, field, text.as_bytes()) {
                field.push_null();
            } else if cell.has_doubled_quotes {
                field.push_text(&cell.value(text))?;
            } else {
                let advised = |fault: Fault| fault.with_advice(null_advice(&text[cell.range.clone()]));
                field.push_slice(cell.range.clone()).map_err(advised)?;
            }
        }
        Ok(())
    }

    /// Only text can be empty or spell the marker, so only there do quotes make a difference.
    #[inline(always)]
    fn is_null(&self, cell: &Cell, field: &Field, bytes: &[u8]) -> bool {
        let written = &bytes[cell.range.clone()];
        let is_marker = written.len() == self.null.len() && written.iter().eq(self.null.as_bytes());
        if field.is_text() {
            is_marker && !cell.is_quoted
        } else {
            is_marker || written.iter().all(|&byte| byte == b' ')
        }
    }
}
