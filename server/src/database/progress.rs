//! How far the statements that catch up with existing rows have come, for `millrace.backfills` and a terminal.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use millrace_connectors::machine_clock;
use millrace_incremental::Changes;
use millrace_planner::catalog::Definition;
use millrace_scalar::{Datum, SqlResult};
use parking_lot::Mutex;

use super::{Database, Snapshot};

#[derive(Clone, Default)]
pub struct Backfills {
    entries: Arc<Mutex<BTreeMap<u64, Entry>>>,
    /// By all backfills so far, and by one-off queries over sources.
    rows_read: Arc<AtomicU64>,
}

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
        let mut entries = self.entries.lock();
        let number = entries.last_key_value().map_or(0, |(last, _)| last + 1);
        entries.insert(number, Entry { relation, kind, started_at: machine_clock(), rows_done: 0, rows_total });
        Progress { backfills: self.clone(), number }
    }

    pub fn count(&self, rows: u64) {
        self.rows_read.fetch_add(rows, Ordering::Relaxed);
    }
}

impl Database {
    /// A measure of the work done: the rows that sources, backfills and queries over sources have read.
    pub fn rows_read(&self) -> u64 {
        let live: u64 = self.snapshot().sources.values().map(|source| source.rows_read).sum();
        live + self.backfills.rows_read.load(Ordering::Relaxed)
    }
}

impl Progress {
    pub fn advance<'a>(&self, batches: impl IntoIterator<Item = &'a Changes>) {
        let rows: u64 = batches.into_iter().flat_map(Changes::weights).map(|weight| weight.unsigned_abs()).sum();
        self.backfills.count(rows);
        self.backfills.entries.lock().entry(self.number).and_modify(|entry| entry.rows_done += rows);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.backfills.entries.lock().remove(&self.number);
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
    Ok(database.backfills.entries.lock().values().map(row).collect())
}
