//! The write-ahead log: checksummed records, appended by one thread and synced by another.
//!
//! It is a series of numbered files. A checkpoint starts the next one, and then deletes those before it.

mod file;
mod frame;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use file::{LogFile, START};
use millrace_scalar::SqlResult;

use crate::disk::{Disk, io_error, missing};

pub(crate) const FIRST_FILE: u64 = 1;

pub(crate) fn file_name(number: u64) -> String {
    format!("{number:08}.log")
}

pub(crate) fn file_number(name: &str) -> Option<u64> {
    name.strip_suffix(".log")?.parse().ok().filter(|&number| file_name(number) == name)
}

/// The end of a record.
#[derive(Clone)]
pub struct LogPosition {
    file: Arc<LogFile>,
    end: u64,
}

impl LogPosition {
    /// Returns once the log is durable up to here, while more is appended. A failure is final.
    pub fn sync(&self) -> SqlResult<()> {
        self.file.sync(self.end)
    }
}

/// The records that a log held when it was opened.
pub struct LogRecords(Vec<LogPosition>);

impl LogRecords {
    pub fn visit(self, mut visit: impl FnMut(&[u8]) -> SqlResult<()>) -> SqlResult<()> {
        self.0.iter().try_for_each(|LogPosition { file, end }| file.read_records(*end, &mut visit).map(drop))
    }
}

pub struct Log {
    disk: Arc<dyn Disk>,
    file: Arc<LogFile>,
    number: u64,
    /// Whether a failed append may have left bytes past the end.
    ragged: bool,
    /// Whether the last frame may hold a record, which no frame vouches for yet.
    unsealed: bool,
}

impl Log {
    /// Opens the log from file number `first`, or creates it. All its records are checked and durable by the end.
    pub fn open(disk: Arc<dyn Disk>, first: u64) -> SqlResult<(Self, LogRecords)> {
        let failed = |error| io_error("read", &disk.path(""), &error);
        let numbers: Vec<u64> = disk.list().map_err(failed)?.iter().filter_map(|name| file_number(name)).collect();
        let mut last = numbers.iter().copied().fold(first, u64::max);
        let is_new = numbers.is_empty() && first == FIRST_FILE;
        if let Some(absent) = (first..=last).find(|number| !is_new && !numbers.contains(number)) {
            return Err(missing(&disk.path(&file_name(absent))));
        }
        // Appending may have gone on in the file before one that could not be started.
        while last > first && disk.open(&file_name(last)).and_then(|file| file.size()).map_err(failed)? <= START {
            disk.remove(&file_name(last)).and_then(|()| disk.sync()).map_err(failed)?;
            last -= 1;
        }
        let open = |number| {
            let file = Arc::new(LogFile::open(&*disk, &file_name(number), number == last)?);
            Ok(LogPosition { end: file.end(), file })
        };
        let files = (first..=last).map(open).collect::<SqlResult<Vec<_>>>()?;
        let file = files[files.len() - 1].file.clone();
        Ok((Self { unsealed: file.end() > START, disk, file, number: last, ragged: false }, LogRecords(files)))
    }

    /// Writes one record, made of `parts`, without waiting for the disk. After a failure, such as a
    /// full disk, the log is as it was before.
    pub fn append(&mut self, parts: &[&[u8]]) -> SqlResult<LogPosition> {
        self.trim()?;
        if let Err(error) = self.file.append(parts) {
            self.ragged = self.file.trim().is_err();
            return Err(error);
        }
        self.unsealed = parts.iter().any(|part| !part.is_empty());
        Ok(self.end())
    }

    pub fn end(&self) -> LogPosition {
        LogPosition { file: self.file.clone(), end: self.file.end() }
    }

    /// Makes all records durable, and starts the next file. Gives its number.
    pub fn rotate(&mut self) -> SqlResult<u64> {
        self.trim()?;
        // No end is as far as this, so there is an fsync, which also covers the trimming of a failed append.
        self.file.sync(u64::MAX)?;
        self.file = Arc::new(LogFile::open(&*self.disk, &file_name(self.number + 1), true)?);
        (self.number, self.unsealed) = (self.number + 1, false);
        Ok(self.number)
    }

    /// Vouches for the last records with an empty frame, if all are durable. From then on, damage to
    /// them is not taken for a torn end. The frame itself need not be synced.
    pub fn seal(&mut self) -> SqlResult<()> {
        if self.unsealed && self.file.is_durable() {
            self.append(&[])?;
        }
        Ok(())
    }

    pub fn is_sealed(&self) -> bool {
        !self.unsealed
    }

    fn trim(&mut self) -> SqlResult<()> {
        if self.ragged {
            self.file.trim()?;
            self.ragged = false;
        }
        Ok(())
    }
}
