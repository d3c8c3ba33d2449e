//! Integers, floats and `numeric`: their text, operators and functions.

mod decimal;
mod float;
mod integer;
mod numeric;
mod real;
#[cfg(test)]
mod tests;
pub(crate) mod text;

pub use decimal::Number;
pub(crate) use decimal::{Rounding, narrow, widen};
pub(crate) use float::check_range;
pub(crate) use integer::Integer;
pub(crate) use numeric::map_numbers;

use crate::registry::Registry;
use crate::{SqlError, SqlState, SqlType};

pub(crate) fn register(registry: &mut Registry) {
    integer::register(registry);
    float::register(registry);
    numeric::register(registry);
}

#[cold]
pub(crate) fn out_of_range(ty: &SqlType) -> SqlError {
    SqlError::new(SqlState::NumericValueOutOfRange, format!("{ty} out of range"))
}

#[cold]
pub(crate) fn division_by_zero() -> SqlError {
    SqlError::new(SqlState::DivisionByZero, "division by zero")
}

/// The arguments that are outside a function's domain, for floats and `numeric` alike.
#[derive(Clone, Copy)]
enum Undefined {
    NegativeRoot,
    LogarithmOfZero,
    NegativeLogarithm,
    ZeroToNegativePower,
    ComplexPower,
    NoBuckets,
    EqualBounds,
}

impl From<Undefined> for SqlError {
    fn from(undefined: Undefined) -> Self {
        use SqlState::{InvalidArgumentForLogarithm, InvalidArgumentForPower, InvalidArgumentForWidthBucket};
        let (state, message) = match undefined {
            Undefined::NegativeRoot => (InvalidArgumentForPower, "cannot take square root of a negative number"),
            Undefined::LogarithmOfZero => (InvalidArgumentForLogarithm, "cannot take logarithm of zero"),
            Undefined::NegativeLogarithm => (InvalidArgumentForLogarithm, "cannot take logarithm of a negative number"),
            Undefined::ZeroToNegativePower => (InvalidArgumentForPower, "zero raised to a negative power is undefined"),
            Undefined::ComplexPower => {
                (InvalidArgumentForPower, "a negative number raised to a non-integer power yields a complex result")
            }
            Undefined::NoBuckets => (InvalidArgumentForWidthBucket, "count must be greater than zero"),
            Undefined::EqualBounds => (InvalidArgumentForWidthBucket, "lower bound cannot equal upper bound"),
        };
        SqlError::new(state, message)
    }
}
