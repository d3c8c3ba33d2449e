//! Writing checkpoints in the background, and reading the last one back.
//!
//! A checkpoint is a snapshot and the state of its dataflows. Rows and state are collections, of which only
//! the changes are written; the rest of the snapshot is small, and is written whole as JSON.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{bounded, unbounded};
use millrace_connectors::machine_clock;
use millrace_incremental::plan::RelationId;
use millrace_incremental::{Epoch, FrozenState, Records};
use millrace_planner::catalog::Relation;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use millrace_storage::disk::{Disk, Folder, io_error};
use millrace_storage::{Checkpoints, Collection, History, Increment, RowSet};
use serde::{Deserialize, Serialize};

use super::catalog::FIRST_USER_ID;
use super::checkpoint_store::CheckpointStore;
use super::memory::MemoryLimit;
use super::sinks::has_backlog;
use super::{Context, Database, Snapshot, shutting_down};

const VERSION: u32 = 1;
/// State is loaded in portions of this size.
const PORTION_BYTES: usize = 8 << 20;
/// Rows are copied several times on their way into a tree, so their portions fit in the processor's cache.
const ROW_PORTION_BYTES: usize = 512 << 10;

/// All that is not a collection.
#[derive(Serialize, Deserialize)]
pub struct Saved {
    version: u32,
    pub next_id: u64,
    pub snapshot: Snapshot,
}

/// The database as it was frozen between two epochs.
pub struct Frozen {
    pub snapshot: Snapshot,
    pub next_id: u64,
    /// The changes to each dataflow's state since the last freeze.
    pub state: Vec<(RelationId, FrozenState)>,
    /// The first log file with a later epoch.
    pub first_log: u64,
}

/// A row of `millrace.checkpoints`.
#[derive(Clone)]
pub struct Summary {
    pub epoch: Epoch,
    pub finished_at: i64,
    pub duration: Duration,
    pub bytes_written: u64,
    pub total_bytes: u64,
}

pub struct Checkpointer {
    disk: Arc<dyn Disk>,
    files: Checkpoints,
    store: Option<CheckpointStore>,
    /// What the current checkpoint holds.
    base: Snapshot,
    /// Changes to state that no checkpoint holds yet.
    unsaved: Vec<(Collection, FrozenState)>,
}

fn rows_collection(relation: RelationId) -> Collection {
    2 * relation.0
}

/// A dataflow is known by the epoch that created it, since its relation may get another.
fn state_collection(created: Epoch) -> Collection {
    2 * created + 1
}

impl Checkpointer {
    /// Loads all of the last checkpoint but the rows and the dataflows' state.
    pub fn open(disk: Arc<dyn Disk>, store: Option<CheckpointStore>) -> SqlResult<(Self, Saved)> {
        let files = Checkpoints::open(disk.clone())?;
        let saved = match files.contents() {
            [] => Saved { version: VERSION, next_id: FIRST_USER_ID, snapshot: Snapshot::new() },
            contents => parse(contents).ok_or_else(|| {
                let path = disk.path("manifest");
                SqlError::unsupported(format!("file \"{}\" has a format that this version cannot read", path.display()))
            })?,
        };
        Ok((Self { disk, files, store, base: Snapshot::new(), unsaved: Vec::new() }, saved))
    }

    /// Reads the rows of the snapshot's stored relations, so many at a time.
    pub fn read_rows(
        &self,
        snapshot: &Snapshot,
        memory: &MemoryLimit,
        threads: usize,
    ) -> SqlResult<Vec<(RelationId, Arc<RowSet>)>> {
        let (sender, relations) = unbounded();
        let stored = snapshot.histories.keys().filter_map(|&id| snapshot.catalog.get(id));
        let stored = stored.filter(|relation| !has_backlog(relation) && relation.trigger().is_none());
        stored.for_each(|relation| sender.send(relation).expect("the receiver is held here"));
        let read = |relation: &Arc<Relation>| {
            let (mut rows, mut packed) = (snapshot.empty_rows(relation), Vec::new());
            self.files.read(rows_collection(relation.id), |row, weight| {
                RowSet::pack_row(&mut packed, row, weight);
                if packed.len() >= ROW_PORTION_BYTES {
                    rows.add_packed(&packed);
                    packed.clear();
                    memory.relieve_rows(&mut rows);
                }
            })?;
            rows.add_packed(&packed);
            memory.relieve_rows(&mut rows);
            Ok((relation.id, Arc::new(rows)))
        };
        thread::scope(|scope| {
            let readers =
                Vec::from_iter((0..threads).map(|_| scope.spawn(|| Vec::from_iter(relations.try_iter().map(read)))));
            readers.into_iter().flat_map(|reader| reader.join().expect("reading rows does not panic")).collect()
        })
    }

    /// Takes the snapshot that it has loaded, once the dataflows have made what room they need.
    pub fn start_from(&mut self, snapshot: &Snapshot) {
        self.base = snapshot.clone();
    }

    pub fn first_log(&self) -> u64 {
        self.files.first_log()
    }

    /// Reads the state of the dataflow that was created at this epoch.
    pub fn read_state(&self, created: Epoch, mut restore: impl FnMut(Records)) -> SqlResult<()> {
        let mut records = Records::default();
        self.files.read(state_collection(created), |record, weight| {
            if records.memory_bytes() >= PORTION_BYTES && !records.is_continued_by(record) {
                restore(std::mem::take(&mut records));
            }
            records.push(record, weight);
        })?;
        restore(records);
        Ok(())
    }

