//! Catching a new dataflow up with the rows that exist already.
//!
//! The session reads them from a snapshot and hands them to the coordinator a portion at a time, between
//! epochs. The coordinator keeps the epochs since that snapshot, and feeds those in the same way.

mod feeder;
mod floors;
mod order;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use feeder::Feeder;
use millrace_incremental::plan::{Plan, RelationId};
use millrace_incremental::{Outcome, Weight};
use millrace_planner::catalog::Definition;
use millrace_scalar::{SqlError, SqlResult};
use millrace_storage::RowSet;
pub use order::{depends_on_start, standing_times};

use super::catalog::column_types;
use super::rebuild::changes_since;
use super::{Context, Database, Notice, Snapshot};

/// For each relation that a plan scans, which of its columns are read.
pub type Reads = BTreeMap<RelationId, Vec<bool>>;

/// What a dataflow has given so far.
pub struct Contents {
    pub rows: RowSet,
    pub errors: Vec<(SqlError, Weight)>,
    /// A version of the view that it is to replace, and `rows` less that.
    comparison: Option<(Arc<RowSet>, RowSet)>,
}

impl Contents {
    pub fn new(plan: &Plan) -> Self {
        Self { rows: RowSet::new(plan.result().types.clone()), errors: Vec::new(), comparison: None }
    }

    pub fn absorb(&mut self, outcome: Outcome) -> SqlResult<()> {
        let changes = self.rows.encode(&outcome.changes);
        self.rows.add(&changes);
        self.comparison.iter_mut().for_each(|(_, difference)| difference.add(&changes));
        self.errors.extend(outcome.errors);
        outcome.failure.map_or(Ok(()), Err)
    }

    /// The rows less `old`, which has their types. After the first call it costs only what has changed since the last.
    pub fn less(&mut self, old: &Arc<RowSet>) -> RowSet {
        let (mut difference, removed) = match self.comparison.take() {
            Some((earlier, difference)) => (difference, changes_since(old, &earlier).negated()),
            None => (self.rows.clone(), old.with_indexes(&[]).negated()),
        };
        difference.add(&removed);
        self.comparison = Some((old.clone(), difference.clone()));
        difference
    }
}

/// Keeps a dataflow running. Dropping it removes the dataflow, unless the catalog has taken that over.
pub struct Lease {
    pub id: RelationId,
    database: Database,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let id = self.id;
        self.database.tell(move |coordinator| coordinator.release(id));
    }
}

impl Lease {
    /// Feeds the epochs that have passed since the last call, until none is left or they come as fast as they are fed.
    pub fn keep_up(&self, contents: &mut Contents, context: &Context) -> SqlResult<()> {
        let (id, mut behind) = (self.id, usize::MAX);
        while behind > 0 {
            context.interrupt.check()?;
            let (outcomes, left) = self.database.ask(move |coordinator| coordinator.feed_missed(id))?;
            outcomes.into_iter().try_for_each(|outcome| contents.absorb(outcome))?;
            behind = if left < behind { left } else { 0 };
        }
        context.interrupt.check()
    }
}

/// A dataflow that has no rows yet.
pub struct Backfill<'a> {
    lease: Lease,
    plan: &'a Plan,
    definition: Option<&'a Definition>,
    /// What it starts from.
    pub snapshot: Snapshot,
}

impl Backfill<'_> {
    pub fn run(self, context: &Context) -> SqlResult<(Lease, Contents)> {
        let Self { lease, plan, definition, snapshot } = self;
        let (id, database, mut contents) = (lease.id, &lease.database, Contents::new(plan));
        let feeder = Feeder::new(plan, &snapshot, &database.files, &database.pool)?;
        drop(snapshot);
        let progress = database.backfills.begin(definition, feeder.rows);
        feeder.run(|inputs, times| {
            context.interrupt.check()?;
            database.memory.relieve_rows(&mut contents.rows);
            progress.advance(inputs.iter().flat_map(|input| &input.changes));
            let (outcome, taken) = database.ask(move |coordinator| coordinator.catch_up(id, inputs, times))?;
            contents.absorb(outcome).map(|()| taken)
        })?;
        lease.keep_up(&mut contents, context)?;
        Ok((lease, contents))
    }
}

impl Database {
    /// A subscription's query has no definition.
    pub(super) fn begin_backfill<'a>(
        &self,
        plan: &'a Plan,
        dependencies: &[RelationId],
        definition: Option<&'a Definition>,
        context: &Context,
    ) -> SqlResult<Backfill<'a>> {
        self.rewind_outdated_sources(plan, context)?;
        let owned = (plan.clone(), dependencies.to_vec(), definition.cloned());
        let (id, snapshot) = self.ask(move |coordinator| coordinator.create_dataflow(&owned.0, owned.1, owned.2))?;
        // From here on, a replacement reckons with this dataflow.
        let lease = Lease { id, database: self.clone() };
        context.check_plan_holds(dependencies, &snapshot.catalog)?;
        Ok(Backfill { lease, plan, definition, snapshot })
    }

    pub(super) fn rewind_outdated_sources(&self, plan: &Plan, context: &Context) -> SqlResult<()> {
        let snapshot = self.snapshot();
        for id in reads(plan, &snapshot)?.into_keys() {
            let source = snapshot.catalog.require(id)?;
            // A source that stores its rows needs its old input no more, and would store it twice.
            if snapshot.sources.contains_key(&id)
                && !snapshot.rows.contains_key(&id)
                && self.readable_history(source, &snapshot, context)?.is_none()
            {
                self.ask(move |coordinator| coordinator.rewind(id))?;
                let name = &source.name;
                context.notify(Notice::info(format!("the input of source {name} has changed; reading it afresh")));
            }
        }
        Ok(())
    }
}

pub fn reads(plan: &Plan, snapshot: &Snapshot) -> SqlResult<Reads> {
    let mut reads = Reads::new();
    for scan in plan.scans() {
        let relation = snapshot.catalog.require(scan.relation)?;
        if !snapshot.rows.contains_key(&relation.id) && !snapshot.sources.contains_key(&relation.id) {
            return Err(SqlError::unsupported(format!("cannot maintain a query that reads {}", relation.name)));
        }
        if scan.changes.is_some() {
            return Err(SqlError::unsupported("cannot maintain a query that calls changes()")
                .detail("Its rows expire with the history."));
        }
        let wanted = reads.entry(relation.id).or_insert_with(|| vec![false; column_types(relation).len()]);
        scan.columns.iter().for_each(|&column| wanted[column] = true);
    }
    Ok(reads)
}
