//! Builds a column of arrays.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, NullBufferBuilder, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::interleave;
use arrow::datatypes::Field;

use super::texts::Texts;
use crate::registry::Args;
use crate::{SqlError, SqlResult, SqlState};

/// The most elements in an array that a function builds.
const MAX_ELEMENTS: usize = 16 << 20;

pub fn check_elements(count: usize) -> SqlResult<()> {
    if count > MAX_ELEMENTS { Err(too_many_elements()) } else { Ok(()) }
}

fn too_many_elements() -> SqlError {
    SqlError::new(SqlState::ProgramLimitExceeded, format!("array size exceeds the maximum allowed ({MAX_ELEMENTS})"))
}

/// Where each array ends among the elements, which are built beside it.
pub struct Lists {
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl Lists {
    pub fn new(rows: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self { offsets, nulls: NullBufferBuilder::new(rows) }
    }

    /// `elements` counts those of all arrays so far.
    #[inline]
    pub fn end(&mut self, elements: usize, is_valid: bool) -> SqlResult<()> {
        check_elements(elements - self.offsets[self.offsets.len() - 1] as usize)?;
        self.offsets.push(elements.try_into().map_err(|_| too_many_elements())?);
        self.nulls.append(is_valid);
        Ok(())
    }

    pub fn finish(mut self, elements: ArrayRef) -> ArrayRef {
        let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
        Arc::new(ListArray::new(field, OffsetBuffer::new(self.offsets.into()), elements, self.nulls.finish()))
    }
}

/// Elements chosen from several columns, by the column's number and the position in it.
#[derive(Default)]
pub struct Picks(Vec<(usize, usize)>);

impl Picks {
    pub fn one(&mut self, source: usize, position: usize) {
        self.0.push((source, position));
    }

    pub fn range(&mut self, source: usize, positions: Range<usize>) {
        self.0.extend(positions.map(|position| (source, position)));
    }
}

/// Makes each row's array of the elements that `body` picks from `sources`; it returns false for NULL.
pub fn pick_lists(
    rows: usize,
    sources: &[&dyn Array],
    mut body: impl FnMut(usize, &mut Picks) -> SqlResult<bool>,
) -> SqlResult<ArrayRef> {
    let (mut lists, mut picks) = (Lists::new(rows), Picks::default());
    for row in 0..rows {
        let is_valid = body(row, &mut picks)?;
        lists.end(picks.0.len(), is_valid)?;
    }
    let elements =
        if picks.0.is_empty() { new_empty_array(sources[0].data_type()) } else { interleave(sources, &picks.0)? };
    Ok(lists.finish(elements))
}

/// Makes each row's array of the texts that `body` adds; it returns false for NULL.
pub fn text_lists<'a>(
    args: &Args<'a>,
    mut body: impl FnMut(usize, &mut Texts<'a>) -> SqlResult<bool>,
) -> SqlResult<ArrayRef> {
    let (mut lists, mut texts) = (Lists::new(args.len), Texts::new(args));
    for row in 0..args.len {
        let is_valid = body(row, &mut texts)?;
        lists.end(texts.len(), is_valid)?;
    }
    Ok(lists.finish(texts.finish()))
}

/// Like [`text_lists`], for the rows where no argument is NULL.
pub fn strict_text_lists<'a>(
    args: &Args<'a>,
    mut body: impl FnMut(&'a str, usize, &mut Texts<'a>) -> SqlResult<bool>,
) -> SqlResult<ArrayRef> {
    let nulls = args.nulls();
    text_lists(args, |row, out| {
        Ok(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) && body(out.input(row), row, out)?)
    })
}
