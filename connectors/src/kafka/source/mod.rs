//! The `kafka` source.
//!
//! An extent is a range of one partition's offsets, kept in the `lines` of its ends. A consumer group is told of them
//! only so that others can watch the lag: where to go on is always taken from the extents.

mod batch;
mod decode;
mod feed;
mod fetch;
mod metadata;
mod monitor;
mod reader;
mod replay;

use std::collections::BTreeMap;

use millrace_incremental::Pool;
use millrace_incremental::source::{Extent, ExtentKind, Offset as ExtentOffset, Seam};
use millrace_scalar::{Datum, SqlError, SqlResult, SqlState, SqlType, text};
use rdkafka::Offset;

pub(crate) use self::batch::Batch;
use self::metadata::Metadata;
pub(crate) use self::reader::KafkaReader;
pub(crate) use self::replay::Replay;
use super::Format;
use super::binary::Decoder;
use super::client::{Consumer, Offsets, Topic, parse_offsets, show_offsets};
use crate::envelope::Deletion;
use crate::format::{MessageSyntax, Spelling};
use crate::options::{Options, invalid, invalid_value};
use crate::schema::Schema;
use crate::{Completion, FileAccess, SourceDefinition};

/// The options in which `CREATE` leaves the offsets that `start` stood for then, and the default group.
const SETTLED_START: &str = "_start";
const SETTLED_GROUP: &str = "_group";

pub(crate) struct KafkaSource {
    topic: Topic,
    files: FileAccess,
    schema: Schema,
    syntax: MessageSyntax,
    binary: Option<Decoder>,
    key_format: Format,
    /// By the positions of their columns.
    metadata: Vec<(usize, Metadata)>,
    start: Start,
    group: String,
}

enum Start {
    Latest,
    /// Milliseconds since 1970.
    Time(i64),
    /// Other partitions start with their oldest record.
    Offsets(BTreeMap<usize, i64>),
}

impl KafkaSource {
    pub fn new(definition: &SourceDefinition, schema: Schema, files: &FileAccess) -> SqlResult<Self> {
        let options = Options(&definition.options);
        let (topic, format) = (Topic::new(options)?, Format::new(options)?);
        format.allow_only(options, &[&["start", "envelope", "store"][..], &Spelling::OPTIONS].concat())?;
        let resolve =
            |(position, name): &(usize, String)| Ok((*position, Metadata::new(name, &schema.columns[*position])?));
        let metadata = definition.metadata.iter().map(resolve).collect::<SqlResult<Vec<_>>>()?;
        let names_whole_rows = match options.get("envelope") {
            Some("debezium") => definition.key.is_empty(),
            envelope => envelope == Some("retract"),
        };
        if names_whole_rows && !metadata.is_empty() {
            return Err(SqlError::unsupported(
                "a source whose records retract whole rows cannot have METADATA columns",
            )
            .detail("The record that retracts a row would give it other values than the one that added it."));
        }
        let start = Start::new(options.get(SETTLED_START).or(options.get("start")).unwrap_or("earliest"), &schema)?;
        let schema = schema.enveloped(options, Deletion::Tombstone)?;
        let syntax = match format {
            Format::Csv => MessageSyntax::csv(options, &schema)?,
            Format::Text if schema.fields().count() == 1 => MessageSyntax::TEXT,
            Format::Text => {
                return Err(invalid("a source in the text format must have exactly one column that gets the value")
                    .hint("Any others must be METADATA or generated columns, and the envelope append or upsert."));
            }
            Format::Json | Format::Avro | Format::Protobuf => MessageSyntax::JSON,
        };
        Ok(Self {
            topic,
            files: files.clone(),
            schema,
            syntax,
            binary: Decoder::new(format, options)?,
            key_format: format.of_keys(options)?,
            metadata,
            start,
            group: options.get(SETTLED_GROUP).unwrap_or("millrace").to_owned(),
        })
    }

    pub fn check_input(&self) -> SqlResult<()> {
        self.consumer()?.connect()?;
        self.binary.as_ref().map_or(Ok(()), Decoder::check_registry)
    }

    /// Fixes where a new source starts, so that it is the same place for every view.
    pub fn prepare(&self, name: &str) -> SqlResult<Completion> {
        self.check_input()?;
        let mut options = BTreeMap::from([(SETTLED_GROUP.to_owned(), format!("millrace.{name}"))]);
        if !matches!(&self.start, Start::Offsets(offsets) if offsets.is_empty()) {
            options.insert(SETTLED_START.to_owned(), show_offsets(&self.resolve_start()?));
        }
        Ok(Completion { options, key: Vec::new() })
    }

