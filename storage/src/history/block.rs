//! How a history file is laid out: blocks, each a header and then entries. An entry is an epoch, a
//! length, and that epoch's packed changes. All numbers are little-endian.

use std::io;
use std::sync::Arc;

use millrace_incremental::Epoch;

use crate::RowSet;
use crate::disk::DiskFile;

/// Names the format and, in its last byte, the version.
const MAGIC: [u8; 8] = *b"millhis\x01";
pub const HEADER_BYTES: usize = 32;
/// What an entry takes besides its changes.
pub const ENTRY_BYTES: usize = 16;
const PIECE_BYTES: usize = 1 << 20;

/// After the magic: these fields, then a checksum of all before it.
pub struct Header {
    pub last_epoch: Epoch,
    pub body_bytes: u64,
    pub body_checksum: u32,
}

impl Header {
    fn encode(&self) -> Vec<u8> {
        let numbers = [self.last_epoch, self.body_bytes].map(u64::to_le_bytes);
        let fields = [&MAGIC[..], numbers.as_flattened(), &self.body_checksum.to_le_bytes()].concat();
        [&fields[..], &crc32fast::hash(&fields).to_le_bytes()].concat()
    }

    pub fn decode(bytes: &[u8; HEADER_BYTES]) -> Option<Self> {
        let (fields, checksum) = bytes.split_last_chunk()?;
        let (last_epoch, rest) = fields.strip_prefix(&MAGIC)?.split_first_chunk()?;
        let (body_bytes, body_checksum) = rest.split_first_chunk()?;
        (crc32fast::hash(fields) == u32::from_le_bytes(*checksum)).then_some(Self {
            last_epoch: u64::from_le_bytes(*last_epoch),
            body_bytes: u64::from_le_bytes(*body_bytes),
            body_checksum: u32::from_le_bytes(*body_checksum.first_chunk()?),
        })
    }
}

pub fn encode<'a>(
    entries: impl IntoIterator<Item = &'a (Epoch, Arc<Vec<u8>>)>,
    last_epoch: Epoch,
    body_bytes: u64,
) -> Vec<u8> {
    let mut block = Vec::with_capacity(HEADER_BYTES + body_bytes as usize);
    block.resize(HEADER_BYTES, 0);
    for (epoch, packed) in entries {
        block.extend(epoch.to_le_bytes());
        block.extend((packed.len() as u64).to_le_bytes());
        block.extend_from_slice(packed);
    }
    let (header, body) = block.split_at_mut(HEADER_BYTES);
    header.copy_from_slice(&Header { last_epoch, body_bytes, body_checksum: crc32fast::hash(body) }.encode());
    block
}

/// Starts a file with a block of one entry, and gives the size of its body.
pub fn write_alone(file: &dyn DiskFile, epoch: Epoch, changes: &RowSet) -> io::Result<u64> {
    let (mut piece, mut length, mut checksum) = (Vec::new(), 0, crc32fast::Hasher::new());
    let mut write = |piece: &mut Vec<u8>| {
        file.write_at(piece, (HEADER_BYTES + ENTRY_BYTES) as u64 + length)?;
        checksum.update(piece);
        length += piece.len() as u64;
        piece.clear();
        io::Result::Ok(())
    };
    changes.try_for_each_since(&changes.emptied(), |row, weight| {
        RowSet::pack_row(&mut piece, row, weight);
        if piece.len() < PIECE_BYTES { Ok(()) } else { write(&mut piece) }
    })?;
    write(&mut piece)?;
    let (start, mut whole) = ([epoch, length].map(u64::to_le_bytes).concat(), crc32fast::Hasher::new());
    whole.update(&start);
    whole.combine(&checksum);
    let header = Header { last_epoch: epoch, body_bytes: ENTRY_BYTES as u64 + length, body_checksum: whole.finalize() };
    file.write_at(&[header.encode(), start].concat(), 0).map(|()| header.body_bytes)
}

/// The epoch and the packed changes of the entry that `body` starts with.
pub fn first_entry(body: &[u8]) -> Option<(Epoch, &[u8])> {
    let (epoch, rest) = body.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    Some((u64::from_le_bytes(*epoch), rest.get(..u64::from_le_bytes(*length) as usize)?))
}
