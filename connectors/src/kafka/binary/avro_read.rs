//! Avro's binary coding as JSON, by the schema that wrote it.
//!
//! The library only parses schemas. Its reader builds a tree for each record, and sets no limit on depth.

use std::collections::HashMap;

use apache_avro::Schema;
use apache_avro::schema::{InnerDecimalSchema, Name, ResolvedSchema, UuidSchema};
use chrono::{DateTime, NaiveDate, NaiveTime};
use num_bigint::BigInt;
use serde_json::{Value, json};

use super::registry::Registered;
use super::{Json, Target, read_long};

/// Far more than the digits of any `numeric`.
const MAX_DECIMAL_BYTES: usize = 256;

pub(super) struct AvroSchema {
    root: Schema,
    named: HashMap<Name, Schema>,
}

impl AvroSchema {
    /// The references and then the schema are parsed as the fields of one record, since names must be defined before
    /// they are used. The library would parse a list of schemas in the order of a hash map.
    pub fn new(Registered { text, references, .. }: &Registered) -> Result<Self, String> {
        let mut fields = Vec::new();
        for text in references.iter().map(|(_, text)| text).chain([text]) {
            let mut schema: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
            remove_defaults(&mut schema);
            let name = format!("schema{}", fields.len());
            fields.push(json!({ "name": name, "type": schema }));
        }
        let all = json!({ "type": "record", "name": "MillraceSchemas", "fields": fields });
        let all = Schema::parse(all).map_err(|error| error.to_string())?;
        let resolved = ResolvedSchema::new(&all).map_err(|error| error.to_string())?;
        let named = resolved.get_names().iter().map(|(name, &schema)| (name.clone(), schema.clone())).collect();
        let Schema::Record(record) = &all else { unreachable!("it was written as a record") };
        Ok(Self { root: record.fields[references.len()].schema.clone(), named })
    }

    pub fn write_json(&self, bytes: &[u8], target: &Target, json: &mut Json) -> Result<(), String> {
        let mut reader = Reader { named: &self.named, bytes, target, json };
        reader.value(&self.root, Place::default())?;
        if reader.bytes.is_empty() { Ok(()) } else { Err(damaged("bytes are left over")) }
    }
}

/// A record holds every field of the schema that wrote it, so defaults do not matter. A registry may hold a schema
/// with a default of the wrong type, which the library would refuse.
fn remove_defaults(schema: &mut Value) {
    match schema {
        Value::Array(elements) => elements.iter_mut().for_each(remove_defaults),
        Value::Object(members) => {
            members.remove("default");
            members.values_mut().for_each(remove_defaults);
        }
        _ => {}
    }
}

#[derive(Clone, Copy, Default)]
struct Place {
    /// Of all values, and of records alone.
    depth: usize,
    records: usize,
    takes_json: bool,
}

struct Reader<'a, 'out> {
    named: &'a HashMap<Name, Schema>,
    bytes: &'a [u8],
    target: &'a Target<'a>,
    json: &'a mut Json<'out>,
}

fn damaged(problem: &str) -> String {
    format!("invalid Avro: {problem}")
}

