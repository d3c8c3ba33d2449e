//! Values for the columns that a write leaves out.

use arrow::array::{ArrayRef, AsArray, BooleanArray, new_null_array};
use arrow::compute::kernels::merge::merge;
use millrace_incremental::Changes;
use millrace_planner::catalog::Relation;
use millrace_scalar::{ColumnBuilder, Datum, Env, SqlResult};

use super::{evaluate, table_of};
use crate::database::Transaction;

/// Whole rows from a batch that has, after them, a flag for each of `serials`: take the next value.
pub fn fill_serials(
    transaction: &mut Transaction,
    table: &Relation,
    serials: &[usize],
    batch: &Changes,
) -> SqlResult<Changes> {
    let (columns, flags) = batch.columns().split_at(table.columns.len());
    let mut columns = columns.to_vec();
    for (&column, flags) in serials.iter().zip(flags) {
        let flags: &BooleanArray = flags.as_boolean();
        let values = next_values(transaction, table, column, flags.true_count())?;
        let given = arrow::compute::filter(&columns[column], &arrow::compute::not(flags)?)?;
        columns[column] = merge(flags, &values, &given)?;
    }
    Ok(batch.with_columns(columns))
}

/// Whole rows from a batch that has only the `given` columns.
pub(super) fn complete(
    transaction: &mut Transaction,
    table: &Relation,
    given: &[usize],
    batch: &Changes,
    env: &Env,
) -> SqlResult<Changes> {
    let mut columns = Vec::new();
    for (column, rules) in table_of(table)?.rules.iter().enumerate() {
        columns.push(match (given.iter().position(|&index| index == column), &rules.default) {
            (Some(position), _) => batch.columns()[position].clone(),
            _ if rules.serial => next_values(transaction, table, column, batch.len())?,
            (None, Some(default)) => evaluate(default, batch, env)?,
            (None, None) => new_null_array(&table.columns[column].ty.arrow_type(), batch.len()),
        });
    }
    Ok(batch.with_columns(columns))
}

fn next_values(transaction: &mut Transaction, table: &Relation, column: usize, count: usize) -> SqlResult<ArrayRef> {
    let values = transaction.next_serials(table.id, column, count)?;
    let mut builder = ColumnBuilder::new(&table.columns[column].ty);
    values.for_each(|value| builder.append_datum(&Datum::Int(value)));
    Ok(builder.finish())
}
