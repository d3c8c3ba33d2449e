//! `to_char` of timestamps and intervals.

use arrow::array::ArrayRef;

use super::template::{self, Case, Code, Field, Piece, ROMAN_MONTHS};
use crate::datetime::calendar::{
    Civil, Clock, DAY, DAY_NAMES, IsoWeek, MONTH_NAMES, SECOND, days_from_civil, period_of_year, weekday,
};
use crate::datetime::{FIRST_DAY, Zone, format_offset, is_finite};
use crate::library::memo::Memo;
use crate::library::text::ordinal_suffix;
use crate::registry::Param::{self, Text, Timestamp, TimestampTz};
use crate::registry::{Args, Input, Registry};
use crate::{Interval, SqlError, SqlResult, SqlState};

pub fn register(registry: &mut Registry) {
    registry.add("to_char", &[Timestamp, Text], Text, |args| to_char(args, |local| Moment::new(local, None)));
    registry.add("to_char", &[TimestampTz, Text], Text, |args| {
        to_char(args, |instant| Moment::new(instant, Some(args.env.zone)))
    });
    registry.add("to_char", &[Param::Interval, Text], Text, |args| {
        to_char(args, |interval| Some(Moment::of_interval(interval)))
    });
}

fn to_char<'a, T: Input<'a>>(args: &Args<'a>, moment: impl Fn(T) -> Option<Moment>) -> SqlResult<ArrayRef> {
    let mut templates = Memo::new();
    args.map2(|value, template: &str| -> SqlResult<Option<String>> {
        let Some(moment) = moment(value).filter(|_| !template.is_empty()) else { return Ok(None) };
        let mut out = String::with_capacity(template.len() + 8);
        for piece in templates.get(template, |text| Ok(template::parse(text)))? {
            match piece {
                Piece::Character { character, .. } => out.push(*character),
                Piece::Field(field) => moment.write(field, &mut out)?,
            }
        }
        Ok(Some(out))
    })
}

struct Moment {
    civil: Civil,
    time: i64,
    /// `None` for an interval, which is not on the calendar.
    days: Option<i64>,
    zone: Option<(Zone, i64)>,
    offset: i32,
}

impl Moment {
    fn new(instant: i64, zone: Option<Zone>) -> Option<Self> {
        let offset = zone.map_or(0, |zone| zone.offset_at(instant));
        let local = is_finite(instant).then(|| instant.saturating_add(i64::from(offset) * SECOND))?;
        let (days, zone) = (local.div_euclid(DAY), zone.map(|zone| (zone, instant)));
        Some(Self { civil: Civil::from_days(days), time: local.rem_euclid(DAY), days: Some(days), zone, offset })
    }

    fn of_interval(interval: Interval) -> Self {
        let months = i64::from(interval.months);
        let civil = Civil { year: months / 12, month: months % 12, day: interval.days.into() };
        Self { civil, time: interval.micros, days: None, zone: None, offset: 0 }
    }

    fn days(&self) -> SqlResult<i64> {
        self.days.ok_or_else(|| {
            SqlError::new(SqlState::InvalidDatetimeFormat, "invalid format specification for an interval value")
                .hint("Intervals are not tied to specific calendar dates.")
        })
    }

