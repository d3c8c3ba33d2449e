//! `value operator ANY (array)` and `value operator ALL (array)`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::compute::take;

use super::arrays::Runs;
use crate::registry::Param::{Any, Bool, Text};
use crate::registry::{Args, Call, Kernel, Registry, kernel};
use crate::{CastContext, Datum, Env, Evaluator, Expr, SqlError, SqlResult, SqlState, SqlType, resolve};

/// How many pairs of a value and an element are tested at once.
const PAIRS: usize = 8192;

pub fn register(registry: &mut Registry) {
    registry.add_prepared("array_any", &[Any, Any, Text], Bool, |call| prepare(call, false)).takes_nulls();
    registry.add_prepared("array_all", &[Any, Any, Text], Bool, |call| prepare(call, true)).takes_nulls();
}

/// Binds the comparison. An operand without a type takes that of the other.
pub fn quantified(symbol: &str, all: bool, mut value: Expr, mut array: Expr, env: &Env) -> SqlResult<Expr> {
    if array.ty == SqlType::Unknown {
        if matches!(value.ty, SqlType::Array(_)) || value.ty.is_composite() {
            return Err(crate::array::too_many_dimensions());
        }
        array = resolve::cast(array, &unconstrained(&value.ty).array_of(), CastContext::Implicit, env)?;
    }
    if let Some(element) = array.ty.vector_element() {
        array = resolve::cast(array, &element.clone().array_of(), CastContext::Implicit, env)?;
    }
    let SqlType::Array(element) = array.ty.clone() else {
        return Err(SqlError::new(SqlState::WrongObjectType, "op ANY/ALL (array) requires array on right side"));
    };
    if value.ty == SqlType::Unknown {
        value = resolve::cast(value, &unconstrained(&element), CastContext::Implicit, env)?;
    }
    bind_test(symbol, &value.ty, &element, env)?;
    match (symbol, all, array.as_literal()) {
        // A list can be hashed, and can choose an index.
        ("=", false, Some(Datum::Array(items))) | ("<>" | "!=", true, Some(Datum::Array(items)))
            if !items.is_empty() =>
        {
            let list = items.iter().map(|item| Expr::literal(item.clone(), (*element).clone())).collect();
            resolve::in_list(value, list, env).map(|found| if all { found.negated() } else { found })
        }
        _ => {
            let args = vec![value, array, Expr::literal(Datum::text(symbol), SqlType::Text)];
            resolve::call(if all { "array_all" } else { "array_any" }, args, env)
        }
    }
}

/// The type without a length or precision, to which a value would be cut.
fn unconstrained(ty: &SqlType) -> SqlType {
    match ty {
        SqlType::Unknown | SqlType::Varchar(_) => SqlType::Text,
        SqlType::Numeric(_) => SqlType::Numeric(None),
        SqlType::Timestamp(_) => SqlType::Timestamp(None),
        SqlType::TimestampTz(_) => SqlType::TimestampTz(None),
        other => other.clone(),
    }
}

fn bind_test(symbol: &str, value: &SqlType, element: &SqlType, env: &Env) -> SqlResult<Expr> {
    let test = resolve::operator(symbol, vec![Expr::column(0, value.clone()), Expr::column(1, element.clone())], env)?;
    if test.ty != SqlType::Bool {
        return Err(SqlError::new(SqlState::WrongObjectType, "op ANY/ALL (array) requires operator to yield boolean"));
    }
    Ok(test)
}

fn prepare(call: &Call, all: bool) -> SqlResult<Kernel> {
    let (SqlType::Array(element), Some(symbol)) = (&call.types[1], call.constant_text(2)) else {
        return Err(SqlError::new(SqlState::WrongObjectType, "op ANY/ALL (array) requires an array and an operator"));
    };
    let test = Evaluator::new(&bind_test(symbol, &call.types[0], element, call.env)?, call.env)?;
    kernel(move |args| evaluate(args, &test, all))
}

fn evaluate(args: &Args, test: &Evaluator, all: bool) -> SqlResult<ArrayRef> {
    let (value, arrays) = (&args.operands[0], Runs::new(&args.operands[1]));
    let mut results: Vec<Option<bool>> = (0..args.len).map(|row| arrays.get(row).map(|_| all)).collect();
    let mut pairs =
        (0..args.len).flat_map(|row| arrays.get(row).unwrap_or_default().map(move |element| (row, element)));
    loop {
        let undecided = pairs.by_ref().filter(|(row, _)| results[*row] != Some(!all));
        let (rows, elements): (Vec<usize>, Vec<u32>) =
            undecided.take(PAIRS).map(|(row, element)| (row, element as u32)).unzip();
        if rows.is_empty() {
            return Ok(Arc::new(BooleanArray::from(results)));
        }
        let positions = UInt32Array::from_iter_values(rows.iter().map(|row| value.position(*row) as u32));
        let columns = [take(&value.array, &positions, None)?, take(arrays.values, &UInt32Array::from(elements), None)?];
        for (row, outcome) in rows.iter().zip(test.evaluate(&columns, rows.len())?.as_boolean()) {
            if outcome != Some(all) && results[*row] != Some(!all) {
                results[*row] = outcome;
            }
        }
    }
}
