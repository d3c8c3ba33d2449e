//! Rows with weights, as an immutable value: what a relation holds at an epoch, or a change to it.
//!
//! State: one tree for each index, and each holds whole rows, so a read by index needs no second look-up.
//! Cost:  a clone is constant; a write or a read by key is logarithmic, with a base of about thirty.

mod overlay;
mod scan;
mod spilled;
#[cfg(test)]
mod tests;
mod tree;
mod writes;

use std::sync::Arc;

use arrow::array::ArrayRef;
use millrace_incremental::spill::{Entry, Runs, compare, read_varint, read_weight, write_varint, write_weight};
use millrace_incremental::{BATCH_ROWS, Changes, Weight};
use millrace_scalar::SqlType;
use millrace_scalar::row::{Form, Order, Rows, decode};
pub use overlay::{Matches, Overlay};
pub use scan::Sign;
use spilled::try_for_each_in_sum;
use tree::Tree;
pub use writes::{Conflict, Writes};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Index {
    pub columns: Vec<usize>,
    /// No two rows agree on the columns, unless one of them is NULL.
    pub unique: bool,
}

#[derive(Clone)]
pub struct RowSet {
    types: Arc<[SqlType]>,
    /// At least one. The first gives the order of a scan.
    indexes: Arc<[Index]>,
    trees: Arc<[Tree]>,
    /// What each tree has left on disk, if any has.
    spilled: Option<Arc<[Runs]>>,
    total: Weight,
}

impl RowSet {
    /// An empty set without indexes.
    pub fn new(types: impl Into<Arc<[SqlType]>>) -> Self {
        let (indexes, trees) = ([Index::default()].into(), [Tree::default()].into());
        Self { types: types.into(), indexes, trees, spilled: None, total: 0 }
    }

    pub fn types(&self) -> &[SqlType] {
        &self.types
    }

    pub fn is_empty(&self) -> bool {
        match &self.spilled {
            None => self.trees[0].is_empty(),
            Some(spilled) => self.total == 0 && try_for_each_in_sum(self.entries(), &spilled[0], |_| Err(())).is_ok(),
        }
    }

    /// The sum of the weights.
    pub fn total(&self) -> Weight {
        self.total
    }

    /// About how much memory the set holds. It visits every leaf.
    pub fn measure_bytes(&self) -> usize {
        self.trees.iter().map(Tree::memory_bytes).sum()
    }

    /// No rows, with the same types and indexes.
    pub fn emptied(&self) -> Self {
        Self { trees: self.indexes.iter().map(|_| Tree::default()).collect(), spilled: None, total: 0, ..self.clone() }
    }

    /// The sum of the batches, with this set's types and indexes but none of its rows.
    pub fn encode(&self, batches: &[Changes]) -> Self {
        Self {
            trees: self.indexes.iter().map(|index| build_tree(index, batches.iter().cloned())).collect(),
            spilled: None,
            total: batches.iter().flat_map(Changes::weights).fold(0, |sum, &weight| sum.wrapping_add(weight)),
            ..self.clone()
        }
    }

    pub fn add(&mut self, changes: &Self) {
        let changes = changes.with_indexes(&self.indexes);
        Arc::make_mut(&mut self.trees).iter_mut().zip(&*changes.trees).for_each(|(tree, changes)| tree.add(changes));
        self.add_runs(&changes);
        self.total = self.total.wrapping_add(changes.total);
    }

    /// The result is in memory.
    pub fn negated(&self) -> Self {
        let whole = self.in_memory();
        let negate = |tree: &Tree| Tree::from_sorted(&tree.iter().map(Entry::negated).collect::<Vec<_>>());
        Self { trees: whole.trees.iter().map(negate).collect(), total: -self.total, ..whole }
    }

    /// The same rows under other indexes, of which only the new ones are built. With none, rows sort as a whole.
    pub fn with_indexes(&self, indexes: &[Index]) -> Self {
        if *self.indexes == *indexes {
            return self.clone();
        }
        let indexes: Arc<[Index]> = if indexes.is_empty() { [Index::default()].into() } else { indexes.into() };
        let sorted = |index: &Index| match self.position(&index.columns) {
            Some(position) => (self.trees[position].clone(), self.runs(position).clone()),
            None => self.sort_by(index),
        };
        let (trees, runs): (Vec<_>, Vec<_>) = indexes.iter().map(sorted).unzip();
        let spilled = self.spilled.as_ref().map(|_| runs.into());
        Self { trees: trees.into(), spilled, indexes, ..self.clone() }
    }

