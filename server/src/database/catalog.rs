//! Schemas and definitions, as an immutable value.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use millrace_incremental::plan::{Plan, RelationId};
use millrace_planner::access::{Access, AccessChange, Object};
use millrace_planner::catalog::{Definition, Key, Kind, Name, Relation};
use millrace_planner::statement::Commented;
use millrace_scalar::{SqlError, SqlResult, SqlState, SqlType};
use serde::{Deserialize, Serialize};

use super::{pg_catalog, system};

/// Smaller ids are for system relations.
pub(super) const FIRST_USER_ID: u64 = 16384;
const DEFAULT_SCHEMA: &str = "public";
const SYSTEM_SCHEMAS: [&str; 3] = [system::SCHEMA, pg_catalog::CATALOG_SCHEMA, pg_catalog::INFORMATION_SCHEMA];
const CONCURRENTLY_ALTERED: &str = "could not serialize access due to a concurrent change of a definition";

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Vec<CatalogChange>", into = "Vec<CatalogChange>")]
pub struct Catalog {
    pub access: Access,
    schemas: OrdSet<String>,
    relations: OrdMap<RelationId, Arc<Relation>>,
    names: OrdMap<Name, RelationId>,
    /// Functions and procedures, whose names are apart from the others.
    routines: OrdSet<(Name, RelationId)>,
    /// Their names are apart too.
    dashboards: OrdMap<Name, RelationId>,
    /// A relation, and then one that needs it.
    edges: OrdSet<(RelationId, RelationId)>,
    comments: OrdMap<Commented, String>,
    version: u64,
}

/// One step of DDL, as the log keeps it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum CatalogChange {
    CreateSchema(String),
    DropSchema(String),
    /// Also replaces the plain view that has this id.
    Create(Arc<Relation>),
    /// Gives a relation another name, more columns or other options. It keeps all that it holds.
    Alter(Arc<Relation>),
    /// Gives a materialized view another query.
    Replace(Arc<Relation>),
    Drop(RelationId),
    Access(AccessChange),
    /// Its members have been altered already.
    RenameSchema(String, String),
    Comment(Commented, Option<String>),
}

impl CatalogChange {
    /// The keys that this sets or removes in the catalog store.
    pub fn stored_entries(&self) -> Vec<(String, Option<Vec<u8>>)> {
        let entry = match self {
            Self::Comment(..) => return Vec::new(),
            Self::RenameSchema(old, new) => {
                return [Self::DropSchema(old.clone()), Self::CreateSchema(new.clone())]
                    .map(|it| it.stored_entries())
                    .concat();
            }
            Self::CreateSchema(name) => (format!("schema/{name}"), Some(Vec::new())),
            Self::DropSchema(name) => (format!("schema/{name}"), None),
            Self::Create(relation) | Self::Alter(relation) | Self::Replace(relation) => {
                (format!("relation/{}", relation.id.0), Some(to_json(relation)))
            }
            Self::Drop(id) => (format!("relation/{}", id.0), None),
            Self::Access(AccessChange::Role(id, role)) => (format!("role/{}", id.0), role.as_ref().map(to_json)),
            Self::Access(AccessChange::Acl(object, acl)) => (format!("acl/{object:?}"), acl.as_ref().map(to_json)),
        };
        vec![entry]
    }
}

fn to_json(entry: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(entry).expect("the catalog is plain data")
}

impl From<Vec<CatalogChange>> for Catalog {
    fn from(changes: Vec<CatalogChange>) -> Self {
        let mut catalog = Self::new();
        changes.iter().for_each(|change| catalog.apply(change));
        catalog
    }
}

impl From<Catalog> for Vec<CatalogChange> {
    fn from(catalog: Catalog) -> Self {
        catalog.creations()
    }
}

impl Catalog {
    /// The catalog of a new database.
    pub(super) fn new() -> Self {
        let schemas = SYSTEM_SCHEMAS.into_iter().chain([DEFAULT_SCHEMA]).collect();
        let (relations, names, routines, dashboards, edges, comments) = Default::default();
        let mut catalog = Self {
            access: Access::default(),
            schemas,
            relations,
            names,
            routines,
            dashboards,
            edges,
            comments,
            version: 0,
        };
        let built_in = system::definitions().chain(pg_catalog::definitions());
        built_in.for_each(|relation| catalog.apply(&CatalogChange::Create(Arc::new(relation))));
        catalog
    }

