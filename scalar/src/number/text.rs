//! Numbers to and from the text that PostgreSQL reads and prints.

use std::fmt::{self, LowerExp};
use std::io::{Cursor, Write};
use std::str::FromStr;

use arrow::datatypes::i256;
use num_traits::Float;

use super::decimal::{overflow, power_of_ten, shape};
use super::{Integer, Number};
use crate::text::{invalid_syntax, trim};
use crate::{Decimal, SqlError, SqlResult, SqlState, SqlType};

#[inline]
pub(crate) fn parse_integer<T: Integer + FromStr>(text: &str) -> SqlResult<T> {
    text.parse().or_else(|_| parse_unusual_integer(text))
}

#[cold]
fn parse_unusual_integer<T: Integer>(text: &str) -> SqlResult<T> {
    let value = parse_wide_integer(trim(text)).ok_or_else(|| invalid_syntax(text, &T::TYPE))?;
    i64::try_from(value).ok().and_then(|value| T::try_from(value).ok()).ok_or_else(|| {
        let message = format!("value \"{text}\" is out of range for type {}", T::TYPE);
        SqlError::new(SqlState::NumericValueOutOfRange, message)
    })
}

/// Reads `1_000`, `0x1F`, `0o17` and `0b11` as well, and saturates.
pub(crate) fn parse_wide_integer(text: &str) -> Option<i128> {
    let (negative, text) = split_sign(text);
    let (radix, digits) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &text[2..]),
        [b'0', b'o' | b'O', ..] => (8, &text[2..]),
        [b'0', b'b' | b'B', ..] => (2, &text[2..]),
        _ => (10, text),
    };
    let digits = if radix == 10 { digits } else { digits.strip_prefix('_').unwrap_or(digits) };
    if digits.split('_').any(str::is_empty) {
        return None;
    }
    let magnitude = digits.chars().filter(|digit| *digit != '_').try_fold(0i128, |value, digit| {
        Some(value.saturating_mul(radix.into()).saturating_add(digit.to_digit(radix)?.into()))
    })?;
    Some(if negative { -magnitude } else { magnitude })
}

fn split_sign(text: &str) -> (bool, &str) {
    match text.as_bytes() {
        [b'-', ..] => (true, &text[1..]),
        [b'+', ..] => (false, &text[1..]),
        _ => (false, text),
    }
}

#[inline]
pub(crate) fn parse_float<T: Float + FromStr>(text: &str, ty: &SqlType) -> SqlResult<T> {
    let value: T = trim(text).parse().map_err(|_| invalid_syntax(text, ty))?;
    if value.is_infinite() || value.is_zero() {
        let mut mantissa = text.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
        if mantissa.any(|byte| matches!(byte, b'1'..=b'9')) {
            let message = format!("\"{text}\" is out of range for type {ty}");
            return Err(SqlError::new(SqlState::NumericValueOutOfRange, message));
        }
    }
    Ok(value)
}

/// Writes the fewest digits that read back the same, with an exponent below 10⁻⁴ and from `limit` up.
pub(crate) fn format_float<T: Float + ryu::Float + LowerExp>(value: T, limit: T, out: &mut Vec<u8>) {
    if value.is_nan() {
        out.extend_from_slice(b"NaN");
    } else if value.is_infinite() {
        out.extend_from_slice(if value.is_sign_negative() { b"-Infinity" } else { b"Infinity" });
    } else if value.is_zero() || (T::from(1e-4).is_some_and(|least| value.abs() >= least) && value.abs() < limit) {
        let mut buffer = ryu::Buffer::new();
        let text = buffer.format_finite(value);
        out.extend_from_slice(text.strip_suffix(".0").unwrap_or(text).as_bytes());
    } else {
        with_formatted(format_args!("{value:e}"), |text| {
            let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
            let (negative, exponent) = split_sign(exponent);
            let padding = if exponent.len() < 2 { "0" } else { "" };
            for part in [mantissa, if negative { "e-" } else { "e+" }, padding, exponent] {
                out.extend_from_slice(part.as_bytes());
            }
        });
    }
}

/// Formats one number without allocating.
pub(crate) fn with_formatted<R>(number: fmt::Arguments, body: impl FnOnce(&str) -> R) -> R {
    let mut cursor = Cursor::new([0; 96]);
    cursor.write_fmt(number).expect("a number fits the buffer");
    body(str::from_utf8(&cursor.get_ref()[..cursor.position() as usize]).expect("formatted text is UTF-8"))
}

/// A decimal as it was written, which may have any number of digits.
pub(crate) struct Written<'a> {
    negative: bool,
    /// The digits from the first that is not zero, with any point and underscores among them.
    mantissa: &'a [u8],
    /// How many digits `mantissa` has.
    count: i64,
    /// The digits after the point, once the exponent has moved it; negative if zeros are implied.
    scale: i64,
}

