//! Top-N by row number over input that never retracts.
//!
//! Algebra: a row that falls out of the first N can never return.
//! State:   the first N rows of each partition.
//! Cost:    a few comparisons for a row that does not make it, and O(N) for one that does.

use millrace_scalar::row::Rows;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::operators::sorted::{Ranked, Sorter, entries, sort_key};
use crate::operators::{Operator, Output};
use crate::plan::TopN;
use crate::spill::compare;
use crate::state::{Bytes, Keyed, Size, Slot, Timetable, Touched, Writer};
use crate::time::Threshold;
use crate::{Changes, Times, Weight};

/// One copy of a row.
#[derive(Serialize, Deserialize)]
struct Kept {
    entry: Bytes,
    /// The rank under which the output has it, or 0 if it does not. Without a rank column it is 1.
    shown_as: i64,
}

pub(super) struct AppendOnlyTopN {
    top_n: TopN,
    sorter: Sorter,
    capacity: usize,
    partitions: Keyed<SmallVec<[Kept; 1]>>,
    touched: Touched,
    changed: Vec<Ranked>,
}

impl AppendOnlyTopN {
    pub fn new(top_n: &TopN, sorter: Sorter, capacity: usize, expiry: Option<Threshold>) -> Self {
        let (touched, changed) = Default::default();
        Self { top_n: top_n.clone(), sorter, capacity, partitions: Keyed::expiring(expiry), touched, changed }
    }

    /// The rows whose sort keys are among the first of their partitions, both in the state and in the batch. Those of
    /// one partition are adjacent.
    fn contenders(&self, slots: &[Slot], keys: &Rows, weights: &[Weight]) -> Vec<u32> {
        let rows = (0..slots.len()).filter(|&row| weights[row] > 0);
        let mut rows: Vec<u64> = rows.map(|row| u64::from(slots[row]) << 32 | row as u64).collect();
        rows.sort_unstable();
        let key_of = |row: u64| keys.row(row as u32 as usize);
        let mut contenders = Vec::with_capacity(rows.len());
        for rows in rows.chunk_by_mut(|left, right| left >> 32 == right >> 32) {
            let last = self.partitions[(rows[0] >> 32) as Slot].get(self.capacity - 1);
            let mut limit = last.map(|last| sort_key(&last.entry));
            if rows.len() > self.capacity {
                let by_key = |left: &u64, right: &u64| compare(key_of(*left), key_of(*right));
                let last = key_of(*rows.select_nth_unstable_by(self.capacity - 1, by_key).1);
                limit = Some(limit.map_or(last, |limit| limit.min(last)));
            }
            let has_chance = |row: &u64| limit.is_none_or(|limit| compare(key_of(*row), limit).is_le());
            contenders.extend(rows.iter().copied().filter(has_chance).map(|row| row as u32));
        }
        contenders
    }
}

impl Operator for AppendOnlyTopN {
    fn push(&mut self, _: usize, changes: Changes, _: &mut dyn Output) {
        let slots = self.partitions.intern_rows(&self.top_n.partition, changes.columns(), changes.len());
        let keys = self.sorter.sort_keys(changes.columns(), changes.len());

        // Only a row that could make it is encoded whole.
        let rows = self.contenders(&slots, &keys, changes.weights());
        let candidates = changes.take(rows.clone());
        let exact = Rows::exact(candidates.columns(), candidates.len());
        let entries = entries(rows.iter().map(|&row| keys.row(row as usize)), &exact);

        for ((entry, &row), &copies) in entries.into_iter().zip(&rows).zip(candidates.weights()) {
            let slot = slots[row as usize];
            let list = &mut self.partitions[slot];
            let first = list.partition_point(|kept| kept.entry <= entry);
            for place in (first..self.capacity).take(copies as usize) {
                if list.len() == self.capacity
                    && let Some(Kept { entry, shown_as: rank @ 1.. }) = list.pop()
                {
                    self.changed.push(Ranked { entry, rank, weight: -1 });
                }
                list.insert(place, Kept { entry: entry.clone(), shown_as: 0 });
                self.touched.insert(slot);
            }
        }
    }

    fn close(&mut self, output: &mut dyn Output) {
        for slot in self.touched.take() {
            // A row's place only grows, so none goes back into the offset.
            for (place, kept) in self.partitions[slot].iter_mut().enumerate().skip(self.top_n.offset as usize) {
                let rank = if self.top_n.with_rank { place as i64 + 1 } else { 1 };
                let shown_as = std::mem::replace(&mut kept.shown_as, rank);
                if shown_as != rank {
                    if shown_as != 0 {
                        self.changed.push(Ranked { entry: kept.entry.clone(), rank: shown_as, weight: -1 });
                    }
                    self.changed.push(Ranked { entry: kept.entry.clone(), rank, weight: 1 });
                }
            }
        }
        self.sorter.emit(&std::mem::take(&mut self.changed), self.top_n.with_rank, output);
    }

    fn advance(&mut self, times: &Times, _: &mut dyn Output) -> Option<i64> {
        self.partitions.expire(times)
    }

    fn emits_on_close(&self) -> bool {
        true
    }

    fn save(&mut self, out: &mut Writer<'_>) {
        self.partitions.save(out);
    }

    fn load(&mut self, record: &[u8], weight: Weight) {
        self.partitions.load(record, weight);
    }

    fn can_spill(&self) -> bool {
        true
    }

    fn list_timers(&self, out: &mut Timetable<'_>) {
        self.partitions.list_timers(out);
    }

    fn state_size(&self) -> Size {
        self.partitions.size(|list| {
            let spilled = if list.spilled() { list.capacity() * size_of::<Kept>() } else { 0 };
            Size { rows: list.len(), bytes: spilled + list.iter().map(|kept| kept.entry.heap_bytes()).sum::<usize>() }
        })
    }
}
