//! What a live reader shares with its two threads: one fetches messages, and one monitors the topic.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use millrace_incremental::Pool;
use millrace_incremental::source::Waker;
use millrace_scalar::SqlError;
use parking_lot::{Condvar, Mutex};

use super::KafkaSource;
use super::decode::{Parcel, Pending};
use crate::kafka::client::{Consumer, Offsets};

pub(super) struct Feed {
    pub source: Arc<KafkaSource>,
    pub consumer: Consumer,
    pub pool: Pool,
    pub waker: Waker,
    pub state: Mutex<State>,
    /// Signalled when the queue has shrunk, and when the monitor has something to do.
    pub has_room: Condvar,
    pub has_request: Condvar,
    pub is_stopped: AtomicBool,
}

#[derive(Default)]
pub(super) struct State {
    pub built: Arc<[bool]>,
    /// In the order in which they are to be delivered.
    pub queue: VecDeque<Piece>,
    pub queued_cost: usize,
    /// The offset at which each partition was assigned, and its end as last seen.
    pub starts: Offsets,
    pub ends: Offsets,
    /// Counts the reader's requests for the ends. Each answer has the number of the last request before it.
    pub asked: u64,
    pub answers: VecDeque<(u64, Offsets)>,
    /// The partitions that are to wait for one that is behind them in event time.
    pub ahead: BTreeSet<usize>,
    /// What is durable here and has not been committed to the group.
    pub uncommitted: Option<Offsets>,
    /// Whether the client has reported an error since the monitor last looked, and the last that is not of a connection.
    pub is_suspect: bool,
    pub refusal: Option<SqlError>,
    pub broker_trouble: Option<SqlError>,
    pub registry_trouble: Option<SqlError>,
    pub failure: Option<SqlError>,
}

/// A partition's next step.
pub(super) struct Piece {
    pub partition: usize,
    pub end: i64,
    /// Whether the partition had no more when this was fetched.
    pub is_last: bool,
    pub records: Option<(Parcel, Pending)>,
}

impl Feed {
    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }

    pub fn stop(&self) {
        let _state = self.state.lock();
        self.is_stopped.store(true, Ordering::Relaxed);
        self.has_room.notify_all();
        self.has_request.notify_all();
    }

    /// Changes what the monitor is to do.
    pub fn request<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut self.state.lock());
        self.has_request.notify_one();
        outcome
    }

    pub fn start_decoding(&self, parcel: &Parcel, built: &Arc<[bool]>) -> Pending {
        let waker = self.waker.clone();
        self.source.start_decoding(parcel, built, &self.pool, move || waker())
    }

    /// Waits for longer after each failure in a row.
    pub fn back_off(&self, failures: u32) {
        let pause = Duration::from_millis(100 << failures.min(6));
        self.has_room.wait_while_for(&mut self.state.lock(), |_| !self.is_stopped(), pause);
    }
}
