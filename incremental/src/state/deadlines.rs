//! A time for each slot, and the slots that a frontier has passed.

use arrow::array::ArrayRef;

use super::{Keyed, Size, Slot, Timers};
use crate::time::{Threshold, Times, time_values};

/// The slot has no deadline.
const NONE: i64 = i64::MIN;

pub(crate) struct Deadlines {
    threshold: Threshold,
    deadlines: Vec<i64>,
    /// Has a timer for each deadline, at or before it. Others are stale, and are dropped when due.
    timers: Timers<Slot>,
}

impl Deadlines {
    pub fn new(threshold: Threshold) -> Self {
        Self { threshold, deadlines: Vec::new(), timers: Timers::default() }
    }

    pub fn column(&self) -> usize {
        self.threshold.column
    }

    /// Moves each slot's deadline out to its row's time. A row with no time sets none.
    pub fn extend(&mut self, slots: &[Slot], columns: &[ArrayRef]) {
        self.extend_by(slots, &columns[self.column()]);
    }

    pub fn extend_by(&mut self, slots: &[Slot], times: &ArrayRef) {
        let times = time_values(times);
        self.extend_to(slots.iter().zip(&times).filter_map(|(&slot, time)| Some((time?, slot))));
    }

    pub fn extend_to(&mut self, deadlines: impl IntoIterator<Item = (i64, Slot)>) {
        let mut timers = Vec::new();
        for (time, slot) in deadlines {
            if self.deadlines.len() <= slot as usize {
                self.deadlines.resize(slot as usize + 1, NONE);
            }
            let (time, deadline) = (time.max(NONE + 1), &mut self.deadlines[slot as usize]);
            if *deadline == NONE {
                timers.push((time, slot));
            }
            *deadline = time.max(*deadline);
        }
        self.timers.schedule(timers);
    }

    pub fn is_set(&self, slot: Slot) -> bool {
        self.deadlines.get(slot as usize).is_some_and(|&deadline| deadline != NONE)
    }

    /// Call it before a slot is reused.
    pub fn cancel(&mut self, slot: Slot) {
        if let Some(deadline) = self.deadlines.get_mut(slot as usize) {
            *deadline = NONE;
        }
    }

    /// Gives each slot whose deadline has passed, once, and cancels the deadline.
    pub fn take_due(&mut self, times: &Times) -> Vec<Slot> {
        let reached = self.threshold.at(times);
        let (mut due, mut later) = (Vec::new(), Vec::new());
        for (_, slot) in self.timers.take_before(reached) {
            match self.deadlines[slot as usize] {
                NONE => {}
                deadline if deadline < reached => {
                    self.cancel(slot);
                    due.push(slot);
                }
                deadline => later.push((deadline, slot)),
            }
        }
        later.sort_unstable();
        later.dedup();
        self.timers.schedule(later);
        due
    }

    /// Removes the keys that are due, and returns the next alarm.
    pub fn expire<V: Default>(&mut self, keyed: &mut Keyed<V>, times: &Times) -> Option<i64> {
        self.take_due(times).into_iter().for_each(|slot| keyed.remove(slot));
        self.alarm(times)
    }

    pub fn alarm(&self, times: &Times) -> Option<i64> {
        self.threshold.alarm(times, self.timers.earliest())
    }

    pub fn size(&self) -> Size {
        Size::of_vec(&self.deadlines) + self.timers.size()
    }
}
