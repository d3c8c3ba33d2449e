//! Whether what is built on a materialized view can go on when the view gets another query.
//!
//! A plan has its operators for the facts of its inputs. These must hold of the new query, and also of the one epoch
//! in which new rows take the place of the old.

use std::collections::BTreeSet;

use millrace_incremental::plan::{ColumnFrontier, Node, Op, Plan, RelationId};
use millrace_planner::catalog::{Definition, Framing, Kind, Relation};
use millrace_scalar::aggregate::AggregateFunction;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use millrace_storage::{RowSet, Sign};

use super::catalog::{Catalog, describe, maintained_plan};

/// What a replacement takes away.
pub struct Breach {
    view: RelationId,
    /// The view, and all that is built on it.
    affected: BTreeSet<RelationId>,
    columns: bool,
    key: bool,
    /// Whether the new query can retract, where the old could not.
    append_only: bool,
    /// The columns that a frontier bounded, and whether it still does.
    frontiers: Vec<(usize, bool)>,
    /// Whether the epoch of the replacement has changes, and retractions among them.
    changes: bool,
    retracts: bool,
}

impl Breach {
    /// `changes` are those of the visible columns, once they are known.
    pub fn new(catalog: &Catalog, old: &Relation, new: &Definition, changes: Option<&RowSet>) -> Self {
        let facts = |view| &maintained_plan(view).expect("both are materialized views").result().facts;
        let (before, after) = (facts(old), facts(new));
        let is_kept = |key: &Vec<usize>| new.proven_keys().iter().any(|new| new.iter().all(|it| key.contains(it)));
        let frontier = |bound: &ColumnFrontier| (bound.column, after.frontiers.contains(bound));
        Self {
            view: old.id,
            affected: catalog.downstream(&[old.id]),
            columns: !new.columns.starts_with(&old.columns),
            key: !old.proven_keys().iter().all(is_kept),
            append_only: before.append_only && !after.append_only,
            frontiers: before.frontiers.iter().map(frontier).collect(),
            changes: changes.is_some_and(|changes| !changes.is_empty()),
            retracts: changes.is_some_and(|changes| changes.batches(Sign::Negative).next().is_some()),
        }
    }

    pub fn check(&self, catalog: &Catalog) -> SqlResult<()> {
        let mut dependants = self.affected.iter().filter(|id| **id != self.view).filter_map(|id| catalog.get(*id));
        let Some((dependant, reliance)) = dependants.find_map(|it| Some((it, self.of_relation(it, catalog)?))) else {
            return Ok(());
        };
        let message =
            format!("cannot replace {} because other objects depend on it", describe(catalog.require(self.view)?));
        Err(SqlError::new(SqlState::DependentObjectsStillExist, message)
            .detail(format!("The {} relies on {reliance}.", describe(dependant)))
            .hint("Keep that in the new query, or drop what depends on the view and create it again afterwards."))
    }

    fn of_relation(&self, dependant: &Relation, catalog: &Catalog) -> Option<&'static str> {
        let may_retract = self.append_only || self.retracts;
        let facts = maintained_plan(dependant).map(|plan| &plan.result().facts);
        match &dependant.kind {
            _ if self.columns => Some(COLUMNS),
            Kind::View(_) | Kind::Index(_) | Kind::Routine(_) | Kind::Dashboard(_) => None,
            // Only its procedure reads the view.
            Kind::Trigger(trigger) if !self.affected.contains(&trigger.on) => None,
            Kind::Trigger(_) if may_retract => Some(APPEND_ONLY),
            Kind::Trigger(trigger) => self.of_plan(&trigger.plan, catalog),
            Kind::Sink(sink) if may_retract && sink.framing == Framing::Append => Some(APPEND_ONLY),
            // It passes on the rows as they are, whatever their keys.
            Kind::Sink(sink) if sink.key().is_none() && sink.plan.nodes.len() == 1 => None,
            Kind::Sink(sink) => self.of_plan(&sink.plan, catalog),
            // What its plan says of its own rows is a promise to later views.
            Kind::MaterializedView(view) => self.of_plan(&view.plan, catalog).or_else(|| {
                let facts = facts?;
                let loses_frontier = !facts.frontiers.is_empty() && self.frontiers.iter().any(|(_, is_kept)| !is_kept);
                (self.append_only && facts.append_only).then_some(APPEND_ONLY).or(loses_frontier.then_some(FRONTIER))
            }),
            _ => may_retract.then_some(APPEND_ONLY),
        }
    }

    /// What the plan's operators need and would no longer have.
    pub fn of_plan(&self, plan: &Plan, catalog: &Catalog) -> Option<&'static str> {
        // For each node, whether the view's changes reach it, and whether those to a bounded column do.
        let mut reached: Vec<(bool, bool)> = Vec::new();
        for node in &plan.nodes {
            let inputs = || node.inputs.iter().filter(|&&input| reached[input].0);
            let (is_reached, is_bounded) = match &node.op {
                Op::Scan(scan) if scan.relation == self.view => {
                    // A rewrite that a key has allowed leaves no trace, so any plan may rely on one.
                    if let Some(lost) = self.columns.then_some(COLUMNS).or(self.key.then_some(KEY)) {
                        return Some(lost);
                    }
                    let is_broken = |&(column, is_kept): &(usize, bool)| {
                        scan.columns.contains(&column) && (self.changes || !is_kept)
                    };
                    (true, self.frontiers.iter().any(is_broken))
                }
                Op::Scan(scan) if self.affected.contains(&scan.relation) => {
                    let view = catalog.get(scan.relation).and_then(|relation| maintained_plan(relation));
                    let bounds = view.iter().flat_map(|view| &view.result().facts.frontiers);
                    let is_bounded = bounds.into_iter().any(|bound| scan.columns.contains(&bound.column));
                    (true, is_bounded && self.changes && !self.frontiers.is_empty())
                }
                _ => (inputs().next().is_some(), inputs().any(|&input| reached[input].1)),
            };
            let gets_only_inserts = inputs().any(|&input| plan.nodes[input].facts.append_only);
            if (self.append_only || self.retracts) && gets_only_inserts && !always_takes_retractions(node) {
                return Some(APPEND_ONLY);
            } else if is_bounded && node.timing.frontiers().next().is_some() {
                return Some(FRONTIER);
            }
            reached.push((is_reached, is_bounded));
        }
        None
    }
}

const COLUMNS: &str = "the names, types and order of its columns";
const KEY: &str = "the columns that tell its rows apart";
const APPEND_ONLY: &str = "its rows never being retracted";
const FRONTIER: &str = "its rows never changing behind the watermark";

/// Whether the operator is the same for an input that is append-only and for one that is not.
fn always_takes_retractions(node: &Node) -> bool {
    match &node.op {
        Op::Project(_) | Op::Filter(_) | Op::Expand { .. } | Op::Repeat { .. } | Op::Union => true,
        Op::Aggregate(aggregate) => aggregate
            .calls
            .iter()
            .all(|call| matches!(call.function, AggregateFunction::Count | AggregateFunction::Sum)),
        _ => false,
    }
}
