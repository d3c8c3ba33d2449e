//! The files on disk that a `path` stands for.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use glob::{MatchOptions, Pattern};
use hashbrown::HashSet;
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::names::{is_related, original, starts};
use crate::FileAccess;
use crate::file_access::io_error;
use crate::options::invalid_value;

pub(super) const GLOB: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: false };

/// A file, a folder or a glob.
pub(super) struct Files {
    pub access: FileAccess,
    written: String,
    /// The part before the first wildcard, and the rest if there is one.
    base: PathBuf,
    pattern: Option<Pattern>,
}

#[derive(PartialEq)]
pub(super) struct Listed {
    /// The path as the user would write it.
    pub name: String,
    pub real_path: PathBuf,
    pub stamp: Stamp,
    pub relevance: Relevance,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Relevance {
    Matched,
    /// Its name is that of a numbered generation of a file that would match.
    Rotated,
    /// It could be what such a file was renamed to.
    Related,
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
    /// The inode, or a hash of an object's name and version.
    pub number: u64,
    created: Option<SystemTime>,
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        let identity = Identity { device: metadata.dev(), number: metadata.ino(), created: metadata.created().ok() };
        Self { identity, len: metadata.len(), modified: metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH) }
    }
}

impl Identity {
    pub fn of_object(number: u64) -> Self {
        Self { device: 0, number, created: None }
    }
}

impl Stamp {
    /// Whether the file may have existed at this time, in microseconds since 1970.
    pub fn may_predate(self, time: i64) -> bool {
        self.identity.created.is_none_or(|created| micros(created) <= time)
    }
}

pub(super) fn micros(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_micros() as i64)
}

pub(super) fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '_'])
}

/// The part before the first wildcard, and the rest if there is one.
pub(super) fn split_glob(written: &str) -> SqlResult<(PathBuf, Option<Pattern>)> {
    let is_plain = |part: &Component| !part.as_os_str().to_string_lossy().contains(['*', '?', '[']);
    let base: PathBuf = Path::new(written).components().take_while(is_plain).collect();
    let rest: PathBuf = Path::new(written).components().skip_while(is_plain).collect();
    let pattern = (rest != Path::new("")).then(|| Pattern::new(&rest.to_string_lossy())).transpose();
    Ok((base, pattern.map_err(|error| invalid_value("path", written).detail(format!("{error}.")))?))
}

impl Files {
    pub fn new(written: &str, access: &FileAccess) -> SqlResult<Self> {
        if written.is_empty() {
            return Err(invalid_value("path", written));
        }
        // A name such as `report [2024].csv` is no glob if there is such a file.
        let is_literal = !written.contains(['*', '?']) && access.resolve(Path::new(written)).is_ok();
        let (base, pattern) =
            if is_literal { (Path::new(written).components().collect(), None) } else { split_glob(written)? };
        Ok(Self { access: access.clone(), written: written.to_owned(), base, pattern })
    }

    /// The files that match, in order of name, and then their kin. A file with several names is listed once. `watch`
    /// is given the real path of each folder before it is read, and of each file that is not reached as an entry of
    /// one.
    pub fn list(&self, watch: &mut dyn FnMut(&Path)) -> SqlResult<Vec<Listed>> {
        let mut files = match self.access.resolve(&self.base) {
            Ok(base) if base.is_dir() => self.walk(&base, watch)?,
            Ok(_) if self.pattern.is_some() => return Err(self.not_a_file()),
            Err(error) if self.pattern.is_some() || error.state != SqlState::UndefinedFile => return Err(error),
            _ => self.lone_file(watch)?,
        };
        files.sort_by_key(|file| file.relevance);
        let mut seen = HashSet::new();
        files.retain(|file| seen.insert(file.stamp.identity));
        Ok(files)
    }

    fn not_a_file(&self) -> SqlError {
        SqlError::new(SqlState::WrongObjectType, format!("\"{}\" is not a regular file or a folder", self.written))
    }

