//! `LIKE`, `SIMILAR TO` and regular expressions.

mod functions;
mod like;
mod matcher;
mod translate;

pub use functions::{match_lists, split_to_lists};
pub use matcher::{Flags, Matchers};

use crate::registry::Registry;
use crate::{SqlError, SqlResult, SqlState};

pub fn register(registry: &mut Registry) {
    functions::register(registry);
    like::register(registry);
}

/// The character of an `ESCAPE` clause, which may be empty.
fn escape_character(escape: &str) -> SqlResult<Option<char>> {
    if escape.chars().count() > 1 {
        let error = SqlError::new(SqlState::InvalidEscapeSequence, "invalid escape string");
        return Err(error.hint("Escape string must be empty or one character."));
    }
    Ok(escape.chars().next())
}

fn invalid_regex(reason: impl std::fmt::Display) -> SqlError {
    SqlError::new(SqlState::InvalidRegularExpression, format!("invalid regular expression: {reason}"))
}
