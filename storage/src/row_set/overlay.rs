//! A relation as one transaction sees it: committed rows, and its own changes on top.

use arrow::array::{Array, ArrayRef};
use millrace_incremental::Changes;
use millrace_scalar::row::{Rows, decode};

use super::tree::{Entry, merge};
use super::{Conflict, RowSet};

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

    /// Each side stops at the end of the prefix, so a run of rows that cancel beyond it costs nothing.
    pub(super) fn with_prefix<'a>(&'a self, index: usize, prefix: &'a [u8]) -> impl Iterator<Item = Entry<'a>> {
        let side = |set: &'a RowSet| set.trees[index].seek(prefix).take_while(|entry| entry.bytes.starts_with(prefix));
        merge(side(&self.base), side(&self.pending))
    }
}
