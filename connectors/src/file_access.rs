//! The files that SQL may name.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_scalar::{SqlError, SqlResult, SqlState};
use millrace_storage::disk::Disk;

/// Confines paths to the file roots, and keeps them out of the data directory.
#[derive(Clone)]
pub struct FileAccess {
    roots: Vec<PathBuf>,
    data_dir: PathBuf,
    /// Stands in for the folder of every file sink, so that a simulation can cut its power.
    pub sink_disk: Option<Arc<dyn Disk>>,
}

impl FileAccess {
    /// All these folders must exist. With no roots, the working directory is the only one.
    pub fn new(roots: &[PathBuf], data_dir: &Path) -> SqlResult<Self> {
        let working = [PathBuf::from(".")];
        let roots = if roots.is_empty() { &working } else { roots };
        let real = |path: &Path| path.canonicalize().map_err(|error| io_error(path, &error));
        Ok(Self {
            roots: roots.iter().map(|root| real(root)).collect::<SqlResult<_>>()?,
            data_dir: real(data_dir)?,
            sink_disk: None,
        })
    }

    /// Makes a path absolute: a relative one starts at the first root that has it, or else at the first root.
    pub fn locate(&self, path: &Path) -> PathBuf {
        let mut candidates = self.roots.iter().map(|root| root.join(path));
        candidates.find(|candidate| candidate.exists()).unwrap_or_else(|| self.roots[0].join(path))
    }

    /// The real path of a file or folder that exists and may be read.
    pub fn resolve(&self, path: &Path) -> SqlResult<PathBuf> {
        let located = self.locate(path);
        // The nearest ancestor decides first, so that errors do not tell which files exist outside the roots.
        let nearest = located.ancestors().find_map(|ancestor| ancestor.canonicalize().ok()).unwrap_or_default();
        let denied =
            || SqlError::new(SqlState::InsufficientPrivilege, format!("permission denied for \"{}\"", path.display()));
        if self.is_data(&nearest) {
            return Err(denied().detail("The path is inside the server's data directory."));
        }
        if !self.roots.iter().any(|root| nearest.starts_with(root)) {
            let roots: Vec<_> = self.roots.iter().map(|root| root.display().to_string()).collect();
            return Err(denied()
                .detail(format!("With symbolic links resolved, the path is outside {}.", roots.join(" and ")))
                .hint("Start the server with --file-root for each folder that SQL may read."));
        }
        match located.canonicalize() {
            Ok(real) if real == nearest => Ok(real),
            Ok(_) => self.resolve(path),
            Err(error) => Err(io_error(path, &error)),
        }
    }

    pub(crate) fn is_data(&self, real_path: &Path) -> bool {
        real_path.starts_with(&self.data_dir)
    }
}

pub(crate) fn io_error(path: &Path, error: &io::Error) -> SqlError {
    let state = match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => SqlState::UndefinedFile,
        io::ErrorKind::PermissionDenied => SqlState::InsufficientPrivilege,
        _ => SqlState::IoError,
    };
    SqlError::new(state, format!("could not read \"{}\": {error}", path.display()))
}
