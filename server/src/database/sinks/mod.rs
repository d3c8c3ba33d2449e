//! Sinks that write somewhere.
//!
//! Such a sink has a history, as a stored relation does, but one that ends where its target begins: it keeps
//! the epochs that are not committed yet. A thread for each sink reads it from published snapshots. So a slow,
//! paused or failing target holds up no write and no checkpoint, and costs disk rather than memory.

mod records;
mod worker;

use std::collections::BTreeMap;

use crossbeam_channel::bounded;
use millrace_connectors::Sink;
use millrace_incremental::plan::{HistoryLimits, RelationId};
use millrace_incremental::{Delivery, Epoch};
use millrace_planner::catalog::{Definition, Kind};
use millrace_scalar::{SqlError, SqlResult};
use parking_lot::Mutex;
pub(super) use records::layout;
use worker::{Command, Worker};

use super::catalog::concurrently_dropped;
use super::{Context, Database};

/// A sink's history expires only by being committed.
pub(super) const BACKLOG_LIMITS: HistoryLimits = HistoryLimits { micros: i64::MAX, bytes: u64::MAX };

/// Whether this is a sink with a target.
pub(super) fn has_backlog(definition: &Definition) -> bool {
    matches!(&definition.kind, Kind::Sink(sink) if !matches!(Sink::new(&sink.options), Ok(Sink::Blackhole)))
}

/// What becomes of the changes of a materialized view or a sink.
pub(super) fn delivery(definition: &Definition) -> Delivery {
    let is_blackhole = matches!(definition.kind, Kind::Sink(_)) && !has_backlog(definition);
    if is_blackhole { Delivery::Discard } else { Delivery::Collect }
}

#[derive(Clone, Default)]
pub(super) struct Progress {
    /// The last epoch with changes that the target is known to hold.
    pub committed: Option<Epoch>,
    /// Why the last attempt failed, until one succeeds.
    pub error: Option<SqlError>,
    /// The same, but kept afterwards.
    pub last_error: Option<SqlError>,
    /// The records committed since the thread started.
    pub records: u64,
    /// When, by the machine's clock, the target was first seen to lack a change, until it has them all again.
    pub behind_since: Option<i64>,
}

#[derive(Default)]
pub(super) struct Sinks {
    /// Held while threads start and stop, so that a folder is free before the next sink wants it.
    adjusting: Mutex<()>,
    workers: Mutex<BTreeMap<RelationId, Worker>>,
}

impl Sinks {
    pub fn progress(&self, id: RelationId) -> Progress {
        self.workers.lock().get(&id).map(Worker::progress).unwrap_or_default()
    }

    /// Commits what each has written, and ends its thread.
    pub fn stop(&self) {
        let _adjusting = self.adjusting.lock();
        self.stop_unless(|_, _| false);
    }

    fn stop_unless(&self, is_kept: impl Fn(RelationId, &Worker) -> bool) {
        let stopping: Vec<_> = self.workers.lock().extract_if(.., |id, worker| !is_kept(*id, worker)).collect();
        stopping.into_iter().for_each(|(_, worker)| worker.stop());
    }
}

impl Database {
    /// Gives each sink with a target its thread, and ends those of sinks that are gone or altered.
    pub(super) fn adjust_sinks(&self) -> SqlResult<()> {
        let _adjusting = self.sinks.adjusting.lock();
        let snapshot = self.snapshot();
        self.sinks.stop_unless(|id, worker| snapshot.catalog.get(id).is_some_and(|sink| worker.serves(sink)));
        for relation in snapshot.catalog.relations().filter(|relation| has_backlog(relation)) {
            if !self.sinks.workers.lock().contains_key(&relation.id) {
                let worker = Worker::start(self.clone(), relation.clone())?;
                self.sinks.workers.lock().insert(relation.id, worker);
            }
        }
        Ok(())
    }

    /// Waits until the target, if the relation has one, holds every epoch that is published now.
    pub(super) fn flush_sink(&self, id: RelationId, context: &Context) -> SqlResult<()> {
        let snapshot = self.snapshot();
        if !has_backlog(snapshot.catalog.require(id)?) {
            return Ok(());
        }
        self.adjust_sinks()?;
        self.command_sink(id, Command::Flush, context)
    }

    /// Stops or restarts the reading of a source or the writing of a sink.
    pub fn set_paused(&self, id: RelationId, paused: bool, context: &Context) -> SqlResult<()> {
        self.ask_durably(move |coordinator| coordinator.set_paused(id, paused))?;
        if !has_backlog(self.snapshot().catalog.require(id)?) {
            return Ok(());
        }
        self.adjust_sinks()?;
        self.command_sink(id, Command::Review, context)
    }

    fn command_sink(&self, id: RelationId, command: fn(worker::Reply) -> Command, context: &Context) -> SqlResult<()> {
        let (reply, answer) = bounded(1);
        self.sinks.workers.lock().get(&id).ok_or_else(concurrently_dropped)?.send(command(reply));
        context.interrupt.wait(&answer, None)?.ok_or_else(concurrently_dropped)?
    }
}
