//! Changelogs. Each subscriber has a queue of its own, so a slow one holds up nobody.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Int64Array, new_null_array};
use crossbeam_channel::{Receiver, Sender, unbounded};
use millrace_incremental::plan::RelationId;
use millrace_incremental::{Changes, Delivery, Epoch};
use millrace_planner::statement::{Subscribe, SubscribeTarget};
use millrace_scalar::{SqlError, SqlResult, SqlState, SqlType};
use millrace_storage::{RowSet, Sign};

use super::backfill::Lease;
use super::{Context, Database};

/// How far a subscriber may fall behind. One epoch always fits, however large.
const BACKLOG_BYTES: usize = 64 << 20;
/// What a queued epoch costs besides its rows.
const EVENT_BYTES: usize = 256;
/// Leaves room for delays within the promise of once a second.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(800);

struct Event {
    epoch: Epoch,
    changes: RowSet,
    bytes: usize,
}

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    closed: AtomicBool,
}

/// The end of a subscription's queue that the coordinator holds.
#[derive(Clone)]
pub(super) struct Feed {
    events: Sender<SqlResult<Event>>,
    backlog: Arc<Backlog>,
}

impl Feed {
    /// The contents at the start are shared with the relation, so they do not count as backlog.
    pub fn start(&self, epoch: Epoch, changes: RowSet) {
        self.send(Ok(Event { epoch, changes, bytes: 0 }));
    }

    pub fn deliver(feeds: &[Self], epoch: Epoch, changes: &RowSet) {
        let bytes = EVENT_BYTES + changes.measure_bytes();
        for feed in feeds {
            if feed.backlog.bytes.fetch_add(bytes, Ordering::Relaxed) > BACKLOG_BYTES {
                let error = SqlError::new(SqlState::SnapshotTooOld, "the subscriber has fallen too far behind")
                    .detail(format!("More than {} MB of changes were waiting at epoch {epoch}.", BACKLOG_BYTES >> 20))
                    .hint("Subscribe again with a snapshot, and read faster.");
                feed.end(error);
            }
            feed.send(Ok(Event { epoch, changes: changes.clone(), bytes }));
        }
    }

    /// The subscriber gets the error after the changes that are queued.
    pub fn end(&self, error: SqlError) {
        self.send(Err(error));
        self.backlog.closed.store(true, Ordering::Relaxed);
    }

    pub fn is_closed(&self) -> bool {
        self.backlog.closed.load(Ordering::Relaxed)
    }

    fn send(&self, event: SqlResult<Event>) {
        if !self.is_closed() {
            let _ = self.events.send(event);
        }
    }
}

/// Dropping it ends it.
pub struct Subscription {
    database: Database,
    events: Receiver<SqlResult<Event>>,
    backlog: Arc<Backlog>,
    /// The relation or the dataflow, and what its query names.
    watched: Vec<RelationId>,
    types: Vec<SqlType>,
    /// The epoch that is being read, and the rest of its changes.
    epoch: Epoch,
    unread: Box<dyn Iterator<Item = Changes> + Send>,
    wants_progress: bool,
    progress_due: Instant,
    warned: bool,
    ended: Option<SqlError>,
    _dataflow: Option<Lease>,
}

impl Database {
    pub fn subscribe(&self, subscribe: &Subscribe, context: &Context) -> SqlResult<Subscription> {
        let (sender, events) = unbounded();
        let feed = Feed { events: sender, backlog: Arc::default() };
        let (backlog, with_snapshot) = (feed.backlog.clone(), subscribe.snapshot);
        let (watched, dataflow) = match &subscribe.target {
            &SubscribeTarget::Stored(id) => {
                self.ask_durably(move |coordinator| coordinator.subscribe(id, feed, with_snapshot))?;
                (vec![id], None)
            }
            SubscribeTarget::Plan { plan, dependencies } => {
                let (lease, contents) = self.backfill(plan, dependencies, Delivery::Collect, context)?;
                let id = lease.id;
                self.ask_durably(move |coordinator| coordinator.subscribe_query(id, contents, feed, with_snapshot))?;
                (dependencies.iter().copied().chain([id]).collect(), Some(lease))
            }
        };
        Ok(Subscription {
            database: self.clone(),
            events,
            backlog,
            watched,
            types: subscribe.columns.iter().map(|column| column.ty.clone()).collect(),
            epoch: 0,
            unread: Box::new(std::iter::empty()),
            wants_progress: subscribe.progress,
            progress_due: Instant::now() + PROGRESS_INTERVAL,
            warned: false,
            ended: None,
            _dataflow: dataflow,
        })
    }
}

impl Subscription {
    /// The next rows of the changelog, with `_epoch` and `_diff` first, or `None` if the timeout comes before any.
    pub fn next(&mut self, timeout: Option<Duration>, context: &Context) -> SqlResult<Option<Changes>> {
        let until = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            context.interrupt.check()?;
            if let Some(error) = &self.ended {
                return Err(error.clone());
            }
            if let Some(changes) = self.unread.next() {
                return Ok(Some(self.envelope(&changes)));
            }
            // Read before the queue, so that an empty queue proves this epoch complete.
            let delivered = self.database.published.delivered();
            if self.wants_progress && Instant::now() >= self.progress_due && self.events.is_empty() {
                self.epoch = self.epoch.max(delivered);
                self.progress_due = Instant::now() + PROGRESS_INTERVAL;
                return Ok(Some(self.envelope(&self.progress_row())));
            }
            let wake = until.into_iter().chain(self.wants_progress.then_some(self.progress_due)).min();
            match context.interrupt.wait(&self.events, wake)? {
                Some(event) => self.ended = event.and_then(|event| self.begin(event, context)).err(),
                None if wake == until => return Ok(None),
                None => {}
            }
        }
    }

    fn begin(&mut self, Event { epoch, changes, bytes }: Event, context: &Context) -> SqlResult<()> {
        self.backlog.bytes.fetch_sub(bytes, Ordering::Relaxed);
        let snapshot = self.database.snapshot();
        // A failure ends the queue in its turn, after the changes that came before it.
        if snapshot.check_failures(&self.watched).is_ok() {
            let warnings = snapshot.check_readable(&self.watched)?;
            if !std::mem::replace(&mut self.warned, !warnings.is_empty()) {
                warnings.into_iter().for_each(|warning| context.notify(warning));
            }
        }
        let progress = self.wants_progress.then(|| self.progress_row());
        self.unread = Box::new(changes.batches(Sign::Negative).chain(changes.batches(Sign::Positive)).chain(progress));
        self.epoch = epoch;
        self.progress_due = Instant::now() + PROGRESS_INTERVAL;
        Ok(())
    }

    fn progress_row(&self) -> Changes {
        Changes::new(self.types.iter().map(|ty| new_null_array(&ty.arrow_type(), 1)).collect(), vec![0])
    }

    fn envelope(&self, changes: &Changes) -> Changes {
        let epochs: ArrayRef = Arc::new(Int64Array::from_value(self.epoch as i64, changes.len()));
        let diffs: ArrayRef = Arc::new(Int64Array::from(changes.weights().to_vec()));
        Changes::inserts([epochs, diffs].into_iter().chain(changes.columns().iter().cloned()).collect(), changes.len())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.backlog.closed.store(true, Ordering::Relaxed);
        self.database.tell(|coordinator| coordinator.prune_feeds());
    }
}
