//! Transactions, without row locks.
//!
//! Writes stay private until the commit, when the coordinator checks that they still fit the tables
//! and, for a serializable transaction, that what it read has not changed.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use crossbeam_channel::Sender;
use millrace_incremental::Changes;
use millrace_incremental::plan::RelationId;
use millrace_planner::catalog::Relation;
use millrace_scalar::{SqlError, SqlResult, SqlState, SqlType};
use millrace_storage::{Matches, Overlay, RowSet};

use super::catalog::concurrently_dropped;
use super::context::PATIENCE;
use super::coordinator::{Commit, Request, Verdict};
use super::reads::{Reads, stale_read};
use super::rebuild::{widened, widened_set};
use super::snapshot::TableShared;
use super::staged::{Staged, conflict_error};
use super::triggers::Firing;
use super::{Context, Database, Notice, Snapshot};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Isolation {
    /// Each statement reads the newest epoch.
    #[default]
    ReadCommitted,
    /// All statements read the epoch of the first query or write.
    Serializable,
}

/// A transaction's writes as they were at a savepoint.
pub struct SavedWrites(BTreeMap<RelationId, Staged>);

/// Dropping it rolls it back.
pub struct Transaction {
    pub(super) database: Database,
    pub(super) snapshot: Arc<Snapshot>,
    isolation: Isolation,
    writes: BTreeMap<RelationId, Staged>,
    /// Present once a serializable transaction is held to its epoch.
    reads: RefCell<Option<Reads>>,
    /// Whether its own DDL has moved it to a later epoch, so that even its reads alone may disagree.
    has_moved: bool,
    /// The relations that it has dropped itself.
    dropped: BTreeSet<RelationId>,
    /// Whether the statement has been warned of rejected rows.
    warned: bool,
    /// The calls of a trigger that it makes.
    pub(super) firing: Option<Firing>,
    /// The triggers that it has created start when these are dropped, and so see what it has written.
    pub(super) new_triggers: RefCell<Vec<Sender<()>>>,
}

/// Tables in the order in which their gates are taken.
type Gates = BTreeMap<RelationId, Arc<TableShared>>;

impl Database {
    pub fn begin(&self, isolation: Isolation) -> Transaction {
        Transaction {
            database: self.clone(),
            snapshot: self.snapshot(),
            isolation,
            writes: BTreeMap::new(),
            reads: RefCell::new(None),
            has_moved: false,
            dropped: BTreeSet::new(),
            warned: false,
            firing: None,
            new_triggers: RefCell::default(),
        }
    }

    /// Runs and commits a lone statement. After a conflict it runs again while other commits to its
    /// tables wait, so it never fails for one.
    pub fn autocommit<T>(
        &self,
        isolation: Isolation,
        context: &Context,
        mut statement: impl FnMut(&mut Transaction) -> SqlResult<T>,
    ) -> SqlResult<T> {
        let mut exclusive = Gates::new();
        loop {
            let held = acquire(&exclusive, context, |table| table.gate.try_write_for(PATIENCE))?;
            let earlier_notices = context.take_notices();
            let mut transaction = self.begin(isolation);
            let result = statement(&mut transaction);
            let notices = context.take_notices();
            earlier_notices.into_iter().for_each(|notice| context.notify(notice));
            let (result, used) = (result?, transaction.gates()?);
            let verdict = match used.keys().all(|table| exclusive.contains_key(table)) {
                true => Some(transaction.submit(Reads::default())?),
                false if held.is_empty() => Some(transaction.submit_in_turn(context)?),
                // Waiting for one gate while holding another could deadlock.
                false => None,
            };
            if let Some(Verdict::Committed) = verdict {
                notices.into_iter().for_each(|notice| context.notify(notice));
                return Ok(result);
            }
            drop(held);
            exclusive.extend(used);
        }
    }
}

impl Transaction {
    pub fn isolation(&self) -> Isolation {
        self.isolation
    }

    /// Moves to the newest epoch, unless it is held to one.
    pub fn start_statement(&mut self) -> Arc<Snapshot> {
        if self.reads.get_mut().is_none() {
            self.snapshot = self.database.snapshot();
        }
        self.widen_writes();
        self.writes.values_mut().for_each(|staged| staged.offered = 0);
        self.warned = false;
        self.snapshot()
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.clone()
    }

    pub fn save_writes(&self) -> SavedWrites {
        SavedWrites(self.writes.clone())
    }

    /// What was read since the savepoint still counts, as the client may act on it.
    pub fn restore_writes(&mut self, saved: &SavedWrites) {
        self.writes.clone_from(&saved.0);
        self.writes.retain(|table, _| !self.dropped.contains(table));
    }

    /// Holds a serializable transaction to its epoch, and notes what it reads there.
    pub(super) fn note_reads(&self, note: impl FnOnce(&mut Reads)) {
        if self.isolation == Isolation::Serializable {
            note(self.reads.borrow_mut().get_or_insert_default());
        }
    }

