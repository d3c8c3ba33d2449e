//! Runs: immutable files of sorted, weighted records in checksummed blocks, in sections that each belong to a collection.

use std::cmp::Ordering;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use millrace_incremental::Weight;
use millrace_incremental::spill::{read_varint, read_weight, write_varint, write_weight};
use millrace_scalar::SqlResult;
use serde::{Deserialize, Serialize};

use super::Collection;
use crate::disk::{Disk, DiskFile, damaged, io_error};

const PREAMBLE: [u8; 16] = *b"millrace run\x01\0\0\0";
const BLOCK_BYTES: usize = 32 << 10;
/// A block's length and checksum.
const HEADER_BYTES: usize = 12;

#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub number: u64,
    pub bytes: u64,
    /// How many of them belong to records with a negative weight that may still cancel another.
    #[serde(default)]
    pub retracted_bytes: u64,
    /// Where in the file each collection is, in one section or several. Those that have been dropped are no longer listed.
    pub sections: Vec<(Collection, Range<u64>)>,
}

impl Run {
    pub fn name(&self) -> String {
        format!("{:08}.run", self.number)
    }

    pub fn live_bytes(&self) -> u64 {
        self.sections.iter().map(|(_, range)| range.end - range.start).sum()
    }
}

pub struct RunWriter {
    run: Run,
    file: Arc<dyn DiskFile>,
    path: PathBuf,
    /// Starts with room for the header.
    block: Vec<u8>,
    section_start: u64,
}

impl RunWriter {
    pub fn create(disk: &dyn Disk, number: u64) -> SqlResult<Self> {
        let run = Run { number, bytes: PREAMBLE.len() as u64, retracted_bytes: 0, sections: Vec::new() };
        let path = disk.path(&run.name());
        let file = disk.open(&run.name()).and_then(|file| file.write_at(&PREAMBLE, 0).map(|()| file));
        let file = file.map_err(|error| io_error("create", &path, &error))?;
        Ok(Self { section_start: run.bytes, run, file, path, block: vec![0; HEADER_BYTES] })
    }

    /// A section's records come in ascending order, each once.
    pub fn push(&mut self, record: &[u8], weight: Weight) -> SqlResult<()> {
        let start = self.block.len();
        write_weight(&mut self.block, weight);
        write_varint(&mut self.block, record.len() as u64);
        self.block.extend_from_slice(record);
        self.run.retracted_bytes += if weight < 0 { (self.block.len() - start) as u64 } else { 0 };
        if self.block.len() >= BLOCK_BYTES { self.flush() } else { Ok(()) }
    }

    /// Gives the records since the last section to `collection`.
    pub fn end_section(&mut self, collection: Collection) -> SqlResult<()> {
        self.flush()?;
        let range = std::mem::replace(&mut self.section_start, self.run.bytes)..self.run.bytes;
        if !range.is_empty() {
            self.run.sections.push((collection, range));
        }
        Ok(())
    }

    /// Syncs the file, or gives `None` if it has no records.
    pub fn finish(self) -> SqlResult<Option<Run>> {
        if self.run.sections.is_empty() {
            return Ok(None);
        }
        self.file.sync().map_err(|error| io_error("sync", &self.path, &error))?;
        Ok(Some(self.run))
    }

    fn flush(&mut self) -> SqlResult<()> {
        let (header, records) = self.block.split_at_mut(HEADER_BYTES);
        if !records.is_empty() {
            header[..8].copy_from_slice(&(records.len() as u64).to_le_bytes());
            header[8..].copy_from_slice(&checksum(self.run.number, self.run.bytes, records));
            self.file
                .write_at(&self.block, self.run.bytes)
                .map_err(|error| io_error("write to", &self.path, &error))?;
            self.run.bytes += self.block.len() as u64;
            self.block.truncate(HEADER_BYTES);
        }
        Ok(())
    }
}

/// Stands on one record of a section at a time.
pub struct SectionReader {
    file: Arc<dyn DiskFile>,
    path: PathBuf,
    number: u64,
    unread: Range<u64>,
    block: Vec<u8>,
    record: Range<usize>,
    pub weight: Weight,
}

impl SectionReader {
    /// Each stands on the first record of its section.
    pub fn open_all(disk: &dyn Disk, run: &Run, sections: Vec<Range<u64>>) -> SqlResult<Vec<Self>> {
        if sections.is_empty() {
            return Ok(Vec::new());
        }
        let path = disk.path(&run.name());
        let file = disk.open(&run.name()).map_err(|error| io_error("open", &path, &error))?;
        let open = |unread| {
            let (file, path, number) = (file.clone(), path.clone(), run.number);
            let mut reader = Self { file, path, number, unread, block: Vec::new(), record: 0..0, weight: 0 };
            let mut preamble = [0; PREAMBLE.len()];
            reader.check(reader.file.read_at(&mut preamble, 0))?;
            if preamble == PREAMBLE && reader.advance()? { Ok(reader) } else { Err(damaged(&reader.path, 0)) }
        };
        sections.into_iter().map(open).collect()
    }

    pub fn record(&self) -> &[u8] {
        &self.block[self.record.clone()]
    }

    /// Whether there was another record.
    pub fn advance(&mut self) -> SqlResult<bool> {
        if self.record.end == self.block.len() {
            if self.unread.is_empty() {
                return Ok(false);
            }
            self.read_block()?;
        }
        let mut position = self.record.end;
        self.weight = read_weight(&self.block, &mut position);
        let length = read_varint(&self.block, &mut position) as usize;
        self.record = position..position + length;
        Ok(true)
    }

    fn read_block(&mut self) -> SqlResult<()> {
        let (offset, mut header) = (self.unread.start, [0; HEADER_BYTES]);
        self.check(self.file.read_at(&mut header, offset))?;
        let [length @ .., _, _, _, _] = header;
        let (start, length) = (offset + HEADER_BYTES as u64, u64::from_le_bytes(length));
        if length > self.unread.end - start {
            return Err(damaged(&self.path, offset));
        }
        self.block.resize(length as usize, 0);
        let read = self.file.read_at(&mut self.block, start);
        self.check(read)?;
        if header[8..] != checksum(self.number, offset, &self.block) {
            return Err(damaged(&self.path, offset));
        }
        (self.unread.start, self.record) = (start + length, 0..0);
        Ok(())
    }

    fn check(&self, read: io::Result<()>) -> SqlResult<()> {
        read.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => damaged(&self.path, self.unread.start).detail("It is cut short."),
            _ => io_error("read", &self.path, &error),
        })
    }
}

/// A heap's greatest reader is the one with the least record.
impl Ord for SectionReader {
    fn cmp(&self, other: &Self) -> Ordering {
        other.record().cmp(self.record())
    }
}

impl PartialOrd for SectionReader {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SectionReader {
    fn eq(&self, other: &Self) -> bool {
        self.record() == other.record()
    }
}

impl Eq for SectionReader {}

/// Covers the block's place, so that a block that has strayed is damage too.
fn checksum(run: u64, offset: u64, records: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    [&run.to_le_bytes(), &offset.to_le_bytes(), records].into_iter().for_each(|part| hasher.update(part));
    hasher.finalize().to_le_bytes()
}
