//! The live reader: how far each partition has been delivered, and the watermark that all of them give.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_incremental::Pool;
use millrace_incremental::source::{
    Acknowledgement, Extent, ExtentKind, Mark, Outlook, PartitionMark, Reason, Seam, Slice, SourceReader, Waker,
};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use parking_lot::{Condvar, Mutex};

use super::feed::{Feed, Piece, State};
use super::{KafkaSource, at, fetch, monitor, slice_cost};
use crate::chunk::contain_panic;
use crate::event_time::{Silence, machine_clock};

/// The log copies the rows of a reader that keeps up, for little. For a backlog that would halve the throughput.
const MAX_COPIED_COST: usize = 8 << 20;
const MAX_COPIED_LAG: i64 = 50_000;

/// How far a partition gets ahead in event time before it waits. Stopping it wastes what the client has fetched.
const MAX_LEAD_OFFSETS: i64 = 100_000;

pub(crate) struct KafkaReader {
    feed: Arc<Feed>,
    /// The offset and watermark at which earlier readers left each partition.
    resumed: BTreeMap<usize, (i64, Option<i64>)>,
    partitions: Vec<Partition>,
    watermark: Option<i64>,
    outlook: Outlook,
    /// The last request for the ends whose answer has been reached.
    reached: u64,
    has_moved: bool,
}

struct Partition {
    offset: i64,
    watermark: Option<i64>,
    is_at_end: bool,
    /// The epoch's clock when it last gave records, or was first seen.
    heard: i64,
    /// The timestamp of its last message, in microseconds.
    written_at: Option<i64>,
    /// Its offset and watermark when that of the partition furthest behind last caught up with this.
    lead: (i64, Option<i64>),
}

impl KafkaReader {
    /// It does not wait for the brokers.
    pub fn open(
        source: &Arc<KafkaSource>,
        history: &[Extent],
        watermark: Option<i64>,
        wanted: &[bool],
        pool: &Pool,
        waker: Waker,
    ) -> SqlResult<Self> {
        let feed = Arc::new(Feed {
            source: source.clone(),
            consumer: source.consumer()?,
            pool: pool.clone(),
            waker,
            state: Mutex::new(State { built: source.schema.columns_to_build(wanted).into(), ..State::default() }),
            has_room: Condvar::new(),
            has_request: Condvar::new(),
            is_stopped: false.into(),
        });
        let resumed = source.resume(history)?;
        let offsets = resumed.iter().map(|(&partition, &(offset, _))| (partition, offset)).collect();
        let outlook = Outlook::default();
        let reader = Self { feed, resumed, partitions: Vec::new(), watermark, outlook, reached: 0, has_moved: false };
        reader.spawn("kafka-fetch", fetch::run)?;
        reader.spawn("kafka-monitor", move |feed| monitor::run(feed, &offsets))?;
        Ok(reader)
    }

    fn spawn(&self, name: &str, run: impl FnOnce(&Feed) -> SqlResult<()> + Send + 'static) -> SqlResult<()> {
        let feed = self.feed.clone();
        let thread = std::thread::Builder::new().name(name.to_owned()).spawn(move || {
            if let Err(error) = contain_panic(|| run(&feed)) {
                feed.state.lock().failure.get_or_insert(error);
                (feed.waker)();
            }
        });
        thread
            .map(drop)
            .map_err(|error| SqlError::new(SqlState::OutOfMemory, format!("could not start a thread: {error}")))
    }

    /// A new partition's start is logged at once, so that records that expire before they are read are missed.
    fn add_partitions(&mut self, starts: &[i64], clock: i64, slice: &mut Slice) {
        for (number, &offset) in starts.iter().enumerate().skip(self.partitions.len()) {
            let resumed = self.resumed.get(&number);
            let watermark = resumed.and_then(|resumed| resumed.1).max(self.watermark);
            self.partitions.push(Partition {
                offset,
                watermark,
                is_at_end: false,
                heard: clock,
                written_at: None,
                lead: (offset, watermark),
            });
            slice.extents.extend(resumed.is_none().then(|| self.extent(number, offset)));
        }
    }

