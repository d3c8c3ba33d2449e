//! Turns a relation joined with its own per-group maximum or minimum into a top-1 with ties.
//!
//! The join would keep every row. Over append-only input, the top-1 keeps only those that lead.

use std::collections::HashMap;
use std::mem::take;

use millrace_incremental::plan::{AggregateCall, JoinKind, Ranking, RelationId, SortKey};
use millrace_scalar::aggregate::AggregateFunction;
use millrace_scalar::row::{Order, key_is_exact};
use millrace_scalar::{Comparison, Expr};

use crate::logical::predicates::Split;
use crate::logical::{Builder, ColumnId, ColumnSet, Rel, SharedId, Top};

pub(super) fn rank_extremes(builder: &mut Builder, root: &mut Rel) {
    root.visit_mut(&mut |rel| {
        let Rel::Join { kind: JoinKind::Inner, left, right, on } = rel else { return };
        let (rows, leaders) = match (Leaders::of(builder, left, right, on), Leaders::of(builder, right, left, on)) {
            (Some(leaders), _) => (left, leaders),
            (_, Some(leaders)) => (right, leaders),
            _ => return,
        };
        let top = take(&mut **rows).filter_all(leaders.not_null).top(leaders.top);
        *rel = top.map(leaders.aliases).filter_all(leaders.other_conditions);
    });
}

#[derive(PartialEq)]
enum Source {
    Stored(RelationId),
    Shared(SharedId),
}

/// What `rel` reads whole, and which of its columns each of those of `rel` is.
fn source(rel: &Rel) -> Option<(Source, HashMap<ColumnId, usize>)> {
    let (source, columns) = match rel {
        Rel::Scan { relation, columns } if relation.changes.is_none() => (Source::Stored(relation.id), columns),
        Rel::Shared { id, columns } => (Source::Shared(*id), columns),
        _ => return None,
    };
    Some((source, columns.iter().map(|&(origin, column)| (column, origin)).collect()))
}

struct Leaders {
    not_null: Vec<Expr>,
    top: Top,
    /// The aggregate's columns, each as the column of the rows that it equals.
    aliases: Vec<(ColumnId, Expr)>,
    other_conditions: Vec<Expr>,
}

impl Leaders {
    fn of(builder: &Builder, rows: &Rel, groups: &Rel, on: &[Expr]) -> Option<Self> {
        let Rel::Aggregate { input, keys, calls } = groups else { return None };
        let [(extreme, AggregateCall { function, args, filter: None, .. })] = &calls[..] else { return None };
        let descending = match function {
            AggregateFunction::Max => true,
            AggregateFunction::Min => false,
            _ => return None,
        };
        let ((source, origins), (grouped_source, grouped_origins)) = (source(rows)?, source(input)?);
        if source != grouped_source {
            return None;
        }
        let (mut other_conditions, mut aliases, mut matched) = (on.to_vec(), Vec::new(), Vec::new());
        for (output, argument) in keys.iter().map(|&key| (key, key)).chain([(*extreme, args[0])]) {
            let equal_column = |(at, condition): (usize, &Expr)| {
                let split = Split::of(condition, &ColumnSet::from([output]))?;
                let column = split.own.as_column().and(split.other.as_column())?;
                let is_same = split.op == Comparison::Eq && origins.get(&column) == grouped_origins.get(&argument);
                (is_same && key_is_exact(&split.own.ty)).then_some((at, column))
            };
            let (at, column) = other_conditions.iter().enumerate().find_map(equal_column)?;
            other_conditions.remove(at);
            aliases.push((output, Expr::column(column, builder.type_of(output).clone())));
            matched.push(column);
        }
        let not_null = matched.iter().map(|&column| builder.read(column).null_test().negated()).collect();
        let order = vec![SortKey { column: matched.pop()?, order: Order { descending, nulls_first: descending } }];
        let top = Top { partition: matched, order, ranking: Ranking::Rank, offset: 0, limit: Some(1), rank: None };
        Some(Self { not_null, top, aliases, other_conditions })
    }
}
