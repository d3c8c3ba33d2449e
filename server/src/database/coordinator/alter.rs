//! Changes to what the catalog holds already. Each is checked again here against the newest catalog.

use std::sync::Arc;

use millrace_planner::catalog::{Definition, Kind, Name, Relation};
use millrace_planner::statement::Commented;
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::Coordinator;
use super::ddl::{check_schema_name, creation, no_such_schema};
use crate::database::catalog::{CatalogChange, concurrently_altered, is_system_schema};
use crate::database::rebuild::Rebuild;
use crate::database::record::{Record, SourceRecord};

impl Coordinator {
    pub fn comment(&mut self, subject: Commented, text: Option<String>) -> SqlResult<()> {
        match &subject {
            Commented::Relation(id, column) => {
                let relation = self.head.catalog.require(*id)?;
                if column.is_some_and(|column| column >= relation.columns.len()) {
                    return Err(concurrently_altered(relation));
                }
            }
            Commented::Schema(name) => self.check_own_schema(name)?,
        }
        self.change_catalog(vec![CatalogChange::Comment(subject, text)])
    }

    /// Indexes and triggers follow their relation to another schema.
    pub fn rename(&mut self, old: &Arc<Relation>, new: Definition) -> SqlResult<()> {
        self.check_unaltered(old)?;
        let mut changes = Vec::new();
        if new.name.schema != old.name.schema {
            let follows = |it: &Relation| match &it.kind {
                Kind::Trigger(trigger) => trigger.on == old.id,
                kind => matches!(kind, Kind::Index(_)),
            };
            for follower in self.head.catalog.dependants(old.id).filter(|it| follows(it)) {
                let name = Name::new(&new.name.schema, &follower.name.name);
                let moved = Definition { name, ..follower.definition.clone() };
                self.check_creatable(&moved)?;
                changes.push(alteration(follower, moved));
            }
        }
        if new.name != old.name {
            self.check_creatable(&new)?;
        }
        changes.push(alteration(old, new));
        self.change_catalog(changes)
    }

    pub fn rename_schema(&mut self, old: String, new: String) -> SqlResult<()> {
        self.check_own_schema(&old)?;
        if self.head.catalog.has_schema(&new) {
            return Err(SqlError::new(SqlState::DuplicateSchema, format!("schema \"{new}\" already exists")));
        }
        check_schema_name(&new)?;
        let members = self.head.catalog.relations().filter(|relation| relation.name.schema == old);
        let moves = members.map(|member| alteration(member, member.renamed(Name::new(&new, &member.name.name))));
        let mut changes: Vec<CatalogChange> = moves.collect();
        changes.push(CatalogChange::RenameSchema(old, new));
        self.change_catalog(changes)
    }

    pub fn create_index(&mut self, definition: Definition, rebuilt: Rebuild) -> SqlResult<()> {
        self.check_creatable(&definition)?;
        let id = self.allocate_id();
        self.change_with_rows(creation(id, definition), rebuilt)
    }

    /// `rebuilt` is there if the relation stores its rows.
    pub fn add_columns(&mut self, old: &Arc<Relation>, new: Definition, rebuilt: Option<Rebuild>) -> SqlResult<()> {
        self.check_unaltered(old)?;
        self.check_needs(&new)?;
        let (width, change) = (new.columns.len(), alteration(old, new));
        match rebuilt {
            Some(rebuilt) => self.change_with_rows(change, rebuilt)?,
            None => self.change_catalog(vec![change])?,
        }
        self.dataflows.resize(old.id, width);
        self.reopen_source(old.id);
        Ok(())
    }

    /// `refusal` says why the change would alter what the source has read. One that nothing needs starts afresh.
    pub fn set_options(&mut self, old: &Arc<Relation>, new: Definition, refusal: Option<SqlError>) -> SqlResult<()> {
        self.check_unaltered(old)?;
        let mut record = Record { catalog: vec![alteration(old, new)], ..Record::default() };
        if let Some(refusal) = refusal.filter(|_| !self.head.sources[&old.id].history.is_empty()) {
            let has_trigger = self.head.triggers_on(old.id).next().is_some();
            if has_trigger || self.dataflows.wanted(old.id).is_some() || self.head.rows.contains_key(&old.id) {
                return Err(refusal);
            }
            record.sources.push(SourceRecord::Rewind(old.id));
        }
        self.open_epoch(record, &[])?;
        self.reopen_source(old.id);
        Ok(())
    }

    /// The rows are put in place first, so that the change to the catalog finds nothing to build.
    fn change_with_rows(&mut self, change: CatalogChange, rebuilt: Rebuild) -> SqlResult<()> {
        let (id, rows) = rebuilt.finish(&self.head)?;
        let before = std::mem::replace(&mut self.head.rows[&id], Arc::new(rows));
        self.change_catalog(vec![change]).inspect_err(|_| self.head.rows[&id] = before)
    }

    pub(super) fn check_unaltered(&self, planned: &Arc<Relation>) -> SqlResult<()> {
        if self.head.catalog.require(planned.id)? == planned { Ok(()) } else { Err(concurrently_altered(planned)) }
    }

    fn check_own_schema(&self, name: &str) -> SqlResult<()> {
        if is_system_schema(name) {
            let error = SqlError::new(SqlState::InsufficientPrivilege, format!("permission denied for schema {name}"));
            return Err(error.detail("It is a system schema."));
        }
        if self.head.catalog.has_schema(name) { Ok(()) } else { Err(no_such_schema(name)) }
    }
}

fn alteration(old: &Relation, definition: Definition) -> CatalogChange {
    CatalogChange::Alter(Arc::new(Relation { id: old.id, definition }))
}
