//! Keys interned to dense slots, with their expiry and their saving.

use std::hash::{BuildHasher, Hasher};
use std::ops::{Index, IndexMut};

use arrow::array::ArrayRef;
use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};
use millrace_scalar::row::Rows;

use super::{Bytes, Deadlines, Image, KeyHash, Ledger, Part, Size, Timers, Timetable, Value, Writer, pack, unpack};
use crate::time::{Threshold, time_values};
use crate::{Times, Weight};

/// A key's place in its table. It is reused once the key is removed.
pub(crate) type Slot = u32;

/// A value for each key, reached by key once and by slot after that.
pub(crate) struct Keyed<V: Value> {
    /// Holds each slot with its key's hash, so that growing reads no keys.
    table: HashTable<(Slot, u32)>,
    slots: Vec<(Bytes, V)>,
    free: Vec<Slot>,
    /// Randomly seeded, so that input cannot be chosen to collide.
    hasher: DefaultHashBuilder,
    expiry: Option<Deadlines>,
    ledger: Ledger<V::Summary>,
}

impl<V: Value> Default for Keyed<V> {
    fn default() -> Self {
        Self::expiring(None)
    }
}

/// The table takes its bucket from the low bits and its tag from the high ones.
#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// The value's image, with the key's deadline before its head.
fn image_of<V: Value>(value: &V, slot: Slot, expiry: Option<&Deadlines>) -> Image<V::Summary> {
    let mut image = value.image();
    if let Some(expiry) = expiry {
        let rest = std::mem::take(&mut image.head);
        pack(&expiry.get(slot), &mut image.head);
        image.head.extend(rest);
    }
    image
}

impl<V: Value> Keyed<V> {
    /// With a threshold, a key is due once the times of all its rows have been passed.
    pub fn expiring(threshold: Option<Threshold>) -> Self {
        let (table, slots, free, hasher, ledger) = Default::default();
        Self { table, slots, free, hasher, expiry: threshold.map(Deadlines::new), ledger }
    }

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

    /// The slot of each row, by the key in some of its columns. Notes the rows' times too.
    pub fn intern_rows(&mut self, key: &[usize], columns: &[ArrayRef], len: usize) -> Vec<Slot> {
        let slots = self.intern_all(&Rows::keys(key.iter().map(|&column| &columns[column]), len));
        self.note_times(&slots, columns);
        slots
    }

    pub fn remove(&mut self, slot: Slot) {
        self.will_change(slot);
        self.expiry.iter_mut().for_each(|expiry| expiry.cancel(slot));
        let (key, _) = std::mem::take(&mut self.slots[slot as usize]);
        let entry = self.table.find_entry(spread(self.hash(&key)), |&(other, _)| other == slot);
        entry.expect("the slot is in use").remove();
        self.free.push(slot);
    }

    /// Removes those of the slots that are in use and whose values are `is_empty`.
    pub fn remove_if(&mut self, mut slots: Vec<Slot>, is_empty: impl Fn(&V) -> bool) {
        slots.retain(|&slot| is_empty(&self[slot]));
        for slot in slots {
            if self.find(self.key(slot)) == Some(slot) {
                self.remove(slot);
            }
        }
    }

    pub fn find(&self, key: &[u8]) -> Option<Slot> {
        let hash = self.hash(key);
        self.table.find(spread(hash), |&(slot, other)| other == hash && **self.key(slot) == *key).map(|&(slot, _)| slot)
    }

