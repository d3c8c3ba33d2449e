//! One `SELECT`, clause by clause.

use millrace_scalar::row::Order;
use millrace_scalar::{Expr, SqlResult, SqlState, SqlType};
use sqlparser::ast::{self, BinaryOperator, SelectItem, SelectItemQualifiedWildcardKind, Value};

use super::expr::operands;
use super::naming::{column_name, parts, start, unparenthesized};
use super::query::{Bound, sort_order};
use super::scope::Clause;
use super::steps::apply;
use super::types::check_comparable;
use super::{Binder, Located, error, refuse, unsupported};
use crate::limits::MAX_TARGETS;
use crate::logical::Rel;
use crate::syntax::syntax_error;

/// An entry of a select list, with `*` expanded.
pub(super) struct Target<'e> {
    /// `None` until a subquery that selects `*` is bound.
    pub name: Option<String>,
    pub source: Source<'e>,
}

#[derive(PartialEq)]
pub(super) enum Source<'e> {
    Written(&'e ast::Expr),
    Column(Expr),
}

/// The select list, followed by what only `ORDER BY` and `DISTINCT ON` need.
pub(super) struct Outputs {
    pub names: Vec<String>,
    pub values: Vec<Expr>,
}

/// The output that a number stands for in `clause`.
pub(super) fn ordinal(expr: &ast::Expr, count: usize, clause: &str) -> SqlResult<Option<usize>> {
    let (sign, value) = match expr {
        ast::Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr } => ("-", &**expr),
        _ => ("", expr),
    };
    let number = match value {
        ast::Expr::Value(literal) => match &literal.value {
            Value::Number(digits, _) => format!("{sign}{digits}").parse::<i32>().ok(),
            Value::Placeholder(_) => return Ok(None),
            _ => None,
        },
        _ => return Ok(None),
    };
    let number = number.ok_or_else(|| syntax_error(format!("non-integer constant in {clause}")))?;
    let missing =
        || error(SqlState::InvalidColumnReference, format!("{clause} position {number} is not in select list"));
    usize::try_from(number)
        .ok()
        .filter(|number| (1..=count).contains(number))
        .map(|number| Some(number - 1))
        .ok_or_else(missing)
}

