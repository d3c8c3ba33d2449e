//! Whole statements.

use millrace_incremental::plan::{Plan, SortKey};
use millrace_scalar::{CastContext, Column, Datum, Expr, SqlResult, SqlState, SqlType, evaluate_constant, resolve};
use sqlparser::ast::{self, Ident};

use super::modify::check_updatable;
use super::naming::start;
use super::query::{Bound, sort_key};
use super::relation::wrong_type;
use super::scope::{Clause, dotted};
use super::{Binder, Located, Parameters, error, unsupported};
use crate::Parameter;
use crate::catalog::{Kind, MaterializedView, ObjectType, Relation, Sink};
use crate::explain::{RelationNames, explain};
use crate::logical;
use crate::optimize::{Purpose, optimize};
use crate::statement::{Create, Insert, Modify, Query, Statement, Subscribe, SubscribeTarget};
use crate::syntax::ast::{Ast, Path};
use crate::syntax::{position, syntax_error};

pub(super) fn check_type(relation: &Relation, wanted: ObjectType) -> SqlResult<()> {
    let found = relation.kind.object_type();
    if found == wanted {
        return Ok(());
    }
    Err(wrong_type(relation, &wanted.to_string()).detail(format!("Its kind is {found}.")))
}

/// The keys by their positions in the result, to which it adds those that are missing.
pub(super) fn output_order(query: &mut logical::Query, keys: Vec<SortKey>) -> Vec<SortKey> {
    let place = |key: SortKey| {
        let index = query.columns.iter().position(|&column| column == key.column).unwrap_or_else(|| {
            query.columns.push(key.column);
            query.columns.len() - 1
        });
        sort_key(index, key.order)
    };
    keys.into_iter().map(place).collect()
}

