//! Functions and operators over text. Positions and lengths count characters.

mod compose;
mod needle;
mod number_template;
mod parts;
mod transform;

pub use compose::{Printer, quote_identifier};
pub use number_template::ordinal_suffix;
pub use parts::{clamp_span, split_to_lists};

use crate::registry::Registry;

pub fn register(registry: &mut Registry) {
    compose::register(registry);
    number_template::register(registry);
    parts::register(registry);
    transform::register(registry);
}

#[inline]
pub fn char_count(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.chars().count() }
}

/// Where the first `count` characters end, or the whole text if it has fewer.
#[inline]
pub fn char_offset(text: &str, count: usize) -> usize {
    match text.as_bytes().get(..count) {
        None => text.len(),
        Some(prefix) if prefix.is_ascii() => count,
        Some(_) => text.char_indices().nth(count).map_or(text.len(), |(offset, _)| offset),
    }
}

/// One character for one, as in PostgreSQL: `ß` has no upper case.
pub fn to_lower(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

fn to_upper(character: char) -> char {
    let mut upper = character.to_uppercase();
    if upper.len() == 1 { upper.next().unwrap_or(character) } else { character }
}
