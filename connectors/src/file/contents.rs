//! The bytes of one file, wherever it is stored and however it is compressed.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use millrace_scalar::{SqlError, SqlResult};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::inflate::{Codec, Inflater};
use super::listing::{Identity, Stamp};
use super::objects::Objects;
use super::{Location, changed};
use crate::file_access::io_error;
use crate::format::{ParquetFile, ParquetInput};

/// A fingerprint covers this much at each end of what has been read.
pub(super) const FINGERPRINT_BYTES: u64 = 4096;

/// A file as it is stored.
pub(super) struct Stored<'a> {
    pub name: String,
    pub stamp: Stamp,
    medium: Medium<'a>,
}

enum Medium<'a> {
    Disk(File),
    Bucket(&'a Objects),
}

impl<'a> Stored<'a> {
    /// A file is opened for each chunk, so a folder of any size holds no descriptors and no link can be switched
    /// to lead outside the roots. If it has been `listed`, it must still be that file, and counts as no longer.
    pub fn open(location: &'a Location, name: &str, listed: Option<Stamp>) -> SqlResult<Self> {
        let (medium, mut stamp) = match location {
            Location::Bucket(objects) => (Medium::Bucket(objects), listed.map_or_else(|| objects.stamp(name), Ok)?),
            Location::Disk(files) => {
                let path = files.access.resolve(Path::new(name))?;
                let failed = |error| io_error(Path::new(name), &error);
                // Opening a pipe would block the worker.
                if !path.is_file() {
                    return Err(changed(name, "is no longer a regular file"));
                }
                let file = File::open(path).map_err(failed)?;
                let stamp = Stamp::from(&file.metadata().map_err(failed)?);
                (Medium::Disk(file), stamp)
            }
        };
        if listed.is_some_and(|listed| listed.identity != stamp.identity) {
            return Err(changed(name, "was replaced"));
        }
        stamp.len = listed.map_or(stamp.len, |listed| listed.len.min(stamp.len));
        Ok(Self { name: name.to_owned(), stamp, medium })
    }

    pub fn is_object(&self) -> bool {
        matches!(self.medium, Medium::Bucket(_))
    }

    /// Gives less than the range at the end of the file.
    pub fn read_up_to(&self, range: Range<u64>) -> SqlResult<Vec<u8>> {
        let len = range.end.min(self.stamp.len).saturating_sub(range.start);
        match &self.medium {
            _ if len == 0 => Ok(Vec::new()),
            Medium::Bucket(objects) => Ok(objects.read(&self.name, self.stamp, range.start..range.start + len)?.into()),
            Medium::Disk(file) => {
                read_at(file, range.start, len).map_err(|error| io_error(Path::new(&self.name), &error))
            }
        }
    }

    /// For a Parquet reader that needs only this range. An object's is fetched now, so that no worker waits for it.
    pub fn parquet_input(&self, range: Range<u64>) -> SqlResult<ParquetInput> {
        let Range { start, end } = range.start.min(self.stamp.len)..range.end.min(self.stamp.len);
        match &self.medium {
            Medium::Disk(file) => {
                file.try_clone().map(ParquetInput::File).map_err(|error| io_error(Path::new(&self.name), &error))
            }
            Medium::Bucket(objects) => {
                let bytes = objects.read(&self.name, self.stamp, start..end.max(start))?;
                Ok(ParquetInput::Part { start, bytes, file_len: self.stamp.len })
            }
        }
    }

    pub fn parquet_footer(&self) -> SqlResult<ParquetInput> {
        let len = self.stamp.len;
        let footer_len = ParquetFile::footer_len(&self.read_up_to(len.saturating_sub(8)..len)?);
        self.parquet_input(len.saturating_sub(footer_len)..len)
    }
}

/// How a file is compressed, with all that has been done to decompress it.
#[derive(Clone)]
pub(super) struct Packing {
    identity: Identity,
    inflater: Option<Arc<Mutex<Inflater>>>,
}

/// A restart replays each epoch by itself. Each leaves its decompressors here for the next, which would otherwise
/// start from the beginning of the file.
static PARKED: Mutex<VecDeque<Packing>> = Mutex::new(VecDeque::new());
const MAX_PARKED: usize = 16;

impl Packing {
    pub fn park(self) {
        if self.inflater.is_some() {
            let mut parked = PARKED.lock();
            parked.truncate(MAX_PARKED - 1);
            parked.push_front(self);
        }
    }

    pub fn unpark(identity: Identity) -> Option<Self> {
        let mut parked = PARKED.lock();
        parked.iter().position(|packing| packing.identity == identity).and_then(|position| parked.remove(position))
    }
}

