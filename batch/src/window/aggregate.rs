//! Aggregates over frames. Counts, sums and spreads slide, and extremes search a tree, so none of
//! those reads a whole frame for each row.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use millrace_incremental::plan::WindowCall;
use millrace_scalar::aggregate::{AggregateFunction, Moments, Sum, compute};
use millrace_scalar::row::Rows;
use millrace_scalar::{Datum, SqlResult, SqlType};

use super::Sorted;
use super::frame::{Frames, Parts};

pub(super) fn evaluate(
    sorted: &Sorted,
    function: &AggregateFunction,
    call: &WindowCall,
    result: &SqlType,
) -> SqlResult<ArrayRef> {
    let frames = Frames::new(sorted, &call.frame)?;
    let args = sorted.rows.project(&call.args);
    let arg_types: Vec<SqlType> = call.args.iter().map(|&arg| sorted.types[arg].clone()).collect();
    let filter = call.filter.map(|filter| sorted.rows.columns()[filter].as_boolean());
    let passes = |row: usize| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
    let counts = |row: usize| passes(row) && args.columns().first().is_none_or(|arg| arg.is_valid(row));
    let value = |row: usize| if passes(row) { Datum::from_array(&args.columns()[0], row) } else { Datum::Null };
    let values = match function {
        AggregateFunction::Count => slide(
            sorted,
            &frames,
            |count: &mut i64, row, weight| *count += weight * i64::from(counts(row)),
            |count| Ok(Datum::Int(*count)),
        ),
        AggregateFunction::Sum => {
            slide(sorted, &frames, |sum: &mut Sum, row, weight| sum.add(&value(row), weight), |sum| sum.value(result))
        }
        AggregateFunction::Spread(spread) => slide(
            sorted,
            &frames,
            |moments: &mut Moments, row, weight| moments.add(&value(row), &arg_types[0], weight),
            |moments| moments.spread(*spread, result),
        ),
        AggregateFunction::Min | AggregateFunction::Max => {
            let tree =
                Extremes::new(Rows::exact(args.columns(), args.len()), counts, *function == AggregateFunction::Min);
            return sorted.take(call.args[0], (0..args.len()).map(|row| tree.best_of(frames.of(row))));
        }
        _ => each_frame(sorted, &frames, |frame| {
            (sorted.context.interrupt)()?;
            let rows = frame.clone().into_iter().flatten().filter(|&row| passes(row));
            let rows = args.take(rows.map(|row| row as u32).collect());
            compute(function, rows.columns(), &arg_types, rows.len(), &sorted.context.env)
        }),
    };
    Ok(Datum::to_array(&values?, result))
}

/// A value for each row, computed again only where its frame differs from the last row's.
fn each_frame(
    sorted: &Sorted,
    frames: &Frames,
    mut value: impl FnMut(&Parts) -> SqlResult<Datum>,
) -> SqlResult<Vec<Datum>> {
    let mut values: Vec<Datum> = Vec::with_capacity(sorted.rows.len());
    let mut previous = None;
    for row in 0..sorted.rows.len() {
        sorted.context.poll(row)?;
        let frame = frames.of(row).map(|part| if part.is_empty() { 0..0 } else { part });
        values.push(if previous.as_ref() == Some(&frame) { values[row - 1].clone() } else { value(&frame)? });
        previous = Some(frame);
    }
    Ok(values)
}

/// Keeps one state, to which rows are added as they enter the frame and from which they are taken
/// back as they leave.
fn slide<State: Default>(
    sorted: &Sorted,
    frames: &Frames,
    add: impl Fn(&mut State, usize, i64),
    value: impl Fn(&State) -> SqlResult<Datum>,
) -> SqlResult<Vec<Datum>> {
    let (mut state, mut held) = (State::default(), Parts::default());
    each_frame(sorted, frames, |frame| {
        for (old, new) in held.iter().zip(frame) {
            difference(old, new).for_each(|row| add(&mut state, row, -1));
            difference(new, old).for_each(|row| add(&mut state, row, 1));
        }
        held = frame.clone();
        value(&state)
    })
}

fn difference(rows: &Range<usize>, without: &Range<usize>) -> impl Iterator<Item = usize> {
    (rows.start..rows.end.min(without.start)).chain(rows.start.max(without.end)..rows.end)
}

/// A segment tree of the row with the least or greatest value.
struct Extremes {
    values: Rows,
    least: bool,
    /// Node `n` covers nodes `2n` and `2n + 1`; the second half are the rows.
    nodes: Vec<Option<usize>>,
}

impl Extremes {
    fn new(values: Rows, counts: impl Fn(usize) -> bool, least: bool) -> Self {
        let len = values.len();
        let leaves = (0..len).map(|row| counts(row).then_some(row));
        let mut tree = Self { values, least, nodes: std::iter::repeat_n(None, len).chain(leaves).collect() };
        for node in (1..len).rev() {
            tree.nodes[node] = tree.better(tree.nodes[2 * node], tree.nodes[2 * node + 1]);
        }
        tree
    }

    fn better(&self, left: Option<usize>, right: Option<usize>) -> Option<usize> {
        match left.zip(right) {
            Some((one, other)) if (self.values.row(other) < self.values.row(one)) == self.least => right,
            _ => left.or(right),
        }
    }

    fn best_of(&self, frame: Parts) -> Option<usize> {
        let mut best = None;
        for part in frame {
            let (mut start, mut end) = (part.start + self.values.len(), part.end + self.values.len());
            while start < end {
                if start % 2 == 1 {
                    best = self.better(best, self.nodes[start]);
                }
                if end % 2 == 1 {
                    best = self.better(best, self.nodes[end - 1]);
                }
                (start, end) = (start.div_ceil(2), end / 2);
            }
        }
        best
    }
}
