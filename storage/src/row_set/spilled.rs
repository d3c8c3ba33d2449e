//! The part of a set that is on disk: for each index, runs that add up with its tree.
//!
//! A write goes to the tree whatever is below it, so a row that is on disk is removed by a negative weight.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use millrace_incremental::Weight;
use millrace_incremental::spill::{Entries, Entry, Runs, Scratch};

use super::tree::{Tree, merge};
use super::{Index, RowSet, Sign, build_tree};

static NO_RUNS: LazyLock<Runs> = LazyLock::new(Runs::default);
/// A new index over spilled rows is sorted in portions of this many batches.
const PORTION_BATCHES: usize = 32;

impl RowSet {
    /// Moves the rows that are in memory to disk. The set stays the same.
    pub fn spill(&mut self, scratch: &Arc<dyn Scratch>) {
        let mut spilled = self.all_runs();
        spilled.iter_mut().zip(&*self.trees).for_each(|(runs, tree)| push_tree(runs, scratch, tree));
        *self = Self { spilled: Some(spilled.into()), total: self.total, ..self.emptied() };
    }

    pub fn spilled_bytes(&self) -> u64 {
        self.spilled.iter().flat_map(|spilled| spilled.iter()).map(Runs::bytes).sum()
    }

    pub(super) fn runs(&self, index: usize) -> &Runs {
        self.spilled.as_ref().map_or(&NO_RUNS, |spilled| &spilled[index])
    }

    /// Adds the runs of a set with the same indexes.
    pub(super) fn add_runs(&mut self, other: &Self) {
        if self.spilled.is_some() || other.spilled.is_some() {
            let mut spilled = self.all_runs();
            for (index, runs) in spilled.iter_mut().enumerate() {
                runs.tidy();
                runs.add(other.runs(index), 1);
            }
            self.spilled = Some(spilled.into());
        }
    }

    /// The rows under an index that the set does not have.
    pub(super) fn sort_by(&self, index: &Index) -> (Tree, Runs) {
        let (mut batches, mut runs) = (self.batches(Sign::Any).peekable(), Runs::default());
        let Some(scratch) = self.runs(0).scratch() else { return (build_tree(index, batches), runs) };
        while batches.peek().is_some() {
            push_tree(&mut runs, scratch, &build_tree(index, batches.by_ref().take(PORTION_BATCHES)));
        }
        (Tree::default(), runs)
    }

    /// The entries of a key that start with `prefix`. `buffer` takes those from disk.
    pub(super) fn find<'a>(
        &'a self,
        index: usize,
        key: &[u8],
        prefix: &'a [u8],
        buffer: &'a mut Entries,
    ) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        self.runs(index).find(key, prefix, buffer);
        merge(self.trees[index].seek(prefix).take_while(move |entry| entry.bytes.starts_with(prefix)), buffer.iter())
    }

    /// The weight of an entry of the first index.
    pub(super) fn weight(&self, entry: Entry<'_>, buffer: &mut Entries) -> Weight {
        self.find(0, entry.key(), entry.bytes, buffer).map(|found| found.weight).sum()
    }

    pub(super) fn for_each_entry(&self, index: usize, mut visit: impl FnMut(Entry<'_>)) {
        let Ok(()) = try_for_each_in_sum(self.trees[index].iter(), self.runs(index), |entry| {
            visit(entry);
            Ok::<_, Infallible>(())
        });
    }

    /// The same set, with nothing on disk.
    pub(super) fn in_memory(&self) -> Self {
        if self.spilled.is_none() {
            return self.clone();
        }
        let tree = |index| {
            let mut entries = Entries::default();
            self.for_each_entry(index, |entry| entries.push(entry));
            Tree::from_sorted(&entries.iter().collect::<Vec<_>>())
        };
        Self { trees: (0..self.trees.len()).map(tree).collect(), spilled: None, ..self.clone() }
    }

    fn all_runs(&self) -> Vec<Runs> {
        (0..self.trees.len()).map(|index| self.runs(index).clone()).collect()
    }
}

fn push_tree(runs: &mut Runs, scratch: &Arc<dyn Scratch>, tree: &Tree) {
    let mut last = None;
    let keys = tree.iter().filter(|entry| last.replace(entry.key()) != Some(entry.key())).count();
    runs.push(scratch, keys, tree.iter());
}

/// Visits the sum of some sorted entries and some runs, in order.
pub(super) fn try_for_each_in_sum<'a, E>(
    entries: impl Iterator<Item = Entry<'a>>,
    runs: &Runs,
    mut visit: impl FnMut(Entry<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let (mut entries, mut sum) = (entries.peekable(), runs.seek(&[]));
    while let Some(mut spilled) = sum.next_entry() {
        while let Some(entry) = entries.next_if(|entry| entry.bytes < spilled.bytes) {
            visit(entry)?;
        }
        spilled.weight += entries.next_if(|entry| entry.bytes == spilled.bytes).map_or(0, |entry| entry.weight);
        if spilled.weight != 0 {
            visit(spilled)?;
        }
    }
    entries.try_for_each(visit)
}
