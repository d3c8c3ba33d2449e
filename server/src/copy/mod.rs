//! The text, CSV and binary formats of `COPY`.

mod decode;
mod encode;
mod fields;
mod lines;
#[cfg(test)]
mod tests;

use millrace_planner::statement::{CopyFormat, CopyOptions};
use millrace_scalar::{SqlError, SqlState};

pub(crate) use decode::Decoder;
pub(crate) use encode::{Encoder, ValueFormat, put_tuple};

const BINARY_SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
/// A line that ends the data.
const END_MARKER: &[u8] = b"\\.";

#[derive(Clone, Copy)]
struct Quoting {
    quote: u8,
    escape: u8,
}

impl Quoting {
    /// Only CSV has quotes.
    fn of(options: &CopyOptions) -> Option<Self> {
        (options.format == CopyFormat::Csv).then_some(Self { quote: options.quote, escape: options.escape })
    }

    /// Whether, between quotes, `byte` makes `next` stand for itself.
    fn escapes(self, byte: u8, next: Option<u8>) -> bool {
        byte == self.escape && (next == Some(self.quote) || next == Some(self.escape))
    }
}

fn bad_format(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::BadCopyFileFormat, message)
}
