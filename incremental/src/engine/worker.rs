//! One worker's loop: commands in order, and the pool's tasks in between.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use super::dataflow::Dataflow;
use super::{Delivery, Outcome, StateSize};
use crate::plan::{NodeId, Plan, RelationId};
use crate::spill::Scratch;
use crate::state::Placement;
use crate::{Changes, Pool, Records, Times};

/// Every worker gets the same commands in the same order, as timely requires.
pub(super) enum Command {
    Create {
        relation: RelationId,
        plan: Arc<Plan>,
        delivery: Delivery,
    },
    Remove(RelationId),
    Rename(RelationId, RelationId),
    /// Ticks the dataflows a level at a time, since a level reads the results of those before it.
    Run {
        levels: Arc<Vec<Vec<RelationId>>>,
        inputs: HashMap<RelationId, Vec<Changes>>,
        times: Arc<Times>,
        reply: Sender<Vec<Outcome>>,
    },
    Save(Arc<[RelationId]>, Sender<Vec<(RelationId, Records)>>),
    Load(RelationId, Arc<Records>, Sender<()>),
    Resume(RelationId, Arc<Times>),
    Measure(Sender<Vec<StateSize>>),
    Spill(RelationId, NodeId, Arc<dyn Scratch>, Sender<()>),
    UseScratch(Arc<dyn Scratch>),
    Stop,
}

pub(super) struct Worker<'a> {
    timely: &'a mut timely::worker::Worker,
    pool: Pool,
    dataflows: HashMap<RelationId, Dataflow>,
    scratch: Option<Arc<dyn Scratch>>,
}

impl<'a> Worker<'a> {
    pub fn run(timely: &'a mut timely::worker::Worker, inbox: Receiver<Command>, pool: Pool) {
        let _guard = ExitOnPanic;
        let mut worker = Self { timely, pool, dataflows: HashMap::new(), scratch: None };
        loop {
            worker.work_until(|_| !inbox.is_empty());
            // A reply fails only when the engine has stopped waiting for it.
            match inbox.recv().unwrap_or(Command::Stop) {
                Command::Create { relation, plan, delivery } => {
                    let mut dataflow = Dataflow::build(worker.timely, relation, &plan, delivery);
                    worker.scratch.iter().for_each(|scratch| dataflow.use_scratch(scratch));
                    worker.dataflows.insert(relation, dataflow);
                }
                // Its inputs close, and timely frees it once every worker has seen that.
                Command::Remove(relation) => drop(worker.dataflows.remove(&relation)),
                Command::Rename(old, new) => {
                    let mut dataflow = worker.dataflows.remove(&old).expect("created earlier");
                    dataflow.relation = new;
                    worker.dataflows.insert(new, dataflow);
                }
                Command::Run { levels, inputs, times, reply } => {
                    drop(reply.send(worker.run_levels(&levels, inputs, &times)))
                }
                Command::Save(relations, reply) => {
                    drop(reply.send(
                        relations.iter().map(|&relation| (relation, worker.dataflow(relation).save())).collect(),
                    ));
                }
                Command::Load(relation, records, done) => {
                    let placement = Placement { worker: worker.timely.index(), workers: worker.timely.peers() };
                    worker.dataflow(relation).load(&records, placement);
                    let _ = done.send(());
                }
                Command::Resume(relation, times) => worker.dataflow(relation).resume(&times),
                Command::Measure(reply) => {
                    drop(reply.send(worker.dataflows.values().flat_map(Dataflow::state_sizes).collect()));
                }
                Command::Spill(relation, node, scratch, done) => {
                    worker.dataflow(relation).spill(node, &scratch);
                    let _ = done.send(());
                }
                Command::UseScratch(scratch) => worker.scratch = Some(scratch),
                Command::Stop => return worker.pool.clear(),
            }
        }
    }

    fn run_levels(
        &mut self,
        levels: &[Vec<RelationId>],
        mut inputs: HashMap<RelationId, Vec<Changes>>,
        times: &Times,
    ) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        for level in levels {
            for relation in level {
                self.dataflow(*relation).tick(&inputs, times);
            }
            for relation in level {
                self.work_until(|worker| worker.dataflows[relation].is_settled());
                let outcome = self.dataflows[relation].take_outcome();
                inputs.insert(*relation, outcome.changes.clone());
                outcomes.push(outcome);
            }
        }
        outcomes
    }

    fn dataflow(&mut self, relation: RelationId) -> &mut Dataflow {
        self.dataflows.get_mut(&relation).expect("created earlier")
    }

    /// Dataflows come first, then tasks. With neither, the thread parks until it is woken.
    fn work_until(&mut self, done: impl Fn(&Self) -> bool) {
        while !done(self) {
            self.timely.step();
            let has_work = self.timely.activations().borrow().empty_for() == Some(Duration::ZERO);
            if !has_work && !done(self) && !self.pool.run_one() {
                self.timely.step_or_park(None);
            }
        }
    }
}

/// The other workers would wait for ever for one that has panicked.
pub(super) struct ExitOnPanic;

impl Drop for ExitOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            std::process::exit(101);
        }
    }
}