impl<'a> Reader<'a, '_> {
    fn value(&mut self, schema: &Schema, place: Place) -> Result<(), String> {
        self.json.check(place.depth)?;
        let inner = Place { depth: place.depth + 1, ..place };
        match schema {
            Schema::Record(record) => {
                self.json.byte(b'{');
                for field in &record.fields {
                    let name = self.target.name_among(place.records, &field.name, &field.aliases);
                    self.json.member(name);
                    let takes_json = self.target.takes_json(place.records, name);
                    self.value(&field.schema, Place { records: place.records + 1, takes_json, ..inner })?;
                }
                self.json.byte(b'}');
                Ok(())
            }
            Schema::Array(array) => self.blocks(*b"[]", |this| {
                this.json.separate();
                this.value(&array.items, inner)
            }),
            Schema::Map(map) => self.blocks(*b"{}", |this| {
                let name = this.text()?;
                this.json.member(name);
                this.value(&map.types, Place { takes_json: false, ..inner })
            }),
            Schema::Union(union) => {
                let variant = self.choose(union.variants())?;
                self.value(variant, place)
            }
            Schema::Ref { name } => {
                let named = self.named;
                self.value(named.get(name).ok_or_else(|| damaged("its schema has an undefined name"))?, place)
            }
            scalar => self.scalar(scalar, place),
        }
    }

    fn scalar(&mut self, schema: &Schema, place: Place) -> Result<(), String> {
        match schema {
            Schema::Boolean => self.array().map(|[byte]| self.json.raw(byte != 0)),
            Schema::Int | Schema::Long => self.long().map(|value| self.json.raw(value)),
            Schema::Float => self.array().map(|bytes| self.json.float(f32::from_le_bytes(bytes))),
            Schema::Double => self.array().map(|bytes| self.json.float(f64::from_le_bytes(bytes))),
            Schema::String | Schema::Uuid(UuidSchema::String) => {
                self.text().map(|text| self.json.string(text, place.takes_json))
            }
            Schema::Bytes => self.sized().map(|bytes| self.json.bytes(bytes)),
            Schema::Fixed(fixed) => self.take(fixed.size).map(|bytes| self.json.bytes(bytes)),
            Schema::Enum(choices) => self.choose(&choices.symbols).map(|symbol| self.json.string(symbol, false)),
            Schema::Uuid(coding) => {
                let bytes = if let UuidSchema::Fixed(fixed) = coding { self.take(fixed.size)? } else { self.sized()? };
                let uuid = apache_avro::Uuid::from_slice(bytes).map_err(|_| damaged("a UUID is not 16 bytes"))?;
                self.quoted(Some(uuid))
            }
            Schema::Decimal(decimal) => {
                let digits = match &decimal.inner {
                    InnerDecimalSchema::Fixed(fixed) => self.take(fixed.size)?,
                    InnerDecimalSchema::Bytes => self.sized()?,
                };
                self.decimal(digits, decimal.scale as i64)
            }
            Schema::BigDecimal => {
                let body = self.sized()?;
                let rest = std::mem::replace(&mut self.bytes, body);
                let (digits, scale) = (self.sized()?, self.long()?);
                self.bytes = rest;
                self.decimal(digits, scale)
            }
            Schema::Date => match self.long()?.try_into() {
                Ok(i32::MAX) => self.quoted(Some("infinity")),
                Ok(i32::MIN) => self.quoted(Some("-infinity")),
                days => self.quoted(days.ok().and_then(NaiveDate::from_epoch_days)),
            },
            Schema::TimeMillis => self.long().and_then(|millis| self.time(millis.saturating_mul(1000))),
            Schema::TimeMicros => self.long().and_then(|micros| self.time(micros)),
            Schema::TimestampMillis => self.timestamp(DateTime::from_timestamp_millis, "Z"),
            Schema::TimestampMicros => self.timestamp(DateTime::from_timestamp_micros, "Z"),
            Schema::TimestampNanos => self.timestamp(|nanos| Some(DateTime::from_timestamp_nanos(nanos)), "Z"),
            Schema::LocalTimestampMillis => self.timestamp(DateTime::from_timestamp_millis, ""),
            Schema::LocalTimestampMicros => self.timestamp(DateTime::from_timestamp_micros, ""),
            Schema::LocalTimestampNanos => self.timestamp(|nanos| Some(DateTime::from_timestamp_nanos(nanos)), ""),
            Schema::Duration(_) => {
                let [months, days, millis] = [self.array()?, self.array()?, self.array()?].map(u32::from_le_bytes);
                self.quoted(Some(format_args!("{months} months {days} days {millis} milliseconds")))
            }
            _ => {
                self.json.raw("null");
                Ok(())
            }
        }
    }

    /// The items of an array or a map, between two brackets.
    fn blocks(
        &mut self,
        [opener, closer]: [u8; 2],
        item: impl Fn(&mut Self) -> Result<(), String>,
    ) -> Result<(), String> {
        self.json.byte(opener);
        loop {
            let count = self.long()?;
            if count == 0 {
                self.json.byte(closer);
                return Ok(());
            } else if count < 0 {
                // The block's size in bytes, for readers that skip it.
                self.long()?;
            }
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
        }
    }

    fn decimal(&mut self, digits: &[u8], scale: i64) -> Result<(), String> {
        if digits.len() > MAX_DECIMAL_BYTES || scale.unsigned_abs() > 4 * MAX_DECIMAL_BYTES as u64 {
            return Err(damaged("a decimal has too many digits"));
        }
        let value = BigInt::from_signed_bytes_be(digits);
        let Ok(scale @ 1..) = usize::try_from(scale) else {
            self.json.raw(value * BigInt::from(10).pow(scale.unsigned_abs() as u32));
            return Ok(());
        };
        let digits = format!("{:0>1$}", value.magnitude().to_string(), scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        self.json.raw(format_args!("{}{whole}.{fraction}", if value < BigInt::ZERO { "-" } else { "" }));
        Ok(())
    }

    fn time(&mut self, micros: i64) -> Result<(), String> {
        match micros {
            86_400_000_000 => self.quoted(Some("24:00:00")),
            0..86_400_000_000 => self.quoted(Some(NaiveTime::MIN + chrono::TimeDelta::microseconds(micros))),
            _ => Err(damaged("a time of day is out of range")),
        }
    }

    fn timestamp(&mut self, instant: fn(i64) -> Option<DateTime<chrono::Utc>>, zone: &str) -> Result<(), String> {
        match self.long()? {
            i64::MAX => self.quoted(Some("infinity")),
            i64::MIN => self.quoted(Some("-infinity")),
            count => self.quoted(instant(count).map(|instant| format!("{:?}{zone}", instant.naive_utc()))),
        }
    }

    fn quoted(&mut self, value: Option<impl std::fmt::Display>) -> Result<(), String> {
        self.json.raw(format_args!("\"{}\"", value.ok_or_else(|| damaged("a date is out of range"))?));
        Ok(())
    }

    fn choose<'c, T>(&mut self, choices: &'c [T]) -> Result<&'c T, String> {
        let index = usize::try_from(self.long()?).ok();
        index.and_then(|index| choices.get(index)).ok_or_else(|| damaged("a union or an enum has no such choice"))
    }

    fn long(&mut self) -> Result<i64, String> {
        read_long(&mut self.bytes).ok_or_else(|| damaged("the record ends early, or an integer is too long"))
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8], String> {
        self.bytes.split_off(..len).ok_or_else(|| damaged("the record ends early"))
    }

    fn array<const LEN: usize>(&mut self) -> Result<[u8; LEN], String> {
        self.take(LEN).map(|bytes| std::array::from_fn(|index| bytes[index]))
    }

    fn sized(&mut self) -> Result<&'a [u8], String> {
        let len = self.long()?;
        self.take(usize::try_from(len).map_err(|_| damaged("a length is negative"))?)
    }

    fn text(&mut self) -> Result<&'a str, String> {
        simdutf8::basic::from_utf8(self.sized()?).map_err(|_| damaged("a string is not UTF-8"))
    }
}
