//! Where a sink's changes go, and the protocol by which they arrive exactly once.
//!
//! The server keeps a sink's changes until they are committed, and gives its writer only epochs that are
//! durable, in order. The target makes whole epochs visible in one step with a [`Position`]. After a crash
//! or an error the server opens a new writer, and goes on after the position that the target has.

mod file;

use std::collections::BTreeMap;
use std::time::Duration;

pub use file::FileSink;
use millrace_incremental::{Changes, Epoch};
use millrace_scalar::{Column, SqlResult};

use crate::FileAccess;
use crate::options::Options;

/// The last epoch that a target holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub epoch: Epoch,
    /// Of that epoch's changes. It tells apart two histories that have parted at a savepoint.
    pub checksum: u32,
}

/// A writer is not used again after an error. Dropping one abandons what it has not committed.
pub trait SinkWriter: Send {
    /// What the target held when it was opened.
    fn position(&self) -> Option<Position>;
    /// Takes rows of an epoch, with the columns that the writer was opened for. Weights do not count.
    fn write(&mut self, epoch: Epoch, rows: &Changes) -> SqlResult<()>;
    /// How long written rows may wait for a commit.
    fn patience(&self) -> Duration;
    /// Whether to commit at the end of this epoch, however little time has passed.
    fn is_full(&self) -> bool;
    /// Durably publishes all that was written, and the position, or neither.
    fn commit(&mut self, position: Position) -> SqlResult<()>;
}

#[derive(Clone, Debug)]
pub enum Sink {
    /// Computes every column and discards it.
    Blackhole,
    File(FileSink),
}

impl Sink {
    /// Validates the options of `CREATE SINK`, other than those of its envelope.
    pub fn new(options: &BTreeMap<String, String>) -> SqlResult<Self> {
        let options = Options(options);
        match options.connector("sink", &["file", "blackhole"])? {
            "file" => FileSink::new(options).map(Self::File),
            _ => options.allow_only(&["connector"]).map(|()| Self::Blackhole),
        }
    }

    /// Checks that a new sink can have the target to itself.
    pub fn check_target(&self, files: &FileAccess) -> SqlResult<()> {
        match self {
            Self::Blackhole => Ok(()),
            Self::File(sink) => sink.check_target(files),
        }
    }

    /// Finishes or abandons whatever an earlier writer left under way. A blackhole has no writer.
    pub fn open(&self, columns: &[Column], files: &FileAccess) -> SqlResult<Option<Box<dyn SinkWriter>>> {
        match self {
            Self::Blackhole => Ok(None),
            Self::File(sink) => Ok(Some(Box::new(sink.open(columns, files)?))),
        }
    }
}
