//! A relation's past changes, epoch by epoch, as an immutable value: a short tail in memory over files.
//!
//! History follows from the log, so writing it waits for no disk. A checkpoint makes the files durable
//! and stores this value, which says how much of each is good; replay writes the rest again.
//! Cost: an epoch is copied once into the tail and once into a file, and a reader holds one block.

mod block;
mod reader;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use arrow::array::ArrayRef;
use imbl::Vector;
use millrace_incremental::Epoch;
use millrace_incremental::plan::{HistoryLimits, RelationId};
use millrace_scalar::SqlResult;
use millrace_scalar::row::Rows;
pub use reader::HistoryReader;
use serde::{Deserialize, Serialize};

use crate::RowSet;
use crate::disk::{Disk, io_error};

const FILE_PREFIX: &str = "history-";
/// The tail goes to a file when it is this long.
const TAIL_BYTES: u64 = 128 << 10;
/// How long it may grow while the disk refuses it.
const STUCK_TAIL_BYTES: u64 = 64 << 20;
const MAX_SEGMENT_BYTES: u64 = 16 << 20;
/// History expires in steps of this part of its limits.
const STEPS: u32 = 64;

/// Epochs that expire together.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Step {
    last_epoch: Epoch,
    first_time: i64,
    last_time: i64,
    bytes: u64,
}

/// A file of blocks.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Segment {
    first_epoch: Epoch,
    last_epoch: Epoch,
    first_time: i64,
    bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    relation: RelationId,
    /// All changes after this epoch are kept.
    floor: Epoch,
    steps: VecDeque<Step>,
    segments: VecDeque<Segment>,
    /// Each epoch that added columns, with their encoding in the rows from before it.
    additions: Vec<(Epoch, Vec<u8>)>,
    /// Each epoch's packed changes. [`History::settle`] empties it before the value is stored.
    #[serde(skip)]
    tail: Vector<(Epoch, Arc<Vec<u8>>)>,
    #[serde(skip)]
    tail_bytes: u64,
}

impl History {
    /// Has no changes, and knows nothing of those up to `floor`.
    pub fn new(relation: RelationId, floor: Epoch) -> Self {
        let (steps, segments, additions, tail, tail_bytes) = Default::default();
        Self { relation, floor, steps, segments, additions, tail, tail_bytes }
    }

    /// From `epoch` on, rows have more columns. Earlier ones are read with these values, one in each array.
    pub fn add_columns(&mut self, epoch: Epoch, values: &[ArrayRef]) {
        self.additions.push((epoch, Rows::exact(values, 1).row(0).to_vec()));
    }

    /// Adds the changes of a later epoch, whose clock is `now`. If the disk refuses them for long, the
    /// history is lost, and never the write.
    pub fn append(&mut self, epoch: Epoch, changes: &RowSet, now: i64, limits: HistoryLimits, disk: &dyn Disk) {
        if limits.micros == 0 || limits.bytes == 0 {
            return self.forget_through(epoch);
        }
        // If the disk refuses them, the tail is still better than their loss.
        let is_large = changes.spilled_bytes() > 0 || changes.measure_bytes() as u64 > MAX_SEGMENT_BYTES;
        if is_large && self.append_to_file(epoch, changes, now, limits, disk).is_ok() {
            return;
        }
        let mut packed = changes.pack();
        packed.shrink_to_fit();
        let bytes = (block::ENTRY_BYTES + packed.len()) as u64;
        let has_room = |step: &Step| {
            now.saturating_sub(step.first_time) < limits.micros / i64::from(STEPS)
                && step.bytes + bytes <= limits.bytes / u64::from(STEPS)
        };
        match self.steps.back_mut() {
            Some(step) if has_room(step) => {
                *step = Step { last_epoch: epoch, last_time: now, bytes: step.bytes + bytes, ..*step };
            }
            _ => self.steps.push_back(Step { last_epoch: epoch, first_time: now, last_time: now, bytes }),
        }
        let blocks_before = self.tail_bytes / TAIL_BYTES;
        self.tail.push_back((epoch, Arc::new(packed)));
        self.tail_bytes += bytes;
        self.forget_through(self.floor(now, limits));
        if self.tail_bytes / TAIL_BYTES > blocks_before
            && let Err(error) = self.settle(now, limits, disk)
            && self.tail_bytes > STUCK_TAIL_BYTES
        {
            tracing::warn!(%error, epoch, "could not keep a relation's history");
            self.forget_through(epoch);
        }
    }

