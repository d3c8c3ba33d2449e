//! Predicates over values, rows and subqueries.

use millrace_incremental::plan::AggregateCall;
use millrace_scalar::aggregate::AggregateFunction;
use millrace_scalar::{Comparison, Datum, Expr, SqlError, SqlResult, SqlType, array, resolve};
use sqlparser::ast::{self, InTarget};

use super::call::plain_arguments;
use super::expr::{coalesce, multidimensional, negate_if};
use super::naming::{start, unparenthesized};
use super::query::Bound;
use super::scope::Clause;
use super::steps::Step;
use super::{Binder, Located, unsupported};
use crate::limits::{MAX_DEPTH, too_deep};
use crate::logical::{Dependence, Query, Rel, without_repeats};
use crate::syntax::respell::split_quantifier;
use crate::syntax::syntax_error;

/// The fields of `(a, b)` or `ROW(a, b)`.
pub(super) fn row_fields(expr: &ast::Expr) -> Option<Vec<&ast::Expr>> {
    match unparenthesized(expr) {
        ast::Expr::Tuple(fields) if !fields.is_empty() => Some(fields.iter().collect()),
        ast::Expr::Function(function) => plain_arguments(function, "row"),
        _ => None,
    }
}

fn is_row(expr: &ast::Expr) -> bool {
    row_fields(expr).is_some()
}

fn is_null(expr: &ast::Expr) -> bool {
    matches!(unparenthesized(expr), ast::Expr::Value(value) if value.value == ast::Value::Null)
}

