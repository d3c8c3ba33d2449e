//! `date_trunc` and `date_bin`.

use super::{unknown_unit, unsupported_unit};
use crate::datetime::calendar::{Civil, DAY, SECOND, days_from_civil, weekday};
use crate::datetime::unit::{Length, Unit};
use crate::datetime::{
    Zone, check_timestamp, from_local, interval_out_of_range, is_finite, overflow, timestamp_at, to_local,
};
use crate::library::memo::Memo;
use crate::registry::Param::{self, Text, Timestamp, TimestampTz};
use crate::registry::{Args, Registry};
use crate::{Interval, SqlError, SqlResult};

pub fn register(registry: &mut Registry) {
    registry.add("date_trunc", &[Text, Timestamp], Timestamp, |args| {
        let mut unit = units(args);
        args.map2(|name, timestamp| truncate(unit(name)?, timestamp))
    });
    registry.add("date_trunc", &[Text, TimestampTz], TimestampTz, |args| {
        let mut unit = units(args);
        args.map2(|name, instant| truncate_in_zone(unit(name)?, instant, &args.env.zone))
    });
    registry.add("date_trunc", &[Text, TimestampTz, Text], TimestampTz, |args| {
        let (mut unit, mut zones) = (units(args), Memo::new());
        args.map3(|name, instant, zone| truncate_in_zone(unit(name)?, instant, zones.get(zone, Zone::parse_argument)?))
    });
    registry.add("date_trunc", &[Text, Param::Interval], Param::Interval, |args| {
        let mut unit = units(args);
        args.map2(|name, interval| {
            truncate_interval(unit(name)?, interval).ok_or_else(|| unsupported_unit(name, &args.types[1]))
        })
    });
    for timestamp in [Timestamp, TimestampTz] {
        registry.add("date_bin", &[Param::Interval, timestamp, timestamp], timestamp, |args| args.map3(bin));
    }
}

fn units<'a>(args: &Args<'a>) -> impl FnMut(&'a str) -> SqlResult<Unit> {
    let (mut units, ty) = (Memo::new(), &args.types[1]);
    let parse = |name: &str| Unit::from_name(&name.to_ascii_lowercase()).ok_or_else(|| unknown_unit(name, ty));
    move |name| units.get(name, parse).map(|unit| *unit)
}

#[inline]
fn truncate(unit: Unit, timestamp: i64) -> SqlResult<i64> {
    if !is_finite(timestamp) {
        return Ok(timestamp);
    }
    let days = timestamp.div_euclid(DAY);
    let first_day = match unit.length() {
        Length::Micros(length) => return Ok(timestamp - timestamp.rem_euclid(length)),
        Length::Days(1) => days,
        Length::Days(_) => days - weekday(days - 1),
        Length::Months(length) => {
            let civil = Civil::from_days(days);
            // Centuries and millennia start with their year 1.
            let origin = if unit >= Unit::Century { 12 } else { 0 };
            let months = (civil.year * 12 + civil.month - 1 - origin).div_euclid(length) * length + origin;
            days_from_civil(months.div_euclid(12), months.rem_euclid(12) + 1, 1)
        }
    };
    timestamp_at(first_day, 0)
}

/// Within a day the offset stays, so that the two hours that share a name when clocks go back stay apart.
fn truncate_in_zone(unit: Unit, instant: i64, zone: &Zone) -> SqlResult<i64> {
    let local = truncate(unit, to_local(instant, zone)?)?;
    if unit < Unit::Day && is_finite(local) {
        return check_timestamp(local - i64::from(zone.offset_at(instant)) * SECOND);
    }
    from_local(local, zone)
}

fn truncate_interval(unit: Unit, interval: Interval) -> Option<Interval> {
    let Interval { months, days, micros } = interval;
    match unit.length() {
        Length::Micros(length) => Some(Interval { months, days, micros: micros - micros % length }),
        Length::Days(length) => (length == 1).then_some(Interval { months, days, micros: 0 }),
        Length::Months(length) => Some(Interval { months: months - months % length as i32, days: 0, micros: 0 }),
    }
}

#[inline]
fn bin(stride: Interval, timestamp: i64, origin: i64) -> SqlResult<i64> {
    if !is_finite(timestamp) {
        return Ok(timestamp);
    }
    if !is_finite(origin) {
        return Err(overflow("origin out of range"));
    }
    if stride.months != 0 {
        return Err(SqlError::unsupported("timestamps cannot be binned into intervals containing months or years"));
    }
    let stride = i64::try_from(stride.span()).map_err(|_| interval_out_of_range())?;
    if stride <= 0 {
        return Err(overflow("stride must be greater than zero"));
    }
    let elapsed = timestamp.checked_sub(origin).ok_or_else(interval_out_of_range)?;
    check_timestamp(timestamp.saturating_sub(elapsed.rem_euclid(stride)))
}
