//! Reading options, each of which must be taken by someone.

use std::collections::BTreeMap;

use millrace_scalar::{Datum, Env, SqlError, SqlResult, SqlState, SqlType, text};

use super::{error, unsupported};
use crate::catalog::Options;
use crate::syntax::ast::{Setting, SettingValue};
use crate::syntax::{position, syntax_error};

pub struct Settings<'a>(BTreeMap<String, &'a Setting>);

impl<'a> Settings<'a> {
    pub fn new(written: &'a [Setting]) -> SqlResult<Self> {
        let mut settings = BTreeMap::new();
        for setting @ Setting { name, .. } in written {
            if settings.insert(name.value.to_lowercase(), setting).is_some() {
                return Err(
                    syntax_error(format!("option \"{}\" specified more than once", name.value)).at(position(name))
                );
            }
        }
        Ok(Self(settings))
    }

    pub fn take(&mut self, name: &str) -> Option<&'a Setting> {
        self.0.remove(name)
    }

    /// `expected` completes the hint "It takes …".
    pub fn parsed<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&'a str) -> Option<T>,
    ) -> SqlResult<Option<T>> {
        let Some(setting) = self.take(name) else { return Ok(None) };
        let value = if let SettingValue::Text(text) = &setting.value { parse(text) } else { None };
        value.map(Some).ok_or_else(|| invalid_value(setting).hint(format!("It takes {expected}.")))
    }

    pub fn text(&mut self, name: &str) -> SqlResult<Option<&'a str>> {
        self.parsed(name, "a string", Some)
    }

    pub fn flag(&mut self, name: &str) -> SqlResult<Option<bool>> {
        self.parsed(name, "true or false", parse_flag)
    }

    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> SqlResult<Option<T>> {
        let expected: Vec<_> = choices.iter().map(|(word, _)| format!("'{word}'")).collect();
        let find =
            |text: &str| choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, value)| *value);
        self.parsed(name, &expected.join(" or "), find)
    }

    /// In microseconds, and not negative.
    pub fn duration(&mut self, name: &str) -> SqlResult<Option<i64>> {
        self.parsed(name, "a duration, such as '5 seconds'", |written| {
            match text::parse(written, &SqlType::Interval, &Env::default()) {
                Ok(Datum::Interval(interval)) => i64::try_from(interval.span()).ok().filter(|micros| *micros >= 0),
                _ => None,
            }
        })
    }

    pub fn refuse(&mut self, names: &[&str]) -> SqlResult<()> {
        let Some(Setting { name, .. }) = names.iter().find_map(|name| self.take(name)) else { return Ok(()) };
        Err(unsupported(&format!("option \"{}\"", name.value)).at(position(name)))
    }

    /// The options that are left, for a connector to check.
    pub fn rest(self) -> SqlResult<Options> {
        let text = |(name, setting): (String, &Setting)| match &setting.value {
            SettingValue::Text(text) => Ok((name, text.clone())),
            _ => Err(invalid_value(setting)),
        };
        self.0.into_iter().map(text).collect()
    }

    pub fn finish(self) -> SqlResult<()> {
        let Some((name, setting)) = self.0.first_key_value() else { return Ok(()) };
        Err(error(SqlState::InvalidParameterValue, format!("unrecognized option \"{name}\""))
            .at(position(&setting.name)))
    }
}

pub(super) fn parse_flag(written: &str) -> Option<bool> {
    text::parse(written, &SqlType::Bool, &Env::default()).ok().map(|value| value == Datum::Bool(true))
}

pub(super) fn invalid_value(Setting { name, .. }: &Setting) -> SqlError {
    error(SqlState::InvalidParameterValue, format!("invalid value for option \"{}\"", name.value)).at(position(name))
}
