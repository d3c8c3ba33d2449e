//! A run of records on its way from bytes to accepted rows.
//!
//! Chunks are decoded in parallel. All that is left for the in-order step, [`Chunk::accept`], is one pass over the
//! event times.

use std::panic::{AssertUnwindSafe, catch_unwind};

use hashbrown::HashSet;
use millrace_incremental::source::{Extent, Reason, Rejected, Slice};
use millrace_incremental::{Changes, Held, wire};
use millrace_scalar::{SqlError, SqlResult};
use serde::{Deserialize, Serialize};

use crate::envelope::Opened;
use crate::event_time::Times;
use crate::format::{Decoded, Origin, Span};
use crate::schema::Schema;

/// The most that is kept of a rejected record, and of what is wrong with it.
const MAX_QUOTED_BYTES: usize = 4096;

pub(crate) struct Chunk {
    rows: Rows,
    outline: Outline,
    /// Called only if some record has to be quoted.
    origin: Box<dyn FnOnce() -> Origin + Send>,
}

enum Rows {
    Here(Changes),
    Away(Held),
}

/// All that it takes to judge the rows, and to say which records were rejected.
#[derive(Serialize, Deserialize)]
pub(crate) struct Outline {
    lines: usize,
    /// One for each row.
    #[serde(with = "as_steps")]
    spans: Vec<Span>,
    malformed: Vec<(Span, String)>,
    times: Option<Times>,
    truncates: bool,
}

/// Spans mostly follow each other, so each travels as a gap and a length, in about three bytes.
mod as_steps {
    use millrace_incremental::spill::{read_varint, write_varint};
    use millrace_incremental::wire::whole;

    use super::Span;

    pub fn serialize<S: serde::Serializer>(spans: &[Span], serializer: S) -> Result<S::Ok, S::Error> {
        let (mut bytes, mut last) = (Vec::with_capacity(3 * spans.len()), 0);
        for place in spans.iter().flat_map(|span| [span.start, span.end]) {
            write_varint(&mut bytes, place.wrapping_sub(std::mem::replace(&mut last, place)).into());
        }
        whole::serialize(&bytes, serializer)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Span>, D::Error> {
        let bytes = whole::deserialize(deserializer)?;
        let (mut spans, mut position, mut end) = (Vec::with_capacity(bytes.len() / 2), 0, 0_u32);
        while position < bytes.len() {
            let start = end.wrapping_add(read_varint(&bytes, &mut position) as u32);
            end = start.wrapping_add(read_varint(&bytes, &mut position) as u32);
            spans.push(start..end);
        }
        Ok(spans)
    }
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
            rows = rows.without(&dropped);
            dropped.sort_unstable();
            let is_kept = |(row, _): &(usize, &Span)| dropped.binary_search(row).is_err();
            *spans = spans.iter().enumerate().filter(is_kept).map(|(_, span)| span.clone()).collect();
        }
        let times = schema.event_time.as_ref().map(|rule| rule.times(rows.columns(), rows.len()));
        let Decoded { origin, lines, spans, malformed, .. } = decoded;
        let outline = Outline { lines, spans, malformed, times, truncates };
        Self { rows: Rows::Here(rows), outline, origin: Box::new(|| origin) }
    }

    /// What the node that decoded it answers, and what it keeps.
    pub fn outline(self) -> (Outline, Changes) {
        let Rows::Here(rows) = self.rows else { unreachable!("an errand is not passed on") };
        (self.outline, rows)
    }

    pub fn of_answer(answer: &[u8], rows: Held, origin: impl FnOnce() -> Origin + Send + 'static) -> SqlResult<Self> {
        let outline = wire::from_bytes::<SqlResult<Outline>>(answer)?;
        Ok(Self { rows: Rows::Away(rows), outline, origin: Box::new(origin) })
    }

    pub fn records(&self) -> usize {
        self.outline.spans.len() + self.outline.malformed.len()
    }

    pub fn lines(&self) -> u64 {
        self.outline.lines as u64
    }

    /// The greatest watermark that this chunk could give.
    pub fn reach(&self) -> Option<i64> {
        self.outline.times.as_ref()?.reach()
    }

    /// Judges the rows by the extent's floor and clock, adds them to the slice, and gives the watermark after them.
    pub fn accept(self, extent: &Extent, schema: &Schema, slice: &mut Slice) -> Option<i64> {
        let Self { rows, outline: Outline { spans, malformed, times, truncates, .. }, origin } = self;
        if truncates {
            (slice.changes, slice.truncates) = (Vec::new(), true);
        }
        let mut watermark = extent.floor;
        let mut faults: Vec<(Span, Reason, String)> =
            malformed.into_iter().map(|(span, detail)| (span, Reason::Malformed, detail)).collect();
        let mut refused = Vec::new();
        if let Some((rule, times)) = schema.event_time.as_ref().zip(times) {
            let refusals = rule.judge_times(&times, &mut watermark, extent.clock);
            refused.extend(refusals.iter().map(|refusal| refusal.row));
            faults.extend(
                refusals.into_iter().map(|refusal| (spans[refusal.row].clone(), refusal.reason, refusal.detail)),
            );
        }
        match rows {
            Rows::Here(rows) => slice.changes.extend(rows.without(&refused).even_chunks()),
            Rows::Away(rows) => slice.held.push((slice.changes.len(), rows.rows_without(refused, spans.len()))),
        }
        if faults.is_empty() {
            return watermark;
        }

        let origin = origin();
        faults.sort_by_key(|fault| fault.0.start);
        let (mut counted, mut lines) = (0, extent.start.lines);
        for (span, reason, detail) in faults {
            let span = span.start as usize..span.end as usize;
            let raw = match &origin {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_survive_the_journey_in_any_order() {
        let spans = vec![0..10, 11..300, 11..300, 5..5, u32::MAX - 1..u32::MAX];
        let outline = Outline { lines: 5, spans: spans.clone(), malformed: Vec::new(), times: None, truncates: false };
        assert_eq!(wire::from_bytes::<Outline>(&wire::to_bytes(&outline)).spans, spans);
    }
}
