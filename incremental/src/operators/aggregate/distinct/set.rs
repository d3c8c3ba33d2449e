//! The distinct values of one group, in a table of sixteen bytes a bucket.

use std::hash::BuildHasher;

use hashbrown::DefaultHashBuilder;

use crate::state::{Slot, home, scramble};

/// A bit for each call that has counted a value.
pub(super) type Marks = u16;

/// Any fixed-width value up to 64 bits, or a short text.
pub(super) const INLINE_BYTES: usize = 11;

/// An encoded value, or the slot of a longer one in a dictionary. The default is no value.
#[derive(Clone, Copy, Default)]
pub(super) struct Code {
    bytes: [u8; INLINE_BYTES],
    /// Or [`Self::LONG`].
    len: u8,
}

impl Code {
    const LONG: u8 = u8::MAX;

    #[inline]
    pub fn inline(value: &[u8]) -> Option<Self> {
        let mut bytes = [0; INLINE_BYTES];
        match (value.first_chunk::<8>(), value.len()) {
            (_, len) if len == 0 || len > INLINE_BYTES => return None,
            // The usual case has no call.
            (Some(first), len) => {
                bytes[..8].copy_from_slice(first);
                (8..INLINE_BYTES).for_each(|at| bytes[at] = if at < len { value[at] } else { 0 });
            }
            (None, len) => bytes[..len].copy_from_slice(value),
        }
        Some(Self { bytes, len: value.len() as u8 })
    }

    pub fn long(slot: Slot) -> Self {
        let mut bytes = [0; INLINE_BYTES];
        bytes[..size_of::<Slot>()].copy_from_slice(&slot.to_le_bytes());
        Self { bytes, len: Self::LONG }
    }

    pub fn slot(&self) -> Option<Slot> {
        self.bytes.first_chunk().filter(|_| self.len == Self::LONG).map(|&bytes| Slot::from_le_bytes(bytes))
    }

    /// Of a value that is inline.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }

    #[inline]
    pub fn hash(&self, hasher: &DefaultHashBuilder) -> u32 {
        scramble(hasher.hash_one(self.words()))
    }

    #[inline]
    fn words(&self) -> (u64, u32) {
        let [a, b, c, d, e, f, g, h, i, j, k] = self.bytes;
        (u64::from_le_bytes([a, b, c, d, e, f, g, h]), u32::from_le_bytes([i, j, k, self.len]))
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Member {
    pub code: Code,
    /// None in an empty bucket.
    pub marks: Marks,
    /// As they were last saved.
    pub saved: Marks,
}

/// Probes linearly, and is at most three quarters full. It never loses a value.
#[derive(Default)]
pub(super) struct Set {
    buckets: Box<[Member]>,
    len: usize,
}

impl Set {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.buckets)
    }

    /// Reads the first bucket that a hash will need.
    #[inline]
    pub fn touch(&self, hash: u32) -> u8 {
        self.buckets.get(home(hash, self.buckets.len())).map_or(0, |member| member.code.len)
    }

    /// Adds some marks to a value, and returns those that it had.
    #[inline]
    pub fn mark(&mut self, code: Code, hash: u32, marks: Marks, hasher: &DefaultHashBuilder) -> Marks {
        if 4 * (self.len + 1) > 3 * self.buckets.len() {
            self.grow(hasher);
        }
        let member = self.bucket(code, hash);
        let earlier = member.marks;
        (member.code, member.marks) = (code, earlier | marks);
        self.len += usize::from(earlier == 0);
        earlier
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.buckets.iter().filter(|member| member.marks != 0)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Member> {
        self.buckets.iter_mut().filter(|member| member.marks != 0)
    }

    /// The value's bucket, or the empty one where it belongs.
    #[inline]
    fn bucket(&mut self, code: Code, hash: u32) -> &mut Member {
        let mut position = home(hash, self.buckets.len());
        while self.buckets[position].marks != 0 && self.buckets[position].code.words() != code.words() {
            position = (position + 1) & (self.buckets.len() - 1);
        }
        &mut self.buckets[position]
    }

    #[cold]
    fn grow(&mut self, hasher: &DefaultHashBuilder) {
        let larger = vec![Member::default(); (2 * self.buckets.len()).max(2)];
        let old = Self { buckets: std::mem::replace(&mut self.buckets, larger.into()), len: self.len };
        old.iter().for_each(|&member| *self.bucket(member.code, member.code.hash(hasher)) = member);
    }
}
