//! The keys that an epoch has changed.

use super::Slot;

/// Slots, in the order in which they were first added.
#[derive(Default)]
pub(crate) struct Touched {
    marked: Vec<bool>,
    slots: Vec<Slot>,
}

impl Touched {
    /// True the first time in an epoch.
    #[inline]
    pub fn insert(&mut self, slot: Slot) -> bool {
        if self.marked.len() <= slot as usize {
            self.marked.resize(slot as usize + 1, false);
        }
        let first = !std::mem::replace(&mut self.marked[slot as usize], true);
        if first {
            self.slots.push(slot);
        }
        first
    }

    pub fn take(&mut self) -> Vec<Slot> {
        self.slots.iter().for_each(|&slot| self.marked[slot as usize] = false);
        std::mem::take(&mut self.slots)
    }
}
