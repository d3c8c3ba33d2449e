//! Which rows are in each row's frame.

use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use millrace_incremental::plan::{Frame, FrameBound, FrameExclusion, FrameUnit};
use millrace_scalar::row::{Form, Rows};
use millrace_scalar::{Datum, Evaluator, Expr, SqlResult, SqlState};

use super::Sorted;

/// A frame's rows, in order: those before the excluded ones, the current row if it is kept from
/// among them, and those after. As the current row advances, each part only moves forwards.
pub(super) type Parts = [Range<usize>; 3];

pub(super) struct Frames<'a> {
    sorted: &'a Sorted<'a>,
    starts: Vec<usize>,
    ends: Vec<usize>,
    exclusion: FrameExclusion,
}

#[derive(Clone, Copy, PartialEq)]
enum Edge {
    Start,
    End,
}

impl Edge {
    fn of(self, rows: Range<usize>) -> usize {
        if self == Self::Start { rows.start } else { rows.end }
    }
}

impl<'a> Frames<'a> {
    pub fn new(sorted: &'a Sorted<'a>, frame: &Frame) -> SqlResult<Self> {
        let starts = edges(sorted, frame.unit, &frame.start, Edge::Start)?;
        let ends = edges(sorted, frame.unit, &frame.end, Edge::End)?;
        Ok(Self { sorted, starts, ends, exclusion: frame.exclusion })
    }

    pub fn of(&self, row: usize) -> Parts {
        let (start, end) = (self.starts[row], self.ends[row].max(self.starts[row]));
        let excluded = match self.exclusion {
            FrameExclusion::NoOthers => end..end,
            FrameExclusion::CurrentRow => row..row + 1,
            FrameExclusion::Group | FrameExclusion::Ties => self.sorted.peers.around(row),
        };
        let kept = row..row + usize::from(self.exclusion == FrameExclusion::Ties);
        [start..excluded.start, kept, excluded.end..end]
            .map(|part| part.start.clamp(start, end)..part.end.clamp(start, end))
    }
}

fn edges(sorted: &Sorted, unit: FrameUnit, bound: &FrameBound, edge: Edge) -> SqlResult<Vec<usize>> {
    let rows = 0..sorted.rows.len();
    let offset = match bound {
        FrameBound::Unbounded => return Ok(rows.map(|row| edge.of(sorted.partitions.around(row))).collect()),
        FrameBound::Value(value) => return value_edges(sorted, value, edge),
        FrameBound::Offset(offset) => (*offset as isize).saturating_add(isize::from(edge == Edge::End)),
    };
    let group_starts = &sorted.peers.starts;
    let edges = rows.map(|row| {
        let position = match unit {
            FrameUnit::Rows => row.saturating_add_signed(offset),
            FrameUnit::Range | FrameUnit::Groups => {
                group_starts[sorted.peers.run_of_row[row].saturating_add_signed(offset).min(group_starts.len() - 1)]
            }
        };
        let partition = sorted.partitions.around(row);
        position.clamp(partition.start, partition.end)
    });
    Ok(edges.collect())
}

/// Searches each partition for the value at which a `RANGE` frame starts or ends.
fn value_edges(sorted: &Sorted, value: &Expr, edge: Edge) -> SqlResult<Vec<usize>> {
    let key = sorted.spec.order[0];
    let column = &sorted.rows.columns()[key.column];
    let encode = |values: &ArrayRef| Rows::encode(&[(values, Form::Key(key.order))], values.len());
    let encoded = encode(column);
    let keys: Vec<&[u8]> = encoded.iter().collect();
    let evaluator = Evaluator::new(value, &sorted.context.env)?;
    let mut edges = vec![0; column.len()];
    let mut pending = vec![(0, column.len())];
    while let Some(rows) = pending.pop().map(|(start, end)| start..end) {
        (sorted.context.interrupt)()?;
        match evaluator.evaluate(&[column.slice(rows.start, rows.len())], rows.len()) {
            Ok(bounds) => {
                for (row, bound) in rows.zip(encode(&bounds).iter()) {
                    let partition = sorted.partitions.around(row);
                    let is_before = |key: &&[u8]| if edge == Edge::Start { *key < bound } else { *key <= bound };
                    edges[row] = partition.start + keys[partition].partition_point(is_before);
                }
            }
            Err(error)
                if !matches!(error.state, SqlState::NumericValueOutOfRange | SqlState::DatetimeFieldOverflow) =>
            {
                return Err(error);
            }
            Err(_) if rows.len() > 1 => {
                let middle = rows.start.midpoint(rows.end);
                pending.extend([(rows.start, middle), (middle, rows.end)]);
            }
            // A bound that its type cannot hold lies beyond every value, on the side nearer the row's.
            Err(_) => {
                let partition = sorted.partitions.around(rows.start);
                let before_all = Datum::from_array(column, rows.start).is_negative() != key.order.descending;
                let nulls = column.slice(partition.start, partition.len()).null_count();
                edges[rows.start] = match (before_all, key.order.nulls_first) {
                    (true, true) => partition.start + nulls,
                    (true, false) => partition.start,
                    (false, true) => partition.end,
                    (false, false) => partition.end - nulls,
                };
            }
        }
    }
    Ok(edges)
}
