//! A sum of runs, as an immutable value.

use std::io;
use std::sync::{Arc, OnceLock};

use super::filter::Probe;
use super::run::{Cursor, Run, RunWriter};
use super::{Entries, Entry, InMemory, Scratch, compare};
use crate::Weight;

/// With more runs than this, a writer waits for the merge under way.
const MOST_RUNS: usize = 12;

#[derive(Clone)]
struct Term {
    run: Arc<Run>,
    sign: Weight,
}

impl Term {
    fn is(&self, other: &Self, sign: Weight) -> bool {
        Arc::ptr_eq(&self.run, &other.run) && self.sign == sign * other.sign
    }
}

struct Merge {
    inputs: Vec<Term>,
    /// `None` if it could not be written.
    output: OnceLock<Option<Arc<Run>>>,
}

/// A clone shares the files, which last as long as any value needs them.
#[derive(Clone, Default)]
pub struct Runs {
    /// Oldest first.
    terms: Vec<Term>,
    merges: Vec<Arc<Merge>>,
    /// Entries below this are forgotten.
    floor: Vec<u8>,
    scratch: Option<Arc<dyn Scratch>>,
}

impl Runs {
    /// If not, the set is empty. Runs can also cancel each other.
    #[inline]
    pub fn has_runs(&self) -> bool {
        !self.terms.is_empty()
    }

    /// The size of the files.
    pub fn bytes(&self) -> u64 {
        total_bytes(&self.terms)
    }

    /// Where the last run went.
    pub fn scratch(&self) -> Option<&Arc<dyn Scratch>> {
        self.scratch.as_ref()
    }

    /// Adds entries that are in ascending order, each once and with a weight. They have at most `keys` keys.
    pub fn push<'a>(
        &mut self,
        scratch: &Arc<dyn Scratch>,
        keys: usize,
        entries: impl Iterator<Item = Entry<'a>> + Clone,
    ) {
        if entries.clone().next().is_none() {
            return;
        }
        let write = |scratch: &dyn Scratch| {
            let mut writer = RunWriter::create(scratch, keys)?;
            entries.clone().try_for_each(|entry| writer.push(entry))?;
            writer.finish()
        };
        let run = write(&**scratch).or_else(|error| {
            tracing::warn!(%error, "could not write a scratch file; its contents stay in memory");
            write(&InMemory)
        });
        self.terms.push(Term { run: Arc::new(run.expect("memory takes every write")), sign: 1 });
        self.scratch = Some(scratch.clone());
        if let Some(merge) = self.merges.last().filter(|_| self.terms.len() > MOST_RUNS) {
            merge.output.wait();
        }
        self.take_finished_merges();
        self.merge_if_due();
    }

    /// Adds `sign` times another set. No file is read or written, and the runs that both have can cancel.
    pub fn add(&mut self, other: &Self, sign: Weight) {
        for term in &other.terms {
            match self.terms.iter().position(|own| own.is(term, -sign)) {
                Some(position) => drop(self.terms.remove(position)),
                None => self.terms.push(Term { run: term.run.clone(), sign: sign * term.sign }),
            }
            self.scratch.clone_from(&other.scratch);
        }
    }

    /// Puts merged runs in the place of their parts. The set stays the same.
    #[inline]
    pub fn tidy(&mut self) {
        if self.merges.iter().any(|merge| merge.output.get().is_some()) && self.take_finished_merges() {
            self.merge_if_due();
        }
    }

    pub fn forget_below(&mut self, floor: &[u8]) {
        floor.clone_into(&mut self.floor);
    }

    /// Replaces `found` by the entries of a key that start with `prefix`, in order.
    #[inline]
    pub fn find(&self, key: &[u8], prefix: &[u8], found: &mut Entries) {
        found.clear();
        if self.has_runs() {
            self.find_in_runs(Probe::of(key), prefix, found);
        }
    }

    /// Drops most of the keys that it lacks. Asking each filter about them all lets the cache misses overlap.
    pub(crate) fn sift<T, K: AsRef<[u8]>>(&self, items: &mut Vec<T>, key_of: impl Fn(&T) -> K) {
        let mut probes: Vec<_> = items.iter().map(|item| (Probe::of(key_of(item).as_ref()), false)).collect();
        for term in &self.terms {
            probes.iter_mut().for_each(|(probe, is_found)| *is_found |= term.run.may_have(*probe));
        }
        let mut probes = probes.into_iter();
        items.retain(|_| probes.next().is_some_and(|(_, is_found)| is_found));
    }

    /// The entries from the first that is not below `start`.
    pub fn seek(&self, start: &[u8]) -> Sum<'_> {
        Sum::new(&self.terms, start.max(&self.floor))
    }

    fn find_in_runs(&self, probe: Probe, prefix: &[u8], found: &mut Entries) {
        let mut runs = 0;
        for Term { run, sign } in self.terms.iter().filter(|term| term.run.may_have(probe)) {
            let mut cursor = run.seek(prefix, std::mem::take(&mut found.blocks));
            while let Some(entry) = cursor.entry().filter(|entry| entry.bytes.starts_with(prefix)) {
                found.push(Entry { weight: sign * entry.weight, ..entry });
                cursor.advance();
            }
            found.blocks = cursor.buffer;
            runs += 1;
        }
        if runs > 1 {
            found.consolidate();
        }
    }

    /// Returns false if one has failed, since trying again at once would too.
    fn take_finished_merges(&mut self) -> bool {
        let mut succeeded = true;
        for merge in self.merges.extract_if(.., |merge| merge.output.get().is_some()) {
            let is_inputs = |terms: &[Term]| terms.iter().zip(&merge.inputs).all(|(term, input)| term.is(input, 1));
            let first = self.terms.windows(merge.inputs.len()).position(is_inputs);
            match merge.output.wait().clone().zip(first) {
                Some((run, first)) => {
                    let merged = (run.keys > 0).then_some(Term { run, sign: 1 });
                    self.terms.splice(first..first + merge.inputs.len(), merged);
                }
                None => succeeded = false,
            }
        }
        succeeded
    }

    /// Of the runs that are newer than any merge, all from the first that those after it rival are merged.
    fn merge_if_due(&mut self) {
        let is_merging =
            |term: &Term| self.merges.iter().flat_map(|merge| &merge.inputs).any(|input| input.is(term, 1));
        let free = &self.terms[self.terms.iter().rposition(is_merging).map_or(0, |last| last + 1)..];
        let is_rivalled = |&first: &usize| 2 * free[first].run.bytes() <= 3 * total_bytes(&free[first + 1..]);
        let (Some(first), Some(scratch)) = ((0..free.len()).find(is_rivalled), self.scratch.clone()) else { return };
        let merge = Arc::new(Merge { inputs: free[first..].to_vec(), output: OnceLock::new() });
        let (shared, floor) = (merge.clone(), self.floor.clone());
        let work = move || {
            let written = shared.write(&*scratch, &floor);
            let written = written.inspect_err(|error| tracing::warn!(%error, "could not merge scratch files"));
            shared.output.get_or_init(|| written.ok().map(Arc::new));
        };
        if std::thread::Builder::new().name("merge".to_owned()).spawn(work).is_ok() {
            self.merges.push(merge);
        }
    }
}

