//! A row in its envelope as a key, a value and a partition.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use millrace_incremental::{Changes, Epoch};
use millrace_scalar::json::RowWriter;
use millrace_scalar::{Column, Env, SqlError, SqlResult, SqlState, SqlType, text};

use super::KafkaSink;
use crate::kafka::Format;
use crate::kafka::binary::{self, Field, Shape};
use crate::options::{Options, invalid};
use crate::sink::{Csv, Layout, RecordEnvelope};

/// Records without a key go to a partition in runs, which makes for larger requests.
const RUN_RECORDS: u64 = 256;

#[derive(Default)]
pub(super) struct Record {
    /// If there is no key, what stands in for it when a partition is chosen.
    key: Vec<u8>,
    value: Vec<u8>,
    has_key: bool,
    has_value: bool,
}

impl Record {
    pub fn key(&self) -> Option<&[u8]> {
        self.has_key.then_some(&self.key)
    }

    pub fn value(&self) -> Option<&[u8]> {
        self.has_value.then_some(&self.value)
    }

    pub fn partition(&self, epoch: Epoch, sequence: u64, partitions: usize) -> usize {
        let is_free = !self.has_key && self.key.is_empty();
        let number = if is_free { epoch + sequence / RUN_RECORDS } else { u64::from(murmur2(&self.key) & 0x7fff_ffff) };
        (number % partitions as u64) as usize
    }
}

/// The hash by which Java's producer chooses a partition, so that topics with the same keys line up.
fn murmur2(bytes: &[u8]) -> u32 {
    const FACTOR: u32 = 0x5bd1_e995;
    let (words, rest) = bytes.as_chunks();
    let mut hash = words.iter().fold(0x9747_b28c ^ bytes.len() as u32, |hash, &word| {
        let word = u32::from_le_bytes(word).wrapping_mul(FACTOR);
        hash.wrapping_mul(FACTOR) ^ (word ^ word >> 24).wrapping_mul(FACTOR)
    });
    if !rest.is_empty() {
        hash = (hash ^ rest.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte))).wrapping_mul(FACTOR);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(FACTOR);
    hash ^ hash >> 15
}

/// Writes some columns of a row in one format.
enum Writer {
    Json(RowWriter, String),
    Csv(Csv, Vec<SqlType>),
    Text(SqlType),
    Binary(Box<binary::Encoder>),
}

impl Writer {
    fn textual(format: Format, options: Options, columns: &[Column], what: &str) -> SqlResult<Self> {
        Ok(match (format, columns) {
            (Format::Csv, _) => Self::Csv(Csv::new(options)?, columns.iter().map(|column| column.ty.clone()).collect()),
            (Format::Text, [column]) => Self::Text(column.ty.clone()),
            (Format::Text, _) => {
                return Err(invalid(format!("a {what} in the text format must have exactly one field")));
            }
            _ => Self::Json(RowWriter::new(columns), String::new()),
        })
    }

    /// Gives whether there is anything: in the text format, a NULL is no key or no value at all.
    fn write(&mut self, columns: &[ArrayRef], row: usize, out: &mut Vec<u8>) -> SqlResult<bool> {
        match self {
            Self::Json(object, text) => {
                text.clear();
                object.write(columns, row, &Env::default(), text);
                out.extend_from_slice(text.as_bytes());
            }
            Self::Csv(csv, types) => csv.write_row(columns, types, row, &Env::default(), out),
            Self::Text(_) if columns[0].is_null(row) => return Ok(false),
            Self::Text(ty) => text::format(&columns[0], row, ty, &Env::default(), out),
            Self::Binary(encoder) => encoder.write(columns, row, out)?,
        }
        Ok(true)
    }
}

pub(super) struct Encoder {
    envelope: RecordEnvelope,
    width: usize,
    /// Positions in a row. Without a key they are a unique key or all, if a row and its retraction must share a partition.
    routing: Vec<usize>,
    has_key: bool,
    key: Writer,
    value: Writer,
}

/// A batch's columns, as the writers take them.
pub(super) struct Columns {
    value: Vec<ArrayRef>,
    /// Of the row, and of the one before it in a change event.
    key: Vec<ArrayRef>,
    key_before: Vec<ArrayRef>,
    operations: Option<ArrayRef>,
}