    /// The changes that make this catalog of a new one.
    pub(super) fn creations(&self) -> Vec<CatalogChange> {
        let schemas = self.schemas.iter().filter(|name| *name != DEFAULT_SCHEMA && !is_system_schema(name));
        let dropped = Some(DEFAULT_SCHEMA).filter(|name| !self.has_schema(name));
        let relations = self.relations.range(RelationId(FIRST_USER_ID)..).map(|(_, relation)| relation);
        (schemas.cloned().map(CatalogChange::CreateSchema))
            .chain(dropped.map(|name| CatalogChange::DropSchema(name.to_owned())))
            .chain(relations.cloned().map(CatalogChange::Create))
            .chain(self.access.creations().into_iter().map(CatalogChange::Access))
            .chain(self.comments().map(|(subject, text)| CatalogChange::Comment(subject.clone(), Some(text.clone()))))
            .collect()
    }

    /// Grows with every change while the server runs.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// In order of creation.
    pub fn relations(&self) -> impl Iterator<Item = &Arc<Relation>> {
        self.relations.values()
    }

    /// What `COMMENT ON` has said of relations, their columns and schemas.
    pub fn comments(&self) -> impl Iterator<Item = (&Commented, &String)> {
        self.comments.iter()
    }

    pub(super) fn comment(&self, subject: &Commented) -> Option<&String> {
        self.comments.get(subject)
    }

    /// In the order of their names.
    pub(super) fn schemas(&self) -> impl Iterator<Item = &String> {
        self.schemas.iter()
    }

    pub(super) fn has_schema(&self, schema: &str) -> bool {
        self.schemas.contains(schema)
    }

    pub(super) fn find(&self, name: &Name) -> Option<&Arc<Relation>> {
        self.get(*self.names.get(name)?)
    }

    pub(super) fn dashboard(&self, name: &Name) -> Option<&Arc<Relation>> {
        self.get(*self.dashboards.get(name)?)
    }

    /// The overloads of a function or procedure.
    pub(super) fn routines(&self, name: &Name) -> impl Iterator<Item = &Arc<Relation>> + use<'_> {
        let overloads = (name.clone(), RelationId(0))..=(name.clone(), RelationId(u64::MAX));
        self.routines.range(overloads).map(|(_, id)| &self.relations[id])
    }

    pub(crate) fn get(&self, id: RelationId) -> Option<&Arc<Relation>> {
        self.relations.get(&id)
    }

    /// A relation that existed when the statement was planned.
    pub(super) fn require(&self, id: RelationId) -> SqlResult<&Arc<Relation>> {
        self.get(id).ok_or_else(concurrently_dropped)
    }

    /// The relations that need this one directly, its indexes included.
    pub(super) fn dependants(&self, id: RelationId) -> impl Iterator<Item = &Arc<Relation>> {
        self.edges.range((id, RelationId(0))..=(id, RelationId(u64::MAX))).map(|edge| &self.relations[&edge.1])
    }

    /// The relations themselves, and all that they are built on.
    pub(super) fn upstream(&self, roots: &[RelationId]) -> BTreeSet<RelationId> {
        closure(roots, |id| self.get(id).map(|relation| needs(relation)).unwrap_or_default())
    }

    /// The relations themselves, and all that is built on them.
    pub(super) fn downstream(&self, roots: &[RelationId]) -> BTreeSet<RelationId> {
        closure(roots, |id| self.dependants(id).map(|dependant| dependant.id).collect())
    }

    /// The relation's keys and indexes, its primary key first, and whether each is unique.
    pub(super) fn keys(&self, relation: &Relation) -> Vec<(Key, bool)> {
        let mut keys = Vec::new();
        if let Kind::Table(table) = &relation.kind {
            keys.extend(table.primary_key.iter().chain(&table.unique).map(|key| (key.clone(), true)));
        } else if let Kind::Source(source) = &relation.kind {
            keys.extend(source.primary_key.iter().map(|key| (key.clone(), true)));
        }
        for dependant in self.dependants(relation.id) {
            if let Kind::Index(index) = &dependant.kind {
                keys.push((Key { name: dependant.name.name.clone(), columns: index.columns.clone() }, index.unique));
            }
        }
        keys
    }

    /// The columns of those that are unique.
    pub(super) fn unique_keys(&self, relation: &Relation) -> Vec<Vec<usize>> {
        self.keys(relation).into_iter().filter(|(_, unique)| *unique).map(|(key, _)| key.columns).collect()
    }

    pub(super) fn apply(&mut self, change: &CatalogChange) {
        self.version += 1;
        match change {
            CatalogChange::CreateSchema(name) => drop(self.schemas.insert(name.clone())),
            CatalogChange::DropSchema(name) => {
                self.schemas.remove(name);
                self.comments.remove(&Commented::Schema(name.clone()));
            }
            CatalogChange::Access(change) => self.access.apply(change),
            CatalogChange::RenameSchema(old, new) => {
                self.access.transfer(&Object::Schema(old.clone()), &Object::Schema(new.clone()));
                self.schemas = self.schemas.without(old).update(new.clone());
                let comment = self.comments.remove(&Commented::Schema(old.clone()));
                self.comments.extend(comment.map(|text| (Commented::Schema(new.clone()), text)));
            }
            CatalogChange::Comment(subject, Some(text)) => drop(self.comments.insert(subject.clone(), text.clone())),
            CatalogChange::Comment(subject, None) => drop(self.comments.remove(subject)),
            CatalogChange::Create(relation) | CatalogChange::Alter(relation) | CatalogChange::Replace(relation) => {
                if let (CatalogChange::Replace(_), Some(old)) = (change, self.get(relation.id)) {
                    let kept = old.columns.iter().zip(&relation.columns).take_while(|(old, new)| old.name == new.name);
                    self.remove_comments(relation.id, Some(kept.count()));
                }
                self.remove(relation.id);
                self.edges.extend(needs(relation).into_iter().map(|needed| (needed, relation.id)));
                match relation.kind {
                    Kind::Routine(_) => drop(self.routines.insert((relation.name.clone(), relation.id))),
                    Kind::Dashboard(_) => drop(self.dashboards.insert(relation.name.clone(), relation.id)),
                    _ => drop(self.names.insert(relation.name.clone(), relation.id)),
                }
                self.relations.insert(relation.id, relation.clone());
            }
            CatalogChange::Drop(id) => {
                self.remove(*id);
                self.remove_comments(*id, None);
            }
        }
    }

    /// Those on the columns from `first`, or with none also that on the relation.
    fn remove_comments(&mut self, id: RelationId, first: Option<usize>) {
        let range = Commented::Relation(id, first)..=Commented::Relation(id, Some(usize::MAX));
        for subject in self.comments.range(range).map(|(subject, _)| subject.clone()).collect::<Vec<_>>() {
            self.comments.remove(&subject);
        }
    }

    fn remove(&mut self, id: RelationId) {
        if let Some(relation) = self.relations.remove(&id) {
            match relation.kind {
                Kind::Routine(_) => drop(self.routines.remove(&(relation.name.clone(), id))),
                Kind::Dashboard(_) => drop(self.dashboards.remove(&relation.name)),
                _ => drop(self.names.remove(&relation.name)),
            }
            for needed in needs(&relation) {
                self.edges.remove(&(needed, id));
            }
        }
    }
}