fn total_bytes(terms: &[Term]) -> u64 {
    terms.iter().map(|term| term.run.bytes()).sum()
}

impl Merge {
    fn write(&self, scratch: &dyn Scratch, floor: &[u8]) -> io::Result<Run> {
        let mut writer = RunWriter::create(scratch, self.inputs.iter().map(|term| term.run.keys).sum())?;
        let mut sum = Sum::new(&self.inputs, floor);
        while let Some(entry) = sum.next_entry() {
            writer.push(entry)?;
        }
        writer.finish()
    }
}

/// Reads the sum of some runs in order.
pub struct Sum<'a> {
    cursors: Vec<(Cursor<'a>, Weight)>,
    /// The cursors that stand on the entry that was given last.
    given: Vec<usize>,
}

impl<'a> Sum<'a> {
    fn new(terms: &'a [Term], start: &[u8]) -> Self {
        Self {
            cursors: terms.iter().map(|term| (term.run.seek(start, Vec::new()), term.sign)).collect(),
            given: vec![],
        }
    }

    pub fn next_entry(&mut self) -> Option<Entry<'_>> {
        let mut weight = 0;
        while weight == 0 {
            self.given.drain(..).for_each(|index| self.cursors[index].0.advance());
            let mut least: Option<&[u8]> = None;
            for (index, (cursor, sign)) in self.cursors.iter().enumerate() {
                let Some(entry) = cursor.entry() else { continue };
                let order = least.map_or(std::cmp::Ordering::Less, |least| compare(entry.bytes, least));
                if order.is_lt() {
                    (least, weight) = (Some(entry.bytes), 0);
                    self.given.clear();
                }
                if order.is_le() {
                    weight += sign * entry.weight;
                    self.given.push(index);
                }
            }
            least?;
        }
        self.cursors[self.given[0]].0.entry().map(|entry| Entry { weight, ..entry })
    }
}
