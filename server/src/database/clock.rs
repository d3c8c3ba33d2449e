//! The clock that epochs and `now()` read, and the statements that move time by hand.

use std::ops::Bound;
use std::sync::Arc;

use millrace_connectors::machine_clock;
use millrace_incremental::plan::{Frontier, IndexRead, Op, Plan, RelationId};
use millrace_incremental::{Times, Watermark};
use millrace_planner::catalog::{Kind, Table};
use millrace_scalar::{Datum, SqlResult};
use millrace_storage::{Overlay, RowSet};

use super::staged::rules;
use super::{Database, Snapshot};

/// 2000-01-01 00:00 UTC, where a manual clock starts.
pub(super) const FIRST_READING: i64 = 946_684_800_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Clock {
    /// The machine's clock, which is held still rather than allowed to go back
    #[default]
    System,
    /// Starts at 2000-01-01, and moves only by ALTER SYSTEM SET CLOCK
    Manual,
}

impl Clock {
    /// Microseconds since 1970, given the last epoch's.
    pub(super) fn read(self, last: i64) -> i64 {
        match self {
            Self::System => machine_clock().max(last),
            Self::Manual => last,
        }
    }
}

impl Database {
    pub fn now(&self) -> i64 {
        self.clock.read(self.snapshot().clock)
    }

    /// Returns once everything that is due by then has fired.
    pub fn set_clock(&self, time: i64) -> SqlResult<()> {
        self.ask_durably(move |coordinator| coordinator.set_clock(time))
    }

    /// Does nothing if the watermark would go back.
    pub fn advance_watermark(&self, table: RelationId, time: i64) -> SqlResult<()> {
        self.ask_durably(move |coordinator| coordinator.advance_watermark(table, time))
    }
}

impl Snapshot {
    /// The clock, and the watermarks of those of the relations that have one.
    pub(super) fn times(&self, relations: impl IntoIterator<Item = RelationId>) -> Times {
        let watermarks = relations.into_iter().filter_map(|id| Some((id, self.watermark(id)?))).collect();
        Times { clock: self.clock, watermarks }
    }

    /// Takes the rows that are past their retention out of storage. Views and changelogs keep them.
    pub(super) fn drop_expired_rows(&mut self) {
        for id in self.retained.clone() {
            let Some(table) = self.catalog.get(id).map(|relation| rules(relation)) else { continue };
            let present = if table.watermark.is_some() { self.tables[&id].watermark } else { Some(self.clock) };
            let Some(((column, present), retention)) = aging_column(table).zip(present).zip(table.retention) else {
                continue;
            };
            let upper = Bound::Excluded(Datum::Int(present.saturating_sub(retention)));
            let old = IndexRead { columns: vec![column], equal: vec![Vec::new()], lower: Bound::Unbounded, upper };
            let mut rows = RowSet::clone(&self.rows[&id]);
            let expired = Overlay::from(rows.clone()).scan(&vec![true; rows.types().len()], Some(&old));
            let removal = rows.encode(&expired.map(|batch| batch.negated()).collect::<Vec<_>>());
            if !removal.is_empty() {
                rows.add(&removal);
                self.rows.insert(id, Arc::new(rows));
                self.forgot_at.insert(id, self.epoch);
            }
        }
    }

    fn watermark(&self, id: RelationId) -> Option<Watermark> {
        let (clause, watermark) = match &self.catalog.get(id)?.kind {
            Kind::Table(table) => (table.watermark.as_ref()?, self.tables[&id].watermark?),
            Kind::Source(source) => (source.watermark.as_ref()?, self.sources[&id].watermark?),
            _ => return None,
        };
        let horizon = if watermark == i64::MAX { watermark } else { watermark.saturating_sub(clause.allowed_lateness) };
        Some(Watermark { watermark, horizon })
    }
}

/// The column that a table's retention is measured on, if it has one.
pub(super) fn aging_column(table: &Table) -> Option<usize> {
    table.retention.and(table.watermark.as_ref().map(|clause| clause.column).or(table.proctime))
}

/// Whether the clock alone can change the plan's result.
pub(super) fn follows_clock(plan: &Plan) -> bool {
    plan.nodes.iter().any(|node| {
        let mut follows =
            matches!(&node.op, Op::ClockFilter(_)) || matches!(&node.op, Op::Emit(emit) if emit.delay.is_some());
        for frontier in node.timing.frontiers() {
            frontier.for_each_leaf(&mut |leaf| follows |= *leaf == Frontier::Clock);
        }
        follows
    })
}
