//! Variance and standard deviation from an exact count, sum and sum of squares.

use num_bigint::{BigInt, Sign};
use serde::{Deserialize, Serialize};

use super::Spread;
use super::exact::{Exact, Wide, scale_float, split_float};
use super::sum::numeric;
use crate::number::{narrow, widen};
use crate::{Datum, Decimal, SqlResult, SqlType};

/// The significant digits that PostgreSQL gives a quotient, at the least.
const QUOTIENT_DIGITS: i32 = 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Moments {
    count: i64,
    non_finite: i64,
    sum: Exact,
    squares: Exact,
    /// The digits after the point in each term of `sum`.
    scale: u8,
}

impl Moments {
    /// Ignores NULL. All values have one type.
    pub fn add(&mut self, value: &Datum, ty: &SqlType, weight: i64) {
        match (value, ty) {
            (Datum::Int(value), _) => self.add_term(*value, 0, weight),
            (Datum::Float(value), _) if value.get().is_finite() => {
                let (digits, exponent) = split_float(value.get());
                self.add_term(digits, exponent, weight);
            }
            (Datum::Float(_), _) => self.non_finite += weight,
            (Datum::Decimal(digits), SqlType::Numeric(decimal)) => {
                self.scale = decimal.map_or(Decimal::OPEN_SCALE, |decimal| decimal.scale);
                match digits.to_i128().and_then(|digits| i64::try_from(digits).ok()) {
                    Some(digits) => self.add_term(digits, 0, weight),
                    None => {
                        self.sum.add_decimal(*digits, weight);
                        self.squares.add_wide(Wide { digits: widen(*digits).pow(2) * weight, exponent: 0 });
                    }
                }
            }
            _ => return,
        }
        self.count += weight;
    }

    fn add_term(&mut self, digits: i64, exponent: i32, weight: i64) {
        let digits = i128::from(digits);
        self.sum.add_times(digits, exponent, weight);
        self.squares.add_times(digits * digits, 2 * exponent, weight);
    }

    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.non_finite += other.non_finite;
        self.sum.merge(&other.sum);
        self.squares.merge(&other.squares);
        self.scale = self.scale.max(other.scale);
    }

    /// `result` is `double precision` for floats, and otherwise a `numeric` of open scale.
    pub fn spread(&self, spread: Spread, result: &SqlType) -> SqlResult<Datum> {
        let degrees = self.count - i64::from(matches!(spread, Spread::VarSamp | Spread::StddevSamp));
        if degrees <= 0 {
            return Ok(Datum::Null);
        }
        if self.non_finite != 0 {
            return Ok(Datum::float(f64::NAN));
        }
        // The variance is (n·Σx² − (Σx)²) / (n·degrees).
        let (sum, mut numerator) = (self.sum.total(), self.squares.total());
        numerator.digits *= self.count;
        numerator.add(Wide { digits: -sum.digits.pow(2), exponent: 2 * sum.exponent });
        let denominator = BigInt::from(self.count) * degrees;
        let root = matches!(spread, Spread::StddevPop | Spread::StddevSamp);
        match result {
            SqlType::Numeric(_) => decimal_spread(numerator.digits, 2 * u32::from(self.scale), denominator, root),
            _ => float_spread(numerator, denominator, root),
        }
    }
}

fn float_spread(numerator: Wide, denominator: BigInt, root: bool) -> SqlResult<Datum> {
    const EXTRA_BITS: i32 = 256;
    let dividend = numerator.digits << EXTRA_BITS;
    let inexact = (&dividend % &denominator).sign() != Sign::NoSign;
    let digits = (dividend / denominator) | BigInt::from(u8::from(inexact));
    let (digits, exponent) = Wide { digits, exponent: numerator.exponent - EXTRA_BITS }.leading_bits();
    let variance = scale_float(digits as f64, exponent)?;
    Ok(Datum::float(if root { variance.sqrt() } else { variance }))
}

/// Rounds where PostgreSQL does. The numerator has `scale` digits after the point.
fn decimal_spread(numerator: BigInt, scale: u32, denominator: BigInt, root: bool) -> SqlResult<Datum> {
    if numerator.sign() != Sign::Plus {
        return numeric(narrow(&BigInt::ZERO), None);
    }
    let open_scale = u32::from(Decimal::OPEN_SCALE);
    let (top, bottom) = (leading_group(&numerator, scale), leading_group(&denominator, 0));
    let weight = top.0 - bottom.0 - i32::from(top.1 <= bottom.1);
    let least_scale = if scale == 2 * open_scale { 0 } else { scale };
    let kept = ((QUOTIENT_DIGITS - 4 * weight).max(0) as u32).max(least_scale);
    let mut digits = rounded_quotient(numerator * ten_to(kept), denominator * ten_to(scale));
    if root {
        digits = ((digits * ten_to(kept) * 4_u8).sqrt() + 1_u8) / 2_u8;
    }
    numeric(narrow(&rounded_quotient(digits * ten_to(open_scale), ten_to(kept))), None)
}

/// The position and value of a positive number's first digit in base 10,000.
fn leading_group(digits: &BigInt, scale: u32) -> (i32, BigInt) {
    let padding = scale.next_multiple_of(4) - scale;
    let padded = digits * ten_to(padding);
    let groups_below = (padded.to_string().len() as u32 - 1) / 4;
    (groups_below as i32 - scale.div_ceil(4) as i32, padded / ten_to(4 * groups_below))
}

fn rounded_quotient(dividend: BigInt, divisor: BigInt) -> BigInt {
    (dividend * 2_u8 + &divisor) / (divisor * 2_u8)
}

fn ten_to(power: u32) -> BigInt {
    BigInt::from(10).pow(power)
}
