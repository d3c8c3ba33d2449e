//! The producer, and what it has yet to hear back about.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use millrace_incremental::{Changes, Epoch};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};

use super::KafkaSink;
use super::encode::{Encoder, Record};
use super::tail::{self, Label, Stamp, Tail};
use crate::FileAccess;
use crate::kafka::client::{TIMEOUT, Troubles, describe, describe_code};
use crate::sink::{Position, SinkWriter};

/// A commit follows the epoch that brings this much, which keeps a transaction well within its timeout.
const FULL_BYTES: usize = 64 << 20;
/// How often it looks for new partitions.
const SURVEY_INTERVAL: Duration = Duration::from_secs(30);
/// A poll always takes this long.
const POLL: Duration = Duration::from_millis(2);

#[derive(Default)]
struct Deliveries {
    troubles: Troubles,
    count: AtomicU64,
    first_error: Mutex<Option<KafkaError>>,
}

impl ClientContext for Deliveries {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.troubles.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.troubles.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        self.count.fetch_add(1, Ordering::Relaxed);
        if let Err((error, _)) = result {
            self.first_error.lock().get_or_insert_with(|| error.clone());
        }
    }
}

pub(super) struct KafkaWriter {
    sink: KafkaSink,
    producer: BaseProducer<Deliveries>,
    encoder: Encoder,
    /// By partition, as they were when the writer was opened; and the newest among them.
    tails: Vec<Option<Tail>>,
    newest: Option<Stamp>,
    /// The topic's partitions, and when they were counted.
    partitions: (usize, Instant),
    /// Of the epoch being written, unless it is committed.
    stamp: Option<Stamp>,
    label: Label,
    sequence: u64,
    sent: u64,
    /// `None` until a record follows the last commit.
    uncommitted_bytes: Option<usize>,
}

impl KafkaWriter {
    pub fn open(sink: &KafkaSink, encoder: Encoder, files: &FileAccess) -> SqlResult<Self> {
        // A producer would wait out its timeout, and not say that the topic is missing.
        sink.topic.consumer(&[], files)?.connect()?;
        let transactional_id = format!("millrace-{}", sink.id());
        let mut settings = vec![("enable.idempotence", "true"), ("queue.buffering.max.kbytes", "16384")];
        if sink.has_transactions {
            settings.extend([("transactional.id", transactional_id.as_str()), ("transaction.timeout.ms", "300000")]);
        } else {
            // A record that fails must take those after it along, or a tail would hide the gap.
            settings.push(("enable.gapless.guarantee", "true"));
        }
        let mut writer = Self {
            sink: sink.clone(),
            producer: sink.topic.client(&settings, Deliveries::default(), files)?,
            encoder,
            tails: Vec::new(),
            newest: None,
            partitions: (0, Instant::now()),
            stamp: None,
            label: Label::default(),
            sequence: 0,
            sent: 0,
            uncommitted_bytes: None,
        };
        // Knowing the brokers spares the producer a pause before it looks for its coordinator.
        writer.count_partitions()?;
        if sink.has_transactions {
            // This fences the earlier writer and settles its transaction, so it comes before the tails are read.
            writer.producer.init_transactions(TIMEOUT).map_err(|error| {
                writer.failure(&error).hint("If the brokers do not support transactions, set transactions = false.")
            })?;
        }
        writer.tails = tail::find(sink, files)?;
        writer.partitions.0 = writer.tails.len();
        writer.newest = writer.tails.iter().flatten().max_by_key(|tail| tail.order()).map(|tail| tail.stamp);
        if writer.newest.is_some_and(|newest| newest.partitions > writer.tails.len()) {
            return Err(replaced(&sink.topic.name));
        }
        Ok(writer)
    }

    fn count_partitions(&mut self) -> SqlResult<()> {
        let metadata = self.producer.client().fetch_metadata(Some(&self.sink.topic.name), TIMEOUT);
        let count =
            metadata.map_err(|error| self.failure(&error))?.topics().first().map_or(0, |it| it.partitions().len());
        self.partitions = (self.partitions.0.max(count), Instant::now());
        Ok(())
    }

