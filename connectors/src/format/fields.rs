//! Columns under construction, to which a format adds one record at a time and from which it can take one back.
//!
//! Integers, timestamps and text have paths of their own. All else goes to the parser of literals, by way
//! of [`Spelling`] where that matters.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::TimestampMicrosecondArray;
use arrow::array::{ArrayRef, BooleanBufferBuilder, Int16Array, Int32Array, Int64Array, NullArray};
use arrow::buffer::NullBuffer;
use millrace_scalar::{Column, ColumnBuilder, Datum, Env, SqlType};

use super::numbers::short_integer;
use super::timestamps::IsoTimestamps;
use super::views::{Input, Views};
use super::{Decoded, Origin, Span, Spelling};
use crate::schema::Schema;

/// Why a record is malformed. One word wide, so that results on the hot path stay in registers.
pub(super) struct Fault(Box<Box<str>>);

impl Fault {
    #[cold]
    pub fn new(detail: impl ToString) -> Self {
        Self(Box::new(detail.to_string().into()))
    }

    #[cold]
    pub fn with_advice(self, advice: Option<String>) -> Self {
        advice.map_or_else(|| Self::new(&self.0), |advice| Self::new(format_args!("{}; {advice}", self.0)))
    }
}

const INVALID_TEXT: &str = "invalid byte sequence for the file's encoding, or a NUL";

pub(super) struct Records<'a> {
    pub input: Input<'a>,
    /// The columns that are not generated.
    pub fields: Vec<Field<'a>>,
    pub schema: &'a Schema,
    terminator: u8,
    lines: usize,
    spans: Vec<Span>,
    malformed: Vec<(Span, String)>,
}

impl<'a> Records<'a> {
    pub fn new(input: Input<'a>, terminator: u8, schema: &'a Schema, wanted: &[bool]) -> Self {
        let lines = memchr::memchr_iter(terminator, input.text().as_bytes()).count();
        let field = |(position, column)| Field::new(position, column, wanted[position], input, lines + 1, schema);
        let fields = schema.fields().map(field).collect();
        Self { input, fields, schema, terminator, lines, spans: Vec::with_capacity(lines + 1), malformed: Vec::new() }
    }

    /// The records accepted so far.
    pub fn rows(&self) -> usize {
        self.spans.len()
    }

    pub fn line_end(&self, start: usize) -> usize {
        let rest = &self.input.text().as_bytes()[start..];
        start + memchr::memchr(self.terminator, rest).unwrap_or(rest.len())
    }

    pub fn require_valid_text(&self, span: Range<usize>) -> Result<(), Fault> {
        memchr::memchr(0, &self.input.text().as_bytes()[span]).map_or(Ok(()), |_| Err(Fault::new(INVALID_TEXT)))
    }

    /// Gives NULL to the fields that the current record has not set.
    pub fn fill_missing(&mut self) {
        let rows = self.rows();
        self.fields.iter_mut().filter(|field| field.len == rows).for_each(Field::push_null);
    }

    /// Every field must have its value.
    #[inline(always)]
    pub fn accept(&mut self, span: Range<usize>) {
        self.spans.push(span.start as u32..span.end as u32);
    }

    #[cold]
    pub fn reject(&mut self, span: Range<usize>, fault: Fault) {
        let rows = self.rows();
        self.fields.iter_mut().for_each(|field| field.truncate(rows));
        let fault = self.require_valid_text(span.clone()).err().unwrap_or(fault);
        self.malformed.push((span.start as u32..span.end as u32, String::from(*fault.0)));
    }

    pub fn finish(self) -> Decoded {
        let Self { input, fields, schema, terminator, lines, spans, malformed } = self;
        let mut columns = vec![Arc::new(NullArray::new(spans.len())) as ArrayRef; schema.columns.len()];
        for field in fields.into_iter().filter(|field| field.is_wanted) {
            let position = field.position;
            columns[position] = field.finish();
        }
        let origin = Origin::Lines { text: input.buffer().clone(), terminator };
        Decoded { origin, lines, columns, spans, faults: Vec::new(), malformed }
    }
}

pub(super) struct Field<'a> {
    pub column: &'a Column,
    pub env: &'a Env,
    pub spelling: Spelling,
    pub len: usize,
    position: usize,
    is_wanted: bool,
    input: &'a str,
    values: Values<'a>,
    null_rows: Vec<usize>,
}

#[repr(u8)]
enum Values<'a> {
    Integers {
        values: Vec<i64>,
        max: i64,
    },
    Timestamps {
        values: Vec<i64>,
        iso: IsoTimestamps,
    },
    /// Up to `safe_bytes`, a value needs no check. There are no views if the column is not wanted.
    Text {
        views: Option<Views<'a>>,
        safe_bytes: usize,
    },
    Other(ColumnBuilder),
}

impl<'a> Field<'a> {
    fn new(
        position: usize,
        column: &'a Column,
        is_wanted: bool,
        input: Input<'a>,
        rows: usize,
        schema: &'a Schema,
    ) -> Self {
        let (env, spelling) = (&schema.env, schema.spelling);
        let integers = |max| Values::Integers { values: Vec::with_capacity(rows), max };
        let text = |safe_bytes| Values::Text { views: is_wanted.then(|| Views::new(input, rows)), safe_bytes };
        let values = match &column.ty {
            SqlType::Int2 => integers(i16::MAX.into()),
            SqlType::Int4 => integers(i32::MAX.into()),
            SqlType::Int8 => integers(i64::MAX),
            SqlType::Text | SqlType::Varchar(None) => text(usize::MAX),
            SqlType::Varchar(Some(length)) => text(*length as usize),
            ty => match IsoTimestamps::new(ty, env) {
                Some(iso) => Values::Timestamps { values: Vec::with_capacity(rows), iso },
                None => Values::Other(ColumnBuilder::new(ty)),
            },
        };
        Self { column, env, spelling, len: 0, position, is_wanted, input: input.text(), values, null_rows: Vec::new() }
    }