impl Encoder {
    /// Registers the schemas that the format needs.
    pub fn new(sink: &KafkaSink, layout: &Layout) -> SqlResult<Self> {
        let (options, format, Layout { envelope, columns, fields, .. }) = (Options(&sink.options), sink.format, layout);
        let key = match options.get("key") {
            Some(names) => names.split(',').map(|name| column_named(name.trim(), columns)).collect::<SqlResult<_>>()?,
            None => layout.key.unwrap_or_default().to_vec(),
        };
        let has_key = !key.is_empty() || *envelope == RecordEnvelope::Upsert;
        let routing = match layout.unique_key {
            _ if has_key || *envelope == RecordEnvelope::Append => key,
            // A reader that keeps the latest row of each key has to get its versions in order.
            Some(unique_key) => unique_key.to_vec(),
            None => (0..columns.len()).collect(),
        };
        let key_columns: Vec<Column> = routing.iter().map(|&position| columns[position].clone()).collect();
        let binary = |format, suffix, name, fields| {
            let encoder =
                binary::Encoder::new(format, options, &format!("{}-{suffix}", sink.topic.name), name, fields)?;
            SqlResult::Ok(Writer::Binary(Box::new(encoder)))
        };
        let key = match format.of_keys(options)? {
            _ if !has_key => Writer::textual(Format::Json, options, &key_columns, "key")?,
            Format::Avro => binary(Format::Avro, "key", "Key", plain_fields(&key_columns, 0))?,
            key_format => Writer::textual(key_format, options, &key_columns, "key")?,
        };
        let value_columns = if *envelope == RecordEnvelope::Upsert { columns } else { fields.as_slice() };
        let value = match (format, envelope) {
            (Format::Avro | Format::Protobuf, RecordEnvelope::Debezium) => {
                binary(format, "value", "Envelope", event_fields(columns))?
            }
            (Format::Avro | Format::Protobuf, _) => binary(format, "value", "Value", plain_fields(value_columns, 0))?,
            _ => Writer::textual(format, options, value_columns, "record")?,
        };
        Ok(Self { envelope: *envelope, width: columns.len(), routing, has_key, key, value })
    }

    pub fn columns(&self, epoch: Epoch, rows: &Changes) -> Columns {
        let all = rows.columns();
        let key = |first: usize| self.routing.iter().map(|&position| all[first + position].clone()).collect();
        let mut columns =
            Columns { value: all.to_vec(), key: key(all.len() - self.width), key_before: Vec::new(), operations: None };
        match self.envelope {
            RecordEnvelope::Append | RecordEnvelope::Retract => {}
            RecordEnvelope::Upsert => (columns.value, columns.operations) = (all[2..].to_vec(), Some(all[1].clone())),
            RecordEnvelope::Debezium => {
                columns.value.push(Arc::new(Int64Array::from_value(epoch as i64, rows.len())));
                (columns.key_before, columns.operations) = (key(EVENT_FIELDS), Some(all[2].clone()));
            }
        }
        columns
    }

    pub fn encode(&mut self, columns: &Columns, row: usize, record: &mut Record) -> SqlResult<()> {
        let operation = columns.operations.as_ref().map(|operations| operations.as_string_view().value(row));
        record.key.clear();
        record.value.clear();
        if self.has_key || !self.routing.is_empty() {
            let key = if operation == Some("d") { &columns.key_before } else { &columns.key };
            record.has_key = self.key.write(key, row, &mut record.key)? && self.has_key;
            if record.key.is_empty() && !record.has_key {
                // All NULL keys share a partition, as equal keys do.
                record.key.push(0);
            }
        }
        record.has_value = operation != Some("delete") && self.value.write(&columns.value, row, &mut record.value)?;
        Ok(())
    }
}

/// `before`, `after`, `op` and `source`, which the columns of the two rows follow.
const EVENT_FIELDS: usize = 4;

fn plain_fields(columns: &[Column], first: usize) -> Vec<Field> {
    let field =
        |(it, column): (&Column, _)| Field { name: it.name.clone(), column, shape: Shape::Value(it.ty.clone()) };
    columns.iter().zip(first..).map(field).collect()
}

fn event_fields(columns: &[Column]) -> Vec<Field> {
    let row = |index: usize| Shape::Record {
        name: "Value",
        fields: plain_fields(columns, EVENT_FIELDS + index * columns.len()),
    };
    let epoch = plain_fields(&[Column::new("epoch", SqlType::Int8)], EVENT_FIELDS + 2 * columns.len());
    let source = Shape::Record { name: "Source", fields: epoch };
    let shapes = [("before", row(0)), ("after", row(1)), ("op", Shape::Value(SqlType::Text)), ("source", source)];
    shapes.into_iter().zip(0..).map(|((name, shape), column)| Field { name: name.to_owned(), column, shape }).collect()
}

fn column_named(name: &str, columns: &[Column]) -> SqlResult<usize> {
    let exact = columns.iter().position(|column| column.name == name);
    let found = exact.or_else(|| columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)));
    found
        .ok_or_else(|| SqlError::new(SqlState::UndefinedColumn, format!("column \"{name}\" of the key does not exist")))
}
