//! A time for each slot, and the slots that a frontier has passed.

use arrow::array::{Array, Int64Array};

use super::{KeyHash, Size, Slot, Timers, Timetable, pack, unpack};
use crate::time::{Threshold, Times};

/// The slot has no deadline.
const NONE: i64 = i64::MIN;

pub(crate) struct Deadlines {
    threshold: Threshold,
    deadlines: Vec<i64>,
    /// Has a timer for each deadline, at or before it. Others are stale, and are dropped when due.
    timers: Timers<Slot>,
    /// Timers not yet sorted into the others.
    fresh: Vec<(i64, Slot)>,
}

impl Deadlines {
    pub fn new(threshold: Threshold) -> Self {
        Self { threshold, deadlines: Vec::new(), timers: Timers::default(), fresh: Vec::new() }
    }

    pub fn threshold(&self) -> &Threshold {
        &self.threshold
    }

    pub fn column(&self) -> usize {
        self.threshold.column
    }

    /// Moves each slot's deadline out to its time. NULL sets none.
    pub fn extend(&mut self, slots: &[Slot], times: &Int64Array) {
        if times.null_count() > 0 {
            return slots.iter().zip(times).for_each(|(&slot, time)| self.extend_one(slot, time));
        }
        for (&slot, &time) in slots.iter().zip(times.values()) {
            // Most rows have the time that their slot has already, such as the end of its window.
            if self.deadlines.get(slot as usize) != Some(&time.max(NONE + 1)) {
                self.extend_one(slot, Some(time));
            }
        }
    }

    #[inline]
    pub fn extend_one(&mut self, slot: Slot, time: Option<i64>) {
        let Some(time) = time.map(|time| time.max(NONE + 1)) else { return };
        if self.deadlines.len() <= slot as usize {
            self.deadlines.resize(slot as usize + 1, NONE);
        }
        let deadline = &mut self.deadlines[slot as usize];
        if *deadline == NONE {
            self.fresh.push((time, slot));
        }
        *deadline = time.max(*deadline);
    }

    pub fn get(&self, slot: Slot) -> Option<i64> {
        self.deadlines.get(slot as usize).copied().filter(|&deadline| deadline != NONE)
    }

    pub fn save(&self, slot: Slot, head: &mut Vec<u8>) {
        pack(&self.get(slot), head);
    }

    pub fn load(&mut self, slot: Slot, head: &mut &[u8]) {
        self.extend_one(slot, unpack(head));
    }

    /// Call it before a slot is reused.
    pub fn cancel(&mut self, slot: Slot) {
        if let Some(deadline) = self.deadlines.get_mut(slot as usize) {
            *deadline = NONE;
        }
    }

    /// Gives each slot whose deadline has passed. The caller cancels them.
    pub fn take_due(&mut self, times: &Times) -> Vec<Slot> {
        self.timers.schedule(std::mem::take(&mut self.fresh));
        let reached = self.threshold.at(times);
        let (mut due, mut later) = (Vec::new(), Vec::new());
        for (_, slot) in self.timers.take_before(reached) {
            match self.get(slot) {
                None => {}
                Some(deadline) if deadline < reached => due.push(slot),
                Some(deadline) => later.push((deadline, slot)),
            }
        }
        later.sort_unstable();
        later.dedup();
        self.timers.schedule(later);
        due.sort_unstable();
        due.dedup();
        due
    }

    pub fn alarm(&self, times: &Times) -> Option<i64> {
        self.threshold.alarm(times, self.timers.earliest())
    }

    pub fn list(&self, hash_of: impl Fn(Slot) -> KeyHash, out: &mut Timetable<'_>) {
        let slots = 0..self.deadlines.len() as Slot;
        out.add(&self.threshold, slots.filter_map(|slot| Some((self.get(slot)?, hash_of(slot)))));
    }

    pub fn size(&self) -> Size {
        Size::of_vec(&self.deadlines) + self.timers.size()
    }
}
