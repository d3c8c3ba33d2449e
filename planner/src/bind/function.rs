//! Calls of users' functions. A body in SQL is inlined, and one in JavaScript travels in the plan.

use std::mem::{replace, take};
use std::sync::Arc;

use millrace_incremental::plan::TableCall;
use millrace_scalar::script::Script;
use millrace_scalar::{
    CastContext, Column, Expr, ExprKind, SqlError, SqlResult, SqlState, SqlType, Volatility, resolve,
};
use sqlparser::ast::TableAlias;

use super::call::Call;
use super::create_function::script;
use super::from::{Input, aliased};
use super::query::{Bound, sort_key};
use super::routine::{Arguments, invalid_definition, routine_of};
use super::scope::{Clause, Item};
use super::special::row_value_error;
use super::steps::{Step, apply, misplaced_set_function, only_where};
use super::window::numbered;
use super::{Binder, error, int_literal, unsupported};
use crate::catalog::Relation;
use crate::limits::{MAX_DEPTH, too_deep};
use crate::logical::{ColumnId, Dependence, Rel};
use crate::routine::{Code, Function, Returns, RoutineParameter};
use crate::syntax::ast::Ast;
use crate::syntax::parse;

/// The clause of the outermost level in a body, whose one item holds the parameters.
pub(super) const BODY: Clause = Clause::Plain("a function's parameters");

fn function_of(relation: &Relation) -> SqlResult<&Function> {
    let signature = || routine_of(relation).signature();
    routine_of(relation).function().ok_or_else(|| {
        error(SqlState::WrongObjectType, format!("{}({}) is a procedure", relation.name, signature()))
            .hint("To call a procedure, use CALL.")
    })
}

fn height(expr: &Expr) -> usize {
    1 + expr.children().into_iter().map(height).max().unwrap_or(0)
}

fn substitute(expr: &mut Expr, columns: &[ColumnId], values: &[Expr]) {
    expr.rewrite(&mut |node| {
        if let Some(index) = columns.iter().position(|&column| node.as_column() == Some(column)) {
            *node = values[index].clone();
        }
    });
}

/// The one value of a query that is only a select list.
fn as_expression(bound: &Bound) -> Option<Expr> {
    let (input, computed) = match &bound.rel {
        Rel::Map { input, columns } => (&**input, &columns[..]),
        rel => (rel, &[][..]),
    };
    let (columns, values): (Vec<_>, Vec<_>) = computed.iter().cloned().unzip();
    matches!(input, Rel::Values { columns, rows } if columns.is_empty() && rows.len() == 1).then(|| {
        let mut value = bound.outputs[0].clone();
        substitute(&mut value, &columns, &values);
        value
    })
}

fn none_is_null(values: &[Expr]) -> Expr {
    Expr::and(values.iter().map(|value| value.clone().null_test().negated()).collect())
}

