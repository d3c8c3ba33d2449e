//! SQL types, and the Arrow type that holds each.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, IntervalUnit, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::system::SystemType;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SqlType {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    /// `None` is an open scale: a bare `numeric`, a quotient or an average.
    Numeric(Option<Decimal>),
    /// Never holds a NUL byte, which the row encoding relies on.
    Text,
    Varchar(Option<u32>),
    Bytea,
    /// Days since 1970-01-01.
    Date,
    /// Microseconds since midnight.
    Time,
    /// Microseconds since 1970-01-01, rounded on input to the given fractional digits.
    Timestamp(Option<u8>),
    TimestampTz(Option<u8>),
    Interval,
    /// 16 bytes.
    Uuid,
    /// The text as it was given.
    Json,
    /// The text as PostgreSQL prints it.
    Jsonb,
    /// Bytes that sort as PostgreSQL sorts addresses.
    Inet,
    Cidr,
    /// One dimension, counted from 1.
    Array(Box<SqlType>),
    /// A quoted literal, NULL or parameter that waits for its context to give it a type.
    Unknown,
    System(SystemType),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Decimal {
    pub precision: u8,
    pub scale: u8,
}

impl Decimal {
    pub const MAX_PRECISION: u8 = 38;
    /// The scale at which a `numeric` of open scale is held.
    pub const OPEN_SCALE: u8 = 38;
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub ty: SqlType,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: SqlType) -> Self {
        Self { name: name.into(), ty }
    }
}

impl SqlType {
    pub fn array_of(self) -> Self {
        Self::Array(Box::new(self))
    }

    /// Every array of this type has exactly this Arrow type.
    ///
    /// A decimal's Arrow precision is always the greatest, and an interval's third field holds
    /// microseconds, which gives it PostgreSQL's range.
    pub fn arrow_type(&self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int2 => DataType::Int16,
            Self::Int4 => DataType::Int32,
            Self::Int8 => DataType::Int64,
            Self::Float4 => DataType::Float32,
            Self::Float8 => DataType::Float64,
            Self::Numeric(Some(decimal)) => DataType::Decimal128(38, decimal.scale as i8),
            Self::Numeric(None) => DataType::Decimal256(76, Decimal::OPEN_SCALE as i8),
            Self::Text | Self::Varchar(_) | Self::Json | Self::Jsonb | Self::Unknown => DataType::Utf8View,
            Self::Bytea | Self::Uuid | Self::Inet | Self::Cidr => DataType::BinaryView,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp(_) | Self::TimestampTz(_) => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::Array(element) => DataType::List(element.list_field()),
            Self::System(_) => self.held_as().arrow_type(),
        }
    }

    /// The field of a list whose elements have this type.
    pub fn list_field(&self) -> FieldRef {
        Arc::new(Field::new_list_field(self.arrow_type(), true))
    }
}

/// The name that PostgreSQL uses in messages. The alternate form adds the length or precision.
impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let modifiers = f.alternate();
        let name = match self {
            Self::Numeric(Some(Decimal { precision, scale })) if modifiers => {
                return write!(f, "numeric({precision},{scale})");
            }
            Self::Varchar(Some(length)) if modifiers => return write!(f, "character varying({length})"),
            Self::Timestamp(Some(digits)) if modifiers => return write!(f, "timestamp({digits}) without time zone"),
            Self::TimestampTz(Some(digits)) if modifiers => return write!(f, "timestamp({digits}) with time zone"),
            Self::Array(element) => return element.fmt(f).and_then(|()| f.write_str("[]")),
            Self::System(ty) => return ty.fmt(f),
            Self::Bool => "boolean",
            Self::Int2 => "smallint",
            Self::Int4 => "integer",
            Self::Int8 => "bigint",
            Self::Float4 => "real",
            Self::Float8 => "double precision",
            Self::Numeric(_) => "numeric",
            Self::Text => "text",
            Self::Varchar(_) => "character varying",
            Self::Bytea => "bytea",
            Self::Date => "date",
            Self::Time => "time without time zone",
            Self::Timestamp(_) => "timestamp without time zone",
            Self::TimestampTz(_) => "timestamp with time zone",
            Self::Interval => "interval",
            Self::Uuid => "uuid",
            Self::Json => "json",
            Self::Jsonb => "jsonb",
            Self::Inet => "inet",
            Self::Cidr => "cidr",
            Self::Unknown => "unknown",
        };
        f.write_str(name)
    }
}
