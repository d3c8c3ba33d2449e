//! `extract`, which gives a `numeric`, and `date_part`, which gives a float.

use arrow::array::ArrayRef;
use arrow::datatypes::i256;

use super::{unknown_unit, unsupported_unit};
use crate::datetime::calendar::{Civil, DAY, HOUR, IsoWeek, MINUTE, SECOND, days_from_civil, period_of_year, weekday};
use crate::datetime::unit::Unit;
use crate::datetime::{FIRST_DAY, Zone, is_finite, is_finite_date};
use crate::library::literal_text;
use crate::library::memo::Memo;
use crate::registry::Param::{self, Date, Float8, Numeric, Text, Time, Timestamp, TimestampTz};
use crate::registry::{Args, Output, Registry};
use crate::{Decimal, Expr, Interval, SqlError, SqlResult, SqlState, SqlType};

/// Enough for the seconds of the longest interval.
const WHOLE_DIGITS: u8 = 16;

pub fn register(registry: &mut Registry) {
    for source in [Date, Time, Timestamp, TimestampTz, Param::Interval] {
        registry.add("extract", &[Text, source], Numeric, extract).derive_result(result_type).infallible_if(is_cyclic);
        if source != Date {
            registry.add("date_part", &[Text, source], Float8, |args| map_parts(args, Part::to_float));
        }
    }
    registry.add("date_part", &[Text, Date], Float8, |args| {
        let mut fields = Memo::new();
        args.map2(|name, date| -> SqlResult<_> {
            let field = *fields.get(name, |name| Field::parse_for(name, &SqlType::Timestamp(None)))?;
            Ok(of_timestamp(field, crate::datetime::date_to_timestamp(date)?, 0).to_float())
        })
    });
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Field {
    Unit(Unit),
    Epoch,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Julian,
    Offset,
    OffsetHour,
    OffsetMinute,
}

impl Field {
    fn parse(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "epoch" => Self::Epoch,
            "dow" => Self::DayOfWeek,
            "isodow" => Self::IsoDayOfWeek,
            "doy" => Self::DayOfYear,
            "isoyear" => Self::IsoYear,
            "julian" | "j" => Self::Julian,
            "timezone" => Self::Offset,
            "timezone_hour" | "timezone_h" => Self::OffsetHour,
            "timezone_minute" | "timezone_m" => Self::OffsetMinute,
            other => Self::Unit(Unit::from_name(other)?),
        })
    }

    fn parse_for(name: &str, ty: &SqlType) -> SqlResult<Self> {
        let field = Self::parse(name).ok_or_else(|| unknown_unit(name, ty))?;
        let applies = match (field, ty) {
            (Self::Epoch, _) | (_, SqlType::TimestampTz(_)) => true,
            (Self::Offset | Self::OffsetHour | Self::OffsetMinute, _) => false,
            (Self::Unit(unit), SqlType::Date) => unit >= Unit::Day,
            (Self::Unit(unit), SqlType::Time) => unit < Unit::Day,
            (Self::Unit(_), _) => true,
            (_, ty) => matches!(ty, SqlType::Date | SqlType::Timestamp(_)),
        };
        if applies { Ok(field) } else { Err(unsupported_unit(name, ty)) }
    }
}

/// Such a field of an infinite value is NULL, not an error.
fn is_cyclic(args: &[Expr]) -> bool {
    let field = literal_text(&args[0]).and_then(|name| Field::parse_for(name, &args[1].ty).ok());
    field.is_some_and(|field| matches!(of_infinity(field, false), Part::Undefined))
}

/// A field that is named by a constant has a known scale: that of its [`Part::Ratio`].
fn result_type(args: &[Expr]) -> SqlType {
    let Some(name) = literal_text(&args[0]) else { return SqlType::Numeric(None) };
    let scale = match Field::parse(name) {
        _ if args[1].ty == SqlType::Date => 0,
        Some(Field::Julian) => return SqlType::Numeric(None),
        Some(Field::Epoch | Field::Unit(Unit::Second)) => 6,
        Some(Field::Unit(Unit::Millisecond)) => 3,
        _ => 0,
    };
    SqlType::Numeric(Some(Decimal { precision: WHOLE_DIGITS + scale, scale }))
}

#[derive(Clone, Copy)]
enum Part {
    Ratio(i128, i64),
    /// A field that keeps growing, of an infinite value.
    Infinite {
        negative: bool,
    },
    /// A field that goes in cycles, of an infinite value.
    Undefined,
}

impl Part {
    #[inline]
    fn whole(value: i64) -> Self {
        Self::Ratio(value.into(), 1)
    }

    #[inline]
    fn to_float(self) -> Option<f64> {
        match self {
            Self::Ratio(numerator, denominator) => Some(numerator as f64 / denominator as f64),
            Self::Infinite { negative } => Some(if negative { f64::NEG_INFINITY } else { f64::INFINITY }),
            Self::Undefined => None,
        }
    }

    #[inline]
    fn to_ratio(self) -> SqlResult<Option<(i128, i64)>> {
        match self {
            Self::Ratio(numerator, denominator) => Ok(Some((numerator, denominator))),
            Self::Undefined => Ok(None),
            Self::Infinite { .. } => {
                let error = SqlError::new(SqlState::NumericValueOutOfRange, "numeric cannot hold infinity");
                Err(error.hint("Use date_part(), which returns double precision."))
            }
        }
    }
}

