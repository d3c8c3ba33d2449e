//! Keys interned to dense slots, with their expiry and their saving.

use std::hash::{BuildHasher, Hasher};
use std::ops::{Index, IndexMut};

use arrow::array::ArrayRef;
use hashbrown::DefaultHashBuilder;
use millrace_scalar::row::Rows;

use super::table::Table;
use super::{
    Chunked, Deadlines, Image, Key, KeyHash, Ledger, Part, Size, Timers, Timetable, Value, WARM_LOOKUPS, Writer,
    scramble, warm,
};
use crate::time::{Threshold, time_values};
use crate::{Times, Weight};

/// A key's place in its table. It is reused once the key is removed.
pub(crate) type Slot = u32;

/// With fewer keys than this, a table stays in the cache by itself.
const CACHED_KEYS: usize = if cfg!(test) { 2 } else { 4096 };

/// A value for each key, reached by key once and by slot after that.
pub(crate) struct Keyed<V: Value> {
    table: Table,
    slots: Chunked<(Key, V)>,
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

/// Adds the value to an empty image, after the key's deadline.
fn draw<V: Value>(value: &V, slot: Slot, expiry: Option<&Deadlines>, image: &mut Image<V::Summary>) {
    expiry.iter().for_each(|expiry| expiry.save(slot, &mut image.head));
    value.save(image);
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
        self.intern_hashed(key, self.hash(key))
    }

    pub fn intern_all(&mut self, keys: &Rows) -> Vec<Slot> {
        self.intern_each(keys.len(), |row| keys.row(row))
    }

    /// The slots of `len` keys. Their buckets, and then their slots, are fetched many at a time.
    pub fn intern_each<'a>(&mut self, len: usize, key: impl Fn(usize) -> &'a [u8]) -> Vec<Slot> {
        let hashes: Vec<u32> = (0..len).map(|row| self.hash(key(row))).collect();
        let mut slots = Vec::with_capacity(len);
        for hashes in hashes.chunks(WARM_LOOKUPS) {
            if self.len() >= CACHED_KEYS {
                self.table.warm(hashes);
                warm(hashes.iter().map(|&hash| self.key(self.table.guess(hash)).last().copied().unwrap_or(0)));
            }
            for &hash in hashes {
                slots.push(self.intern_hashed(key(slots.len()), hash));
            }
        }
        slots
    }

    /// The slot of each row, by the key in some of its columns. Notes the rows' times too.
    pub fn intern_rows(&mut self, key: &[usize], columns: &[ArrayRef], len: usize) -> Vec<Slot> {
        let slots = self.intern_all(&Rows::keys(key.iter().map(|&column| &columns[column]), len));
        self.note_times(&slots, columns);
        slots
    }

    pub fn remove(&mut self, slot: Slot) {
        self.remove_hashed(slot, self.hash(self.key(slot)));
    }

    /// Passes over the slots that are not in use.
    pub fn remove_all(&mut self, slots: &[Slot]) {
        let mut hashes = Vec::new();
        for slots in slots.chunks(WARM_LOOKUPS) {
            hashes.clear();
            hashes.extend(slots.iter().map(|&slot| self.hash(self.key(slot))));
            self.table.warm(&hashes);
            slots.iter().zip(&hashes).for_each(|(&slot, &hash)| self.remove_hashed(slot, hash));
        }
    }

    /// Removes those of the slots that are in use and whose values are `is_empty`.
    pub fn remove_if(&mut self, mut slots: Vec<Slot>, is_empty: impl Fn(&V) -> bool) {
        slots.retain(|&slot| is_empty(&self[slot]));
        slots.dedup();
        self.remove_all(&slots);
    }

    pub fn find(&self, key: &[u8]) -> Option<Slot> {
        self.table.find(self.hash(key), |slot| self.key(slot).is(key))
    }

    #[inline]
    pub fn key(&self, slot: Slot) -> &Key {
        &self.slots[slot].0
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
        let table = Size { rows: 0, bytes: self.table.bytes() };
        behind.sum::<Size>() + self.slots.size() + table + self.expiry.iter().map(Deadlines::size).sum()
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
        let due = self.take_due(times);
        self.remove_all(&due);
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
        let keys = self.slots().map(|slot| (slot, &*self.slots[slot].0));
        let draw = |slot: Slot, image: &mut _| draw(&self.slots[slot].1, slot, self.expiry.as_ref(), image);
        self.ledger.save(keys, draw, hash_of, out);
    }

    pub fn load(&mut self, record: &[u8], weight: Weight) -> Slot {
        let (key, mut part) = Part::parse(record, weight);
        let slot = self.intern(key);
        if let Part::Head(head) = &mut part {
            self.load_deadline(slot, head);
        }
        self[slot].load(part);
        slot
    }

    /// For an operator that saves its keys by itself.
    pub fn draw(&self, slot: Slot, image: &mut Image<V::Summary>) {
        draw(&self[slot], slot, self.expiry.as_ref(), image);
    }

    /// Reads a slot's deadline off the front of what [`Self::draw`] put in a head.
    pub fn load_deadline(&mut self, slot: Slot, head: &mut &[u8]) {
        self.expiry.iter_mut().for_each(|expiry| expiry.load(slot, head));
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
    fn intern_hashed(&mut self, key: &[u8], hash: u32) -> Slot {
        self.table.find(hash, |slot| self.key(slot).is(key)).unwrap_or_else(|| self.insert(key, hash))
    }

    fn insert(&mut self, key: &[u8], hash: u32) -> Slot {
        let slot = match self.free.pop() {
            Some(slot) => {
                self.slots[slot].0 = Key::new(key);
                slot
            }
            None => self.slots.push((Key::new(key), V::default())),
        };
        self.table.insert(hash, slot);
        slot
    }

    fn remove_hashed(&mut self, slot: Slot, hash: u32) {
        if self.table.remove(hash, slot) {
            self.will_change(slot);
            self.expiry.iter_mut().for_each(|expiry| expiry.cancel(slot));
            self.slots[slot] = Default::default();
            self.free.push(slot);
        }
    }

    #[inline]
    fn will_change(&mut self, slot: Slot) {
        self.ledger.will_change(slot, |image| {
            let (key, value) = &self.slots[slot];
            draw(value, slot, self.expiry.as_ref(), image);
            key.clone()
        });
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        scramble(hasher.finish())
    }
}

impl<V: Value> Index<Slot> for Keyed<V> {
    type Output = V;

    #[inline]
    fn index(&self, slot: Slot) -> &V {
        &self.slots[slot].1
    }
}

impl<V: Value> IndexMut<Slot> for Keyed<V> {
    #[inline]
    fn index_mut(&mut self, slot: Slot) -> &mut V {
        self.will_change(slot);
        &mut self.slots[slot].1
    }
}
