//! Whole queries: set operations, `VALUES`, `ORDER BY` and `LIMIT`.

use millrace_incremental::plan::SortKey;
use millrace_scalar::resolve::sortable;
use millrace_scalar::row::Order;
use millrace_scalar::{CastContext, Column, Datum, Expr, ExprKind, SqlError, SqlResult, SqlState, SqlType};
use sqlparser::ast::{self, LimitClause, OrderByKind, OrderBySort, SetExpr, SetQuantifier};

use super::expr::coalesce;
use super::naming::start;
use super::scope::{Clause, Item};
use super::select::{Outputs, check_target_count};
use super::steps::{Step, apply};
use super::types::check_comparable;
use super::window::numbered;
use super::{Binder, Located, error, int_literal, refuse, unsupported};
use crate::logical::{ColumnId, Query, Rel, SetOperator};
use crate::syntax::syntax_error;

/// A bound query.
#[derive(Debug, Default)]
pub(super) struct Bound {
    pub rel: Rel,
    /// Each is a column of `rel`, or a literal or parameter that still waits for a type.
    pub outputs: Vec<Expr>,
    pub names: Vec<String>,
    /// Over columns of `rel`.
    pub order: Vec<SortKey>,
}

/// The values of one row, and the steps that they need.
pub(super) type ValuesRow = (Vec<Expr>, Vec<Step>);

pub(super) fn sort_key(column: ColumnId, order: Order) -> SortKey {
    SortKey { column, order }
}

pub(super) fn sort_order(key: &ast::OrderByExpr) -> SqlResult<Order> {
    let descending = match &key.options.sort {
        None | Some(OrderBySort::Asc) => false,
        Some(OrderBySort::Desc) => true,
        Some(OrderBySort::Using(operator)) => match operator.to_string().trim_start_matches("pg_catalog.") {
            "<" => false,
            ">" => true,
            other => {
                let message = format!("operator {other} is not a valid ordering operator");
                return Err(error(SqlState::WrongObjectType, message).at(start(&key.expr)));
            }
        },
    };
    Ok(Order { descending, nulls_first: key.options.nulls_first.unwrap_or(descending) })
}

pub(super) fn has_trailing_clause(query: &ast::Query) -> bool {
    query.order_by.is_some() || query.limit_clause.is_some() || query.fetch.is_some() || !query.locks.is_empty()
}

/// The query's body, if nothing else is written around it.
pub(super) fn bare_body(query: &ast::Query) -> Option<&SetExpr> {
    (query.with.is_none() && !has_trailing_clause(query)).then_some(&query.body)
}

/// The operator, and whether it keeps duplicates.
pub(super) fn set_operator(op: &ast::SetOperator, quantifier: &SetQuantifier) -> SqlResult<(SetOperator, bool)> {
    let operator = match op {
        ast::SetOperator::Union => SetOperator::Union,
        ast::SetOperator::Intersect => SetOperator::Intersect,
        ast::SetOperator::Except | ast::SetOperator::Minus => SetOperator::Except,
    };
    match quantifier {
        SetQuantifier::All => Ok((operator, true)),
        SetQuantifier::Distinct | SetQuantifier::None => Ok((operator, false)),
        other => Err(unsupported(&format!("{op} {other}"))),
    }
}