fn closure(roots: &[RelationId], neighbours: impl Fn(RelationId) -> Vec<RelationId>) -> BTreeSet<RelationId> {
    let (mut found, mut unvisited) = (BTreeSet::new(), roots.to_vec());
    while let Some(id) = unvisited.pop() {
        if found.insert(id) {
            unvisited.extend(neighbours(id));
        }
    }
    found
}

/// The relations that a definition cannot do without.
pub(super) fn needs(definition: &Definition) -> Vec<RelationId> {
    let mut needed = definition.dependencies.clone();
    if let Kind::Index(index) = &definition.kind {
        needed.push(index.on);
    }
    needed
}

/// The plan that is kept running for a materialized view, a sink or a trigger on a view.
pub(super) fn maintained_plan(definition: &Definition) -> Option<&Plan> {
    match &definition.kind {
        Kind::MaterializedView(view) => Some(&view.plan),
        Kind::Sink(sink) => Some(&sink.plan),
        Kind::Trigger(trigger) if !trigger.follows_log => Some(&trigger.plan),
        _ => None,
    }
}

/// The types of a relation's rows. Those of a view with `EMIT` end in the pane, which is not among its columns.
pub(super) fn column_types(definition: &Definition) -> Vec<SqlType> {
    match maintained_plan(definition) {
        Some(plan) => plan.result().types.clone(),
        None => definition.columns.iter().map(|column| column.ty.clone()).collect(),
    }
}

/// As in `materialized view totals`.
pub(super) fn describe(definition: &Definition) -> String {
    let signature = definition.routine().map(|routine| format!("({})", routine.signature())).unwrap_or_default();
    format!("{} {}{signature}", definition.kind.object_type(), definition.name)
}

pub(super) fn concurrently_dropped() -> SqlError {
    SqlError::new(SqlState::UndefinedTable, "a relation that the statement uses has been dropped")
}

/// A statement on its own is planned again after this error.
pub fn concurrently_altered(relation: &Definition) -> SqlError {
    SqlError::new(SqlState::SerializationFailure, CONCURRENTLY_ALTERED)
        .detail(format!("Another statement has changed {}.", describe(relation)))
        .hint("Run the transaction again.")
}

pub fn is_concurrently_altered(error: &SqlError) -> bool {
    error.state == SqlState::SerializationFailure && error.message == CONCURRENTLY_ALTERED
}

pub(super) fn is_system_schema(name: &str) -> bool {
    SYSTEM_SCHEMAS.contains(&name)
}
