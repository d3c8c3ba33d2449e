//! A hash table of slots whose buckets can be fetched ahead of their use.

use super::Slot;

/// How many lookups are warmed at a time.
pub(crate) const WARM_LOOKUPS: usize = 64;
const LEAST_BUCKETS: usize = 2;

/// Reads values only to bring them into the cache. In a loop this tight, their misses overlap.
#[inline]
pub(crate) fn warm(values: impl Iterator<Item = u8>) {
    std::hint::black_box(values.fold(0, |all, value| all ^ value));
}

/// Linear probing suffers from any pattern in the high bits, which choose the bucket.
#[inline]
pub(crate) fn scramble(hash: u64) -> u32 {
    ((hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

/// Where the search for a hash starts. It keeps the hashes' order, so a table grows in one sequential pass.
#[inline]
pub(crate) fn home(hash: u32, buckets: usize) -> usize {
    ((u64::from(hash) * buckets as u64) >> 32) as usize
}

/// Probes linearly. A bucket holds a hash above a slot plus one, or zero, so that growing reads no keys.
pub(super) struct Table {
    /// A power of two, at most two thirds full.
    buckets: Vec<u64>,
    len: usize,
}

impl Default for Table {
    fn default() -> Self {
        Self { buckets: vec![0; LEAST_BUCKETS], len: 0 }
    }
}

#[inline]
fn hash_in(bucket: u64) -> u32 {
    (bucket >> 32) as u32
}

#[inline]
fn slot_in(bucket: u64) -> Slot {
    (bucket as Slot).wrapping_sub(1)
}

impl Table {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Zero for a new table, so that an operator that has seen no rows has nothing to spill.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.buckets[LEAST_BUCKETS..])
    }

    pub fn warm(&self, hashes: &[u32]) {
        warm(hashes.iter().map(|&hash| self.buckets[self.home(hash)] as u8));
    }

    /// The slot that most likely has the hash, or else slot zero. It takes no branch.
    #[inline]
    pub fn guess(&self, hash: u32) -> Slot {
        let first = self.home(hash);
        let candidate = |bucket| if hash_in(bucket) == hash { bucket as Slot } else { 0 };
        candidate(self.buckets[first]).max(candidate(self.buckets[self.after(first)])).saturating_sub(1)
    }

    #[inline]
    pub fn find(&self, hash: u32, is_key: impl Fn(Slot) -> bool) -> Option<Slot> {
        self.position(hash, is_key).map(|position| slot_in(self.buckets[position]))
    }

    /// The slot is not in the table.
    #[inline]
    pub fn insert(&mut self, hash: u32, slot: Slot) {
        self.len += 1;
        if 3 * self.len > 2 * self.buckets.len() {
            self.grow();
        }
        self.place(u64::from(hash) << 32 | u64::from(slot + 1));
    }

    /// Returns whether the slot was there. Later buckets close the gap, so it leaves no tombstone.
    #[inline]
    pub fn remove(&mut self, hash: u32, slot: Slot) -> bool {
        let Some(mut gap) = self.position(hash, |other| other == slot) else { return false };
        let (mut next, mask) = (self.after(gap), self.buckets.len() - 1);
        while self.buckets[next] != 0 {
            let displacement = next.wrapping_sub(self.home(hash_in(self.buckets[next]))) & mask;
            if displacement >= next.wrapping_sub(gap) & mask {
                self.buckets[gap] = self.buckets[next];
                gap = next;
            }
            next = self.after(next);
        }
        self.buckets[gap] = 0;
        self.len -= 1;
        true
    }

    #[inline]
    fn position(&self, hash: u32, is_key: impl Fn(Slot) -> bool) -> Option<usize> {
        let mut position = self.home(hash);
        loop {
            match self.buckets[position] {
                0 => return None,
                bucket if hash_in(bucket) == hash && is_key(slot_in(bucket)) => return Some(position),
                _ => position = self.after(position),
            }
        }
    }

    #[inline]
    fn place(&mut self, bucket: u64) {
        let mut position = self.home(hash_in(bucket));
        while self.buckets[position] != 0 {
            position = self.after(position);
        }
        self.buckets[position] = bucket;
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![0; 2 * self.buckets.len()];
        let old = std::mem::replace(&mut self.buckets, larger);
        old.into_iter().filter(|&bucket| bucket != 0).for_each(|bucket| self.place(bucket));
    }

    #[inline]
    fn home(&self, hash: u32) -> usize {
        home(hash, self.buckets.len())
    }

    #[inline]
    fn after(&self, position: usize) -> usize {
        (position + 1) & (self.buckets.len() - 1)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(50))]

        /// Few hashes, at both ends, make runs of buckets that collide and wrap around.
        #[test]
        fn it_holds_what_a_set_would(toggles in prop::collection::vec(0..40_u32, 0..200)) {
            let hash_of = |slot: Slot| (slot % 7).wrapping_sub(3).wrapping_mul(1 << 27);
            let (mut table, mut model) = (Table::default(), [false; 40]);
            for slot in toggles {
                prop_assert_eq!(table.remove(hash_of(slot), slot), model[slot as usize]);
                model[slot as usize] ^= true;
                if model[slot as usize] {
                    table.insert(hash_of(slot), slot);
                }
                for (slot, is_in) in (0..).zip(model) {
                    prop_assert_eq!(table.find(hash_of(slot), |other| other == slot), is_in.then_some(slot));
                }
            }
        }
    }
}