impl Binder<'_> {
    pub(super) fn query(&mut self, query: &ast::Query) -> SqlResult<Bound> {
        self.nested(|this| this.with_clause(query.with.as_ref(), |this| this.ordered_body(query)))
    }

    fn ordered_body(&mut self, query: &ast::Query) -> SqlResult<Bound> {
        refuse(&[(!query.locks.is_empty(), "FOR UPDATE or FOR SHARE")])?;
        let order_by = match query.order_by.as_ref().map(|order_by| &order_by.kind) {
            Some(OrderByKind::Expressions(keys)) => keys.as_slice(),
            Some(OrderByKind::All(_)) => return Err(unsupported("ORDER BY ALL")),
            None => &[],
        };
        let bound = self.body(&query.body, order_by)?;
        self.limit(bound, query)
    }

    pub(super) fn body(&mut self, mut body: &SetExpr, order_by: &[ast::OrderByExpr]) -> SqlResult<Bound> {
        while let SetExpr::Query(inner) = body
            && let Some(inner) = bare_body(inner)
        {
            body = inner;
        }
        let bound = match body {
            SetExpr::Select(select) => return self.select(select, order_by),
            SetExpr::Query(inner) => self.query(inner)?,
            SetExpr::SetOperation { .. } => self.nested(|this| this.set_operations(body))?,
            SetExpr::Values(values) => self.values(values)?,
            SetExpr::Table(table) => {
                let path: Vec<_> = table.schema_name.iter().chain(&table.table_name).cloned().collect();
                self.count_relation()?;
                self.read_named(&path)?.0
            }
            _ => return Err(unsupported("writing inside a query")),
        };
        self.order_result(bound, order_by, matches!(body, SetExpr::SetOperation { .. }))
    }

    /// `ORDER BY` over something other than a `SELECT`, where it sees only the result.
    fn order_result(&mut self, bound: Bound, keys: &[ast::OrderByExpr], names_only: bool) -> SqlResult<Bound> {
        if keys.is_empty() {
            return Ok(bound);
        }
        let names = bound.names.clone();
        let Query { rel, columns } = self.finish(bound)?;
        let values = columns.iter().map(|&column| self.builder.read(column)).collect();
        let item = Item { columns: names.iter().cloned().zip(columns).collect(), ..Item::default() };
        let mut outputs = Outputs { names, values };
        let clause = Clause::Plain("this ORDER BY");
        let (order, steps) =
            self.in_level(vec![item], clause, |this| this.in_clause(clause, |this| this.order_by(keys, &mut outputs)))?;
        let Outputs { names, mut values } = outputs;
        if names_only && values.len() > names.len() {
            return Err(SqlError::unsupported("invalid UNION/INTERSECT/EXCEPT ORDER BY clause")
                .detail("It can name only the result's columns.")
                .hint("Add the expression to every SELECT, or move the set operation into a FROM clause.")
                .at(start(&keys[0].expr)));
        }
        let mut rel = apply(rel, steps);
        let order =
            self.sort_keys(&mut rel, order.into_iter().map(|(index, order)| (values[index].clone(), order)).collect());
        values.truncate(names.len());
        Ok(Bound { rel, outputs: values, names, order })
    }

    /// The `ORDER BY` of an aggregate or a window, in which a number is only a number.
    pub(super) fn sort_expressions(&mut self, keys: &[ast::OrderByExpr]) -> SqlResult<Vec<(Expr, Order)>> {
        let bind = |key: &ast::OrderByExpr| {
            let value = self.expr(&key.expr).and_then(|value| self.typed(value))?;
            check_comparable(&value.ty, "ordering").located(|| start(&key.expr))?;
            Ok((value, sort_order(key)?))
        };
        keys.iter().map(bind).collect()
    }

    pub(super) fn sort_keys(&mut self, rel: &mut Rel, keys: Vec<(Expr, Order)>) -> Vec<SortKey> {
        let (values, orders): (Vec<_>, Vec<_>) =
            keys.into_iter().map(|(value, order)| (sortable(value), order)).unzip();
        self.builder
            .compute_all(rel, values)
            .into_iter()
            .zip(orders)
            .map(|(column, order)| sort_key(column, order))
            .collect()
    }

    pub(super) fn requested_order(&self, bound: &Bound) -> Vec<SortKey> {
        bound.order.iter().copied().filter(|key| !self.incidental_order.contains(&key.column)).collect()
    }

    fn limit(&mut self, mut bound: Bound, query: &ast::Query) -> SqlResult<Bound> {
        let (mut limit, offset) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, .. }) => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(LimitClause::OffsetCommaLimit { .. }) => return Err(unsupported("LIMIT with a comma")),
        };
        let one = ast::Expr::value(ast::Value::Number("1".to_owned(), false));
        if let Some(fetch) = &query.fetch
            && limit.replace(fetch.quantity.as_ref().unwrap_or(&one)).is_some()
        {
            return Err(syntax_error("multiple LIMIT clauses not allowed"));
        }
        let with_ties = query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties);
        if with_ties && query.order_by.is_none() {
            return Err(syntax_error("WITH TIES cannot be specified without ORDER BY clause"));
        } else if limit.or(offset).is_none() {
            return Ok(bound);
        }
        let (offset, mut steps) = self.row_count(offset, "OFFSET", SqlState::InvalidRowCountInOffset)?;
        let (limit, limit_steps) = self.row_count(limit, "LIMIT", SqlState::InvalidRowCountInLimit)?;
        steps.extend(limit_steps);
        let order = self.requested_order(&bound);
        if let (Some(offset), Some(limit)) = (offset.as_literal(), limit.as_literal()) {
            let count = |count: &Datum| if let Datum::Int(count) = count { Some(count.unsigned_abs()) } else { None };
            bound.rel = bound.rel.limit(order, count(offset).unwrap_or(0), count(limit), with_ties);
            return Ok(bound);
        }
        // A count that comes from a subquery or an outer row is a condition on the row's number.
        refuse(&[(with_ties, "WITH TIES after a count that is not constant")])?;
        let number = self.builder.new_column(SqlType::Int8);
        let offset = coalesce(vec![offset, int_literal(0, SqlType::Int8)]);
        let place = self.operator("-", vec![self.builder.read(number), offset])?;
        let within = vec![
            self.operator(">", vec![place.clone(), int_literal(0, SqlType::Int8)])?,
            self.operator("<=", vec![place, coalesce(vec![limit, int_literal(i64::MAX, SqlType::Int8)])])?,
        ];
        bound.rel = apply(numbered(bound.rel, order, number), steps).filter_all(within);
        Ok(bound)
    }

    /// A `bigint` that is not negative, and a literal if it is constant.
    fn row_count(
        &mut self,
        count: Option<&ast::Expr>,
        name: &'static str,
        state: SqlState,
    ) -> SqlResult<(Expr, Vec<Step>)> {
        let Some(count) = count else { return Ok((Expr::null(SqlType::Int8), Vec::new())) };
        let clause = Clause::Plain(name);
        let (count, steps) = self.in_level(Vec::new(), clause, |this| {
            this.in_clause(clause, |this| this.expr_of(count, &SqlType::Int8, name))
        })?;
        let negative = error(state, format!("{name} must not be negative"));
        let count = match self.constant(&count, Datum::Null)? {
            Some(Datum::Int(..0)) => return Err(negative),
            Some(count) => Expr::literal(count, SqlType::Int8),
            None => {
                let is_negative = self.operator("<", vec![count.clone(), int_literal(0, SqlType::Int8)])?;
                Expr::case(vec![(is_negative, Expr { kind: ExprKind::Raise(negative), ty: SqlType::Int8 })], count)
            }
        };
        Ok((count, steps))
    }

    /// Binds a chain of set operations without recursion, and each run of `UNION`s as one.
    fn set_operations(&mut self, mut body: &SetExpr) -> SqlResult<Bound> {
        let mut links = Vec::new();
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = body {
            links.push((set_operator(op, set_quantifier)?, &**right));
            body = left;
        }
        links.reverse();
        let mut result = self.body(body, &[])?;
        for run in links.chunk_by(|(first, _), (second, _)| first == second && first.0 == SetOperator::Union) {
            self.count_relation()?;
            let mut sides = vec![result];
            for (_, side) in run {
                sides.push(self.body(side, &[])?);
            }
            let ((operator, all), last) = run[run.len() - 1];
            result = self.set_operation(operator, all, sides).located(|| start(last))?;
        }
        Ok(result)
    }

    pub(super) fn set_operation(&mut self, operator: SetOperator, all: bool, sides: Vec<Bound>) -> SqlResult<Bound> {
        let construct = format!("{operator:?}").to_uppercase();
        let names = sides[0].names.clone();
        let types = self.common_types(&sides.iter().map(|side| &side.outputs).collect::<Vec<_>>(), &construct)?;
        if !all || operator != SetOperator::Union {
            types.iter().try_for_each(|ty| check_comparable(ty, "equality"))?;
        }
        if operator != SetOperator::Union {
            sides
                .iter()
                .skip(usize::from(!all))
                .try_for_each(|side| self.check_not_recursive(&side.rel, &construct))?;
        }
        let mut queries = sides.into_iter().map(|side| self.convert(side, &types)).collect::<SqlResult<Vec<_>>>()?;
        let right = queries.pop().expect("a set operation has two sides");
        let left = if queries.len() == 1 { queries.remove(0) } else { self.builder.union_all(queries) };
        let query = self.builder.set_operation(operator, all, left, right);
        Ok(self.bound(query, names))
    }

    /// The type of each column of these rows.
    pub(super) fn common_types(&mut self, rows: &[&Vec<Expr>], construct: &str) -> SqlResult<Vec<SqlType>> {
        let width = rows[0].len();
        if rows.iter().any(|row| row.len() != width) {
            return Err(syntax_error(format!("each {construct} query must have the same number of columns")));
        }
        let column = |index: usize| rows.iter().map(|row| row[index].clone()).collect();
        (0..width).map(|index| Ok(self.unify(column(index), construct)?.1)).collect()
    }

    fn values(&mut self, values: &ast::Values) -> SqlResult<Bound> {
        let mut rows = self.values_rows(values, |this, row| this.exprs(row))?;
        let types = self.common_types(&rows.iter().map(|(row, _)| row).collect::<Vec<_>>(), "VALUES");
        let types = types.located(|| start(&values.rows[0].content[0]))?;
        for (row, _) in &mut rows {
            *row = self.cast_row(std::mem::take(row), &types)?;
        }
        let names = (1..=types.len()).map(|number| format!("column{number}")).collect();
        let query = self.values_query(types, rows);
        Ok(self.bound(query, names))
    }

    pub(super) fn values_rows(
        &mut self,
        values: &ast::Values,
        mut bind: impl FnMut(&mut Self, &[ast::Expr]) -> SqlResult<Vec<Expr>>,
    ) -> SqlResult<Vec<ValuesRow>> {
        let width = values.rows[0].content.len();
        refuse(&[(values.explicit_row, "VALUES ROW")])?;
        check_target_count(width)?;
        if let Some(odd) = values.rows.iter().find(|row| row.content.len() != width) {
            return Err(syntax_error("VALUES lists must all be the same length")).located(|| start(&odd.content[0]));
        }
        let clause = Clause::Plain("VALUES");
        self.in_level(Vec::new(), clause, |this| {
            values.rows.iter().map(|row| this.in_clause(clause, |this| bind(this, &row.content))).collect()
        })
    }

    /// A row with subqueries is a query of its own.
    pub(super) fn values_query(&mut self, types: Vec<SqlType>, rows: Vec<ValuesRow>) -> Query {
        let (plain, needy): (Vec<_>, Vec<_>) = rows.into_iter().partition(|(_, steps)| steps.is_empty());
        let mut queries: Vec<_> =
            needy.into_iter().map(|(row, steps)| self.builder.select(apply(Rel::default(), steps), row)).collect();
        if !plain.is_empty() {
            queries.push(self.builder.values(types, plain.into_iter().map(|(row, _)| row).collect()));
        }
        if queries.len() == 1 { queries.remove(0) } else { self.builder.union_all(queries) }
    }

    pub(super) fn bound(&self, Query { rel, columns }: Query, names: Vec<String>) -> Bound {
        Bound {
            rel,
            outputs: columns.into_iter().map(|column| self.builder.read(column)).collect(),
            names,
            order: Vec::new(),
        }
    }

    pub(super) fn finish(&mut self, bound: Bound) -> SqlResult<Query> {
        let outputs = bound.outputs.into_iter().map(|output| self.typed(output)).collect::<SqlResult<_>>()?;
        Ok(self.builder.select(bound.rel, outputs))
    }

    pub(super) fn convert(&mut self, bound: Bound, types: &[SqlType]) -> SqlResult<Query> {
        let outputs = self.cast_row(bound.outputs, types)?;
        Ok(self.builder.select(bound.rel, outputs))
    }

    fn cast_row(&mut self, row: Vec<Expr>, types: &[SqlType]) -> SqlResult<Vec<Expr>> {
        row.into_iter().zip(types).map(|(value, ty)| self.cast(value, ty, CastContext::Implicit)).collect()
    }
}

impl Bound {
    pub fn columns(&self) -> Vec<Column> {
        let ty = |output: &Expr| if output.ty == SqlType::Unknown { SqlType::Text } else { output.ty.clone() };
        self.names.iter().zip(&self.outputs).map(|(name, output)| Column::new(name, ty(output))).collect()
    }
}
