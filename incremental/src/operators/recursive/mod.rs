//! `WITH RECURSIVE`.
//!
//! Algebra: R = R₀ + R₁ + …, where R₀ is the base and Rₙ₊₁ = step(Rₙ). Rows carry their round, so one
//!          incremental step serves all rounds. Changes wait by round and the least round goes first,
//!          by when it is final. A row rests only on earlier rounds, so a cycle cannot hold itself up.
//! State:   the step's. Under `UNION`, also the rounds in which each row is derived.
//! Cost:    one run of the step for each round that changes, on that round's changes.

mod rounds;
mod support;
#[cfg(test)]
mod tests;

use millrace_scalar::SqlResult;

use self::rounds::{Pending, Round};
use self::support::Support;
use super::{Operator, Output};
use crate::graph::{Buffered, Graph};
use crate::plan::{Node, Op, Recursive};
use crate::state::{Placement, Size, Writer, unpack};
use crate::{Changes, Times, Weight};

/// The operator's input that is the base, and the step's that is the working table.
const BASE: usize = 0;

/// What a record starts with.
const STEP: usize = 0;
const SUPPORT: usize = 1;

pub(super) struct Fixpoint {
    step: Graph,
    /// For each of the step's nodes, the input that it stands for, if it is a leaf.
    leaves: Vec<Option<usize>>,
    /// The open epoch's changes to each input.
    inputs: Vec<Vec<Changes>>,
    /// Only under `UNION`.
    support: Option<Support>,
    /// All rows come to one worker, and the others do nothing.
    is_active: bool,
}

impl Fixpoint {
    pub fn new(recursive: &Recursive, node: &Node, placement: Placement) -> SqlResult<Self> {
        let input = |node: &Node| if let Op::StepInput(input) = node.op { Some(input) } else { None };
        Ok(Self {
            step: Graph::build(&recursive.step, Placement::ALONE)?,
            leaves: recursive.step.nodes.iter().map(input).collect(),
            inputs: vec![Vec::new(); node.inputs.len()],
            support: recursive.distinct.then(|| Support::new(node.types.clone())),
            is_active: placement.owns_empty_key(),
        })
    }

    /// Returns the changes to the result, of which many may cancel.
    fn settle(&mut self, output: &mut dyn Output) -> SqlResult<Vec<Changes>> {
        let mut pending = Pending::default();
        let mut result = Vec::new();
        // Round 0 runs even with no change to the base, to give the step its other inputs.
        let mut next = Some(Round { number: 0, changes: std::mem::take(&mut self.inputs[BASE]), rechecks: Vec::new() });
        while let Some(round) = next {
            let working = match &mut self.support {
                Some(support) => support.apply(round, &mut pending),
                None => round.into_working_rows(),
            };
            result.extend(working.iter().map(rounds::without_round));
            self.inputs[BASE] = working.iter().flat_map(Changes::chunks).collect();

            let mut derived = Buffered { changes: Vec::new(), output };
            self.step.run_epoch(&|node| self.leaves[node].map_or(&[], |input| &self.inputs[input]), &mut derived);
            self.inputs.iter_mut().for_each(Vec::clear);
            pending.add(&derived.changes)?;
            next = pending.take_least();
        }
        Ok(result)
    }
}

impl Operator for Fixpoint {
    fn push(&mut self, port: usize, changes: Changes, _output: &mut dyn Output) {
        self.inputs[port].push(changes);
    }

    fn close(&mut self, output: &mut dyn Output) {
        if !self.is_active {
            return;
        }
        match self.settle(output) {
            Ok(result) => rounds::net(&result).iter().flat_map(Changes::chunks).for_each(|net| output.emit(net)),
            Err(error) => {
                self.is_active = false;
                output.abort(error);
            }
        }
    }

    fn emits_on_close(&self) -> bool {
        true
    }

    fn save(&mut self, out: &mut Writer<'_>) {
        self.step.save(&mut out.table(STEP).gathered());
        self.support.iter_mut().for_each(|support| support.rows.save(&mut out.table(SUPPORT).gathered()));
    }

    fn load(&mut self, mut record: &[u8], weight: Weight) {
        match (unpack(&mut record), &mut self.support) {
            (SUPPORT, Some(support)) => _ = support.rows.load(record, weight),
            _ => self.step.load(record, weight),
        }
    }

    fn resume(&mut self, times: &Times) {
        self.step.resume(times);
    }

    fn state_size(&self) -> Size {
        self.step.state_size() + self.support.as_ref().map(Support::size).unwrap_or_default()
    }
}
