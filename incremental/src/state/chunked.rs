//! A vector that grows without moving.

use std::ops::{Index, IndexMut};

use super::Size;

const CHUNK_LEN: usize = if cfg!(test) { 4 } else { 1 << 13 };

/// A large `Vec` that doubles is copied, and takes three times its size while it is.
pub(crate) struct Chunked<T> {
    /// All but the last are full.
    chunks: Vec<Vec<T>>,
    len: usize,
}

impl<T> Default for Chunked<T> {
    fn default() -> Self {
        Self { chunks: Vec::new(), len: 0 }
    }
}

impl<T> Chunked<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns its index, which is never `u32::MAX`.
    #[inline]
    pub fn push(&mut self, value: T) -> u32 {
        assert!(self.len < u32::MAX as usize, "a worker holds fewer than 2^32 keys or rows in one table");
        if self.len.is_multiple_of(CHUNK_LEN) {
            self.chunks.push(Vec::with_capacity(self.len.min(CHUNK_LEN)));
        }
        self.chunks[self.len / CHUNK_LEN].push(value);
        self.len += 1;
        self.len as u32 - 1
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.chunks.iter().flatten()
    }

    pub fn size(&self) -> Size {
        self.chunks.iter().map(Size::of_vec).sum()
    }
}

impl<T> Index<u32> for Chunked<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        &self.chunks[index as usize / CHUNK_LEN][index as usize % CHUNK_LEN]
    }
}

impl<T> IndexMut<u32> for Chunked<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        &mut self.chunks[index as usize / CHUNK_LEN][index as usize % CHUNK_LEN]
    }
}
