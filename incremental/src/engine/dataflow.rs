//! One worker's part of one plan.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::core::input::Handle;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::{Scope, Stream};

use super::exchange::Parcel;
use super::stage::{Report, Stage};
use super::{Delivery, Outcome, StateSize};
use crate::graph::{Chain, Graph, Origin};
use crate::operators::Footprint;
use crate::plan::{NodeId, Op, Plan, RelationId};
use crate::spill::Scratch;
use crate::state::{Extent, KeyHash, Placement, Records, Writer};
use crate::{Changes, Times};

/// A dataflow's own time: the number of epochs that have reached it.
pub(super) type Tick = u64;
pub(super) type Edge<'scope> = Stream<'scope, Tick, Parcel>;
type InputHandle = Handle<Tick, CapacityContainerBuilder<Parcel>>;

pub(super) struct Dataflow {
    pub relation: RelationId,
    /// Each input, with the relation and the columns that feed it.
    scans: Vec<(InputHandle, RelationId, Vec<usize>)>,
    /// Carries no rows. It moves time on for the operators that have no input.
    pulse: InputHandle,
    stages: Vec<Rc<RefCell<Stage>>>,
    watched: BTreeSet<RelationId>,
    /// The clock, and the latest watermark of each watched relation.
    times: Rc<RefCell<Times>>,
    report: Rc<RefCell<Report>>,
}

impl Dataflow {
    pub fn build(timely: &mut timely::worker::Worker, relation: RelationId, plan: &Plan, delivery: Delivery) -> Self {
        let placement = Placement { worker: timely.index(), workers: timely.peers() };
        let graph = Graph::build(plan, placement).expect("the engine has built this plan once");
        let (scans, stages, times, report) = Default::default();
        let mut dataflow =
            Self { relation, scans, pulse: Handle::new(), stages, watched: plan.watched(), times, report };
        timely.dataflow(|scope| {
            let pulse = dataflow.pulse.to_stream(scope);
            let mut leaves = HashMap::new();
            for (id, node) in plan.nodes.iter().enumerate() {
                if let Op::Scan(scan) = &node.op {
                    let mut input = Handle::new();
                    leaves.insert(id, input.to_stream(scope));
                    dataflow.scans.push((input, scan.relation, scan.columns.clone()));
                }
            }
            let mut outputs: Vec<Edge<'_>> = Vec::new();
            let edge = |outputs: &[_], origin| match origin {
                Origin::Leaf(node) => leaves[&node].clone(),
                Origin::Chain(chain) => Edge::clone(&outputs[chain]),
            };
            for (chain, inputs) in graph.chains {
                let mut edges: Vec<_> = inputs.into_iter().map(|link| (edge(&outputs, link.from), link.keys)).collect();
                if edges.is_empty() {
                    edges.push((pulse.clone(), None));
                }
                let stage = Rc::new(RefCell::new(Stage::new(chain, dataflow.times.clone(), dataflow.report.clone())));
                outputs.push(Stage::connect(stage.clone(), scope, edges));
                dataflow.stages.push(stage);
            }
            collect(scope, edge(&outputs, graph.result), delivery, dataflow.report.clone());
        });
        dataflow
    }

    /// Feeds this worker's share of an epoch and closes it.
    pub fn tick(&mut self, inputs: &HashMap<RelationId, Vec<Changes>>, times: &Times) {
        let own = &mut *self.times.borrow_mut();
        own.clock = times.clock;
        own.watermarks
            .extend(self.watched.iter().filter_map(|relation| Some((*relation, *times.watermarks.get(relation)?))));
        let next = self.pulse.time() + 1;
        for (input, relation, columns) in &mut self.scans {
            for changes in inputs.get(relation).into_iter().flatten() {
                input.send_batch(&mut changes.project(columns).into());
            }
            input.advance_to(next);
        }
        self.pulse.advance_to(next);
    }

    /// Whether every worker has finished the last tick.
    pub fn is_settled(&self) -> bool {
        self.report.borrow().frontier >= *self.pulse.time()
    }

    pub fn take_outcome(&self) -> Outcome {
        let report = &mut *self.report.borrow_mut();
        Outcome {
            relation: self.relation,
            changes: std::mem::take(&mut report.changes),
            errors: report.errors.drain().collect(),
            failure: report.failure.clone(),
            alarm: report.alarm.take(),
        }
    }

    pub fn save(&mut self) -> Records {
        let mut records = Records::default();
        self.for_each_chain(|chain| chain.save(&mut Writer::new(Some(&mut records), Extent::Changes)));
        records
    }

    /// Takes the records of this worker's key groups.
    pub fn load(&mut self, records: &Records, Placement { worker, workers }: Placement) {
        let all = || records.in_memory().map(|entry| (KeyHash::split(entry.bytes), entry.weight));
        let own = || all().filter(|((hash, _), _)| hash.owner(workers) == worker);
        self.for_each_chain(|chain| own().for_each(|((_, record), weight)| chain.load(record, weight)));
    }

    pub fn use_scratch(&mut self, scratch: &Arc<dyn Scratch>) {
        self.for_each_chain(|chain| chain.use_scratch(scratch));
    }

    pub fn spill(&mut self, node: NodeId, scratch: &Arc<dyn Scratch>) {
        let times = self.times.borrow().clone();
        self.for_each_chain(|chain| chain.spill(node, scratch, &times));
    }

    pub fn resume(&mut self, times: &Times) {
        self.for_each_chain(|chain| {
            chain.resume(times);
            chain.save(&mut Writer::new(None, Extent::Changes));
        });
    }

    fn for_each_chain(&mut self, mut work: impl FnMut(&mut Chain)) {
        self.stages.iter().for_each(|stage| stage.borrow_mut().with_chain(&mut work));
    }

    pub fn state_sizes(&self) -> Vec<StateSize> {
        let size = |(node, Footprint { memory, spilled_bytes, spillable_bytes })| StateSize {
            relation: self.relation,
            node,
            rows: memory.rows,
            bytes: memory.bytes,
            spilled_bytes,
            spillable_bytes,
        };
        self.stages.iter().flat_map(|stage| stage.borrow().footprints()).map(size).collect()
    }
}

fn collect<'scope>(scope: Scope<'scope, Tick>, result: Edge<'scope>, delivery: Delivery, report: Rc<RefCell<Report>>) {
    let mut builder = OperatorBuilder::new("Collect".to_owned(), scope);
    let mut input = builder.new_input(result, Pipeline);
    builder.build(move |_| {
        move |frontiers| {
            let report = &mut *report.borrow_mut();
            input.for_each(|_, parcel| {
                let changes = std::mem::take(&mut parcel.0);
                if delivery == Delivery::Collect {
                    report.changes.push(changes);
                }
            });
            report.frontier = frontiers[0].frontier().first().copied().unwrap_or(Tick::MAX);
        }
    });
}
