//! A copy of the current checkpoint in a store that outlives this machine.
//!
//! The store holds parts of files, and numbered indexes of which the highest is current. No object is ever changed, so
//! an upload that stops halfway harms nothing, and of two servers that write the next index only one succeeds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use millrace_connectors::ObjectFolder;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use millrace_storage::Checkpoints;
use millrace_storage::disk::{Disk, io_error};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const INDEX_PREFIX: &str = "index-";
const PART_PREFIX: &str = "part-";
const PART_BYTES: u64 = 16 << 20;
/// A shorter part is replaced when its file grows, so that a history does not gain a part with each checkpoint.
const LEAST_PART_BYTES: u64 = 1 << 20;
/// How long a start waits for a store that it has used before.
const START_PATIENCE: Duration = Duration::from_secs(2);
/// In the data directory: the name by which the store knows it, and a sign that it is still being filled.
const OWNER_FILE: &str = "store-owner";
const DOWNLOAD_FILE: &str = "store-download";

#[derive(Clone, Default, Serialize, Deserialize)]
struct Index {
    version: u32,
    /// The data directory, and the process that had it.
    owner: String,
    writer: String,
    files: BTreeMap<String, Vec<Part>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Part {
    object: String,
    bytes: u64,
    checksum: u32,
}

#[derive(Clone)]
pub struct CheckpointStore {
    folder: ObjectFolder,
    owner: String,
    writer: String,
    /// Whether this process has written an index. Until then, a file may have changed under its name.
    has_written: bool,
}

fn random_name() -> String {
    format!("{:032x}", rand::random::<u128>())
}

impl CheckpointStore {
    /// Fills an empty data directory from the store, which then belongs to it.
    pub fn open(url: &str, disk: &dyn Disk) -> SqlResult<Self> {
        let names = disk.list().map_err(|error| io_error("list", &disk.path(""), &error))?;
        let has = |name: &str| names.iter().any(|it| it == name);
        let has_database = Checkpoints::holds_database(disk)? && !has(DOWNLOAD_FILE);
        let known = (has_database && has(OWNER_FILE)).then(|| read_file(disk, OWNER_FILE)).transpose()?;
        let owner = known.as_ref().map_or_else(random_name, |name| String::from_utf8_lossy(name).into_owned());
        let store = Self { folder: ObjectFolder::new(url)?, owner, writer: random_name(), has_written: false };
        match if known.is_some() { store.current_if_at_hand() } else { store.current(&store.folder.list()?)? } {
            Some((_, index)) if has_database && index.owner != store.owner => return Err(store.foreign()),
            Some(current) if !has_database => store.download(current, disk)?,
            _ if known.is_none() => write_file(disk, OWNER_FILE, store.owner.as_bytes())?,
            _ => {}
        }
        Ok(store)
    }

    /// Makes the store's checkpoint this one: the first bytes of some files, and the manifest that names them.
    /// If another server has taken the store over, this one stops.
    pub fn upload(&mut self, disk: &dyn Disk, files: Vec<(String, u64)>) -> SqlResult<()> {
        let present = self.folder.list()?;
        let (number, mut earlier) = self.current(&present)?.unwrap_or_default();
        if number > 0 && (earlier.owner != self.owner || self.has_written && earlier.writer != self.writer) {
            tracing::error!(store = self.folder.url(), "another server has taken over the checkpoint store; stopping");
            std::process::exit(1);
        }
        // Somebody else may have removed objects.
        let present = BTreeSet::from_iter(present);
        earlier.files.retain(|_, parts| parts.iter().all(|part| present.contains(&part.object)));
        let mut index = self.index(BTreeMap::new());
        for (name, bytes) in files {
            let parts = self.upload_file(disk, &name, bytes, earlier.files.get(&name).map_or(&[], Vec::as_slice))?;
            index.files.insert(name, parts);
        }
        let manifest = self.upload_part(read_file(disk, Checkpoints::MANIFEST)?)?;
        index.files.insert(Checkpoints::MANIFEST.to_owned(), vec![manifest]);
        let listed = self.commit(number + 1, &index)?;
        self.has_written = true;

        let in_use: BTreeSet<_> = index.files.values().flatten().map(|part| &part.object).collect();
        let is_garbage = |name: &&String| match index_number(name) {
            Some(other) => other <= number,
            None => name.starts_with(PART_PREFIX) && !in_use.contains(name),
        };
        // The next upload tries again.
        let _ = listed.iter().filter(is_garbage).try_for_each(|name| self.folder.remove(name));
        Ok(())
    }

    fn upload_file(&self, disk: &dyn Disk, name: &str, bytes: u64, earlier: &[Part]) -> SqlResult<Vec<Part>> {
        let (mut parts, mut start) = (Vec::new(), 0);
        for part in earlier {
            let end = start + part.bytes;
            let fits = end == bytes || end < bytes && part.bytes >= LEAST_PART_BYTES;
            if !fits || !self.has_written && crc32fast::hash(&read(disk, name, start..end)?) != part.checksum {
                break;
            }
            parts.push(part.clone());
            start = end;
        }
        for start in (start..bytes).step_by(PART_BYTES as usize) {
            parts.push(self.upload_part(read(disk, name, start..bytes.min(start + PART_BYTES))?)?);
        }
        Ok(parts)
    }

    fn upload_part(&self, contents: Vec<u8>) -> SqlResult<Part> {
        let (object, checksum) = (format!("{PART_PREFIX}{}", random_name()), crc32fast::hash(&contents));
        let part = Part { object, bytes: contents.len() as u64, checksum };
        // If it is there already, an earlier attempt at this very request got through.
        self.folder.create(&part.object, contents).map(|_| part)
    }

