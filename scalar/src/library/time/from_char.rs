//! `to_timestamp` and `to_date`, which read text by a template.

use super::template::{self, Code, Field, Piece, ROMAN_MONTHS};
use crate::datetime::calendar::{
    Civil, DAY, DAY_NAMES, HOUR, IsoWeek, MINUTE, MONTH_NAMES, SECOND, days_from_civil, is_leap,
};
use crate::datetime::{FIRST_DAY, Zone, check_date, from_local, overflow, timestamp_at};
use crate::library::memo::Memo;
use crate::registry::Param::{Date, Text, TimestampTz};
use crate::registry::Registry;
use crate::{SqlError, SqlResult, SqlState};

pub fn register(registry: &mut Registry) {
    registry.add("to_date", &[Text, Text], Date, |args| {
        let mut templates = Memo::new();
        args.map2(|text, template| {
            check_date(read(text, templates.get(template, |text| Ok(template::parse(text)))?)?.0)
        })
    });
    registry.add("to_timestamp", &[Text, Text], TimestampTz, |args| {
        let mut templates = Memo::new();
        args.map2(|text, template| {
            let (days, time, zone) = read(text, templates.get(template, |text| Ok(template::parse(text)))?)?;
            from_local(timestamp_at(days, time)?, &zone.unwrap_or(args.env.zone))
        })
    });
}

fn invalid(message: String) -> SqlError {
    SqlError::new(SqlState::InvalidDatetimeFormat, message)
}

fn is_separator(character: char) -> bool {
    character.is_ascii_punctuation() || character.is_ascii_whitespace()
}

/// The day, the time of day and the zone. Fields that the text ends before keep their defaults.
fn read(text: &str, template: &[Piece]) -> SqlResult<(i64, i64, Option<Zone>)> {
    let mut scanner = Scanner { rest: text, found: Vec::new(), zone: None, is_west: false };
    for (index, piece) in template.iter().enumerate() {
        let next = template.get(index + 1);
        match *piece {
            _ if scanner.rest.trim_start().is_empty() => break,
            Piece::Field(field) => scanner.field(field, next)?,
            Piece::Character { character, is_quoted } => {
                let keeps_sign =
                    matches!(next, Some(Piece::Field(Field { code: Code::OffsetHour | Code::Offset, .. })));
                if !character.is_whitespace() && is_separator(character) {
                    scanner.rest = scanner.rest.trim_start();
                }
                let skips = |found: char| is_quoted || !is_separator(character) || is_separator(found);
                let skips = |found: char| skips(found) && !(keeps_sign && matches!(found, '+' | '-'));
                scanner.rest = scanner.rest.strip_prefix(skips).unwrap_or(scanner.rest);
            }
        }
    }
    let out_of_range = || overflow(format!("date/time field value out of range: \"{text}\""));
    let days = scanner.days()?.ok_or_else(out_of_range)?;
    let time = scanner.time()?.ok_or_else(out_of_range)?;
    Ok((days, time, scanner.offset().ok_or_else(out_of_range)?))
}

/// Kept beside the whole year, in case the century is given too.
const YEAR_OF_CENTURY: Code = Code::Year(2);

struct Scanner<'a> {
    rest: &'a str,
    found: Vec<(Code, i64)>,
    zone: Option<Zone>,
    is_west: bool,
}

