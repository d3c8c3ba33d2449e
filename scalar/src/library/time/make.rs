//! Values from their fields.

use arrow::array::ArrayRef;

use crate::SqlResult;
use crate::datetime::arithmetic::{checked_interval, seconds_to_micros};
use crate::datetime::calendar::{Civil, DAY, HOUR, MINUTE, SECOND, days_from_civil};
use crate::datetime::{
    Zone, check_date, check_timestamp, from_local, interval_out_of_range, overflow, timestamp_at,
    timestamp_out_of_range,
};
use crate::registry::Param::{self, Date, Float8, Int4, Text, Time, Timestamp, TimestampTz};
use crate::registry::{Args, Registry};

pub fn register(registry: &mut Registry) {
    registry
        .add("make_date", &[Int4; 3], Date, |args| args.map3(|year, month, day| check_date(days(year, month, day)?)));
    registry.add("make_time", &[Int4, Int4, Float8], Time, |args| args.map3(time));
    let fields = [Int4, Int4, Int4, Int4, Int4, Float8, Text];
    registry.add("make_timestamp", &fields[..6], Timestamp, |args| args.map_rows(|row| timestamp(args, row)));
    registry.add("make_timestamptz", &fields[..6], TimestampTz, |args| {
        args.map_rows(|row| from_local(timestamp(args, row)?, &args.env.zone))
    });
    registry.add("make_timestamptz", &fields, TimestampTz, |args| {
        args.map_rows(|row| from_local(timestamp(args, row)?, &zone(args.reader(6).get(row))?))
    });
    for count in 0..=7 {
        registry.add(
            "make_interval",
            &[Int4, Int4, Int4, Int4, Int4, Int4, Float8][..count],
            Param::Interval,
            interval,
        );
    }
    registry.add("to_timestamp", &[Float8], TimestampTz, |args| args.map1(from_epoch));
}

/// A negative year is BC.
fn days(year: i32, month: i32, day: i32) -> SqlResult<i64> {
    let civil = Civil { year: i64::from(year) + i64::from(year < 0), month: month.into(), day: day.into() };
    if year == 0 || !civil.is_valid() {
        return Err(overflow(format!("date field value out of range: {year}-{month:02}-{day:02}")));
    }
    Ok(civil.days())
}

fn time(hour: i32, minute: i32, seconds: f64) -> SqlResult<i64> {
    seconds_to_micros(seconds)
        .filter(|micros| (0..=24).contains(&hour) && (0..60).contains(&minute) && (0..=MINUTE).contains(micros))
        .map(|micros| i64::from(hour) * HOUR + i64::from(minute) * MINUTE + micros)
        .filter(|time| *time <= DAY)
        .ok_or_else(|| overflow(format!("time field value out of range: {hour}:{minute:02}:{seconds:02}")))
}

fn timestamp(args: &Args, row: usize) -> SqlResult<i64> {
    let field = |index| args.reader::<i32>(index).get(row);
    timestamp_at(days(field(0), field(1), field(2))?, time(field(3), field(4), args.reader(5).get(row))?)
}

/// Here a signed offset counts east of Greenwich, as in a timestamp's text.
fn zone(name: &str) -> SqlResult<Zone> {
    let zone = Zone::parse_argument(name)?;
    Ok(if name.starts_with(['+', '-']) { Zone::fixed(-zone.offset_at(0)) } else { zone })
}

fn interval(args: &Args) -> SqlResult<ArrayRef> {
    let given = args.operands.len();
    args.map_rows(|row| {
        let field = |index| if index < given { i64::from(args.reader::<i32>(index).get(row)) } else { 0 };
        let seconds = if given == 7 { args.reader(6).get(row) } else { 0.0 };
        let micros = seconds_to_micros(seconds).ok_or_else(interval_out_of_range)?;
        let micros = i128::from(field(4) * 60 + field(5)) * i128::from(MINUTE) + i128::from(micros);
        checked_interval(field(0) * 12 + field(1), field(2) * 7 + field(3), micros)
    })
}

fn from_epoch(seconds: f64) -> SqlResult<i64> {
    // Rounding relative to 2000, as PostgreSQL does, gives the same last digit.
    const Y2K: i64 = days_from_civil(2000, 1, 1) * DAY;
    if seconds.is_infinite() {
        return Ok(if seconds > 0.0 { i64::MAX } else { i64::MIN });
    }
    let micros = seconds_to_micros(seconds - (Y2K / SECOND) as f64).ok_or_else(timestamp_out_of_range)?;
    check_timestamp(micros.saturating_add(Y2K))
}
