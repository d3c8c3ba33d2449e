//! What `EXPLAIN` says of an operator's state, its cost, and the facts about its rows.

use millrace_incremental::plan::{Aggregate, AggregateCall, ColumnFrontier, JoinKind, Node, Op, Plan, Ranking, Timing};
use millrace_scalar::aggregate::AggregateFunction;

use super::{list, rows};

pub(super) fn facts(node: &Node, names: &[String]) -> Option<String> {
    let key = |key: &Vec<usize>| match key.is_empty() {
        true => "at most one row".into(),
        false => format!("unique ({})", list(key, names)),
    };
    let append_only = node.facts.append_only.then(|| "append-only".to_string());
    let facts: Vec<String> = append_only.into_iter().chain(node.facts.unique_keys.first().map(key)).collect();
    (!facts.is_empty() && !matches!(node.op, Op::Values(_))).then(|| format!("[{}]", facts.join(", ")))
}

/// `names` are those of the input at `port`.
pub(super) fn exchange(op: &Op, port: usize, names: &[String]) -> Option<String> {
    let keys = match op {
        Op::Join(join) => join.keys.iter().map(|key| [key.left, key.right][port]).collect(),
        Op::Aggregate(aggregate) => aggregate.keys.clone(),
        Op::TopN(top) => top.partition.clone(),
        Op::Window(window) => window.partition.clone(),
        Op::Sessions(sessions) => sessions.partition.clone(),
        Op::Sequence(sequence) => sequence.partition.clone(),
        Op::AsOfJoin(join) => join.keys.iter().map(|key| [key.left, key.right][port]).collect(),
        Op::Emit(emit) => emit.key.clone(),
        Op::Recursive(_) => Vec::new(),
        _ => return None,
    };
    Some(if keys.is_empty() { "Exchange to one worker".into() } else { format!("Exchange by {}", list(&keys, names)) })
}

/// `inputs` has each input with the names of its columns.
pub(super) fn kept(op: &Op, inputs: &[(&Node, &[String])]) -> Option<String> {
    let &(input, names) = inputs.first()?;
    let per = |keys: &[usize]| if keys.is_empty() { String::new() } else { format!(" per {}", list(keys, names)) };
    Some(match op {
        Op::Join(join) if join.lookup.is_some() => "the right rows".into(),
        Op::Join(join) => match (join.kind, &join.residual) {
            (JoinKind::Semi | JoinKind::Anti, None) => "the left rows, and a count of the right rows per key".into(),
            _ => "the rows of both inputs".into(),
        },
        Op::Aggregate(aggregate) if aggregate.calls.is_empty() => format!("a count{}", per(&aggregate.keys)),
        Op::Aggregate(aggregate) => group_state(aggregate, input, names) + &per(&aggregate.keys),
        Op::TopN(top) => match top.limit.filter(|_| input.facts.append_only) {
            Some(limit) if top.ranking == Ranking::RowNumber => {
                rows(limit.saturating_add(top.offset)) + &per(&top.partition)
            }
            Some(limit) => format!("the rows up to rank {}{}", limit.saturating_add(top.offset), per(&top.partition)),
            None => "every input row".into(),
        },
        Op::Sessions(sessions) if sessions.calls.is_some() => "the totals of each session".into(),
        Op::Window(_) | Op::Sessions(_) => "every input row".into(),
        Op::Sequence(sequence) => super::sequence::kept(sequence, names),
        Op::AsOfJoin(_) => "the rows of both inputs".into(),
        Op::ClockFilter(_) => "the rows that have yet to enter or leave".into(),
        Op::Emit(_) => "the changes that wait for a pane".into(),
        Op::Recursive(recursive) if recursive.distinct => "each row with the rounds that derive it".into(),
        _ => return None,
    })
}

/// What a watermark holds back and what it frees.
pub(super) fn timing(timing: &Timing, inputs: &[(&Node, &[String])]) -> Vec<String> {
    let name = |port: usize, bound: &Option<ColumnFrontier>| bound.as_ref().map(|bound| &*inputs[port].1[bound.column]);
    let gate = name(0, &timing.gate).map(|column| format!("waits for the watermark on {column}"));
    let freed: Vec<&str> = (0..2).filter_map(|port| name(port, &timing.expiry[port])).collect();
    let freed = (!freed.is_empty()).then(|| format!("freed by the watermark on {}", freed.join(" and ")));
    gate.into_iter().chain(freed).collect()
}

fn group_state(aggregate: &Aggregate, input: &Node, names: &[String]) -> String {
    use AggregateFunction::{ArrayAgg, Count, CountCells, JsonObjectAgg, Max, Min, Spread, StringAgg, Sum};
    let values_kept = |call: &AggregateCall| match call.function {
        Min | Max if input.facts.append_only => None,
        CountCells if input.facts.append_only => Some("a sketch of at most 32 KiB".into()),
        Count | Sum | Spread(_) if !call.distinct => None,
        StringAgg | ArrayAgg | JsonObjectAgg => Some(format!("every {}", list(&call.args[..1], names))),
        _ => Some(format!("each distinct {}", list(&call.args, names))),
    };
    let mut parts = match aggregate.calls.iter().filter(|call| values_kept(call).is_none()).count() {
        0 => Vec::new(),
        1 => vec!["one value".to_string()],
        count => vec![format!("{count} values")],
    };
    for part in aggregate.calls.iter().filter_map(values_kept) {
        if !parts.contains(&part) {
            parts.push(part);
        }
    }
    parts.join(" and ")
}

/// What a join without a key costs.
pub(super) fn keyless_cost(plan: &Plan, node: &Node) -> Option<&'static str> {
    let Op::Join(join) = &node.op else { return None };
    let has_one_row = |&input: &usize| plan.nodes[input].facts.unique_keys.iter().any(Vec::is_empty);
    let left_columns = plan.nodes[node.inputs[0]].types.len();
    match (join.kind, &join.residual) {
        _ if !join.keys.is_empty() => None,
        _ if join.threshold(left_columns, &node.timing).is_some() => {
            Some("reads only the rows that the threshold passes")
        }
        _ if join.ranges(left_columns).is_some() => Some("searches an index of ranges"),
        _ if join.lookup.as_ref().is_some_and(|lookup| lookup.containment.is_some()) => {
            Some("searches an index of networks")
        }
        (JoinKind::Semi | JoinKind::Anti, None) => Some("asks only whether the right input has a row"),
        _ if node.inputs.iter().any(has_one_row) => Some("compares every row with the one row of the other input"),
        _ => Some("compares every pair of rows"),
    }
}
