//! The spellings of dates and times that a literal does not have, or would get wrong.

use std::borrow::Cow;

use millrace_scalar::{Datum, Env, SqlError, SqlResult, SqlState, SqlType, text};

use super::spelling::Spelling;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

impl DateOrder {
    pub const NAMES: &[(&str, Self)] = &[("dmy", Self::Dmy), ("mdy", Self::Mdy), ("ymd", Self::Ymd)];
}

/// How a number counts time: in steps of so many nanoseconds, from so many steps before 1970.
#[derive(Clone, Copy, Debug)]
pub(super) struct EpochUnit {
    nanos: i128,
    origin: i128,
}

impl EpochUnit {
    pub const NAMES: &[(&str, Self)] = &[
        ("seconds", Self::of(1_000_000_000)),
        ("milliseconds", Self::of(1_000_000)),
        ("microseconds", Self::of(1000)),
        ("nanoseconds", Self::of(1)),
        ("spreadsheet", Self { nanos: DAY_NANOS, origin: 25_569 }),
    ];

    const fn of(nanos: i128) -> Self {
        Self { nanos, origin: 0 }
    }

    /// The unit in which a count falls between 1980 and 2100. No two units have such a count in common.
    fn fitting(count: i128) -> Option<Self> {
        let units = Self::NAMES.iter().map(|named| named.1).filter(|unit| unit.origin == 0);
        units.into_iter().find(|unit| (3652..47_482).contains(&(count * unit.nanos / DAY_NANOS)))
    }
}

const DAY_NANOS: i128 = 86_400_000_000_000;

/// Browsers and spreadsheets put one before AM or PM.
const NO_BREAK_SPACES: [char; 2] = ['\u{a0}', '\u{202f}'];

/// Their value would depend on when a record is read.
const RELATIVE_WORDS: [&str; 4] = ["now", "today", "tomorrow", "yesterday"];

fn starts_as_iso(value: &str) -> bool {
    matches!(value.as_bytes(), [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b'-', _, _, b'-', ..])
}

pub(super) fn is_iso(value: &str) -> bool {
    starts_as_iso(value) && !value.contains(',')
}

pub(super) fn respell_moment<'a>(value: &'a str, ty: &SqlType, spelling: &Spelling) -> SqlResult<Cow<'a, str>> {
    if value.contains(NO_BREAK_SPACES) {
        return respell_moment(&value.replace(NO_BREAK_SPACES, " "), ty, spelling).map(|it| it.into_owned().into());
    }
    // Logs write 10:00:00,123.
    let has_comma = |part: &[u8]| matches!(part, [b':', _, b'0'..=b'9', b',', b'0'..=b'9']);
    if let Some(at) = value.as_bytes().windows(5).position(has_comma) {
        let with_point = format!("{}.{}", &value[..at + 3], &value[at + 4..]);
        return respell_date(&with_point, ty, spelling).map(|literal| literal.into_owned().into());
    }
    respell_date(value, ty, spelling)
}

