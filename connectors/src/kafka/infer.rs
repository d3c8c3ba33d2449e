//! The columns of a topic of JSON, from the newest records of each partition.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use millrace_scalar::{Column, SqlResult};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset};

use super::Format;
use super::client::{TIMEOUT, Topic};
use crate::FileAccess;
use crate::format::Spelling;
use crate::infer::{Survey, cannot_infer};
use crate::options::Options;

const SAMPLED_RECORDS: usize = 1000;

pub(crate) fn infer_columns(options: Options, files: &FileAccess) -> SqlResult<Vec<Column>> {
    let has_bare_rows = options.get("envelope").is_none_or(|it| ["append", "upsert"].contains(&&*it.to_lowercase()));
    if Format::new(options)? != Format::Json || !has_bare_rows {
        return Err(cannot_infer("of Kafka's records, only JSON in the append or upsert envelope is looked at"));
    }
    let consumer = Topic::new(options)?.consumer(&[], files)?;
    let count = consumer.connect()?;
    let (oldest, ends) = (consumer.offsets(count, Offset::Beginning)?, consumer.offsets(count, Offset::End)?);
    let mut unread: BTreeSet<usize> = (0..count).filter(|&partition| oldest[partition] < ends[partition]).collect();
    if unread.is_empty() {
        return Err(cannot_infer("the topic has no records"));
    }
    let share = SAMPLED_RECORDS.div_ceil(unread.len()).max(2) as i64;
    consumer.assign(unread.iter().map(|&partition| (partition, oldest[partition].max(ends[partition] - share))))?;
    let (mut survey, started) = (Survey::new(Spelling::new(options.0)?), Instant::now());
    while !unread.is_empty() {
        match consumer.client().poll(Duration::from_millis(100)) {
            Some(Ok(message)) if unread.contains(&(message.partition() as usize)) => {
                message.payload().into_iter().for_each(|value| survey.add_json(value));
                unread.retain(|&it| it != message.partition() as usize || message.offset() + 1 < ends[it]);
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => unread.retain(|&it| it != partition as usize),
            Some(Err(error)) => consumer.check_recoverable(&error)?,
            _ if started.elapsed() > TIMEOUT => return Err(consumer.timed_out()),
            _ => {}
        }
    }
    survey.columns()
}
