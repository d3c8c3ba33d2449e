//! What the thread that talks to PostgreSQL shares with the source's reader.

use std::collections::VecDeque;

use millrace_incremental::source::Waker;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::shape::Shape;
use super::wire::{Cell, Lsn, Tuple};

/// A transaction is held in memory until it commits, and is then one record of the log.
const MAX_TRANSACTION_BYTES: usize = 2 << 30;

/// Tuples hold the source's fields, in order.
pub(super) enum Change {
    Insert(Tuple),
    Update { old: Option<Tuple>, new: Tuple },
    Delete(Tuple),
    Truncate,
}

/// An upstream transaction, or a part of the first copy.
#[derive(Default)]
pub(super) struct Transaction {
    pub changes: Vec<Change>,
    /// About how much memory they take.
    pub bytes: usize,
    /// Zero for each part of the copy but the last.
    pub end: Lsn,
    pub committed_at: Option<i64>,
}

impl Transaction {
    pub fn push(&mut self, change: Change) -> SqlResult<()> {
        let cells = match &change {
            Change::Insert(tuple) | Change::Delete(tuple) => [&tuple[..], &[]],
            Change::Update { old, new } => [old.as_deref().unwrap_or_default(), new],
            Change::Truncate => [&[][..]; 2],
        };
        let size = |cell: &Cell| size_of::<Cell>() + if let Cell::Text(text) = cell { text.len() } else { 0 };
        self.bytes += size_of::<Change>() + cells.into_iter().flatten().map(size).sum::<usize>();
        self.changes.push(change);
        if self.bytes <= MAX_TRANSACTION_BYTES {
            return Ok(());
        }
        let message = format!("an upstream transaction is past the limit of {} GB", MAX_TRANSACTION_BYTES >> 30);
        Err(SqlError::new(SqlState::ProgramLimitExceeded, message))
    }
}

pub(super) struct Feed {
    pub state: Mutex<State>,
    /// Tells the thread that the reader has changed the state.
    pub nudge: Notify,
    /// Tells the coordinator that the thread has.
    pub waker: Waker,
}

#[derive(Default)]
pub(super) struct State {
    pub queue: VecDeque<Transaction>,
    pub queued_bytes: usize,
    /// Every transaction that ends here or earlier is in the queue, or has left it. Zero until the copy is whole.
    pub received: Lsn,
    /// The last position that Millrace's log is known to hold.
    pub durable: Lsn,
    pub shape: Shape,
    /// Marks are numbered from 1.
    pub last_mark: u64,
    /// A mark, and a position that is past all that had committed when it and the earlier ones were made.
    pub marked: VecDeque<(u64, Lsn)>,
    pub retrying: Option<SqlError>,
    pub failure: Option<SqlError>,
}

impl State {
    pub fn enqueue(&mut self, transaction: Transaction) {
        self.received = self.received.max(transaction.end);
        if !transaction.changes.is_empty() {
            self.queued_bytes += transaction.bytes;
            self.queue.push_back(transaction);
        }
    }
}

impl Feed {
    pub fn tell_reader(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        (self.waker)();
    }

    pub fn tell_thread<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.nudge.notify_one();
        result
    }
}