impl Binder<'_> {
    /// `sql` is the statement's text.
    pub fn statement(&mut self, ast: &Ast, sql: &str) -> SqlResult<Statement> {
        let statement = self.bind_statement(ast, sql)?;
        self.authorize(ast, &statement).map(|()| statement)
    }

    fn bind_statement(&mut self, ast: &Ast, sql: &str) -> SqlResult<Statement> {
        match ast {
            Ast::Query(query) => self.query(query).and_then(|bound| self.query_statement(bound)),
            Ast::Insert(insert) => self.insert(insert).map(Statement::Insert),
            Ast::Modify(modify) => self.modify(modify),
            Ast::Truncate { tables, restart_identity } => {
                let table = |path: &Path| {
                    let table = self.writable_table(path, "truncate")?;
                    check_updatable(&table, "truncate").map(|()| table.id)
                };
                let mut tables = tables.iter().map(table).collect::<SqlResult<Vec<_>>>()?;
                tables.sort_unstable();
                tables.dedup();
                Ok(Statement::Truncate { tables, restart_identity: *restart_identity })
            }
            Ast::CopyFrom { table, columns, options } => self.copy_from(table, columns, options),
            Ast::CopyTable { table, columns, options } => self.copy_table(table, columns, options),
            Ast::CopyTo { statement, options } => self.copy_to(statement, options),
            Ast::Subscribe(subscribe) => self.subscribe(subscribe).map(Statement::Subscribe),
            Ast::QueryAsOf(query, epoch) => self.query_as_of(query, epoch),
            Ast::Explain(inner) => self.statement(inner, sql).and_then(|statement| self.explain(&statement)),
            Ast::Create(create) => self.create(create, sql),
            Ast::Alter(alter) => self.alter(alter),
            Ast::Drop { object_type, names, if_exists, cascade } => {
                self.drop(*object_type, names, *if_exists, *cascade)
            }
            Ast::ShowCreate(object_type, path) => self.show_create(*object_type, path),
            Ast::Routine(routine) => self.routine_statement(routine, sql),
            Ast::Refresh(path) => {
                check_type(&*self.relation(path)?, ObjectType::MaterializedView)?;
                Ok(Statement::Done { tag: "REFRESH MATERIALIZED VIEW".to_owned(), notice: None })
            }
            Ast::WaitFor(path) => self.relation(path).map(|relation| Statement::WaitFor(relation.id)),
            Ast::SetClock(time) => self.set_clock(time),
            Ast::AdvanceWatermark { table, time } => self.advance_watermark(table, time),
            &Ast::SetPaused { object_type, ref name, if_exists, paused } => {
                if let Some(skipped) = self.skip_missing(object_type, name, if_exists)? {
                    return Ok(skipped);
                }
                let relation = self.relation(name)?;
                check_type(&relation, object_type)?;
                Ok(Statement::SetPaused { object_type, relation: relation.id, paused })
            }
            Ast::Access(written) => self.access_statement(written),
            Ast::Procedure(statement) => self.procedure_statement(statement, sql),
            Ast::Dashboard(create) => self.create_dashboard(create, sql),
            Ast::Ready(statement) => Ok((**statement).clone()),
        }
    }

    /// A statement has one plan. While it is only described, that plan is empty.
    pub(super) fn plan(&mut self, query: logical::Query, purpose: Purpose) -> SqlResult<Plan> {
        if self.describing() {
            return Ok(self.constant_plan(Vec::new(), Vec::new()));
        }
        if matches!(self.parameters, Parameters::Open(_)) {
            return self.open_plan(query);
        }
        optimize(std::mem::take(&mut self.builder), query, purpose, &self.env)
    }

    pub(super) fn query_statement(&mut self, bound: Bound) -> SqlResult<Statement> {
        if self.describing() {
            let origin = |output: &Expr| self.origins.get(&output.as_column()?).copied();
            self.result_origins = bound.outputs.iter().map(origin).collect();
        }
        let (columns, keys) = (bound.columns(), self.requested_order(&bound));
        let mut query = self.finish(bound)?;
        let order = output_order(&mut query, keys);
        let plan = self.plan(query, Purpose::OneOff)?;
        Ok(Statement::Query(Query { plan, order, columns, as_of: self.as_of, dependencies: self.dependencies() }))
    }

    fn explain(&self, statement: &Statement) -> SqlResult<Statement> {
        let (plan, purpose) = match statement {
            // A query is shown with the state that it would keep as a view.
            Statement::Query(Query { plan, .. }) => (plan, Purpose::Maintained),
            Statement::Insert(Insert { plan, .. })
            | Statement::Update(Modify { plan, .. })
            | Statement::Delete(Modify { plan, .. })
            | Statement::Create(Create { rows: Some(plan), .. }) => (plan, Purpose::OneOff),
            Statement::Subscribe(Subscribe { target: SubscribeTarget::Plan { plan, .. }, .. }) => {
                (plan, Purpose::Maintained)
            }
            Statement::Create(create)
                if let Kind::MaterializedView(MaterializedView { plan, .. }) | Kind::Sink(Sink { plan, .. }) =
                    &create.definition.kind =>
            {
                (plan, Purpose::Maintained)
            }
            _ => return Err(unsupported("EXPLAIN of a statement that has no plan")),
        };
        Ok(Statement::Explain(explain(plan, purpose, &|id| RelationNames::of(self.context.catalog, id))))
    }

    fn drop(&self, object_type: ObjectType, names: &[Path], if_exists: bool, cascade: bool) -> SqlResult<Statement> {
        let (mut relations, mut notices) = (Vec::new(), Vec::new());
        for path in names {
            let missing = format!("{object_type} \"{}\" does not exist", dotted(path));
            match self.find_object(object_type, path)? {
                Some(relation) if relations.contains(&relation.id) => {}
                Some(relation) => {
                    check_type(&relation, object_type).located(|| position(&path[0]))?;
                    relations.push(relation.id);
                }
                None if if_exists => notices.push(format!("{missing}, skipping")),
                None if matches!(object_type, ObjectType::Index | ObjectType::Dashboard) => {
                    return Err(error(SqlState::UndefinedObject, missing));
                }
                None => return Err(error(SqlState::UndefinedTable, missing).at(position(&path[0]))),
            }
        }
        Ok(Statement::Drop { object_type, relations, cascade, notices })
    }

    fn show_create(&self, object_type: ObjectType, path: &[Ident]) -> SqlResult<Statement> {
        let relation = self.object(object_type, path)?;
        check_type(&relation, object_type).located(|| position(&path[0]))?;
        let row = vec![Datum::text(relation.name.to_string()), Datum::text(relation.current_sql(self.context.catalog))];
        let columns = ["name", "create_sql"].map(|name| Column::new(name, SqlType::Text)).to_vec();
        Ok(Statement::Query(Query {
            plan: self.constant_plan(vec![SqlType::Text; 2], vec![row]),
            order: Vec::new(),
            columns,
            as_of: None,
            dependencies: Vec::new(),
        }))
    }

    pub fn execute_arguments(&mut self, arguments: &[ast::Expr], types: &[SqlType]) -> SqlResult<Vec<Parameter>> {
        if arguments.len() != types.len() {
            return Err(syntax_error("wrong number of parameters for prepared statement").detail(format!(
                "Expected {} parameters but got {}.",
                types.len(),
                arguments.len()
            )));
        }
        let evaluate = |((number, argument), ty): ((usize, &ast::Expr), &SqlType)| {
            let value = self.in_level(Vec::new(), Clause::Row("EXECUTE parameters"), |this| this.expr(argument))?;
            if value.ty != SqlType::Unknown && !resolve::can_cast(&value.ty, ty, CastContext::Assignment) {
                let message =
                    format!("parameter ${number} of type {} cannot be coerced to the expected type {ty}", value.ty);
                return Err(error(SqlState::DatatypeMismatch, message)).located(|| start(argument));
            }
            let value = self.cast(value, ty, CastContext::Assignment).located(|| start(argument))?;
            Ok((evaluate_constant(&value, &self.env)?, value.ty))
        };
        (1..).zip(arguments).zip(types).map(evaluate).collect()
    }
}
