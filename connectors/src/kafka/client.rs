//! A topic, and the clients that reach it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::path::Path;
use std::time::{Duration, Instant};

use millrace_scalar::{SqlError, SqlResult, SqlState};
use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedHeaders, BorrowedMessage, Header, Headers};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use crate::FileAccess;
use crate::options::{Options, invalid, invalid_value};

pub(super) const PROPERTY_PREFIX: &str = "properties.";

/// How long a request may go unanswered before the brokers count as unreachable.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

/// The properties that may be set; a name that ends with a dot stands for all that start so. It is a list of what is
/// allowed because librdkafka has others that load libraries, run commands and write files, and may gain more.
const ALLOWED: &str = "security.protocol sasl.mechanism sasl.mechanisms sasl.username sasl.password ssl.ca.location \
    ssl.ca.pem ssl.certificate.location ssl.certificate.pem ssl.key.location ssl.key.pem ssl.key.password \
    ssl.keystore.location ssl.keystore.password ssl.crl.location ssl.cipher.suites ssl.curves.list ssl.sigalgs.list \
    ssl.endpoint.identification.algorithm enable.ssl.certificate.verification client. group.id transactional.id \
    transaction.timeout.ms socket. fetch. queued. queue.buffering. reconnect. retry. request.timeout.ms batch. \
    compression. linger.ms message.max.bytes receive.message.max.bytes max.partition.fetch.bytes check.crcs \
    connections.max.idle.ms broker.address. metadata.max.age.ms topic.metadata. allow.auto.create.topics";

/// An offset for each partition, by its number.
pub(super) type Offsets = Vec<i64>;

#[derive(Clone)]
pub(super) struct Topic {
    pub name: String,
    brokers: String,
    properties: BTreeMap<String, String>,
}

impl std::fmt::Debug for Topic {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} at {}", self.name, self.brokers)
    }
}

impl Topic {
    pub fn new(options: Options) -> SqlResult<Self> {
        let (brokers, name) = (options.require("brokers", "localhost:9092")?, options.require("topic", "events")?);
        if brokers.trim().is_empty() || brokers.contains('@') {
            return Err(invalid("option \"brokers\" takes a list of host:port")
                .hint("A login goes in properties.sasl.username and properties.sasl.password."));
        }
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if !(1..250).contains(&name.len()) || !name.bytes().all(is_legal) {
            return Err(invalid_value("topic", name).hint("A topic's name has up to 249 letters, digits, ., _ and -."));
        }
        let mut properties = BTreeMap::new();
        for (name, value) in options.0 {
            if let Some(name) = name.strip_prefix(PROPERTY_PREFIX) {
                check_property(name, value)?;
                properties.insert(name.to_owned(), value.clone());
            }
        }
        Ok(Self { name: name.to_owned(), brokers: brokers.to_owned(), properties })
    }

    /// The user's properties override `defaults`.
    pub fn client<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        defaults: &[(&str, &str)],
        context: C,
        files: &FileAccess,
    ) -> SqlResult<T> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("client.id", "millrace").set("enable.metrics.push", "false");
        config.set("socket.keepalive.enable", "true").set("reconnect.backoff.max.ms", "2000");
        // By default a producer would bring back a topic that has been deleted, with another number of partitions.
        config.set("allow.auto.create.topics", "false");
        config.extend(defaults.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        // A consumer must not take the place of a sink's producer, nor a producer be left without its own.
        let is_transactional = config.get("transactional.id").is_some();
        for (name, value) in
            self.properties.iter().filter(|(name, _)| is_transactional || !name.starts_with("transaction"))
        {
            match name.ends_with(".location") {
                true => config.set(name, files.resolve(Path::new(value))?.to_string_lossy()),
                false => config.set(name, value),
            };
        }
        config.set_log_level(RDKafkaLogLevel::Error).create_with_context(context).map_err(bad_configuration)
    }

    /// It joins no group, and reads only what is committed unless `settings` say otherwise.
    pub fn consumer(&self, settings: &[(&str, &str)], files: &FileAccess) -> SqlResult<Consumer> {
        let defaults = [
            ("group.id", "millrace"),
            ("isolation.level", "read_committed"),
            ("auto.offset.reset", "error"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("queued.max.messages.kbytes", "32768"),
            // The default leaves the brokers idle for a second each time the queue is full.
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.wait.max.ms", "250"),
        ];
        let client = self.client(&[&defaults, settings].concat(), Troubles::default(), files)?;
        Ok(Consumer { client: Some(client), topic: self.clone() })
    }

    /// A fault that may pass is a `ConnectionFailure`.
    pub fn failure(&self, cause: impl std::fmt::Display, troubles: &Troubles) -> SqlError {
        let message = format!("could not reach topic \"{}\" at {}: {cause}", self.name, self.brokers);
        let error = SqlError::new(SqlState::ConnectionFailure, message);
        troubles.last.lock().take().into_iter().fold(error, SqlError::detail)
    }
}

