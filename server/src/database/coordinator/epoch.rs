//! One epoch: the waiting commits and a slice of each source, logged and then run through the dataflows.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_incremental::Input;
use millrace_incremental::plan::RelationId;
use millrace_planner::catalog::Relation;
use millrace_scalar::SqlResult;
use millrace_storage::{Conflict, Overlay, RowSet};

use super::triggers::log_entries;
use super::{Coordinator, Reply};
use crate::database::reads::Reads;
use crate::database::record::{Record, TableRecord, keep_newest};
use crate::database::staged::Staged;
use crate::database::triggers::Firing;

pub struct Commit {
    pub writes: BTreeMap<RelationId, Staged>,
    pub reads: Reads,
    pub firing: Option<Firing>,
    pub reply: Reply<Verdict>,
}

pub enum Verdict {
    Committed,
    Conflict(Arc<Relation>, Conflict),
    /// What the transaction read from the relation has changed.
    Stale(RelationId),
    /// The table's watermark has passed some of the rows.
    Overtaken(Arc<Relation>),
}

/// A table as the commits admitted so far leave it.
struct TableUpdate {
    rows: RowSet,
    /// Their sum.
    staged: Staged,
}

type Updates = BTreeMap<RelationId, TableUpdate>;

impl Coordinator {
    pub(super) fn run_epoch(&mut self, commits: Vec<Commit>) {
        let (mut updates, clock) = (Updates::new(), self.clock.read(self.head.clock));
        let (mut verdicts, mut firings) = (Vec::new(), Vec::new());
        for Commit { writes, reads, firing, reply } in commits {
            let exists = firing.iter().try_for_each(|firing| self.head.catalog.require(firing.trigger).map(drop));
            let verdict = exists.and_then(|()| self.admit(writes, &reads, clock, &mut updates));
            firings.extend(firing.filter(|_| matches!(verdict, Ok(Verdict::Committed))));
            verdicts.push((verdict, reply));
        }
        let (tables, mut rows): (Vec<_>, Vec<_>) =
            updates.iter_mut().map(|(&id, update)| self.describe(id, update)).unzip();
        let (sources, arrivals) = self.read_sources(clock, &mut rows);
        let mut entries = std::mem::take(&mut self.sources.entries);
        entries.extend(updates.iter().flat_map(|(&id, update)| self.head.entries_for(id, || update.staged.in_order())));
        let mut record = Record { tables, sources, firings, ..Record::default() };
        log_entries(&entries, &mut record, &mut rows);
        let has_read = !record.sources.is_empty();
        let is_alarm_due = self.engine.next_alarm().is_some_and(|alarm| alarm <= clock);
        let opened = (is_alarm_due || !record.is_empty()).then(|| self.open_epoch_at(clock, record, &rows)).transpose();
        drop(rows);
        let logged = opened.as_ref().map(drop).map_err(Clone::clone);
        self.verdicts.extend(verdicts.into_iter().map(|(verdict, reply)| (logged.clone().and(verdict), reply)));
        match opened {
            Ok(Some(times)) => {
                self.add_entries(entries);
                let mut inputs: Vec<_> =
                    updates.into_iter().filter_map(|(id, update)| self.install(id, update)).collect();
                inputs.extend(arrivals.into_iter().filter_map(|(id, arrival)| self.take_in(id, arrival)));
                self.step(inputs, times);
            }
            Err(error) if has_read => self.stall_sources(&error),
            Ok(None) | Err(_) => {}
        }
        self.settle_sources();
        self.advance_silent_tables(clock);
        for (verdict, reply) in std::mem::take(&mut self.verdicts) {
            self.answer(reply, verdict);
        }
    }

    /// Adds a commit's writes to the epoch, all or none.
    fn admit(
        &self,
        mut writes: BTreeMap<RelationId, Staged>,
        reads: &Reads,
        clock: i64,
        updates: &mut Updates,
    ) -> SqlResult<Verdict> {
        if let Some(relation) = reads.first_stale(&self.head, |table| updates.get(&table).map(|update| &update.rows)) {
            return Ok(Verdict::Stale(relation));
        }
        let mut results = Vec::new();
        for (id, staged) in &mut writes {
            let (table, earlier) = (self.head.catalog.require(*id)?, updates.get(id));
            if staged.changes().types().len() != table.columns.len() {
                return Ok(Verdict::Stale(*id));
            }
            staged.stamp(table, clock);
            let watermark = self.head.table(*id)?.watermark.max(earlier.and_then(|update| update.staged.watermark));
            if staged.is_overtaken(table, watermark) {
                return Ok(Verdict::Overtaken(table.clone()));
            }
            let rows = earlier.map_or(self.head.stored(*id)?, |update| &update.rows);
            match staged.commit(rows) {
                Ok(rows) => results.push(rows),
                Err(conflict) => return Ok(Verdict::Conflict(table.clone(), conflict)),
            }
        }
        for ((id, mut staged), rows) in writes.into_iter().zip(results) {
            if let Some(earlier) = updates.remove(&id) {
                staged = earlier.staged.followed_by(staged);
            }
            updates.insert(id, TableUpdate { rows, staged });
        }
        Ok(Verdict::Committed)
    }

    fn describe(&self, table: RelationId, update: &mut TableUpdate) -> (TableRecord, Vec<u8>) {
        let Staged { writes, watermark, rejected, rows_rejected, serials, .. } = &mut update.staged;
        let rows = writes.changes().pack();
        let serials = serials.clone().unwrap_or_else(|| self.head.tables[&table].shared.serials.lock().clone());
        keep_newest(rejected);
        let record = TableRecord {
            table,
            row_bytes: rows.len(),
            watermark: *watermark,
            serials: serials.into_iter().collect(),
            rejected: std::mem::take(rejected),
            rows_rejected: *rows_rejected,
        };
        (record, rows)
    }

    fn install(&mut self, table: RelationId, TableUpdate { rows, staged }: TableUpdate) -> Option<Input> {
        if let Some(restarted) = staged.serials.clone() {
            *self.head.tables[&table].shared.serials.lock() = restarted;
        }
        if !staged.changes().is_empty() {
            self.note_table_activity(table);
        }
        self.store_table(table, rows, staged.changes())
    }

    /// Sets the rows of a table or a stored source. Gives their changes as input, if a dataflow reads it.
    pub(super) fn store_table(&mut self, table: RelationId, rows: RowSet, changes: &RowSet) -> Option<Input> {
        self.head.rows.insert(table, Arc::new(rows));
        self.deliver(table, changes);
        let wanted = self.dataflows.wanted(table)?;
        Some(Input { relation: table, changes: Overlay::from(changes.clone()).scan(wanted, None).collect() })
    }
}
