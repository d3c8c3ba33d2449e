//! The records that a generator makes. Record `n` is a function of `n` and the timeline alone.

use std::io::{self, Write};
use std::net::IpAddr;
use std::ops::Range;

use millrace_scalar::{Column, SqlError, SqlResult, SqlState, SqlType};

use super::timeline::{ORIGIN_MS, Timeline};
use super::{dns, nexmark};
use crate::options::invalid_value;
use crate::schema::Schema;

/// Gives the values of the record with some number.
type Maker = fn(u64, Timeline) -> Vec<Value>;

pub(super) struct Events {
    make: Maker,
    /// For each field of the source, its name as JSON and which of a record's values it takes.
    members: Vec<(String, usize)>,
}

pub(super) enum Value {
    Number(u64),
    Text(String),
    Word(&'static str),
    Address(IpAddr),
    /// Milliseconds after the origin.
    Time(u64),
    /// Milliseconds since 1970.
    Instant(i64),
}

/// With the names of a record's values, unless any will do.
fn maker(kind: &str) -> SqlResult<(Maker, Option<&'static [&'static str]>)> {
    Ok(match kind {
        "counter" => (|number, _| vec![Value::Number(number + 1), Value::Time(number)], None),
        "nexmark.person" => (|number, _| nexmark::person(number), Some(nexmark::PERSON)),
        "nexmark.auction" => (|number, _| nexmark::auction(number), Some(nexmark::AUCTION)),
        "nexmark.bid" => (|number, _| nexmark::bid(number), Some(nexmark::BID)),
        "dns" => (dns::query, Some(dns::FIELDS)),
        _ => {
            return Err(invalid_value("kind", kind)
                .hint("The kinds are counter, dns, nexmark.person, nexmark.auction and nexmark.bid."));
        }
    })
}

pub(crate) fn infer_columns(kind: &str) -> SqlResult<Vec<Column>> {
    let (make, names) = maker(kind)?;
    let column = |(name, value): (&&str, Value)| match value {
        Value::Number(_) => Column::new(*name, SqlType::Int8),
        Value::Text(_) | Value::Word(_) => Column::new(*name, SqlType::Text),
        Value::Address(_) => Column::new(*name, SqlType::Inet),
        Value::Instant(_) => Column::new(*name, SqlType::TimestampTz(None)),
        Value::Time(_) => Column::new(*name, SqlType::Timestamp(None)),
    };
    Ok(names.unwrap_or(&["n", "ts"]).iter().zip(make(0, Timeline::FIXED)).map(column).collect())
}

impl Events {
    pub fn new(kind: &str, schema: &Schema) -> SqlResult<Self> {
        let (make, names) = maker(kind)?;
        let mut members = Vec::new();
        for (_, column) in schema.fields() {
            let value = match names {
                None => usize::from(matches!(column.ty, SqlType::Timestamp(_) | SqlType::TimestampTz(_))),
                Some(names) => {
                    names.iter().position(|name| name.eq_ignore_ascii_case(&column.name)).ok_or_else(|| {
                        SqlError::new(SqlState::UndefinedColumn, format!("{kind} has no field \"{}\"", column.name))
                            .hint(format!("Its fields are {}.", names.join(", ")))
                    })?
                }
            };
            members.push((serde_json::Value::from(column.name.as_str()).to_string(), value));
        }
        Ok(Self { make, members })
    }

    /// JSON lines, so that columns take their values by the same rules as from any other source.
    pub fn render(&self, records: Range<u64>, timeline: Timeline) -> Vec<u8> {
        let mut out = Vec::new();
        records.for_each(|number| self.write(&(self.make)(number, timeline), &mut out));
        out
    }

    fn write(&self, values: &[Value], out: &mut Vec<u8>) {
        out.push(b'{');
        for (index, (name, value)) in self.members.iter().enumerate() {
            for part in [if index == 0 { "" } else { "," }, name, ":"] {
                out.extend_from_slice(part.as_bytes());
            }
            let written = match &values[*value] {
                Value::Number(number) => write!(out, "{number}"),
                Value::Text(text) => serde_json::to_writer(&mut *out, text).map_err(Into::into),
                Value::Word(word) => write!(out, "\"{word}\""),
                Value::Address(address) => write!(out, "\"{address}\""),
                Value::Time(millis) => write_time(ORIGIN_MS.saturating_add_unsigned(*millis), out),
                Value::Instant(millis) => write_time(*millis, out),
            };
            written.expect("memory takes every write");
        }
        out.extend(b"}\n");
    }
}

fn write_time(millis: i64, out: &mut Vec<u8>) -> io::Result<()> {
    write!(out, "\"{:?}\"", chrono::DateTime::from_timestamp_millis(millis).unwrap_or_default())
}
