//! Derives each node's frontiers from those of its inputs, and with them the state that can be freed.

use std::collections::HashMap;

use millrace_incremental::plan::{
    ColumnFrontier, FrameBound, FrameExclusion, JoinKind, Node, Op, RelationId, SortKey, TableCall, Timing, Window,
    WindowCall, WindowFunction,
};
use millrace_scalar::ExprKind;
use millrace_scalar::aggregate::AggregateFunction::{Count, Max, Min, Spread, Sum};

use super::is_sliding_window;
use super::progress::{Columns, Progress, fixed_length};

#[derive(Clone)]
pub(super) struct Known {
    pub columns: Columns,
    pub append_only: bool,
    /// All its rows come in the first epoch.
    pub is_constant: bool,
}

pub(super) struct Derivation<'a> {
    pub stored: &'a HashMap<RelationId, Vec<ColumnFrontier>>,
    pub state_ttl: Option<i64>,
    pub is_utc: bool,
}

/// Of `candidates`, the end of the outermost window.
pub(super) fn window_column(
    columns: &Columns,
    candidates: impl IntoIterator<Item = usize>,
) -> Option<(usize, &Progress)> {
    let known = candidates.into_iter().filter_map(|column| Some((column, columns[column].as_ref()?)));
    known.max_by_key(|(column, progress)| (progress.windows, progress.offset, std::cmp::Reverse(*column)))
}

