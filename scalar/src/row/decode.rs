//! Exact rows back to columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewBuilder, BooleanArray, ListArray, PrimitiveArray, StringViewArray, make_view};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, FieldRef};

use super::PRESENT;
use super::fixed::{Fixed, with_primitive};
use crate::SqlType;
use crate::builder::INLINE_BYTES;

/// Past this, text goes on in another buffer, since a view's offset has 32 bits.
const BUFFER_BYTES: usize = if cfg!(test) { 40 } else { 1 << 30 };

/// Reads back exact rows of the given types, ignoring whatever follows those columns.
///
/// Panics on bytes that the encoder did not write.
pub fn decode<'a>(rows: impl IntoIterator<Item = &'a [u8]>, types: &[SqlType]) -> Vec<ArrayRef> {
    let mut rows: Vec<&[u8]> = rows.into_iter().collect();
    types.iter().map(|ty| decode_next(&mut rows, ty)).collect()
}

/// Reads one column off the front of each row.
pub fn decode_next(rows: &mut [&[u8]], ty: &SqlType) -> ArrayRef {
    decode_column(rows, &ty.arrow_type())
}

/// Takes one column off the front of each row without building it.
pub fn skip_next(rows: &mut [&[u8]], ty: &SqlType) {
    let ty = ty.arrow_type();
    rows.iter_mut().for_each(|row| *row = &row[encoded_length(row, &ty)..]);
}

/// Whether an ascending key of this type is the same bytes as its exact row.
pub fn key_is_exact(ty: &SqlType) -> bool {
    match ty {
        SqlType::Float4 | SqlType::Float8 | SqlType::Interval => false,
        SqlType::Array(element) => key_is_exact(element),
        _ => true,
    }
}

fn decode_column(rows: &mut [&[u8]], ty: &DataType) -> ArrayRef {
    macro_rules! primitive {
        ($type:ty) => {{
            let (values, nulls) = fixed(rows);
            Arc::new(PrimitiveArray::<$type>::new(Vec::into(values), nulls).with_data_type(ty.clone()))
        }};
    }
    with_primitive!(ty, primitive,
        DataType::Boolean => {
            let (values, nulls) = fixed::<bool>(rows);
            Arc::new(BooleanArray::new(values.into(), nulls))
        },
        DataType::Utf8View => text(rows),
        DataType::BinaryView => bytes(rows),
        DataType::List(field) => list(rows, field),
    )
}

fn null_buffer(rows: &[&[u8]]) -> Option<NullBuffer> {
    rows.iter().any(|row| row[0] != PRESENT).then(|| rows.iter().map(|row| row[0] == PRESENT).collect())
}

fn fixed<T: Fixed>(rows: &mut [&[u8]]) -> (Vec<T>, Option<NullBuffer>) {
    let nulls = null_buffer(rows);
    let values = rows.iter_mut().map(|row| {
        let (value, rest) = row.split_at(1 + size_of::<T::Bytes>());
        *row = rest;
        let mut bytes = T::Bytes::default();
        bytes.as_mut().copy_from_slice(&value[1..]);
        if value[0] == PRESENT { T::from_bytes(bytes) } else { T::default() }
    });
    (values.collect(), nulls)
}

fn text<'a>(rows: &mut [&'a [u8]]) -> ArrayRef {
    let nulls = null_buffer(rows);
    let take_value = |row: &mut &'a [u8]| {
        let encoded = row.split_off(..variable_length(row, &DataType::Utf8View)).expect("it is within the row");
        encoded.get(1..encoded.len() - 1).unwrap_or_default()
    };
    let values: Vec<&[u8]> = rows.iter_mut().map(take_value).collect();
    let mut unwritten: usize = values.iter().map(|value| buffered_length(value)).sum();
    let (mut buffers, mut buffer) = (Vec::new(), Vec::with_capacity(unwritten.min(BUFFER_BYTES)));
    let view = |value: &[u8]| {
        if value.len() <= INLINE_BYTES {
            assert!(value.is_ascii() || str::from_utf8(value).is_ok(), "encoded from text");
            return make_view(value, 0, 0);
        }
        if buffer.len() > BUFFER_BYTES {
            unwritten -= buffer.len();
            buffers.push(checked(std::mem::replace(&mut buffer, Vec::with_capacity(unwritten.min(BUFFER_BYTES)))));
        }
        let view = make_view(value, buffers.len() as u32, buffer.len() as u32);
        buffer.extend_from_slice(value);
        buffer.push(0);
        view
    };
    let views: Vec<u128> = values.into_iter().map(view).collect();
    buffers.extend((!buffer.is_empty()).then(|| checked(buffer)));
    // SAFETY: each view holds checked text, or points to a part of a checked buffer that starts it or follows a zero,
    // and that a zero follows.
    Arc::new(unsafe { StringViewArray::new_unchecked(views.into(), buffers, nulls) })
}

/// A zero follows each value in a buffer, so that checking the whole checks each.
fn buffered_length(value: &[u8]) -> usize {
    if value.len() > INLINE_BYTES { value.len() + 1 } else { 0 }
}

fn checked(text: Vec<u8>) -> Buffer {
    simdutf8::basic::from_utf8(&text).expect("encoded from text");
    text.into()
}

fn bytes(rows: &mut [&[u8]]) -> ArrayRef {
    let mut builder = BinaryViewBuilder::with_capacity(rows.len());
    let mut value = Vec::new();
    for row in rows {
        let length = encoded_length(row, &DataType::BinaryView);
        if row[0] == PRESENT {
            value.clear();
            let mut escaped = row[1..length - 2].iter();
            while let Some(&byte) = escaped.next() {
                value.push(byte);
                if byte == 0 {
                    escaped.next();
                }
            }
            builder.append_value(&value);
        } else {
            builder.append_null();
        }
        *row = &row[length..];
    }
    Arc::new(builder.finish())
}

fn list(rows: &mut [&[u8]], field: &FieldRef) -> ArrayRef {
    let nulls = null_buffer(rows);
    let mut elements = Vec::new();
    let offsets = OffsetBuffer::from_lengths(rows.iter_mut().map(|row| {
        let before = elements.len();
        if row[0] == PRESENT {
            *row = &row[1..];
            while row[0] != 0 {
                elements.push(*row);
                *row = &row[encoded_length(row, field.data_type())..];
            }
        }
        *row = &row[1..];
        elements.len() - before
    }));
    Arc::new(ListArray::new(field.clone(), offsets, decode_column(&mut elements, field.data_type()), nulls))
}

/// The bytes that the first value in `row` takes.
#[inline]
fn encoded_length(row: &[u8], ty: &DataType) -> usize {
    macro_rules! width {
        ($type:ty) => {
            1 + size_of::<<<$type as ArrowPrimitiveType>::Native as Fixed>::Bytes>()
        };
    }
    with_primitive!(ty, width,
        DataType::Boolean => 2,
        DataType::Utf8View | DataType::BinaryView | DataType::List(_) => variable_length(row, ty),
    )
}

#[inline]
fn variable_length(row: &[u8], ty: &DataType) -> usize {
    match ty {
        _ if row[0] != PRESENT => 1,
        DataType::Utf8View => memchr::memchr(0, row).expect("text ends with a zero") + 1,
        DataType::List(field) => {
            let mut length = 1;
            while row[length] != 0 {
                length += encoded_length(&row[length..], field.data_type());
            }
            length + 1
        }
        _ => memchr::memchr_iter(0, row).find(|&zero| row[zero + 1] == 0).expect("bytes end with two zeros") + 2,
    }
}
