//! The one thread that puts changes in order.
//!
//! It works on `head`, the newest state, which may not be durable yet. It writes each epoch's record,
//! has the workers compute the epoch, and hands the result to the publisher, which alone waits for the
//! disk. So no answer, row or change leaves this thread but through [`Coordinator::after_publishing`].

mod access;
mod alter;
mod checkpoint;
mod dataflows;
mod ddl;
mod epoch;
mod history;
mod latecomers;
mod pacing;
mod publisher;
mod recovery;
mod replace;
mod replay;
mod routines;
mod sinks;
mod sources;
mod time;
mod traffic;
mod triggers;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use checkpoint::Checkpointing;
use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use dataflows::Dataflows;
pub use epoch::{Commit, Verdict};
use millrace_connectors::FileAccess;
use millrace_incremental::plan::RelationId;
use millrace_incremental::{Abandoned, Engine, Times};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use millrace_storage::disk::Disk;
use millrace_storage::{CatalogStore, DataDirectory, Log};
pub use publisher::Published;
use publisher::{Action, Publisher};
use sources::Sources;

use super::changelog::Feed;
use super::memory::MemoryLimit;
use super::record::Record;
use super::{Clock, Config, Database, Snapshot, shutting_down};

/// Plans and expressions are walked recursively, as on a session's thread.
pub const STACK_BYTES: usize = 64 << 20;
/// How long the coordinator is idle before it seals the log.
const SEAL_DELAY: Duration = Duration::from_millis(100);

pub type Reply<T> = Sender<SqlResult<T>>;

pub enum Request {
    Commit(Commit),
    Call(Box<dyn FnOnce(&mut Coordinator) + Send>),
    SourceReady(RelationId),
    /// The sender is dropped once every commit has had its answer.
    Stop(Sender<()>),
}

pub struct Coordinator {
    head: Snapshot,
    next_id: u64,
    log: Log,
    clock: Clock,
    /// While the log is replayed, no source is read live.
    is_replaying: bool,
    /// Opened after the replay, which says what it should hold.
    catalog_store: Option<Arc<CatalogStore>>,
    checkpointing: Checkpointing,
    publisher: Publisher,
    /// What happens once `head` is published.
    actions: Vec<Action>,
    /// Of the commits of the epoch that is being computed.
    verdicts: Vec<(SqlResult<Verdict>, Reply<Verdict>)>,
    stopping: Option<Sender<()>>,
    /// Before the engine, so that readers are dropped while its workers still run.
    sources: Sources,
    engine: Engine,
    memory: MemoryLimit,
    dataflows: Dataflows,
    feeds: BTreeMap<RelationId, Vec<Feed>>,
    files: Arc<FileAccess>,
    disk: Arc<dyn Disk>,
    requests: Sender<Request>,
    directory: DataDirectory,
}

impl Coordinator {
    /// `disk` stands in for the data directory's files, if it is given.
    pub fn start(config: Config, engine: Engine, disk: Option<Arc<dyn Disk>>) -> SqlResult<Database> {
        let (requests, inbox) = unbounded();
        let (started, outcome) = bounded(1);
        let thread = spawn_vital("coordinator", move || match Self::recover(&config, engine, disk, requests) {
            Ok(mut coordinator) => {
                coordinator.answer(started, Ok(coordinator.handle()));
                coordinator.publish();
                match catch_unwind(AssertUnwindSafe(|| coordinator.run(&inbox))) {
                    Ok(()) => coordinator.stop(),
                    Err(panic) if panic.is::<Abandoned>() => coordinator.abandon(inbox),
                    Err(panic) => resume_unwind(panic),
                }
            }
            Err(error) => drop(started.send(Err(error))),
        })?;
        let database = outcome.recv().map_err(|_| shutting_down())??;
        *database.thread.lock() = Some(thread);
        Ok(database)
    }

    fn handle(&self) -> Database {
        Database {
            requests: self.requests.clone(),
            published: self.publisher.published(),
            pool: self.engine.pool(),
            files: self.files.clone(),
            disk: self.disk.clone(),
            clock: self.clock,
            memory: self.memory.clone(),
            budget: Default::default(),
            most_tokens: usize::MAX,
            sinks: Arc::default(),
            triggers: Arc::default(),
            sessions: Arc::default(),
            backfills: Default::default(),
            cluster: None,
            thread: Arc::default(),
        }
    }

