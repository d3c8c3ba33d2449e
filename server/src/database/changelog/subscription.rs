//! A subscription reads history until it has caught up, and then its queue; when that overflows, history again.

use std::time::{Duration, Instant};

use millrace_batch::Batches;
use millrace_incremental::plan::{Changelog, Envelope, Pane, RelationId};
use millrace_incremental::{Changes, Epoch};
use millrace_planner::access::RoleId;
use millrace_planner::statement::{Subscribe, SubscribeTarget};
use millrace_scalar::{SqlError, SqlResult, SqlState, SqlType};
use millrace_storage::RowSet;

use super::envelope;
use super::feed::{Event, Queue};
use super::past::Epochs;
use crate::database::backfill::Lease;
use crate::database::catalog::maintained_plan;
use crate::database::context::PATIENCE;
use crate::database::rebuild::narrowed;
use crate::database::{Context, Database, Snapshot};

/// How much may wait in memory for a subscriber that has a history to fall back on.
const BACKLOG_BYTES: usize = 4 << 20;
/// The same for a subscriber to a query, which has none.
const QUERY_BACKLOG_BYTES: usize = 64 << 20;
/// Leaves room for delays within the promise of once a second.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(800);

enum Origin {
    Stored(RelationId),
    Query { _dataflow: Box<Lease> },
}

/// Dropping it ends it.
pub struct Subscription {
    database: Database,
    origin: Origin,
    /// The relation or the dataflow, and what its query names.
    watched: Vec<RelationId>,
    changelog: Changelog,
    types: Vec<SqlType>,
    /// Whether its upserts rely on a key of the view, which another query may lack.
    is_keyed: bool,
    /// The last epoch that has been taken up, and its rows that are still to be given.
    epoch: Epoch,
    unread: Batches,
    /// What comes before the queue, and the epoch that it reaches.
    past: Option<(Epochs, Epoch)>,
    queue: Queue,
    last_epoch: Epoch,
    /// When the next progress row is due, if they are wanted.
    progress_due: Option<Instant>,
    warned: bool,
    failure: Option<SqlError>,
}

impl Database {
    pub fn subscribe(&self, subscribe: &Subscribe, context: &Context) -> SqlResult<Subscription> {
        let last_epoch = subscribe.up_to.unwrap_or(Epoch::MAX);
        let open = |origin, watched, queue| Subscription {
            database: self.clone(),
            origin,
            watched,
            changelog: subscribe.changelog.clone(),
            types: subscribe.columns.iter().map(|column| column.ty.clone()).collect(),
            is_keyed: false,
            epoch: 0,
            unread: Box::new(std::iter::empty()),
            past: None,
            queue,
            last_epoch,
            progress_due: subscribe.progress.then(|| Instant::now() + PROGRESS_INTERVAL),
            warned: false,
            failure: None,
        };
        match &subscribe.target {
            &SubscribeTarget::Stored(id) => {
                let (queue, snapshot) = self.follow(id, context.role())?;
                let mut subscription = open(Origin::Stored(id), vec![id], queue);
                subscription.is_keyed = subscription.has_key(&snapshot) == Some(true);
                let start = subscribe.as_of.unwrap_or(snapshot.epoch.min(last_epoch));
                snapshot.check_reached(start)?;
                subscription.past = Some((self.epochs_after(&snapshot, id, start)?, snapshot.epoch));
                let contents =
                    if subscribe.snapshot { self.rows_at(&snapshot, id, start, context)? } else { RowSet::new([]) };
                subscription.take_up(start, &contents, context)?;
                Ok(subscription)
            }
            SubscribeTarget::Plan { plan, dependencies } => {
                let (feed, queue) = Queue::open(QUERY_BACKLOG_BYTES);
                let (lease, contents) = self.begin_backfill(plan, dependencies, None, context)?.run(context)?;
                let (id, with_snapshot) = (lease.id, subscribe.snapshot);
                let reader = context.role();
                self.ask_durably(move |coordinator| {
                    coordinator.subscribe_query(id, contents, feed, with_snapshot, reader)
                })?;
                let watched = dependencies.iter().copied().chain([id]).collect();
                let mut subscription = open(Origin::Query { _dataflow: Box::new(lease) }, watched, queue);
                match subscription.queue.events.try_recv() {
                    Ok(Event::Changes { epoch, .. }) if epoch > last_epoch => return Err(already_past(last_epoch)),
                    Ok(start) => subscription.handle(start, context)?,
                    Err(_) => {}
                }
                Ok(subscription)
            }
        }
    }

    /// A queue of all that comes after the snapshot.
    fn follow(&self, id: RelationId, reader: RoleId) -> SqlResult<(Queue, Snapshot)> {
        let (feed, queue) = Queue::open(BACKLOG_BYTES);
        Ok((queue, self.ask_durably(move |coordinator| coordinator.subscribe(id, feed, reader))?))
    }
}

