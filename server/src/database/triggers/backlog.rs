//! The rows that a trigger has yet to fire for, in order.
//!
//! They are in a history of its own, an entry for each epoch. Before those comes what a source had read by the
//! trigger's creation, which is read from the source again.

use std::collections::VecDeque;
use std::iter::Peekable;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use millrace_batch::Batches;
use millrace_incremental::plan::RelationId;
use millrace_incremental::{Changes, Epoch};
use millrace_planner::catalog::{Definition, Relation};
use millrace_scalar::{SqlError, SqlResult, SqlState, SqlType};
use millrace_storage::{HistoryReader, RowSet, Sign};

use super::state::Cursor;
use crate::database::catalog::concurrently_dropped;
use crate::database::{Database, Snapshot};

/// The rows that an epoch adds to each backlog. They are logged, as only that keeps their order.
pub type Entries = Vec<(RelationId, RowSet)>;

impl Snapshot {
    /// For rows that arrive in a table or a source. They are not asked for unless it has triggers.
    pub(in crate::database) fn entries_for(&self, id: RelationId, rows: impl Fn() -> Vec<Changes>) -> Entries {
        let entries = self.triggers_on(id).map(|trigger| (trigger.id, entry(trigger, &rows())));
        entries.filter(|(_, entry)| !entry.is_empty()).collect()
    }
}

/// No rows, of the types that the trigger's history has. A history sorts its rows, so those of a table or a
/// source start with their position.
pub fn entry_shape(relation: &Relation) -> RowSet {
    let trigger = super::trigger_of(relation);
    let position = trigger.follows_log.then_some(SqlType::Int8);
    RowSet::new(position.into_iter().chain(trigger.plan.result().types.iter().cloned()).collect::<Vec<_>>())
}

/// One epoch's rows of a table or a source, as an entry. Columns that were added after the trigger are left out.
pub fn entry(relation: &Relation, rows: &[Changes]) -> RowSet {
    let mut next = 0;
    let positioned = rows.iter().map(|batch| {
        let first = next;
        next += batch.len() as i64;
        let positions: ArrayRef = Arc::new(Int64Array::from_iter_values(first..next));
        batch.with_columns([&[positions], &batch.columns()[..relation.columns.len()]].concat())
    });
    entry_shape(relation).encode(&positioned.collect::<Vec<_>>())
}

/// Consecutive rows of one entry, each with a weight of one.
struct Piece {
    start: Cursor,
    rows: Changes,
    ends_entry: bool,
}

pub struct Backlog {
    relation: Arc<Relation>,
    waiting: VecDeque<Piece>,
    /// The entry that is being read, and where its next batch starts.
    open: Option<(Peekable<Batches>, Cursor)>,
    entries: Option<HistoryReader>,
    /// Entries up to this epoch have been opened, or are in `entries`.
    known: Epoch,
    /// Rows before this were fired for by an earlier reader.
    resumed: Cursor,
}

impl Backlog {
    pub fn open(relation: Arc<Relation>, snapshot: &Snapshot, database: &Database) -> SqlResult<Self> {
        let state = snapshot.triggers.get(&relation.id).ok_or_else(concurrently_dropped)?;
        let resumed = state.cursor;
        let mut backlog =
            Self { relation, waiting: VecDeque::new(), open: None, entries: None, known: resumed.finished(), resumed };
        if let Some(input) = &state.earlier_input {
            let source = snapshot.catalog.require(super::trigger_of(&backlog.relation).on)?;
            let width = backlog.relation.columns.len();
            let source = Definition { columns: source.columns[..width].to_vec(), ..source.definition.clone() };
            let slices = input.replay(&source, &vec![true; width], &database.files, &database.pool)?;
            let batches = slices.flat_map(|slice| match slice {
                Ok(slice) => slice.changes.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            });
            backlog.start_entry(resumed.epoch, 0, batches);
        }
        Ok(backlog)
    }

    /// The epoch of the next row, among those that [`Self::peek`] has come upon.
    pub fn next_epoch(&self) -> Option<Epoch> {
        self.waiting.front().map(|piece| piece.start.epoch)
    }

