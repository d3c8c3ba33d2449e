//! Lifts a subquery's correlated predicates to its top, where they become a join's conditions.
//!
//! The operators that a predicate is lifted over then see the rows of every outer value, and those
//! of none. So it is never lifted over one that can fail.

use std::mem::take;

use millrace_incremental::plan::JoinKind;
use millrace_scalar::Expr;

use super::{Decorrelator, Joinable, can_fail, node_can_fail};
use crate::logical::predicates::{Split, is_harmless, reads_any};
use crate::logical::{ColumnId, ColumnSet, Rel, without_repeats};

/// Whether each condition either reads none of `columns` or equates them with an outer value.
pub(super) fn are_equalities(on: &[Expr], columns: &ColumnSet) -> bool {
    on.iter().all(|condition| {
        !reads_any(condition, columns) || Split::equality(condition, columns).is_some_and(|s| is_harmless(s.own))
    })
}

impl Decorrelator<'_> {
    /// Succeeds if that leaves `rel` reading nothing of `outer`.
    pub(super) fn lift(&mut self, mut rel: Rel, outer: &ColumnSet) -> Option<Joinable> {
        if rel.outer_columns().is_disjoint(outer) {
            return Some(Joinable { rel, on: Vec::new() });
        }
        let mut on = Vec::new();
        let lifted_inputs = match &rel {
            Rel::Join { kind: JoinKind::Inner, .. } => 2,
            Rel::Join { kind: JoinKind::Right | JoinKind::Full, .. } | Rel::Union { .. } | Rel::Recursive(_) => 0,
            Rel::Aggregate { keys, .. } if keys.is_empty() => 0,
            Rel::Sessions { .. } => 0,
            Rel::Dependent { subquery, .. } if can_fail(subquery) => 0,
            _ => 1,
        };
        for input in rel.inputs_mut().into_iter().take(lifted_inputs) {
            let lifted = self.lift(take(input), outer)?;
            *input = lifted.rel;
            on.extend(lifted.on);
        }
        match &mut rel {
            Rel::Filter { predicates, .. } | Rel::Join { kind: JoinKind::Inner, on: predicates, .. } => {
                for predicate in take(predicates) {
                    let rises = reads_any(&predicate, outer) || !(on.is_empty() || is_harmless(&predicate));
                    if rises { on.push(predicate) } else { predicates.push(predicate) }
                }
            }
            Rel::Aggregate { input, keys, .. } | Rel::Window { input, partition: keys, .. } => {
                self.group_by_conditions(input, keys, &mut on)?;
            }
            Rel::TopN { input, top } => self.group_by_conditions(input, &mut top.partition, &mut on)?,
            other if node_can_fail(other) => return None,
            _ => {}
        }
        rel.outer_columns().is_disjoint(outer).then_some(Joinable { rel, on })
    }

    fn group_by_conditions(&mut self, input: &mut Rel, keys: &mut Vec<ColumnId>, on: &mut [Expr]) -> Option<()> {
        are_equalities(on, &input.columns()).then(|| {
            *keys = without_repeats([self.grouping_columns(input, on), take(keys)].concat());
        })
    }

    /// Makes the equalities in `on` compare plain columns of `rel`, and returns those. The rows for
    /// an outer value are then one group of them.
    pub(super) fn grouping_columns(&mut self, rel: &mut Rel, on: &mut [Expr]) -> Vec<ColumnId> {
        let columns = rel.columns();
        let mut keys = Vec::new();
        for condition in on {
            if let Some(Split { own, op, other }) = Split::equality(condition, &columns) {
                let key = self.builder.compute(rel, own.clone());
                keys.push(key);
                *condition = Expr::compare(op, self.builder.read(key), other.clone());
            }
        }
        keys
    }
}
