//! Creating and replacing functions and procedures. They are dropped like any relation.

use std::sync::Arc;

use millrace_incremental::plan::RelationId;
use millrace_planner::catalog::{Definition, Kind, Relation};
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::Coordinator;
use super::ddl::{creation, no_such_schema};
use crate::database::catalog::describe;

impl Coordinator {
    /// Takes over the id of `replaces`, which has the same name and signature.
    pub fn create_routine(&mut self, definition: Definition, replaces: Option<&Arc<Relation>>) -> SqlResult<()> {
        let (catalog, subject) = (&self.head.catalog, describe(&definition));
        if !catalog.has_schema(&definition.name.schema) {
            return Err(no_such_schema(&definition.name.schema));
        }
        self.check_needs(&definition)?;
        let Some(old) = replaces else {
            if catalog.routines(&definition.name).any(|other| signature(other) == signature(&definition)) {
                return Err(SqlError::new(SqlState::DuplicateFunction, format!("{subject} already exists")));
            }
            let id = self.allocate_id();
            return self.change_catalog(vec![creation(id, definition)]);
        };
        self.check_unaltered(old)?;
        let id = old.id;
        if catalog.upstream(&definition.dependencies).contains(&id) {
            let message = format!("{subject} would depend on itself");
            return Err(SqlError::new(SqlState::InvalidFunctionDefinition, message)
                .hint("Use WITH RECURSIVE, or a function in JavaScript."));
        }
        if definition.procedure().is_some() {
            return self.replace_procedure(id, definition);
        }
        // Plain views, routines and dashboards are bound again at each use. All else holds a copy of the body.
        let mut downstream = catalog.downstream(&[id]).into_iter().filter_map(|id| catalog.get(id));
        let holds_copy = |user: &Relation| {
            !matches!(user.kind, Kind::View(_) | Kind::Routine(_) | Kind::Index(_) | Kind::Dashboard(_))
        };
        if let Some(user) = downstream.find(|user| holds_copy(user)) {
            let message = format!("cannot replace {subject} because other objects depend on it");
            return Err(SqlError::new(SqlState::DependentObjectsStillExist, message)
                .detail(format!("The {} is running with its present body.", describe(user)))
                .hint("Create the new version under another name, and move what depends on this one to that."));
        }
        self.change_catalog(vec![creation(id, definition)])?;
        let ended = SqlError::new(SqlState::ObjectNotInPrerequisiteState, format!("{subject} has been replaced"));
        self.stop_all(&self.affected_by(&[id]), &ended);
        Ok(())
    }
}

fn signature(definition: &Definition) -> Option<String> {
    definition.routine().map(|routine| routine.signature())
}

/// A table depends only on the functions that its defaults and checks call, and its rows must not go with one.
pub(super) fn check_spares_tables(doomed: &[&Relation], roots: &[RelationId]) -> SqlResult<()> {
    let is_lost = |relation: &Relation| matches!(relation.kind, Kind::Table(_)) && !roots.contains(&relation.id);
    let Some(table) = doomed.iter().find(|relation| is_lost(relation)) else { return Ok(()) };
    let message = format!("cannot drop a function that {} uses", describe(table));
    Err(SqlError::new(SqlState::DependentObjectsStillExist, message)
        .detail("A default, a check or the watermark of the table calls it.")
        .hint("Drop the table first."))
}