    fn extent(&self, number: usize, end: i64) -> Extent {
        let partition = &self.partitions[number];
        let floor = partition.watermark.max(self.watermark);
        Extent {
            partition: self.feed.source.partition_name(number),
            start: at(partition.offset),
            end: at(end),
            kind: ExtentKind::Messages,
            floor,
            watermark: floor,
            clock: machine_clock(),
            seam: Some(Seam { has_late: false, has_future: false, is_lifted: false }),
            ..Extent::default()
        }
    }

    fn deliver(&mut self, piece: Piece, clock: i64, slice: &mut Slice) -> SqlResult<()> {
        let mut extent = self.extent(piece.partition, piece.end);
        let partition = &mut self.partitions[piece.partition];
        partition.is_at_end = piece.is_last || (partition.is_at_end && piece.records.is_none());
        if let Some((parcel, pending)) = piece.records {
            let (chunk, checksum) = pending.try_recv().expect("only decoded pieces are taken")?;
            let earlier_rejects = slice.rejected.len();
            extent.watermark = chunk.accept(&extent, self.feed.source.schema.of_rows(), slice);
            extent.checksum = checksum;
            let has = |reason| slice.rejected[earlier_rejects..].iter().any(|rejected| rejected.reason == reason);
            extent.seam = Some(Seam { has_late: has(Reason::Late), has_future: has(Reason::Future), is_lifted: false });
            let written_at = parcel.batch.messages.last().and_then(|message| message.timestamp?.checked_mul(1000));
            (partition.heard, partition.written_at) = (clock, written_at);
        }
        if partition.offset < piece.end {
            (partition.offset, partition.watermark, self.has_moved) = (piece.end, extent.watermark, true);
            slice.extents.push(extent);
        }
        Ok(())
    }

    /// Those whose rows would only pile up as state, while another has a backlog of earlier ones.
    fn find_ahead(&mut self, is_behind: &[bool]) -> BTreeSet<usize> {
        let with_backlog = self.partitions.iter().zip(is_behind).filter(|(_, is_behind)| **is_behind);
        let least = with_backlog.filter_map(|(partition, _)| partition.watermark).min();
        let mut ahead = BTreeSet::new();
        for (number, partition) in self.partitions.iter_mut().enumerate() {
            if !self.outlook.has_backlog || least.is_none() || partition.lead.1 <= least {
                partition.lead = (partition.offset, partition.watermark);
            }
            ahead.extend((partition.offset - partition.lead.0 > MAX_LEAD_OFFSETS).then_some(number));
        }
        ahead
    }

    /// Moves the watermark to the least of the partitions that are not idle, or else on with the clock. One that may
    /// have records to read, as all may while the brokers are away, is not idle.
    fn assess(&mut self, state: &mut State, clock: i64) {
        let retrying = state.broker_trouble.clone().or_else(|| state.registry_trouble.clone());
        let mut is_behind: Vec<bool> =
            self.partitions.iter().zip(&state.ends).map(|(it, &end)| it.offset < end).collect();
        is_behind.resize(state.starts.len(), true);
        state.queue.iter().for_each(|piece| is_behind[piece.partition] = true);
        let behind = self.partitions.iter().zip(&is_behind).filter(|(_, is_behind)| **is_behind);
        self.outlook = Outlook {
            has_backlog: retrying.is_none() && is_behind.contains(&true),
            written_at: behind.filter_map(|(partition, _)| partition.written_at).min(),
            retrying,
            ..Outlook::default()
        };
        state.ahead = self.find_ahead(&is_behind);
        let schema = self.feed.source.schema.of_rows();
        if schema.event_time.is_none() || self.partitions.len() < state.starts.len() {
            return;
        }
        let silent_at =
            |partition: &Partition| schema.idle_timeout.map(|timeout| partition.heard.saturating_add(timeout));
        let is_idle = |(number, partition): &(usize, &Partition)| {
            let is_drained = partition.is_at_end && !is_behind[*number] && self.outlook.retrying.is_none();
            is_drained && silent_at(partition).is_some_and(|silent_at| silent_at <= clock)
        };
        let laggard = self.partitions.iter().enumerate().filter(|it| !is_idle(it)).min_by_key(|(_, it)| it.watermark);
        let watermark = if let Some((number, laggard)) = laggard {
            self.outlook.laggard = Some(self.feed.source.partition_name(number));
            self.outlook.alarm = self.partitions.iter().filter_map(silent_at).filter(|&at| at > clock).min();
            laggard.watermark
        } else {
            let greatest = self.partitions.iter().filter_map(|partition| partition.watermark).max();
            let since = self.partitions.iter().map(|partition| partition.heard).max().unwrap_or(clock);
            let silence =
                greatest.zip(schema.idle_timeout).map(|(watermark, timeout)| Silence { since, watermark, timeout });
            self.outlook.alarm = silence.map(|silence| silence.alarm_after(clock));
            silence.map(|silence| silence.watermark_at(clock))
        };
        self.watermark = self.watermark.max(watermark);
    }
}

