use millrace_scalar::aggregate::AggregateFunction;
use millrace_scalar::{Datum, Env, Expr, SqlType, resolve};

use super::{Windows, reach};
use crate::plan::{
    Frame, FrameBound, FrameExclusion, FrameUnit, Op, Plan, Ranking, Window, WindowCall, WindowFunction,
};
use crate::testing::{ascending, bigints, check, check_against_recomputation, expiring, plan};
use crate::{Changes, Weight};
use FrameBound::{Offset, Unbounded};
use WindowFunction::{Aggregate, CumeDist, LastValue, NthValue, Ntile, PercentRank, Rank, Shift};

fn frame(unit: FrameUnit, start: FrameBound, end: FrameBound) -> Frame {
    Frame { unit, start, end, exclusion: FrameExclusion::NoOthers }
}

fn running() -> Frame {
    frame(FrameUnit::Range, Unbounded, Offset(0))
}

/// A function of the third column, partitioned by the first and ordered by the second.
fn over(function: WindowFunction, frame: Frame) -> Plan {
    let result = match &function {
        PercentRank | CumeDist => SqlType::Float8,
        Ntile(_) => SqlType::Int4,
        Aggregate(function) => function.result_type(&bigints(1)).unwrap(),
        _ => SqlType::Int8,
    };
    let calls = vec![WindowCall { function, args: vec![2], filter: None, frame }];
    let window = Window { partition: vec![0], order: vec![ascending(1)], calls };
    plan(Op::Window(window), 1, 3, [bigints(3), vec![result]].concat())
}

#[test]
fn a_running_sum_changes_from_the_new_row_on() {
    let changelog = "
        +(0, 1, 10) +(0, 3, 30)  =>  +(0, 1, 10, 10) +(0, 3, 30, 40)
        +(0, 2, 5)               =>  -(0, 3, 30, 40) +(0, 2, 5, 15) +(0, 3, 30, 45)
        +(0, 3, 1)               =>  -(0, 3, 30, 45) +(0, 3, 1, 46) +(0, 3, 30, 46)   # peers share a frame";
    check(over(Aggregate(AggregateFunction::Sum), running()), changelog);
}

#[test]
fn a_lag_closes_the_gap_that_a_row_leaves() {
    let changelog = "
        +(0, 1, 10) +(0, 2, 20) +(0, 3, 30)  =>  +(0, 1, 10, null) +(0, 2, 20, 10) +(0, 3, 30, 20)
        -(0, 2, 20)                          =>  -(0, 2, 20, 10) -(0, 3, 30, 20) +(0, 3, 30, 10)";
    check(over(Shift(-1), running()), changelog);
}

#[test]
fn every_function_and_frame_equals_its_recomputation() {
    let mut seeds = 0..;
    let ranks = [Ranking::RowNumber, Ranking::Rank, Ranking::DenseRank].map(Rank);
    for function in ranks.into_iter().chain([PercentRank, CumeDist, Ntile(3), Shift(-2), Shift(1)]) {
        check_against_recomputation(&over(function, running()), seeds.next().unwrap());
    }
    let plus = |offset| {
        let operands = vec![Expr::column(0, SqlType::Int8), Expr::literal(Datum::Int(offset), SqlType::Int8)];
        FrameBound::Value(resolve::operator("+", operands, &Env::default()).unwrap())
    };
    let mut frames = vec![running(), frame(FrameUnit::Range, Unbounded, Unbounded)];
    frames.extend([(plus(-1), plus(2)), (plus(1), Unbounded)].map(|(start, end)| frame(FrameUnit::Range, start, end)));
    for unit in [FrameUnit::Rows, FrameUnit::Groups] {
        let bounds = [(Unbounded, Offset(-1)), (Offset(-1), Offset(2)), (Offset(1), Offset(2)), (Offset(0), Unbounded)];
        frames.extend(bounds.map(|(start, end)| frame(unit, start, end)));
    }
    for exclusion in [FrameExclusion::CurrentRow, FrameExclusion::Group, FrameExclusion::Ties] {
        frames.push(Frame { exclusion, ..frame(FrameUnit::Rows, Offset(-2), Offset(2)) });
    }
    let aggregates = [AggregateFunction::Sum, AggregateFunction::Max, AggregateFunction::ArrayAgg].map(Aggregate);
    for function in aggregates.into_iter().chain([NthValue(2), LastValue]) {
        for frame in &frames {
            check_against_recomputation(&over(function.clone(), frame.clone()), seeds.next().unwrap());
        }
    }
}

#[test]
fn functions_that_look_back_free_the_rows_before_the_watermark() {
    let ranks = [Ranking::RowNumber, Ranking::Rank, Ranking::DenseRank].map(Rank);
    let mut plans: Vec<Plan> = ranks.into_iter().chain([Shift(-2)]).map(|function| over(function, running())).collect();
    for function in [Aggregate(AggregateFunction::Sum), Aggregate(AggregateFunction::Max)] {
        let frames =
            [(FrameUnit::Rows, Unbounded, -2), (FrameUnit::Rows, Offset(-3), 0), (FrameUnit::Groups, Offset(-1), 0)];
        let frames = frames.map(|(unit, start, end)| frame(unit, start, Offset(end))).into_iter().chain([running()]);
        plans.extend(frames.map(|frame| over(function.clone(), frame)));
    }
    plans.into_iter().zip(0..).for_each(|(plan, seed)| check_against_recomputation(&expiring(plan), seed));
}

/// How many rows are evaluated when one is added, at `place`, to a partition of a thousand.
fn rows_reached(plan: &Plan, place: i64) -> Weight {
    let Op::Window(window) = &plan.result().op else { unreachable!() };
    let mut operator =
        Windows::new(window, &plan.nodes[0], &plan.result().types, Default::default(), &Env::default()).unwrap();
    let slot = operator.partitions.intern(&[]);
    let mut add = |places: Vec<i64>| {
        let rows: Vec<_> = places.iter().map(|&place| ([0, place, place % 7].map(Datum::Int).to_vec(), 1)).collect();
        let entries = operator.functions.sorter.entries(&Changes::from_rows(&rows, &bigints(3)));
        (operator.apply(&entries.iter().map(|entry| (slot, entry.clone(), 1)).collect::<Vec<_>>()), entries)
    };
    add((0..1000).map(|place| 2 * place).collect());
    let (old, added) = add(vec![place]);
    let [_, reached] = reach::reached(&operator.functions, [&old, &operator.partitions[slot]], added.iter());
    reached.iter().map(|range| range.end - range.start).sum()
}

#[test]
fn a_change_reaches_only_the_rows_near_those_that_it_alters() {
    let (middle, end) = (1001, 2001);
    let cases = [
        (Rank(Ranking::Rank), running(), end),
        (Ntile(4), running(), middle),
        (Shift(-1), running(), middle),
        (NthValue(1), running(), middle),
        (Aggregate(AggregateFunction::Sum), running(), end),
        (Aggregate(AggregateFunction::Sum), frame(FrameUnit::Rows, Offset(-3), Offset(3)), middle),
        (Aggregate(AggregateFunction::Max), running(), middle),
        (Aggregate(AggregateFunction::Max), frame(FrameUnit::Range, Unbounded, Unbounded), middle),
    ];
    for (function, frame, place) in cases {
        let plan = over(function, frame);
        assert!((1..=10).contains(&rows_reached(&plan, place)), "{:?}", plan.result().op);
    }
}
