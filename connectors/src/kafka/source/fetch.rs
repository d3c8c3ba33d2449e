//! The thread that takes messages from the client, and hands them to the workers in batches.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use millrace_scalar::{SqlResult, SqlState};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use super::batch::Batch;
use super::decode::Parcel;
use super::feed::{Feed, Piece};
use super::{changed, slice_cost};
use crate::kafka::client::describe;

/// How soon the thread notices that it is to stop.
const WAIT: Duration = Duration::from_millis(500);
/// A slow partition's messages go on after this many of the others', even if the client never runs dry.
const MAX_HELD_MESSAGES: usize = 1 << 15;
const MAX_HELD_BYTES: usize = 8 << 20;

#[derive(Default)]
struct Partition {
    batch: Batch,
    /// The offset after all that has been polled, and after all that has been queued.
    polled: i64,
    queued: i64,
}

struct Fetcher<'a> {
    feed: &'a Feed,
    with_headers: bool,
    partitions: Vec<Partition>,
    held_messages: usize,
    held_bytes: usize,
    paused: BTreeSet<usize>,
}

pub(super) fn run(feed: &Feed) -> SqlResult<()> {
    let with_headers = feed.source.wants_headers();
    let mut fetcher = Fetcher {
        feed,
        with_headers,
        partitions: Vec::new(),
        held_messages: 0,
        held_bytes: 0,
        paused: BTreeSet::new(),
    };
    while !feed.is_stopped() {
        let timeout = match fetcher.held_messages {
            0 if fetcher.paused.is_empty() => WAIT,
            0 => WAIT / 50,
            _ => Duration::ZERO,
        };
        match feed.consumer.client().poll(timeout) {
            Some(Ok(message)) => fetcher.take(&message)?,
            Some(Err(KafkaError::PartitionEOF(partition))) => {
                fetcher.note_positions();
                fetcher.queue(partition as usize, true)?;
            }
            Some(Err(error)) => fetcher.note_error(&error)?,
            None => {
                fetcher.note_positions();
                fetcher.queue_all()?;
            }
        }
    }
    Ok(())
}

