//! JSON lines, scanned straight into columns.
//!
//! A program writes its members in the same order on every line. So for each name the scanner remembers the bytes
//! that last led from its value to the next one, such as `,"price":`, and tries them in one comparison. Only when that
//! fails does it tokenize the name and look it up.

pub(super) mod document;
mod syntax;
#[cfg(test)]
mod tests;

use hashbrown::HashMap;
use millrace_scalar::{Datum, SqlType};
use wide::u8x16;

use self::syntax::{expected, member_name, peek, plain_text_end, skip_spaces, unescape, value_end};
use super::Spelling;
use super::fields::{Fault, Field, Records};

/// Objects whose names are data, such as ids, must not grow the table of names without limit.
const MAX_NAMES: usize = 4096;

/// The entry of `Scanner::steps` for the start of a line, and the one shared by names past the limit.
const LINE_START: usize = 0;
const UNLISTED: usize = 1;

/// The way from the end of one value to the start of the next.
#[derive(Clone, Copy)]
struct Step {
    text: [u8x16; 2],
    /// A bit for each byte of the text. Zero if there is no prediction.
    mask: u32,
    len: usize,
    member: Member,
}

#[derive(Clone, Copy)]
struct Member {
    /// Where the step that follows this member is remembered.
    next_step: usize,
    field: usize,
    reading: Reading,
}

/// What to try first on a member's value.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Integer,
    Timestamp,
    Text,
    General,
    Skip,
}

impl Step {
    const UNKNOWN: Self = Self {
        text: [u8x16::ZERO; 2],
        mask: 0,
        len: 0,
        member: Member { next_step: UNLISTED, field: 0, reading: Reading::Skip },
    };

    fn new(text: &[u8], member: Member) -> Self {
        let mut padded = [0; 32];
        let Some(start) = padded.get_mut(..text.len()) else { return Self::UNKNOWN };
        start.copy_from_slice(text);
        let (halves, _) = padded.as_chunks();
        let mask = u32::MAX >> (32 - text.len());
        Self { text: [u8x16::new(halves[0]), u8x16::new(halves[1])], mask, len: text.len(), member }
    }

    #[inline(always)]
    fn matches(&self, bytes: &[u8], at: usize) -> bool {
        let Some(block) = bytes.get(at..).and_then(<[u8]>::first_chunk::<32>) else { return false };
        let (halves, _) = block.as_chunks();
        let equal = |half: usize| u8x16::new(halves[half]).cmp_eq(self.text[half]).move_mask() as u32;
        self.mask != 0 && (equal(0) | equal(1) << 16) & self.mask == self.mask
    }
}

struct Scanner<'a> {
    text: &'a str,
    steps: Vec<Step>,
    /// By name as it is written, with its quotes.
    members: HashMap<&'a str, Member>,
    unescaped: String,
    closers: Vec<u8>,
}

pub(super) fn decode(records: &mut Records) {
    let text = records.input.text();
    let steps = vec![Step::UNKNOWN; 2];
    let mut scanner = Scanner { text, steps, members: HashMap::new(), unescaped: String::new(), closers: Vec::new() };
    let mut start = 0;
    while start < text.len() {
        start = 1 + match scanner.record(records, start) {
            Ok(end) => {
                records.accept(start..end);
                end
            }
            Err(fault) => {
                let end = records.line_end(start);
                if skip_spaces(text.as_bytes(), start) < end {
                    records.reject(start..end, fault);
                }
                end
            }
        };
    }
}

