//! The stored rows of one join input, in a linked list for each key.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::ArrayRef;
use hashbrown::{DefaultHashBuilder, HashTable};
use millrace_scalar::SqlType;
use millrace_scalar::row::decode;

use super::ranges::Ranges;
use crate::plan::Node;
use crate::spill::Scratch;
use crate::state::{
    Bytes, Chunked, Deadlines, Extent, Image, KeyHash, Pages, Part, Peeked, Place, Records, Size, Slot, Timetable,
    Value, Writer, pack, unpack,
};
use crate::time::Threshold;
use crate::{BATCH_ROWS, Changes, Weight};

pub(super) type RowId = u32;
const END: RowId = RowId::MAX;

/// The rows of one key.
#[derive(Clone, Copy)]
pub(super) struct List {
    first: RowId,
}

impl Default for List {
    fn default() -> Self {
        Self { first: END }
    }
}

impl List {
    pub fn is_empty(self) -> bool {
        self.first == END
    }

    pub fn first(self) -> Option<RowId> {
        Some(self.first).filter(|&id| id != END)
    }
}

/// Loading the rows builds the lists again.
impl Value for [List; 2] {
    type Summary = ();

    fn save(&self, _: &mut Image) {}

    fn load(&mut self, _: Part<'_>) {}
}

/// The key of a row that is being stored.
pub(super) struct Home<'a> {
    pub list: &'a mut List,
    pub slot: Slot,
    pub hash: KeyHash,
}

/// One that is not in use has no weight.
#[derive(Default)]
pub(super) struct StoredRow {
    place: Place,
    pub weight: Weight,
    pub slot: Slot,
    previous: RowId,
    next: RowId,
    hash: KeyHash,
}

impl StoredRow {
    pub fn next(&self) -> Option<RowId> {
        Some(self.next).filter(|&id| id != END)
    }
}

pub(super) struct RowStore {
    rows: Chunked<StoredRow>,
    pages: Pages,
    /// For each row, the total weight of the other input's rows that match it. Those beyond the end have none.
    matches: Vec<Weight>,
    pub types: Vec<SqlType>,
    free: Vec<RowId>,
    /// Finds a row by its bytes, in order to retract it. An append-only input needs none.
    index: Option<HashTable<RowId>>,
    hasher: DefaultHashBuilder,
    /// By row, not by key.
    pub expiry: Option<Deadlines>,
    pub ranges: Option<Ranges>,
    /// The rows that are as they were last saved. None beyond the end is.
    saved: Vec<bool>,
    /// The retractions of the saved rows that have changed.
    before: Records,
    /// Rows, weights and matches that have been read but not yet stored.
    loading: Vec<(Bytes, Weight, Weight)>,
}

impl RowStore {
    pub fn new(input: &Node, expiry: Option<Threshold>) -> Self {
        let index = (!input.facts.append_only).then(HashTable::new);
        Self {
            rows: Chunked::default(),
            pages: Pages::default(),
            matches: Vec::new(),
            types: input.types.clone(),
            free: Vec::new(),
            index,
            hasher: Default::default(),
            expiry: expiry.map(Deadlines::new),
            ranges: None,
            saved: Vec::new(),
            before: Records::default(),
            loading: Vec::new(),
        }
    }

    /// Adds to a row's weight. If the row is new, `matches` is used and its id is returned.
    pub fn add(&mut self, home: Home<'_>, bytes: &[u8], weight: Weight, matches: Weight) -> Option<RowId> {
        let Some(index) = &mut self.index else { return Some(self.link(home, bytes, weight, matches)) };
        let hash = self.hasher.hash_one(bytes);
        if let Some(&id) = index.find(hash, |&id| self.pages.get(self.rows[id].place) == bytes) {
            self.will_change(id);
            let row = &mut self.rows[id];
            row.weight += weight;
            if row.weight == 0 {
                self.remove(home.list, id);
            }
            return None;
        }
        let id = self.link(home, bytes, weight, matches);
        if let Some(index) = &mut self.index {
            index.insert_unique(hash, id, |&id| self.hasher.hash_one(self.pages.get(self.rows[id].place)));
        }
        Some(id)
    }

    /// Forgets a row, whatever its weight.
    pub fn remove(&mut self, list: &mut List, id: RowId) {
        if let Some(index) = &mut self.index {
            let hash = self.hasher.hash_one(self.pages.get(self.rows[id].place));
            index.find_entry(hash, |&other| other == id).expect("every row is indexed").remove();
        }
        self.unlink(list, id);
    }

    #[inline]
    pub fn row(&self, id: RowId) -> &StoredRow {
        &self.rows[id]
    }

    #[inline]
    pub fn matches(&self, id: RowId) -> Weight {
        self.matches.get(id as usize).copied().unwrap_or(0)
    }

    #[inline]
    pub fn add_matches(&mut self, id: RowId, matches: Weight) {
        self.will_change(id);
        if self.matches.len() <= id as usize {
            self.matches.resize(self.rows.len(), 0);
        }
        self.matches[id as usize] += matches;
    }

