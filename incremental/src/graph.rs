//! A plan's operators, fused into chains between the points where rows change workers.
//!
//! Within a chain a batch is handed on as soon as it is made, so a join's fan-out is filtered or
//! counted without ever being held whole.

use std::rc::Rc;
use std::sync::Arc;

use millrace_scalar::{Env, SqlError, SqlResult, Zone};

use crate::operators::{self, Combiner, Footprint, Output, Spilling};
use crate::plan::{NodeId, Op, Plan};
use crate::spill::Scratch;
use crate::state::{Placement, Size, Writer};
use crate::time::earliest;
use crate::{Changes, Times, Weight};

/// Where an operator's input comes from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Origin {
    /// A scan or a step's input.
    Leaf(NodeId),
    Chain(usize),
}

pub(crate) struct Link {
    pub from: Origin,
    /// The columns by which rows are exchanged, if they are. With none, all go to one worker.
    pub keys: Option<Vec<usize>>,
}

pub(crate) struct Graph {
    /// Each chain comes after those that feed it.
    pub chains: Vec<(Chain, Vec<Link>)>,
    pub result: Origin,
}

impl Graph {
    pub fn build(plan: &Plan, placement: Placement) -> SqlResult<Self> {
        if plan.version != Plan::VERSION {
            return Err(SqlError::unsupported(format!("cannot run a plan of version {}", plan.version)));
        }
        // The planner keeps functions of the clock out of maintained plans.
        let env = Env::new(Zone::parse(&plan.time_zone)?, 0);
        let shared = Rc::new(plan.clone());
        let mut readers = vec![0; plan.nodes.len()];
        plan.nodes.iter().flat_map(|node| &node.inputs).for_each(|&input| readers[input] += 1);

        let mut chains: Vec<(Chain, Vec<Link>)> = Vec::new();
        let mut origins = Vec::new();
        for (id, node) in plan.nodes.iter().enumerate() {
            if matches!(node.op, Op::Scan(_) | Op::StepInput(_)) {
                origins.push(Origin::Leaf(id));
                continue;
            }
            let combiner = (placement.workers > 1).then(|| operators::combiner(plan, node, &env)).flatten();
            let (plan, env) = (shared.clone(), env.clone());
            let operator =
                (id, Spilling::new(node, move || operators::build(&plan, &plan.nodes[id], &env, placement))?);
            let link = |(port, &input): (usize, &NodeId)| Link {
                from: origins[input],
                keys: operators::exchange_keys(&node.op, port).filter(|_| placement.workers > 1),
            };
            let mut links: Vec<Link> = node.inputs.iter().enumerate().map(link).collect();
            if combiner.is_some() {
                match links[0].from {
                    Origin::Chain(chain) if readers[node.inputs[0]] == 1 => chains[chain].0.combiner = combiner,
                    from => {
                        links[0].from = Origin::Chain(chains.len());
                        let chain = Chain { operators: Vec::new(), combiner, is_timed: false };
                        chains.push((chain, vec![Link { from, keys: None }]));
                    }
                }
            }
            match links[..] {
                [Link { from: Origin::Chain(chain), keys: None }]
                    if readers[node.inputs[0]] == 1 && chains[chain].0.operators.len() < Chain::MAX_LEN =>
                {
                    chains[chain].0.operators.push(operator);
                    chains[chain].0.is_timed |= operators::is_timed(node);
                    origins.push(Origin::Chain(chain));
                }
                _ => {
                    origins.push(Origin::Chain(chains.len()));
                    let is_timed = operators::is_timed(node);
                    chains.push((Chain { operators: vec![operator], combiner: None, is_timed }, links));
                }
            }
        }
        Ok(Self { chains, result: origins[plan.nodes.len() - 1] })
    }

    /// Runs a whole epoch on this thread, with time standing still. `leaf` gives the changes of each scan or step input.
    pub fn run_epoch<'a>(&mut self, leaf: &dyn Fn(NodeId) -> &'a [Changes], output: &mut dyn Output) {
        let mut results: Vec<Vec<Changes>> = Vec::new();
        let changes_of = |results: &[Vec<Changes>], origin| match origin {
            Origin::Leaf(node) => leaf(node).to_vec(),
            Origin::Chain(chain) => results[chain].clone(),
        };
        for (chain, links) in &mut self.chains {
            let mut result = Buffered { changes: Vec::new(), output };
            for (port, link) in links.iter().enumerate() {
                changes_of(&results, link.from).into_iter().for_each(|changes| chain.push(port, changes, &mut result));
            }
            chain.close(&Times::default(), &mut result);
            results.push(result.changes);
        }
        changes_of(&results, self.result).into_iter().for_each(|changes| output.emit(changes));
    }

    pub fn save(&mut self, out: &mut Writer<'_>) {
        self.chains.iter_mut().for_each(|(chain, _)| chain.save(out));
    }

    pub fn load(&mut self, record: &[u8], weight: Weight) {
        self.chains.iter_mut().for_each(|(chain, _)| chain.load(record, weight));
    }

    pub fn resume(&mut self, times: &Times) {
        self.chains.iter_mut().for_each(|(chain, _)| chain.resume(times));
    }

    pub fn state_size(&self) -> Size {
        self.chains.iter().flat_map(|(chain, _)| chain.footprints()).map(|(_, footprint)| footprint.memory).sum()
    }
}

