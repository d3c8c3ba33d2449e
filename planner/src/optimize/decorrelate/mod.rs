//! Turns every dependent join into ordinary ones.
//!
//! It works from the outside in, so the rows that a subquery depends on have no outer references
//! themselves. The general method is in [`domain`]: evaluate the subquery once for all distinct
//! outer values, and join the results back. Where its correlated predicates can simply become the
//! join's conditions, [`lift`] does that instead and no domain is built.

mod domain;
mod existence;
mod lift;
mod quantified;
mod recursion;
mod scalar;

use std::mem::take;

use millrace_incremental::plan::JoinKind;
use millrace_scalar::{Expr, SqlResult};

use super::{Forest, too_complex};
use crate::logical::{Builder, ColumnId, Dependence, Query, Rel};

/// Nested quantified subqueries are copied at each level, so their growth needs an end.
const MAX_COLUMNS: usize = 20_000;
/// A statement that is large as it is written may grow by this factor besides.
const MAX_GROWTH: usize = 10;

pub(super) fn decorrelate(forest: &mut Forest) -> SqlResult<()> {
    let mut outcome = Ok(());
    forest.rewrite_each(|builder, rel| rel.visit_mut(&mut |rel| compute_values(builder, rel)));
    let column_limit = forest.builder.column_count() * MAX_GROWTH + MAX_COLUMNS;
    forest.rewrite_each(|builder, rel| match (Decorrelator { builder, column_limit }).closed(take(rel)) {
        Ok(decorrelated) => *rel = decorrelated,
        Err(error) => outcome = Err(error),
    });
    outcome
}

/// Leaves only literals in `VALUES`: any other row becomes a map over one empty row.
fn compute_values(builder: &mut Builder, rel: &mut Rel) {
    let is_literal = |row: &Vec<Expr>| row.iter().all(|expr| expr.as_literal().is_some());
    let Rel::Values { columns, rows } = rel else { return };
    if rows.iter().all(is_literal) {
        return;
    }
    if let [row] = &mut rows[..] {
        *rel = Rel::default().map(columns.iter().copied().zip(take(row)).collect());
        return;
    }
    let mut inputs: Vec<Query> = Vec::new();
    for row in take(rows) {
        match inputs.last_mut() {
            Some(Query { rel: Rel::Values { rows, .. }, .. }) if is_literal(&row) => rows.push(row),
            _ => {
                let columns = builder.columns_like(columns);
                let rel = match is_literal(&row) {
                    true => Rel::Values { columns: columns.clone(), rows: vec![row] },
                    false => Rel::default().map(columns.iter().copied().zip(row).collect()),
                };
                inputs.push(Query { rel, columns });
            }
        }
    }
    *rel = Rel::Union { inputs, columns: take(columns) };
}

struct Decorrelator<'a> {
    builder: &'a mut Builder,
    column_limit: usize,
}

/// The decorrelated rows that a subquery is evaluated for.
struct Outer {
    rel: Rel,
    /// A boolean column. Where it is not true, the subquery must raise nothing.
    guard: Option<ColumnId>,
}

/// A subquery without outer references: its rows for an outer row are those that satisfy `on`.
struct Joinable {
    rel: Rel,
    on: Vec<Expr>,
}

/// The conditions that a caller can join a subquery on.
#[derive(Clone, Copy, PartialEq)]
enum Conditions {
    Any,
    /// Those that [`Decorrelator::grouping_columns`] accepts.
    Equalities,
}

impl Outer {
    fn join(&mut self, kind: JoinKind, subquery: Joinable) {
        self.rel.replace(|rel| rel.join(kind, subquery.rel, subquery.on));
    }

    fn map(&mut self, columns: Vec<(ColumnId, Expr)>) {
        self.rel.replace(|rel| rel.map(columns));
    }
}

