//! The one thread that puts changes in order.
//!
//! It works on `head`, the newest state, which may not be durable yet. It writes each epoch's record,
//! has the workers compute the epoch, and hands the result to the publisher, which alone waits for the
//! disk. So no answer, row or change leaves this thread but through [`Coordinator::after_publishing`].

mod dataflows;
mod ddl;
mod epoch;
mod history;
mod publisher;
mod recovery;
mod sources;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use dataflows::Dataflows;
pub use epoch::{Commit, Verdict};
use millrace_connectors::FileAccess;
use millrace_incremental::Engine;
use millrace_incremental::plan::RelationId;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use millrace_storage::disk::Disk;
use millrace_storage::{CatalogStore, DataDirectory, Log};
pub use publisher::Published;
use publisher::{Action, Publisher};
use sources::Sources;

use super::changelog::Feed;
use super::record::Record;
use super::{Config, Database, Snapshot, shutting_down};

/// Plans and expressions are walked recursively, as on a session's thread.
const STACK_BYTES: usize = 64 << 20;
/// How long the coordinator is idle before it seals the log.
const SEAL_DELAY: Duration = Duration::from_millis(100);

pub type Reply<T> = Sender<SqlResult<T>>;

pub enum Request {
    Commit(Commit),
    Call(Box<dyn FnOnce(&mut Coordinator) + Send>),
    SourceReady(RelationId),
    Stop,
}

pub struct Coordinator {
    head: Snapshot,
    next_id: u64,
    log: Log,
    catalog_store: Arc<CatalogStore>,
    publisher: Publisher,
    /// What happens once `head` is published.
    actions: Vec<Action>,
    /// Before the engine, so that readers are dropped while its workers still run.
    sources: Sources,
    engine: Engine,
    dataflows: Dataflows,
    feeds: BTreeMap<RelationId, Vec<Feed>>,
    files: Arc<FileAccess>,
    disk: Arc<dyn Disk>,
    requests: Sender<Request>,
    _directory: DataDirectory,
}

impl Coordinator {
    pub fn start(config: Config) -> SqlResult<Database> {
        let (requests, inbox) = unbounded();
        let (started, outcome) = bounded(1);
        let sender = requests.clone();
        let thread = spawn_vital("coordinator", move || match Self::recover(&config, sender) {
            Ok(coordinator) => {
                let handles = (coordinator.publisher.published(), coordinator.engine.pool(), coordinator.files.clone());
                let _ = started.send(Ok((handles, coordinator.disk.clone())));
                coordinator.run(inbox);
            }
            Err(error) => drop(started.send(Err(error))),
        })?;
        let ((published, pool, files), disk) = outcome.recv().map_err(|_| shutting_down())??;
        Ok(Database { requests, published, pool, files, disk, thread: Arc::new(Some(thread).into()) })
    }

    fn run(mut self, inbox: Receiver<Request>) {
        let (mut stopping, mut may_seal) = (false, true);
        while !stopping {
            let seal_at = (may_seal && !self.log.is_sealed()).then(|| Instant::now() + SEAL_DELAY);
            let first = match self.sources.due().into_iter().chain(seal_at).min() {
                Some(deadline) => inbox.recv_deadline(deadline).ok(),
                None => inbox.recv().ok(),
            };
            let is_idle = first.is_none() && seal_at.is_some_and(|seal_at| Instant::now() >= seal_at);
            may_seal = !is_idle || self.log.seal().is_ok();
            let mut commits = Vec::new();
            for request in first.into_iter().chain(inbox.try_iter().take(inbox.len())) {
                match request {
                    Request::Commit(commit) => commits.push(commit),
                    Request::Call(call) => {
                        call(&mut self);
                        self.publish();
                    }
                    Request::SourceReady(source) => self.sources.wake(source),
                    Request::Stop => stopping = true,
                }
            }
            self.run_epoch(commits);
            self.publish();
        }
        self.stop();
    }

    fn stop(mut self) {
        self.publisher.stop();
        if let Err(error) = self.log.seal() {
            tracing::warn!(%error, "could not seal the log");
        }
        if let Err(error) = self.catalog_store.flush() {
            tracing::warn!(%error, "could not flush the catalog; the next start rebuilds it");
        }
    }

    /// Replies when all that has happened so far is durable and visible.
    pub fn answer<T: Send + 'static>(&mut self, reply: Reply<T>, result: SqlResult<T>) {
        self.after_publishing(move || drop(reply.send(result)));
    }

    /// Actions run in the order in which they were added.
    fn after_publishing(&mut self, action: impl FnOnce() + Send + 'static) {
        self.actions.push(Box::new(action));
    }

    /// Has `head` published even if no action waits for it.
    fn touch(&mut self) {
        if self.actions.is_empty() {
            self.after_publishing(|| ());
        }
    }

    fn publish(&mut self) {
        if !self.actions.is_empty() {
            self.publisher.publish(self.head.clone(), std::mem::take(&mut self.actions));
        }
    }

    /// Opens the next epoch with this record, and starts its fsync. After an error nothing has changed.
    fn open_epoch(&mut self, mut record: Record, rows: &[Vec<u8>]) -> SqlResult<()> {
        record.epoch = self.head.epoch + 1;
        self.publisher.sync(record.append_to(&mut self.log, rows)?);
        if !record.catalog.is_empty() {
            let (store, changes) = (self.catalog_store.clone(), record.catalog.clone());
            self.after_publishing(move || {
                if let Err(error) = store.update(changes.iter().map(|change| change.stored_entry())) {
                    tracing::warn!(%error, "could not update the catalog; the next start rebuilds it");
                }
            });
        }
        self.head.apply(record);
        self.touch();
        Ok(())
    }

    fn allocate_id(&mut self) -> RelationId {
        self.next_id += 1;
        RelationId(self.next_id - 1)
    }
}

/// Starts a thread without which the server would hang, so that its panic ends the process.
fn spawn_vital(name: &'static str, work: impl FnOnce() + Send + 'static) -> SqlResult<JoinHandle<()>> {
    let guarded = move || {
        if catch_unwind(AssertUnwindSafe(work)).is_err() {
            tracing::error!("the {name} has failed; stopping the server");
            std::process::exit(1);
        }
    };
    let thread = thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES).spawn(guarded);
    thread.map_err(|error| SqlError::new(SqlState::OutOfMemory, format!("could not start the {name}: {error}")))
}
