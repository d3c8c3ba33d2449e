//! Formats: where records end, and how they become columns.
//!
//! Decoding is a function of a file's first lines and of a run of whole records, so it gives the same rows on any
//! worker and at any later time.

mod csv;
mod dates;
mod encoding;
mod fields;
mod header;
mod json;
mod lines;
mod messages;
mod numbers;
mod parquet;
mod sample;
mod spelling;
#[cfg(test)]
mod tests;
mod timestamps;
#[cfg(test)]
mod untidy_tests;
mod views;

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::buffer::Buffer;
use millrace_scalar::{SqlError, SqlResult, SqlState, SqlType};
use serde::{Deserialize, Serialize};

use self::csv::Dialect;
use self::encoding::Charset;
pub use self::encoding::{by_name as encoding_by_name, utf16_encoding};
use self::fields::Records;
use self::header::CsvOptions;
use self::json::document;
pub(crate) use self::messages::{MessageSyntax, Texts};
pub(crate) use self::parquet::{ParquetFile, ParquetInput};
pub(crate) use self::sample::{Sample, Table};
pub use self::spelling::{Spelling, null_advice};
use crate::options::{Options, invalid, invalid_value};
use crate::schema::Schema;

/// Where a record is in the text of its chunk.
pub(crate) type Span = Range<u32>;

pub(crate) struct Format {
    kind: Kind,
    encoding: Option<&'static encoding_rs::Encoding>,
}

enum Kind {
    Json,
    Csv(CsvOptions),
    Text,
    Parquet,
}

/// What the first lines of one file say about the rest.
#[derive(Serialize, Deserialize)]
pub(crate) struct Layout {
    charset: Charset,
    /// The byte that ends a line.
    terminator: u8,
    /// The bytes of the byte-order mark and the header.
    pub data_start: usize,
    syntax: Syntax,
}

#[derive(Serialize, Deserialize)]
enum Syntax {
    Json,
    JsonDocument,
    Csv(Dialect),
    Text,
}

/// A run of records, decoded.
pub(crate) struct Decoded {
    pub origin: Origin,
    pub lines: usize,
    /// All the source's columns; a `NullArray` where one is generated or not wanted.
    pub columns: Vec<ArrayRef>,
    /// One for each row.
    pub spans: Vec<Span>,
    /// The rows that turned out to be malformed, and the records that gave no row.
    pub faults: Vec<(usize, String)>,
    pub malformed: Vec<(Span, String)>,
}

/// What the spans of records refer to.
pub(crate) enum Origin {
    /// The input in UTF-8, with a NUL in place of each invalid sequence.
    Lines { text: Buffer, terminator: u8 },
    /// A span starts at its row's number.
    Rows,
    /// A span starts at its message's index.
    Messages(std::sync::Arc<crate::kafka::Batch>),
}

