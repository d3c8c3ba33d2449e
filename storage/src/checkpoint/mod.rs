//! Incremental checkpoints of weighted sets of byte strings, such as a relation's rows or a dataflow's state.
//!
//! Algebra: a collection is the sum of its sections in all runs. Each checkpoint adds a run with what changed.
//! State:   the runs, and a manifest that lists them. Any file that it does not list is garbage.
//! Cost:    a checkpoint writes its changes; compaction rewrites a record a logarithmic number of times.

mod manifest;
mod run;
mod sorter;
#[cfg(test)]
mod tests;

use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::Arc;

use manifest::Manifest;
use millrace_incremental::Weight;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use run::{Run, RunWriter, SectionReader};
pub use sorter::ChangeWriter;

use crate::disk::{Disk, copy_file, io_error};
use crate::log;

/// Runs with little to cancel are merged only once there are this many.
const MERGE_WIDTH: usize = 4;

/// Names a weighted set.
pub type Collection = u64;

/// The next checkpoint, as a change to the last one.
pub struct Increment {
    /// All that still exist.
    pub collections: BTreeSet<Collection>,
    /// All that is not a collection.
    pub contents: Vec<u8>,
    /// The first log file that it does not cover.
    pub first_log: u64,
}

pub struct Checkpoints {
    disk: Arc<dyn Disk>,
    manifest: Manifest,
    next_run: u64,
}

impl Checkpoints {
    pub const MANIFEST: &str = manifest::NAME;

    pub fn holds_database(disk: &dyn Disk) -> SqlResult<bool> {
        Ok(list(disk)?.iter().any(|name| name == manifest::NAME || log::file_number(name).is_some()))
    }

    /// Finds the current checkpoint, if there is one.
    pub fn open(disk: Arc<dyn Disk>) -> SqlResult<Self> {
        let names = list(&*disk)?;
        let manifest = match names.iter().any(|name| name == manifest::NAME) {
            true => Manifest::read(&*disk)?,
            false => Manifest { first_log: log::FIRST_FILE, runs: Vec::new(), contents: Vec::new() },
        };
        if let Some(missing) = manifest.runs.iter().map(Run::name).find(|name| !names.contains(name)) {
            return Err(crate::disk::missing(&disk.path(&missing)));
        }
        let numbers = names.iter().filter_map(|name| name.strip_suffix(".run")?.parse::<u64>().ok());
        Ok(Self { next_run: numbers.max().unwrap_or(0) + 1, disk, manifest })
    }

    /// What the current checkpoint holds besides collections. Empty before the first.
    pub fn contents(&self) -> &[u8] {
        &self.manifest.contents
    }

    pub fn first_log(&self) -> u64 {
        self.manifest.first_log
    }

    /// The size of the current checkpoint's files.
    pub fn total_bytes(&self) -> u64 {
        self.manifest.runs.iter().map(|run| run.bytes).sum::<u64>() + self.manifest.contents.len() as u64
    }

    /// Visits each record of a collection once, in ascending order.
    pub fn read(&self, collection: Collection, mut visit: impl FnMut(&[u8], Weight)) -> SqlResult<()> {
        self.sum(&self.manifest.runs, collection, |record, weight| {
            visit(record, weight);
            Ok(())
        })
    }

