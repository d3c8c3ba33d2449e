//! Keys interned to dense slots.

use std::hash::{BuildHasher, Hasher};
use std::ops::{Index, IndexMut};

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};
use millrace_scalar::row::Rows;

use super::{Bytes, Size};

/// A key's place in its table. It is reused once the key is removed.
pub(crate) type Slot = u32;

/// A value for each key, reached by key once and by slot after that.
pub(crate) struct Keyed<V> {
    /// Holds each slot with its key's hash, so that growing reads no keys.
    table: HashTable<(Slot, u32)>,
    slots: Vec<(Bytes, V)>,
    free: Vec<Slot>,
    /// Randomly seeded, so that input cannot be chosen to collide.
    hasher: DefaultHashBuilder,
}

impl<V> Default for Keyed<V> {
    fn default() -> Self {
        Self { table: HashTable::new(), slots: Vec::new(), free: Vec::new(), hasher: DefaultHashBuilder::default() }
    }
}

/// The table takes its bucket from the low bits and its tag from the high ones.
#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl<V: Default> Keyed<V> {
    /// The key's slot. A new key gets the default value.
    #[inline]
    pub fn intern(&mut self, key: &[u8]) -> Slot {
        let hash = self.hash(key);
        let is_key = |&(slot, other): &(Slot, u32)| other == hash && *self.slots[slot as usize].0 == *key;
        match self.table.entry(spread(hash), is_key, |&(_, hash)| spread(hash)) {
            Entry::Occupied(entry) => entry.get().0,
            Entry::Vacant(entry) => {
                let slot = match self.free.pop() {
                    Some(slot) => {
                        self.slots[slot as usize].0 = Bytes::new(key);
                        slot
                    }
                    None => {
                        self.slots.push((Bytes::new(key), V::default()));
                        Slot::try_from(self.slots.len() - 1).expect("a worker holds fewer than 2^32 keys")
                    }
                };
                entry.insert((slot, hash));
                slot
            }
        }
    }

    pub fn intern_all(&mut self, keys: &Rows) -> Vec<Slot> {
        keys.iter().map(|key| self.intern(key)).collect()
    }

    pub fn remove(&mut self, slot: Slot) {
        let (key, _) = std::mem::take(&mut self.slots[slot as usize]);
        let entry = self.table.find_entry(spread(self.hash(&key)), |&(other, _)| other == slot);
        entry.expect("the slot is in use").remove();
        self.free.push(slot);
    }
}

impl<V> Keyed<V> {
    pub fn find(&self, key: &[u8]) -> Option<Slot> {
        let hash = self.hash(key);
        self.table.find(spread(hash), |&(slot, other)| other == hash && self.key(slot) == key).map(|&(slot, _)| slot)
    }

    pub fn is_in_use(&self, slot: Slot) -> bool {
        self.find(self.key(slot)) == Some(slot)
    }

    pub fn key(&self, slot: Slot) -> &[u8] {
        &self.slots[slot as usize].0
    }

    /// Every slot is below this.
    pub fn slot_bound(&self) -> usize {
        self.slots.len()
    }

    /// The keys, and their values as `size_of_value` measures what lies behind them.
    pub fn size(&self, size_of_value: impl Fn(&V) -> Size) -> Size {
        let behind =
            self.slots.iter().map(|(key, value)| size_of_value(value) + Size { rows: 0, bytes: key.heap_bytes() });
        behind.sum::<Size>() + Size::of_vec(&self.slots) + Size { rows: 0, bytes: self.table.allocation_size() }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        let hash = hasher.finish();
        (hash ^ hash >> 32) as u32
    }
}

impl<V> Index<Slot> for Keyed<V> {
    type Output = V;

    #[inline]
    fn index(&self, slot: Slot) -> &V {
        &self.slots[slot as usize].1
    }
}

impl<V> IndexMut<Slot> for Keyed<V> {
    #[inline]
    fn index_mut(&mut self, slot: Slot) -> &mut V {
        &mut self.slots[slot as usize].1
    }
}

/// The slots that this epoch has changed, in the order in which it first did.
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
