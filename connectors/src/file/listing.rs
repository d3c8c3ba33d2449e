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

impl Stamp {
    /// Whether the file may have existed at this time, in microseconds since 1970.
    pub fn may_predate(self, time: i64) -> bool {
        let created = self.identity.created.and_then(|created| created.duration_since(SystemTime::UNIX_EPOCH).ok());
        created.is_none_or(|created| created.as_micros() as i64 <= time)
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

    /// The files in order of name. A file with several names is listed once. `watch` is given the real path of each
    /// folder before it is read, and of each file that is not reached as an entry of one.
    pub fn list(&self, watch: &mut dyn FnMut(&Path)) -> SqlResult<Vec<Listed>> {
        let base = self.access.resolve(&self.base)?;
        if base.is_dir() {
            return self.walk(&base, watch);
        }
        watch(&base);
        let not_a_file = || format!("\"{}\" is not a regular file or a folder", self.written);
        let file = listed(PathBuf::from(&self.written), base)?.filter(|_| self.pattern.is_none());
        Ok(vec![file.ok_or_else(|| SqlError::new(SqlState::WrongObjectType, not_a_file()))?])
    }

    fn walk(&self, base: &Path, watch: &mut dyn FnMut(&Path)) -> SqlResult<Vec<Listed>> {
        let bounded = self.pattern.as_ref().map(Pattern::as_str).filter(|pattern| !pattern.contains("**"));
        let max_depth = bounded.map_or(usize::MAX, |pattern| pattern.matches('/').count());
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let (mut files, mut links) = (Vec::new(), Vec::new());
        let mut folders = vec![(base.to_owned(), 0)];
        while let Some((folder, depth)) = folders.pop() {
            watch(&folder);
            let entries = match fs::read_dir(&folder) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                entries => entries.and_then(Iterator::collect::<Result<Vec<_>, _>>),
            };
            for entry in entries.map_err(|error| io_error(&folder, &error))? {
                let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
                if entry.file_name().to_string_lossy().starts_with(['.', '_']) || self.access.is_data(&path) {
                    continue;
                }
                let relative = path.strip_prefix(base).expect("an entry is inside its folder");
                let name = self.base.join(relative);
                if kind.is_dir() {
                    folders.extend((depth < max_depth).then_some((path, depth + 1)));
                } else if self.pattern.as_ref().is_some_and(|pattern| !pattern.matches_path_with(relative, options)) {
                    continue;
                } else if !kind.is_symlink() {
                    files.extend(listed(name, path)?);
                } else if path.is_file() {
                    let real_path = self.access.resolve(&name)?;
                    watch(&real_path);
                    links.extend(listed(name, real_path)?);
                }
            }
        }
        // A link such as `current` moves from file to file, so a file goes by its own name if it can.
        [&mut files, &mut links].into_iter().for_each(|group| group.sort_by(|left, right| left.name.cmp(&right.name)));
        let mut seen = HashSet::new();
        Ok(files.into_iter().chain(links).filter(|file| seen.insert(file.stamp.identity)).collect())
    }
}

/// `None` for what is not a regular file, or has vanished.
fn listed(name: PathBuf, real_path: PathBuf) -> SqlResult<Option<Listed>> {
    let Some(metadata) = fs::metadata(&real_path).ok().filter(Metadata::is_file) else { return Ok(None) };
    let name = name.into_os_string().into_string().map_err(|name| {
        SqlError::new(SqlState::CharacterNotInRepertoire, format!("the name of file {name:?} is not UTF-8"))
    })?;
    Ok(Some(Listed { name, real_path, stamp: Stamp::from(&metadata) }))
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}
