//! One epoch's changes as the records of a sink.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray, StringViewBuilder, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::Int64Type;
use millrace_batch::Batches;
use millrace_connectors::{Layout, RecordEnvelope};
use millrace_incremental::plan::{Changelog, Envelope};
use millrace_incremental::{Changes, Epoch};
use millrace_planner::catalog::{Framing, Sink};
use millrace_scalar::json::RowWriter;
use millrace_scalar::{Column, Env, SqlError, SqlResult};
use millrace_storage::RowSet;

use crate::database::changelog::envelope::{Replacement, replacements, wrap};

const BATCH_ROWS: usize = 4096;

/// `columns` are those of the sink's input.
pub fn layout<'a>(sink: &'a Sink, columns: &'a [Column]) -> Layout<'a> {
    let envelope = match (sink.framing, sink.key()) {
        (Framing::Append, _) => RecordEnvelope::Append,
        (Framing::Changelog, None) => RecordEnvelope::Retract,
        (Framing::Changelog, Some(_)) => RecordEnvelope::Upsert,
        (Framing::Debezium, _) => RecordEnvelope::Debezium,
    };
    let mut unique_keys = sink.plan.result().facts.unique_keys.iter().map(Vec::as_slice);
    let unique_key = unique_keys.find(|key| !key.is_empty() && key.iter().all(|&column| column < columns.len()));
    Layout { envelope, fields: sink.fields(columns), columns, key: sink.key(), unique_key }
}

/// Rows with the sink's fields, given the `columns` of its input. `with_images` is as a writer's `takes_images`.
pub fn frame(sink: &Sink, columns: &[Column], epoch: Epoch, changes: &RowSet, with_images: bool) -> SqlResult<Batches> {
    if sink.framing == Framing::Changelog {
        return wrap(&sink.changelog, epoch, changes);
    }
    let weighted = wrap(&Changelog { envelope: Envelope::Retract, ..sink.changelog.clone() }, epoch, changes)?;
    let weighted = weighted.map(|batch| batch.map(|batch| unwrapped(&batch))).collect::<SqlResult<Vec<_>>>()?;
    if sink.framing == Framing::Append {
        if weighted.iter().flat_map(Changes::weights).any(|weight| *weight < 0) {
            return Err(SqlError::internal("an input that never retracts has retracted a row"));
        }
        return Ok(Box::new(weighted.into_iter().flat_map(copies).map(Ok)));
    }
    let object = RowWriter::new(columns);
    match sink.key() {
        Some(key) if !weighted.is_empty() => {
            let rows = Changes::concat(&weighted);
            let events = replacements(&rows, key)?;
            let batches =
                events.chunks(BATCH_ROWS).map(|events| Ok(debezium(&object, epoch, &rows, events, with_images)));
            Ok(Box::new(batches.collect::<Vec<_>>().into_iter()))
        }
        _ => Ok(Box::new(weighted.into_iter().flat_map(copies).map(move |rows| {
            let event = |(row, &weight): (u32, &i64)| Replacement {
                old: (weight < 0).then_some(row),
                new: (weight > 0).then_some(row),
            };
            Ok(debezium(&object, epoch, &rows, &(0..).zip(rows.weights()).map(event).collect::<Vec<_>>(), with_images))
        }))),
    }
}

/// Drops `_epoch`, and makes `_diff` the weight.
fn unwrapped(batch: &Changes) -> Changes {
    Changes::new(batch.columns()[2..].to_vec(), batch.columns()[1].as_primitive::<Int64Type>().values().clone())
}

/// Repeats each row as often as its weight says, in batches of bounded size.
fn copies(rows: Changes) -> impl Iterator<Item = Changes> + Send {
    let counts = rows.weights().to_vec().into_iter().map(|weight| weight.unsigned_abs() as usize);
    let mut positions = (0..).zip(counts).flat_map(|(row, count)| std::iter::repeat_n(row, count));
    std::iter::from_fn(move || {
        let batch: Vec<u32> = positions.by_ref().take(BATCH_ROWS).collect();
        (!batch.is_empty()).then(|| rows.take(batch))
    })
}

fn debezium(object: &RowWriter, epoch: Epoch, rows: &Changes, events: &[Replacement], with_images: bool) -> Changes {
    let images = |side: fn(&Replacement) -> Option<u32>| -> ArrayRef {
        let (mut images, mut text) = (StringViewBuilder::with_capacity(events.len()), String::new());
        for row in events.iter().map(side) {
            text.clear();
            row.inspect(|row| object.write(rows.columns(), *row as usize, &Env::default(), &mut text));
            images.append_option(row.and(Some(&text)));
        }
        Arc::new(images.finish())
    };
    let operations = events.iter().map(|event| match (event.old, event.new) {
        (None, _) => "c",
        (_, None) => "d",
        _ => "u",
    });
    let source = format!("{{\"epoch\":{epoch}}}");
    let mut columns = vec![
        images(|event| event.old),
        images(|event| event.new),
        Arc::new(StringViewArray::from_iter_values(operations)),
        Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(&source, events.len()))),
    ];
    if with_images {
        let sides: [UInt32Array; 2] =
            [events.iter().map(|it| it.old).collect(), events.iter().map(|it| it.new).collect()];
        let images = sides.iter().flat_map(|side| rows.columns().iter().map(move |column| take(column, side, None)));
        columns.extend(images.map(|image| image.expect("an event's rows are among these")));
    }
    Changes::inserts(columns, events.len())
}
