//! Input of dates, times and timestamps. Ambiguous dates are read month first, as under `DateStyle` MDY.

use super::calendar::{Civil, DAY, DAY_NAMES, HOUR, MINUTE, MONTH_NAMES, SECOND, days_from_civil};
use super::tokens::{Fault, Token, clock_fields, fraction_micros, integer, split_fraction, tokenize};
use super::{FIRST_DAY, Zone, check_date, from_local, overflow, timestamp_at, to_local};
use crate::{Env, SqlError, SqlResult};

pub fn parse_date(text: &str, env: &Env) -> SqlResult<i32> {
    if let Some(days) = text.as_bytes().try_into().ok().and_then(iso_date) {
        return Ok(days as i32);
    }
    match parse_moment(text, env).map_err(|fault| fault.into_error("date", text))? {
        Moment::Infinite { negative } => Ok(if negative { i32::MIN } else { i32::MAX }),
        Moment::Finite { days, .. } => check_date(days).map_err(|_| out_of_range("date", text)),
    }
}

pub fn parse_time(text: &str, env: &Env) -> SqlResult<i64> {
    let fields = Fields::read(text, env, true);
    fields.and_then(|fields| fields.time_of_day()?.ok_or(Fault::Syntax)).map_err(|fault| fault.into_error("time", text))
}

/// A zone in the text is ignored.
#[inline]
pub fn parse_timestamp(text: &str, env: &Env) -> SqlResult<i64> {
    match iso_timestamp(text.as_bytes()) {
        Some((local, _)) => Ok(local),
        None => parse_local(text, env, "timestamp").map(|(local, _)| local),
    }
}

#[inline]
pub fn parse_timestamptz(text: &str, env: &Env) -> SqlResult<i64> {
    let (local, zone) = match iso_timestamp(text.as_bytes()) {
        Some(parsed) => parsed,
        None => parse_local(text, env, "timestamp with time zone")?,
    };
    from_local(local, zone.as_ref().unwrap_or(&env.zone)).map_err(|_| out_of_range("timestamp", text))
}

fn out_of_range(type_name: &str, text: &str) -> SqlError {
    overflow(format!("{type_name} out of range: \"{text}\""))
}

#[inline]
fn pair(tens: u8, ones: u8) -> Option<i64> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| i64::from(tens * 10 + ones))
}

#[inline]
fn iso_date(text: &[u8; 10]) -> Option<i64> {
    let [a, b, c, d, b'-', e, f, b'-', g, h] = *text else { return None };
    let civil = Civil { year: pair(a, b)? * 100 + pair(c, d)?, month: pair(e, f)?, day: pair(g, h)? };
    (civil.year > 0 && civil.is_valid()).then(|| civil.days())
}

/// The form that machines write, without allocating. Anything unusual is left to the general reader.
#[inline]
fn iso_timestamp(text: &[u8]) -> Option<(i64, Option<Zone>)> {
    let (date, rest) = text.split_first_chunk()?;
    let (&[b' ' | b'T', a, b, b':', c, d, b':', e, f], mut rest) = rest.split_first_chunk()? else { return None };
    let (hour, minute, second) = (pair(a, b)?, pair(c, d)?, pair(e, f)?);
    if hour > 23 || minute > 59 || second > 59 {
        return None;
    }
    let mut local = iso_date(date)? * DAY + hour * HOUR + minute * MINUTE + second * SECOND;
    if let [b'.', fraction @ ..] = rest {
        rest = fraction;
        for unit in [100_000, 10_000, 1000, 100, 10, 1] {
            let [digit @ b'0'..=b'9', tail @ ..] = rest else { break };
            local += i64::from(digit - b'0') * unit;
            rest = tail;
        }
    }
    let (sign, hours, minutes) = match *rest {
        [] => return Some((local, None)),
        [b'Z'] => return Some((local, Some(Zone::default()))),
        [sign @ (b'+' | b'-'), a, b] => (sign, pair(a, b)?, 0),
        [sign @ (b'+' | b'-'), a, b, b':', c, d] => (sign, pair(a, b)?, pair(c, d)?),
        _ => return None,
    };
    Some((local, Some(offset_zone(sign == b'-', [hours, minutes, 0])?)))
}

fn offset_zone(negative: bool, [hours, minutes, seconds]: [i64; 3]) -> Option<Zone> {
    (hours <= 15 && minutes < 60 && seconds < 60).then(|| {
        let offset = (hours * 3600 + minutes * 60 + seconds) as i32;
        Zone::fixed(if negative { -offset } else { offset })
    })
}

enum Moment {
    Infinite { negative: bool },
    Finite { days: i64, time: i64, zone: Option<Zone> },
}

fn parse_local(text: &str, env: &Env, type_name: &str) -> SqlResult<(i64, Option<Zone>)> {
    match parse_moment(text, env).map_err(|fault| fault.into_error(type_name, text))? {
        Moment::Infinite { negative } => Ok((if negative { i64::MIN } else { i64::MAX }, None)),
        Moment::Finite { days, time, zone } => {
            Ok((timestamp_at(days, time).map_err(|_| out_of_range("timestamp", text))?, zone))
        }
    }
}