impl Subscription {
    /// The next rows of the changelog, or `None` at the timeout or at its end.
    pub fn next(&mut self, timeout: Option<Duration>, context: &Context) -> SqlResult<Option<Changes>> {
        let until = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            context.interrupt.check()?;
            if let Some(error) = &self.failure {
                return Err(error.clone());
            }
            if let Some(rows) = self.unread.next() {
                return rows.map(Some);
            }
            if self.has_ended() {
                return Ok(None);
            }
            let outcome = match self.past.take() {
                Some(past) => self.read_past(past, context),
                None => {
                    // Read before the queue, so that an empty queue proves this epoch complete.
                    let delivered = self.database.published.delivered().max(self.epoch);
                    let is_due = self.progress_due.is_some_and(|due| Instant::now() >= due);
                    if (is_due || delivered >= self.last_epoch) && self.queue.events.is_empty() {
                        self.pass(delivered);
                        continue;
                    }
                    // Nothing is sent for an epoch without changes, and the last may be one.
                    let poll = (self.last_epoch != Epoch::MAX).then(|| Instant::now() + PATIENCE);
                    let wake = until.into_iter().chain(self.progress_due).chain(poll).min();
                    match context.interrupt.wait(&self.queue.events, wake)? {
                        Some(event) => self.handle(event, context),
                        None if wake == until => return Ok(None),
                        None => Ok(()),
                    }
                }
            };
            self.failure = outcome.err();
        }
    }

    /// After `next` has given nothing: whether that was the end which `UP TO` asks for.
    pub fn has_ended(&self) -> bool {
        self.epoch >= self.last_epoch
    }

    fn read_past(&mut self, (mut epochs, reached): (Epochs, Epoch), context: &Context) -> SqlResult<()> {
        match epochs.next().transpose()? {
            Some((epoch, changes)) => {
                self.past = Some((epochs, reached));
                return self.take_up(epoch, &changes, context);
            }
            None if reached > self.epoch => self.pass(reached),
            None => {}
        }
        Ok(())
    }

    fn handle(&mut self, event: Event, context: &Context) -> SqlResult<()> {
        match (event, &self.origin) {
            (Event::Changes { epoch, changes, bytes }, _) => {
                self.queue.release(bytes);
                self.take_up(epoch, &changes, context)
            }
            (Event::Overflow, &Origin::Stored(id)) => {
                let snapshot;
                (self.queue, snapshot) = self.database.follow(id, context.role())?;
                self.past = Some((self.database.epochs_after(&snapshot, id, self.epoch)?, snapshot.epoch));
                Ok(())
            }
            (Event::Overflow, Origin::Query { .. }) => {
                let waiting = format!("More than {} MB of changes were waiting.", QUERY_BACKLOG_BYTES >> 20);
                Err(SqlError::new(SqlState::SnapshotTooOld, "the subscriber has fallen too far behind")
                    .detail(waiting)
                    .hint("Subscribe to a materialized view of the query, which keeps its history on disk."))
            }
            (Event::End(error), _) => Err(error),
        }
    }

    fn take_up(&mut self, epoch: Epoch, changes: &RowSet, context: &Context) -> SqlResult<()> {
        let snapshot = self.database.snapshot();
        if self.is_keyed && self.has_key(&snapshot) == Some(false) {
            let message = "the view has been replaced, and the key of the upserts no longer tells its rows apart";
            return Err(SqlError::new(SqlState::ObjectNotInPrerequisiteState, message));
        }
        // A failure ends the queue in its turn, after the changes that came before it.
        if snapshot.check_failures(&self.watched).is_ok() {
            let warnings = snapshot.check_readable(&self.watched, context.role())?;
            if !std::mem::replace(&mut self.warned, !warnings.is_empty()) {
                warnings.into_iter().for_each(|warning| context.notify(warning));
            }
        }
        self.pass(epoch);
        if epoch <= self.last_epoch && !changes.is_empty() {
            if !changes.types().starts_with(&self.types) {
                return Err(SqlError::new(SqlState::ObjectNotInPrerequisiteState, "the view has other columns now"));
            }
            // Columns may have been added since it began.
            let width = self.types.len() + usize::from(self.changelog.pane != Pane::Absent);
            let rows = envelope::wrap(&self.changelog, epoch, &narrowed(changes, width.min(changes.types().len())))?;
            self.unread = Box::new(rows.chain(std::mem::replace(&mut self.unread, Box::new(std::iter::empty()))));
        }
        Ok(())
    }

    /// `None` unless it takes upserts from a materialized view.
    fn has_key(&self, snapshot: &Snapshot) -> Option<bool> {
        let (Origin::Stored(id), Envelope::Upsert { key }) = (&self.origin, &self.changelog.envelope) else {
            return None;
        };
        let keys = &maintained_plan(snapshot.catalog.get(*id)?)?.result().facts.unique_keys;
        Some(keys.iter().any(|unique| unique.iter().all(|column| key.contains(column))))
    }

    /// Moves to an epoch, and leaves only its progress row to be read.
    fn pass(&mut self, epoch: Epoch) {
        self.epoch = epoch.min(self.last_epoch);
        self.progress_due = self.progress_due.map(|_| Instant::now() + PROGRESS_INTERVAL);
        let progress = self.progress_due.map(|_| Ok(envelope::progress(&self.changelog, self.epoch, &self.types)));
        self.unread = Box::new(progress.into_iter());
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.queue.close();
        self.database.tell(|coordinator| coordinator.prune_feeds());
    }
}

fn already_past(epoch: Epoch) -> SqlError {
    SqlError::new(SqlState::SnapshotTooOld, format!("epoch {epoch} has passed, and a query keeps no history"))
        .hint("Subscribe to a materialized view of the query.")
}
