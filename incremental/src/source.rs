//! What the coordinator asks of a source: slices of somebody else's log, and enough about each to read it again.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use millrace_scalar::{Expr, SqlError, SqlResult};
use serde::{Deserialize, Serialize};

use crate::{Changes, HeldRows};

/// Called, from any thread, when [`SourceReader::read`] may have something new to say. It must not block.
pub type Waker = Arc<dyn Fn() + Send + Sync>;

/// Called, on another thread, once some slices are durable. It must not block.
pub type Acknowledgement = Box<dyn FnOnce() + Send>;

/// A position that moves forward through a source.
pub trait SourceReader: Send {
    /// The next slice, if it is ready. It does not wait for input or for decoding: the waker is called when it is
    /// worth asking again. An error is final. `clock` is the epoch's. A slice may do no more than move the watermark.
    fn read(&mut self, clock: i64) -> SqlResult<Option<Slice>>;

    /// Says which columns later slices must hold. The others are still validated, but may be `NullArray`s.
    fn build_columns(&mut self, wanted: &[bool]);

    /// Marks the end of every whole record that the source holds now.
    fn mark(&mut self) -> SqlResult<Mark>;

    /// Whether the slices returned so far reach the mark. Any call of `read` can make this true, even one that
    /// returns nothing.
    fn has_reached(&self, mark: &Mark) -> bool;

    /// Whether a bounded source has returned its last slice.
    fn is_finished(&self) -> bool;

    /// The relation's watermark after the slices returned so far; `i64::MAX` once it is finished.
    fn watermark(&self) -> Option<i64>;

    /// How things stood at the end of the last `read`.
    fn outlook(&self) -> Outlook;

    /// What to do once all the slices returned so far are durable. It is asked for after every `read`, and dropped
    /// without being called if the log could not take them.
    fn acknowledgement(&mut self) -> Option<Acknowledgement> {
        None
    }

    /// The upstream log that this reader shares with others, and the position up to which it could deliver now.
    /// Readers of one log are read in the same epochs, up to the least of their positions, so that an upstream
    /// transaction reaches all their sources at once.
    fn shared_log(&mut self) -> Option<(Arc<str>, u64)> {
        None
    }

    /// Has the next `read` stop at this position of the shared log.
    fn stop_at(&mut self, _position: u64) {}

    /// Takes records for a later `read`, if this source's are sent to the server.
    fn receive(&mut self, _post: Post) {}
}

/// Records that a client has sent.
pub struct Post {
    pub body: Vec<u8>,
    pub records: Vec<Range<usize>>,
    /// Called once they are durable, and dropped if they will never be. It must not block.
    pub answer: Box<dyn FnOnce(Receipt) + Send>,
}

pub struct Receipt {
    pub accepted: usize,
    pub rejected: usize,
    pub first_rejected: Option<Rejected>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outlook {
    /// Whether there is input that has not been returned yet.
    pub has_backlog: bool,
    /// The partition that holds the watermark back.
    pub laggard: Option<String>,
    /// When to call `read` even if the waker stays silent: after this long, or at this reading of the epochs' clock.
    pub wait: Option<Duration>,
    pub alarm: Option<i64>,
    /// Why the reader cannot reach its peer, while it keeps trying.
    pub retrying: Option<SqlError>,
    /// While there is a backlog, when the last record returned was written, in microseconds since 1970.
    pub written_at: Option<i64>,
}

/// A `WATERMARK` clause with the options that govern it. Durations are in microseconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatermarkRule {
    /// A `timestamp` or `timestamptz`.
    pub column: usize,
    /// Over the whole row, and of the column's type. Without it, rows do not move the watermark.
    pub expr: Option<Expr>,
    /// How far a row may be behind the watermark.
    pub allowed_lateness: i64,
    /// How far a row may be ahead of the machine's clock.
    pub max_lead: i64,
    /// How long a partition is silent before it stops holding the watermark back.
    pub idle_timeout: Option<i64>,
    /// `on_late = 'error'`.
    pub fail_on_late: bool,
}

