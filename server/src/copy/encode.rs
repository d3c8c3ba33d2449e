//! Writes rows in the formats of `COPY … TO STDOUT`.

use arrow::array::Array;
use millrace_incremental::Changes;
use millrace_planner::statement::{CopyFormat, CopyHeader, CopyOptions};
use millrace_scalar::{Column, Env, binary, text};

use super::{BINARY_SIGNATURE, END_MARKER, Quoting};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ValueFormat {
    Text = 0,
    Binary = 1,
}

/// Appends a count and then each value after its length: a row of binary `COPY`, or the body of a `DataRow`.
pub(crate) fn put_tuple(
    batch: &Changes,
    row: usize,
    columns: &[Column],
    format_of: impl Fn(usize) -> ValueFormat,
    env: &Env,
    out: &mut Vec<u8>,
) {
    out.extend_from_slice(&(columns.len() as u16).to_be_bytes());
    for (index, (column, array)) in columns.iter().zip(batch.columns()).enumerate() {
        out.extend_from_slice(&(-1i32).to_be_bytes());
        if array.is_valid(row) {
            let start = out.len();
            match format_of(index) {
                ValueFormat::Text => text::format(array, row, &column.ty, env, out),
                ValueFormat::Binary => binary::format(array, row, &column.ty, env, out),
            }
            let len = (out.len() - start) as u32;
            out[start - 4..start].copy_from_slice(&len.to_be_bytes());
        }
    }
}

pub(crate) struct Encoder<'a> {
    columns: &'a [Column],
    options: &'a CopyOptions,
    env: &'a Env,
    scratch: Vec<u8>,
}

impl<'a> Encoder<'a> {
    pub fn new(columns: &'a [Column], options: &'a CopyOptions, env: &'a Env) -> Self {
        Self { columns, options, env, scratch: Vec::new() }
    }

    pub fn header(&self, out: &mut Vec<u8>) {
        if self.options.format == CopyFormat::Binary {
            out.extend_from_slice(BINARY_SIGNATURE);
            // No flags and no extension.
            out.extend_from_slice(&[0; 8]);
        } else if self.options.header != CopyHeader::Absent {
            for (index, column) in self.columns.iter().enumerate() {
                out.extend((index > 0).then_some(self.options.delimiter));
                self.put_value(column.name.as_bytes(), false, out);
            }
            out.push(b'\n');
        }
    }

    pub fn row(&mut self, batch: &Changes, row: usize, out: &mut Vec<u8>) {
        if self.options.format == CopyFormat::Binary {
            return put_tuple(batch, row, self.columns, |_| ValueFormat::Binary, self.env, out);
        }
        for (index, (column, array)) in self.columns.iter().zip(batch.columns()).enumerate() {
            out.extend((index > 0).then_some(self.options.delimiter));
            if array.is_null(row) {
                out.extend_from_slice(self.options.null.as_bytes());
            } else {
                self.scratch.clear();
                text::format(array, row, &column.ty, self.env, &mut self.scratch);
                self.put_value(&self.scratch, self.options.force_quote.contains(&index), out);
            }
        }
        out.push(b'\n');
    }

    pub fn trailer(&self, out: &mut Vec<u8>) {
        if self.options.format == CopyFormat::Binary {
            out.extend_from_slice(&(-1i16).to_be_bytes());
        }
    }

    fn put_value(&self, value: &[u8], force_quote: bool, out: &mut Vec<u8>) {
        let delimiter = self.options.delimiter;
        let Some(Quoting { quote, escape }) = Quoting::of(self.options) else {
            return put_escaped(value, delimiter, out);
        };
        let is_ambiguous = value == self.options.null.as_bytes() || (self.columns.len() == 1 && value == END_MARKER);
        let is_special = |&byte: &u8| byte == delimiter || byte == quote || byte == b'\n' || byte == b'\r';
        if !(force_quote || is_ambiguous || value.iter().any(is_special)) {
            return out.extend_from_slice(value);
        }
        out.push(quote);
        for &byte in value {
            out.extend((byte == quote || byte == escape).then_some(escape));
            out.push(byte);
        }
        out.push(quote);
    }
}

fn put_escaped(value: &[u8], delimiter: u8, out: &mut Vec<u8>) {
    for &byte in value {
        match byte {
            0x08..=0x0d => out.extend_from_slice(&[b'\\', b"btnvfr"[usize::from(byte - 0x08)]]),
            _ if byte == b'\\' || byte == delimiter => out.extend_from_slice(&[b'\\', byte]),
            _ => out.push(byte),
        }
    }
}