impl Fetcher<'_> {
    fn learn_partitions(&mut self) {
        let starts = &self.feed.state.lock().starts;
        let new = starts[self.partitions.len()..].iter();
        self.partitions.extend(new.map(|&start| Partition { batch: Batch::default(), polled: start, queued: start }));
    }

    #[inline]
    fn take(&mut self, message: &BorrowedMessage) -> SqlResult<()> {
        let number = message.partition() as usize;
        if number >= self.partitions.len() {
            self.learn_partitions();
        }
        let partition = &mut self.partitions[number];
        if message.offset() < partition.polled {
            let name = self.feed.source.partition_name(number);
            return Err(changed(format!("{name} has gone back to offset {}: it was truncated", message.offset())));
        }
        partition.batch.push(message, self.with_headers);
        partition.polled = message.offset() + 1;
        self.held_messages += 1;
        self.held_bytes += message.payload_len() + message.key_len();
        if self.held_messages >= MAX_HELD_MESSAGES || self.held_bytes >= MAX_HELD_BYTES {
            self.queue_all()
        } else if partition.batch.is_full() {
            self.queue(number, false)
        } else {
            Ok(())
        }
    }

    /// The markers of transactions and aborted records take offsets, but give no messages.
    fn note_positions(&mut self) {
        self.learn_partitions();
        let is_short = |(partition, &end): (&Partition, &i64)| partition.polled < end;
        if self.partitions.iter().zip(&self.feed.state.lock().ends).any(is_short) {
            for (number, position) in self.feed.consumer.positions() {
                self.partitions.get_mut(number).into_iter().for_each(|it| it.polled = it.polled.max(position));
            }
        }
    }

    fn queue_all(&mut self) -> SqlResult<()> {
        (self.held_messages, self.held_bytes) = (0, 0);
        for number in 0..self.partitions.len() {
            if self.partitions[number].queued < self.partitions[number].polled {
                self.queue(number, false)?;
            }
        }
        self.pause_those_ahead()
    }

    /// Only this thread can, or a message that is being polled would be fetched again.
    fn pause_those_ahead(&mut self) -> SqlResult<()> {
        let (ahead, consumer) = (self.feed.state.lock().ahead.clone(), &self.feed.consumer);
        if ahead == self.paused {
            return Ok(());
        }
        let list = |these: &BTreeSet<usize>, but| consumer.list(these.difference(but).map(|&it| (it, Offset::Invalid)));
        let paused = consumer.client().pause(&list(&ahead, &self.paused));
        let resumed = paused.and_then(|()| consumer.client().resume(&list(&self.paused, &ahead)));
        self.paused = ahead;
        resumed.map_err(|error| consumer.failure(&error))
    }

    /// Waits while the reader is two slices behind, which is the back-pressure.
    fn queue(&mut self, number: usize, is_last: bool) -> SqlResult<()> {
        let (feed, partition) = (self.feed, &mut self.partitions[number]);
        let (batch, end) = (Arc::new(std::mem::take(&mut partition.batch)), partition.polled);
        partition.queued = end;
        let parcel = if batch.messages.is_empty() { None } else { Some(self.parcel(number, &batch)?) };
        let mut state = feed.state.lock();
        feed.has_room
            .wait_while(&mut state, |state| state.queued_cost > 2 * slice_cost(&feed.pool) && !feed.is_stopped());
        if parcel.is_some() {
            state.queued_cost += batch.cost();
        } else {
            (feed.waker)();
        }
        let pending = parcel.as_ref().map(|parcel| feed.start_decoding(parcel, &state.built));
        state.queue.push_back(Piece { partition: number, end, is_last, records: parcel.zip(pending) });
        Ok(())
    }

    fn parcel(&self, partition: usize, batch: &Arc<Batch>) -> SqlResult<Parcel> {
        let feed = self.feed;
        let mut failures = 0;
        loop {
            let outcome = feed.source.parcel(partition, batch);
            let trouble = outcome.as_ref().err().filter(|error| error.state == SqlState::ConnectionFailure);
            if trouble.is_some() || failures > 0 {
                feed.state.lock().registry_trouble = trouble.cloned();
                (feed.waker)();
            }
            if trouble.is_none() || feed.is_stopped() {
                return outcome;
            }
            feed.back_off(failures);
            failures += 1;
        }
    }

    fn note_error(&mut self, error: &KafkaError) -> SqlResult<()> {
        let (feed, consumer) = (self.feed, &self.feed.consumer);
        consumer.check_recoverable(error)?;
        let refusal = match error.rdkafka_error_code() {
            Some(Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation) => {
                return self.explain_lost_offset(error);
            }
            Some(Code::TopicAuthorizationFailed | Code::InvalidMessage | Code::Unknown) => {
                Some(consumer.failure(error))
            }
            _ => None,
        };
        feed.request(|state| (state.is_suspect, state.refusal) = (true, refusal.or(state.refusal.take())));
        Ok(())
    }

    /// The client has stopped reading some partition, so this always fails.
    fn explain_lost_offset(&mut self, error: &KafkaError) -> SqlResult<()> {
        self.learn_partitions();
        let (consumer, count) = (&self.feed.consumer, self.partitions.len());
        if let (Ok(oldest), Ok(ends)) =
            (consumer.offsets(count, Offset::Beginning), consumer.offsets(count, Offset::End))
        {
            let needed = self.partitions.iter().map(|partition| partition.polled).enumerate();
            self.feed.source.check_offsets(needed, &oldest, &ends)?;
        }
        let message =
            format!("topic \"{}\" no longer holds the offsets at which it is being read", consumer.topic.name);
        Err(changed(message).detail(describe(error)))
    }
}
