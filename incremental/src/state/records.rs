//! Operator state as it is stored: a weighted set of byte strings.
//!
//! A record is its key group, its plan node in four bytes, and then whatever the operator wrote. A
//! change retracts the old record and adds the new, so checkpoints add up like any other changes.
//! The layout belongs to [`Plan::VERSION`](crate::plan::Plan::VERSION).

use serde::{Deserialize, Serialize};

use super::key_group;
use crate::Weight;

#[derive(Clone, Debug, Default)]
pub struct Records {
    bytes: Vec<u8>,
    /// Where each record ends, and its weight.
    ends: Vec<(usize, Weight)>,
}

impl Records {
    pub fn push(&mut self, record: &[u8], weight: Weight) {
        self.push_parts([record], weight);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Weight)> {
        self.ends
            .iter()
            .scan(0, |start, &(end, weight)| Some((&self.bytes[std::mem::replace(start, end)..end], weight)))
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    fn push_parts<'a>(&mut self, parts: impl IntoIterator<Item = &'a [u8]>, weight: Weight) {
        parts.into_iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.ends.push((self.bytes.len(), weight));
    }
}

/// Writes records under a prefix, which says whose they are.
pub(crate) struct Writer<'a> {
    /// `None` while state that was just loaded is marked as saved.
    records: Option<&'a mut Records>,
    prefix: Vec<u8>,
    /// Set inside an operator that keeps all its state on one worker.
    group: Option<u8>,
}

impl<'a> Writer<'a> {
    pub fn new(records: Option<&'a mut Records>) -> Self {
        Self { records, prefix: Vec::new(), group: None }
    }

    pub fn within(&mut self, prefix: &[u8]) -> Writer<'_> {
        Writer { records: self.records.as_deref_mut(), prefix: [&self.prefix, prefix].concat(), group: self.group }
    }

    /// For one of an operator's several kinds of record. [`unpack`] reads the number back.
    pub fn table(&mut self, table: usize) -> Writer<'_> {
        let mut prefix = Vec::new();
        pack(&table, &mut prefix);
        self.within(&prefix)
    }

    /// Files every record under the empty key.
    pub fn gathered(self) -> Self {
        Self { group: Some(key_group(&[])), ..self }
    }

    pub fn is_writing(&self) -> bool {
        self.records.is_some()
    }

    pub fn put(&mut self, group: u8, parts: &[&[u8]], weight: Weight) {
        if let Some(records) = &mut self.records {
            let group = [self.group.unwrap_or(group)];
            records.push_parts([&group[..], &self.prefix].into_iter().chain(parts.iter().copied()), weight);
        }
    }
}

/// Appends a value in the compact form that [`unpack`] reads.
pub(crate) fn pack(value: &impl Serialize, out: &mut Vec<u8>) {
    *out = postcard::to_extend(value, std::mem::take(out)).expect("state is plain data");
}

/// Reads a value off the front of `bytes`, which a checksum has vouched for.
pub(crate) fn unpack<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> T {
    let (value, rest) = postcard::take_from_bytes(bytes).expect("written by `pack`");
    *bytes = rest;
    value
}
