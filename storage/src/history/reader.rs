//! Reads a history from some epoch to its end.

use std::sync::Arc;

use millrace_incremental::Epoch;
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::History;
use super::block::{self, ENTRY_BYTES, HEADER_BYTES, Header};
use crate::RowSet;
use crate::disk::{Disk, io_error};

/// Gives each epoch that has changes, in order. It fails with 72000 if a file expires before it is read.
pub struct HistoryReader {
    /// What is left to read.
    history: History,
    disk: Arc<dyn Disk>,
    /// No rows, of the relation's types.
    shape: RowSet,
    after: Epoch,
    /// Where the next block starts in the first segment.
    offset: u64,
    body: Vec<u8>,
    /// Where the next entry starts in `body`.
    position: usize,
}

impl History {
    /// The changes after an epoch that is not below the floor, as sets like `like`.
    pub fn read(&self, after: Epoch, like: &RowSet, disk: Arc<dyn Disk>) -> HistoryReader {
        let mut history = self.clone();
        history.forget_through(after);
        let shape = like.emptied().with_indexes(&[]);
        HistoryReader { history, disk, shape, after, offset: 0, body: Vec::new(), position: 0 }
    }
}

impl HistoryReader {
    fn unpack(&self, epoch: Epoch, packed: &[u8]) -> RowSet {
        let mut changes = self.shape.clone();
        let later = self.history.additions.iter().filter(|(added, _)| *added > epoch);
        match &later.flat_map(|(_, values)| values).copied().collect::<Vec<u8>>()[..] {
            [] => changes.add_packed(packed),
            suffix => changes.add_packed(&with_suffix(packed, suffix)),
        }
        changes
    }

    /// Moves past a block of the first segment, and loads it if it has something that is wanted.
    fn read_block(&mut self) -> SqlResult<()> {
        let segment = self.history.segments[0];
        let name = self.history.file_name(&segment);
        let path = self.disk.path(&name);
        let failed = |error| io_error("read", &path, &error);
        let damaged = || {
            let message = format!("\"{}\" is damaged at byte {}", path.display(), self.offset);
            SqlError::new(SqlState::DataCorrupted, message)
        };
        let file = self.disk.open(&name).map_err(failed)?;
        match file.size().map_err(failed)? {
            0 => return Err(SqlError::new(SqlState::SnapshotTooOld, "the history expired while it was being read")),
            size if size < segment.bytes => return Err(damaged()),
            _ => {}
        }
        let mut header = [0; HEADER_BYTES];
        file.read_at(&mut header, self.offset).map_err(failed)?;
        let start = self.offset + HEADER_BYTES as u64;
        let header = Header::decode(&header).filter(|header| header.body_bytes <= segment.bytes.saturating_sub(start));
        let header = header.ok_or_else(damaged)?;
        if header.last_epoch > self.after {
            let mut body = vec![0; header.body_bytes as usize];
            file.read_at(&mut body, start).map_err(failed)?;
            if crc32fast::hash(&body) != header.body_checksum {
                return Err(damaged());
            }
            (self.body, self.position) = (body, 0);
        }
        self.offset = start + header.body_bytes;
        if self.offset == segment.bytes {
            self.history.segments.pop_front();
            self.offset = 0;
        }
        Ok(())
    }
}

impl Iterator for HistoryReader {
    type Item = SqlResult<(Epoch, RowSet)>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some((epoch, packed)) = block::first_entry(&self.body[self.position..]) {
                self.position += ENTRY_BYTES + packed.len();
                if epoch > self.after {
                    return Some(Ok((epoch, self.unpack(epoch, packed))));
                }
            } else if self.history.segments.is_empty() {
                let (epoch, packed) = self.history.tail.pop_front()?;
                return Some(Ok((epoch, self.unpack(epoch, &packed))));
            } else if let Err(error) = self.read_block() {
                return Some(Err(error));
            }
        }
    }
}

fn with_suffix(packed: &[u8], suffix: &[u8]) -> Vec<u8> {
    let mut widened = Vec::new();
    RowSet::unpack(packed).for_each(|(row, weight)| RowSet::pack_row(&mut widened, &[row, suffix].concat(), weight));
    widened
}
