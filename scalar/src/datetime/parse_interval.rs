//! Input of intervals: PostgreSQL's own syntax, the SQL standard's and ISO 8601's.

use super::calendar::{DAY, HOUR, MINUTE};
use super::tokens::{Fault, Token, clock_fields, integer, split_fraction, tokenize};
use super::unit::{Length, Unit};
use crate::{Interval, SqlError, SqlResult, SqlState};

pub fn parse_interval(text: &str) -> SqlResult<Interval> {
    parse(text, Unit::Second, false)
}

/// Reads `INTERVAL 'text' leading [TO last]`: a bare number counts the last field, and smaller ones are dropped.
pub fn parse_interval_fields(text: &str, leading: &str, last: Option<&str>) -> SqlResult<Interval> {
    let unit = |name: &str| {
        let unknown = || SqlError::new(SqlState::SyntaxError, format!("invalid interval field \"{name}\""));
        Unit::from_name(&name.to_ascii_lowercase()).ok_or_else(unknown)
    };
    let (leading, last) = (unit(leading)?, unit(last.unwrap_or(leading))?);
    let Interval { months, days, micros } = parse(text, last, (leading, last) == (Unit::Minute, Unit::Second))?;
    Ok(match last.length() {
        Length::Months(length) => Interval { months: months - months % length as i32, days: 0, micros: 0 },
        Length::Days(_) => Interval { months, days, micros: 0 },
        Length::Micros(length @ MINUTE..) => Interval { months, days, micros: micros - micros % length },
        Length::Micros(_) => Interval { months, days, micros },
    })
}

fn parse(text: &str, bare_unit: Unit, clock_is_minutes: bool) -> SqlResult<Interval> {
    let total = match text.strip_prefix('P') {
        Some(fields) => read_iso(fields),
        None => read_words(&text.to_ascii_lowercase(), bare_unit, clock_is_minutes),
    };
    total.and_then(Total::finish).map_err(|fault| match fault {
        Fault::Field => Fault::IntervalField.into_error("interval", text),
        _ => fault.into_error("interval", text),
    })
}

#[derive(Default)]
struct Total {
    months: i128,
    days: i128,
    micros: i128,
    /// A bit for each unit that was given, since none may be given twice.
    seen: u16,
}

impl Total {
    fn claim(&mut self, unit: Unit) -> Result<(), Fault> {
        let bit = 1 << unit as u16;
        if self.seen & bit != 0 {
            return Err(Fault::Syntax);
        }
        self.seen |= bit;
        Ok(())
    }

    /// A fraction spills into the smaller fields, but that of a year stops at months.
    fn add(&mut self, negative: bool, number: &str, unit: Unit) -> Result<(), Fault> {
        self.claim(unit)?;
        let (digits, fraction) = split_fraction(number)?;
        let whole = if digits.is_empty() && fraction.is_some() { 0 } else { i128::from(integer(digits)?) };
        let fraction = fraction.unwrap_or(0.0);
        let (whole, fraction) = if negative { (-whole, -fraction) } else { (whole, fraction) };
        match unit.length() {
            Length::Micros(length) => {
                self.micros += whole * i128::from(length) + (fraction * length as f64).round_ties_even() as i128;
            }
            Length::Days(length) => {
                self.days += whole * i128::from(length);
                self.add_days(fraction * length as f64);
            }
            Length::Months(1) => {
                self.months += whole;
                self.add_days(fraction * 30.0);
            }
            Length::Months(length) => {
                self.months += whole * i128::from(length) + (fraction * length as f64).round_ties_even() as i128;
            }
        }
        Ok(())
    }

    fn add_days(&mut self, days: f64) {
        self.days += days as i128;
        self.micros += (days.fract() * DAY as f64).round_ties_even() as i128;
    }

    fn add_clock(&mut self, negative: bool, text: &str, is_minutes: bool) -> Result<(), Fault> {
        [Unit::Hour, Unit::Minute, Unit::Second].into_iter().try_for_each(|unit| self.claim(unit))?;
        let (hour, minute, micros) = clock_fields(text, is_minutes)?;
        let micros = i128::from(hour) * i128::from(HOUR) + i128::from(minute * MINUTE + micros);
        self.micros += if negative { -micros } else { micros };
        Ok(())
    }

    fn finish(self) -> Result<Interval, Fault> {
        match (self.months.try_into(), self.days.try_into(), self.micros.try_into()) {
            _ if self.seen == 0 => Err(Fault::Syntax),
            (Ok(months), Ok(days), Ok(micros)) => Ok(Interval { months, days, micros }),
            (Err(_), ..) => Err(Fault::Other(super::interval_out_of_range())),
            _ => Err(Fault::Field),
        }
    }
}

/// Goes from right to left, so that each number's unit is known when it is reached.
fn read_words(text: &str, bare_unit: Unit, clock_is_minutes: bool) -> Result<Total, Fault> {
    let mut tokens = tokenize(text, |_| true)?;
    let ago = tokens.pop_if(|token| *token == Token::Word("ago")).is_some();
    let mut total = Total::default();
    let (mut implied, mut named) = (bare_unit, None);
    for token in tokens.into_iter().rev() {
        let (negative, field) = match token {
            Token::Word(word) if named.is_none() => {
                named = Some(Unit::from_name(word).filter(|unit| *unit != Unit::Quarter).ok_or(Fault::Syntax)?);
                continue;
            }
            Token::Word(_) => return Err(Fault::Syntax),
            Token::Signed(negative, field) => (negative != ago, field),
            Token::Number(field) | Token::Time(field) | Token::Compound(field) => (ago, field),
        };
        let unit = named.take().unwrap_or(implied);
        if field.contains(':') {
            total.add_clock(negative, field, clock_is_minutes)?;
            implied = Unit::Day;
        } else if let Some((years, months)) = field.split_once('-') {
            if integer(months)? > 11 {
                return Err(Fault::Field);
            }
            total.add(negative, years, Unit::Year)?;
            total.add(negative, months, Unit::Month)?;
        } else {
            total.add(negative, field, unit)?;
            implied = if unit == Unit::Hour { Unit::Day } else { unit };
        }
    }
    if named.is_some() { Err(Fault::Syntax) } else { Ok(total) }
}

/// What follows the `P` of `P1Y2M3DT4H5M6S` or `P0001-02-03T04:05:06`.
fn read_iso(text: &str) -> Result<Total, Fault> {
    let (date, time) = text.split_once('T').unwrap_or((text, ""));
    let mut total = Total::default();
    let date_units = [('Y', Unit::Year), ('M', Unit::Month), ('D', Unit::Day), ('W', Unit::Week)];
    let time_units = [('H', Unit::Hour), ('M', Unit::Minute), ('S', Unit::Second)];
    for (part, separator, units) in [(date, '-', &date_units[..]), (time, ':', &time_units[..])] {
        if part.ends_with(|c: char| c.is_ascii_digit()) {
            for (index, number) in part.split(separator).enumerate() {
                total.add(false, number, units[..3].get(index).ok_or(Fault::Syntax)?.1)?;
            }
            continue;
        }
        for field in part.split_inclusive(|c: char| c.is_ascii_alphabetic()) {
            let designated = units.iter().find_map(|(letter, unit)| Some((field.strip_suffix(*letter)?, *unit)));
            let (number, unit) = designated.ok_or(Fault::Syntax)?;
            total.add(number.starts_with('-'), number.strip_prefix('-').unwrap_or(number), unit)?;
        }
    }
    Ok(total)
}
