//! The envelopes of incoming records: what a record says of the source's rows.
//!
//! A format decodes an envelope's fields as it does any column. Opening the envelope turns them into weights.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{concat, take};
use arrow::datatypes::Int32Type;
use millrace_incremental::Weight;
use millrace_scalar::{Column, SqlResult, SqlType};

use crate::SourceDefinition;
use crate::format::{Decoded, MessageSyntax, Span, Texts};
use crate::options::{Options, invalid};
use crate::schema::Schema;

#[derive(Default)]
pub(crate) enum Envelope {
    /// Each record adds its row, or makes it the row of its key.
    #[default]
    Plain,
    /// The last two columns are `_epoch` and `_diff`.
    Retract,
    /// The last two columns are `_epoch` and `_op`.
    Upsert,
    /// The columns are those of a change event, whose images are rows of this schema.
    Debezium(Box<Schema>),
}

/// Rows with the source's columns, in the order of their records.
pub(crate) struct Opened {
    pub decoded: Decoded,
    /// One for each row, unless all are 1.
    pub weights: Option<Vec<Weight>>,
    /// Whether all earlier rows are gone before these.
    pub truncates: bool,
}

/// How an `upsert` record says that its key is gone.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Deletion {
    Field,
    Tombstone,
}

impl Schema {
    /// The schema of whole records, in the envelope that the options name.
    pub fn enveloped(self, options: Options, deletion: Deletion) -> SqlResult<Self> {
        let epoch = Column::new("_epoch", SqlType::Int8);
        let (envelope, mark) = match options.get("envelope") {
            Some("retract") => (Envelope::Retract, Column::new("_diff", SqlType::Int4)),
            Some("upsert") if deletion == Deletion::Field => (Envelope::Upsert, Column::new("_op", SqlType::Text)),
            Some("debezium") => return self.in_change_events(options),
            _ => return Ok(self),
        };
        if let Some(column) = self.columns.iter().find(|column| [&epoch.name, &mark.name].contains(&&column.name)) {
            return Err(invalid(format!("column \"{}\" has the name of a field of the envelope", column.name))
                .hint("Leave it out, or read the records with the append envelope."));
        }
        Ok(self.with_envelope(envelope, &[epoch, mark]))
    }

    fn in_change_events(self, options: Options) -> SqlResult<Self> {
        let json = |name| Column::new(name, SqlType::Json);
        let mut columns = vec![json("before"), json("after"), Column::new("op", SqlType::Text), json("source")];
        // Kafka Connect puts an event in `payload`, beside its schema.
        columns
            .extend(options.get("format").is_some_and(|it| it.eq_ignore_ascii_case("json")).then(|| json("payload")));
        let events =
            Self::new(&SourceDefinition { columns, options: options.0.clone(), ..Default::default() }, &self.env)?;
        Ok(events.with_envelope(Envelope::Debezium(Box::new(self)), &[]))
    }

    /// The schema of the rows in the records.
    pub fn of_rows(&self) -> &Self {
        if let Envelope::Debezium(rows) = &self.envelope { rows } else { self }
    }

    pub fn open(&self, decoded: Decoded) -> Opened {
        match &self.envelope {
            Envelope::Plain => Opened { decoded, weights: None, truncates: false },
            Envelope::Retract => weigh(decoded, |diffs, row| match diffs.is_valid(row) {
                true => Ok(diffs.as_primitive::<Int32Type>().value(row).into()),
                false => Err("the record has no _diff".to_owned()),
            }),
            Envelope::Upsert => weigh(decoded, |operations, row| match text(operations, row) {
                None | Some("upsert") => Ok(1),
                Some("delete") => Ok(-1),
                Some("progress") => Ok(0),
                Some(other) => Err(format!("_op is \"{other}\", not upsert or delete")),
            }),
            Envelope::Debezium(rows) => open_change_events(decoded, self, rows),
        }
    }

    /// Whether a negative weight stands for a key, so that the row's other values do not count.
    pub fn deletes_by_key(&self) -> bool {
        !self.key.is_empty() && !matches!(self.envelope, Envelope::Retract)
    }

    /// Adds the rows of `keys`, which are gone, each at its place in the order of the spans.
    pub fn add_deletions(&self, opened: &mut Opened, keys: Texts) {
        let Opened { decoded, weights, .. } = opened;
        let mut keys = keys.decode(&MessageSyntax::JSON, self, &vec![true; self.columns.len()]);
        let mut all_weights = weights.take().unwrap_or_else(|| vec![1; decoded.spans.len()]);
        all_weights.extend(keys.spans.iter().map(|_| -1));
        decoded.spans.append(&mut keys.spans);
        decoded.malformed.append(&mut keys.malformed);
        let mut order: Vec<u32> = (0..all_weights.len() as u32).collect();
        order.sort_by_key(|&row| decoded.spans[row as usize].start);
        decoded.spans = order.iter().map(|&row| decoded.spans[row as usize].clone()).collect();
        *weights = Some(order.iter().map(|&row| all_weights[row as usize]).collect());
        let order = UInt32Array::from(order);
        for (column, deleted) in decoded.columns.iter_mut().zip(&keys.columns) {
            let merged = concat(&[column.as_ref(), deleted.as_ref()]).and_then(|both| take(&both, &order, None));
            *column = merged.expect("a source with a key builds every column");
        }
    }
}

