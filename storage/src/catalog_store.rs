//! The working catalog, in sled.
//!
//! sled can lose keys to one flipped bit without a word, and its flush is not an fsync. So the log has
//! the last word: the store is compared with it at each start, and rebuilt if they differ.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io, panic};

use millrace_scalar::SqlResult;

use crate::disk::io_error;

/// The folder's name carries the version of the format.
const FOLDER: &str = "catalog-v1";
const CACHE_BYTES: u64 = 1 << 20;

pub struct CatalogStore(sled::Db);

impl CatalogStore {
    /// Opens the store in the data directory, so that it holds exactly `entries`.
    pub fn open(directory: &Path, entries: &BTreeMap<String, Vec<u8>>) -> SqlResult<Self> {
        let path = directory.join(FOLDER);
        // sled may panic on a damaged file.
        if let Ok(Some(store)) = panic::catch_unwind(|| Self::at(&path).ok().filter(|store| store.holds(entries))) {
            return Ok(store);
        }
        tracing::info!(path = %path.display(), "the catalog differs from the log; rebuilding it");
        Self::rebuild(&path, entries).map_err(|error| io_error("rebuild the catalog", &path, &error))
    }

    /// Sets entries, or removes those given as `None`, all at once.
    pub fn update(&self, changes: impl IntoIterator<Item = (String, Option<Vec<u8>>)>) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in changes {
            match value {
                Some(value) => batch.insert(key.as_bytes(), value),
                None => batch.remove(key.as_bytes()),
            }
        }
        Ok(self.0.apply_batch(batch)?)
    }

    pub fn flush(&self) -> io::Result<()> {
        self.0.flush()?;
        Ok(())
    }

    fn at(path: &Path) -> io::Result<Self> {
        // With no timer for flushing, an idle server never wakes.
        Ok(Self(sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?))
    }

    fn holds(&self, entries: &BTreeMap<String, Vec<u8>>) -> bool {
        let stored = self.0.iter().map(|entry| entry.ok().map(|(key, value)| (key.to_vec(), value.to_vec())));
        stored.eq(entries.iter().map(|(key, value)| Some((key.clone().into_bytes(), value.clone()))))
    }

    fn rebuild(path: &Path, entries: &BTreeMap<String, Vec<u8>>) -> io::Result<Self> {
        fs::remove_dir_all(path)?;
        let store = Self::at(path)?;
        store.update(entries.iter().map(|(key, value)| (key.clone(), Some(value.clone()))))?;
        store.flush()?;
        Ok(store)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_or_damaged_store_is_rebuilt() {
        let directory = tempfile::tempdir().unwrap();
        let entries = |key: &str| BTreeMap::from([(key.to_owned(), b"definition".to_vec())]);
        for key in ["first", "second"] {
            assert!(CatalogStore::open(directory.path(), &entries(key)).unwrap().holds(&entries(key)));
        }
        for file in ["db", "conf"] {
            fs::write(directory.path().join(FOLDER).join(file), [0x5a; 4096]).unwrap();
            assert!(CatalogStore::open(directory.path(), &entries("second")).unwrap().holds(&entries("second")));
        }
    }
}
