//! Sums that do not depend on the order of their terms, and from which a term can be taken back.

use arrow::datatypes::i256;
use serde::{Deserialize, Serialize};

use super::exact::{Exact, float_overflow, scale_float, split_float};
use crate::datetime::interval_out_of_range;
use crate::number::out_of_range;
use crate::{Datum, Decimal, Interval, SqlError, SqlResult, SqlState, SqlType};

/// The exact sum of floats, rounded when it is read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FloatSum {
    finite: Exact,
    non_finite: Option<Box<NonFinite>>,
}

/// How many terms are each value that is not a number.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct NonFinite {
    nan: i64,
    positive: i64,
    negative: i64,
}

impl FloatSum {
    #[inline]
    pub fn add(&mut self, value: f64, weight: i64) {
        if value.is_finite() {
            let (digits, exponent) = split_float(value);
            return self.finite.add(i128::from(digits) * i128::from(weight), exponent);
        }
        let counts = self.non_finite.get_or_insert_default();
        match value {
            f64::INFINITY => counts.positive += weight,
            f64::NEG_INFINITY => counts.negative += weight,
            _ => counts.nan += weight,
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.finite.merge(&other.finite);
        if let Some(counts) = &other.non_finite {
            self.add(f64::NAN, counts.nan);
            self.add(f64::INFINITY, counts.positive);
            self.add(f64::NEG_INFINITY, counts.negative);
        }
    }

    /// The nearest `double precision`.
    pub fn value(&self) -> SqlResult<f64> {
        let (digits, exponent) = self.finite.leading_bits();
        self.non_finite_value().map_or_else(|| scale_float(digits as f64, exponent), Ok)
    }

    /// The nearest `real`, which a second rounding of [`Self::value`] can miss.
    pub fn real(&self) -> SqlResult<f32> {
        if let Some(value) = self.non_finite_value() {
            return Ok(value as f32);
        }
        let (digits, exponent) = self.finite.leading_bits();
        let value = scale_float((digits as f32).into(), exponent)? as f32;
        if value.is_finite() { Ok(value) } else { Err(float_overflow()) }
    }

    fn non_finite_value(&self) -> Option<f64> {
        match self.non_finite.as_deref()? {
            NonFinite { nan: 0, positive: 0, negative: 0 } => None,
            NonFinite { nan: 0, negative: 0, .. } => Some(f64::INFINITY),
            NonFinite { nan: 0, positive: 0, .. } => Some(f64::NEG_INFINITY),
            _ => Some(f64::NAN),
        }
    }
}

/// `sum` of values of any one type. Only the total has to fit the result, not a sum on the way.
#[derive(Clone, Debug, Default)]
pub struct Sum {
    count: i64,
    /// Integers and the digits of decimals are the finite part.
    numbers: FloatSum,
    /// Months, days and microseconds.
    intervals: Option<Box<[i128; 3]>>,
}

impl Sum {
    /// Ignores NULL.
    #[inline]
    pub fn add(&mut self, value: &Datum, weight: i64) {
        match value {
            Datum::Int(value) => self.numbers.finite.add(i128::from(*value) * i128::from(weight), 0),
            Datum::Float(value) => self.numbers.add(value.get(), weight),
            Datum::Decimal(digits) => self.numbers.finite.add_decimal(*digits, weight),
            Datum::Interval(value) => {
                let fields = [value.months.into(), value.days.into(), value.micros];
                for (total, field) in self.intervals.get_or_insert_default().iter_mut().zip(fields) {
                    *total += i128::from(field) * i128::from(weight);
                }
            }
            _ => return,
        }
        self.count += weight;
    }

    /// NULL when there are no terms.
    pub fn value(&self, result: &SqlType) -> SqlResult<Datum> {
        let integer = || self.numbers.finite.integer();
        match result {
            _ if self.count == 0 => Ok(Datum::Null),
            SqlType::Float4 => self.numbers.real().map(|value| Datum::float(value.into())),
            SqlType::Float8 => self.numbers.value().map(Datum::float),
            SqlType::Numeric(decimal) => numeric(integer(), *decimal),
            SqlType::Interval => self.interval().map(Datum::Interval).ok_or_else(interval_out_of_range),
            _ => integer()
                .and_then(|total| i64::try_from(total.to_i128()?).ok())
                .map(Datum::Int)
                .ok_or_else(|| out_of_range(&SqlType::Int8)),
        }
    }

    fn interval(&self) -> Option<Interval> {
        let [months, days, micros] = *self.intervals.as_deref()?;
        Some(Interval { months: months.try_into().ok()?, days: days.try_into().ok()?, micros: micros.try_into().ok()? })
    }
}

/// The digits as a `numeric`, unless there are too many.
pub(super) fn numeric(digits: Option<i256>, decimal: Option<Decimal>) -> SqlResult<Datum> {
    let fixed_limit = i256::from_i128(10_i128.pow(Decimal::MAX_PRECISION as u32));
    let limit = if decimal.is_some() { fixed_limit } else { fixed_limit * fixed_limit };
    digits
        .filter(|digits| -limit < *digits && *digits < limit)
        .map(Datum::Decimal)
        .ok_or_else(|| SqlError::new(SqlState::NumericValueOutOfRange, "value overflows numeric format"))
}
