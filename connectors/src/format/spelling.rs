//! Values as people and spreadsheets write them.
//!
//! A value is respelled as a literal, and then read as one. Where it could mean two things, an option must say which.

use std::borrow::Cow;
use std::collections::BTreeMap;

use millrace_scalar::{Datum, Env, SqlError, SqlResult, SqlState, SqlType, text};

use super::dates::{DateOrder, EpochUnit, is_iso, respell_moment};
use crate::options::{Options, invalid_value};

/// What tools write for a missing value.
const NULL_MARKERS: [&str; 9] = ["NA", "N/A", "#N/A", "NULL", "None", "nil", "NaN", "\\N", "-"];

/// Between groups of digits, these never mean anything else.
const GROUP_MARKS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

#[derive(Clone, Copy, Debug, Default)]
pub struct Spelling {
    pub(super) date_order: Option<DateOrder>,
    pub(super) epoch_unit: Option<EpochUnit>,
    decimal_separator: Option<char>,
    /// Whether the input looks as if it came from a place where `1.234` is a whole number.
    doubts_points: bool,
}

impl Spelling {
    pub const OPTIONS: [&str; 3] = ["date_order", "decimal_separator", "epoch_unit"];

    pub fn new(options: &BTreeMap<String, String>) -> SqlResult<Self> {
        Ok(Self {
            date_order: choice(options, "date_order", DateOrder::NAMES)?,
            epoch_unit: choice(options, "epoch_unit", EpochUnit::NAMES)?,
            decimal_separator: choice(options, "decimal_separator", &[(".", '.'), (",", ',')])?,
            doubts_points: false,
        })
    }

    /// Spreadsheets separate fields with semicolons where the comma is the decimal separator.
    pub fn with_delimiter(self, delimiter: u8) -> Self {
        Self { doubts_points: delimiter == b';' && self.decimal_separator.is_none(), ..self }
    }

    /// Whether a value, if it is a valid literal, means what it would mean in SQL.
    #[inline]
    pub fn is_literal(&self, value: &str, ty: &SqlType) -> bool {
        match ty {
            SqlType::Date | SqlType::Timestamp(_) | SqlType::TimestampTz(_) => is_iso(value),
            SqlType::Float4 | SqlType::Float8 | SqlType::Numeric(_) => {
                !self.doubts_points && self.decimal_separator != Some(',')
            }
            _ => true,
        }
    }

    /// For numbers in JSON, which has one way to write them.
    pub(super) fn with_decimal_point(self) -> Self {
        Self { decimal_separator: Some('.'), doubts_points: false, ..self }
    }

    /// With some answer to each question that the options leave open.
    pub(crate) fn settled(self) -> Self {
        let date_order = self.date_order.or(Some(DateOrder::Dmy));
        Self { date_order, decimal_separator: self.decimal_separator.or(Some('.')), ..self }
    }

    pub fn parse(&self, value: &str, ty: &SqlType, env: &Env) -> SqlResult<Datum> {
        let trimmed = value.trim();
        let literal = match ty {
            SqlType::Int2 | SqlType::Int4 | SqlType::Int8 if trimmed.parse::<i64>().is_ok() => trimmed.into(),
            SqlType::Int2 | SqlType::Int4 | SqlType::Int8 => whole_number(&self.respell_number(trimmed)?, env).into(),
            SqlType::Float4 | SqlType::Float8 | SqlType::Numeric(_) => self.respell_number(trimmed)?,
            SqlType::Date | SqlType::Timestamp(_) | SqlType::TimestampTz(_) => respell_moment(trimmed, ty, self)?,
            _ => value.into(),
        };
        text::parse(&literal, ty, env).map_err(|mut error| {
            error.message = error.message.replace(&format!("\"{literal}\""), &format!("\"{value}\""));
            error
        })
    }

