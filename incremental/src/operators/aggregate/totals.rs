//! Exact running sums, from which a value can be taken back.
//!
//! Each is wide enough never to overflow on the way, so only the final sum has to fit its type.

use arrow::datatypes::i256;
use millrace_scalar::aggregate::FloatSum;
use millrace_scalar::{Datum, Decimal, Interval, SqlError, SqlResult, SqlState, SqlType};

use serde::{Deserialize, Serialize};

use crate::Weight;

pub(in crate::operators) trait Total<Value>:
    Clone + Default + Serialize + serde::de::DeserializeOwned
{
    fn add_value(&mut self, value: Value, weight: Weight);
    fn add_total(&mut self, other: &Self);
}

pub(in crate::operators) trait Finish {
    fn finish(&self, ty: &SqlType) -> SqlResult<Datum>;
}

fn out_of_range(message: &str) -> SqlError {
    SqlError::new(SqlState::NumericValueOutOfRange, message)
}

impl Total<i64> for i128 {
    #[inline]
    fn add_value(&mut self, value: i64, weight: Weight) {
        *self = self.wrapping_add(i128::from(value) * i128::from(weight));
    }

    fn add_total(&mut self, other: &Self) {
        *self = self.wrapping_add(*other);
    }
}

impl Finish for i128 {
    fn finish(&self, ty: &SqlType) -> SqlResult<Datum> {
        match ty {
            SqlType::Int8 => i64::try_from(*self).map(Datum::Int).map_err(|_| out_of_range("bigint out of range")),
            _ => i256::from_i128(*self).finish(ty),
        }
    }
}

/// A sum of 128-bit values.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "(u128, i128)", into = "(u128, i128)")]
pub(in crate::operators) struct Sum256(i256);

impl From<(u128, i128)> for Sum256 {
    fn from((low, high): (u128, i128)) -> Self {
        Self(i256::from_parts(low, high))
    }
}

impl From<Sum256> for (u128, i128) {
    fn from(sum: Sum256) -> Self {
        sum.0.to_parts()
    }
}

impl Sum256 {
    #[inline]
    fn add(&mut self, value: i256, weight: Weight) {
        self.0 = self.0.wrapping_add(if weight == 1 { value } else { value.wrapping_mul(weight.into()) });
    }
}

impl Finish for Sum256 {
    fn finish(&self, ty: &SqlType) -> SqlResult<Datum> {
        self.0.finish(ty)
    }
}

impl Total<i128> for Sum256 {
    #[inline]
    fn add_value(&mut self, value: i128, weight: Weight) {
        self.add(i256::from_i128(value), weight);
    }

    fn add_total(&mut self, other: &Self) {
        self.add(other.0, 1);
    }
}

impl Finish for i256 {
    fn finish(&self, ty: &SqlType) -> SqlResult<Datum> {
        const LIMIT: i256 = i256::from_i128(10_i128.pow(Decimal::MAX_PRECISION as u32));
        let limit = if *ty == SqlType::Numeric(None) { LIMIT.wrapping_mul(LIMIT) } else { LIMIT };
        let fits = self.checked_abs().is_some_and(|size| size < limit);
        if fits { Ok(Datum::Decimal(*self)) } else { Err(out_of_range("numeric value out of range")) }
    }
}

/// A sum of 256-bit decimals, kept as the sums of their halves.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::operators) struct WideSum {
    low: Sum256,
    high: Sum256,
}

impl WideSum {
    pub fn add(&mut self, value: i256, weight: Weight) {
        let (low, high) = value.to_parts();
        self.low.add(i256::from_parts(low, 0), weight);
        self.high.add_value(high, weight);
    }

    pub fn merge(&mut self, other: &Self) {
        self.low.add(other.low.0, 1);
        self.high.add(other.high.0, 1);
    }
}

impl Finish for WideSum {
    fn finish(&self, ty: &SqlType) -> SqlResult<Datum> {
        let (low, carry) = self.low.0.to_parts();
        let high = self.high.0.wrapping_add(i256::from_i128(carry)).to_i128();
        high.map_or(i256::MAX, |high| i256::from_parts(low, high)).finish(ty)
    }
}

impl Total<f64> for FloatSum {
    #[inline]
    fn add_value(&mut self, value: f64, weight: Weight) {
        self.add(value, weight);
    }

    fn add_total(&mut self, other: &Self) {
        self.merge(other);
    }
}

impl Finish for FloatSum {
    fn finish(&self, ty: &SqlType) -> SqlResult<Datum> {
        if *ty == SqlType::Float4 { self.real().map(f64::from) } else { self.value() }.map(Datum::float)
    }
}

/// Months, days and microseconds.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::operators) struct IntervalSum([i128; 3]);

impl IntervalSum {
    pub fn add(&mut self, value: Interval, weight: Weight) {
        let fields = [value.months.into(), value.days.into(), value.micros];
        self.0.iter_mut().zip(fields).for_each(|(sum, field)| sum.add_value(field, weight));
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, other)| *sum = sum.wrapping_add(other));
    }
}

impl Finish for IntervalSum {
    fn finish(&self, _: &SqlType) -> SqlResult<Datum> {
        match (self.0[0].try_into(), self.0[1].try_into(), self.0[2].try_into()) {
            (Ok(months), Ok(days), Ok(micros)) => Ok(Datum::Interval(Interval { months, days, micros })),
            _ => Err(SqlError::new(SqlState::DatetimeFieldOverflow, "interval out of range")),
        }
    }
}
