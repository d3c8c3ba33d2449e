//! Single values, for literals and other places off the hot path.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, ListArray, PrimitiveArray, StringViewArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Decimal256Type, Float32Type, Float64Type, Int16Type,
    Int32Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, Time64MicrosecondType,
    TimestampMicrosecondType, i256,
};
use serde::{Deserialize, Serialize};

use crate::SqlType;
use crate::datetime::calendar::DAY;

/// A value, whose meaning comes from the [`SqlType`] beside it. Equality is identity, not SQL's.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Datum {
    Null,
    Bool(bool),
    /// Integers of every width, dates, times and timestamps.
    Int(i64),
    Float(Float),
    /// The digits, without the point that the type's scale places.
    Decimal(#[serde(with = "digits")] i256),
    /// Text, `json` and `jsonb`.
    Text(String),
    /// `bytea`, `uuid`, `inet` and `cidr`.
    Bytes(Vec<u8>),
    Interval(Interval),
    Array(Vec<Datum>),
}

/// A float held as its bits, so that it can be hashed and is stored exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Float(u64);

impl Float {
    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    /// The microseconds by which intervals compare: a month is 30 days, and a day 24 hours.
    pub fn span(self) -> i128 {
        (i128::from(self.months) * 30 + i128::from(self.days)) * i128::from(DAY) + i128::from(self.micros)
    }
}

impl From<IntervalMonthDayNano> for Interval {
    fn from(value: IntervalMonthDayNano) -> Self {
        Self { months: value.months, days: value.days, micros: value.nanoseconds }
    }
}

impl From<Interval> for IntervalMonthDayNano {
    fn from(value: Interval) -> Self {
        Self::new(value.months, value.days, value.micros)
    }
}

impl Datum {
    pub fn float(value: f64) -> Self {
        Self::Float(Float(value.to_bits()))
    }

    pub fn text(value: impl Into<String>) -> Self {
        Self::Text(value.into())
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_negative(&self) -> bool {
        match self {
            Self::Int(value) => *value < 0,
            Self::Float(value) => value.get() < 0.0,
            Self::Decimal(digits) => digits.is_negative(),
            Self::Interval(value) => value.span() < 0,
            _ => false,
        }
    }

    pub fn from_array(array: &dyn Array, row: usize) -> Self {
        fn value<T: ArrowPrimitiveType>(array: &dyn Array, row: usize) -> T::Native {
            array.as_primitive::<T>().value(row)
        }
        if array.is_null(row) {
            return Self::Null;
        }
        match array.data_type() {
            DataType::Boolean => Self::Bool(array.as_boolean().value(row)),
            DataType::Int16 => Self::Int(value::<Int16Type>(array, row).into()),
            DataType::Int32 => Self::Int(value::<Int32Type>(array, row).into()),
            DataType::Int64 => Self::Int(value::<Int64Type>(array, row)),
            DataType::Date32 => Self::Int(value::<Date32Type>(array, row).into()),
            DataType::Time64(_) => Self::Int(value::<Time64MicrosecondType>(array, row)),
            DataType::Timestamp(..) => Self::Int(value::<TimestampMicrosecondType>(array, row)),
            DataType::Float32 => Self::float(value::<Float32Type>(array, row).into()),
            DataType::Float64 => Self::float(value::<Float64Type>(array, row)),
            DataType::Decimal128(..) => Self::Decimal(i256::from_i128(value::<Decimal128Type>(array, row))),
            DataType::Decimal256(..) => Self::Decimal(value::<Decimal256Type>(array, row)),
            DataType::Interval(_) => Self::Interval(value::<IntervalMonthDayNanoType>(array, row).into()),
            DataType::Utf8View => Self::text(array.as_string_view().value(row)),
            DataType::BinaryView => Self::Bytes(array.as_binary_view().value(row).to_vec()),
            DataType::List(_) => {
                let elements = array.as_list::<i32>().value(row);
                Self::Array((0..elements.len()).map(|index| Self::from_array(&elements, index)).collect())
            }
            other => unreachable!("no SQL type is held as {other}"),
        }
    }

    /// Builds an array from values that are NULL or of type `ty`.
    pub fn to_array<'a>(values: impl IntoIterator<Item = &'a Datum>, ty: &SqlType) -> ArrayRef {
        build_array(&mut values.into_iter(), &ty.arrow_type())
    }
}

fn build_array(values: &mut dyn Iterator<Item = &Datum>, ty: &DataType) -> ArrayRef {
    macro_rules! collect {
        ($array:ty, $variant:ident($value:ident) => $convert:expr) => {
            values
                .map(|datum| match datum {
                    Datum::Null => None,
                    Datum::$variant($value) => Some($convert),
                    other => unreachable!("{other:?} is not a value of {ty}"),
                })
                .collect::<$array>()
        };
    }
    macro_rules! primitive {
        ($type:ty, $($arm:tt)*) => {
            Arc::new(collect!(PrimitiveArray<$type>, $($arm)*).with_data_type(ty.clone()))
        };
    }
    match ty {
        DataType::Boolean => Arc::new(collect!(BooleanArray, Bool(value) => *value)),
        DataType::Int16 => primitive!(Int16Type, Int(value) => *value as i16),
        DataType::Int32 => primitive!(Int32Type, Int(value) => *value as i32),
        DataType::Int64 => primitive!(Int64Type, Int(value) => *value),
        DataType::Date32 => primitive!(Date32Type, Int(value) => *value as i32),
        DataType::Time64(_) => primitive!(Time64MicrosecondType, Int(value) => *value),
        DataType::Timestamp(..) => primitive!(TimestampMicrosecondType, Int(value) => *value),
        DataType::Float32 => primitive!(Float32Type, Float(value) => value.get() as f32),
        DataType::Float64 => primitive!(Float64Type, Float(value) => value.get()),
        DataType::Decimal128(..) => primitive!(Decimal128Type, Decimal(value) => value.as_i128()),
        DataType::Decimal256(..) => primitive!(Decimal256Type, Decimal(value) => *value),
        DataType::Interval(_) => {
            primitive!(IntervalMonthDayNanoType, Interval(value) => IntervalMonthDayNano::from(*value))
        }
        DataType::Utf8View => Arc::new(collect!(StringViewArray, Text(value) => value.as_str())),
        DataType::BinaryView => Arc::new(collect!(BinaryViewArray, Bytes(value) => value.as_slice())),
        DataType::List(field) => {
            let lists = collect!(Vec<Option<&Vec<Datum>>>, Array(value) => value);
            let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.map_or(0, Vec::len)));
            let nulls: NullBuffer = lists.iter().map(Option::is_some).collect();
            let elements = build_array(&mut lists.iter().flatten().copied().flatten(), field.data_type());
            Arc::new(ListArray::new(field.clone(), offsets, elements, Some(nulls)))
        }
        other => unreachable!("no SQL type is held as {other}"),
    }
}

mod digits {
    use arrow::datatypes::i256;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(value: &i256, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(value)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i256, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}