impl Binder<'_> {
    /// The fields of a row, or the one value that is not a row.
    fn fields(&mut self, expr: &ast::Expr) -> SqlResult<Vec<Expr>> {
        match row_fields(expr) {
            Some(fields) => self.exprs(fields),
            None => Ok(vec![self.expr(expr)?]),
        }
    }

    /// As `fields`, for an operand that will be compared several times.
    fn repeated_fields(&mut self, expr: &ast::Expr) -> SqlResult<Vec<Expr>> {
        self.fields(expr)?.into_iter().map(|field| self.evaluated_once(field)).collect()
    }

    fn copies(&mut self, exprs: &[Expr]) -> SqlResult<Vec<Expr>> {
        exprs.iter().map(|expr| self.copy(expr)).collect()
    }

    /// What a row is compared with: another row, a subquery's row, or NULL.
    fn counterpart(&mut self, expr: &ast::Expr, width: usize) -> SqlResult<Vec<Expr>> {
        match unparenthesized(expr) {
            ast::Expr::Subquery(query) => self.row_subquery(query, Some(width)),
            _ if is_null(expr) => Ok(vec![Expr::null(SqlType::Unknown); width]),
            _ => self.fields(expr),
        }
    }

    pub(super) fn infix(&mut self, left: &ast::Expr, symbol: &str, right: &ast::Expr) -> SqlResult<Expr> {
        if let Some((set, all)) = split_quantifier(right) {
            return self.quantified(left, symbol, all, set);
        } else if !is_row(left) {
            let sides = vec![self.expr(left)?, self.expr(right)?];
            return self.operator(symbol, sides);
        }
        let left = self.fields(left)?;
        let right = self.counterpart(right, left.len())?;
        self.compare_rows(left, symbol, right)
    }

    fn compare_rows(&mut self, left: Vec<Expr>, symbol: &str, right: Vec<Expr>) -> SqlResult<Expr> {
        check_widths(&left, &right)?;
        let width = left.len();
        let pairs = left.into_iter().zip(right).map(|(left, right)| vec![left, right]);
        if width == 1 || matches!(symbol, "=" | "<>") {
            let tests = pairs.map(|pair| self.operator(symbol, pair)).collect::<SqlResult<_>>()?;
            let test = if symbol == "<>" { Expr::or(tests) } else { Expr::and(tests) };
            return self.coerce(test, &SqlType::Bool, "a row comparison");
        } else if !matches!(symbol, "<" | "<=" | ">" | ">=") {
            return Err(unsupported(&format!("operator {symbol} on rows")));
        } else if self.depth + 2 * width > MAX_DEPTH {
            return Err(too_deep());
        }
        let mut rest = None;
        for pair in pairs.rev() {
            rest = Some(match rest {
                None => self.operator(symbol, pair)?,
                Some(rest) => {
                    let tied = self.copies(&pair).and_then(|pair| self.operator("=", pair))?;
                    Expr::or(vec![self.operator(&symbol[..1], pair)?, Expr::and(vec![tied, rest])])
                }
            });
        }
        Ok(rest.expect("a row has a field"))
    }

    pub(super) fn distinct_test(&mut self, left: &ast::Expr, right: &ast::Expr, distinct: bool) -> SqlResult<Expr> {
        if is_null(right) {
            return if is_row(left) {
                self.fields(left).map(|_| Expr::bool(distinct))
            } else {
                self.null_test(left, distinct)
            };
        }
        let (left, right) = (self.fields(left)?, self.fields(right)?);
        check_widths(&left, &right)?;
        let op = if distinct { Comparison::Distinct } else { Comparison::NotDistinct };
        let tests = left.into_iter().zip(right).map(|(left, right)| resolve::compare(op, left, right, &self.env));
        let tests = tests.collect::<SqlResult<_>>()?;
        Ok(self.resolved(if distinct { Expr::or(tests) } else { Expr::and(tests) }))
    }

    /// A row is NULL if all its fields are, and not NULL if none is.
    pub(super) fn null_test(&mut self, value: &ast::Expr, negated: bool) -> SqlResult<Expr> {
        let fields = match self.whole_row(value)? {
            Some(row) => row.fields.into_iter().map(|(_, field)| field).collect(),
            None => self.fields(value)?,
        };
        let test = |field: Expr| match field.as_literal() {
            Some(value) => Expr::bool(value.is_null() != negated),
            None => negate_if(negated, field.null_test()),
        };
        Ok(Expr::and(fields.into_iter().map(test).collect()))
    }

    pub(super) fn truth_test(&mut self, value: &ast::Expr, truth: Option<bool>, negated: bool) -> SqlResult<Expr> {
        let word = truth.map_or("UNKNOWN", |truth| if truth { "TRUE" } else { "FALSE" });
        let value = self.condition(value, &format!("IS {}{word}", if negated { "NOT " } else { "" }))?;
        let op = if negated { Comparison::Distinct } else { Comparison::NotDistinct };
        Ok(match truth {
            Some(truth) => Expr::compare(op, value, Expr::bool(truth)),
            None => negate_if(negated, value.null_test()),
        })
    }

    pub(super) fn between(
        &mut self,
        value: &ast::Expr,
        low: &ast::Expr,
        high: &ast::Expr,
        negated: bool,
    ) -> SqlResult<Expr> {
        let (low, symmetric) = match low {
            ast::Expr::Named { expr, .. } => (&**expr, true),
            _ => (low, false),
        };
        let (value, low, high) = (self.repeated_fields(value)?, self.fields(low)?, self.fields(high)?);
        let mut ranges = if symmetric { vec![(self.copies(&high)?, self.copies(&low)?)] } else { Vec::new() };
        ranges.insert(0, (low, high));
        let (from, to) = if negated { ("<", ">") } else { (">=", "<=") };
        let mut tests = Vec::new();
        for (low, high) in ranges {
            let mut bound =
                |symbol, bound| self.copies(&value).and_then(|value| self.compare_rows(value, symbol, bound));
            let bounds = vec![bound(from, low)?, bound(to, high)?];
            tests.push(if negated { Expr::or(bounds) } else { Expr::and(bounds) });
        }
        Ok(if negated { Expr::and(tests) } else { Expr::or(tests) })
    }

    pub(super) fn overlaps(&mut self, left: &ast::Expr, right: &ast::Expr) -> SqlResult<Expr> {
        match (self.fields(left)?, self.fields(right)?) {
            (left, right) if left.len() == 2 && right.len() == 2 => self.call("overlaps", [left, right].concat()),
            _ => Err(syntax_error("each side of OVERLAPS must have two values")),
        }
    }

    pub(super) fn membership(&mut self, value: &ast::Expr, target: &InTarget, negated: bool) -> SqlResult<Expr> {
        let test = match target {
            InTarget::Subquery(query) => self.quantified_subquery(value, "=", false, query)?,
            InTarget::List(list) if is_row(value) => {
                let value = self.repeated_fields(value)?;
                let test = |row| {
                    let (value, fields) = (self.copies(&value)?, self.counterpart(row, value.len())?);
                    self.compare_rows(value, "=", fields).located(|| start(row))
                };
                Expr::or(list.iter().map(test).collect::<SqlResult<_>>()?)
            }
            InTarget::List(list) => {
                let value = self.expr(value).and_then(|value| self.evaluated_once(value))?;
                let list = self.exprs(list)?;
                resolve::in_list(value, list, &self.env).map(|test| self.resolved(test))?
            }
            _ => return Err(unsupported("this form of IN")),
        };
        Ok(negate_if(negated, test))
    }

    pub(super) fn quantified(
        &mut self,
        value: &ast::Expr,
        symbol: &str,
        all: bool,
        set: &ast::Expr,
    ) -> SqlResult<Expr> {
        if let ast::Expr::Subquery(query) = unparenthesized(set) {
            return self.quantified_subquery(value, symbol, all, query);
        }
        let (value, array) = (self.expr(value)?, self.expr(set)?);
        let test = match self.listed_elements(&value, &array).filter(|_| symbol == "=" && !all) {
            Some(list) => resolve::in_list(value, list, &self.env)?,
            None => array::quantified(symbol, all, value, array, &self.env)?,
        };
        Ok(self.resolved(test))
    }

    /// The elements of a constant array that has some. As a list, they can be looked up in an index.
    fn listed_elements(&mut self, value: &Expr, array: &Expr) -> Option<Vec<Expr>> {
        let ty = if array.ty == SqlType::Unknown { value.ty.unconstrained().array_of() } else { array.ty.clone() };
        let SqlType::Array(element) = &ty else { return None };
        if value.as_column().is_none()
            || array.volatility() != millrace_scalar::Volatility::Immutable
            || matches!(**element, SqlType::Array(_))
        {
            return None;
        }
        let array = self.cast(array.clone(), &ty, millrace_scalar::CastContext::Implicit).ok()?;
        let Datum::Array(elements) = self.constant(&array, Datum::Null).ok()?? else { return None };
        Some(elements.into_iter().map(|value| Expr::literal(value, (**element).clone())).collect::<Vec<_>>())
            .filter(|list| !list.is_empty())
    }

    fn quantified_subquery(
        &mut self,
        value: &ast::Expr,
        symbol: &str,
        all: bool,
        query: &ast::Query,
    ) -> SqlResult<Expr> {
        let value = self.repeated_fields(value)?;
        let Query { rel, columns } = self.subquery(query).and_then(|bound| self.finish(bound))?;
        check_subquery_width(&columns, value.len())?;
        let row = columns.iter().map(|&column| self.builder.read(column)).collect();
        let test = match (all, symbol) {
            (true, "<>") => self.compare_rows(value, "=", row)?,
            _ => negate_if(all, self.compare_rows(value, symbol, row)?),
        };
        let output = self.builder.new_column(SqlType::Bool);
        self.depend_on(rel, Dependence::Any { output, test });
        Ok(negate_if(all, self.builder.read(output)))
    }

    fn subquery(&mut self, query: &ast::Query) -> SqlResult<Bound> {
        if let Clause::Row(place) = self.level().clause {
            return Err(SqlError::unsupported(format!("cannot use a subquery in {place}")));
        }
        self.count_relation()?;
        let bound = self.query(query)?;
        self.check_not_recursive(&bound.rel, "a subquery")?;
        Ok(bound)
    }

    fn depend_on(&mut self, rel: Rel, kind: Dependence) {
        self.level().steps.push(Step::Subquery { rel: Box::new(rel), kind, guard: None });
    }

    pub(super) fn exists(&mut self, query: &ast::Query, negated: bool) -> SqlResult<Expr> {
        let rel = self.subquery(query)?.rel;
        let output = self.builder.new_column(SqlType::Bool);
        self.depend_on(rel, Dependence::Exists { output });
        Ok(negate_if(negated, self.builder.read(output)))
    }

    /// The values of a subquery's only row. A scalar subquery has no `width`.
    pub(super) fn row_subquery(&mut self, query: &ast::Query, width: Option<usize>) -> SqlResult<Vec<Expr>> {
        let bound = self.subquery(query)?;
        match width {
            Some(width) => check_subquery_width(&bound.outputs, width)?,
            None => self.level().subquery_name = only_column(&bound)?.to_owned(),
        }
        let Query { rel, columns } = self.finish(bound)?;
        let row = columns.iter().map(|&column| self.builder.read(column)).collect();
        self.depend_on(rel, Dependence::Scalar { columns: without_repeats(columns) });
        Ok(row)
    }

    pub(super) fn scalar_subquery(&mut self, query: &ast::Query) -> SqlResult<Expr> {
        Ok(self.row_subquery(query, None)?.remove(0))
    }

    /// `ARRAY(query)`.
    pub(super) fn array_subquery(&mut self, query: &ast::Query) -> SqlResult<Expr> {
        let mut bound = self.subquery(query)?;
        only_column(&bound)?;
        let order = std::mem::take(&mut bound.order);
        let Query { rel, columns: args } = self.finish(bound)?;
        let function = AggregateFunction::ArrayAgg;
        let ty = function.result_type(&[self.builder.type_of(args[0]).clone()]).ok_or_else(multidimensional)?;
        let array = self.builder.new_column(ty.clone());
        let call = AggregateCall { function, args, distinct: false, filter: None, order };
        self.depend_on(rel.aggregate(Vec::new(), vec![(array, call)]), Dependence::Scalar { columns: vec![array] });
        Ok(coalesce(vec![self.builder.read(array), Expr::literal(Datum::Array(Vec::new()), ty)]))
    }
}

fn only_column(bound: &Bound) -> SqlResult<&str> {
    match bound.names.as_slice() {
        [name] => Ok(name),
        _ => Err(syntax_error("subquery must return only one column")),
    }
}

fn check_widths(left: &[Expr], right: &[Expr]) -> SqlResult<()> {
    if left.len() != right.len() {
        return Err(syntax_error("unequal number of entries in row expressions"));
    } else if left.is_empty() {
        return Err(SqlError::unsupported("cannot compare rows of zero length"));
    }
    Ok(())
}

fn check_subquery_width<T>(columns: &[T], width: usize) -> SqlResult<()> {
    match columns.len().cmp(&width) {
        std::cmp::Ordering::Less => Err(syntax_error("subquery has too few columns")),
        std::cmp::Ordering::Greater => Err(syntax_error("subquery has too many columns")),
        std::cmp::Ordering::Equal => Ok(()),
    }
}