    fn respell_number<'a>(&self, value: &'a str) -> SqlResult<Cow<'a, str>> {
        // Accountants write (12) or 12- for -12.
        let bracketed = || value.strip_prefix('(')?.strip_suffix(')');
        let (sign, digits) = match value.strip_prefix(['-', '−']).or(value.strip_suffix('-')).or_else(bracketed) {
            Some(digits) => ("-", digits),
            None => ("", value.strip_prefix('+').unwrap_or(value)),
        };
        let (mantissa, exponent) = digits.split_at(digits.find(['e', 'E']).unwrap_or(digits.len()));
        let is_part = |next: char| next.is_ascii_digit() || matches!(next, '.' | ',') || GROUP_MARKS.contains(&next);
        if !mantissa.chars().all(is_part) {
            return Ok(value.into());
        }
        let plain = |separator| Some(format!("{sign}{}{exponent}", without_groups(mantissa, separator)?));
        let number = match (self.decimal_separator, plain('.'), plain(',')) {
            (Some('.'), number, _) => number,
            (Some(_), Some(_), None) => {
                let message = format!("\"{value}\" is not a number under decimal_separator ','");
                return Err(SqlError::new(SqlState::InvalidTextRepresentation, message));
            }
            (Some(_), _, number) => number,
            (None, Some(point), Some(comma)) if point != comma && (self.doubts_points || mantissa.contains(',')) => {
                let message = format!("\"{value}\" could be {point} or {comma}; set decimal_separator to '.' or ','");
                return Err(SqlError::new(SqlState::InvalidTextRepresentation, message));
            }
            (None, point, comma) => point.or(comma),
        };
        Ok(number.map_or(value.into(), Cow::Owned))
    }
}

/// `12` from `12.0` or `1.2e1`, which is how tools that hold every number as a float write integers.
fn whole_number(number: &str, env: &Env) -> String {
    let ty = SqlType::Numeric(None);
    let plain = text::parse(number, &ty, env).ok().and_then(|value| text::format_datum(&value, &ty, env));
    plain.unwrap_or_else(|| number.to_owned())
}

/// The digits with a point for `separator`, if all their other marks are one that sets thousands apart.
fn without_groups(digits: &str, separator: char) -> Option<String> {
    let is_number = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let (whole, fraction) = digits.split_once(separator).map_or((digits, None), |(whole, rest)| (whole, Some(rest)));
    let mut plain = whole.to_owned();
    if let Some(mark) = whole.chars().find(|next| !next.is_ascii_digit()) {
        let groups: Vec<&str> = whole.split(mark).collect();
        let [first, middle @ .., last] = &groups[..] else { return None };
        // India writes 12,34,567.
        let is_even = |len| first.len() <= len && middle.iter().all(|group| group.len() == len);
        if !first.starts_with(|digit| digit != '0') || last.len() != 3 || !(is_even(3) || mark == ',' && is_even(2)) {
            return None;
        }
        plain = groups.concat();
    }
    let is_valid = is_number(&plain) && fraction.is_none_or(is_number);
    is_valid.then(|| fraction.map_or_else(|| plain.clone(), |fraction| format!("{plain}.{fraction}")))
}

/// The option that would make a value NULL, if it looks as if it stood for none.
pub fn null_advice(value: &str) -> Option<String> {
    let is_marker = NULL_MARKERS.iter().any(|marker| marker.eq_ignore_ascii_case(value.trim()));
    is_marker.then(|| format!("if it stands for no value, set null to '{value}'"))
}

fn choice<T: Copy>(options: &BTreeMap<String, String>, name: &str, choices: &[(&str, T)]) -> SqlResult<Option<T>> {
    let find = |value: &str| {
        let found = choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(value)).map(|choice| choice.1);
        let names: Vec<&str> = choices.iter().map(|choice| choice.0).collect();
        found.ok_or_else(|| invalid_value(name, value).hint(format!("It takes '{}'.", names.join("' or '"))))
    };
    Options(options).get(name).map(find).transpose()
}
