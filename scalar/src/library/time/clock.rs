//! The current time, and `AT TIME ZONE`.

use std::time::{SystemTime, UNIX_EPOCH};

use arrow::array::ArrayRef;

use crate::datetime::arithmetic::age;
use crate::datetime::calendar::{DAY, SECOND};
use crate::datetime::{Zone, check_timestamp, from_local, is_finite, round_timestamp, timestamp_to_date, to_local};
use crate::library::invalid_parameter;
use crate::library::memo::Memo;
use crate::registry::Param::{self, Date, Int4, Text, Time, Timestamp, TimestampTz};
use crate::registry::{Args, Registry};
use crate::{Interval, SqlError, SqlResult, Volatility};

pub fn register(registry: &mut Registry) {
    let mut stable = |name, params: &[Param], result, kernel| {
        registry.add(name, params, result, kernel).volatility(Volatility::Stable);
    };
    for name in ["now", "transaction_timestamp", "statement_timestamp"] {
        stable(name, &[], TimestampTz, |args| args.map_rows(|_| args.env.now));
    }
    for precision in [&[][..], &[Int4]] {
        stable("current_timestamp", precision, TimestampTz, |args| args.map_rows(|row| now(args, row)));
        stable("localtimestamp", precision, Timestamp, |args| args.map_rows(|row| local_now(args, row)));
        stable("localtime", precision, Time, |args| {
            args.map_rows(|row| local_now(args, row).map(|now| now.rem_euclid(DAY)))
        });
        stable("current_time", precision, Time, |_| {
            Err(SqlError::unsupported("time with time zone is not supported").hint("Use localtime."))
        });
    }
    stable("current_date", &[], Date, |args| args.map_rows(|row| local_now(args, row).map(timestamp_to_date)));
    stable("age", &[Timestamp], Param::Interval, |args| args.map1(|then| age(midnight(args)?, then)));
    stable("age", &[TimestampTz], Param::Interval, |args| {
        args.map1(|then| age(midnight(args)?, to_local(then, &args.env.zone)?))
    });
    registry
        .add("clock_timestamp", &[], TimestampTz, |args| {
            args.map_rows(|_| SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64)
        })
        .volatility(Volatility::Volatile);

    // For windows in a time zone. Unlike `timezone`, both keep the order of times and their type.
    for time in [Timestamp, TimestampTz] {
        registry.add("wall_clock_at", &[time, Text], time, |args| shift_in_order(args, Zone::wall_clock_at));
        registry.add("instant_at_wall_clock", &[time, Text], time, |args| {
            shift_in_order(args, Zone::instant_at_wall_clock)
        });
    }
    registry.add("timezone", &[Text, TimestampTz], Timestamp, |args| convert(args, to_local));
    registry.add("timezone", &[Text, Timestamp], TimestampTz, |args| convert(args, from_local));
    registry.add("timezone", &[Param::Interval, TimestampTz], Timestamp, |args| {
        args.map2(|offset, instant| to_local(instant, &offset_zone(offset)?))
    });
    registry.add("timezone", &[Param::Interval, Timestamp], TimestampTz, |args| {
        args.map2(|offset, local| from_local(local, &offset_zone(offset)?))
    });
}

/// Rounded to the digits that the argument asks for, if there is one.
fn now(args: &Args, row: usize) -> i64 {
    let digits = (!args.operands.is_empty()).then(|| args.reader::<i32>(0).get(row).clamp(0, 6) as u8);
    round_timestamp(args.env.now, digits)
}

fn local_now(args: &Args, row: usize) -> SqlResult<i64> {
    to_local(now(args, row), &args.env.zone)
}

fn midnight(args: &Args) -> SqlResult<i64> {
    Ok(to_local(args.env.now, &args.env.zone)?.div_euclid(DAY) * DAY)
}

fn convert(args: &Args, shift: impl Fn(i64, &Zone) -> SqlResult<i64>) -> SqlResult<ArrayRef> {
    let mut zones = Memo::new();
    args.map2(|zone, timestamp| shift(timestamp, zones.get(zone, Zone::parse_argument)?))
}

fn shift_in_order(args: &Args, shift: fn(&Zone, i64) -> i64) -> SqlResult<ArrayRef> {
    let mut zones = Memo::new();
    args.map2(|time, zone| match is_finite(time) {
        true => check_timestamp(shift(zones.get(zone, Zone::parse_argument)?, time)),
        false => Ok(time),
    })
}

fn offset_zone(offset: Interval) -> SqlResult<Zone> {
    match i32::try_from(offset.micros / SECOND) {
        Ok(seconds) if offset.months == 0 && offset.days == 0 => Ok(Zone::fixed(seconds)),
        _ => Err(invalid_parameter("an interval time zone must not include months or days")),
    }
}