    /// Gives the epoch a file of its own, which is written a piece at a time.
    fn append_to_file(
        &mut self,
        epoch: Epoch,
        changes: &RowSet,
        now: i64,
        limits: HistoryLimits,
        disk: &dyn Disk,
    ) -> SqlResult<()> {
        self.settle(now, limits, disk)?;
        let segment = Segment { first_epoch: epoch, last_epoch: epoch, first_time: now, bytes: 0 };
        let name = self.file_name(&segment);
        let written = disk.open(&name).and_then(|file| block::write_alone(&*file, epoch, changes));
        let bytes = written.map_err(|error| io_error("write", &disk.path(&name), &error))?;
        self.segments.push_back(Segment { bytes: block::HEADER_BYTES as u64 + bytes, ..segment });
        self.steps.push_back(Step { last_epoch: epoch, first_time: now, last_time: now, bytes });
        self.forget_through(self.floor(now, limits));
        Ok(())
    }

    /// The oldest epoch whose successors' changes are all kept at the time `now`.
    pub fn floor(&self, now: i64, limits: HistoryLimits) -> Epoch {
        let mut bytes = 0;
        let newest_expired = self.steps.iter().rev().find(|step| {
            bytes += step.bytes;
            bytes > limits.bytes || now.saturating_sub(step.last_time) > limits.micros
        });
        newest_expired.map_or(self.floor, |step| step.last_epoch)
    }

    /// Whether [`History::settle`] has nothing to do.
    pub fn is_settled(&self, now: i64, limits: HistoryLimits) -> bool {
        self.tail.is_empty() && self.floor(now, limits) == self.floor
    }

    /// Lets go of what has expired and writes the tail to a file, without syncing it.
    pub fn settle(&mut self, now: i64, limits: HistoryLimits, disk: &dyn Disk) -> SqlResult<()> {
        self.forget_through(self.floor(now, limits));
        let Some((&(first_epoch, _), &(last_epoch, _))) = self.tail.front().zip(self.tail.back()) else {
            return Ok(());
        };
        // A file goes only when all of it has expired, so each covers a small part of the limits.
        let open = self.segments.back().copied().filter(|segment| {
            segment.bytes < MAX_SEGMENT_BYTES.min(limits.bytes / 8)
                && now.saturating_sub(segment.first_time) < limits.micros / 8
        });
        let segment = open.unwrap_or(Segment { first_epoch, last_epoch, first_time: now, bytes: 0 });
        let (name, block) = (self.file_name(&segment), block::encode(&self.tail, last_epoch, self.tail_bytes));
        let written = disk.open(&name).and_then(|file| file.write_at(&block, segment.bytes));
        written.map_err(|error| io_error("write", &disk.path(&name), &error))?;
        self.segments.truncate(self.segments.len() - usize::from(open.is_some()));
        self.segments.push_back(Segment { last_epoch, bytes: segment.bytes + block.len() as u64, ..segment });
        (self.tail, self.tail_bytes) = Default::default();
        Ok(())
    }

    /// The name of each file, and how many of its bytes count.
    pub fn files(&self) -> impl Iterator<Item = (String, u64)> {
        self.segments.iter().map(|segment| (self.file_name(segment), segment.bytes))
    }

    /// Whether a file is history that nothing needs, once the checkpoint of `epoch` with the files
    /// `in_use` is durable. One that was started after it is still being written.
    pub fn is_garbage(name: &str, epoch: Epoch, in_use: &BTreeSet<String>) -> bool {
        let first_epoch = name.strip_prefix(FILE_PREFIX).and_then(|rest| rest.split_once('-')?.1.parse::<Epoch>().ok());
        first_epoch.is_some_and(|first_epoch| first_epoch <= epoch) && !in_use.contains(name)
    }

    fn file_name(&self, segment: &Segment) -> String {
        format!("{FILE_PREFIX}{}-{}", self.relation.0, segment.first_epoch)
    }

    /// The last epoch whose changes were let go.
    pub fn forgotten(&self) -> Epoch {
        self.floor
    }

    /// The newest epoch whose changes are kept.
    pub fn last_epoch(&self) -> Option<Epoch> {
        self.steps.back().map(|step| step.last_epoch)
    }

    pub fn forget_through(&mut self, epoch: Epoch) {
        if epoch <= self.floor {
            return;
        }
        self.floor = epoch;
        self.additions.retain(|(added, _)| *added > epoch);
        self.steps.retain(|step| step.last_epoch > epoch);
        self.segments.retain(|segment| segment.last_epoch > epoch);
        while let Some((_, packed)) = self.tail.front().filter(|(first, _)| *first <= epoch) {
            self.tail_bytes -= (block::ENTRY_BYTES + packed.len()) as u64;
            self.tail.pop_front();
        }
    }
}
