//! `EXISTS`: a semi or anti join where a filter asks for one answer, and otherwise an outer join.

use millrace_incremental::plan::JoinKind;
use millrace_scalar::{Expr, ExprKind, SqlResult};

use super::{Conditions, Decorrelator, Joinable, Outer};
use crate::logical::{ColumnId, Rel};

/// Removes a filter that is just `mark` or its negation, and returns the value that it requires.
pub(super) fn take_requirement(filters: &mut Vec<Expr>, mark: ColumnId) -> Option<bool> {
    let required = |filter: &Expr| match &filter.kind {
        ExprKind::Not(negated) => (negated.as_column() == Some(mark)).then_some(false),
        _ => (filter.as_column() == Some(mark)).then_some(true),
    };
    let position = filters.iter().position(|filter| required(filter).is_some())?;
    required(&filters.remove(position))
}

impl Decorrelator<'_> {
    /// Returns whether the subquery has a row, after dropping the outer rows without a `required` answer.
    pub(super) fn existence(&mut self, outer: &mut Outer, subquery: Rel, required: Option<bool>) -> SqlResult<Expr> {
        let Some(wanted) = required else { return self.exists(outer, subquery) };
        let subquery = self.joinable(outer, essence(subquery), Conditions::Any)?;
        outer.join(if wanted { JoinKind::Semi } else { JoinKind::Anti }, subquery);
        Ok(Expr::bool(wanted))
    }

    /// Returns whether the subquery has a row. What is joined changes only when that answer does.
    pub(super) fn exists(&mut self, outer: &mut Outer, subquery: Rel) -> SqlResult<Expr> {
        let Joinable { mut rel, mut on } = self.joinable(outer, essence(subquery), Conditions::Equalities)?;
        let keys = self.grouping_columns(&mut rel, &mut on);
        let mut rel = rel.distinct(keys);
        let found = self.builder.compute(&mut rel, Expr::bool(true));
        outer.join(JoinKind::Left, Joinable { rel, on });
        Ok(self.builder.read(found).null_test().negated())
    }
}

/// Drops the last operators of a subquery for as long as they cannot change whether it has a row.
fn essence(subquery: Rel) -> Rel {
    match subquery {
        Rel::Map { input, .. } | Rel::Window { input, .. } => essence(*input),
        Rel::Aggregate { input, keys, .. } if !keys.is_empty() => essence(*input),
        Rel::TopN { input, top } if top.offset == 0 && top.limit != Some(0) => essence(*input),
        _ => subquery,
    }
}
