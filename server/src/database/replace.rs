//! The session's share of `CREATE OR REPLACE MATERIALIZED VIEW`: building the new query beside the old one.

use std::sync::Arc;

use millrace_incremental::plan::Plan;
use millrace_planner::catalog::{Definition, Relation};
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::catalog::describe;
use super::reliance::Breach;
use super::{Context, Database, Snapshot};

impl Database {
    pub(super) fn replace_maintained(
        &self,
        old: Arc<Relation>,
        (new, plan): (&Definition, &Plan),
        allows_loss: bool,
        context: &Context,
    ) -> SqlResult<()> {
        let backfill = self.begin_backfill(plan, &new.dependencies, Some(new), context)?;
        // The coordinator decides, but what is known now need not wait for the backfill.
        let snapshot = &backfill.snapshot;
        Breach::new(&snapshot.catalog, &old, new, None).check(&snapshot.catalog)?;
        if !allows_loss {
            snapshot.check_no_loss(&old, plan)?;
        }
        let (lease, mut contents) = backfill.run(context)?;
        // The first comparison takes as long as the view is large, and each after it as long as the one before took.
        for _ in 0..2 {
            let rows = self.snapshot().rows.get(&old.id).cloned();
            rows.filter(|rows| rows.types() == contents.rows.types()).map(|rows| contents.less(&rows));
            lease.keep_up(&mut contents, context)?;
        }
        let (id, new) = (lease.id, new.clone());
        self.ask_durably(move |coordinator| coordinator.replace_maintained(&old, new, id, contents))
    }
}

impl Snapshot {
    /// Fails if the plan reads a relation that has forgotten rows since the old view began to count them.
    fn check_no_loss(&self, old: &Relation, plan: &Plan) -> SqlResult<()> {
        let upstream = self.catalog.upstream(&[old.id]);
        let since = upstream.iter().filter_map(|id| self.dataflows.get(id)).min();
        let mut shared = plan.scans().map(|scan| scan.relation).filter(|id| upstream.contains(id));
        let Some(input) = shared.find(|id| self.forgot_at.get(id) > since) else { return Ok(()) };
        let message = format!("cannot replace {} without losing rows", describe(old));
        Err(SqlError::new(SqlState::ObjectNotInPrerequisiteState, message)
            .detail(format!(
                "The {} has forgotten rows that the view has counted.",
                describe(self.catalog.require(input)?)
            ))
            .hint("Add WITH (allow_loss = true) to build it from the rows that are left."))
    }
}
