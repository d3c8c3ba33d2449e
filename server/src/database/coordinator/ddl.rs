//! Changes to the catalog. Each is an epoch of its own, checked again here against the newest catalog.

use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_incremental::plan::RelationId;
use millrace_planner::access::{AccessChange, Object, RoleId};
use millrace_planner::catalog::{Definition, Kind, Name, Relation};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use millrace_storage::RowSet;

use super::Coordinator;
use crate::database::Notice;
use crate::database::backfill::Contents;
use crate::database::catalog::{Catalog, CatalogChange, describe, is_system_schema, maintained_plan, needs};
use crate::database::record::{Record, TableRecord};

impl Coordinator {
    /// The newest, which may not be durable yet.
    pub fn catalog(&self) -> &Catalog {
        &self.head.catalog
    }

    /// Creates an empty table, a source, a plain view or a dashboard.
    pub fn create(&mut self, definition: Definition) -> SqlResult<()> {
        self.check_creatable(&definition)?;
        let id = self.allocate_id();
        self.change_catalog(vec![creation(id, definition)])?;
        self.adjust_sources(vec![id]);
        Ok(())
    }

    /// Creates a table and its first rows in one epoch.
    pub fn create_filled(&mut self, definition: Definition, rows: RowSet) -> SqlResult<()> {
        self.check_creatable(&definition)?;
        let (table, packed) = (self.allocate_id(), rows.pack());
        let write = TableRecord {
            table,
            row_bytes: packed.len(),
            watermark: None,
            serials: vec![],
            rejected: vec![],
            rows_rejected: 0,
        };
        let record = Record { catalog: vec![creation(table, definition)], tables: vec![write], ..Record::default() };
        self.open_epoch(record, &[packed])?;
        self.head.stored_mut(table).expect("the table was just created").add(&rows);
        self.deliver(table, &rows);
        Ok(())
    }

    /// Makes a materialized view or a sink of a dataflow that has caught up with its snapshot.
    pub fn create_maintained(
        &mut self,
        id: RelationId,
        definition: Definition,
        mut contents: Contents,
    ) -> SqlResult<()> {
        self.check_creatable(&definition)?;
        let backfill = self.finish_catching_up(id, &mut contents)?;
        self.open_epoch(Record { catalog: vec![creation(id, definition)], backfill, ..Record::default() }, &[])?;
        self.adopt(id, contents);
        self.adjust_sources(self.scanned_by(id));
        Ok(())
    }

    pub fn replace_view(&mut self, old: &Arc<Relation>, definition: Definition) -> SqlResult<()> {
        let (catalog, id, name) = (&self.head.catalog, old.id, &definition.name);
        self.check_unaltered(old)?;
        self.check_needs(&definition)?;
        self.check_acyclic(id, &definition)?;
        let mut downstream = catalog.downstream(&[id]).into_iter().filter_map(|id| catalog.get(id));
        if let Some(running) = downstream.find(|relation| maintained_plan(relation).is_some()) {
            let message = format!("cannot replace view {name} because other objects depend on it");
            return Err(SqlError::new(SqlState::DependentObjectsStillExist, message)
                .detail(format!("The {} is running with the view's present query.", describe(running)))
                .hint("Drop it first, and create it again afterwards."));
        }
        let ended = SqlError::new(SqlState::ObjectNotInPrerequisiteState, format!("view {name} has been replaced"));
        self.change_catalog(vec![creation(id, definition)])?;
        let affected = self.affected_by(&[id]);
        self.stop_all(&affected, &ended);
        Ok(())
    }

    pub fn drop_relations(&mut self, named: &[RelationId], cascade: bool) -> SqlResult<Vec<Notice>> {
        let catalog = &self.head.catalog;
        let subjects = named.iter().map(|&id| Ok(describe(catalog.require(id)?))).collect::<SqlResult<Vec<_>>>()?;
        self.drop_all(&subjects, named, named, Vec::new(), cascade)
    }

    pub fn create_schema(&mut self, name: String, if_not_exists: bool, owner: RoleId) -> SqlResult<Vec<Notice>> {
        if self.head.catalog.has_schema(&name) {
            let error = SqlError::new(SqlState::DuplicateSchema, format!("schema \"{name}\" already exists"));
            return if if_not_exists { Ok(vec![Notice::info(format!("{error}, skipping"))]) } else { Err(error) };
        }
        check_schema_name(&name)?;
        let owned = CatalogChange::Access(AccessChange::owning(Object::Schema(name.clone()), owner));
        self.change_catalog(vec![CatalogChange::CreateSchema(name), owned]).map(|()| Vec::new())
    }

