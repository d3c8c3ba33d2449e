//! What `ALTER` and `COMMENT ON` ask of the catalog.

use std::sync::Arc;

use millrace_incremental::plan::RelationId;
use serde::{Deserialize, Serialize};

use crate::catalog::{Definition, Relation};

#[derive(Clone, Debug)]
pub struct Alter {
    /// The command tag, such as `ALTER TABLE`.
    pub tag: String,
    pub change: Alteration,
    /// One for each column that `IF NOT EXISTS` skipped.
    pub notices: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Alteration {
    /// The relation keeps its id, and so its rows, its history and its dependants.
    Relation {
        old: Arc<Relation>,
        new: Box<Definition>,
        aspect: Aspect,
    },
    RenameSchema {
        old: String,
        new: String,
    },
    /// No text removes the comment.
    Comment {
        subject: Commented,
        text: Option<String>,
    },
}

/// What sets a relation's new definition apart from its old one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aspect {
    /// Its name, its schema or the name of a column.
    Names,
    /// More columns, at the end.
    Columns,
    /// The options of a source or a sink.
    Options,
}

/// What a comment is on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Commented {
    /// A relation, or one of its columns by position.
    Relation(RelationId, Option<usize>),
    Schema(String),
}
