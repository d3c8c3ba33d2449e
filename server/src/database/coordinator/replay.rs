//! Repeating the log's epochs after a checkpoint.
//!
//! Each gets the rows, the clock and the watermarks that it had, so it keeps its number and its contents on
//! any number of workers.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_incremental::plan::{Plan, RelationId};
use millrace_incremental::{Delivery, Input};
use millrace_planner::access::AccessChange;
use millrace_planner::catalog::Relation;
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::Coordinator;
use crate::database::backfill::{Contents, Feeder};
use crate::database::catalog::{CatalogChange, column_types, describe, maintained_plan};
use crate::database::record::{BackfillRecord, Record, SourceRead, SourceRecord};
use crate::database::snapshot::may_pass;
use crate::database::source::connect;
use crate::database::source::remote_log::{await_peer, unpack_copy, until_reached};
use crate::database::{Snapshot, shutting_down, sinks};

/// The dataflows whose backfills the log has begun and not yet ended, each with what it starts from.
pub(super) type Origins = BTreeMap<RelationId, Snapshot>;

/// A backfill that has been repeated.
struct Repeated {
    dataflow: RelationId,
    contents: Contents,
    failure: Option<SqlError>,
}

impl Coordinator {
    pub(super) fn replay(&mut self, bytes: &[u8], origins: &mut Origins) -> SqlResult<()> {
        let epoch = self.head.epoch + 1;
        let damaged = |problem: &str| {
            SqlError::new(SqlState::DataCorrupted, format!("the log's record of epoch {epoch} is wrong: {problem}"))
        };
        let (record, rows) = Record::parse(bytes).map_err(|error| damaged(&error.message))?;
        if record.epoch != epoch {
            return Err(damaged(&format!("epoch {} stands in its place", record.epoch)));
        }
        self.head.clock = record.clock;
        let mut begun = match &record.backfill {
            Some(BackfillRecord::Begin(relation)) => {
                self.next_id = self.next_id.max(relation.id.0 + 1);
                self.build_stored(relation.id, relation)?;
                origins.insert(relation.id, self.head.clone());
                None
            }
            Some(BackfillRecord::End(id)) => {
                Some(origins.remove_entry(id).ok_or_else(|| damaged("it ends a backfill that has not begun"))?)
            }
            None => None,
        };
        let (mut created, mut replaced, mut dropped) = (Vec::new(), None, Vec::new());
        for change in &record.catalog {
            match change {
                CatalogChange::Create(relation) => {
                    self.next_id = self.next_id.max(relation.id.0 + 1);
                    if maintained_plan(relation).is_some() {
                        created.push(self.repeat_backfill(relation, relation.id, begun.take())?);
                    }
                }
                CatalogChange::Replace(new) => {
                    let (old, spare) = (self.head.catalog.require(new.id)?.clone(), self.allocate_id());
                    replaced = Some((old, new.clone(), self.repeat_backfill(new, spare, begun.take())?));
                }
                CatalogChange::Drop(id) => dropped.push(*id),
                CatalogChange::Alter(relation) => self.dataflows.resize(relation.id, column_types(relation).len()),
                CatalogChange::Access(AccessChange::Role(id, _)) => self.next_id = self.next_id.max(id.0 + 1),
                _ => {}
            }
        }
        let reads = record.sources.iter().filter_map(|source| match source {
            SourceRecord::Read(read) => Some(read),
            _ => None,
        });
        let mut parts: Vec<(RelationId, &[u8])> = record.row_parts().map(|(relation, _)| relation).zip(rows).collect();
        let mut inputs = Vec::new();
        for read in reads {
            let copy = parts.extract_if(.., |part| read.copy_bytes.is_some() && part.0 == read.source).next();
            inputs.extend(self.repeat_read(read, copy.map(|(_, packed)| packed)));
        }
        let is_rewind = record.sources.iter().any(|source| !matches!(source, SourceRecord::Read(_)));
        let is_ddl = !record.catalog.is_empty() || record.pause.is_some() || record.backfill.is_some() || is_rewind;
        let moved = self.head.apply(record);

        self.stop_all(&dropped.into_iter().collect(), &shutting_down());
        for Repeated { dataflow, contents, failure } in created {
            self.adopt(dataflow, contents);
            failure.into_iter().for_each(|error| self.fail_for_lack_of_input(dataflow, &error));
        }
        if let Some((old, new, repeated)) = replaced {
            self.repeat_replacement(&old, &new, repeated);
        }
        for (table, packed) in parts {
            if self.head.triggers.contains_key(&table) {
                self.repeat_entry(table, packed)?;
                continue;
            }
            let mut rows = self.head.stored(table)?.clone();
            let mut changes = rows.emptied();
            changes.add_packed(packed);
            rows.add(&changes);
            inputs.extend(self.store_table(table, rows, &changes));
        }
        if !is_ddl {
            self.step(inputs, self.head.times(moved));
        }
        self.relieve_memory();
        self.publish();
        Ok(())
    }

