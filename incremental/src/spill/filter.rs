//! A Bloom filter that reads one word for each key.

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Wrong about one absent key in 150.
const BITS_PER_KEY: usize = 16;

pub(super) struct Filter(Box<[u64]>);

/// What a key sets or tests in any filter.
#[derive(Clone, Copy)]
pub(super) struct Probe {
    place: u32,
    bits: u64,
}

impl Probe {
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        // Without a seed of its own, the keys of one worker would all agree in a few bits.
        let hash = xxh3_64_with_seed(key, 1);
        Self { place: (hash >> 32) as u32, bits: (0..5).fold(0, |bits, nth| bits | 1 << (hash >> (6 * nth) & 63)) }
    }
}

impl Filter {
    pub fn for_keys(keys: usize) -> Self {
        Self(vec![0; keys * BITS_PER_KEY / 64 + 1].into())
    }

    pub fn insert(&mut self, probe: Probe) {
        self.0[self.word(probe)] |= probe.bits;
    }

    #[inline]
    pub fn may_have(&self, probe: Probe) -> bool {
        self.0[self.word(probe)] & probe.bits == probe.bits
    }

    #[inline]
    fn word(&self, probe: Probe) -> usize {
        ((u64::from(probe.place) * self.0.len() as u64) >> 32) as usize
    }
}