    fn run(&mut self, inbox: &Receiver<Request>) {
        let mut may_seal = true;
        while self.stopping.is_none() {
            let seal_at = (may_seal && !self.log.is_sealed()).then(|| Instant::now() + SEAL_DELAY);
            let deadlines =
                [self.pacing_due(), self.sources.stalled_until(), self.alarm_due(), self.checkpoint_due(), seal_at];
            let first = match deadlines.into_iter().flatten().min() {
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
                        self.refresh_clock();
                        call(self);
                        self.publish();
                    }
                    Request::SourceReady(source) => self.sources.wake(source),
                    Request::Stop(stopping) => self.stopping = Some(stopping),
                }
            }
            self.run_epoch(commits);
            // Freezing may meet a lost node, after which nothing more is published.
            self.publish();
            self.checkpoint_if_due();
            self.publish();
            self.relieve_memory();
        }
    }

    /// A node was lost while the workers had work, so `head` is no epoch and must never be seen. The next start repeats
    /// the log, which settles each commit: those that it holds are acknowledged, and the others get an error. That waits
    /// for the request to stop, by which no session can read the last snapshot any more.
    fn abandon(mut self, inbox: Receiver<Request>) {
        self.publisher.sync(self.log.end());
        self.publisher.stop();
        let mut unserved = Vec::new();
        while self.stopping.is_none() {
            match inbox.recv().expect("the coordinator holds a sender") {
                Request::Stop(stopping) => self.stopping = Some(stopping),
                request => unserved.push(request),
            }
        }
        self.verdicts.into_iter().for_each(|(verdict, reply)| drop(reply.send(verdict)));
        drop((unserved, inbox, self.stopping));
    }

    fn stop(mut self) {
        self.publisher.stop();
        drop(self.stopping);
        self.checkpointing.stop();
        if let Err(error) = self.log.seal() {
            tracing::warn!(%error, "could not seal the log");
        }
        if let Some(Err(error)) = self.catalog_store.map(|store| store.flush()) {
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

    /// Opens an epoch that no dataflow has to compute.
    fn open_epoch(&mut self, record: Record, rows: &[Vec<u8>]) -> SqlResult<()> {
        self.open_epoch_at(self.head.clock, record, rows).map(drop)
    }

    /// Opens the next epoch with this record, and starts its fsync. After an error nothing has changed.
    fn open_epoch_at(&mut self, clock: i64, mut record: Record, rows: &[Vec<u8>]) -> SqlResult<Times> {
        (record.epoch, record.clock) = (self.head.epoch + 1, clock);
        self.add_access_changes(&mut record.catalog);
        self.publisher.sync(record.append_to(&mut self.log, rows)?);
        if let Some(store) = self.catalog_store.clone().filter(|_| !record.catalog.is_empty()) {
            let changes = record.catalog.clone();
            self.after_publishing(move || {
                if let Err(error) = store.update(changes.iter().flat_map(|change| change.stored_entries())) {
                    tracing::warn!(%error, "could not update the catalog; the next start rebuilds it");
                }
            });
        }
        let moved = self.head.apply(record);
        self.touch();
        Ok(self.head.times(moved))
    }

    fn allocate_id(&mut self) -> RelationId {
        self.next_id += 1;
        RelationId(self.next_id - 1)
    }
}

/// Starts a thread without which the server would hang, so that its panic ends the process.
fn spawn_vital(name: &'static str, work: impl FnOnce() + Send + 'static) -> SqlResult<JoinHandle<()>> {
    let guarded = move || {
        if catch_unwind(AssertUnwindSafe(work)).is_err_and(|panic| !panic.is::<Abandoned>()) {
            tracing::error!("the {name} has failed; stopping the server");
            std::process::exit(1);
        }
    };
    let thread = thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES).spawn(guarded);
    thread.map_err(|error| SqlError::new(SqlState::OutOfMemory, format!("could not start the {name}: {error}")))
}
