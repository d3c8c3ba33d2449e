//! The hash that places a key's state on a worker, and finds it on disk.

use xxhash_rust::xxh3::xxh3_64;

pub const KEY_GROUPS: usize = 256;

/// Its first byte is the key group. It must never change: stored state is split by it.
///
/// Keys that share a hash leave memory and come back together, which does no harm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct KeyHash(u32);

impl KeyHash {
    pub const BYTES: usize = size_of::<u32>();

    #[inline]
    pub fn of(key: &[u8]) -> Self {
        Self(xxh3_64(key) as u32)
    }

    /// For a part of a key's state that is read back by itself. It stays in the key's group.
    #[inline]
    pub fn part(self, part: &[u8]) -> Self {
        Self(self.0 ^ Self::of(part).0 >> 8)
    }

    /// The hash that a record starts with, and the rest.
    #[inline]
    pub fn split(record: &[u8]) -> (Self, &[u8]) {
        let (hash, rest) = record.split_first_chunk().expect("a record starts with a hash");
        (Self(u32::from_be_bytes(*hash)), rest)
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        self.0.to_be_bytes()
    }

    /// The worker that holds the key's state.
    #[inline]
    pub fn owner(self, workers: usize) -> usize {
        usize::from(self.to_bytes()[0]) * workers / KEY_GROUPS
    }
}

#[inline]
pub(crate) fn owner_of(key: &[u8], workers: usize) -> usize {
    KeyHash::of(key).owner(workers)
}
