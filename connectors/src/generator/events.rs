//! The records that a generator makes. Record `n` is a function of `n` alone.

use std::io::Write;
use std::ops::Range;

use millrace_scalar::{Column, SqlError, SqlResult, SqlState, SqlType};

use super::nexmark;
use crate::options::invalid_value;
use crate::schema::Schema;

/// 2025-01-01 00:00 UTC, in milliseconds: when the first event happens.
const ORIGIN_MS: u64 = 1_735_689_600_000;

/// Gives the values of the record with some number.
type Maker = fn(u64) -> Vec<Value>;

pub(super) struct Events {
    make: Maker,
    /// For each field of the source, its name as JSON and which of a record's values it takes.
    members: Vec<(String, usize)>,
}

pub(super) enum Value {
    Number(u64),
    Text(String),
    /// Milliseconds after the origin.
    Time(u64),
}

/// With the names of a record's values, unless any will do.
fn maker(kind: &str) -> SqlResult<(Maker, Option<&'static [&'static str]>)> {
    Ok(match kind {
        "counter" => (|number| vec![Value::Number(number + 1), Value::Time(number)], None),
        "nexmark.person" => (nexmark::person, Some(nexmark::PERSON)),
        "nexmark.auction" => (nexmark::auction, Some(nexmark::AUCTION)),
        "nexmark.bid" => (nexmark::bid, Some(nexmark::BID)),
        "dns" => return Err(SqlError::unsupported("the dns generator is not supported")),
        _ => {
            return Err(invalid_value("kind", kind)
                .hint("The kinds are counter, nexmark.person, nexmark.auction and nexmark.bid."));
        }
    })
}

pub(crate) fn infer_columns(kind: &str) -> SqlResult<Vec<Column>> {
    let (make, names) = maker(kind)?;
    let column = |(name, value): (&&str, Value)| match value {
        Value::Number(_) => Column::new(*name, SqlType::Int8),
        Value::Text(_) => Column::new(*name, SqlType::Text),
        Value::Time(_) => Column::new(*name, SqlType::Timestamp(None)),
    };
    Ok(names.unwrap_or(&["n", "ts"]).iter().zip(make(0)).map(column).collect())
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
    pub fn render(&self, records: Range<u64>) -> Vec<u8> {
        let mut out = Vec::new();
        records.for_each(|number| self.write(&(self.make)(number), &mut out));
        out
    }

    fn write(&self, values: &[Value], out: &mut Vec<u8>) {
        out.push(b'{');
        for (index, (name, value)) in self.members.iter().enumerate() {
            out.extend([if index == 0 { "" } else { "," }, name, ":"].into_iter().flat_map(str::bytes));
            let written = match &values[*value] {
                Value::Number(number) => write!(out, "{number}"),
                Value::Text(text) => serde_json::to_writer(&mut *out, text).map_err(Into::into),
                Value::Time(millis) => {
                    let time = chrono::DateTime::from_timestamp_millis(ORIGIN_MS.saturating_add(*millis) as i64);
                    write!(out, "\"{:?}\"", time.unwrap_or_default())
                }
            };
            written.expect("memory takes every write");
        }
        out.extend(b"}\n");
    }
}
