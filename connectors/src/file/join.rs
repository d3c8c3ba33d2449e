//! Joining the extents of a file that grows a little at a time, so that a source's history follows the size of its
//! input and not the number of writes.

use crc32fast::Hasher;
use millrace_incremental::source::{Extent, Seam};

use super::fetch::CHUNK_BYTES;

/// One extent whose replay gives the rows of both, if there is one.
pub fn join_extents(first: &Extent, second: &Extent) -> Option<Extent> {
    let seam = Some(Seam::joined(first, second)?);
    let is_next = first.partition == second.partition && first.end == second.start;
    if !is_next || second.end.bytes - first.start.bytes > CHUNK_BYTES {
        return None;
    }
    let checksum =
        |extent: &Extent| Hasher::new_with_initial_len(extent.checksum as u32, extent.end.bytes - extent.start.bytes);
    let mut joined = checksum(first);
    joined.combine(&checksum(second));
    Some(Extent { start: first.start, floor: first.floor, checksum: joined.finalize().into(), seam, ..second.clone() })
}
