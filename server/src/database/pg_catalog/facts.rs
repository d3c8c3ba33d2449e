//! What both relations and functions say of an object: its grants, comments, size and definition.

use millrace_incremental::plan::RelationId;
use millrace_planner::access::{Object, Privileges, RoleId};
use millrace_planner::statement::Commented;
use millrace_scalar::system::quote_identifier;

use super::directory::{Class, Directory};
use super::names::qualified;
use super::{Viewer, oids};

/// What a comment is about.
pub struct Subject {
    pub oid: u32,
    /// The OID of the table that lists it.
    pub catalog: u32,
    /// From 1, or 0 for the whole object.
    pub column: usize,
}

impl Directory {
    pub fn comments(&self) -> impl Iterator<Item = (Subject, &str)> {
        self.catalog().comments().map(|(commented, text)| (self.subject(commented), text.as_str()))
    }

    fn subject(&self, commented: &Commented) -> Subject {
        match commented {
            Commented::Schema(name) => Subject { oid: self.schema_oid(name), catalog: oids::PG_NAMESPACE, column: 0 },
            Commented::Relation(id, column) => {
                let oid = id.0 as u32;
                let catalog = if self.proc(oid).is_some() { oids::PG_PROC } else { oids::PG_CLASS };
                Subject { oid, catalog, column: column.map_or(0, |column| column + 1) }
            }
        }
    }

    pub fn comment(&self, catalog: Option<u32>, oid: u32, column: usize) -> Option<&String> {
        let commented = match self.schema(oid) {
            Some(schema) => Commented::Schema(schema.name.clone()),
            None => Commented::Relation(RelationId(oid.into()), column.checked_sub(1)),
        };
        self.catalog()
            .comment(&commented)
            .filter(|_| catalog.is_none_or(|catalog| catalog == self.subject(&commented).catalog))
    }
}

impl Viewer {
    /// The owner, who holds everything, and then those who were granted something.
    pub(super) fn holders(&self, object: &Object) -> impl Iterator<Item = (RoleId, Privileges)> + use<> {
        let all = match object {
            Object::Database => Privileges::ALL_ON_DATABASE,
            Object::Schema(_) => Privileges::ALL_ON_SCHEMA,
            _ => Privileges::ALL_ON_RELATION,
        };
        [(self.access().owner(object), all)].into_iter().chain(self.access().grants(object))
    }

    /// As in PostgreSQL, there is none until something is granted.
    pub(super) fn acl(&self, object: &Object) -> Option<Vec<String>> {
        let holders: Vec<_> = self.holders(object).collect();
        let item = |&(grantee, held): &_| self.acl_item(grantee, held, holders[0].0);
        (holders.len() > 1).then(|| holders.iter().map(item).collect())
    }

    pub(super) fn acl_item(&self, grantee: RoleId, held: Privileges, grantor: RoleId) -> String {
        format!("{}={}/{}", self.acl_name(grantee), held.letters(), self.acl_name(grantor))
    }

    pub(super) fn acl_name(&self, role: RoleId) -> String {
        match self.role_name(role) {
            _ if role == RoleId::PUBLIC => String::new(),
            name if name.chars().all(|c| c.is_alphanumeric() || c == '_') => name,
            name => quote_identifier(&name),
        }
    }

    /// Of a relation that stores rows.
    pub(super) fn row_count(&self, class: &Class) -> Option<i64> {
        Some(self.directory().snapshot.rows.get(&class.relation.id)?.total())
    }

    pub(super) fn byte_count(&self, class: &Class) -> usize {
        let snapshot = &self.directory().snapshot;
        snapshot.rows.get(&class.relation.id).filter(|_| class.index.is_none()).map_or(0, |rows| rows.measure_bytes())
    }

    /// With `is_short`, the relation has its schema only if that is needed.
    pub(super) fn index_definition(&self, class: &Class, is_short: bool) -> Option<String> {
        let (index, on) = (class.index.as_ref()?, self.directory().class(class.relation_oid())?);
        Some(format!(
            "CREATE {}INDEX {} ON {} USING btree ({})",
            if index.is_unique { "UNIQUE " } else { "" },
            quote_identifier(&class.name.name),
            if is_short { self.class_name(on) } else { qualified(Some(&on.name.schema), &on.name.name) },
            class.column_list(&index.columns),
        ))
    }
}
