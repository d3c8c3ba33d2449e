//! Rows as bytes that sort as SQL sorts them.
//!
//! There are two forms. A *key* is canonical: two keys are the same bytes exactly when SQL holds
//! them not distinct, so −0 is 0 and `1 mon` is `30 days`. A *row* is exact and can be decoded; where
//! SQL sees a tie between different values, its bytes still differ. In both, the bytes of several
//! columns are those of each in turn, and no encoding is a prefix of another of the same types.

mod decode;
mod encode;
mod fixed;
#[cfg(test)]
mod tests;

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};

pub use decode::{decode, decode_next, key_is_exact, skip_next};

/// The byte that starts each value. NULL's is on one side of it or the other.
const PRESENT: u8 = 1;
const NULL_FIRST: u8 = 0;
const NULL_LAST: u8 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Order {
    pub descending: bool,
    pub nulls_first: bool,
}

/// How one column is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Key(Order),
    Row,
}

/// The encoded rows of a batch.
#[derive(Clone, Debug)]
pub struct Rows {
    bytes: Vec<u8>,
    /// Where each row starts, and where the last one ends.
    offsets: Vec<usize>,
}

impl Rows {
    /// Encodes `len` rows, each column in its own form.
    pub fn encode(columns: &[(&ArrayRef, Form)], len: usize) -> Self {
        encode::encode(columns, len)
    }

    /// Exact rows, which [`decode`] reads back.
    pub fn exact<'a>(columns: impl IntoIterator<Item = &'a ArrayRef>, len: usize) -> Self {
        Self::encode(&columns.into_iter().map(|column| (column, Form::Row)).collect::<Vec<_>>(), len)
    }

    /// Canonical keys, ascending with NULLs last.
    pub fn keys<'a>(columns: impl IntoIterator<Item = &'a ArrayRef>, len: usize) -> Self {
        let form = Form::Key(Order::default());
        Self::encode(&columns.into_iter().map(|column| (column, form)).collect::<Vec<_>>(), len)
    }

    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn row(&self, index: usize) -> &[u8] {
        &self.bytes[self.offsets[index]..self.offsets[index + 1]]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.offsets.windows(2).map(|ends| &self.bytes[ends[0]..ends[1]])
    }
}
