//! Reading ahead on the workers.
//!
//! One task at a time reads a chunk, because only that tells where the next one starts. It then starts the next
//! task and decodes its own chunk while that is in the cache. Results queue in the order of reading, up to two
//! slices of them: the workers decode the next slice while the coordinator finishes an epoch.
//!
//! In a cluster, reading has a thread of its own, so that the other nodes get chunks while this one's workers are busy.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use arrow::buffer::Buffer;
use millrace_incremental::Pool;
use millrace_incremental::source::Waker;
use millrace_incremental::wire::Blob;
use millrace_scalar::{SqlError, SqlResult};
use parking_lot::Mutex;

use super::contents::{Contents, Stored};
use super::fetch::{Body, Cursor, Fetched, OpenFile, Records};
use super::lines::Text;
use super::listing::Stamp;
use super::objects::{back_off, is_outage};
use super::partition::Partition;
use super::shared_read::SharedRead;
use super::{FileSource, Location, blocking, changed, cost, slice_cost};
use crate::chunk::{Chunk, contain_panic};
use crate::errand::LEAST_BYTES;

/// To resume this far into a compressed file takes long enough to hold up a worker's dataflows.
const FAR_BYTES: u64 = 32 << 20;

/// The outcome of one read.
pub(super) struct Piece {
    pub partition: usize,
    /// The partition's version when the read began.
    pub version: u64,
    pub content: Content,
    pub next: Cursor,
    pub is_exhausted: bool,
}

pub(super) enum Content {
    Nothing,
    Records { chunk: Box<Chunk>, checksum: u64 },
    Oversized(Buffer),
}

/// How far a partition has been read ahead.
#[derive(Clone, Default)]
struct Lane {
    name: Arc<str>,
    cursor: Cursor,
    version: u64,
    /// As last seen. Nothing past its length is read.
    stamp: Option<Stamp>,
    is_gone: bool,
    is_rotated: bool,
    /// Its greatest event time so far.
    reach: Option<i64>,
}

struct Slot {
    cost: usize,
    /// Nothing else was waiting to be read, so a slice need not wait to fill.
    is_last: bool,
    piece: Option<SqlResult<Piece>>,
}

struct State {
    lanes: Vec<Lane>,
    /// The lanes that may have unread records, the one that is furthest behind in event time first.
    due: BTreeSet<(Option<i64>, usize)>,
    queue: VecDeque<Slot>,
    /// The number of the slot at the front. A task whose slot is before it has been abandoned.
    first_slot: u64,
    queued_cost: usize,
    is_fetching: bool,
    built: Arc<[bool]>,
    /// Why a read is being tried again.
    outage: Option<SqlError>,
}

pub(super) struct Prefetch {
    /// Whether to wait for a store that cannot be reached.
    is_patient: bool,
    source: Arc<FileSource>,
    pool: Pool,
    waker: Waker,
    /// Whether some node has failed to find the files.
    is_unshared: Arc<AtomicBool>,
    state: Mutex<State>,
}

impl State {
    fn slot(&mut self, number: u64) -> Option<&mut Slot> {
        self.queue.get_mut(number.checked_sub(self.first_slot)? as usize)
    }

    fn make_due(&mut self, partition: usize) {
        self.due.insert((self.lanes[partition].reach, partition));
    }

    /// How many slots at the front make a slice; none if it is better to wait for more.
    fn ready(&self, slice_cost: usize) -> usize {
        let (mut cost, mut ready) = (0, 0);
        for (index, slot) in self.queue.iter().take_while(|slot| slot.piece.is_some()).enumerate() {
            cost += slot.cost;
            if cost >= slice_cost {
                return index + 1;
            }
            if slot.is_last {
                ready = index + 1;
            }
        }
        ready
    }
}

impl Prefetch {
    pub fn new(source: Arc<FileSource>, built: &[bool], is_patient: bool, pool: &Pool, waker: Waker) -> Arc<Self> {
        let state = State {
            lanes: Vec::new(),
            due: BTreeSet::new(),
            queue: VecDeque::new(),
            first_slot: 0,
            queued_cost: 0,
            is_fetching: false,
            built: built.into(),
            outage: None,
        };
        Arc::new(Self {
            is_patient,
            source,
            pool: pool.clone(),
            waker,
            is_unshared: Arc::default(),
            state: Mutex::new(state),
        })
    }

    /// Partitions are numbered in the order of these calls.
    pub fn add(&self, cursor: Cursor, reach: Option<i64>) {
        self.state.lock().lanes.push(Lane { cursor, reach, ..Lane::default() });
    }

    pub fn outage(&self) -> Option<SqlError> {
        self.state.lock().outage.clone()
    }