    /// Finds rows by a primary key, unique constraint or index. A key with a NULL matches nothing.
    pub fn lookup(&self, table: RelationId, columns: &[usize], keys: &[ArrayRef], len: usize) -> SqlResult<Matches> {
        let relation = self.snapshot.catalog.require(table)?;
        self.note_reads(|reads| reads.add_lookup(table, columns, Changes::inserts(keys.to_vec(), len), &self.snapshot));
        let matches = self.overlay(table)?.lookup(columns, keys, len).ok_or_else(|| {
            SqlError::new(SqlState::UndefinedObject, "an index that the statement uses has been dropped")
        })?;
        matches.map_err(|_| super::staged::lost_row(relation))
    }

    /// Removes and adds whole rows, all or none, if the table's keys allow it. Gives back those that
    /// were not rejected for their event time.
    pub fn stage(&mut self, table: RelationId, changes: &Changes, context: &Context) -> SqlResult<Changes> {
        let snapshot = self.snapshot();
        let relation = snapshot.catalog.require(table)?;
        // A long `COPY` may be older than some columns.
        let changes = widened(changes, relation).map_err(|_| stale_read(table, &snapshot))?;
        let accepted = self.staged(table)?.add(relation, &changes, &snapshot, &context.env)?;
        if accepted.len() < changes.len() {
            self.warn_of_rejected(relation, context);
        }
        Ok(accepted)
    }

    /// A table's watermark after the rows staged so far.
    pub(super) fn watermark(&self, table: RelationId) -> SqlResult<Option<i64>> {
        Ok(self.writes.get(&table).and_then(|staged| staged.watermark).max(self.snapshot.table(table)?.watermark))
    }

    /// Stages all its changes to a table that is not append-only. The caller has made sure that they fit its
    /// rows and keys, by reads that the commit checks.
    pub(super) fn stage_checked(&mut self, table: RelationId, changes: &[Changes]) -> SqlResult<()> {
        let rows = self.snapshot.rows.get(&table).ok_or_else(concurrently_dropped)?;
        self.writes.insert(table, Staged::checked(rows, changes));
        Ok(())
    }

    pub fn truncate(&mut self, table: RelationId, restart_identity: bool) -> SqlResult<()> {
        self.note_reads(|reads| reads.add_whole(table, &self.snapshot));
        let removal = self.snapshot.stored(table)?.negated();
        let staged = self.staged(table)?;
        staged.writes = removal.into();
        if restart_identity {
            staged.serials = Some(BTreeMap::new());
        }
        Ok(())
    }

    /// Takes values from a `serial` column's counter. A rollback does not give them back.
    pub fn next_serials(&mut self, table: RelationId, column: usize, count: usize) -> SqlResult<Range<i64>> {
        let relation = self.snapshot.catalog.require(table)?;
        let mut shared = self.snapshot.table(table)?.shared.serials.lock();
        let restarted = self.writes.get_mut(&table).and_then(|staged| staged.serials.as_mut());
        let last = restarted.unwrap_or(&mut shared).entry(column).or_default();
        let column = &relation.columns[column];
        let greatest = match column.ty {
            SqlType::Int2 => i16::MAX.into(),
            SqlType::Int4 => i32::MAX.into(),
            _ => i64::MAX - 1,
        };
        if count as i64 > greatest - *last {
            let sequence = format!("{}_{}_seq", relation.name.name, column.name);
            let message = format!("nextval: reached maximum value of sequence \"{sequence}\" ({greatest})");
            return Err(SqlError::new(SqlState::SequenceGeneratorLimitExceeded, message));
        }
        let first = *last + 1;
        *last += count as i64;
        Ok(first..*last + 1)
    }

    /// Returns when the writes are durable and every view shows them. Counts the rows that were left
    /// out because other writers made them late meanwhile.
    pub fn commit(mut self, context: &Context) -> SqlResult<u64> {
        let mut left_out = 0;
        loop {
            self.widen_writes();
            let verdict = self.submit_in_turn(context)?;
            self.snapshot = self.database.snapshot();
            let snapshot = self.snapshot();
            match verdict {
                Verdict::Committed => return Ok(left_out),
                Verdict::Conflict(table, conflict) => {
                    return Err(conflict_error(conflict, &table, &snapshot, &context.env));
                }
                Verdict::Stale(_) if self.widen_writes() => {}
                Verdict::Stale(relation) => return Err(stale_read(relation, &snapshot)),
                Verdict::Overtaken(table) => {
                    let watermark = snapshot.table(table.id)?.watermark;
                    left_out += self.staged(table.id)?.reject_overtaken(&table, watermark)?;
                    self.warn_of_rejected(&table, context);
                }
            }
        }
    }

