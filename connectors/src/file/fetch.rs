//! Reading the next whole records of one file, and noticing when it is no longer the file that was read before.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::Buffer;
use millrace_incremental::source::Extent;
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::contents::{Contents, Likeness, Packing};
use super::{FileSource, unreadable};
use crate::format::{Decoded, Layout, ParquetFile, ParquetInput};
use crate::schema::Schema;

/// Large enough to make a task's overhead vanish, and small enough to be decoded from the cache.
pub(super) const CHUNK_BYTES: u64 = 1 << 20;
pub(super) const MAX_RECORD_BYTES: u64 = 16 << 20;
const PARQUET_MAGIC: &[u8] = b"PAR1";

/// A place between two records, and what is known of the file before it.
#[derive(Clone, Default)]
pub(super) struct Cursor {
    /// Counts the contents, once they are decompressed.
    pub bytes: u64,
    /// How much of the file as it is stored is known to lie before this place.
    pub stored: u64,
    /// Whether the file is compressed, and ends here if it is that long.
    pub is_final: bool,
    pub fingerprint: u64,
    pub packing: Option<Packing>,
    pub shape: Option<Shape>,
    /// The rows of a Parquet file before this place. There, `bytes` only says what share of the file that is.
    pub rows: u64,
}

/// What has to be known of a file to decode any part of it.
#[derive(Clone)]
pub(super) enum Shape {
    Lines(Arc<Layout>),
    Parquet(Arc<ParquetFile>),
}

pub(super) struct Fetched {
    pub body: Body,
    pub next: Cursor,
    /// No whole record was left after this.
    pub is_exhausted: bool,
}

pub(super) enum Body {
    Nothing,
    Records(Records),
    /// The text with which the record starts.
    Oversized(Buffer),
}

/// A chunk that has been found but not decoded.
pub(super) enum Records {
    Lines { bytes: Vec<u8>, at_start: bool, layout: Arc<Layout> },
    Rows { file: ParquetInput, rows: Range<u64>, size: usize, checksum: u64, parquet: Arc<ParquetFile> },
}

impl Records {
    pub fn size(&self) -> usize {
        match self {
            Self::Lines { bytes, .. } => bytes.len(),
            Self::Rows { size, .. } => *size,
        }
    }

    /// That of two runs of lines follows from theirs.
    pub fn checksum(&self) -> u64 {
        match self {
            Self::Lines { bytes, .. } => crc32fast::hash(bytes).into(),
            Self::Rows { checksum, .. } => *checksum,
        }
    }

    pub fn decode(self, name: &str, schema: &Schema, built: &[bool]) -> SqlResult<Decoded> {
        match self {
            Self::Lines { bytes, at_start, layout } => Ok(layout.decode(bytes, at_start, schema, built)),
            Self::Rows { file, rows, parquet, .. } => {
                parquet.decode(file, rows, schema, built).map_err(|error| unreadable(name, error))
            }
        }
    }
}

pub(super) struct OpenFile<'a> {
    pub source: &'a FileSource,
    pub contents: Contents<'a>,
}