/// Operators that each feed only the next.
pub(crate) struct Chain {
    operators: Vec<(NodeId, Spilling)>,
    /// Takes what the last one emits, if that goes only to the exchange before an aggregate.
    combiner: Option<Combiner>,
    /// Whether it must be closed in every epoch, even one that brings it no rows.
    pub is_timed: bool,
}

impl Chain {
    /// Handing a batch on takes a few stack frames for each operator.
    const MAX_LEN: usize = 32;

    pub fn push(&mut self, port: usize, changes: Changes, output: &mut dyn Output) {
        Rest { operators: &mut self.operators, combiner: &mut self.combiner, output }.push(port, changes);
    }

    /// Returns the clock reading at which to close it again.
    pub fn close(&mut self, times: &Times, output: &mut dyn Output) -> Option<i64> {
        let (mut operators, mut alarm) = (&mut self.operators[..], None);
        while let Some(((_, first), rest)) = operators.split_first_mut() {
            let output = &mut Rest { operators: rest, combiner: &mut self.combiner, output };
            alarm = earliest([alarm, first.close(times, output)]);
            operators = rest;
        }
        alarm
    }

    pub fn emits_on_close(&self) -> bool {
        self.is_timed || self.operators.iter().any(|(_, operator)| operator.emits_on_close())
    }

    pub fn save(&mut self, out: &mut Writer<'_>) {
        for (node, operator) in &mut self.operators {
            operator.save(&mut out.within(&(*node as u32).to_be_bytes()));
        }
    }

    /// Ignores a record of another chain.
    pub fn load(&mut self, record: &[u8], weight: Weight) {
        for (node, operator) in &mut self.operators {
            if let Some(record) = record.strip_prefix(&(*node as u32).to_be_bytes()) {
                operator.load(record, weight);
            }
        }
    }

    pub fn resume(&mut self, times: &Times) {
        self.operators.iter_mut().for_each(|(_, operator)| operator.resume(times));
    }

    pub fn use_scratch(&mut self, scratch: &Arc<dyn Scratch>) {
        self.operators.iter_mut().for_each(|(_, operator)| operator.use_scratch(scratch));
    }

    /// Ignores a node of another chain.
    pub fn spill(&mut self, node: NodeId, scratch: &Arc<dyn Scratch>, times: &Times) {
        self.operators
            .iter_mut()
            .filter(|(id, _)| *id == node)
            .for_each(|(_, operator)| operator.spill(scratch, times));
    }

    pub fn footprints(&self) -> impl Iterator<Item = (NodeId, Footprint)> {
        self.operators.iter().map(|(node, operator)| (*node, operator.footprint()))
    }
}

/// The end of a chain, as the output of the operator before it.
struct Rest<'a> {
    operators: &'a mut [(NodeId, Spilling)],
    combiner: &'a mut Option<Combiner>,
    output: &'a mut dyn Output,
}

impl Rest<'_> {
    fn push(&mut self, port: usize, changes: Changes) {
        match self.operators.split_first_mut() {
            _ if changes.is_empty() => {}
            Some(((_, first), operators)) => {
                first.push(port, changes, &mut Rest { operators, combiner: self.combiner, output: self.output })
            }
            None => self.output.emit(match self.combiner {
                Some(combiner) => combiner.combine(changes),
                None => changes,
            }),
        }
    }
}

impl Output for Rest<'_> {
    fn emit(&mut self, changes: Changes) {
        self.push(0, changes);
    }

    fn fail(&mut self, error: SqlError, weight: Weight) {
        self.output.fail(error, weight);
    }

    fn abort(&mut self, error: SqlError) {
        self.output.abort(error);
    }
}

/// Keeps the rows, and passes failures on.
pub(crate) struct Buffered<'a> {
    pub changes: Vec<Changes>,
    pub output: &'a mut dyn Output,
}

impl Output for Buffered<'_> {
    fn emit(&mut self, changes: Changes) {
        if !changes.is_empty() {
            self.changes.push(changes);
        }
    }

    fn fail(&mut self, error: SqlError, weight: Weight) {
        self.output.fail(error, weight);
    }

    fn abort(&mut self, error: SqlError) {
        self.output.abort(error);
    }
}
