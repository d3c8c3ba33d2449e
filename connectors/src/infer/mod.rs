//! The columns of a source that declares none.

mod guess;
mod records;

use std::collections::BTreeMap;

use millrace_scalar::{Column, SqlError, SqlResult, SqlState};

pub(crate) use self::records::{Survey, named};
use crate::options::Options;
use crate::{FileAccess, file};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inferred {
    pub columns: Vec<Column>,
    /// The names of the primary key's columns, if the input has one.
    pub key: Vec<String>,
}

/// Asks the input. Options that it does not need are checked later, with the statement that lists the columns.
pub fn infer_columns(options: &BTreeMap<String, String>, access: &FileAccess) -> SqlResult<Inferred> {
    let options = Options(options);
    match options.require("connector", "file")?.to_ascii_lowercase().as_str() {
        "file" => Ok(Inferred { columns: file::infer_columns(options, access)?, key: Vec::new() }),
        "kafka" => Ok(Inferred { columns: crate::kafka::infer_columns(options, access)?, key: Vec::new() }),
        "generator" => {
            let columns = crate::generator::infer_columns(options.require("kind", "counter")?)?;
            Ok(Inferred { columns, key: Vec::new() })
        }
        "postgres" => crate::postgres::infer(options, access),
        connector => Err(cannot_infer(format!("the {connector} connector has no input to look at"))),
    }
}

pub(crate) fn cannot_infer(cause: impl std::fmt::Display) -> SqlError {
    SqlError::new(SqlState::InvalidTableDefinition, format!("cannot infer the source's columns: {cause}"))
        .hint("List the columns after the source's name.")
}
