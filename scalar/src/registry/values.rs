//! The Rust types through which kernels read and produce single values.
//!
//! | Rust | SQL |
//! |---|---|
//! | `bool`, `i16`, `f32`, `f64`, [`Interval`] | the type of that name |
//! | `i32` | `integer`, `date` |
//! | `i64` | `bigint`, `time`, the timestamps |
//! | `i128`, `i256` | the digits of a `numeric` of known and of open scale |
//! | `&str`; as a result also `String` and `Cow<str>` | text, `json`, `jsonb` |
//! | `&[u8]`; as a result also `Vec<u8>` | `bytea`, `uuid`, `inet`, `cidr` |
//! | [`Elements`], as an argument | an array |
//! | [`Datum`] | anything, slowly |
//! | `Option<T>`; as a result also `SqlResult<T>` | `T` or NULL; `T` or an error |

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, BooleanArray, BooleanBufferBuilder, ListArray,
    NullBufferBuilder, PrimitiveArray, StringViewArray, StringViewBuilder,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{
    Date32Type, Decimal128Type, Decimal256Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    IntervalMonthDayNano, IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType, i256,
};

use super::Operand;
use crate::{Datum, Interval, SqlResult, SqlType};

/// A value that can be read from an array.
pub trait Input<'a>: Sized {
    /// Whether a NULL keeps the closure from being called.
    const STRICT: bool = true;
    type Source: Copy;
    fn source(array: &'a dyn Array) -> Self::Source;
    fn read(source: Self::Source, index: usize) -> Self;

    fn at(array: &'a dyn Array, index: usize) -> Self {
        Self::read(Self::source(array), index)
    }
}

/// A value from which an array can be built.
pub trait Output {
    type Builder;
    fn builder(capacity: usize) -> Self::Builder;
    fn push(self, builder: &mut Self::Builder) -> SqlResult<()>;
    /// Fills the slot of a row that is among the `nulls` given to `finish`.
    fn skip(builder: &mut Self::Builder);
    fn finish(builder: Self::Builder, nulls: Option<NullBuffer>, ty: &SqlType) -> ArrayRef;
}

/// Reads an operand row by row, be it a column or a constant.
pub struct Reader<'a, T: Input<'a>> {
    source: T::Source,
    /// Zero for a constant, so that reading needs no branch.
    mask: usize,
}

impl<'a, T: Input<'a>> Reader<'a, T> {
    pub fn new(operand: &'a Operand) -> Self {
        Self { source: T::source(operand.array.as_ref()), mask: if operand.constant { 0 } else { usize::MAX } }
    }

    #[inline]
    pub fn get(&self, row: usize) -> T {
        T::read(self.source, row & self.mask)
    }
}

/// One array value: a range of the elements of the whole column.
#[derive(Clone, Debug)]
pub struct Elements<'a> {
    pub values: &'a ArrayRef,
    pub range: Range<usize>,
}

macro_rules! primitive {
    ($native:ty: $($arrow:ty),+) => {
        impl<'a> Input<'a> for $native {
            type Source = &'a [$native];

            fn source(array: &'a dyn Array) -> Self::Source {
                $(if let Some(array) = array.as_primitive_opt::<$arrow>() {
                    return array.values();
                })+
                unreachable!("{} is not read as {}", array.data_type(), stringify!($native))
            }

            #[inline]
            fn read(source: Self::Source, index: usize) -> Self {
                source[index]
            }
        }

        impl Output for $native {
            type Builder = Vec<$native>;

            fn builder(capacity: usize) -> Self::Builder {
                Vec::with_capacity(capacity)
            }

            #[inline]
            fn push(self, builder: &mut Self::Builder) -> SqlResult<()> {
                builder.push(self);
                Ok(())
            }

            #[inline]
            fn skip(builder: &mut Self::Builder) {
                builder.push(Self::default());
            }

            fn finish(builder: Self::Builder, nulls: Option<NullBuffer>, ty: &SqlType) -> ArrayRef {
                let held_as = ty.arrow_type();
                $(if PrimitiveArray::<$arrow>::is_compatible(&held_as) {
                    return Arc::new(PrimitiveArray::<$arrow>::new(builder.into(), nulls).with_data_type(held_as));
                })+
                unreachable!("{ty} is not built from {}", stringify!($native))
            }
        }
    };
}

primitive!(i16: Int16Type);
primitive!(i32: Int32Type, Date32Type);
primitive!(i64: Int64Type, TimestampMicrosecondType, Time64MicrosecondType);
primitive!(i128: Decimal128Type);
primitive!(i256: Decimal256Type);
primitive!(f32: Float32Type);
primitive!(f64: Float64Type);
primitive!(IntervalMonthDayNano: IntervalMonthDayNanoType);

macro_rules! input {
    ($value:ty, $source:ty, |$array:ident| $open:expr, |$from:ident, $index:ident| $read:expr) => {
        impl<'a> Input<'a> for $value {
            type Source = $source;

            fn source($array: &'a dyn Array) -> Self::Source {
                $open
            }

            #[inline]
            fn read($from: Self::Source, $index: usize) -> Self {
                $read
            }
        }
    };
}

