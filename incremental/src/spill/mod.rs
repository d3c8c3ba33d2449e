//! Weighted sets of byte strings that have left memory, for operator state and stored relations alike.
//!
//! Algebra: a set is the sum of its runs, so a change is written without reading what it changes.
//! State:   sorted, immutable scratch files. Memory holds 2 bytes for each key and about 20 for each block.
//! Cost:    a lookup reads one block of each run that has its key. Merges, on threads of their own, keep the
//!          runs logarithmic in number.
//!
//! Nothing here is durable: checkpoints and the log are, and a restart begins without scratch files.

mod entries;
mod filter;
mod run;
mod runs;
#[cfg(test)]
mod tests;
mod varint;

use std::io;
use std::sync::RwLock;

pub use self::entries::{Entries, Entry, compare};
pub(crate) use self::run::lost;
pub use self::runs::{Runs, Sum};
pub use self::varint::{read_varint, read_weight, write_varint, write_weight};

/// Where spilled data goes.
pub trait Scratch: Send + Sync {
    /// An empty file, which is deleted when it is dropped.
    fn create(&self) -> io::Result<Box<dyn ScratchFile>>;
}

pub trait ScratchFile: Send + Sync {
    fn append(&self, bytes: &[u8]) -> io::Result<()>;
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

/// Takes what a full disk refuses.
pub struct InMemory;

impl Scratch for InMemory {
    fn create(&self) -> io::Result<Box<dyn ScratchFile>> {
        Ok(Box::new(RwLock::new(Vec::new())))
    }
}

impl ScratchFile for RwLock<Vec<u8>> {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.write().expect("appending does not panic").extend_from_slice(bytes);
        Ok(())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let bytes = self.read().expect("appending does not panic");
        buffer.copy_from_slice(&bytes[offset as usize..][..buffer.len()]);
        Ok(())
    }
}
