//! The stored rows of one join input, in a linked list for each key.

use std::hash::BuildHasher;

use arrow::array::ArrayRef;
use hashbrown::{DefaultHashBuilder, HashTable};
use millrace_scalar::SqlType;
use millrace_scalar::row::decode;

use super::ranges::Ranges;
use crate::plan::Node;
use crate::state::{
    Bytes, Deadlines, Extent, Image, KeyHash, Part, Size, Slot, Timetable, Value, Writer, pack, unpack,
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

    fn image(&self) -> Image {
        Image::default()
    }

    fn load(&mut self, _: Part<'_>) {}
}

/// The key of a row that is being stored.
pub(super) struct Home<'a> {
    pub list: &'a mut List,
    pub slot: Slot,
    pub hash: KeyHash,
}

#[derive(Clone, Default)]
pub(super) struct StoredRow {
    bytes: Bytes,
    pub weight: Weight,
    /// The total weight of the other input's rows that match this one.
    pub matches: Weight,
    pub slot: Slot,
    previous: RowId,
    next: RowId,
    hash: KeyHash,
}

impl StoredRow {
    fn write(&self, sign: Weight, matches: &mut Vec<u8>, out: &mut Writer<'_>) {
        matches.clear();
        pack(&self.matches, matches);
        out.put(self.hash, &[matches, &self.bytes], sign * self.weight);
    }

    pub fn next(&self) -> Option<RowId> {
        Some(self.next).filter(|&id| id != END)
    }
}

pub(super) struct RowStore {
    rows: Vec<StoredRow>,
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
    /// How the rows that have changed were last saved.
    before: Vec<StoredRow>,
    /// Rows, weights and matches that have been read but not yet stored.
    loading: Vec<(Bytes, Weight, Weight)>,
}

impl RowStore {
    pub fn new(input: &Node, expiry: Option<Threshold>) -> Self {
        let index = (!input.facts.append_only).then(HashTable::new);
        Self {
            rows: Vec::new(),
            types: input.types.clone(),
            free: Vec::new(),
            index,
            hasher: Default::default(),
            expiry: expiry.map(Deadlines::new),
            ranges: None,
            saved: Vec::new(),
            before: Vec::new(),
            loading: Vec::new(),
        }
    }

    /// Adds to a row's weight. If the row is new, `matches` is used and its id is returned.
    pub fn add(&mut self, home: Home<'_>, bytes: &[u8], weight: Weight, matches: Weight) -> Option<RowId> {
        let Some(index) = &mut self.index else { return Some(self.link(home, bytes, weight, matches)) };
        let hash = self.hasher.hash_one(bytes);
        if let Some(&id) = index.find(hash, |&id| *self.rows[id as usize].bytes == *bytes) {
            let row = self.row_mut(id);
            row.weight += weight;
            if row.weight == 0 {
                self.remove(home.list, id);
            }
            return None;
        }
        let id = self.link(home, bytes, weight, matches);
        if let Some(index) = &mut self.index {
            index.insert_unique(hash, id, |&id| self.hasher.hash_one(&*self.rows[id as usize].bytes));
        }
        Some(id)
    }

    /// Forgets a row, whatever its weight.
    pub fn remove(&mut self, list: &mut List, id: RowId) {
        if let Some(index) = &mut self.index {
            let hash = self.hasher.hash_one(&*self.rows[id as usize].bytes);
            index.find_entry(hash, |&other| other == id).expect("every row is indexed").remove();
        }
        self.unlink(list, id);
    }

    #[inline]
    pub fn row(&self, id: RowId) -> &StoredRow {
        &self.rows[id as usize]
    }

    #[inline]
    pub fn row_mut(&mut self, id: RowId) -> &mut StoredRow {
        let row = &mut self.rows[id as usize];
        if self.saved.get_mut(id as usize).is_some_and(std::mem::take) {
            self.before.push(row.clone());
        }
        row
    }

    pub fn save(&mut self, out: &mut Writer<'_>) {
        let scratch = &mut Vec::new();
        std::mem::take(&mut self.before).iter().for_each(|row| row.write(-1, scratch, out));
        if out.extent == Extent::Whole {
            self.saved.clear();
        }
        self.saved.resize(self.rows.len(), false);
        for (row, saved) in self.rows.iter().zip(&mut self.saved).filter(|(row, saved)| !**saved && row.weight != 0) {
            *saved = true;
            if out.is_writing() {
                row.write(1, scratch, out);
            }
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
        std::iter::successors(list.first(), |&id| self.rows[id as usize].next())
    }

    pub fn decode(&self, ids: &[RowId]) -> Vec<ArrayRef> {
        decode(ids.iter().map(|&id| &*self.rows[id as usize].bytes), &self.types)
    }

    pub fn size(&self) -> Size {
        let index = self.index.as_ref().map_or(0, HashTable::allocation_size);
        let bytes = index + self.rows.iter().map(|row| row.bytes.heap_bytes()).sum::<usize>();
        Size::of_vec(&self.rows)
            + self.ranges.iter().map(Ranges::size).sum()
            + self.expiry.iter().map(Deadlines::size).sum()
            + Size { rows: self.rows.len() - self.free.len(), bytes }
    }

    fn link(&mut self, Home { list, slot, hash }: Home<'_>, bytes: &[u8], weight: Weight, matches: Weight) -> RowId {
        let row = StoredRow { bytes: Bytes::new(bytes), weight, matches, slot, previous: END, next: list.first, hash };
        let id = match self.free.pop() {
            Some(id) => {
                self.rows[id as usize] = row;
                id
            }
            None => {
                assert!(self.rows.len() < END as usize, "a worker holds fewer than 2^32 rows of one input");
                self.rows.push(row);
                self.rows.len() as RowId - 1
            }
        };
        if let Some(second) = list.first() {
            self.rows[second as usize].previous = id;
        }
        list.first = id;
        id
    }

    fn unlink(&mut self, list: &mut List, id: RowId) {
        let row = std::mem::take(self.row_mut(id));
        match row.previous {
            END => list.first = row.next,
            previous => self.rows[previous as usize].next = row.next,
        }
        if let Some(next) = row.next() {
            self.rows[next as usize].previous = row.previous;
        }
        self.expiry.iter_mut().for_each(|expiry| expiry.cancel(id));
        self.ranges.iter_mut().for_each(|ranges| ranges.remove(id));
        self.free.push(id);
    }
}