    /// Visits the exact encoding of each row that has changed since an earlier version. The time follows their
    /// number, and the size of the runs that only one of the two has.
    pub fn try_for_each_since<E>(
        &self,
        earlier: &Self,
        mut visit: impl FnMut(&[u8], Weight) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut runs = self.runs(0).clone();
        runs.add(earlier.runs(0), -1);
        try_for_each_in_sum(self.trees[0].since(&earlier.trees[0]), &runs, |entry| visit(entry.row(), entry.weight))
    }

    /// The rows as the log keeps them: for each, its weight and its length as varints, and its exact encoding.
    pub fn pack(&self) -> Vec<u8> {
        let mut packed = Vec::with_capacity(self.trees[0].memory_bytes());
        self.for_each_entry(0, |entry| Self::pack_row(&mut packed, entry.row(), entry.weight));
        packed
    }

    #[inline]
    pub fn pack_row(packed: &mut Vec<u8>, row: &[u8], weight: Weight) {
        write_weight(packed, weight);
        write_varint(packed, row.len() as u64);
        packed.extend_from_slice(row);
    }

    /// The rows that one or more calls of [`RowSet::pack`] gave.
    pub(crate) fn unpack(mut packed: &[u8]) -> impl Iterator<Item = (&[u8], Weight)> {
        std::iter::from_fn(move || {
            packed.first()?;
            let mut position = 0;
            let weight = read_weight(packed, &mut position);
            let length = read_varint(packed, &mut position);
            let row;
            (row, packed) = packed[position..].split_at(length as usize);
            Some((row, weight))
        })
    }

    pub fn add_packed(&mut self, packed: &[u8]) {
        let rows = Self::unpack(packed);
        let batch = |rows: &[(&[u8], Weight)]| {
            let weights: Vec<Weight> = rows.iter().map(|row| row.1).collect();
            Changes::new(decode(rows.iter().map(|row| row.0), &self.types), weights)
        };
        let batches: Vec<Changes> = rows.collect::<Vec<_>>().chunks(BATCH_ROWS).map(batch).collect();
        self.add(&self.encode(&batches));
    }

    /// Those in memory, which is all of them for a change.
    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.trees[0].iter()
    }

    fn position(&self, columns: &[usize]) -> Option<usize> {
        self.indexes.iter().position(|index| index.columns == columns)
    }
}

fn build_tree(index: &Index, batches: impl Iterator<Item = Changes>) -> Tree {
    let encode = |batch: Changes| {
        let key: Vec<&ArrayRef> = index.columns.iter().map(|&column| &batch.columns()[column]).collect();
        let key_forms = key.iter().map(|&column| (column, Form::Key(Order::default())));
        let forms: Vec<_> = key_forms.chain(batch.columns().iter().map(|column| (column, Form::Row))).collect();
        (Rows::encode(&forms, batch.len()), Rows::keys(key, batch.len()), batch.weights().to_vec())
    };
    let encoded: Vec<_> = batches.map(encode).collect();
    let mut entries = Vec::with_capacity(encoded.iter().map(|(rows, ..)| rows.len()).sum());
    for (rows, keys, weights) in &encoded {
        let entry = |((bytes, key), &weight)| Entry { bytes, key_len: <[u8]>::len(key) as u32, weight };
        entries.extend(rows.iter().zip(keys.iter()).zip(weights).map(entry));
    }
    // A stable sort is fastest on input that arrives in sorted runs, as keys often do.
    entries.sort_by(|left, right| compare(left.bytes, right.bytes));
    entries.dedup_by(|next, kept| {
        let same = next.bytes == kept.bytes;
        if same {
            kept.weight += next.weight;
        }
        same
    });
    entries.retain(|entry| entry.weight != 0);
    Tree::from_sorted(&entries)
}