impl<'a> Written<'a> {
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let (negative, text) = split_sign(trim(text));
        let bytes = text.as_bytes();
        let (mut start, mut end, mut exponent) = (0, bytes.len(), 0);
        let (mut count, mut digits, mut whole_digits) = (0, 0, None);
        let is_digit = |index: usize| bytes.get(index).is_some_and(u8::is_ascii_digit);
        for (index, byte) in bytes.iter().enumerate() {
            match byte {
                b'0'..=b'9' => {
                    digits += 1;
                    count += i64::from(count > 0 || *byte != b'0');
                }
                b'.' if whole_digits.is_none() => whole_digits = Some(digits),
                b'_' if is_digit(index.wrapping_sub(1)) && is_digit(index + 1) => {}
                b'e' | b'E' => {
                    (end, exponent) = (index, text[index + 1..].parse::<i32>().ok()?);
                    break;
                }
                _ => return None,
            }
            start += usize::from(count == 0);
        }
        let scale = whole_digits.map_or(0, |whole| digits - whole) - i64::from(exponent);
        (digits > 0).then(|| Self { negative, mantissa: &bytes[start..end], count, scale })
    }

    /// The digits before the point, without leading zeros.
    pub(crate) fn whole_digits(&self) -> i64 {
        if self.count == 0 { 0 } else { (self.count - self.scale).max(0) }
    }

    pub(crate) fn fraction_digits(&self) -> i64 {
        self.scale.max(0)
    }

    /// The digits at the scale of a `numeric` type, rounded half away from zero.
    pub(crate) fn fit(&self, decimal: Option<Decimal>) -> SqlResult<i256> {
        let (precision, scale) = shape(decimal);
        let wanted = self.count - self.scale + i64::from(scale);
        if self.count == 0 || wanted < 0 {
            return Ok(i256::ZERO);
        }
        if wanted > precision.into() {
            return Err(overflow(decimal));
        }
        let mut digits = self.mantissa.iter().filter(|byte| byte.is_ascii_digit()).map(|byte| u64::from(byte - b'0'));
        let kept = wanted.min(self.count) as u32;
        let mut value = i256::ZERO;
        // Nineteen digits at a time fit a machine word.
        for done in (0..kept).step_by(19) {
            let length = (kept - done).min(19);
            let chunk = digits.by_ref().take(length as usize).fold(0, |chunk, digit| chunk * 10 + digit);
            value = value.wrapping_mul(power_of_ten(length)).wrapping_add(i256::from_i128(chunk.into()));
        }
        value = match digits.next() {
            Some(dropped) => value.wrapping_add(i256::from_i128((dropped >= 5).into())),
            None => value.wrapping_mul(power_of_ten(wanted as u32 - kept)),
        };
        if value >= power_of_ten(precision) {
            return Err(overflow(decimal));
        }
        Ok(if self.negative { value.wrapping_neg() } else { value })
    }
}

/// The digits of `text` at the scale of a `numeric` type.
#[inline]
pub(crate) fn parse_numeric(text: &str, decimal: Option<Decimal>) -> SqlResult<i256> {
    if let Some(digits) = decimal.and_then(|_| parse_short_numeric(text, shape(decimal))) {
        return Ok(i256::from_i128(digits.into()));
    }
    match Written::parse(text) {
        Some(written) => written.fit(decimal),
        None => parse_unusual_numeric(text, decimal),
    }
}

/// The usual case: plain digits that need no rounding, and fit both the type and a machine word.
#[inline]
fn parse_short_numeric(text: &str, (precision, scale): (u32, u32)) -> Option<i64> {
    const MOST_DIGITS: u32 = 18;
    let (negative, text) = split_sign(text);
    let (mut value, mut point) = (0_i64, None);
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            b'0'..=b'9' if index < MOST_DIGITS as usize => value = 10 * value + i64::from(byte - b'0'),
            b'.' if point.is_none() => point = Some(index),
            _ => return None,
        }
    }
    let whole_digits = point.unwrap_or(text.len()) as u32;
    let padding = scale.checked_sub(point.map_or(0, |point| text.len() - point - 1) as u32)?;
    let fits = whole_digits > 0 && whole_digits + scale <= precision.min(MOST_DIGITS);
    fits.then(|| value * 10_i64.pow(padding) * if negative { -1 } else { 1 })
}

#[cold]
fn parse_unusual_numeric(text: &str, decimal: Option<Decimal>) -> SqlResult<i256> {
    if let Some(integer) = parse_wide_integer(trim(text)) {
        return Number::new(integer, 0).fit(decimal);
    }
    match trim(text).parse::<f64>() {
        Ok(_) if text.bytes().any(|byte| byte.is_ascii_digit()) => Err(overflow(None)),
        Ok(value) if value.is_infinite() && decimal.is_some() => Err(overflow(decimal)),
        Ok(_) => Err(not_finite()),
        Err(_) => Err(invalid_syntax(text, &SqlType::Numeric(None))),
    }
}

pub(crate) fn not_finite() -> SqlError {
    SqlError::unsupported("numeric cannot hold NaN or infinity").hint("Use double precision.")
}

impl Number {
    /// Appends every digit of the scale.
    pub fn write(self, out: &mut Vec<u8>) {
        if self.is_negative() {
            out.push(b'-');
        }
        let (start, scale) = (out.len(), self.scale as usize);
        match self.digits.wrapping_abs().to_parts() {
            (digits, 0) => out.extend_from_slice(itoa::Buffer::new().format(digits).as_bytes()),
            _ => out.extend_from_slice(self.digits.wrapping_abs().to_string().as_bytes()),
        }
        if scale > 0 {
            let zeros = (scale + 1).saturating_sub(out.len() - start);
            out.splice(start..start, std::iter::repeat_n(b'0', zeros));
            out.insert(out.len() - scale, b'.');
        }
    }

    /// The nearest float.
    pub fn to_f64(self) -> f64 {
        match self.digits.to_i128() {
            // Both sides are exact, so the division rounds only once.
            Some(digits) if digits.unsigned_abs() < 1 << f64::MANTISSA_DIGITS && self.scale <= 22 => {
                digits as i64 as f64 / power_of_ten(self.scale).as_i128() as f64
            }
            _ => self.to_float(),
        }
    }

    pub(crate) fn to_float<T: Float + FromStr>(self) -> T {
        let parse = |text: &str| text.parse().unwrap_or(T::nan());
        match self.digits.to_i128() {
            Some(digits) => with_formatted(format_args!("{digits}e-{}", self.scale), parse),
            None => with_formatted(format_args!("{}e-{}", self.digits, self.scale), parse),
        }
    }
}
