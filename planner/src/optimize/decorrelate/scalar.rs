//! Subqueries that give one row for each outer row.

use std::mem::take;

use millrace_incremental::plan::{AggregateCall, JoinKind};
use millrace_scalar::aggregate::AggregateFunction;
use millrace_scalar::{Comparison, Expr, ExprKind, SqlError, SqlResult, SqlState, SqlType};

use super::{Conditions, Decorrelator, Joinable, Outer, is_correlated};
use crate::logical::predicates::bigint;
use crate::logical::{ColumnId, ColumnSet, Rel};

impl Decorrelator<'_> {
    pub(super) fn scalar(&mut self, outer: &mut Outer, mut subquery: Rel, columns: Vec<ColumnId>) -> SqlResult<()> {
        // The select list is computed after the join, and so only for rows that an outer row asks for.
        let mut maps = Vec::new();
        if outer.guard.is_some() || is_correlated(&subquery) {
            while let Rel::Map { input, columns } = subquery {
                maps.push(columns);
                subquery = *input;
            }
        }
        let present = if has_exactly_one_row(&subquery) {
            self.lateral(outer, subquery)?;
            None
        } else if self.builder.facts(&subquery).at_most_one_row() {
            let present = self.builder.compute(&mut subquery, Expr::bool(true));
            let subquery = self.joinable(outer, subquery, Conditions::Any)?;
            outer.join(JoinKind::Left, subquery);
            Some(self.builder.read(present))
        } else {
            let read: ColumnSet = maps.iter().flatten().flat_map(|(_, expr)| expr.columns()).chain(columns).collect();
            let wanted = &read & &subquery.columns();
            Some(self.only_row(outer, subquery, wanted)?)
        };
        for columns in maps.into_iter().rev() {
            let guard = |(column, expr)| (column, self.guarded(outer, present.as_ref(), expr));
            let columns = columns.into_iter().map(guard).collect();
            outer.map(columns);
        }
        Ok(())
    }

    /// Adds the `wanted` columns of a subquery that may have too many rows. Returns whether it has one.
    fn only_row(&mut self, outer: &mut Outer, subquery: Rel, wanted: ColumnSet) -> SqlResult<Expr> {
        let mut calls = vec![self.builder.count_rows(None)];
        calls.extend(wanted.iter().map(|&column| self.extreme(AggregateFunction::Min, column)));
        let results: Vec<Expr> = calls.iter().map(|(column, _)| self.builder.read(*column)).collect();
        self.totals(outer, subquery, calls)?;

        let count_is = |op| Expr::compare(op, results[0].clone(), bigint(1));
        let message = "more than one row returned by a subquery used as an expression";
        let checked = |value: Expr| {
            let raise = Expr {
                kind: ExprKind::Raise(SqlError::new(SqlState::CardinalityViolation, message)),
                ty: value.ty.clone(),
            };
            Expr::case(vec![(count_is(Comparison::Gt), raise)], value)
        };
        let values = results[1..].iter().map(|value| self.guarded(outer, None, checked(value.clone())));
        let columns = wanted.into_iter().zip(values).collect();
        outer.map(columns);
        Ok(checked(count_is(Comparison::Eq)))
    }

    /// `min` or `max` of `column`, and a new column for it.
    pub(super) fn extreme(&mut self, function: AggregateFunction, column: ColumnId) -> (ColumnId, AggregateCall) {
        let call = AggregateCall { function, args: vec![column], distinct: false, filter: None, order: Vec::new() };
        (self.builder.new_column(self.builder.type_of(column).clone()), call)
    }

    /// Adds `calls` over all the subquery's rows for each outer row.
    pub(super) fn totals(
        &mut self,
        outer: &mut Outer,
        subquery: Rel,
        calls: Vec<(ColumnId, AggregateCall)>,
    ) -> SqlResult<()> {
        let subquery = self.joinable(outer, subquery, Conditions::Equalities)?;
        outer.rel = self.join_totals(take(&mut outer.rel), subquery, calls);
        Ok(())
    }

    /// An outer row without a group gets the totals of no rows: 0 for a count, and otherwise NULL.
    pub(super) fn join_totals(&mut self, outer: Rel, rows: Joinable, mut calls: Vec<(ColumnId, AggregateCall)>) -> Rel {
        let Joinable { mut rel, mut on } = rows;
        if on.is_empty() {
            return outer.join(JoinKind::Inner, rel.aggregate(Vec::new(), calls), on);
        }
        let mut counts = Vec::new();
        for (column, _) in calls.iter_mut().filter(|(_, call)| call.function == AggregateFunction::Count) {
            let padded = self.builder.new_column(SqlType::Int8);
            let kind = ExprKind::Coalesce(vec![self.builder.read(padded), bigint(0)]);
            counts.push((std::mem::replace(column, padded), Expr { kind, ty: SqlType::Int8 }));
        }
        let keys = self.grouping_columns(&mut rel, &mut on);
        outer.join(JoinKind::Left, rel.aggregate(keys, calls), on).map(counts)
    }
}

fn has_exactly_one_row(rel: &Rel) -> bool {
    match rel {
        Rel::Map { input, .. } => has_exactly_one_row(input),
        Rel::Aggregate { keys, .. } => keys.is_empty(),
        Rel::Values { rows, .. } => rows.len() == 1,
        _ => false,
    }
}