fn parse_moment(text: &str, env: &Env) -> Result<Moment, Fault> {
    match text.trim().to_ascii_lowercase().as_str() {
        "infinity" | "+infinity" => Ok(Moment::Infinite { negative: false }),
        "-infinity" => Ok(Moment::Infinite { negative: true }),
        "epoch" => Ok(Moment::Finite { days: 0, time: 0, zone: Some(Zone::default()) }),
        _ => {
            let fields = Fields::read(text, env, false)?;
            let time = fields.time_of_day()?.unwrap_or(0);
            Ok(Moment::Finite { days: fields.days()?, time, zone: fields.zone })
        }
    }
}

/// What the general reader has found so far.
#[derive(Default)]
struct Fields {
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    /// A day that was given whole, as `today` is.
    day_number: Option<i64>,
    time: Option<i64>,
    zone: Option<Zone>,
    afternoon: Option<bool>,
    before_christ: Option<bool>,
    has_short_year: bool,
    has_month_name: bool,
}

fn set<T>(field: &mut Option<T>, value: T) -> Result<(), Fault> {
    field.replace(value).map_or(Ok(()), |_| Err(Fault::Syntax))
}

fn find_name(names: &[&str], word: &str) -> Option<i64> {
    let is_short = word.len() == 3 || ["sept", "tues", "weds", "thur", "thurs"].contains(&word);
    let matches =
        |name: &&str| name.eq_ignore_ascii_case(word) || is_short && name[..3].eq_ignore_ascii_case(&word[..3]);
    names.iter().position(matches).map(|index| index as i64 + 1)
}

fn is_keyword(word: &str) -> bool {
    matches!(word, "t" | "j") || find_name(&MONTH_NAMES, word).is_some()
}

impl Fields {
    fn read(text: &str, env: &Env, wants_time: bool) -> Result<Self, Fault> {
        let text = text.to_ascii_lowercase();
        let mut fields = Self::default();
        let mut previous = None;
        for token in tokenize(&text, is_keyword)? {
            let expects_time = wants_time || previous == Some(Token::Word("t")) || fields.has_date();
            match token {
                Token::Number(number) if previous == Some(Token::Word("j")) => {
                    set(&mut fields.day_number, FIRST_DAY + integer(number)?)?;
                }
                Token::Number(number) if expects_time => fields.compact_time(number)?,
                Token::Number(number) => fields.number(number)?,
                Token::Compound(compound) => fields.compound(compound)?,
                Token::Time(time) => fields.set_time(clock_fields(time, false)?)?,
                Token::Signed(negative, offset) => fields.offset(negative, offset)?,
                Token::Word(word) => fields.word(word, env)?,
            }
            previous = Some(token);
        }
        if wants_time && fields.has_date() {
            fields.days()?;
        }
        Ok(fields)
    }

    fn has_date(&self) -> bool {
        let has_day = self.day_of_year.is_some() || self.month.is_some() && self.day.is_some();
        self.day_number.is_some() || self.year.is_some() && has_day
    }

    fn set_time(&mut self, (hour, minute, micros): (i64, i64, i64)) -> Result<(), Fault> {
        let time = hour.min(25) * HOUR + minute * MINUTE + micros;
        if time > DAY || minute > 59 || micros > 61 * SECOND {
            return Err(Fault::Field);
        }
        set(&mut self.time, time)
    }

    /// `hhmm` or `hhmmss[.f]`.
    fn compact_time(&mut self, number: &str) -> Result<(), Fault> {
        let (digits, fraction) = split_fraction(number)?;
        let value = match digits.len() {
            4 => integer(digits)? * 100,
            6 => integer(digits)?,
            _ => return Err(Fault::Syntax),
        };
        self.set_time((value / 10_000, value / 100 % 100, value % 100 * SECOND + fraction_micros(fraction)))
    }

    fn number(&mut self, number: &str) -> Result<(), Fault> {
        if number.contains('.') {
            return self.compound(number);
        }
        if number.len() >= 6 && (self.year, self.month, self.day) == (None, None, None) {
            let (year, month_and_day) = number.split_at(number.len() - 4);
            self.set_year(year)?;
            let value = integer(month_and_day)?;
            (self.month, self.day) = (Some(value / 100), Some(value % 100));
            return Ok(());
        }
        self.date_part(number)
    }

    fn set_year(&mut self, digits: &str) -> Result<(), Fault> {
        self.has_short_year = digits.len() <= 2;
        set(&mut self.year, integer(digits)?)
    }

