//! The types that an overload declares.

use crate::SqlType;

/// A type without its length, precision or scale, or a pattern that several types match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Param {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    /// As an argument, keeps its own scale. As a result, has an open scale unless one is derived.
    Numeric,
    Text,
    Bytea,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Interval,
    Uuid,
    Json,
    Jsonb,
    Inet,
    Cidr,
    ArrayOf(&'static Param),
    /// Takes its argument as it is, and a quoted literal as text.
    Any,
    /// All the `AnyElement`s of a call, and the elements of its `AnyArray`s, are converted to one type.
    AnyElement,
    /// An `AnyElement` that is not an array.
    AnyNonArray,
    AnyArray,
}

impl Param {
    pub(crate) fn is_polymorphic(self) -> bool {
        matches!(self, Self::AnyElement | Self::AnyNonArray | Self::AnyArray)
    }

    /// For a pattern, that of PostgreSQL's pseudo-type.
    pub(crate) fn oid(self) -> u32 {
        match self {
            Self::AnyArray => 2277,
            Self::AnyElement => 2283,
            Self::AnyNonArray => 2776,
            _ => self.concrete().map_or(2276, |ty| ty.oid()),
        }
    }

    /// The type, unless this is a pattern.
    pub(crate) fn concrete(self) -> Option<SqlType> {
        Some(match self {
            Self::Bool => SqlType::Bool,
            Self::Int2 => SqlType::Int2,
            Self::Int4 => SqlType::Int4,
            Self::Int8 => SqlType::Int8,
            Self::Float4 => SqlType::Float4,
            Self::Float8 => SqlType::Float8,
            Self::Numeric => SqlType::Numeric(None),
            Self::Text => SqlType::Text,
            Self::Bytea => SqlType::Bytea,
            Self::Date => SqlType::Date,
            Self::Time => SqlType::Time,
            Self::Timestamp => SqlType::Timestamp(None),
            Self::TimestampTz => SqlType::TimestampTz(None),
            Self::Interval => SqlType::Interval,
            Self::Uuid => SqlType::Uuid,
            Self::Json => SqlType::Json,
            Self::Jsonb => SqlType::Jsonb,
            Self::Inet => SqlType::Inet,
            Self::Cidr => SqlType::Cidr,
            Self::ArrayOf(element) => element.concrete()?.array_of(),
            Self::Any | Self::AnyElement | Self::AnyNonArray | Self::AnyArray => return None,
        })
    }
}
