//! Writing a checkpoint's changes, which come in any order, in bounded memory.

use std::collections::BTreeSet;

use millrace_incremental::Weight;
use millrace_incremental::spill::{Entries, Entry};
use millrace_scalar::SqlResult;

use super::Collection;
use super::run::RunWriter;

/// A collection's changes are sorted this much at a time, and each portion is a section.
const PORTION_BYTES: usize = if cfg!(test) { 8 << 10 } else { 12 << 20 };

/// Takes what has changed since the last checkpoint.
pub struct ChangeWriter<'a> {
    pub(super) run: &'a mut RunWriter,
    pub(super) collections: &'a BTreeSet<Collection>,
    pub(super) collection: Collection,
    pub(super) portion: Entries,
}

impl ChangeWriter<'_> {
    /// A record may repeat. One of a collection that no longer exists is left out.
    pub fn push(&mut self, collection: Collection, record: &[u8], weight: Weight) -> SqlResult<()> {
        if collection != self.collection || self.portion.memory_bytes() >= PORTION_BYTES {
            self.flush()?;
            self.collection = collection;
        }
        self.portion.push(Entry { bytes: record, key_len: 0, weight });
        Ok(())
    }

    pub(super) fn flush(&mut self) -> SqlResult<()> {
        if self.collections.contains(&self.collection) {
            self.portion.consolidate();
            self.portion.iter().try_for_each(|entry| self.run.push(entry.bytes, entry.weight))?;
            self.run.end_section(self.collection)?;
        }
        self.portion.clear();
        Ok(())
    }
}
