//! Putting a dataflow that has caught up in the place of a materialized view's. It takes one epoch, whose changes are
//! the new rows less the old.

use std::sync::Arc;

use millrace_incremental::Input;
use millrace_incremental::plan::RelationId;
use millrace_planner::catalog::{Definition, Relation};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use millrace_storage::{RowSet, Sign};

use super::Coordinator;
use crate::database::backfill::Contents;
use crate::database::catalog::{CatalogChange, column_types, describe, maintained_plan};
use crate::database::rebuild::narrowed;
use crate::database::record::Record;
use crate::database::reliance::Breach;

impl Coordinator {
    pub fn replace_maintained(
        &mut self,
        old: &Arc<Relation>,
        new: Definition,
        dataflow: RelationId,
        mut contents: Contents,
    ) -> SqlResult<()> {
        self.check_unaltered(old)?;
        self.check_needs(&new)?;
        self.check_acyclic(old.id, &new)?;
        self.check_triggers_end(old.id, &new)?;
        let downstream = self.head.catalog.downstream(&[old.id]);
        if downstream.iter().filter_map(|&id| self.head.catalog.get(id)).filter_map(|it| maintained_plan(it)).count()
            > 1
        {
            // What is built on a view that has failed no longer agrees with its rows.
            self.head.check_failures(&[old.id])?;
        }
        self.backdate_delays(dataflow, &mut contents)?;
        let backfill = self.finish_catching_up(dataflow, &mut contents)?;
        let visible = self.visible_difference(old, &new, &mut contents);
        let breach = Breach::new(&self.head.catalog, old, &new, visible.as_ref());
        breach.check(&self.head.catalog)?;
        let leased =
            self.dataflows.leased_plans().filter(|(_, plan)| breach.of_plan(plan, &self.head.catalog).is_some());
        let broken = leased.map(|(id, _)| id).collect();

        let catalog = vec![CatalogChange::Replace(Arc::new(Relation { id: old.id, definition: new }))];
        self.open_epoch(Record { catalog, backfill, ..Record::default() }, &[])?;
        self.stop_all(&broken, &replaced(old));
        self.take_over(old, dataflow, contents);
        self.pass_on(old.id, visible);
        Ok(())
    }

    /// The changes to the view's present columns, unless the new query lacks those or nothing would read them.
    pub(super) fn visible_difference(
        &self,
        old: &Relation,
        new: &Definition,
        contents: &mut Contents,
    ) -> Option<RowSet> {
        let (rows, width) = (&self.head.rows[&old.id], old.columns.len());
        let is_read = self.dataflows.wanted(old.id).is_some() || self.head.catalog.dependants(old.id).next().is_some();
        if !is_read || !new.columns.starts_with(&old.columns) {
            return None;
        } else if rows.types() == contents.rows.types() {
            return Some(narrowed(&contents.less(rows), width));
        }
        let mut difference = narrowed(&contents.rows, width);
        difference.add(&narrowed(rows, width).negated());
        Some(difference)
    }

    /// The catalog has the new definition already.
    pub(super) fn take_over(&mut self, old: &Relation, dataflow: RelationId, mut contents: Contents) {
        let (id, scanned) = (old.id, [self.scanned_by(old.id), self.scanned_by(dataflow)].concat());
        self.retire(id);
        self.dataflows.take_over(id, dataflow);
        self.engine.rename(dataflow, id);
        self.engine.attach(id);
        self.adjust_sources(scanned);
        self.head.failures.remove(&id);
        self.head.errors.remove(&id);
        self.head.count_errors(id, std::mem::take(&mut contents.errors));

        let new = self.head.catalog.require(id).expect("it was just replaced").clone();
        if column_types(&new) == column_types(old) && new.columns.len() == old.columns.len() {
            let changes = contents.less(&self.head.rows[&id]);
            self.head.stored_mut(id).expect("a materialized view is stored").add(&changes);
            self.head.reindex(id);
            return self.deliver(id, &changes);
        }
        // No change leads from rows of one shape to rows of another.
        let (mut rows, epoch) = (self.head.empty_rows(&new), self.head.epoch);
        rows.add(&contents.rows);
        self.head.rows.insert(id, Arc::new(rows));
        Arc::make_mut(&mut self.head.histories[&id]).forget_through(epoch);
        self.dataflows.resize(id, column_types(&new).len());
        self.end_feeds(id, &replaced(old).detail("It has other columns now."));
    }

    pub(super) fn pass_on(&mut self, view: RelationId, changes: Option<RowSet>) {
        let input = changes.map(|changes| Input { relation: view, changes: changes.batches(Sign::Any).collect() });
        self.step(input.into_iter().collect(), self.head.times([]));
    }
}

fn replaced(view: &Relation) -> SqlError {
    SqlError::new(SqlState::ObjectNotInPrerequisiteState, format!("{} has been replaced", describe(view)))
}
