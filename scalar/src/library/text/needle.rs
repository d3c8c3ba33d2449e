//! Finds one text in many.

use memchr::memmem::Finder;

const BLOCK_BYTES: usize = u64::BITS as usize;

pub struct Needle<'a>(Finder<'a>);

impl<'a> Needle<'a> {
    pub fn new(text: &'a str) -> Self {
        Self(Finder::new(text))
    }

    pub fn len(&self) -> usize {
        self.0.needle().len()
    }

    pub fn find(&self, haystack: &str) -> Option<usize> {
        self.0.find(haystack.as_bytes())
    }

    /// Gives `visit` the pieces between occurrences, until it returns false. An empty needle occurs nowhere.
    #[inline]
    pub fn split<'h>(&self, haystack: &'h str, mut visit: impl FnMut(&'h str) -> bool) {
        let mut start = 0;
        match *self.0.needle() {
            [] => {}
            // Delimiters lie close together. Finding a block's at once leaves no branch that depends on their places.
            [byte] => {
                for (index, block) in haystack.as_bytes().chunks(BLOCK_BYTES).enumerate() {
                    let mut hits = equal_bytes(block, byte);
                    while hits != 0 {
                        let end = index * BLOCK_BYTES + hits.trailing_zeros() as usize;
                        if !visit(&haystack[start..end]) {
                            return;
                        }
                        start = end + 1;
                        hits &= hits - 1;
                    }
                }
            }
            _ => {
                while let Some(length) = self.find(&haystack[start..]) {
                    if !visit(&haystack[start..start + length]) {
                        return;
                    }
                    start += length + self.len();
                }
            }
        }
        visit(&haystack[start..]);
    }
}

/// A bit for each byte of `block`, from the lowest, which is set if it equals `byte`.
#[inline]
fn equal_bytes(block: &[u8], byte: u8) -> u64 {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
    /// Moves the lowest bit of each byte into the highest byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let (words, tail) = block.as_chunks::<8>();
    let last = tail.iter().rfold(0, |hits, other| hits << 1 | u64::from(*other == byte));
    words.iter().rfold(last, |hits, word| {
        let difference = u64::from_le_bytes(*word) ^ u64::from_le_bytes([byte; 8]);
        let high_bits = !(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS);
        hits << 8 | (high_bits >> 7).wrapping_mul(GATHER) >> 56
    })
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn pieces_are_those_of_the_standard_library() {
        let random = &mut SmallRng::seed_from_u64(1);
        for len in 0..3 * BLOCK_BYTES {
            let text: String = (0..len).map(|_| ['/', '.', '0', 'ï'].choose(random).unwrap()).collect();
            for delimiter in ["/", "//", "ï"] {
                let mut pieces = Vec::new();
                Needle::new(delimiter).split(&text, |piece| {
                    pieces.push(piece);
                    true
                });
                assert_eq!(pieces, text.split(delimiter).collect::<Vec<_>>());
            }
        }
    }
}
