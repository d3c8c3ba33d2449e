//! Reading the next whole records of one file, and noticing when it is no longer the file that was read before.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow::buffer::Buffer;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::FileSource;
use super::listing::{Identity, Stamp};
use crate::file_access::io_error;
use crate::format::Layout;

/// Large enough to make a task's overhead vanish, and small enough to be decoded from the cache.
pub(super) const CHUNK_BYTES: u64 = 1 << 20;
pub(super) const MAX_RECORD_BYTES: u64 = 16 << 20;
/// A fingerprint covers this much at each end of what has been read.
const FINGERPRINT_BYTES: u64 = 4096;

/// A place between two records, and what is known of the file before it.
#[derive(Clone, Default)]
pub(super) struct Cursor {
    pub bytes: u64,
    pub fingerprint: u64,
    pub identity: Option<Identity>,
    pub layout: Option<Arc<Layout>>,
}

pub(super) struct Fetched {
    pub body: Body,
    pub next: Cursor,
    /// No whole record was left after this.
    pub is_exhausted: bool,
}

pub(super) enum Body {
    Nothing,
    Records(Vec<u8>, Arc<Layout>),
    /// The text with which the record starts.
    Oversized(Buffer),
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
    pub fn layout(&self) -> SqlResult<Option<Arc<Layout>>> {
        let FileSource { format, schema, follow, .. } = self.source;
        let unreadable = |mut error: SqlError| {
            error.message = format!("cannot read file \"{}\": {}", self.name, error.message);
            error
        };
        for size in [4096, CHUNK_BYTES] {
            let is_all = self.stamp.len <= size;
            let head = self.read(0..self.stamp.len.min(size))?;
            let layout = format.layout(&head, is_all && !follow, schema).map_err(unreadable)?;
            if layout.is_some() || is_all {
                return Ok(layout.map(Arc::new));
            }
        }
        let message = format!("its first record does not end within {CHUNK_BYTES} bytes");
        Err(unreadable(SqlError::new(SqlState::ProgramLimitExceeded, message)))
    }

    /// About a chunk of whole records.
    pub fn fetch(&self, cursor: &Cursor) -> SqlResult<Fetched> {
        self.verify(cursor)?;
        let layout = cursor.layout.clone().map_or_else(|| self.layout(), |layout| Ok(Some(layout)))?;
        let (body, end, is_exhausted) = match &layout {
            Some(layout) if cursor.bytes < self.stamp.len => self.next_records(cursor.bytes, layout)?,
            _ => (Body::Nothing, cursor.bytes, true),
        };
        let next =
            Cursor { bytes: end, fingerprint: self.fingerprint(end)?, identity: Some(self.stamp.identity), layout };
        Ok(Fetched { body, next, is_exhausted })
    }

    /// What follows `start`, where it ends, and whether that is all.
    fn next_records(&self, start: u64, layout: &Arc<Layout>) -> SqlResult<(Body, u64, bool)> {
        let header_len = if start == 0 { layout.data_start } else { 0 };
        let records = |mut bytes: Vec<u8>, len: usize, is_exhausted| {
            bytes.truncate(len);
            let body = if len == 0 { Body::Nothing } else { Body::Records(bytes, layout.clone()) };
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

/// `what` completes the sentence, as in "was truncated".
pub(super) fn changed(name: &str, what: &str) -> SqlError {
    SqlError::new(SqlState::ObjectNotInPrerequisiteState, format!("file \"{name}\" {what}"))
        .detail("A source does not copy its rows, so a file that it has read must stay in place and may only grow.")
        .hint("Drop the source and create it again to read the files as they are now.")
}
