//! Repeating the log's epochs after a checkpoint.
//!
//! Each gets the rows, the clock and the watermarks that it had, so it keeps its number and its contents on
//! any number of workers.

use millrace_incremental::plan::{Plan, RelationId};
use millrace_incremental::{Delivery, Input, Times};
use millrace_planner::access::AccessChange;
use millrace_planner::catalog::Relation;
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::Coordinator;
use crate::database::backfill::{Contents, history, in_portions, reads};
use crate::database::catalog::{CatalogChange, column_types, describe, maintained_plan};
use crate::database::record::{Record, SourceRead, SourceRecord};
use crate::database::source::connect;
use crate::database::source::remote_log::{await_peer, unpack_copy, until_reached};
use crate::database::{shutting_down, sinks};

impl Coordinator {
    pub(super) fn replay(&mut self, bytes: &[u8]) -> SqlResult<()> {
        let epoch = self.head.epoch + 1;
        let damaged = |problem: &str| {
            SqlError::new(SqlState::DataCorrupted, format!("the log's record of epoch {epoch} is wrong: {problem}"))
        };
        let (record, rows) = Record::parse(bytes).map_err(|error| damaged(&error.message))?;
        if record.epoch != epoch {
            return Err(damaged(&format!("epoch {} stands in its place", record.epoch)));
        }
        self.head.clock = record.clock;
        let (mut created, mut dropped) = (Vec::new(), Vec::new());
        for change in &record.catalog {
            match change {
                CatalogChange::Create(relation) => {
                    self.next_id = self.next_id.max(relation.id.0 + 1);
                    if maintained_plan(relation).is_some() {
                        created.push((relation.id, self.repeat_backfill(relation)?));
                    }
                }
                CatalogChange::Access(AccessChange::Role(id, _)) => self.next_id = self.next_id.max(id.0 + 1),
                CatalogChange::Drop(id) => dropped.push(*id),
                CatalogChange::Alter(relation) => self.dataflows.resize(relation.id, column_types(relation).len()),
                _ => {}
            }
        }
        let reads = record.sources.iter().filter_map(|source| match source {
            SourceRecord::Read(read) => Some(read),
            SourceRecord::Rewind(_) => None,
        });
        let mut parts: Vec<(RelationId, &[u8])> = record.row_parts().map(|(relation, _)| relation).zip(rows).collect();
        let mut inputs = Vec::new();
        for read in reads {
            let copy = parts.extract_if(.., |part| read.copy_bytes.is_some() && part.0 == read.source).next();
            inputs.extend(self.repeat_read(read, copy.map(|(_, packed)| packed)));
        }
        let is_rewind = record.sources.iter().any(|source| matches!(source, SourceRecord::Rewind(_)));
        let is_ddl = !record.catalog.is_empty() || record.pause.is_some() || is_rewind;
        let moved = self.head.apply(record);

        self.stop_all(&dropped.into_iter().collect(), &shutting_down());
        for (id, (contents, failure)) in created {
            self.adopt(id, contents);
            failure.into_iter().for_each(|error| self.fail(id, error));
        }
        for (table, packed) in parts {
            let mut rows = self.head.stored(table)?.clone();
            let mut changes = rows.emptied();
            changes.add_packed(packed);
            rows.add(&changes);
            inputs.extend(self.store_table(table, rows, &changes));
        }
        if !is_ddl {
            self.step(inputs, self.head.times(moved));
        }
        self.publish();
        self.relieve_memory();
        Ok(())
    }

    /// The view exists whatever happens, so a source that has changed since makes it a failed one.
    fn repeat_backfill(&mut self, relation: &Relation) -> SqlResult<(Contents, Option<SqlError>)> {
        let (plan, delivery) = stored_plan(relation)?;
        self.build_dataflow(relation.id, plan, relation.dependencies.clone(), delivery)?;
        let mut contents = Contents::new(plan);
        let mut catch_up = || {
            if !self.head.depends_on_arrival(plan) {
                let reads = reads(plan, &self.head)?;
                reads.keys().try_for_each(|&id| await_peer(&self.head, id, &self.files))?;
                let history = history(&self.head, &reads, &self.files, &self.engine.pool())?;
                in_portions(history, |inputs| {
                    self.relieve_memory();
                    self.memory.relieve_rows(&mut contents.rows);
                    contents.absorb(self.engine.catch_up(relation.id, inputs, Times::default()))
                })?;
            }
            self.finish_catching_up(relation.id, &mut contents)
        };
        let failure = catch_up().err();
        Ok((contents, failure))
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
                self.fail_source(source, error.clone());
                // They have missed rows, so they stay failed even if the source recovers.
                self.dataflows.readers_of(source).into_iter().for_each(|reader| self.fail(reader, error.clone()));
                None
            }
        }
    }
}

/// The plan of a materialized view or a sink, if this version can run it.
pub(super) fn stored_plan(relation: &Relation) -> SqlResult<(&Plan, Delivery)> {
    let plan = maintained_plan(relation).filter(|plan| plan.version == Plan::VERSION).ok_or_else(|| {
        SqlError::unsupported(format!("{} has a plan that this version cannot run", describe(relation)))
            .hint("Run the version of Millrace that created it.")
    })?;
    Ok((plan, sinks::delivery(relation)))
}