fn respell_date<'a>(value: &'a str, ty: &SqlType, spelling: &Spelling) -> SqlResult<Cow<'a, str>> {
    if starts_as_iso(value) {
        return Ok(value.into());
    }
    let (whole, fraction) = value.split_once('.').unwrap_or((value, "0"));
    if is_digits(whole.strip_prefix('-').unwrap_or(whole)) && is_digits(fraction) {
        return from_number(value, whole, fraction, ty, spelling.epoch_unit).map(Cow::Owned);
    }
    let is_relative = |word: &str| RELATIVE_WORDS.iter().any(|relative| relative.eq_ignore_ascii_case(word));
    if value.split(|next: char| !next.is_ascii_alphabetic()).any(is_relative) {
        return Err(unclear(format!("\"{value}\" depends on the day on which it is read")));
    }
    // A weekday or a time may come before the date.
    let mut start = 0;
    for word in value.split_inclusive([' ', ',']) {
        let end = start + word.find(|next: char| !next.is_ascii_digit() && !"/-.".contains(next)).unwrap_or(word.len());
        if let Some(date) = numeric_date(&value[start..end], spelling.date_order)? {
            return Ok(format!("{}{date}{}", &value[..start], &value[end..]).into());
        }
        start += word.len();
    }
    // Web servers write [10/Oct/2024:13:55:36 -0700].
    Ok(match value.trim_matches(['[', ']']).split_once(':') {
        Some((date, time)) if date.len() == 11 && date.matches('/').count() == 2 && !date.contains(' ') => {
            format!("{date} {time}").into()
        }
        _ => value.into(),
    })
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// `YYYY-MM-DD` for three numbers that do not start with a whole year.
fn numeric_date(date: &str, order: Option<DateOrder>) -> SqlResult<Option<String>> {
    let Some(mark) = date.chars().find(|next| !next.is_ascii_digit()) else { return Ok(None) };
    let parts: Vec<&str> = date.strip_suffix('.').unwrap_or(date).split(mark).collect();
    let [first, second, third] = parts[..] else { return Ok(None) };
    let number = |part: &str, max_len| part.parse::<u32>().ok().filter(|_| is_digits(part) && part.len() <= max_len);
    let (Some(a), Some(b), Some(c)) = (number(first, 2), number(second, 2), number(third, 4)) else { return Ok(None) };
    let has_whole_year = third.len() > 2;
    let order = match order.filter(|order| *order != DateOrder::Ymd || !has_whole_year) {
        Some(order) => order,
        // Nobody who writes dots puts the month first.
        None if has_whole_year && (a > 12 || a == b || mark == '.' && b <= 12) => DateOrder::Dmy,
        None if b > 12 && (has_whole_year || a <= 12) => DateOrder::Mdy,
        None => {
            let orders = if has_whole_year { "'dmy' or 'mdy'" } else { "'dmy', 'mdy' or 'ymd'" };
            return Err(unclear(format!("the date \"{date}\" is ambiguous; set date_order to {orders}")));
        }
    };
    let (year, month, day) = match order {
        DateOrder::Dmy => (c, b, a),
        DateOrder::Mdy => (c, a, b),
        DateOrder::Ymd => (a, b, c),
    };
    let century = match year {
        _ if has_whole_year => 0,
        ..70 => 2000,
        _ => 1900,
    };
    Ok(Some(format!("{:04}-{month:02}-{day:02}", century + year)))
}

/// A count since some origin, or the digits of a date and a time with nothing between them.
fn from_number(value: &str, whole: &str, fraction: &str, ty: &SqlType, unit: Option<EpochUnit>) -> SqlResult<String> {
    if unit.is_none() && matches!(whole.len(), 8 | 12 | 14) && matches!(&whole[..2], "19" | "20") {
        let (date, time) = value.split_at(8);
        return Ok(format!("{date} {time}"));
    }
    let out_of_range = || SqlError::new(SqlState::DatetimeFieldOverflow, format!("{ty} out of range: \"{value}\""));
    let count = i128::from(whole.parse::<i64>().map_err(|_| out_of_range())?);
    let unit = unit.or_else(|| EpochUnit::fitting(count)).ok_or_else(|| {
        let units = "'seconds', 'milliseconds', 'microseconds', 'nanoseconds' or 'spreadsheet'";
        unclear(format!("the number {value} is not a time of a clear unit; set epoch_unit to {units}"))
    })?;
    let fraction = &fraction[..fraction.len().min(18)];
    let part = fraction.parse::<i128>().unwrap_or(0) * unit.nanos / 10i128.pow(fraction.len() as u32);
    let nanos = (count - unit.origin) * unit.nanos + if whole.starts_with('-') { -part } else { part };
    // A fraction of a day is a float, which is good to the millisecond.
    let step = if unit.origin == 0 { 1000 } else { 1_000_000 };
    let micros = (nanos + step / 2).div_euclid(step) * (step / 1000);
    let micros = i64::try_from(micros).ok().filter(|micros| chrono::DateTime::from_timestamp_micros(*micros).is_some());
    let moment = Datum::Int(micros.filter(|micros| *micros > i64::MIN / 50).ok_or_else(out_of_range)?);
    // A spreadsheet's number is a local time.
    let written_as = if unit.origin == 0 { SqlType::TimestampTz(None) } else { SqlType::Timestamp(None) };
    text::format_datum(&moment, &written_as, &Env::default()).ok_or_else(out_of_range)
}

fn unclear(message: String) -> SqlError {
    SqlError::new(SqlState::InvalidDatetimeFormat, message)
}