impl Scanner<'_> {
    /// Adds a value to every field, and gives the end of the line.
    #[inline(always)]
    fn record(&mut self, records: &mut Records, mut at: usize) -> Result<usize, Fault> {
        let (bytes, row) = (self.text.as_bytes(), records.rows());
        let (mut step, mut fields_set) = (LINE_START, 0);
        loop {
            let predicted = &self.steps[step];
            let member = if predicted.matches(bytes, at) {
                at += predicted.len;
                predicted.member
            } else if peek(bytes, at) == b'}' && step != LINE_START {
                at += 1;
                break;
            } else {
                let (next, member) = self.learn_step(records, step, at)?;
                at = next;
                let Some(member) = member else { break };
                member
            };
            step = member.next_step;
            if member.reading == Reading::Skip {
                at = value_end(bytes, at, &mut self.closers)?;
                continue;
            }
            let field = &mut records.fields[member.field];
            if field.len == row {
                fields_set += 1;
            } else {
                // Of two members with one name, the last counts.
                field.truncate(row);
            }
            at = self.value(field, member.reading, at)?;
        }
        at = skip_spaces(bytes, at);
        if peek(bytes, at) != b'\n' {
            at = line_end_after_comma(bytes, at)?;
        }
        if fields_set < records.fields.len() {
            records.fill_missing();
        }
        Ok(at)
    }

    /// Goes from `start` to the next member's value, or past the end of the object.
    #[inline(never)]
    fn learn_step(&mut self, records: &Records, step: usize, start: usize) -> Result<(usize, Option<Member>), Fault> {
        let bytes = self.text.as_bytes();
        let at = skip_spaces(bytes, start);
        let name_start = match (step, peek(bytes, at)) {
            (LINE_START, b'{') if peek(bytes, skip_spaces(bytes, at + 1)) == b'}' => {
                return Ok((skip_spaces(bytes, at + 1) + 1, None));
            }
            (LINE_START, b'{') => skip_spaces(bytes, at + 1),
            (LINE_START, _) => return Err(expected("one object on each line", bytes, at)),
            (_, b'}') => return Ok((at + 1, None)),
            (_, b',') => skip_spaces(bytes, at + 1),
            _ => return Err(expected("a comma or a closing brace", bytes, at)),
        };
        let (name_end, value_start) = member_name(bytes, name_start)?;
        let name = &self.text[name_start..name_end];
        let member = self.members.get(name).copied().unwrap_or_else(|| {
            let field = unescape(name, &mut self.unescaped).ok().and_then(|name| records.schema.field_named(name));
            let reading = field.map_or(Reading::Skip, |field| reading(&records.fields[field]));
            let mut member = Member { next_step: UNLISTED, field: field.unwrap_or(0), reading };
            if self.members.len() < MAX_NAMES {
                member.next_step = self.steps.len();
                self.steps.push(Step::UNKNOWN);
                self.members.insert(name, member);
            }
            member
        });
        self.steps[step] = Step::new(&bytes[start..value_start], member);
        Ok((value_start, Some(member)))
    }

    /// Adds the value at `at`, and gives the position after it.
    #[inline(always)]
    fn value(&mut self, field: &mut Field, reading: Reading, at: usize) -> Result<usize, Fault> {
        let bytes = self.text.as_bytes();
        match (reading, peek(bytes, at)) {
            (Reading::Text, b'"') => {
                let end = plain_text_end(bytes, at + 1);
                if peek(bytes, end) == b'"' {
                    return field.push_slice(at + 1..end).map(|()| end + 1);
                }
            }
            (Reading::Integer, first) => {
                let digits = at + usize::from(first == b'-');
                let is_end =
                    |end| matches!(peek(bytes, end), b',' | b'}') && (peek(bytes, digits) != b'0' || end == digits + 1);
                if let Some(end) = field.push_plain(at, is_end) {
                    return Ok(end);
                }
            }
            (Reading::Timestamp, b'"') => {
                if let Some(end) = field.push_plain(at + 1, |end| peek(bytes, end) == b'"') {
                    return Ok(end + 1);
                }
            }
            _ => {}
        }
        self.general_value(field, at)
    }

    /// As `json_populate_record` does: a string gives its value to the column's parser, and all else its text.
    #[inline(never)]
    fn general_value(&mut self, field: &mut Field, at: usize) -> Result<usize, Fault> {
        let bytes = self.text.as_bytes();
        let start = skip_spaces(bytes, at);
        let end = value_end(bytes, start, &mut self.closers)?;
        match (bytes[start], &field.column.ty) {
            (b'n', _) => field.push_null(),
            (_, SqlType::Json | SqlType::Jsonb) => field.push_slice(start..end)?,
            (b'"', _) => match unescape(&self.text[start..end], &mut self.unescaped) {
                Ok(value) => field.push_text(value)?,
                Err(cause) => return Err(field.fault(cause)),
            },
            (b'[', SqlType::Array(element)) => field.push_datum(&self.array(field, element, start)?),
            (b'{', SqlType::Array(_)) => return Err(field.fault("expected an array, not an object")),
            (b'-' | b'0'..=b'9', _) if !field.is_text() => field.push_number(&self.text[start..end])?,
            _ => field.push_slice(start..end)?,
        }
        Ok(end)
    }

    /// The elements of the valid array that opens at `start`.
    fn array(&mut self, field: &Field, element: &SqlType, start: usize) -> Result<Datum, Fault> {
        let bytes = self.text.as_bytes();
        let spelled = |spelling: Spelling, value: &str| {
            spelling.parse(value, element, field.env).map_err(|error| field.fault(error))
        };
        let parse = |value: &str| spelled(field.spelling, value);
        let mut elements = Vec::new();
        let mut at = skip_spaces(bytes, start + 1);
        while bytes[at] != b']' {
            let end = value_end(bytes, at, &mut self.closers)?;
            let written = &self.text[at..end];
            elements.push(match (bytes[at], element) {
                (b'n', _) => Datum::Null,
                (_, SqlType::Json | SqlType::Jsonb) => parse(written)?,
                (b'"', _) => parse(unescape(written, &mut self.unescaped).map_err(|cause| field.fault(cause))?)?,
                (b'[', _) => return Err(field.fault("an array has only one dimension")),
                _ => spelled(field.spelling.with_decimal_point(), written)?,
            });
            at = skip_spaces(bytes, end);
            at = skip_spaces(bytes, at + usize::from(bytes[at] == b','));
        }
        Ok(Datum::Array(elements))
    }
}

/// Lines that were cut from an array end with a comma.
#[cold]
fn line_end_after_comma(bytes: &[u8], at: usize) -> Result<usize, Fault> {
    let end = (peek(bytes, at) == b',').then(|| skip_spaces(bytes, at + 1));
    end.filter(|&end| peek(bytes, end) == b'\n').ok_or_else(|| expected("the end of the line", bytes, at))
}

fn reading(field: &Field) -> Reading {
    match field.column.ty {
        SqlType::Int2 | SqlType::Int4 | SqlType::Int8 => Reading::Integer,
        SqlType::Timestamp(_) | SqlType::TimestampTz(_) => Reading::Timestamp,
        SqlType::Text | SqlType::Varchar(_) => Reading::Text,
        _ => Reading::General,
    }
}
