//! How far each trigger has come. That moves in the same record of the log as the writes of its calls.

use std::sync::Arc;

use millrace_incremental::Epoch;
use millrace_incremental::plan::RelationId;
use millrace_incremental::source::Rejected;
use millrace_planner::catalog::Relation;
use millrace_storage::History;
use serde::{Deserialize, Serialize};

use super::trigger_of;
use crate::database::Snapshot;
use crate::database::source::SourceState;

/// A row of a backlog: its epoch, and how many of that epoch come before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor {
    pub epoch: Epoch,
    pub row: u64,
}

impl Cursor {
    pub fn start_of(epoch: Epoch) -> Self {
        Self { epoch, row: 0 }
    }

    pub fn advanced(self, rows: usize) -> Self {
        Self { row: self.row + rows as u64, ..self }
    }

    /// The last epoch that is wholly before it.
    pub fn finished(self) -> Epoch {
        self.epoch - 1
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TriggerState {
    /// The next row to fire for.
    pub cursor: Cursor,
    /// What its source had read by its creation. It is the backlog of that epoch, until the cursor has passed it.
    pub earlier_input: Option<Arc<SourceState>>,
    pub rows_fired: u64,
    pub rows_aborted: u64,
}

/// A batch of calls, as the log keeps it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Firing {
    pub trigger: RelationId,
    pub cursor: Cursor,
    pub rows_fired: u64,
    pub rows_aborted: u64,
    /// The newest of the aborted rows.
    pub rejected: Vec<Rejected>,
}

impl Snapshot {
    /// A source's log has a start, so a trigger that is fed by one begins there. Any other begins with the next row.
    pub(in crate::database) fn start_trigger(&mut self, relation: &Relation) {
        let on = trigger_of(relation).on;
        let takes_past = self.catalog.upstream(&[on]).iter().any(|id| self.sources.contains_key(id));
        let cursor = Cursor::start_of(self.epoch + u64::from(!takes_past));
        let unstored = self.sources.get(&on).filter(|_| !self.rows.contains_key(&on));
        let earlier_input = unstored.filter(|source| !source.history.is_empty()).cloned();
        self.triggers.insert(relation.id, TriggerState { cursor, earlier_input, rows_fired: 0, rows_aborted: 0 });
        self.histories.insert(relation.id, Arc::new(History::new(relation.id, 0)));
    }

    pub(in crate::database) fn apply_firing(&mut self, firing: Firing) {
        let Some(on) = self.catalog.get(firing.trigger).map(|relation| trigger_of(relation).on) else { return };
        let state = &mut self.triggers[&firing.trigger];
        if std::mem::replace(&mut state.cursor, firing.cursor).epoch < firing.cursor.epoch {
            state.earlier_input = None;
        }
        state.rows_fired += firing.rows_fired;
        state.rows_aborted += firing.rows_aborted;
        Arc::make_mut(&mut self.histories[&firing.trigger]).forget_through(firing.cursor.finished());
        if let Some(table) = self.tables.get_mut(&on) {
            table.rows_rejected += firing.rows_aborted;
        } else if self.sources.contains_key(&on) {
            self.source_mut(on).rows_rejected += firing.rows_aborted;
        }
        self.list_rejected(on, firing.rejected);
    }

    /// The triggers that take the rows of a table or a source as they arrive.
    pub(in crate::database) fn triggers_on(&self, id: RelationId) -> impl Iterator<Item = &Arc<Relation>> {
        let triggers = self.triggers.keys().filter_map(|&trigger| self.catalog.get(trigger));
        triggers.filter(move |relation| trigger_of(relation).on == id && trigger_of(relation).follows_log)
    }
}
