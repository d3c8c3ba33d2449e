use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_incremental::{Changes, Epoch};
use millrace_scalar::{Column, Datum, SqlResult, SqlState, SqlType};
use millrace_storage::disk::{Disk, FakeDisk, Faults};
use parking_lot::Mutex;

use super::FileSink;
use crate::options::Options;
use crate::sink::{Position, SinkWriter};

const LAST_EPOCH: Epoch = 7;

/// Goes on from the folder's position, as the server does. Each epoch has one row, its number.
fn deliver(disk: &FakeDisk, epochs_per_file: Epoch, mut acknowledge: impl FnMut(Epoch)) -> SqlResult<()> {
    let options = [("path", "out"), ("format", "csv"), ("header", "false")];
    let options: BTreeMap<_, _> = options.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    let columns = [Column::new("epoch", SqlType::Int8)];
    let mut writer = FileSink::new(Options(&options))?.open_on(Arc::new(disk.clone()), &columns)?;
    let held = writer.position().map_or(0, |position| position.epoch);
    acknowledge(held);
    for epoch in held + 1..=LAST_EPOCH {
        writer.write(epoch, &Changes::from_rows(&[(vec![Datum::Int(epoch as i64)], 1)], &[SqlType::Int8]))?;
        if epoch % epochs_per_file == 0 || epoch == LAST_EPOCH {
            writer.commit(Position { epoch, checksum: 0 })?;
            acknowledge(epoch);
        }
    }
    Ok(())
}

fn visible(disk: &FakeDisk) -> String {
    let names = disk.list().unwrap().into_iter().filter(|name| !name.starts_with(['.', '_']));
    let contents = names.map(|name| {
        let file = disk.open(&name).unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read_at(&mut bytes, 0).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    });
    contents.collect()
}

fn rows_through(epoch: Epoch) -> String {
    (1..=epoch).map(|epoch| format!("{epoch}\n")).collect()
}

/// Cuts the power before and after every step, and again during each recovery if `depth` allows.
fn survives_every_crash(disk: FakeDisk, faults: &Faults, seed: u64, depth: u64) -> bool {
    let (acknowledged, crashes) = (Arc::new(Mutex::new(0)), Arc::new(Mutex::new(Vec::new())));
    let (seen, sink) = (acknowledged.clone(), crashes.clone());
    disk.set_faults(faults.clone());
    disk.observe_crashes(seed, move |crashed| sink.lock().push((crashed, *seen.lock())));
    let finished = deliver(&disk, 2 + depth, |epoch| *acknowledged.lock() = epoch).is_ok();
    let crashes = std::mem::take(&mut *crashes.lock());
    let recovers = |(crashed, acknowledged): (FakeDisk, Epoch)| {
        let shown = visible(&crashed);
        shown.starts_with(&rows_through(acknowledged))
            && rows_through(LAST_EPOCH).starts_with(&shown)
            && if depth > 0 {
                survives_every_crash(crashed, faults, seed + 1, depth - 1)
            } else {
                deliver(&crashed, 5, drop).is_ok() && visible(&crashed) == rows_through(LAST_EPOCH)
            }
    };
    finished && visible(&disk) == rows_through(LAST_EPOCH) && crashes.into_iter().all(recovers)
}

#[test]
fn each_row_appears_once_wherever_the_power_fails() {
    for seed in 0..3 {
        assert!(survives_every_crash(FakeDisk::default(), &Faults::default(), seed * 2, 1), "seed {seed}");
    }
}

#[test]
fn the_simulation_notices_a_missing_sync() {
    for name in ["/", "marker", "millrace-1"] {
        let faults = Faults { skipped_syncs: Some(name), ..Faults::default() };
        assert!(!(0..5).all(|seed| survives_every_crash(FakeDisk::default(), &faults, seed, 0)), "{name}");
    }
}

#[test]
fn a_full_disk_delays_rows_and_repeats_none() {
    for capacity in 0..60 {
        let disk = FakeDisk::default();
        disk.set_faults(Faults { capacity: Some(capacity), ..Faults::default() });
        assert_eq!(deliver(&disk, 2, drop).unwrap_err().state, SqlState::DiskFull);
        disk.set_faults(Faults::default());
        deliver(&disk, 3, drop).unwrap();
        assert_eq!(visible(&disk), rows_through(LAST_EPOCH));
    }
}
