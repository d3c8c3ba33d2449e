//! Aggregates rows before they are given their windows.
//!
//! Sliding and cumulating windows then share the totals of their slices, so that a row is counted once
//! and not once for each window. A session keeps its totals, and not its rows.

use std::mem::take;

use millrace_incremental::plan::AggregateCall;
use millrace_scalar::aggregate::AggregateFunction::{Count, Max, Min, Spread, Sum};
use millrace_scalar::row::key_is_exact;
use millrace_scalar::{CastContext, Expr, ExprKind, SqlType};

use super::time::is_sliding_window;
use crate::logical::predicates::{reads_any, reads_only};
use crate::logical::{Builder, ColumnId, ColumnSet, Rel};

type Calls = Vec<(ColumnId, AggregateCall)>;
type Maps = Vec<Vec<(ColumnId, Expr)>>;

pub(super) fn aggregate_early(builder: &mut Builder, rel: &mut Rel) {
    rel.inputs_mut().into_iter().for_each(|input| aggregate_early(builder, input));
    if let Some(grouping) = Grouping::of(rel) {
        let early = match grouping.windows {
            Rel::Sessions { .. } => by_session(builder, grouping),
            _ => by_slice(builder, grouping),
        };
        if let Some(early) = early {
            *rel = early;
        }
    }
}

/// An aggregate over windows, with the maps between the two sorted by what they read.
struct Grouping {
    keys: Vec<ColumnId>,
    calls: Calls,
    windows: Rel,
    /// The columns that depend on the window alone, and the maps that make some of them.
    window_columns: ColumnSet,
    window_maps: Maps,
    row_maps: Maps,
}

impl Grouping {
    fn of(rel: &Rel) -> Option<Self> {
        let Rel::Aggregate { input, keys, calls } = rel else { return None };
        let (mut windows, mut maps) = (&**input, Vec::new());
        while let Rel::Map { input, columns } = windows {
            maps.push(columns);
            windows = input;
        }
        match windows {
            Rel::Sessions { calls: None, .. } => {}
            Rel::Expand { calls, ordinality: None, .. } if is_sliding_window(calls) => {}
            _ => return None,
        }
        let mut window_columns: ColumnSet = windows.defined().into_iter().copied().collect();
        let (mut window_maps, mut row_maps) = (Maps::new(), Maps::new());
        for map in maps.into_iter().rev() {
            let (of_window, of_row): (Vec<_>, _) =
                map.iter().cloned().partition(|(_, expr)| reads_any(expr, &window_columns));
            if !of_window.iter().all(|(_, expr)| reads_only(expr, &window_columns)) {
                return None;
            }
            window_columns.extend(of_window.iter().map(|(column, _)| column));
            window_maps.push(of_window);
            row_maps.push(of_row);
        }
        let is_mergeable = |(_, call): &(ColumnId, AggregateCall)| {
            matches!(call.function, Count | Sum | Spread(_) | Min | Max)
                && !call.distinct
                && call.order.is_empty()
                && !call.args.iter().chain(&call.filter).any(|column| window_columns.contains(column))
        };
        (calls.iter().all(is_mergeable) && keys.iter().any(|key| window_columns.contains(key))).then(|| Self {
            keys: keys.clone(),
            calls: calls.clone(),
            windows: windows.clone(),
            window_columns,
            window_maps,
            row_maps,
        })
    }

    fn row_keys(&self) -> Vec<ColumnId> {
        self.keys.iter().copied().filter(|key| !self.window_columns.contains(key)).collect()
    }
}

fn by_session(builder: &Builder, mut grouping: Grouping) -> Option<Rel> {
    let row_keys = ColumnSet::from_iter(grouping.row_keys());
    let Rel::Sessions { input, partition, start, end, calls, .. } = &mut grouping.windows else { return None };
    let groups_are_sessions =
        row_keys == partition.iter().copied().collect() && grouping.keys.iter().any(|key| key == start || key == end);
    let is_exact = partition.iter().all(|&key| key_is_exact(builder.type_of(key)));
    if !(groups_are_sessions && is_exact && builder.facts(input).append_only) {
        return None;
    }
    **input = grouping.row_maps.into_iter().fold(take(&mut **input), Rel::map);
    *calls = Some(grouping.calls);
    Some(grouping.window_maps.into_iter().fold(grouping.windows, Rel::map))
}

fn by_slice(builder: &mut Builder, mut grouping: Grouping) -> Option<Rel> {
    let slice_keys = grouping.row_keys().into_iter().chain(grouping.windows.columns_read()).collect();
    let (mut partials, mut merges, mut conversions) = (Calls::new(), Calls::new(), Vec::new());
    for (column, call) in grouping.calls {
        let ty = builder.type_of(column).clone();
        let function = match call.function {
            Min | Max => call.function.clone(),
            // A sum of floats is rounded only once.
            Count | Sum if !matches!(ty, SqlType::Float4 | SqlType::Float8) => Sum,
            _ => return None,
        };
        let merged_type = function.result_type(std::slice::from_ref(&ty))?;
        let (partial, mut merged) = (builder.new_column(ty.clone()), column);
        if merged_type != ty {
            merged = builder.new_column(merged_type);
            let kind = ExprKind::Cast { value: Box::new(builder.read(merged)), context: CastContext::Assignment };
            conversions.push((column, Expr { kind, ty }));
        }
        merges.push((merged, AggregateCall { function, args: vec![partial], filter: None, ..call.clone() }));
        partials.push((partial, call));
    }
    let input = grouping.windows.inputs_mut().remove(0);
    *input = grouping.row_maps.into_iter().fold(take(input), Rel::map).aggregate(slice_keys, partials);
    let slices = grouping.window_maps.into_iter().fold(grouping.windows, Rel::map);
    Some(slices.aggregate(grouping.keys, merges).map(conversions))
}
