use millrace_scalar::aggregate::{AggregateFunction, Spread};
use millrace_scalar::{Comparison, Datum, Expr, SqlType};

use crate::Times;
use crate::plan::{Aggregate, AggregateCall, Node, Op, Plan};
use crate::testing::{
    Subject, append_only, bigints, check, check_against_recomputation, descending, expiring, gated, plan,
};

fn call(function: AggregateFunction, distinct: bool) -> AggregateCall {
    AggregateCall { function, args: vec![1], distinct, filter: None, order: Vec::new() }
}

fn group_by(keys: &[usize], calls: Vec<AggregateCall>) -> Plan {
    let results = calls.iter().map(|call| call.function.result_type(&bigints(call.args.len())).unwrap());
    let types: Vec<SqlType> = bigints(keys.len()).into_iter().chain(results).collect();
    plan(Op::Aggregate(Aggregate { keys: keys.to_vec(), calls }), 1, 2, types)
}

#[test]
fn a_maximum_follows_its_group() {
    let changelog = "
        +(7, 30) +(7, 45)  =>  +(7, 45)
        +(7, 10)           =>
        -(7, 45)           =>  -(7, 45) +(7, 30)   # the runner-up takes over
        -(7, 30) -(7, 10)  =>  -(7, 30)            # an empty group disappears";
    check(group_by(&[0], vec![call(AggregateFunction::Max, false)]), changelog);
}

#[test]
fn without_keys_there_is_always_a_row() {
    let changelog = "
                                    =>  +(0, null)
        +(0, 5) +(0, 5) +(0, null)  =>  -(0, null) +(1, 10)
        -(0, 5) -(0, 5)             =>  -(1, 10) +(0, null)";
    check(group_by(&[], vec![call(AggregateFunction::Count, true), call(AggregateFunction::Sum, false)]), changelog);
}

#[test]
fn a_spill_before_the_first_epoch_keeps_the_row_of_no_input() {
    let mut subject = Subject::start(&group_by(&[], vec![call(AggregateFunction::Count, false)]), 1);
    subject.spill();
    let changes = subject.run_epoch(Vec::new(), &Times::default()).changes;
    assert_eq!(Vec::from_iter(changes.iter().flat_map(|it| it.to_rows())), [(vec![Datum::Int(0)], 1)]);
}

#[test]
fn the_mode_is_the_first_of_the_most_frequent() {
    let changelog = "
        +(0, 4) +(0, 2)  =>  +(2)
        +(0, 4)          =>  -(2) +(4)
        -(0, 4) -(0, 4)  =>  -(4) +(2)";
    check(group_by(&[], vec![call(AggregateFunction::Mode { descending: false }, false)]), changelog);
}

#[test]
fn every_aggregate_equals_its_recomputation() {
    use AggregateFunction::{ArrayAgg, Count, Max, Min, Mode, PercentileDisc, Sum};
    let Datum::Float(fraction) = Datum::float(0.3) else { unreachable!() };
    let mut calls = Vec::new();
    for function in [Count, Sum, Min, Max, AggregateFunction::Spread(Spread::VarSamp), ArrayAgg] {
        calls.extend([false, true].map(|distinct| call(function.clone(), distinct)));
    }
    for descending in [false, true] {
        calls.extend(
            [Mode { descending }, PercentileDisc { fraction, descending }].map(|function| call(function, false)),
        );
    }
    calls.push(AggregateCall { args: Vec::new(), ..call(Count, false) });
    calls.push(AggregateCall { order: vec![descending(0)], ..call(ArrayAgg, false) });
    for seed in 0..4 {
        for plan in [group_by(&[0], calls.clone()), group_by(&[], calls.clone()), group_by(&[1, 0], Vec::new())] {
            check_against_recomputation(&plan, seed);
            check_against_recomputation(&append_only(plan), seed);
        }
        let by_time = expiring(group_by(&[0, 1], calls.clone()));
        check_against_recomputation(&by_time, seed);
        check_against_recomputation(&gated(append_only(by_time)), seed);
    }
}

#[test]
fn a_gated_group_waits_for_the_watermark() {
    let changelog = "
        +(0, 10) +(0, 20) watermark(10, 0)  =>
        +(0, 10) watermark(11, 1)           =>  +(10, 2)
        +(0, 10)                            =>  -(10, 2) +(10, 3)   # a late row";
    check(gated(expiring(group_by(&[1], vec![call(AggregateFunction::Count, false)]))), changelog);
}

/// Only an aggregate whose calls can all be merged has its batches combined.
#[test]
fn combining_before_the_exchange_changes_no_result() {
    use AggregateFunction::{Count, Max, Min, Sum};
    let calls = |functions: &[AggregateFunction]| functions.iter().map(|it| call(it.clone(), false)).collect();
    let spread = AggregateFunction::Spread(Spread::VarSamp);
    for (keys, seed) in [&[][..], &[0], &[0, 1]].into_iter().zip(0..) {
        check_against_recomputation(&group_by(keys, calls(&[Count, Sum, spread.clone()])), seed);
        check_against_recomputation(&append_only(group_by(keys, calls(&[Min, Max, Count, Sum]))), seed);
    }
    check_against_recomputation(&gated(append_only(expiring(group_by(&[1], calls(&[Count, Max]))))), 0);
}

/// Counts the distinct values of some columns under many filters, by the time in column 1 or as a whole.
fn filtered_distinct_counts(keys: &[usize], args: &[usize], filters: usize) -> Plan {
    let count = |nth: usize| AggregateCall {
        args: args.to_vec(),
        filter: Some(3 + nth),
        ..call(AggregateFunction::Count, true)
    };
    let aggregate = Aggregate { keys: keys.to_vec(), calls: (0..filters).map(count).collect() };
    let mut plan = append_only(plan(Op::Aggregate(aggregate), 1, 3, bigints(keys.len() + filters)));
    let column = |index| Expr::column(index, SqlType::Int8);
    let filter = |nth: usize| {
        Expr::compare([Comparison::Lt, Comparison::Gt, Comparison::Eq][nth % 3], column(nth % 2), column(2))
    };
    let exprs: Vec<Expr> = (0..3).map(column).chain((0..filters).map(filter)).collect();
    let types = exprs.iter().map(|expr| expr.ty.clone()).collect();
    plan.nodes.insert(1, Node { op: Op::Project(exprs), inputs: vec![0], types, ..plan.nodes[0].clone() });
    plan.nodes[2].inputs = vec![1];
    plan
}

/// Two columns make a value too long for a bucket, and twenty calls are too many for one table.
#[test]
fn marking_distinct_values_equals_counting_their_copies() {
    for ((args, filters), seed) in [(&[2][..], 3), (&[0, 2], 2), (&[0], 20)].into_iter().zip(0..) {
        check_against_recomputation(&filtered_distinct_counts(&[], args, filters), seed);
        check_against_recomputation(&expiring(filtered_distinct_counts(&[1], args, filters)), seed);
    }
}
