//! Splits the text of a date, time or interval into fields.

use super::calendar::SECOND;
use crate::{SqlError, SqlState};

/// Why a text is not a value; the caller knows the type and the text for the message.
#[derive(Debug)]
pub(super) enum Fault {
    Syntax,
    Field,
    /// A month or day is out of range, perhaps because the two are swapped.
    MonthOrDay,
    IntervalField,
    Offset,
    Other(SqlError),
}

impl Fault {
    pub fn into_error(self, type_name: &str, text: &str) -> SqlError {
        let (state, problem) = match self {
            Self::Syntax => (SqlState::InvalidDatetimeFormat, format!("invalid input syntax for type {type_name}")),
            Self::Field => (SqlState::DatetimeFieldOverflow, "date/time field value out of range".into()),
            Self::MonthOrDay => {
                return Self::Field.into_error(type_name, text).hint("Write the date as YYYY-MM-DD or MM/DD/YYYY.");
            }
            Self::IntervalField => (SqlState::IntervalFieldOverflow, "interval field value out of range".into()),
            Self::Offset => (SqlState::InvalidTimeZoneDisplacementValue, "time zone displacement out of range".into()),
            Self::Other(error) => return error,
        };
        SqlError::new(state, format!("{problem}: \"{text}\""))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// Digits, with at most one point.
    Number(&'a str),
    /// Parts joined by `-`, `/` or `.`; or the name of a zone, such as `europe/paris`.
    Compound(&'a str),
    /// Digits and colons.
    Time(&'a str),
    /// What follows a sign, and whether that was a minus.
    Signed(bool, &'a str),
    Word(&'a str),
}

const MAX_TOKENS: usize = 25;

/// `is_keyword` says which words end where a digit follows, as `t` does in `t10:00`.
pub(super) fn tokenize(text: &str, is_keyword: fn(&str) -> bool) -> Result<Vec<Token<'_>>, Fault> {
    let bytes = text.as_bytes();
    let at = |index: usize| bytes.get(index).copied().unwrap_or(0);
    let skip =
        |from: usize, accept: &dyn Fn(u8) -> bool| from + bytes[from..].iter().take_while(|b| accept(**b)).count();
    let digits = |from| skip(from, &|b| b.is_ascii_digit());
    let letters = |from| skip(from, &|b| b.is_ascii_alphabetic());
    let (mut tokens, mut end) = (Vec::new(), 0);
    while end < bytes.len() {
        let start = end;
        let token = match bytes[start] {
            b'0'..=b'9' | b'.' => {
                end = digits(start);
                match at(end) {
                    b':' => {
                        end = skip(end, &|b| b.is_ascii_digit() || b == b':' || b == b'.');
                        Token::Time(&text[start..end])
                    }
                    b'.' if at(digits(end + 1)) != b'.' => {
                        end = digits(end + 1);
                        Token::Number(&text[start..end])
                    }
                    separator @ (b'-' | b'/' | b'.') => {
                        let is_numeric = at(end + 1).is_ascii_digit();
                        end = skip(end, &|b| {
                            b.is_ascii_digit() || b == separator || !is_numeric && b.is_ascii_alphabetic()
                        });
                        Token::Compound(&text[start..end])
                    }
                    _ => Token::Number(&text[start..end]),
                }
            }
            b'a'..=b'z' => {
                end = letters(start);
                let goes_on = match at(end) {
                    b'-' | b'/' | b'.' | b'_' => true,
                    b'+' | b'0'..=b'9' => !is_keyword(&text[start..end]),
                    _ => false,
                };
                if goes_on {
                    end = skip(end, &|b| b.is_ascii_alphanumeric() || b"+-/_.:".contains(&b));
                    Token::Compound(&text[start..end])
                } else {
                    Token::Word(&text[start..end])
                }
            }
            sign @ (b'+' | b'-') => {
                let first = skip(start + 1, &|b| b.is_ascii_whitespace());
                end = letters(first);
                if end == first {
                    end = skip(first, &|b| b.is_ascii_digit() || b":.-".contains(&b));
                }
                Token::Signed(sign == b'-', &text[first..end])
            }
            other if other.is_ascii_whitespace() || other.is_ascii_punctuation() => {
                end += 1;
                continue;
            }
            _ => return Err(Fault::Syntax),
        };
        if tokens.len() == MAX_TOKENS {
            return Err(Fault::Syntax);
        }
        tokens.push(token);
    }
    Ok(tokens)
}

pub(super) fn integer(digits: &str) -> Result<i64, Fault> {
    if digits.is_empty() || !digits.bytes().all(|b| b.is_ascii_digit()) {
        return Err(Fault::Syntax);
    }
    digits.parse().map_err(|_| Fault::Field)
}

/// The digits before a point, and the value of what follows them.
pub(super) fn split_fraction(number: &str) -> Result<(&str, Option<f64>), Fault> {
    match number.find('.').map(|point| number.split_at(point)) {
        None => Ok((number, None)),
        Some((whole, ".")) => Ok((whole, Some(0.0))),
        // A float's parser would take an exponent, and apply it to the fraction alone.
        Some((_, fraction)) if fraction.contains(['e', 'E']) => Err(Fault::Syntax),
        Some((whole, fraction)) => Ok((whole, Some(fraction.parse().map_err(|_| Fault::Syntax)?))),
    }
}

pub(super) fn fraction_micros(fraction: Option<f64>) -> i64 {
    (fraction.unwrap_or(0.0) * SECOND as f64).round_ties_even() as i64
}

/// Hours, minutes and microseconds from `h:m`, `h:m:s[.f]` or `m:s.f`.
pub(super) fn clock_fields(text: &str, two_fields_are_minutes: bool) -> Result<(i64, i64, i64), Fault> {
    let (whole, fraction) = split_fraction(text)?;
    let mut parts = whole.split(':').map(|part| if part.is_empty() { Ok(0) } else { integer(part) });
    let mut next = || parts.next().transpose();
    let (hour, minute, second) = match (next()?, next()?, next()?, next()?) {
        (Some(minute), Some(second), None, _) if fraction.is_some() || two_fields_are_minutes => (0, minute, second),
        (Some(hour), Some(minute), second, None) => (hour, minute, second.unwrap_or(0)),
        _ => return Err(Fault::Syntax),
    };
    if minute > 59 || second > 60 {
        return Err(Fault::Field);
    }
    Ok((hour, minute, second * SECOND + fraction_micros(fraction)))
}
