//! `JOIN … FOR SYSTEM_TIME AS OF`: the version that a row's event time picks, or the rows that it finds on arrival.

use millrace_incremental::plan::{Frontier, JoinKind};
use millrace_scalar::{Expr, SqlError, SqlResult, SqlState, Volatility};
use sqlparser::ast::{self, JoinConstraint, TableFactor, TableVersion};

use super::clock::is_proctime;
use super::from::{Input, aliased};
use super::naming::{parts, start};
use super::{Binder, Located, error, unsupported};
use crate::logical::{ColumnId, Rel};

/// The time after `AS OF`, if the item has one.
pub(super) fn system_time(factor: &TableFactor) -> Option<&ast::Expr> {
    match factor {
        TableFactor::Table { version: Some(TableVersion::ForSystemTimeAsOf(time)), .. } => Some(time),
        _ => None,
    }
}

pub(super) fn misplaced_system_time() -> SqlError {
    SqlError::unsupported("FOR SYSTEM_TIME must follow the relation on the right of a JOIN or a LEFT JOIN")
}

/// The scanned columns of `rel` that time bounds, with whether it is the clock that does.
fn time_columns(rel: &Rel) -> Vec<(ColumnId, bool)> {
    let mut found = Vec::new();
    for node in rel.nodes() {
        let Rel::Scan { relation, columns } = node else { continue };
        for (position, column) in columns {
            let bound = relation.frontiers.iter().find(|bound| bound.column == *position);
            found.extend(bound.map(|bound| (*column, bound.frontier == Frontier::Clock)));
        }
    }
    found
}

/// The column that tells a relation's versions apart. Event time goes before processing time.
fn version_column(rel: &Rel) -> SqlResult<ColumnId> {
    let mut candidates = if matches!(rel, Rel::Scan { .. }) { time_columns(rel) } else { Vec::new() };
    if candidates.len() > 1 {
        candidates.retain(|(_, is_clock)| !is_clock);
    }
    match candidates[..] {
        [(column, _)] => Ok(column),
        _ => Err(SqlError::unsupported("a join as of event time needs a relation with one time column")
            .detail("That is a table or source with a WATERMARK clause, or a materialized view that keeps its column.")
            .hint("To join with the rows that are there when a row arrives, write AS OF proctime().")),
    }
}

impl Binder<'_> {
    pub(super) fn temporal_join(
        &mut self,
        kind: JoinKind,
        mut left: Input,
        join: &ast::Join,
        constraint: &JoinConstraint,
    ) -> SqlResult<Input> {
        let (
            TableFactor::Table { name, alias, args: None, sample: None, .. },
            Some(time),
            JoinKind::Inner | JoinKind::Left,
        ) = (&join.relation, system_time(&join.relation), kind)
        else {
            return Err(misplaced_system_time());
        };
        self.count_relation()?;
        let right = aliased(self.named_input(&parts(name)?, None)?, alias.as_ref())?;
        for side in [&left, &right] {
            self.check_not_recursive(&side.rel, "FOR SYSTEM_TIME")?;
        }
        let times = self.event_times(&mut left, &right, time)?;
        let mut joined = self.join(kind, left, right, constraint)?;
        // `USING` computes its merged columns above the join.
        let rel = match &mut joined.rel {
            Rel::Map { input, .. } => &mut **input,
            rel => rel,
        };
        let Rel::Join { left, right, on, .. } = std::mem::take(rel) else {
            return Err(unsupported("a subquery in the condition of a join FOR SYSTEM_TIME"));
        };
        let (outer, on) = (kind == JoinKind::Left, Expr::and(on));
        *rel = match times {
            Some(times) => self.builder.as_of_join(*left, *right, outer, on, times),
            None => left.lookup(*right, outer, on),
        };
        Ok(joined)
    }

    /// A column of each side, or `None` if the join is as of processing time.
    fn event_times(
        &mut self,
        left: &mut Input,
        right: &Input,
        written: &ast::Expr,
    ) -> SqlResult<Option<[ColumnId; 2]>> {
        if is_proctime(written) {
            return Ok(None);
        }
        let time;
        (time, left.items) =
            self.with_scope(std::mem::take(&mut left.items), |this| this.row_value(written, "AS OF"))?;
        if time.as_column().is_some_and(|column| time_columns(&left.rel).contains(&(column, true))) {
            return Ok(None);
        } else if time.volatility() != Volatility::Immutable {
            let message = "the time after AS OF must come from the left side of the join, or be proctime()";
            return Err(error(SqlState::InvalidColumnReference, message)).located(|| start(written));
        }
        let version = version_column(&right.rel)?;
        let ty = self.builder.type_of(version).unconstrained();
        let time = self.coerce(time, &ty, "AS OF").located(|| start(written))?;
        Ok(Some([self.builder.compute(&mut left.rel, time), version]))
    }
}