    /// Has a partition's file read as it was last seen, once [`Self::start`] is called.
    pub fn request(&self, index: usize, partition: &Partition) {
        let mut state = self.state.lock();
        let lane = &mut state.lanes[index];
        (lane.name, lane.stamp, lane.version) = (partition.name.clone(), partition.stamp, partition.version);
        (lane.is_gone, lane.is_rotated) = (partition.is_gone, *partition.name != *partition.first_name());
        state.make_due(index);
    }

    pub fn start(self: &Arc<Self>) {
        self.start_next(&mut self.state.lock());
    }

    /// Builds these columns from now on. Tells whether that is more than what has been read ahead has.
    pub fn build(&self, built: &[bool]) -> bool {
        let before = std::mem::replace(&mut self.state.lock().built, built.into());
        built.iter().zip(before.iter()).any(|(&now, &before)| now && !before)
    }

    /// Forgets all requests and what has been read ahead, and moves each partition back to its cursor.
    pub fn rewind<'a>(&self, cursors: impl Iterator<Item = &'a Cursor>) {
        let mut state = self.state.lock();
        state.first_slot += state.queue.len() as u64;
        state.queue.clear();
        state.due.clear();
        (state.queued_cost, state.is_fetching) = (0, false);
        state.outage = None;
        state.lanes.iter_mut().zip(cursors).for_each(|(lane, cursor)| lane.cursor = cursor.clone());
    }

    /// The pieces of the next slice, if it is ready. Those before an error are delivered first.
    pub fn take(self: &Arc<Self>) -> SqlResult<Vec<Piece>> {
        let mut state = self.state.lock();
        let mut pieces = Vec::new();
        for _ in 0..state.ready(slice_cost(&self.pool)) {
            match &state.queue[0].piece {
                Some(Err(error)) if pieces.is_empty() => return Err(error.clone()),
                Some(Err(_)) => break,
                _ => {}
            }
            let slot = state.queue.pop_front().expect("a ready slot");
            state.first_slot += 1;
            state.queued_cost -= slot.cost;
            pieces.extend(slot.piece.transpose()?);
        }
        self.start_next(&mut state);
        let has_more = state.ready(slice_cost(&self.pool)) > 0;
        drop(state);
        if has_more {
            (self.waker)();
        }
        Ok(pieces)
    }

    fn start_next(self: &Arc<Self>, state: &mut State) {
        if state.is_fetching || state.queued_cost >= 2 * slice_cost(&self.pool) {
            return;
        }
        let Some((_, partition)) = state.due.pop_first() else { return };
        let slot = state.first_slot + state.queue.len() as u64;
        state.queue.push_back(Slot { cost: 0, is_last: false, piece: None });
        state.is_fetching = true;
        let (this, lane, built) = (self.clone(), state.lanes[partition].clone(), state.built.clone());
        let is_far = lane.cursor.packing.is_none() && lane.cursor.bytes > FAR_BYTES;
        let is_slow = self.source.location.is_bucket() || is_far || self.pool.processes() > 1;
        let read = move || {
            let fetched = contain_panic(|| this.fetch_patiently(slot, &lane));
            fetched.iter().for_each(|fetched| this.hand_on(slot, partition, fetched));
            let pool = this.pool.clone();
            let fetched = match fetched {
                Ok(Fetched { body: Body::Records(records @ Records::Lines { .. }), next, is_exhausted })
                    if pool.processes() > 1 && records.size() >= LEAST_BYTES =>
                {
                    let piece =
                        Piece { partition, version: lane.version, content: Content::Nothing, next, is_exhausted };
                    return this.share(slot, piece, lane.name, records, built);
                }
                other => other,
            };
            let decode = move || this.finish(slot, contain_panic(|| this.decode(partition, &lane, fetched?, &built)));
            if is_slow { pool.spawn(decode) } else { decode() }
        };
        if !is_slow {
            self.pool.spawn(read);
        } else if let Err(error) = blocking::spawn(read) {
            let piece = Some(Err(SqlError::internal(format!("cannot start a thread: {error}"))));
            *state.slot(slot).expect("a new slot") = Slot { cost: 0, is_last: true, piece };
            (self.waker)();
        }
    }

    /// Has any node give the piece its content.
    fn share(self: Arc<Self>, slot: u64, piece: Piece, name: Arc<str>, records: Records, built: Arc<[bool]>) {
        let checksum = records.checksum();
        let Records::Lines { bytes, at_start, layout } = records else { unreachable!("only lines are shared") };
        let is_plain_file = !self.source.location.is_bucket() && piece.next.stored == piece.next.bytes;
        let in_file = (is_plain_file && !self.is_unshared.load(Ordering::Relaxed)).then(|| {
            let start = piece.next.bytes - bytes.len() as u64;
            (Text::InFile { name, start, len: bytes.len(), checksum }, self.is_unshared.clone())
        });
        let (source, pool, bytes) = (self.source.clone(), self.pool.clone(), Arc::new(Blob(bytes)));
        let deliver = Box::new(move |chunk: SqlResult<Chunk>| {
            let content = chunk.map(|chunk| Content::Records { chunk: Box::new(chunk), checksum });
            self.finish(slot, content.map(|content| Piece { content, ..piece }));
        });
        pool.clone().share(Box::new(SharedRead { source, pool, built, layout, at_start, bytes, in_file, deliver }));
    }

    fn decode(&self, partition: usize, lane: &Lane, fetched: Fetched, built: &[bool]) -> SqlResult<Piece> {
        let Fetched { body, next, is_exhausted } = fetched;
        let content = match body {
            Body::Nothing => Content::Nothing,
            Body::Oversized(excerpt) => Content::Oversized(excerpt),
            Body::Records(records) => {
                let (schema, checksum) = (&self.source.schema, records.checksum());
                let chunk = Chunk::new(records.decode(&lane.name, schema, built)?, schema);
                Content::Records { chunk: Box::new(chunk), checksum }
            }
        };
        Ok(Piece { partition, version: lane.version, content, next, is_exhausted })
    }

    /// Waits out a store's outage, unless the slot is abandoned.
    fn fetch_patiently(&self, slot: u64, lane: &Lane) -> SqlResult<Fetched> {
        let Location::Bucket(objects) = &self.source.location else { return self.fetch(lane) };
        let mut failures = 0;
        loop {
            let fetched = self.fetch(lane);
            let mut state = self.state.lock();
            if state.slot(slot).is_none() {
                return fetched;
            }
            state.outage = fetched.as_ref().err().filter(|error| self.is_patient && is_outage(error)).cloned();
            if state.outage.is_none() {
                if fetched.as_ref().is_ok_and(|fetched| fetched.is_exhausted) {
                    objects.release();
                }
                return fetched;
            }
            drop(state);
            (self.waker)();
            failures += 1;
            thread::sleep(back_off(failures));
        }
    }

    fn fetch(&self, Lane { name, cursor, stamp, is_gone, is_rotated, .. }: &Lane) -> SqlResult<Fetched> {
        let is_read = stamp.is_none_or(|stamp| cursor.stored >= stamp.len);
        // A file that was read to its end, or not at all, leaves no gap when it goes. An object is never read twice.
        if *is_gone && (is_read || cursor.bytes == 0) || is_read && self.source.location.is_bucket() {
            return Ok(Fetched { body: Body::Nothing, next: cursor.clone(), is_exhausted: true });
        } else if *is_gone {
            return Err(changed(name, "was removed before it had been read"));
        }
        let contents = Contents::new(Stored::open(&self.source.location, name, *stamp)?, cursor.packing.as_ref())?;
        OpenFile { source: &self.source, contents }.fetch(cursor, *is_rotated)
    }

    /// Lets the next task begin.
    fn hand_on(self: &Arc<Self>, number: u64, partition: usize, Fetched { body, next, is_exhausted }: &Fetched) {
        let bytes = if let Body::Records(records) = body { records.size() } else { 0 };
        let mut state = self.state.lock();
        let is_last = *is_exhausted && state.due.is_empty();
        let Some(slot) = state.slot(number) else { return };
        (slot.cost, slot.is_last) = (cost(bytes, 0), is_last);
        state.queued_cost += cost(bytes, 0);
        state.lanes[partition].cursor = next.clone();
        if !is_exhausted {
            state.make_due(partition);
        }
        state.is_fetching = false;
        self.start_next(&mut state);
    }

    fn finish(&self, number: u64, piece: SqlResult<Piece>) {
        let mut state = self.state.lock();
        if state.slot(number).is_none() {
            return;
        }
        let was_ready = state.ready(slice_cost(&self.pool)) > 0;
        let mut records_cost = 0;
        if let Ok(Piece { partition, content: Content::Records { chunk, .. }, .. }) = &piece {
            records_cost = cost(0, chunk.records());
            let before = state.lanes[*partition].reach;
            state.lanes[*partition].reach = before.max(chunk.reach());
            if state.due.remove(&(before, *partition)) {
                state.make_due(*partition);
            }
        }
        state.queued_cost += records_cost;
        let slot = state.slot(number).expect("a slot stays until it is filled");
        slot.cost += records_cost;
        slot.is_last |= piece.is_err();
        slot.piece = Some(piece);
        let is_news = !was_ready && state.ready(slice_cost(&self.pool)) > 0;
        drop(state);
        if is_news {
            (self.waker)();
        }
    }
}
