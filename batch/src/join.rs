//! Joins: by hash where there are keys, and otherwise by nested loops.
//!
//! The side that is held in memory is the smaller, found by reading both until one ends.

use std::sync::Arc;

use arrow::array::{Array, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType;
use datafusion_common::{JoinSide, JoinType, NullEquality};
use datafusion_physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion_physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use millrace_incremental::plan::{Join, JoinKey, JoinKind};
use millrace_scalar::{Expr, SqlResult, SqlType};

use crate::budget::bytes_of;
use crate::datafusion::{self, Operator, Predicate, sql_error};
use crate::{Batches, Budget, Context, keys, stream};

pub(crate) fn join(inputs: [Batches; 2], types: [&[SqlType]; 2], spec: &Join, context: &Context) -> SqlResult<Batches> {
    let [left, mut right] = inputs;
    let tests_existence = matches!(spec.kind, JoinKind::Semi | JoinKind::Anti);
    if tests_existence && spec.residual.is_none() {
        right = one_per_key(right, types[1], spec.keys.iter().map(|key| key.right).collect(), context)?;
    }
    let left = Side::new(left, types[0], &spec.keys, |key| key.left);
    let right = Side::new(right, types[1], &spec.keys, |key| key.right);
    let filter = spec.residual.as_ref().map(|residual| join_filter(residual, types, context)).transpose()?;
    let (kind, budget) = (spec.kind, context.budget.clone());
    Ok(stream::deferred(move || {
        let (mut left, mut right) = (left, right);
        let (left_is_smaller, smaller_rows) = find_smaller([&mut left.rows, &mut right.rows], &budget)?;
        let keeps_unmatched = match left_is_smaller {
            true => matches!(kind, JoinKind::Right | JoinKind::Full),
            false => matches!(kind, JoinKind::Left | JoinKind::Full | JoinKind::Anti),
        };
        if smaller_rows == 0 && !keeps_unmatched {
            return Ok(stream::of(Vec::new()));
        }
        let (left_start, right_start) = if left_is_smaller { (0, left.types.len()) } else { (right.types.len(), 0) };
        let output = match tests_existence {
            true => (0..left.width).collect(),
            false => (left_start..left_start + left.width).chain(right_start..right_start + right.width).collect(),
        };
        let operator = match left_is_smaller {
            true => operator(left, right, filter, join_type(kind)),
            false => operator(right, left, filter.map(|filter| filter.swap()), join_type(kind).swap()),
        };
        datafusion::run(operator?, output, &budget)
    }))
}

/// An input, with any column that DataFusion needs after its own.
struct Side {
    rows: Batches,
    types: Vec<DataType>,
    /// How many columns are its own.
    width: usize,
    keys: Vec<usize>,
}

impl Side {
    fn new(mut rows: Batches, own_types: &[SqlType], join_keys: &[JoinKey], column: fn(&JoinKey) -> usize) -> Self {
        let mut types: Vec<DataType> = own_types.iter().map(SqlType::arrow_type).collect();
        let mut keys: Vec<usize> = join_keys.iter().map(column).collect();
        if !join_keys.iter().all(|key| !key.nulls_match && keys::is_plain(&own_types[column(key)])) {
            let join_keys = join_keys.to_vec();
            rows = stream::map(rows, move |batch| {
                let strict = join_keys.iter().filter(|key| !key.nulls_match).map(|key| &batch.columns()[column(key)]);
                let nulls = strict.fold(None, |nulls, key| NullBuffer::union(nulls.as_ref(), key.nulls()));
                let key = keys::encoded(&keys::equality(&batch, join_keys.iter().map(column)), nulls);
                Ok(batch.with_columns([batch.columns(), &[key]].concat()))
            });
            keys = vec![types.len()];
            types.push(keys::ENCODED);
        } else if types.is_empty() {
            // Not every path through DataFusion's joins counts the rows of a batch with no columns.
            rows = stream::map(rows, |batch| {
                Ok(batch.with_columns(vec![Arc::new(BooleanArray::from(BooleanBuffer::new_unset(batch.len())))]))
            });
            types.push(DataType::Boolean);
        }
        Self { rows, types, width: own_types.len(), keys }
    }
}

fn operator(build: Side, probe: Side, filter: Option<JoinFilter>, join_type: JoinType) -> SqlResult<Operator> {
    let pairs = build.keys.iter().zip(&probe.keys);
    let on: Vec<_> = pairs.map(|(&build, &probe)| (datafusion::column(build), datafusion::column(probe))).collect();
    let (build, probe) = (datafusion::input(build.rows, build.types)?, datafusion::input(probe.rows, probe.types)?);
    if on.is_empty() {
        return Ok(Arc::new(NestedLoopJoinExec::try_new(build, probe, filter, &join_type, None).map_err(sql_error)?));
    }
    let (mode, nulls) = (PartitionMode::CollectLeft, NullEquality::NullEqualsNothing);
    let join = HashJoinExec::try_new(build, probe, on, filter, &join_type, None, mode, nulls, false);
    Ok(Arc::new(join.map_err(sql_error)?))
}

fn join_type(kind: JoinKind) -> JoinType {
    match kind {
        JoinKind::Inner => JoinType::Inner,
        JoinKind::Left => JoinType::Left,
        JoinKind::Right => JoinType::Right,
        JoinKind::Full => JoinType::Full,
        JoinKind::Semi => JoinType::LeftSemi,
        JoinKind::Anti => JoinType::LeftAnti,
    }
}

/// The residual condition, over only the columns that it reads.
fn join_filter(residual: &Expr, [left, right]: [&[SqlType]; 2], context: &Context) -> SqlResult<JoinFilter> {
    let read = residual.columns();
    let mut condition = residual.clone();
    condition.renumber_columns(&|column| read.partition_point(|&other| other < column));
    let (columns, types): (Vec<_>, Vec<_>) = read
        .iter()
        .map(|&column| match column.checked_sub(left.len()) {
            None => (ColumnIndex { index: column, side: JoinSide::Left }, left[column].arrow_type()),
            Some(index) => (ColumnIndex { index, side: JoinSide::Right }, right[index].arrow_type()),
        })
        .unzip();
    Ok(JoinFilter::new(Arc::new(Predicate::new(condition, context)?), columns, datafusion::schema(types)))
}

/// Whether the left side is the smaller, and the smaller's rows. What was read is put back.
fn find_smaller(sides: [&mut Batches; 2], budget: &Budget) -> SqlResult<(bool, usize)> {
    let (mut read, mut rows) = ([Vec::new(), Vec::new()], [0, 0]);
    // The join claims what it keeps of these rows for itself.
    let claim = budget.claim("the smaller side of a join");
    let smaller = loop {
        let side = usize::from(rows[1] < rows[0]);
        let Some(batch) = sides[side].next().transpose()? else { break side };
        claim.add(bytes_of(&batch))?;
        rows[side] += batch.len();
        read[side].push(batch);
    };
    for (side, read) in sides.into_iter().zip(read) {
        let rest = std::mem::replace(side, stream::of(Vec::new()));
        *side = Box::new(stream::of(read).chain(rest));
    }
    Ok((smaller == 0, rows[smaller]))
}

/// Spares a test of existence from visiting every match.
fn one_per_key(input: Batches, types: &[SqlType], key: Vec<usize>, context: &Context) -> SqlResult<Batches> {
    if key.is_empty() {
        return Ok(stream::map(Box::new(input.take(1)), |batch| Ok(batch.slice(0, 1))));
    }
    let mut seen =
        keys::Groups::new(&key.iter().map(|&column| types[column].clone()).collect::<Vec<_>>(), &context.budget)?;
    Ok(stream::map(input, move |batch| Ok(batch.filter(&seen.first_seen(&batch.project(&key))?))))
}
