//! The workers and their dataflows. Only this module knows timely.
//!
//! One epoch is computed at a time. Each view is a dataflow with a clock of its own, which ticks
//! only in epochs that reach it, so an idle view costs nothing.

mod dataflow;
mod exchange;
mod schedule;
mod stage;
mod worker;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, unbounded};
use millrace_scalar::{SqlError, SqlResult};
use timely::communication::WorkerGuards;

use self::schedule::Schedule;
use self::worker::{Command, Worker};
use crate::graph::Graph;
use crate::plan::{NodeId, Plan, RelationId};
use crate::spill::Scratch;
use crate::state::Placement;
use crate::time::earliest;
use crate::{Changes, Pool, Records, Times, Weight};

/// What becomes of a dataflow's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    Collect,
    Discard,
}

/// Changes to a relation, with all its columns. One that nothing scans may be a `NullArray`.
#[derive(Clone, Debug)]
pub struct Input {
    pub relation: RelationId,
    pub changes: Vec<Changes>,
}

/// What an epoch did to one dataflow.
#[derive(Debug)]
pub struct Outcome {
    pub relation: RelationId,
    /// Not consolidated: a row may come and go.
    pub changes: Vec<Changes>,
    /// The rows that failed, or stopped failing. Each error is here once.
    pub errors: Vec<(SqlError, Weight)>,
    /// Set when the dataflow has stopped for good: its result, and all built on it, is no longer right.
    pub failure: Option<SqlError>,
    /// The clock reading at which it has something to do, even if no input comes.
    alarm: Option<i64>,
}

/// The state of one node of one plan, over all workers.
#[derive(Clone, Copy, Debug)]
pub struct StateSize {
    pub relation: RelationId,
    pub node: NodeId,
    /// These two count what is in memory.
    pub rows: usize,
    pub bytes: usize,
    pub spilled_bytes: u64,
    /// The memory that [`Engine::spill`] would free.
    pub spillable_bytes: usize,
}

pub struct Engine {
    commands: Vec<Sender<Command>>,
    pool: Pool,
    schedule: Schedule,
    /// Closes when the workers have taken the last portion of a restore.
    loading: Option<Receiver<()>>,
    /// Joins the workers when dropped.
    _guards: WorkerGuards<()>,
}

impl Engine {
    pub fn start(workers: usize) -> Self {
        let pool = Pool::new(workers);
        let (commands, inboxes): (Vec<_>, Vec<_>) = (0..workers).map(|_| unbounded()).unzip();
        let shared = pool.clone();
        let _guards = timely::execute(timely::Config::process(workers), move |timely| {
            let inbox: &Receiver<Command> = &inboxes[timely.index()];
            Worker::run(timely, inbox.clone(), shared.clone());
        })
        .expect("the workers' threads start");
        Self { commands, pool, schedule: Schedule::default(), loading: None, _guards }
    }

    pub fn pool(&self) -> Pool {
        self.pool.clone()
    }

    /// Builds a dataflow, which only [`Self::catch_up`] feeds until it is attached.
    pub fn create(&mut self, relation: RelationId, plan: &Plan, delivery: Delivery) -> SqlResult<()> {
        // Every worker has to succeed, or their dataflows would differ.
        Graph::build(plan, Placement::ALONE)?;
        self.schedule.add(relation, plan);
        let plan = Arc::new(plan.clone());
        self.broadcast(|_| Command::Create { relation, plan: plan.clone(), delivery });
        Ok(())
    }

    /// Feeds this dataflow alone. The first call also gives its constant rows and empty aggregates.
    ///
    /// Pass a watermark only once every row that came before it has been fed, also those of views.
    pub fn catch_up(&mut self, relation: RelationId, inputs: Vec<Input>, times: Times) -> Outcome {
        self.run(vec![vec![relation]], inputs, times).remove(0)
    }

    /// Lets [`Self::step`] feed a dataflow. The views that it scans are attached already.
    pub fn attach(&mut self, relation: RelationId) {
        self.schedule.attach(relation);
    }

    /// Gives a dataflow that is not attached the id of one that has been removed.
    pub fn rename(&mut self, old: RelationId, new: RelationId) {
        self.schedule.rename(old, new);
        self.broadcast(|_| Command::Rename(old, new));
    }

    pub fn remove(&mut self, relation: RelationId) {
        self.schedule.remove(relation);
        self.broadcast(|_| Command::Remove(relation));
    }

    /// Runs one epoch through the attached dataflows that its rows, watermarks or clock reach. Each
    /// outcome comes after those of the views that it reads.
    pub fn step(&mut self, inputs: Vec<Input>, times: Times) -> Vec<Outcome> {
        let levels = self.schedule.reached(&inputs, &times);
        if levels.is_empty() { Vec::new() } else { self.run(levels, inputs, times) }
    }

    /// The first clock reading at which a step would change something, even with no input.
    pub fn next_alarm(&self) -> Option<i64> {
        self.schedule.next_alarm()
    }

