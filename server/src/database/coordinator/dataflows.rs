//! The running dataflows, and where their results go: stored views, error counts and subscribers.

use std::collections::{BTreeMap, BTreeSet};

use millrace_incremental::plan::{Plan, RelationId};
use millrace_incremental::{Changes, Delivery, Input, Outcome, StateSize, Times};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use millrace_storage::RowSet;

use super::Coordinator;
use crate::database::Snapshot;
use crate::database::backfill::{Contents, Reads, history, reads};
use crate::database::catalog::{concurrently_dropped, maintained_plan};
use crate::database::changelog::Feed;

struct Dataflow {
    reads: Reads,
    /// No rows, of the result's types.
    shape: RowSet,
    /// Kept until it has caught up.
    plan: Option<Plan>,
    /// Whether the engine has let it go, because it can never change again.
    is_retired: bool,
}

#[derive(Default)]
pub struct Dataflows {
    all: BTreeMap<RelationId, Dataflow>,
    /// For each relation that is scanned, by whom, and which columns in all.
    readers: BTreeMap<RelationId, (BTreeSet<RelationId>, Vec<bool>)>,
    /// For each dataflow that is catching up, the changes since its snapshot.
    missed: BTreeMap<RelationId, BTreeMap<RelationId, Vec<Changes>>>,
    /// What each dataflow that is not in the catalog depends on.
    leased: BTreeMap<RelationId, Vec<RelationId>>,
}

impl Dataflows {
    /// Which of the relation's columns are read, if it is read at all.
    pub fn wanted(&self, relation: RelationId) -> Option<&[bool]> {
        self.readers.get(&relation).map(|(_, wanted)| &wanted[..])
    }

    /// Whether a dataflow that has caught up reads the relation.
    pub fn is_awaited(&self, relation: RelationId) -> bool {
        self.readers.get(&relation).is_some_and(|(readers, _)| readers.iter().any(|id| !self.missed.contains_key(id)))
    }

    pub fn readers_of(&self, relation: RelationId) -> Vec<RelationId> {
        self.readers.get(&relation).into_iter().flat_map(|(readers, _)| readers).copied().collect()
    }

    /// Notes that the relation now has this many columns. Those that are read are still among them.
    pub fn resize(&mut self, relation: RelationId, width: usize) {
        let Some((readers, wanted)) = self.readers.get_mut(&relation) else { return };
        wanted.resize(width, false);
        for reader in &*readers {
            let columns = self.all.get_mut(reader).and_then(|dataflow| dataflow.reads.get_mut(&relation));
            columns.into_iter().for_each(|columns| columns.resize(width, false));
        }
    }

    fn insert(&mut self, id: RelationId, plan: &Plan, reads: Reads) -> &mut Dataflow {
        for (&relation, columns) in &reads {
            let (readers, wanted) = self.readers.entry(relation).or_insert_with(|| (BTreeSet::new(), columns.clone()));
            readers.insert(id);
            wanted.iter_mut().zip(columns).for_each(|(wanted, read)| *wanted |= read);
        }
        let shape = RowSet::new(plan.result().types.clone());
        self.all.entry(id).or_insert(Dataflow { reads, shape, plan: None, is_retired: false })
    }

    /// Gives the relations that it read.
    fn remove(&mut self, id: RelationId) -> Option<Vec<RelationId>> {
        self.missed.remove(&id);
        self.leased.remove(&id);
        let scanned: Vec<RelationId> = self.all.remove(&id)?.reads.into_keys().collect();
        for relation in &scanned {
            let (mut readers, mut wanted) = self.readers.remove(relation)?;
            readers.remove(&id);
            for (column, wanted) in wanted.iter_mut().enumerate() {
                *wanted &= readers.iter().any(|reader| self.all[reader].reads[relation][column]);
            }
            if !readers.is_empty() {
                self.readers.insert(*relation, (readers, wanted));
            }
        }
        Some(scanned)
    }

    fn keep_for_latecomers(&mut self, relation: RelationId, changes: &[Changes]) {
        for (id, missed) in &mut self.missed {
            if self.all[id].reads.contains_key(&relation) {
                missed.entry(relation).or_default().extend_from_slice(changes);
            }
        }
    }
}

impl Coordinator {
    /// Starts a dataflow that is not in the catalog, and gives the snapshot that it has to catch up with.
    pub fn create_dataflow(
        &mut self,
        plan: &Plan,
        dependencies: Vec<RelationId>,
        delivery: Delivery,
    ) -> SqlResult<(RelationId, Snapshot)> {
        dependencies.iter().try_for_each(|&id| self.head.catalog.require(id).map(drop))?;
        // Nothing would keep a relation that is no longer upstream from being dropped under the dataflow.
        let upstream = self.head.catalog.upstream(&dependencies);
        if plan.scans().any(|scan| !upstream.contains(&scan.relation)) {
            let message = "a view that the statement uses has been replaced";
            return Err(SqlError::new(SqlState::ObjectNotInPrerequisiteState, message).hint("Run it again."));
        }
        self.head.check_failures(&dependencies)?;
        let id = self.allocate_id();
        self.build_dataflow(id, plan, dependencies, delivery)?;
        self.adjust_sources(self.scanned_by(id));
        Ok((id, self.head.clone()))
    }

