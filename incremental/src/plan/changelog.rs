//! The forms in which a relation's changes are shown as rows.

use millrace_scalar::{Column, SqlType};
use serde::{Deserialize, Serialize};

use crate::Epoch;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Changelog {
    pub envelope: Envelope,
    pub pane: Pane,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Envelope {
    /// Each row with its weight.
    #[default]
    Retract,
    /// The latest row of each key, or that the key is gone.
    Upsert { key: Vec<usize> },
    /// What was added to these columns. The others tell the groups apart.
    Delta { sums: Vec<usize> },
}

/// What becomes of the pane, which is a last column in the rows of a query with `EMIT`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Pane {
    #[default]
    Absent,
    /// Left out, so that rows which differ only in it cancel.
    Hidden,
    Shown,
}

impl Changelog {
    /// The changelog's columns, given the relation's without its pane.
    pub fn columns(&self, visible: &[Column]) -> Vec<Column> {
        let operation = match self.envelope {
            Envelope::Retract => Some(Column::new("_diff", SqlType::Int8)),
            Envelope::Upsert { .. } => Some(Column::new("_op", SqlType::Text)),
            Envelope::Delta { .. } => None,
        };
        let pane = (self.pane == Pane::Shown).then(|| Column::new("_pane", SqlType::Text));
        [Column::new("_epoch", SqlType::Int8)]
            .into_iter()
            .chain(operation)
            .chain(pane)
            .chain(visible.to_vec())
            .collect()
    }
}

/// Makes a one-off scan read a relation's changelog, with [`Changelog::columns`], in place of its rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ChangesRead {
    pub after: Epoch,
    pub changelog: Changelog,
}

/// A stored relation's changes are kept until either limit is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryLimits {
    pub micros: i64,
    pub bytes: u64,
}

impl Default for HistoryLimits {
    fn default() -> Self {
        Self { micros: 3_600_000_000, bytes: 1 << 30 }
    }
}