impl SourceReader for KafkaReader {
    fn read(&mut self, clock: i64) -> SqlResult<Option<Slice>> {
        let (feed, mut slice, before) = (self.feed.clone(), Slice::default(), self.watermark);
        let mut state = feed.state.lock();
        if let Some(failure) = &state.failure {
            return Err(failure.clone());
        }
        self.add_partitions(&state.starts, clock, &mut slice);
        let (mut pieces, mut cost) = (Vec::new(), 0);
        let is_decoded = |piece: &mut Piece| piece.records.as_ref().is_none_or(|(_, pending)| !pending.is_empty());
        while cost < slice_cost(&feed.pool)
            && let Some(piece) = state.queue.pop_front_if(is_decoded)
        {
            cost += piece.records.as_ref().map_or(0, |(parcel, _)| parcel.batch.cost());
            pieces.push(piece);
        }
        state.queued_cost -= cost;
        drop(state);
        feed.has_room.notify_all();
        pieces.into_iter().try_for_each(|piece| self.deliver(piece, clock, &mut slice))?;
        feed.source.schema.stamp(&mut slice.changes, clock)?;

        let mut state = feed.state.lock();
        let has_reached = |ends: &[i64]| {
            ends.len() <= self.partitions.len() && ends.iter().zip(&self.partitions).all(|(&end, it)| it.offset >= end)
        };
        while let Some((asked, _)) = state.answers.pop_front_if(|(_, ends)| has_reached(ends)) {
            self.reached = asked;
        }
        self.assess(&mut state, clock);
        let lag: i64 = self.partitions.iter().zip(&state.ends).map(|(it, end)| (end - it.offset).max(0)).sum();
        slice.wants_copy = cost <= MAX_COPIED_COST && lag <= MAX_COPIED_LAG;
        Ok((!slice.extents.is_empty() || self.watermark != before).then_some(slice))
    }

    fn build_columns(&mut self, wanted: &[bool]) {
        let built: Arc<[bool]> = self.feed.source.schema.columns_to_build(wanted).into();
        let mut state = self.feed.state.lock();
        if built.iter().zip(state.built.iter()).any(|(&now, &before)| now && !before) {
            for (parcel, pending) in state.queue.iter_mut().filter_map(|piece| piece.records.as_mut()) {
                *pending = self.feed.start_decoding(parcel, &built);
            }
        }
        state.built = built;
    }

    /// Only the brokers know the ends, so the mark is the number of the request for them.
    fn mark(&mut self) -> SqlResult<Mark> {
        let version = self.feed.request(|state| {
            state.asked += 1;
            state.asked
        });
        Ok(Mark(vec![PartitionMark { version, bytes: 0 }]))
    }

    fn has_reached(&self, mark: &Mark) -> bool {
        mark.0.iter().all(|mark| self.reached >= mark.version)
    }

    fn is_finished(&self) -> bool {
        false
    }

    fn watermark(&self) -> Option<i64> {
        self.watermark
    }

    fn outlook(&self) -> Outlook {
        self.outlook.clone()
    }

    fn acknowledgement(&mut self) -> Option<Acknowledgement> {
        std::mem::take(&mut self.has_moved).then(|| {
            let (feed, offsets) = (self.feed.clone(), self.partitions.iter().map(|it| it.offset).collect());
            Box::new(move || feed.request(|state| state.uncommitted = Some(offsets))) as Acknowledgement
        })
    }
}

impl Drop for KafkaReader {
    fn drop(&mut self) {
        self.feed.stop();
    }
}
