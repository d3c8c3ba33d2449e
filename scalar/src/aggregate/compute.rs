//! What each aggregate means: its value from scratch.

use arrow::array::{Array, ArrayRef, AsArray};

use super::{AggregateFunction, Cells, Moments, Sum};
use crate::datetime::arithmetic::{add_intervals, multiply_interval, subtract_intervals};
use crate::row::Rows;
use crate::{Datum, Env, SqlError, SqlResult, SqlState, SqlType, json};

/// The aggregate of `len` rows that are already filtered, de-duplicated and, where the function
/// lists them, in order. NULLs may be among them.
pub fn compute(
    function: &AggregateFunction,
    args: &[ArrayRef],
    arg_types: &[SqlType],
    len: usize,
    env: &Env,
) -> SqlResult<Datum> {
    let result = function
        .result_type(arg_types)
        .ok_or_else(|| SqlError::internal(format!("{function:?} does not take {arg_types:?}")))?;
    let value = |row: usize| Datum::from_array(&args[0], row);
    let present = || (0..len).filter(|&row| args[0].is_valid(row));
    match function {
        AggregateFunction::Count => Ok(Datum::Int((len - args.first().map_or(0, |arg| arg.null_count())) as i64)),
        AggregateFunction::CountCells => Ok(Datum::Int(Cells::of(&args[0]).count())),
        _ if len == 0 => Ok(Datum::Null),
        AggregateFunction::ArrayAgg => Ok(Datum::Array((0..len).map(value).collect())),
        AggregateFunction::JsonObjectAgg => json_object(args, &arg_types[0], &result, env),
        _ if args[0].null_count() == len => Ok(Datum::Null),
        AggregateFunction::Sum => {
            let mut sum = Sum::default();
            present().for_each(|row| sum.add(&value(row), 1));
            sum.value(&result)
        }
        AggregateFunction::Spread(spread) => {
            let mut moments = Moments::default();
            present().for_each(|row| moments.add(&value(row), &arg_types[0], 1));
            moments.spread(*spread, &result)
        }
        AggregateFunction::Min | AggregateFunction::Max => {
            let rows = Rows::exact(args, len);
            let bytes = |row: &usize| rows.row(*row);
            let least = *function == AggregateFunction::Min;
            Ok(if least { present().min_by_key(bytes) } else { present().max_by_key(bytes) }.map_or(Datum::Null, value))
        }
        AggregateFunction::StringAgg if result == SqlType::Bytea => {
            let (values, separators) = (args[0].as_binary_view(), args[1].as_binary_view());
            Ok(Datum::Bytes(separated(values.iter().zip(separators)).concat()))
        }
        AggregateFunction::StringAgg => {
            let (values, separators) = (args[0].as_string_view(), args[1].as_string_view());
            Ok(Datum::Text(separated(values.iter().zip(separators)).concat()))
        }
        AggregateFunction::PercentileCont { fraction, descending } => {
            let rows = sorted(&args[0], *descending);
            let position = fraction.get() * (rows.len() - 1) as f64;
            let [low, high] = [position.floor(), position.ceil()].map(|index| value(rows[index as usize]));
            interpolate(&low, &high, position.fract())
        }
        AggregateFunction::PercentileDisc { fraction, descending } => {
            let rows = sorted(&args[0], *descending);
            Ok(value(rows[((fraction.get() * rows.len() as f64).ceil() as usize).saturating_sub(1)]))
        }
        AggregateFunction::Mode { descending } => {
            let (rows, keys) = (sorted(&args[0], *descending), Rows::keys(args, len));
            let runs = rows.chunk_by(|&left, &right| keys.row(left) == keys.row(right));
            Ok(runs.min_by_key(|run| std::cmp::Reverse(run.len())).map_or(Datum::Null, |run| value(run[0])))
        }
    }
}

/// The float or interval that is `fraction` of the way from `low` to `high`.
pub fn interpolate(low: &Datum, high: &Datum, fraction: f64) -> SqlResult<Datum> {
    match (low, high) {
        _ if fraction == 0.0 => Ok(low.clone()),
        (Datum::Float(low), Datum::Float(high)) => Ok(Datum::float(low.get() + fraction * (high.get() - low.get()))),
        (Datum::Interval(low), Datum::Interval(high)) => {
            add_intervals(multiply_interval(subtract_intervals(*high, *low)?, fraction)?, *low).map(Datum::Interval)
        }
        _ => Err(SqlError::internal("only floats and intervals are interpolated")),
    }
}

/// The rows that are not NULL, in the order of their values.
fn sorted(values: &ArrayRef, descending: bool) -> Vec<usize> {
    let bytes = Rows::exact([values], values.len());
    let mut rows: Vec<usize> = (0..values.len()).filter(|&row| values.is_valid(row)).collect();
    rows.sort_unstable_by_key(|&row| bytes.row(row));
    if descending {
        rows.reverse();
    }
    rows
}

/// Each value that is not NULL, all but the first after its own separator.
fn separated<T>(rows: impl Iterator<Item = (Option<T>, Option<T>)>) -> Vec<T> {
    let mut parts = Vec::new();
    for (value, separator) in rows.filter(|(value, _)| value.is_some()) {
        parts.extend(separator.filter(|_| !parts.is_empty()));
        parts.extend(value);
    }
    parts
}

fn json_object(args: &[ArrayRef], key_type: &SqlType, result: &SqlType, env: &Env) -> SqlResult<Datum> {
    let mut object = String::new();
    for (row, value) in args[1].as_string_view().iter().enumerate() {
        if *result == SqlType::Jsonb && args[0].is_null(row) {
            return Err(SqlError::new(SqlState::InvalidParameterValue, "field name must not be null"));
        }
        object.push_str(if row == 0 { "{ " } else { ", " });
        json::write_key(&args[0], row, key_type, env, &mut object)?;
        object.extend([" : ", value.unwrap_or("null")]);
    }
    object.push_str(" }");
    Ok(Datum::Text(if *result == SqlType::Jsonb { json::canonical(&object)? } else { object }))
}
