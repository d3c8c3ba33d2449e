//! Starting from the data directory: the last checkpoint, and then the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use crossbeam_channel::Sender;
use millrace_connectors::FileAccess;
use millrace_incremental::plan::RelationId;
use millrace_incremental::{Engine, Steward};
use millrace_scalar::SqlResult;
use millrace_storage::disk::{Disk, Folder};
use millrace_storage::{CatalogStore, Checkpoints, DataDirectory, Log};

use super::checkpoint::Checkpointing;
use super::publisher::Publisher;
use super::replay::Origins;
use super::{Coordinator, Request};
use crate::database::catalog::maintained_plan;
use crate::database::checkpoint_store::CheckpointStore;
use crate::database::checkpointer::{Checkpointer, Saved};
use crate::database::memory::MemoryLimit;
use crate::database::vital_disk::VitalDisk;
use crate::database::{Config, Snapshot};

impl Coordinator {
    /// `disk` stands in for the files of the data directory and of sinks, if it is given.
    pub(super) fn recover(
        config: &Config,
        mut engine: Engine,
        disk: Option<Arc<dyn Disk>>,
        requests: Sender<Request>,
    ) -> SqlResult<Self> {
        let started = Instant::now();
        let directory = DataDirectory::lock(&config.data_dir)?;
        let mut files = FileAccess::new(&config.file_roots, directory.path())?;
        files.sink_disk.clone_from(&disk);
        let disk: Arc<dyn Disk> = Arc::new(VitalDisk(disk.unwrap_or_else(|| directory.disk())));
        if let Some(savepoint) = &config.restore {
            Checkpoints::restore(&Folder(savepoint.clone()), &*disk)?;
        }
        let store = config.checkpoint_store.as_ref().map(|url| CheckpointStore::open(url, &*disk)).transpose()?;
        let mut memory = MemoryLimit::new(config.memory_limit, directory.path());
        memory.equip(engine.crew());
        let (mut checkpointer, Saved { next_id, snapshot: mut head, .. }) = Checkpointer::open(disk.clone(), store)?;
        let (log, records) = Log::open(disk.clone(), checkpointer.first_log())?;
        forget_what_has_passed(&mut head);
        if config.memory_limit.is_some() {
            // What is spilled is chosen among all that is loaded, so one thing is loaded at a time.
            head.rows.extend(checkpointer.read_rows(&head, &memory, 1)?);
            restore_state(&mut engine, &mut head, &checkpointer, &mut memory)?;
        } else {
            let (saved, unlimited) = (head.clone(), memory.clone());
            let rows = thread::scope(|scope| {
                let rows = scope.spawn(|| checkpointer.read_rows(&saved, &unlimited, config.workers));
                restore_state(&mut engine, &mut head, &checkpointer, &mut memory)?;
                rows.join().expect("reading rows does not panic")
            });
            head.rows.extend(rows?);
        }
        checkpointer.start_from(&head);
        let checkpoint = head.epoch;
        let mut coordinator = Self {
            checkpointing: Checkpointing::start(
                checkpointer,
                checkpoint,
                config.checkpoint_interval,
                requests.clone(),
            )?,
            publisher: Publisher::start(head.clone())?,
            files: Arc::new(files),
            clock: config.clock,
            is_replaying: true,
            catalog_store: None,
            actions: Vec::new(),
            verdicts: Vec::new(),
            stopping: None,
            sources: Default::default(),
            dataflows: Default::default(),
            feeds: BTreeMap::new(),
            head,
            next_id,
            log,
            engine,
            memory,
            disk,
            requests,
            directory,
        };
        coordinator.register_restored_dataflows()?;
        let mut origins = Origins::new();
        records.visit(|record| coordinator.replay(record, &mut origins))?;
        origins.into_keys().for_each(|unfinished| coordinator.release(unfinished));
        coordinator.go_live()?;
        tracing::info!(checkpoint, epoch = coordinator.head.epoch, elapsed = ?started.elapsed(), "recovered");
        Ok(coordinator)
    }

    fn go_live(&mut self) -> SqlResult<()> {
        self.is_replaying = false;
        for table in self.head.tables.values() {
            *table.shared.serials.lock() = table.serials.iter().copied().collect();
        }
        let entries = self.head.catalog.creations().into_iter().flat_map(|change| change.stored_entries());
        let entries = entries.filter_map(|(key, value)| Some((key, value?))).collect();
        self.catalog_store = Some(Arc::new(CatalogStore::open(self.directory.path(), &entries)?));
        self.adjust_sources(self.head.sources.keys().copied().collect());
        self.head.tables.clone().keys().for_each(|&table| self.note_table_activity(table));
        Ok(())
    }
}

/// Subscriptions ended with the last process, and a source that had failed gets another try.
fn forget_what_has_passed(head: &mut Snapshot) {
    let marked: Vec<RelationId> = head.errors.keys().chain(head.failures.keys()).copied().collect();
    for id in marked {
        if head.catalog.get(id).is_none_or(|relation| maintained_plan(relation).is_none()) {
            head.errors.remove(&id);
            head.failures.remove(&id);
        }
    }
}

fn restore_state(
    engine: &mut Engine,
    head: &mut Snapshot,
    checkpointer: &Checkpointer,
    memory: &mut MemoryLimit,
) -> SqlResult<()> {
    let mut dataflows = Vec::from_iter(head.dataflows.clone());
    // A view has more upstream of it than any view that it reads.
    dataflows.sort_by_cached_key(|&(id, _)| head.catalog.upstream(&[id]).len());
    for (id, created) in dataflows {
        let relation = head.catalog.require(id)?.clone();
        let (plan, delivery) = super::replay::stored_plan(&relation)?;
        engine.create(id, plan, delivery)?;
        checkpointer.read_state(created, |records| {
            engine.restore(id, records);
            memory.relieve(engine.crew(), head);
        })?;
        let outcome = engine.resume(id, head.times(plan.watched()));
        engine.attach(id);
        head.failures.extend(outcome.failure.map(|failure| (id, failure)));
    }
    Ok(())
}
