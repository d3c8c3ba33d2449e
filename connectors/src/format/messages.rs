//! Records that come one by one, as messages do, and so need no terminator to tell them apart.

use std::ops::Range;

use arrow::buffer::Buffer;
use millrace_scalar::SqlResult;

use super::csv::Dialect;
use super::fields::Records;
use super::header::CsvOptions;
use super::views::Input;
use super::{Decoded, Span, json};
use crate::options::Options;
use crate::schema::Schema;

pub(crate) struct MessageSyntax(Syntax);

enum Syntax {
    Json,
    Csv(Dialect),
    Text,
}

impl MessageSyntax {
    pub const JSON: Self = Self(Syntax::Json);
    pub const TEXT: Self = Self(Syntax::Text);

    /// Messages have no header, so their cells are in the order of the fields.
    pub fn csv(options: Options, schema: &Schema) -> SqlResult<Self> {
        Ok(Self(Syntax::Csv(CsvOptions::new(options)?.positional(schema))))
    }
}

/// The text of some messages, to be decoded together.
#[derive(Default)]
pub(crate) struct Texts {
    /// Each is followed by a line feed.
    bytes: Vec<u8>,
    /// Where each is in `bytes`, and the span by which the caller knows it.
    places: Vec<(Span, Span)>,
    malformed: Vec<(Span, String)>,
}

impl Texts {
    pub fn with_capacity(messages: usize, bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes + messages), places: Vec::with_capacity(messages), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty() && self.malformed.is_empty()
    }

    #[inline]
    pub fn push(&mut self, span: Span, text: &[u8]) {
        self.write(span, |out| {
            out.extend_from_slice(text);
            Ok(())
        });
    }

    /// Adds the text that `write` appends, or else a malformed message.
    #[inline]
    pub fn write(&mut self, span: Span, write: impl FnOnce(&mut Vec<u8>) -> Result<(), String>) {
        let start = self.bytes.len();
        match write(&mut self.bytes) {
            Ok(()) => {
                self.places.push((start as u32..self.bytes.len() as u32, span));
                self.bytes.push(b'\n');
            }
            Err(detail) => {
                self.bytes.truncate(start);
                self.reject(span, detail);
            }
        }
    }

    pub fn reject(&mut self, span: Span, detail: impl Into<String>) {
        self.malformed.push((span, detail.into()));
    }

    /// Each message gives one row or is malformed, whatever its neighbours hold. The spans are the caller's.
    pub fn decode(mut self, syntax: &MessageSyntax, schema: &Schema, wanted: &[bool]) -> Decoded {
        self.blank_out_invalid_text();
        if matches!(syntax.0, Syntax::Json) {
            self.join_lines();
        }
        let Self { bytes, places, mut malformed } = self;
        let buffer = Buffer::from_vec(bytes);
        let mut records = Records::new(Input::new(&buffer).expect("invalid text is gone"), b'\n', schema, wanted);
        let ranges = places.iter().map(|(place, _)| place.start as usize..place.end as usize);
        match &syntax.0 {
            Syntax::Json => json::decode(&mut records),
            Syntax::Csv(dialect) => dialect.decode_messages(&mut records, ranges),
            Syntax::Text => ranges.for_each(|range| decode_text(&mut records, range)),
        }
        let mut decoded = records.finish();
        let mut is_heard = vec![false; places.len()];
        let mut rename = |spans: &mut dyn Iterator<Item = &mut Span>| {
            let mut index = 0;
            for span in spans {
                while places[index].0.end < span.start {
                    index += 1;
                }
                (*span, is_heard[index]) = (places[index].1.clone(), true);
            }
        };
        rename(&mut decoded.spans.iter_mut());
        rename(&mut decoded.malformed.iter_mut().map(|(span, _)| span));
        let blank = places.iter().zip(is_heard).filter(|(_, is_heard)| !is_heard);
        malformed.extend(blank.map(|((_, span), _)| (span.clone(), "the record is empty".to_owned())));
        decoded.malformed.append(&mut malformed);
        decoded
    }

    /// The formats reject a record that holds a NUL as invalid text.
    fn blank_out_invalid_text(&mut self) {
        if simdutf8::basic::from_utf8(&self.bytes).is_err() {
            for text in self.each_text().filter(|text| simdutf8::basic::from_utf8(text).is_err()) {
                text.fill(0);
            }
        }
    }

    /// To JSON a carriage return is what a line feed is: a space between tokens, and an error in a string.
    fn join_lines(&mut self) {
        if memchr::memchr_iter(b'\n', &self.bytes).count() > self.places.len() {
            self.each_text().flatten().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b'\r');
        }
    }

    fn each_text(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let mut rest = self.bytes.as_mut_slice();
        self.places.iter().map(move |(place, _)| {
            let (text, after) = std::mem::take(&mut rest).split_at_mut(place.len());
            rest = &mut after[1..];
            text
        })
    }
}

fn decode_text(records: &mut Records, range: Range<usize>) {
    let outcome = records.require_valid_text(range.clone()).and_then(|()| records.fields[0].push_slice(range.clone()));
    match outcome {
        Ok(()) => records.accept(range),
        Err(fault) => records.reject(range, fault),
    }
}