    /// The store is claimed first, so that its last owner removes no part meanwhile.
    fn download(&self, (number, Index { files, .. }): (u64, Index), disk: &dyn Disk) -> SqlResult<()> {
        tracing::info!(store = self.folder.url(), "the data directory is empty; taking the store's checkpoint");
        let present = BTreeSet::from_iter(self.folder.list()?);
        if let Some(part) = files.values().flatten().find(|part| !present.contains(&part.object)) {
            let message = format!("object \"{}{}\" is missing", self.folder.url(), part.object);
            return Err(SqlError::new(SqlState::DataCorrupted, message));
        }
        write_file(disk, DOWNLOAD_FILE, &[])?;
        write_file(disk, OWNER_FILE, self.owner.as_bytes())?;
        self.commit(number + 1, &self.index(files.clone()))?;
        for (name, parts) in &files {
            let failed = |error| io_error("write", &disk.path(name), &error);
            if name.contains('/') {
                return Err(self.damaged(&index_name(number)));
            }
            let (file, mut start) = (disk.open(name).map_err(failed)?, 0);
            file.truncate(0).map_err(failed)?;
            for part in parts {
                let contents = self.folder.get(&part.object)?;
                if contents.len() as u64 != part.bytes || crc32fast::hash(&contents) != part.checksum {
                    return Err(self.damaged(&part.object));
                }
                file.write_at(&contents, start).map_err(failed)?;
                start += part.bytes;
            }
            file.sync().map_err(failed)?;
        }
        let finished = disk.sync().and_then(|()| disk.remove(DOWNLOAD_FILE)).and_then(|()| disk.sync());
        finished.map_err(|error| io_error("sync", &disk.path(""), &error))
    }

    fn index(&self, files: BTreeMap<String, Vec<Part>>) -> Index {
        Index { version: VERSION, owner: self.owner.clone(), writer: self.writer.clone(), files }
    }

    /// Gives the names of all objects. An index whose number was used and removed does not become current.
    fn commit(&self, number: u64, index: &Index) -> SqlResult<Vec<String>> {
        let mut contents = serde_json::to_vec(index).expect("an index is plain data");
        contents.extend(crc32fast::hash(&contents).to_le_bytes());
        let is_created = self.folder.create(&index_name(number), contents)?;
        let listed = self.folder.list()?;
        if is_created && listed.iter().filter_map(|name| index_number(name)).max() == Some(number) {
            return Ok(listed);
        }
        let message = format!("checkpoint store \"{}\" has been written to meanwhile", self.folder.url());
        Err(SqlError::new(SqlState::ObjectInUse, message).hint("Stop any other server that uses it, and try again."))
    }

    /// A store in trouble must not keep the server from starting. The first upload looks again.
    fn current_if_at_hand(&self) -> Option<(u64, Index)> {
        let (store, (sender, answer)) = (self.clone(), crossbeam_channel::bounded(1));
        std::thread::spawn(move || sender.send(store.folder.list().and_then(|names| store.current(&names))).is_ok());
        answer.recv_timeout(START_PATIENCE).ok()?.ok()?
    }

    fn current(&self, names: &[String]) -> SqlResult<Option<(u64, Index)>> {
        let Some(number) = names.iter().filter_map(|name| index_number(name)).max() else {
            return Ok(None);
        };
        let (name, contents) = (index_name(number), self.folder.get(&index_name(number))?);
        let checked = contents.split_last_chunk().filter(|(json, sum)| crc32fast::hash(json).to_le_bytes() == **sum);
        let index = serde_json::from_slice::<Index>(checked.ok_or_else(|| self.damaged(&name))?.0).ok();
        let index = index.filter(|index| index.version == VERSION).ok_or_else(|| {
            let message = format!("\"{}{name}\" has a format that this version cannot read", self.folder.url());
            SqlError::unsupported(message).hint("Run the version of Millrace that wrote it.")
        })?;
        Ok(Some((number, index)))
    }

    fn damaged(&self, object: &str) -> SqlError {
        SqlError::new(SqlState::DataCorrupted, format!("object \"{}{object}\" is damaged", self.folder.url()))
    }

    fn foreign(&self) -> SqlError {
        let message = format!("checkpoint store \"{}\" belongs to another data directory", self.folder.url());
        SqlError::new(SqlState::ObjectInUse, message)
            .hint("To go on from the store's checkpoint, start with an empty data directory. To keep this one, give it an empty store.")
    }
}

fn index_name(number: u64) -> String {
    format!("{INDEX_PREFIX}{number:020}")
}

fn index_number(name: &str) -> Option<u64> {
    name.strip_prefix(INDEX_PREFIX)?.parse().ok()
}

fn read(disk: &dyn Disk, name: &str, range: std::ops::Range<u64>) -> SqlResult<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    let read = disk.open(name).and_then(|file| file.read_at(&mut bytes, range.start));
    read.map(|()| bytes).map_err(|error| io_error("read", &disk.path(name), &error))
}

fn read_file(disk: &dyn Disk, name: &str) -> SqlResult<Vec<u8>> {
    let size = disk.open(name).and_then(|file| file.size());
    read(disk, name, 0..size.map_err(|error| io_error("read", &disk.path(name), &error))?)
}

fn write_file(disk: &dyn Disk, name: &str, bytes: &[u8]) -> SqlResult<()> {
    let write = || {
        let file = disk.open(name)?;
        file.truncate(0)?;
        file.write_at(bytes, 0)?;
        file.sync()?;
        disk.sync()
    };
    write().map_err(|error| io_error("write", &disk.path(name), &error))
}
