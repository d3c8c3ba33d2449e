//! Operator state as it is stored: a weighted set of byte strings.
//!
//! A record is its key's hash, its plan node in four bytes, and then whatever the operator wrote. A
//! change retracts the old record and adds the new, so checkpoints add up like any other changes.
//! The layout belongs to [`Plan::VERSION`](crate::plan::Plan::VERSION).

use std::sync::Arc;

use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};

use super::KeyHash;
use crate::Weight;
use crate::spill::{Entry, Runs, Scratch, write_varint};

const WARM_RECORDS: usize = 64;
/// A buffer grows to about this size, and then the next begins, so that little is ever copied.
const BUFFER_BYTES: usize = if cfg!(test) { 100 } else { 1 << 20 };

#[derive(Clone, Default)]
pub struct Records {
    bytes: Vec<Vec<u8>>,
    total_bytes: usize,
    places: Vec<Place>,
    /// More records, which lack a prefix after their hash.
    spilled: Vec<(Vec<u8>, Runs)>,
}

#[derive(Clone)]
struct Place {
    buffer: u32,
    start: u32,
    len: u32,
    /// A copy, so that sorting seldom reads the bytes.
    hash: KeyHash,
    weight: Weight,
}

impl Place {
    fn within<'a>(&self, bytes: &'a [Vec<u8>]) -> &'a [u8] {
        &bytes[self.buffer as usize][self.start as usize..][..self.len as usize]
    }

    fn entry<'a>(&self, bytes: &'a [Vec<u8>]) -> Entry<'a> {
        Entry { bytes: self.within(bytes), key_len: KeyHash::BYTES as u32, weight: self.weight }
    }
}

/// Sorted records lie anywhere.
fn warm(places: &[Place], bytes: &[Vec<u8>]) {
    super::warm(places.iter().map(|place| place.within(bytes)).map(|record| record[0] ^ record[record.len() - 1]));
}

impl Records {
    pub fn push(&mut self, record: &[u8], weight: Weight) {
        let (hash, rest) = KeyHash::split(record);
        self.push_parts(hash, rest, &[], weight);
    }

    /// Whether the record may belong to the same key as the last one, so that the two must be restored together.
    pub fn is_continued_by(&self, record: &[u8]) -> bool {
        self.places.last().is_some_and(|last| last.hash == KeyHash::split(record).0)
    }

    pub fn try_for_each<E>(&self, mut visit: impl FnMut(&[u8], Weight) -> Result<(), E>) -> Result<(), E> {
        self.in_memory().try_for_each(|entry| visit(entry.bytes, entry.weight))?;
        let mut record = Vec::new();
        for (prefix, runs) in &self.spilled {
            let mut sum = runs.seek(&[]);
            while let Some(entry) = sum.next_entry() {
                record.clear();
                [entry.key(), prefix, entry.row()].into_iter().for_each(|part| record.extend_from_slice(part));
                visit(&record, entry.weight)?;
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty() && self.spilled.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.total_bytes + size_of_val(&self.places[..])
    }

    pub(crate) fn in_memory(&self) -> impl Iterator<Item = Entry<'_>> {
        self.places.iter().map(|place| place.entry(&self.bytes))
    }

    /// Adds the sum of the records in memory to some runs.
    pub(crate) fn spill(mut self, runs: &mut Runs, scratch: &Arc<dyn Scratch>) {
        let Self { bytes, places, .. } = &mut self;
        places.sort_unstable_by_key(|place| place.hash);
        let (mut keys, mut rest) = (0, &mut places[..]);
        while let Some(last) = rest.get(WARM_RECORDS).or(rest.last()).map(|place| place.hash) {
            let end = rest.iter().position(|place| place.hash > last).unwrap_or(rest.len());
            let portion = rest.split_off_mut(..end).expect("the end is within it");
            warm(portion, bytes);
            for same_hash in portion.chunk_by_mut(|left, right| left.hash == right.hash) {
                keys += 1;
                same_hash.sort_unstable_by_key(|place| place.within(bytes));
                for same in same_hash.chunk_by_mut(|left, right| left.within(bytes) == right.within(bytes)) {
                    same[0].weight = same.iter_mut().map(|place| std::mem::take(&mut place.weight)).sum();
                }
            }
        }
        places.retain(|place| place.weight != 0);
        let warmed = self.places.chunks(WARM_RECORDS).inspect(|portion| warm(portion, &self.bytes));
        runs.push(scratch, keys, warmed.flatten().map(|place| place.entry(&self.bytes)));
    }

    fn push_parts(&mut self, hash: KeyHash, first: &[u8], rest: &[&[u8]], weight: Weight) {
        let len = KeyHash::BYTES + first.len() + rest.iter().map(|part| part.len()).sum::<usize>();
        if self.bytes.last().is_none_or(|last| last.len() + len > BUFFER_BYTES) {
            self.bytes.push(Vec::with_capacity(len.max(self.total_bytes.min(BUFFER_BYTES))));
        }
        let buffer = self.bytes.len() - 1;
        let bytes = &mut self.bytes[buffer];
        self.total_bytes += len;
        let len = u32::try_from(len).expect("a record is shorter than 4 GB");
        self.places.push(Place { buffer: buffer as u32, start: bytes.len() as u32, len, hash, weight });
        bytes.extend_from_slice(&hash.to_bytes());
        bytes.extend_from_slice(first);
        rest.iter().for_each(|part| bytes.extend_from_slice(part));
    }
}

/// Which of its records an operator writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    /// The changes since it last wrote any.
    Changes,
    /// All of them. It has just written its changes.
    Whole,
}

