//! The text, CSV and binary formats of `COPY`.

mod decode;
mod encode;
mod fields;
mod header;
mod lines;
#[cfg(test)]
mod tests;
mod transcode;

use std::borrow::Cow;

use millrace_planner::statement::{CopyFormat, CopyOptions};
use millrace_scalar::{SqlError, SqlState};

pub(crate) use decode::Decoder;
pub(crate) use encode::{Encoder, ValueFormat, put_tuple};

const BINARY_SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
/// Those that a file is tried with, in order of preference.
const DELIMITERS: [u8; 4] = *b",;\t|";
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

/// A line as spreadsheets write it. One with a NUL or some multi-byte UTF-8 in it is damaged, not in another encoding.
fn legacy_text(line: &[u8]) -> Option<Cow<'_, str>> {
    let is_legacy = !line.contains(&0) && line.utf8_chunks().all(|chunk| chunk.valid().is_ascii());
    is_legacy.then(|| encoding_rs::WINDOWS_1252.decode_without_bom_handling(line).0)
}

fn bad_format(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::BadCopyFileFormat, message)
}
