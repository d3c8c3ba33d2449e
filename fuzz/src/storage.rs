//! Damage to stored files: the log, runs, history and the manifest.

use std::sync::Arc;

use millrace_incremental::Changes;
use millrace_incremental::plan::{HistoryLimits, RelationId};
use millrace_scalar::{Datum, SqlResult, SqlType};
use millrace_storage::disk::{Disk, FakeDisk};
use millrace_storage::{Checkpoints, History, Increment, Log, RowSet};

use super::accepted;

const COLLECTION: u64 = 7;
const LIMITS: HistoryLimits = HistoryLimits { micros: 1000, bytes: 1 << 20 };

/// Every four bytes of the input are one edit to good files. Reading them must fail or give what was written, except
/// that the log may lose its end.
pub fn stored(input: &[u8]) {
    let disk: Arc<dyn Disk> = Arc::new(FakeDisk::default());
    let records: Vec<Vec<u8>> = (1..=8).map(|number| vec![number; 5 * usize::from(number)]).collect();
    let history = write(&disk, &records).unwrap();
    let past = read_history(&history, &disk).unwrap();
    let mut names = disk.list().unwrap();
    names.sort();
    input.as_chunks().0.iter().for_each(|&edit| damage(&*disk, &names, edit));

    assert!(accepted(read_checkpoint(&disk)).is_none_or(|found| found == records));
    assert!(accepted(read_history(&history, &disk)).is_none_or(|found| found == past));
    assert!(accepted(read_log(&disk)).is_none_or(|found| records.starts_with(&found)));
}

fn write(disk: &Arc<dyn Disk>, records: &[Vec<u8>]) -> SqlResult<History> {
    let mut checkpoints = Checkpoints::open(disk.clone())?;
    for half in records.chunks(records.len() / 2) {
        let increment = Increment { collections: [COLLECTION].into(), contents: b"catalog".to_vec(), first_log: 1 };
        checkpoints.commit(increment, |out| half.iter().try_for_each(|record| out.push(COLLECTION, record, 1)))?;
    }
    let ((mut log, _), mut history) = (Log::open(disk.clone(), 1)?, History::new(RelationId(1), 0));
    for (epoch, record) in (1..).zip(records) {
        log.append(&[record])?.sync()?;
        let row = Changes::from_rows(&[(vec![Datum::text(format!("{record:?}"))], 1)], &[SqlType::Text]);
        history.append(epoch, &RowSet::new([SqlType::Text]).encode(&[row]), 0, LIMITS, &**disk);
        history.settle(0, LIMITS, &**disk)?;
    }
    Ok(history)
}

fn damage(disk: &dyn Disk, names: &[String], [choice, high, low, value]: [u8; 4]) {
    let file = disk.open(&names[usize::from(choice / 4) % names.len()]).unwrap();
    let mut bytes = vec![0; file.size().unwrap() as usize];
    file.read_at(&mut bytes, 0).unwrap();
    let Some(at) = usize::from(u16::from_be_bytes([high, low])).checked_rem(bytes.len()) else { return };
    match choice % 4 {
        0 => bytes[at] ^= value,
        1 => bytes[at..].iter_mut().take(8).for_each(|byte| *byte = value),
        2 => bytes.truncate(at),
        _ => _ = bytes.drain(at..bytes.len().min(at + usize::from(value))),
    }
    file.truncate(0).and(file.write_at(&bytes, 0)).unwrap();
}

fn read_checkpoint(disk: &Arc<dyn Disk>) -> SqlResult<Vec<Vec<u8>>> {
    let (checkpoints, mut found) = (Checkpoints::open(disk.clone())?, Vec::new());
    checkpoints.read(COLLECTION, |record, _| found.push(record.to_vec())).map(|()| found)
}

fn read_history(history: &History, disk: &Arc<dyn Disk>) -> SqlResult<Vec<(u64, Vec<u8>)>> {
    let epochs = history.read(0, &RowSet::new([SqlType::Text]), disk.clone());
    epochs.map(|epoch| epoch.map(|(epoch, changes)| (epoch, changes.pack()))).collect()
}

fn read_log(disk: &Arc<dyn Disk>) -> SqlResult<Vec<Vec<u8>>> {
    let mut found = Vec::new();
    Log::open(disk.clone(), 1)?.1.visit(|record| {
        found.push(record.to_vec());
        Ok(())
    })?;
    Ok(found)
}
