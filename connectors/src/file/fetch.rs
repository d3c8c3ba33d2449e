//! Reading the next whole records of one file, and noticing when it is no longer the file that was read before.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow::buffer::Buffer;
use millrace_incremental::source::Extent;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::FileSource;
use super::listing::{Identity, Stamp};
use crate::file_access::io_error;
use crate::format::{Decoded, Layout, ParquetFile};
use crate::schema::Schema;

/// Large enough to make a task's overhead vanish, and small enough to be decoded from the cache.
pub(super) const CHUNK_BYTES: u64 = 1 << 20;
pub(super) const MAX_RECORD_BYTES: u64 = 16 << 20;
/// A fingerprint covers this much at each end of what has been read.
const FINGERPRINT_BYTES: u64 = 4096;
const PARQUET_MAGIC: &[u8] = b"PAR1";

/// A place between two records, and what is known of the file before it.
#[derive(Clone, Default)]
pub(super) struct Cursor {
    pub bytes: u64,
    pub fingerprint: u64,
    pub identity: Option<Identity>,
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
    Rows { file: File, rows: Range<u64>, size: usize, checksum: u64, parquet: Arc<ParquetFile> },
}

impl Records {
    pub fn size(&self) -> usize {
        match self {
            Self::Lines { bytes, .. } => bytes.len(),
            Self::Rows { size, .. } => *size,
        }
    }

