//! The data directory, which one server holds at a time.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use millrace_scalar::{SqlError, SqlResult, SqlState};

use crate::disk::{Disk, Folder, io_error};

const LOCK_FILE: &str = "lock";

/// The lock lasts until this is dropped or the process ends, however it ends.
pub struct DataDirectory {
    folder: Arc<Folder>,
    _lock: File,
}

impl DataDirectory {
    /// Creates the directory if need be, for its owner alone, and locks it.
    pub fn lock(path: &Path) -> SqlResult<Self> {
        let Folder(path) = Folder::create(path).map_err(|error| io_error("create the data directory", path, &error))?;
        let lock_path = path.join(LOCK_FILE);
        let failed = |error| io_error("lock", &lock_path, &error);
        let mut lock = File::options().write(true).create(true).truncate(false).open(&lock_path).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(failed(error)),
            Err(TryLockError::WouldBlock) => return Err(in_use(&path)),
        }
        // The process id only improves a message, so a full disk must not stop the start here.
        let _ = lock.set_len(0).and_then(|()| writeln!(lock, "{}", std::process::id()));
        Ok(Self { folder: Arc::new(Folder(path)), _lock: lock })
    }

    /// The absolute path, with symbolic links resolved.
    pub fn path(&self) -> &Path {
        &self.folder.0
    }

    pub fn disk(&self) -> Arc<dyn Disk> {
        self.folder.clone()
    }
}

fn in_use(path: &Path) -> SqlError {
    let holder = fs::read_to_string(path.join(LOCK_FILE)).ok().and_then(|text| text.trim().parse::<u32>().ok());
    let holder = holder.map_or_else(|| "another server".to_owned(), |id| format!("another server (process {id})"));
    SqlError::new(SqlState::ObjectInUse, format!("data directory \"{}\" is locked by {holder}", path.display()))
        .hint("Stop that server, or choose another directory with --data-dir.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_holder_at_a_time() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("nested/data");
        let first = DataDirectory::lock(&path).unwrap();
        assert_eq!(DataDirectory::lock(&path).err().unwrap().state, SqlState::ObjectInUse);
        drop(first);
        assert!(DataDirectory::lock(&path).is_ok());
    }
}