/// One epoch's worth of a source.
#[derive(Clone, Debug, Default)]
pub struct Slice {
    /// In the order of their records. Weights are 1 in the `append` envelope. In the others, without a primary key,
    /// a weight adds or retracts copies of a row. With one, a positive weight says that the key now has this row and
    /// a negative one that the key is gone: whatever the other columns hold or, in `retract`, if it has this very row.
    pub changes: Vec<Changes>,
    /// More rows, which other processes have decoded, each with how many of `changes` come before them. Only a reader
    /// that was opened with the cluster's pool has any.
    pub held: Vec<(usize, HeldRows)>,
    /// Whether all earlier rows are gone before these changes. Not in the `append` envelope.
    pub truncates: bool,
    /// In the order of their rows. Only with a primary key.
    pub unchanged: Vec<Unchanged>,
    pub rejected: Vec<Rejected>,
    /// What the log keeps in place of the rows.
    pub extents: Vec<Extent>,
    /// Whether the log is to keep the rows too, so that a restart does not need the source's peer for them.
    pub wants_copy: bool,
}

/// A value that an update did not send, because it stays as it was. Rows are counted through the whole slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unchanged {
    pub row: usize,
    pub column: usize,
    /// The row that replaced or deleted the one with the value: `row` itself, unless the key has changed.
    pub predecessor: usize,
}

impl Slice {
    pub fn rows(&self) -> usize {
        self.changes.iter().map(Changes::len).chain(self.held.iter().map(|(_, rows)| rows.count)).sum()
    }

    /// Moves the held rows into `changes`, which waits for their processes.
    pub fn gather(&mut self) {
        let held = std::mem::take(&mut self.held);
        let fetches: Vec<_> = held.iter().map(|(position, rows)| (*position, rows.fetch())).collect();
        for (position, wait) in fetches.into_iter().rev() {
            self.changes.splice(position..position, wait());
        }
    }
}

/// A run of whole records in one partition, with all that decided which of them were accepted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub partition: String,
    pub start: Offset,
    pub end: Offset,
    pub kind: ExtentKind,
    pub checksum: u64,
    /// Lets a reader that resumes at `end` tell cheaply whether it faces the same partition.
    pub fingerprint: u64,
    /// The partition's watermark before the first record, and after the last.
    pub floor: Option<i64>,
    pub watermark: Option<i64>,
    /// The machine's clock, in microseconds since 1970, by which rows were too far in the future.
    pub clock: i64,
    /// How much of a file as it is stored lies before `end`; of a compressed one, nothing until that is all of it.
    pub stored: u64,
    /// Only for lines of text and messages, where neighbouring extents can be joined.
    pub seam: Option<Seam>,
}

/// What decides whether joining an extent with a neighbour would change which rows are accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seam {
    pub has_late: bool,
    pub has_future: bool,
    /// Whether other partitions raised its watermark midway, so that a replay would end with a lower one.
    pub is_lifted: bool,
}

impl Seam {
    /// That of two neighbouring extents as one, if a replay of it would accept the same rows.
    pub fn joined(first: &Extent, second: &Extent) -> Option<Self> {
        let (before, after) = first.seam.zip(second.seam)?;
        let is_lifted = before.is_lifted || second.floor != first.watermark;
        // A lower watermark and a later clock accept all that was accepted, and matter only to what was not.
        let keeps_verdicts = !(before.has_future || after.has_late && is_lifted) && first.clock <= second.clock;
        keeps_verdicts.then_some(Self { has_late: before.has_late || after.has_late, is_lifted, ..after })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExtentKind {
    #[default]
    Records,
    /// A record past the limit on size, which was rejected without being read.
    Oversized,
    /// Records that can be made again from their numbers, so that neighbouring extents can be merged.
    Generated,
    /// Messages, whose offsets are in `lines`. The checksum is a sum over them.
    Messages,
    /// The end of a bounded source. It names no partition.
    End,
}

/// How much of a partition comes before some point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offset {
    pub bytes: u64,
    /// Rows, where there are no lines.
    pub lines: u64,
}

/// What each partition held at some moment. It means something only to the reader that made it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mark(pub Vec<PartitionMark>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartitionMark {
    /// How often the reader had seen the partition change.
    pub version: u64,
    pub bytes: u64,
}

/// A record that was not accepted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejected {
    /// Where a person finds it, such as `bids/0.json:17`.
    pub position: String,
    pub reason: Reason,
    pub detail: String,
    /// The record, cut short if it is long.
    pub raw: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Malformed,
    Late,
    Future,
    /// The call of a trigger has failed.
    Aborted,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::Late => "late",
            Self::Future => "future",
            Self::Aborted => "aborted",
        }
    }
}
