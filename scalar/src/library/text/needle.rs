//! Finds one text in many.

use memchr::memmem::Finder;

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
            // Delimiters lie close together, where a word at a time beats starting a vector search for each.
            [byte] => {
                let (words, tail) = haystack.as_bytes().as_chunks::<8>();
                for index in 0..=words.len() {
                    let word = match words.get(index) {
                        Some(word) => u64::from_le_bytes(*word),
                        None => tail.iter().rfold(u64::MAX, |word, byte| word << 8 | u64::from(*byte)),
                    };
                    let mut hits = equal_bytes(word, byte);
                    while hits != 0 {
                        let end = index * 8 + hits.trailing_zeros() as usize / 8;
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

/// Sets the high bit of each byte of `word` that equals `byte`.
#[inline]
fn equal_bytes(word: u64, byte: u8) -> u64 {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
    let difference = word ^ u64::from_le_bytes([byte; 8]);
    !(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS)
}
