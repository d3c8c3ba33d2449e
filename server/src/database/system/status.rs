//! The rows of `millrace.sources` and `millrace.sinks`.

use millrace_connectors::machine_clock;
use millrace_planner::catalog::{Kind, Options, Relation, Table};
use millrace_scalar::SqlType::{self, Int8, Text, Timestamp};
use millrace_scalar::{Datum, Interval, SqlError, SqlResult, SqlState};

use super::{Rows, name, text};
use crate::database::source::{SourceState, SourceStatus};
use crate::database::{Database, Snapshot};

pub const SOURCE_COLUMNS: [(&str, SqlType); 10] = [
    ("name", Text),
    ("status", Text),
    ("rows_read", Int8),
    ("rows_rejected", Int8),
    ("watermark", Timestamp(None)),
    ("lag", SqlType::Interval),
    ("held_back_by", Text),
    ("error", Text),
    ("last_error", Text),
    ("connector", Text),
];

pub const SINK_COLUMNS: [(&str, SqlType); 8] = [
    ("name", Text),
    ("connector", Text),
    ("status", Text),
    ("committed_epoch", Int8),
    ("rows_written", Int8),
    ("lag", SqlType::Interval),
    ("error", Text),
    ("last_error", Text),
];

pub fn sources(snapshot: &Snapshot, _: &Database) -> SqlResult<Rows> {
    let now = machine_clock();
    let row = |relation: &Relation| match &relation.kind {
        Kind::Source(source) => {
            let (state, is_paused) = (&snapshot.sources[&relation.id], snapshot.paused.contains(&relation.id));
            let retrying = state.last_error.as_ref().filter(|_| state.status == SourceStatus::Retrying && !is_paused);
            let error = snapshot.failures.get(&relation.id).or(retrying);
            Some(vec![
                name(snapshot, relation.id),
                text(if is_paused { "paused" } else { state.status.name() }),
                Datum::Int(state.rows_read as i64),
                Datum::Int(state.rows_rejected as i64),
                state.watermark.map_or(Datum::Null, Datum::Int),
                lag(read_up_to(state, is_paused, now), now),
                state.held_back_by.as_deref().map_or(Datum::Null, text),
                message(error),
                message(error.or(state.last_error.as_ref())),
                connector(&source.options),
            ])
        }
        // A table with a watermark rejects rows as a source does.
        Kind::Table(Table { watermark: Some(_), .. }) => {
            let state = &snapshot.tables[&relation.id];
            let (rejected, watermark) = (Datum::Int(state.rows_rejected as i64), state.watermark);
            let mut row = vec![name(snapshot, relation.id), text("table"), Datum::Null, rejected];
            row.extend([watermark.map_or(Datum::Null, Datum::Int), lag(watermark, now)]);
            row.resize(SOURCE_COLUMNS.len(), Datum::Null);
            Some(row)
        }
        _ => None,
    };
    Ok(snapshot.catalog.relations().filter_map(|relation| row(relation)).collect())
}

/// The watermark or, without one, the time up to which the input has been read, if that is known.
fn read_up_to(state: &SourceState, is_paused: bool, now: i64) -> Option<i64> {
    let is_reading = !is_paused && matches!(state.status, SourceStatus::Running | SourceStatus::Finished);
    state.watermark.or(if state.has_backlog { state.written_at } else { is_reading.then_some(now) })
}

pub fn sinks(snapshot: &Snapshot, database: &Database) -> SqlResult<Rows> {
    let now = machine_clock();
    let rows = snapshot.catalog.relations().filter_map(|relation| {
        let Kind::Sink(sink) = &relation.kind else { return None };
        let (progress, failure) = (database.sinks.progress(relation.id), snapshot.check_failures(&[relation.id]).err());
        let status = match (&failure, &progress.error) {
            (None, Some(error)) if error.state == SqlState::ConnectionFailure => "retrying",
            (None, None) if snapshot.paused.contains(&relation.id) => "paused",
            (None, None) => "running",
            _ => "failed",
        };
        let error = failure.or(progress.error);
        Some(vec![
            name(snapshot, relation.id),
            connector(&sink.options),
            text(status),
            progress.committed.map_or(Datum::Null, |epoch| Datum::Int(epoch as i64)),
            Datum::Int(progress.records as i64),
            lag(Some(progress.behind_since.unwrap_or(now)), now),
            message(error.as_ref()),
            message(error.or(progress.last_error).as_ref()),
        ])
    });
    Ok(rows.collect())
}

fn lag(since: Option<i64>, now: i64) -> Datum {
    let interval = |since| Interval { micros: now.saturating_sub(since).max(0), ..Interval::default() };
    since.map(interval).map_or(Datum::Null, Datum::Interval)
}

fn message(error: Option<&SqlError>) -> Datum {
    error.map_or(Datum::Null, |error| text(&error.message))
}

fn connector(options: &Options) -> Datum {
    options.get("connector").map_or(Datum::Null, |connector| text(&connector.to_lowercase()))
}
