//! `CREATE` of every kind of relation.

use millrace_incremental::plan::{Plan, RelationId};
use millrace_scalar::{Column, SqlResult, SqlState};
use sqlparser::ast::{self, Ident};

use super::insert::column_position;
use super::query::Bound;
use super::relation::wrong_type;
use super::settings::Settings;
use super::table::{check_columns, declared_columns, free_name};
use super::types::check_comparable;
use super::{Binder, Located, Parameters, error, unsupported};
use crate::catalog::{Definition, Index, Kind, MaterializedView, Name, ObjectType, Relation, Sink, View};
use crate::optimize::Purpose;
use crate::statement::{Create, Statement, UndeclaredSource};
use crate::syntax::ast::{self as syntax, Elements, Input, Object};
use crate::syntax::{position, syntax_error};

fn object_type(object: &Object) -> ObjectType {
    match object {
        Object::Table(_) | Object::TableAs { .. } => ObjectType::Table,
        Object::Source(_) => ObjectType::Source,
        Object::View { .. } => ObjectType::View,
        Object::MaterializedView { .. } => ObjectType::MaterializedView,
        Object::Sink(_) => ObjectType::Sink,
        Object::Index { .. } => ObjectType::Index,
    }
}

impl Binder<'_> {
    pub(super) fn create(&mut self, create: &syntax::Create, sql: &str) -> SqlResult<Statement> {
        let name = match &create.object {
            Object::Index { on, columns, .. } => self.index_name(create.name.first(), on, columns)?,
            _ => self.new_name(&create.name).located(|| position(&create.name[0]))?,
        };
        let existing = self.context.catalog.find(&name);
        if existing.is_some()
            && !matches!(
                create.object,
                Object::View { or_replace: true, .. } | Object::MaterializedView { or_replace: true, .. }
            )
        {
            let message = format!("relation \"{}\" already exists", name.name);
            let tag = format!("CREATE {}", object_type(&create.object)).to_uppercase();
            return match create.if_not_exists {
                true => Ok(Statement::Done { tag, notice: Some(format!("{message}, skipping")) }),
                false => Err(error(SqlState::DuplicateTable, message)),
            };
        }
        if let Object::Source(Elements { columns, constraints, .. }) = &create.object
            && columns.iter().all(|column| column.generated.is_some())
        {
            let (options, has_key) = (Settings::new(&create.options)?.rest()?, !constraints.is_empty());
            return Ok(Statement::InferSource(UndeclaredSource { options, sql: sql.to_owned(), has_key }));
        }
        let mut rows = None;
        let (columns, kind) = match &create.object {
            Object::TableAs { columns, query, with_data } => {
                let (columns, bound) = self.named_query(query, columns)?;
                let table = self.table(&name.name, &columns, &Elements::default(), Settings::new(&create.options)?)?;
                rows = with_data
                    .then(|| self.finish(bound).and_then(|query| self.plan(query, Purpose::OneOff)))
                    .transpose()?;
                (columns, Kind::Table(table))
            }
            object => {
                // A definition outlives the values of any parameters.
                let parameters = std::mem::replace(&mut self.parameters, Parameters::Values(&[]));
                let defined = self.define(&name.name, object, Settings::new(&create.options)?);
                self.parameters = parameters;
                defined?
            }
        };
        let dependencies =
            if matches!(create.object, Object::TableAs { .. }) { Vec::new() } else { self.dependencies() };
        let definition =
            Definition { name, columns, kind, dependencies, sql: sql.to_owned(), creator: self.context.role };
        if let Some(existing) = &existing {
            self.check_replacement(existing, &definition)?;
        }
        let allows_loss = Settings::new(&create.options)?.flag("allow_loss")?.unwrap_or(false);
        Ok(Statement::Create(Create { definition, replaces: existing.map(|view| view.id), allows_loss, rows }))
    }

    pub(super) fn dependencies(&self) -> Vec<RelationId> {
        let mut ids: Vec<_> = self.references.iter().map(|reference| reference.relation).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    fn define(&mut self, name: &str, object: &Object, mut settings: Settings) -> SqlResult<(Vec<Column>, Kind)> {
        match object {
            Object::Table(elements) => {
                let columns = declared_columns(elements)?;
                self.table(name, &columns, elements, settings).map(|table| (columns, Kind::Table(table)))
            }
            Object::Source(elements) => {
                let columns = declared_columns(elements)?;
                self.source(name, &columns, elements, settings).map(|source| (columns, Kind::Source(source)))
            }
            Object::View { columns, query, text, .. } => {
                settings.finish()?;
                let (columns, _) = self.named_query(query, columns)?;
                let view = View {
                    query: text.clone(),
                    references: self.references.clone(),
                    time_zone: self.env.zone.to_string(),
                };
                Ok((columns, Kind::View(view)))
            }
            Object::MaterializedView { columns, query, emit, .. } => {
                let fail_on_error = settings.choice("on_error", &[("warn", false), ("fail", true)])?.unwrap_or(false);
                let history = super::changelog::history_limits(&mut settings)?;
                settings.take("allow_loss");
                self.builder.state_ttl = settings.duration("state_ttl")?;
                settings.finish()?;
                self.maintained_for = Some("view");
                self.emit(emit.as_ref())?;
                let (columns, bound) = self.named_query(query, columns)?;
                let plan = self.finish(bound).and_then(|query| self.plan(query, Purpose::Maintained))?;
                let references = self.references.clone();
                Ok((columns, Kind::MaterializedView(MaterializedView { plan, references, fail_on_error, history })))
            }
            Object::Sink(input) => {
                self.builder.state_ttl = settings.duration("state_ttl")?;
                let (columns, plan) = self.maintained(input, "sink")?;
                check_columns(&columns)?;
                let sink = Sink::new(plan, &columns, settings.rest()?, self.context.catalog)?;
                Ok((columns, Kind::Sink(Sink { references: self.references.clone(), ..sink })))
            }
            Object::Index { on, columns, unique } => {
                settings.finish()?;
                self.index(on, columns, *unique).map(|index| (Vec::new(), Kind::Index(index)))
            }
            Object::TableAs { .. } => unreachable!("it may use parameters, and is bound with them"),
        }
    }

    /// The columns and the plan of what a sink or a subscription follows.
    pub(super) fn maintained(&mut self, input: &Input, purpose: &'static str) -> SqlResult<(Vec<Column>, Plan)> {
        self.maintained_for = Some(purpose);
        let bound = match input {
            Input::Relation(path) => self.read_named(path)?.0,
            Input::Query(query, emit) => self.emit(emit.as_ref()).and_then(|()| self.query(query))?,
        };
        let columns = bound.columns();
        self.finish(bound).and_then(|query| self.plan(query, Purpose::Maintained)).map(|plan| (columns, plan))
    }

    /// A query whose first columns take `names`.
    fn named_query(&mut self, query: &ast::Query, names: &[Ident]) -> SqlResult<(Vec<Column>, Bound)> {
        let bound = self.query(query)?;
        let mut columns = bound.columns();
        if let Some(extra) = names.get(columns.len()) {
            return Err(syntax_error("too many column names were specified").at(position(extra)));
        }
        columns.iter_mut().zip(names).for_each(|(column, name)| column.name.clone_from(&name.value));
        check_columns(&columns).map(|()| (columns, bound))
    }

    /// An index is in the schema of its relation.
    fn index_name(&self, written: Option<&Ident>, on: &[Ident], columns: &[Ident]) -> SqlResult<Name> {
        let Name { schema, name } = &self.relation(on)?.name;
        let parts: Vec<_> =
            [&**name].into_iter().chain(columns.iter().map(|column| &*column.value)).chain(["idx"]).collect();
        let chosen =
            || free_name(&parts.join("_"), |name| self.context.catalog.find(&Name::new(schema, name)).is_some());
        Ok(Name::new(schema, written.map_or_else(chosen, |name| name.value.clone())))
    }

    fn index(&mut self, on: &[Ident], names: &[Ident], unique: bool) -> SqlResult<Index> {
        let (relation, _) = self.referenced_relation(on)?;
        match relation.kind {
            Kind::MaterializedView(_) if unique => {
                return Err(unsupported("a unique index on a materialized view").detail("A view cannot refuse a row."));
            }
            Kind::Table(_) | Kind::MaterializedView(_) => {}
            _ => return Err(wrong_type(&relation, "table or materialized view").at(position(&on[0]))),
        }
        let mut columns = Vec::new();
        for name in names {
            let column = column_position(&relation.columns, name, &relation.name.name)?;
            check_comparable(&relation.columns[column].ty, "ordering").located(|| position(name))?;
            if !columns.contains(&column) {
                columns.push(column);
            }
        }
        Ok(Index { on: relation.id, columns, unique })
    }

    fn check_replacement(&self, old: &Relation, new: &Definition) -> SqlResult<()> {
        if old.kind.object_type() != new.kind.object_type() {
            return Err(wrong_type(old, &new.kind.object_type().to_string()));
        } else if matches!(old.kind, Kind::View(_)) && !new.columns.starts_with(&old.columns) {
            return Err(error(
                SqlState::InvalidTableDefinition,
                "cannot drop, rename or change the type of a view's columns",
            )
            .hint("Add columns at the end, or drop the view first."));
        }
        let (mut pending, mut seen) = (new.dependencies.clone(), std::collections::HashSet::new());
        while let Some(id) = pending.pop() {
            if id == old.id {
                return Err(error(
                    SqlState::InvalidObjectDefinition,
                    format!("view \"{}\" would depend on itself", old.name),
                ));
            } else if seen.insert(id) {
                pending.extend(self.context.catalog.get(id).iter().flat_map(|relation| &relation.dependencies));
            }
        }
        Ok(())
    }
}
