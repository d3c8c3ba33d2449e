//! Dates, times and intervals, by PostgreSQL's rules: the proleptic Gregorian calendar, counted from 1970-01-01.
//!
//! The greatest and least values of a date's or timestamp's integer stand for `infinity` and `-infinity`.

pub mod arithmetic;
pub(crate) mod calendar;
mod format;
mod parse;
mod parse_interval;
#[cfg(test)]
mod tests;
mod tokens;
pub(crate) mod unit;
mod zone;

pub(crate) use format::format_offset;
pub use format::{format_date, format_interval, format_time, format_timestamp, format_timestamptz};
pub use parse::{parse_date, parse_time, parse_timestamp, parse_timestamptz};
pub use parse_interval::{parse_interval, parse_interval_fields};
pub use zone::Zone;

use crate::{Interval, SqlError, SqlResult, SqlState};
use calendar::{DAY, SECOND, days_from_civil};

/// The names of `make_interval`'s parameters, in order.
pub const MAKE_INTERVAL_PARAMETERS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];

/// 4714-11-24 BC, which is Julian day 0.
pub(crate) const FIRST_DAY: i64 = days_from_civil(-4713, 11, 24);
const END_OF_DATES: i64 = days_from_civil(5_874_898, 1, 1);
const END_OF_TIMESTAMPS: i64 = days_from_civil(294_247, 1, 1) * DAY;

pub(crate) fn overflow(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::DatetimeFieldOverflow, message)
}

#[cold]
pub(crate) fn timestamp_out_of_range() -> SqlError {
    overflow("timestamp out of range")
}

#[cold]
pub(crate) fn interval_out_of_range() -> SqlError {
    overflow("interval out of range")
}

#[inline]
pub fn is_finite(timestamp: i64) -> bool {
    timestamp != i64::MAX && timestamp != i64::MIN
}

#[inline]
pub fn is_finite_date(date: i32) -> bool {
    date != i32::MAX && date != i32::MIN
}

/// Accepts only finite timestamps within the supported years.
#[inline]
pub fn check_timestamp(micros: i64) -> SqlResult<i64> {
    if (FIRST_DAY * DAY..END_OF_TIMESTAMPS).contains(&micros) { Ok(micros) } else { Err(timestamp_out_of_range()) }
}

/// Accepts only finite dates within the supported years.
#[inline]
pub fn check_date(days: i64) -> SqlResult<i32> {
    if (FIRST_DAY..END_OF_DATES).contains(&days) { Ok(days as i32) } else { Err(overflow("date out of range")) }
}

/// The timestamp that lies `micros` after the start of a day.
#[inline]
pub(crate) fn timestamp_at(days: i64, micros: i64) -> SqlResult<i64> {
    check_timestamp(days.saturating_mul(DAY).saturating_add(micros))
}

/// Rounds to the given number of fractional digits, with halves away from 2000-01-01, as PostgreSQL does.
pub fn round_timestamp(micros: i64, digits: Option<u8>) -> i64 {
    match digits {
        Some(digits @ 0..6) if is_finite(micros) => {
            let unit = 10_i64.pow(6 - u32::from(digits));
            let half = if micros >= days_from_civil(2000, 1, 1) * DAY { unit / 2 } else { unit / 2 - 1 };
            (micros + half).div_euclid(unit) * unit
        }
        _ => micros,
    }
}

#[inline]
pub fn date_to_timestamp(date: i32) -> SqlResult<i64> {
    match date {
        i32::MAX => Ok(i64::MAX),
        i32::MIN => Ok(i64::MIN),
        _ => timestamp_at(date.into(), 0).map_err(|_| overflow("date out of range for timestamp")),
    }
}

#[inline]
pub fn timestamp_to_date(timestamp: i64) -> i32 {
    match timestamp {
        i64::MAX => i32::MAX,
        i64::MIN => i32::MIN,
        _ => timestamp.div_euclid(DAY) as i32,
    }
}

/// An infinite timestamp has no time of day.
#[inline]
pub fn timestamp_to_time(timestamp: i64) -> Option<i64> {
    is_finite(timestamp).then(|| timestamp.rem_euclid(DAY))
}

pub fn time_to_interval(time: i64) -> Interval {
    Interval { months: 0, days: 0, micros: time }
}

pub fn interval_to_time(interval: Interval) -> i64 {
    interval.micros.rem_euclid(DAY)
}

/// What the clocks of `zone` show at an instant.
#[inline]
pub fn to_local(instant: i64, zone: &Zone) -> SqlResult<i64> {
    if !is_finite(instant) {
        return Ok(instant);
    }
    check_timestamp(instant.saturating_add(i64::from(zone.offset_at(instant)) * SECOND))
}

/// The instant at which the clocks of `zone` show `local`.
#[inline]
pub fn from_local(local: i64, zone: &Zone) -> SqlResult<i64> {
    if !is_finite(local) {
        return Ok(local);
    }
    check_timestamp(local.saturating_sub(i64::from(zone.offset_for_local(local)) * SECOND))
}
