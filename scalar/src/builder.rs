//! Builds a column from text, one value at a time.

use std::mem::take;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, NullBufferBuilder, StringViewArray, make_view};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::i256;

use crate::number::text::{parse_float, parse_integer, parse_numeric};
use crate::registry::Output;
use crate::{Datum, Env, SqlResult, SqlType, datetime, text};

/// A view holds text up to this length itself.
pub(crate) const INLINE_BYTES: usize = 12;
/// A block is closed at this size, well before its offsets run out.
const BLOCK_BYTES: usize = 1 << 24;

/// Unlike Arrow's builders, it can drop the values of a record that turns out to be bad.
pub struct ColumnBuilder {
    ty: SqlType,
    values: Values,
    nulls: NullBufferBuilder,
}

enum Values {
    Bool(BooleanBufferBuilder),
    Int2(Vec<i16>),
    Int4(Vec<i32>),
    Date(Vec<i32>),
    Int8(Vec<i64>),
    Micros(Vec<i64>),
    Float4(Vec<f32>),
    Float8(Vec<f64>),
    Decimal(Vec<i128>),
    OpenDecimal(Vec<i256>),
    Text(Texts),
    Other(Vec<Datum>),
}

/// Matches every variant that is a vector of numbers, and then the other arms.
macro_rules! with_numbers {
    ($values:expr, $numbers:ident => $body:expr, $($others:tt)*) => {
        match $values {
            Values::Int2($numbers) => $body,
            Values::Int4($numbers) | Values::Date($numbers) => $body,
            Values::Int8($numbers) | Values::Micros($numbers) => $body,
            Values::Float4($numbers) => $body,
            Values::Float8($numbers) => $body,
            Values::Decimal($numbers) => $body,
            Values::OpenDecimal($numbers) => $body,
            $($others)*
        }
    };
}

impl ColumnBuilder {
    pub fn new(ty: &SqlType) -> Self {
        let values = match ty {
            SqlType::Bool => Values::Bool(BooleanBufferBuilder::new(0)),
            SqlType::Int2 => Values::Int2(Vec::new()),
            SqlType::Int4 => Values::Int4(Vec::new()),
            SqlType::Date => Values::Date(Vec::new()),
            SqlType::Int8 => Values::Int8(Vec::new()),
            SqlType::Time | SqlType::Timestamp(_) | SqlType::TimestampTz(_) => Values::Micros(Vec::new()),
            SqlType::Float4 => Values::Float4(Vec::new()),
            SqlType::Float8 => Values::Float8(Vec::new()),
            SqlType::Numeric(Some(_)) => Values::Decimal(Vec::new()),
            SqlType::Numeric(None) => Values::OpenDecimal(Vec::new()),
            SqlType::Text | SqlType::Varchar(_) | SqlType::Json | SqlType::Unknown => Values::Text(Texts::default()),
            _ => Values::Other(Vec::new()),
        };
        Self { ty: ty.clone(), values, nulls: NullBufferBuilder::new(0) }
    }

    pub fn reserve(&mut self, rows: usize) {
        with_numbers!(&mut self.values, numbers => numbers.reserve(rows),
            Values::Bool(bits) => bits.reserve(rows),
            Values::Text(texts) => texts.views.reserve(rows),
            Values::Other(values) => values.reserve(rows),
        )
    }

