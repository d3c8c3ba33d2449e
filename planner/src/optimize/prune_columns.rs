//! Removes the columns that nothing reads, and the operators that only made those.

use std::mem::take;

use super::Forest;
use crate::logical::predicates::is_volatile;
use crate::logical::{ColumnSet, Dependence, Rel};

pub(super) fn prune_columns(forest: &mut Forest) {
    let shared = vec![ColumnSet::new(); forest.builder.shared.len()];
    let mut needs = Needs { shared, aging: &forest.aging };
    prune(&mut forest.result.rel, forest.result.columns.iter().copied().collect(), &mut needs);
    for id in forest.shared_in_use().into_iter().rev() {
        let (query, needed) = (&mut forest.builder.shared[id], take(&mut needs.shared[id]));
        query.columns = needed.iter().copied().collect();
        prune(&mut query.rel, needed, &mut needs);
    }
}

struct Needs<'a> {
    /// What has been asked of each shared subplan so far.
    shared: Vec<ColumnSet>,
    aging: &'a ColumnSet,
}

fn prune(rel: &mut Rel, mut needed: ColumnSet, needs: &mut Needs) {
    while let Some(replacement) = prune_node(rel, &needed) {
        *rel = replacement;
    }
    needed.extend(rel.columns_read());
    if matches!(rel, Rel::Join { .. } | Rel::TopN { .. }) {
        needed.extend(needs.aging);
    }
    match rel {
        Rel::Shared { id, columns } => needs.shared[*id].extend(columns.iter().map(|pair| pair.0)),
        Rel::Dependent { input, subquery, .. } => {
            prune(subquery, needed.clone(), needs);
            needed.extend(subquery.outer_columns());
            prune(input, needed, needs);
        }
        Rel::Union { inputs, .. } => {
            for input in inputs {
                prune(&mut input.rel, input.columns.iter().copied().collect(), needs);
            }
        }
        _ => rel.inputs_mut().into_iter().for_each(|input| prune(input, needed.clone(), needs)),
    }
}

/// Drops the columns that `rel` makes in vain. If that leaves it no work, returns what replaces it.
fn prune_node(rel: &mut Rel, needed: &ColumnSet) -> Option<Rel> {
    match rel {
        Rel::Scan { columns, .. } | Rel::Shared { columns, .. } => columns.retain(|pair| needed.contains(&pair.1)),
        Rel::Values { columns, rows } => {
            let kept: Vec<bool> = columns.iter().map(|column| needed.contains(column)).collect();
            rows.iter_mut().for_each(|row| retain_by(row, &kept));
            retain_by(columns, &kept);
        }
        Rel::Union { inputs, columns } => {
            let kept: Vec<bool> = columns.iter().map(|column| needed.contains(column)).collect();
            inputs.iter_mut().for_each(|input| retain_by(&mut input.columns, &kept));
            retain_by(columns, &kept);
        }
        Rel::Map { input, columns } => {
            columns.retain(|(column, expr)| needed.contains(column) || is_volatile(expr));
            return columns.is_empty().then(|| take(&mut **input));
        }
        Rel::Window { input, calls, .. } => {
            calls.retain(|(column, _)| needed.contains(column));
            return calls.is_empty().then(|| take(&mut **input));
        }
        Rel::Aggregate { keys, calls, .. } => {
            calls.retain(|(column, _)| needed.contains(column));
            return (keys.is_empty() && calls.is_empty()).then(Rel::default);
        }
        Rel::Expand { ordinality, .. } => *ordinality = ordinality.filter(|column| needed.contains(column)),
        Rel::TopN { top, .. } => top.rank = top.rank.filter(|column| needed.contains(column)),
        Rel::Dependent { input, kind, .. } => {
            let is_needed = match kind {
                Dependence::Lateral { .. } => true,
                Dependence::Exists { output } | Dependence::Any { output, .. } => needed.contains(output),
                Dependence::Scalar { columns } => {
                    columns.retain(|column| needed.contains(column));
                    !columns.is_empty()
                }
            };
            return (!is_needed).then(|| take(&mut **input));
        }
        _ => {}
    }
    None
}

fn retain_by<T>(items: &mut Vec<T>, kept: &[bool]) {
    let mut kept = kept.iter();
    items.retain(|_| kept.next() == Some(&true));
}
