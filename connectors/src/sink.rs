//! Where a sink's changes go.

use std::collections::BTreeMap;

use millrace_scalar::{SqlError, SqlResult};

use crate::options::{Options, invalid_value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sink {
    /// Computes every column and discards it.
    Blackhole,
}

impl Sink {
    /// Validates the options of `CREATE SINK`.
    pub fn new(options: &BTreeMap<String, String>) -> SqlResult<Self> {
        let options = Options(options);
        if options.connector("sink", &["blackhole", "file"])? == "file" {
            return Err(SqlError::unsupported("the file connector is not supported for a sink"));
        }
        options.allow_only(&["connector", "envelope"])?;
        match options.get("envelope") {
            None | Some("retract") => Ok(Self::Blackhole),
            Some(envelope @ ("append" | "upsert" | "debezium")) => {
                Err(SqlError::unsupported(format!("the {envelope} envelope is not supported for a sink")))
            }
            Some(other) => Err(invalid_value("envelope", other)),
        }
    }
}
