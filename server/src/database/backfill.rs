//! Catching a new dataflow up with the rows that exist already.
//!
//! The session reads them from a snapshot and hands them to the coordinator a portion at a time, between
//! epochs. The coordinator keeps the changes since that snapshot, and adds them when it attaches the dataflow.

use std::collections::BTreeMap;

use millrace_batch::Batches;
use millrace_connectors::FileAccess;
use millrace_incremental::plan::{Plan, RelationId};
use millrace_incremental::{Delivery, Input, Outcome, Pool, Weight};
use millrace_scalar::{SqlError, SqlResult};
use millrace_storage::{Overlay, RowSet};

use super::catalog::column_types;
use super::{Context, Database, Notice, Snapshot};

/// Small enough that writes go on meanwhile, and large enough to keep the workers busy.
const PORTION_ROWS: usize = 1 << 16;

/// For each relation that a plan scans, which of its columns are read.
pub type Reads = BTreeMap<RelationId, Vec<bool>>;

/// What a dataflow has given so far.
pub struct Contents {
    pub rows: RowSet,
    pub errors: Vec<(SqlError, Weight)>,
}

impl Contents {
    pub fn new(plan: &Plan) -> Self {
        Self { rows: RowSet::new(plan.result().types.clone()), errors: Vec::new() }
    }

    pub fn absorb(&mut self, outcome: Outcome) -> SqlResult<()> {
        self.rows.add(&self.rows.encode(&outcome.changes));
        self.errors.extend(outcome.errors);
        outcome.failure.map_or(Ok(()), Err)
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

impl Database {
    pub(super) fn backfill(
        &self,
        plan: &Plan,
        dependencies: &[RelationId],
        delivery: Delivery,
        context: &Context,
    ) -> SqlResult<(Lease, Contents)> {
        self.rewind_outdated_sources(plan, context)?;
        let (owned_plan, dependencies) = (plan.clone(), dependencies.to_vec());
        let (id, snapshot) =
            self.ask(move |coordinator| coordinator.create_dataflow(&owned_plan, dependencies, delivery))?;
        let lease = Lease { id, database: self.clone() };
        let mut contents = Contents::new(plan);
        if snapshot.depends_on_arrival(plan) {
            return Ok((lease, contents));
        }
        let history = history(&snapshot, &reads(plan, &snapshot)?, &self.files, &self.pool)?;
        in_portions(history, |inputs| {
            context.interrupt.check()?;
            self.memory.relieve_rows(&mut contents.rows);
            contents.absorb(self.ask(move |coordinator| coordinator.catch_up(id, inputs))?)
        })?;
        context.interrupt.check()?;
        Ok((lease, contents))
    }

    fn rewind_outdated_sources(&self, plan: &Plan, context: &Context) -> SqlResult<()> {
        let snapshot = self.snapshot();
        for id in reads(plan, &snapshot)?.into_keys() {
            let source = snapshot.catalog.require(id)?;
            // A source that stores its rows needs its old input no more, and would store it twice.
            if let Some(state) = snapshot.sources.get(&id)
                && !snapshot.rows.contains_key(&id)
                && self.is_outdated(source, state, context)?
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

/// All that the relations hold at the snapshot.
pub fn history(
    snapshot: &Snapshot,
    reads: &Reads,
    files: &FileAccess,
    pool: &Pool,
) -> SqlResult<Vec<(RelationId, Batches)>> {
    let read = |(&id, wanted): (&RelationId, &Vec<bool>)| {
        let batches: Batches = match snapshot.sources.get(&id).filter(|_| !snapshot.rows.contains_key(&id)) {
            None => Box::new(Overlay::from(snapshot.stored(id)?.clone()).scan(wanted, None).map(Ok)),
            Some(state) if state.history.is_empty() => Box::new(std::iter::empty()),
            Some(state) => {
                let slices = state.replay(snapshot.catalog.require(id)?, wanted, files, pool)?;
                Box::new(slices.flat_map(|slice| match slice {
                    Ok(slice) => slice.changes.into_iter().map(Ok).collect(),
                    Err(error) => vec![Err(error)],
                }))
            }
        };
        Ok((id, batches))
    };
    reads.iter().map(read).collect()
}

/// Calls `feed` at least once. Relations advance together, so small ones arrive whole in the first portion.
pub fn in_portions(
    mut history: Vec<(RelationId, Batches)>,
    mut feed: impl FnMut(Vec<Input>) -> SqlResult<()>,
) -> SqlResult<()> {
    loop {
        let (mut inputs, mut unfinished) = (Vec::new(), Vec::new());
        for (relation, mut batches) in history {
            let (mut changes, mut rows) = (Vec::new(), 0);
            while rows < PORTION_ROWS
                && let Some(batch) = batches.next().transpose()?
            {
                rows += batch.len();
                changes.push(batch);
            }
            inputs.push(Input { relation, changes });
            if rows >= PORTION_ROWS {
                unfinished.push((relation, batches));
            }
        }
        feed(inputs)?;
        if unfinished.is_empty() {
            return Ok(());
        }
        history = unfinished;
    }
}
