//! Keeping each stored relation's history.

use std::sync::Arc;

use millrace_incremental::plan::RelationId;
use millrace_scalar::SqlResult;
use millrace_storage::RowSet;

use super::Coordinator;

impl Coordinator {
    /// Adds the changes of the open epoch, if the relation is stored.
    pub(super) fn record_history(&mut self, id: RelationId, changes: &RowSet) {
        let (epoch, now, limits) = (self.head.epoch, self.head.clock, self.head.history_limits(id));
        if let Some(history) = self.head.histories.get_mut(&id).filter(|_| !changes.is_empty()) {
            Arc::make_mut(history).append(epoch, changes, now, limits, &*self.disk);
        }
    }

    /// Leaves all history in its files, for a checkpoint to sync.
    pub(super) fn settle_histories(&mut self) -> SqlResult<()> {
        let now = self.head.clock;
        for (id, history) in self.head.histories.clone() {
            let limits = self.head.history_limits(id);
            if !history.is_settled(now, limits) {
                Arc::make_mut(&mut self.head.histories[&id]).settle(now, limits, &*self.disk)?;
            }
        }
        Ok(())
    }
}
