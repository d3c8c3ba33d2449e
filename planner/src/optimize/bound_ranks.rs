//! Turns a ranking window with a bound on its rank into a top-N, which keeps and revises far fewer rows.

use millrace_incremental::plan::{WindowCall, WindowFunction};
use millrace_scalar::{Comparison, Datum, Expr, ExprKind};

use crate::logical::predicates::{Split, bigint};
use crate::logical::{ColumnId, ColumnSet, Rel, Top};

/// `predicates` are about to filter `rel`. Those that the top-N makes true are removed.
pub(super) fn bound_ranks(rel: &mut Rel, predicates: &mut Vec<Expr>) {
    let Rel::Window { input, partition, order, calls } = rel else { return };
    let [(rank, WindowCall { function: WindowFunction::Rank(ranking), .. })] = calls[..] else { return };
    let Some(limit) = predicates.iter().filter_map(|predicate| bound(predicate, rank)).map(|bound| bound.most).min()
    else {
        return;
    };
    predicates.retain(|predicate| !bound(predicate, rank).is_some_and(|bound| bound.admits_all_below));
    let top = Top {
        partition: std::mem::take(partition),
        order: std::mem::take(order),
        ranking,
        offset: 0,
        limit: Some(limit.max(0) as u64),
        rank: (limit != 1).then_some(rank),
    };
    let constant = (limit == 1).then(|| (rank, bigint(1)));
    *rel = std::mem::take(&mut **input).top(top).map(constant.into_iter().collect());
}

struct RankBound {
    most: i64,
    admits_all_below: bool,
}

fn bound(predicate: &Expr, rank: ColumnId) -> Option<RankBound> {
    let integer = |expr: &Expr| match expr.as_literal()? {
        Datum::Int(value) => Some(*value),
        _ => None,
    };
    if let ExprKind::InList { value, list } = &predicate.kind
        && value.as_column() == Some(rank)
    {
        let most = list.iter().map(integer).collect::<Option<Vec<_>>>()?.into_iter().max()?;
        return Some(RankBound { most, admits_all_below: false });
    }
    let split = Split::of(predicate, &ColumnSet::from([rank])).filter(|split| split.own.as_column().is_some())?;
    let value = integer(split.other)?;
    match split.op {
        Comparison::LtEq => Some(RankBound { most: value, admits_all_below: true }),
        Comparison::Lt => Some(RankBound { most: value.saturating_sub(1), admits_all_below: true }),
        Comparison::Eq => Some(RankBound { most: value, admits_all_below: value <= 1 }),
        _ => None,
    }
}
