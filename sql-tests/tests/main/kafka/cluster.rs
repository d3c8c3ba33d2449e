//! Brokers to test against, and clients of our own to fill and read their topics.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

const TIMEOUT: Duration = Duration::from_secs(60);
const BROKERS: i32 = 2;

pub struct Cluster {
    pub mock: Option<MockCluster<'static, DefaultProducerContext>>,
    pub brokers: String,
}

pub struct Topic<'a> {
    cluster: &'a Cluster,
    pub name: String,
    partitions: i32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub partition: i32,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub timestamp: Option<i64>,
    pub headers: BTreeMap<String, String>,
}

impl Record {
    pub fn new(partition: i32, value: impl AsRef<[u8]>) -> Self {
        Self { partition, value: Some(value.as_ref().to_vec()), ..Self::default() }
    }

    pub fn tombstone(key: &str) -> Self {
        Self::default().keyed(key)
    }

    pub fn keyed(self, key: &str) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub fn at(self, millis: i64) -> Self {
        Self { timestamp: Some(millis), ..self }
    }

    /// The key and the value, with a dash for none.
    pub fn show(&self) -> String {
        let parts = [&self.key, &self.value].map(|part| String::from_utf8_lossy(part.as_deref().unwrap_or(b"-")));
        parts.join(" ")
    }
}

impl Cluster {
    pub fn start() -> Self {
        std::env::var("MILLRACE_TEST_KAFKA").map_or_else(|_| Self::mock(), |brokers| Self { mock: None, brokers })
    }

    /// For a test that needs what only the mock does.
    pub fn mock() -> Self {
        let mock = MockCluster::new(BROKERS).unwrap();
        let brokers = mock.bootstrap_servers();
        Self { mock: Some(mock), brokers }
    }

    pub fn topic(&self, name: &str, partitions: i32) -> Topic<'_> {
        let name = if self.mock.is_some() { name.to_owned() } else { format!("{name}-{:x}", rand::random::<u32>()) };
        if let Some(mock) = &self.mock {
            mock.create_topic(&name, partitions, 1).unwrap();
        } else {
            let admin: AdminClient<_> = config(&self.brokers).create().unwrap();
            let topics = [NewTopic::new(&name, partitions, TopicReplication::Fixed(1))];
            let created = futures::executor::block_on(admin.create_topics(&topics, &AdminOptions::new()));
            created.unwrap().remove(0).unwrap();
        }
        Topic { cluster: self, name, partitions }
    }

    /// Real brokers stay up.
    pub fn set_up(&self, is_up: bool) {
        for (mock, broker) in self.mock.iter().flat_map(|mock| (1..=BROKERS).map(move |broker| (mock, broker))) {
            if is_up { mock.broker_up(broker) } else { mock.broker_down(broker) }.unwrap();
        }
    }
}

fn config(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("reconnect.backoff.max.ms", "200");
    config
}

impl Topic<'_> {
    /// The `WITH` clause of a source or a sink.
    pub fn with(&self, options: &str) -> String {
        format!("WITH (connector = 'kafka', brokers = '{}', topic = '{}', {options})", self.cluster.brokers, self.name)
    }

    /// As [`Self::with`], but without transactions if `MILLRACE_TEST_KAFKA_TRANSACTIONS` is `false`.
    pub fn sink(&self, options: &str) -> String {
        match std::env::var("MILLRACE_TEST_KAFKA_TRANSACTIONS") {
            Ok(value) if !options.contains("transactions") => self.with(&format!("{options}, transactions = {value}")),
            _ => self.with(options),
        }
    }

    pub fn send(&self, records: impl IntoIterator<Item = Record>) {
        let mut config = config(&self.cluster.brokers);
        config.set("message.max.bytes", "20000000").set("queue.buffering.max.messages", "0");
        let producer: BaseProducer = config.create().unwrap();
        producer.client().fetch_metadata(Some(&self.name), TIMEOUT).unwrap();
        for Record { partition, key, value, timestamp, headers } in records {
            let insert =
                |all: OwnedHeaders, (key, value): (&String, &String)| all.insert(Header { key, value: Some(value) });
            let record = BaseRecord::to(&self.name)
                .partition(partition)
                .headers(headers.iter().fold(OwnedHeaders::new(), insert));
            let record = BaseRecord { key: key.as_deref(), payload: value.as_deref(), timestamp, ..record };
            producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        millrace_sql_tests::wait_until("the records are delivered", || {
            producer.poll(Duration::from_millis(1));
            producer.in_flight_count() == 0
        });
    }

    pub fn send_values<T: AsRef<[u8]>>(&self, partition: i32, values: impl IntoIterator<Item = T>) {
        self.send(values.into_iter().map(|value| Record::new(partition, value)));
    }

    /// All that is committed, a partition after another.
    pub fn records(&self) -> Vec<Record> {
        let consumer = self.consumer("tests");
        consumer.assign(&self.partitions_at(Offset::Beginning)).unwrap();
        let (mut records, mut ended) = (Vec::new(), 0);
        let deadline = std::time::Instant::now() + TIMEOUT;
        while ended < self.partitions {
            assert!(std::time::Instant::now() < deadline, "gave up reading {}", self.name);
            match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => {
                    let text = |value: Option<&[u8]>| String::from_utf8_lossy(value.unwrap_or_default()).into_owned();
                    let headers = message.headers().into_iter().flat_map(Headers::iter);
                    records.push(Record {
                        partition: message.partition(),
                        key: message.key().map(<[u8]>::to_vec),
                        value: message.payload().map(<[u8]>::to_vec),
                        timestamp: None,
                        headers: headers.map(|header| (header.key.to_owned(), text(header.value))).collect(),
                    });
                }
                Some(Err(KafkaError::PartitionEOF(_))) => ended += 1,
                _ => {}
            }
        }
        records.sort_by_key(|record| record.partition);
        records
    }

    pub fn shown(&self) -> Vec<String> {
        self.records().iter().map(Record::show).collect()
    }

    pub fn committed(&self, group: &str) -> Vec<Offset> {
        let offsets = self.consumer(group).committed_offsets(self.partitions_at(Offset::Invalid), TIMEOUT).unwrap();
        offsets.elements().iter().map(|element| element.offset()).collect()
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        let mut config = config(&self.cluster.brokers);
        config.set("group.id", group).set("enable.auto.commit", "false");
        let consumer: BaseConsumer =
            config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10").create().unwrap();
        consumer.fetch_metadata(Some(&self.name), TIMEOUT).unwrap();
        consumer
    }

    fn partitions_at(&self, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        (0..self.partitions).for_each(|partition| list.add_partition_offset(&self.name, partition, offset).unwrap());
        list
    }
}
