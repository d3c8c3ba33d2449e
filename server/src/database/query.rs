//! One-off queries: what each scan of a plan reads.

use std::path::Path;
use std::sync::Arc;

use millrace_batch::{Batches, Budget, Relations};
use millrace_incremental::Changes;
use millrace_incremental::plan::{Plan, Scan, SortKey};
use millrace_incremental::source::{Rejected, Slice};
use millrace_planner::catalog::{Kind, Relation};
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::catalog::{column_types, describe};
use super::source::connect;
use super::staged::lost_row;
use super::{Context, Database, Notice, Transaction, pg_catalog, system};

/// Queries may use this much under any limit.
const LEAST_BUDGET_BYTES: usize = 32 << 20;

/// One-off queries share half of the memory limit. The data directory must be locked.
pub(super) fn budget(memory_limit: Option<usize>, data_dir: &Path) -> SqlResult<Budget> {
    let folder = data_dir.join("sorts");
    // It holds what a crash has left behind, and what cannot be removed does no harm.
    let _ = std::fs::remove_dir_all(&folder);
    memory_limit
        .map_or_else(|| Ok(Budget::default()), |limit| Budget::limited(LEAST_BUDGET_BYTES.max(limit / 2), &folder))
}

impl Transaction {
    /// Reads the statement's epoch, with this transaction's writes as they are now.
    pub fn query(&self, plan: &Plan, order: &[SortKey], context: &Context) -> SqlResult<Batches> {
        // A source is read afresh, whatever has become of its live reader.
        let scanned: Vec<_> =
            plan.scans().map(|scan| scan.relation).filter(|id| !self.snapshot.sources.contains_key(id)).collect();
        // A write on its own runs at a later epoch than it was planned at, and again after a conflict.
        context.check_plan_holds(&scanned, &self.snapshot.catalog)?;
        for warning in self.snapshot.check_readable(&scanned, context.role())? {
            context.notify(warning);
        }
        self.note_reads(|reads| reads.add_plan(plan, &self.snapshot, &context.env));
        let interrupt = context.interrupt.clone();
        let interrupt = Arc::new(move || interrupt.check());
        let relations = Reader { transaction: self, context };
        millrace_batch::execute(plan, order, &context.env, &relations, interrupt, &self.database.budget)
    }
}

struct Reader<'a> {
    transaction: &'a Transaction,
    context: &'a Context,
}

impl Relations for Reader<'_> {
    fn scan(&self, scan: &Scan) -> SqlResult<Batches> {
        let Transaction { database, snapshot, .. } = self.transaction;
        let relation = snapshot.catalog.require(scan.relation)?.clone();
        let wanted: Vec<bool> =
            (0..column_types(&relation).len()).map(|column| scan.columns.contains(&column)).collect();
        let batches: Batches = match relation.kind {
            _ if let Some(read) = &scan.changes => database.scan_changes(snapshot, relation.id, read)?,
            Kind::System if relation.name.schema != system::SCHEMA => {
                Box::new([pg_catalog::read(&relation, &wanted, snapshot, self.context.viewer.as_deref())].into_iter())
            }
            Kind::System => Box::new([system::read(&relation, snapshot, database)].into_iter()),
            Kind::Source(_) if !snapshot.rows.contains_key(&relation.id) => self.scan_source(relation, &wanted)?,
            _ => {
                let rows = self.transaction.overlay(relation.id)?.scan(&wanted, scan.index.as_ref());
                Box::new(rows.map(move |batch| require_positive(batch, &relation)))
            }
        };
        let columns = scan.columns.clone();
        Ok(Box::new(batches.map(move |batch| Ok(batch?.project(&columns)))))
    }
}

impl Reader<'_> {
    fn scan_source(&self, source: Arc<Relation>, wanted: &[bool]) -> SqlResult<Batches> {
        let Transaction { database, snapshot, .. } = self.transaction;
        let state = database.readable_history(&source, snapshot, self.context)?.unwrap_or_default();
        let Database { files, pool, .. } = database;
        let rest = connect(&source, files)?.read_after(&state.extents(), state.watermark, wanted, pool);
        let slices = state.replay(&source, wanted, files, pool)?.chain(rest);
        let (context, backfills, mut warned) = (self.context.clone(), database.backfills.clone(), false);
        Ok(Box::new(slices.flat_map(move |slice| match slice {
            Ok(Slice { changes, rejected, .. }) => {
                if let Some(first) = rejected.first().filter(|_| !warned) {
                    context.notify(skipped_records(&source, first));
                    warned = true;
                }
                backfills.count(changes.iter().map(|batch| batch.len() as u64).sum());
                changes.into_iter().map(Ok).collect()
            }
            Err(error) => vec![Err(error)],
        })))
    }
}

fn require_positive(batch: Changes, relation: &Relation) -> SqlResult<Changes> {
    match relation.kind {
        _ if batch.weights().iter().all(|&weight| weight > 0) => Ok(batch),
        Kind::Table(_) => Err(lost_row(relation)),
        _ => Err(SqlError::internal(format!("{} has retracted a row that it never held", describe(relation)))),
    }
}

fn skipped_records(source: &Relation, first: &Rejected) -> Notice {
    let report = SqlError::new(SqlState::Warning, format!("rejected records of {} are left out", describe(source)))
        .detail(format!("The first, at {}, is {}: {}.", first.position, first.reason.name(), first.detail))
        .hint("Once a materialized view or a sink reads the source, millrace.rejected lists them.");
    Notice::warning(report)
}
