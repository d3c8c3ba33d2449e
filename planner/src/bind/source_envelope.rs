//! A source's primary key, and the envelope that says whether its records add rows or change them.

use millrace_scalar::{Column, SqlError, SqlResult, SqlState};

use super::table::{free_name, key_columns};
use super::{Located, error, unsupported};
use crate::catalog::{Key, Source};
use crate::syntax::ast::{Constraint, Elements, Rule};

pub(super) fn primary_key(source: &str, columns: &[Column], elements: &Elements) -> SqlResult<Option<Key>> {
    let mut found = None;
    for Constraint { name, rule, position } in &elements.constraints {
        let Rule::PrimaryKey(written) = rule else {
            return Err(unsupported("a unique or check constraint on a source").at(*position));
        };
        let key = key_columns(written, columns, source).located(|| *position)?;
        if key.iter().any(|&column| elements.columns[column].generated.is_some()) {
            return Err(unsupported("a generated column in the key of a source").at(*position));
        }
        let chosen = || free_name(&format!("{source}_pkey"), |_| false);
        let name = name.as_ref().map_or_else(chosen, |name| name.value.clone());
        if found.replace(Key { name, columns: key }).is_some() {
            let message = format!("multiple primary keys for source \"{source}\" are not allowed");
            return Err(error(SqlState::InvalidTableDefinition, message).at(*position));
        }
    }
    Ok(found)
}

/// Puts the envelope among the options, in lower case, wherever it is not `append` by default.
pub(super) fn settle_envelope(mut source: Source) -> SqlResult<Source> {
    let has_time = source.watermark.is_some() || source.proctime.is_some();
    let is_replica = source.options.get("connector").is_some_and(|name| name.eq_ignore_ascii_case("postgres"));
    let envelope = match source.options.get("envelope") {
        Some(written) => written.to_lowercase(),
        None if source.primary_key.is_some() => "upsert".to_owned(),
        None if is_replica && !has_time => "retract".to_owned(),
        None => return Ok(source),
    };
    let invalid = |message: &str| error(SqlState::InvalidTableDefinition, message);
    match envelope.as_str() {
        "append" if source.primary_key.is_some() => {
            return Err(invalid("a source with the append envelope cannot have a primary key")
                .hint("With the upsert envelope, a record replaces the earlier one with its key."));
        }
        "append" => {}
        "upsert" if source.primary_key.is_none() && !is_replica => {
            return Err(invalid("the upsert envelope needs a key").hint("Add a PRIMARY KEY to the source."));
        }
        "retract" | "upsert" | "debezium" if has_time => {
            return Err(SqlError::unsupported("a source with a watermark or a proctime() column is append-only")
                .detail("A primary key, or an envelope other than append, lets a record change an earlier row.")
                .hint("Leave out either the time or the key and the envelope."));
        }
        "retract" | "upsert" | "debezium" => {}
        other => {
            return Err(error(SqlState::InvalidParameterValue, format!("unknown envelope \"{other}\""))
                .hint("A source's envelopes are append, retract, upsert and debezium."));
        }
    }
    source.options.insert("envelope".to_owned(), envelope);
    Ok(source)
}
