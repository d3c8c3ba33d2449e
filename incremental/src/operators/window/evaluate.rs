//! The results of the calls, for a batch of rows from any partitions.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int32Array, Int64Array, new_null_array};
use arrow::compute::interleave;
use millrace_scalar::SqlError;

use super::{Call, Functions, Site};
use crate::operators::Output;
use crate::plan::{Ranking, WindowFunction};
use crate::{Changes, Weight};

impl Functions {
    /// The rows with their results. One whose result fails is reported in its place.
    pub fn evaluate(&self, sites: &[Site<'_>], weight: Weight, output: &mut dyn Output) -> Changes {
        let mut columns = self.sorter.decode(sites.iter().map(|site| site.entry));
        let mut errors = vec![None; sites.len()];
        for call in &self.calls {
            columns.push(self.evaluate_call(call, sites, &columns, &mut errors));
        }
        let succeeded = errors.iter().map(|error| Some(error.is_none())).collect();
        errors.into_iter().flatten().for_each(|error| output.fail(error, weight));
        Changes::new(columns, vec![weight; sites.len()]).filter(&succeeded)
    }

    fn evaluate_call(
        &self,
        call: &Call,
        sites: &[Site<'_>],
        columns: &[ArrayRef],
        errors: &mut [Option<SqlError>],
    ) -> ArrayRef {
        let fractions = |fraction: &dyn Fn(&Site<'_>) -> (i64, i64)| -> ArrayRef {
            let divide = |(part, whole): (i64, i64)| part as f64 / whole.max(1) as f64;
            Arc::new(Float64Array::from_iter_values(sites.iter().map(fraction).map(divide)))
        };
        let pieces = |errors: &mut [_]| -> Vec<[Range<Weight>; 3]> {
            let frames = self.frames(call, sites, errors);
            sites.iter().zip(&frames).map(|(site, frame)| site.pieces(frame, call.spec.frame.exclusion)).collect()
        };
        match &call.spec.function {
            &WindowFunction::Rank(ranking) => {
                Arc::new(Int64Array::from_iter_values(sites.iter().map(|site| site.rank(ranking))))
            }
            WindowFunction::PercentRank => fractions(&|site| (site.rank(Ranking::Rank) - 1, site.total() - 1)),
            WindowFunction::CumeDist => fractions(&|site| (site.peers().end, site.total())),
            &WindowFunction::Ntile(buckets) => {
                Arc::new(Int32Array::from_iter_values(sites.iter().map(|site| site.bucket(buckets) as i32)))
            }
            &WindowFunction::Shift(offset) => {
                let default = call.spec.args.get(1).map(|&default| columns[default].clone());
                self.pick(call, sites, sites.iter().map(|site| site.position.checked_add(offset)), default)
            }
            &WindowFunction::NthValue(place) => {
                self.pick(call, sites, pieces(errors).into_iter().map(|pieces| nth(pieces, place)), None)
            }
            WindowFunction::LastValue => {
                let last = |pieces: [Range<Weight>; 3]| pieces.into_iter().flatten().next_back();
                self.pick(call, sites, pieces(errors).into_iter().map(last), None)
            }
            WindowFunction::Aggregate(function) => self.aggregate(call, function, sites, &pieces(errors), errors),
        }
    }

    /// The call's argument in the row at each position, or the default where there is no such row.
    fn pick(
        &self,
        call: &Call,
        sites: &[Site<'_>],
        positions: impl Iterator<Item = Option<Weight>>,
        default: Option<ArrayRef>,
    ) -> ArrayRef {
        let (mut picked, mut sources) = (Vec::new(), Vec::new());
        for (row, (site, position)) in sites.iter().zip(positions).enumerate() {
            let entry = position.and_then(|position| site.partition.rows.at(position));
            sources.push(if entry.is_some() { (0, picked.len()) } else { (1, row) });
            picked.extend(entry);
        }
        let picked = self.sorter.decode(picked).swap_remove(call.spec.args[0]);
        let default = default.unwrap_or_else(|| new_null_array(picked.data_type(), sites.len()));
        interleave(&[&picked, &default], &sources).expect("the default has the value's type")
    }
}

/// Counts from 1.
fn nth(pieces: [Range<Weight>; 3], place: u64) -> Option<Weight> {
    pieces.into_iter().flatten().nth(usize::try_from(place.checked_sub(1)?).ok()?)
}