impl Binder<'_> {
    /// `None` if no user's function has the name. A built-in one that takes the arguments comes first.
    pub(super) fn user_call(&mut self, call: &Call) -> SqlResult<Option<Expr>> {
        let mut overloads = self.overloads(&call.path)?;
        if overloads.is_empty() {
            return Ok(None);
        }
        call.check_no_window()?;
        let arguments = self.routine_arguments(call)?;
        if let Some(value) = self.builtin_call(call, &arguments)? {
            return Ok(Some(value));
        }
        overloads.retain(|relation| !routine_of(relation).takes_table());
        if overloads.is_empty() {
            return Err(super::process::misused(&call.name));
        }
        let (relation, values) = self.resolve_routine(&call.path, &overloads, arguments)?;
        let function = function_of(&relation)?;
        match (&function.returns, &function.code, self.level().clause) {
            (Returns::Value, ..) => self.function_value(&relation, values).map(Some),
            (.., Clause::FromFunction) => Err(unsupported("a set-returning function below the top level of FROM")),
            (_, Code::JavaScript(body), Clause::Select | Clause::GroupBy) if relation.columns.len() == 1 => {
                self.count_relation()?;
                let column = self.builder.new_column(relation.columns[0].ty.clone());
                let call = self.script_call(&relation, body, values)?;
                self.level().steps.push(Step::Expand { columns: vec![column], call });
                Ok(Some(self.builder.read(column)))
            }
            (_, code, Clause::Select | Clause::GroupBy) => Err(match code {
                Code::Sql(_) => unsupported("a set-returning function in SQL outside FROM"),
                Code::JavaScript(_) => row_value_error(),
            }
            .hint(format!("Put {}() in FROM.", call.name))),
            (.., clause) => Err(misplaced_set_function(clause.name())),
        }
    }

    fn builtin_call(&mut self, call: &Call, arguments: &Arguments) -> SqlResult<Option<Expr>> {
        if !resolve::is_function(&call.name) || !arguments.names.is_empty() {
            return Ok(None);
        }
        match self.call(&call.name, arguments.values.clone()) {
            Err(error) if error.state == SqlState::UndefinedFunction => Ok(None),
            Ok(value) if value.volatility() == Volatility::Volatile => {
                self.check_repeatable(&call.name).and(Ok(Some(value)))
            }
            value => value.map(Some),
        }
    }

    /// A call in `FROM`. `None` if no user's function of that name returns rows.
    pub(super) fn user_input(
        &mut self,
        call: &Call,
        with_ordinality: bool,
        alias: Option<&TableAlias>,
    ) -> SqlResult<Option<Input>> {
        let mut overloads = self.overloads(&call.path)?;
        if let Some(input) = self.sequence_input(call, &overloads)? {
            super::refuse(&[(with_ordinality, "WITH ORDINALITY here")])?;
            return aliased(input, alias).map(Some);
        }
        overloads.retain(|relation| !routine_of(relation).takes_table());
        if overloads.iter().all(|relation| function_of(relation).is_ok_and(|it| it.returns == Returns::Value)) {
            return Ok(None);
        }
        let ordinal = self.builder.new_column(SqlType::Int8);
        let ((relation, rows), steps) = self.in_clause(Clause::FromFunction, |this| {
            let arguments = this.routine_arguments(call)?;
            let (relation, values) = this.resolve_routine(&call.path, &overloads, arguments)?;
            let rows = this.function_rows(&relation, values, with_ordinality.then_some(ordinal))?;
            Ok((relation, rows))
        })?;
        let (mut names, order) = (rows.names.clone(), rows.order.clone());
        let mut query = self.finish(rows)?;
        if !steps.is_empty() {
            let lateral = Dependence::Lateral { outer: false, on: Vec::new() };
            query.rel = apply(Rel::default(), steps).dependent(query.rel, lateral, None);
        }
        if let (Returns::Value | Returns::Set, Some(alias)) = (&function_of(&relation)?.returns, alias) {
            names[0].clone_from(&alias.name.value);
        }
        let is_scalar = names.len() == 1 && !with_ordinality;
        let ordinality = with_ordinality.then(|| ("ordinality".to_owned(), ordinal));
        let columns = names.into_iter().zip(query.columns).chain(ordinality).collect();
        let item = Item { name: Some(relation.name.name.clone()), columns, is_scalar, ..Item::default() };
        aliased(Input { rel: query.rel, items: vec![item], order }, alias).map(Some)
    }

    fn function_rows(
        &mut self,
        relation: &Arc<Relation>,
        values: Vec<Expr>,
        ordinal: Option<ColumnId>,
    ) -> SqlResult<Bound> {
        let function = function_of(relation)?;
        let names = relation.columns.iter().map(|column| column.name.clone()).collect();
        match &function.code {
            _ if function.returns == Returns::Value => {
                let rel =
                    Rel::default().map(ordinal.map(|it| (it, int_literal(1, SqlType::Int8))).into_iter().collect());
                Ok(Bound { rel, outputs: vec![self.function_value(relation, values)?], names, order: Vec::new() })
            }
            Code::JavaScript(body) => {
                let columns: Vec<_> =
                    relation.columns.iter().map(|it| self.builder.new_column(it.ty.clone())).collect();
                let outputs = columns.iter().map(|&column| self.builder.read(column)).collect();
                let ordinal = ordinal.unwrap_or_else(|| {
                    let unasked = self.builder.new_column(SqlType::Int8);
                    self.incidental_order.insert(unasked);
                    unasked
                });
                let rel =
                    Rel::default().expand(vec![self.script_call(relation, body, values)?], columns, Some(ordinal));
                Ok(Bound { rel, outputs, names, order: vec![sort_key(ordinal, Default::default())] })
            }
            Code::Sql(_) => {
                let (parameters, bound) = self.bind_body(relation, &values)?;
                let values =
                    values.into_iter().map(|value| self.evaluated_once(value)).collect::<SqlResult<Vec<_>>>()?;
                let mut bound = Bound { names, ..self.with_arguments(bound, &parameters, &values)? };
                if function.strict {
                    bound.rel = bound.rel.filter(none_is_null(&values));
                }
                if let Some(ordinal) = ordinal {
                    bound.rel = numbered(take(&mut bound.rel), bound.order.clone(), ordinal);
                }
                Ok(bound)
            }
        }
    }

    fn function_value(&mut self, relation: &Arc<Relation>, values: Vec<Expr>) -> SqlResult<Expr> {
        let function = function_of(relation)?;
        if let Code::JavaScript(body) = &function.code {
            let (script, args) = self.script_arguments(relation, body, values)?;
            return Ok(Expr { ty: relation.columns[0].ty.clone(), kind: ExprKind::Script { script, args } });
        }
        let (parameters, bound) = self.bind_body(relation, &values)?;
        let Some(mut value) = as_expression(&bound) else {
            return self.body_as_subquery(relation, bound, &parameters, values);
        };
        let values = values.into_iter().map(|value| self.evaluated_once(value)).collect::<SqlResult<Vec<_>>>()?;
        self.fill_in(&mut value, &parameters, &values)?;
        // A strict operator would not do, as the body may turn a NULL into a value.
        if function.strict && !values.is_empty() {
            value = only_where(none_is_null(&values), value);
        }
        self.copy(&value)
    }

    /// The value in the first row of the body's query, or NULL.
    fn body_as_subquery(
        &mut self,
        relation: &Relation,
        bound: Bound,
        parameters: &[ColumnId],
        mut values: Vec<Expr>,
    ) -> SqlResult<Expr> {
        if let Clause::Row(place) = self.level().clause {
            return Err(SqlError::unsupported(format!(
                "cannot call {}(), which runs a query, in {place}",
                relation.name
            )));
        }
        self.count_relation()?;
        // An argument may be a whole grouping key, which would not be recognised inside the subquery.
        for value in values.iter_mut().filter(|value| value.as_column().is_none() && value.as_literal().is_none()) {
            let column = self.builder.new_column(value.ty.clone());
            let expr = replace(value, self.builder.read(column));
            self.level().steps.push(Step::Compute { column, expr });
        }
        let mut bound = self.with_arguments(bound, parameters, &values)?;
        if !self.builder.facts(&bound.rel).at_most_one_row() {
            bound.rel = take(&mut bound.rel).limit(bound.order.clone(), 0, Some(1), false);
        }
        let query = self.finish(bound)?;
        let value = self.builder.read(query.columns[0]);
        let guard = function_of(relation)?.strict.then(|| none_is_null(&values));
        let kind = Dependence::Scalar { columns: query.columns };
        self.level().steps.push(Step::Subquery { rel: Box::new(query.rel), kind, guard: guard.clone() });
        Ok(match guard {
            Some(guard) => only_where(guard, value),
            None => value,
        })
    }

    fn script_arguments(
        &mut self,
        relation: &Relation,
        body: &str,
        values: Vec<Expr>,
    ) -> SqlResult<(Arc<Script>, Vec<Expr>)> {
        let script = script(&relation.name.to_string(), routine_of(relation), &relation.columns, body);
        let convert = |(value, parameter): (Expr, &Column)| self.cast(value, &parameter.ty, CastContext::Implicit);
        let args = values.into_iter().zip(&script.parameters).map(convert).collect::<SqlResult<_>>()?;
        Ok((Arc::new(script), args))
    }

    fn script_call(&mut self, relation: &Relation, body: &str, values: Vec<Expr>) -> SqlResult<TableCall> {
        let (script, args) = self.script_arguments(relation, body, values)?;
        Ok(TableCall { name: script.name.clone(), args, script: Some(script) })
    }

    /// The scope of a body, and the columns that stand for its parameters.
    pub(super) fn parameter_scope(
        &mut self,
        function: &str,
        parameters: &[RoutineParameter],
        types: impl Iterator<Item = SqlType>,
    ) -> (Vec<Item>, Vec<ColumnId>) {
        let ids: Vec<ColumnId> = types.map(|ty| self.builder.new_column(ty)).collect();
        let columns = parameters.iter().map(|parameter| parameter.name.clone()).zip(ids.iter().copied()).collect();
        (vec![Item { name: Some(function.to_owned()), columns, ..Item::default() }], ids)
    }

    /// What `$1`, at index 0, means in a function's body.
    pub(super) fn function_parameter(&mut self, index: usize) -> Option<Expr> {
        let column = self.levels[0].scope[0].columns.get(index)?.1;
        Some(self.read(0, column, 0))
    }

    pub(super) fn stored_body(&mut self, text: &str) -> SqlResult<Bound> {
        let statements = parse(text)?;
        match statements.iter().map(|statement| statement.ast()).collect::<Vec<_>>()[..] {
            [Ast::Query(query)] => {
                let operators = take(&mut self.operators);
                let bound = self.query(query);
                self.operators = operators;
                bound
            }
            _ => Err(unsupported("a function's body that is not one query").hint("Use CREATE PROCEDURE to write.")),
        }
    }

    /// Converts a body's outputs to the function's result. A `numeric` keeps its scale.
    pub(super) fn returned(&mut self, mut bound: Bound, columns: &[Column]) -> SqlResult<Bound> {
        let mismatch = |detail: String| invalid_definition("return type mismatch in function").detail(detail);
        if bound.outputs.len() != columns.len() {
            let (given, declared) = (bound.outputs.len(), columns.len());
            return Err(mismatch(format!(
                "The number of columns is {given} in its body, and {declared} in its result."
            )));
        }
        for (output, Column { ty, .. }) in bound.outputs.iter_mut().zip(columns) {
            if output.ty != SqlType::Unknown && !resolve::can_cast(&output.ty, ty, CastContext::Assignment) {
                return Err(mismatch(format!("Its body gives type {} where it declares type {ty}.", output.ty)));
            }
            *output = self.cast(output.clone(), ty, CastContext::Explicit)?;
        }
        Ok(bound)
    }

    /// Binds a body where it sees nothing of the statement around it, and gives its parameters' columns.
    fn bind_body(&mut self, relation: &Arc<Relation>, values: &[Expr]) -> SqlResult<(Vec<ColumnId>, Bound)> {
        let stored = relation.stored_query().expect("the function is in SQL");
        let types = values.iter().map(|value| value.ty.clone());
        let (scope, parameters) = self.parameter_scope(&relation.name.name, &routine_of(relation).parameters, types);
        let outer =
            (take(&mut self.levels), take(&mut self.ctes), take(&mut self.reads), self.view.replace(relation.clone()));
        let bound = self.in_level(scope, BODY, |this| this.stored_body(&stored.query));
        (self.levels, self.ctes, self.reads, self.view) = outer;
        let bound = bound.map_err(|mut error| {
            // It would point into the body's text, not the statement's.
            error.position = None;
            error.context.get_or_insert_with(|| format!("function {}", relation.name));
            error
        });
        Ok((parameters, self.returned(bound?, &relation.columns)?))
    }

    fn with_arguments(&mut self, mut bound: Bound, parameters: &[ColumnId], values: &[Expr]) -> SqlResult<Bound> {
        let mut outcome = bound.outputs.iter_mut().try_for_each(|output| self.fill_in(output, parameters, values));
        bound.rel.visit_mut(&mut |rel| {
            for expr in rel.expressions_mut() {
                outcome = outcome.clone().and_then(|()| self.fill_in(expr, parameters, values));
            }
        });
        outcome.and(Ok(bound))
    }

    /// Puts the arguments in place of the parameters, within the limits on a statement's size.
    fn fill_in(&mut self, expr: &mut Expr, parameters: &[ColumnId], values: &[Expr]) -> SqlResult<()> {
        let mut outcome = Ok(());
        expr.rewrite(&mut |node| {
            let index = parameters.iter().position(|&column| node.as_column() == Some(column));
            if let (Some(index), Ok(())) = (index, &outcome) {
                outcome = self.copy(&values[index]).map(|value| *node = value);
            }
        });
        outcome.and_then(|()| if self.depth + height(expr) > 2 * MAX_DEPTH { Err(too_deep()) } else { Ok(()) })
    }
}
