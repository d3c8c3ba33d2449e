//! Sums and differences. An interval adds its months, then its days, then its time.

use super::calendar::{Civil, DAY, SECOND, days_in_month};
use super::{Zone, check_timestamp, from_local, interval_out_of_range, is_finite, overflow, timestamp_at, to_local};
use crate::number::division_by_zero;
use crate::{Interval, SqlResult};

/// An interval from fields that may be too large for one.
pub(crate) fn checked_interval(months: i64, days: i64, micros: i128) -> SqlResult<Interval> {
    match (months.try_into(), days.try_into(), micros.try_into()) {
        (Ok(months), Ok(days), Ok(micros)) => Ok(Interval { months, days, micros }),
        _ => Err(interval_out_of_range()),
    }
}

fn widen(interval: Interval) -> (i64, i64, i128) {
    (interval.months.into(), interval.days.into(), interval.micros.into())
}

pub fn add_intervals(left: Interval, right: Interval) -> SqlResult<Interval> {
    let (left, right) = (widen(left), widen(right));
    checked_interval(left.0 + right.0, left.1 + right.1, left.2 + right.2)
}

pub fn subtract_intervals(left: Interval, right: Interval) -> SqlResult<Interval> {
    let (left, right) = (widen(left), widen(right));
    checked_interval(left.0 - right.0, left.1 - right.1, left.2 - right.2)
}

#[inline]
pub fn negate_interval(interval: Interval) -> SqlResult<Interval> {
    subtract_intervals(Interval::default(), interval)
}

pub fn multiply_interval(interval: Interval, factor: f64) -> SqlResult<Interval> {
    scale(interval, |field| field * factor)
}

pub fn divide_interval(interval: Interval, divisor: f64) -> SqlResult<Interval> {
    if divisor == 0.0 {
        return Err(division_by_zero());
    }
    scale(interval, |field| field / divisor)
}

/// A fraction of a month spills into days, and one of a day into time; nothing is carried upwards.
fn scale(interval: Interval, apply: impl Fn(f64) -> f64) -> SqlResult<Interval> {
    let six_places = |value: f64| (value * 1e6).round_ties_even() / 1e6;
    let (months, days) = (apply(interval.months.into()), apply(interval.days.into()));
    let spilt_days = six_places(months.fract() * 30.0);
    let spilt_seconds = six_places((days.fract() + spilt_days.fract()) * 86_400.0);
    let days = days.trunc() + spilt_days.trunc() + (spilt_seconds / 86_400.0).trunc();
    let micros = (apply(interval.micros as f64) + spilt_seconds % 86_400.0 * 1e6).round_ties_even();
    if micros.is_nan() {
        return Err(interval_out_of_range());
    }
    checked_interval(months as i64, days as i64, micros as i128)
}

/// A day that the new month lacks becomes its last.
fn add_months(timestamp: i64, months: i32) -> SqlResult<i64> {
    let civil = Civil::from_days(timestamp.div_euclid(DAY));
    let months = civil.year * 12 + civil.month - 1 + i64::from(months);
    let (year, month) = (months.div_euclid(12), months.rem_euclid(12) + 1);
    let moved = Civil { year, month, day: civil.day.min(days_in_month(year, month)) };
    timestamp_at(moved.days(), timestamp.rem_euclid(DAY))
}

#[inline]
fn add_days(timestamp: i64, days: i32) -> SqlResult<i64> {
    timestamp_at(days.into(), timestamp)
}

#[inline]
pub fn add_interval(mut timestamp: i64, interval: Interval) -> SqlResult<i64> {
    if !is_finite(timestamp) {
        return Ok(timestamp);
    }
    if interval.months != 0 {
        timestamp = add_months(timestamp, interval.months)?;
    }
    if interval.days != 0 {
        timestamp = add_days(timestamp, interval.days)?;
    }
    check_timestamp(timestamp.saturating_add(interval.micros))
}

/// Months and days move the wall clock of `zone`, so a day can last 23 or 25 hours.
#[inline]
pub fn add_interval_in_zone(mut instant: i64, interval: Interval, zone: &Zone) -> SqlResult<i64> {
    if !is_finite(instant) {
        return Ok(instant);
    }
    if interval.months != 0 {
        instant = from_local(add_months(to_local(instant, zone)?, interval.months)?, zone)?;
    }
    if interval.days != 0 {
        instant = from_local(add_days(to_local(instant, zone)?, interval.days)?, zone)?;
    }
    check_timestamp(instant.saturating_add(interval.micros))
}

/// In days of 24 hours and the time left over.
#[inline]
pub fn subtract_timestamps(left: i64, right: i64) -> SqlResult<Interval> {
    if !is_finite(left) || !is_finite(right) {
        return Err(overflow("cannot subtract infinite timestamps"));
    }
    let micros = left.checked_sub(right).ok_or_else(interval_out_of_range)?;
    Ok(Interval { months: 0, days: (micros / DAY) as i32, micros: micros % DAY })
}

/// The difference field by field, which borrows the days of the earlier timestamp's month.
pub(crate) fn age(left: i64, right: i64) -> SqlResult<Interval> {
    check_timestamp(left).and(check_timestamp(right))?;
    if left < right {
        return negate_interval(age(right, left)?);
    }
    let (late, early) = (Civil::from_days(left.div_euclid(DAY)), Civil::from_days(right.div_euclid(DAY)));
    let micros = left.rem_euclid(DAY) - right.rem_euclid(DAY);
    let mut days = late.day - early.day + micros.div_euclid(DAY);
    let mut months = (late.year - early.year) * 12 + late.month - early.month;
    if days < 0 {
        days += days_in_month(early.year, early.month);
        months -= 1;
    }
    checked_interval(months, days, micros.rem_euclid(DAY).into())
}

pub(crate) fn justify_hours(interval: Interval) -> SqlResult<Interval> {
    let (months, days, micros) = widen(interval);
    let (total, day) = (i128::from(days) * i128::from(DAY) + micros, i128::from(DAY));
    checked_interval(months, (total / day) as i64, total % day)
}

pub(crate) fn justify_days(interval: Interval) -> SqlResult<Interval> {
    let (months, days, micros) = widen(interval);
    let total = months * 30 + days;
    checked_interval(total / 30, total % 30, micros)
}

pub(crate) fn justify_interval(interval: Interval) -> SqlResult<Interval> {
    let days = (interval.span() / i128::from(DAY)) as i64;
    checked_interval(days / 30, days % 30, interval.span() % i128::from(DAY))
}

/// `None` if they are not finite or do not fit.
pub(crate) fn seconds_to_micros(seconds: f64) -> Option<i64> {
    let micros = (seconds * SECOND as f64).round_ties_even();
    (micros.abs() < i64::MAX as f64).then_some(micros as i64)
}
