//! The bytes that a Parquet reader is given.

use std::fs::File;
use std::io::Read;

use bytes::{Buf, Bytes};
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

pub(crate) enum ParquetInput {
    File(File),
    /// All that will be asked for, of a file that is elsewhere.
    Part {
        start: u64,
        bytes: Bytes,
        file_len: u64,
    },
}

/// What follows `from` in bytes that begin at `start`, if that is at least `len`.
fn rest(start: u64, bytes: &Bytes, from: u64, len: usize) -> Result<Bytes> {
    let skipped = from.checked_sub(start).filter(|skipped| skipped.saturating_add(len as u64) <= bytes.len() as u64);
    let skipped = skipped.ok_or_else(|| ParquetError::EOF("an offset is out of range".to_owned()))?;
    Ok(bytes.slice(skipped as usize..))
}

impl Length for ParquetInput {
    fn len(&self) -> u64 {
        match self {
            Self::File(file) => file.len(),
            Self::Part { file_len, .. } => *file_len,
        }
    }
}

impl ChunkReader for ParquetInput {
    type T = Box<dyn Read>;

    fn get_read(&self, from: u64) -> Result<Self::T> {
        Ok(match self {
            Self::File(file) => Box::new(file.get_read(from)?),
            Self::Part { start, bytes, .. } => Box::new(rest(*start, bytes, from, 0)?.reader()),
        })
    }

    fn get_bytes(&self, from: u64, len: usize) -> Result<Bytes> {
        match self {
            Self::File(file) => file.get_bytes(from, len),
            Self::Part { start, bytes, .. } => Ok(rest(*start, bytes, from, len)?.slice(..len)),
        }
    }
}
