//! Noticing that a view or a routine has had its definition replaced since a statement's catalog.

use std::sync::Arc;

use millrace_incremental::plan::RelationId;
use millrace_planner::catalog::Kind;
use millrace_scalar::SqlResult;

use super::catalog::{Catalog, concurrently_altered};

impl Catalog {
    /// Fails if one of the relations, or anything that they are built on, means something else in `newest`.
    pub(super) fn check_not_redefined(&self, relations: &[RelationId], newest: &Self) -> SqlResult<()> {
        if self.version() == newest.version() {
            return Ok(());
        }
        let versions = self.upstream(relations).into_iter().filter_map(|id| self.get(id).zip(newest.get(id)));
        let mut changed = versions.filter(|(old, new)| !Arc::ptr_eq(old, new) && old.kind != new.kind);
        match changed.find(|(old, _)| matches!(old.kind, Kind::View(_) | Kind::MaterializedView(_) | Kind::Routine(_)))
        {
            Some((old, _)) => Err(concurrently_altered(old)),
            None => Ok(()),
        }
    }

    pub fn check_nothing_redefined(&self, newest: &Self) -> SqlResult<()> {
        self.check_not_redefined(&self.relations().map(|relation| relation.id).collect::<Vec<_>>(), newest)
    }
}
