//! Temporal join: each left row with the version of its key that held at its time.
//!
//! Algebra: a version governs the left rows from its time up to the next version's. Changing it
//!          revises those rows alone.
//! State:   both inputs by key, in order of time. A left row expires once no version can come before
//!          it, and a version once a later one has expired too.
//! Cost:    logarithmic for each changed row and each revised one.

use std::ops::Range;

use millrace_scalar::Datum;
use millrace_scalar::row::Rows;

use super::join::KeyColumns;
use super::sorted::{Sorter, entries, peers, sort_key, time_key};
use super::{Operator, Output, Thresholds};
use crate::plan::{AsOfJoin, Node, SortKey};
use crate::state::{Bag, Bytes, Keyed, Size, Slot, Timers, Timetable, Touched, Writer};
use crate::time::{Threshold, earliest, time_values};
use crate::{BATCH_ROWS, Changes, Times, Weight};

const ROWS: usize = 0;
const VERSIONS: usize = 1;

struct Side {
    keys: KeyColumns,
    time: usize,
    sorter: Sorter,
    pending: Vec<(Slot, Bytes, Weight)>,
    expiry: Option<Threshold>,
    timers: Timers<Slot>,
    /// The sort key below which entries have expired.
    expired: Vec<u8>,
}

pub(super) struct AsOf {
    sides: [Side; 2],
    groups: Keyed<[Bag; 2]>,
    /// The keys that have been loaded but not yet resumed.
    loaded: Touched,
    /// A version that is all NULLs.
    no_version: Bytes,
}

/// A left row, its version, and a weight.
type Pair = (Bytes, Option<Bytes>, Weight);

impl AsOf {
    pub fn new(join: &AsOfJoin, inputs: [&Node; 2], thresholds: Thresholds) -> Self {
        let side = |port: usize| {
            let order = vec![SortKey { column: join.times[port], order: Default::default() }];
            let mut keys = KeyColumns::of(&join.keys, port);
            keys.require(join.times[port]);
            let (sorter, expiry) =
                (Sorter { order, types: inputs[port].types.clone() }, thresholds.expiry[port].clone());
            let (pending, timers, expired) = Default::default();
            Side { keys, time: join.times[port], sorter, pending, expiry, timers, expired }
        };
        let nulls: Vec<_> = inputs[VERSIONS].types.iter().map(|ty| Datum::to_array([&Datum::Null], ty)).collect();
        let no_version = entries([&[][..]].into_iter(), &Rows::exact(&nulls, 1)).remove(0);
        Self { sides: [ROWS, VERSIONS].map(side), groups: Keyed::default(), loaded: Touched::default(), no_version }
    }

    fn emit(&self, pairs: &[Pair], output: &mut dyn Output) {
        for pairs in pairs.chunks(BATCH_ROWS) {
            let mut columns = self.sides[ROWS].sorter.decode(pairs.iter().map(|pair| &pair.0));
            let versions = pairs.iter().map(|pair| pair.1.as_ref().unwrap_or(&self.no_version));
            columns.extend(self.sides[VERSIONS].sorter.decode(versions));
            output.emit(Changes::new(columns, pairs.iter().map(|pair| pair.2).collect::<Vec<_>>()));
        }
    }
}

fn version_at(versions: &Bag, time: &[u8]) -> Option<Bytes> {
    versions.at(peers(versions, time).end - 1).cloned()
}

/// Applies one key's sorted changes to its versions, and revises the rows that they govern.
fn revise([rows, versions]: &mut [Bag; 2], changes: &[(Slot, Bytes, Weight)], pairs: &mut Vec<Pair>) {
    let old = versions.clone();
    changes.iter().for_each(|(_, entry, weight)| _ = versions.add(entry, *weight));
    let mut times: Vec<&[u8]> = changes.iter().map(|change| sort_key(&change.1)).collect();
    times.dedup();
    for (index, &time) in times.iter().enumerate() {
        let (was, is) = (version_at(&old, time), version_at(versions, time));
        let next_version = versions.at(peers(versions, time).end).map(|entry| sort_key(entry));
        let until = next_version.into_iter().chain(times.get(index + 1).copied()).min();
        let governed: Range<Weight> =
            peers(rows, time).start..until.map_or(rows.total(), |until| peers(rows, until).start);
        if was != is {
            rows.for_each(governed, |row, copies| {
                let copies = copies.end - copies.start;
                pairs.extend([(row.clone(), was.clone(), -copies), (row.clone(), is.clone(), copies)]);
            });
        }
    }
}

