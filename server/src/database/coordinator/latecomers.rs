//! Dataflows that are catching up, and the epochs that pass meanwhile.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_incremental::plan::{Op, Plan, RelationId};
use millrace_incremental::{Changes, Delivery, Epoch, Input, Outcome, Times};
use millrace_planner::catalog::{Definition, Relation};
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::Coordinator;
use crate::database::backfill::{Contents, depends_on_start, reads, standing_times};
use crate::database::catalog::{column_types, concurrently_altered, maintained_plan};
use crate::database::record::{BackfillRecord, Record};
use crate::database::{Snapshot, sinks};

/// Missed epochs are fed for this long at a time, but at least so many that they grow fewer.
const TURN: Duration = Duration::from_millis(20);
const EPOCHS_PER_TURN: usize = 8;

struct Latecomer {
    scanned: Vec<RelationId>,
    watched: BTreeSet<RelationId>,
    /// Where time stands until it joins the others.
    times: Times,
    missed: VecDeque<(Epoch, Vec<Input>)>,
    /// Whether the log says where it began.
    is_logged: bool,
}

#[derive(Default)]
pub struct Latecomers(BTreeMap<RelationId, Latecomer>);

impl Latecomers {
    pub fn contains(&self, id: RelationId) -> bool {
        self.0.contains_key(&id)
    }

    /// A checkpoint would take away the log that such a backfill is repeated from.
    pub fn need_the_log(&self) -> bool {
        self.0.values().any(|latecomer| latecomer.is_logged)
    }

    pub fn remove(&mut self, id: RelationId) {
        self.0.remove(&id);
    }

    pub fn keep(&mut self, epoch: Epoch, relation: RelationId, changes: &[Changes]) {
        for Latecomer { missed, .. } in self.0.values_mut().filter(|it| it.scanned.contains(&relation)) {
            let input = Input { relation, changes: changes.to_vec() };
            match missed.back_mut().filter(|(last, _)| *last == epoch) {
                Some((_, inputs)) => inputs.push(input),
                None => missed.push_back((epoch, vec![input])),
            }
        }
    }

    fn get(&mut self, id: RelationId) -> SqlResult<&mut Latecomer> {
        let message = "a relation that the statement uses has been dropped or replaced";
        self.0.get_mut(&id).ok_or_else(|| SqlError::new(SqlState::UndefinedTable, message))
    }
}

impl Coordinator {
    /// Starts a dataflow that is not in the catalog, and gives the snapshot that it has to catch up with.
    pub fn create_dataflow(
        &mut self,
        plan: &Plan,
        dependencies: Vec<RelationId>,
        definition: Option<Definition>,
    ) -> SqlResult<(RelationId, Snapshot)> {
        self.check_plan_fits(plan, &dependencies)?;
        self.head.check_failures(&dependencies)?;
        let (id, delivery) = (self.allocate_id(), definition.as_ref().map_or(Delivery::Collect, sinks::delivery));
        let logged = definition.filter(|_| depends_on_start(plan, &self.head));
        self.build_dataflow(id, plan, dependencies, delivery, logged.is_some())?;
        if let Some(definition) = logged {
            let backfill = Some(BackfillRecord::Begin(Arc::new(Relation { id, definition })));
            self.open_epoch(Record { backfill, ..Record::default() }, &[]).inspect_err(|_| self.release(id))?;
        }
        self.adjust_sources(self.scanned_by(id));
        Ok((id, self.head.clone()))
    }

    /// Also says how long that took.
    pub fn catch_up(&mut self, id: RelationId, inputs: Vec<Input>, times: Times) -> SqlResult<(Outcome, Duration)> {
        self.dataflows.latecomers.get(id)?;
        let started = Instant::now();
        Ok((self.engine.catch_up(id, inputs, times), started.elapsed()))
    }