    /// The next rows, up to `limit`, unless the snapshot has none.
    pub fn peek(&mut self, limit: usize, snapshot: &Snapshot, database: &Database) -> SqlResult<Option<Changes>> {
        let mut count: usize = self.waiting.iter().map(|piece| piece.rows.len()).sum();
        while count < limit
            && let Some(piece) = self.next_piece(snapshot, database)?
        {
            count += piece.rows.len();
            self.waiting.push_back(piece);
        }
        let mut left = limit;
        let parts = self.waiting.iter().map_while(|piece| {
            let len = Some(piece.rows.len().min(left)).filter(|len| *len > 0)?;
            left -= len;
            Some(piece.rows.slice(0, len))
        });
        let parts: Vec<Changes> = parts.collect();
        Ok((!parts.is_empty()).then(|| Changes::concat(&parts)))
    }

    /// Where each of the rows that have been peeked at is.
    pub fn positions(&self) -> impl Iterator<Item = Cursor> {
        self.waiting.iter().flat_map(|piece| (0..piece.rows.len()).map(|row| piece.start.advanced(row)))
    }

    /// Where the trigger stands after the next `count` rows, of which there is at least one.
    pub fn cursor_after(&self, mut count: usize) -> Cursor {
        for Piece { start, rows, ends_entry } in &self.waiting {
            match count.checked_sub(rows.len()) {
                Some(0) if *ends_entry => return Cursor::start_of(start.epoch + 1),
                Some(0) | None => return start.advanced(count),
                Some(rest) => count = rest,
            }
        }
        unreachable!("only rows that were peeked at are counted")
    }

    pub fn consume(&mut self, mut count: usize) {
        while let Some(Piece { start, rows, .. }) = self.waiting.front_mut() {
            let Some(rest) = count.checked_sub(rows.len()) else {
                (*start, *rows) = (start.advanced(count), rows.slice(count, rows.len() - count));
                return;
            };
            count = rest;
            self.waiting.pop_front();
        }
    }

    fn next_piece(&mut self, snapshot: &Snapshot, database: &Database) -> SqlResult<Option<Piece>> {
        loop {
            if let Some((batches, next)) = &mut self.open
                && let Some(rows) = batches.next().transpose()?
            {
                let start = std::mem::replace(next, next.advanced(rows.len()));
                if *next > self.resumed {
                    let done = if start < self.resumed { (self.resumed.row - start.row) as usize } else { 0 };
                    let (start, rows) = (start.advanced(done), rows.slice(done, rows.len() - done));
                    return Ok(Some(Piece { start, rows, ends_entry: batches.peek().is_none() }));
                }
            } else if let Some((epoch, rows)) = self.entries.as_mut().and_then(Iterator::next).transpose()? {
                let first_column = usize::from(super::trigger_of(&self.relation).follows_log);
                self.start_entry(epoch, first_column, rows.batches(Sign::Positive).map(Ok));
            } else if self.known < snapshot.epoch {
                let history = snapshot.histories.get(&self.relation.id).ok_or_else(concurrently_dropped)?;
                if history.forgotten() > self.known.max(snapshot.triggers[&self.relation.id].cursor.finished()) {
                    let message = "rows were lost from its backlog while the disk refused them";
                    return Err(
                        SqlError::new(SqlState::DiskFull, message).hint("Drop the trigger, and create it again.")
                    );
                }
                self.entries = Some(history.read(self.known, &entry_shape(&self.relation), database.disk.clone()));
                self.known = snapshot.epoch;
            } else {
                (self.open, self.entries) = (None, None);
                return Ok(None);
            }
        }
    }

    fn start_entry(
        &mut self,
        epoch: Epoch,
        first_column: usize,
        batches: impl Iterator<Item = SqlResult<Changes>> + Send + 'static,
    ) {
        let columns: Vec<usize> = (first_column..first_column + self.relation.columns.len()).collect();
        let batches = batches.filter(|batch| !batch.as_ref().is_ok_and(Changes::is_empty));
        let rows = millrace_batch::copies_by_weight(Box::new(batches.map(move |batch| Ok(batch?.project(&columns)))));
        self.open = Some((rows.peekable(), Cursor::start_of(epoch)));
    }
}
