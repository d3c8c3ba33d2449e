//! Reading rows back as batches. A scan owns its version, so it may outlive any number of writes.

use std::ops::Bound;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray};
use millrace_incremental::plan::IndexRead;
use millrace_incremental::spill::{Entries, Entry};
use millrace_incremental::{BATCH_ROWS, Changes, Weight};
use millrace_scalar::row::{Rows, decode_next, skip_next};
use millrace_scalar::{Datum, SqlType};

use super::tree::merge;
use super::{Overlay, RowSet};

/// Which rows of a change to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Any,
    Negative,
    Positive,
}

impl Sign {
    /// Adds entries of this sign to a batch, and gives the first for which it has no room.
    fn fill<'a>(
        self,
        entries: impl Iterator<Item = Entry<'a>>,
        rows: &mut Vec<&'a [u8]>,
        weights: &mut Vec<Weight>,
    ) -> Option<Entry<'a>> {
        for entry in entries {
            if self == Self::Any || (entry.weight < 0) == (self == Self::Negative) {
                if rows.len() == BATCH_ROWS {
                    return Some(entry);
                }
                rows.push(entry.row());
                weights.push(entry.weight);
            }
        }
        None
    }
}

/// The entries from `start` and before `end`.
#[derive(Default)]
struct Span {
    start: Vec<u8>,
    end: Option<Vec<u8>>,
}

struct Scan {
    rows: Overlay,
    index: usize,
    /// What is left to read, last first.
    spans: Vec<Span>,
    wanted: Vec<bool>,
    sign: Sign,
}

impl RowSet {
    /// Whole rows.
    pub fn batches(&self, sign: Sign) -> impl Iterator<Item = Changes> + Send + use<> {
        let wanted = vec![true; self.types.len()];
        Scan { rows: self.clone().into(), index: 0, spans: vec![Span::default()], wanted, sign }
    }
}

impl Overlay {
    /// Every row, or at least those that `read` names. A column that is not wanted is a `NullArray`.
    pub fn scan(self, wanted: &[bool], read: Option<&IndexRead>) -> impl Iterator<Item = Changes> + Send + use<> {
        // An index may have been dropped since the query was planned.
        let indexed = read.and_then(|read| Some((self.base.position(&read.columns)?, spans(read, &self.base.types))));
        let (index, spans) = indexed.unwrap_or_else(|| (0, vec![Span::default()]));
        Scan { rows: self, index, spans, wanted: wanted.to_vec(), sign: Sign::Any }
    }
}

impl Scan {
    /// Reads about a batch of what the next spans have on disk, and cuts them short where that ends.
    /// Returns how many spans it covers.
    fn read_spilled(&mut self, spilled: &mut Entries) -> usize {
        let (runs, mut room) = (self.rows.base.runs(self.index), BATCH_ROWS);
        for position in (0..self.spans.len()).rev().take_while(|_| runs.has_runs()) {
            let span = &mut self.spans[position];
            let mut sum = runs.seek(&span.start);
            while let Some(entry) = sum.next_entry().filter(|entry| is_before(entry, &span.end)) {
                if room == 0 {
                    let rest = Span { start: entry.bytes.to_vec(), end: span.end.replace(entry.bytes.to_vec()) };
                    self.spans.insert(position, rest);
                    return self.spans.len() - position - 1;
                }
                spilled.push(entry);
                room -= 1;
            }
        }
        self.spans.len()
    }

    /// `None` if the spans that it covers have no rows.
    fn read_batch(&mut self) -> Option<Changes> {
        let mut spilled = Entries::default();
        let covered = self.read_spilled(&mut spilled);
        let uncovered = self.spans.len() - covered;
        let (mut rows, mut weights, mut spilled) = (Vec::new(), Vec::<Weight>::new(), spilled.iter().peekable());
        while rows.len() < BATCH_ROWS
            && self.spans.len() > uncovered
            && let Some(Span { start, end }) = self.spans.pop()
        {
            let within = |entry: &Entry| is_before(entry, &end);
            let [base, pending] =
                [&self.rows.base, &self.rows.pending].map(|set| set.trees[self.index].seek(&start).take_while(within));
            let mut others = merge(pending, std::iter::from_fn(|| spilled.next_if(within))).peekable();
            let next = match others.peek() {
                None => self.sign.fill(base, &mut rows, &mut weights),
                Some(_) => self.sign.fill(merge(base, others), &mut rows, &mut weights),
            };
            let rest = next.map(|next| Span { start: next.bytes.to_vec(), end: end.clone() });
            self.spans.extend(rest);
        }
        if weights.is_empty() {
            return None;
        }
        let column = |(index, ty)| -> ArrayRef {
            if self.wanted[index] {
                return decode_next(&mut rows, ty);
            }
            if self.wanted[index..].contains(&true) {
                skip_next(&mut rows, ty);
            }
            Arc::new(NullArray::new(weights.len()))
        };
        let columns = self.rows.base.types.iter().enumerate().map(column).collect();
        Some(Changes::new(columns, weights))
    }
}

impl Iterator for Scan {
    type Item = Changes;

    fn next(&mut self) -> Option<Changes> {
        std::iter::from_fn(|| (!self.spans.is_empty()).then(|| self.read_batch())).flatten().next()
    }
}

#[inline]
fn is_before(entry: &Entry, end: &Option<Vec<u8>>) -> bool {
    end.as_deref().is_none_or(|end| entry.bytes < end)
}

fn spans(read: &IndexRead, types: &[SqlType]) -> Vec<Span> {
    let span = |equal: &Vec<Datum>| {
        let key = |last: Option<&Datum>| {
            let values = equal.iter().chain(last).zip(&read.columns);
            let columns: Vec<_> = values.map(|(value, &column)| Datum::to_array([value], &types[column])).collect();
            Rows::keys(&columns, 1).row(0).to_vec()
        };
        let start = match &read.lower {
            Bound::Unbounded => key(None),
            Bound::Included(value) => key(Some(value)),
            Bound::Excluded(value) => past(key(Some(value)))?,
        };
        let end = match &read.upper {
            Bound::Unbounded => past(key(None)),
            Bound::Included(value) => past(key(Some(value))),
            Bound::Excluded(value) => Some(key(Some(value))),
        };
        Some(Span { start, end })
    };
    let mut spans: Vec<Span> = read.equal.iter().filter_map(span).collect();
    // Different values, such as −0 and 0, can be the same key.
    spans.sort_by(|left, right| right.start.cmp(&left.start));
    spans.dedup_by(|left, right| left.start == right.start);
    spans
}

/// The least string above all that start with `prefix`.
fn past(mut prefix: Vec<u8>) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|&byte| byte != u8::MAX)?;
    prefix.truncate(last + 1);
    prefix[last] += 1;
    Some(prefix)
}
