//! A declared source, and the three ways to read it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crossbeam_channel::{Receiver, bounded};
use millrace_incremental::Pool;
use millrace_incremental::source::{Extent, Slice, SourceReader, Waker};
use millrace_scalar::{Column, Env, Expr, SqlError, SqlResult, Volatility};
use serde::{Deserialize, Serialize};

use crate::file::{FileReader, FileSource, Replay, Until};
use crate::generator::{Generator, GeneratorReader};
use crate::kafka::{self, KafkaReader, KafkaSource};
use crate::options::{Options, invalid};
use crate::postgres::{PostgresReader, PostgresSource};
use crate::schema::Schema;
use crate::webhook::{Webhook, WebhookReader};
use crate::{FileAccess, WatermarkRule};

/// What `CREATE SOURCE` says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceDefinition {
    pub columns: Vec<Column>,
    /// The position of each generated column, with its expression over the source's columns.
    pub generated: Vec<(usize, Expr)>,
    /// The positions of the columns declared `NOT NULL`.
    pub not_null: Vec<usize>,
    /// The positions of the primary key's columns, if there is one. They are among `not_null`.
    pub key: Vec<usize>,
    /// The position of each `METADATA` column, with the name of what it holds.
    pub metadata: Vec<(usize, String)>,
    pub watermark: Option<WatermarkRule>,
    /// Names are in lower case, and so is the `envelope`, which is `append` if it is missing.
    pub options: BTreeMap<String, String>,
}

/// What a peer adds to the definition of a new source or sink.
#[derive(Default)]
pub struct Completion {
    /// The positions of the columns of a source's key.
    pub key: Vec<usize>,
    pub options: BTreeMap<String, String>,
}

/// Slices in order. `next` waits for the pool's workers, so it must not be called on one of them.
pub type Slices = Box<dyn Iterator<Item = SqlResult<Slice>> + Send>;

/// Whether the database keeps a copy of a source's rows: because it is told to, because they can change, because
/// their input cannot be read twice, or because they hold the clock.
pub fn stores_rows(options: &BTreeMap<String, String>, generated: &[(usize, Expr)]) -> bool {
    let options = Options(options);
    let is_named = |name: &str| options.get("connector").is_some_and(|connector| connector.eq_ignore_ascii_case(name));
    options.flag("store") == Ok(Some(true))
        || options.get("envelope").is_some_and(|envelope| envelope != "append")
        || ["postgres", "webhook"].into_iter().any(is_named)
        || generated.iter().any(|(_, expr)| expr.volatility() != Volatility::Immutable)
}

#[derive(Clone)]
pub struct Source(Connector);

#[derive(Clone)]
enum Connector {
    File(Arc<FileSource>),
    Generator(Arc<Generator>),
    Kafka(Arc<KafkaSource>),
    Postgres(Arc<PostgresSource>),
    Webhook(Arc<Webhook>),
}

impl Source {
    /// Validates the options. It does not look at the input, so a restart does not depend on it.
    pub fn new(definition: &SourceDefinition, env: &Env, access: &FileAccess) -> SqlResult<Self> {
        let options = Options(&definition.options);
        if options.flag("store")? == Some(false) && stores_rows(&definition.options, &definition.generated) {
            return Err(invalid("this source must store its rows").detail(
                "A key, an envelope other than append, proctime() and the postgres and webhook connectors need them.",
            ));
        }
        let schema = Schema::new(definition, env)?;
        Ok(Self(match options.connector("source", &["file", "generator", "kafka", "postgres", "webhook"])? {
            "kafka" => Connector::Kafka(Arc::new(KafkaSource::new(definition, schema, access)?)),
            _ if !definition.metadata.is_empty() => {
                return Err(SqlError::unsupported("only a source with the kafka connector has METADATA columns"));
            }
            "file" => Connector::File(Arc::new(FileSource::new(options, schema, access)?)),
            "postgres" => Connector::Postgres(Arc::new(PostgresSource::new(definition, schema, access)?)),
            "webhook" => Connector::Webhook(Arc::new(Webhook::new(options, schema)?)),
            _ => Connector::Generator(Arc::new(Generator::new(options, schema)?)),
        }))
    }

    /// Checks that the input exists and may be read.
    pub fn check_input(&self) -> SqlResult<()> {
        match &self.0 {
            Connector::File(files) => files.check_input(),
            Connector::Generator(_) | Connector::Webhook(_) => Ok(()),
            Connector::Kafka(kafka) => kafka.check_input(),
            Connector::Postgres(postgres) => postgres.check_input(),
        }
    }

    /// What its input would give without an error, and probably not as intended.
    pub fn warnings(&self) -> SqlResult<Vec<SqlError>> {
        if let Connector::File(files) = &self.0 { files.warnings() } else { Ok(Vec::new()) }
    }

    /// As [`Self::check_input`], for a source that is about to be created with this name.
    pub fn prepare(&self, name: &str) -> SqlResult<Completion> {
        match &self.0 {
            Connector::File(files) => files.prepare(),
            Connector::Kafka(kafka) => kafka.prepare(name),
            Connector::Postgres(postgres) => postgres.prepare(name),
            _ => self.check_input().map(|()| Completion::default()),
        }
    }

