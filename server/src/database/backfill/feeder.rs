//! Cuts all that a plan's inputs hold into portions, each with the time that may pass after it.
//!
//! What lookups read goes first, then what has no order. Sources with a watermark go last, the one furthest behind
//! first, so that windows close and state is freed as when they were read live.

use std::collections::VecDeque;
use std::time::Duration;

use millrace_connectors::{FileAccess, Slices};
use millrace_incremental::plan::{Plan, RelationId};
use millrace_incremental::source::{Extent, Slice};
use millrace_incremental::{Changes, Input, Pool, Times};
use millrace_planner::catalog::Kind;
use millrace_scalar::SqlResult;
use millrace_storage::Overlay;

use super::floors::Floors;
use super::order::{at_horizon, looked_up, standing_times, waits_for_clock, watched};
use super::reads;
use crate::database::Snapshot;

/// Writes wait while a portion is computed, so its size is adjusted to take about this long.
const PORTION_TIME: Duration = Duration::from_millis(40);
/// The first portion is small, since a row may cost any amount of work.
const FIRST_PORTION_ROWS: usize = 256;
const MAX_PORTION_ROWS: usize = 1 << 18;

pub struct Feeder {
    /// How many rows there are to feed.
    pub rows: u64,
    looked_up: Vec<Stream>,
    unordered: Vec<Stream>,
    ordered: Vec<Stream>,
    /// Whether all has to go in one portion.
    is_indivisible: bool,
    first_clock: i64,
    last_times: Times,
}

/// One relation's rows.
struct Stream {
    relation: RelationId,
    slices: Slices,
    /// What is left of the last slice.
    batches: VecDeque<Changes>,
    extents: Vec<Extent>,
    floors: Floors,
    has_ended: bool,
}

impl Feeder {
    pub fn new(plan: &Plan, snapshot: &Snapshot, files: &FileAccess, pool: &Pool) -> SqlResult<Self> {
        let (last_times, looked_up, watched) = (standing_times(plan, snapshot), looked_up(plan), watched(plan));
        let mut feeder = Self {
            rows: 0,
            looked_up: Vec::new(),
            unordered: Vec::new(),
            ordered: Vec::new(),
            is_indivisible: looked_up.is_none(),
            first_clock: if waits_for_clock(plan) { Times::STILL } else { last_times.clock },
            last_times,
        };
        for (id, wanted) in reads(plan, snapshot)? {
            let relation = snapshot.catalog.require(id)?;
            let (stream, is_ordered) = match (&relation.kind, snapshot.rows.get(&id)) {
                (Kind::Source(source), None) => {
                    let state = &snapshot.sources[&id];
                    feeder.rows += state.rows_read;
                    let clause = source.watermark.as_ref().filter(|_| watched.contains(&id));
                    let floors = clause.map(|it| Floors::new(state.extents(), state.watermark, it.allowed_lateness));
                    let slices = state.replay(relation, &wanted, files, pool)?;
                    (Stream::new(id, slices, floors.unwrap_or_default()), clause.is_some())
                }
                _ => {
                    let rows = snapshot.stored(id)?;
                    feeder.rows += rows.total() as u64;
                    let batches = Overlay::from(rows.clone()).scan(&wanted, None);
                    let slices = batches.map(|batch| Ok(Slice { changes: vec![batch], ..Slice::default() }));
                    (Stream::new(id, Box::new(slices), Floors::default()), false)
                }
            };
            match &looked_up {
                Some(read) if !read.contains(&id) && is_ordered => feeder.ordered.push(stream),
                Some(read) if !read.contains(&id) => feeder.unordered.push(stream),
                _ => feeder.looked_up.push(stream),
            }
        }
        Ok(feeder)
    }

    /// Calls `feed` at least once. It says how long the portion held up the coordinator.
    pub fn run(mut self, mut feed: impl FnMut(Vec<Input>, Times) -> SqlResult<Duration>) -> SqlResult<()> {
        if self.is_indivisible {
            let whole = self.looked_up.iter_mut().map(|stream| stream.take(usize::MAX));
            return feed(whole.collect::<SqlResult<_>>()?, self.last_times).map(drop);
        }
        let still = Times { clock: self.first_clock, ..Times::default() };
        for streams in [&mut self.looked_up, &mut self.unordered] {
            let mut rows = FIRST_PORTION_ROWS;
            while !streams.is_empty() {
                // Relations advance together, so that an outer join soon has both sides.
                let inputs = streams.iter_mut().map(|stream| stream.take(rows)).collect::<SqlResult<_>>()?;
                streams.retain(|stream| !stream.has_ended);
                rows = next_size(rows, feed(inputs, still.clone())?);
            }
        }
        let mut rows = FIRST_PORTION_ROWS;
        while let Some(stream) = self.ordered.iter_mut().min_by_key(|stream| stream.floors.horizon) {
            let input = stream.take(rows)?;
            self.ordered.retain(|stream| !stream.has_ended);
            let mut times = Times { clock: self.first_clock, ..self.last_times.clone() };
            for stream in &self.ordered {
                times.watermarks.remove(&stream.relation);
                times.watermarks.extend(stream.floors.horizon.map(|horizon| (stream.relation, at_horizon(horizon))));
            }
            rows = next_size(rows, feed(vec![input], times)?);
        }
        feed(Vec::new(), self.last_times).map(drop)
    }
}

fn next_size(rows: usize, taken: Duration) -> usize {
    let next = rows as f64 * PORTION_TIME.div_duration_f64(taken).clamp(0.5, 4.0);
    (next as usize).clamp(FIRST_PORTION_ROWS, MAX_PORTION_ROWS)
}

impl Stream {
    fn new(relation: RelationId, slices: Slices, floors: Floors) -> Self {
        Self { relation, slices, batches: VecDeque::new(), extents: Vec::new(), floors, has_ended: false }
    }

    fn take(&mut self, mut rows: usize) -> SqlResult<Input> {
        let mut changes = Vec::new();
        while rows > 0 && !self.has_ended {
            match self.batches.pop_front() {
                Some(batch) if batch.len() > rows => {
                    self.batches.push_front(batch.slice(rows, batch.len() - rows));
                    changes.push(batch.slice(0, std::mem::take(&mut rows)));
                }
                Some(batch) => {
                    rows -= batch.len();
                    changes.push(batch);
                }
                None => {
                    self.floors.pass(&std::mem::take(&mut self.extents));
                    match self.slices.next().transpose()? {
                        Some(slice) => (self.batches, self.extents) = (slice.changes.into(), slice.extents),
                        None => self.has_ended = true,
                    }
                }
            }
        }
        Ok(Input { relation: self.relation, changes })
    }
}
