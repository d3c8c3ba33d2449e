//! `IN`, `ANY` and `ALL`, with three-valued logic.
//!
//! The answer is true if the test is true for some row, and otherwise NULL if it is NULL for some.
//! Neither question is answered by comparing all pairs where a key or a summary of the rows will do.

use millrace_scalar::aggregate::AggregateFunction;
use millrace_scalar::{Comparison, Expr, SqlResult, SqlType};

use super::existence::take_requirement;
use super::{Conditions, Decorrelator, Outer, is_correlated};
use crate::logical::predicates::{Split, conjuncts, is_harmless, is_never_null, reads_any};
use crate::logical::{ColumnId, ColumnSet, Query, Rel, SharedId};

/// A subquery that is read more than once, with the columns that the test reads.
struct Rows {
    id: SharedId,
    columns: Vec<ColumnId>,
}

impl Decorrelator<'_> {
    /// Returns the answer, which becomes the column `mark`.
    pub(super) fn any(
        &mut self,
        outer: &mut Outer,
        subquery: Rel,
        mut test: Expr,
        mark: ColumnId,
        filters: &mut Vec<Expr>,
    ) -> SqlResult<Expr> {
        let columns = subquery.columns();
        self.compute_outer_operands(outer, &mut test, &columns);
        let split =
            Split::of(&test, &columns).filter(|s| !matches!(s.op, Comparison::Distinct | Comparison::NotDistinct));
        if let Some(split) = split.filter(|split| split.op != Comparison::Eq) {
            return self.any_by_extremes(outer, subquery, split);
        }
        let required = take_requirement(filters, mark);
        let not_null = &self.builder.facts(&outer.rel).not_null | &self.builder.facts(&subquery).not_null;
        if required == Some(true) || is_never_null(&test, &not_null) {
            return self.existence(outer, subquery.filter_all(conjuncts(test)), required);
        }

        let read: Vec<ColumnId> = test.columns().into_iter().filter(|column| columns.contains(column)).collect();
        let is_correlated = is_correlated(&subquery);
        let subquery = if is_correlated { subquery } else { self.joinable(outer, subquery, Conditions::Any)?.rel };
        let rows = Rows { id: self.builder.share(Query { rel: subquery, columns: read.clone() }), columns: read };
        let (matches, condition) = self.read_rows(&rows, test.clone());
        let matches = matches.filter_all(conjuncts(condition));
        let found = self.existence(outer, matches, required)?;
        let unknown = match split {
            Some(split) if is_correlated => {
                let (rel, value) = self.read_rows(&rows, split.own.clone());
                let has_null = self.summarize(outer, rel, value, &[])?.0;
                meets_null(split.other, has_null)
            }
            Some(split) => {
                let unknowns = self.unknown_comparisons(&rows, split);
                self.existence(outer, unknowns, required)?
            }
            None => self.any_unknown(outer, &rows, &test, &columns)?,
        };
        if required.is_some() {
            outer.rel.replace(|rel| rel.filter(unknown.negated()));
            return Ok(found);
        }
        Ok(three_valued(found, unknown))
    }

    /// The test is about to be copied, so what it computes from the outer row alone is computed first.
    fn compute_outer_operands(&mut self, outer: &mut Outer, test: &mut Expr, inner: &ColumnSet) {
        if reads_any(test, inner) {
            test.children_mut().into_iter().for_each(|operand| self.compute_outer_operands(outer, operand, inner));
        } else if !is_harmless(test) {
            let value = self.guarded(outer, None, test.clone());
            let column = self.builder.compute(&mut outer.rel, value);
            *test = self.builder.read(column);
        }
    }

    /// Reads the subquery once more, and makes `expr` refer to that reading.
    fn read_rows(&mut self, rows: &Rows, mut expr: Expr) -> (Rel, Expr) {
        let Query { rel, columns } = self.builder.read_shared(rows.id);
        expr.renumber_columns(&|old| {
            rows.columns.iter().position(|&column| column == old).map_or(old, |at| columns[at])
        });
        (rel, expr)
    }

    /// Has a row if `test` is NULL for some row. It is keyed by whether the outer value is NULL, so
    /// that a first row in the subquery disturbs only the outer rows where it is.
    fn unknown_comparisons(&mut self, rows: &Rows, test: Split) -> Rel {
        let sides = [true, false].map(|outer_is_null| {
            let (rel, value) = self.read_rows(rows, test.own.clone());
            let rel = if outer_is_null { rel } else { rel.filter(value.null_test()) };
            self.builder.select(rel, vec![Expr::bool(outer_is_null)])
        });
        let Query { rel, columns } = self.builder.union_all(sides.into());
        rel.filter(Expr::compare(Comparison::Eq, self.builder.read(columns[0]), test.other.clone().null_test()))
    }

    /// An inequality holds for some value exactly when it holds for the least or the greatest.
    fn any_by_extremes(&mut self, outer: &mut Outer, subquery: Rel, test: Split) -> SqlResult<Expr> {
        let functions: &[AggregateFunction] = match test.op {
            Comparison::Lt | Comparison::LtEq => &[AggregateFunction::Min],
            Comparison::Gt | Comparison::GtEq => &[AggregateFunction::Max],
            _ => &[AggregateFunction::Min, AggregateFunction::Max],
        };
        let (has_null, extremes) = self.summarize(outer, subquery, test.own.clone(), functions)?;
        let found = extremes.into_iter().map(|extreme| Expr::compare(test.op, extreme, test.other.clone())).collect();
        Ok(three_valued(Expr::or(found), meets_null(test.other, has_null)))
    }

    /// Returns whether `value` is NULL on some row, itself NULL if there are no rows; and its extremes.
    fn summarize(
        &mut self,
        outer: &mut Outer,
        mut subquery: Rel,
        value: Expr,
        extremes: &[AggregateFunction],
    ) -> SqlResult<(Expr, Vec<Expr>)> {
        let value = self.builder.compute(&mut subquery, value);
        let is_null = self.builder.compute(&mut subquery, self.builder.read(value).null_test());
        let mut calls = vec![self.extreme(AggregateFunction::Max, is_null)];
        calls.extend(extremes.iter().map(|function| self.extreme(function.clone(), value)));
        let mut results: Vec<Expr> = calls.iter().map(|(column, _)| self.builder.read(*column)).collect();
        self.totals(outer, subquery, calls)?;
        Ok((results.remove(0), results))
    }

    /// Returns whether `test` is NULL for some row.
    fn any_unknown(&mut self, outer: &mut Outer, rows: &Rows, test: &Expr, inner: &ColumnSet) -> SqlResult<Expr> {
        let parts = conjuncts(test.clone());
        let splits: Option<Vec<Split>> = parts.iter().map(|part| Split::of(part, inner)).collect();
        // Comparisons are NULL only where an operand is, so only such rows are paired with all others.
        let suspects = match splits {
            Some(splits) => {
                let (own, other) =
                    splits.iter().map(|s| (s.own.clone().null_test(), s.other.clone().null_test())).unzip();
                vec![Expr::or(own), Expr::or(other)]
            }
            None => vec![Expr::bool(true)],
        };
        let mut answers = Vec::new();
        for suspect in suspects {
            let (rel, condition) = self.read_rows(rows, Expr::and(vec![suspect, test.clone().null_test()]));
            answers.push(self.exists(outer, rel.filter_all(conjuncts(condition)))?);
        }
        Ok(Expr::or(answers))
    }
}

/// Whether comparing `value` with the rows that `has_null` summarizes gives a NULL. Never NULL itself.
fn meets_null(value: &Expr, has_null: Expr) -> Expr {
    let has_rows = has_null.clone().null_test().negated();
    Expr::and(vec![has_rows, Expr::or(vec![has_null, value.clone().null_test()])])
}

fn three_valued(found: Expr, unknown: Expr) -> Expr {
    Expr::case(vec![(found, Expr::bool(true)), (unknown, Expr::null(SqlType::Bool))], Expr::bool(false))
}
