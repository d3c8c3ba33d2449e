//! How many rows have entered and left each relation since the server started.

use std::collections::BTreeMap;

use millrace_incremental::Changes;
use millrace_incremental::plan::RelationId;

use super::Coordinator;

/// An insertion and a retraction count alike.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub rows_in: u64,
    pub rows_out: u64,
}

pub type Traffic = BTreeMap<RelationId, Counts>;

impl Coordinator {
    pub fn traffic(&mut self) -> Traffic {
        self.dataflows.traffic.retain(|id, _| self.head.catalog.get(*id).is_some());
        self.dataflows.traffic.clone()
    }

    /// Counts rows that a relation passes on, also for those that read it.
    pub(super) fn count_traffic(&mut self, relation: RelationId, changes: &[Changes]) {
        self.count_rows(relation, changes.iter().map(|batch| batch.len() as u64).sum());
    }

    pub(super) fn count_rows(&mut self, relation: RelationId, rows: u64) {
        let is_listed = |id: &RelationId| self.head.catalog.get(*id).is_some();
        if is_listed(&relation) {
            self.dataflows.traffic.entry(relation).or_default().rows_out += rows;
        }
        for reader in self.dataflows.readers_of(relation).into_iter().filter(is_listed) {
            self.dataflows.traffic.entry(reader).or_default().rows_in += rows;
        }
    }
}
