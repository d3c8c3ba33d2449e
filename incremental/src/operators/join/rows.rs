//! The stored rows of one join input, in a linked list for each key.

use std::hash::BuildHasher;

use arrow::array::ArrayRef;
use hashbrown::{DefaultHashBuilder, HashTable};
use millrace_scalar::SqlType;
use millrace_scalar::row::decode;

use crate::Weight;
use crate::plan::Node;
use crate::state::{Bytes, Deadlines, Size, Slot};
use crate::time::Threshold;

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

#[derive(Default)]
pub(super) struct StoredRow {
    bytes: Bytes,
    pub weight: Weight,
    /// The total weight of the other input's rows that match this one.
    pub matches: Weight,
    previous: RowId,
    next: RowId,
}

impl StoredRow {
    pub fn next(&self) -> Option<RowId> {
        Some(self.next).filter(|&id| id != END)
    }
}

pub(super) struct RowStore {
    pub rows: Vec<StoredRow>,
    pub types: Vec<SqlType>,
    free: Vec<RowId>,
    /// Finds a row by its bytes, in order to retract it. An append-only input needs none.
    index: Option<HashTable<RowId>>,
    hasher: DefaultHashBuilder,
    /// By row, not by key.
    pub expiry: Option<Deadlines>,
    /// The key of each row, while rows can expire.
    pub slots: Vec<Slot>,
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
            slots: Vec::new(),
        }
    }

    /// Adds to a row's weight. `list` is that of the row's key; `matches` is used if the row is new,
    /// and then its id is returned.
    pub fn add(&mut self, list: &mut List, bytes: &[u8], weight: Weight, matches: Weight) -> Option<RowId> {
        let Some(index) = &mut self.index else { return Some(self.link(list, bytes, weight, matches)) };
        let hash = self.hasher.hash_one(bytes);
        if let Ok(entry) = index.find_entry(hash, |&id| *self.rows[id as usize].bytes == *bytes) {
            let row = &mut self.rows[*entry.get() as usize];
            row.weight += weight;
            if row.weight == 0 {
                let (id, _) = entry.remove();
                self.unlink(list, id);
            }
            return None;
        }
        let id = self.link(list, bytes, weight, matches);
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
            + Size::of_vec(&self.slots)
            + self.expiry.iter().map(Deadlines::size).sum()
            + Size { rows: self.rows.len() - self.free.len(), bytes }
    }

    fn link(&mut self, list: &mut List, bytes: &[u8], weight: Weight, matches: Weight) -> RowId {
        let row = StoredRow { bytes: Bytes::new(bytes), weight, matches, previous: END, next: list.first };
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
        let row = std::mem::take(&mut self.rows[id as usize]);
        match row.previous {
            END => list.first = row.next,
            previous => self.rows[previous as usize].next = row.next,
        }
        if let Some(next) = row.next() {
            self.rows[next as usize].previous = row.previous;
        }
        self.expiry.iter_mut().for_each(|expiry| expiry.cancel(id));
        self.free.push(id);
    }
}
