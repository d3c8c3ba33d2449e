//! The queue from the coordinator to one subscriber. It is bounded, so a slow one holds up nobody.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crossbeam_channel::{Receiver, Sender, unbounded};
use millrace_incremental::Epoch;
use millrace_scalar::SqlError;
use millrace_storage::RowSet;

/// What a queued epoch costs besides its rows.
const EVENT_BYTES: usize = 256;

pub(super) enum Event {
    Changes {
        epoch: Epoch,
        changes: RowSet,
        bytes: usize,
    },
    /// The queue was full, so it has been closed.
    Overflow,
    End(SqlError),
}

struct Backlog {
    bytes: AtomicUsize,
    /// One epoch always fits, however large.
    limit_bytes: usize,
    closed: AtomicBool,
}

/// The coordinator's end.
#[derive(Clone)]
pub struct Feed {
    events: Sender<Event>,
    backlog: Arc<Backlog>,
}

/// The subscriber's end.
pub(super) struct Queue {
    pub events: Receiver<Event>,
    backlog: Arc<Backlog>,
}

impl Queue {
    pub fn open(limit_bytes: usize) -> (Feed, Self) {
        let (sender, events) = unbounded();
        let backlog = Arc::new(Backlog { bytes: 0.into(), limit_bytes, closed: false.into() });
        (Feed { events: sender, backlog: backlog.clone() }, Self { events, backlog })
    }

    pub fn release(&self, bytes: usize) {
        self.backlog.bytes.fetch_sub(bytes, Ordering::Relaxed);
    }

    pub fn close(&self) {
        self.backlog.closed.store(true, Ordering::Relaxed);
    }
}

impl Feed {
    /// The contents at the start do not count as backlog.
    pub fn start(&self, epoch: Epoch, changes: RowSet) {
        self.send(Event::Changes { epoch, changes, bytes: 0 });
    }

    pub fn deliver(feeds: &[Self], epoch: Epoch, changes: &RowSet) {
        let bytes = EVENT_BYTES + changes.measure_bytes();
        for feed in feeds {
            if feed.backlog.bytes.fetch_add(bytes, Ordering::Relaxed) > feed.backlog.limit_bytes {
                feed.close_with(Event::Overflow);
            }
            feed.send(Event::Changes { epoch, changes: changes.clone(), bytes });
        }
    }

    /// The subscriber gets the error after the changes that are queued.
    pub fn end(&self, error: SqlError) {
        self.close_with(Event::End(error));
    }

    pub fn is_closed(&self) -> bool {
        self.backlog.closed.load(Ordering::Relaxed)
    }

    fn close_with(&self, event: Event) {
        self.send(event);
        self.backlog.closed.store(true, Ordering::Relaxed);
    }

    fn send(&self, event: Event) {
        if !self.is_closed() {
            let _ = self.events.send(event);
        }
    }
}
