//! Where a row stands in its partition: its peers, its ranks and its frame.

use std::ops::Range;

use arrow::array::{ArrayRef, new_null_array};
use millrace_scalar::row::{Form, Rows};
use millrace_scalar::{Datum, Evaluator, SqlError, SqlState};

use super::{Call, Functions, Site};
use crate::Weight;
use crate::operators::sorted::{peers, sort_key};
use crate::plan::{FrameBound, FrameExclusion, FrameUnit, Ranking};

impl Site<'_> {
    pub fn total(self) -> Weight {
        self.partition.rows.total()
    }

    pub fn peers(self) -> Range<Weight> {
        peers(&self.partition.rows, sort_key(self.entry))
    }

    pub fn rank(self, ranking: Ranking) -> i64 {
        let key = sort_key(self.entry);
        let (rows, groups) = self.partition.forgotten.as_ref().map_or((0, 0), |past| (past.rows, past.groups));
        1 + match ranking {
            Ranking::RowNumber => rows + self.position,
            Ranking::Rank => rows + self.partition.rows.position(|entry| sort_key(entry) < key),
            Ranking::DenseRank => groups + self.group(),
        }
    }

    /// The position of its peer group among those that are kept.
    fn group(self) -> Weight {
        self.partition.groups.position(|other| other < sort_key(self.entry))
    }

    /// The first buckets take one more row each, when the rows do not divide evenly.
    pub fn bucket(self, buckets: u64) -> i64 {
        let buckets = buckets.clamp(1, self.total() as u64) as Weight;
        let (size, larger) = (self.total() / buckets, self.total() % buckets);
        1 + (self.position / (size + 1)).max((self.position - larger) / size)
    }

    /// What an exclusion leaves of a frame, in order. Any piece may be empty.
    pub fn pieces(self, frame: &Range<Weight>, exclusion: FrameExclusion) -> [Range<Weight>; 3] {
        let own = self.position..self.position + 1;
        let (excluded, kept) = match exclusion {
            FrameExclusion::NoOthers => return [frame.clone(), 0..0, 0..0],
            FrameExclusion::CurrentRow => (own, 0..0),
            FrameExclusion::Group => (self.peers(), 0..0),
            FrameExclusion::Ties => (self.peers(), own),
        };
        [0..excluded.start, kept, excluded.end..frame.end]
            .map(|piece| piece.start.max(frame.start)..piece.end.min(frame.end))
    }

    /// The rows that a counted bound names: a frame starts at their start, or ends at their end.
    fn offset(self, unit: FrameUnit, offset: i64) -> Range<Weight> {
        match unit {
            FrameUnit::Rows => {
                let position = self.position.saturating_add(offset);
                position.clamp(0, self.total())..position.saturating_add(1).clamp(0, self.total())
            }
            FrameUnit::Range => self.peers(),
            FrameUnit::Groups => {
                let group = self.group().saturating_add(offset);
                match self.partition.groups.at(group) {
                    Some(key) => peers(&self.partition.rows, key),
                    None if group < 0 => 0..0,
                    None => self.total()..self.total(),
                }
            }
        }
    }
}

impl Functions {
    /// Each site's frame, which is empty if its start is past its end. Both only grow along a partition.
    pub fn frames(&self, call: &Call, sites: &[Site<'_>], errors: &mut [Option<SqlError>]) -> Vec<Range<Weight>> {
        let frame = &call.spec.frame;
        let mut named_by = |bound: &FrameBound, evaluator: &Option<Evaluator>| -> Vec<Range<Weight>> {
            match (bound, evaluator) {
                (_, Some(evaluator)) => self.rows_at_value(evaluator, sites, errors),
                (&FrameBound::Offset(offset), _) => sites.iter().map(|site| site.offset(frame.unit, offset)).collect(),
                _ => sites.iter().map(|site| 0..site.total()).collect(),
            }
        };
        let starts = named_by(&frame.start, &call.bounds[0]);
        let ends = named_by(&frame.end, &call.bounds[1]);
        starts.into_iter().zip(ends).map(|(start, end)| start.start..end.end).collect()
    }

    fn rows_at_value(
        &self,
        value: &Evaluator,
        sites: &[Site<'_>],
        errors: &mut [Option<SqlError>],
    ) -> Vec<Range<Weight>> {
        let key = self.sorter.order[0];
        let column: ArrayRef = self.sorter.decode(sites.iter().map(|site| site.entry)).swap_remove(key.column);
        match (value.evaluate(std::slice::from_ref(&column), sites.len()), sites) {
            (Ok(values), _) => {
                let keys = Rows::encode(&[(&values, Form::Key(key.order))], sites.len());
                sites.iter().zip(keys.iter()).map(|(site, key)| peers(&site.partition.rows, key)).collect()
            }
            // A bound that its type cannot hold lies beyond every value, on the side nearer the row's.
            (Err(error), [site])
                if matches!(error.state, SqlState::NumericValueOutOfRange | SqlState::DatetimeFieldOverflow) =>
            {
                let is_first = Datum::from_array(&column, 0).is_negative() != key.order.descending;
                let null = Rows::encode(&[(&new_null_array(column.data_type(), 1), Form::Key(key.order))], 1);
                let nulls = peers(&site.partition.rows, null.row(0));
                let values = if key.order.nulls_first { nulls.end..site.total() } else { 0..nulls.start };
                let edge = if is_first { values.start } else { values.end };
                Vec::from_iter(Some(edge..edge))
            }
            (Err(error), [site]) => {
                errors[0].get_or_insert(error);
                vec![site.peers()]
            }
            (Err(_), _) => {
                let ((first, second), (first_errors, second_errors)) =
                    (sites.split_at(sites.len() / 2), errors.split_at_mut(sites.len() / 2));
                [self.rows_at_value(value, first, first_errors), self.rows_at_value(value, second, second_errors)]
                    .concat()
            }
        }
    }
}