fn extract(args: &Args) -> SqlResult<ArrayRef> {
    if *args.result != SqlType::Numeric(None) {
        return map_parts(args, |part| part.to_ratio().map(|ratio| ratio.map(|(digits, _)| digits)));
    }
    let one = i256::from_i128(10_i128.pow(Decimal::OPEN_SCALE.into()));
    let digits = |(numerator, denominator)| i256::from_i128(numerator) * one / i256::from(denominator);
    map_parts(args, |part| part.to_ratio().map(|ratio| ratio.map(digits)))
}

#[inline]
fn map_parts<R: Output>(args: &Args, convert: impl Fn(Part) -> R) -> SqlResult<ArrayRef> {
    let ty = &args.types[1];
    let mut fields = Memo::new();
    let mut field = |name| fields.get(name, |name| Field::parse_for(name, ty)).map(|field| *field);
    match ty {
        SqlType::Date => args.map2(|name, date| field(name).map(|field| convert(of_date(field, date)))),
        SqlType::Interval => args.map2(|name, interval| field(name).map(|field| convert(of_interval(field, interval)))),
        _ => {
            let zone = if matches!(ty, SqlType::TimestampTz(_)) { args.env.zone } else { Zone::default() };
            args.map2(|name, micros| {
                field(name).map(|field| match (field, ty) {
                    (Field::Unit(Unit::Hour), SqlType::Time) => convert(Part::whole(micros / HOUR)),
                    _ => convert(of_timestamp(field, micros, zone.offset_at(micros).into())),
                })
            })
        }
    }
}

fn of_infinity(field: Field, negative: bool) -> Part {
    match field {
        Field::Unit(unit) if unit < Unit::Year => Part::Undefined,
        Field::Unit(_) | Field::Epoch | Field::IsoYear | Field::Julian => Part::Infinite { negative },
        _ => Part::Undefined,
    }
}

fn of_date(field: Field, date: i32) -> Part {
    if is_finite_date(date) { Part::whole(of_day(field, date.into())) } else { of_infinity(field, date < 0) }
}

#[inline]
fn of_timestamp(field: Field, instant: i64, offset: i64) -> Part {
    if !is_finite(instant) {
        return of_infinity(field, instant < 0);
    }
    let local = instant.saturating_add(offset * SECOND);
    match field {
        Field::Unit(unit) if unit < Unit::Day => of_clock(unit, local.rem_euclid(DAY)),
        Field::Epoch => Part::Ratio(instant.into(), SECOND),
        Field::Julian => Part::Ratio(i128::from(local) - i128::from(FIRST_DAY * DAY), DAY),
        Field::Offset => Part::whole(offset),
        Field::OffsetHour => Part::whole(offset / 3600),
        Field::OffsetMinute => Part::whole(offset / 60 % 60),
        _ => Part::whole(of_day(field, local.div_euclid(DAY))),
    }
}

#[inline]
fn of_clock(unit: Unit, micros: i64) -> Part {
    match unit {
        Unit::Hour => Part::whole(micros / HOUR),
        Unit::Minute => Part::whole(micros / MINUTE % 60),
        Unit::Second => Part::Ratio((micros % MINUTE).into(), SECOND),
        Unit::Millisecond => Part::Ratio((micros % MINUTE).into(), 1000),
        _ => Part::whole(micros % MINUTE),
    }
}

fn of_day(field: Field, days: i64) -> i64 {
    let civil = Civil::from_days(days);
    let without_year_zero = |year: i64| if year > 0 { year } else { year - 1 };
    match field {
        Field::Unit(Unit::Week) => IsoWeek::from_days(days).week,
        Field::Unit(Unit::Month) => civil.month,
        Field::Unit(Unit::Quarter) => (civil.month + 2) / 3,
        Field::Unit(Unit::Year) => without_year_zero(civil.year),
        Field::Unit(Unit::Decade) => civil.year.div_euclid(10),
        Field::Unit(Unit::Century) => period_of_year(civil.year, 100),
        Field::Unit(Unit::Millennium) => period_of_year(civil.year, 1000),
        Field::DayOfWeek => weekday(days),
        Field::IsoDayOfWeek => IsoWeek::from_days(days).day,
        Field::DayOfYear => days - days_from_civil(civil.year, 1, 0),
        Field::IsoYear => without_year_zero(IsoWeek::from_days(days).year),
        Field::Julian => days - FIRST_DAY,
        Field::Epoch => days * (DAY / SECOND),
        _ => civil.day,
    }
}

fn of_interval(field: Field, interval: Interval) -> Part {
    let (years, months, days) =
        (i64::from(interval.months / 12), i64::from(interval.months % 12), interval.days.into());
    Part::whole(match field {
        Field::Unit(Unit::Day) => days,
        Field::Unit(Unit::Week) => days / 7,
        Field::Unit(Unit::Month) => months,
        Field::Unit(Unit::Quarter) => months / 3 + 1,
        Field::Unit(Unit::Year) => years,
        Field::Unit(Unit::Decade) => years / 10,
        Field::Unit(Unit::Century) => years / 100,
        Field::Unit(Unit::Millennium) => years / 1000,
        Field::Unit(unit) => return of_clock(unit, interval.micros),
        _ => {
            // A year has 365.25 days.
            let quarter_days = i128::from(years * 1461 + (months * 30 + days) * 4);
            return Part::Ratio(quarter_days * i128::from(DAY / 4) + i128::from(interval.micros), SECOND);
        }
    })
}
