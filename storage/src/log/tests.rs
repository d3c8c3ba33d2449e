use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use millrace_scalar::{SqlResult, SqlState};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Log, LogSync, PREAMBLE};
use crate::disk::{Disk, DiskFile};

/// A disk of one file, which knows what has been synced.
#[derive(Clone, Default)]
struct FakeDisk(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    bytes: Vec<u8>,
    synced: usize,
    listed: bool,
    capacity: Option<usize>,
    syncs_fail: bool,
}

impl FakeDisk {
    fn holding(bytes: &[u8]) -> Self {
        Self(Arc::new(Mutex::new(Contents { bytes: bytes.to_vec(), ..Contents::default() })))
    }

    /// Cuts the unsynced part anywhere, and loses pieces of what is left of it.
    fn lose_power(&self, random: &mut StdRng) {
        let Contents { bytes, synced, listed, .. } = &mut *self.0.lock();
        bytes.truncate(random.random_range(*synced..=bytes.len()));
        bytes[*synced..].chunks_mut(32).filter(|_| random.random_bool(0.2)).for_each(|sector| sector.fill(0));
        if !*listed {
            bytes.clear();
        }
    }

    fn open_log(&self) -> SqlResult<(Log, LogSync, Vec<Vec<u8>>)> {
        let mut records = Vec::new();
        let (log, sync) = Log::open(self, |record| {
            records.push(record.to_vec());
            Ok(())
        })?;
        Ok((log, sync, records))
    }
}

impl Disk for FakeDisk {
    fn open(&self, _: &str) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(self.clone()))
    }

    fn sync(&self) -> io::Result<()> {
        self.0.lock().listed = true;
        Ok(())
    }

    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }
}

impl DiskFile for FakeDisk {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.lock().bytes.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        buffer.copy_from_slice(&self.0.lock().bytes[offset as usize..][..buffer.len()]);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut contents = self.0.lock();
        let room = contents.capacity.map_or(bytes.len(), |capacity| bytes.len().min(capacity - offset as usize));
        contents.bytes.truncate(offset as usize);
        contents.bytes.extend(&bytes[..room]);
        if room < bytes.len() { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.lock().bytes.truncate(size as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut contents = self.0.lock();
        if contents.syncs_fail {
            return Err(io::ErrorKind::Other.into());
        }
        contents.synced = contents.bytes.len();
        Ok(())
    }
}

#[test]
fn a_loss_of_power_keeps_every_synced_record_and_invents_none() {
    for seed in 0..200 {
        let (mut random, disk) = (StdRng::seed_from_u64(seed), FakeDisk::default());
        let (mut written, mut acknowledged) = (Vec::new(), 0);
        for _ in 0..5 {
            let (mut log, mut sync, records) = disk.open_log().unwrap();
            assert!(records.len() >= acknowledged && written.starts_with(&records), "seed {seed}");
            (acknowledged, written) = (records.len(), records);
            for _ in 0..random.random_range(0..8) {
                let record: Vec<u8> = (0..random.random_range(1..100)).map(|_| random.random()).collect();
                let position = log.append(&[&record[..1], &record[1..]]).unwrap();
                written.push(record);
                if random.random_bool(0.4) {
                    sync.sync(position).unwrap();
                    acknowledged = written.len();
                }
                if random.random_bool(0.3) {
                    log.seal().unwrap();
                }
            }
            disk.lose_power(&mut random);
        }
    }
}

#[test]
fn a_flipped_bit_in_any_durable_record_refuses_the_start() {
    let disk = FakeDisk::default();
    let (mut log, mut sync, _) = disk.open_log().unwrap();
    for record in [b"first", b"other", b"third"] {
        sync.sync(log.append(&[record]).unwrap()).unwrap();
    }
    let end = disk.0.lock().bytes.len();
    log.seal().unwrap();
    for offset in 0..end {
        let damaged = FakeDisk::holding(&disk.0.lock().bytes);
        damaged.0.lock().bytes[offset] ^= 4;
        let error = damaged.open_log().err().unwrap_or_else(|| panic!("byte {offset} went unnoticed"));
        let in_version = (super::MAGIC_BYTES..PREAMBLE.len()).contains(&offset);
        assert_eq!(error.state, if in_version { SqlState::FeatureNotSupported } else { SqlState::DataCorrupted });
        assert!(error.message.contains("00000001.log"));
    }
}

#[test]
fn a_full_disk_fails_the_append_and_leaves_the_log_usable() {
    let disk = FakeDisk::default();
    let (mut log, _, _) = disk.open_log().unwrap();
    let large = vec![7; 100_000];
    disk.0.lock().capacity = Some(1000);
    log.append(&[b"before"]).unwrap();
    assert_eq!(log.append(&[&large]).unwrap_err().state, SqlState::DiskFull);
    disk.0.lock().capacity = None;
    log.append(&[b"a", &large, b"z"]).unwrap();
    assert_eq!(disk.open_log().unwrap().2, [b"before".to_vec(), [b"a", &large[..], b"z"].concat()]);
}

#[test]
fn one_sync_covers_all_that_was_written_and_a_failure_is_reported() {
    let disk = FakeDisk::default();
    let (mut log, mut sync, _) = disk.open_log().unwrap();
    let [first, second] = [b"1", b"2"].map(|record| log.append(&[record]).unwrap());
    sync.sync(first).unwrap();
    disk.0.lock().syncs_fail = true;
    sync.sync(second).unwrap();
    assert_eq!(sync.sync(log.append(&[b"3"]).unwrap()).unwrap_err().state, SqlState::IoError);
}
