//! What a plan allows while it catches up: the order of its inputs, and how far time may move.
//!
//! A restart repeats a backfill in other portions, and must reach the same rows and the same state. So time moves only
//! where the result does not depend on when it does.

use std::collections::BTreeSet;

use millrace_incremental::plan::{Frontier, Op, Plan, RelationId};
use millrace_incremental::{Times, Watermark};

use crate::database::Snapshot;

/// Whether the result depends on the epoch whose rows it starts with: a lookup is never revised, and a retention drops
/// rows without a change. The log says where such a backfill began.
pub fn depends_on_start(plan: &Plan, snapshot: &Snapshot) -> bool {
    plan.nodes.iter().any(|node| is_lookup(&node.op)) || plan.scans().any(|it| snapshot.retained.contains(&it.relation))
}

/// Where time stands once the snapshot's rows are fed, and until the dataflow joins the others.
pub fn standing_times(plan: &Plan, snapshot: &Snapshot) -> Times {
    let mut times = snapshot.times(watched(plan));
    // No row that is still to come may find its window closed, or its pane would say that it was late.
    times.watermarks.values_mut().for_each(|reached| *reached = at_horizon(reached.horizon));
    // Delays count from the view's creation.
    if plan.has_state_ttl || plan.nodes.iter().any(|node| matches!(&node.op, Op::Emit(emit) if emit.delay.is_some())) {
        times.clock = Times::STILL;
    }
    times
}

pub(super) fn at_horizon(horizon: i64) -> Watermark {
    Watermark { watermark: horizon, horizon }
}

/// The relations whose watermarks may move. What a `state_ttl` forgets depends on when they do.
pub(super) fn watched(plan: &Plan) -> BTreeSet<RelationId> {
    if plan.has_state_ttl { BTreeSet::new() } else { plan.watched() }
}

/// Whether the clock closes windows or frees state, and so has to wait for the rows.
pub(super) fn waits_for_clock(plan: &Plan) -> bool {
    let mut waits = false;
    for frontier in plan.nodes.iter().flat_map(|node| node.timing.frontiers()) {
        frontier.for_each_leaf(&mut |leaf| waits |= *leaf == Frontier::Clock);
    }
    waits
}

/// The relations that lookups read, which must be whole before the first row looks. `None` if that cannot be had by
/// feeding them first: one of them also gives the rows that look, or shows its rows only as time passes.
pub(super) fn looked_up(plan: &Plan) -> Option<BTreeSet<RelationId>> {
    let mut sides = vec![[false; 2]; plan.nodes.len()];
    let mut relations = [BTreeSet::new(), BTreeSet::new()];
    for (id, node) in plan.nodes.iter().enumerate().rev() {
        let [looks, is_read] = sides[id];
        for (port, &input) in node.inputs.iter().enumerate() {
            sides[input][0] |= looks || (is_lookup(&node.op) && port == 0);
            sides[input][1] |= is_read || (is_lookup(&node.op) && port == 1);
        }
        if let Op::Scan(scan) = &node.op {
            relations[0].extend(looks.then_some(scan.relation));
            relations[1].extend(is_read.then_some(scan.relation));
        } else if is_read && (node.timing.gate.is_some() || matches!(node.op, Op::ClockFilter(_))) {
            return None;
        }
    }
    let [looking, read] = relations;
    looking.is_disjoint(&read).then_some(read)
}

fn is_lookup(op: &Op) -> bool {
    matches!(op, Op::Join(join) if join.lookup.is_some())
}
