//! ISO 8601 timestamps, which nearly all machine-written input has.

use millrace_scalar::{Env, SqlType, Zone};

const MICROS_PER_MINUTE: i64 = 60_000_000;

/// Reads `YYYY-MM-DD HH:MM:SS[.ffffff][Z|±HH[:MM]]`, with a space or a `T`. Whatever it declines goes to the general
/// parser, which gives the same value for all that it takes.
pub(super) struct IsoTimestamps {
    fraction_digits: usize,
    /// A `timestamp` ignores an offset.
    has_zone: bool,
    needs_offset: bool,
    /// Neighbouring records mostly share their minute.
    last_minute: ([u8; 16], i64),
}

impl IsoTimestamps {
    pub fn new(ty: &SqlType, env: &Env) -> Option<Self> {
        let (SqlType::Timestamp(digits) | SqlType::TimestampTz(digits)) = ty else { return None };
        let has_zone = matches!(ty, SqlType::TimestampTz(_));
        Some(Self {
            fraction_digits: digits.unwrap_or(6).min(6).into(),
            has_zone,
            needs_offset: has_zone && env.zone != Zone::default(),
            last_minute: (*b"1970-01-01 00:00", 0),
        })
    }

    /// The value that `bytes` start with, and its length.
    #[inline(always)]
    pub fn parse_prefix(&mut self, bytes: &[u8]) -> Option<(i64, usize)> {
        let (minute, [b':', tens, ones, rest @ ..]) = bytes.split_first_chunk()? else { return None };
        if *minute != self.last_minute.0 {
            self.last_minute = (*minute, minutes(minute)? * MICROS_PER_MINUTE);
        }
        let mut micros = self.last_minute.1 + below(60, *tens, *ones)? * 1_000_000;
        let mut rest = rest;
        if let [b'.', fraction @ ..] = rest {
            let (mut value, mut count) = (0, 0);
            while let Some(digit @ b'0'..=b'9') = fraction.get(count) {
                if count == self.fraction_digits {
                    return None;
                }
                (value, count) = (value * 10 + i64::from(digit - b'0'), count + 1);
            }
            micros += value * [100_000, 10_000, 1000, 100, 10, 1].get(count.wrapping_sub(1))?;
            rest = &fraction[count..];
        }
        let (offset, rest) = match rest {
            [b'Z', rest @ ..] => (0, rest),
            [sign @ (b'+' | b'-'), tens, ones, rest @ ..] => {
                let (minutes, rest) = match rest {
                    [b':', tens, ones, rest @ ..] => (below(60, *tens, *ones)?, rest),
                    _ => (0, rest),
                };
                let offset = below(16, *tens, *ones)? * 60 + minutes;
                (if *sign == b'-' { -offset } else { offset }, rest)
            }
            _ if self.needs_offset => return None,
            _ => (0, rest),
        };
        Some((micros - if self.has_zone { offset * MICROS_PER_MINUTE } else { 0 }, bytes.len() - rest.len()))
    }
}

#[inline(always)]
fn below(limit: i64, tens: u8, ones: u8) -> Option<i64> {
    let (tens, ones) = (i64::from(tens.wrapping_sub(b'0')), i64::from(ones.wrapping_sub(b'0')));
    (ones < 10 && tens * 10 + ones < limit).then_some(tens * 10 + ones)
}

/// The minutes from 1970 to `YYYY-MM-DD HH:MM`.
fn minutes(text: &[u8; 16]) -> Option<i64> {
    let [_, _, _, _, b'-', _, _, b'-', _, _, b' ' | b'T', _, _, b':', _, _] = text else { return None };
    let pair = |at: usize, limit| below(limit, text[at], text[at + 1]);
    let year = Some(pair(0, 100)? * 100 + pair(2, 100)?).filter(|&year| year > 0)?;
    let date = chrono::NaiveDate::from_ymd_opt(year as i32, pair(5, 13)? as u32, pair(8, 32)? as u32)?;
    Some((i64::from(date.to_epoch_days()) * 24 + pair(11, 24)?) * 60 + pair(14, 60)?)
}
