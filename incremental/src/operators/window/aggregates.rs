//! Aggregates over frames.
//!
//! The ends of a batch's frames cut its partitions into segments. Each segment is folded once, a long
//! one from the bag's cached summaries, and a frame is then a run of segments.

use std::ops::Range;

use arrow::array::ArrayRef;
use millrace_scalar::aggregate::{AggregateFunction, compute};
use millrace_scalar::{Datum, SqlError, SqlResult};

use super::{Call, Functions, Site};
use crate::Weight;
use crate::changes::take_columns;
use crate::operators::aggregate::collect_values;
use crate::operators::aggregate::partial::{Fold, Partial};
use crate::operators::isolate::is_true;
use crate::plan::FrameBound;
use crate::state::{Entry, Summariser};

/// A longer segment is read from cached summaries.
const SHORT_SEGMENT: Weight = if cfg!(test) { 2 } else { 64 };

impl Summariser for Functions {
    type Summary = Vec<Partial>;

    fn summarise(&self, entries: &[Entry]) -> Vec<Partial> {
        let mut partials: Vec<_> = self.folds.iter().map(|(_, fold)| fold.empty()).collect();
        if !entries.is_empty() {
            let columns = self.sorter.decode(entries.iter().map(|entry| &entry.bytes));
            for (fold, partial) in partials.iter_mut().enumerate() {
                let add = self.adder(fold, &columns);
                entries.iter().enumerate().for_each(|(row, entry)| add(partial, row, entry.weight));
            }
        }
        partials
    }

    fn merge(&self, into: &mut Vec<Partial>, later: &Vec<Partial>) {
        into.iter_mut().zip(later).for_each(|(into, later)| into.merge(later));
    }
}

impl Functions {
    pub fn aggregate(
        &self,
        call: &Call,
        function: &AggregateFunction,
        sites: &[Site<'_>],
        frames: &[[Range<Weight>; 3]],
        errors: &mut [Option<SqlError>],
    ) -> ArrayRef {
        let tree = call.fold.map(|fold| (fold, self.segment_tree(fold, sites, frames)));
        let mut previous = Ok(Datum::Null);
        let value = |row: usize| {
            let same_partition = row > 0 && std::ptr::eq(sites[row].partition, sites[row - 1].partition);
            if !same_partition || frames[row] != frames[row - 1] {
                previous = match &tree {
                    Some((index, tree)) => {
                        let fold = &self.folds[*index].1;
                        let mut partial = tree.fold(row, fold);
                        let past = sites[row]
                            .partition
                            .forgotten
                            .iter()
                            .filter(|_| call.spec.frame.start == FrameBound::Unbounded);
                        past.for_each(|past| partial.merge(&past.partials[*index]));
                        fold.finish(&partial)
                    }
                    None => self.list(call, function, sites[row], &frames[row]),
                };
            }
            previous.clone()
        };
        collect_values((0..sites.len()).map(value), &call.result, errors)
    }

    /// A function that adds a row to a partial result, if it passes the call's filter.
    fn adder<'a>(&'a self, fold: usize, columns: &'a [ArrayRef]) -> impl Fn(&mut Partial, usize, Weight) + 'a {
        let (call, fold) = &self.folds[fold];
        let spec = &self.calls[*call].spec;
        let passes = spec.filter.map(|filter| is_true(&columns[filter]));
        let add = fold.adder(spec.args.first().map(|&arg| &columns[arg]));
        move |partial, row, weight| {
            if passes.as_ref().is_none_or(|passes| passes.value(row)) {
                add(partial, row, weight);
            }
        }
    }

    fn segment_tree(&self, fold: usize, sites: &[Site<'_>], frames: &[[Range<Weight>; 3]]) -> SegmentTree {
        let (mut segments, mut runs, mut loose) = (Vec::new(), Vec::new(), Vec::new());
        for sites in sites.chunk_by(|a, b| std::ptr::eq(a.partition, b.partition)) {
            let (rows, frames) = (&sites[0].partition.rows, &frames[runs.len()..][..sites.len()]);
            let pieces = frames.iter().flatten().filter(|piece| !piece.is_empty());
            let mut cuts: Vec<Weight> = pieces.flat_map(|piece| [piece.start, piece.end]).collect();
            cuts.sort_unstable();
            cuts.dedup();
            let segment_at = |cut: Weight| segments.len() + cuts.partition_point(|&other| other < cut);
            let run = |piece: Range<Weight>| {
                if piece.is_empty() { 0..0 } else { segment_at(piece.start)..segment_at(piece.end) }
            };
            runs.extend(frames.iter().map(|pieces| pieces.clone().map(run)));
            for segment in cuts.windows(2).map(|ends| ends[0]..ends[1]) {
                if segment.end - segment.start > SHORT_SEGMENT {
                    segments.push(rows.summary(segment, self).swap_remove(fold));
                } else {
                    rows.for_each(segment, |entry, copies| {
                        loose.push((entry, segments.len(), copies.end - copies.start))
                    });
                    segments.push(self.folds[fold].1.empty());
                }
            }
        }
        let columns = self.sorter.decode(loose.iter().map(|(entry, ..)| *entry));
        let add = self.adder(fold, &columns);
        loose.iter().enumerate().for_each(|(row, &(_, segment, weight))| add(&mut segments[segment], row, weight));
        SegmentTree::new(segments, runs, &self.folds[fold].1)
    }

    /// For a function whose result is as large as its frame.
    fn list(
        &self,
        call: &Call,
        function: &AggregateFunction,
        site: Site<'_>,
        frame: &[Range<Weight>; 3],
    ) -> SqlResult<Datum> {
        let mut entries = Vec::new();
        for piece in frame {
            site.partition.rows.for_each(piece.clone(), |entry, copies| entries.extend(copies.map(|_| entry)));
        }
        let mut len = entries.len();
        let columns = self.sorter.decode(entries);
        let (mut args, types): (Vec<_>, Vec<_>) =
            call.spec.args.iter().map(|&arg| (columns[arg].clone(), self.sorter.types[arg].clone())).unzip();
        if let Some(filter) = call.spec.filter {
            let passing: Vec<u32> = is_true(&columns[filter]).set_indices_u32().collect();
            (len, args) = (passing.len(), take_columns(&args, passing));
        }
        compute(function, &args, &types, len, &self.env)
    }
}

struct SegmentTree {
    /// The second half is the segments, and node `n` before it merges nodes `2n` and `2n + 1`.
    nodes: Vec<Partial>,
    /// For each row, the segments of its frame.
    runs: Vec<[Range<usize>; 3]>,
}

impl SegmentTree {
    fn new(segments: Vec<Partial>, runs: Vec<[Range<usize>; 3]>, fold: &Fold) -> Self {
        let mut nodes = vec![fold.empty(); segments.len()];
        nodes.extend(segments);
        for child in (2..nodes.len()).rev() {
            let (parents, children) = nodes.split_at_mut(child);
            parents[child / 2].merge(&children[0]);
        }
        Self { nodes, runs }
    }

    fn fold(&self, row: usize, fold: &Fold) -> Partial {
        let mut partial = fold.empty();
        for run in &self.runs[row] {
            let (mut start, mut end) = (run.start + self.nodes.len() / 2, run.end + self.nodes.len() / 2);
            while start < end {
                if start % 2 == 1 {
                    partial.merge(&self.nodes[start]);
                }
                if end % 2 == 1 {
                    partial.merge(&self.nodes[end - 1]);
                }
                (start, end) = (start.div_ceil(2), end / 2);
            }
        }
        partial
    }
}
