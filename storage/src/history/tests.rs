use millrace_incremental::Changes;
use millrace_incremental::spill::{InMemory, Scratch};
use millrace_scalar::{Datum, SqlState, SqlType};
use tempfile::TempDir;

use super::*;
use crate::Sign;
use crate::disk::Folder;

const AMPLE: HistoryLimits = HistoryLimits { micros: 1_000_000, bytes: 1 << 30 };
/// The changes of this epoch have not fitted in memory.
const SPILLED: Epoch = 600;

struct Fixture {
    folder: TempDir,
    disk: Arc<Folder>,
    history: History,
}

impl Fixture {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { disk: Arc::new(Folder(folder.path().to_owned())), folder, history: History::new(RelationId(9), 0) }
    }

    /// Each epoch adds a row of a kilobyte, and its number is also its time.
    fn append(&mut self, epochs: impl Iterator<Item = Epoch>, limits: HistoryLimits) {
        for epoch in epochs {
            let mut changes = RowSet::new([SqlType::Text]).encode(&[Changes::from_rows(&row(epoch), &[SqlType::Text])]);
            if epoch == SPILLED {
                changes.spill(&(Arc::new(InMemory) as Arc<dyn Scratch>));
            }
            self.history.append(epoch, &changes, epoch as i64, limits, &*self.disk);
        }
    }

    fn read(&self, after: Epoch) -> SqlResult<Vec<Epoch>> {
        let checked = |(epoch, changes): (Epoch, RowSet)| {
            assert_eq!(changes.batches(Sign::Any).flat_map(|batch| batch.to_rows()).collect::<Vec<_>>(), row(epoch));
            epoch
        };
        self.history.read(after, &RowSet::new([SqlType::Text]), self.disk.clone()).map(|it| it.map(checked)).collect()
    }
}

fn row(epoch: Epoch) -> [(Vec<Datum>, i64); 1] {
    [(vec![Datum::text(format!("{epoch:1000}"))], -2)]
}

#[test]
fn any_epoch_is_found_in_the_files_or_the_tail() {
    let mut fixture = Fixture::new();
    fixture.append((2..=1200).step_by(2), HistoryLimits { bytes: 2 << 20, ..AMPLE });
    assert!(fixture.history.segments.len() > 1 && fixture.history.tail_bytes < TAIL_BYTES);
    for after in [0, 1, 2, 255, 600, 1198, 1200, 5000] {
        assert_eq!(fixture.read(after).unwrap(), (2..=1200).step_by(2).filter(|&e| e > after).collect::<Vec<_>>());
    }
}

#[test]
fn history_ends_near_whichever_limit_comes_first() {
    for limits in [HistoryLimits { micros: 300, ..AMPLE }, HistoryLimits { bytes: 310_000, ..AMPLE }] {
        let mut fixture = Fixture::new();
        fixture.append(1..=1000, limits);
        let floor = fixture.history.floor(1000, limits);
        assert!((690..=710).contains(&floor), "{floor}");
        assert_eq!(fixture.read(floor).unwrap(), (floor + 1..=1000).collect::<Vec<_>>());
        let in_use: BTreeSet<String> = fixture.history.files().map(|(name, _)| name).collect();
        assert!(
            History::is_garbage("history-9-1", 1000, &in_use) && !History::is_garbage("history-9-1001", 1000, &in_use)
        );
        assert_eq!(fixture.history.floor(2_000_000, limits), 1000);
    }
}

#[test]
fn an_older_value_writes_over_what_came_after_it() {
    let mut fixture = Fixture::new();
    fixture.append(1..=10, AMPLE);
    fixture.history.settle(10, AMPLE, &*fixture.disk).unwrap();
    let checkpoint = fixture.history.clone();
    fixture.append(11..=400, AMPLE);
    fixture.history = checkpoint;
    fixture.append(201..=350, AMPLE);
    assert_eq!(fixture.read(0).unwrap(), (1..=10).chain(201..=350).collect::<Vec<_>>());
}

#[test]
fn damage_is_never_read_as_changes() {
    let mut fixture = Fixture::new();
    fixture.append(1..=2, AMPLE);
    fixture.history.settle(2, AMPLE, &*fixture.disk).unwrap();
    let path = fixture.folder.path().join("history-9-1");
    let whole = std::fs::read(&path).unwrap();
    for position in (0..64).chain([whole.len() - 1]) {
        let mut damaged = whole.clone();
        damaged[position] ^= 4;
        std::fs::write(&path, damaged).unwrap();
        assert_eq!(fixture.read(0).unwrap_err().state, SqlState::DataCorrupted);
    }
    std::fs::write(&path, &whole[..100]).unwrap();
    assert_eq!(fixture.read(0).unwrap_err().state, SqlState::DataCorrupted);
}