fn text(column: &ArrayRef, row: usize) -> Option<&str> {
    column.is_valid(row).then(|| column.as_string_view().value(row))
}

fn weigh(mut decoded: Decoded, weight: impl Fn(&ArrayRef, usize) -> Result<Weight, String>) -> Opened {
    let marks = decoded.columns.split_off(decoded.columns.len() - 2).swap_remove(1);
    let weights = (0..marks.len()).map(|row| {
        weight(&marks, row).unwrap_or_else(|detail| {
            decoded.faults.push((row, detail));
            1
        })
    });
    Opened { weights: Some(weights.collect()), decoded, truncates: false }
}

fn open_change_events(mut events: Decoded, schema: &Schema, rows: &Schema) -> Opened {
    let mut images = Images::default();
    let mut payloads = Texts::default();
    let payload = |row| events.columns.get(4).and_then(|payloads| text(payloads, row));
    for (row, span) in events.spans.iter().enumerate().filter(|(row, _)| events.columns[2].is_null(*row)) {
        payload(row).into_iter().for_each(|event| payloads.push(row as u32..span.end, event.as_bytes()));
    }
    let unwrapped = payloads.decode(&MessageSyntax::JSON, schema, &vec![true; schema.columns.len()]);
    let mut inner = unwrapped.spans.iter().map(|span| span.start as usize).zip(0..).peekable();
    for (row, span) in events.spans.iter().enumerate() {
        let outcome = match (events.faults.iter().find(|fault| fault.0 == row), inner.next_if(|it| it.0 == row)) {
            (Some((_, detail)), _) => Err(detail.clone()),
            (None, Some((_, row))) => images.add(&unwrapped.columns, row, span, rows),
            (None, None) => images.add(&events.columns, row, span, rows),
        };
        events.malformed.extend(outcome.err().map(|detail| (span.clone(), detail)));
    }
    let Images { texts, places, truncates } = images;
    let mut decoded = texts.decode(&MessageSyntax::JSON, rows, &vec![true; rows.columns.len()]);
    let weights = decoded.spans.iter().map(|image| places[image.start as usize].1).collect();
    let record = |image: &Span| places[image.start as usize].0.clone();
    decoded.spans = decoded.spans.iter().map(record).collect();
    decoded.malformed.dedup_by_key(|(image, _)| record(image));
    events.malformed.extend(decoded.malformed.into_iter().map(|(image, detail)| (record(&image), detail)));
    let decoded = Decoded { columns: decoded.columns, spans: decoded.spans, faults: Vec::new(), ..events };
    Opened { decoded, weights: Some(weights), truncates }
}

/// The rows before and after some change events.
#[derive(Default)]
struct Images {
    texts: Texts,
    /// The record and the weight of each. The span of a text starts at its position here.
    places: Vec<(Span, Weight)>,
    truncates: bool,
}

impl Images {
    fn add(&mut self, events: &[ArrayRef], row: usize, span: &Span, rows: &Schema) -> Result<(), String> {
        let (before, after) = (text(&events[0], row), text(&events[1], row));
        let images = match (text(&events[2], row), before, after) {
            (Some("c" | "r"), _, Some(_)) => [None, after],
            (Some("u"), Some(_), Some(_)) => [before, after],
            (Some("u"), None, Some(_)) if rows.deletes_by_key() => [None, after],
            (Some("d"), Some(_), _) => [before, None],
            (Some("t"), ..) => {
                *self = Self { truncates: true, ..Self::default() };
                return Ok(());
            }
            (Some("m"), ..) => return Ok(()),
            (Some("u"), None, Some(_)) => return Err("an update without \"before\" needs a PRIMARY KEY".to_owned()),
            (Some("d"), ..) => return Err("the event has no \"before\"".to_owned()),
            (Some("c" | "r" | "u"), ..) => return Err("the event has no \"after\"".to_owned()),
            (Some(other), ..) => return Err(format!("op is \"{other}\", not c, r, u, d or t")),
            (None, ..) => return Err("the record is not a change event: it has no \"op\"".to_owned()),
        };
        for (image, weight) in images.into_iter().zip([-1, 1]).filter_map(|(image, weight)| Some((image?, weight))) {
            let position = self.places.len() as u32;
            self.texts.push(position..position, image.as_bytes());
            self.places.push((span.clone(), weight));
        }
        Ok(())
    }
}
