//! A source whose records are posted to the server. They are in no other log, so a request is answered only once its
//! rows are in ours.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::Buffer;
use millrace_incremental::source::{Acknowledgement, Extent, Mark, Outlook, Post, Receipt, Slice, SourceReader};
use millrace_scalar::SqlResult;
use serde_json::value::RawValue;

use crate::chunk::{Chunk, contain_panic};
use crate::envelope::Deletion;
use crate::format::{MessageSyntax, Origin, Spelling, Texts};
use crate::machine_clock;
use crate::options::{Options, invalid_value};
use crate::schema::Schema;
use crate::sole_partition::SolePartition;

/// A slice ends with the request that takes it past this.
const SLICE_BYTES: usize = 4 << 20;

pub(crate) struct Webhook {
    schema: Schema,
}

impl Webhook {
    pub fn new(options: Options, schema: Schema) -> SqlResult<Self> {
        options.allow_only(&[&["connector", "format", "envelope", "store"][..], &Spelling::OPTIONS].concat())?;
        if let Some(format) = options.get("format").filter(|format| !format.eq_ignore_ascii_case("json")) {
            return Err(invalid_value("format", format).hint("A webhook takes json."));
        }
        Ok(Self { schema: schema.enveloped(options, Deletion::Field)? })
    }

    /// Adds the request's rows to the slice, and gives the watermark after them.
    fn decode(&self, body: Vec<u8>, records: &[Range<usize>], floor: Option<i64>, slice: &mut Slice) -> Option<i64> {
        let (schema, mut texts) = (&self.schema, Texts::with_capacity(records.len(), body.len()));
        records.iter().for_each(|record| texts.push(record.start as u32..record.end as u32, &body[record.clone()]));
        let mut opened = schema.open(texts.decode(&MessageSyntax::JSON, schema, &vec![true; schema.columns.len()]));
        opened.decoded.origin = Origin::Lines { text: Buffer::from_vec(body), terminator: b'\n' };
        let extent = Extent { partition: "request".to_owned(), floor, clock: machine_clock(), ..Extent::default() };
        let watermark = Chunk::of_rows(opened, schema.of_rows()).accept(&extent, schema.of_rows(), slice);
        slice.extents = vec![extent];
        watermark
    }
}

/// Where the records of a request are. The body is JSON values, of which an array stands for its elements, or else
/// lines. A document that is laid out over several lines and broken is one record, so that no part of it counts.
pub fn split_records(body: &[u8]) -> Vec<Range<usize>> {
    let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii();
    let place = |part: &[u8]| {
        let start = part.as_ptr().addr() - body.as_ptr().addr();
        start..start + part.len()
    };
    let values: Result<Vec<&RawValue>, _> = serde_json::Deserializer::from_slice(text).into_iter().collect();
    let lines = || text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    match values {
        Ok(values) => {
            let elements = |value| serde_json::from_str::<Vec<&RawValue>>(RawValue::get(value)).ok();
            let records = values.into_iter().flat_map(|value| {
                Some(value).filter(|value| value.get().starts_with('[')).and_then(elements).unwrap_or(vec![value])
            });
            records.map(|record| place(record.get().as_bytes())).collect()
        }
        Err(_) if text.starts_with(b"[") || lines().next() == Some(&b"{"[..]) => vec![place(text)],
        Err(_) => lines().map(place).collect(),
    }
}

pub(crate) struct WebhookReader {
    source: Arc<Webhook>,
    waiting: VecDeque<Post>,
    /// For the requests whose rows have been returned.
    answers: Vec<Acknowledgement>,
    partition: SolePartition,
    alarm: Option<i64>,
}

impl WebhookReader {
    pub fn new(source: &Arc<Webhook>, watermark: Option<i64>) -> Self {
        let partition = SolePartition::new(source.schema.of_rows(), watermark);
        Self { source: source.clone(), waiting: VecDeque::new(), answers: Vec::new(), partition, alarm: None }
    }
}

impl SourceReader for WebhookReader {
    fn read(&mut self, clock: i64) -> SqlResult<Option<Slice>> {
        let (mut slice, mut bytes, before) = (Slice::default(), 0, self.partition.watermark);
        while bytes < SLICE_BYTES
            && let Some(Post { body, records, answer }) = self.waiting.pop_front()
        {
            bytes += body.len();
            let (floor, earlier) = (self.partition.watermark, slice.rejected.len());
            self.partition.watermark = contain_panic(|| Ok(self.source.decode(body, &records, floor, &mut slice)))?;
            let rejected = &slice.rejected[earlier..];
            let receipt = Receipt {
                accepted: records.len().saturating_sub(rejected.len()),
                rejected: rejected.len(),
                first_rejected: rejected.first().cloned(),
            };
            self.answers.push(Box::new(move || answer(receipt)));
        }
        let is_active = !slice.extents.is_empty();
        self.partition.settle(clock, is_active);
        self.alarm = self.partition.alarm_after(clock);
        self.source.schema.of_rows().stamp(&mut slice.changes, clock)?;
        Ok((is_active || self.partition.watermark != before).then_some(slice))
    }

    fn receive(&mut self, post: Post) {
        self.waiting.push_back(post);
    }

    /// The rows are stored, so all columns are always wanted.
    fn build_columns(&mut self, _: &[bool]) {}

    /// Every request that has been answered is behind it already.
    fn mark(&mut self) -> SqlResult<Mark> {
        Ok(Mark::default())
    }

    fn has_reached(&self, _: &Mark) -> bool {
        true
    }

    fn is_finished(&self) -> bool {
        false
    }

    fn watermark(&self) -> Option<i64> {
        self.partition.watermark
    }

    fn outlook(&self) -> Outlook {
        Outlook { has_backlog: !self.waiting.is_empty(), alarm: self.alarm, ..Outlook::default() }
    }

    fn acknowledgement(&mut self) -> Option<Acknowledgement> {
        let answers = Some(std::mem::take(&mut self.answers)).filter(|answers| !answers.is_empty())?;
        Some(Box::new(|| answers.into_iter().for_each(|answer| answer())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_split_into_its_records() {
        for (body, expected) in [
            ("\u{feff} {\"a\":\n1}\n", &["{\"a\":\n1}"][..]),
            ("[{}, 1,\n[2]] {}", &["{}", "1", "[2]", "{}"]),
            ("{}\r\n\r\n{\"a\n{}", &["{}", "{\"a", "{}"]),
            ("[\n{},\n{}\n", &["[\n{},\n{}"]),
            ("{\n\"a\":\n{}\n", &["{\n\"a\":\n{}"]),
            (" \n", &[]),
        ] {
            assert_eq!(split_records(body.as_bytes()).into_iter().map(|at| &body[at]).collect::<Vec<_>>(), expected);
        }
    }
}
