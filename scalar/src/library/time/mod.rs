//! Functions and operators over dates, times and intervals.

mod clock;
mod extract;
mod from_char;
mod make;
mod operators;
mod template;
mod to_char;
mod truncate;

use super::invalid_parameter;
use crate::registry::Registry;
use crate::{SqlError, SqlType};

pub fn register(registry: &mut Registry) {
    clock::register(registry);
    extract::register(registry);
    from_char::register(registry);
    make::register(registry);
    operators::register(registry);
    to_char::register(registry);
    truncate::register(registry);
}

fn unknown_unit(name: &str, ty: &SqlType) -> SqlError {
    invalid_parameter(format!("unit \"{}\" not recognized for type {ty}", name.to_lowercase()))
}

fn unsupported_unit(name: &str, ty: &SqlType) -> SqlError {
    SqlError::unsupported(format!("unit \"{}\" not supported for type {ty}", name.to_lowercase()))
}