impl Decorrelator<'_> {
    /// Decorrelates a relation that has no outer references.
    fn closed(&mut self, mut rel: Rel) -> SqlResult<Rel> {
        if self.builder.column_count() > self.column_limit {
            return Err(too_complex().detail("Its subqueries are nested too deeply."));
        }
        match rel {
            Rel::Filter { input, mut predicates } => {
                let input = match *input {
                    Rel::Dependent { input, subquery, kind, guard } => {
                        let input = self.closed(*input)?;
                        self.dependent(input, *subquery, kind, guard, &mut predicates)?
                    }
                    input => self.closed(input)?,
                };
                Ok(input.filter_all(predicates))
            }
            Rel::Dependent { input, subquery, kind, guard } => {
                let input = self.closed(*input)?;
                self.dependent(input, *subquery, kind, guard, &mut Vec::new())
            }
            Rel::Recursive(mut recursive) => {
                recursive.base.rel = self.closed(take(&mut recursive.base.rel))?;
                self.recursion(recursive, &[])
            }
            _ => {
                for input in rel.inputs_mut() {
                    *input = self.closed(take(input))?;
                }
                Ok(rel)
            }
        }
    }

    /// `input` is already decorrelated. `filters` are about to be applied to the result, and one that
    /// only asks whether the subquery has a match is removed in favour of a semi or anti join.
    fn dependent(
        &mut self,
        mut input: Rel,
        subquery: Rel,
        kind: Dependence,
        guard: Option<Expr>,
        filters: &mut Vec<Expr>,
    ) -> SqlResult<Rel> {
        let is_safe = !matches!(kind, Dependence::Scalar { .. })
            && !can_fail(&subquery)
            && !matches!(&kind, Dependence::Any { test, .. } if test.can_fail());
        let guard = guard.filter(|_| !is_safe).map(|guard| self.builder.compute(&mut input, guard));
        let mut outer = Outer { rel: input, guard };
        match kind {
            Dependence::Lateral { outer: false, on } => self.lateral(&mut outer, subquery.filter_all(on))?,
            Dependence::Lateral { outer: true, on } => {
                let mut subquery = self.joinable(&mut outer, subquery, Conditions::Any)?;
                subquery.on.extend(on);
                outer.join(JoinKind::Left, subquery);
            }
            Dependence::Scalar { columns } => self.scalar(&mut outer, subquery, columns)?,
            Dependence::Exists { output } => {
                let mark = self.existence(&mut outer, subquery, existence::take_requirement(filters, output))?;
                outer.map(vec![(output, mark)]);
            }
            Dependence::Any { output, test } => {
                let mark = self.any(&mut outer, subquery, test, output, filters)?;
                outer.map(vec![(output, mark)]);
            }
        }
        Ok(outer.rel)
    }

    /// What the subquery does to each row by itself, it can as well do after the join.
    fn lateral(&mut self, outer: &mut Outer, mut subquery: Rel) -> SqlResult<()> {
        let is_movable = outer.guard.is_none() && is_correlated(&subquery);
        match &mut subquery {
            Rel::Map { input, .. } | Rel::Filter { input, .. } | Rel::Expand { input, .. } if is_movable => {
                self.lateral(outer, take(input))?;
                **input = take(&mut outer.rel);
                outer.rel = subquery;
            }
            Rel::Values { columns, rows } if columns.is_empty() && rows.len() == 1 => {}
            Rel::Aggregate { input, keys, calls } if keys.is_empty() => self.totals(outer, take(input), take(calls))?,
            _ => {
                let subquery = self.joinable(outer, subquery, Conditions::Any)?;
                outer.join(JoinKind::Inner, subquery);
            }
        }
        Ok(())
    }

    fn joinable(&mut self, outer: &mut Outer, mut subquery: Rel, conditions: Conditions) -> SqlResult<Joinable> {
        let guard = outer.guard.filter(|_| can_fail(&subquery));
        if let Some(guard) = guard {
            self.gate(&mut outer.rel, guard, &mut subquery);
        }
        if !is_correlated(&subquery) {
            return Ok(Joinable { rel: self.closed(subquery)?, on: Vec::new() });
        }
        if guard.is_none()
            && let Some(Joinable { rel, on }) = self.lift(subquery.clone(), &subquery.outer_columns())
            && (conditions == Conditions::Any || lift::are_equalities(&on, &rel.columns()))
        {
            return Ok(Joinable { rel: self.closed(rel)?, on });
        }
        self.over_domain(&mut outer.rel, guard, subquery)
    }

    /// `expr` where the guard holds and `present` does, and NULL elsewhere.
    fn guarded(&self, outer: &Outer, present: Option<&Expr>, expr: Expr) -> Expr {
        let conditions: Vec<Expr> =
            outer.guard.map(|guard| self.builder.read(guard)).into_iter().chain(present.cloned()).collect();
        if conditions.is_empty() {
            return expr;
        }
        let otherwise = Expr::null(expr.ty.clone());
        Expr::case(vec![(Expr::and(conditions), expr)], otherwise)
    }
}

fn is_correlated(rel: &Rel) -> bool {
    !rel.outer_columns().is_empty()
}

fn can_fail(rel: &Rel) -> bool {
    rel.nodes().any(node_can_fail)
}

fn node_can_fail(rel: &Rel) -> bool {
    matches!(rel, Rel::Expand { .. } | Rel::Dependent { kind: Dependence::Scalar { .. }, .. })
        || rel.expressions().into_iter().any(Expr::can_fail)
}
