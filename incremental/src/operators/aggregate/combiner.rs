//! Aggregates a batch on the worker that has it, so that a hot key crosses the exchange as one row.
//!
//! Algebra: a group's rows become one of them, with their total weight and one more column, which holds the state of
//!          each accumulator. `GROUP BY` merges that instead of reading the row's arguments.
//! State:   none that matters to the result: a batch may as well be passed on as it is.
//! Cost:    that of the aggregate, on a table that fits in the cache. Batches of mostly different keys are soon
//!          passed on unseen.

use std::sync::Arc;

use arrow::array::BinaryViewBuilder;
use millrace_scalar::row::Rows;

use super::accumulator::Update;
use super::{Call, Filtered};
use crate::Changes;
use crate::changes::take_columns;
use crate::state::{Image, Keyed, Slot};

/// A smaller batch is not worth the set-up.
const LEAST_ROWS: usize = if cfg!(test) { 2 } else { 256 };
/// Packing and merging a group's state costs about as much as exchanging this many rows.
const ROWS_PER_GROUP: usize = if cfg!(test) { 1 } else { 5 };
/// Each attempt that fails doubles the number of batches until the next, up to this.
const LONGEST_PAUSE: usize = 128;

pub(crate) struct Combiner {
    keys: Vec<usize>,
    calls: Vec<Call>,
    pause: usize,
    batches_to_pass: usize,
}

impl Combiner {
    /// `None` unless every call can be merged.
    pub(super) fn new(keys: Vec<usize>, calls: Vec<Call>) -> Option<Self> {
        let can_merge = calls.iter().all(|call| call.accumulator.can_merge());
        can_merge.then_some(Self { keys, calls, pause: 1, batches_to_pass: 0 })
    }

    pub fn combine(&mut self, changes: Changes) -> Changes {
        if changes.len() < LEAST_ROWS {
            return changes;
        }
        if self.batches_to_pass > 0 {
            self.batches_to_pass -= 1;
            return changes;
        }
        let mut groups = Keyed::<()>::default();
        let slots = groups.intern_all(&Rows::keys(self.keys.iter().map(|&key| &changes.columns()[key]), changes.len()));
        if groups.len() * ROWS_PER_GROUP > changes.len() {
            (self.batches_to_pass, self.pause) = (self.pause, LONGEST_PAUSE.min(2 * self.pause));
            return changes;
        }
        self.pause = 1;
        self.aggregate(&changes, &slots, groups.len()).unwrap_or(changes)
    }

    /// `None` if a group has too many rows, which is for the aggregate to report.
    fn aggregate(&mut self, changes: &Changes, slots: &[Slot], groups: usize) -> Option<Changes> {
        let (mut rows, mut weights) = (vec![0; groups], vec![0; groups]);
        for ((&slot, weight), row) in slots.iter().zip(changes.weights()).zip(0..) {
            rows[slot as usize] = row;
            weights[slot as usize] = weight.checked_add(weights[slot as usize])?;
        }
        let filtered = Filtered::new(&self.calls, changes);
        for call in &mut self.calls {
            call.accumulator.grow(groups);
            call.accumulator.update(Update { columns: changes.columns(), slots, weights: filtered.of(call.filter) });
        }
        let (mut states, mut image) = (BinaryViewBuilder::with_capacity(groups), Image::default());
        for slot in 0..groups as Slot {
            self.calls.iter().for_each(|call| call.accumulator.save(slot, &mut image));
            states.append_value(&image.head);
            image.head.clear();
        }
        self.calls.iter_mut().for_each(|call| call.accumulator.grow(0));
        let mut columns = take_columns(changes.columns(), rows);
        columns.push(Arc::new(states.finish()));
        Some(Changes::new(columns, weights))
    }
}
