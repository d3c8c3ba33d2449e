//! Pausing sources and sinks, and letting go of what sinks have committed.

use std::sync::Arc;

use millrace_incremental::Epoch;
use millrace_incremental::plan::RelationId;
use millrace_scalar::SqlResult;

use super::Coordinator;
use crate::database::record::Record;

impl Coordinator {
    pub fn set_paused(&mut self, id: RelationId, paused: bool) -> SqlResult<()> {
        self.head.catalog.require(id)?;
        if self.head.paused.contains(&id) != paused {
            self.open_epoch(Record { pause: Some((id, paused)), ..Record::default() }, &[])?;
            self.adjust_sources(vec![id]);
        }
        if !paused && self.head.failures.contains_key(&id) {
            self.reopen_source(id);
        }
        Ok(())
    }

    /// This needs no record: after a crash the target says again what it holds.
    pub fn trim_backlog(&mut self, sink: RelationId, committed: Epoch) {
        if let Some(backlog) = self.head.histories.get_mut(&sink).filter(|backlog| backlog.forgotten() < committed) {
            Arc::make_mut(backlog).forget_through(committed);
            self.touch();
        }
    }
}
