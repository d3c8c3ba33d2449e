//! Rows as JSON lines, as CSV and as plain lines. Times are in UTC.

use std::io::{self, Write};

use arrow::array::{Array, ArrayRef};
use millrace_incremental::Changes;
use millrace_scalar::{Column, Env, SqlResult, SqlType, json, text};

use super::{Appender, Encoder};
use crate::options::{Options, invalid_value};

const BUFFER_BYTES: usize = 256 << 10;

/// Gathers the lines that `format` makes of each row.
struct Lines<F> {
    format: F,
    buffer: Vec<u8>,
    out: Appender,
}

impl<F: FnMut(&[ArrayRef], usize, &mut Vec<u8>) + Send> Encoder for Lines<F> {
    fn write(&mut self, rows: &Changes) -> io::Result<()> {
        for row in 0..rows.len() {
            (self.format)(rows.columns(), row, &mut self.buffer);
            self.buffer.push(b'\n');
            if self.buffer.len() >= BUFFER_BYTES {
                self.out.write_all(&self.buffer)?;
                self.buffer.clear();
            }
        }
        Ok(())
    }

    fn bytes(&self) -> u64 {
        self.out.bytes + self.buffer.len() as u64
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.out.write_all(&self.buffer)
    }
}

pub(super) fn json_encoder(columns: &[Column], out: Appender) -> Box<dyn Encoder> {
    let (object, env, mut line) = (json::RowWriter::new(columns), Env::default(), String::new());
    let format = move |arrays: &[ArrayRef], row, buffer: &mut Vec<u8>| {
        line.clear();
        object.write(arrays, row, &env, &mut line);
        // Only a `json` value can hold a line break, and only where a space means the same.
        buffer.extend(line.bytes().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
    };
    Box::new(Lines { format, buffer: Vec::new(), out })
}

/// A NULL is an empty line, and a line break in a value is written as its escape.
pub(super) fn line_encoder(ty: SqlType, out: Appender) -> Box<dyn Encoder> {
    let (env, mut value) = (Env::default(), Vec::new());
    let format = move |arrays: &[ArrayRef], row, buffer: &mut Vec<u8>| {
        if arrays[0].is_valid(row) {
            text::format(&arrays[0], row, &ty, &env, &mut value);
        }
        for byte in value.drain(..) {
            match byte {
                b'\n' | b'\r' => buffer.extend(byte.escape_ascii()),
                _ => buffer.push(byte),
            }
        }
    };
    Box::new(Lines { format, buffer: Vec::new(), out })
}

#[derive(Clone, Debug)]
pub(crate) struct Csv {
    header: bool,
    delimiter: u8,
    null: String,
}

impl Csv {
    pub const OPTIONS: [&str; 3] = ["header", "delimiter", "null"];

    pub fn new(options: Options) -> SqlResult<Self> {
        let delimiter = match options.get("delimiter").unwrap_or(",") {
            "\\t" => b'\t',
            text if text.len() == 1 && !text.contains(['"', '\n', '\r']) => text.as_bytes()[0],
            text => {
                return Err(invalid_value("delimiter", text).hint("It takes one ASCII character other than a quote."));
            }
        };
        let null = options.get("null").unwrap_or_default();
        if null.contains([char::from(delimiter), '"', '\n', '\r']) {
            return Err(invalid_value("null", null).hint("It cannot hold the delimiter, a quote or a line break."));
        }
        Ok(Self { header: options.flag("header")?.unwrap_or(true), delimiter, null: null.to_owned() })
    }

    pub(super) fn encoder(&self, columns: &[Column], out: Appender) -> Box<dyn Encoder> {
        let mut buffer = Vec::new();
        if self.header {
            for (index, column) in columns.iter().enumerate() {
                buffer.extend((index > 0).then_some(self.delimiter));
                self.field(&mut buffer, |buffer| buffer.extend_from_slice(column.name.as_bytes()));
            }
            buffer.push(b'\n');
        }
        let (csv, env) = (self.clone(), Env::default());
        let types: Vec<SqlType> = columns.iter().map(|column| column.ty.clone()).collect();
        let format =
            move |arrays: &[ArrayRef], row, buffer: &mut Vec<u8>| csv.write_row(arrays, &types, row, &env, buffer);
        Box::new(Lines { format, buffer, out })
    }

    pub fn write_row(&self, arrays: &[ArrayRef], types: &[SqlType], row: usize, env: &Env, buffer: &mut Vec<u8>) {
        for (index, (array, ty)) in arrays.iter().zip(types).enumerate() {
            buffer.extend((index > 0).then_some(self.delimiter));
            if array.is_null(row) {
                buffer.extend_from_slice(self.null.as_bytes());
            } else {
                self.field(buffer, |buffer| text::format(array, row, ty, env, buffer));
            }
        }
    }

    /// Quotes what `write` appends if it would otherwise be read as something else.
    fn field(&self, buffer: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        let start = buffer.len();
        write(buffer);
        let (value, is_special) = (&buffer[start..], |byte: &u8| *byte == self.delimiter || b"\"\n\r".contains(byte));
        if value.is_empty() || value == self.null.as_bytes() || value.iter().any(is_special) {
            let value = buffer.split_off(start);
            buffer.push(b'"');
            buffer.extend(value.into_iter().flat_map(|byte| std::iter::repeat_n(byte, 1 + usize::from(byte == b'"'))));
            buffer.push(b'"');
        }
    }
}