    pub fn len(&self) -> usize {
        self.nulls.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn append_null(&mut self) {
        with_numbers!(&mut self.values, numbers => numbers.push(Default::default()),
            Values::Bool(bits) => bits.append(false),
            Values::Text(texts) => texts.push(""),
            Values::Other(values) => values.push(Datum::Null),
        );
        self.nulls.append_null();
    }

    /// Appends nothing if it fails.
    #[inline]
    pub fn append_text(&mut self, text: &str, env: &Env) -> SqlResult<()> {
        let decimal = if let SqlType::Numeric(decimal) = self.ty { decimal } else { None };
        match &mut self.values {
            Values::Bool(bits) => bits.append(text::parse_bool(text)?),
            Values::Int2(numbers) => numbers.push(parse_integer(text)?),
            Values::Int4(numbers) => numbers.push(parse_integer(text)?),
            Values::Date(numbers) => numbers.push(datetime::parse_date(text, env)?),
            Values::Int8(numbers) => numbers.push(parse_integer(text)?),
            Values::Micros(numbers) => numbers.push(text::parse_micros(text, &self.ty, env)?),
            Values::Float4(numbers) => numbers.push(parse_float(text, &self.ty)?),
            Values::Float8(numbers) => numbers.push(parse_float(text, &self.ty)?),
            Values::Decimal(numbers) => numbers.push(parse_numeric(text, decimal)?.as_i128()),
            Values::OpenDecimal(numbers) => numbers.push(parse_numeric(text, None)?),
            Values::Text(texts) => texts.push(text::check_text(text, &self.ty)?),
            Values::Other(values) => values.push(text::parse(text, &self.ty, env)?),
        }
        self.nulls.append_non_null();
        Ok(())
    }

    /// Takes NULL or a value of the column's type.
    #[inline]
    pub fn append_datum(&mut self, value: &Datum) {
        match (&mut self.values, value) {
            (_, Datum::Null) => return self.append_null(),
            (Values::Bool(bits), Datum::Bool(value)) => bits.append(*value),
            (Values::Int2(numbers), Datum::Int(value)) => numbers.push(*value as i16),
            (Values::Int4(numbers) | Values::Date(numbers), Datum::Int(value)) => numbers.push(*value as i32),
            (Values::Int8(numbers) | Values::Micros(numbers), Datum::Int(value)) => numbers.push(*value),
            (Values::Float4(numbers), Datum::Float(value)) => numbers.push(value.get() as f32),
            (Values::Float8(numbers), Datum::Float(value)) => numbers.push(value.get()),
            (Values::Decimal(numbers), Datum::Decimal(digits)) => numbers.push(digits.as_i128()),
            (Values::OpenDecimal(numbers), Datum::Decimal(digits)) => numbers.push(*digits),
            (Values::Text(texts), Datum::Text(text)) => texts.push(text),
            (Values::Other(values), _) => values.push(value.clone()),
            _ => unreachable!("{value:?} is not a value of {}", self.ty),
        }
        self.nulls.append_non_null();
    }

    pub fn truncate(&mut self, len: usize) {
        with_numbers!(&mut self.values, numbers => numbers.truncate(len),
            Values::Bool(bits) => bits.truncate(len),
            Values::Text(texts) => texts.views.truncate(len),
            Values::Other(values) => values.truncate(len),
        );
        self.nulls.truncate(len);
    }

    /// Leaves the builder empty.
    pub fn finish(&mut self) -> ArrayRef {
        fn finish_numbers<T: Output<Builder = Vec<T>>>(
            all: Vec<T>,
            nulls: Option<NullBuffer>,
            ty: &SqlType,
        ) -> ArrayRef {
            T::finish(all, nulls, ty)
        }
        let nulls = self.nulls.finish();
        with_numbers!(&mut self.values, numbers => finish_numbers(take(numbers), nulls, &self.ty),
            Values::Bool(bits) => Arc::new(BooleanArray::new(bits.finish(), nulls)),
            Values::Text(texts) => Arc::new(texts.finish(nulls)),
            Values::Other(values) => Datum::to_array(&take(values), &self.ty),
        )
    }
}

#[derive(Default)]
struct Texts {
    views: Vec<u128>,
    closed: Vec<Buffer>,
    open: Vec<u8>,
    /// The size of the block before, which the next is likely to reach.
    expected_bytes: usize,
}

impl Texts {
    #[inline]
    fn push(&mut self, text: &str) {
        self.views.push(make_view(text.as_bytes(), self.closed.len() as u32, self.open.len() as u32));
        if text.len() > INLINE_BYTES {
            if self.open.is_empty() {
                self.open.reserve(self.expected_bytes + self.expected_bytes / 8);
            }
            self.open.extend_from_slice(text.as_bytes());
            if self.open.len() >= BLOCK_BYTES {
                self.close_block();
            }
        }
    }

    fn close_block(&mut self) {
        self.expected_bytes = self.open.len();
        if !self.open.is_empty() {
            if self.open.capacity() > self.open.len() + self.open.len() / 4 {
                self.open.shrink_to_fit();
            }
            self.closed.push(Buffer::from_vec(take(&mut self.open)));
        }
    }

    fn finish(&mut self, nulls: Option<NullBuffer>) -> StringViewArray {
        self.close_block();
        // SAFETY: `push` made each view from a `str`, and copied that whole to the place the view names.
        unsafe { StringViewArray::new_unchecked(take(&mut self.views).into(), take(&mut self.closed), nulls) }
    }
}
