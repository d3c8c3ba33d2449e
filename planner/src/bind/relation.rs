//! Relations of the catalog: finding them by name, and reading them.

use std::sync::Arc;

use millrace_incremental::plan::{Op, Plan};
use millrace_scalar::{SqlError, SqlResult, SqlState, Zone};
use sqlparser::ast::Ident;

use super::frontiers::frontiers;
use super::query::Bound;
use super::scope::{Item, dotted};
use super::{Binder, Located, error};
use crate::catalog::{Definition, Kind, Name, Reference, Relation, View};
use crate::logical::{ColumnId, StoredRelation};
use crate::syntax::ast::Ast;
use crate::syntax::{parse, position, syntax_error};

const SYSTEM_SCHEMAS: [&str; 3] = ["millrace", "pg_catalog", "information_schema"];

pub(super) fn wrong_type(relation: &Relation, wanted: &str) -> SqlError {
    let article = if wanted.starts_with('i') { "an" } else { "a" };
    error(SqlState::WrongObjectType, format!("\"{}\" is not {article} {wanted}", relation.name.name))
}

/// The columns that never hold NULL.
fn not_null_columns(relation: &Relation) -> Vec<usize> {
    match &relation.kind {
        Kind::Table(table) => (0..table.rules.len()).filter(|&column| table.rules[column].not_null).collect(),
        Kind::Source(source) => source.not_null.clone(),
        _ => Vec::new(),
    }
}

/// Whether `state_ttl` frees partitions of a top-N that later rows may open again.
fn forgets_keys(plan: &Plan) -> bool {
    plan.nodes.iter().any(|node| match (&node.op, &node.timing.expiry[0]) {
        (Op::TopN(top), Some(expiry)) => !top.partition.contains(&expiry.column),
        _ => false,
    })
}

impl Definition {
    /// The unique keys of a materialized view that other plans may rely on.
    pub fn proven_keys(&self) -> &[Vec<usize>] {
        match &self.kind {
            Kind::MaterializedView(view) if !forgets_keys(&view.plan) => &view.plan.result().facts.unique_keys,
            _ => &[],
        }
    }
}

impl Relation {
    /// The columns that tell a materialized view's rows apart, such as its `GROUP BY`. Its rows are stored by them.
    pub fn own_key(&self) -> Option<Vec<usize>> {
        let Kind::MaterializedView(view) = &self.kind else { return None };
        let is_usable = |key: &&Vec<usize>| !key.is_empty() && key.iter().all(|&column| column < self.columns.len());
        view.plan.result().facts.unique_keys.iter().find(is_usable).cloned()
    }
}

/// The item for a relation whose first columns have these numbers.
pub(super) fn relation_item(relation: &Relation, columns: &[ColumnId]) -> Item {
    let key = if let Kind::Table(table) = &relation.kind { table.primary_key.as_ref() } else { None };
    Item {
        name: Some(relation.name.name.clone()),
        schema: Some(relation.name.schema.clone()),
        columns: relation.columns.iter().map(|column| column.name.clone()).zip(columns.iter().copied()).collect(),
        primary_key: key.and_then(|key| key.columns.iter().map(|&index| columns.get(index).copied()).collect()),
        witness: not_null_columns(relation).first().and_then(|&index| columns.get(index).copied()),
        ..Item::default()
    }
}

impl<'a> Binder<'a> {
    /// The schemas of the search path that exist. The user `millrace` does not get the system schema of that name.
    pub(super) fn search_path(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let context = self.context;
        let own = Some(context.user).filter(|user| !SYSTEM_SCHEMAS.contains(user));
        let schemas =
            context.search_path.iter().filter_map(move |name| if name == "$user" { own } else { Some(name.as_str()) });
        schemas.filter(|schema| context.catalog.has_schema(schema))
    }

