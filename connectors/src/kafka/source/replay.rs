//! Reading ranges of offsets once: logged ones again, or for a query those that follow them.
//!
//! All partitions are read together. A logged range is checked against its checksum as it ends, so its rows may come
//! before the error that they are not the same.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_incremental::Pool;
use millrace_incremental::source::{Extent, Slice};
use millrace_scalar::{SqlError, SqlResult};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset};

use super::batch::Batch;
use super::decode::Pending;
use super::{KafkaSource, at, changed, slice_cost};
use crate::event_time::machine_clock;
use crate::kafka::client::{Consumer, TIMEOUT};

/// How long a poll waits before the caller gets an empty slice, and so the chance to give up.
const WAIT: Duration = Duration::from_millis(100);

struct Range {
    /// Its floor moves as its rows are accepted.
    extent: Extent,
    is_logged: bool,
    checksum: u64,
}

/// A partition that has more to give.
#[derive(Default)]
struct Lane {
    /// Indices of ranges, the first of which is being read.
    ranges: VecDeque<usize>,
    batch: Batch,
}

enum Step {
    Batch { range: usize, cost: usize, pending: Pending },
    End { range: usize },
}

pub(crate) struct Replay {
    source: Arc<KafkaSource>,
    consumer: Arc<Consumer>,
    pool: Pool,
    built: Arc<[bool]>,
    ranges: Vec<Range>,
    lanes: BTreeMap<usize, Lane>,
    steps: VecDeque<Step>,
    queued_cost: usize,
    heard: Instant,
}

impl Replay {
    pub fn new(source: &Arc<KafkaSource>, extents: &[Extent], wanted: &[bool], pool: &Pool) -> SqlResult<Self> {
        let mut replay = Self::idle(source, wanted, pool)?;
        extents.iter().try_for_each(|extent| replay.add(extent.clone(), true))?;
        replay.start()
    }

    /// The records that follow `history` now.
    pub fn rest(
        source: &Arc<KafkaSource>,
        history: &[Extent],
        watermark: Option<i64>,
        wanted: &[bool],
        pool: &Pool,
    ) -> SqlResult<Self> {
        let mut replay = Self::idle(source, wanted, pool)?;
        let (resumed, count) = (source.resume(history)?, replay.consumer.connect()?);
        let firsts = source.first_offsets(replay.consumer.offsets(count, Offset::Beginning)?);
        for (number, end) in replay.consumer.offsets(count, Offset::End)?.into_iter().enumerate() {
            let (start, own_watermark) = resumed.get(&number).copied().unwrap_or((firsts[number], None));
            let (partition, floor) = (source.partition_name(number), own_watermark.max(watermark));
            let (start, end, clock) = (at(start), at(end), machine_clock());
            replay.add(Extent { partition, start, end, floor, clock, ..Extent::default() }, false)?;
        }
        replay.start()
    }

    /// What has expired of `history`, as [`crate::Source::expired`] describes it.
    pub fn expired(source: &Arc<KafkaSource>, history: &[Extent], pool: &Pool) -> SqlResult<Vec<Extent>> {
        if history.is_empty() {
            return Ok(Vec::new());
        }
        let mut replay = Self::idle(source, &vec![false; source.schema.columns.len()], pool)?;
        let oldest = replay.consumer.offsets(replay.consumer.connect()?, Offset::Beginning)?;
        let mut lost = BTreeMap::new();
        for extent in history {
            let number = source.partition_of(extent)?;
            let Some(first) = oldest.get(number).map(|&first| at(first)) else { continue };
            if extent.start.lines >= first.lines {
                continue;
            } else if extent.end.lines <= first.lines {
                lost.insert(extent.partition.clone(), extent.clone());
            } else {
                lost.insert(extent.partition.clone(), Extent { end: first, ..extent.clone() });
                replay.add(Extent { start: first, ..extent.clone() }, false)?;
            }
        }
        let mut replay = replay.start()?;
        replay.by_ref().try_for_each(|slice| slice.map(drop))?;
        for Range { extent, checksum, .. } in replay.ranges {
            lost.entry(extent.partition).and_modify(|lost| lost.checksum = lost.checksum.wrapping_sub(checksum));
        }
        Ok(lost.into_values().collect())
    }

    fn idle(source: &Arc<KafkaSource>, wanted: &[bool], pool: &Pool) -> SqlResult<Self> {
        Ok(Self {
            source: source.clone(),
            consumer: Arc::new(source.consumer()?),
            pool: pool.clone(),
            built: source.schema.columns_to_build(wanted).into(),
            ranges: Vec::new(),
            lanes: BTreeMap::new(),
            steps: VecDeque::new(),
            queued_cost: 0,
            heard: Instant::now(),
        })
    }

    fn add(&mut self, extent: Extent, is_logged: bool) -> SqlResult<()> {
        if extent.start.lines < extent.end.lines {
            self.lanes.entry(self.source.partition_of(&extent)?).or_default().ranges.push_back(self.ranges.len());
            self.ranges.push(Range { extent, is_logged, checksum: 0 });
        }
        Ok(())
    }

    fn start(mut self) -> SqlResult<Self> {
        if !self.lanes.is_empty() {
            self.check_offsets()?;
            self.consumer.assign(self.starts())?;
            self.heard = Instant::now();
        }
        Ok(self)
    }

    fn starts(&self) -> impl Iterator<Item = (usize, i64)> {
        self.lanes.iter().map(|(&number, lane)| (number, self.ranges[lane.ranges[0]].extent.start.lines as i64))
    }

