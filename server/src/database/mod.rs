//! Everything behind the sessions: the catalog, transactions, live views and their changelogs.
//!
//! One thread, the coordinator, puts all changes in order. Sessions read immutable snapshots, and do on
//! their own threads whatever takes long: queries, preparing writes, catching up a new view, decoding
//! a changelog. Every call here blocks.

mod alter;
mod backfill;
mod catalog;
mod changelog;
mod checkpoint_store;
mod checkpointer;
mod clock;
mod context;
mod coordinator;
mod ddl;
pub mod live;
mod memory;
mod pg_catalog;
mod progress;
mod query;
mod reads;
mod rebuild;
mod reconcile;
mod record;
mod redefined;
mod reliance;
mod replace;
mod secret;
mod sessions;
#[cfg(test)]
mod simulation;
mod sinks;
mod snapshot;
mod source;
mod staged;
mod statement_size;
mod system;
mod transaction;
mod triggers;
mod vital_disk;
pub mod write;

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

pub use catalog::is_concurrently_altered;
pub use changelog::Subscription;
pub use clock::Clock;
pub use context::{Context, Interrupt, Notice, Severity};
pub use coordinator::STACK_BYTES;
use coordinator::{Coordinator, Published, Reply, Request};
use crossbeam_channel::{Select, Sender, bounded};
pub use memory::MemoryLimit;
use millrace_connectors::FileAccess;
use millrace_incremental::plan::RelationId;
use millrace_incremental::{Engine, Pool};
use millrace_scalar::{SqlError, SqlResult, SqlState};
pub use millrace_storage::Matches;
use millrace_storage::disk::Disk;
use parking_lot::Mutex;
pub use pg_catalog::{Holdings, SessionLink, Setting, Settings, Viewer};
pub use sessions::{Backend, BackendState, Seat};
pub use snapshot::Snapshot;
pub use transaction::{Isolation, SavedWrites, Transaction};

use crate::cluster::Cluster;

#[derive(Clone, Debug)]
pub struct Config {
    pub data_dir: PathBuf,
    pub workers: usize,
    /// The folders that paths in SQL must stay inside.
    pub file_roots: Vec<PathBuf>,
    pub clock: Clock,
    pub checkpoint_interval: Duration,
    /// The URL of a place for a copy of each checkpoint.
    pub checkpoint_store: Option<String>,
    /// A savepoint to copy into the data directory, which must hold no database.
    pub restore: Option<PathBuf>,
    /// In bytes, for the whole process.
    pub memory_limit: Option<usize>,
}

/// A handle to a running database.
#[derive(Clone)]
pub struct Database {
    requests: Sender<Request>,
    published: Arc<Published>,
    pool: Pool,
    files: Arc<FileAccess>,
    disk: Arc<dyn Disk>,
    clock: Clock,
    memory: memory::MemoryLimit,
    budget: millrace_batch::Budget,
    most_tokens: usize,
    sinks: Arc<sinks::Sinks>,
    triggers: Arc<triggers::Triggers>,
    sessions: Arc<sessions::Sessions>,
    backfills: progress::Backfills,
    cluster: Option<Arc<Cluster>>,
    thread: Arc<Mutex<Option<JoinHandle<()>>>>,
}

impl Database {
    /// Locks the data directory, loads its checkpoint and replays its log.
    pub fn open(config: Config) -> SqlResult<Self> {
        let engine = Engine::start(config.workers);
        Self::open_with(config, engine, None)
    }

    /// With the workers of a cluster, it fails as if it had been shut down if a node is lost meanwhile.
    pub fn open_with(config: Config, engine: Engine, cluster: Option<Arc<Cluster>>) -> SqlResult<Self> {
        let (memory_limit, data_dir) = (config.memory_limit, config.data_dir.clone());
        let mut database = Coordinator::start(config, engine, None)?;
        database.cluster = cluster;
        database.budget = query::budget(memory_limit, &data_dir)?;
        database.most_tokens = statement_size::most_tokens(memory_limit);
        database.adjust_triggers()?;
        database.adjust_sinks().map(|()| database)
    }

    /// Finishes the commits under way, ends subscriptions and unlocks the data directory.
    pub fn shutdown(&self) {
        self.triggers.stop();
        self.sinks.stop();
        self.halt();
        if let Some(thread) = self.thread.lock().take() {
            thread.join().expect("the coordinator ends the process if it panics");
        }
    }

    /// Returns once the commits under way have their answers. Nothing is served after that.
    pub fn halt(&self) {
        let (stopping, stopped) = bounded(0);
        self.send(Request::Stop(stopping));
        let _ = stopped.recv();
    }

    /// The newest epoch that is durable.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.published.snapshot()
    }

    /// Waits until the relation reflects every whole record that its sources hold now; for a sink, until
    /// that is committed. Triggers that lead to it are waited for too.
    pub fn wait_for(&self, relation: RelationId, context: &Context) -> SqlResult<()> {
        self.flush_triggers(relation, context)?;
        self.wait_for_sources(relation, context)?;
        self.flush_sink(relation, context)
    }

    fn wait_for_sources(&self, relation: RelationId, context: &Context) -> SqlResult<()> {
        let (reply, answer) = bounded(1);
        self.tell(move |coordinator| coordinator.wait_for(relation, reply));
        context.interrupt.wait(&answer, None)?.ok_or_else(shutting_down)??;
        self.snapshot().check_failures(&[relation])?;
        self.snapshot().check_unpaused(relation)
    }

    /// A request that arrives after the coordinator has stopped is dropped, which its reply shows.
    fn send(&self, request: Request) {
        let _ = self.requests.send(request);
    }

    fn tell(&self, call: impl FnOnce(&mut Coordinator) + Send + 'static) {
        self.send(Request::Call(Box::new(call)));
    }

    /// Runs `call` between two epochs.
    fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Coordinator) -> SqlResult<T> + Send + 'static,
    ) -> SqlResult<T> {
        self.request(|reply| Request::Call(Box::new(move |coordinator| drop(reply.send(call(coordinator))))))
    }

    /// As [`Self::ask`], but returns only when what `call` saw and did is durable and visible.
    fn ask_durably<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Coordinator) -> SqlResult<T> + Send + 'static,
    ) -> SqlResult<T> {
        self.request(|reply| {
            Request::Call(Box::new(move |coordinator| {
                let result = call(coordinator);
                coordinator.answer(reply, result);
            }))
        })
    }

    fn request<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> SqlResult<T> {
        let (reply, answer) = bounded(1);
        self.send(request(reply));
        // `recv` would first spin and yield, which takes the processor from other sessions while the log is synced.
        let mut select = Select::new();
        select.recv(&answer);
        select.select().recv(&answer).map_err(|_| shutting_down())?
    }
}

fn shutting_down() -> SqlError {
    SqlError::new(SqlState::AdminShutdown, "the server is shutting down")
}
