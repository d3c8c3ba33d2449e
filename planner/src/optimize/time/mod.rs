//! Gives a maintained plan its timing: the state that watermarks free, and when results are shown.
//!
//! Under `EMIT AFTER WATERMARK` without allowed lateness, window aggregates hold their results until
//! the window closes. What follows them then sees each window once, and never a retraction.

mod derive;
mod emit;
mod joins;
mod progress;
mod sequences;

use std::collections::HashMap;
use std::mem::take;

use millrace_incremental::plan::{ColumnFrontier, Op, Plan, RelationId, SortKey, TableCall};
use millrace_scalar::{SqlError, SqlResult};

use self::derive::{Derivation, Known};
use self::emit::Emission;
pub(super) use self::sequences::check_sequences;
use super::Forest;
use crate::logical::{ColumnSet, Rel};

pub(crate) fn is_sliding_window(calls: &[TableCall]) -> bool {
    matches!(calls, [call] if call.name == "hop_windows" || call.name == "cumulate_windows")
}

pub(super) struct Schedule {
    stored: HashMap<RelationId, Vec<ColumnFrontier>>,
    allows_lateness: bool,
    state_ttl: Option<i64>,
    emission: Option<Emission>,
}

impl Schedule {
    /// Makes `forest` keep the columns that timing needs and the query does not.
    pub fn prepare(forest: &mut Forest) -> Self {
        let (mut stored, mut allows_lateness, mut times) = (HashMap::new(), false, ColumnSet::new());
        forest.rewrite_each(|_, root| {
            for rel in root.nodes() {
                let Rel::Scan { relation, columns } = rel else { continue };
                let is_bounded = |position| relation.frontiers.iter().any(|bound| bound.column == position);
                times.extend(columns.iter().filter(|pair| is_bounded(pair.0)).map(|pair| pair.1));
                allows_lateness |= relation.allows_lateness;
                stored.insert(relation.id, relation.frontiers.clone());
            }
        });
        let state_ttl = forest.builder.state_ttl;
        if state_ttl.is_some() {
            forest.rewrite_each(|builder, root| {
                root.visit_mut(&mut |rel| {
                    // A distinct row has no age, but the first of its copies has.
                    if let Rel::Aggregate { input, keys, calls } = rel
                        && calls.is_empty()
                        && !keys.iter().any(|key| times.contains(key))
                        && let Some(&column) = times.intersection(&input.columns()).next()
                        && builder.facts(input).append_only
                    {
                        *rel = take(&mut **input)
                            .distinct_on(take(keys), vec![SortKey { column, order: Default::default() }]);
                    }
                });
            });
            forest.aging = times;
        }
        let emission = forest.builder.emit.map(|clause| Emission::prepare(clause, &mut forest.result));
        Self { stored, allows_lateness, state_ttl, emission }
    }

    pub fn apply(&self, plan: &mut Plan) -> SqlResult<()> {
        let clause = self.emission.as_ref().map(|emission| emission.clause);
        let is_final = !self.allows_lateness && clause.is_some_and(|emit| emit.after_watermark && emit.delay.is_none());
        let derivation =
            Derivation { stored: &self.stored, state_ttl: self.state_ttl, is_utc: plan.time_zone == "UTC" };
        plan.has_state_ttl = self.state_ttl.is_some();
        let looked_up = looked_up(plan);
        let mut known: Vec<Known> = Vec::new();
        for (node, is_looked_up) in plan.nodes.iter_mut().zip(looked_up) {
            let inputs: Vec<&Known> = node.inputs.iter().map(|&input| &known[input]).collect();
            if matches!(&node.op, Op::Join(join) if join.lookup.is_some()) && !inputs[0].append_only {
                return Err(SqlError::unsupported("cannot maintain a join as of proctime() whose left input retracts")
                    .detail("A deleted row would have to find the version that it met on arrival.")
                    .hint("Make the left input append-only, or leave out FOR SYSTEM_TIME."));
            }
            known.push(derivation.node(node, &inputs, is_final && !is_looked_up));
        }
        if self.state_ttl.is_some() && self.stored.values().all(Vec::is_empty) {
            return Err(SqlError::unsupported("state_ttl needs a watermark")
                .detail("It frees state that is that far behind the watermark, and no input of this query has one.")
                .hint("Give an input a WATERMARK, or leave out state_ttl."));
        }
        match &self.emission {
            Some(emission) => emission.append(&mut plan.nodes, &known[known.len() - 1], is_final),
            None => Ok(()),
        }
    }
}

/// Marks the nodes that a lookup reads, where it matters when a row appears.
fn looked_up(plan: &Plan) -> Vec<bool> {
    let mut marked = vec![false; plan.nodes.len()];
    for (id, node) in plan.nodes.iter().enumerate().rev() {
        if marked[id] || matches!(&node.op, Op::Join(join) if join.lookup.is_some()) {
            node.inputs.iter().for_each(|&input| marked[input] = true);
        }
    }
    marked
}
