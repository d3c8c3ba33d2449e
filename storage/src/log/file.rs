//! One file of the log.
//!
//! A crash can leave anything in the part of the file that was not synced, with whole frames after
//! broken ones. So each frame says how much of the file was durable when it was written. A broken
//! frame that a later one vouches for is damage, and refuses the start; any other is a torn end.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use millrace_scalar::{SqlError, SqlResult};
use parking_lot::Mutex;

use super::frame::{Header, MAGIC_BYTES, PREAMBLE};
use crate::disk::{Disk, DiskFile, damaged, io_error};

/// Where the first frame starts.
pub const START: u64 = PREAMBLE.len() as u64;
/// Smaller parts of a record are gathered into one write.
const GATHER_BYTES: usize = 1 << 16;
const SEARCH_BYTES: u64 = 1 << 20;

pub struct LogFile {
    file: Arc<dyn DiskFile>,
    path: PathBuf,
    written: AtomicU64,
    durable: AtomicU64,
    /// After a failed sync nobody knows what the file holds, and trying again may falsely succeed.
    sync_failure: Mutex<Option<SqlError>>,
}

impl LogFile {
    /// Opens or creates a file, checks it and syncs it. Only the log's last file may have a torn end.
    pub fn open(disk: &dyn Disk, name: &str, may_be_torn: bool) -> SqlResult<Self> {
        let path = disk.path(name);
        let file = disk.open(name).map_err(|error| io_error("open", &path, &error))?;
        let log = Self { file, path, written: 0.into(), durable: 0.into(), sync_failure: Mutex::new(None) };
        let size = log.check_preamble()?;
        let end = log.read_records(size, |_| Ok(()))?;
        if end < size {
            if !may_be_torn || log.is_vouched_for(end, size)? {
                return Err(log.damaged(end).detail("A record that was durable does not match its checksum."));
            }
            tracing::warn!(path = %log.path.display(), bytes = size - end, "dropping the torn end of the log");
            log.file.truncate(end).map_err(log.failed("truncate"))?;
        }
        // What a killed process wrote may be only in the page cache, and is about to become visible.
        log.written.store(end, Ordering::Relaxed);
        log.sync(end).and_then(|()| disk.sync().map_err(log.failed("sync the folder of")))?;
        Ok(log)
    }

    pub fn end(&self) -> u64 {
        self.written.load(Ordering::Acquire)
    }

    pub fn is_durable(&self) -> bool {
        self.durable.load(Ordering::Acquire) == self.end()
    }

    /// Visits the records in the first `size` bytes, and says where the whole frames end.
    pub fn read_records(&self, size: u64, mut visit: impl FnMut(&[u8]) -> SqlResult<()>) -> SqlResult<u64> {
        let (mut end, mut record) = (START, Vec::new());
        while self.read_frame(end, size, &mut record)? {
            if !record.is_empty() {
                visit(&record)?;
            }
            end += (Header::BYTES + record.len()) as u64;
        }
        Ok(end)
    }

    /// After a failure, bytes may be left past the end.
    pub fn append(&self, parts: &[&[u8]]) -> SqlResult<()> {
        let end = self.write_frame(self.end(), parts).map_err(self.failed("write to"))?;
        self.written.store(end, Ordering::Release);
        Ok(())
    }

    /// Cuts off what a failed append has left.
    pub fn trim(&self) -> SqlResult<()> {
        self.file.truncate(self.end()).map_err(self.failed("truncate"))
    }

    /// Returns once the first `end` bytes are durable. One fsync covers everything written so far.
    pub fn sync(&self, end: u64) -> SqlResult<()> {
        let mut failure = self.sync_failure.lock();
        if failure.is_none() && self.durable.load(Ordering::Relaxed) < end {
            let written = self.end();
            match self.file.sync() {
                Ok(()) => self.durable.store(written, Ordering::Release),
                Err(error) => *failure = Some(self.failed("sync")(error)),
            }
        }
        failure.clone().map_or(Ok(()), Err)
    }

    /// Checks the format, or starts a new file. Gives the file's size.
    fn check_preamble(&self) -> SqlResult<u64> {
        let size = self.file.size().map_err(self.failed("read"))?;
        let mut found = [0; PREAMBLE.len()];
        if size <= START {
            // The file holds no record, and its creation may have been cut short.
            self.file.write_at(&PREAMBLE, 0).map_err(self.failed("write to"))?;
            return Ok(START);
        }
        self.file.read_at(&mut found, 0).map_err(self.failed("read"))?;
        if found[..MAGIC_BYTES] != PREAMBLE[..MAGIC_BYTES] {
            return Err(self.damaged(0).detail("It does not start as a Millrace log does."));
        }
        if found != PREAMBLE {
            let message = format!("log file \"{}\" has a format that this version cannot read", self.path.display());
            return Err(SqlError::unsupported(message).hint("Run the version of Millrace that wrote it."));
        }
        Ok(size)
    }

    /// Whether a whole frame starts at `offset`. If so, `record` holds its record.
    fn read_frame(&self, offset: u64, size: u64, record: &mut Vec<u8>) -> SqlResult<bool> {
        let mut bytes = [0; Header::BYTES];
        let start = offset + Header::BYTES as u64;
        if start > size {
            return Ok(false);
        }
        self.file.read_at(&mut bytes, offset).map_err(self.failed("read"))?;
        let Some(header) = Header::decode(&bytes, offset).filter(|header| header.record_bytes <= size - start) else {
            return Ok(false);
        };
        record.resize(header.record_bytes as usize, 0);
        self.file.read_at(record, start).map_err(self.failed("read"))?;
        Ok(crc32fast::hash(record) == header.record_checksum)
    }

    /// Whether a header anywhere after the broken frame says that it was durable.
    fn is_vouched_for(&self, broken: u64, size: u64) -> SqlResult<bool> {
        for start in (broken + 1..size).step_by(SEARCH_BYTES as usize) {
            let mut bytes = vec![0; (size - start).min(SEARCH_BYTES + Header::BYTES as u64) as usize];
            self.file.read_at(&mut bytes, start).map_err(self.failed("read"))?;
            let headers = bytes.windows(Header::BYTES).zip(start..).filter_map(|(bytes, at)| Header::decode(bytes, at));
            if headers.map(|header| header.durable).max() > Some(broken) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn write_frame(&self, mut offset: u64, parts: &[&[u8]]) -> io::Result<u64> {
        let mut hasher = crc32fast::Hasher::new();
        parts.iter().for_each(|part| hasher.update(part));
        let header = Header {
            record_bytes: parts.iter().map(|part| part.len() as u64).sum(),
            durable: self.durable.load(Ordering::Acquire),
            record_checksum: hasher.finalize(),
        };
        let mut gathered = header.encode(offset).to_vec();
        let mut write = |bytes: &[u8]| self.file.write_at(bytes, offset).map(|()| offset += bytes.len() as u64);
        for part in parts {
            if part.len() < GATHER_BYTES {
                gathered.extend_from_slice(part);
            } else {
                write(&std::mem::take(&mut gathered))?;
                write(part)?;
            }
        }
        write(&gathered)?;
        Ok(offset)
    }

    fn failed(&self, action: &'static str) -> impl Fn(io::Error) -> SqlError {
        move |error| io_error(action, &self.path, &error)
    }

    fn damaged(&self, offset: u64) -> SqlError {
        damaged(&self.path, offset)
    }
}