fn check_property(name: &str, value: &str) -> SqlResult<()> {
    let matches = |allowed: &str| allowed == name || (allowed.ends_with('.') && name.starts_with(allowed));
    if !ALLOWED.split_whitespace().any(matches) {
        return Err(invalid(format!("property \"{name}\" cannot be set"))
            .detail("Only those for security, connections, fetching and batching can; none that loads or runs code.")
            .hint(format!("The properties are: {}.", ALLOWED.replace(". ", ".* ").replace(' ', ", "))));
    } else if name.starts_with("sasl.mechanism") && !["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].contains(&value) {
        return Err(SqlError::unsupported(format!("the SASL mechanism \"{value}\" is not supported"))
            .hint("The mechanisms are PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512."));
    }
    ClientConfig::new().set(name, value).create_native_config().map(drop).map_err(bad_configuration)
}

fn bad_configuration(error: KafkaError) -> SqlError {
    // The error's own text would show the value, which may be a password.
    let cause = match error {
        KafkaError::ClientConfig(_, description, ..) | KafkaError::ClientCreation(description) => description,
        other => other.to_string(),
    };
    invalid(format!("invalid Kafka properties: {}", cause.trim_end()))
}

pub(super) fn describe(error: &KafkaError) -> String {
    error.rdkafka_error_code().map_or_else(|| error.to_string(), describe_code)
}

/// A code prints as its name and then its description, as in `Fenced (Local: fenced)`.
pub(super) fn describe_code(code: Code) -> String {
    let text = code.to_string();
    let description = text.split_once(" (").and_then(|(_, rest)| rest.strip_suffix(')')).unwrap_or(&text);
    description.trim_start_matches("Local: ").trim_start_matches("Broker: ").to_owned()
}

/// What librdkafka has said in the background. It explains why a request has timed out.
#[derive(Default)]
pub(super) struct Troubles {
    last: Mutex<Option<String>>,
}

impl ClientContext for Troubles {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, message, "librdkafka");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if !matches!(error.rdkafka_error_code(), Some(Code::PartitionEOF | Code::AllBrokersDown)) {
            // Without its timings, the same trouble reads the same each time.
            *self.last.lock() = reason.split(" (after ").next().map(str::to_owned);
        }
    }
}

impl ConsumerContext for Troubles {}

pub(super) struct Consumer {
    client: Option<BaseConsumer<Troubles>>,
    pub topic: Topic,
}

impl Consumer {
    pub fn client(&self) -> &BaseConsumer<Troubles> {
        self.client.as_ref().expect("only dropping takes it")
    }

    pub fn failure(&self, error: &KafkaError) -> SqlError {
        self.topic.failure(describe(error), self.client().context())
    }

    pub fn timed_out(&self) -> SqlError {
        self.failure(&KafkaError::Global(Code::OperationTimedOut))
    }

    /// Counts the partitions for a consumer that nobody polls yet. A refusal ends the wait early.
    pub fn connect(&self) -> SqlResult<usize> {
        let started = Instant::now();
        let (mut patience, mut refusal) = (Duration::from_millis(500), None);
        loop {
            let outcome = self.partitions(patience);
            let is_refused = self.drain_errors(outcome.is_err());
            refusal = self.client().context().last.lock().take().or(refusal);
            match outcome {
                Err(error) if is_refused || started.elapsed() + patience >= TIMEOUT => {
                    return Err(refusal.into_iter().fold(error, SqlError::detail));
                }
                Err(error) if error.state == SqlState::ConnectionFailure => std::thread::sleep(patience / 4),
                outcome => return outcome,
            }
            patience *= 2;
        }
    }

    /// For a consumer that reads nothing. Gives whether the brokers have refused it.
    pub fn drain_errors(&self, are_expected: bool) -> bool {
        let events = std::iter::from_fn(|| self.client().poll(Duration::from_millis(u64::from(are_expected))));
        let codes = events.filter_map(|event| event.err()?.rdkafka_error_code());
        codes.filter(|code| matches!(code, Code::AllBrokersDown | Code::Authentication | Code::SSL)).count() > 0
    }

    pub fn partitions(&self, timeout: Duration) -> SqlResult<usize> {
        let name = &self.topic.name;
        let metadata = self.client().fetch_metadata(Some(name), timeout).map_err(|error| self.failure(&error))?;
        let topic = metadata.topics().first();
        let count = topic.map_or(0, |topic| topic.partitions().len());
        match topic.and_then(|topic| topic.error()).map(Code::from) {
            None if count > 0 => Ok(count),
            None | Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => {
                Err(SqlError::new(SqlState::UndefinedObject, format!("topic \"{name}\" does not exist")))
            }
            Some(Code::TopicAuthorizationFailed) => {
                Err(SqlError::new(SqlState::InsufficientPrivilege, format!("permission denied for topic \"{name}\"")))
            }
            Some(code) => Err(self.topic.failure(describe_code(code), self.client().context())),
        }
    }

