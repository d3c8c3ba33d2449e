//! Changes to roles and grants, worked out against the newest catalog.

use millrace_planner::access::{AccessCommand, Object, RoleId};
use millrace_scalar::SqlResult;

use super::Coordinator;
use crate::database::Database;
use crate::database::catalog::{Catalog, CatalogChange, describe};
use crate::database::record::Record;

impl Database {
    pub fn change_access(&self, command: AccessCommand) -> SqlResult<()> {
        self.ask_durably(move |coordinator| coordinator.change_access(command))
    }
}

impl Coordinator {
    fn change_access(&mut self, command: AccessCommand) -> SqlResult<()> {
        let new_id = RoleId(self.allocate_id().0);
        let catalog = &self.head.catalog;
        let changes = command.changes(&catalog.access, new_id, &|object| describe_object(catalog, object))?;
        if changes.is_empty() {
            return Ok(());
        }
        let catalog = changes.into_iter().map(CatalogChange::Access).collect();
        self.open_epoch(Record { catalog, ..Record::default() }, &[])
    }

    /// Gives the relations that `changes` create their owners, and forgets the grants on what they drop.
    pub(super) fn add_access_changes(&self, changes: &mut Vec<CatalogChange>) {
        let catalog = &self.head.catalog;
        let following = changes.iter().flat_map(|change| match change {
            CatalogChange::Create(relation) if catalog.get(relation.id).is_none() => {
                Vec::from_iter(catalog.access.adoption(relation))
            }
            CatalogChange::Drop(id) => catalog.access.removal(&Object::Relation(*id)),
            CatalogChange::DropSchema(name) => catalog.access.removal(&Object::Schema(name.clone())),
            _ => Vec::new(),
        });
        let following: Vec<_> = following.map(CatalogChange::Access).collect();
        changes.extend(following);
    }
}

fn describe_object(catalog: &Catalog, object: &Object) -> Option<String> {
    match object {
        Object::Database => Some("the database".to_owned()),
        Object::Schema(name) => catalog.has_schema(name).then(|| format!("schema {name}")),
        Object::Relation(id) => catalog.get(*id).map(|relation| describe(relation)),
        Object::Future { creator, .. } => {
            catalog.access.role(*creator).map(|role| format!("new relations of role {}", role.name))
        }
    }
}