/// Writes records under a prefix, which says whose they are.
pub(crate) struct Writer<'a> {
    /// `None` while state that was just loaded is marked as saved.
    records: Option<&'a mut Records>,
    pub extent: Extent,
    prefix: Vec<u8>,
    /// Set inside an operator that keeps all its state on one worker.
    hash: Option<KeyHash>,
}

impl<'a> Writer<'a> {
    pub fn new(records: Option<&'a mut Records>, extent: Extent) -> Self {
        Self { records, extent, prefix: Vec::new(), hash: None }
    }

    pub fn within(&mut self, prefix: &[u8]) -> Writer<'_> {
        Writer { records: self.records.as_deref_mut(), prefix: [&self.prefix, prefix].concat(), ..*self }
    }

    /// For one of an operator's several kinds of record. [`unpack`] reads the number back.
    pub fn table(&mut self, table: usize) -> Writer<'_> {
        let mut prefix = Vec::new();
        pack(&table, &mut prefix);
        self.within(&prefix)
    }

    /// Files every record under the empty key.
    pub fn gathered(self) -> Self {
        Self { hash: Some(KeyHash::of(&[])), ..self }
    }

    pub fn is_writing(&self) -> bool {
        self.records.is_some()
    }

    pub fn put(&mut self, hash: KeyHash, parts: &[&[u8]], weight: Weight) {
        if let Some(records) = &mut self.records {
            records.push_parts(self.hash.unwrap_or(hash), &self.prefix, parts, weight);
        }
    }

    /// Takes records that were written without a prefix.
    pub fn put_all(&mut self, records: &Records) {
        for entry in records.in_memory() {
            let (hash, record) = KeyHash::split(entry.bytes);
            self.put(hash, &[record], entry.weight);
        }
    }

    /// Takes records that were written without a prefix, and leaves them on disk.
    pub fn put_spilled(&mut self, runs: Runs) {
        if let Some(records) = self.records.as_mut().filter(|_| runs.has_runs()) {
            records.spilled.push((self.prefix.clone(), runs));
        }
    }
}

/// Appends a value in the compact form that [`unpack`] reads.
#[inline]
pub(crate) fn pack(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::serialize_with_flavor(value, Appending(out)).expect("state is plain data");
}

/// What [`pack`] would append for a slice, which it visits a byte at a time.
#[inline]
pub(crate) fn pack_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

struct Appending<'a>(&'a mut Vec<u8>);

impl Flavor for Appending<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes {
            [only] => self.0.push(*only),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Reads a value off the front of `bytes`, which a checksum has vouched for.
pub(crate) fn unpack<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> T {
    let (value, rest) = postcard::take_from_bytes(bytes).expect("written by `pack`");
    *bytes = rest;
    value
}
