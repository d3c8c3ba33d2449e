//! One scratch file of sorted entries, with its index and its checksums in memory.

use std::io;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::filter::{Filter, Probe};
use super::{Entry, Scratch, ScratchFile, compare, read_varint, read_weight, write_varint, write_weight};
use crate::Weight;

const BLOCK_BYTES: usize = if cfg!(test) { 64 } else { 1536 };
/// A cursor reads twice as many blocks each time, up to this many. A writer writes as many.
const MOST_BLOCKS: usize = 64;

pub(super) struct Run {
    file: Box<dyn ScratchFile>,
    blocks: Vec<Block>,
    /// For each block, the shortest string that is above all entries before it and not above its own.
    separators: Vec<u8>,
    /// The first bytes of each separator. They fit a cache, and decide nearly every step of a search.
    prefixes: Vec<u32>,
    filter: Filter,
    pub keys: usize,
}

struct Block {
    end: u64,
    separator_end: u32,
    checksum: u32,
}

impl Run {
    pub fn bytes(&self) -> u64 {
        self.start_of(self.blocks.len())
    }

    #[inline]
    pub fn may_have(&self, probe: Probe) -> bool {
        self.filter.may_have(probe)
    }

    /// Stands on the first entry that is not below `start`. `buffer` is for its blocks.
    pub fn seek(&self, start: &[u8], buffer: Vec<u8>) -> Cursor<'_> {
        let (mut low, mut high, wanted) = (0, self.blocks.len(), prefix(start));
        while high - low > 1 {
            let middle = low.midpoint(high);
            let order = self.prefixes[middle].cmp(&wanted).then_with(|| self.separator(middle).cmp(start));
            *(if order.is_le() { &mut low } else { &mut high }) = middle;
        }
        let mut cursor = Cursor { run: self, blocks: low..low, buffer, bytes: 0..0, key_len: 0, weight: 0 };
        cursor.buffer.clear();
        cursor.advance();
        while cursor.entry().is_some_and(|entry| compare(entry.bytes, start).is_lt()) {
            cursor.advance();
        }
        cursor
    }

    fn separator(&self, block: usize) -> &[u8] {
        &self.separators[self.blocks[block - 1].separator_end as usize..self.blocks[block].separator_end as usize]
    }

    fn start_of(&self, block: usize) -> u64 {
        block.checked_sub(1).map_or(0, |before| self.blocks[before].end)
    }

    fn read(&self, blocks: Range<usize>, buffer: &mut Vec<u8>) {
        let start = self.start_of(blocks.start);
        let offset = |block: usize| (self.start_of(block) - start) as usize;
        buffer.resize(offset(blocks.end), 0);
        self.file.read_at(buffer, start).unwrap_or_else(|error| lost(&error.to_string()));
        for block in blocks {
            if xxh3_64(&buffer[offset(block)..offset(block + 1)]) as u32 != self.blocks[block].checksum {
                lost("its checksum is wrong");
            }
        }
    }
}

/// Where two of these differ, their strings differ in the same way.
#[inline]
fn prefix(bytes: &[u8]) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)))
}

/// Nothing right can be computed without it, and a restart rebuilds it from what is durable.
pub(crate) fn lost(reason: &str) -> ! {
    tracing::error!(reason, "could not read back a scratch file; stopping the server");
    std::process::exit(1)
}

pub(super) struct Cursor<'a> {
    run: &'a Run,
    /// Those in the buffer.
    blocks: Range<usize>,
    pub buffer: Vec<u8>,
    bytes: Range<usize>,
    key_len: u32,
    /// Zero at the end.
    weight: Weight,
}