    /// Removes what the peer keeps for a source that has been dropped.
    pub fn release(&self) -> SqlResult<()> {
        if let Connector::Postgres(postgres) = &self.0 { postgres.release() } else { Ok(()) }
    }

    pub fn is_bounded(&self) -> bool {
        match &self.0 {
            Connector::File(files) => !files.follow,
            Connector::Generator(generator) => generator.rows.is_some(),
            Connector::Kafka(_) | Connector::Postgres(_) | Connector::Webhook(_) => false,
        }
    }

    /// A live reader that goes on after the earlier slices: these are their extents, and the watermark they left.
    pub fn open(
        &self,
        history: &[Extent],
        watermark: Option<i64>,
        wanted: &[bool],
        pool: &Pool,
        waker: Waker,
    ) -> SqlResult<Box<dyn SourceReader>> {
        let until = if self.is_bounded() { Until::End } else { Until::Dropped };
        Ok(match &self.0 {
            Connector::File(files) => {
                Box::new(FileReader::open(files, history, watermark, wanted, until, pool, waker)?)
            }
            Connector::Generator(generator) => Box::new(GeneratorReader::live(generator, history, wanted, pool, waker)),
            Connector::Kafka(kafka) => Box::new(KafkaReader::open(kafka, history, watermark, wanted, pool, waker)?),
            Connector::Postgres(postgres) => Box::new(PostgresReader::open(postgres, history, watermark, waker)?),
            Connector::Webhook(webhook) => Box::new(WebhookReader::new(webhook, watermark)),
        })
    }

    /// The rows that were accepted from these extents when they were first read. A slice that lists
    /// extents holds all that is left of those.
    pub fn replay(&self, extents: &[Extent], wanted: &[bool], pool: &Pool) -> Slices {
        match &self.0 {
            Connector::File(files) => Box::new(Replay::new(files, extents, wanted, pool)),
            Connector::Generator(generator) => {
                let open = |waker| Ok(GeneratorReader::live(generator, &[], wanted, pool, waker).repeating(extents));
                Box::new(drain(open).map(|slice| Ok(Slice { rejected: Vec::new(), ..slice? })))
            }
            Connector::Kafka(kafka) => started(kafka::Replay::new(kafka, extents, wanted, pool)),
            Connector::Postgres(_) | Connector::Webhook(_) => read_once(),
        }
    }

    /// Whether reading again depends on a peer that may be away, and that forgets old records by itself.
    pub fn is_remote_log(&self) -> bool {
        matches!(self.0, Connector::Kafka(_)) || matches!(&self.0, Connector::File(files) if files.is_remote())
    }

    /// For each partition of such a log, the last of `history` that has expired: a whole extent, or the start of one
    /// with the checksum of just that part.
    pub fn expired(&self, history: &[Extent], pool: &Pool) -> SqlResult<Vec<Extent>> {
        match &self.0 {
            Connector::Kafka(kafka) => kafka::Replay::expired(kafka, history, pool),
            Connector::File(files) => Replay::expired(files, history, pool),
            _ => Ok(Vec::new()),
        }
    }

    /// The whole records that follow `history` now.
    pub fn read_after(&self, history: &[Extent], watermark: Option<i64>, wanted: &[bool], pool: &Pool) -> Slices {
        match &self.0 {
            Connector::File(files) => {
                drain(|waker| FileReader::open(files, history, watermark, wanted, Until::Now, pool, waker))
            }
            Connector::Generator(generator) => {
                drain(|waker| Ok(GeneratorReader::live(generator, history, wanted, pool, waker).hurried()))
            }
            Connector::Kafka(kafka) => started(kafka::Replay::rest(kafka, history, watermark, wanted, pool)),
            Connector::Postgres(_) | Connector::Webhook(_) => read_once(),
        }
    }
}

fn started(replay: SqlResult<kafka::Replay>) -> Slices {
    replay.map_or_else(|error| Box::new(std::iter::once(Err(error))) as Slices, |replay| Box::new(replay))
}

fn read_once() -> Slices {
    Box::new(std::iter::once(Err(SqlError::internal("this source's rows are stored, and cannot be read again"))))
}

/// Reads to the end, or to the first error.
fn drain<R: SourceReader + 'static>(open: impl FnOnce(Waker) -> SqlResult<R>) -> Slices {
    let (sender, wakes) = bounded(1);
    // A full channel already holds a wake.
    match open(Arc::new(move || sender.try_send(()).unwrap_or(()))) {
        Ok(reader) => Box::new(Drain { reader: Some(reader), wakes }),
        Err(error) => Box::new(std::iter::once(Err(error))),
    }
}

struct Drain<R> {
    reader: Option<R>,
    wakes: Receiver<()>,
}

impl<R: SourceReader> Iterator for Drain<R> {
    type Item = SqlResult<Slice>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut reader = self.reader.take()?;
        loop {
            // The clock stands still: only a source that stores its rows reads it.
            match reader.read(0) {
                Ok(Some(slice)) => {
                    self.reader = Some(reader);
                    return Some(Ok(slice));
                }
                Ok(None) if reader.is_finished() => return None,
                Ok(None) => self.wakes.recv().expect("the reader holds the sender"),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