impl OpenFile<'_> {
    fn unreadable(&self, error: SqlError) -> SqlError {
        unreadable(&self.contents.stored.name, error)
    }

    /// After a read that came short, whether no more is to come, so that the last line needs no end.
    fn is_finished(&self) -> SqlResult<bool> {
        let is_fixed = !self.source.follow || self.contents.stored.is_object();
        match self.contents.is_cut_off() {
            false => Ok(is_fixed || self.contents.is_compressed()),
            true if !is_fixed => Ok(false),
            true => Err(self.unreadable(SqlError::new(SqlState::BadCopyFileFormat, "its compressed data is cut off"))),
        }
    }

    /// `None` while too little of the file has been written.
    pub fn shape(&self) -> SqlResult<Option<Shape>> {
        let FileSource { format, schema, follow, .. } = self.source;
        if format.is_parquet() {
            // A writer adds the footer last.
            let (file, len) = (&self.contents.stored, self.contents.stored.stamp.len);
            let is_unfinished = len < 12 || file.read_up_to(len - 4..len)? != PARQUET_MAGIC;
            if *follow && is_unfinished && PARQUET_MAGIC.starts_with(&file.read_up_to(0..4)?) {
                return Ok(None);
            }
            let parquet = ParquetFile::open(&file.parquet_footer()?, schema).map_err(|error| self.unreadable(error))?;
            return Ok(Some(Shape::Parquet(Arc::new(parquet))));
        }
        for size in [4096, CHUNK_BYTES] {
            let head = self.contents.read_up_to(0..size)?;
            let is_all = (head.len() as u64) < size;
            let layout = format.layout(&head, is_all && self.is_finished()?, schema);
            let layout = layout.map_err(|error| self.unreadable(error))?;
            if layout.is_some() || is_all {
                return Ok(layout.map(|layout| Shape::Lines(Arc::new(layout))));
            }
        }
        let message = format!("its first record does not end within {CHUNK_BYTES} bytes");
        Err(self.unreadable(SqlError::new(SqlState::ProgramLimitExceeded, message)))
    }

    /// About a chunk of whole records. A copy made by rotation may end before the cursor.
    pub fn fetch(&self, cursor: &Cursor, is_rotated: bool) -> SqlResult<Fetched> {
        let (contents, len) = (&self.contents, self.contents.stored.stamp.len);
        let is_read = cursor.is_final && cursor.stored == len;
        if is_read && contents.starts_alike(cursor.bytes, cursor.fingerprint)? || !self.verify(cursor, is_rotated)? {
            contents.release();
            return Ok(Fetched {
                body: Body::Nothing,
                next: Cursor { stored: len, ..cursor.clone() },
                is_exhausted: true,
            });
        }
        let shape = cursor.shape.clone().map_or_else(|| self.shape(), |shape| Ok(Some(shape)))?;
        let mut rows = cursor.rows;
        let (body, end, is_exhausted) = match &shape {
            Some(Shape::Lines(layout)) => self.next_records(cursor.bytes, layout)?,
            Some(Shape::Parquet(parquet)) if rows < parquet.rows() => {
                let (chunk, size) = parquet.chunk_at(rows);
                rows = chunk.end;
                let share = u128::from(len) * u128::from(rows) / u128::from(parquet.rows());
                (Body::Records(self.rows(chunk, size, parquet)?), (share as u64).max(1), rows == parquet.rows())
            }
            _ => (Body::Nothing, cursor.bytes, true),
        };
        let (fingerprint, packing) = (contents.fingerprint(end)?, (end > 0).then(|| contents.packing.clone()));
        let mut next = Cursor { bytes: end, stored: end, is_final: false, fingerprint, packing, shape, rows };
        if !contents.is_compressed() {
            // It may have been truncated and written again meanwhile.
            self.verify(cursor, false)?;
        } else if is_exhausted && !contents.is_cut_off() {
            (next.stored, next.is_final) = (len, true);
            contents.release();
        } else {
            next.stored = 0;
        }
        Ok(Fetched { body, next, is_exhausted })
    }

    /// Checks that this is the file in which the cursor was made, and tells whether it reaches the cursor.
    fn verify(&self, cursor: &Cursor, may_be_shorter: bool) -> SqlResult<bool> {
        if cursor.bytes == 0 {
            return Ok(true);
        }
        match self.contents.compare(cursor.bytes, cursor.fingerprint)? {
            Likeness::Same => Ok(true),
            Likeness::Shorter if may_be_shorter => Ok(false),
            _ => Err(self.contents.mismatch(cursor.bytes)),
        }
    }

    /// The records of a logged extent, if they still stand where they stood.
    pub fn fetch_again(&self, extent: &Extent, shape: &Shape) -> SqlResult<Records> {
        let records = match shape {
            Shape::Lines(layout) => {
                let bytes = self.contents.read(extent.start.bytes..extent.end.bytes)?;
                Records::Lines { bytes, at_start: extent.start.bytes == 0, layout: layout.clone() }
            }
            Shape::Parquet(parquet) if extent.end.lines <= parquet.rows() => {
                self.rows(extent.start.lines..extent.end.lines, 0, parquet)?
            }
            Shape::Parquet(_) => return Err(self.contents.mismatch(extent.end.bytes)),
        };
        if records.checksum() == extent.checksum { Ok(records) } else { Err(self.contents.mismatch(extent.end.bytes)) }
    }

    /// Its checksum covers the file's length and its two ends, of which the footer describes every column chunk.
    fn rows(&self, rows: Range<u64>, size: usize, parquet: &Arc<ParquetFile>) -> SqlResult<Records> {
        let len = self.contents.stored.stamp.len;
        let checksum = self.contents.fingerprint(len)? ^ len;
        let file = self.contents.stored.parquet_input(parquet.bytes_around(rows.start))?;
        Ok(Records::Rows { file, rows, size, checksum, parquet: parquet.clone() })
    }

    /// What follows `start`, where it ends, and whether that is all.
    fn next_records(&self, start: u64, layout: &Arc<Layout>) -> SqlResult<(Body, u64, bool)> {
        let header_len = if start == 0 { layout.data_start } else { 0 };
        let records = |mut bytes: Vec<u8>, len: usize, is_exhausted| {
            bytes.truncate(len);
            let records = Records::Lines { bytes, at_start: start == 0, layout: layout.clone() };
            let body = if len == 0 { Body::Nothing } else { Body::Records(records) };
            Ok((body, start + len as u64, is_exhausted))
        };
        let mut size = CHUNK_BYTES;
        loop {
            let end = start + header_len as u64 + size;
            let bytes = self.contents.read_up_to(start..end)?;
            let is_last = start + (bytes.len() as u64) < end;
            let whole = match bytes.get(header_len..) {
                None => return Err(self.contents.mismatch(end)),
                Some(_) if is_last && self.is_finished()? => bytes.len(),
                Some(body) => header_len + layout.whole_records(body),
            };
            if whole > 0 || is_last {
                return records(bytes, whole, is_last);
            }
            if size < MAX_RECORD_BYTES {
                size *= 4;
            } else if let Some(line) = layout.first_line(&bytes) {
                // Its quote is still open, so on its own this line is malformed.
                return records(bytes, line, false);
            } else {
                return Ok(match self.line_end(end, layout)? {
                    Some(end) => (Body::Oversized(layout.excerpt(&bytes[..1 << 13])), end, false),
                    None => (Body::Nothing, start, true),
                });
            }
        }
    }

    fn line_end(&self, mut start: u64, layout: &Layout) -> SqlResult<Option<u64>> {
        loop {
            let bytes = self.contents.read_up_to(start..start + CHUNK_BYTES)?;
            if let Some(len) = layout.first_line(&bytes) {
                return Ok(Some(start + len as u64));
            }
            start += bytes.len() as u64;
            if (bytes.len() as u64) < CHUNK_BYTES {
                return Ok(self.is_finished()?.then_some(start));
            }
        }
    }
}
