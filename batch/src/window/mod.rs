//! Window functions, over the whole input sorted by partition and order.

mod aggregate;
mod frame;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int32Array, Int64Array, UInt64Array};
use arrow::compute::{interleave, take};
use millrace_incremental::Changes;
use millrace_incremental::plan::{Ranking, Window, WindowCall, WindowFunction};
use millrace_scalar::row::Rows;
use millrace_scalar::{SqlResult, SqlType};

use crate::{Batches, Context, keys, sort, stream};
use frame::Frames;

pub(crate) fn window(input: Batches, spec: &Window, types: &[SqlType], context: &Context) -> Batches {
    let (spec, types, context) = (spec.clone(), types.to_vec(), context.clone());
    stream::deferred(move || {
        let (input_types, results) = types.split_at(types.len() - spec.calls.len());
        let order = keys::partitioned(&spec.partition, &spec.order);
        let batches = stream::guarded(sort::sort(input, input_types, order.clone(), None, &context), &context);
        let claim = context.budget.claim("the rows of window functions");
        let rows = claim.gather(batches, input_types)?;
        if rows.is_empty() {
            return Ok(stream::of(Vec::new()));
        }
        let sorted = Sorted {
            partitions: Runs::new(&keys::equality(&rows, spec.partition.iter().copied())),
            peers: Runs::new(&keys::ordering(&rows, &order, [])),
            rows: &rows,
            types: input_types,
            spec: &spec,
            context: &context,
        };
        let mut columns = rows.columns().to_vec();
        for (call, result) in spec.calls.iter().zip(results) {
            (context.interrupt)()?;
            columns.push(sorted.evaluate(call, result)?);
        }
        Ok(claim.lasting(stream::chunked(rows.with_columns(columns))))
    })
}

/// Runs of rows with equal keys.
struct Runs {
    /// Where each run starts, and where the last one ends.
    starts: Vec<usize>,
    run_of_row: Vec<usize>,
}

impl Runs {
    fn new(keys: &Rows) -> Self {
        let (mut starts, mut run_of_row) = (Vec::new(), Vec::with_capacity(keys.len()));
        for row in 0..keys.len() {
            if row == 0 || keys.row(row) != keys.row(row - 1) {
                starts.push(row);
            }
            run_of_row.push(starts.len() - 1);
        }
        starts.push(keys.len());
        Self { starts, run_of_row }
    }

    fn around(&self, row: usize) -> Range<usize> {
        let run = self.run_of_row[row];
        self.starts[run]..self.starts[run + 1]
    }
}

struct Sorted<'a> {
    rows: &'a Changes,
    types: &'a [SqlType],
    partitions: Runs,
    peers: Runs,
    spec: &'a Window,
    context: &'a Context,
}

impl Sorted<'_> {
    fn evaluate(&self, call: &WindowCall, result: &SqlType) -> SqlResult<ArrayRef> {
        let rows = 0..self.rows.len();
        let partition = |row: usize| self.partitions.around(row);
        Ok(match &call.function {
            WindowFunction::Rank(ranking) => {
                Arc::new(Int64Array::from_iter_values(rows.map(|row| self.ranks_before(*ranking, row) as i64 + 1)))
            }
            WindowFunction::PercentRank => {
                Arc::new(Float64Array::from_iter_values(rows.map(|row| {
                    self.ranks_before(Ranking::Rank, row) as f64 / (partition(row).len() - 1).max(1) as f64
                })))
            }
            WindowFunction::CumeDist => {
                Arc::new(Float64Array::from_iter_values(rows.map(|row| {
                    (self.peers.around(row).end - partition(row).start) as f64 / partition(row).len() as f64
                })))
            }
            WindowFunction::Ntile(tiles) => Arc::new(Int32Array::from_iter_values(
                rows.map(|row| tile(row - partition(row).start, partition(row).len(), *tiles as usize)),
            )),
            WindowFunction::Shift(offset) => self.shift(&call.args, *offset)?,
            WindowFunction::NthValue(nth) => {
                self.pick(call, |frame| frame.into_iter().flatten().nth((*nth as usize).checked_sub(1)?))?
            }
            WindowFunction::LastValue => self.pick(call, |frame| frame.into_iter().flatten().next_back())?,
            WindowFunction::Aggregate(function) => aggregate::evaluate(self, function, call, result)?,
        })
    }

    fn ranks_before(&self, ranking: Ranking, row: usize) -> usize {
        let first = self.partitions.around(row).start;
        match ranking {
            Ranking::RowNumber => row - first,
            Ranking::Rank => self.peers.around(row).start - first,
            Ranking::DenseRank => self.peers.run_of_row[row] - self.peers.run_of_row[first],
        }
    }

    fn shift(&self, args: &[usize], offset: i64) -> SqlResult<ArrayRef> {
        let rows = 0..self.rows.len();
        let source =
            |row: usize| row.checked_add_signed(offset as isize).filter(|to| self.partitions.around(row).contains(to));
        let Some(&default) = args.get(1) else { return self.take(args[0], rows.map(source)) };
        let sources: Vec<_> = rows.map(|row| source(row).map_or((1, row), |source| (0, source))).collect();
        Ok(interleave(&[&self.rows.columns()[args[0]], &self.rows.columns()[default]], &sources)?)
    }

    /// The argument at the one row that `choose` finds in each frame.
    fn pick(&self, call: &WindowCall, choose: impl Fn(frame::Parts) -> Option<usize>) -> SqlResult<ArrayRef> {
        let frames = Frames::new(self, &call.frame)?;
        self.take(call.args[0], (0..self.rows.len()).map(|row| choose(frames.of(row))))
    }

    fn take(&self, column: usize, rows: impl Iterator<Item = Option<usize>>) -> SqlResult<ArrayRef> {
        let rows: UInt64Array = rows.map(|row| row.map(|row| row as u64)).collect();
        Ok(take(&self.rows.columns()[column], &rows, None)?)
    }
}

/// The first `rows % tiles` tiles have one row more than the rest.
fn tile(position: usize, rows: usize, tiles: usize) -> i32 {
    let (size, larger) = (rows / tiles, rows % tiles);
    let in_larger = larger * (size + 1);
    1 + if position < in_larger { position / (size + 1) } else { larger + (position - in_larger) / size } as i32
}
