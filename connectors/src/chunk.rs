//! A run of records on its way from bytes to accepted rows.
//!
//! Chunks are decoded in parallel. All that is left for the in-order step, [`Chunk::accept`], is one pass over the
//! event times.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::{BooleanArray, BooleanBufferBuilder};
use hashbrown::HashSet;
use millrace_incremental::source::{Extent, Reason, Rejected, Slice};
use millrace_incremental::{BATCH_ROWS, Changes};
use millrace_scalar::{SqlError, SqlResult};

use crate::envelope::Opened;
use crate::event_time::Times;
use crate::format::{Decoded, Origin, Span};
use crate::schema::Schema;

/// The most that is kept of a rejected record, and of what is wrong with it.
const MAX_QUOTED_BYTES: usize = 4096;

pub(crate) struct Chunk {
    decoded: Decoded,
    rows: Changes,
    times: Option<Times>,
    truncates: bool,
}

impl Chunk {
    pub fn new(decoded: Decoded, schema: &Schema) -> Self {
        Self::of_rows(schema.open(decoded), schema.of_rows())
    }

    pub fn of_rows(Opened { mut decoded, weights, truncates }: Opened, schema: &Schema) -> Self {
        let is_key_only =
            |row: usize| schema.deletes_by_key() && weights.as_ref().is_some_and(|weights| weights[row] < 0);
        let faults = schema.complete(&mut decoded, is_key_only);
        let (columns, Decoded { spans, malformed, .. }) = (std::mem::take(&mut decoded.columns), &mut decoded);
        let mut dropped: Vec<usize> = faults.iter().map(|fault| fault.0).collect();
        malformed.extend(faults.into_iter().map(|(row, detail)| (spans[row].clone(), detail)));
        let mut rows = match weights {
            None => Changes::inserts(columns, spans.len()),
            Some(weights) => {
                // An update is two rows, which count together or not at all.
                let mut bad_records = HashSet::new();
                malformed.retain(|(span, _)| bad_records.insert(span.start));
                dropped.extend(
                    (0..spans.len()).filter(|&row| weights[row] == 0 || bad_records.contains(&spans[row].start)),
                );
                Changes::new(columns, weights)
            }
        };
        if !dropped.is_empty() {
            let keep = all_but(dropped.into_iter(), rows.len());
            rows = rows.filter(&keep);
            *spans = keep.values().set_indices().map(|row| spans[row].clone()).collect();
        }
        let times = schema.event_time.as_ref().map(|rule| rule.times(rows.columns(), rows.len()));
        Self { decoded, rows, times, truncates }
    }

    pub fn records(&self) -> usize {
        self.rows.len() + self.decoded.malformed.len()
    }

    pub fn lines(&self) -> u64 {
        self.decoded.lines as u64
    }

    /// The greatest watermark that this chunk could give.
    pub fn reach(&self) -> Option<i64> {
        self.times.as_ref()?.reach()
    }

    /// Judges the rows by the extent's floor and clock, adds them to the slice, and gives the watermark after them.
    pub fn accept(self, extent: &Extent, schema: &Schema, slice: &mut Slice) -> Option<i64> {
        let Self { decoded, mut rows, times, truncates } = self;
        if truncates {
            (slice.changes, slice.truncates) = (Vec::new(), true);
        }
        let mut watermark = extent.floor;
        let mut faults: Vec<(Span, Reason, String)> =
            decoded.malformed.into_iter().map(|(span, detail)| (span, Reason::Malformed, detail)).collect();
        if let Some((rule, times)) = schema.event_time.as_ref().zip(times) {
            let refusals = rule.judge_times(&times, &mut watermark, extent.clock);
            if !refusals.is_empty() {
                rows = rows.filter(&all_but(refusals.iter().map(|refusal| refusal.row), rows.len()));
            }
            let spans = &decoded.spans;
            faults.extend(
                refusals.into_iter().map(|refusal| (spans[refusal.row].clone(), refusal.reason, refusal.detail)),
            );
        }

        // Even batches: a chunk just over the limit does not leave a tiny one.
        let batch_rows = rows.len().div_ceil(rows.len().div_ceil(BATCH_ROWS).max(1)).max(1);
        let starts = (0..rows.len()).step_by(batch_rows);
        slice.changes.extend(starts.map(|start| rows.slice(start, batch_rows.min(rows.len() - start))));

        faults.sort_by_key(|fault| fault.0.start);
        let (mut counted, mut lines) = (0, extent.start.lines);
        for (span, reason, detail) in faults {
            let span = span.start as usize..span.end as usize;
            let raw = match &decoded.origin {
                Origin::Lines { text, terminator } => {
                    lines += memchr::memchr_iter(*terminator, &text[counted..span.start]).count() as u64;
                    &text[span.clone()]
                }
                Origin::Messages(batch) => {
                    let (offset, raw) = batch.quote(span.start);
                    let position = format!("{}:{offset}", extent.partition);
                    slice.rejected.push(Rejected { position, ..rejected("", 0, reason, &detail, raw) });
                    continue;
                }
                Origin::Rows => {
                    lines += (span.start - counted) as u64;
                    &[]
                }
            };
            counted = span.start;
            slice.rejected.push(rejected(&extent.partition, lines, reason, &detail, raw));
        }
        watermark
    }
}

pub(crate) fn rejected(partition: &str, lines_before: u64, reason: Reason, detail: &str, raw: &[u8]) -> Rejected {
    let quote = |text: &[u8]| {
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        let ellipsis = if text.len() > MAX_QUOTED_BYTES { "…" } else { "" };
        let start = text[..text.len().min(MAX_QUOTED_BYTES)].utf8_chunks().next().map_or("", |chunk| chunk.valid());
        start.replace('\0', "\u{fffd}") + ellipsis
    };
    let position = format!("{partition}:{}", lines_before + 1);
    Rejected { position, reason, detail: quote(detail.as_bytes()), raw: quote(raw) }
}

/// A bug in a decoder fails its source, where it would otherwise leave the reader waiting for ever.
pub(crate) fn contain_panic<T>(task: impl FnOnce() -> SqlResult<T>) -> SqlResult<T> {
    catch_unwind(AssertUnwindSafe(task)).unwrap_or_else(|_| Err(SqlError::internal("a source's decoder panicked")))
}

fn all_but(rows: impl Iterator<Item = usize>, len: usize) -> BooleanArray {
    let mut keep = BooleanBufferBuilder::new(len);
    keep.append_n(len, true);
    rows.for_each(|row| keep.set_bit(row, false));
    keep.finish().into()
}
