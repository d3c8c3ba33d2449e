use millrace_scalar::SqlType;
use millrace_scalar::aggregate::AggregateFunction;

use crate::plan::{AggregateCall, Op, Plan, Sessions};
use crate::testing::{append_only, bigints, check, check_against_recomputation, expiring, gated, plan};

fn window() -> Vec<SqlType> {
    vec![SqlType::Timestamp(None); 2]
}

fn rows(gap: i64) -> Plan {
    plan(
        Op::Sessions(Sessions { partition: vec![0], time: 1, gap, calls: None }),
        1,
        2,
        [bigints(2), window()].concat(),
    )
}

fn counts(gap: i64) -> Plan {
    let count = AggregateCall {
        function: AggregateFunction::Count,
        args: vec![],
        distinct: false,
        filter: None,
        order: vec![],
    };
    let sessions = Sessions { partition: vec![0], time: 1, gap, calls: Some(vec![count]) };
    append_only(plan(Op::Sessions(sessions), 1, 2, [bigints(1), window(), bigints(1)].concat()))
}

#[test]
fn a_row_between_two_sessions_merges_them() {
    let changelog = "
        +(7, 10) +(7, 30)  =>  +(7, 10, 20, 1) +(7, 30, 40, 1)
        +(7, 20)           =>  -(7, 10, 20, 1) -(7, 30, 40, 1) +(7, 10, 40, 3)
        +(7, 41)           =>  +(7, 41, 51, 1)";
    check(counts(10), changelog);
}

#[test]
fn deleting_a_row_splits_its_session() {
    let changelog = "
        +(7, 10) +(7, 20) +(7, 30)  =>  +(7, 10, 10, 40) +(7, 20, 10, 40) +(7, 30, 10, 40)
        -(7, 20)  =>  -(7, 10, 10, 40) -(7, 20, 10, 40) -(7, 30, 10, 40) +(7, 10, 10, 20) +(7, 30, 30, 40)";
    check(rows(10), changelog);
}

#[test]
fn a_session_stays_open_while_the_watermark_is_at_its_end() {
    let changelog = "
        +(7, 10) watermark(20, 20)  =>
        +(7, 20) watermark(31, 31)  =>  +(7, 10, 30, 2)";
    check(gated(expiring(counts(10))), changelog);
}

#[test]
fn sessions_equal_their_recomputation() {
    for seed in 0..6 {
        let gap = 1 + seed as i64 % 2;
        for plan in [rows(gap), counts(gap)] {
            check_against_recomputation(&plan, seed);
            check_against_recomputation(&expiring(plan.clone()), seed);
            check_against_recomputation(&gated(expiring(plan)), seed);
        }
    }
}
