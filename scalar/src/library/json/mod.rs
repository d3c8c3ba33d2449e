//! Functions and operators over `json` and `jsonb`.

mod build;
mod edit;
mod order;
mod query;

use arrow::array::{Array, AsArray};

pub(crate) use self::order::{JSONB_SORT_KEY, jsonb_sort_keys};
use crate::registry::{Elements, Registry};

pub fn register(registry: &mut Registry) {
    build::register(registry);
    edit::register(registry);
    order::register(registry);
    query::register(registry);
}

/// The elements of a `text[]`.
fn texts<'a>(array: &Elements<'a>) -> impl Iterator<Item = Option<&'a str>> + use<'a> {
    let values = array.values.as_string_view();
    array.range.clone().map(|index| values.is_valid(index).then(|| values.value(index)))
}
