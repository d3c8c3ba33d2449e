//! One `numeric` value and its exact arithmetic.
//!
//! Everyday magnitudes stay in 128 or 256 bits. Only an intermediate result that needs more allocates.

use std::cmp::Ordering;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{Decimal128Type, Decimal256Type, i256};
use num_bigint::BigInt;
use num_traits::Signed;

use super::division_by_zero;
use crate::registry::Input;
use crate::{Datum, Decimal, SqlError, SqlResult, SqlState, SqlType};

pub(super) const OPEN_SCALE: u32 = Decimal::OPEN_SCALE as u32;
/// The digits of a `numeric` of open scale, and the most that 256 bits always hold.
pub(super) const MAX_DIGITS: u32 = 76;
/// PostgreSQL gives an inexact result at least this many significant digits.
pub(super) const SIGNIFICANT_DIGITS: i32 = 16;

const fn powers<const COUNT: usize>(base: i256) -> [i256; COUNT] {
    let mut powers = [i256::ONE; COUNT];
    let mut exponent = 1;
    while exponent < COUNT {
        powers[exponent] = powers[exponent - 1].wrapping_mul(base);
        exponent += 1;
    }
    powers
}

static POWERS_OF_TEN: [i256; MAX_DIGITS as usize + 1] = powers(i256::from_i128(10));
static POWERS_OF_FIVE: [i256; OPEN_SCALE as usize + 1] = powers(i256::from_i128(5));
/// Modulo 2²⁵⁶. Multiplying by one divides exactly by that power of five, if it divides at all.
static INVERSE_POWERS_OF_FIVE: [i256; OPEN_SCALE as usize + 1] =
    powers(i256::from_parts(u128::MAX / 5 * 4 + 1, (u128::MAX / 5 * 4) as i128));

