//! The one way to the disk, so that tests can fill it, fail it and lose what was not synced.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_scalar::{SqlError, SqlState};

/// A folder of files.
pub trait Disk: Send + Sync {
    /// Opens a file, or creates it empty. A new file may vanish in a crash until [`Disk::sync`].
    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;
    /// Makes the folder's list of files durable.
    fn sync(&self) -> io::Result<()>;
    /// How messages name a file.
    fn path(&self, name: &str) -> PathBuf;
}

pub trait DiskFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Makes the contents and the size durable.
    fn sync(&self) -> io::Result<()>;
}

/// A folder of the machine's file system.
pub struct Folder(pub PathBuf);

impl Disk for Folder {
    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(File::options().read(true).write(true).create(true).truncate(false).open(self.path(name))?))
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.0)?.sync_all()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

/// Words a failure to `action` the file at `path`.
pub(crate) fn io_error(action: &str, path: &Path, error: &io::Error) -> SqlError {
    let message = format!("could not {action} \"{}\": {error}", path.display());
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
            SqlError::new(SqlState::DiskFull, message).hint("Free some space on the disk and try again.")
        }
        _ => SqlError::new(SqlState::IoError, message),
    }
}