    fn check_offsets(&self) -> SqlResult<()> {
        let count = self.consumer.connect()?;
        let (oldest, ends) =
            (self.consumer.offsets(count, Offset::Beginning)?, self.consumer.offsets(count, Offset::End)?);
        self.source.check_offsets(self.starts(), &oldest, &ends)
    }

    /// Polls until the workers have enough to do, or the client has nothing more for now.
    fn fetch(&mut self, consumer: &Consumer) -> SqlResult<()> {
        let (with_headers, mut timeout) = (self.source.wants_headers(), WAIT);
        let mut held_bytes = 0;
        while self.queued_cost + held_bytes < 2 * slice_cost(&self.pool) && !self.lanes.is_empty() {
            match consumer.client().poll(timeout) {
                Some(Ok(message)) => {
                    let (number, offset) = (message.partition() as usize, message.offset());
                    self.pass(number, offset)?;
                    let Some(lane) = self.lanes.get_mut(&number) else { continue };
                    lane.batch.push(&message, with_headers);
                    held_bytes += message.payload_len() / 2;
                    if lane.batch.is_full() {
                        self.dispatch(number)?;
                    }
                    self.pass(number, offset + 1)?;
                    timeout = Duration::ZERO;
                }
                Some(Err(KafkaError::PartitionEOF(number))) => self.pass(number as usize, i64::MAX)?,
                Some(Err(error)) if error.rdkafka_error_code() == Some(Code::AutoOffsetReset) => {
                    self.check_offsets()?;
                    return Err(changed(format!(
                        "topic \"{}\" has lost records while they were read",
                        consumer.topic.name
                    )));
                }
                Some(Err(error)) => consumer.check_recoverable(&error)?,
                None => {
                    consumer.positions().into_iter().try_for_each(|(number, position)| self.pass(number, position))?;
                    break;
                }
            }
        }
        if timeout.is_zero() || !self.steps.is_empty() {
            self.heard = Instant::now();
        } else if self.heard.elapsed() > TIMEOUT {
            return Err(consumer.timed_out());
        }
        self.lanes.keys().copied().collect::<Vec<_>>().into_iter().try_for_each(|number| self.dispatch(number))
    }

    /// Ends the partition's ranges that stop at or before this offset.
    #[inline]
    fn pass(&mut self, number: usize, offset: i64) -> SqlResult<()> {
        while let Some(range) = self.lanes.get(&number).map(|lane| lane.ranges[0])
            && self.ranges[range].extent.end.lines <= offset as u64
        {
            self.dispatch(number)?;
            self.steps.push_back(Step::End { range });
            self.lanes.entry(number).or_default().ranges.pop_front();
            if self.lanes[&number].ranges.is_empty() {
                self.lanes.remove(&number);
                self.consumer.unassign(number)?;
            }
        }
        Ok(())
    }

    fn dispatch(&mut self, number: usize) -> SqlResult<()> {
        if let Some(lane) = self.lanes.get_mut(&number).filter(|lane| !lane.batch.messages.is_empty()) {
            let parcel = self.source.parcel(number, &Arc::new(std::mem::take(&mut lane.batch)))?;
            let (cost, pending) =
                (parcel.batch.cost(), self.source.start_decoding(&parcel, &self.built, &self.pool, || {}));
            self.steps.push_back(Step::Batch { range: lane.ranges[0], cost, pending });
            self.queued_cost += cost;
        }
        Ok(())
    }

    fn next_slice(&mut self) -> SqlResult<Slice> {
        self.fetch(&self.consumer.clone())?;
        let (mut slice, mut taken) = (Slice::default(), 0);
        while taken < slice_cost(&self.pool)
            && let Some(step) = self.steps.pop_front()
        {
            match step {
                Step::Batch { range, cost, pending } => {
                    let (chunk, checksum) =
                        pending.recv().map_err(|_| SqlError::internal("the workers have stopped"))??;
                    let range = &mut self.ranges[range];
                    range.extent.floor = chunk.accept(&range.extent, self.source.schema.of_rows(), &mut slice);
                    range.checksum = range.checksum.wrapping_add(checksum);
                    if range.is_logged {
                        slice.rejected.clear();
                        // The rows so far are a first part of the range, which an end of no offset stands for.
                        slice.extents.push(Extent {
                            end: at(i64::MAX),
                            watermark: range.extent.floor,
                            ..range.extent.clone()
                        });
                    }
                    taken += cost;
                }
                Step::End { range } => {
                    let range = &self.ranges[range];
                    range.verify()?;
                    slice.extents.extend(range.is_logged.then(|| range.extent.clone()));
                }
            }
        }
        self.queued_cost -= taken;
        Ok(slice)
    }
}

impl Range {
    fn verify(&self) -> SqlResult<()> {
        let Extent { partition, start, end, checksum, .. } = &self.extent;
        if !self.is_logged || self.checksum == *checksum {
            return Ok(());
        }
        let (first, last) = (start.lines, end.lines - 1);
        Err(changed(format!(
            "offsets {first} to {last} of {partition} no longer hold the records that were read from them"
        ))
        .detail("The topic was compacted, truncated or replaced.")
        .hint("A source with a PRIMARY KEY or with store = true keeps its rows, and never reads them again."))
    }
}

impl Iterator for Replay {
    type Item = SqlResult<Slice>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.lanes.is_empty() && self.steps.is_empty() {
            return None;
        }
        Some(self.next_slice().inspect_err(|_| {
            self.lanes.clear();
            self.steps.clear();
        }))
    }
}
