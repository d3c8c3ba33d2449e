use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_incremental::Weight;
use millrace_scalar::{SqlResult, SqlState};

use super::{Checkpoints, Increment};
use crate::disk::{Disk, FakeDisk, Faults};

fn commit(checkpoints: &mut Checkpoints, changes: impl Iterator<Item = (u64, Weight)>) -> SqlResult<u64> {
    let records: Vec<_> = changes.map(|(key, weight)| (key.to_be_bytes(), weight)).collect();
    checkpoints.commit(Increment { collections: [7].into(), contents: b"rest".to_vec(), first_log: 2 }, |out| {
        records.iter().try_for_each(|(record, weight)| out.push(7, record, *weight))
    })
}

fn read(disk: &FakeDisk) -> SqlResult<BTreeMap<u64, Weight>> {
    let mut found = BTreeMap::new();
    let checkpoints = Checkpoints::open(Arc::new(disk.clone()))?;
    checkpoints.read(7, |record, weight| _ = found.insert(u64::from_be_bytes(record.try_into().unwrap()), weight))?;
    assert_eq!(checkpoints.contents(), b"rest");
    Ok(found)
}

#[test]
fn writes_follow_the_change_and_the_size_follows_what_is_live() {
    let disk = FakeDisk::default();
    let mut checkpoints = Checkpoints::open(Arc::new(disk.clone())).unwrap();
    let full = commit(&mut checkpoints, (0..30_000).map(|key| (key, 1))).unwrap();
    for start in (0..12_000).step_by(300) {
        let slide = (start..start + 300).flat_map(|key| [(key, -1), (key + 30_000, 200), (key + 30_000, -199)]);
        let written = commit(&mut checkpoints, slide).unwrap();
        assert!(written < full / 20, "{written} of {full} bytes, with {} runs", checkpoints.manifest.runs.len());
        checkpoints.compact().unwrap();
        assert!(checkpoints.total_bytes() < 2 * full && disk.list().unwrap().len() < 12);
    }
    assert_eq!(read(&disk).unwrap(), (12_000..42_000).map(|key| (key, 1)).collect());
    checkpoints.commit(Increment { collections: [].into(), contents: Vec::new(), first_log: 2 }, |_| Ok(())).unwrap();
    assert_eq!(disk.list().unwrap(), ["manifest"]);
}

#[test]
fn what_only_grows_is_seldom_rewritten_and_stays_in_few_runs() {
    let disk = FakeDisk::default();
    let mut checkpoints = Checkpoints::open(Arc::new(disk.clone())).unwrap();
    let mut rewritten = 0;
    for start in (0..12_000).step_by(200) {
        commit(&mut checkpoints, (start..start + 200).map(|key| (key, 1))).unwrap();
        let first_new = checkpoints.next_run;
        checkpoints.compact().unwrap();
        let runs = &checkpoints.manifest.runs;
        rewritten += runs.iter().filter(|run| run.number >= first_new).map(|run| run.bytes).sum::<u64>();
        assert!(runs.len() <= 12);
    }
    assert!(rewritten < 3 * checkpoints.total_bytes());
    assert_eq!(read(&disk).unwrap(), (0..12_000).map(|key| (key, 1)).collect());
}

#[test]
fn negative_weights_that_cancel_nothing_are_not_merged_again_and_again() {
    let disk = FakeDisk::default();
    let mut checkpoints = Checkpoints::open(Arc::new(disk.clone())).unwrap();
    commit(&mut checkpoints, (0..1000).map(|key| (key, -1))).unwrap();
    checkpoints.compact().unwrap();
    let oldest = checkpoints.manifest.runs[0].number;
    commit(&mut checkpoints, [(1000, -1)].into_iter()).unwrap();
    checkpoints.compact().unwrap();
    assert_eq!(checkpoints.manifest.runs[0].number, oldest);
    assert_eq!(read(&disk).unwrap(), (0..=1000).map(|key| (key, -1)).collect());
}

#[test]
fn a_checkpoint_that_fills_the_disk_leaves_the_last_one() {
    let disk = FakeDisk::default();
    let mut checkpoints = Checkpoints::open(Arc::new(disk.clone())).unwrap();
    commit(&mut checkpoints, [(1, 1)].into_iter()).unwrap();
    disk.set_faults(Faults { capacity: Some(1000), ..Faults::default() });
    assert_eq!(commit(&mut checkpoints, (0..1000).map(|key| (key, 1))).unwrap_err().state, SqlState::DiskFull);
    commit(&mut checkpoints, [(2, -3)].into_iter()).unwrap();
    assert_eq!(read(&disk).unwrap(), [(1, 1), (2, -3)].into());
}

#[test]
fn a_flipped_bit_in_any_file_is_named() {
    let disk = FakeDisk::default();
    commit(&mut Checkpoints::open(Arc::new(disk.clone())).unwrap(), (0..3).map(|key| (key, 1))).unwrap();
    for name in disk.list().unwrap() {
        let file = disk.open(&name).unwrap();
        for offset in 0..file.size().unwrap() {
            let mut byte = [0];
            file.read_at(&mut byte, offset).unwrap();
            file.write_at(&[byte[0] ^ 16], offset).unwrap();
            let error = read(&disk).unwrap_err();
            assert!(error.state == SqlState::DataCorrupted && error.message.contains(&name), "{error}");
            file.write_at(&byte, offset).unwrap();
        }
    }
}