    /// The schema, if one is written, and the name.
    pub(super) fn split_path<'p>(&self, path: &'p [Ident]) -> SqlResult<(Option<&'p str>, &'p str)> {
        match path {
            [name] => Ok((None, &name.value)),
            [schema, name] => Ok((Some(&schema.value), &name.value)),
            [database, schema, name] if database.value == self.context.database || self.view.is_some() => {
                Ok((Some(&schema.value), &name.value))
            }
            [_, _, _] => {
                Err(SqlError::unsupported(format!("cross-database references are not implemented: {}", dotted(path))))
            }
            _ => Err(syntax_error(format!("improper qualified name (too many dotted names): {}", dotted(path)))),
        }
    }

    pub(super) fn find_relation(&self, path: &[Ident]) -> SqlResult<Option<Arc<Relation>>> {
        let (schema, name) = self.split_path(path)?;
        let find = |schema: &str| self.context.catalog.find(&Name::new(schema, name));
        Ok(match schema {
            Some(schema) => find(schema),
            None => ["pg_catalog"].into_iter().chain(self.search_path()).find_map(find),
        })
    }

    pub(super) fn relation(&self, path: &[Ident]) -> SqlResult<Arc<Relation>> {
        let missing = || error(SqlState::UndefinedTable, format!("relation \"{}\" does not exist", dotted(path)));
        self.find_relation(path).and_then(|found| found.ok_or_else(missing)).located(|| position(&path[0]))
    }

    /// The full name of something that is being created.
    pub(super) fn new_name(&self, path: &[Ident]) -> SqlResult<Name> {
        let (schema, name) = self.split_path(path)?;
        let schema = schema.or_else(|| self.search_path().next());
        let schema =
            schema.ok_or_else(|| error(SqlState::InvalidSchemaName, "no schema has been selected to create in"))?;
        if SYSTEM_SCHEMAS.contains(&schema) {
            Err(error(SqlState::InsufficientPrivilege, format!("permission denied to create \"{schema}.{name}\""))
                .detail("System schemas cannot be changed."))
        } else if !self.context.catalog.has_schema(schema) {
            Err(error(SqlState::InvalidSchemaName, format!("schema \"{schema}\" does not exist")))
        } else {
            Ok(Name::new(schema, name))
        }
    }

    /// The relation that a name in a query means, and the names of those of its columns that the query sees.
    pub(super) fn referenced_relation(&mut self, path: &[Ident]) -> SqlResult<(Arc<Relation>, Vec<String>)> {
        self.relation_referenced_at(path, position(&path[0]))
    }

    /// For a name that is inside a string, whose parts do not know their `place` in the statement.
    pub(super) fn relation_referenced_at(
        &mut self,
        path: &[Ident],
        place: usize,
    ) -> SqlResult<(Arc<Relation>, Vec<String>)> {
        let written: Vec<_> = path.iter().map(|part| part.value.clone()).collect();
        if let Some(view) = self.view.as_ref().and_then(|expanded| expanded.stored_query()) {
            let reference = view.references.iter().find(|reference| reference.written == written);
            let found = reference
                .and_then(|reference| Some((self.context.catalog.get(reference.relation)?, reference.columns.clone())));
            return found.ok_or_else(|| SqlError::internal(format!("a view has lost relation \"{}\"", dotted(path))));
        }
        let relation = self.relation(path)?;
        let columns: Vec<String> = relation.columns.iter().map(|column| column.name.clone()).collect();
        match self.references.iter_mut().find(|known| known.relation == relation.id && known.written == written) {
            Some(known) => known.places.extend(Some(place).filter(|place| !known.places.contains(place))),
            None => {
                let (name, columns) = (relation.name.clone(), columns.clone());
                self.references.push(Reference { written, relation: relation.id, name, columns, places: vec![place] });
            }
        }
        Ok((relation, columns))
    }

    /// The rows of a `WITH` query or a relation, and the relation if it is one.
    pub(super) fn read_named(&mut self, path: &[Ident]) -> SqlResult<(Bound, Option<Arc<Relation>>)> {
        let mut read = || {
            if let [name] = path
                && let Some(bound) = self.read_cte(&name.value)?
            {
                return Ok((bound, None));
            }
            let (relation, names) = self.referenced_relation(path)?;
            let mut bound = self.read_relation(&relation)?;
            bound.outputs.truncate(names.len());
            bound.names = names;
            Ok((bound, Some(relation)))
        };
        read().located(|| position(&path[0]))
    }

    pub(super) fn read_relation(&mut self, relation: &Arc<Relation>) -> SqlResult<Bound> {
        let name = &relation.name;
        let not_null = not_null_columns(relation);
        let (mut indexes, mut unique_keys) = (Vec::new(), Vec::new());
        let append_only = match &relation.kind {
            Kind::View(view) => return self.read_view(relation, view),
            Kind::Table(table) => {
                indexes.extend(table.primary_key.iter().chain(&table.unique).map(|key| key.columns.clone()));
                // A unique index proves nothing to a plan, which may outlive it.
                // Nor does a key under `retention`: it can come again while views still hold its first row.
                if table.retention.is_none() {
                    let is_filled = |key: &&Vec<usize>| key.iter().all(|column| not_null.contains(column));
                    unique_keys.extend(indexes.iter().filter(is_filled).cloned());
                }
                table.append_only
            }
            Kind::Source(source) => {
                indexes.extend(source.primary_key.iter().map(|key| key.columns.clone()));
                unique_keys.clone_from(&indexes);
                source.is_append_only()
            }
            Kind::MaterializedView(view) => {
                // At a past epoch it may have had another query.
                if self.as_of.is_none() {
                    unique_keys = relation.proven_keys().to_vec();
                }
                indexes.extend(relation.own_key());
                view.plan.result().facts.append_only
            }
            Kind::System => match self.maintained_for {
                Some(purpose) => {
                    return Err(SqlError::unsupported(format!(
                        "cannot maintain a {purpose} over system relation \"{name}\""
                    )));
                }
                None => false,
            },
            Kind::Sink(_) | Kind::Index(_) | Kind::Routine(_) | Kind::Trigger(_) | Kind::Dashboard(_) => {
                return Err(error(
                    SqlState::WrongObjectType,
                    format!("cannot read {} \"{name}\"", relation.kind.object_type()),
                ));
            }
        };
        for index in self.context.catalog.indexes(relation.id) {
            if let Kind::Index(index) = &index.kind {
                indexes.push(index.columns.clone());
            }
        }
        let (names, types) = relation.columns.iter().map(|column| (column.name.clone(), column.ty.clone())).unzip();
        let frontiers = frontiers(relation);
        let query = self.builder.scan(StoredRelation {
            id: relation.id,
            types,
            not_null,
            append_only,
            unique_keys,
            indexes,
            changes: None,
            allows_lateness: self.allows_lateness(&frontiers),
            frontiers,
        });
        Ok(self.bound(query, names))
    }

    fn read_view(&mut self, relation: &Arc<Relation>, view: &View) -> SqlResult<Bound> {
        let key = (relation.id, self.pins_zone);
        if !self.expanded_views.contains_key(&key) {
            let mut bound = self.expand_view(relation, view).map_err(|mut error| {
                // It would point into the view's text, not the statement's.
                error.position = None;
                error
            })?;
            bound.names = relation.columns.iter().map(|column| column.name.clone()).collect();
            let shared = self.share(bound)?;
            self.expanded_views.insert(key, shared);
        }
        self.read_shared(&self.expanded_views[&key].clone())
    }

    /// Binds a view's query where it sees nothing of the statement around it.
    fn expand_view(&mut self, relation: &Arc<Relation>, view: &View) -> SqlResult<Bound> {
        let parsed = parse(&view.query)?;
        let Some(Ast::Query(query)) = parsed.first().map(|parsed| parsed.ast()) else {
            return Err(SqlError::internal(format!("view \"{}\" holds no query", relation.name)));
        };
        let env = self.env.in_zone(Zone::parse(&view.time_zone)?);
        let pins_zone = self.pins_zone || env.zone != self.env.zone;
        let outer = (
            std::mem::take(&mut self.levels),
            std::mem::take(&mut self.ctes),
            std::mem::take(&mut self.reads),
            self.view.replace(relation.clone()),
            std::mem::replace(&mut self.env, env),
            std::mem::replace(&mut self.pins_zone, pins_zone),
        );
        let bound = self.query(query);
        (self.levels, self.ctes, self.reads, self.view, self.env, self.pins_zone) = outer;
        bound
    }
}
