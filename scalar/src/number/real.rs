//! Roots, powers and logarithms of a `numeric`, rounded to the digits that PostgreSQL gives them.
//!
//! They are worked out in binary fixed point, with far more digits than any result keeps.

use std::sync::LazyLock;

use num_bigint::BigInt;
use num_traits::{Signed, ToPrimitive, Zero};

use super::decimal::{big_power_of_ten, inexact_scale, overflow};
use super::{Number, Undefined, division_by_zero};
use crate::SqlResult;

/// The bits after the point: 76 digits of result, and as many as a large exponent can lose.
const FRACTION_BITS: usize = 448;
/// `e` to this power overflows, and to its negative rounds to zero.
const EXPONENT_LIMIT: f64 = 100.0;
/// An integer power is exact while it has no more bits than this.
const EXACT_POWER_BITS: u64 = 4096;

static LN_2: LazyLock<BigInt> = LazyLock::new(|| ln_near_one(&(one() * 2)));

pub(super) fn sqrt(value: Number) -> SqlResult<Number> {
    if value.is_negative() {
        return Err(Undefined::NegativeRoot.into());
    }
    let scale = inexact_scale(value.leading_group().0 * 2 + 1, value.scale);
    // One more digit, cut off exactly, decides the rounding.
    let root = (value.big() * big_power_of_ten(2 * (scale + 1) - value.scale)).sqrt();
    Number::from_ratio(root, &BigInt::from(10), scale)
}

pub(super) fn exp(value: Number) -> SqlResult<Number> {
    rounded_exp(&fixed(value), value.scale)
}

pub(super) fn ln(value: Number) -> SqlResult<Number> {
    rounded(fixed_ln(value)?, inexact_scale(ln_magnitude(value)?, value.scale))
}

pub(super) fn log(base: Number, value: Number) -> SqlResult<Number> {
    let (divisor, dividend) = (fixed_ln(base)?, fixed_ln(value)?);
    if base == Number::ONE {
        return Err(division_by_zero());
    }
    let scale = inexact_scale(ln_magnitude(value)? - ln_magnitude(base)?, base.scale.max(value.scale));
    Number::from_ratio(dividend * big_power_of_ten(scale), &divisor, scale)
}

pub(super) fn power(base: Number, exponent: Number) -> SqlResult<Number> {
    let operand_scale = base.scale.max(exponent.scale);
    let exponent = exponent.trimmed();
    if exponent.is_zero() {
        return Ok(Number::ONE);
    }
    if base.is_zero() {
        return if exponent.is_negative() { Err(Undefined::ZeroToNegativePower.into()) } else { Ok(Number::ZERO) };
    }
    if base.is_negative() && exponent.scale > 0 {
        return Err(Undefined::ComplexPower.into());
    }
    let count = exponent.digits.wrapping_abs().as_i128();
    let bits = base.big().bits().max(u64::from(base.scale) * 4);
    if exponent.scale == 0 && count <= (EXACT_POWER_BITS / bits).into() {
        let magnitude = exponent.to_f64() * base.abs().to_f64().log10();
        let scale = inexact_scale(magnitude as i32, operand_scale);
        let (digits, unit) = (base.big().pow(count as u32), big_power_of_ten(base.scale * count as u32));
        let (dividend, divisor) = if exponent.is_negative() { (unit, digits) } else { (digits, unit) };
        return Number::from_ratio(dividend * big_power_of_ten(scale), &divisor, scale);
    }
    let result = rounded_exp(&((fixed_ln(base.abs())? * fixed(exponent)) >> FRACTION_BITS), operand_scale)?;
    Ok(if base.is_negative() && count % 2 == 1 { result.negated() } else { result })
}

fn one() -> BigInt {
    BigInt::from(1) << FRACTION_BITS
}

fn fixed(value: Number) -> BigInt {
    (value.big() << FRACTION_BITS) / big_power_of_ten(value.scale)
}

fn rounded(value: BigInt, scale: u32) -> SqlResult<Number> {
    Number::from_ratio(value * big_power_of_ten(scale), &one(), scale)
}

/// Reduces the exponent by multiples of ln 2, and sums Taylor's series for the rest.
fn rounded_exp(exponent: &BigInt, operand_scale: u32) -> SqlResult<Number> {
    let estimate = exponent.to_f64().unwrap_or(f64::INFINITY) / 2f64.powi(FRACTION_BITS as i32);
    if estimate.abs() > EXPONENT_LIMIT {
        return if exponent.is_negative() { Ok(Number::ZERO) } else { Err(overflow(None)) };
    }
    let doublings = (estimate / std::f64::consts::LN_2).floor() as i32 - 1;
    let rest = exponent - &*LN_2 * doublings;
    let (mut sum, mut term) = (one(), one());
    for index in 1u32.. {
        term = ((term * &rest) >> FRACTION_BITS) / index;
        if term.is_zero() {
            break;
        }
        sum += &term;
    }
    let result = if doublings < 0 { sum >> -doublings } else { sum << doublings };
    rounded(result, inexact_scale((estimate * std::f64::consts::LOG10_E) as i32, operand_scale))
}

fn fixed_ln(value: Number) -> SqlResult<BigInt> {
    if value <= Number::ZERO {
        return Err(if value.is_zero() { Undefined::LogarithmOfZero } else { Undefined::NegativeLogarithm }.into());
    }
    let value = fixed(value);
    let doublings = value.bits() as i64 - 1 - FRACTION_BITS as i64;
    let reduced = if doublings < 0 { value << -doublings } else { value >> doublings };
    Ok(ln_near_one(&reduced) + &*LN_2 * doublings)
}

/// For 1 ≤ x ≤ 2, sums the series of 2 artanh((x − 1) / (x + 1)).
fn ln_near_one(value: &BigInt) -> BigInt {
    let mut power = ((value - one()) << FRACTION_BITS) / (value + one());
    let square = (&power * &power) >> FRACTION_BITS;
    let (mut sum, mut divisor) = (BigInt::zero(), 1u32);
    while !power.is_zero() {
        sum += &power / divisor;
        power = (power * &square) >> FRACTION_BITS;
        divisor += 2;
    }
    sum * 2
}

/// About the power of ten of the first digit of the logarithm of a positive number.
fn ln_magnitude(value: Number) -> SqlResult<i32> {
    let distance = value.minus(Number::ONE)?.abs();
    Ok(match distance {
        _ if distance.is_zero() => 0,
        _ if distance <= Number::new(1, 1) => distance.magnitude(),
        _ => value.to_f64().ln().abs().log10() as i32,
    })
}