impl Derivation<'_> {
    /// Sets the node's timing and facts. If `may_gate`, it shows only closed windows where it can.
    pub fn node(&self, node: &mut Node, inputs: &[&Known], may_gate: bool) -> Known {
        let mut timing = Timing::default();
        let mut columns = self.columns(node, inputs, may_gate, &mut timing);
        columns.resize(node.types.len(), None);
        let passes_inserts = match &node.op {
            Op::Project(_) | Op::Filter(_) | Op::Expand { .. } | Op::Repeat { .. } | Op::Union => true,
            Op::Join(join) => matches!(join.kind, JoinKind::Inner | JoinKind::Semi),
            _ => timing.gate.is_some(),
        };
        node.facts.append_only |= passes_inserts && inputs.iter().all(|input| input.append_only);
        node.facts.frontiers = (0..).zip(&columns).filter_map(|(at, known)| Some(known.as_ref()?.at(at))).collect();
        node.timing = timing;
        let is_constant =
            !matches!(node.op, Op::Scan(_) | Op::ClockFilter(_)) && inputs.iter().all(|input| input.is_constant);
        Known { columns, append_only: node.facts.append_only, is_constant }
    }

    fn columns(&self, node: &Node, inputs: &[&Known], may_gate: bool, timing: &mut Timing) -> Columns {
        let input = match (&node.op, inputs.first()) {
            (_, Some(input)) => *input,
            (Op::Scan(scan), _) => {
                let stored = |(column, ty)| {
                    let bound = self.stored.get(&scan.relation)?.iter().find(|bound| bound.column == column)?;
                    Some(Progress::of(&bound.frontier, ty, !node.facts.append_only))
                };
                return scan.columns.iter().copied().zip(&node.types).map(stored).collect();
            }
            _ => return Vec::new(),
        };
        let may_gate = may_gate && input.append_only;
        let only = |kept: &[usize]| -> Columns {
            (0..).zip(&input.columns).map(|(at, known)| known.clone().filter(|_| kept.contains(&at))).collect()
        };
        let expiry = |keys: &[usize]| window_column(&input.columns, keys.to_vec()).map(|(at, known)| known.at(at));
        match &node.op {
            Op::Project(exprs) => {
                exprs.iter().map(|expr| Progress::of_expr(expr, &input.columns, self.is_utc)).collect()
            }
            Op::Filter(_) | Op::Repeat { .. } => input.columns.clone(),
            Op::Expand { calls, .. } => {
                input.columns.iter().cloned().chain(self.window_bounds(calls, input).into_iter().flatten()).collect()
            }
            Op::Union => (0..node.types.len()).map(|column| united(inputs, column)).collect(),
            Op::Join(join) => self.join(join, [input, inputs[1]], timing),
            Op::Aggregate(aggregate) => {
                let mut keys: Columns = aggregate.keys.iter().map(|&key| input.columns[key].clone()).collect();
                timing.expiry[0] = expiry(&aggregate.keys);
                // Holding rows back by one key would make them late by another of a different window.
                let known: Vec<&Progress> = keys.iter().flatten().collect();
                if may_gate && known.iter().all(|key| key.base == known[0].base && !key.is_padded) {
                    timing.gate.clone_from(&timing.expiry[0]);
                    keys.iter_mut().flatten().for_each(|key| key.is_closed = true);
                }
                keys
            }
            Op::TopN(top) => {
                let may_forget = input.append_only && !top.partition.is_empty();
                timing.expiry[0] = expiry(&top.partition).or_else(|| self.aged(input).filter(|_| may_forget));
                only(&top.partition.iter().copied().chain(ascending_time(&top.order, input)).collect::<Vec<_>>())
            }
            Op::Window(window) => {
                let time = ascending_time(&window.order, input).filter(|_| window.calls.iter().all(looks_back));
                let forgettable = time.filter(|_| can_forget(window));
                timing.expiry[0] = expiry(&window.partition).or_else(|| expiry(forgettable.as_slice()));
                only(&window.partition.iter().copied().chain(time).collect::<Vec<_>>())
            }
            Op::Sessions(sessions) => {
                let Some(mut end) = input.columns[sessions.time].clone() else { return Vec::new() };
                timing.expiry[0] = Some(end.at(sessions.time));
                timing.gate = timing.expiry[0].clone().filter(|_| may_gate);
                (end.windows, end.is_closed, end.is_padded) = (end.windows + 1, may_gate, false);
                let start = if sessions.calls.is_some() { sessions.partition.len() } else { input.columns.len() };
                std::iter::repeat_n(None, start + 1).chain([Some(end)]).collect()
            }
            Op::Sequence(sequence) => {
                let Some(time) = &input.columns[sequence.time] else { return Vec::new() };
                timing.expiry[0] = Some(time.at(sequence.time));
                super::sequences::output_progress(sequence, time).unwrap_or_default()
            }
            Op::AsOfJoin(join) => {
                let [time, version] = [0, 1].map(|side| inputs[side].columns[join.times[side]].as_ref());
                let least = time.zip(version).and_then(|(time, version)| time.least(version));
                timing.expiry = join.times.map(|column| least.as_ref().map(|least| least.at(column)));
                std::iter::repeat_n(None, join.times[0]).chain([least]).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The progress of a sliding window's start and end: `slice - size < start <= slice < end`.
    fn window_bounds(&self, calls: &[TableCall], input: &Known) -> Option<[Option<Progress>; 2]> {
        let [slice, _, size, ..] = &calls.first().filter(|_| is_sliding_window(calls))?.args[..] else { return None };
        let size = fixed_length(size, &slice.ty, self.is_utc)?;
        let mut slice = Progress::of_expr(slice, &input.columns, self.is_utc)?;
        slice.is_closed = false;
        Some([slice.shifted(1 - size), slice.shifted(1)])
    }

    /// What `state_ttl` lets an operator forget of `input`.
    pub(super) fn aged(&self, input: &Known) -> Option<ColumnFrontier> {
        let age = -self.state_ttl?;
        (0..).zip(&input.columns).find_map(|(column, known)| Some(known.as_ref()?.shifted(age)?.at(column)))
    }
}

fn united(inputs: &[&Known], column: usize) -> Option<Progress> {
    let changing: Vec<&Progress> = inputs.iter().map(|input| input.columns[column].as_ref()).collect::<Option<_>>()?;
    let (first, rest) = changing.split_first()?;
    let mut least = rest.iter().try_fold((*first).clone(), |least, next| least.least(next))?;
    least.is_closed = changing.iter().all(|each| each.is_closed && each.has_frontier_of(&least));
    Some(least)
}

/// A change moves only the rows that sort after it, which are no earlier in this column.
fn ascending_time(order: &[SortKey], input: &Known) -> Option<usize> {
    let key = order.first().filter(|key| !key.order.descending)?;
    input.columns[key.column].as_ref().filter(|known| !(known.is_padded && key.order.nulls_first)).map(|_| key.column)
}

fn looks_back(call: &WindowCall) -> bool {
    match call.function {
        WindowFunction::Rank(_) | WindowFunction::Shift(..=0) => true,
        WindowFunction::NthValue(_) | WindowFunction::LastValue | WindowFunction::Aggregate(_) => match &call.frame.end
        {
            FrameBound::Offset(offset) => *offset <= 0,
            FrameBound::Value(value) => matches!(&value.kind, ExprKind::Call { name, .. } if name == "-"),
            FrameBound::Unbounded => false,
        },
        _ => false,
    }
}

/// Whether what the calls need of old rows can be kept without the rows.
fn can_forget(window: &Window) -> bool {
    window.calls.iter().all(|call| match call.function {
        WindowFunction::Rank(_) | WindowFunction::Shift(_) => true,
        _ if call.frame.start != FrameBound::Unbounded => true,
        WindowFunction::Aggregate(Count | Sum | Spread(_) | Min | Max) => {
            call.frame.exclusion == FrameExclusion::NoOthers
        }
        _ => false,
    })
}
