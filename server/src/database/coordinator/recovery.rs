//! Starting from the data directory.
//!
//! The log gives the catalog, the tables, and how far each source was read. Every view is then computed
//! once from those, not epoch by epoch, which gives the same contents on any number of workers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::Sender;
use millrace_connectors::FileAccess;
use millrace_incremental::plan::{Plan, RelationId};
use millrace_incremental::{Delivery, Engine};
use millrace_planner::catalog::{Kind, Relation};
use millrace_scalar::{SqlError, SqlResult};
use millrace_storage::disk::Folder;
use millrace_storage::{CatalogStore, DataDirectory, History, Log};

use super::publisher::Publisher;
use super::{Coordinator, Request};
use crate::database::backfill::{Contents, Reads, history, in_portions, reads};
use crate::database::catalog::{CatalogChange, FIRST_USER_ID, describe, maintained_plan};
use crate::database::record::Record;
use crate::database::{Config, Snapshot};

/// Small changes to a table are gathered up to this size, and then applied as one sorted batch.
const GATHER_BYTES: usize = 16 << 20;

struct Replay {
    snapshot: Snapshot,
    next_id: u64,
    gathered: BTreeMap<RelationId, Vec<u8>>,
    /// What the catalog store should hold.
    entries: BTreeMap<String, Vec<u8>>,
}

impl Replay {
    fn apply(&mut self, bytes: &[u8]) -> SqlResult<()> {
        let (record, rows) = Record::parse(bytes)?;
        if record.epoch != self.snapshot.epoch + 1 {
            return Err(SqlError::internal(format!("epoch {} follows epoch {}", record.epoch, self.snapshot.epoch)));
        }
        for change in &record.catalog {
            match change {
                CatalogChange::Create(relation) => self.next_id = self.next_id.max(relation.id.0 + 1),
                CatalogChange::Drop(id) => drop(self.gathered.remove(id)),
                CatalogChange::CreateSchema(_) | CatalogChange::DropSchema(_) => {}
            }
            match change.stored_entry() {
                (key, Some(value)) => self.entries.insert(key, value),
                (key, None) => self.entries.remove(&key),
            };
        }
        let writes: Vec<_> = record.tables.iter().map(|write| (write.table, write.serials.clone())).collect();
        self.snapshot.apply(record);
        for ((table, serials), rows) in writes.into_iter().zip(rows) {
            *self.snapshot.table(table)?.shared.serials.lock() = serials.into_iter().collect();
            let gathered = self.gathered.entry(table).or_default();
            gathered.extend_from_slice(rows);
            if gathered.len() >= GATHER_BYTES {
                self.flush(table);
            }
        }
        Ok(())
    }

    fn flush(&mut self, table: RelationId) {
        if let Some((rows, gathered)) = self.snapshot.stored_mut(table).zip(self.gathered.remove(&table)) {
            rows.add_packed(&gathered);
        }
    }
}

impl Coordinator {
    pub(super) fn recover(config: &Config, requests: Sender<Request>) -> SqlResult<Self> {
        let started = Instant::now();
        let directory = DataDirectory::lock(&config.data_dir)?;
        let files = Arc::new(FileAccess::new(&config.file_roots, directory.path())?);
        let mut replay =
            Replay { snapshot: Snapshot::new(), next_id: FIRST_USER_ID, gathered: [].into(), entries: [].into() };
        let (log, records) = Log::open(directory.disk(), 1)?;
        records.visit(|record| replay.apply(record))?;
        replay.gathered.keys().copied().collect::<Vec<_>>().into_iter().for_each(|table| replay.flush(table));
        let mut coordinator = Self {
            catalog_store: Arc::new(CatalogStore::open(directory.path(), &replay.entries)?),
            publisher: Publisher::start(replay.snapshot.clone())?,
            head: replay.snapshot,
            next_id: replay.next_id,
            log,
            actions: Vec::new(),
            sources: Default::default(),
            engine: Engine::start(config.workers),
            dataflows: Default::default(),
            feeds: BTreeMap::new(),
            files,
            disk: Arc::new(Folder(directory.path().to_owned())),
            requests,
            _directory: directory,
        };
        coordinator.rebuild_dataflows()?;
        // Views computed in one go have no past.
        let Snapshot { histories, epoch, .. } = &mut coordinator.head;
        *histories = histories.keys().map(|&id| (id, Arc::new(History::new(id, *epoch)))).collect();
        coordinator.publisher.publish_at_once(coordinator.head.clone());
        tracing::info!(epoch = coordinator.head.epoch, elapsed = ?started.elapsed(), "recovered");
        Ok(coordinator)
    }

    fn rebuild_dataflows(&mut self) -> SqlResult<()> {
        // In order of creation, each comes after the views that it reads.
        for relation in self.head.catalog.clone().relations() {
            if let Some(plan) = maintained_plan(relation) {
                self.rebuild(relation, plan).map_err(|error| {
                    SqlError::new(error.state, format!("could not rebuild {}: {error}", describe(relation)))
                })?;
            }
        }
        // Each source is read once, for all its dependants.
        let sources: Vec<RelationId> = self.head.sources.keys().copied().collect();
        for &source in &sources {
            let Some(wanted) = self.dataflows.wanted(source) else { continue };
            let reads = Reads::from([(source, wanted.to_vec())]);
            let replayed = history(&self.head, &reads, &self.files, &self.engine.pool()).and_then(|history| {
                in_portions(history, |inputs| {
                    self.step(inputs);
                    Ok(())
                })
            });
            if let Err(error) = replayed {
                self.fail_source(source, error);
            }
        }
        self.adjust_sources(sources);
        Ok(())
    }

    fn rebuild(&mut self, relation: &Relation, plan: &Plan) -> SqlResult<()> {
        if plan.version != Plan::VERSION {
            return Err(SqlError::unsupported(format!("its plan has version {}, which is unknown", plan.version)));
        }
        let delivery = if matches!(relation.kind, Kind::Sink(_)) { Delivery::Discard } else { Delivery::Collect };
        self.build_dataflow(relation.id, plan, delivery)?;
        let mut stored = reads(plan, &self.head)?;
        stored.retain(|id, _| !self.head.sources.contains_key(id));
        let mut contents = Contents::new(plan);
        let history = history(&self.head, &stored, &self.files, &self.engine.pool())?;
        if let Err(error) = in_portions(history, |inputs| {
            contents.absorb(self.engine.catch_up(relation.id, inputs, Default::default()))
        }) {
            self.fail(relation.id, error);
        }
        self.adopt(relation.id, contents);
        Ok(())
    }
}
