use millrace_scalar::aggregate::{AggregateFunction, Spread};
use millrace_scalar::{Datum, SqlType};

use crate::plan::{Aggregate, AggregateCall, Op, Plan};
use crate::testing::{append_only, bigints, check, check_against_recomputation, descending, expiring, gated, plan};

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