impl Scanner<'_> {
    fn get(&self, wanted: Code) -> Option<i64> {
        self.found.iter().find(|(code, _)| *code == wanted).map(|(_, value)| *value)
    }

    fn field(&mut self, field: Field, next: Option<&Piece>) -> SqlResult<()> {
        self.rest = self.rest.trim_start();
        let (code, value) = match field.code {
            Code::Meridiem { dotted } => {
                let names = if dotted { ["A.M.", "P.M."] } else { ["AM", "PM"] };
                (Code::Meridiem { dotted: false }, self.name(field, &names, false)?)
            }
            Code::Era { dotted } => {
                let names = if dotted { ["A.D.", "B.C."] } else { ["AD", "BC"] };
                (Code::Era { dotted: false }, self.name(field, &names, false)?)
            }
            Code::MonthName { short } => (Code::Month, self.name(field, &MONTH_NAMES, short)? + 1),
            Code::RomanMonth => (Code::Month, self.name(field, &ROMAN_MONTHS, false)? + 1),
            Code::DayName { short } => (Code::IsoDayOfWeek, (self.name(field, &DAY_NAMES, short)? + 6) % 7 + 1),
            Code::ZoneName if self.rest.starts_with(char::is_alphabetic) => {
                let rest = self.rest.trim_start_matches(char::is_alphabetic);
                let name = &self.rest[..self.rest.len() - rest.len()];
                self.zone = Some(Zone::parse_argument(name).map_err(|_| self.mismatch(field))?);
                self.rest = rest;
                return Ok(());
            }
            Code::OffsetHour | Code::Offset | Code::ZoneName => {
                self.is_west = self.rest.starts_with('-');
                self.rest = self.rest.strip_prefix(['+', '-']).unwrap_or(self.rest);
                let hours = self.number(field, Some(2))?.0;
                if let Some(minutes) = self.rest.strip_prefix(':').filter(|_| field.code != Code::OffsetHour) {
                    self.rest = minutes;
                    let minutes = self.number(field, Some(2))?.0;
                    self.found.push((Code::OffsetMinute, minutes));
                }
                (Code::OffsetHour, hours)
            }
            Code::YearWithComma => {
                let thousands = self.number(field, None)?.0;
                self.rest = self.rest.strip_prefix(',').ok_or_else(|| self.mismatch(field))?;
                (Code::Year(4), thousands * 1000 + self.number(field, Some(3))?.0)
            }
            _ => self.numeric_field(field, next)?,
        };
        if field.ordinal.is_some() {
            self.rest = self.rest.get(2..).unwrap_or_default();
        }
        if self.get(code).is_some_and(|earlier| earlier != value) {
            return Err(invalid(format!("conflicting values for \"{}\" field in formatting string", field.name)));
        }
        self.found.push((code, value));
        Ok(())
    }

    fn numeric_field(&mut self, field: Field, next: Option<&Piece>) -> SqlResult<(Code, i64)> {
        let width = match field.code {
            Code::Year(digits) | Code::IsoYear(digits) | Code::Fraction(digits) => digits as usize,
            Code::DayOfYear | Code::IsoDayOfYear => 3,
            Code::SecondOfDay => 5,
            Code::Julian => 7,
            Code::Quarter | Code::DayOfWeek | Code::IsoDayOfWeek | Code::WeekOfMonth => 1,
            _ => 2,
        };
        let runs_into_digits = match next {
            Some(Piece::Field(next)) => !matches!(
                next.code,
                Code::Meridiem { .. }
                    | Code::Era { .. }
                    | Code::MonthName { .. }
                    | Code::DayName { .. }
                    | Code::RomanMonth
            ),
            Some(Piece::Character { character, .. }) => character.is_ascii_digit(),
            None => false,
        };
        let is_fixed = runs_into_digits && field.is_padded && field.ordinal.is_none();
        let (value, digits) = self.number(field, is_fixed.then_some(width))?;
        if let Code::Year(..=2) | Code::IsoYear(..=2) = field.code {
            self.found.push((YEAR_OF_CENTURY, value % 100));
        }
        // A partial year is the nearest to 2020.
        let year = |width| match value {
            _ if width == 4 || digits >= 4 => value,
            ..70 | 100..520 => value + 2000,
            70..100 => value + 1900,
            _ => value + 1000,
        };
        Ok(match field.code {
            Code::Year(width) => (Code::Year(4), year(width)),
            Code::IsoYear(width) => (Code::IsoYear(4), year(width)),
            Code::Fraction(_) => {
                let digits = if field.name == "MS" { digits.min(3) } else { digits.min(6) };
                (Code::Fraction(6), value * 10_i64.pow(6 - digits as u32))
            }
            Code::DayOfWeek => (Code::IsoDayOfWeek, (value + 5) % 7 + 1),
            code => (code, value),
        })
    }

    /// The value, and how many digits it had.
    fn number(&mut self, field: Field, width: Option<usize>) -> SqlResult<(i64, usize)> {
        let sign = usize::from(self.rest.starts_with(['+', '-']));
        let digits = self.rest[sign..].bytes().take(width.unwrap_or(usize::MAX)).take_while(u8::is_ascii_digit).count();
        if digits == 0 {
            return Err(self.mismatch(field).detail("Value must be an integer."));
        }
        let (number, rest) = self.rest.split_at(sign + digits);
        self.rest = rest;
        let value: i32 = number
            .parse()
            .map_err(|_| overflow(format!("value for \"{}\" in source string is out of range", field.name)))?;
        Ok((value.into(), digits))
    }

    /// The position of the longest of `names` that the text goes on with.
    fn name(&mut self, field: Field, names: &[&str], short: bool) -> SqlResult<i64> {
        let names = names.iter().map(|name| if short { &name[..3] } else { name }).enumerate();
        let matching =
            names.filter(|(_, name)| self.rest.get(..name.len()).is_some_and(|found| found.eq_ignore_ascii_case(name)));
        let (index, name) = matching.max_by_key(|(_, name)| name.len()).ok_or_else(|| self.mismatch(field))?;
        self.rest = &self.rest[name.len()..];
        Ok(index as i64)
    }

    fn mismatch(&self, field: Field) -> SqlError {
        let found: String = self.rest.chars().take(field.name.len()).collect();
        invalid(format!("invalid value \"{found}\" for \"{}\"", field.name))
    }

    /// `None` if a field is out of range.
    fn days(&self) -> SqlResult<Option<i64>> {
        let has = |codes: &[Code]| codes.iter().any(|code| self.get(*code).is_some());
        let is_iso = has(&[Code::IsoYear(4), Code::IsoWeek, Code::IsoDayOfYear]);
        if is_iso && has(&[Code::Year(4), Code::Month, Code::DayOfMonth, Code::DayOfYear, Code::WeekOfYear]) {
            return Err(invalid("invalid combination of date conventions".into())
                .hint("Do not mix Gregorian and ISO week date conventions in a formatting template."));
        }
        if let Some(julian) = self.get(Code::Julian) {
            return Ok(Some(FIRST_DAY + julian));
        }
        // A century runs from its year 01 to 00.
        let in_century = |year| self.get(Code::Century).map(|century| (century - 1) * 100 + (year + 99) % 100 + 1);
        let whole_year = self.get(Code::Year(4)).or(self.get(Code::IsoYear(4)));
        let year = self.get(YEAR_OF_CENTURY).and_then(in_century).or(whole_year).or(in_century(1)).unwrap_or(0);
        let year = if self.get(Code::Era { dotted: false }) == Some(1) { -year } else { year };
        let year = year + i64::from(year < 0);
        let or_first = |code| self.get(code).filter(|value| *value != 0).unwrap_or(1);
        let first_of_week = |code| self.get(code).map(|week| (week - 1) * 7 + 1);
        if is_iso {
            let day = self.get(Code::IsoDayOfYear).unwrap_or(or_first(Code::IsoDayOfWeek));
            return Ok(Some(IsoWeek { year, week: or_first(Code::IsoWeek), day }.days()));
        }
        if let Some(day) = self.get(Code::DayOfYear).or(first_of_week(Code::WeekOfYear)) {
            return Ok((1..=365 + i64::from(is_leap(year))).contains(&day).then(|| days_from_civil(year, 1, day)));
        }
        let day = first_of_week(Code::WeekOfMonth).unwrap_or(or_first(Code::DayOfMonth));
        Ok(Some(Civil { year, month: or_first(Code::Month), day }).filter(|civil| civil.is_valid()).map(Civil::days))
    }

    fn time(&self) -> SqlResult<Option<i64>> {
        let afternoon = self.get(Code::Meridiem { dotted: false });
        let mut hour = self.get(Code::Hour24).or(self.get(Code::Hour12)).unwrap_or(0);
        if afternoon.is_some() || self.get(Code::Hour12).is_some() {
            if !(1..=12).contains(&hour) {
                return Err(invalid(format!("hour \"{hour}\" is invalid for the 12-hour clock"))
                    .hint("Use the 24-hour clock, or give an hour between 1 and 12."));
            }
            hour = hour % 12 + 12 * afternoon.unwrap_or(0);
        }
        let within = |code, end| Some(self.get(code).unwrap_or(0)).filter(|value| (0..end).contains(value));
        let time = || {
            let seconds = within(Code::Second, 60)? + within(Code::SecondOfDay, DAY / SECOND)?;
            let rest = within(Code::Minute, 60)? * MINUTE + seconds * SECOND + within(Code::Fraction(6), SECOND)?;
            (0..24).contains(&hour).then(|| hour * HOUR + rest)
        };
        Ok(time())
    }

    fn offset(&self) -> Option<Option<Zone>> {
        let Some(hours) = self.get(Code::OffsetHour) else { return Some(self.zone) };
        let minutes = self.get(Code::OffsetMinute).unwrap_or(0);
        ((0..16).contains(&hours) && (0..60).contains(&minutes)).then(|| {
            let seconds = (hours * 3600 + minutes * 60) as i32;
            Some(Zone::fixed(if self.is_west { -seconds } else { seconds }))
        })
    }
}
