//! `json` and `jsonb`, which are both held as valid text: as it was given, and in canonical form.

mod parse;
pub(crate) mod walk;
mod write;

pub(crate) use parse::unquote;
pub use parse::{MAX_DEPTH, canonical, validate, write_string};
pub use write::{RowWriter, write_key, write_value};

use crate::{SqlError, SqlResult, SqlState, SqlType};

/// The name that `json_typeof` gives to a value without leading space.
pub(crate) fn type_name(value: &str) -> &'static str {
    match value.as_bytes().first() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}

/// The text to parse when a `jsonb` is cast to a boolean or a number. JSON's null gives NULL.
pub fn scalar_text<'a>(jsonb: &'a str, target: &SqlType) -> SqlResult<Option<&'a str>> {
    match (type_name(jsonb), *target == SqlType::Bool) {
        ("null", _) => Ok(None),
        ("boolean", true) | ("number", false) => Ok(Some(jsonb)),
        (kind, _) => {
            let kind = if kind == "number" { "numeric" } else { kind };
            Err(SqlError::new(SqlState::InvalidParameterValue, format!("cannot cast jsonb {kind} to type {target}")))
        }
    }
}
