//! The write-ahead log: checksummed records in one file, appended by one thread and synced by another.
//!
//! A crash can leave anything in the part of the file that was not synced, with whole frames after
//! broken ones. So each frame says how much of the file was durable when it was written. A broken
//! frame that a later one vouches for is damage, and refuses the start; any other is a torn end.

mod frame;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use frame::{Header, MAGIC_BYTES, PREAMBLE};
use millrace_scalar::{SqlError, SqlResult, SqlState};

use crate::disk::{Disk, DiskFile, io_error};

/// Numbered, so that a checkpoint can start the next file and delete this one.
const FILE_NAME: &str = "00000001.log";
/// Smaller parts of a record are gathered into one write.
const GATHER_BYTES: usize = 1 << 16;
const SEARCH_BYTES: u64 = 1 << 20;

/// The end of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogPosition(u64);

/// The end of the log that appends.
pub struct Log {
    shared: Arc<LogFile>,
    /// Whether a failed append may have left bytes past the end.
    ragged: bool,
    /// Whether the last frame holds a record, which no frame vouches for yet.
    unsealed: bool,
}

/// The end of the log that makes records durable, while more are appended.
pub struct LogSync(Arc<LogFile>);

struct LogFile {
    file: Arc<dyn DiskFile>,
    path: PathBuf,
    written: AtomicU64,
    durable: AtomicU64,
}

impl Log {
    /// Opens or creates the log, and gives each of its records to `replay` in order.
    pub fn open(disk: &dyn Disk, mut replay: impl FnMut(&[u8]) -> SqlResult<()>) -> SqlResult<(Self, LogSync)> {
        let path = disk.path(FILE_NAME);
        let file = disk.open(FILE_NAME).map_err(|error| io_error("open", &path, &error))?;
        let mut log = LogFile { file, path, written: AtomicU64::new(0), durable: AtomicU64::new(0) };
        let size = log.check_preamble()?;
        let (mut end, mut record) = (PREAMBLE.len() as u64, Vec::new());
        while log.read_frame(end, size, &mut record)? {
            if !record.is_empty() {
                replay(&record).map_err(|error| log.damaged(end).detail(format!("Its record is wrong: {error}.")))?;
            }
            end += (Header::BYTES + record.len()) as u64;
        }
        if end < size {
            if log.is_vouched_for(end, size)? {
                return Err(log.damaged(end).detail("A record that was durable does not match its checksum."));
            }
            tracing::warn!(path = %log.path.display(), bytes = size - end, "dropping the torn end of the log");
            log.file.truncate(end).map_err(log.failed("truncate"))?;
        }
        // What a killed process wrote may be only in the page cache, and is about to become visible.
        log.file.sync().and_then(|()| disk.sync()).map_err(log.failed("sync"))?;
        (log.written, log.durable) = (AtomicU64::new(end), AtomicU64::new(end));
        let shared = Arc::new(log);
        Ok((Self { shared: shared.clone(), ragged: false, unsealed: end > PREAMBLE.len() as u64 }, LogSync(shared)))
    }

    /// Writes one record, made of `parts`, without waiting for the disk. After a failure, such as a
    /// full disk, the log is as it was before.
    pub fn append(&mut self, parts: &[&[u8]]) -> SqlResult<LogPosition> {
        let log = &*self.shared;
        let start = log.written.load(Ordering::Relaxed);
        if self.ragged {
            log.file.truncate(start).map_err(log.failed("truncate"))?;
            self.ragged = false;
        }
        match log.write_frame(start, parts) {
            Ok(end) => {
                log.written.store(end, Ordering::Release);
                self.unsealed = end - start > Header::BYTES as u64;
                Ok(LogPosition(end))
            }
            Err(error) => {
                self.ragged = log.file.truncate(start).is_err();
                Err(io_error("write to", &log.path, &error))
            }
        }
    }

    /// Vouches for the last records with an empty frame, if all are durable. From then on, damage to
    /// them is not taken for a torn end. The frame itself need not be synced.
    pub fn seal(&mut self) -> SqlResult<()> {
        let log = &*self.shared;
        if self.unsealed && log.durable.load(Ordering::Acquire) == log.written.load(Ordering::Relaxed) {
            self.append(&[])?;
        }
        Ok(())
    }

    pub fn is_sealed(&self) -> bool {
        !self.unsealed
    }
}

impl LogSync {
    /// Returns once the log is durable up to `position`. One fsync covers everything written so far.
    ///
    /// After a failure nobody knows what the file holds, and trying again may falsely succeed.
    pub fn sync(&mut self, position: LogPosition) -> SqlResult<()> {
        let log = &*self.0;
        if log.durable.load(Ordering::Relaxed) < position.0 {
            let written = log.written.load(Ordering::Acquire);
            log.file.sync().map_err(log.failed("sync"))?;
            log.durable.store(written, Ordering::Release);
        }
        Ok(())
    }
}

impl LogFile {
    /// Checks the format, or starts a new file. Gives the file's size.
    fn check_preamble(&self) -> SqlResult<u64> {
        let size = self.file.size().map_err(self.failed("read"))?;
        let mut found = [0; PREAMBLE.len()];
        if size <= PREAMBLE.len() as u64 {
            // The file holds no record, and its creation may have been cut short.
            self.file.write_at(&PREAMBLE, 0).map_err(self.failed("write to"))?;
            return Ok(PREAMBLE.len() as u64);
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
        let message = format!("log file \"{}\" is damaged at byte {offset}", self.path.display());
        SqlError::new(SqlState::DataCorrupted, message).hint("Restore the data directory from a backup.")
    }
}
