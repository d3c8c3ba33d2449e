//! The options of a `WITH` clause.

use std::collections::BTreeMap;

use millrace_scalar::{SqlError, SqlResult, SqlState};

#[derive(Clone, Copy)]
pub(crate) struct Options<'a>(pub &'a BTreeMap<String, String>);

impl<'a> Options<'a> {
    pub fn allow_only(self, known: &[&str]) -> SqlResult<()> {
        match self.0.keys().find(|name| !known.contains(&name.as_str())) {
            None => Ok(()),
            Some(name) => Err(invalid(format!("unrecognized option \"{name}\""))
                .hint(format!("Valid options here are: {}.", known.join(", ")))),
        }
    }

    pub fn get(self, name: &str) -> Option<&'a str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn require(self, name: &str, example: &str) -> SqlResult<&'a str> {
        self.get(name).ok_or_else(|| {
            invalid(format!("option \"{name}\" is required")).hint(format!("Add, for example, {name} = '{example}'."))
        })
    }

    pub fn flag(self, name: &str) -> SqlResult<Option<bool>> {
        let parse = |value: &str| match value.to_ascii_lowercase().as_str() {
            "true" | "on" | "yes" | "1" => Ok(true),
            "false" | "off" | "no" | "0" => Ok(false),
            _ => Err(invalid_value(name, value).hint("Use true or false.")),
        };
        self.get(name).map(parse).transpose()
    }

    /// Which of the connectors that are `built` for a `role` (source or sink) is named.
    pub fn connector(self, role: &str, built: &[&'static str]) -> SqlResult<&'static str> {
        let connector = self.require("connector", built[0])?.to_ascii_lowercase();
        built.iter().copied().find(|name| *name == connector).ok_or_else(|| {
            invalid(format!("unrecognized connector \"{connector}\" for a {role}"))
                .hint(format!("A {role} can use connector = '{}'.", built.join("' or '")))
        })
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::InvalidParameterValue, message)
}

pub(crate) fn invalid_value(name: &str, value: &str) -> SqlError {
    invalid(format!("invalid value for option \"{name}\": \"{value}\""))
}