    /// Makes a checkpoint durable and current, and counts the bytes written. After an error the last one
    /// stands, and the same changes belong to the next.
    pub fn commit(
        &mut self,
        Increment { collections, contents, first_log }: Increment,
        changes: impl FnOnce(&mut ChangeWriter<'_>) -> SqlResult<()>,
    ) -> SqlResult<u64> {
        let mut runs = self.manifest.runs.clone();
        runs.iter_mut().for_each(|run| run.sections.retain(|(collection, _)| collections.contains(collection)));
        runs.retain(|run| !run.sections.is_empty());
        let run = self.write_run(|_, run| {
            let mut writer =
                ChangeWriter { run, collections: &collections, collection: 0, portion: Default::default() };
            changes(&mut writer)?;
            writer.flush()
        })?;
        let run_bytes = run.as_ref().map_or(0, |run| run.bytes);
        runs.extend(run);
        Ok(run_bytes + self.replace(Manifest { first_log, runs, contents })?)
    }

    /// Merges runs if that is due, so that they stay few and their size follows what is live.
    pub fn compact(&mut self) -> SqlResult<()> {
        let Some(first) = first_to_merge(&self.manifest.runs) else { return Ok(()) };
        let mut manifest = self.manifest.clone();
        let merged = manifest.runs.split_off(first);
        let collections: BTreeSet<Collection> = merged.iter().flat_map(|run| &run.sections).map(|it| it.0).collect();
        let run = self.write_run(|this, writer| {
            collections.into_iter().try_for_each(|collection| {
                this.sum(&merged, collection, |record, weight| writer.push(record, weight))?;
                writer.end_section(collection)
            })
        })?;
        // With no older run, a negative weight is state like any other, such as that of a filter on the clock.
        manifest.runs.extend(run.map(|run| if first == 0 { Run { retracted_bytes: 0, ..run } } else { run }));
        self.replace(manifest).map(drop)
    }

    /// With the manifest, so many bytes of these files make a data directory that starts from the current checkpoint.
    pub fn files(&self) -> impl Iterator<Item = (String, u64)> {
        let empty_log = (log::file_name(self.manifest.first_log), 0);
        self.manifest.runs.iter().map(|run| (run.name(), run.bytes)).chain([empty_log])
    }

    /// Copies the current checkpoint, and the first bytes of some other files, to an empty folder, which then
    /// is a data directory of its own.
    pub fn copy_to(&self, target: &dyn Disk, others: &[(String, u64)]) -> SqlResult<()> {
        for (name, bytes) in self.files().chain(others.iter().cloned()) {
            copy_file(&*self.disk, target, &name, Some(bytes))?;
        }
        self.manifest.write(target).map(drop)
    }

    /// Copies what [`Self::copy_to`] made to a data directory that holds no database.
    pub fn restore(savepoint: &dyn Disk, target: &dyn Disk) -> SqlResult<()> {
        let names = list(savepoint)?;
        if !names.iter().any(|name| name == manifest::NAME) {
            let message = format!("\"{}\" is not a complete savepoint", savepoint.path("").display());
            return Err(SqlError::new(SqlState::UndefinedFile, message).detail("It has no manifest."));
        }
        if Self::holds_database(target)? {
            let message = format!("cannot restore into \"{}\", which holds a database", target.path("").display());
            return Err(SqlError::new(SqlState::ObjectNotInPrerequisiteState, message)
                .hint("Choose an empty data directory, or leave out --restore to start the database that is there."));
        }
        let manifest = Manifest::read(savepoint)?;
        for name in names.iter().filter(|name| *name != manifest::NAME) {
            copy_file(savepoint, target, name, None)?;
        }
        manifest.write(target).map(drop)
    }

    fn write_run(&mut self, fill: impl FnOnce(&Self, &mut RunWriter) -> SqlResult<()>) -> SqlResult<Option<Run>> {
        let number = self.next_run;
        self.next_run += 1;
        let run = RunWriter::create(&*self.disk, number).and_then(|mut writer| {
            fill(self, &mut writer)?;
            writer.finish()
        });
        if run.is_err() {
            // It may be what has filled the disk.
            let _ = self.disk.remove(&Run { number, bytes: 0, retracted_bytes: 0, sections: Vec::new() }.name());
        }
        run
    }

    fn replace(&mut self, manifest: Manifest) -> SqlResult<u64> {
        let bytes = manifest.write(&*self.disk)?;
        self.manifest = manifest;
        let runs: BTreeSet<String> = self.manifest.runs.iter().map(Run::name).collect();
        let is_garbage = |name: &String| match log::file_number(name) {
            Some(number) => number < self.manifest.first_log,
            None => name.ends_with(".run") && !runs.contains(name),
        };
        // What cannot be removed now is tried again after the next manifest.
        for name in self.disk.list().unwrap_or_default().into_iter().filter(is_garbage) {
            if let Err(error) = self.disk.remove(&name) {
                tracing::warn!(%error, name, "could not remove a file that is no longer needed");
            }
        }
        Ok(bytes)
    }

    /// Merges the collection's sections in `runs`.
    fn sum(
        &self,
        runs: &[Run],
        collection: Collection,
        mut visit: impl FnMut(&[u8], Weight) -> SqlResult<()>,
    ) -> SqlResult<()> {
        let mut readers = BinaryHeap::new();
        for run in runs {
            let ranges = run.sections.iter().filter(|section| section.0 == collection).map(|section| section.1.clone());
            readers.extend(SectionReader::open_all(&*self.disk, run, ranges.collect())?);
        }
        let mut record = Vec::new();
        while let Some(least) = readers.peek() {
            least.record().clone_into(&mut record);
            let mut weight = 0;
            while let Some(mut reader) = readers.peek_mut().filter(|reader| reader.record() == record) {
                weight += reader.weight;
                if !reader.advance()? {
                    PeekMut::pop(reader);
                }
            }
            if weight != 0 {
                visit(&record, weight)?;
            }
        }
        Ok(())
    }
}

/// All runs are merged when a third of their bytes would go: what has been dropped, and each retraction with the
/// record that it cancels. Short of that, the newest few are when they are of a size, so what only grows is
/// seldom rewritten.
fn first_to_merge(runs: &[Run]) -> Option<usize> {
    let total = |runs: &[Run]| runs.iter().map(|run| run.bytes).sum::<u64>();
    let garbage: u64 = runs.iter().map(|run| run.bytes - run.live_bytes() + 2 * run.retracted_bytes).sum();
    if 3 * garbage >= total(runs) + 128 {
        return Some(0);
    }
    let is_outgrown = |&first: &usize| 2 * runs[first].bytes <= total(&runs[first + 1..]);
    (0..=runs.len().checked_sub(MERGE_WIDTH)?).find(is_outgrown)
}

fn list(disk: &dyn Disk) -> SqlResult<Vec<String>> {
    disk.list().map_err(|error| io_error("list", &disk.path(""), &error))
}