impl Format {
    /// The names of the options that the chosen format takes.
    pub fn option_names(&self) -> &'static [&'static str] {
        match self.kind {
            Kind::Csv(_) => &[
                "format",
                "encoding",
                "header",
                "delimiter",
                "null",
                "keep_empty_rows",
                "date_order",
                "decimal_separator",
                "epoch_unit",
            ],
            Kind::Json | Kind::Text => &["format", "encoding", "date_order", "decimal_separator", "epoch_unit"],
            Kind::Parquet => &["format"],
        }
    }

    pub fn is_parquet(&self) -> bool {
        matches!(self.kind, Kind::Parquet)
    }

    pub fn new(options: Options, schema: &Schema) -> SqlResult<Self> {
        let format = Self::named(options)?;
        if matches!(format.kind, Kind::Text) && schema.fields().count() != 1 {
            return Err(invalid("a source in the text format must have exactly one column that is not generated")
                .hint(format!("Declare one column of type {}, which gets each line.", SqlType::Text)));
        }
        Ok(format)
    }

    /// Whatever the columns turn out to be.
    pub fn named(options: Options) -> SqlResult<Self> {
        let name = options.require("format", "json")?;
        let kind = match name.to_ascii_lowercase().as_str() {
            "json" => Kind::Json,
            "csv" => Kind::Csv(CsvOptions::new(options)?),
            "text" => Kind::Text,
            "parquet" => Kind::Parquet,
            "avro" | "protobuf" => {
                return Err(
                    SqlError::unsupported(format!("the {name} format is supported only for Kafka")).hint(FORMATS)
                );
            }
            _ => return Err(invalid_value("format", name).hint(FORMATS)),
        };
        Ok(Self { kind, encoding: options.get("encoding").map(encoding::by_name).transpose()? })
    }

    /// Works out a file's layout from its first bytes, or gives `None` if that takes more of them. More bytes never
    /// change an answer. `is_whole` says that no more will come.
    pub fn layout(&self, head: &[u8], is_whole: bool, schema: &Schema) -> SqlResult<Option<Layout>> {
        let Some(charset) = self.charset(head, is_whole)? else { return Ok(None) };
        let body = &head[charset.mark_len..];
        match &self.kind {
            Kind::Json | Kind::Text => Ok(self.plain_layout(body, is_whole, charset)),
            Kind::Parquet => Ok(None),
            Kind::Csv(options) => options.layout(body, is_whole, charset, schema),
        }
    }

    fn charset(&self, head: &[u8], is_whole: bool) -> SqlResult<Option<Charset>> {
        if let Some(kind) = binary_kind(head) {
            return Err(SqlError::new(SqlState::BadCopyFileFormat, format!("it is {kind}, not text")));
        }
        let is_short = head.len() < 4 && !is_whole && !matches!(head, [0x01..=0x7f, .., b'\n'] | b"\n");
        Ok((!head.is_empty() && !is_short)
            .then(|| Charset::detect(head, self.encoding, matches!(self.kind, Kind::Csv(_)))))
    }

    /// `body` starts after the byte-order mark.
    fn plain_layout(&self, body: &[u8], is_whole: bool, charset: Charset) -> Option<Layout> {
        let units = charset.units(body);
        let (units, is_all) = (&units[..units.len().min(TELLING_UNITS)], is_whole || units.len() >= TELLING_UNITS);
        let layout = |terminator, syntax| Some(Layout { charset, terminator, data_start: charset.mark_len, syntax });
        let is_json = matches!(self.kind, Kind::Json);
        if is_json && document::is_document(units).or(is_all.then_some(false))? {
            return layout(b'\n', Syntax::JsonDocument);
        }
        // One carriage return in the first line may be part of it.
        let first_line = &units[..memchr::memchr(b'\n', units).unwrap_or(units.len())];
        let returns = first_line.windows(2).filter(|pair| pair[0] == b'\r' && pair[1] != b'\r').count();
        let terminator = match (returns, first_line.len() < units.len()) {
            (2.., _) => b'\r',
            (_, true) => b'\n',
            _ if !is_all => return None,
            _ if first_line.trim_ascii_end().contains(&b'\r') || units.len() < TELLING_UNITS => b'\r',
            _ => b'\n',
        };
        layout(terminator, if is_json { Syntax::Json } else { Syntax::Text })
    }
}

const FORMATS: &str = "The formats are json, csv, text and parquet.";

/// This much of a file decides how its lines end, and whether its JSON is a document.
const TELLING_UNITS: usize = 1 << 16;

/// What a file is, if its first bytes show that it is not text.
pub fn binary_kind(head: &[u8]) -> Option<&'static str> {
    const SIGNATURES: [(&[u8], &str); 8] = [
        (b"\x1f\x8b", "compressed with gzip"),
        (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
        (b"\xfd7zXZ", "compressed with xz"),
        (b"BZh91AY", "compressed with bzip2"),
        (b"\x04\x22\x4d\x18", "compressed with LZ4"),
        (b"PK\x03\x04", "a zip archive or a spreadsheet"),
        (b"\xd0\xcf\x11\xe0", "a spreadsheet"),
        (b"PAR1\x15", "a Parquet file"),
    ];
    SIGNATURES.iter().find(|(signature, _)| head.starts_with(signature)).map(|(_, kind)| *kind)
}

impl Layout {
    /// JSON lines in UTF-8.
    pub fn json() -> Self {
        Self { charset: Charset::detect(&[], None, false), terminator: b'\n', data_start: 0, syntax: Syntax::Json }
    }

    /// The length of the whole records in `bytes`, which start with a record.
    pub fn whole_records(&self, bytes: &[u8]) -> usize {
        let units = self.charset.units(bytes);
        let other = if matches!(self.syntax, Syntax::Csv(_)) { self.terminator } else { b'\n' };
        let lines = memchr::memrchr2(self.terminator, other, &units).map_or(0, |last| last + 1);
        let whole = match &self.syntax {
            Syntax::Csv(dialect) => dialect.separators.whole_records(&units[..lines]),
            Syntax::JsonDocument => document::whole_records(&units),
            Syntax::Json | Syntax::Text => lines,
        };
        whole * self.charset.unit_len()
    }

