//! The data directory, on which a failed fsync stops the server.
//!
//! After one the kernel may have dropped the pages and marked them clean, so a second attempt can succeed with the data
//! lost. Only a restart, which reads what the disk really holds, is safe.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_storage::disk::{Disk, DiskFile};

pub struct VitalDisk(pub Arc<dyn Disk>);

struct VitalFile {
    file: Arc<dyn DiskFile>,
    path: PathBuf,
}

fn stop(path: &Path, error: &io::Error) -> ! {
    tracing::error!(path = %path.display(), %error, "an fsync has failed; stopping the server");
    std::process::exit(1)
}

impl Disk for VitalDisk {
    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(VitalFile { file: self.0.open(name)?, path: self.path(name) }))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync().map_err(|error| stop(&self.path(""), &error))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path(name)
    }
}

impl DiskFile for VitalFile {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_at(bytes, offset)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.truncate(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync().map_err(|error| stop(&self.path, &error))
    }
}
