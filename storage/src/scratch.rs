//! Scratch files for what is spilled. They have no names, so they go with the process however it ends.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use millrace_incremental::spill::{Scratch, ScratchFile};

/// The folder whose file system holds them.
pub struct ScratchFolder(pub PathBuf);

struct Unnamed(File);

impl Scratch for ScratchFolder {
    fn create(&self) -> io::Result<Box<dyn ScratchFile>> {
        Ok(Box::new(Unnamed(tempfile::tempfile_in(&self.0)?)))
    }
}

impl ScratchFile for Unnamed {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.0).write_all(bytes)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.0.read_exact_at(buffer, offset)
    }
}
