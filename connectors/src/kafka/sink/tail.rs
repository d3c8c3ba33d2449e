//! The headers of a sink's records, and the search for the last such record in each partition.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use millrace_incremental::Epoch;
use millrace_scalar::SqlResult;
use rdkafka::message::{BorrowedMessage, Header, OwnedHeaders};
use rdkafka::{Message, Offset};

use super::{KafkaSink, SETTLED_START};
use crate::FileAccess;
use crate::kafka::client::{TIMEOUT, headers, parse_offsets};
use crate::sink::Position;

const EPOCH: &str = "millrace.epoch";
const SEQUENCE: &str = "millrace.sequence";
/// The version of these headers, the sink's id, and the rest of a [`Stamp`], with spaces between them.
const SINK: &str = "millrace.sink";
const VERSION: &str = "1";

/// What all the records of an epoch say.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub position: Position,
    /// The topic held all of this epoch and of those before it when the record was written.
    pub whole: Epoch,
    /// How many partitions the records of all later epochs, up to this one, are spread over.
    pub partitions: usize,
}

/// A partition's last record.
#[derive(Clone, Copy)]
pub(super) struct Tail {
    pub stamp: Stamp,
    pub sequence: u64,
}

/// A stamp as text.
#[derive(Default)]
pub(super) struct Label {
    epoch: String,
    sink: String,
}

impl Label {
    pub fn new(id: &str, Stamp { position, whole, partitions }: Stamp) -> Self {
        Self {
            epoch: position.epoch.to_string(),
            sink: format!("{VERSION} {id} {} {whole} {partitions}", position.checksum),
        }
    }

    pub fn headers(&self, sequence: u64) -> OwnedHeaders {
        let mut digits = itoa::Buffer::new();
        let headers = [(EPOCH, self.epoch.as_str()), (SEQUENCE, digits.format(sequence)), (SINK, &self.sink)];
        let insert = |all: OwnedHeaders, (key, value): (&str, &str)| all.insert(Header { key, value: Some(value) });
        headers.into_iter().fold(OwnedHeaders::new_with_capacity(headers.len()), insert)
    }
}

impl Tail {
    /// `None` for a record that this sink has not written.
    fn of(message: &BorrowedMessage, id: &str) -> Option<Self> {
        let text = |name| str::from_utf8(headers(message).find(|header| header.key == name)?.value?).ok();
        let [VERSION, writer, checksum, whole, partitions] = text(SINK)?.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let position = Position { epoch: text(EPOCH)?.parse().ok()?, checksum: checksum.parse().ok()? };
        let stamp =
            Stamp { position, whole: whole.parse().ok()?, partitions: partitions.parse().ok().filter(|it| *it > 0)? };
        (writer == id).then_some(Self { stamp, sequence: text(SEQUENCE)?.parse().ok()? })
    }

    pub fn order(&self) -> (Epoch, u64) {
        (self.stamp.position.epoch, self.sequence)
    }
}

/// Reads backwards in growing steps, past others' records and aborted ones, to where the topic ended at `CREATE`.
pub(super) fn find(sink: &KafkaSink, files: &FileAccess) -> SqlResult<Vec<Option<Tail>>> {
    // Another producer's open transaction may hide later records of this sink, so the true ends must be reached.
    let surveyor = sink.topic.consumer(&[("isolation.level", "read_uncommitted")], files)?;
    let count = surveyor.connect()?;
    let (mut floors, mut ends) = (surveyor.offsets(count, Offset::Beginning)?, surveyor.offsets(count, Offset::End)?);
    for (partition, start) in sink.options.get(SETTLED_START).and_then(|text| parse_offsets(text)).unwrap_or_default() {
        if ends.get(partition).is_none_or(|&end| end < start) {
            return Err(super::writer::replaced(&sink.topic.name));
        }
        floors[partition] = floors[partition].max(start);
    }
    let (mut tails, mut step) = (vec![None; count], 64_i64);
    loop {
        let unknown = (0..count).filter(|&partition| tails[partition].is_none() && floors[partition] < ends[partition]);
        let ranges: BTreeMap<_, _> =
            unknown.map(|it| (it, floors[it].max(ends[it].saturating_sub(step))..ends[it])).collect();
        if ranges.is_empty() {
            return Ok(tails);
        }
        ranges.iter().for_each(|(&partition, range)| ends[partition] = range.start);
        search(sink, ranges, &mut tails, files)?;
        step = step.saturating_mul(32);
    }
}

fn search(
    sink: &KafkaSink,
    mut ranges: BTreeMap<usize, std::ops::Range<i64>>,
    tails: &mut [Option<Tail>],
    files: &FileAccess,
) -> SqlResult<()> {
    let consumer = sink.topic.consumer(&[], files)?;
    consumer.connect()?;
    consumer.assign(ranges.iter().map(|(&partition, range)| (partition, range.start)))?;
    let mut heard = Instant::now();
    while !ranges.is_empty() {
        let positions = match consumer.client().poll(Duration::from_millis(20)) {
            Some(Ok(message)) => {
                let partition = message.partition() as usize;
                if ranges.contains_key(&partition) {
                    (tails[partition], heard) = (Tail::of(&message, sink.id()).or(tails[partition]), Instant::now());
                }
                vec![(partition, message.offset() + 1)]
            }
            Some(Err(error)) => consumer.check_recoverable(&error).map(|()| Vec::new())?,
            None => consumer.positions(),
        };
        for (partition, position) in positions {
            if ranges.get(&partition).is_some_and(|range| position >= range.end) {
                ranges.remove(&partition);
                consumer.unassign(partition)?;
            }
        }
        if heard.elapsed() > TIMEOUT {
            let cause = "its last records cannot be read, perhaps because a transaction is open on it";
            return Err(sink.topic.failure(cause, rdkafka::consumer::Consumer::context(consumer.client())));
        }
    }
    Ok(())
}