    /// The offsets of each partition's beginning, of its end, or of its first record at a time in milliseconds. That
    /// is negative where there is no such record.
    pub fn offsets(&self, partitions: usize, point: Offset) -> SqlResult<Offsets> {
        let ask =
            |range: Range<usize>| self.client().offsets_for_times(self.list(range.map(|it| (it, point))), TIMEOUT);
        let found = match ask(0..partitions) {
            // The mock brokers of older librdkafkas, as in kcat, answer for only one partition at a time.
            Err(error) if error.rdkafka_error_code() == Some(Code::Unknown) => {
                (0..partitions).map(|it| ask(it..it + 1)).collect()
            }
            found => found.map(|found| vec![found]),
        };
        let (found, mut offsets) = (found.map_err(|error| self.failure(&error))?, vec![-1; partitions]);
        for element in found.iter().flat_map(TopicPartitionList::elements) {
            element.error().map_err(|error| self.failure(&error))?;
            if let (Offset::Offset(found), Some(offset)) =
                (element.offset(), offsets.get_mut(element.partition() as usize))
            {
                *offset = found;
            }
        }
        if !matches!(point, Offset::Offset(_)) && offsets.contains(&-1) {
            return Err(self.topic.failure("a partition has no offsets", self.client().context()));
        }
        Ok(offsets)
    }

    pub fn list(&self, offsets: impl IntoIterator<Item = (usize, Offset)>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.topic.name, partition as i32, offset).expect("offsets are not negative");
        }
        list
    }

    /// Starts to read some more partitions.
    pub fn assign(&self, offsets: impl IntoIterator<Item = (usize, i64)>) -> SqlResult<()> {
        let list = self.list(offsets.into_iter().map(|(partition, offset)| (partition, Offset::Offset(offset))));
        self.client().incremental_assign(&list).map_err(|error| self.failure(&error))
    }

    pub fn unassign(&self, partition: usize) -> SqlResult<()> {
        self.client()
            .incremental_unassign(&self.list([(partition, Offset::Invalid)]))
            .map_err(|error| self.failure(&error))
    }

    /// The offset after all that has been polled, which includes the markers of transactions.
    pub fn positions(&self) -> Vec<(usize, i64)> {
        let Ok(list) = self.client().position() else { return Vec::new() };
        let elements = list.elements();
        let known = elements.iter().filter_map(|element| match element.offset() {
            Offset::Offset(offset) => Some((element.partition() as usize, offset)),
            _ => None,
        });
        known.collect()
    }

    /// Fails if librdkafka would skip records after this error, or has given up. It tries again after any other.
    pub fn check_recoverable(&self, error: &KafkaError) -> SqlResult<()> {
        let is_final = matches!(error, KafkaError::MessageConsumptionFatal(_))
            || matches!(
                error.rdkafka_error_code(),
                Some(Code::BadMessage | Code::BadCompression | Code::NotImplemented | Code::MessageSizeTooLarge)
            );
        if !is_final {
            return Ok(());
        }
        let message = format!("could not read topic \"{}\": {}", self.topic.name, describe(error));
        Err(self
            .client()
            .context()
            .last
            .lock()
            .take()
            .into_iter()
            .fold(SqlError::new(SqlState::IoError, message), SqlError::detail))
    }
}

impl Drop for Consumer {
    /// Closing waits for the brokers, which the caller should not.
    fn drop(&mut self) {
        let client = self.client.take();
        drop(std::thread::Builder::new().name("kafka-close".to_owned()).spawn(move || drop(client)));
    }
}

/// Leaves out a header whose name is not UTF-8, at which the library panics.
pub(super) fn headers<'a>(message: &'a BorrowedMessage) -> impl Iterator<Item = Header<'a, &'a [u8]>> {
    let get = |headers: &'a BorrowedHeaders, index| catch_unwind(|| headers.try_get(index)).ok().flatten();
    message
        .headers()
        .into_iter()
        .flat_map(move |headers| (0..headers.count()).filter_map(move |index| get(headers, index)))
}

/// As in `0:120,1:98`.
pub(super) fn show_offsets(offsets: &[i64]) -> String {
    offsets.iter().enumerate().map(|(partition, offset)| format!("{partition}:{offset}")).collect::<Vec<_>>().join(",")
}

pub(super) fn parse_offsets(text: &str) -> Option<BTreeMap<usize, i64>> {
    let pair = |pair: &str| {
        let (partition, offset) = pair.split_once(':')?;
        Some((partition.trim().parse().ok()?, offset.trim().parse().ok().filter(|offset| *offset >= 0)?))
    };
    text.split(',').map(pair).collect()
}
