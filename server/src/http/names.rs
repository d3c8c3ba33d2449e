//! How a request names a relation or a dashboard: without quotes, and with what precedes the first dot as its schema.

use millrace_planner::catalog::Name;

pub(super) fn parse(written: &str) -> Name {
    let (schema, name) = written.split_once('.').unwrap_or(("public", written));
    Name::new(schema, name)
}

/// A name in `public` that has a dot is also found without its schema, which is how the system relations spell it.
pub(super) fn find<T>(written: &str, look_up: impl Fn(&Name) -> Option<T>) -> Option<T> {
    look_up(&parse(written)).or_else(|| look_up(&Name::new("public", written)))
}

/// The reverse of [`parse`].
pub(super) fn spell(name: &Name) -> String {
    if name.name.contains('.') { format!("{}.{}", name.schema, name.name) } else { name.to_string() }
}
