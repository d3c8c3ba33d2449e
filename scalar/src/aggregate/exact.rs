//! Sums with no rounding and no overflow.

use arrow::datatypes::i256;
use num_bigint::{BigInt, Sign};
use serde::{Deserialize, Serialize};

use crate::number::{narrow, widen};
use crate::{SqlError, SqlResult, SqlState};

/// A sum of terms `digits × 2^exponent`. It allocates only once its terms outgrow 128 bits.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Exact {
    digits: i128,
    exponent: i32,
    spilled: Option<Box<Wide>>,
}

/// `digits × 2^exponent`, of any size.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Wide {
    #[serde(with = "signed_bytes")]
    pub digits: BigInt,
    pub exponent: i32,
}

impl Exact {
    #[inline]
    pub fn add(&mut self, digits: i128, exponent: i32) {
        if digits == 0 {
            return;
        }
        let least = if self.digits == 0 { exponent } else { exponent.min(self.exponent) };
        let aligned = shifted(self.digits, self.exponent - least).zip(shifted(digits, exponent - least));
        match aligned.and_then(|(held, added)| held.checked_add(added)) {
            Some(sum) => (self.digits, self.exponent) = (sum, least),
            None => {
                self.add_wide(Wide { digits: self.digits.into(), exponent: self.exponent });
                (self.digits, self.exponent) = (digits, exponent);
            }
        }
    }

    /// Adds `digits × weight × 2^exponent`.
    #[inline]
    pub fn add_times(&mut self, digits: i128, exponent: i32, weight: i64) {
        match digits.checked_mul(weight.into()) {
            Some(product) => self.add(product, exponent),
            None => self.add_wide(Wide { digits: BigInt::from(digits) * weight, exponent }),
        }
    }

    pub fn add_decimal(&mut self, digits: i256, weight: i64) {
        match digits.to_i128() {
            Some(digits) => self.add_times(digits, 0, weight),
            None => self.add_wide(Wide { digits: widen(digits) * weight, exponent: 0 }),
        }
    }

    #[cold]
    pub fn add_wide(&mut self, term: Wide) {
        self.spilled.get_or_insert_default().add(term);
    }

    pub fn merge(&mut self, other: &Self) {
        self.add(other.digits, other.exponent);
        if let Some(spilled) = &other.spilled {
            self.add_wide(Wide::clone(spilled));
        }
    }

    pub fn total(&self) -> Wide {
        let mut total = self.spilled.as_deref().cloned().unwrap_or_default();
        total.add(Wide { digits: self.digits.into(), exponent: self.exponent });
        total
    }

    /// Digits and an exponent that round to the same float as the sum.
    pub fn leading_bits(&self) -> (i128, i32) {
        if self.spilled.is_none() { (self.digits, self.exponent) } else { self.total().leading_bits() }
    }

    /// The sum of terms whose exponents were all zero, if it fits.
    pub fn integer(&self) -> Option<i256> {
        if self.spilled.is_none() { Some(i256::from_i128(self.digits)) } else { narrow(&self.total().digits) }
    }
}

#[inline]
fn shifted(digits: i128, bits: i32) -> Option<i128> {
    if digits == 0 {
        return Some(0);
    }
    digits.checked_shl(bits as u32).filter(|shifted| shifted >> bits == digits)
}

impl Wide {
    pub fn add(&mut self, term: Wide) {
        if term.exponent < self.exponent {
            self.digits <<= self.exponent - term.exponent;
            self.exponent = term.exponent;
        }
        self.digits += term.digits << (term.exponent - self.exponent);
    }

    /// The first 100 bits. The last of them is set if any that were dropped is, which keeps a
    /// value just past a tie from rounding as the tie.
    pub fn leading_bits(&self) -> (i128, i32) {
        let magnitude = self.digits.magnitude();
        let dropped = magnitude.bits().saturating_sub(100);
        let inexact = magnitude.trailing_zeros().is_some_and(|zeros| zeros < dropped);
        let kept = i128::try_from(magnitude >> dropped).expect("100 bits fit") | i128::from(inexact);
        (if self.digits.sign() == Sign::Minus { -kept } else { kept }, self.exponent + dropped as i32)
    }
}

/// A finite float as `digits × 2^exponent`, with the fewest digits.
#[inline]
pub(super) fn split_float(value: f64) -> (i64, i32) {
    let bits = value.to_bits();
    let (fraction, biased) = ((bits & ((1 << 52) - 1)) as i64, (bits >> 52 & 0x7ff) as i32);
    let (digits, exponent) = if biased == 0 { (fraction, -1074) } else { (fraction | 1 << 52, biased - 1075) };
    let zeros = digits.trailing_zeros() % 64;
    (if value < 0.0 { -(digits >> zeros) } else { digits >> zeros }, exponent + zeros as i32)
}

/// `value × 2^exponent`, in steps, because the power alone may be out of range.
pub(super) fn scale_float(mut value: f64, mut exponent: i32) -> SqlResult<f64> {
    while exponent != 0 {
        let step = exponent.clamp(-1000, 1000);
        value *= f64::from_bits(((1023 + step) as u64) << 52);
        exponent -= step;
    }
    if value.is_finite() { Ok(value) } else { Err(float_overflow()) }
}

pub(super) fn float_overflow() -> SqlError {
    SqlError::new(SqlState::NumericValueOutOfRange, "value out of range: overflow")
}

mod signed_bytes {
    use super::{BigInt, Deserialize, Serialize};

    pub fn serialize<S: serde::Serializer>(value: &BigInt, serializer: S) -> Result<S::Ok, S::Error> {
        value.to_signed_bytes_le().serialize(serializer)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<BigInt, D::Error> {
        Vec::deserialize(deserializer).map(|bytes| BigInt::from_signed_bytes_le(&bytes))
    }
}
