//! Each row with the bounds of its session.
//!
//! Algebra: when a session's bounds change, by growing, merging, shrinking or splitting, its rows
//!          are retracted and emitted with the new ones. Behind a gate, only closed sessions show.
//! State:   each partition's rows in order of time, and its sessions' bounds.
//! Cost:    logarithmic for each changed row, and a step for each shown row whose session moves.

use std::collections::{BTreeMap, BTreeSet};

use super::{Extent, rows_with_a_time, window_columns};
use crate::operators::sorted::{Sorter, key_time};
use crate::operators::{Operator, Output, Thresholds};
use crate::plan::{Node, Sessions, SortKey};
use crate::state::{Bag, Bytes, Image, Keyed, Part, Size, Slot, Timers, Timetable, Touched, Value, Writer};
use crate::time::{Threshold, earliest};
use crate::{BATCH_ROWS, Changes, Times, Weight};

#[derive(Default)]
struct Partition {
    rows: Bag,
    /// The time of each session's last row, by that of its first.
    sessions: BTreeMap<i64, i64>,
}

impl Partition {
    /// The sessions that have a row within these times, latest first.
    fn overlapping(&self, from: i64, to: i64) -> impl Iterator<Item = Extent> {
        let sessions = self.sessions.range(..=to).rev().map(|(&first, &last)| Extent { first, last });
        sessions.take_while(move |session| session.last >= from)
    }

    /// Works out the sessions around a time at which rows came or went.
    fn regroup(&mut self, time: i64, gap: i64) {
        let start = self.rows.position(|entry| key_time(entry) < time);
        let end = self.rows.position(|entry| key_time(entry) <= time);
        let [before, after] = [start - 1, end].map(|position| self.rows.at(position).map(|entry| key_time(entry)));
        let near: Vec<Extent> = self.overlapping(before.unwrap_or(time), after.unwrap_or(time)).collect();
        near.iter().for_each(|session| _ = self.sessions.remove(&session.first));

        let earlier = before.zip(near.last()).map(|(last, session)| Extent { first: session.first, last });
        let own = (start < end).then_some(Extent { first: time, last: time });
        let later = after.zip(near.first()).map(|(first, session)| Extent { first, last: session.last });
        let mut previous: Option<Extent> = None;
        for piece in [earlier, own, later].into_iter().flatten() {
            let joined = previous.filter(|previous| piece.first <= previous.last.saturating_add(gap));
            let session = Extent { first: joined.unwrap_or(piece).first, last: piece.last };
            self.sessions.insert(session.first, session.last);
            previous = Some(session);
        }
    }
}

/// The sessions follow from the rows.
impl Value for Partition {
    type Summary = ();

    fn save(&self, image: &mut Image) {
        image.bags.push(self.rows.clone());
    }

    fn load(&mut self, part: Part<'_>) {
        if let Part::Entry { bytes, weight, .. } = part {
            self.rows.add(&bytes, weight);
        }
    }
}

type Labelled = (Bytes, Extent, Weight);

fn label(rows: &Bag, session: Extent, sign: Weight, out: &mut Vec<Labelled>) {
    let start = rows.position(|entry| key_time(entry) < session.first);
    let end = rows.position(|entry| key_time(entry) <= session.last);
    rows.for_each(start..end, |entry, copies| out.push((entry.clone(), session, sign * (copies.end - copies.start))));
}

pub(super) struct SessionRows {
    spec: Sessions,
    sorter: Sorter,
    partitions: Keyed<Partition>,
    /// The keys that have been loaded but not yet resumed.
    loaded: Touched,
    pending: Vec<(Slot, Bytes, Weight)>,
    gate: Option<Threshold>,
    /// The sessions that end before this are shown.
    closed_before: i64,
    closing: Timers<(Slot, Extent)>,
    expiry: Option<Threshold>,
    expiring: Timers<(Slot, Extent)>,
}

impl SessionRows {
    pub fn new(spec: &Sessions, input: &Node, thresholds: Thresholds) -> Self {
        let order = vec![SortKey { column: spec.time, order: Default::default() }];
        let Thresholds { gate, expiry: [expiry, _] } = thresholds;
        let (partitions, pending, closing, expiring) = Default::default();
        let closed_before = if gate.is_some() { i64::MIN } else { i64::MAX };
        let sorter = Sorter { order, types: input.types.clone() };
        Self {
            spec: spec.clone(),
            sorter,
            partitions,
            loaded: Touched::default(),
            pending,
            gate,
            closed_before,
            closing,
            expiry,
            expiring,
        }
    }

    /// Applies one partition's sorted changes. Returns the sessions that are new.
    fn apply(&mut self, changes: &[(Slot, Bytes, Weight)], out: &mut Vec<Labelled>) -> Vec<Extent> {
        let (gap, partition) = (self.spec.gap, &mut self.partitions[changes[0].0]);
        let near = |partition: &Partition| -> BTreeSet<Extent> {
            let times = changes.iter().map(|change| key_time(&change.1));
            times.flat_map(|time| partition.overlapping(time.saturating_sub(gap), time.saturating_add(gap))).collect()
        };
        let (old_rows, old) = (partition.rows.clone(), near(partition));
        for at_one_time in changes.chunk_by(|a, b| key_time(&a.1) == key_time(&b.1)) {
            at_one_time.iter().for_each(|(_, entry, weight)| _ = partition.rows.add(entry, *weight));
            partition.regroup(key_time(&at_one_time[0].1), gap);
        }
        let new = near(partition);

        let is_shown = |session: &&Extent| session.end(gap) < self.closed_before;
        old.difference(&new).filter(is_shown).for_each(|&session| label(&old_rows, session, -1, out));
        new.difference(&old).filter(is_shown).for_each(|&session| label(&partition.rows, session, 1, out));
        for (_, entry, weight) in changes {
            let session = partition.overlapping(key_time(entry), key_time(entry)).next();
            let unmoved = session.iter().filter(|session| old.contains(session)).find(is_shown);
            out.extend(unmoved.map(|&session| (entry.clone(), session, *weight)));
        }
        new.difference(&old).copied().collect()
    }