    /// Feeds some of the epochs that a dataflow has missed, and counts the rest.
    pub fn feed_missed(&mut self, id: RelationId) -> SqlResult<(Vec<Outcome>, usize)> {
        let (latecomer, started, mut outcomes) = (self.dataflows.latecomers.get(id)?, Instant::now(), Vec::new());
        while (outcomes.len() < EPOCHS_PER_TURN || started.elapsed() < TURN)
            && let Some((_, inputs)) = latecomer.missed.pop_front()
        {
            outcomes.push(self.engine.catch_up(id, inputs, latecomer.times.clone()));
        }
        Ok((outcomes, latecomer.missed.len()))
    }

    pub(super) fn build_dataflow(
        &mut self,
        id: RelationId,
        plan: &Plan,
        dependencies: Vec<RelationId>,
        delivery: Delivery,
        is_logged: bool,
    ) -> SqlResult<()> {
        let reads = reads(plan, &self.head)?;
        self.engine.create(id, plan, delivery)?;
        let (scanned, times) = (reads.keys().copied().collect(), standing_times(plan, &self.head));
        let latecomer = Latecomer { scanned, watched: plan.watched(), times, missed: VecDeque::new(), is_logged };
        self.dataflows.latecomers.0.insert(id, latecomer);
        self.dataflows.lease(id, plan, reads, dependencies);
        Ok(())
    }

    /// Feeds the last missed epochs and the present time, so that the dataflow can be attached before the next epoch.
    /// Gives what the log has to say of it then.
    pub(super) fn finish_catching_up(
        &mut self,
        id: RelationId,
        contents: &mut Contents,
    ) -> SqlResult<Option<BackfillRecord>> {
        self.dataflows.latecomers.get(id)?;
        self.head.check_failures(self.dataflows.dependencies(id))?;
        self.feed_all_missed(id, contents)?;
        let latecomer = self.dataflows.latecomers.get(id)?;
        contents.absorb(self.engine.catch_up(id, Vec::new(), self.head.times(latecomer.watched.clone())))?;
        Ok(latecomer.is_logged.then_some(BackfillRecord::End(id)))
    }

    /// Starts the delays of a view's replacement long ago, so that they are over when it finishes catching up.
    /// Otherwise all that the old view has emitted would be retracted for the length of a delay.
    pub(super) fn backdate_delays(&mut self, id: RelationId, contents: &mut Contents) -> SqlResult<()> {
        self.feed_all_missed(id, contents)?;
        let times = &mut self.dataflows.latecomers.get(id)?.times;
        if times.clock == Times::STILL {
            times.clock = 0;
            contents.absorb(self.engine.catch_up(id, Vec::new(), times.clone()))?;
        }
        Ok(())
    }

    fn feed_all_missed(&mut self, id: RelationId, contents: &mut Contents) -> SqlResult<()> {
        let Latecomer { missed, times, .. } = self.dataflows.latecomers.get(id)?;
        missed.drain(..).try_for_each(|(_, inputs)| contents.absorb(self.engine.catch_up(id, inputs, times.clone())))
    }

    /// A view may have been replaced since the plan was made.
    fn check_plan_fits(&self, plan: &Plan, dependencies: &[RelationId]) -> SqlResult<()> {
        dependencies.iter().try_for_each(|&id| self.head.catalog.require(id).map(drop))?;
        // Nothing would keep a relation that is no longer upstream from being dropped under the dataflow.
        let upstream = self.head.catalog.upstream(dependencies);
        for node in &plan.nodes {
            let Op::Scan(scan) = &node.op else { continue };
            if !upstream.contains(&scan.relation) {
                let message = "a view that the statement uses has been replaced";
                return Err(SqlError::new(SqlState::ObjectNotInPrerequisiteState, message).hint("Run it again."));
            }
            let relation = self.head.catalog.require(scan.relation)?;
            let Some(view) = maintained_plan(relation).filter(|_| scan.changes.is_none()) else { continue };
            let types = column_types(relation);
            let has_columns = scan.columns.iter().zip(&node.types).all(|(&column, ty)| types.get(column) == Some(ty));
            if !has_columns || (node.facts.append_only && !view.result().facts.append_only) {
                return Err(concurrently_altered(relation));
            }
        }
        Ok(())
    }
}
