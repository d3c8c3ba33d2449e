//! Operators that make many rows of one: table functions, and copies by a count.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use millrace_incremental::plan::TableCall;
use millrace_incremental::{BATCH_ROWS, Changes};
use millrace_scalar::table_function::{LazyExpansion, TableFunction};
use millrace_scalar::{Evaluator, SqlResult};

use crate::{Batches, Context, stream};

pub fn copies_by_weight(input: Batches) -> Batches {
    stream::flat_map(input, |batch| {
        let weights = batch.weights();
        Ok(if weights.iter().all(|&weight| weight == 1) { stream::chunked(batch) } else { copies(&batch, weights) })
    })
}

pub(crate) fn copies_by_column(input: Batches, count: usize) -> Batches {
    stream::flat_map(input, move |batch| {
        Ok(copies(&batch, batch.columns()[count].as_primitive::<Int64Type>().values()))
    })
}

fn copies(batch: &Changes, counts: &[i64]) -> Batches {
    let rows = Changes::inserts(batch.columns().to_vec(), batch.len());
    let counts = counts.iter().map(|&count| count.max(0) as usize).collect();
    Box::new(positions(counts).map(move |positions| Ok(repeated(&rows, &positions))))
}

/// `(row, n)` for each `n` below the row's count, a batch at a time.
fn positions(counts: Vec<usize>) -> impl Iterator<Item = Vec<(usize, usize)>> {
    let mut all = counts.into_iter().enumerate().flat_map(|(row, count)| (0..count).map(move |nth| (row, nth)));
    std::iter::from_fn(move || Some(all.by_ref().take(BATCH_ROWS).collect::<Vec<_>>()).filter(|some| !some.is_empty()))
}

fn repeated(rows: &Changes, positions: &[(usize, usize)]) -> Changes {
    rows.take(positions.iter().map(|&(row, _)| row as u32).collect())
}

pub(crate) fn expand(input: Batches, calls: &[TableCall], ordinality: bool, context: &Context) -> SqlResult<Batches> {
    let calls = calls.iter().map(|call| Call::new(call, context)).collect::<SqlResult<Vec<_>>>()?;
    Ok(stream::flat_map(input, move |batch| {
        let results = calls.iter().map(|call| call.run(&batch)).collect::<SqlResult<Vec<_>>>()?;
        let longest = |row: usize| results.iter().map(|result| result.counts()[row]).max().unwrap_or(0);
        Ok(Box::new(positions((0..batch.len()).map(longest).collect()).map(move |positions| {
            let mut columns = repeated(&batch, &positions).columns().to_vec();
            for result in &results {
                columns.extend(result.columns_at(&positions)?);
            }
            if ordinality {
                columns.push(Arc::new(Int64Array::from_iter_values(positions.iter().map(|&(_, nth)| nth as i64 + 1))));
            }
            Ok(Changes::inserts(columns, positions.len()))
        })))
    }))
}

struct Call {
    function: TableFunction,
    args: Vec<Evaluator>,
}

impl Call {
    fn new(call: &TableCall, context: &Context) -> SqlResult<Self> {
        let args = call.args.iter().map(|arg| Evaluator::new(arg, &context.env)).collect::<SqlResult<_>>()?;
        Ok(Self { function: call.function(&context.env)?, args })
    }

    fn run(&self, batch: &Changes) -> SqlResult<LazyExpansion> {
        let args = self.args.iter().map(|arg| arg.evaluate(batch.columns(), batch.len()));
        self.function.expand_lazily(&args.collect::<SqlResult<Vec<_>>>()?, batch.len())
    }
}
