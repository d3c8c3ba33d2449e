//! A relation as one transaction sees it: committed rows, and its own changes on top.

use arrow::array::{Array, ArrayRef};
use millrace_incremental::Changes;
use millrace_incremental::spill::{Entries, Entry};
use millrace_scalar::row::{Rows, decode};

use super::tree::merge;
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
    /// Has the indexes of `base`, and is in memory.
    pub(super) pending: RowSet,
}

impl From<RowSet> for Overlay {
    fn from(base: RowSet) -> Self {
        Self { pending: base.emptied(), base }
    }
}

impl Overlay {
    pub fn new(base: &RowSet, pending: &RowSet) -> Self {
        Self { base: base.clone(), pending: pending.in_memory().with_indexes(&base.indexes) }
    }

    /// Finds rows by the columns of an index, or gives `None` if there is no such index. NULL matches nothing.
    pub fn lookup(&self, columns: &[usize], keys: &[ArrayRef], len: usize) -> Option<Result<Matches, Conflict>> {
        let index = self.base.position(columns)?;
        let encoded = Rows::keys(keys, len);
        let (mut probes, mut rows, mut buffer) = (Vec::new(), Entries::default(), Entries::default());
        for probe in (0..len).filter(|&probe| keys.iter().all(|key| key.is_valid(probe))) {
            for entry in self.find(index, encoded.row(probe), encoded.row(probe), &mut buffer) {
                if entry.weight < 0 {
                    return Some(Err(Conflict::Missing));
                }
                probes.push(probe as u32);
                rows.push(entry);
            }
        }
        let weights: Vec<_> = rows.iter().map(|entry| entry.weight).collect();
        Some(Ok(Matches { probes, rows: Changes::new(decode(rows.iter().map(Entry::row), &self.base.types), weights) }))
    }

    /// Each side stops at the end of the prefix, so a run of rows that cancel beyond it costs nothing.
    pub(super) fn find<'a>(
        &'a self,
        index: usize,
        key: &[u8],
        prefix: &'a [u8],
        buffer: &'a mut Entries,
    ) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        let pending = self.pending.trees[index].seek(prefix).take_while(move |entry| entry.bytes.starts_with(prefix));
        merge(self.base.find(index, key, prefix, buffer), pending)
    }
}
