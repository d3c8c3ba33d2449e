//! Hands whole upstream transactions to the coordinator.
//!
//! The log keeps one extent for the position and one for each column's upstream number and type.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use millrace_incremental::source::{
    Acknowledgement, Extent, Mark, Offset, Outlook, PartitionMark, Slice, SourceReader, Waker,
};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::Runtime;
use super::feed::{Feed, State, Transaction};
use super::replication::Replication;
use super::shape::{KnownColumn, Shape};
use super::source::PostgresSource;
use super::wire::{Lsn, TypeId};
use crate::sole_partition::SolePartition;

const POSITION: &str = "write-ahead log";
/// A slice ends with the transaction that takes it past this.
const SLICE_BYTES: usize = 8 << 20;
/// How often the position is logged, and so the slot advanced, while only other tables change.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct PostgresReader {
    source: Arc<PostgresSource>,
    feed: Arc<Feed>,
    /// Dropping the sender ends the thread.
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    log_name: Arc<str>,
    stop: Option<Lsn>,
    /// No transaction that ends here or earlier is left to return.
    passed: Lsn,
    /// What the slices so far have said, and when the last was returned.
    returned: (Lsn, Shape),
    returned_at: Instant,
    acknowledged: Lsn,
    reached_mark: u64,
    partition: SolePartition,
    outlook: Outlook,
}

impl PostgresReader {
    pub fn open(
        source: &Arc<PostgresSource>,
        history: &[Extent],
        watermark: Option<i64>,
        waker: Waker,
    ) -> SqlResult<Self> {
        let (start, shape) = resume(source, history);
        // `durable` waits for the first acknowledgement: the newest of these extents may not be synced yet.
        let state = State { received: start, shape: shape.clone(), ..State::default() };
        let feed = Arc::new(Feed { state: Mutex::new(state), nudge: Notify::new(), waker });
        let (replication, shared) = (Replication { source: source.clone(), feed: feed.clone() }, feed.clone());
        let (runtime, (stop, stopped)) = (Runtime::new()?, oneshot::channel());
        let work = async move {
            tokio::select! {
                () = replication.run() => {}
                _ = stopped => {}
            }
        };
        let thread = thread::Builder::new().name("postgres source".to_owned()).spawn(move || {
            if catch_unwind(AssertUnwindSafe(|| runtime.block_on(work))).is_err() {
                shared.tell_reader(|state| state.failure = Some(SqlError::internal("the replication has panicked")));
            }
        });
        let failed =
            |error| SqlError::new(SqlState::OutOfMemory, format!("could not start a source's thread: {error}"));
        Ok(Self {
            source: source.clone(),
            feed,
            thread: Some((stop, thread.map_err(failed)?)),
            log_name: source.address.login().into(),
            stop: None,
            passed: start,
            returned: (start, shape),
            returned_at: Instant::now(),
            acknowledged: Lsn(0),
            reached_mark: 0,
            partition: SolePartition::new(&source.schema, watermark),
            outlook: Outlook::default(),
        })
    }

    /// Takes the transactions of the next slice, and notes how things stand without them.
    fn take(&mut self) -> SqlResult<Vec<Transaction>> {
        let mut state = self.feed.state.lock();
        let limit = self.stop.take().unwrap_or_else(|| reach(&state));
        let count = state.queue.iter().take_while(|transaction| transaction.end <= limit).count();
        let taken: Vec<Transaction> = state.queue.drain(..count).collect();
        if let Some(failure) = state.failure.clone().filter(|_| taken.is_empty()) {
            return Err(failure);
        }
        state.queued_bytes -= taken.iter().map(|transaction| transaction.bytes).sum::<usize>();
        self.passed = self.passed.max(limit);
        while let Some((mark, _)) = state.marked.pop_front_if(|(_, position)| *position <= self.passed) {
            self.reached_mark = mark;
        }
        // Another reader of the log may hold this one back, and then be closed.
        let is_behind = state.received > self.returned.0;
        self.outlook = Outlook {
            has_backlog: !state.queue.is_empty() || self.passed == Lsn(0),
            written_at: state.queue.front().and_then(|transaction| transaction.committed_at),
            wait: is_behind.then_some(PROGRESS_INTERVAL),
            retrying: state.retrying.clone(),
            ..Outlook::default()
        };
        Ok(taken)
    }

