//! Window functions.
//!
//! Algebra: Δ = results(new partition) − results(old partition), over only the rows that changed
//!          or that a change can reach.
//! State:   every row, sorted within its partition, with cached aggregates of runs of rows.
//!          A watermark frees whole partitions or, if it bounds the order, their oldest rows.
//! Cost:    logarithmic for each changed row and each whose result it can alter.

mod aggregates;
mod evaluate;
mod forget;
mod frames;
mod reach;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use millrace_scalar::{Env, Evaluator, SqlResult, SqlType};

use self::forget::Forgotten;
use super::aggregate::partial::{Fold, Partial};
use super::sorted::{Sorter, peers, sort_key, time_key};
use super::{Operator, Output, Thresholds};
use crate::plan::{FrameBound, FrameUnit, Node, Ranking, Window, WindowCall, WindowFunction};
use crate::state::{
    Bag, Bytes, Image, Keyed, Part, Size, Slot, Timers, Timetable, Touched, Value, Writer, pack, unpack,
};
use crate::time::{Threshold, earliest, time_values};
use crate::{BATCH_ROWS, Changes, Times, Weight};

#[derive(Clone, Default)]
struct Partition {
    /// The summary has a partial result for each of [`Functions::folds`].
    rows: Bag<Vec<Partial>>,
    /// Each distinct sort key once. It is empty unless a call counts peer groups.
    groups: Bag,
    forgotten: Option<Rc<Forgotten>>,
}

impl Value for Partition {
    type Summary = Vec<Partial>;

    fn save(&self, image: &mut Image<Vec<Partial>>) {
        self.forgotten.iter().for_each(|forgotten| pack(forgotten, &mut image.head));
        image.bags.push(self.rows.clone());
    }

    fn load(&mut self, part: Part<'_>) {
        match part {
            Part::Head([]) => {}
            Part::Head(mut head) => self.forgotten = Some(unpack(&mut head)),
            Part::Entry { bytes, weight, .. } => _ = self.rows.add(&bytes, weight),
        }
    }
}

/// One copy of one row, in one version of its partition.
#[derive(Clone, Copy)]
struct Site<'a> {
    partition: &'a Partition,
    position: Weight,
    entry: &'a Bytes,
}

struct Call {
    spec: WindowCall,
    result: SqlType,
    /// For a frame whose start or end is a value.
    bounds: [Option<Evaluator>; 2],
    /// A position in [`Functions::folds`].
    fold: Option<usize>,
}

/// The calls over one window: all that is fixed by the plan.
struct Functions {
    sorter: Sorter,
    calls: Vec<Call>,
    /// The aggregates that have partial results, each with the position of its call.
    folds: Vec<(usize, Fold)>,
    env: Env,
}

pub(super) struct Windows {
    partition_by: Vec<usize>,
    functions: Functions,
    counts_groups: bool,
    partitions: Keyed<Partition>,
    /// The keys that have been loaded but not yet resumed.
    loaded: Touched,
    pending: Vec<(Slot, Bytes, Weight)>,
    row_expiry: Option<(Threshold, Timers<Slot>)>,
}

impl Windows {
    pub fn new(window: &Window, input: &Node, types: &[SqlType], thresholds: Thresholds, env: &Env) -> SqlResult<Self> {
        let (mut calls, mut folds) = (Vec::new(), Vec::new());
        for (spec, result) in window.calls.iter().zip(&types[input.types.len()..]) {
            let bound = |bound: &FrameBound| match bound {
                FrameBound::Value(value) => Evaluator::new(value, env).map(Some),
                _ => Ok(None),
            };
            let mut position = None;
            if let WindowFunction::Aggregate(function) = &spec.function
                && let Some(fold) = Fold::new(function, spec.args.first().map(|&arg| &input.types[arg]), result)
            {
                position = Some(folds.len());
                folds.push((calls.len(), fold));
            }
            let bounds = [bound(&spec.frame.start)?, bound(&spec.frame.end)?];
            calls.push(Call { spec: spec.clone(), result: result.clone(), bounds, fold: position });
        }
        let counts_groups = |call: &WindowCall| {
            call.frame.unit == FrameUnit::Groups || call.function == WindowFunction::Rank(Ranking::DenseRank)
        };
        let sorter = Sorter { order: window.order.clone(), types: input.types.clone() };
        let [expiry, _] = thresholds.expiry;
        let by_partition = expiry.as_ref().is_some_and(|expiry| window.partition.contains(&expiry.column));
        Ok(Self {
            partitions: Keyed::expiring(expiry.clone().filter(|_| by_partition)),
            row_expiry: expiry.filter(|_| !by_partition).map(|expiry| (expiry, Timers::default())),
            partition_by: window.partition.clone(),
            loaded: Touched::default(),
            functions: Functions { sorter, calls, folds, env: env.clone() },
            counts_groups: window.calls.iter().any(counts_groups),
            pending: Vec::new(),
        })
    }

    /// This epoch's changes, sorted by partition and row, with none that cancel.
    fn net_changes(&mut self) -> Vec<(Slot, Bytes, Weight)> {
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort_unstable();
        let mut net = Vec::new();
        for partition in pending.chunk_by(|a, b| a.0 == b.0) {
            let (slot, before) = (partition[0].0, net.len());
            for copies in partition.chunk_by(|a, b| a.1 == b.1) {
                let weight: Weight = copies.iter().map(|copy| copy.2).sum();
                net.extend((weight != 0).then(|| (slot, copies[0].1.clone(), weight)));
            }
            if net.len() == before && self.partitions[slot].rows.is_empty() {
                self.partitions.remove(slot);
            }
        }
        net
    }

