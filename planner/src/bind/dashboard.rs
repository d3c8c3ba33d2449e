//! `CREATE DASHBOARD`, and the statements of widgets.

use std::sync::Arc;

use millrace_incremental::plan::{Ranking, RelationId};
use millrace_scalar::row::Order;
use millrace_scalar::{Column, SqlError, SqlResult, SqlState};
use sqlparser::ast::{self, Ident};

use super::procedure::target_of;
use super::query::sort_key;
use super::scope::dotted;
use super::{Binder, Located, error};
use crate::catalog::{Definition, Kind, Name, ObjectType, Reference, Relation};
use crate::dashboard::{Dashboard, LivePlan, Retained};
use crate::logical::Rel;
use crate::optimize::Purpose;
use crate::statement::{Create, Insert, Modify, Statement};
use crate::syntax::ast::Ast;
use crate::syntax::dashboard::CreateDashboard;
use crate::syntax::{Parsed, position};

const PURPOSE: &str = "live query";

/// Keeps a query to its first rows.
#[derive(Clone, Copy)]
pub struct Cap {
    pub rows: u64,
    /// For a query without an order, the column of its rows' times.
    pub newest_by: Option<usize>,
}

fn query_of(parsed: &Parsed) -> Option<&ast::Query> {
    if let Ast::Query(query) = parsed.ast() { Some(query) } else { None }
}

impl Binder<'_> {
    pub(super) fn create_dashboard(&self, create: &CreateDashboard, sql: &str) -> SqlResult<Statement> {
        let name = self.new_name(&create.name).located(|| position(&create.name[0]))?;
        let replaces = self.context.catalog.dashboard(&name).map(|existing| existing.id);
        if replaces.is_some() && !create.or_replace {
            let message = format!("dashboard \"{}\" already exists", name.name);
            let notice = Some(format!("{message}, skipping"));
            return match create.if_not_exists {
                true => Ok(Statement::Done { tag: "CREATE DASHBOARD".to_owned(), notice }),
                false => Err(error(SqlState::DuplicateObject, message).at(position(&create.name[0]))),
            };
        }
        let layout = create.layout.clone();
        let bodies = layout.widgets.iter().zip(&create.places).map(|(widget, place)| {
            layout.bind(widget, self.context).map_err(|error| place.locate(error).context(widget.describe()))
        });
        let dashboard = Dashboard { bodies: bodies.collect::<SqlResult<_>>()?, layout };
        let definition = Definition {
            name,
            columns: Vec::new(),
            dependencies: dashboard.dependencies(),
            kind: Kind::Dashboard(dashboard),
            sql: sql.to_owned(),
            creator: self.context.role,
        };
        Ok(Statement::Create(Create { definition, replaces, allows_loss: false, rows: None }))
    }

    /// What a name means after the word for a type of object. Dashboards have names apart from relations.
    pub(super) fn find_object(&self, object_type: ObjectType, path: &[Ident]) -> SqlResult<Option<Arc<Relation>>> {
        if object_type != ObjectType::Dashboard {
            return self.find_relation(path);
        }
        let (schema, name) = self.split_path(path)?;
        let find = |schema: &str| self.context.catalog.dashboard(&Name::new(schema, name));
        Ok(schema.map_or_else(|| self.search_path().find_map(find), find))
    }

    pub(super) fn object(&self, object_type: ObjectType, path: &[Ident]) -> SqlResult<Arc<Relation>> {
        if object_type != ObjectType::Dashboard {
            return self.relation(path);
        }
        let missing = || error(SqlState::UndefinedObject, format!("dashboard \"{}\" does not exist", dotted(path)));
        self.find_object(object_type, path).and_then(|found| found.ok_or_else(missing)).located(|| position(&path[0]))
    }

    /// A query's columns, what the statement reads, and all that it names.
    pub fn describe_widget(mut self, parsed: &Parsed) -> SqlResult<(Vec<Column>, Vec<RelationId>, Vec<Reference>)> {
        let columns = match query_of(parsed) {
            Some(query) => {
                self.maintained_for = Some(PURPOSE);
                self.query(query)?.columns()
            }
            None => self.statement(parsed.ast(), parsed.text()).map(|_| Vec::new())?,
        };
        let reads = self.dependencies();
        target_of(parsed).map(|target| self.referenced_relation(target)).transpose()?;
        Ok((columns, reads, self.references))
    }

    /// Also gives the limit that the query itself has.
    pub fn live_query(
        mut self,
        names: Arc<Relation>,
        parsed: &Parsed,
        cap: Option<Cap>,
    ) -> SqlResult<(LivePlan, Option<u64>)> {
        (self.view, self.maintained_for) = (Some(names), Some(PURPOSE));
        let bound = self.query(query_of(parsed).ok_or_else(|| SqlError::internal("a widget holds no query"))?)?;
        let own_limit = match &bound.rel {
            Rel::TopN { top, .. } if top.partition.is_empty() && top.ranking == Ranking::RowNumber => top.limit,
            _ => None,
        };
        let (columns, mut keys) = (bound.columns(), self.requested_order(&bound));
        let mut query = self.finish(bound)?;
        if let Some(Cap { rows, newest_by }) = cap {
            let newest_first = Order { descending: true, nulls_first: false };
            keys.extend(newest_by.map(|column| sort_key(query.columns[column], newest_first)));
            query.rel = query.rel.limit(keys.clone(), 0, Some(rows), false);
        }
        let order = super::statement::output_order(&mut query, keys);
        let plan = self.plan(query, Purpose::Maintained)?;
        let only_grows = plan.result().facts.append_only;
        Ok((LivePlan { plan, columns, order, retained: Retained::All, only_grows }, own_limit))
    }

    pub fn form(mut self, names: Arc<Relation>, parsed: &Parsed) -> SqlResult<Statement> {
        self.view = Some(names);
        let mut statement = self.statement(parsed.ast(), parsed.text())?;
        if let Statement::Insert(Insert { table, .. })
        | Statement::Update(Modify { table, .. })
        | Statement::Delete(Modify { table, .. }) = &mut statement
        {
            *table = self.context.catalog.get(table.id).unwrap_or_else(|| table.clone());
        }
        Ok(statement)
    }
}
