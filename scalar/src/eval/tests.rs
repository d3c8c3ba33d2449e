use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::resolve::{compare, in_list, operator};
use crate::{Comparison, Datum, Env, Evaluator, Expr, ExprKind, SqlResult, SqlState, SqlType};

fn int(value: i64) -> Expr {
    Expr::literal(Datum::Int(value), SqlType::Int4)
}

fn column(index: usize) -> Expr {
    Expr::column(index, SqlType::Int4)
}

fn apply(symbol: &str, left: Expr, right: Expr) -> Expr {
    operator(symbol, vec![left, right], &Env::default()).unwrap()
}

fn evaluate(expr: &Expr, columns: &[ArrayRef], len: usize) -> SqlResult<Vec<Datum>> {
    let array = Evaluator::new(expr, &Env::default())?.evaluate(columns, len)?;
    assert_eq!((array.len(), array.data_type()), (len, &expr.ty.arrow_type()));
    Ok((0..len).map(|row| Datum::from_array(&array, row)).collect())
}

fn random_number(rng: &mut StdRng, depth: u32) -> Expr {
    let number = |rng: &mut StdRng| random_number(rng, depth - 1);
    match rng.random_range(0..if depth == 0 { 4 } else { 8 }) {
        0 => int(rng.random_range(0..3)),
        1 if rng.random_bool(0.3) => Expr::null(SqlType::Int4),
        1..4 => column(rng.random_range(0..2)),
        4 => apply("/", number(rng), number(rng)),
        5 => Expr { kind: ExprKind::Coalesce(vec![number(rng), number(rng), number(rng)]), ty: SqlType::Int4 },
        _ => Expr::case((0..2).map(|_| (random_condition(rng, depth - 1), number(rng))).collect(), number(rng)),
    }
}

fn random_condition(rng: &mut StdRng, depth: u32) -> Expr {
    let conditions = |rng: &mut StdRng| (0..3).map(|_| random_condition(rng, depth - 1)).collect();
    match rng.random_range(0..if depth == 0 { 2 } else { 5 }) {
        0 => Expr::compare(Comparison::Lt, random_number(rng, depth), column(0)),
        1 => random_number(rng, depth).null_test(),
        2 => Expr::and(conditions(rng)),
        3 => Expr::or(conditions(rng)),
        _ => random_condition(rng, depth - 1).negated(),
    }
}

/// The definition, a row at a time. `None` is a division by zero.
fn interpret(expr: &Expr, row: &[Datum]) -> Option<Datum> {
    let value = |expr| interpret(expr, row);
    let integers = |left, right, body: fn(i64, i64) -> Option<Datum>| match (value(left)?, value(right)?) {
        (Datum::Int(left), Datum::Int(right)) => body(left, right),
        _ => Some(Datum::Null),
    };
    match &expr.kind {
        ExprKind::Column(index) => Some(row[*index].clone()),
        ExprKind::Literal(value) => Some(value.clone()),
        ExprKind::Call { args, .. } => integers(&args[0], &args[1], |x, y| x.checked_div(y).map(Datum::Int)),
        ExprKind::Compare { left, right, .. } => integers(left, right, |x, y| Some(Datum::Bool(x < y))),
        ExprKind::IsNull(operand) => Some(Datum::Bool(value(operand)?.is_null())),
        ExprKind::Not(operand) => {
            Some(if let Datum::Bool(x) = value(operand)? { Datum::Bool(!x) } else { Datum::Null })
        }
        ExprKind::And(operands) | ExprKind::Or(operands) => {
            let decisive = matches!(expr.kind, ExprKind::Or(_));
            let mut result = Datum::Bool(!decisive);
            for operand in operands {
                match value(operand)? {
                    Datum::Null => result = Datum::Null,
                    decided if decided == Datum::Bool(decisive) => return Some(decided),
                    _ => {}
                }
            }
            Some(result)
        }
        ExprKind::Coalesce(operands) => {
            operands.iter().map(value).find(|value| *value != Some(Datum::Null)).unwrap_or(Some(Datum::Null))
        }
        ExprKind::Case { branches, otherwise } => {
            for (condition, result) in branches {
                if value(condition)? == Datum::Bool(true) {
                    return value(result);
                }
            }
            value(otherwise)
        }
        other => unreachable!("{other:?} is not generated"),
    }
}

#[test]
fn a_batch_of_rows_that_each_succeed_gives_their_values() {
    let values = [Datum::Null, Datum::Int(0), Datum::Int(1), Datum::Int(-2)];
    let rows: Vec<_> = values.iter().flat_map(|x| values.iter().map(|y| [x.clone(), y.clone()])).collect();
    for seed in 0..300 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let expr = if seed % 2 == 0 { random_number(rng, 3) } else { random_condition(rng, 2) };
        let (good, expected): (Vec<_>, Vec<_>) =
            rows.iter().filter_map(|row| Some((row, interpret(&expr, row)?))).unzip();
        let columns = [0, 1].map(|index| Datum::to_array(good.iter().map(|row| &row[index]), &SqlType::Int4));
        assert_eq!(evaluate(&expr, &columns, good.len()), Ok(expected), "seed {seed}: {expr}");
    }
}

#[test]
fn what_lies_under_a_null_raises_nothing() {
    let divisors: ArrayRef = Arc::new(Int32Array::new(vec![0, 2].into(), Some(vec![false, true].into())));
    assert_eq!(evaluate(&apply("/", int(6), column(0)), &[divisors], 2), Ok(vec![Datum::Null, Datum::Int(3)]));
}

#[test]
fn a_constant_that_fails_needs_a_row_to_fail_on() {
    let expr = apply("/", int(1), int(0));
    assert_eq!(evaluate(&expr, &[], 0), Ok(Vec::new()));
    assert_eq!(evaluate(&expr, &[], 3).unwrap_err().state, SqlState::DivisionByZero);
}

#[test]
fn a_long_list_finds_its_members_and_is_unsure_of_the_rest_if_it_holds_null() {
    let values: ArrayRef = Arc::new(Int32Array::from(vec![Some(99_998), Some(7), None]));
    let mut list: Vec<_> = (0..100_000).map(|index| int(index * 2)).collect();
    let test = |list| evaluate(&in_list(column(0), list, &Env::default()).unwrap(), std::slice::from_ref(&values), 3);
    assert_eq!(test(list.clone()), Ok(vec![Datum::Bool(true), Datum::Bool(false), Datum::Null]));
    list.push(Expr::null(SqlType::Unknown));
    assert_eq!(test(list), Ok(vec![Datum::Bool(true), Datum::Null, Datum::Null]));
}

#[test]
fn a_column_stays_bare_beside_a_literal_that_its_type_holds() {
    let shown = |number| {
        let literal = crate::resolve::number_literal(number);
        compare(Comparison::Eq, Expr::column(0, SqlType::Int2), literal, &Env::default()).unwrap().to_string()
    };
    assert_eq!(shown("7.0"), "#0 = 7");
    assert_eq!(shown("7.5"), "#0::numeric(6,1) = 7.5");
    assert_eq!(shown("40000"), "#0::integer = 40000");
}