    pub fn drop_schemas(&mut self, names: Vec<String>, if_exists: bool, cascade: bool) -> SqlResult<Vec<Notice>> {
        let (schemas, missing): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|name| self.head.catalog.has_schema(name));
        if let Some(name) = missing.first().filter(|_| !if_exists) {
            return Err(no_such_schema(name));
        }
        if let Some(name) = schemas.iter().find(|name| is_system_schema(name)) {
            let message = format!("cannot drop schema {name} because it is required by the database system");
            return Err(SqlError::new(SqlState::DependentObjectsStillExist, message));
        }
        let mut notices: Vec<_> =
            missing.iter().map(|name| Notice::info(format!("{}, skipping", no_such_schema(name)))).collect();
        let members = self.head.catalog.relations().filter(|relation| schemas.contains(&relation.name.schema));
        let members: Vec<RelationId> = members.map(|relation| relation.id).collect();
        let subjects: Vec<String> = schemas.iter().map(|name| format!("schema {name}")).collect();
        if !schemas.is_empty() {
            notices.extend(self.drop_all(&subjects, &[], &members, schemas, cascade)?);
        }
        Ok(notices)
    }

    /// Drops `roots`, all that is built on them, and `schemas`. Only `named`, and the indexes and triggers on
    /// what is dropped, go without `CASCADE`.
    fn drop_all(
        &mut self,
        subjects: &[String],
        named: &[RelationId],
        roots: &[RelationId],
        schemas: Vec<String>,
        cascade: bool,
    ) -> SqlResult<Vec<Notice>> {
        let catalog = &self.head.catalog;
        let doomed: Vec<&Arc<Relation>> =
            catalog.downstream(roots).into_iter().filter_map(|id| catalog.get(id)).collect();
        let is_unasked = |relation: &Relation| match &relation.kind {
            Kind::Index(_) => false,
            Kind::Trigger(trigger) if doomed.iter().any(|other| other.id == trigger.on) => false,
            _ => !named.contains(&relation.id),
        };
        let fired_by = doomed.iter().filter_map(|relation| Some(relation.trigger()?.on)).collect();
        let unasked: Vec<&Relation> = doomed.iter().map(|relation| &***relation).filter(|it| is_unasked(it)).collect();
        super::routines::check_spares_tables(&unasked, roots)?;
        if !cascade && !unasked.is_empty() {
            let reason = |relation: &&Relation| {
                let needed = doomed.iter().find(|other| relation.dependencies.contains(&other.id));
                let needed = needed.map_or_else(|| format!("schema {}", relation.name.schema), |it| describe(it));
                format!("{} depends on {needed}", describe(relation))
            };
            let message = match subjects {
                [only] => format!("cannot drop {only} because other objects depend on it"),
                _ => "cannot drop desired object(s) because other objects depend on them".to_owned(),
            };
            return Err(SqlError::new(SqlState::DependentObjectsStillExist, message)
                .detail(unasked.iter().map(reason).collect::<Vec<_>>().join("\n"))
                .hint("Use DROP ... CASCADE to drop the dependent objects too."));
        }
        let notices = cascade_notice(&unasked).into_iter().collect();
        // A relation goes before its indexes, which then need not be taken off it one by one.
        let drops = doomed.iter().map(|relation| CatalogChange::Drop(relation.id));
        let changes = drops.chain(schemas.into_iter().map(CatalogChange::DropSchema)).collect();
        let affected = self.affected_by(roots);
        self.change_catalog(changes)?;
        let message = format!("the subscription has ended because {} has been dropped", subjects.join(" or "));
        self.stop_all(&affected, &SqlError::new(SqlState::UndefinedTable, message));
        self.adjust_sources(fired_by);
        Ok(notices)
    }

    /// Removes whatever dataflows and subscribers these have, readers before what they read.
    pub(super) fn stop_all(&mut self, ids: &BTreeSet<RelationId>, reason: &SqlError) {
        for &id in ids.iter().rev() {
            self.end_feeds(id, reason);
            self.remove_dataflow(id);
            if self.head.catalog.get(id).is_none() {
                self.head.forget(id);
            }
        }
    }

    pub(super) fn change_catalog(&mut self, catalog: Vec<CatalogChange>) -> SqlResult<()> {
        self.open_epoch(Record { catalog, ..Record::default() }, &[])
    }

    pub(super) fn check_creatable(&self, definition: &Definition) -> SqlResult<()> {
        let Name { schema, name } = &definition.name;
        if is_system_schema(schema) {
            let message = format!("permission denied to create \"{schema}.{name}\"");
            return Err(SqlError::new(SqlState::InsufficientPrivilege, message).detail("It is a system schema."));
        }
        if !self.head.catalog.has_schema(schema) {
            return Err(no_such_schema(schema));
        }
        if definition.dashboard().is_some() {
            if self.head.catalog.dashboard(&definition.name).is_some() {
                return Err(SqlError::new(SqlState::DuplicateObject, format!("dashboard \"{name}\" already exists")));
            }
        } else if self.head.catalog.find(&definition.name).is_some() {
            return Err(SqlError::new(SqlState::DuplicateTable, format!("relation \"{name}\" already exists")));
        }
        self.check_needs(definition)
    }

    pub(super) fn check_acyclic(&self, view: RelationId, new: &Definition) -> SqlResult<()> {
        if self.head.catalog.upstream(&new.dependencies).contains(&view) {
            let message = format!("{} would depend on itself", describe(new));
            return Err(SqlError::new(SqlState::InvalidObjectDefinition, message));
        }
        Ok(())
    }

    pub(super) fn check_needs(&self, definition: &Definition) -> SqlResult<()> {
        needs(definition).into_iter().try_for_each(|id| self.head.catalog.require(id).map(drop))
    }
}

pub(super) fn creation(id: RelationId, definition: Definition) -> CatalogChange {
    CatalogChange::Create(Arc::new(Relation { id, definition }))
}

pub(super) fn check_schema_name(name: &str) -> SqlResult<()> {
    if name.starts_with("pg_") || name == "information_schema" {
        let error = SqlError::new(SqlState::ReservedName, format!("unacceptable schema name \"{name}\""));
        return Err(error.detail("The name is reserved for system schemas."));
    }
    Ok(())
}

pub(super) fn no_such_schema(name: &str) -> SqlError {
    SqlError::new(SqlState::InvalidSchemaName, format!("schema \"{name}\" does not exist"))
}

fn cascade_notice(dropped: &[&Relation]) -> Option<Notice> {
    let lines: Vec<String> =
        dropped.iter().map(|relation| format!("drop cascades to {}", describe(relation))).collect();
    match &lines[..] {
        [] => None,
        [only] => Some(Notice::info(only)),
        _ => {
            let mut notice = Notice::info(format!("drop cascades to {} other objects", lines.len()));
            notice.report.detail = Some(lines.join("\n"));
            Some(notice)
        }
    }
}