impl Cursor<'_> {
    #[inline]
    pub fn entry(&self) -> Option<Entry<'_>> {
        (self.weight != 0).then(|| Entry {
            bytes: &self.buffer[self.bytes.clone()],
            key_len: self.key_len,
            weight: self.weight,
        })
    }

    #[inline]
    pub fn advance(&mut self) {
        let mut position = self.bytes.end;
        if position == self.buffer.len() {
            let count = (2 * self.blocks.len()).clamp(1, MOST_BLOCKS);
            self.blocks = self.blocks.end..self.run.blocks.len().min(self.blocks.end + count);
            if self.blocks.is_empty() {
                self.weight = 0;
                return;
            }
            self.run.read(self.blocks.clone(), &mut self.buffer);
            position = 0;
        }
        let [len, key_len] = [(); 2].map(|()| read_varint(&self.buffer, &mut position));
        self.weight = read_weight(&self.buffer, &mut position);
        (self.bytes, self.key_len) = (position..position + len as usize, key_len as u32);
    }
}

pub(super) struct RunWriter {
    run: Run,
    /// Some whole blocks, and the start of the next.
    unwritten: Vec<u8>,
    block_start: usize,
    /// Where in `unwritten` the last entry is, and how long its key. It outlives a write in `carried`.
    last: Option<(Range<usize>, usize)>,
    carried: Vec<u8>,
    /// Those of the unwritten keys. They enter the filter together, so that their cache misses overlap.
    probes: Vec<Probe>,
}

impl RunWriter {
    pub fn create(scratch: &dyn Scratch, most_keys: usize) -> io::Result<Self> {
        let (blocks, separators, prefixes, unwritten, carried, probes) = Default::default();
        let filter = Filter::for_keys(most_keys);
        let run = Run { file: scratch.create()?, blocks, separators, prefixes, filter, keys: 0 };
        Ok(Self { run, unwritten, block_start: 0, last: None, carried, probes })
    }

    /// Entries come in ascending order, each once and with a weight.
    pub fn push(&mut self, entry: Entry<'_>) -> io::Result<()> {
        let holder = if self.unwritten.is_empty() { &self.carried } else { &self.unwritten };
        let last = self.last.take().map(|(bytes, key_len)| (&holder[bytes], key_len));
        if last.is_none_or(|(bytes, key_len)| bytes[..key_len] != *entry.key()) {
            self.probes.push(Probe::of(entry.key()));
            self.run.keys += 1;
        }
        if let Some((last, _)) = last.filter(|_| self.block_start == self.unwritten.len()) {
            let shared = last.iter().zip(entry.bytes).take_while(|(left, right)| left == right).count();
            self.run.separators.extend_from_slice(&entry.bytes[..=shared]);
        }
        write_varint(&mut self.unwritten, entry.bytes.len() as u64);
        write_varint(&mut self.unwritten, entry.key_len.into());
        write_weight(&mut self.unwritten, entry.weight);
        let start = self.unwritten.len();
        self.unwritten.extend_from_slice(entry.bytes);
        self.last = Some((start..self.unwritten.len(), entry.key_len as usize));
        if self.unwritten.len() - self.block_start >= BLOCK_BYTES {
            self.end_block();
            if self.unwritten.len() >= MOST_BLOCKS * BLOCK_BYTES {
                self.write()?;
                std::mem::swap(&mut self.unwritten, &mut self.carried);
                self.unwritten.clear();
                self.block_start = 0;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Run> {
        if self.block_start < self.unwritten.len() {
            self.end_block();
        }
        self.write()?;
        self.run.blocks.shrink_to_fit();
        self.run.separators.shrink_to_fit();
        self.run.prefixes.shrink_to_fit();
        Ok(self.run)
    }

    fn write(&mut self) -> io::Result<()> {
        self.probes.drain(..).for_each(|probe| self.run.filter.insert(probe));
        self.run.file.append(&self.unwritten)
    }

    fn end_block(&mut self) {
        let block = &self.unwritten[std::mem::replace(&mut self.block_start, self.unwritten.len())..];
        let separator_start = self.run.blocks.last().map_or(0, |before| before.separator_end as usize);
        self.run.prefixes.push(prefix(&self.run.separators[separator_start..]));
        self.run.blocks.push(Block {
            end: self.run.bytes() + block.len() as u64,
            separator_end: u32::try_from(self.run.separators.len()).expect("an index fits in memory"),
            checksum: xxh3_64(block) as u32,
        });
    }
}
