//! The one way to the disk, so that tests can fill it, fail it and lose what was not synced.

#[cfg(any(test, feature = "fake-disk"))]
mod fake;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[cfg(any(test, feature = "fake-disk"))]
pub use fake::{FakeDisk, Faults};
use millrace_scalar::{SqlError, SqlResult, SqlState};

const COPY_BYTES: u64 = 1 << 20;

/// A folder of files.
pub trait Disk: Send + Sync {
    /// Opens a file, or creates it empty. A new file may vanish in a crash until [`Disk::sync`].
    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;
    /// The names of the plain files.
    fn list(&self) -> io::Result<Vec<String>>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Replaces any file that has the new name, in one step.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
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

impl Folder {
    /// Creates the folder durably if need be, for its owner alone. The path becomes absolute and free of links.
    pub fn create(path: &Path) -> io::Result<Self> {
        let missing = std::path::absolute(path)?.ancestors().take_while(|folder| !folder.exists()).count();
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let path = path.canonicalize()?;
        for parent in path.ancestors().skip(1).take(missing) {
            Self(parent.to_owned()).sync()?;
        }
        Ok(Self(path))
    }
}

impl Disk for Folder {
    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        let path = self.path(name);
        let file = match File::options().read(true).write(true).create(true).truncate(false).open(&path) {
            // A savepoint may be kept where it can only be read.
            Err(error)
                if matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem) =>
            {
                File::open(&path).map_err(|_| error)?
            }
            file => file?,
        };
        Ok(Arc::new(file))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let entry = entry?;
            if !entry.file_type()?.is_dir() {
                names.extend(entry.file_name().into_string());
            }
        }
        Ok(names)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path(from), self.path(to))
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

/// Copies a file, or its first bytes, and syncs the copy.
pub(crate) fn copy_file(from: &dyn Disk, to: &dyn Disk, name: &str, bytes: Option<u64>) -> SqlResult<()> {
    let copy = || {
        let (original, copy) = (from.open(name)?, to.open(name)?);
        let size = bytes.map_or_else(|| original.size(), Ok)?;
        copy.truncate(0)?;
        for start in (0..size).step_by(COPY_BYTES as usize) {
            let mut buffer = vec![0; COPY_BYTES.min(size - start) as usize];
            original.read_at(&mut buffer, start)?;
            copy.write_at(&buffer, start)?;
        }
        copy.sync()
    };
    copy().map_err(|error| io_error("make the copy", &to.path(name), &error))
}

pub(crate) fn damaged(path: &Path, offset: u64) -> SqlError {
    corrupted(format!("file \"{}\" is damaged at byte {offset}", path.display()))
}

pub(crate) fn missing(path: &Path) -> SqlError {
    corrupted(format!("file \"{}\" is missing", path.display()))
}

fn corrupted(message: String) -> SqlError {
    SqlError::new(SqlState::DataCorrupted, message).hint("Restore a savepoint into an empty data directory.")
}

/// Words a failure to `action` the file at `path`.
pub fn io_error(action: &str, path: &Path, error: &io::Error) -> SqlError {
    let message = format!("could not {action} \"{}\": {error}", path.display());
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
            SqlError::new(SqlState::DiskFull, message).hint("Free some space on the disk and try again.")
        }
        _ => SqlError::new(SqlState::IoError, message),
    }
}