    fn build_stored(&mut self, dataflow: RelationId, relation: &Relation) -> SqlResult<()> {
        let (plan, delivery) = stored_plan(relation)?;
        self.build_dataflow(dataflow, plan, relation.dependencies.clone(), delivery, false)
    }

    /// Builds a dataflow with the id `fresh`, unless one has `begun`. The view exists whatever happens, so a source
    /// that has changed since makes it a failed one.
    fn repeat_backfill(
        &mut self,
        relation: &Relation,
        fresh: RelationId,
        begun: Option<(RelationId, Snapshot)>,
    ) -> SqlResult<Repeated> {
        let (dataflow, origin) = match begun {
            Some(begun) => begun,
            None => self.build_stored(fresh, relation).map(|()| (fresh, self.head.clone()))?,
        };
        let (plan, _) = stored_plan(relation)?;
        let mut contents = Contents::new(plan);
        let is_replacement = self.head.catalog.get(relation.id).is_some();
        let mut catch_up = || {
            plan.scans().try_for_each(|scan| await_peer(&origin, scan.relation, &self.files))?;
            let feeder = Feeder::new(plan, &origin, &self.files, &self.engine.pool())?;
            feeder.run(|inputs, times| {
                self.relieve_memory();
                self.memory.relieve_rows(&mut contents.rows);
                let (outcome, taken) = self.catch_up(dataflow, inputs, times)?;
                contents.absorb(outcome).map(|()| taken)
            })?;
            if is_replacement {
                self.backdate_delays(dataflow, &mut contents)?;
            }
            self.finish_catching_up(dataflow, &mut contents)
        };
        let failure = catch_up().err();
        Ok(Repeated { dataflow, contents, failure })
    }

    fn repeat_replacement(&mut self, old: &Relation, new: &Arc<Relation>, repeated: Repeated) {
        let Repeated { dataflow, mut contents, failure } = repeated;
        let visible = self.visible_difference(old, new, &mut contents);
        self.take_over(old, dataflow, contents);
        failure.into_iter().for_each(|error| self.fail_for_lack_of_input(old.id, &error));
        self.pass_on(old.id, visible);
    }

    fn repeat_read(&mut self, read: &SourceRead, copy: Option<&[u8]>) -> Option<Input> {
        let source = Some(read.source).filter(|_| read.row_bytes.is_none())?;
        let wanted = self.dataflows.wanted(source).filter(|_| !self.head.failures.contains_key(&source))?;
        let changes = self.head.catalog.require(source).and_then(|relation| {
            if let Some(packed) = copy {
                return Ok(unpack_copy(relation, packed));
            }
            let input = connect(relation, &self.files)?;
            let slices: Vec<_> =
                until_reached(&input, || input.replay(&read.extents, wanted, &self.engine.pool()).collect())?;
            Ok(slices.into_iter().flat_map(|slice| slice.changes).collect())
        });
        match changes {
            Ok(changes) => Some(Input { relation: source, changes }),
            Err(error) => {
                self.fail_source(source, advised(&error));
                self.dataflows.readers_of(source).into_iter().for_each(|id| self.fail_for_lack_of_input(id, &error));
                None
            }
        }
    }

    /// Stops a dataflow and all that is built on it, before they give what they did not give the first time. If the
    /// input may come back, the log is kept, so that another start can repeat it for them.
    fn fail_for_lack_of_input(&mut self, id: RelationId, error: &SqlError) {
        for affected in self.head.catalog.downstream(&[id]) {
            if self.head.dataflows.contains_key(&affected) {
                self.fail(affected, advised(error));
                self.retire(affected);
                self.checkpointing.stranded.extend(may_pass(error).then_some(affected));
            }
        }
    }
}

fn advised(error: &SqlError) -> SqlError {
    let hint = "Bring the input back and restart the server, or drop the views and sinks that are affected. \
                Until then no checkpoint is taken.";
    if may_pass(error) { error.clone().hint(hint) } else { error.clone() }
}

/// The plan of a materialized view or a sink, if this version can run it.
pub(super) fn stored_plan(relation: &Relation) -> SqlResult<(&Plan, Delivery)> {
    let plan = maintained_plan(relation).filter(|plan| plan.version == Plan::VERSION).ok_or_else(|| {
        SqlError::unsupported(format!("{} has a plan that this version cannot run", describe(relation)))
            .hint("Run the version of Millrace that created it.")
    })?;
    Ok((plan, sinks::delivery(relation)))
}