    fn write(&self, field: &Field, out: &mut String) -> SqlResult<()> {
        let Self { civil, offset, .. } = *self;
        let clock = Clock::new(self.time);
        let year = if self.days.is_some() { civil.year_of_era() } else { civil.year };
        let iso = || self.days().map(IsoWeek::from_days);
        let day_of_year = match self.days {
            Some(days) => days - days_from_civil(civil.year, 1, 0),
            None => (civil.year * 12 + civil.month) * 30 + civil.day,
        };
        let last_digits = |year: i64, digits| if digits == 4 { year } else { year % 10_i64.pow(digits) };
        let (value, width) = match field.code {
            Code::Hour24 => (clock.hour, 2),
            Code::Hour12 => (if clock.hour % 12 == 0 { 12 } else { clock.hour % 12 }, 2),
            Code::Minute => (clock.minute, 2),
            Code::Second => (clock.second, 2),
            Code::Fraction(digits) => (clock.micros / 10_i64.pow(6 - digits), digits),
            Code::SecondOfDay => (self.time / SECOND, 1),
            Code::Year(digits) => (last_digits(year, digits), digits),
            Code::IsoYear(digits) => (last_digits(Civil { year: iso()?.year, ..civil }.year_of_era(), digits), digits),
            Code::YearWithComma => {
                write_number(year / 1000, 1, out);
                out.push(',');
                (year % 1000, 3)
            }
            Code::Century if self.days.is_none() => (civil.year / 100, 2),
            Code::Century => (period_of_year(civil.year, 100), 2),
            Code::Quarter if civil.month == 0 => return Ok(()),
            Code::Quarter => ((civil.month - 1) / 3 + 1, 1),
            Code::Month => (civil.month, 2),
            Code::DayOfMonth => (civil.day, if civil.day < 0 { 1 } else { 2 }),
            Code::DayOfYear => (day_of_year, 3),
            Code::IsoDayOfYear => ((iso()?.week - 1) * 7 + iso()?.day, 3),
            Code::DayOfWeek => (weekday(self.days()?) + 1, 1),
            Code::IsoDayOfWeek => (iso()?.day, 1),
            Code::WeekOfMonth => ((civil.day - 1) / 7 + 1, 1),
            Code::WeekOfYear => ((day_of_year - 1) / 7 + 1, 2),
            Code::IsoWeek => (iso()?.week, 2),
            Code::Julian => (self.days()? - FIRST_DAY, 1),
            Code::OffsetHour => {
                self.days()?;
                out.push(if offset < 0 { '-' } else { '+' });
                ((offset.abs() / 3600).into(), 2)
            }
            Code::OffsetMinute => ((offset.abs() / 60 % 60).into(), 2),
            _ => return self.write_name(field, out),
        };
        let always_padded =
            matches!(field.code, Code::Fraction(_) | Code::YearWithComma | Code::OffsetHour | Code::OffsetMinute);
        write_number(value, if field.is_padded || always_padded { width as usize } else { 0 }, out);
        if let Some(case) = field.ordinal {
            write_cased(ordinal_suffix(value.unsigned_abs()), case, out);
        }
        Ok(())
    }

    fn write_name(&self, field: &Field, out: &mut String) -> SqlResult<()> {
        // The months of a negative interval count back from December.
        let month = (self.civil.month - i64::from(self.civil.month >= 0)).rem_euclid(12) as usize;
        let sized = |name: &'static str, short| if short { (&name[..3], 3) } else { (name, 9) };
        let (name, width) = match field.code {
            Code::Meridiem { dotted } => {
                let afternoon = self.time % DAY >= DAY / 2;
                ([["AM", "PM"], ["A.M.", "P.M."]][usize::from(dotted)][usize::from(afternoon)], 0)
            }
            Code::Era { dotted } => {
                self.days()?;
                ([["AD", "BC"], ["A.D.", "B.C."]][usize::from(dotted)][usize::from(self.civil.year <= 0)], 0)
            }
            Code::RomanMonth if self.civil.year == 0 && self.civil.month == 0 => return Ok(()),
            Code::RomanMonth => (ROMAN_MONTHS[month], 4),
            Code::MonthName { short } => self.days().map(|_| sized(MONTH_NAMES[month], short))?,
            Code::DayName { short } => sized(DAY_NAMES[weekday(self.days()?) as usize], short),
            Code::Offset => {
                let mut text = Vec::new();
                self.days().map(|_| format_offset(self.offset / 60 * 60, &mut text))?;
                out.extend(text.into_iter().map(char::from));
                return Ok(());
            }
            _ => {
                let name = self.days().map(|_| self.zone.map(|(zone, instant)| zone.abbreviation_at(instant)))?;
                write_cased(&name.unwrap_or_default(), field.case, out);
                return Ok(());
            }
        };
        write_cased(name, field.case, out);
        if field.is_padded {
            out.extend(std::iter::repeat_n(' ', usize::saturating_sub(width, name.len())));
        }
        Ok(())
    }
}

fn write_number(value: i64, width: usize, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value.unsigned_abs());
    out.extend((value < 0).then_some('-'));
    out.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
    out.push_str(digits);
}

fn write_cased(name: &str, case: Case, out: &mut String) {
    let start = out.len();
    out.push_str(name);
    match case {
        Case::Upper => out[start..].make_ascii_uppercase(),
        Case::Lower => out[start..].make_ascii_lowercase(),
        Case::Capitalized => {}
    }
}