fn check_supported(select: &ast::Select) -> SqlResult<()> {
    if select.into.is_some() {
        return Err(unsupported("SELECT INTO").hint("Use CREATE TABLE AS."));
    }
    // The other clauses of other dialects begin with words that are not keywords here.
    refuse(&[(select.flavor != ast::SelectFlavor::Standard, "FROM before SELECT")])
}

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &ast::Select, order_by: &[ast::OrderByExpr]) -> SqlResult<Bound> {
        check_supported(select).located(|| select.select_token.0.span.start.column as usize)?;
        self.in_level(Vec::new(), Clause::Plain("FROM"), |this| {
            let rel = this.tables(None, &select.from)?;
            let rel = this.where_clause(rel, select.selection.as_ref())?;
            this.after_where(rel, select, order_by)
        })
    }

    /// Conditions with subqueries come last, so that those run only for the rows that the others keep.
    pub(super) fn where_clause(&mut self, rel: Rel, condition: Option<&ast::Expr>) -> SqlResult<Rel> {
        let conjuncts = condition.map_or(Vec::new(), |condition| operands(condition, &BinaryOperator::And));
        let construct = if conjuncts.len() > 1 { "AND" } else { "WHERE" };
        let (mut plain, mut with_steps) = (Vec::new(), Vec::new());
        for conjunct in conjuncts {
            match self.in_clause(Clause::Plain("WHERE"), |this| this.condition(conjunct, construct))? {
                (predicate, steps) if steps.is_empty() => plain.push(predicate),
                needy => with_steps.push(needy),
            }
        }
        Ok(with_steps
            .into_iter()
            .fold(rel.filter_all(plain), |rel, (predicate, steps)| apply(rel, steps).filter(predicate)))
    }

    fn after_where(&mut self, mut rel: Rel, select: &ast::Select, order_by: &[ast::OrderByExpr]) -> SqlResult<Bound> {
        self.level().windows.define(&select.named_window)?;
        let first_read = self.reads.len();
        let mut targets = self.targets(&select.projection)?;
        let grouping = self.group_by(&select.group_by, &mut targets)?;
        let having =
            |this: &mut Self| select.having.as_ref().map(|having| this.condition(having, "HAVING")).transpose();
        let (mut having, mut having_steps) = self.in_clause(Clause::Having, having)?;
        let ((mut outputs, order, distinct_keys), mut steps) = self.in_clause(Clause::Select, |this| {
            let mut outputs = this.outputs(targets)?;
            let order = this.order_by(order_by, &mut outputs)?;
            let distinct_keys = this.distinct_keys(select, &order, &mut outputs)?;
            Ok((outputs, order, distinct_keys))
        })?;

        let mut windows = std::mem::take(&mut self.level().windows);
        let aggregation = &self.level().aggregation;
        let aggregates = !aggregation.calls.is_empty() || !aggregation.groupings.is_empty();
        let grouped = aggregates || grouping.is_written || having.is_some();
        if grouped {
            if aggregates {
                self.check_not_recursive(&rel, "a query with aggregate functions")?;
            }
            let groups;
            (rel, groups) = self.aggregate(rel, grouping, first_read)?;
            for expr in outputs.values.iter_mut().chain(&mut having).chain(windows.exprs_mut()) {
                self.regroup(&groups, expr)?;
            }
            for step in steps.iter_mut().chain(&mut having_steps).chain(&mut windows.steps) {
                self.regroup_step(&groups, step)?;
            }
        }
        rel = apply(rel, having_steps).filter_all(having.into_iter().collect());
        rel = apply(self.apply_windows(rel, windows), steps);

        let Outputs { names, mut values } = outputs;
        self.materialize(&mut rel, &mut values);
        let column = |index: usize| values[index].as_column().expect("a key has a type, and so a column");
        let order = order.into_iter().map(|(index, order)| (values[index].clone(), order)).collect();
        let mut order = self.sort_keys(&mut rel, order);
        let mut distinct_keys: Vec<_> = distinct_keys.into_iter().map(column).collect();
        match &select.distinct {
            Some(ast::Distinct::On(_)) => {
                let choice = if order.is_empty() && !grouped { &self.level().input_order } else { &order };
                rel = rel.distinct_on(distinct_keys, choice.clone());
            }
            Some(ast::Distinct::Distinct) => {
                // A sort key that is not an output follows from one.
                let derived = order.iter().map(|key| key.column).filter(|key| !distinct_keys.contains(key));
                distinct_keys.extend(derived.collect::<Vec<_>>());
                rel = rel.distinct(distinct_keys);
            }
            _ if order.is_empty() && !grouped => order = std::mem::take(&mut self.level().input_order),
            _ => {}
        }
        values.truncate(names.len());
        Ok(Bound { rel, outputs: values, names, order })
    }

    /// Turns each value into a column of `rel`, except a literal that still waits for a type.
    fn materialize(&mut self, rel: &mut Rel, values: &mut [Expr]) {
        let mut typed: Vec<_> = values.iter_mut().filter(|value| value.ty != SqlType::Unknown).collect();
        let exprs = typed.iter_mut().map(|value| std::mem::replace(*value, Expr::bool(false))).collect();
        for (value, column) in typed.into_iter().zip(self.builder.compute_all(rel, exprs)) {
            *value = self.builder.read(column);
        }
    }

    pub(super) fn targets<'e>(&mut self, items: &'e [SelectItem]) -> SqlResult<Vec<Target<'e>>> {
        let mut targets = Vec::new();
        for item in items {
            let (qualifier, options) = match item {
                SelectItem::UnnamedExpr(expr) => {
                    targets.push(Target { name: column_name(expr), source: Source::Written(expr) });
                    continue;
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    targets.push(Target { name: Some(alias.value.clone()), source: Source::Written(expr) });
                    continue;
                }
                SelectItem::Wildcard(options) => (Vec::new(), options),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                    (parts(name)?, options)
                }
                _ => return Err(unsupported("this kind of select list entry").at(start(item))),
            };
            let position =
                qualifier.first().map_or(options.wildcard_token.0.span, |name| name.span).start.column as usize;
            let columns = self.star(&qualifier, position).located(|| position)?;
            targets.extend(
                columns.into_iter().map(|(name, column)| Target { name: Some(name), source: Source::Column(column) }),
            );
            check_target_count(targets.len())?;
        }
        check_target_count(targets.len())?;
        Ok(targets)
    }

    pub(super) fn outputs(&mut self, targets: Vec<Target>) -> SqlResult<Outputs> {
        let mut outputs = Outputs { names: Vec::new(), values: Vec::new() };
        let mut repeatable = Vec::new();
        for Target { name, source } in targets {
            let steps = self.level().steps.len();
            let value = match source {
                Source::Column(column) => column,
                Source::Written(written) => {
                    let value = self.expr(written)?;
                    if self.level().steps.len() > steps {
                        repeatable.push((unparenthesized(written).clone(), value.clone()));
                    }
                    value
                }
            };
            outputs.values.push(value);
            outputs.names.push(name.unwrap_or_else(|| self.level().subquery_name.clone()));
        }
        self.level().repeatable.extend(repeatable);
        Ok(outputs)
    }

    /// The output that a key of `clause` means: by name, by number, or as an expression, which may add one.
    fn output_index(&mut self, key: &ast::Expr, outputs: &mut Outputs, clause: &str) -> SqlResult<usize> {
        let Outputs { names, values } = outputs;
        let found = match unparenthesized(key) {
            ast::Expr::Identifier(name) => {
                let mut named = (0..names.len()).filter(|&index| names[index] == name.value);
                let first = named.next();
                if named.any(|other| first.is_some_and(|first| values[first] != values[other])) {
                    return Err(error(SqlState::AmbiguousColumn, format!("{clause} \"{}\" is ambiguous", name.value)));
                }
                first
            }
            other => ordinal(other, names.len(), clause)?,
        };
        let index = match found {
            Some(index) => index,
            None => {
                let value = self.expr(key)?;
                values.iter().position(|known| *known == value).unwrap_or_else(|| {
                    values.push(value);
                    values.len() - 1
                })
            }
        };
        check_target_count(values.len())?;
        values[index] = self.typed(values[index].clone())?;
        check_comparable(&values[index].ty, if clause == "ORDER BY" { "ordering" } else { "equality" })?;
        Ok(index)
    }

    pub(super) fn order_by(
        &mut self,
        keys: &[ast::OrderByExpr],
        outputs: &mut Outputs,
    ) -> SqlResult<Vec<(usize, Order)>> {
        let mut order: Vec<(usize, Order)> = Vec::new();
        for key in keys {
            let index = self.output_index(&key.expr, outputs, "ORDER BY").located(|| start(&key.expr))?;
            let direction = sort_order(key)?;
            if order.iter().all(|(known, _)| *known != index) {
                order.push((index, direction));
            }
        }
        Ok(order)
    }

    /// The outputs on which `DISTINCT` or `DISTINCT ON` compares rows.
    fn distinct_keys(
        &mut self,
        select: &ast::Select,
        order: &[(usize, Order)],
        outputs: &mut Outputs,
    ) -> SqlResult<Vec<usize>> {
        let invalid = |message| Err(error(SqlState::InvalidColumnReference, message));
        match &select.distinct {
            Some(ast::Distinct::Distinct) => {
                if outputs.names.is_empty() {
                    return Err(syntax_error("SELECT DISTINCT needs a select list"));
                } else if outputs.values.len() > outputs.names.len() {
                    return invalid("for SELECT DISTINCT, ORDER BY expressions must appear in select list");
                }
                for value in &mut outputs.values {
                    *value = self.typed(value.clone())?;
                    check_comparable(&value.ty, "equality")?;
                }
                Ok((0..outputs.names.len()).collect())
            }
            Some(ast::Distinct::On(written)) if written.is_empty() => {
                Err(syntax_error("DISTINCT ON needs an expression"))
            }
            Some(ast::Distinct::On(written)) => {
                let keys =
                    written.iter().map(|key| self.output_index(key, outputs, "DISTINCT ON").located(|| start(key)));
                let keys = keys.collect::<SqlResult<Vec<_>>>()?;
                let leading: Vec<_> =
                    order.iter().map(|(index, _)| *index).take_while(|index| keys.contains(index)).collect();
                if leading.len() < order.len() && !keys.iter().all(|key| leading.contains(key)) {
                    return invalid("SELECT DISTINCT ON expressions must match initial ORDER BY expressions")
                        .located(|| start(&written[0]));
                }
                Ok(keys)
            }
            Some(ast::Distinct::All) | None => Ok(Vec::new()),
        }
    }
}

pub(super) fn check_target_count(count: usize) -> SqlResult<()> {
    if count > MAX_TARGETS {
        return Err(error(SqlState::TooManyColumns, format!("target lists can have at most {MAX_TARGETS} entries")));
    }
    Ok(())
}
