//! `UNION`, `INTERSECT` and `EXCEPT`, by counting each row's copies on either side.

use millrace_incremental::plan::AggregateCall;
use millrace_scalar::aggregate::AggregateFunction;
use millrace_scalar::{Comparison, Datum, Expr, ExprKind, SqlType};

use super::{Builder, ColumnId, Query, Rel};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

impl Builder {
    /// Both sides have the same types.
    pub fn set_operation(&mut self, operator: SetOperator, all: bool, left: Query, right: Query) -> Query {
        if operator == SetOperator::Union {
            let left = if all { left } else { without_distinct(left) };
            let Query { rel, columns } = self.union_all(vec![left, right]);
            return Query { rel: if all { rel } else { rel.distinct(columns.clone()) }, columns };
        }
        let sides = [(left, true), (right, false)].map(|(mut side, is_left)| {
            side.columns.extend(self.compute_all(&mut side.rel, vec![Expr::bool(is_left), Expr::bool(!is_left)]));
            side
        });
        let Query { rel, mut columns } = self.union_all(sides.into());
        let flags = columns.split_off(columns.len() - 2);
        let counts: Vec<_> = flags.into_iter().map(|flag| self.count_rows(Some(flag))).collect();
        let (left, right) = (self.read(counts[0].0), self.read(counts[1].0));
        let mut rel = rel.aggregate(columns.clone(), counts);

        let zero = || Expr::literal(Datum::Int(0), SqlType::Int8);
        let exceeds = |more: &Expr, less: Expr| Expr::compare(Comparison::Gt, more.clone(), less);
        rel = rel.filter_all(match (operator, all) {
            (SetOperator::Intersect, _) => vec![exceeds(&left, zero()), exceeds(&right, zero())],
            (_, true) => vec![exceeds(&left, right.clone())],
            (_, false) => vec![exceeds(&left, zero()), Expr::compare(Comparison::Eq, right.clone(), zero())],
        });
        if all {
            let copies = match operator {
                SetOperator::Intersect => Expr::case(vec![(exceeds(&left, right.clone()), right)], left),
                _ => Expr { kind: ExprKind::Call { name: "-".into(), args: vec![left, right] }, ty: SqlType::Int8 },
            };
            let count = self.compute(&mut rel, copies);
            rel = Rel::Repeat { input: Box::new(rel), count };
        }
        Query { rel, columns }
    }

    /// There is at least one input, and all have the same types.
    pub fn union_all(&mut self, queries: Vec<Query>) -> Query {
        let columns = self.columns_like(&queries[0].columns);
        let mut inputs = Vec::new();
        for query in queries {
            match query.rel {
                Rel::Union { inputs: nested, columns } if columns == query.columns => inputs.extend(nested),
                _ => inputs.push(query),
            }
        }
        Query { rel: Rel::Union { inputs, columns: columns.clone() }, columns }
    }

    /// `count(*)`, and a new column for it.
    pub(crate) fn count_rows(&mut self, filter: Option<ColumnId>) -> (ColumnId, AggregateCall) {
        let function = AggregateFunction::Count;
        let call = AggregateCall { function, args: Vec::new(), distinct: false, filter, order: Vec::new() };
        (self.new_column(SqlType::Int8), call)
    }
}

/// Lets a chain of `UNION`s remove duplicates once, at its end.
fn without_distinct(query: Query) -> Query {
    match query.rel {
        Rel::Aggregate { input, keys, calls } if calls.is_empty() && !keys.is_empty() && keys == query.columns => {
            Query { rel: *input, columns: keys }
        }
        _ => query,
    }
}