    pub fn key(&self, slot: Slot) -> &Bytes {
        &self.slots[slot as usize].0
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// Every slot is below this.
    pub fn slot_bound(&self) -> usize {
        self.slots.len()
    }

    /// The slots in use, in order.
    pub fn slots(&self) -> impl Iterator<Item = Slot> + use<V> {
        let mut in_use = vec![true; self.slots.len()];
        self.free.iter().for_each(|&slot| in_use[slot as usize] = false);
        (0..).zip(in_use).filter_map(|(slot, in_use)| in_use.then_some(slot))
    }

    /// The keys, and their values as `size_of_value` measures what lies behind them.
    pub fn size(&self, size_of_value: impl Fn(&V) -> Size) -> Size {
        let behind =
            self.slots.iter().map(|(key, value)| size_of_value(value) + Size { rows: 0, bytes: key.heap_bytes() });
        let table = Size { rows: 0, bytes: self.table.allocation_size() };
        behind.sum::<Size>() + Size::of_vec(&self.slots) + table + self.expiry.iter().map(Deadlines::size).sum()
    }

    /// Moves each slot's deadline out to the time in its row.
    pub fn note_times(&mut self, slots: &[Slot], columns: &[ArrayRef]) {
        if let Some(column) = self.expiry.as_ref().map(Deadlines::column) {
            self.note_times_in(slots, &columns[column]);
        }
    }

    pub fn note_times_in(&mut self, slots: &[Slot], times: &ArrayRef) {
        slots.iter().for_each(|&slot| self.will_change(slot));
        self.expiry.iter_mut().for_each(|expiry| expiry.extend(slots, &time_values(times)));
    }

    /// The slots whose deadlines have passed, which the caller must remove.
    pub fn take_due(&mut self, times: &Times) -> Vec<Slot> {
        self.expiry.as_mut().map_or_else(Vec::new, |expiry| expiry.take_due(times))
    }

    /// Removes the keys that are due, and returns the next alarm.
    pub fn expire(&mut self, times: &Times) -> Option<i64> {
        self.take_due(times).into_iter().for_each(|slot| self.remove(slot));
        self.alarm(times)
    }

    pub fn alarm(&self, times: &Times) -> Option<i64> {
        self.expiry.as_ref()?.alarm(times)
    }

    pub fn save(&mut self, out: &mut Writer<'_>) {
        self.save_under(KeyHash::of, out);
    }

    /// For keys that are more than the one by which rows were exchanged.
    pub fn save_under(&mut self, hash_of: impl Fn(&[u8]) -> KeyHash, out: &mut Writer<'_>) {
        let keys = self.slots().map(|slot| (slot, &*self.slots[slot as usize].0));
        let image = |slot: Slot| image_of(&self.slots[slot as usize].1, slot, self.expiry.as_ref());
        self.ledger.save(keys, image, hash_of, out);
    }

    pub fn load(&mut self, record: &[u8], weight: Weight) -> Slot {
        let (key, mut part) = Part::parse(record, weight);
        let slot = self.intern(key);
        if let (Part::Head(head), Some(expiry)) = (&mut part, &mut self.expiry) {
            expiry.extend_one(slot, unpack(head));
        }
        self[slot].load(part);
        slot
    }

    pub fn key_hash(&self, slot: Slot) -> KeyHash {
        KeyHash::of(self.key(slot))
    }

    /// Lists the keys' deadlines.
    pub fn list_timers(&self, out: &mut Timetable<'_>) {
        self.list_timers_under(KeyHash::of, out);
    }

    pub fn list_timers_under(&self, hash_of: impl Fn(&[u8]) -> KeyHash, out: &mut Timetable<'_>) {
        self.expiry.iter().for_each(|expiry| expiry.list(|slot| hash_of(self.key(slot)), out));
    }

    /// Lists timers that an operator keeps beside this table, if it has their threshold.
    pub fn list_own_timers<T>(
        &self,
        threshold: Option<&Threshold>,
        timers: &Timers<T>,
        slot_of: impl Fn(&T) -> Slot,
        out: &mut Timetable<'_>,
    ) {
        if let Some(threshold) = threshold {
            out.add(threshold, timers.iter().map(|(time, timer)| (*time, self.key_hash(slot_of(timer)))));
        }
    }

    #[inline]
    fn will_change(&mut self, slot: Slot) {
        self.ledger.will_change(slot, || {
            let (key, value) = &self.slots[slot as usize];
            (key.clone(), image_of(value, slot, self.expiry.as_ref()))
        });
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        let hash = hasher.finish();
        (hash ^ hash >> 32) as u32
    }
}

impl<V: Value> Index<Slot> for Keyed<V> {
    type Output = V;

    #[inline]
    fn index(&self, slot: Slot) -> &V {
        &self.slots[slot as usize].1
    }
}

impl<V: Value> IndexMut<Slot> for Keyed<V> {
    #[inline]
    fn index_mut(&mut self, slot: Slot) -> &mut V {
        self.will_change(slot);
        &mut self.slots[slot as usize].1
    }
}
