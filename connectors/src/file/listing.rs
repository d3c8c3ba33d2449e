//! The files that a `path` stands for.

use std::fmt;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use glob::{MatchOptions, Pattern};
use hashbrown::HashSet;
use millrace_scalar::{SqlError, SqlResult, SqlState};

use crate::FileAccess;
use crate::file_access::io_error;
use crate::options::invalid_value;

/// A file, a folder or a glob.
pub(super) struct Location {
    pub access: FileAccess,
    written: String,
    /// The part before the first wildcard, and the rest if there is one.
    base: PathBuf,
    pattern: Option<Pattern>,
}

pub(super) struct Listed {
    /// The path as the user would write it, which names the partition.
    pub name: String,
    pub real_path: PathBuf,
    pub stamp: Stamp,
}

/// Differs whenever a file has been written to.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stamp {
    pub identity: Identity,
    pub len: u64,
    pub modified: SystemTime,
}

/// Tells a file from another that has taken its name, or its inode.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    device: u64,
    inode: u64,
    created: Option<SystemTime>,
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        let identity = Identity { device: metadata.dev(), inode: metadata.ino(), created: metadata.created().ok() };
        Self { identity, len: metadata.len(), modified: metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH) }
    }
}

impl Location {
    pub fn new(written: &str, access: &FileAccess) -> SqlResult<Self> {
        if written.contains("://") {
            return Err(SqlError::unsupported("the path of a file source cannot be a URL"));
        }
        if written.is_empty() {
            return Err(invalid_value("path", written));
        }
        let is_plain = |part: &Component| !part.as_os_str().to_string_lossy().contains(['*', '?', '[']);
        let base: PathBuf = Path::new(written).components().take_while(is_plain).collect();
        let rest: PathBuf = Path::new(written).components().skip_while(is_plain).collect();
        let pattern = (rest != Path::new("")).then(|| Pattern::new(&rest.to_string_lossy())).transpose();
        let pattern = pattern.map_err(|error| invalid_value("path", written).detail(format!("{error}.")))?;
        Ok(Self { access: access.clone(), written: written.to_owned(), base, pattern })
    }

    /// The real path of the file, or of the folder that holds all the files.
    pub fn real_base(&self) -> SqlResult<PathBuf> {
        self.access.resolve(&self.base)
    }

    /// How many folders below the base a file can be.
    pub fn depth(&self) -> usize {
        let bounded = self.pattern.as_ref().map(Pattern::as_str).filter(|pattern| !pattern.contains("**"));
        bounded.map_or(usize::MAX, |pattern| pattern.matches('/').count())
    }

    /// The files in order of name. A file with several names is listed once.
    pub fn list(&self) -> SqlResult<Vec<Listed>> {
        let base = self.real_base()?;
        let metadata = fs::metadata(&base).map_err(|error| io_error(&self.base, &error))?;
        if metadata.is_file() && self.pattern.is_none() {
            return Ok(vec![Listed { name: self.written.clone(), real_path: base, stamp: Stamp::from(&metadata) }]);
        }
        if !metadata.is_dir() {
            let message = format!("\"{}\" is not a regular file or a folder", self.base.display());
            return Err(SqlError::new(SqlState::WrongObjectType, message));
        }
        let mut files = Vec::new();
        let mut folders = vec![(PathBuf::new(), 0)];
        while let Some((folder, depth)) = folders.pop() {
            let entries = match fs::read_dir(base.join(&folder)) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                entries => entries.and_then(Iterator::collect::<Result<Vec<_>, _>>),
            };
            for entry in entries.map_err(|error| io_error(&self.base.join(&folder), &error))? {
                let relative = folder.join(entry.file_name());
                if entry.file_name().to_string_lossy().starts_with(['.', '_']) || self.access.is_data(&entry.path()) {
                    continue;
                }
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.extend((depth < self.depth()).then_some((relative, depth + 1)));
                } else if let Some(file) = self.file(&relative)? {
                    files.push((entry.path() != file.real_path, file));
                }
            }
        }
        // A link such as `current` moves from file to file, so a file goes by its own name if it can.
        files.sort_by(|(left_is_link, left), (right_is_link, right)| {
            (left_is_link, &left.name).cmp(&(right_is_link, &right.name))
        });
        let mut seen = HashSet::new();
        Ok(files.into_iter().map(|(_, file)| file).filter(|file| seen.insert(file.stamp.identity)).collect())
    }

    /// A regular file that matches the pattern and has not vanished.
    fn file(&self, relative: &Path) -> SqlResult<Option<Listed>> {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        if self.pattern.as_ref().is_some_and(|pattern| !pattern.matches_path_with(relative, options)) {
            return Ok(None);
        }
        let path = self.base.join(relative);
        let real_path = match self.access.resolve(&path) {
            Err(error) if error.state == SqlState::UndefinedFile => return Ok(None),
            real_path => real_path?,
        };
        let Some(metadata) = fs::metadata(&real_path).ok().filter(Metadata::is_file) else { return Ok(None) };
        let name = path.into_os_string().into_string().map_err(|name| {
            SqlError::new(SqlState::CharacterNotInRepertoire, format!("the name of file {name:?} is not UTF-8"))
        })?;
        Ok(Some(Listed { name, real_path, stamp: Stamp::from(&metadata) }))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}
