//! Reading the past: a relation's changes since an epoch, and its rows at that epoch.

use std::sync::Arc;

use millrace_batch::Batches;
use millrace_incremental::Epoch;
use millrace_incremental::plan::{ChangesRead, HistoryLimits, Plan, RelationId};
use millrace_planner::catalog::Kind;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use millrace_storage::{RowSet, Sign};

use super::envelope;
use crate::database::catalog::describe;
use crate::database::{Context, Database, Snapshot, Transaction};

/// Each epoch that has changes, in order.
pub(super) type Epochs = Box<dyn Iterator<Item = SqlResult<(Epoch, RowSet)>> + Send>;

impl Snapshot {
    pub(in crate::database) fn history_limits(&self, id: RelationId) -> HistoryLimits {
        match self.catalog.get(id).map(|relation| &relation.kind) {
            Some(Kind::Table(table)) => table.history,
            Some(Kind::MaterializedView(view)) => view.history,
            Some(Kind::Sink(_) | Kind::Trigger(_)) => crate::database::sinks::BACKLOG_LIMITS,
            _ => HistoryLimits::default(),
        }
    }

    /// Fails with 72000 unless all the relation's changes after `epoch` are kept.
    fn check_kept(&self, id: RelationId, epoch: Epoch) -> SqlResult<()> {
        let relation = describe(self.catalog.require(id)?);
        let Some(history) = self.histories.get(&id) else {
            return Err(SqlError::unsupported(format!("{relation} keeps no history"))
                .hint("Create a materialized view over it."));
        };
        let oldest = history.floor(self.clock, self.history_limits(id));
        if epoch >= oldest {
            return Ok(());
        }
        let message = format!("epoch {epoch} has left the history of {relation}; the oldest kept is {oldest}");
        Err(SqlError::new(SqlState::SnapshotTooOld, message)
            .detail(
                "The options history and history_size set how much is kept, \
                 and replacing a view with other columns starts it again.",
            )
            .hint("Start again from the present contents."))
    }

    pub(super) fn check_reached(&self, epoch: Epoch) -> SqlResult<()> {
        if epoch <= self.epoch {
            return Ok(());
        }
        Err(SqlError::new(SqlState::InvalidParameterValue, format!("epoch {epoch} is in the future"))
            .detail(format!("The current epoch is {}.", self.epoch)))
    }
}

impl Database {
    /// From after `after` to the snapshot's epoch.
    pub(super) fn epochs_after(&self, snapshot: &Snapshot, id: RelationId, after: Epoch) -> SqlResult<Epochs> {
        snapshot.check_kept(id, after)?;
        let reader = snapshot.histories[&id].read(after, snapshot.stored(id)?, self.disk.clone());
        let (database, mut position) = (self.clone(), after);
        Ok(Box::new(reader.map(move |read| match read {
            Ok((epoch, changes)) => {
                position = epoch;
                Ok((epoch, changes))
            }
            // A file that has gone since the snapshot: the present can say which epoch is now the oldest.
            Err(error) => Err(database.snapshot().check_kept(id, position).err().unwrap_or(error)),
        })))
    }

    /// Undoes what came after `epoch`, so it costs the size of those changes.
    pub(super) fn rows_at(
        &self,
        snapshot: &Snapshot,
        id: RelationId,
        epoch: Epoch,
        context: &Context,
    ) -> SqlResult<RowSet> {
        let relation = snapshot.catalog.require(id)?;
        if epoch < snapshot.epoch && matches!(&relation.kind, Kind::Table(table) if table.retention.is_some()) {
            return Err(SqlError::unsupported(format!("{} cannot be read AS OF a past epoch", describe(relation)))
                .detail("Its retention drops rows without recording a change.")
                .hint("Use changes(), or read a materialized view over it."));
        }
        let epochs = self.epochs_after(snapshot, id, epoch)?;
        let mut rows = snapshot.stored(id)?.clone();
        for read in epochs {
            context.interrupt.check()?;
            rows.add(&read?.1.negated());
        }
        // Rows that `retention` has dropped were never retracted, so undoing them leaves a debt.
        if matches!(&snapshot.catalog.require(id)?.kind, Kind::Table(table) if table.append_only) {
            rows.add(&rows.encode(&rows.batches(Sign::Negative).collect::<Vec<_>>()).negated());
        }
        Ok(rows)
    }

    /// The rows of `changes()`.
    pub(in crate::database) fn scan_changes(
        &self,
        snapshot: &Snapshot,
        id: RelationId,
        read: &ChangesRead,
    ) -> SqlResult<Batches> {
        let changelog = read.changelog.clone();
        Ok(Box::new(self.epochs_after(snapshot, id, read.after)?.flat_map(move |read| {
            let rows = read.and_then(|(epoch, changes)| envelope::wrap(&changelog, epoch, &changes));
            rows.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        })))
    }
}

impl Transaction {
    /// A transaction in which the relations that `plan` reads are as they were at `epoch`.
    pub fn as_of(&self, epoch: Epoch, plan: &Plan, context: &Context) -> SqlResult<Transaction> {
        self.snapshot.check_reached(epoch)?;
        let mut past = Snapshot::clone(&self.snapshot);
        for scan in plan.scans() {
            if scan.changes.is_some() {
                return Err(SqlError::unsupported("changes() cannot be read AS OF an epoch")
                    .hint("Put a condition on _epoch in the WHERE clause."));
            }
            let rows = self.database.rows_at(&self.snapshot, scan.relation, epoch, context)?;
            past.rows.insert(scan.relation, Arc::new(rows));
        }
        let mut transaction = self.database.begin(self.isolation());
        transaction.snapshot = Arc::new(past);
        Ok(transaction)
    }
}
