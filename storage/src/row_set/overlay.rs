//! A relation as one transaction sees it: committed rows, and its own changes on top.
//!
//! Changes name the whole rows that they remove. So a row that somebody else has changed meanwhile
//! shows as a negative weight, and no update can be lost.

use arrow::array::{Array, ArrayRef};
use millrace_incremental::Changes;
use millrace_scalar::row::{Rows, decode};

use super::RowSet;
use super::tree::{Entry, Tree, merge};

/// Why changes do not fit the rows below them.
#[derive(Debug)]
pub enum Conflict {
    /// They remove a row that is not there.
    Missing,
    /// They give a second row the key, on these columns, of this one-row batch.
    Duplicate { columns: Vec<usize>, row: Vec<ArrayRef> },
}

/// The rows that some keys found.
pub struct Matches {
    /// For each row, the position of its key.
    pub probes: Vec<u32>,
    pub rows: Changes,
}

#[derive(Clone)]
pub struct Overlay {
    pub(super) base: RowSet,
    /// Has the indexes of `base`.
    pub(super) pending: RowSet,
}

impl From<RowSet> for Overlay {
    fn from(base: RowSet) -> Self {
        Self { pending: base.emptied(), base }
    }
}

impl Overlay {
    pub fn new(base: &RowSet, pending: &RowSet) -> Self {
        Self { base: base.clone(), pending: pending.with_indexes(&base.indexes) }
    }

    /// The pending changes and these further ones, if they fit.
    pub fn stage(mut self, changes: &Changes) -> Result<RowSet, Conflict> {
        let changes = self.base.encode(std::slice::from_ref(changes));
        self.pending.add(&changes);
        self.verify(&changes)?;
        Ok(self.pending)
    }

    /// The base with the pending changes applied, if they fit.
    pub fn commit(mut self) -> Result<RowSet, Conflict> {
        self.verify(&self.pending)?;
        self.base.add(&self.pending);
        Ok(self.base)
    }

    /// Finds rows by the columns of an index, or gives `None` if there is no such index. NULL matches nothing.
    pub fn lookup(&self, columns: &[usize], keys: &[ArrayRef], len: usize) -> Option<Result<Matches, Conflict>> {
        let index = self.base.position(columns)?;
        let encoded = Rows::keys(keys, len);
        let (mut probes, mut rows, mut weights) = (Vec::new(), Vec::new(), Vec::new());
        for probe in (0..len).filter(|&probe| keys.iter().all(|key| key.is_valid(probe))) {
            for entry in self.with_prefix(index, encoded.row(probe)) {
                if entry.weight < 0 {
                    return Some(Err(Conflict::Missing));
                }
                probes.push(probe as u32);
                rows.push(entry.row());
                weights.push(entry.weight);
            }
        }
        Some(Ok(Matches { probes, rows: Changes::new(decode(rows, &self.base.types), weights) }))
    }

    /// Checks the rows and the keys that `touched` names, and no others.
    fn verify(&self, touched: &RowSet) -> Result<(), Conflict> {
        let is_missing = |removed: Entry| self.with_prefix(0, removed.bytes).any(|found| found.weight < 0);
        if touched.entries().filter(|entry| entry.weight < 0).any(is_missing) {
            return Err(Conflict::Missing);
        }
        let mut unique = (0..touched.trees.len()).filter(|&index| touched.indexes[index].unique);
        unique.try_for_each(|index| self.verify_keys(index, &touched.trees[index]))
    }

    fn verify_keys(&self, index: usize, touched: &Tree) -> Result<(), Conflict> {
        let columns = &self.base.indexes[index].columns;
        let mut previous = None;
        for added in touched.iter().filter(|entry| entry.weight > 0) {
            if previous.replace(added.key()) == Some(added.key()) {
                continue;
            }
            if self.with_prefix(index, added.key()).take(2).map(|found| found.weight).sum::<i64>() > 1 {
                let row = decode([added.row()], &self.base.types);
                if columns.iter().all(|&column| row[column].is_valid(0)) {
                    return Err(Conflict::Duplicate { columns: columns.clone(), row });
                }
            }
        }
        Ok(())
    }

    /// Each side stops at the end of the prefix, so a run of rows that cancel beyond it costs nothing.
    fn with_prefix<'a>(&'a self, index: usize, prefix: &'a [u8]) -> impl Iterator<Item = Entry<'a>> {
        let side = |set: &'a RowSet| set.trees[index].seek(prefix).take_while(|entry| entry.bytes.starts_with(prefix));
        merge(side(&self.base), side(&self.pending))
    }
}
