//! The functions and operators for everything but numbers.

pub(crate) mod arrays;
mod bytes;
mod domains;
pub(crate) mod json;
pub(crate) mod lists;
mod memo;
mod network;
pub(crate) mod pattern;
pub(crate) mod quantified;
#[cfg(test)]
mod tests;
pub(crate) mod text;
pub(crate) mod texts;
mod time;

use crate::registry::Registry;
use crate::{Datum, Expr, SqlError, SqlResult, SqlState};

/// The most bytes in a value that a function builds.
const MAX_VALUE_BYTES: usize = 256 << 20;

pub(crate) fn register(registry: &mut Registry) {
    crate::aggregate::sketch::register(registry);
    arrays::register(registry);
    bytes::register(registry);
    domains::register(registry);
    json::register(registry);
    network::register(registry);
    pattern::register(registry);
    quantified::register(registry);
    text::register(registry);
    time::register(registry);
}

fn literal_text(expr: &Expr) -> Option<&str> {
    match expr.as_literal()? {
        Datum::Text(text) => Some(text),
        _ => None,
    }
}

fn literal_int(expr: &Expr) -> Option<i64> {
    match expr.as_literal()? {
        Datum::Int(value) => Some(*value),
        _ => None,
    }
}

pub(crate) fn invalid_parameter(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::InvalidParameterValue, message)
}

#[inline]
fn check_size(bytes: usize) -> SqlResult<()> {
    if bytes > MAX_VALUE_BYTES {
        let error = SqlError::new(SqlState::ProgramLimitExceeded, "requested length too large");
        return Err(error.detail(format!("A value can have at most {MAX_VALUE_BYTES} bytes.")));
    }
    Ok(())
}