    pub fn is_text(&self) -> bool {
        matches!(self.values, Values::Text { .. })
    }

    /// Adds the plain integer or timestamp at `start` if the field has that type and `is_end` agrees with where the
    /// value ends, which is returned. This spares a format from finding the end first.
    #[inline(always)]
    pub fn push_plain(&mut self, start: usize, is_end: impl FnOnce(usize) -> bool) -> Option<usize> {
        let bytes = self.input.as_bytes();
        let (values, value, end) = match &mut self.values {
            Values::Integers { values, max } => {
                let (value, end) = short_integer(bytes, start).filter(|(value, _)| value.abs() <= *max)?;
                (values, value, end)
            }
            Values::Timestamps { values, iso } => {
                let (value, len) = iso.parse_prefix(bytes.get(start..)?)?;
                (values, value, start + len)
            }
            Values::Text { .. } | Values::Other(_) => return None,
        };
        is_end(end).then(|| {
            values.push(value);
            self.len += 1;
            end
        })
    }

    /// Adds the value that a piece of the input spells.
    #[inline(always)]
    pub fn push_slice(&mut self, range: Range<usize>) -> Result<(), Fault> {
        match &mut self.values {
            Values::Text { views, safe_bytes } if range.end - range.start <= *safe_bytes => {
                if let Some(views) = views {
                    views.push_slice(range);
                }
                self.len += 1;
                Ok(())
            }
            _ => match self.push_plain(range.start, |end| end == range.end) {
                Some(_) => Ok(()),
                None => self.push_text(&self.input[range]),
            },
        }
    }

    pub fn push_text(&mut self, value: &str) -> Result<(), Fault> {
        self.push_spelled(value, self.spelling)
    }

    /// Adds a number that is written as JSON writes them, whatever the options say.
    pub fn push_number(&mut self, value: &str) -> Result<(), Fault> {
        self.push_spelled(value, self.spelling.with_decimal_point())
    }

    fn push_spelled(&mut self, value: &str, spelling: Spelling) -> Result<(), Fault> {
        if let Values::Other(builder) = &mut self.values
            && spelling.is_literal(value, &self.column.ty)
            && builder.append_text(value, self.env).is_ok()
        {
            self.len += 1;
            return Ok(());
        }
        let parsed = spelling.parse(value, &self.column.ty, self.env).map_err(|error| self.fault(error))?;
        self.push_datum(&parsed);
        Ok(())
    }

    /// The value has the field's type.
    pub fn push_datum(&mut self, value: &Datum) {
        match (&mut self.values, value) {
            (Values::Other(builder), _) => builder.append_datum(value),
            (Values::Integers { values, .. } | Values::Timestamps { values, .. }, Datum::Int(value)) => {
                values.push(*value);
            }
            (Values::Text { views, .. }, Datum::Text(value)) => {
                views.iter_mut().for_each(|views| views.push_copy(value))
            }
            _ => unreachable!("{value:?} is not a value of type {}", self.column.ty),
        }
        self.len += 1;
    }

    pub fn push_null(&mut self) {
        match &mut self.values {
            Values::Integers { values, .. } | Values::Timestamps { values, .. } => values.push(0),
            Values::Text { views, .. } => views.iter_mut().for_each(|views| views.push_copy("")),
            Values::Other(builder) => builder.append_null(),
        }
        self.null_rows.push(self.len);
        self.len += 1;
    }

    #[cold]
    pub fn fault(&self, cause: impl std::fmt::Display) -> Fault {
        Fault::new(format_args!("column \"{}\": {cause}", self.column.name))
    }

    /// Takes back the value after the first `len`, if there is one.
    #[cold]
    pub fn truncate(&mut self, len: usize) {
        match &mut self.values {
            Values::Integers { values, .. } | Values::Timestamps { values, .. } => values.truncate(len),
            Values::Text { views, .. } => views.iter_mut().for_each(|views| views.truncate(len)),
            Values::Other(builder) => builder.truncate(len),
        }
        self.null_rows.pop_if(|row| *row == len);
        self.len = len;
    }

    fn finish(self) -> ArrayRef {
        let nulls = (!self.null_rows.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(self.len);
            valid.append_n(self.len, true);
            self.null_rows.iter().for_each(|&row| valid.set_bit(row, false));
            NullBuffer::new(valid.finish())
        });
        match (self.values, &self.column.ty) {
            (Values::Integers { values, .. }, SqlType::Int2) => {
                Arc::new(Int16Array::new(values.iter().map(|&value| value as i16).collect(), nulls))
            }
            (Values::Integers { values, .. }, SqlType::Int4) => {
                Arc::new(Int32Array::new(values.iter().map(|&value| value as i32).collect(), nulls))
            }
            (Values::Integers { values, .. }, _) => Arc::new(Int64Array::new(values.into(), nulls)),
            (Values::Timestamps { values, .. }, _) => Arc::new(TimestampMicrosecondArray::new(values.into(), nulls)),
            (Values::Text { views, .. }, _) => Arc::new(views.expect("a wanted column has views").finish(nulls)),
            (Values::Other(mut builder), _) => builder.finish(),
        }
    }
}
