//! Text columns whose values stay in the buffer that they were read into.

use std::ops::Range;

use arrow::array::StringViewArray;
use arrow::array::builder::make_view;
use arrow::buffer::{Buffer, NullBuffer};

/// A buffer that is known to hold UTF-8, and to be short enough for a view to address.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    buffer: &'a Buffer,
    text: &'a str,
}

impl<'a> Input<'a> {
    pub fn new(buffer: &'a Buffer) -> Option<Self> {
        assert!(i32::try_from(buffer.len()).is_ok(), "chunks are limited in size");
        simdutf8::basic::from_utf8(buffer).ok().map(|text| Self { buffer, text })
    }

    pub fn text(self) -> &'a str {
        self.text
    }

    pub fn buffer(self) -> &'a Buffer {
        self.buffer
    }
}

/// Arrow keeps a value of up to this many bytes inside its view.
const INLINE_BYTES: usize = 12;

/// Builds a `StringViewArray` without copying the values or validating them a second time.
pub(super) struct Views<'a> {
    input: Input<'a>,
    views: Vec<u128>,
    /// The values that are not a piece of the input, such as those that had escapes.
    copies: String,
}

impl<'a> Views<'a> {
    pub fn new(input: Input<'a>, rows: usize) -> Self {
        Self { input, views: Vec::with_capacity(rows), copies: String::new() }
    }

    #[inline(always)]
    pub fn push_slice(&mut self, range: Range<usize>) {
        let start = range.start;
        let value = self.input.text[range].as_bytes();
        // One wide load and a mask, where a copy of `value.len()` bytes would branch on the length.
        let view = match self.input.text.as_bytes()[start..].first_chunk() {
            Some(&block) => {
                let block = u128::from_le_bytes(block);
                let inline = block & ((1 << (8 * value.len().min(INLINE_BYTES))) - 1);
                let outside = u128::from(block as u32) | (start as u128) << 64;
                value.len() as u128 | if value.len() <= INLINE_BYTES { inline } else { outside } << 32
            }
            None => make_view(value, 0, start as u32),
        };
        self.views.push(view);
    }

    pub fn push_copy(&mut self, value: &str) {
        self.views.push(make_view(value.as_bytes(), 1, self.copies.len() as u32));
        if value.len() > INLINE_BYTES {
            self.copies.push_str(value);
        }
    }

    pub fn truncate(&mut self, len: usize) {
        self.views.truncate(len);
    }

    pub fn finish(self, nulls: Option<NullBuffer>) -> StringViewArray {
        assert!(i32::try_from(self.copies.len()).is_ok(), "copies are no longer than their chunk");
        assert!(nulls.as_ref().is_none_or(|nulls| nulls.len() == self.views.len()), "each row has one bit");
        let mut buffers = Vec::new();
        if self.views.iter().any(|&view| view as u32 as usize > INLINE_BYTES) {
            buffers.push(self.input.buffer.clone());
            buffers.extend((!self.copies.is_empty()).then(|| self.copies.into_bytes().into()));
        }
        if cfg!(debug_assertions) {
            return StringViewArray::new(self.views.into(), buffers, nulls);
        }
        // SAFETY: each view was made above from a `str`, and either holds it or gives its place in the input
        // (buffer 0) or the copies (buffer 1). Debug builds, and so the tests, have Arrow check this.
        unsafe { StringViewArray::new_unchecked(self.views.into(), buffers, nulls) }
    }
}
