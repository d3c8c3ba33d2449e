//! Output in PostgreSQL's default styles: `DateStyle` ISO and `IntervalStyle` postgres.

use super::calendar::{Civil, Clock, DAY, SECOND};
use super::{Zone, is_finite, is_finite_date};
use crate::Interval;

pub fn format_date(date: i32, out: &mut Vec<u8>) {
    if !is_finite_date(date) {
        return write_infinity(date > 0, out);
    }
    let civil = Civil::from_days(date.into());
    write_civil(civil, out);
    write_era(civil, out);
}

pub fn format_time(time: i64, out: &mut Vec<u8>) {
    let clock = Clock::new(time);
    out.extend_from_slice(&two_digits(clock.hour));
    write_after_hour(clock, out);
}

pub fn format_timestamp(timestamp: i64, out: &mut Vec<u8>) {
    write_timestamp(timestamp, None, out);
}

pub fn format_timestamptz(instant: i64, zone: &Zone, out: &mut Vec<u8>) {
    write_timestamp(instant, Some(zone.offset_at(instant)), out);
}

pub fn format_interval(interval: Interval, out: &mut Vec<u8>) {
    let start = out.len();
    let mut follows_negative = false;
    let mut begin_field = |negative: bool, out: &mut Vec<u8>| {
        if out.len() > start {
            out.push(b' ');
        }
        if negative || follows_negative {
            out.push(if negative { b'-' } else { b'+' });
        }
        follows_negative = negative;
    };
    for (count, unit) in [(interval.months / 12, " year"), (interval.months % 12, " mon"), (interval.days, " day")] {
        if count != 0 {
            begin_field(count < 0, out);
            write_padded(i64::from(count).abs(), 1, out);
            out.extend_from_slice(unit.as_bytes());
            if count != 1 {
                out.push(b's');
            }
        }
    }
    if interval.micros != 0 || out.len() == start {
        begin_field(interval.micros < 0, out);
        let Clock { hour, minute, second, micros } = Clock::new(interval.micros);
        write_padded(hour.abs(), 2, out);
        write_after_hour(Clock { hour, minute: minute.abs(), second: second.abs(), micros: micros.abs() }, out);
    }
}

/// `+02`, `-03:30` or `+00:09:21`.
pub(crate) fn format_offset(seconds_east: i32, out: &mut Vec<u8>) {
    let clock = Clock::new(i64::from(seconds_east.abs()) * SECOND);
    out.push(if seconds_east < 0 { b'-' } else { b'+' });
    write_padded(clock.hour, 2, out);
    if clock.second != 0 {
        write_after_hour(clock, out);
    } else if clock.minute != 0 {
        out.push(b':');
        out.extend_from_slice(&two_digits(clock.minute));
    }
}

#[inline]
fn write_timestamp(timestamp: i64, offset: Option<i32>, out: &mut Vec<u8>) {
    if !is_finite(timestamp) {
        return write_infinity(timestamp > 0, out);
    }
    let local = timestamp.saturating_add(i64::from(offset.unwrap_or(0)) * SECOND);
    let civil = Civil::from_days(local.div_euclid(DAY));
    write_civil(civil, out);
    out.push(b' ');
    format_time(local.rem_euclid(DAY), out);
    if let Some(offset) = offset {
        format_offset(offset, out);
    }
    write_era(civil, out);
}

fn write_infinity(positive: bool, out: &mut Vec<u8>) {
    out.extend_from_slice(if positive { b"infinity" } else { b"-infinity" });
}

#[inline]
fn write_civil(civil: Civil, out: &mut Vec<u8>) {
    let year = civil.year_of_era();
    if year >= 10_000 {
        write_padded(year / 10_000, 1, out);
    }
    let [[a, b], [c, d], [e, f], [g, h]] = [year / 100 % 100, year % 100, civil.month, civil.day].map(two_digits);
    out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
}

#[inline]
fn write_era(civil: Civil, out: &mut Vec<u8>) {
    if civil.year <= 0 {
        out.extend_from_slice(b" BC");
    }
}

#[inline]
fn write_after_hour(clock: Clock, out: &mut Vec<u8>) {
    let ([a, b], [c, d]) = (two_digits(clock.minute), two_digits(clock.second));
    out.extend_from_slice(&[b':', a, b, b':', c, d]);
    if clock.micros != 0 {
        let [[a, b], [c, d], [e, f]] =
            [clock.micros / 10_000, clock.micros / 100 % 100, clock.micros % 100].map(two_digits);
        out.extend_from_slice(&[b'.', a, b, c, d, e, f]);
        while out.last() == Some(&b'0') {
            out.pop();
        }
    }
}

#[inline]
fn two_digits(value: i64) -> [u8; 2] {
    [b'0' + value as u8 / 10, b'0' + value as u8 % 10]
}

fn write_padded(value: i64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits.as_bytes());
}
