//! Sessions, temporal joins, patterns and process functions, each over its whole input.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, TimestampMicrosecondArray, UInt32Array};
use arrow::compute::{is_not_null, take};
use arrow::datatypes::TimestampMicrosecondType;
use millrace_incremental::Changes;
use millrace_incremental::plan::{Aggregate, AsOfJoin, Sequence, Sessions, SortKey};
use millrace_scalar::row::Order;
use millrace_scalar::{SqlError, SqlResult, SqlState, SqlType};

use crate::{Batches, Context, aggregate, keys, sort, stream};

pub(crate) fn sessions(
    input: Batches,
    input_types: &[SqlType],
    spec: &Sessions,
    types: &[SqlType],
    context: &Context,
) -> SqlResult<Batches> {
    let (time, width) = (spec.time, input_types.len());
    let timed = stream::map(input, move |batch| Ok(batch.filter(&is_not_null(&batch.columns()[time])?)));
    let sorted =
        stream::guarded(sort::sort(timed, input_types, by_time(&spec.partition, time), None, context), context);
    let (partition, gap, row_types) = (spec.partition.clone(), spec.gap, input_types.to_vec());
    let claim = context.budget.claim("the rows of sessions");
    let rows = stream::deferred(move || {
        let rows = claim.gather(sorted, &row_types)?;
        let bounds = session_bounds(&rows, &partition, time, gap)?;
        Ok(claim.lasting(stream::chunked(rows.with_columns([rows.columns(), &bounds].concat()))))
    });
    let Some(calls) = spec.calls.clone() else { return Ok(rows) };
    let bounded_types = [input_types, &[input_types[time].clone(), input_types[time].clone()]].concat();
    let keys = [spec.partition.as_slice(), &[width, width + 1]].concat();
    aggregate::aggregate(rows, &bounded_types, &Aggregate { keys, calls }, types, context)
}

/// The start and the end of each sorted row's session.
fn session_bounds(rows: &Changes, partition: &[usize], time: usize, gap: i64) -> SqlResult<[ArrayRef; 2]> {
    let partitions = keys::equality(rows, partition.iter().copied());
    let times = rows.columns()[time].as_primitive::<TimestampMicrosecondType>().values();
    let out_of_range = || SqlError::new(SqlState::DatetimeFieldOverflow, "timestamp out of range");
    let (mut starts, mut ends) = (Vec::new(), Vec::new());
    for row in 0..rows.len() {
        let (next, end) = (row + 1, times[row].checked_add(gap).ok_or_else(out_of_range)?);
        if next == rows.len() || partitions.row(next) != partitions.row(row) || times[next] > end {
            starts.resize(next, times[starts.len()]);
            ends.resize(next, end);
        }
    }
    Ok([starts, ends].map(|bounds| Arc::new(TimestampMicrosecondArray::from(bounds)) as ArrayRef))
}

/// Sorts the right side's versions, and searches them for each left row.
pub(crate) fn as_of_join(inputs: [Batches; 2], right_types: &[SqlType], spec: &AsOfJoin, context: &Context) -> Batches {
    let [left, right] = inputs;
    let right_keys: Vec<usize> = spec.keys.iter().map(|key| key.right).collect();
    let right =
        stream::guarded(sort::sort(right, right_types, by_time(&right_keys, spec.times[1]), None, context), context);
    let (spec, right_types) = (spec.clone(), right_types.to_vec());
    let claim = context.budget.claim("the versions of a temporal join");
    stream::deferred(move || {
        let versions = claim.gather(right, &right_types)?;
        let version_keys = keys::equality(&versions, right_keys.iter().copied());
        let version_times = keys::equality(&versions, [spec.times[1]]);
        let positions: Vec<usize> = (0..versions.len()).collect();
        Ok(claim.lasting(stream::map(left, move |batch| {
            let keys = keys::equality(&batch, spec.keys.iter().map(|key| key.left));
            let times = keys::equality(&batch, [spec.times[0]]);
            let strict = spec.keys.iter().filter(|key| !key.nulls_match).map(|key| key.left).chain([spec.times[0]]);
            let latest = |row: usize| {
                if strict.clone().any(|column| batch.columns()[column].is_null(row)) {
                    return None;
                }
                let wanted = (keys.row(row), times.row(row));
                let after = positions.partition_point(|&at| (version_keys.row(at), version_times.row(at)) <= wanted);
                after.checked_sub(1).filter(|&at| version_keys.row(at) == wanted.0).map(|at| at as u32)
            };
            let found: UInt32Array = (0..batch.len()).map(latest).collect();
            let mut columns = batch.columns().to_vec();
            for column in versions.columns() {
                columns.push(take(column, &found, None)?);
            }
            Ok(batch.with_columns(columns))
        })))
    })
}

/// Sorts by time, so that only the state of a pattern or a process function is held beside its results.
pub(crate) fn sequence(
    input: Batches,
    input_types: &[SqlType],
    spec: &Arc<Sequence>,
    types: &[SqlType],
    context: &Context,
) -> Batches {
    let sorted = stream::guarded(sort::sort(input, input_types, by_time(&[], spec.time), None, context), context);
    let (spec, input_types, types, env) = (spec.clone(), input_types.to_vec(), types.to_vec(), context.env.clone());
    stream::deferred(move || {
        millrace_incremental::run_sequence(&spec, sorted, &input_types, &types, &env).map(stream::of)
    })
}

fn by_time(keys: &[usize], time: usize) -> Vec<SortKey> {
    keys::partitioned(keys, &[SortKey { column: time, order: Order::default() }])
}
