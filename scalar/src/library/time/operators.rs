//! Arithmetic, and `OVERLAPS`.

use arrow::array::ArrayRef;

use crate::datetime::arithmetic::{
    add_interval, add_interval_in_zone, add_intervals, age, divide_interval, justify_days, justify_hours,
    justify_interval, multiply_interval, negate_interval, subtract_intervals, subtract_timestamps,
};
use crate::datetime::calendar::DAY;
use crate::datetime::{
    Zone, check_date, date_to_timestamp, is_finite, is_finite_date, overflow, time_to_interval, to_local,
};
use crate::library::memo::Memo;
use crate::registry::{Args, Param, Registry};
use crate::{Interval, SqlResult, SqlType};

use Param::{Bool, Date, Float8, Int4, Text, Time, Timestamp, TimestampTz};

const INTERVAL: Param = Param::Interval;

pub fn register(registry: &mut Registry) {
    macro_rules! commutative {
        ($symbol:literal, $left:expr, $right:expr => $result:expr, $body:expr) => {
            registry.add($symbol, &[$left, $right], $result, |args| args.map2($body));
            registry.add($symbol, &[$right, $left], $result, |args| args.map2(|right, left| $body(left, right)));
        };
    }
    commutative!("+", Date, Int4 => Date, |date, days: i32| add_days(date, days.into()));
    commutative!("+", Date, Time => Timestamp, |date, time| add_to_date(date, time_to_interval(time)));
    commutative!("+", Date, INTERVAL => Timestamp, add_to_date);
    commutative!("+", Time, INTERVAL => Time, |time, by: Interval| wrap(time, by.micros % DAY));
    commutative!("+", Timestamp, INTERVAL => Timestamp, add_interval);
    commutative!("*", INTERVAL, Float8 => INTERVAL, multiply_interval);
    registry.add("+", &[TimestampTz, INTERVAL], TimestampTz, |args| add_in_zone(args, Ok));
    registry.add("+", &[INTERVAL, TimestampTz], TimestampTz, |args| {
        args.map2(|by, instant| add_interval_in_zone(instant, by, &args.env.zone))
    });
    registry.add("+", &[INTERVAL, INTERVAL], INTERVAL, |args| args.map2(add_intervals));
    registry.add("/", &[INTERVAL, Float8], INTERVAL, |args| args.map2(divide_interval));

    registry.add("-", &[INTERVAL], INTERVAL, |args| args.map1(negate_interval));
    registry.add("-", &[INTERVAL, INTERVAL], INTERVAL, |args| args.map2(subtract_intervals));
    registry.add("-", &[Date, Int4], Date, |args| args.map2(|date, days: i32| add_days(date, -i64::from(days))));
    registry.add("-", &[Date, Date], Int4, |args| args.map2(subtract_dates));
    registry
        .add("-", &[Date, INTERVAL], Timestamp, |args| args.map2(|date, by| add_to_date(date, negate_interval(by)?)));
    registry
        .add("-", &[Time, Time], INTERVAL, |args| args.map2(|left: i64, right: i64| time_to_interval(left - right)));
    registry.add("-", &[Time, INTERVAL], Time, |args| args.map2(|time, by: Interval| wrap(time, -(by.micros % DAY))));
    registry.add("-", &[Timestamp, INTERVAL], Timestamp, |args| {
        args.map2(|timestamp, by| add_interval(timestamp, negate_interval(by)?))
    });
    for (name, params) in [
        ("-", &[TimestampTz, INTERVAL][..]),
        ("date_subtract", &[TimestampTz, INTERVAL]),
        ("date_subtract", &[TimestampTz, INTERVAL, Text]),
    ] {
        registry.add(name, params, TimestampTz, |args| add_in_zone(args, negate_interval));
    }
    for params in [&[TimestampTz, INTERVAL][..], &[TimestampTz, INTERVAL, Text]] {
        registry.add("date_add", params, TimestampTz, |args| add_in_zone(args, Ok));
    }
    for timestamp in [Timestamp, TimestampTz] {
        registry.add("-", &[timestamp, timestamp], INTERVAL, |args| args.map2(subtract_timestamps));
        registry.add("isfinite", &[timestamp], Bool, |args| args.map1(is_finite)).infallible();
    }
    registry.add("isfinite", &[Date], Bool, |args| args.map1(is_finite_date)).infallible();
    registry.add("isfinite", &[INTERVAL], Bool, |args| args.map1(|_: Interval| true)).infallible();

    registry.add("age", &[Timestamp, Timestamp], INTERVAL, |args| args.map2(age));
    registry.add("age", &[TimestampTz, TimestampTz], INTERVAL, |args| {
        args.map2(|left, right| age(to_local(left, &args.env.zone)?, to_local(right, &args.env.zone)?))
    });
    registry.add("justify_days", &[INTERVAL], INTERVAL, |args| args.map1(justify_days));
    registry.add("justify_hours", &[INTERVAL], INTERVAL, |args| args.map1(justify_hours));
    registry.add("justify_interval", &[INTERVAL], INTERVAL, |args| args.map1(justify_interval));

    for point in [Time, Timestamp, TimestampTz] {
        for (first_end, second_end) in [(point, point), (point, INTERVAL), (INTERVAL, point), (INTERVAL, INTERVAL)] {
            registry.add("overlaps", &[point, first_end, point, second_end], Bool, overlaps).takes_nulls();
        }
    }
}

