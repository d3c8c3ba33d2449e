//! Byte strings with weights, one at a time and in a buffer.

use std::cmp::Ordering;

use crate::Weight;

/// The order of byte strings. Most differ within their first eight bytes, which saves a call.
#[inline]
pub fn compare(left: &[u8], right: &[u8]) -> Ordering {
    match left.first_chunk().zip(right.first_chunk()) {
        Some((&left, &right)) if left != right => u64::from_be_bytes(left).cmp(&u64::from_be_bytes(right)),
        _ => left.cmp(right),
    }
}

/// Entries sort by their bytes, which are a key and then a row.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub bytes: &'a [u8],
    pub key_len: u32,
    pub weight: Weight,
}

impl<'a> Entry<'a> {
    #[inline]
    pub fn key(self) -> &'a [u8] {
        &self.bytes[..self.key_len as usize]
    }

    #[inline]
    pub fn row(self) -> &'a [u8] {
        &self.bytes[self.key_len as usize..]
    }

    #[inline]
    pub fn negated(self) -> Self {
        Self { weight: -self.weight, ..self }
    }
}

/// Entries in one buffer.
#[derive(Default)]
pub struct Entries {
    bytes: Vec<u8>,
    places: Vec<Place>,
    /// Room for the blocks that a lookup reads.
    pub(super) blocks: Vec<u8>,
}

struct Place {
    /// The first bytes, padded with zeros, so that sorting seldom reads the others.
    prefix: u64,
    start: usize,
    len: u32,
    key_len: u32,
    weight: Weight,
}

impl Place {
    fn within<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.start..][..self.len as usize]
    }
}

impl Entries {
    pub fn push(&mut self, Entry { bytes, key_len, weight }: Entry<'_>) {
        let padded = || std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
        let prefix = u64::from_be_bytes(bytes.first_chunk().copied().unwrap_or_else(padded));
        self.places.push(Place { prefix, start: self.bytes.len(), len: bytes.len() as u32, key_len, weight });
        self.bytes.extend_from_slice(bytes);
    }

    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Entry<'_>> + ExactSizeIterator + Clone {
        let entry =
            |place: &Place| Entry { bytes: place.within(&self.bytes), key_len: place.key_len, weight: place.weight };
        self.places.iter().map(entry)
    }

    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.places.clear();
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.places[..])
    }

    /// Sorts the entries, and adds up the equal ones.
    pub fn consolidate(&mut self) {
        let Self { bytes, places, .. } = self;
        places.sort_by(|left, right| {
            left.prefix.cmp(&right.prefix).then_with(|| left.within(bytes).cmp(right.within(bytes)))
        });
        places.dedup_by(|next, kept| {
            let is_same = next.prefix == kept.prefix && next.within(bytes) == kept.within(bytes);
            kept.weight += if is_same { next.weight } else { 0 };
            is_same
        });
        places.retain(|place| place.weight != 0);
    }
}
