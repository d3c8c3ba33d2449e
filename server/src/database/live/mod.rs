//! Queries that pages show live. Viewers of equal queries share one dataflow, and one copy of its result.
//!
//! One thread, the pump, follows all of them and publishes frames: every result, as of one epoch. A viewer looks only
//! at the newest frame, so nothing queues up for a slow one. The thread runs for as long as anybody watches.

mod pump;
mod running;
mod sheet;

use std::sync::Arc;

use bytes::Bytes;
use crossbeam_channel::{Sender, unbounded};
use hashbrown::HashMap;
use millrace_incremental::Epoch;
use millrace_planner::Parameter;
use millrace_planner::access::RoleId;
use millrace_planner::dashboard::Body;
use millrace_scalar::SqlType::{self, Int4, Text};
use millrace_scalar::{Datum, SqlError, SqlResult, SqlState};
use parking_lot::Mutex;
use pump::Command;
use tokio::sync::watch;

use super::{Database, Snapshot};

/// Each is a dataflow, and a viewer can start one with every new value of an input.
const MAX_QUERIES: usize = 512;
const MAX_QUERIES_OF_ROLE: usize = MAX_QUERIES / 2;

#[derive(PartialEq)]
pub struct LiveQuery {
    /// Whose privileges it reads with.
    pub reader: RoleId,
    pub body: Body,
    pub arguments: Vec<Parameter>,
    pub row_limit: usize,
    /// Whether a result tells how it differs from the one before.
    pub marks_changes: bool,
}

/// A query's rows or its error, as JSON.
pub struct Shown {
    pub whole: Bytes,
    /// For a viewer without the reader's privileges. It quotes no row that has failed.
    pub discreet: Bytes,
    rows: usize,
    error: Option<SqlError>,
}

#[derive(Default)]
pub struct Frame {
    pub epoch: Epoch,
    /// Of a catalog that is at least as new as the epoch.
    pub catalog_version: u64,
    /// Of the queries that have caught up, or failed.
    results: HashMap<u64, Arc<Shown>>,
}

impl Frame {
    pub fn result(&self, share: &Share) -> Option<&Arc<Shown>> {
        self.results.get(&share.number)
    }
}

pub struct Hub {
    registry: Mutex<Registry>,
    commands: Sender<Command>,
    frames: watch::Receiver<Arc<Frame>>,
}

#[derive(Default)]
struct Registry {
    entries: Vec<Entry>,
    last_number: u64,
}

struct Entry {
    number: u64,
    query: Arc<LiveQuery>,
    /// The role of its first viewer.
    starter: RoleId,
    viewers: usize,
}

/// Keeps a query running.
pub struct Share {
    hub: Arc<Hub>,
    number: u64,
}

impl Database {
    pub fn hub(&self) -> SqlResult<Arc<Hub>> {
        let mut current = self.sessions.hub.lock();
        if let Some(hub) = current.upgrade() {
            return Ok(hub);
        }
        let ((commands, inbox), (publisher, frames)) = (unbounded(), watch::channel(Arc::default()));
        pump::start(self.clone(), inbox, commands.clone(), publisher)?;
        let hub = Arc::new(Hub { registry: Mutex::default(), commands, frames });
        *current = Arc::downgrade(&hub);
        Ok(hub)
    }
}

impl Hub {
    pub fn frames(&self) -> watch::Receiver<Arc<Frame>> {
        self.frames.clone()
    }

    /// Starts the query unless it runs already. One that has failed is tried again.
    pub fn join(self: &Arc<Self>, query: LiveQuery, viewer: RoleId) -> SqlResult<Share> {
        let mut registry = self.registry.lock();
        if let Some(entry) = registry.entries.iter_mut().find(|entry| *entry.query == query) {
            entry.viewers += 1;
            self.send(Command::Retry(entry.number));
            return Ok(Share { hub: self.clone(), number: entry.number });
        }
        let own = registry.entries.iter().filter(|entry| entry.starter == viewer).count();
        if registry.entries.len() >= MAX_QUERIES || own >= MAX_QUERIES_OF_ROLE {
            return Err(SqlError::new(SqlState::ProgramLimitExceeded, "too many different queries are live")
                .detail(format!("The limit is {MAX_QUERIES}, of which one role may start {MAX_QUERIES_OF_ROLE}."))
                .hint("Close some pages. They are listed in millrace.live_queries."));
        }
        registry.last_number += 1;
        let (number, query) = (registry.last_number, Arc::new(query));
        registry.entries.push(Entry { number, query: query.clone(), starter: viewer, viewers: 1 });
        self.send(Command::Add(number, query));
        Ok(Share { hub: self.clone(), number })
    }

    /// If the pump has failed, its frames have ended, and that ends every stream.
    fn send(&self, command: Command) {
        let _ = self.commands.send(command);
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        self.send(Command::Stop);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let entries = &mut self.hub.registry.lock().entries;
        let index = entries.iter().position(|entry| entry.number == self.number).expect("a share has its entry");
        entries[index].viewers -= 1;
        if entries[index].viewers == 0 {
            entries.remove(index);
            self.hub.send(Command::Remove(self.number));
        }
    }
}

pub(super) const COLUMNS: [(&str, SqlType); 5] =
    [("query", Text), ("role", Text), ("viewers", Int4), ("rows", Int4), ("error", Text)];

/// Of `millrace.live_queries`.
pub(super) fn rows(snapshot: &Snapshot, database: &Database) -> SqlResult<Vec<Vec<Datum>>> {
    let Some(hub) = database.sessions.hub.lock().upgrade() else { return Ok(Vec::new()) };
    let frame = hub.frames.borrow().clone();
    let row = |entry: &Entry| {
        let (shown, role) = (frame.results.get(&entry.number), snapshot.catalog.access.role(entry.query.reader));
        vec![
            Datum::text(&entry.query.body.statement.query),
            role.map_or(Datum::Null, |role| Datum::text(&role.name)),
            Datum::Int(entry.viewers as i64),
            shown.map_or(Datum::Null, |shown| Datum::Int(shown.rows as i64)),
            shown.and_then(|shown| shown.error.as_ref()).map_or(Datum::Null, |error| Datum::text(&error.message)),
        ]
    };
    let rows = hub.registry.lock().entries.iter().map(row).collect();
    Ok(rows)
}