    /// Waits for the ends of new sessions.
    fn watch(&mut self, timers: Vec<(i64, (Slot, Extent))>) {
        self.closing.schedule(timers.iter().copied().filter(|&(end, _)| end >= self.closed_before).collect());
        if self.expiry.is_some() {
            self.expiring.schedule(timers);
        }
    }

    /// The sessions of due timers that still have those bounds, each once.
    fn still_standing(&self, due: Vec<(i64, (Slot, Extent))>) -> BTreeSet<(Slot, Extent)> {
        let stands = |&(slot, session): &(Slot, Extent)| {
            self.partitions[slot].sessions.get(&session.first) == Some(&session.last)
        };
        due.into_iter().map(|(_, session)| session).filter(stands).collect()
    }

    fn emit(&self, rows: &[Labelled], output: &mut dyn Output) {
        for rows in rows.chunks(BATCH_ROWS) {
            let mut columns = self.sorter.decode(rows.iter().map(|row| &row.0));
            columns.extend(window_columns(rows.iter().map(|row| row.1), self.spec.gap));
            output.emit(Changes::new(columns, rows.iter().map(|row| row.2).collect::<Vec<_>>()));
        }
    }
}

impl Operator for SessionRows {
    fn push(&mut self, _: usize, changes: Changes, _: &mut dyn Output) {
        let changes = rows_with_a_time(changes, self.spec.time);
        let slots = self.partitions.intern_rows(&self.spec.partition, changes.columns(), changes.len());
        let rows = slots.into_iter().zip(self.sorter.entries(&changes)).zip(changes.weights());
        self.pending.extend(rows.map(|((slot, entry), &weight)| (slot, entry, weight)));
    }

    fn close(&mut self, output: &mut dyn Output) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort_unstable();
        let (mut changed, mut timers) = (Vec::new(), Vec::new());
        for changes in pending.chunk_by(|a, b| a.0 == b.0) {
            let (slot, gap) = (changes[0].0, self.spec.gap);
            timers.extend(
                self.apply(changes, &mut changed).into_iter().map(|session| (session.end(gap), (slot, session))),
            );
            if self.partitions[slot].rows.is_empty() {
                self.partitions.remove(slot);
            }
        }
        self.emit(&changed, output);
        self.watch(timers);
    }

    fn advance(&mut self, times: &Times, output: &mut dyn Output) -> Option<i64> {
        if let Some(gate) = &self.gate {
            self.closed_before = self.closed_before.max(gate.at(times));
            let (due, mut closed) = (self.closing.take_before(self.closed_before), Vec::new());
            self.still_standing(due)
                .into_iter()
                .for_each(|(slot, session)| label(&self.partitions[slot].rows, session, 1, &mut closed));
            self.emit(&closed, output);
        }
        if let Some(expiry) = &self.expiry {
            let due = self.expiring.take_before(expiry.at(times));
            for (slot, session) in self.still_standing(due) {
                let partition = &mut self.partitions[slot];
                partition.sessions.remove(&session.first);
                partition.rows.take_leading(|entry| key_time(entry) <= session.last);
                if partition.sessions.is_empty() {
                    self.partitions.remove(slot);
                }
            }
        }
        let waits = [(&self.gate, &self.closing), (&self.expiry, &self.expiring)];
        earliest(waits.map(|(threshold, timers)| threshold.as_ref()?.alarm(times, timers.earliest())))
    }

    fn save(&mut self, out: &mut Writer<'_>) {
        self.partitions.save(out);
    }

    fn load(&mut self, record: &[u8], weight: Weight) {
        self.loaded.insert(self.partitions.load(record, weight));
    }

    fn resume(&mut self, times: &Times) {
        self.closed_before = self.gate.as_ref().map_or(i64::MAX, |gate| gate.at(times));
        let (gap, mut timers) = (self.spec.gap, Vec::new());
        for slot in self.loaded.take() {
            let (partition, mut times) = (&mut self.partitions[slot], Vec::new());
            partition.rows.for_each_entry(|entry| times.push(key_time(&entry.bytes)));
            for run in times.chunk_by(|earlier, later| *later <= earlier.saturating_add(gap)) {
                let session = Extent { first: run[0], last: run[run.len() - 1] };
                partition.sessions.insert(session.first, session.last);
                timers.push((session.end(gap), (slot, session)));
            }
        }
        self.watch(timers);
    }

    fn can_spill(&self) -> bool {
        true
    }

    fn list_timers(&self, out: &mut Timetable<'_>) {
        for (threshold, timers) in [(&self.gate, &self.closing), (&self.expiry, &self.expiring)] {
            self.partitions.list_own_timers(threshold.as_ref(), timers, |&(slot, _)| slot, out);
        }
    }

    fn state_size(&self) -> Size {
        let sessions = |partition: &Partition| Size { rows: 0, bytes: partition.sessions.len() * size_of::<Extent>() };
        self.partitions.size(|partition| partition.rows.size() + sessions(partition))
            + self.closing.size()
            + self.expiring.size()
    }
}
