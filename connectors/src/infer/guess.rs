//! The narrowest type that holds some values without changing them.

use millrace_scalar::{Env, SqlError, SqlType, Zone};
use serde_json::Value;

use crate::format::Spelling;

#[derive(Default)]
pub(super) struct Guess {
    /// `None` until there is a value.
    ty: Option<SqlType>,
    /// Why some value has the type only once an option says how to read it.
    doubt: Option<SqlError>,
}

impl Guess {
    pub fn finish(self) -> Result<SqlType, SqlError> {
        match (self.ty, self.doubt) {
            (None | Some(SqlType::Text), _) => Ok(SqlType::Text),
            (Some(SqlType::Array(element)), _) if *element == SqlType::Unknown => Ok(SqlType::Jsonb),
            (Some(ty), None) => Ok(ty),
            (Some(_), Some(doubt)) => Err(doubt),
        }
    }

    pub fn add_text(&mut self, value: &str, spelling: &Spelling) {
        if self.ty != Some(SqlType::Text) && !value.is_empty() {
            let is_bool = ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(value));
            let ty = is_bool.then_some(SqlType::Bool);
            let ty = ty.or_else(|| self.number(value, spelling)).or_else(|| self.moment(value, spelling));
            self.widen(ty.unwrap_or(SqlType::Text));
        }
    }

    pub fn add_json(&mut self, value: &Value, spelling: &Spelling) {
        if let Some(ty) = self.json_type(value, spelling) {
            self.widen(ty);
        }
    }

    fn widen(&mut self, ty: SqlType) {
        self.ty = Some(self.ty.take().into_iter().fold(ty, common_type));
    }

    fn json_type(&mut self, value: &Value, spelling: &Spelling) -> Option<SqlType> {
        Some(match value {
            Value::Null => return None,
            Value::Bool(_) => SqlType::Bool,
            Value::Number(number) => self.number(number.as_str(), &Spelling::default()).unwrap_or(SqlType::Text),
            Value::String(_) if self.ty == Some(SqlType::Text) => SqlType::Text,
            Value::String(text) => self.moment(text, spelling).unwrap_or(SqlType::Text),
            Value::Object(_) => SqlType::Jsonb,
            Value::Array(values) => {
                match values.iter().filter_map(|value| self.json_type(value, spelling)).reduce(common_type) {
                    Some(SqlType::Jsonb | SqlType::Array(_)) => SqlType::Jsonb,
                    element => element.unwrap_or(SqlType::Unknown).array_of(),
                }
            }
        })
    }

    fn number(&mut self, value: &str, spelling: &Spelling) -> Option<SqlType> {
        let digits = value.strip_prefix(['-', '−']).unwrap_or(value);
        // Codes such as 007, 0x1f and 555 123 are not numbers.
        if !matches!(digits.as_bytes(), [b'0'] | [b'0', b'.' | b',', ..] | [b'1'..=b'9' | b'.', ..])
            || digits.contains([' ', '_'])
        {
            return None;
        }
        let is_whole = digits.bytes().all(|byte| byte.is_ascii_digit());
        let types = if is_whole { &[SqlType::Int8, SqlType::Numeric(None)][..] } else { &[SqlType::Float8] };
        types.iter().find(|ty| self.fits(value, ty, spelling)).cloned()
    }

    fn moment(&mut self, value: &str, spelling: &Spelling) -> Option<SqlType> {
        // Versions such as 1.2.3 are not dates.
        let runs = || value.split(|next: char| !next.is_ascii_digit()).filter(|run| !run.is_empty());
        let has_year = runs().any(|run| run.len() == 4) && runs().count() > 1;
        let is_dated = has_year || value.matches('/').count() == 2;
        let is_short = runs().count() == 2 && !value.contains(char::is_alphabetic);
        if !is_dated || is_short || !self.fits(value, &SqlType::Timestamp(None), spelling) {
            return None;
        }
        let in_zone =
            |offset| spelling.settled().parse(value, &SqlType::TimestampTz(None), &Env::new(Zone::fixed(offset), 0));
        Some(match value.contains(':') {
            false => SqlType::Date,
            true if in_zone(0) == in_zone(3600) => SqlType::TimestampTz(None),
            true => SqlType::Timestamp(None),
        })
    }

    fn fits(&mut self, value: &str, ty: &SqlType, spelling: &Spelling) -> bool {
        let Err(error) = spelling.parse(value, ty, &Env::default()) else { return true };
        let is_ambiguous = spelling.settled().parse(value, ty, &Env::default()).is_ok();
        if is_ambiguous {
            self.doubt.get_or_insert(error);
        }
        is_ambiguous
    }
}

fn common_type(left: SqlType, right: SqlType) -> SqlType {
    let numbers = [SqlType::Int8, SqlType::Float8, SqlType::Numeric(None)];
    let moments = [SqlType::Date, SqlType::Timestamp(None), SqlType::TimestampTz(None)];
    for ladder in [numbers, moments] {
        let rung = |ty| ladder.iter().position(|step| step == ty);
        if let Some((left, right)) = rung(&left).zip(rung(&right)) {
            return ladder[left.max(right)].clone();
        }
    }
    match (left, right) {
        (left, right) if left == right => left,
        (SqlType::Unknown, other) | (other, SqlType::Unknown) => other,
        (SqlType::Array(left), SqlType::Array(right)) => common_type(*left, *right).array_of(),
        (SqlType::Jsonb | SqlType::Array(_), _) | (_, SqlType::Jsonb | SqlType::Array(_)) => SqlType::Jsonb,
        _ => SqlType::Text,
    }
}