    fn send(&mut self, record: &Record, partition: usize) -> SqlResult<()> {
        if self.uncommitted_bytes.is_none() && self.sink.has_transactions {
            self.producer.begin_transaction().map_err(|error| self.failure(&error))?;
        }
        let (key, value) = (record.key(), record.value());
        *self.uncommitted_bytes.get_or_insert(0) += key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len);
        let addressed = BaseRecord::to(&self.sink.topic.name).partition(partition as i32);
        let mut message = BaseRecord { key, payload: value, ..addressed.headers(self.label.headers(self.sequence)) };
        while let Err((error, returned)) = self.producer.send(message) {
            let delivered = self.delivered();
            if error.rdkafka_error_code() != Some(Code::QueueFull) || delivered == self.sent {
                return Err(self.failure(&error));
            }
            self.await_deliveries(delivered + 1)?;
            message = returned;
        }
        self.sent += 1;
        Ok(())
    }

    fn delivered(&self) -> u64 {
        self.producer.context().count.load(Ordering::Relaxed)
    }

    /// Gives up if nothing is delivered for a while, so that the sink's status tells of it.
    fn await_deliveries(&self, count: u64) -> SqlResult<()> {
        let mut last = (self.delivered(), Instant::now());
        loop {
            let delivered = self.delivered();
            if let Some(error) = self.producer.context().first_error.lock().take() {
                return Err(self.failure(&error));
            } else if delivered >= count {
                return Ok(());
            } else if delivered > last.0 {
                last = (delivered, Instant::now());
            } else if last.1.elapsed() > TIMEOUT {
                return Err(self.failure(&KafkaError::Global(Code::MessageTimedOut)));
            }
            self.producer.poll(POLL);
        }
    }

    fn failure(&self, error: &KafkaError) -> SqlError {
        let fatal = self.producer.client().fatal_error().map(|(code, _)| code);
        let (code, cause) = match (fatal, error) {
            (Some(code), _) => (Some(code), describe_code(code)),
            (None, KafkaError::Transaction(error)) => (Some(error.code()), error.to_string()),
            (None, error) => (error.rdkafka_error_code(), describe(error)),
        };
        let refusal =
            |state| SqlError::new(state, format!("could not write to topic \"{}\": {cause}", self.sink.topic.name));
        match code {
            Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::QueueFull) => {
                refusal(SqlState::ProgramLimitExceeded)
                    .hint("Raise properties.message.max.bytes with ALTER SINK, and the topic's max.message.bytes.")
            }
            Some(
                Code::TopicAuthorizationFailed
                | Code::TransactionalIdAuthorizationFailed
                | Code::ClusterAuthorizationFailed,
            ) => refusal(SqlState::InsufficientPrivilege),
            Some(Code::InvalidRecord) => refusal(SqlState::DataException).hint("A compacted topic needs a key."),
            Some(Code::UnsupportedFeature | Code::UnsupportedVersion) => refusal(SqlState::FeatureNotSupported),
            Some(Code::Fenced | Code::ProducerFenced) => {
                refusal(SqlState::ObjectInUse).detail("Another producer has taken this sink's transactional id.")
            }
            _ => self.sink.topic.failure(&cause, &self.producer.context().troubles),
        }
    }
}

impl SinkWriter for KafkaWriter {
    fn position(&self) -> Option<Position> {
        self.newest.map(|newest| newest.position)
    }

    fn repeats_after(&self) -> Option<Epoch> {
        self.newest.map(|newest| newest.whole)
    }

    fn takes_images(&self) -> bool {
        true
    }

    fn begin(&mut self, position: &dyn Fn() -> Position) -> SqlResult<()> {
        let position = position();
        let is_repeated = |newest: &Stamp| position.epoch <= newest.position.epoch;
        let stamp = match self.stamp.or(self.newest.filter(is_repeated)) {
            Some(earlier) => Stamp { position, ..earlier },
            None => {
                if self.partitions.1.elapsed() > SURVEY_INTERVAL {
                    self.count_partitions()?;
                }
                Stamp { position, whole: position.epoch.saturating_sub(1), partitions: self.partitions.0 }
            }
        };
        (self.stamp, self.label, self.sequence) = (Some(stamp), Label::new(self.sink.id(), stamp), 0);
        Ok(())
    }

    fn write(&mut self, epoch: Epoch, rows: &Changes) -> SqlResult<()> {
        let partitions = self.stamp.expect("an epoch is begun before it is written").partitions;
        let (columns, mut record) = (self.encoder.columns(epoch, rows), Record::default());
        for row in 0..rows.len() {
            self.encoder.encode(&columns, row, &mut record)?;
            let partition = record.partition(epoch, self.sequence, partitions);
            let tail = self.tails.get(partition).and_then(Option::as_ref);
            if tail.is_none_or(|tail| tail.order() < (epoch, self.sequence)) {
                self.send(&record, partition)?;
            }
            self.sequence += 1;
        }
        Ok(())
    }

    fn patience(&self) -> Duration {
        self.sink.commit_interval
    }

    fn is_full(&self) -> bool {
        self.uncommitted_bytes.is_some_and(|bytes| bytes >= FULL_BYTES)
    }

    fn commit(&mut self, _: Position) -> SqlResult<()> {
        self.await_deliveries(self.sent)?;
        if self.uncommitted_bytes.take().is_some() && self.sink.has_transactions {
            self.producer.commit_transaction(TIMEOUT).map_err(|error| self.failure(&error))?;
        }
        self.stamp = None;
        Ok(())
    }
}

pub(super) fn replaced(topic: &str) -> SqlError {
    SqlError::new(SqlState::ObjectNotInPrerequisiteState, format!("topic \"{topic}\" was truncated or replaced"))
        .hint("Drop the sink and create it again.")
}