    /// Returns the partition as it was.
    fn apply(&mut self, changes: &[(Slot, Bytes, Weight)]) -> Partition {
        let partition = &mut self.partitions[changes[0].0];
        let old = partition.clone();
        changes.iter().for_each(|(_, entry, weight)| _ = partition.rows.add(entry, *weight));
        if self.counts_groups {
            for group in changes.chunk_by(|a, b| sort_key(&a.1) == sort_key(&b.1)) {
                let key = sort_key(&group[0].1);
                let [was, is] = [&old.rows, &partition.rows].map(|rows| Weight::from(!peers(rows, key).is_empty()));
                partition.groups.add(&Bytes::new(key), is - was);
            }
        }
        old
    }
}

impl Operator for Windows {
    fn push(&mut self, _: usize, changes: Changes, _: &mut dyn Output) {
        let slots = self.partitions.intern_rows(&self.partition_by, changes.columns(), changes.len());
        if let Some((expiry, timers)) = &mut self.row_expiry {
            let times = time_values(&changes.columns()[expiry.column]);
            timers.schedule(times.iter().zip(&slots).filter_map(|(time, &slot)| Some((time?, slot))).collect());
        }
        let rows = slots.into_iter().zip(self.functions.sorter.entries(&changes)).zip(changes.weights());
        self.pending.extend(rows.map(|((slot, entry), &weight)| (slot, entry, weight)));
    }

    fn close(&mut self, output: &mut dyn Output) {
        let net = self.net_changes();
        let changed: Vec<_> = net.chunk_by(|a, b| a.0 == b.0).map(|changes| (changes, self.apply(changes))).collect();

        let mut sites = [Vec::new(), Vec::new()];
        for (changes, old) in &changed {
            let versions = [old, &self.partitions[changes[0].0]];
            let reached = reach::reached(&self.functions, versions, changes.iter().map(|change| &change.1));
            for ((partition, ranges), sites) in versions.into_iter().zip(reached).zip(&mut sites) {
                for range in ranges {
                    partition.rows.for_each(range, |entry, copies| {
                        sites.extend(copies.map(|position| Site { partition, position, entry }));
                    });
                }
            }
        }
        let mut results = Vec::new();
        for (sites, weight) in sites.iter().zip([-1, 1]) {
            results.extend(sites.chunks(BATCH_ROWS).map(|sites| self.functions.evaluate(sites, weight, output)));
        }
        if sites.iter().all(|sites| !sites.is_empty()) {
            results = Changes::concat(&results).consolidated().chunks().collect();
        }
        results.into_iter().for_each(|changes| output.emit(changes));

        for (changes, _) in changed {
            if self.partitions[changes[0].0].rows.is_empty() {
                self.partitions.remove(changes[0].0);
            }
        }
    }

    fn advance(&mut self, times: &Times, _: &mut dyn Output) -> Option<i64> {
        let by_partition = self.partitions.expire(times);
        let by_row = self.row_expiry.as_mut().and_then(|(expiry, timers)| {
            let horizon = expiry.at(times);
            let mut slots: Vec<Slot> = timers.take_before(horizon).into_iter().map(|(_, slot)| slot).collect();
            slots.sort_unstable();
            slots.dedup();
            let horizon = time_key(horizon, &self.functions.sorter.types[expiry.column]);
            slots.into_iter().for_each(|slot| self.functions.forget_before(&mut self.partitions[slot], &horizon));
            expiry.alarm(times, timers.earliest())
        });
        earliest([by_partition, by_row])
    }

    fn emits_on_close(&self) -> bool {
        true
    }

    fn save(&mut self, out: &mut Writer<'_>) {
        self.partitions.save(out);
    }

    fn load(&mut self, record: &[u8], weight: Weight) {
        self.loaded.insert(self.partitions.load(record, weight));
    }

    fn resume(&mut self, _: &Times) {
        for slot in self.loaded.take() {
            let Partition { rows, groups, .. } = &mut self.partitions[slot];
            if self.counts_groups {
                let mut previous = None;
                rows.for_each_entry(|entry| {
                    if previous.replace(sort_key(&entry.bytes)) != Some(sort_key(&entry.bytes)) {
                        groups.add(&Bytes::new(sort_key(&entry.bytes)), 1);
                    }
                });
            }
            if let Some((expiry, timers)) = &mut self.row_expiry {
                timers.schedule(self.functions.sorter.times(rows, expiry.column).map(|time| (time, slot)).collect());
            }
        }
    }

    fn can_spill(&self) -> bool {
        true
    }

    fn list_timers(&self, out: &mut Timetable<'_>) {
        self.partitions.list_timers(out);
        if let Some((expiry, timers)) = &self.row_expiry {
            self.partitions.list_own_timers(Some(expiry), timers, |&slot| slot, out);
        }
    }

    fn state_size(&self) -> Size {
        self.partitions.size(|partition| partition.rows.size() + Size { rows: 0, ..partition.groups.size() })
    }
}
