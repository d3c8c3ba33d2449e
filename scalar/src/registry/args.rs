//! The arguments of a kernel, and the loops that lift a closure over single values to arrays.
//!
//! A closure's parameter types say how each argument is read (see [`Input`]), and its result how the
//! array is built (see [`Output`]). It is not called for a row where an argument is NULL, unless it
//! takes that argument as an `Option`; so whatever lies under a NULL is never seen.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringViewBuilder, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;

use super::{Input, Output, Reader};
use crate::{Datum, Env, SqlResult, SqlType};

/// A value for each row of a batch, or one value for them all.
#[derive(Clone, Debug)]
pub struct Operand {
    /// Has one element if `constant`.
    pub array: ArrayRef,
    pub constant: bool,
}

impl Operand {
    pub fn column(array: ArrayRef) -> Self {
        Self { array, constant: false }
    }

    pub fn constant(value: &Datum, ty: &SqlType) -> Self {
        Self { array: Datum::to_array([value], ty), constant: true }
    }

    /// Where in `array` the value for `row` is.
    #[inline]
    pub fn position(&self, row: usize) -> usize {
        if self.constant { 0 } else { row }
    }

    pub fn datum(&self, row: usize) -> Datum {
        Datum::from_array(&self.array, self.position(row))
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.array.is_null(self.position(row))
    }

    /// Which of `len` rows are NULL, if any is.
    pub fn nulls(&self, len: usize) -> Option<NullBuffer> {
        let nulls = self.array.nulls().filter(|nulls| nulls.null_count() > 0)?;
        Some(if self.constant { NullBuffer::new_null(len) } else { nulls.clone() })
    }

    /// An array of `len` rows, which repeats a constant.
    pub fn broadcast(&self, len: usize) -> SqlResult<ArrayRef> {
        if !self.constant || len == 1 {
            return Ok(self.array.clone());
        }
        Ok(take(&self.array, &UInt32Array::from(vec![0; len]), None)?)
    }
}

#[derive(Clone, Copy)]
pub struct Args<'a> {
    pub operands: &'a [Operand],
    pub types: &'a [SqlType],
    pub result: &'a SqlType,
    pub env: &'a Env,
    /// The number of rows.
    pub len: usize,
}

macro_rules! lift {
    ($map:ident, $write:ident: $($input:ident $reader:ident $index:literal),+) => {
        /// Maps the leading arguments of each row to its result.
        pub fn $map<$($input: Input<'a>,)+ R: Output>(
            &self,
            mut body: impl FnMut($($input),+) -> R,
        ) -> SqlResult<ArrayRef> {
            $(let $reader = self.reader::<$input>($index);)+
            let nulls = self.nulls_among(&[$($input::STRICT),+]);
            self.map_valid(nulls, |row| body($($reader.get(row)),+))
        }

        /// The same for a text result, which `body` appends to an empty buffer that is reused.
        pub fn $write<$($input: Input<'a>),+>(
            &self,
            mut body: impl FnMut($($input,)+ &mut String) -> SqlResult<()>,
        ) -> SqlResult<ArrayRef> {
            $(let $reader = self.reader::<$input>($index);)+
            let nulls = self.nulls_among(&[$($input::STRICT),+]);
            self.write_valid(nulls, &mut |row, out| body($($reader.get(row),)+ out))
        }
    };
}

impl<'a> Args<'a> {
    lift!(map1, write1: A a 0);
    lift!(map2, write2: A a 0, B b 1);
    lift!(map3, write3: A a 0, B b 1, C c 2);
    lift!(map4, write4: A a 0, B b 1, C c 2, D d 3);

    pub fn reader<T: Input<'a>>(&self, index: usize) -> Reader<'a, T> {
        Reader::new(&self.operands[index])
    }

    /// The rows where any argument is NULL.
    pub fn nulls(&self) -> Option<NullBuffer> {
        self.union_of_nulls(self.operands.iter())
    }

    /// Calls `body` with the number of each row where no argument is NULL.
    pub fn map_rows<R: Output>(&self, body: impl FnMut(usize) -> R) -> SqlResult<ArrayRef> {
        self.map_valid(self.nulls(), body)
    }

    /// Calls `body` with the number of each row that is not among `nulls`.
    pub fn map_valid<R: Output>(
        &self,
        nulls: Option<NullBuffer>,
        mut body: impl FnMut(usize) -> R,
    ) -> SqlResult<ArrayRef> {
        let mut builder = R::builder(self.len);
        for row in 0..self.len {
            match &nulls {
                Some(nulls) if nulls.is_null(row) => R::skip(&mut builder),
                _ => body(row).push(&mut builder)?,
            }
        }
        Ok(R::finish(builder, nulls, self.result))
    }

    /// Like [`Self::map_valid`], for text that `body` appends to an empty buffer.
    pub fn write_valid(
        &self,
        nulls: Option<NullBuffer>,
        body: &mut dyn FnMut(usize, &mut String) -> SqlResult<()>,
    ) -> SqlResult<ArrayRef> {
        let mut builder = StringViewBuilder::with_capacity(self.len);
        let mut text = String::new();
        for row in 0..self.len {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                builder.append_null();
            } else {
                text.clear();
                body(row, &mut text)?;
                builder.try_append_value(&text)?;
            }
        }
        Ok(Arc::new(builder.finish()))
    }

    fn nulls_among(&self, strict: &[bool]) -> Option<NullBuffer> {
        self.union_of_nulls(self.operands.iter().zip(strict).filter_map(|(operand, strict)| strict.then_some(operand)))
    }

    fn union_of_nulls(&self, operands: impl Iterator<Item = &'a Operand>) -> Option<NullBuffer> {
        operands.fold(None, |all, operand| NullBuffer::union(all.as_ref(), operand.nulls(self.len).as_ref()))
    }
}
