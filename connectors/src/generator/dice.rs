//! Random choices that depend on one number alone, by a hash that never changes.

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(super) struct Dice {
    pub seed: u64,
    rolls: u64,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self { seed, rolls: 0 }
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.rolls += 1;
        xxh3_64_with_seed(&self.seed.to_le_bytes(), self.rolls) % limit
    }

    /// Of about `len` letters.
    pub fn word(&mut self, len: u64) -> String {
        (0..len / 2 + self.below(len)).map(|_| char::from(b'a' + self.below(26) as u8)).collect()
    }
}
