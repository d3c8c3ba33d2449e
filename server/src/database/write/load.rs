//! `COPY` into a table: rows are checked and staged on a second thread while the session decodes the next.

use std::thread;

use crossbeam_channel::{Receiver, unbounded};
use millrace_incremental::Changes;
use millrace_planner::statement::CopyFrom;
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::constraints::Constraints;
use super::defaults;
use crate::database::coordinator::STACK_BYTES;
use crate::database::{Context, Transaction};

/// Bounds the copies that staging a group makes.
const MAX_GROUP_BATCHES: usize = 64;

/// Why rows were not stored.
pub struct Refusal {
    pub error: SqlError,
    /// Counted from 0 among all that were sent.
    pub row: Option<usize>,
}

impl From<SqlError> for Refusal {
    fn from(error: SqlError) -> Self {
        Self { error, row: None }
    }
}

/// Stages the batches of copied columns that `produce` sends, and counts the rows. Sending gives `false` once
/// a row has been refused.
pub fn copy(
    transaction: &mut Transaction,
    copy: &CopyFrom,
    context: &Context,
    produce: impl FnOnce(&dyn Fn(Changes) -> bool) -> SqlResult<()>,
) -> Result<u64, Refusal> {
    let (sender, batches) = unbounded();
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("copy".to_owned()).stack_size(STACK_BYTES);
        let stager = builder.spawn_scoped(scope, move || stage_all(transaction, copy, &batches, context));
        let stager = stager
            .map_err(|error| SqlError::new(SqlState::OutOfMemory, format!("could not start a thread: {error}")))?;
        let produced = produce(&move |batch| sender.send(batch).is_ok());
        // A refused row comes before whatever stopped the decoding.
        let count = stager.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok(produced.map(|()| count)?)
    })
}

/// Takes all that has arrived as one group. So when rows come in no order, and each group touches most of what
/// is staged already, the groups grow.
fn stage_all(
    transaction: &mut Transaction,
    copy: &CopyFrom,
    batches: &Receiver<Changes>,
    context: &Context,
) -> Result<u64, Refusal> {
    let constraints = Constraints::new(&copy.table, &context.env)?;
    let (mut count, mut first_row) = (0, 0);
    while let Ok(first) = batches.recv() {
        context.interrupt.check()?;
        let group: Vec<Changes> = [first].into_iter().chain(batches.try_iter()).take(MAX_GROUP_BATCHES).collect();
        let rows = defaults::complete(transaction, &copy.table, &copy.columns, &Changes::concat(&group), &context.env)?;
        drop(group);
        let mut store = |rows: &Changes| {
            constraints.check(rows)?;
            transaction.stage(copy.table.id, rows, context)
        };
        match store(&rows) {
            Ok(stored) => count += stored.len() as u64,
            Err(error) => {
                let refused =
                    first_refused(&rows, store).map(|(row, error)| Refusal { error, row: Some(first_row + row) });
                return Err(refused.unwrap_or_else(|| error.into()));
            }
        }
        first_row += rows.len();
    }
    Ok(count)
}

/// Stores ever smaller parts to find the culprit. The transaction is about to be rolled back.
fn first_refused(rows: &Changes, mut store: impl FnMut(&Changes) -> SqlResult<Changes>) -> Option<(usize, SqlError)> {
    let (mut start, mut end) = (0, rows.len());
    while end - start > 1 {
        let middle = start.midpoint(end);
        if store(&rows.slice(start, middle - start)).is_ok() { start = middle } else { end = middle }
    }
    Some((start, store(&rows.slice(start, 1)).err()?))
}
