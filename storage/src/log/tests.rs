use std::sync::Arc;

use millrace_scalar::{SqlResult, SqlState};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::frame::{MAGIC_BYTES, PREAMBLE};
use super::{FIRST_FILE, Log};
use crate::disk::{Disk, FakeDisk, Faults};

fn open(disk: &FakeDisk) -> SqlResult<(Log, Vec<Vec<u8>>)> {
    let (log, found) = Log::open(Arc::new(disk.clone()), FIRST_FILE)?;
    let mut records = Vec::new();
    found.visit(|record| {
        records.push(record.to_vec());
        Ok(())
    })?;
    Ok((log, records))
}

#[test]
fn a_loss_of_power_keeps_every_synced_record_and_invents_none() {
    for seed in 0..200 {
        let (mut random, mut disk) = (StdRng::seed_from_u64(seed), FakeDisk::default());
        let (mut written, mut acknowledged) = (Vec::new(), 0);
        for _ in 0..5 {
            let (mut log, records) = open(&disk).unwrap();
            assert!(records.len() >= acknowledged && written.starts_with(&records), "seed {seed}");
            (acknowledged, written) = (records.len(), records);
            for _ in 0..random.random_range(0..8) {
                let record: Vec<u8> = (0..random.random_range(1..100)).map(|_| random.random()).collect();
                let position = log.append(&[&record[..1], &record[1..]]).unwrap();
                written.push(record);
                if random.random_bool(0.4) {
                    position.sync().unwrap();
                    acknowledged = written.len();
                }
                match random.random_range(0..6) {
                    0 => _ = log.rotate().unwrap(),
                    1 | 2 => log.seal().unwrap(),
                    _ => {}
                }
            }
            disk = disk.after_crash(&mut random);
        }
    }
}

#[test]
fn a_flipped_bit_in_any_durable_record_refuses_the_start() {
    let disk = FakeDisk::default();
    let (mut log, _) = open(&disk).unwrap();
    for record in [b"first", b"other", b"third"] {
        log.append(&[record]).unwrap().sync().unwrap();
    }
    let file = disk.open("00000001.log").unwrap();
    let end = file.size().unwrap();
    log.seal().unwrap();
    for offset in 0..end {
        let mut byte = [0];
        file.read_at(&mut byte, offset).unwrap();
        file.write_at(&[byte[0] ^ 4], offset).unwrap();
        let error = open(&disk).err().unwrap_or_else(|| panic!("byte {offset} went unnoticed"));
        let in_version = (MAGIC_BYTES..PREAMBLE.len()).contains(&(offset as usize));
        assert_eq!(error.state, if in_version { SqlState::FeatureNotSupported } else { SqlState::DataCorrupted });
        assert!(error.message.contains("00000001.log"));
        file.write_at(&byte, offset).unwrap();
    }
    log.rotate().unwrap();
    disk.remove("00000001.log").unwrap();
    assert_eq!(open(&disk).err().unwrap().message, "file \"00000001.log\" is missing");
}

#[test]
fn a_full_disk_fails_the_append_and_leaves_the_log_usable() {
    let disk = FakeDisk::default();
    let (mut log, _) = open(&disk).unwrap();
    let large = vec![7; 100_000];
    disk.set_faults(Faults { capacity: Some(1000), ..Faults::default() });
    log.append(&[b"before"]).unwrap();
    assert_eq!(log.append(&[&large]).err().unwrap().state, SqlState::DiskFull);
    disk.set_faults(Faults::default());
    log.append(&[b"a", &large, b"z"]).unwrap();
    assert_eq!(open(&disk).unwrap().1, [b"before".to_vec(), [b"a", &large[..], b"z"].concat()]);
}

#[test]
fn one_sync_covers_all_that_was_written_and_a_failure_is_final() {
    let disk = FakeDisk::default();
    let (mut log, _) = open(&disk).unwrap();
    let [first, second] = [b"1", b"2"].map(|record| log.append(&[record]).unwrap());
    first.sync().unwrap();
    disk.set_faults(Faults { failing_syncs: Some(""), ..Faults::default() });
    second.sync().unwrap();
    let third = log.append(&[b"3"]).unwrap();
    assert_eq!(third.sync().unwrap_err().state, SqlState::IoError);
    disk.set_faults(Faults::default());
    assert!(third.sync().is_err());
}