    fn extents(&mut self) -> Vec<Extent> {
        let shape = self.feed.state.lock().shape.clone();
        let columns = self.source.schema.fields().zip(&shape.columns).filter(|_| shape != self.returned.1);
        let columns = columns.filter_map(|((position, _), known)| {
            let KnownColumn { number, ty } = (*known)?;
            let checksum = u64::from(ty.oid) << 32 | u64::from(ty.modifier as u32);
            Some(Extent { partition: column_partition(position), fingerprint: number, checksum, ..Extent::default() })
        });
        let position = Extent {
            partition: POSITION.to_owned(),
            end: Offset { bytes: self.passed.0, lines: 0 },
            fingerprint: shape.fingerprint,
            ..Extent::default()
        };
        let extents = columns.chain([position]).collect();
        (self.returned, self.returned_at) = ((self.passed, shape), Instant::now());
        extents
    }
}

impl SourceReader for PostgresReader {
    fn read(&mut self, clock: i64) -> SqlResult<Option<Slice>> {
        let (transactions, before) = (self.take()?, self.partition.watermark);
        let has_changes = !transactions.is_empty();
        let mut slice = Slice::default();
        if has_changes {
            self.feed.nudge.notify_one();
            slice = self.source.decode(transactions, &mut self.partition.watermark, clock)?;
        }
        // Rows that are on their way must not be made late.
        self.partition.settle(clock, has_changes || self.outlook.has_backlog || self.outlook.retrying.is_some());
        self.outlook.alarm = self.partition.alarm_after(clock);
        let is_overdue = self.returned.0 == Lsn(0) || self.returned_at.elapsed() >= PROGRESS_INTERVAL;
        if !has_changes && self.partition.watermark == before && !(self.passed > self.returned.0 && is_overdue) {
            return Ok(None);
        }
        Ok(Some(Slice { extents: self.extents(), ..slice }))
    }

    /// The rows are stored, so all columns are always wanted.
    fn build_columns(&mut self, _: &[bool]) {}

    fn mark(&mut self) -> SqlResult<Mark> {
        let version = self.feed.tell_thread(|state| {
            state.last_mark += 1;
            state.last_mark
        });
        Ok(Mark(vec![PartitionMark { version, bytes: 0 }]))
    }

    fn has_reached(&self, mark: &Mark) -> bool {
        mark.0.iter().all(|mark| mark.version <= self.reached_mark)
    }

    fn is_finished(&self) -> bool {
        false
    }

    fn watermark(&self) -> Option<i64> {
        self.partition.watermark
    }

    fn outlook(&self) -> Outlook {
        self.outlook.clone()
    }

    fn acknowledgement(&mut self) -> Option<Acknowledgement> {
        let (position, feed) = (self.returned.0, self.feed.clone());
        let is_new = std::mem::replace(&mut self.acknowledged, position) < position;
        is_new.then(|| Box::new(move || feed.tell_thread(|state| state.durable = position)) as Acknowledgement)
    }

    fn shared_log(&mut self) -> Option<(Arc<str>, u64)> {
        (self.passed > Lsn(0)).then(|| (self.log_name.clone(), reach(&self.feed.state.lock()).0))
    }

    fn stop_at(&mut self, position: u64) {
        self.stop = Some(Lsn(position));
    }
}

impl Drop for PostgresReader {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            thread.join().expect("the thread catches its panics");
        }
    }
}

/// How far one slice could go now.
fn reach(state: &State) -> Lsn {
    let mut bytes = 0;
    let last = state.queue.iter().find(|transaction| {
        bytes += transaction.bytes;
        bytes >= SLICE_BYTES
    });
    last.map_or(state.received, |transaction| transaction.end)
}

/// A column that has been added since the copy has no values yet, so the table is copied again if it can be.
fn resume(source: &PostgresSource, history: &[Extent]) -> (Lsn, Shape) {
    let find = |partition: &str| history.iter().rfind(|extent| extent.partition == partition);
    let known = |extent: &Extent| KnownColumn {
        number: extent.fingerprint,
        ty: TypeId { oid: (extent.checksum >> 32) as u32, modifier: extent.checksum as i32 },
    };
    let columns: Vec<_> =
        source.schema.fields().map(|(position, _)| find(&column_partition(position)).map(known)).collect();
    let position = find(POSITION).filter(|_| source.is_append_only || columns.iter().all(Option::is_some));
    let (start, fingerprint) = position.map_or((0, 0), |extent| (extent.end.bytes, extent.fingerprint));
    (Lsn(start), Shape { fingerprint, columns })
}

fn column_partition(position: usize) -> String {
    format!("column {position}")
}
