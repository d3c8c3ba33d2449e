//! Moves each predicate towards the scans, and narrows the outer joins whose padded rows it rejects.
//!
//! A predicate that can fail moves only where it meets the same rows: never into an inner join's
//! inputs, which is left to join ordering, and never past an earlier predicate that stays.

use std::collections::{HashMap, HashSet};
use std::mem::take;

use millrace_incremental::plan::JoinKind;
use millrace_scalar::row::key_is_exact;
use millrace_scalar::{Comparison, Expr, ExprKind};

use super::bound_ranks::bound_ranks;
use crate::logical::predicates::{is_harmless, is_volatile, reads_any, reads_clock, reads_only, rejects_null_in};
use crate::logical::{Builder, ColumnId, ColumnSet, Dependence, Rel};

pub(super) fn push_predicates(builder: &mut Builder, rel: &mut Rel) {
    push(builder, rel, Vec::new());
}

/// Whether every row of a node's input comes out of it, and so would meet a predicate above it.
#[derive(Clone, Copy, PartialEq)]
enum Rows {
    AllKept,
    SomeDropped,
}

/// Filters `rel` by `predicates`, in order.
fn push(builder: &Builder, rel: &mut Rel, mut predicates: Vec<Expr>) {
    while let Rel::Filter { input, predicates: earlier } = rel {
        predicates.splice(0..0, take(earlier));
        *rel = take(input);
    }
    let mut seen = HashSet::new();
    predicates.retain(|predicate| is_volatile(predicate) || seen.insert(predicate.clone()));
    bound_ranks(rel, &mut predicates);
    let exact = |columns: &[ColumnId]| columns.iter().copied().filter(|&c| key_is_exact(builder.type_of(c))).collect();
    match rel {
        Rel::Map { input, columns } => {
            substitute_aliases(&mut predicates, columns);
            let below = take_within(&mut predicates, &input.columns(), Rows::AllKept);
            push(builder, input, below);
        }
        Rel::AsOf { left, right, .. } | Rel::Lookup { left, right, .. } => {
            let below = take_within(&mut predicates, &left.columns(), Rows::SomeDropped);
            push(builder, left, below);
            push(builder, right, Vec::new());
        }
        Rel::Expand { input, .. } | Rel::Repeat { input, .. } => {
            let below = take_within(&mut predicates, &input.columns(), Rows::SomeDropped);
            push(builder, input, below);
        }
        Rel::Aggregate { input, keys, .. } if !keys.is_empty() => {
            // A filter by the clock keeps its input, so it is better off with the groups, where a watermark frees them.
            let (keys, times) = (exact(keys), predicates.iter().any(reads_clock).then(|| event_times(input)));
            let stays = |predicate: &Expr| reads_clock(predicate) && times.iter().any(|it| reads_any(predicate, it));
            let below = take_movable(&mut predicates, Rows::AllKept, |it| reads_only(it, &keys) && !stays(it));
            push(builder, input, below);
        }
        Rel::TopN { input, top } => {
            let below = take_within(&mut predicates, &exact(&top.partition), Rows::SomeDropped);
            push(builder, input, below);
        }
        Rel::Window { input, partition, .. } | Rel::Sessions { input, partition, .. } => {
            let below = take_within(&mut predicates, &exact(partition), Rows::AllKept);
            push(builder, input, below);
        }
        Rel::Union { inputs, columns } => {
            let below = take_within(&mut predicates, &columns.iter().copied().collect(), Rows::AllKept);
            for input in inputs {
                let inner: HashMap<_, _> = columns.iter().zip(&input.columns).collect();
                let mut below = below.clone();
                below.iter_mut().for_each(|predicate| predicate.renumber_columns(&|column| *inner[&column]));
                push(builder, &mut input.rel, below);
            }
        }
        Rel::Join { kind, left, right, on } => push_into_join(builder, kind, [left, right], on, &mut predicates),
        Rel::Dependent { input, subquery, kind, .. } => {
            let mut added = subquery.columns();
            if let Dependence::Exists { output } | Dependence::Any { output, .. } = kind {
                added.insert(*output);
            }
            let rows = if matches!(kind, Dependence::Lateral { .. }) { Rows::SomeDropped } else { Rows::AllKept };
            let below = take_movable(&mut predicates, rows, |predicate| !reads_any(predicate, &added));
            push(builder, input, below);
            push(builder, subquery, Vec::new());
        }
        _ => rel.inputs_mut().into_iter().for_each(|input| push(builder, input, Vec::new())),
    }
    rel.replace(|rel| rel.filter_all(predicates));
}

