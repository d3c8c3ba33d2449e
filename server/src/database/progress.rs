//! How far the statements that catch up with existing rows have come, for `millrace.backfills`.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_connectors::machine_clock;
use millrace_incremental::Changes;
use millrace_planner::catalog::Definition;
use millrace_scalar::{Datum, SqlResult};
use parking_lot::Mutex;

use super::{Database, Snapshot};

#[derive(Clone, Default)]
pub struct Backfills(Arc<Mutex<BTreeMap<u64, Entry>>>);

struct Entry {
    relation: Option<String>,
    kind: String,
    started_at: i64,
    rows_done: u64,
    rows_total: u64,
}

/// Keeps one backfill listed.
pub struct Progress {
    backfills: Backfills,
    number: u64,
}

impl Backfills {
    /// A subscription's query has no definition.
    pub fn begin(&self, definition: Option<&Definition>, rows_total: u64) -> Progress {
        let relation = definition.map(|definition| definition.name.to_string());
        let kind = definition.map_or_else(|| "subscription".to_owned(), |it| it.kind.object_type().to_string());
        let mut entries = self.0.lock();
        let number = entries.last_key_value().map_or(0, |(last, _)| last + 1);
        entries.insert(number, Entry { relation, kind, started_at: machine_clock(), rows_done: 0, rows_total });
        Progress { backfills: self.clone(), number }
    }
}

impl Progress {
    pub fn advance<'a>(&self, batches: impl IntoIterator<Item = &'a Changes>) {
        let rows: u64 = batches.into_iter().flat_map(Changes::weights).map(|weight| weight.unsigned_abs()).sum();
        self.backfills.0.lock().entry(self.number).and_modify(|entry| entry.rows_done += rows);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.backfills.0.lock().remove(&self.number);
    }
}

pub fn rows(_: &Snapshot, database: &Database) -> SqlResult<Vec<Vec<Datum>>> {
    let row = |entry: &Entry| {
        vec![
            entry.relation.as_ref().map_or(Datum::Null, Datum::text),
            Datum::text(&entry.kind),
            Datum::Int(entry.started_at),
            Datum::Int(entry.rows_done.min(entry.rows_total) as i64),
            Datum::Int(entry.rows_total as i64),
        ]
    };
    Ok(database.backfills.0.lock().values().map(row).collect())
}
