//! Operators: plain structs that map changes to changes, with work in proportion to the change.
//!
//! The sum of an operator's output depends only on the sum of its input, never on batches or their
//! order. So within an epoch a retraction may come before its insertion.

mod aggregate;
mod as_of_join;
mod clock_filter;
mod emit;
mod isolate;
mod join;
mod recursive;
mod sequence;
mod sessions;
mod sorted;
mod spilling;
mod stateless;
mod top_n;
mod window;

use std::sync::Arc;

use millrace_scalar::{Env, SqlError, SqlResult};

pub(crate) use self::aggregate::Combiner;
pub use self::sequence::run_sequence;
pub(crate) use self::spilling::{Footprint, Spilling};
use crate::plan::{Node, Op, Plan};
use crate::spill::Scratch;
use crate::state::{KeyHash, Placement, Size, Timetable, Writer};
use crate::time::{Edge, Threshold};
use crate::{Changes, Times, Weight};

pub(crate) trait Operator {
    /// Takes some of the open epoch's changes to input `port`. The batch is not empty.
    fn push(&mut self, port: usize, changes: Changes, output: &mut dyn Output);

    /// The epoch's input is complete. Called in the first epoch, and in each that had input.
    fn close(&mut self, _output: &mut dyn Output) {}

    /// If false, [`Self::close`] may never be called, and what follows need not wait for it.
    fn emits_on_close(&self) -> bool {
        false
    }

    /// Shows and frees what the epoch's times allow, after [`Self::close`]. Returns the clock reading
    /// at which it will have more to do, even if no input comes.
    fn advance(&mut self, _times: &Times, _output: &mut dyn Output) -> Option<i64> {
        None
    }

    /// Writes how its state has changed since the last call. Called between epochs.
    fn save(&mut self, _out: &mut Writer<'_>) {}

    /// Takes one record of what [`Self::save`] wrote on any worker, less its prefix.
    fn load(&mut self, _record: &[u8], _weight: Weight) {
        unreachable!("an operator without state has no records");
    }

    /// The keys loaded since the last call are complete, and the first epoch is long past. `times` are those
    /// of the last epoch that they saw. It may be called within an epoch, and costs no more than those keys.
    fn resume(&mut self, _times: &Times) {}

    /// Whether [`Spilling`] may keep its records on disk, and load only those that it needs.
    fn can_spill(&self) -> bool {
        false
    }

    /// The hashes of the records that a batch reads or replaces, given those of its rows' keys.
    fn needs(&self, _port: usize, _changes: &Changes, keys: Vec<KeyHash>) -> Vec<KeyHash> {
        keys
    }

    /// Says when [`Self::advance`] will need each key.
    fn list_timers(&self, _out: &mut Timetable<'_>) {}

    fn state_size(&self) -> Size {
        Size::default()
    }

    /// Lets it move cold parts of its state to disk by itself, whatever memory there is.
    fn use_scratch(&mut self, _scratch: &Arc<dyn Scratch>) {}

    /// The size of those parts.
    fn spilled_bytes(&self) -> u64 {
        0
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
    let thresholds = Thresholds::new(node, env)?;
    Ok(match &node.op {
        Op::Scan(_) | Op::StepInput(_) => unreachable!("a leaf is fed from outside"),
        Op::Values(rows) => Box::new(stateless::Values::new(rows, &node.types, placement)),
        Op::Project(exprs) => Box::new(stateless::Project::new(exprs, env)?),
        Op::Filter(predicate) => Box::new(stateless::Filter::new(predicate, env)?),
        Op::Expand { calls, ordinality } => Box::new(stateless::Expand::new(calls, *ordinality, env)?),
        Op::Repeat { count } => Box::new(stateless::Repeat { count: *count }),
        Op::Union => Box::new(stateless::Union),
        Op::Join(join) => join::build(join, node, [input(0), input(1)], thresholds, env)?,
        Op::Aggregate(aggregate) => aggregate::build(aggregate, input(0), &node.types, thresholds, env, placement),
        Op::TopN(top_n) => top_n::build(top_n, input(0), thresholds),
        Op::Window(window) => Box::new(window::Windows::new(window, input(0), &node.types, thresholds, env)?),
        Op::Sessions(sessions) => sessions::build(sessions, input(0), &node.types, thresholds)?,
        Op::Sequence(sequence) => sequence::build(sequence, &input(0).types, &node.types, thresholds, env)?,
        Op::AsOfJoin(join) => Box::new(as_of_join::AsOf::new(join, [input(0), input(1)], thresholds)),
        Op::ClockFilter(filter) => Box::new(clock_filter::WhileCurrent::new(*filter, input(0))),
        Op::Emit(emit) => Box::new(emit::Panes::new(emit, input(0), thresholds)),
        Op::Recursive(recursive) => Box::new(recursive::Fixpoint::new(recursive, node, placement)?),
    })
}

/// What shortens a node's input before it is exchanged, if anything can.
pub(crate) fn combiner(plan: &Plan, node: &Node, env: &Env) -> Option<Combiner> {
    let Op::Aggregate(aggregate) = &node.op else { return None };
    aggregate::combiner(aggregate, &plan.nodes[node.inputs[0]], &node.types, env)
}

/// Whether a node's operator needs [`Operator::advance`] in every epoch.
pub(crate) fn is_timed(node: &Node) -> bool {
    matches!(node.op, Op::Sessions(_) | Op::ClockFilter(_) | Op::Emit(_)) || node.timing.frontiers().next().is_some()
}

/// A node's [`Timing`](crate::plan::Timing), ready to be read.
#[derive(Default)]
struct Thresholds {
    gate: Option<Threshold>,
    expiry: [Option<Threshold>; 2],
}

impl Thresholds {
    fn new(node: &Node, env: &Env) -> SqlResult<Self> {
        let expiry = |port: usize| Threshold::new(node.timing.expiry[port].as_ref(), Edge::Horizon, env);
        Ok(Self {
            gate: Threshold::new(node.timing.gate.as_ref(), Edge::Watermark, env)?,
            expiry: [expiry(0)?, expiry(1)?],
        })
    }
}

/// The columns by which an input must be spread over the workers, if it must.
pub(crate) fn exchange_keys(op: &Op, port: usize) -> Option<Vec<usize>> {
    match op {
        Op::Join(join) => Some(join.keys.iter().map(|key| [key.left, key.right][port]).collect()),
        Op::Aggregate(aggregate) => Some(aggregate.keys.clone()),
        Op::TopN(top_n) => Some(top_n.partition.clone()),
        Op::Window(window) => Some(window.partition.clone()),
        Op::Sessions(sessions) => Some(sessions.partition.clone()),
        Op::Sequence(sequence) => Some(sequence.partition.clone()),
        Op::AsOfJoin(join) => Some(join.keys.iter().map(|key| [key.left, key.right][port]).collect()),
        // A row meets its retraction, and both are forgotten before they are due.
        Op::ClockFilter(filter) => Some(filter.from.into_iter().chain(filter.until).collect()),
        Op::Emit(emit) => Some(emit.key.clone()),
        Op::Recursive(_) => Some(Vec::new()),
        _ => None,
    }
}

/// Weights multiply in joins, and a product of many relations' duplicates can leave 64 bits.
fn multiply(left: Weight, right: Weight, output: &mut dyn Output) -> Weight {
    left.checked_mul(right).unwrap_or_else(|| {
        output.abort(too_many("a row has more copies"));
        0
    })
}

fn too_many(what: &str) -> SqlError {
    SqlError::new(millrace_scalar::SqlState::ProgramLimitExceeded, format!("{what} than a bigint can count"))
}
