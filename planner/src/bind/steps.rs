//! Work that an expression needs done to its input first. The expression then reads the new columns.

use millrace_incremental::plan::TableCall;
use millrace_scalar::{Expr, SqlError, SqlResult, Volatility};

use super::Binder;
use super::scope::Clause;
use crate::logical::{ColumnId, ColumnSet, Dependence, Rel};

#[derive(Debug)]
pub(super) enum Step {
    Subquery {
        rel: Box<Rel>,
        kind: Dependence,
        guard: Option<Expr>,
    },
    Compute {
        column: ColumnId,
        expr: Expr,
    },
    /// A set-returning function.
    Expand {
        columns: Vec<ColumnId>,
        call: TableCall,
    },
}

impl Step {
    /// Those outside the subquery.
    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Subquery { kind: Dependence::Any { test, .. }, guard, .. } => {
                guard.iter_mut().chain([test]).collect()
            }
            Self::Subquery { guard, .. } => guard.iter_mut().collect(),
            Self::Compute { expr, .. } => vec![expr],
            Self::Expand { call, .. } => call.args.iter_mut().collect(),
        }
    }

    pub fn reads_any(&mut self, columns: &ColumnSet) -> bool {
        !columns.is_empty()
            && (self.exprs_mut().iter().flat_map(|expr| expr.columns()).any(|column| columns.contains(&column))
                || matches!(self, Self::Subquery { rel, .. } if !rel.outer_columns().is_disjoint(columns)))
    }

    pub fn outputs(&self) -> Vec<ColumnId> {
        match self {
            Self::Subquery { kind: Dependence::Exists { output } | Dependence::Any { output, .. }, .. }
            | Self::Compute { column: output, .. } => vec![*output],
            Self::Subquery { kind: Dependence::Scalar { columns }, .. } | Self::Expand { columns, .. } => {
                columns.clone()
            }
            Self::Subquery { rel, kind: Dependence::Lateral { .. }, .. } => rel.columns().into_iter().collect(),
        }
    }
}

/// Set-returning functions advance together, except that one waits for another whose result it reads.
pub(super) fn apply(mut rel: Rel, mut steps: Vec<Step>) -> Rel {
    while !steps.is_empty() {
        let (mut calls, mut expanded, mut waiting) = (Vec::new(), Vec::new(), ColumnSet::new());
        for mut step in std::mem::take(&mut steps) {
            if step.reads_any(&waiting) {
                waiting.extend(step.outputs());
                steps.push(step);
                continue;
            }
            match step {
                Step::Subquery { rel: subquery, kind, guard } => rel = rel.dependent(*subquery, kind, guard),
                Step::Compute { column, expr } => rel = rel.map(vec![(column, expr)]),
                Step::Expand { columns, call } => {
                    waiting.extend(&columns);
                    expanded.extend(columns);
                    calls.push(call);
                }
            }
        }
        if !calls.is_empty() {
            rel = rel.expand(calls, expanded, None);
        }
    }
    rel
}

/// `value` on the rows where `condition` is true, and no error on the others.
pub(super) fn only_where(condition: Expr, value: Expr) -> Expr {
    let otherwise = Expr::null(value.ty.clone());
    Expr::case(vec![(condition, value)], otherwise)
}

impl Binder<'_> {
    /// Prepares an operand that will be copied, so that a volatile one is still evaluated once.
    pub(super) fn evaluated_once(&mut self, expr: Expr) -> SqlResult<Expr> {
        if matches!(self.level().clause, Clause::Row(_)) || expr.volatility() != Volatility::Volatile {
            return Ok(expr);
        }
        self.count_relation()?;
        let column = self.builder.new_column(expr.ty.clone());
        self.level().steps.push(Step::Compute { column, expr });
        Ok(self.builder.read(column))
    }

    /// Makes steps harmless on the rows where `condition` is not true, which `construct` keeps from them.
    pub(super) fn guard(&mut self, steps: &mut [Step], condition: &Expr, construct: &str) -> SqlResult<()> {
        for step in steps {
            let condition = self.copy(condition)?;
            match step {
                Step::Subquery { guard, .. } => {
                    *guard = Some(Expr::and([condition].into_iter().chain(guard.take()).collect()))
                }
                Step::Compute { expr, .. } => *expr = only_where(condition, expr.clone()),
                Step::Expand { .. } => return Err(misplaced_set_function(construct)),
            }
        }
        Ok(())
    }
}

pub(super) fn misplaced_set_function(place: &str) -> SqlError {
    SqlError::unsupported(format!("set-returning functions are not allowed in {place}"))
        .hint("You might be able to move the set-returning function into a LATERAL FROM item.")
}
