//! Operators: plain structs that map changes to changes, with work in proportion to the change.
//!
//! The sum of an operator's output depends only on the sum of its input, never on batches or their
//! order. So within an epoch a retraction may come before its insertion.

mod aggregate;
mod isolate;
mod join;
mod recursive;
mod sorted;
mod stateless;
mod top_n;
mod window;

use millrace_scalar::{Env, SqlError, SqlResult};

use crate::plan::{Node, Op, Plan};
use crate::state::{Placement, Size};
use crate::{Changes, Weight};

pub(crate) trait Operator {
    /// Takes some of the open epoch's changes to input `port`. The batch is not empty.
    fn push(&mut self, port: usize, changes: Changes, output: &mut dyn Output);

    /// The epoch's input is complete. Called in the first epoch, and in each that had input.
    fn close(&mut self, _output: &mut dyn Output) {}

    /// If false, [`Self::close`] may never be called, and what follows need not wait for it.
    fn emits_on_close(&self) -> bool {
        false
    }

    fn state_size(&self) -> Size {
        Size::default()
    }
}

pub(crate) trait Output {
    fn emit(&mut self, changes: Changes);

    /// Stands in for a row that cannot be computed, so retracting the row retracts the error.
    fn fail(&mut self, error: SqlError, weight: Weight);

    /// Stops the whole dataflow for good.
    fn abort(&mut self, error: SqlError);
}

/// Picks the operator for a node, by the facts of its inputs.
pub(crate) fn build(plan: &Plan, node: &Node, env: &Env, placement: Placement) -> SqlResult<Box<dyn Operator>> {
    let input = |port: usize| &plan.nodes[node.inputs[port]];
    Ok(match &node.op {
        Op::Scan(_) | Op::StepInput(_) => unreachable!("a leaf is fed from outside"),
        Op::Values(rows) => Box::new(stateless::Values::new(rows, &node.types, placement)),
        Op::Project(exprs) => Box::new(stateless::Project::new(exprs, env)?),
        Op::Filter(predicate) => Box::new(stateless::Filter::new(predicate, env)?),
        Op::Expand { calls, ordinality } => Box::new(stateless::Expand::new(calls, *ordinality, env)?),
        Op::Repeat { count } => Box::new(stateless::Repeat { count: *count }),
        Op::Union => Box::new(stateless::Union),
        Op::Join(join) => join::build(join, [input(0), input(1)], env)?,
        Op::Aggregate(aggregate) => aggregate::build(aggregate, input(0), &node.types, env, placement),
        Op::TopN(top_n) => top_n::build(top_n, input(0)),
        Op::Window(window) => Box::new(window::Windows::new(window, input(0), &node.types, env)?),
        Op::Recursive(recursive) => Box::new(recursive::Fixpoint::new(recursive, node, placement)?),
    })
}

/// The columns by which an input must be spread over the workers, if it must.
pub(crate) fn exchange_keys(op: &Op, port: usize) -> Option<Vec<usize>> {
    match op {
        Op::Join(join) => Some(join.keys.iter().map(|key| [key.left, key.right][port]).collect()),
        Op::Aggregate(aggregate) => Some(aggregate.keys.clone()),
        Op::TopN(top_n) => Some(top_n.partition.clone()),
        Op::Window(window) => Some(window.partition.clone()),
        Op::Recursive(_) => Some(Vec::new()),
        _ => None,
    }
}

/// Weights multiply in joins, and a product of many relations' duplicates can leave 64 bits.
fn multiply(left: Weight, right: Weight, output: &mut dyn Output) -> Weight {
    left.checked_mul(right).unwrap_or_else(|| {
        let message = "a row has more copies than a bigint can count";
        output.abort(SqlError::new(millrace_scalar::SqlState::ProgramLimitExceeded, message));
        0
    })
}
