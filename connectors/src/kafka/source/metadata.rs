//! The columns that take a message's key, offset and the like.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use millrace_scalar::{Column, ColumnBuilder, Datum, Env, SqlError, SqlResult, SqlState, SqlType, text};

use super::batch::{Batch, Message};
use crate::format::Decoded;
use crate::options::invalid;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Metadata {
    Key,
    Topic,
    Partition,
    Offset,
    Timestamp,
    Headers,
}

/// A batch, with what all its messages share.
pub(super) struct Place<'a> {
    pub topic: &'a str,
    pub partition: usize,
    pub batch: &'a Batch,
}

impl Metadata {
    pub fn new(name: &str, column: &Column) -> SqlResult<Self> {
        use SqlType::{Int4, Int8, Json, Jsonb, Text, Timestamp, TimestampTz};
        let ty = &column.ty;
        let (metadata, fits, types) = match name.to_ascii_lowercase().as_str() {
            "key" => return Ok(Self::Key),
            "topic" => (Self::Topic, matches!(ty, Text | SqlType::Varchar(_)), "text"),
            "partition" => (Self::Partition, matches!(ty, Int4 | Int8), "integer or bigint"),
            "offset" => (Self::Offset, *ty == Int8, "bigint"),
            "timestamp" => {
                let fits = matches!(ty, Int8 | Timestamp(None | Some(3..)) | TimestampTz(None | Some(3..)));
                (Self::Timestamp, fits, "timestamptz, timestamp or bigint")
            }
            "headers" => (Self::Headers, matches!(ty, Json | Jsonb), "jsonb or json"),
            _ => {
                return Err(invalid(format!("Kafka has no metadata \"{name}\""))
                    .hint("Write METADATA FROM 'key', 'topic', 'partition', 'offset', 'timestamp' or 'headers'."));
            }
        };
        let message = || format!("column \"{}\" must be of type {types} to hold metadata \"{name}\"", column.name);
        if fits { Ok(metadata) } else { Err(SqlError::new(SqlState::DatatypeMismatch, message())) }
    }

    /// The value for each row, whose span starts at the index of its message. A row without one gets a fault.
    pub fn values(
        self,
        column: &Column,
        place: &Place,
        decoded: &mut Decoded,
        env: &Env,
        key_text: impl Fn(&[u8]) -> Result<String, String>,
    ) -> ArrayRef {
        let (batch, ty) = (place.batch, &column.ty);
        let indices = decoded.spans.iter().map(|span| span.start as usize);
        if self == Self::Offset {
            return Arc::new(Int64Array::from_iter_values(indices.map(|index| batch.messages[index].offset)));
        }
        let parse = |written: &str| text::parse(written, ty, env).map_err(|error| error.message.clone());
        let value = |index: usize, message: &Message| match (self, ty) {
            (Self::Key, SqlType::Bytea) => Ok(batch.key(message).map_or(Datum::Null, |key| Datum::Bytes(key.to_vec()))),
            (Self::Key, _) => batch.key(message).map_or(Ok(Datum::Null), |key| parse(&key_text(key)?)),
            (Self::Topic, _) => parse(place.topic),
            (Self::Partition, _) => Ok(Datum::Int(place.partition as i64)),
            (Self::Offset, _) => Ok(Datum::Int(message.offset)),
            (Self::Timestamp, SqlType::Int8) => Ok(message.timestamp.map_or(Datum::Null, Datum::Int)),
            (Self::Timestamp, _) => message.timestamp.map_or(Ok(Datum::Null), micros),
            (Self::Headers, _) => parse(&batch.headers[index]),
        };
        let mut builder = ColumnBuilder::new(ty);
        for (row, index) in indices.enumerate() {
            match value(index, &batch.messages[index]) {
                Ok(Datum::Null) => builder.append_null(),
                Ok(value) => builder.append_datum(&value),
                Err(cause) => {
                    builder.append_null();
                    decoded.faults.push((row, format!("column \"{}\": {cause}", column.name)));
                }
            }
        }
        builder.finish()
    }
}

fn micros(millis: i64) -> Result<Datum, String> {
    let time = chrono::DateTime::from_timestamp_millis(millis).filter(|_| millis >= 0);
    time.map(|time| Datum::Int(time.timestamp_micros())).ok_or_else(|| format!("timestamp {millis} is out of range"))
}
