//! A widget's statement with its names fixed, and its plan for the values of the inputs.

use std::sync::Arc;

use millrace_incremental::plan::{Plan, RelationId, SortKey};
use millrace_scalar::{Column, Datum, SqlError, SqlResult, SqlState, SqlType, Zone};
use serde::{Deserialize, Serialize};

use super::{Layout, Widget, WidgetKind, no_such_input};
use crate::access::RoleId;
use crate::bind::{Binder, Cap, Parameters};
use crate::catalog::{Definition, Kind, Name, Relation, View};
use crate::statement::Statement;
use crate::syntax::dashboard::{WidgetStatement, parse_widget};
use crate::{Context, Parameter};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Body {
    pub statement: View,
    /// What each `:name` stands for, in the order in which they first appear: an input, or else a form's field.
    pub parameters: Vec<Column>,
    /// What it names other than as the table to write to.
    pub reads: Vec<RelationId>,
}

/// A maintained query whose result is bounded.
#[derive(Clone, Debug)]
pub struct LivePlan {
    /// Gives the visible columns, then any that only `order` needs.
    pub plan: Plan,
    pub columns: Vec<Column>,
    pub order: Vec<SortKey>,
    pub retained: Retained,
    /// Whether rows leave only to make room for others.
    pub only_grows: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retained {
    /// The plan gives at most one row more than is shown.
    All,
    /// The plan only adds rows, in no order, and its reader keeps the last ones.
    Newest,
}

impl Layout {
    /// Checks a widget against the catalog, and against the privileges of the context's role unless it is a form.
    pub fn bind(&self, widget: &Widget, context: &Context) -> SqlResult<Option<Body>> {
        widget.default_value(context.env)?;
        if let Some(name) = widget.options.get("sets").filter(|name| self.input(name).is_none()) {
            return Err(no_such_input(name));
        }
        let Some(sql) = &widget.sql else { return Ok(None) };
        let written = parse_widget(sql, widget.kind)?;
        let declared = written.parameters.iter().map(|(name, position)| match self.input(name) {
            Some(Widget { ty: Some(ty), .. }) => Ok(ty.clone()),
            _ if widget.kind == WidgetKind::Form => Ok(SqlType::Unknown),
            _ => Err(no_such_input(name).at(*position)),
        });
        let (body, columns) = describe(&written, sql, declared.collect::<SqlResult<_>>()?, context)?;
        if widget.kind == WidgetKind::Form {
            return Ok(Some(body));
        }
        context.access.require_reads(context.role, &body.reads, context.catalog)?;
        widget.check_columns(&columns)?;
        let default = |Column { name, ty }: &Column| {
            Ok((self.input(name).map_or(Ok(Datum::Null), |input| input.default_value(context.env))?, ty.clone()))
        };
        let defaults = body.parameters.iter().map(default).collect::<SqlResult<Vec<_>>>()?;
        match body.plan_live(context, &defaults, widget.kind.row_limit()) {
            // Any other error may be due to these values alone.
            Err(error) if defaults.is_empty() || error.state == SqlState::FeatureNotSupported => Err(error),
            _ => Ok(Some(body)),
        }
    }
}

/// Infers the types that are `Unknown`, and gives the result's columns.
fn describe(
    written: &WidgetStatement,
    sql: &str,
    declared: Vec<SqlType>,
    context: &Context,
) -> SqlResult<(Body, Vec<Column>)> {
    let types = match declared.contains(&SqlType::Unknown) {
        true => crate::describe(&written.parsed, context, &declared)?.parameters,
        false => declared,
    };
    let names = written.parameters.iter().map(|(name, _)| name);
    let parameters = names.zip(&types).map(|(name, ty)| Column::new(name, ty.clone())).collect();
    let binder = Binder::new(context, written.parsed.operators(), Parameters::Types(types));
    let (columns, reads, references) = binder.describe_widget(&written.parsed)?;
    let statement = View { query: sql.to_owned(), references, time_zone: context.env.zone.to_string() };
    Ok((Body { statement, parameters, reads }, columns))
}

impl Body {
    /// Plans a query so that at most `limit` rows, and one more, need be kept to show it.
    pub fn plan_live(&self, context: &Context, arguments: &[Parameter], limit: usize) -> SqlResult<LivePlan> {
        self.check_reads(context)?;
        let env = context.env.in_zone(Zone::parse(&self.statement.time_zone)?);
        let (context, parsed) =
            (Context { env: &env, ..*context }, parse_widget(&self.statement.query, WidgetKind::Table)?.parsed);
        let plan = |cap| {
            Binder::new(&context, parsed.operators(), Parameters::Values(arguments)).live_query(
                self.as_view(),
                &parsed,
                cap,
            )
        };
        let (whole, own_limit) = plan(None)?;
        let facts = &whole.plan.result().facts;
        if own_limit.is_some_and(|own| own <= limit as u64) || facts.unique_keys.iter().any(Vec::is_empty) {
            return Ok(whole);
        }
        let is_stream = facts.append_only && whole.order.is_empty();
        let newest_by = facts.frontiers.first().map(|frontier| frontier.column).filter(|_| is_stream);
        if is_stream && newest_by.is_none() {
            return Ok(LivePlan { retained: Retained::Newest, ..whole });
        }
        let (capped, _) = plan(Some(Cap { rows: limit as u64 + 1, newest_by }))?;
        Ok(LivePlan { only_grows: whole.only_grows, ..capped })
    }

    /// Plans a form's statement, with the privileges of the context's role.
    pub fn plan_form(&self, context: &Context, arguments: &[Parameter]) -> SqlResult<Statement> {
        self.check_reads(context)?;
        let parsed = parse_widget(&self.statement.query, WidgetKind::Form)?.parsed;
        Binder::new(context, parsed.operators(), Parameters::Values(arguments)).form(self.as_view(), &parsed)
    }

    fn check_reads(&self, context: &Context) -> SqlResult<()> {
        if let Some(lost) = self.statement.references.iter().find(|it| context.catalog.get(it.relation).is_none()) {
            return Err(SqlError::new(SqlState::UndefinedTable, format!("\"{}\" has been dropped", lost.name)));
        }
        context.access.require_reads(context.role, &self.reads, context.catalog)
    }

    /// The binder reads names as they were fixed only while it expands a view.
    fn as_view(&self) -> Arc<Relation> {
        Arc::new(Relation { id: RelationId(0), definition: self.view_definition(String::new()) })
    }

    pub(crate) fn view_definition(&self, sql: String) -> Definition {
        Definition {
            name: Name::new("public", "widget"),
            columns: Vec::new(),
            kind: Kind::View(self.statement.clone()),
            dependencies: self.reads.clone(),
            sql,
            creator: RoleId::NOBODY,
        }
    }
}
