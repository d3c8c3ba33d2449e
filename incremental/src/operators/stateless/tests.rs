use millrace_scalar::{Comparison, Datum, Env, Expr, SqlType, resolve};

use crate::plan::{Op, TableCall};
use crate::testing::{bigints, check, check_against_recomputation, plan};

fn column(index: usize) -> Expr {
    Expr::column(index, SqlType::Int8)
}

fn quotient() -> Expr {
    resolve::operator("/", vec![column(1), column(0)], &Env::default()).unwrap()
}

fn series_up_to(end: usize) -> TableCall {
    TableCall {
        script: None,
        name: "generate_series".to_owned(),
        args: vec![Expr::literal(Datum::Int(1), SqlType::Int8), column(end)],
    }
}

#[test]
fn a_failing_row_is_an_error_until_it_is_retracted() {
    let changelog = "
        +(2, 8) +(0, 8)  =>  +(4) +22012
        -(0, 8)          =>  -22012";
    check(plan(Op::Project(vec![quotient()]), 1, 2, bigints(1)), changelog);
}

#[test]
fn table_functions_advance_together() {
    let expand = Op::Expand { calls: vec![series_up_to(0), series_up_to(1)], ordinality: true };
    check(plan(expand, 1, 2, bigints(5)), "+(1, 2) +(0, 0)  =>  +(1, 2, 1, 1, 1) +(1, 2, null, 2, 2)");
}

#[test]
fn every_linear_operator_equals_its_recomputation() {
    let plans = [
        plan(Op::Project(vec![quotient(), column(0)]), 1, 2, bigints(2)),
        plan(Op::Filter(Expr::compare(Comparison::Gt, quotient(), column(0))), 1, 2, bigints(2)),
        plan(Op::Expand { calls: vec![series_up_to(1)], ordinality: false }, 1, 2, bigints(3)),
        plan(Op::Repeat { count: 1 }, 1, 2, bigints(2)),
        plan(Op::Union, 3, 2, bigints(2)),
        plan(Op::Values(vec![vec![Datum::Int(1)], vec![Datum::Null]]), 0, 0, bigints(1)),
    ];
    plans.iter().zip(0..).for_each(|(plan, seed)| check_against_recomputation(plan, seed));
}
