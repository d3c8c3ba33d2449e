//! A maintained query's changes, for a reader that follows many and waits for none.

use millrace_incremental::Epoch;
use millrace_incremental::plan::{Plan, RelationId};
use millrace_planner::access::RoleId;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use millrace_storage::RowSet;

use super::feed::{Event, Queue};
use crate::database::backfill::Lease;
use crate::database::{Context, Database};

const BACKLOG_BYTES: usize = 64 << 20;

/// Dropping it ends its dataflow.
pub struct Tap {
    database: Database,
    lease: Lease,
    queue: Queue,
    /// Taken from the queue before its epoch was asked for.
    early: Option<Event>,
}

impl Database {
    /// Returns when the query has caught up. Its first changes are its contents.
    pub(in crate::database) fn tap(
        &self,
        plan: &Plan,
        dependencies: &[RelationId],
        reader: RoleId,
        context: &Context,
    ) -> SqlResult<Tap> {
        let (feed, queue) = Queue::open(BACKLOG_BYTES);
        let (lease, contents) = self.begin_backfill(plan, dependencies, None, context)?.run(context)?;
        let id = lease.id;
        self.ask_durably(move |coordinator| coordinator.subscribe_query(id, contents, feed, true, reader))?;
        Ok(Tap { database: self.clone(), lease, queue, early: None })
    }
}

impl Tap {
    pub fn dataflow(&self) -> RelationId {
        self.lease.id
    }

    /// The next epoch that has changes, unless that is after `last`.
    pub fn next(&mut self, last: Epoch) -> SqlResult<Option<(Epoch, RowSet)>> {
        match self.early.take().or_else(|| self.queue.events.try_recv().ok()) {
            Some(Event::Changes { epoch, changes, bytes }) if epoch <= last => {
                self.queue.release(bytes);
                Ok(Some((epoch, changes)))
            }
            Some(Event::End(error)) => Err(error),
            Some(Event::Overflow) => {
                Err(SqlError::new(SqlState::SnapshotTooOld, "the query's rows come too fast to show")
                    .hint("Aggregate or filter them, or add ORDER BY and LIMIT."))
            }
            early => {
                self.early = early;
                Ok(None)
            }
        }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.queue.close();
        self.database.tell(|coordinator| coordinator.prune_feeds());
    }
}