    /// After an error, the next checkpoint writes these changes too.
    pub fn write(&mut self, Frozen { snapshot, next_id, state, first_log }: Frozen) -> SqlResult<Summary> {
        let started = Instant::now();
        let collection = |id| snapshot.dataflows.get(&id).copied().map(state_collection);
        self.unsaved.extend(state.into_iter().filter_map(|(id, records)| Some((collection(id)?, records))));
        let histories = history_files(&snapshot);
        for (name, _) in histories.difference(&history_files(&self.base)) {
            let synced = self.disk.open(name).and_then(|file| file.sync());
            synced.map_err(|error| io_error("sync", &self.disk.path(name), &error))?;
        }

        let states = snapshot.dataflows.values().copied().map(state_collection);
        let collections = snapshot.rows.keys().copied().map(rows_collection).chain(states).collect();
        let saved = Saved { version: VERSION, next_id, snapshot: snapshot.clone() };
        let contents = serde_json::to_vec(&saved).expect("a snapshot is plain data");
        let bytes_written = self.files.commit(Increment { collections, contents, first_log }, |out| {
            let nothing = RowSet::new([]);
            for (id, rows) in &snapshot.rows {
                let earlier = self.base.rows.get(id).map_or(&nothing, Arc::as_ref);
                rows.try_for_each_since(earlier, |row, weight| out.push(rows_collection(*id), row, weight))?;
            }
            self.unsaved.iter().try_for_each(|(collection, records)| {
                records.try_for_each(|record, weight| out.push(*collection, record, weight))
            })
        })?;

        (self.base, self.unsaved) = (snapshot, Vec::new());
        let (epoch, in_use) = (self.base.epoch, histories.into_iter().map(|(name, _)| name).collect());
        for name in self.disk.list().unwrap_or_default().iter().filter(|name| History::is_garbage(name, epoch, &in_use))
        {
            // The next checkpoint tries again.
            let _ = self.disk.remove(name);
        }
        let (finished_at, total_bytes) = (machine_clock(), self.files.total_bytes());
        Ok(Summary { epoch, finished_at, duration: started.elapsed(), bytes_written, total_bytes })
    }

    /// Makes a savepoint of the current checkpoint.
    pub fn copy_to(&self, path: &Path) -> SqlResult<()> {
        let failed = |error| io_error("create a savepoint in", path, &error);
        let folder = Folder::create(path).map_err(failed)?;
        require_empty(path)?;
        let copied = self.files.copy_to(&folder, &Vec::from_iter(history_files(&self.base)));
        if copied.is_err() {
            folder.list().unwrap_or_default().iter().for_each(|name| drop(folder.remove(name)));
        }
        copied
    }

    pub fn has_store(&self) -> bool {
        self.store.is_some()
    }

    /// Brings the checkpoint store, if there is one, up to the current checkpoint.
    pub fn upload(&mut self) -> SqlResult<()> {
        let Some(store) = &mut self.store else { return Ok(()) };
        store.upload(&*self.disk, self.files.files().chain(history_files(&self.base)).collect())
    }

    pub fn compact(&mut self) -> SqlResult<()> {
        self.files.compact()
    }
}

impl Database {
    /// Returns once a checkpoint holds all that has been read or written so far.
    pub fn checkpoint(&self, context: &Context) -> SqlResult<()> {
        self.checkpoint_and_copy(None, context)
    }

    /// Copies a new checkpoint to a folder that is empty or does not exist yet.
    pub fn create_savepoint(&self, path: &Path, context: &Context) -> SqlResult<()> {
        let path = match (self.files.resolve(path), path.parent().zip(path.file_name())) {
            (Err(error), Some((parent, name))) if error.state == SqlState::UndefinedFile => {
                self.files.resolve(parent)?.join(name)
            }
            (resolved, _) => resolved?,
        };
        require_empty(&path)?;
        self.checkpoint_and_copy(Some(path.into()), context)
    }

    fn checkpoint_and_copy(&self, savepoint: Option<Box<Path>>, context: &Context) -> SqlResult<()> {
        let (reply, answer) = bounded(1);
        self.tell(move |coordinator| coordinator.request_checkpoint(savepoint, reply));
        context.interrupt.wait(&answer, None)?.ok_or_else(shutting_down)?
    }
}

fn require_empty(path: &Path) -> SqlResult<()> {
    let is_taken = match path.read_dir() {
        Ok(mut entries) => entries.next().is_some(),
        // A link that leads nowhere could lead out of the file roots.
        Err(error) => error.kind() != io::ErrorKind::NotFound || path.is_symlink(),
    };
    if is_taken {
        let message = format!("cannot create a savepoint in \"{}\", which is not an empty folder", path.display());
        return Err(SqlError::new(SqlState::ObjectNotInPrerequisiteState, message));
    }
    Ok(())
}

fn parse(contents: &[u8]) -> Option<Saved> {
    let mut json = serde_json::Deserializer::from_slice(contents);
    json.disable_recursion_limit();
    Saved::deserialize(&mut json).ok().filter(|saved| saved.version == VERSION)
}

fn history_files(snapshot: &Snapshot) -> BTreeSet<(String, u64)> {
    snapshot.histories.values().flat_map(|history| history.files()).collect()
}