    fn resolve_start(&self) -> SqlResult<Offsets> {
        let consumer = self.consumer()?;
        let count = consumer.connect()?;
        let (oldest, ends) = (consumer.offsets(count, Offset::Beginning)?, consumer.offsets(count, Offset::End)?);
        Ok(match &self.start {
            Start::Latest => ends,
            Start::Time(millis) => {
                let found = consumer.offsets(count, Offset::Offset(*millis))?;
                found.into_iter().zip(ends).map(|(found, end)| if found < 0 { end } else { found }).collect()
            }
            Start::Offsets(offsets) => {
                for (&partition, offset) in offsets {
                    let problem = match oldest.get(partition).zip(ends.get(partition)) {
                        Some((oldest, end)) if (oldest..=end).contains(&offset) => continue,
                        Some((oldest, end)) => format!("The partition goes from offset {oldest} to {end}."),
                        None => format!("The topic has {count} partitions."),
                    };
                    return Err(
                        invalid(format!("cannot start partition {partition} at offset {offset}")).detail(problem)
                    );
                }
                self.first_offsets(oldest)
            }
        })
    }

    fn consumer(&self) -> SqlResult<Consumer> {
        self.topic.consumer(&[("group.id", &self.group)], &self.files)
    }

    /// Where partitions start that have not been read yet, given their oldest offsets.
    fn first_offsets(&self, mut oldest: Offsets) -> Offsets {
        if let Start::Offsets(offsets) = &self.start {
            for (partition, first) in oldest.iter_mut().enumerate() {
                *first = offsets.get(&partition).map_or(*first, |&offset| offset.max(*first));
            }
        }
        oldest
    }

    fn wants_headers(&self) -> bool {
        self.metadata.iter().any(|(_, metadata)| *metadata == Metadata::Headers)
    }

    fn partition_name(&self, partition: usize) -> String {
        format!("{}/{partition}", self.topic.name)
    }

    fn partition_of(&self, extent: &Extent) -> SqlResult<usize> {
        let number =
            extent.partition.strip_prefix(&self.topic.name).and_then(|rest| rest.strip_prefix('/')?.parse().ok());
        number.ok_or_else(|| changed(format!("the source has read {}, which is not in its topic", extent.partition)))
    }

    /// The offset and the watermark that each partition has reached, if it has been read.
    fn resume(&self, history: &[Extent]) -> SqlResult<BTreeMap<usize, (i64, Option<i64>)>> {
        history
            .iter()
            .map(|extent| Ok((self.partition_of(extent)?, (extent.end.lines as i64, extent.watermark))))
            .collect()
    }

    /// Fails if some partition no longer has the offset at which it is to be read.
    fn check_offsets(&self, needed: impl Iterator<Item = (usize, i64)>, oldest: &[i64], ends: &[i64]) -> SqlResult<()> {
        for (partition, offset) in needed {
            let name = self.partition_name(partition);
            match oldest.get(partition).zip(ends.get(partition)) {
                Some((&oldest, _)) if offset < oldest => {
                    return Err(changed(format!("offset {offset} of {name} has expired: the oldest left is {oldest}")));
                }
                Some((_, &end)) if offset <= end => {}
                _ => {
                    return Err(changed(format!(
                        "{name} no longer reaches offset {offset}: it was truncated or replaced"
                    )));
                }
            }
        }
        Ok(())
    }
}

impl Start {
    fn new(written: &str, schema: &Schema) -> SqlResult<Self> {
        if written.eq_ignore_ascii_case("earliest") {
            return Ok(Self::Offsets(BTreeMap::new()));
        } else if written.eq_ignore_ascii_case("latest") {
            return Ok(Self::Latest);
        } else if let Some(offsets) = parse_offsets(written) {
            return Ok(Self::Offsets(offsets));
        }
        let is_absolute = written.trim_start().starts_with(|first: char| first.is_ascii_digit());
        match text::parse(written, &SqlType::TimestampTz(None), &schema.env) {
            Ok(Datum::Int(micros)) if is_absolute => Ok(Self::Time((micros.max(0) as u64).div_ceil(1000) as i64)),
            _ => Err(invalid_value("start", written).hint(
                "It takes earliest, latest, a time such as '2025-03-01 12:00+00', or partitions' offsets such as '0:120,1:98'.",
            )),
        }
    }
}

/// One range of offsets whose replay gives the rows of both, so that a history follows the size of the input and not
/// the number of epochs.
pub fn join_offsets(first: &Extent, second: &Extent) -> Option<Extent> {
    /// Of a range that has partly expired, the rest must be read to check it.
    const MAX_OFFSETS: u64 = 1 << 18;
    let is_next =
        first.kind == ExtentKind::Messages && first.partition == second.partition && first.end == second.start;
    let seam =
        Seam::joined(first, second).filter(|_| is_next && second.end.lines - first.start.lines <= MAX_OFFSETS)?;
    let checksum = first.checksum.wrapping_add(second.checksum);
    Some(Extent { start: first.start, floor: first.floor, checksum, seam: Some(seam), ..second.clone() })
}

fn changed(message: String) -> SqlError {
    SqlError::new(SqlState::ObjectNotInPrerequisiteState, message)
        .hint("Drop what depends on the source and create it again, to read what the topic holds now.")
}

fn at(offset: i64) -> ExtentOffset {
    ExtentOffset { lines: offset as u64, ..ExtentOffset::default() }
}

/// How much input, by [`Batch::cost`], makes an epoch of some tens of milliseconds.
fn slice_cost(pool: &Pool) -> usize {
    pool.workers().min(8) * (16 << 20)
}
