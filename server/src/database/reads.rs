//! What a serializable transaction has read, and whether it would read the same now.
//!
//! A transaction that writes commits only if it would, so it is as if all of it had run at its commit.
//! One that only reads has run at its one epoch, and needs no check.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::AsArray;
use millrace_incremental::Changes;
use millrace_incremental::plan::{Op, Plan, RelationId, Scan};
use millrace_scalar::{Env, Evaluator, Expr, SqlError, SqlState, Volatility};
use millrace_storage::{Overlay, RowSet};

use super::Snapshot;
use super::catalog::describe;

/// Other commits wait during the check, so it reads at most this many rows. Beyond that, any change
/// to a relation that was read is a conflict.
const MAX_ROWS_CHECKED: usize = 100_000;

#[derive(Clone, Default)]
pub struct Reads {
    relations: BTreeMap<RelationId, Vec<Version>>,
}

/// The reads of a relation as it was at one epoch. There is a second only after the transaction's own DDL.
#[derive(Clone)]
struct Version {
    rows: Arc<RowSet>,
    /// Each with the condition that its rows went through next.
    scans: HashMap<(Scan, Option<Expr>), Env>,
    /// An index's columns, and the keys that were sought in it.
    lookups: Vec<(Vec<usize>, Changes)>,
}

impl Reads {
    pub fn relations(&self) -> Vec<RelationId> {
        self.relations.keys().copied().collect()
    }

    pub fn add_plan(&mut self, plan: &Plan, snapshot: &Snapshot, env: &Env) {
        for (id, node) in plan.nodes.iter().enumerate() {
            let Op::Scan(scan) = &node.op else { continue };
            if scan.changes.is_some() {
                self.add_whole(scan.relation, snapshot);
            } else if let Some(version) = self.version(scan.relation, snapshot) {
                let readers: Vec<_> = plan.nodes[id..].iter().filter(|other| other.inputs.contains(&id)).collect();
                let condition = match readers.as_slice() {
                    [only] if let Op::Filter(condition) = &only.op => Some(condition),
                    _ => None,
                };
                let condition = condition.filter(|condition| condition.volatility() == Volatility::Immutable);
                version.scans.insert((scan.clone(), condition.cloned()), env.clone());
            }
        }
    }

    pub fn add_whole(&mut self, relation: RelationId, snapshot: &Snapshot) {
        if let Some(version) = self.version(relation, snapshot) {
            let scan =
                Scan { relation, columns: (0..version.rows.types().len()).collect(), index: None, changes: None };
            version.scans.insert((scan, None), Env::default());
        }
    }

    pub fn add_lookup(&mut self, table: RelationId, columns: &[usize], keys: Changes, snapshot: &Snapshot) {
        if let Some(version) = self.version(table, snapshot) {
            version.lookups.push((columns.to_vec(), keys));
        }
    }

    pub fn forget(&mut self, relation: RelationId) {
        self.relations.remove(&relation);
    }

    /// `None` for a relation that stores no rows, such as a source.
    fn version(&mut self, relation: RelationId, snapshot: &Snapshot) -> Option<&mut Version> {
        let rows = snapshot.rows.get(&relation)?;
        let versions = self.relations.entry(relation).or_default();
        if !versions.last().is_some_and(|version| Arc::ptr_eq(&version.rows, rows)) {
            versions.push(Version { rows: rows.clone(), scans: HashMap::new(), lookups: Vec::new() });
        }
        versions.last_mut()
    }

    /// A relation that would now give other rows. `updated` gives the tables that commits in the
    /// open epoch have changed since `head`.
    pub fn first_stale<'a>(
        &self,
        head: &'a Snapshot,
        updated: impl Fn(RelationId) -> Option<&'a RowSet>,
    ) -> Option<RelationId> {
        let mut budget = MAX_ROWS_CHECKED;
        let mut is_current = |id: RelationId, versions: &[Version]| {
            let Some(now) = updated(id).or_else(|| head.stored(id).ok()) else { return false };
            // A view has yet to take in the open epoch.
            let is_behind =
                head.catalog.upstream(&[id]).into_iter().any(|input| input != id && updated(input).is_some());
            !is_behind && versions.iter().all(|version| version.is_same_in(now, &mut budget))
        };
        self.relations.iter().find(|(id, versions)| !is_current(**id, versions)).map(|(&id, _)| id)
    }
}

impl Version {
    fn is_same_in(&self, now: &RowSet, budget: &mut usize) -> bool {
        if std::ptr::eq(&*self.rows, now) {
            return true;
        } else if self.rows.types() != now.types() {
            return false;
        }
        let sides = [&*self.rows, now].map(|rows| Overlay::from(rows.clone()));
        let scans_agree = self.scans.iter().all(|((scan, condition), env)| {
            same_rows(sides.each_ref().map(|rows| scan_again(rows, now.types().len(), scan, condition, env, budget)))
        });
        scans_agree
            && self.lookups.iter().all(|(columns, keys)| {
                same_rows(sides.each_ref().map(|rows| {
                    *budget = budget.checked_sub(keys.len())?;
                    Some(vec![rows.lookup(columns, keys.columns(), keys.len())?.ok()?.rows])
                }))
            })
    }
}

/// `None` if that is over the budget, or the condition fails.
fn scan_again(
    rows: &Overlay,
    width: usize,
    scan: &Scan,
    condition: &Option<Expr>,
    env: &Env,
    budget: &mut usize,
) -> Option<Vec<Changes>> {
    *budget = budget.checked_sub(1)?;
    let condition = Evaluator::new(condition.as_ref().unwrap_or(&Expr::bool(true)), env).ok()?;
    let wanted: Vec<bool> = (0..width).map(|column| scan.columns.contains(&column)).collect();
    let batches = rows.clone().scan(&wanted, scan.index.as_ref()).map(|batch| {
        *budget = budget.checked_sub(batch.len())?;
        let batch = batch.project(&scan.columns);
        Some(batch.filter(condition.evaluate(batch.columns(), batch.len()).ok()?.as_boolean()))
    });
    batches.collect()
}

fn same_rows(sides: [Option<Vec<Changes>>; 2]) -> bool {
    let [Some(before), Some(now)] = sides else { return false };
    let difference: Vec<Changes> = before.iter().map(Changes::negated).chain(now).collect();
    difference.is_empty() || Changes::concat(&difference).consolidated().is_empty()
}

pub fn stale_read(relation: RelationId, snapshot: &Snapshot) -> SqlError {
    let name = snapshot.catalog.get(relation).map_or_else(|| "a dropped relation".to_owned(), |found| describe(found));
    let message = "could not serialize access due to read/write dependencies among transactions";
    SqlError::new(SqlState::SerializationFailure, message)
        .detail(format!("Another transaction has changed what this one read from {name}."))
        .hint("Run the transaction again.")
}