    /// Time stands still until the dataflow has all its rows, or they would come too late.
    pub fn catch_up(&mut self, id: RelationId, inputs: Vec<Input>) -> SqlResult<Outcome> {
        self.dataflows.all.get(&id).ok_or_else(concurrently_dropped)?;
        Ok(self.engine.catch_up(id, inputs, Times::default()))
    }

    pub fn release(&mut self, id: RelationId) {
        if self.dataflows.leased.contains_key(&id) {
            self.remove_dataflow(id);
            self.head.forget(id);
            self.touch();
        }
    }

    /// The feed gets all that comes after the snapshot.
    pub fn subscribe(&mut self, id: RelationId, feed: Feed) -> SqlResult<Snapshot> {
        self.head.stored(id)?;
        self.head.check_readable(&[id])?;
        self.feeds.entry(id).or_default().push(feed);
        Ok(self.head.clone())
    }

    pub fn subscribe_query(
        &mut self,
        id: RelationId,
        mut contents: Contents,
        feed: Feed,
        with_snapshot: bool,
    ) -> SqlResult<()> {
        self.finish_catching_up(id, &mut contents)?;
        self.head.check_readable(&self.dataflows.leased[&id])?;
        self.attach(id);
        self.adjust_sources(self.scanned_by(id));
        self.head.count_errors(id, contents.errors);
        self.add_feed(id, feed, if with_snapshot { contents.rows } else { contents.rows.emptied() });
        Ok(())
    }

    pub fn prune_feeds(&mut self) {
        self.feeds.retain(|_, feeds| {
            feeds.retain(|feed| !feed.is_closed());
            !feeds.is_empty()
        });
    }

    pub fn state_sizes(&self) -> Vec<StateSize> {
        self.engine.state_sizes()
    }

    pub(super) fn build_dataflow(
        &mut self,
        id: RelationId,
        plan: &Plan,
        dependencies: Vec<RelationId>,
        delivery: Delivery,
    ) -> SqlResult<()> {
        let reads = reads(plan, &self.head)?;
        self.engine.create(id, plan, delivery)?;
        self.dataflows.insert(id, plan, reads).plan = Some(plan.clone());
        self.dataflows.missed.insert(id, BTreeMap::new());
        self.dataflows.leased.insert(id, dependencies);
        Ok(())
    }

    /// Notes the checkpoint's views and sinks, whose state the engine has already.
    pub(super) fn register_restored_dataflows(&mut self) -> SqlResult<()> {
        for relation in self.head.catalog.relations() {
            if let Some(plan) = maintained_plan(relation) {
                let dataflow = self.dataflows.insert(relation.id, plan, reads(plan, &self.head)?);
                dataflow.is_retired = !self.head.dataflows.contains_key(&relation.id);
            }
        }
        Ok(())
    }

    /// Frees a dataflow's state. It still counts as a reader of its inputs.
    pub(super) fn retire(&mut self, id: RelationId) {
        if self.dataflows.all.get_mut(&id).is_some_and(|dataflow| !std::mem::replace(&mut dataflow.is_retired, true)) {
            self.engine.remove(id);
        }
    }

    pub(super) fn scanned_by(&self, id: RelationId) -> Vec<RelationId> {
        self.dataflows.all[&id].reads.keys().copied().collect()
    }

    /// Feeds a dataflow the epochs that it has missed and the present time, so that it can be attached before the next.
    pub(super) fn finish_catching_up(&mut self, id: RelationId, contents: &mut Contents) -> SqlResult<()> {
        let missed = std::mem::take(self.dataflows.missed.get_mut(&id).ok_or_else(concurrently_dropped)?);
        self.head.check_failures(&self.dataflows.leased[&id])?;
        let dataflow = self.dataflows.all.get_mut(&id).ok_or_else(concurrently_dropped)?;
        let plan = dataflow.plan.take().ok_or_else(|| SqlError::internal("the dataflow has caught up already"))?;
        let inputs = if self.head.depends_on_arrival(&plan) {
            let history = history(&self.head, &dataflow.reads, &self.files, &self.engine.pool())?.into_iter();
            let whole =
                history.map(|(relation, batches)| Ok(Input { relation, changes: batches.collect::<SqlResult<_>>()? }));
            whole.collect::<SqlResult<_>>()?
        } else {
            missed.into_iter().map(|(relation, changes)| Input { relation, changes }).collect()
        };
        contents.absorb(self.engine.catch_up(id, inputs, self.head.times(plan.watched())))
    }