    pub fn checksum(&self) -> u64 {
        match self {
            Self::Lines { bytes, .. } => xxh3_64(bytes),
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
    source: &'a FileSource,
    name: &'a str,
    file: File,
    stamp: Stamp,
}

impl<'a> OpenFile<'a> {
    /// A file is opened for each chunk, so a folder of any size holds no descriptors and no link can be switched
    /// to lead outside the roots.
    pub fn new(source: &'a FileSource, name: &'a str) -> SqlResult<Self> {
        let path = source.location.access.resolve(Path::new(name))?;
        let failed = |error| io_error(Path::new(name), &error);
        // Opening a pipe would block the worker.
        if !path.is_file() {
            return Err(changed(name, "is no longer a regular file"));
        }
        let file = File::open(path).map_err(failed)?;
        let stamp = Stamp::from(&file.metadata().map_err(failed)?);
        Ok(Self { source, name, file, stamp })
    }

    /// Ignores what lies past the first `len` bytes.
    pub fn limit(&mut self, len: u64) {
        self.stamp.len = self.stamp.len.min(len);
    }

    pub fn read(&self, range: Range<u64>) -> SqlResult<Vec<u8>> {
        let len = range.end - range.start;
        let mut bytes = Vec::with_capacity(len as usize);
        // Unlike `read_exact_at`, this does not have to clear the buffer first.
        let read = (&self.file)
            .seek(SeekFrom::Start(range.start))
            .and_then(|_| (&self.file).take(len).read_to_end(&mut bytes));
        match read {
            Ok(read) if read as u64 == len => Ok(bytes),
            Ok(_) => Err(changed(self.name, "was truncated")),
            Err(error) => Err(io_error(Path::new(self.name), &error)),
        }
    }

    fn fingerprint(&self, end: u64) -> SqlResult<u64> {
        let head = xxh3_64(&self.read(0..end.min(FINGERPRINT_BYTES))?);
        Ok(xxh3_64_with_seed(&self.read(end.saturating_sub(FINGERPRINT_BYTES)..end)?, head))
    }

    /// Checks that this is the file in which the cursor was made, as far as its two ends can tell.
    pub fn verify(&self, cursor: &Cursor) -> SqlResult<()> {
        if cursor.bytes == 0 {
            Ok(())
        } else if cursor.identity.is_some_and(|identity| identity != self.stamp.identity) {
            Err(changed(self.name, "was replaced"))
        } else if self.fingerprint(cursor.bytes)? != cursor.fingerprint {
            Err(changed(self.name, "was rewritten"))
        } else {
            Ok(())
        }
    }

    /// `None` while too little of the file has been written.
    pub fn shape(&self) -> SqlResult<Option<Shape>> {
        let FileSource { format, schema, follow, .. } = self.source;
        let unreadable = |error| unreadable(self.name, error);
        if format.is_parquet() {
            // A writer adds the footer last.
            let (head, tail) = (0..self.stamp.len.min(4), self.stamp.len.saturating_sub(4)..self.stamp.len);
            let is_unfinished = self.stamp.len < 12 || self.read(tail)? != PARQUET_MAGIC;
            if *follow && is_unfinished && PARQUET_MAGIC.starts_with(&self.read(head)?) {
                return Ok(None);
            }
            return Ok(Some(Shape::Parquet(Arc::new(ParquetFile::open(&self.file, schema).map_err(unreadable)?))));
        }
        for size in [4096, CHUNK_BYTES] {
            let is_all = self.stamp.len <= size;
            let head = self.read(0..self.stamp.len.min(size))?;
            let layout = format.layout(&head, is_all && !follow, schema).map_err(unreadable)?;
            if layout.is_some() || is_all {
                return Ok(layout.map(|layout| Shape::Lines(Arc::new(layout))));
            }
        }
        let message = format!("its first record does not end within {CHUNK_BYTES} bytes");
        Err(unreadable(SqlError::new(SqlState::ProgramLimitExceeded, message)))
    }

    /// About a chunk of whole records.
    pub fn fetch(&self, cursor: &Cursor) -> SqlResult<Fetched> {
        self.verify(cursor)?;
        let shape = cursor.shape.clone().map_or_else(|| self.shape(), |shape| Ok(Some(shape)))?;
        let mut rows = cursor.rows;
        let (body, end, is_exhausted) = match &shape {
            Some(Shape::Lines(layout)) if cursor.bytes < self.stamp.len => self.next_records(cursor.bytes, layout)?,
            Some(Shape::Parquet(parquet)) if rows < parquet.rows() => {
                let (chunk, size) = parquet.chunk_at(rows);
                rows = chunk.end;
                let share = u128::from(self.stamp.len) * u128::from(rows) / u128::from(parquet.rows());
                (Body::Records(self.rows(chunk, size, parquet)?), (share as u64).max(1), rows == parquet.rows())
            }
            _ => (Body::Nothing, cursor.bytes, true),
        };
        let (fingerprint, identity) = (self.fingerprint(end)?, Some(self.stamp.identity));
        Ok(Fetched { body, next: Cursor { bytes: end, fingerprint, identity, shape, rows }, is_exhausted })
    }

    /// What now stands where a logged extent's records stood.
    pub fn fetch_again(&self, extent: &Extent, shape: &Shape) -> SqlResult<Records> {
        match shape {
            Shape::Lines(layout) => {
                let bytes = self.read(extent.start.bytes..extent.end.bytes)?;
                Ok(Records::Lines { bytes, at_start: extent.start.bytes == 0, layout: layout.clone() })
            }
            Shape::Parquet(parquet) => self.rows(extent.start.lines..extent.end.lines, 0, parquet),
        }
    }

    /// Its checksum covers the file's length and its two ends, of which the footer describes every column chunk.
    fn rows(&self, rows: Range<u64>, size: usize, parquet: &Arc<ParquetFile>) -> SqlResult<Records> {
        let checksum = self.fingerprint(self.stamp.len)? ^ self.stamp.len;
        let file = self.file.try_clone().map_err(|error| io_error(Path::new(self.name), &error))?;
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
            let end = self.stamp.len.min(start + header_len as u64 + size);
            let (bytes, is_last) = (self.read(start..end)?, end == self.stamp.len);
            let whole = if is_last && !self.source.follow {
                bytes.len()
            } else {
                header_len + layout.whole_records(&bytes[header_len..])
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

    fn line_end(&self, from: u64, layout: &Layout) -> SqlResult<Option<u64>> {
        for start in (from..self.stamp.len).step_by(CHUNK_BYTES as usize) {
            if let Some(len) = layout.first_line(&self.read(start..self.stamp.len.min(start + CHUNK_BYTES))?) {
                return Ok(Some(start + len as u64));
            }
        }
        Ok((!self.source.follow).then_some(self.stamp.len))
    }
}

fn unreadable(name: &str, mut error: SqlError) -> SqlError {
    error.message = format!("cannot read file \"{name}\": {}", error.message);
    error
}

/// `what` completes the sentence, as in "was truncated".
pub(super) fn changed(name: &str, what: &str) -> SqlError {
    SqlError::new(SqlState::ObjectNotInPrerequisiteState, format!("file \"{name}\" {what}"))
        .detail("A source does not copy its rows, so a file that it has read must stay in place and may only grow.")
        .hint("Drop the source and create it again to read the files as they are now.")
}