/// The columns at or below `rel` that have a watermark, or are computed from one that has.
fn event_times(rel: &Rel) -> ColumnSet {
    let mut times = ColumnSet::new();
    for rel in rel.nodes().collect::<Vec<_>>().into_iter().rev() {
        match rel {
            Rel::Scan { relation, columns } => {
                let is_bounded = |position| relation.frontiers.iter().any(|bound| bound.column == position);
                times.extend(columns.iter().filter(|pair| is_bounded(pair.0)).map(|pair| pair.1));
            }
            Rel::Map { columns, .. } => {
                for (column, expr) in columns {
                    times.extend(reads_any(expr, &times).then_some(*column));
                }
            }
            Rel::Expand { calls, columns, .. }
                if calls.iter().flat_map(|call| &call.args).any(|arg| reads_any(arg, &times)) =>
            {
                times.extend(columns);
            }
            _ => {}
        }
    }
    times
}

fn push_into_join(
    builder: &Builder,
    kind: &mut JoinKind,
    [left, right]: [&mut Rel; 2],
    on: &mut Vec<Expr>,
    above: &mut Vec<Expr>,
) {
    if *kind == JoinKind::Right {
        std::mem::swap(left, right);
        *kind = JoinKind::Left;
    }
    let (left_columns, right_columns) = (left.columns(), right.columns());
    let not_null: ColumnSet = above.iter().flat_map(rejects_null_in).collect();
    match (*kind, !not_null.is_disjoint(&left_columns), !not_null.is_disjoint(&right_columns)) {
        (JoinKind::Left, _, true) | (JoinKind::Full, true, true) => *kind = JoinKind::Inner,
        (JoinKind::Full, true, false) => *kind = JoinKind::Left,
        (JoinKind::Full, false, true) => {
            *kind = JoinKind::Right;
            return push_into_join(builder, kind, [left, right], on, above);
        }
        _ => {}
    }
    let mut to_left = match kind {
        JoinKind::Inner => {
            on.append(above);
            Vec::new()
        }
        JoinKind::Left => take_within(above, &left_columns, Rows::AllKept),
        JoinKind::Semi | JoinKind::Anti => take_within(above, &left_columns, Rows::SomeDropped),
        JoinKind::Right | JoinKind::Full => Vec::new(),
    };
    let mut to_right = Vec::new();
    let drops_left_rows = matches!(kind, JoinKind::Inner | JoinKind::Semi);
    if drops_left_rows {
        to_left.extend(take_within(on, &left_columns, Rows::SomeDropped));
    }
    if *kind != JoinKind::Full {
        to_right = take_within(on, &right_columns, Rows::SomeDropped);
        let implied_on_left = if drops_left_rows { implied(&to_right, on, &left_columns) } else { Vec::new() };
        to_right.extend(implied(&to_left, on, &right_columns));
        to_left.extend(implied_on_left);
    }
    push(builder, left, to_left);
    push(builder, right, to_right);
}

/// Carries comparisons with constants across the equalities in `on`, to the side that gives `columns`.
fn implied(predicates: &[Expr], on: &[Expr], columns: &ColumnSet) -> Vec<Expr> {
    let equal_columns = on.iter().filter_map(|condition| match &condition.kind {
        ExprKind::Compare { op: Comparison::Eq | Comparison::NotDistinct, left, right } => {
            Some((left.as_column()?, right.as_column()?))
        }
        _ => None,
    });
    let compares_with_constants = |predicate: &Expr, column| {
        matches!(predicate.kind, ExprKind::Compare { .. } | ExprKind::InList { .. })
            && predicate.children().iter().all(|side| side.as_column() == Some(column) || side.as_literal().is_some())
    };
    let mut implied = Vec::new();
    for (from, to) in equal_columns.flat_map(|(a, b)| [(a, b), (b, a)]).filter(|(_, to)| columns.contains(to)) {
        for mut predicate in predicates.iter().filter(|predicate| compares_with_constants(predicate, from)).cloned() {
            predicate.renumber_columns(&|_| to);
            implied.push(predicate);
        }
    }
    implied
}

/// Only columns and literals are substituted, so nothing is computed twice.
fn substitute_aliases(predicates: &mut [Expr], columns: &[(ColumnId, Expr)]) {
    let is_alias = |(_, expr): &&(ColumnId, Expr)| matches!(expr.kind, ExprKind::Column(_) | ExprKind::Literal(_));
    let aliases: HashMap<_, _> = columns.iter().filter(is_alias).map(|(column, expr)| (*column, &expr.kind)).collect();
    for predicate in predicates {
        predicate.rewrite(&mut |expr| {
            if let Some(&kind) = expr.as_column().and_then(|column| aliases.get(&column)) {
                expr.kind = kind.clone();
            }
        });
    }
}

fn take_within(predicates: &mut Vec<Expr>, columns: &ColumnSet, rows: Rows) -> Vec<Expr> {
    take_movable(predicates, rows, |predicate| reads_only(predicate, columns))
}

fn take_movable(predicates: &mut Vec<Expr>, rows: Rows, fits: impl Fn(&Expr) -> bool) -> Vec<Expr> {
    let mut meets_same_rows = rows == Rows::AllKept;
    let moves = |predicate: &mut Expr| {
        let moves = fits(predicate) && if meets_same_rows { !is_volatile(predicate) } else { is_harmless(predicate) };
        meets_same_rows &= moves;
        moves
    };
    predicates.extract_if(.., moves).collect()
}