    pub(super) fn attach(&mut self, id: RelationId) {
        self.dataflows.missed.remove(&id);
        self.engine.attach(id);
    }

    /// Attaches a dataflow that the catalog now lists.
    pub(super) fn adopt(&mut self, id: RelationId, contents: Contents) {
        self.dataflows.leased.remove(&id);
        self.attach(id);
        self.head.count_errors(id, contents.errors);
        if let Some(rows) = self.head.stored_mut(id) {
            rows.add(&contents.rows);
        }
        self.record_history(id, &contents.rows);
    }

    pub(super) fn step(&mut self, inputs: Vec<Input>, times: Times) {
        self.head.drop_expired_rows();
        inputs.iter().for_each(|input| self.dataflows.keep_for_latecomers(input.relation, &input.changes));
        let (mut failures, mut erring) = (Vec::new(), Vec::new());
        let mut outputs = BTreeMap::new();
        for Outcome { relation, changes, errors, failure, .. } in self.engine.step(inputs, times) {
            if !errors.is_empty() {
                self.head.count_errors(relation, errors);
                erring.push(relation);
            }
            if let Some(error) = failure {
                failures.push((relation, error));
            } else if !changes.is_empty() {
                self.dataflows.keep_for_latecomers(relation, &changes);
                outputs.insert(relation, self.store(relation, &changes));
            }
        }
        failures.into_iter().for_each(|(relation, error)| self.fail(relation, error));
        for (relation, changes) in &outputs {
            self.deliver(*relation, changes);
        }
        if !erring.is_empty() && !self.feeds.is_empty() {
            // An epoch without changes still wakes the subscribers, who then see the errors.
            for id in self.affected_by(&erring) {
                if outputs.get(&id).is_none_or(RowSet::is_empty) {
                    self.send_to_feeds(id, RowSet::new([]));
                }
            }
        }
    }

    pub(super) fn deliver(&mut self, relation: RelationId, changes: &RowSet) {
        if !changes.is_empty() {
            self.record_history(relation, changes);
            self.send_to_feeds(relation, changes.clone());
        }
    }

    /// Marks a source or a dataflow as stopped for good, and with it all that is built on it.
    pub(super) fn fail(&mut self, id: RelationId, error: SqlError) {
        if self.head.failures.contains_key(&id) {
            return;
        }
        let name = self.head.catalog.get(id).map(|relation| relation.name.to_string());
        tracing::error!(relation = name, %error, "a source or a view has failed");
        self.head.failures.insert(id, error);
        self.touch();
        if let Err(error) = self.head.check_failures(&[id]) {
            self.affected_by(&[id]).into_iter().for_each(|affected| self.end_feeds(affected, &error));
        }
    }

    /// The relations, and every relation or subscribed query that is built on them.
    pub(super) fn affected_by(&self, roots: &[RelationId]) -> BTreeSet<RelationId> {
        let mut affected = self.head.catalog.downstream(roots);
        for (&id, dependencies) in &self.dataflows.leased {
            if dependencies.iter().any(|dependency| affected.contains(dependency)) {
                affected.insert(id);
            }
        }
        affected
    }

    pub(super) fn remove_dataflow(&mut self, id: RelationId) {
        self.retire(id);
        if let Some(scanned) = self.dataflows.remove(id) {
            self.adjust_sources(scanned);
        }
    }

    pub(super) fn end_feeds(&mut self, id: RelationId, error: &SqlError) {
        if let Some(feeds) = self.feeds.remove(&id) {
            let error = error.clone();
            self.after_publishing(move || feeds.iter().for_each(|feed| feed.end(error.clone())));
        }
    }

    /// Consolidates a dataflow's changes, and applies them if it is a materialized view.
    fn store(&mut self, id: RelationId, changes: &[Changes]) -> RowSet {
        let Some(rows) = self.head.stored_mut(id) else { return self.dataflows.all[&id].shape.encode(changes) };
        let changes = rows.encode(changes);
        rows.add(&changes);
        changes
    }

    fn add_feed(&mut self, id: RelationId, feed: Feed, contents: RowSet) {
        self.feeds.entry(id).or_default().push(feed.clone());
        let epoch = self.head.epoch;
        self.after_publishing(move || feed.start(epoch, contents));
    }

    fn send_to_feeds(&mut self, id: RelationId, changes: RowSet) {
        if let Some(feeds) = self.feeds.get(&id).cloned() {
            let epoch = self.head.epoch;
            self.after_publishing(move || Feed::deliver(&feeds, epoch, &changes));
        }
    }
}