    /// While it is being rotated, only its kin exist.
    fn lone_file(&self, watch: &mut dyn FnMut(&Path)) -> SqlResult<Vec<Listed>> {
        let (mut files, log) = (Vec::new(), self.base.to_string_lossy());
        let folder = self.base.parent().and_then(|parent| self.access.resolve(parent).ok());
        folder.iter().for_each(|folder| watch(folder));
        for entry in folder.iter().flat_map(fs::read_dir).flatten().flatten() {
            let name = self.base.with_file_name(entry.file_name());
            let relevance = match name.to_str() {
                _ if name == self.base || entry.file_type().is_ok_and(|kind| kind.is_symlink()) => continue,
                Some(name) if is_generation(name, |name| name == log) => Relevance::Rotated,
                Some(name) if is_related(name, &log) => Relevance::Related,
                _ => continue,
            };
            files.extend(listed(name, entry.path(), relevance)?);
        }
        match self.access.resolve(&self.base) {
            Ok(real_path) => {
                if real_path.parent() != folder.as_deref() {
                    watch(&real_path);
                }
                files.push(listed(self.base.clone(), real_path, Relevance::Matched)?.ok_or_else(|| self.not_a_file())?);
            }
            Err(error) if files.is_empty() => return Err(error),
            Err(_) => {}
        }
        Ok(files)
    }

    fn relevance(&self, relative: &str) -> Option<Relevance> {
        let matches = |name: &str| self.pattern.as_ref().is_none_or(|pattern| pattern.matches_with(name, GLOB));
        if matches(relative) {
            Some(Relevance::Matched)
        } else if is_generation(relative, matches) {
            Some(Relevance::Rotated)
        } else {
            starts(relative).any(matches).then_some(Relevance::Related)
        }
    }

    fn walk(&self, base: &Path, watch: &mut dyn FnMut(&Path)) -> SqlResult<Vec<Listed>> {
        let bounded = self.pattern.as_ref().map(Pattern::as_str).filter(|pattern| !pattern.contains("**"));
        let max_depth = bounded.map_or(usize::MAX, |pattern| pattern.matches('/').count());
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
                if is_hidden(&entry.file_name().to_string_lossy()) || self.access.is_data(&path) {
                    continue;
                }
                let relative = path.strip_prefix(base).expect("an entry is inside its folder");
                let name = self.base.join(relative);
                match self.relevance(&relative.to_string_lossy()) {
                    _ if kind.is_dir() => folders.extend((depth < max_depth).then_some((path, depth + 1))),
                    Some(relevance) if !kind.is_symlink() => files.extend(listed(name, path, relevance)?),
                    Some(Relevance::Matched) if path.is_file() => {
                        let real_path = self.access.resolve(&name)?;
                        watch(&real_path);
                        links.extend(listed(name, real_path, Relevance::Matched)?);
                    }
                    _ => {}
                }
            }
        }
        // A link such as `current` moves from file to file, so a file goes by its own name if it can.
        [&mut files, &mut links].into_iter().for_each(|group| group.sort_by(|left, right| left.name.cmp(&right.name)));
        files.append(&mut links);
        Ok(files)
    }
}

/// Compressing a file does not make it a generation.
fn is_generation(name: &str, matches: impl Fn(&str) -> bool) -> bool {
    let is_compressed = |log: &str| matches!(name.strip_prefix(log), Some(".gz" | ".zst"));
    original(name).is_some_and(|log| matches(&log) && !is_compressed(&log))
}

/// `None` for what is not a regular file, or has vanished.
fn listed(name: PathBuf, real_path: PathBuf, relevance: Relevance) -> SqlResult<Option<Listed>> {
    let Some(metadata) = fs::metadata(&real_path).ok().filter(Metadata::is_file) else { return Ok(None) };
    let name = name.into_os_string().into_string().map_err(|name| {
        SqlError::new(SqlState::CharacterNotInRepertoire, format!("the name of file {name:?} is not UTF-8"))
    })?;
    Ok(Some(Listed { name, real_path, stamp: Stamp::from(&metadata), relevance }))
}