    /// Runs DDL, and moves on to an epoch that shows it. The transaction forgets what it drops itself; a
    /// table that somebody else has dropped fails the commit instead.
    pub(super) fn with_ddl<T>(&mut self, ddl: impl FnOnce(&mut Self) -> SqlResult<T>) -> SqlResult<T> {
        let before = self.database.snapshot();
        let result = ddl(self)?;
        self.snapshot = self.database.snapshot();
        self.has_moved |= self.reads.get_mut().is_some();
        for &relation in before.rows.keys().filter(|relation| !self.snapshot.rows.contains_key(relation)) {
            self.dropped.insert(relation);
            self.writes.remove(&relation);
            self.reads.get_mut().iter_mut().for_each(|reads| reads.forget(relation));
        }
        Ok(result)
    }

    /// Gives staged rows the columns that their tables have gained, where these have a value for them.
    fn widen_writes(&mut self) -> bool {
        let mut has_widened = false;
        for (id, staged) in &mut self.writes {
            if let (Some(table), Ok(rows)) = (self.snapshot.catalog.get(*id), self.snapshot.stored(*id))
                && staged.changes().types().len() < rows.types().len()
                && let Ok(changes) = widened_set(staged.changes(), table, rows)
            {
                (staged.writes, has_widened) = (changes.into(), true);
            }
        }
        has_widened
    }

    /// The stored rows, unless what is staged no longer fits them.
    fn base(&self, relation: RelationId) -> SqlResult<&RowSet> {
        let rows = self.snapshot.stored(relation)?;
        match self.writes.get(&relation).is_some_and(|staged| staged.changes().types().len() != rows.types().len()) {
            true => Err(stale_read(relation, &self.snapshot)),
            false => Ok(rows),
        }
    }

    pub(super) fn overlay(&self, relation: RelationId) -> SqlResult<Overlay> {
        let rows = self.base(relation)?;
        Ok(self
            .writes
            .get(&relation)
            .map_or_else(|| rows.clone().into(), |staged| Overlay::new(rows, staged.changes())))
    }

    fn staged(&mut self, table: RelationId) -> SqlResult<&mut Staged> {
        self.note_reads(|_| ());
        self.base(table)?;
        let rows = self.snapshot.stored(table)?;
        Ok(self.writes.entry(table).or_insert_with(|| Staged::new(rows)))
    }

    fn warn_of_rejected(&mut self, table: &Relation, context: &Context) {
        if let Some(last) = self.writes[&table.id].rejected.last().filter(|_| !self.warned) {
            let message = format!("table \"{}\" rejected rows for their event time", table.name);
            let report = SqlError::new(SqlState::Warning, message)
                .detail(format!("Row {} is {}: {}.", last.raw, last.reason.name(), last.detail))
                .hint(
                    "They are listed in millrace.rejected. The options allowed_lateness and max_lead set the limits.",
                );
            context.notify(Notice::warning(report));
            self.warned = true;
        }
    }

    /// Of the tables that it writes, and of those behind the reads that its commit checks.
    fn gates(&self) -> SqlResult<Gates> {
        let read = self.reads.borrow().as_ref().filter(|_| !self.writes.is_empty()).map(Reads::relations);
        let behind = self.snapshot.catalog.upstream(&read.unwrap_or_default());
        let tables = behind.into_iter().filter(|id| self.snapshot.tables.contains_key(id));
        let gate = |table| Ok((table, self.snapshot.table(table)?.shared.clone()));
        tables.chain(self.writes.keys().copied()).map(gate).collect()
    }

    fn submit_in_turn(&self, context: &Context) -> SqlResult<Verdict> {
        let gates = self.gates()?;
        let _held = acquire(&gates, context, |table| table.gate.try_read_for(PATIENCE))?;
        self.submit(self.reads.borrow().clone().unwrap_or_default())
    }

    /// Past this point the commit cannot be cancelled.
    fn submit(&self, reads: Reads) -> SqlResult<Verdict> {
        let has_effect =
            |staged: &Staged| !staged.writes.is_empty() || !staged.rejected.is_empty() || staged.serials.is_some();
        let mut writes = self.writes.clone();
        writes.retain(|_, staged| has_effect(staged));
        if writes.is_empty() && !self.has_moved && self.firing.is_none() {
            return Ok(Verdict::Committed);
        }
        self.database.request(|reply| Request::Commit(Commit { writes, reads, firing: self.firing.clone(), reply }))
    }
}

fn acquire<'a, Guard>(
    gates: &'a Gates,
    context: &Context,
    try_lock: impl Fn(&'a TableShared) -> Option<Guard>,
) -> SqlResult<Vec<Guard>> {
    let lock = |table: &'a Arc<TableShared>| loop {
        context.interrupt.check()?;
        if let Some(guard) = try_lock(table) {
            return Ok(guard);
        }
    };
    gates.values().map(lock).collect()
}
