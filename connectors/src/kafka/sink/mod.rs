//! The `kafka` sink.
//!
//! An epoch's records, their order and their partitions follow from its changes alone, and each record says which it
//! is. So the last record in each partition tells a new writer what to leave out when it is given an epoch again.

mod encode;
mod tail;
mod writer;

use std::collections::BTreeMap;
use std::time::Duration;

use millrace_scalar::SqlResult;
use rdkafka::Offset;

use self::encode::Encoder;
use self::writer::KafkaWriter;
use super::Format;
use super::client::{Topic, show_offsets};
use crate::options::{Options, invalid, invalid_value};
use crate::sink::{Layout, SinkWriter, parse_duration};
use crate::{Completion, FileAccess};

/// The options in which `CREATE` leaves the sink's identity, and the offsets before which it has written nothing.
const SETTLED_ID: &str = "_id";
const SETTLED_START: &str = "_start";

const DEFAULT_COMMIT_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct KafkaSink {
    topic: Topic,
    format: Format,
    options: BTreeMap<String, String>,
    has_transactions: bool,
    commit_interval: Duration,
}

impl std::fmt::Debug for KafkaSink {
    /// The options hold passwords.
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.topic.fmt(formatter)
    }
}

impl KafkaSink {
    pub(crate) fn new(options: Options) -> SqlResult<Self> {
        let (topic, format) = (Topic::new(options)?, Format::new(options)?);
        format.allow_only(options, &["key", "transactions", "commit_interval"])?;
        let has_transactions = options.flag("transactions")?.unwrap_or(true);
        if !has_transactions && options.0.keys().any(|name| name.starts_with("properties.transaction")) {
            return Err(invalid("a sink without transactions takes no properties for them"));
        }
        let interval = |text| {
            let interval = parse_duration(text).filter(|interval| interval.as_secs() <= 60);
            interval
                .ok_or_else(|| invalid_value("commit_interval", text).hint("It takes a duration of up to a minute."))
        };
        let commit_interval = options.get("commit_interval").map_or(Ok(DEFAULT_COMMIT_INTERVAL), interval)?;
        Ok(Self { topic, format, options: options.0.clone(), has_transactions, commit_interval })
    }

    /// Checks a new sink against the brokers and the registry, and gives it an identity.
    pub(crate) fn prepare(&self, layout: &Layout, files: &FileAccess) -> SqlResult<Completion> {
        let consumer = self.topic.consumer(&[], files)?;
        let ends = consumer.offsets(consumer.connect()?, Offset::End)?;
        Encoder::new(self, layout)?;
        let options = [(SETTLED_START, show_offsets(&ends)), (SETTLED_ID, format!("{:016x}", rand::random::<u64>()))];
        Ok(Completion { options: options.map(|(name, value)| (name.to_owned(), value)).into(), key: Vec::new() })
    }

    pub(crate) fn check_peer(&self, layout: &Layout, files: &FileAccess) -> SqlResult<()> {
        self.topic.consumer(&[], files)?.connect()?;
        Encoder::new(self, layout).map(drop)
    }

    pub(crate) fn open(&self, layout: &Layout, files: &FileAccess) -> SqlResult<Box<dyn SinkWriter>> {
        Ok(Box::new(KafkaWriter::open(self, Encoder::new(self, layout)?, files)?))
    }

    fn id(&self) -> &str {
        Options(&self.options).get(SETTLED_ID).unwrap_or_default()
    }
}