    pub fn save(&mut self, out: &mut Writer<'_>) {
        out.put_all(&std::mem::take(&mut self.before));
        if out.extent == Extent::Whole {
            self.saved.clear();
        }
        self.saved.resize(self.rows.len(), false);
        let (matches, peeked) = (&mut Vec::new(), &mut Peeked::default());
        for id in 0..self.rows.len() as RowId {
            if !self.saved[id as usize] && self.rows[id].weight != 0 {
                self.saved[id as usize] = true;
                if out.is_writing() {
                    let row = &self.rows[id];
                    matches.clear();
                    pack(&self.matches(id), matches);
                    out.put(row.hash, &[matches, self.pages.peek(row.place, peeked)], row.weight);
                }
            }
        }
    }

    /// Only rows that never leave are moved to disk: for the others, that would cost more than it saves.
    pub fn use_scratch(&mut self, scratch: &Arc<dyn Scratch>) {
        if !self.can_retract() && self.expiry.is_none() {
            self.pages.use_scratch(scratch);
        }
    }

    pub fn spilled_bytes(&self) -> u64 {
        self.pages.spilled_bytes()
    }

    /// Frees the bytes of removed rows, once they are many.
    pub fn tidy(&mut self) {
        if self.pages.is_wasteful(self.rows.len()) {
            let buffer = &mut Vec::new();
            (0..self.rows.len() as RowId).for_each(|id| self.pages.repack(&mut self.rows[id].place, buffer));
        }
    }

    pub fn can_retract(&self) -> bool {
        self.index.is_some()
    }

    pub fn list_timers(&self, out: &mut Timetable<'_>) {
        self.expiry.iter().for_each(|expiry| expiry.list(|id| self.row(id).hash, out));
    }

    /// Returns whether it is time for [`Self::take_loaded`].
    pub fn load(&mut self, mut record: &[u8], weight: Weight) -> bool {
        let matches = unpack(&mut record);
        self.loading.push((Bytes::new(record), weight, matches));
        self.loading.len() >= BATCH_ROWS
    }

    /// The rows read so far, and their matches, for the join to store under their keys.
    pub fn take_loaded(&mut self) -> (Changes, Vec<Weight>) {
        let rows = std::mem::take(&mut self.loading);
        let (weights, matches): (Vec<_>, _) = rows.iter().map(|row| (row.1, row.2)).unzip();
        (Changes::new(decode(rows.iter().map(|row| &*row.0), &self.types), weights), matches)
    }

    pub fn iter(&self, list: List) -> impl Iterator<Item = RowId> {
        std::iter::successors(list.first(), |&id| self.rows[id].next())
    }

    pub fn decode(&self, ids: &[RowId]) -> Vec<ArrayRef> {
        decode(ids.iter().map(|&id| self.pages.get(self.rows[id].place)), &self.types)
    }

    pub fn size(&self) -> Size {
        let index = self.index.as_ref().map_or(0, HashTable::allocation_size);
        let bytes = index + self.before.memory_bytes();
        self.rows.size()
            + self.pages.size()
            + Size::of_vec(&self.matches)
            + self.ranges.iter().map(Ranges::size).sum()
            + self.expiry.iter().map(Deadlines::size).sum()
            + Size { rows: self.rows.len() - self.free.len(), bytes }
    }

    #[inline]
    fn will_change(&mut self, id: RowId) {
        if self.saved.get_mut(id as usize).is_some_and(std::mem::take) {
            let (row, mut matches) = (&self.rows[id], Vec::new());
            pack(&self.matches(id), &mut matches);
            let mut before = Writer::new(Some(&mut self.before), Extent::Changes);
            before.put(row.hash, &[&matches, self.pages.get(row.place)], -row.weight);
        }
    }

    fn link(&mut self, Home { list, slot, hash }: Home<'_>, bytes: &[u8], weight: Weight, matches: Weight) -> RowId {
        let row = StoredRow { place: self.pages.add(bytes), weight, slot, previous: END, next: list.first, hash };
        let id = match self.free.pop() {
            Some(id) => {
                self.rows[id] = row;
                id
            }
            None => self.rows.push(row),
        };
        if matches != 0 {
            self.add_matches(id, matches);
        }
        if let Some(second) = list.first() {
            self.rows[second].previous = id;
        }
        list.first = id;
        id
    }

    fn unlink(&mut self, list: &mut List, id: RowId) {
        self.will_change(id);
        let row = std::mem::take(&mut self.rows[id]);
        self.pages.remove(row.place);
        self.matches.get_mut(id as usize).map(std::mem::take);
        match row.previous {
            END => list.first = row.next,
            previous => self.rows[previous].next = row.next,
        }
        if let Some(next) = row.next() {
            self.rows[next].previous = row.previous;
        }
        self.expiry.iter_mut().for_each(|expiry| expiry.cancel(id));
        self.ranges.iter_mut().for_each(|ranges| ranges.remove(id));
        self.free.push(id);
    }
}