pub(super) struct Contents<'a> {
    pub stored: Stored<'a>,
    pub packing: Packing,
}

/// How a file's contents compare with what has been read before.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Likeness {
    Same,
    /// It starts the same, but ends too soon.
    Shorter,
    Different,
}

impl<'a> Contents<'a> {
    /// `packing` is from an earlier opening that read something.
    pub fn new(stored: Stored<'a>, packing: Option<&Packing>) -> SqlResult<Self> {
        let identity = stored.stamp.identity;
        let packing = match packing.filter(|packing| packing.identity == identity) {
            Some(packing) => packing.clone(),
            None => {
                let codec = Codec::detect(&stored.read_up_to(0..4)?);
                Packing { identity, inflater: codec.map(|codec| Arc::new(Mutex::new(Inflater::new(codec)))) }
            }
        };
        Ok(Self { stored, packing })
    }

    pub fn open(location: &'a Location, name: &str) -> SqlResult<Self> {
        Self::new(Stored::open(location, name, None)?, None)
    }

    pub fn is_compressed(&self) -> bool {
        self.packing.inflater.is_some()
    }

    /// After a read that came short, whether the file is compressed and stops in the middle of a member.
    pub fn is_cut_off(&self) -> bool {
        self.packing.inflater.as_ref().is_some_and(|inflater| !inflater.lock().is_complete())
    }

    /// Frees the memory that would speed up reading on.
    pub fn release(&self) {
        self.packing.inflater.iter().for_each(|inflater| inflater.lock().restart());
    }

    /// Gives less than the range at the end of the file.
    pub fn read_up_to(&self, range: Range<u64>) -> SqlResult<Vec<u8>> {
        match &self.packing.inflater {
            Some(inflater) => inflater.lock().read(&self.stored, range),
            None => self.stored.read_up_to(range),
        }
    }

    pub fn read(&self, range: Range<u64>) -> SqlResult<Vec<u8>> {
        let bytes = self.read_up_to(range.clone())?;
        let is_whole = bytes.len() as u64 == range.end - range.start;
        if is_whole { Ok(bytes) } else { Err(changed(&self.stored.name, "was truncated")) }
    }

    /// Of the first `end` bytes: the high half tells their start, and the low half their end. An object never
    /// changes, so its version stands for all of it.
    pub fn fingerprint(&self, end: u64) -> SqlResult<u64> {
        if self.stored.is_object() {
            return Ok(self.stored.stamp.identity.number);
        }
        let head = xxh3_64(&self.read(0..end.min(FINGERPRINT_BYTES))?);
        Ok(head << 32 | xxh3_64(&self.read(end.saturating_sub(FINGERPRINT_BYTES)..end)?) >> 32)
    }

    /// Whether the file starts as the one with this fingerprint did, which is cheap even if it is compressed.
    pub fn starts_alike(&self, end: u64, fingerprint: u64) -> SqlResult<bool> {
        Ok(match self.stored.is_object() {
            true => self.fingerprint(end)? == fingerprint,
            false => xxh3_64(&self.read_up_to(0..end.min(FINGERPRINT_BYTES))?) << 32 == fingerprint >> 32 << 32,
        })
    }

    pub fn compare(&self, end: u64, fingerprint: u64) -> SqlResult<Likeness> {
        if !self.starts_alike(end, fingerprint)? {
            return Ok(Likeness::Different);
        } else if self.stored.is_object() {
            return Ok(Likeness::Same);
        }
        let tail = self.read_up_to(end.saturating_sub(FINGERPRINT_BYTES)..end)?;
        Ok(match xxh3_64(&tail) >> 32 == fingerprint << 32 >> 32 {
            true => Likeness::Same,
            false if (tail.len() as u64) < end.min(FINGERPRINT_BYTES) => Likeness::Shorter,
            false => Likeness::Different,
        })
    }

    /// The error for a file that is not the same.
    pub fn mismatch(&self, end: u64) -> SqlError {
        let what = match self.stored.is_object() {
            true => "was replaced",
            false if !self.is_compressed() && self.stored.stamp.len < end => "was truncated",
            false => "was rewritten",
        };
        changed(&self.stored.name, what)
    }
}

/// Up to `len` bytes. Unlike `read_exact_at`, this does not have to clear the buffer first.
pub(super) fn read_at(mut file: &File, start: u64, len: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len as usize);
    file.seek(SeekFrom::Start(start))?;
    file.take(len).read_to_end(&mut bytes)?;
    Ok(bytes)
}
