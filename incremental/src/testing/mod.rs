//! What the tests of this crate share: small plans over `bigint` columns, and two ways to check them.

mod changelog;
mod history;
mod subject;

use millrace_scalar::SqlType;
use millrace_scalar::row::Order;
use proptest::test_runner::{Config, RngSeed};

pub(crate) use self::changelog::check;
pub(crate) use self::history::{check_against, check_against_recomputation};
pub(crate) use self::subject::Subject;
use crate::plan::{ColumnFrontier, Facts, Frontier, Node, Op, Plan, RelationId, Scan, SortKey, Timing};

/// The same cases on every run.
pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// One operator over relations 0, 1, … of `width` columns each.
pub(crate) fn plan(op: Op, inputs: usize, width: usize, types: Vec<SqlType>) -> Plan {
    let scan = |relation| Node {
        op: Op::Scan(Scan {
            relation: RelationId(relation as u64),
            columns: (0..width).collect(),
            index: None,
            changes: None,
        }),
        inputs: Vec::new(),
        types: bigints(width),
        facts: Facts::default(),
        timing: Timing::default(),
    };
    let node = Node { op, inputs: (0..inputs).collect(), types, facts: Facts::default(), timing: Timing::default() };
    Plan::new((0..inputs).map(scan).chain([node]).collect(), "UTC")
}

/// The same plan over inputs that never retract.
pub(crate) fn append_only(mut plan: Plan) -> Plan {
    plan.nodes.iter_mut().for_each(|node| node.facts.append_only = matches!(node.op, Op::Scan(_)));
    plan
}

/// The second column of each input is its time, and all inputs share one watermark.
const TIME: usize = 1;
pub(crate) const WATERMARKED: RelationId = RelationId(0);

fn time_frontier() -> Option<ColumnFrontier> {
    Some(ColumnFrontier { column: TIME, frontier: Frontier::Relation(WATERMARKED) })
}

/// The same plan, freeing the state that the watermark has passed.
pub(crate) fn expiring(mut plan: Plan) -> Plan {
    plan.nodes.last_mut().unwrap().timing.expiry = [time_frontier(), time_frontier()];
    plan
}

/// The same plan, showing only what the watermark has passed.
pub(crate) fn gated(mut plan: Plan) -> Plan {
    plan.nodes.last_mut().unwrap().timing.gate = time_frontier();
    plan
}

pub(crate) fn bigints(count: usize) -> Vec<SqlType> {
    vec![SqlType::Int8; count]
}

pub(crate) fn ascending(column: usize) -> SortKey {
    SortKey { column, order: Order::default() }
}

pub(crate) fn descending(column: usize) -> SortKey {
    SortKey { column, order: Order { descending: true, nulls_first: true } }
}