fn add_days(date: i32, days: i64) -> SqlResult<i32> {
    if is_finite_date(date) { check_date(i64::from(date) + days) } else { Ok(date) }
}

fn add_to_date(date: i32, interval: Interval) -> SqlResult<i64> {
    add_interval(date_to_timestamp(date)?, interval)
}

fn wrap(time: i64, micros: i64) -> i64 {
    (time + micros).rem_euclid(DAY)
}

fn subtract_dates(left: i32, right: i32) -> SqlResult<i32> {
    let difference = left.checked_sub(right).filter(|_| is_finite_date(left) && is_finite_date(right));
    difference.ok_or_else(|| overflow("cannot subtract infinite dates"))
}

/// A third argument names the zone.
fn add_in_zone(args: &Args, signed: impl Fn(Interval) -> SqlResult<Interval>) -> SqlResult<ArrayRef> {
    if args.operands.len() == 2 {
        return args.map2(|instant, by| add_interval_in_zone(instant, signed(by)?, &args.env.zone));
    }
    let mut zones = Memo::new();
    args.map3(|instant, by, zone| add_interval_in_zone(instant, signed(by)?, zones.get(zone, Zone::parse_argument)?))
}

/// The earlier end of a period, and the later one if it is known. `None` if neither end is.
type Period = Option<(i64, Option<i64>)>;

fn overlaps(args: &Args) -> SqlResult<ArrayRef> {
    let period = |first: usize, row: usize| -> SqlResult<Period> {
        let start: Option<i64> = args.reader(first).get(row);
        let end = if args.types[first + 1] == SqlType::Interval {
            let add = |(start, length): (i64, Interval)| match args.types[first] {
                SqlType::Time => Ok(wrap(start, length.micros % DAY)),
                SqlType::Timestamp(_) => add_interval(start, length),
                _ => add_interval_in_zone(start, length, &args.env.zone),
            };
            start.zip(args.reader(first + 1).get(row)).map(add).transpose()?
        } else {
            args.reader(first + 1).get(row)
        };
        Ok(match (start, end) {
            (Some(start), Some(end)) => Some((start.min(end), Some(start.max(end)))),
            _ => start.or(end).map(|known| (known, None)),
        })
    };
    args.map_valid(None, |row| -> SqlResult<Option<bool>> {
        let Some((left, right)) = period(0, row)?.zip(period(2, row)?) else { return Ok(None) };
        let (early, late) = if left.0 <= right.0 { (left, right) } else { (right, left) };
        Ok(match (early.1, late.1) {
            (Some(end), _) if early.0 < late.0 && late.0 < end => Some(true),
            (Some(_), Some(_)) => Some(early.0 == late.0),
            _ => None,
        })
    })
}