#[inline]
pub(crate) fn power_of_ten(exponent: u32) -> i256 {
    POWERS_OF_TEN[exponent as usize]
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rounding {
    HalfAwayFromZero,
    TowardZero,
    Floor,
    Ceiling,
}

/// `digits` × 10^−`scale`, with at most 38 digits on each side of the point. Compares by value.
#[derive(Clone, Copy, Debug)]
pub struct Number {
    pub digits: i256,
    pub scale: u32,
}

impl Number {
    pub const ZERO: Self = Self { digits: i256::ZERO, scale: 0 };
    pub const ONE: Self = Self { digits: i256::ONE, scale: 0 };

    #[inline]
    pub fn new(digits: i128, scale: u32) -> Self {
        Self { digits: i256::from_i128(digits), scale }
    }

    /// The value of a datum of an integer type or `numeric`.
    pub fn from_datum(value: &Datum, ty: &SqlType) -> Option<Self> {
        match (value, ty) {
            (Datum::Int(value), SqlType::Int2 | SqlType::Int4 | SqlType::Int8) => Some(Self::new((*value).into(), 0)),
            (Datum::Decimal(digits), SqlType::Numeric(Some(decimal))) => {
                Some(Self { digits: *digits, scale: decimal.scale.into() })
            }
            (Datum::Decimal(digits), SqlType::Numeric(None)) => Some(Self::from_open(*digits)),
            _ => None,
        }
    }

    #[inline]
    fn from_open(digits: i256) -> Self {
        Self { digits, scale: OPEN_SCALE }.trimmed()
    }

    pub fn is_zero(self) -> bool {
        self.digits == i256::ZERO
    }

    pub fn is_negative(self) -> bool {
        self.digits.is_negative()
    }

    pub(crate) fn negated(self) -> Self {
        Self { digits: self.digits.wrapping_neg(), ..self }
    }

    pub(crate) fn abs(self) -> Self {
        Self { digits: self.digits.wrapping_abs(), ..self }
    }

    /// The same value without zeros at the end of its fraction.
    pub fn trimmed(self) -> Self {
        let (mut magnitude, mut scale) = (self.digits.wrapping_abs(), self.scale);
        for zeros in [self.scale, 32, 16, 8, 4, 2, 1] {
            if zeros <= scale && magnitude.trailing_zeros() >= zeros {
                let quotient = magnitude.wrapping_mul(INVERSE_POWERS_OF_FIVE[zeros as usize]);
                // The division was exact if multiplying back does not wrap.
                if quotient.leading_zeros() + POWERS_OF_FIVE[zeros as usize].leading_zeros() >= 256 {
                    magnitude = quotient >> zeros as u8;
                    scale -= zeros;
                }
            }
        }
        Self { digits: if self.is_negative() { magnitude.wrapping_neg() } else { magnitude }, scale }
    }

    /// The digits at a scale of at most 38, rounded if that is less than the number's own.
    #[inline]
    pub(crate) fn digits_at(self, scale: u32) -> i256 {
        match scale.cmp(&self.scale) {
            Ordering::Equal => self.digits,
            Ordering::Greater => self.digits.wrapping_mul(power_of_ten(scale - self.scale)),
            Ordering::Less => divide(self.digits, power_of_ten(self.scale - scale), Rounding::HalfAwayFromZero),
        }
    }

    /// The digits as a `numeric` of this precision and scale holds them, or one of open scale.
    #[inline]
    pub fn fit(self, decimal: Option<Decimal>) -> SqlResult<i256> {
        let (precision, scale) = shape(decimal);
        let digits = self.digits_at(scale);
        if digits.wrapping_abs() < power_of_ten(precision) { Ok(digits) } else { Err(overflow(decimal)) }
    }

    /// Keeps `places` digits after the point; a negative count rounds before it.
    pub(crate) fn round(self, places: i32, rounding: Rounding) -> SqlResult<Self> {
        let places = places.max(-1 - OPEN_SCALE as i32);
        if places >= self.scale as i32 {
            return Ok(self);
        }
        let dropped = (self.scale as i32 - places) as u32;
        if dropped > MAX_DIGITS {
            return Ok(Self::ZERO);
        }
        let digits = divide(self.digits, power_of_ten(dropped), rounding);
        match u32::try_from(places) {
            Ok(scale) => Self::checked(digits, scale),
            Err(_) => Self::checked(digits.wrapping_mul(power_of_ten(places.unsigned_abs())), 0),
        }
    }

    pub(crate) fn plus(self, other: Self) -> SqlResult<Self> {
        let scale = self.scale.max(other.scale);
        Self::checked(self.digits_at(scale).wrapping_add(other.digits_at(scale)), scale)
    }

    pub(crate) fn minus(self, other: Self) -> SqlResult<Self> {
        self.plus(other.negated())
    }

    pub(crate) fn times(self, other: Self) -> SqlResult<Self> {
        let scale = self.scale + other.scale;
        let excess = scale.saturating_sub(OPEN_SCALE);
        match self.digits.checked_mul(other.digits) {
            Some(product) if excess == 0 => Self::checked(product, scale),
            Some(product) => {
                Self::checked(divide(product, power_of_ten(excess), Rounding::HalfAwayFromZero), OPEN_SCALE)
            }
            None => Self::from_ratio(self.big() * other.big(), &big_power_of_ten(excess), scale - excess),
        }
    }

    /// The quotient, rounded to the digits that PostgreSQL gives it.
    pub(crate) fn divided_by(self, divisor: Self) -> SqlResult<Self> {
        if divisor.is_zero() {
            return Err(division_by_zero());
        }
        let ((own_weight, own_group), (weight, group)) = (self.leading_group(), divisor.leading_group());
        let quotient_weight = own_weight - weight - i32::from(own_group <= group);
        let scale = inexact_scale(quotient_weight * 4, self.scale.max(divisor.scale));
        let shift = scale + divisor.scale - self.scale;
        match self.digits.checked_mul(power_of_ten(shift)) {
            Some(dividend) => Self::checked(divide(dividend, divisor.digits, Rounding::HalfAwayFromZero), scale),
            None => Self::from_ratio(self.big() * big_power_of_ten(shift), &divisor.big(), scale),
        }
    }

    /// The quotient without its fraction.
    pub(crate) fn whole_quotient(self, divisor: Self) -> SqlResult<Self> {
        let scale = self.scale.max(divisor.scale);
        Self::checked(self.digits_at(scale).checked_div(divisor.digits_at(scale)).ok_or_else(division_by_zero)?, 0)
    }

    pub(crate) fn remainder(self, divisor: Self) -> SqlResult<Self> {
        let scale = self.scale.max(divisor.scale);
        let digits = self.digits_at(scale).checked_rem(divisor.digits_at(scale)).ok_or_else(division_by_zero)?;
        Ok(Self { digits, scale })
    }

    /// The power of ten of the first digit of a number that is not zero.
    pub(super) fn magnitude(self) -> i32 {
        let digits = self.digits.wrapping_abs();
        let estimate = ((256 - digits.leading_zeros()) * 1233) >> 12;
        estimate as i32 - i32::from(digits < power_of_ten(estimate)) - self.scale as i32
    }

    /// The position and value of the first digit in base 10,000, by which PostgreSQL sizes results.
    pub(super) fn leading_group(self) -> (i32, i128) {
        if self.is_zero() {
            return (0, 0);
        }
        let weight = self.magnitude().div_euclid(4);
        let following = weight * 4 + self.scale as i32;
        let (digits, unit) = (self.digits.wrapping_abs(), power_of_ten(following.unsigned_abs()));
        let group = if following > 0 { divide(digits, unit, Rounding::TowardZero) } else { digits.wrapping_mul(unit) };
        (weight, group.as_i128())
    }

    pub(super) fn big(self) -> BigInt {
        widen(self.digits)
    }

    /// The number whose digits at `scale` are the rounded ratio.
    pub(super) fn from_ratio(dividend: BigInt, divisor: &BigInt, scale: u32) -> SqlResult<Self> {
        let half = divisor.abs() * dividend.signum();
        let digits: BigInt = (dividend * 2 + half) / (divisor * 2);
        Self::checked(narrow(&digits).ok_or_else(|| overflow(None))?, scale)
    }

    #[inline]
    fn checked(digits: i256, scale: u32) -> SqlResult<Self> {
        let limit = power_of_ten(MAX_DIGITS - OPEN_SCALE + scale);
        if digits < limit && digits > limit.wrapping_neg() { Ok(Self { digits, scale }) } else { Err(overflow(None)) }
    }
}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        let scale = self.scale.max(other.scale);
        self.digits_at(scale).cmp(&other.digits_at(scale))
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Number {}

#[derive(Clone, Copy)]
pub enum Numbers<'a> {
    Known { digits: &'a [i128], scale: u32 },
    Open(&'a [i256]),
}

/// A value of open scale is read without its trailing zeros.
impl<'a> Input<'a> for Number {
    type Source = Numbers<'a>;

    fn source(array: &'a dyn Array) -> Self::Source {
        match array.as_primitive_opt::<Decimal128Type>() {
            Some(array) => Numbers::Known { digits: array.values(), scale: array.scale() as u32 },
            None => Numbers::Open(array.as_primitive::<Decimal256Type>().values()),
        }
    }

    #[inline]
    fn read(source: Self::Source, index: usize) -> Self {
        match source {
            Numbers::Known { digits, scale } => Self::new(digits[index], scale),
            Numbers::Open(digits) => Self::from_open(digits[index]),
        }
    }
}

/// The scale of an inexact result whose first digit is at about this power of ten.
pub(super) fn inexact_scale(magnitude: i32, operand_scale: u32) -> u32 {
    SIGNIFICANT_DIGITS.saturating_sub(magnitude).clamp(operand_scale as i32, OPEN_SCALE as i32) as u32
}

/// The precision and scale at which values are held.
#[inline]
pub(super) fn shape(decimal: Option<Decimal>) -> (u32, u32) {
    decimal.map_or((MAX_DIGITS, OPEN_SCALE), |decimal| (decimal.precision.into(), decimal.scale.into()))
}

pub(crate) fn widen(digits: i256) -> BigInt {
    BigInt::from_signed_bytes_le(&digits.to_le_bytes())
}

pub(crate) fn narrow(digits: &BigInt) -> Option<i256> {
    let given = digits.to_signed_bytes_le();
    let mut bytes = [if digits.is_negative() { 0xff } else { 0 }; 32];
    bytes.get_mut(..given.len())?.copy_from_slice(&given);
    Some(i256::from_le_bytes(bytes))
}

pub(super) fn big_power_of_ten(exponent: u32) -> BigInt {
    BigInt::from(10).pow(exponent)
}

#[cold]
pub(super) fn overflow(decimal: Option<Decimal>) -> SqlError {
    let Some(Decimal { precision, scale }) = decimal else {
        return SqlError::new(SqlState::NumericValueOutOfRange, "value overflows numeric format")
            .detail("A numeric has at most 38 digits before the point.");
    };
    let limit = if precision == scale { "1".to_owned() } else { format!("10^{}", precision - scale) };
    SqlError::new(SqlState::NumericValueOutOfRange, "numeric field overflow").detail(format!(
        "A field with precision {precision}, scale {scale} must round to an absolute value less than {limit}."
    ))
}

#[inline]
fn divide(dividend: i256, divisor: i256, rounding: Rounding) -> i256 {
    let negative = dividend.is_negative() != divisor.is_negative();
    let (dividend, divisor) = (dividend.wrapping_abs(), divisor.wrapping_abs());
    let quotient = match (dividend.to_parts(), divisor.to_parts()) {
        ((dividend, 0), (divisor, 0)) => i256::from_parts(dividend / divisor, 0),
        _ => dividend.wrapping_div(divisor),
    };
    let remainder = dividend.wrapping_sub(quotient.wrapping_mul(divisor));
    let away = match rounding {
        Rounding::HalfAwayFromZero => remainder >= divisor.wrapping_sub(remainder),
        Rounding::TowardZero => false,
        Rounding::Floor => negative && remainder != i256::ZERO,
        Rounding::Ceiling => !negative && remainder != i256::ZERO,
    };
    let quotient = quotient.wrapping_add(i256::from_i128(away.into()));
    if negative { quotient.wrapping_neg() } else { quotient }
}