    /// What the attached dataflows' state has gained and lost since it was last frozen or restored. A
    /// dataflow may be listed once for each worker, and a record more than once.
    pub fn freeze(&mut self) -> Vec<(RelationId, Records)> {
        let (relations, (reply, replies)): (Arc<[_]>, _) = (self.schedule.attached().collect(), unbounded());
        self.broadcast(|_| Command::Save(relations.clone(), reply.clone()));
        replies.iter().take(self.commands.len()).flatten().filter(|(_, records)| !records.is_empty()).collect()
    }

    /// Gives a new dataflow some of its state: the sum of all that was frozen, each record once, from
    /// any number of workers. Before a spill, each key's records must be complete.
    pub fn restore(&mut self, relation: RelationId, records: Records) {
        let (records, (done, all_done)) = (Arc::new(records), unbounded());
        self.broadcast(move |_| Command::Load(relation, records.clone(), done.clone()));
        // The caller reads the next portion meanwhile, but no more than that.
        self.loading.replace(all_done).into_iter().flatten().for_each(drop);
    }

    /// Ends a restore, with the clock and all the watermarks as they stood at the last freeze. It stands
    /// in for [`Self::catch_up`], but changes nothing; the outcome only says if the dataflow has failed.
    pub fn resume(&mut self, relation: RelationId, times: Times) -> Outcome {
        let shared = Arc::new(times.clone());
        self.broadcast(|_| Command::Resume(relation, shared.clone()));
        self.catch_up(relation, Vec::new(), times)
    }

    pub fn state_sizes(&self) -> Vec<StateSize> {
        let (reply, replies) = unbounded();
        self.broadcast(|_| Command::Measure(reply.clone()));
        let mut totals: BTreeMap<_, StateSize> = BTreeMap::new();
        for size in replies.iter().take(self.commands.len()).flatten() {
            let add = |total: &mut StateSize| {
                total.rows += size.rows;
                total.bytes += size.bytes;
                total.spilled_bytes += size.spilled_bytes;
                total.spillable_bytes += size.spillable_bytes;
            };
            totals.entry((size.relation, size.node)).and_modify(add).or_insert(size);
        }
        totals.into_values().collect()
    }

    /// Moves a node's state to disk, from where it comes back as it is needed. No result changes.
    pub fn spill(&mut self, relation: RelationId, node: NodeId, scratch: &Arc<dyn Scratch>) {
        let (done, all_done) = unbounded();
        self.broadcast(move |_| Command::Spill(relation, node, scratch.clone(), done.clone()));
        all_done.iter().for_each(drop);
    }

    fn run(&mut self, levels: Vec<Vec<RelationId>>, inputs: Vec<Input>, times: Times) -> Vec<Outcome> {
        let mut shares = deal(inputs, self.commands.len());
        let (levels, times) = (Arc::new(levels), Arc::new(times));
        let (reply, replies) = unbounded();
        self.broadcast(|worker| Command::Run {
            levels: levels.clone(),
            inputs: std::mem::take(&mut shares[worker]),
            times: times.clone(),
            reply: reply.clone(),
        });
        let mut outcomes = replies.iter().take(self.commands.len()).reduce(merge).expect("there is a worker");
        for outcome in &mut outcomes {
            self.schedule.set_alarm(outcome.relation, outcome.alarm);
            let mut totals: BTreeMap<SqlError, Weight> = BTreeMap::new();
            outcome.errors.drain(..).for_each(|(error, weight)| *totals.entry(error).or_default() += weight);
            outcome.errors.extend(totals.into_iter().filter(|&(_, weight)| weight != 0));
        }
        outcomes
    }

    fn broadcast(&self, mut command: impl FnMut(usize) -> Command) {
        for (worker, commands) in self.commands.iter().enumerate() {
            commands.send(command(worker)).expect("workers outlive the engine");
        }
        self.pool.wake_workers();
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.broadcast(|_| Command::Stop);
    }
}

/// Gives each batch to the worker that has the fewest rows so far.
fn deal(inputs: Vec<Input>, workers: usize) -> Vec<HashMap<RelationId, Vec<Changes>>> {
    let mut shares = vec![HashMap::<_, Vec<_>>::new(); workers];
    let mut rows = vec![0; workers];
    for input in inputs {
        for changes in input.changes.iter().flat_map(Changes::chunks) {
            let worker = (0..workers).min_by_key(|&worker| rows[worker]).expect("there is a worker");
            rows[worker] += changes.len();
            shares[worker].entry(input.relation).or_default().push(changes);
        }
    }
    shares
}

fn merge(mut outcomes: Vec<Outcome>, others: Vec<Outcome>) -> Vec<Outcome> {
    for (outcome, other) in outcomes.iter_mut().zip(others) {
        outcome.changes.extend(other.changes);
        outcome.errors.extend(other.errors);
        outcome.failure = outcome.failure.take().or(other.failure);
        outcome.alarm = earliest([outcome.alarm, other.alarm]);
    }
    outcomes
}
