//! Where a sink's changes go, and the protocol by which they arrive exactly once.
//!
//! The server keeps a sink's changes until they are committed, and gives its writer only epochs that are
//! durable, in order. The target makes whole epochs visible in one step with a [`Position`]. After a crash
//! or an error the server opens a new writer, and goes on after the position that the target has.

mod file;

use std::collections::BTreeMap;
use std::time::Duration;

pub use file::FileSink;
pub(crate) use file::{Csv, parse_duration};
use millrace_incremental::{Changes, Epoch};
use millrace_scalar::{Column, SqlResult};

use crate::kafka::KafkaSink;
use crate::options::Options;
use crate::postgres::PostgresSink;
use crate::{Completion, FileAccess};

/// The last epoch that a target holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub epoch: Epoch,
    /// Of that epoch's changes. It tells apart two histories that have parted at a savepoint.
    pub checksum: u32,
}

/// What a sink's records hold.
pub struct Layout<'a> {
    pub envelope: RecordEnvelope,
    pub fields: Vec<Column>,
    /// Those of the sink's input, and the positions among them by which two rows are one update.
    pub columns: &'a [Column],
    pub key: Option<&'a [usize]>,
    /// Columns on which no two rows of the input agree, whatever the envelope.
    pub unique_key: Option<&'a [usize]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordEnvelope {
    Append,
    Retract,
    Upsert,
    Debezium,
}

/// A writer is not used again after an error, which is a `ConnectionFailure` if it may pass by itself.
/// Dropping one abandons what it has not committed.
pub trait SinkWriter: Send {
    /// What the target held when it was opened.
    fn position(&self) -> Option<Position>;
    /// For a target that can hold part of an epoch: the last that it is known to hold whole. Its writer is given the
    /// later ones again, and leaves out what is there.
    fn repeats_after(&self) -> Option<Epoch> {
        None
    }
    /// Whether the fields of a change event are to be followed by the columns of its row before, and then after.
    fn takes_images(&self) -> bool {
        false
    }
    /// Comes before the rows of each epoch.
    fn begin(&mut self, _position: &dyn Fn() -> Position) -> SqlResult<()> {
        Ok(())
    }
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
    Kafka(KafkaSink),
    Postgres(PostgresSink),
}

impl Sink {
    /// Validates the options of `CREATE SINK`, other than those of its envelope.
    pub fn new(options: &BTreeMap<String, String>) -> SqlResult<Self> {
        let options = Options(options);
        match options.connector("sink", &["file", "kafka", "postgres", "blackhole"])? {
            "file" => FileSink::new(options).map(Self::File),
            "kafka" => KafkaSink::new(options).map(Self::Kafka),
            "postgres" => PostgresSink::new(options).map(Self::Postgres),
            _ => options.allow_only(&["connector"]).map(|()| Self::Blackhole),
        }
    }

    /// Checks that a new sink can write to the target.
    pub fn prepare(&self, name: &str, layout: &Layout, files: &FileAccess) -> SqlResult<Completion> {
        match self {
            Self::Blackhole => Ok(Completion::default()),
            Self::File(sink) => sink.check_target(&layout.fields, files).map(|()| Completion::default()),
            Self::Kafka(sink) => sink.prepare(layout, files),
            Self::Postgres(sink) => sink.prepare(name, &layout.fields, layout.key, files),
        }
    }

    /// Checks that an altered sink can still reach its target, without disturbing its writer.
    pub fn check_peer(&self, layout: &Layout, files: &FileAccess) -> SqlResult<()> {
        match self {
            Self::Blackhole => Ok(()),
            Self::File(sink) => sink.check_peer(),
            Self::Kafka(sink) => sink.check_peer(layout, files),
            Self::Postgres(sink) => sink.check_peer(files),
        }
    }

    /// Removes what the peer keeps for a sink that has been dropped.
    pub fn release(&self, files: &FileAccess) -> SqlResult<()> {
        if let Self::Postgres(sink) = self { sink.release(files) } else { Ok(()) }
    }

    /// Finishes or abandons whatever an earlier writer left under way. A blackhole has no writer.
    pub fn open(&self, layout: &Layout, files: &FileAccess) -> SqlResult<Option<Box<dyn SinkWriter>>> {
        match self {
            Self::Blackhole => Ok(None),
            Self::File(sink) => Ok(Some(Box::new(sink.open(&layout.fields, files)?))),
            Self::Kafka(sink) => sink.open(layout, files).map(Some),
            Self::Postgres(sink) => Ok(Some(Box::new(sink.open(&layout.fields, layout.key, files)?))),
        }
    }
}
