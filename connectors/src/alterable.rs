//! Which options may change under a source or a sink that has begun.

use std::collections::BTreeMap;

use millrace_scalar::{SqlError, SqlResult};

/// These say how to reach the peer, or when to read and write. All others say what is read or written.
const ALTERABLE: &[&str] = &[
    "access_key_id",
    "brokers",
    "commit_interval",
    "credentials",
    "endpoint",
    "password",
    "poll_interval",
    "region",
    "roll_interval",
    "roll_size",
    "rows_per_second",
    "secret_access_key",
    "session_token",
    "transactions",
    "url",
];
const ALTERABLE_PREFIXES: [&str; 2] = ["properties.", "schema_registry"];

/// `role` is source or sink.
pub fn check_alterable(role: &str, old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) -> SqlResult<()> {
    let is_alterable =
        |name: &str| ALTERABLE.contains(&name) || ALTERABLE_PREFIXES.iter().any(|it| name.starts_with(it));
    let Some(name) = old.keys().chain(new.keys()).find(|name| old.get(*name) != new.get(*name) && !is_alterable(name))
    else {
        return Ok(());
    };
    Err(SqlError::unsupported(format!("cannot change option \"{name}\" of a {role} that is in use"))
        .detail("What has been read or written so far follows it.")
        .hint(format!("Create another {role} with the new value.")))
}
