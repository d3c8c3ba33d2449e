//! A disk in memory that knows what has been synced, and so what a loss of power may leave.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Disk, DiskFile};

const SECTOR_BYTES: usize = 32;

/// Clones are the same disk.
#[derive(Clone, Default)]
pub struct FakeDisk(Arc<Mutex<State>>);

/// Ways to misbehave.
#[derive(Clone, Default)]
pub struct Faults {
    /// How many bytes all files together may hold.
    pub capacity: Option<usize>,
    /// Syncs of files whose names end with this fail.
    pub failing_syncs: Option<&'static str>,
    /// Syncs of files whose names end with this do nothing, as if the call were missing. The folder is `/`.
    pub skipped_syncs: Option<&'static str>,
}

type Observer = Box<dyn FnMut(FakeDisk) + Send>;

#[derive(Default)]
struct State {
    files: Vec<Contents>,
    /// The folder as it was last synced, and after each change since. Values are positions in `files`.
    listings: Vec<BTreeMap<String, usize>>,
    faults: Faults,
    observer: Option<(StdRng, Observer)>,
}

#[derive(Clone, Default)]
struct Contents {
    current: Vec<u8>,
    synced: Vec<u8>,
}

struct FakeFile {
    disk: FakeDisk,
    name: String,
    position: usize,
}

impl FakeDisk {
    pub fn set_faults(&self, faults: Faults) {
        self.0.lock().faults = faults;
    }

    /// What a loss of power might leave now. This disk goes on.
    pub fn after_crash(&self, random: &mut StdRng) -> Self {
        self.0.lock().after_crash(random)
    }

    /// Before and after every later change or sync, gives `observer` what a loss of power might leave.
    pub fn observe_crashes(&self, seed: u64, observer: impl FnMut(Self) + Send + 'static) {
        self.0.lock().observer = Some((StdRng::seed_from_u64(seed), Box::new(observer)));
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> io::Result<T>) -> io::Result<T> {
        let mut state = self.0.lock();
        state.observe();
        let result = change(&mut state);
        state.observe();
        result
    }
}

impl State {
    fn listing(&self) -> BTreeMap<String, usize> {
        self.listings.last().cloned().unwrap_or_default()
    }

    fn relist(&mut self, listing: BTreeMap<String, usize>) {
        if self.listings.is_empty() {
            self.listings.push(BTreeMap::new());
        }
        self.listings.push(listing);
    }

    fn should_sync(&self, name: &str) -> io::Result<bool> {
        if self.faults.failing_syncs.is_some_and(|suffix| name.ends_with(suffix)) {
            return Err(io::Error::other("the sync failed"));
        }
        Ok(self.faults.skipped_syncs.is_none_or(|suffix| !name.ends_with(suffix)))
    }

    fn observe(&mut self) {
        if let Some((mut random, mut observer)) = self.observer.take() {
            observer(self.after_crash(&mut random));
            self.observer = Some((random, observer));
        }
    }

    /// Each name has any of its unsynced meanings. Each file has any length between its two, and each sector
    /// is the old one or the new.
    fn after_crash(&self, random: &mut StdRng) -> FakeDisk {
        let names: BTreeMap<_, _> = self.listings.iter().flatten().collect();
        let (mut files, mut listing) = (Vec::new(), BTreeMap::new());
        let meaning = |name| Some((name, *self.listings[random.random_range(0..self.listings.len())].get(name)?));
        let mut kept: BTreeMap<&String, usize> = names.into_keys().filter_map(meaning).collect();
        // A rename is one step, so a file that always had some name still has one.
        for (name, position) in self.listings.last().into_iter().flatten() {
            let was_always_named = self.listings.iter().all(|listing| listing.values().any(|other| other == position));
            if was_always_named && !kept.values().any(|other| other == position) {
                kept.insert(name, *position);
            }
        }
        for (name, position) in kept {
            let Contents { current, synced } = &self.files[position];
            let (short, long) = (current.len().min(synced.len()), current.len().max(synced.len()));
            let mut bytes = synced.clone();
            bytes.resize(if random.random() { long } else { random.random_range(short..=long) }, 0);
            for (old, new) in bytes.chunks_mut(SECTOR_BYTES).zip(current.chunks(SECTOR_BYTES)) {
                if random.random_bool(0.9) {
                    old.iter_mut().zip(new).for_each(|(old, new)| *old = *new);
                }
            }
            listing.insert(name.clone(), files.len());
            files.push(Contents { synced: bytes.clone(), current: bytes });
        }
        FakeDisk(Arc::new(Mutex::new(State { files, listings: vec![listing], ..State::default() })))
    }
}

impl Disk for FakeDisk {
    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        let mut state = self.0.lock();
        let mut listing = state.listing();
        let position = *listing.entry(name.to_owned()).or_insert(state.files.len());
        if position == state.files.len() {
            state.files.push(Contents::default());
            state.relist(listing);
        }
        Ok(Arc::new(FakeFile { disk: self.clone(), name: name.to_owned(), position }))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.lock().listing().into_keys().collect())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change(|state| {
            let mut listing = state.listing();
            listing.remove(name).ok_or(io::ErrorKind::NotFound)?;
            state.relist(listing);
            Ok(())
        })
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change(|state| {
            let mut listing = state.listing();
            let position = listing.remove(from).ok_or(io::ErrorKind::NotFound)?;
            listing.insert(to.to_owned(), position);
            state.relist(listing);
            Ok(())
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.change(|state| {
            if state.should_sync("/")? {
                state.listings = vec![state.listing()];
            }
            Ok(())
        })
    }

    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }
}

impl DiskFile for FakeFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.0.lock().files[self.position].current.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let state = self.disk.0.lock();
        let bytes = state.files[self.position].current.get(offset as usize..offset as usize + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.disk.change(|state| {
            let used: usize = state.listing().values().map(|&position| state.files[position].current.len()).sum();
            let free = state.faults.capacity.map_or(bytes.len(), |capacity| capacity.saturating_sub(used));
            let (start, written) = (offset as usize, bytes.len().min(free));
            let current = &mut state.files[self.position].current;
            current.resize(current.len().max(start + written), 0);
            current[start..start + written].copy_from_slice(&bytes[..written]);
            if written < bytes.len() { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
        })
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.disk.change(|state| {
            state.files[self.position].current.resize(size as usize, 0);
            Ok(())
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.change(|state| {
            if state.should_sync(&self.name)? {
                let contents = &mut state.files[self.position];
                contents.synced = contents.current.clone();
            }
            Ok(())
        })
    }
}