    /// The length of the first line, if it ends.
    pub fn first_line(&self, bytes: &[u8]) -> Option<usize> {
        memchr::memchr(self.terminator, &self.charset.units(bytes)).map(|end| (end + 1) * self.charset.unit_len())
    }

    /// The columns that a CSV header does not name, or all of them if the first JSON records give none a value.
    pub fn lacking_fields<'a>(&self, head: Vec<u8>, schema: &'a Schema) -> Vec<&'a str> {
        let names = schema.fields().map(|(_, column)| column.name.as_str());
        if let Syntax::Csv(dialect) = &self.syntax {
            return names
                .zip(0..)
                .filter(|(_, field)| !dialect.fields.contains(&Some(*field)))
                .map(|it| it.0)
                .collect();
        } else if head.len() <= self.data_start {
            return Vec::new();
        }
        let Decoded { columns, spans, .. } = self.decode(head, true, schema, &vec![true; schema.columns.len()]);
        let has_values = schema.fields().any(|(position, _)| columns[position].null_count() < spans.len());
        names.filter(|_| !has_values && !spans.is_empty()).collect()
    }

    /// The text of some bytes that are not whole records.
    pub fn excerpt(&self, bytes: &[u8]) -> Buffer {
        self.charset.transcode(bytes, self.terminator).into_bytes().into()
    }

    /// What the spans refer to that [`Self::decode`] gives for the same bytes.
    pub fn origin(&self, bytes: Vec<u8>, at_start: bool) -> Origin {
        let bytes = Buffer::from_vec(bytes).slice(if at_start { self.charset.mark_len } else { 0 });
        let is_ready = self.charset.is_utf8() && views::Input::new(&bytes).is_some();
        Origin::Lines { text: if is_ready { bytes } else { self.excerpt(&bytes) }, terminator: self.terminator }
    }

    /// Decodes whole records. `at_start` says that they are the file's first bytes.
    pub fn decode(&self, bytes: Vec<u8>, at_start: bool, schema: &Schema, wanted: &[bool]) -> Decoded {
        let bytes = Buffer::from_vec(bytes).slice(if at_start { self.charset.mark_len } else { 0 });
        let transcoded;
        let input = match self.charset.is_utf8().then(|| views::Input::new(&bytes)).flatten() {
            Some(input) => input,
            None => {
                transcoded = self.excerpt(&bytes);
                views::Input::new(&transcoded).expect("transcoding gives UTF-8")
            }
        };
        if let Some(lines) = self.as_lines(input.buffer()) {
            let syntax = if matches!(self.syntax, Syntax::Text) { Syntax::Text } else { Syntax::Json };
            // Positions are the same in both, and only the text as it was written has the right lines.
            let decoded = Self { syntax, ..Self::json() }.decode_text(
                views::Input::new(&lines).expect("only ASCII changes"),
                false,
                schema,
                wanted,
            );
            let (text, terminator) = (input.buffer().clone(), self.terminator);
            let lines = memchr::memchr_iter(terminator, &text).count();
            return Decoded { origin: Origin::Lines { text, terminator }, lines, ..decoded };
        }
        self.decode_text(input, at_start, schema, wanted)
    }

    fn decode_text(&self, input: views::Input, at_start: bool, schema: &Schema, wanted: &[bool]) -> Decoded {
        let mut records = Records::new(input, self.terminator, schema, wanted);
        match &self.syntax {
            Syntax::Json | Syntax::JsonDocument => json::decode(&mut records),
            Syntax::Csv(dialect) => dialect.decode(&mut records, at_start),
            Syntax::Text => lines::decode(&mut records),
        }
        records.finish()
    }

    /// The same records, each at the same place, if they do not yet each end with a line feed.
    fn as_lines(&self, text: &[u8]) -> Option<Buffer> {
        Some(Buffer::from_vec(match self.syntax {
            Syntax::JsonDocument => document::as_lines(text),
            Syntax::Json | Syntax::Text if self.terminator == b'\r' => {
                text.iter().map(|&byte| if byte == b'\r' { b'\n' } else { byte }).collect()
            }
            _ => return None,
        }))
    }
}
