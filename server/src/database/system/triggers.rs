//! `millrace.triggers`.

use millrace_scalar::SqlType::{self, Int8, Text};
use millrace_scalar::{Datum, SqlResult};

use super::{Rows, name, text};
use crate::database::triggers::trigger_of;
use crate::database::{Database, Snapshot};

pub static COLUMNS: [(&str, SqlType); 7] = [
    ("name", Text),
    ("relation", Text),
    ("procedure", Text),
    ("status", Text),
    ("rows_fired", Int8),
    ("rows_aborted", Int8),
    ("error", Text),
];

pub fn rows(snapshot: &Snapshot, database: &Database) -> SqlResult<Rows> {
    let rows = snapshot.triggers.iter().map(|(&id, state)| {
        let trigger = trigger_of(snapshot.catalog.require(id)?);
        let error = snapshot.check_failures(&[id]).err().or(database.triggers.error(id));
        let names = [id, trigger.on, trigger.procedure].map(|id| name(snapshot, id));
        let status = text(if error.is_some() { "failed" } else { "running" });
        let counts = [state.rows_fired, state.rows_aborted].map(|count| Datum::Int(count as i64));
        let error = error.map_or(Datum::Null, |error| text(&error.message));
        Ok(names.into_iter().chain([status]).chain(counts).chain([error]).collect())
    });
    rows.collect()
}
