//! The running dataflows, and where their results go: stored views, error counts and subscribers.

use std::collections::{BTreeMap, BTreeSet};

use millrace_incremental::plan::{Plan, RelationId};
use millrace_incremental::{Changes, Input, Outcome, StateSize, Times};
use millrace_planner::access::RoleId;
use millrace_scalar::{SqlError, SqlResult};
use millrace_storage::RowSet;

use super::Coordinator;
use super::latecomers::Latecomers;
use crate::database::Snapshot;
use crate::database::backfill::{Contents, Reads, reads};
use crate::database::catalog::maintained_plan;
use crate::database::changelog::Feed;

struct Dataflow {
    reads: Reads,
    /// No rows, of the result's types.
    shape: RowSet,
    /// Whether the engine has let it go, because it can never change again.
    is_retired: bool,
}

#[derive(Default)]
pub struct Dataflows {
    all: BTreeMap<RelationId, Dataflow>,
    /// For each relation that is scanned, by whom, and which columns in all.
    readers: BTreeMap<RelationId, (BTreeSet<RelationId>, Vec<bool>)>,
    pub latecomers: Latecomers,
    pub traffic: super::traffic::Traffic,
    /// Each dataflow that is not in the catalog, with its plan and what it depends on.
    leased: BTreeMap<RelationId, (Plan, Vec<RelationId>)>,
}

impl Dataflows {
    /// Which of the relation's columns are read, if it is read at all.
    pub fn wanted(&self, relation: RelationId) -> Option<&[bool]> {
        self.readers.get(&relation).map(|(_, wanted)| &wanted[..])
    }

    /// Whether a dataflow that has caught up reads the relation.
    pub fn is_awaited(&self, relation: RelationId) -> bool {
        self.readers.get(&relation).is_some_and(|(readers, _)| readers.iter().any(|id| !self.latecomers.contains(*id)))
    }

    pub fn is_read_by_latecomer(&self, relation: RelationId) -> bool {
        self.readers.get(&relation).is_some_and(|(readers, _)| readers.iter().any(|id| self.latecomers.contains(*id)))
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

    pub fn lease(&mut self, id: RelationId, plan: &Plan, reads: Reads, dependencies: Vec<RelationId>) {
        self.insert(id, plan, reads);
        self.leased.insert(id, (plan.clone(), dependencies));
    }

    /// Of a dataflow that is not in the catalog.
    pub fn dependencies(&self, id: RelationId) -> &[RelationId] {
        &self.leased[&id].1
    }

    pub fn leased_plans(&self) -> impl Iterator<Item = (RelationId, &Plan)> {
        self.leased.iter().map(|(&id, (plan, _))| (id, plan))
    }

    /// Has a leased dataflow stand for the view from now on.
    pub fn take_over(&mut self, view: RelationId, dataflow: RelationId) {
        let (plan, reads) = (self.leased[&dataflow].0.clone(), self.all[&dataflow].reads.clone());
        self.remove(view);
        self.remove(dataflow);
        self.insert(view, &plan, reads);
    }

    fn insert(&mut self, id: RelationId, plan: &Plan, reads: Reads) -> &mut Dataflow {
        for (&relation, columns) in &reads {
            let (readers, wanted) = self.readers.entry(relation).or_insert_with(|| (BTreeSet::new(), columns.clone()));
            readers.insert(id);
            wanted.iter_mut().zip(columns).for_each(|(wanted, read)| *wanted |= read);
        }
        let shape = RowSet::new(plan.result().types.clone());
        self.all.entry(id).or_insert(Dataflow { reads, shape, is_retired: false })
    }

    /// Gives the relations that it read.
    fn remove(&mut self, id: RelationId) -> Option<Vec<RelationId>> {
        self.latecomers.remove(id);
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
}

impl Coordinator {
    pub fn release(&mut self, id: RelationId) {
        if self.dataflows.leased.contains_key(&id) {
            self.remove_dataflow(id);
            self.head.forget(id);
            self.touch();
        }
    }

    /// The feed gets all that comes after the snapshot.
    pub fn subscribe(&mut self, id: RelationId, feed: Feed, reader: RoleId) -> SqlResult<Snapshot> {
        self.head.stored(id)?;
        self.head.check_readable(&[id], reader)?;
        self.feeds.entry(id).or_default().push(feed);
        Ok(self.head.clone())
    }

    pub fn subscribe_query(
        &mut self,
        id: RelationId,
        mut contents: Contents,
        feed: Feed,
        with_snapshot: bool,
        reader: RoleId,
    ) -> SqlResult<()> {
        self.finish_catching_up(id, &mut contents)?;
        self.head.check_readable(self.dataflows.dependencies(id), reader)?;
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

    pub(super) fn attach(&mut self, id: RelationId) {
        self.dataflows.latecomers.remove(id);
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
        inputs.iter().for_each(|input| self.dataflows.latecomers.keep(self.head.epoch, input.relation, &input.changes));
        inputs.iter().for_each(|input| self.count_traffic(input.relation, &input.changes));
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
                self.dataflows.latecomers.keep(self.head.epoch, relation, &changes);
                self.count_traffic(relation, &changes);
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
        for (&id, (_, dependencies)) in &self.dataflows.leased {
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
