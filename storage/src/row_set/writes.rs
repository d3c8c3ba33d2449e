//! One transaction's changes to one table, and whether they fit the rows below them.
//!
//! Changes name the whole rows that they remove. So a row that somebody else has changed meanwhile
//! shows as a negative weight, and no update can be lost.

use arrow::array::{Array, ArrayRef};
use arrow::buffer::BooleanBuffer;
use millrace_incremental::spill::{Entries, Entry};
use millrace_incremental::{Changes, Weight};
use millrace_scalar::row::decode;

use super::tree::Tree;
use super::{Overlay, RowSet};

/// Why changes do not fit.
#[derive(Debug)]
pub enum Conflict {
    /// They remove a row that is not there.
    Missing,
    /// They give a second row the key, on these columns, of this one-row batch.
    Duplicate { columns: Vec<usize>, row: Vec<ArrayRef> },
}

#[derive(Clone)]
pub struct Writes {
    changes: RowSet,
    /// Rows that were removed and put back, as by an `UPDATE` to the same values. They cancel out of
    /// `changes`, but must still be there at the commit, or two updates of several rows could interleave.
    restored: RowSet,
    has_removed: bool,
}

impl From<RowSet> for Writes {
    fn from(changes: RowSet) -> Self {
        Self { restored: changes.emptied(), has_removed: !changes.is_empty(), changes: changes.in_memory() }
    }
}

impl Writes {
    pub fn changes(&self) -> &RowSet {
        &self.changes
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.restored.is_empty()
    }

    /// Adds more changes if they fit `base`, and otherwise none.
    pub fn stage(&mut self, base: &RowSet, changes: &Changes) -> Result<(), Conflict> {
        let part = |keep: fn(&Weight) -> bool| {
            let kept = BooleanBuffer::collect_bool(changes.len(), |row| keep(&changes.weights()[row]));
            if kept.count_set_bits() == 0 { base.emptied() } else { base.encode(&[changes.filter(&kept.into())]) }
        };
        let (removed, added) = (part(|&weight| weight < 0), part(|&weight| weight > 0));
        let has_removed = self.has_removed || !removed.is_empty();
        let mut rows = Overlay::new(base, &self.changes);
        rows.pending.add(&removed);
        verify_removals(&rows, &removed)?;
        let mut restored = self.restored.with_indexes(&base.indexes[..1]);
        if has_removed {
            let restoration = |entry| {
                let Entry { bytes, .. } = entry;
                let weight = -rows.pending.trees[0].weight(bytes) - restored.trees[0].weight(bytes);
                (weight > 0).then_some(Entry { weight, ..entry })
            };
            let tree = Tree::from_sorted(&added.entries().filter_map(restoration).collect::<Vec<_>>());
            restored.add(&RowSet { trees: [tree].into(), ..restored.emptied() });
        }
        rows.pending.add(&added);
        verify_keys(&rows, &added)?;
        *self = Self { changes: rows.pending, restored, has_removed };
        Ok(())
    }

    /// `base` with the changes applied, if they fit it.
    pub fn commit(&self, base: &RowSet) -> Result<RowSet, Conflict> {
        let restored = self.restored.with_indexes(&base.indexes[..1]);
        if restored.entries().any(|entry| base.weight(entry, &mut Entries::default()) < entry.weight) {
            return Err(Conflict::Missing);
        }
        let mut rows = Overlay::new(base, &self.changes);
        if self.has_removed {
            verify_removals(&rows, &rows.pending)?;
        }
        verify_keys(&rows, &rows.pending)?;
        rows.base.add(&rows.pending);
        Ok(rows.base)
    }
}

/// Checks the rows that `touched` removes, and no others.
fn verify_removals(rows: &Overlay, touched: &RowSet) -> Result<(), Conflict> {
    let buffer = &mut Entries::default();
    let is_missing = |removed: Entry| rows.find(0, removed.key(), removed.bytes, buffer).any(|found| found.weight < 0);
    if touched.entries().filter(|entry| entry.weight < 0).any(is_missing) { Err(Conflict::Missing) } else { Ok(()) }
}

/// Checks the keys that `touched` adds, and no others.
fn verify_keys(rows: &Overlay, touched: &RowSet) -> Result<(), Conflict> {
    for (position, index) in touched.indexes.iter().enumerate().filter(|(_, index)| index.unique) {
        let (mut previous, buffer) = (None, &mut Entries::default());
        for added in touched.trees[position].iter().filter(|entry| entry.weight > 0) {
            let mut holders = || {
                rows.find(position, added.key(), added.key(), buffer).take(2).map(|found| found.weight).sum::<Weight>()
            };
            if previous.replace(added.key()) != Some(added.key()) && holders() > 1 {
                let row = decode([added.row()], &touched.types);
                if index.columns.iter().all(|&column| row[column].is_valid(0)) {
                    return Err(Conflict::Duplicate { columns: index.columns.clone(), row });
                }
            }
        }
    }
    Ok(())
}
