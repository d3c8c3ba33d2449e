//! Columns to bytes: one pass measures each row, and a second fills them a column at a time.
//!
//! After its first byte, a fixed-width value takes its width even when NULL. Text ends with a zero.
//! Bytes write a zero as `0 255` and end with `0 0`. An array is its elements, then a zero.

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::buffer::NullBuffer;

use super::fixed::{Fixed, with_primitive};
use super::{Form, NULL_FIRST, NULL_LAST, Order, PRESENT, Rows};

pub(super) fn encode(columns: &[(&ArrayRef, Form)], len: usize) -> Rows {
    // `offsets[row + 1]` is first the row's variable length, then its cursor, and at last its end.
    let mut offsets = vec![0; len + 1];
    let mut fixed_width = 0;
    let mut elements = Vec::new();
    for &(column, form) in columns {
        assert_eq!(column.len(), len, "a column has one value for each row");
        fixed_width += 1 + measure(column, form, &mut offsets[1..], &mut elements);
    }
    let mut total = 0;
    for offset in &mut offsets[1..] {
        total += fixed_width + std::mem::replace(offset, total);
    }
    let mut bytes = vec![0; total];
    let mut elements = elements.into_iter();
    for &(column, form) in columns {
        let order = if let Form::Key(order) = form { order } else { Order::default() };
        let nulls = column.nulls().filter(|nulls| nulls.null_count() > 0);
        let mut writer = Writer { bytes: &mut bytes, cursors: &mut offsets[1..], order, nulls };
        macro_rules! primitive {
            ($type:ty) => {{
                let values = column.as_primitive::<$type>().values().iter();
                match form {
                    Form::Key(_) => writer.fixed(values.map(|value| value.to_key_bytes())),
                    Form::Row => writer.fixed(values.map(|value| value.to_bytes())),
                }
            }};
        }
        with_primitive!(column.data_type(), primitive,
            DataType::Boolean => writer.fixed(column.as_boolean().values().iter().map(Fixed::to_bytes)),
            DataType::Utf8View => {
                let text = column.as_string_view();
                writer.variable(|row, out| copy(text.value(row).as_bytes(), out) + 1);
            },
            DataType::BinaryView => {
                let values = column.as_binary_view();
                writer.variable(|row, out| escape(values.value(row), out));
            },
            DataType::List(_) => {
                let (lists, elements) = (column.as_list(), elements.next().expect("measured above"));
                writer.variable(|row, out| copy(list_bytes(lists, &elements, row), out) + 1);
            },
        );
    }
    Rows { bytes, offsets }
}

/// Returns the width that every value takes, and adds the rest to `lengths`.
fn measure(column: &ArrayRef, form: Form, lengths: &mut [usize], elements: &mut Vec<Rows>) -> usize {
    fn add(column: &ArrayRef, lengths: &mut [usize], length_of: impl Fn(usize) -> usize) -> usize {
        match column.nulls() {
            None => lengths.iter_mut().enumerate().for_each(|(row, length)| *length += length_of(row)),
            Some(nulls) => nulls.valid_indices().for_each(|row| lengths[row] += length_of(row)),
        }
        0
    }
    macro_rules! width {
        ($type:ty) => {
            size_of::<<<$type as ArrowPrimitiveType>::Native as Fixed>::Bytes>()
        };
    }
    with_primitive!(column.data_type(), width,
        DataType::Boolean => 1,
        DataType::Utf8View => {
            let views = column.as_string_view().views();
            add(column, lengths, |row| views[row] as u32 as usize + 1)
        },
        DataType::BinaryView => {
            let values = column.as_binary_view();
            add(column, lengths, |row| values.value(row).len() + memchr::memchr_iter(0, values.value(row)).count() + 2)
        },
        DataType::List(_) => {
            let lists: &ListArray = column.as_list();
            let (first, last) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
            let form = if form == Form::Row { form } else { Form::Key(Order::default()) };
            let encoded = encode(&[(&lists.values().slice(first, last - first), form)], last - first);
            add(column, lengths, |row| list_bytes(lists, &encoded, row).len() + 1);
            elements.push(encoded);
            0
        },
    )
}

fn list_bytes<'a>(lists: &ListArray, elements: &'a Rows, row: usize) -> &'a [u8] {
    let start_of = |row: usize| elements.offsets[(lists.offsets()[row] - lists.offsets()[0]) as usize];
    &elements.bytes[start_of(row)..start_of(row + 1)]
}

#[inline]
fn copy(value: &[u8], out: &mut [u8]) -> usize {
    out[..value.len()].copy_from_slice(value);
    value.len()
}

fn escape(value: &[u8], out: &mut [u8]) -> usize {
    let mut written = 0;
    for &byte in value {
        written += if byte == 0 { copy(&[0, 255], &mut out[written..]) } else { copy(&[byte], &mut out[written..]) };
    }
    written + 2
}

/// Writes one column into zeroed bytes.
struct Writer<'a> {
    bytes: &'a mut [u8],
    cursors: &'a mut [usize],
    order: Order,
    nulls: Option<&'a NullBuffer>,
}

impl Writer<'_> {
    fn null_marker(&self) -> u8 {
        if self.order.nulls_first { NULL_FIRST } else { NULL_LAST }
    }

    fn fixed<B: AsRef<[u8]> + AsMut<[u8]>>(&mut self, values: impl Iterator<Item = B>) {
        if self.nulls.is_none() && !self.order.descending {
            let bytes = &mut *self.bytes;
            for (cursor, value) in self.cursors.iter_mut().zip(values) {
                let start = std::mem::replace(cursor, *cursor + 1 + size_of::<B>());
                let out = &mut bytes[start..][..1 + size_of::<B>()];
                out[0] = PRESENT;
                out[1..].copy_from_slice(value.as_ref());
            }
            return;
        }
        let null_marker = self.null_marker();
        for (row, (cursor, mut value)) in self.cursors.iter_mut().zip(values).enumerate() {
            let out = &mut self.bytes[*cursor..*cursor + 1 + size_of::<B>()];
            *cursor += out.len();
            if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
                out[0] = null_marker;
                continue;
            }
            if self.order.descending {
                value.as_mut().iter_mut().for_each(|byte| *byte = !*byte);
            }
            out[0] = PRESENT;
            out[1..].copy_from_slice(value.as_ref());
        }
    }

    fn variable(&mut self, write: impl Fn(usize, &mut [u8]) -> usize) {
        let null_marker = self.null_marker();
        for (row, cursor) in self.cursors.iter_mut().enumerate() {
            let start = *cursor + 1;
            if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
                self.bytes[*cursor] = null_marker;
                *cursor = start;
                continue;
            }
            self.bytes[*cursor] = PRESENT;
            *cursor = start + write(row, &mut self.bytes[start..]);
            if self.order.descending {
                self.bytes[start..*cursor].iter_mut().for_each(|byte| *byte = !*byte);
            }
        }
    }
}