impl Operator for AsOf {
    fn push(&mut self, port: usize, changes: Changes, output: &mut dyn Output) {
        let (changes, unmatchable) = self.sides[port].keys.split_off_nulls(changes);
        if port == ROWS && !unmatchable.is_empty() {
            let rows = self.sides[ROWS].sorter.entries(&unmatchable).into_iter().zip(unmatchable.weights());
            self.emit(&rows.map(|(row, &weight)| (row, None, weight)).collect::<Vec<_>>(), output);
        }
        let side = &mut self.sides[port];
        let slots = self.groups.intern_all(&side.keys.encode(&changes));
        if side.expiry.is_some() {
            let times = time_values(&changes.columns()[side.time]);
            side.timers.schedule(times.values().iter().copied().zip(slots.iter().copied()).collect());
        }
        let rows = slots.into_iter().zip(side.sorter.entries(&changes)).zip(changes.weights());
        side.pending.extend(rows.map(|((slot, entry), &weight)| (slot, entry, weight)));
    }

    fn close(&mut self, output: &mut dyn Output) {
        let [rows, mut versions] = self.sides.each_mut().map(|side| std::mem::take(&mut side.pending));
        let mut pairs = Vec::new();
        versions.sort_unstable();
        versions
            .chunk_by(|a, b| a.0 == b.0)
            .for_each(|changes| revise(&mut self.groups[changes[0].0], changes, &mut pairs));
        for (slot, row, weight) in &rows {
            let group = &mut self.groups[*slot];
            pairs.push((row.clone(), version_at(&group[VERSIONS], sort_key(row)), *weight));
            if sort_key(row) >= &self.sides[ROWS].expired[..] {
                group[ROWS].add(row, *weight);
            }
        }
        self.emit(&pairs, output);
        self.groups.remove_if(rows.iter().chain(&versions).map(|change| change.0).collect(), |bags| {
            bags.iter().all(Bag::is_empty)
        });
    }

    fn advance(&mut self, times: &Times, _: &mut dyn Output) -> Option<i64> {
        let mut emptied = Vec::new();
        for (port, side) in self.sides.iter_mut().enumerate() {
            let Some(reached) = side.expiry.as_ref().map(|expiry| expiry.at(times)) else { continue };
            side.expired = time_key(reached, &side.sorter.types[side.time]);
            // A stale timer is harmless: whatever key has the slot now loses only what has expired.
            for (_, slot) in side.timers.take_before(reached) {
                let bag = &mut self.groups[slot][port];
                let expired = bag.take_leading(|entry| sort_key(entry) < &side.expired[..]);
                match expired.last() {
                    Some(latest) if port == VERSIONS => _ = bag.add(&latest.bytes, latest.weight),
                    _ => emptied.push(slot),
                }
            }
        }
        self.groups.remove_if(emptied, |bags| bags.iter().all(Bag::is_empty));
        earliest(self.sides.iter().map(|side| side.expiry.as_ref()?.alarm(times, side.timers.earliest())))
    }

    fn emits_on_close(&self) -> bool {
        true
    }

    fn save(&mut self, out: &mut Writer<'_>) {
        self.groups.save(out);
    }

    fn load(&mut self, record: &[u8], weight: Weight) {
        self.loaded.insert(self.groups.load(record, weight));
    }

    fn resume(&mut self, _: &Times) {
        let loaded = self.loaded.take();
        for (port, side) in self.sides.iter_mut().enumerate().filter(|(_, side)| side.expiry.is_some()) {
            for &slot in &loaded {
                side.timers.schedule(
                    side.sorter.times(&self.groups[slot][port], side.time).map(|time| (time, slot)).collect(),
                );
            }
        }
    }

    fn can_spill(&self) -> bool {
        true
    }

    fn list_timers(&self, out: &mut Timetable<'_>) {
        for side in &self.sides {
            self.groups.list_own_timers(side.expiry.as_ref(), &side.timers, |&slot| slot, out);
        }
    }

    fn state_size(&self) -> Size {
        self.groups.size(|bags| bags.iter().map(Bag::size).sum())
            + self.sides.iter().map(|side| side.timers.size()).sum()
    }
}

#[cfg(test)]
mod tests {
    use crate::plan::{AsOfJoin, JoinKey, Op, Plan};
    use crate::testing::{append_only, bigints, check, check_against_recomputation, expiring, plan};

    fn as_of() -> Plan {
        let keys = vec![JoinKey { left: 0, right: 0, nulls_match: false }];
        plan(Op::AsOfJoin(AsOfJoin { keys, times: [1, 1] }), 2, 3, bigints(6))
    }

    #[test]
    fn a_version_out_of_order_revises_only_the_rows_that_it_governs() {
        let changelog = "
            r+(1, 10, 7) +(1, 5, 0) +(1, 20, 0)  =>  +(1, 20, 0, 1, 10, 7) +(1, 5, 0, null, null, null)
            r+(1, 15, 8)                         =>  -(1, 20, 0, 1, 10, 7) +(1, 20, 0, 1, 15, 8)
            watermark(99, 99)                    =>
            +(1, 99, 0)                          =>  +(1, 99, 0, 1, 15, 8)   # the last version stays";
        check(expiring(as_of()), changelog);
    }

    #[test]
    fn it_equals_its_recomputation() {
        for seed in 0..6 {
            for plan in [as_of(), expiring(as_of()), expiring(append_only(as_of()))] {
                check_against_recomputation(&plan, seed);
            }
        }
    }
}
