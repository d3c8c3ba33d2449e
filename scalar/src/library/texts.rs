//! Builds a column of text from another, sharing the bytes of every result that is a part of its input.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ByteView, NullBufferBuilder, StringViewArray, make_view};
use arrow::buffer::Buffer;

use super::{MAX_VALUE_BYTES, check_size};
use crate::SqlResult;
use crate::builder::INLINE_BYTES;
use crate::registry::{Args, Operand};

pub struct Texts<'a> {
    input: &'a Operand,
    source: &'a StringViewArray,
    views: Vec<u128>,
    nulls: NullBufferBuilder,
    /// The source's buffers, then those of new text.
    buffers: Vec<Buffer>,
    /// The buffer that comes next.
    written: String,
    has_long_values: bool,
}

impl<'a> Texts<'a> {
    /// The first argument is the input.
    pub fn new(args: &Args<'a>) -> Self {
        let input = &args.operands[0];
        let source = input.array.as_string_view();
        Self {
            input,
            source,
            views: Vec::with_capacity(args.len),
            nulls: NullBufferBuilder::new(args.len),
            buffers: source.data_buffers().to_vec(),
            written: String::new(),
            has_long_values: false,
        }
    }

    pub fn len(&self) -> usize {
        self.views.len()
    }

    #[inline]
    pub fn input(&self, row: usize) -> &'a str {
        self.source.value(self.input.position(row))
    }

    /// Copies `text` only if it does not lie within the input of `row`.
    #[inline]
    pub fn push(&mut self, row: usize, text: Option<&str>) -> SqlResult<()> {
        let Some(text) = text else {
            self.views.push(0);
            self.nulls.append_null();
            return Ok(());
        };
        if text.len() <= INLINE_BYTES {
            self.views.push(make_view(text.as_bytes(), 0, 0));
        } else {
            let (whole, part) = (self.input(row).as_bytes().as_ptr_range(), text.as_bytes().as_ptr_range());
            if part.start < whole.start || part.end > whole.end {
                return self.write(|out| {
                    out.push_str(text);
                    Ok(())
                });
            }
            let view = ByteView::from(self.source.views()[self.input.position(row)]);
            let offset = view.offset + (part.start.addr() - whole.start.addr()) as u32;
            self.views.push(make_view(text.as_bytes(), view.buffer_index, offset));
            self.has_long_values = true;
        }
        self.nulls.append_non_null();
        Ok(())
    }

    /// Adds the text that `body` appends. What the buffer already holds belongs to earlier values.
    #[inline]
    pub fn write(&mut self, body: impl FnOnce(&mut String) -> SqlResult<()>) -> SqlResult<()> {
        if self.written.len() > MAX_VALUE_BYTES {
            self.seal();
        }
        let start = self.written.len();
        body(&mut self.written)?;
        let text = &self.written[start..];
        check_size(text.len())?;
        self.views.push(make_view(text.as_bytes(), self.buffers.len() as u32, start as u32));
        self.nulls.append_non_null();
        if text.len() <= INLINE_BYTES {
            self.written.truncate(start);
        } else {
            self.has_long_values = true;
        }
        Ok(())
    }

    fn seal(&mut self) {
        if !self.written.is_empty() {
            self.buffers.push(std::mem::take(&mut self.written).into_bytes().into());
        }
    }

    pub fn finish(mut self) -> ArrayRef {
        self.seal();
        if !self.has_long_values {
            self.buffers.clear();
        }
        // SAFETY: each view was made from a `str`, and either holds it or points to where it lies in `buffers`.
        Arc::new(unsafe { StringViewArray::new_unchecked(self.views.into(), self.buffers, self.nulls.finish()) })
    }
}

/// Has `body` add one value for each row where no argument is NULL, given the first argument and the row.
#[inline]
pub fn build_texts<'a>(
    args: &Args<'a>,
    mut body: impl FnMut(&'a str, usize, &mut Texts<'a>) -> SqlResult<()>,
) -> SqlResult<ArrayRef> {
    let (mut texts, nulls) = (Texts::new(args), args.nulls());
    for row in 0..args.len {
        match &nulls {
            Some(nulls) if nulls.is_null(row) => texts.push(row, None)?,
            _ => body(texts.input(row), row, &mut texts)?,
        }
    }
    Ok(texts.finish())
}

/// For a function whose result is a part of its first argument, or NULL.
#[inline]
pub fn slice_texts<'a>(
    args: &Args<'a>,
    mut body: impl FnMut(&'a str, usize) -> SqlResult<Option<&'a str>>,
) -> SqlResult<ArrayRef> {
    build_texts(args, |text, row, out| out.push(row, body(text, row)?))
}