input!(bool, &'a BooleanBuffer, |array| array.as_boolean().values(), |bits, index| bits.value(index));
input!(&'a str, &'a StringViewArray, |array| array.as_string_view(), |texts, index| texts.value(index));
input!(&'a [u8], &'a BinaryViewArray, |array| array.as_binary_view(), |bytes, index| bytes.value(index));
input!(Interval, &'a [IntervalMonthDayNano], |array| IntervalMonthDayNano::source(array), |all, index| all[index]
    .into());
input!(Datum, &'a dyn Array, |array| array, |array, index| Datum::from_array(array, index));
input!(Elements<'a>, &'a ListArray, |array| array.as_list(), |lists, index| {
    let offsets = lists.value_offsets();
    Elements { values: lists.values(), range: offsets[index] as usize..offsets[index + 1] as usize }
});

impl<'a, T: Input<'a>> Input<'a> for Option<T> {
    const STRICT: bool = false;
    type Source = (T::Source, Option<&'a NullBuffer>);

    fn source(array: &'a dyn Array) -> Self::Source {
        (T::source(array), array.nulls())
    }

    #[inline]
    fn read((source, nulls): Self::Source, index: usize) -> Self {
        nulls.is_none_or(|nulls| nulls.is_valid(index)).then(|| T::read(source, index))
    }
}

macro_rules! view_output {
    ($builder:ty: $($value:ty),+) => {$(
        impl Output for $value {
            type Builder = $builder;

            fn builder(capacity: usize) -> Self::Builder {
                <$builder>::with_capacity(capacity)
            }

            #[inline]
            fn push(self, builder: &mut Self::Builder) -> SqlResult<()> {
                Ok(builder.try_append_value(&*self)?)
            }

            fn skip(builder: &mut Self::Builder) {
                builder.append_null();
            }

            fn finish(mut builder: Self::Builder, _: Option<NullBuffer>, _: &SqlType) -> ArrayRef {
                Arc::new(builder.finish())
            }
        }
    )+};
}

view_output!(StringViewBuilder: &str, String, Cow<'_, str>);
view_output!(BinaryViewBuilder: &[u8], Vec<u8>);

impl Output for bool {
    type Builder = BooleanBufferBuilder;

    fn builder(capacity: usize) -> Self::Builder {
        BooleanBufferBuilder::new(capacity)
    }

    #[inline]
    fn push(self, builder: &mut Self::Builder) -> SqlResult<()> {
        builder.append(self);
        Ok(())
    }

    fn skip(builder: &mut Self::Builder) {
        builder.append(false);
    }

    fn finish(mut builder: Self::Builder, nulls: Option<NullBuffer>, _: &SqlType) -> ArrayRef {
        Arc::new(BooleanArray::new(builder.finish(), nulls))
    }
}

impl Output for Interval {
    type Builder = Vec<IntervalMonthDayNano>;

    fn builder(capacity: usize) -> Self::Builder {
        Vec::with_capacity(capacity)
    }

    #[inline]
    fn push(self, builder: &mut Self::Builder) -> SqlResult<()> {
        IntervalMonthDayNano::from(self).push(builder)
    }

    fn skip(builder: &mut Self::Builder) {
        IntervalMonthDayNano::skip(builder);
    }

    fn finish(builder: Self::Builder, nulls: Option<NullBuffer>, ty: &SqlType) -> ArrayRef {
        IntervalMonthDayNano::finish(builder, nulls, ty)
    }
}

impl Output for Datum {
    type Builder = Vec<Datum>;

    fn builder(capacity: usize) -> Self::Builder {
        Vec::with_capacity(capacity)
    }

    fn push(self, builder: &mut Self::Builder) -> SqlResult<()> {
        builder.push(self);
        Ok(())
    }

    fn skip(builder: &mut Self::Builder) {
        builder.push(Datum::Null);
    }

    fn finish(builder: Self::Builder, _: Option<NullBuffer>, ty: &SqlType) -> ArrayRef {
        Datum::to_array(&builder, ty)
    }
}

impl<T: Output> Output for Option<T> {
    type Builder = (T::Builder, NullBufferBuilder);

    fn builder(capacity: usize) -> Self::Builder {
        (T::builder(capacity), NullBufferBuilder::new(capacity))
    }

    #[inline]
    fn push(self, builder: &mut Self::Builder) -> SqlResult<()> {
        let Some(value) = self else {
            Self::skip(builder);
            return Ok(());
        };
        builder.1.append_non_null();
        value.push(&mut builder.0)
    }

    fn skip((values, nulls): &mut Self::Builder) {
        nulls.append_null();
        T::skip(values);
    }

    fn finish((values, mut nulls): Self::Builder, _: Option<NullBuffer>, ty: &SqlType) -> ArrayRef {
        T::finish(values, nulls.finish(), ty)
    }
}

impl<T: Output> Output for SqlResult<T> {
    type Builder = T::Builder;

    fn builder(capacity: usize) -> Self::Builder {
        T::builder(capacity)
    }

    #[inline]
    fn push(self, builder: &mut Self::Builder) -> SqlResult<()> {
        self?.push(builder)
    }

    #[inline]
    fn skip(builder: &mut Self::Builder) {
        T::skip(builder);
    }

    fn finish(builder: Self::Builder, nulls: Option<NullBuffer>, ty: &SqlType) -> ArrayRef {
        T::finish(builder, nulls, ty)
    }
}