    /// Decides from its length and from what came before whether a number is the year, the month or the day.
    fn date_part(&mut self, digits: &str) -> Result<(), Fault> {
        let value = integer(digits)?;
        match (self.year, self.month, self.day) {
            (Some(_), None, None) if digits.len() == 3 && (1..=366).contains(&value) => {
                set(&mut self.day_of_year, value)
            }
            (None, None, None) if digits.len() > 2 => self.set_year(digits),
            (None, Some(_), None) if digits.len() > 2 && self.has_month_name => self.set_year(digits),
            (_, None, _) => set(&mut self.month, value),
            (_, Some(_), None) => set(&mut self.day, value),
            (_, Some(_), Some(_)) => self.set_year(digits),
        }
    }

    fn month_name(&mut self, month: i64) -> Result<(), Fault> {
        if !self.has_month_name && self.day.is_none() {
            // In `8 January`, the number was taken for the month.
            self.day = self.month.take();
        }
        self.has_month_name = true;
        set(&mut self.month, month)
    }

    fn compound(&mut self, compound: &str) -> Result<(), Fault> {
        let parts = || compound.split(['-', '/', '.']).filter(|part| !part.is_empty());
        let is_word = |part: &&str| part.starts_with(|c: char| c.is_ascii_alphabetic());
        if self.month.is_some() && self.day.is_some()
            || self.time.is_some() && compound.contains('/') && is_word(&compound)
        {
            if is_word(&compound) {
                return set(&mut self.zone, Zone::parse_argument(compound).map_err(Fault::Other)?);
            }
            let (time, offset) = compound.split_once('-').ok_or(Fault::Syntax)?;
            return self.compact_time(time).and_then(|()| self.offset(true, offset));
        }
        for word in parts().filter(is_word) {
            self.month_name(find_name(&MONTH_NAMES, word).ok_or(Fault::Syntax)?)?;
        }
        parts().filter(|part| !is_word(part)).try_for_each(|digits| self.date_part(digits))?;
        if self.has_date() { Ok(()) } else { Err(Fault::Syntax) }
    }

    fn offset(&mut self, negative: bool, text: &str) -> Result<(), Fault> {
        let mut parts = [0; 3];
        for (index, part) in text.split(':').enumerate() {
            *parts.get_mut(index).ok_or(Fault::Syntax)? = integer(part)?;
        }
        if text.len() > 2 && !text.contains(':') {
            parts = [parts[0] / 100, parts[0] % 100, 0];
        }
        set(&mut self.zone, offset_zone(negative, parts).ok_or(Fault::Offset)?)
    }

    fn word(&mut self, word: &str, env: &Env) -> Result<(), Fault> {
        let now = || to_local(env.now, &env.zone).map_err(Fault::Other);
        match word {
            "t" | "j" | "at" | "on" => Ok(()),
            "am" | "pm" => set(&mut self.afternoon, word == "pm"),
            "ad" | "bc" => set(&mut self.before_christ, word == "bc"),
            "allballs" => set(&mut self.time, 0),
            "yesterday" => set(&mut self.day_number, now()?.div_euclid(DAY) - 1),
            "today" => set(&mut self.day_number, now()?.div_euclid(DAY)),
            "tomorrow" => set(&mut self.day_number, now()?.div_euclid(DAY) + 1),
            "now" => {
                set(&mut self.day_number, now()?.div_euclid(DAY))?;
                set(&mut self.time, now()?.rem_euclid(DAY))?;
                set(&mut self.zone, Zone::fixed(env.zone.offset_at(env.now)))
            }
            _ if find_name(&DAY_NAMES, word).is_some() => Ok(()),
            _ => match find_name(&MONTH_NAMES, word) {
                Some(month) => self.month_name(month),
                None => set(&mut self.zone, Zone::parse_argument(word).map_err(|_| Fault::Syntax)?),
            },
        }
    }

    fn time_of_day(&self) -> Result<Option<i64>, Fault> {
        match (self.time, self.afternoon) {
            (Some(time), Some(_)) if time >= 13 * HOUR => Err(Fault::Field),
            (Some(time), Some(afternoon)) => Ok(Some(time % (12 * HOUR) + i64::from(afternoon) * 12 * HOUR)),
            (time, _) => Ok(time),
        }
    }

    fn days(&self) -> Result<i64, Fault> {
        let year = match (self.day_number, self.year) {
            (Some(days), None) if self.month.is_none() => return Ok(days),
            (None, Some(year)) if self.has_date() => year,
            _ => return Err(Fault::Syntax),
        };
        let year = match year {
            1..=0x7fff_ffff if self.before_christ == Some(true) => 1 - year,
            0..70 if self.has_short_year => year + 2000,
            70..100 if self.has_short_year => year + 1900,
            1..=0x7fff_ffff => year,
            _ => return Err(Fault::Field),
        };
        match (self.month, self.day, self.day_of_year) {
            (None, None, Some(day)) => Ok(days_from_civil(year, 1, day)),
            (Some(month @ 1..=12), Some(day @ 1..=31), None) => {
                Some(Civil { year, month, day }).filter(|civil| civil.is_valid()).map(Civil::days).ok_or(Fault::Field)
            }
            (_, _, None) => Err(Fault::MonthOrDay),
            _ => Err(Fault::Syntax),
        }
    }
}
