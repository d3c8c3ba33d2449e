//! The workers and their dataflows. Only this module knows timely.
//!
//! One epoch is computed at a time. Each view is a dataflow with a clock of its own, which ticks
//! only in epochs that reach it, so an idle view costs nothing. In a cluster, the engine gives the same
//! orders to its own crew of workers and to a member in each other process.

mod crew;
mod dataflow;
mod exchange;
mod member;
mod mesh;
mod peer;
mod protocol;
mod schedule;
mod stage;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_scalar::{SqlError, SqlResult};
use serde::{Deserialize, Serialize};

pub use self::crew::{Abandoned, Crew};
pub use self::member::{ErrandRunner, Steward, follow};
pub use self::mesh::{Mesh, Pipe};
pub(crate) use self::peer::Peer;
pub use self::peer::{FrozenState, Held, HeldRows};
pub use self::protocol::Link;
use self::protocol::{Order, Portion, Report};
use self::schedule::Schedule;
use crate::graph::Graph;
use crate::plan::{NodeId, Plan, RelationId};
use crate::state::{KeyHash, Placement};
use crate::time::earliest;
use crate::{Changes, Pool, Records, Times, Weight};

/// What becomes of a dataflow's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Delivery {
    Collect,
    Discard,
}

/// Changes to a relation, with all its columns. One that nothing scans may be a `NullArray`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    pub relation: RelationId,
    pub changes: Vec<Changes>,
}

/// What an epoch did to one dataflow.
#[derive(Debug, Serialize, Deserialize)]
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

impl Outcome {
    /// Each part lists the same dataflows in the same order.
    fn merged(parts: impl Iterator<Item = Vec<Self>>) -> Vec<Self> {
        let merge = |mut outcomes: Vec<Self>, others: Vec<Self>| {
            for (outcome, other) in outcomes.iter_mut().zip(others) {
                outcome.changes.extend(other.changes);
                outcome.errors.extend(other.errors);
                outcome.failure = outcome.failure.take().or(other.failure);
                outcome.alarm = earliest([outcome.alarm, other.alarm]);
            }
            outcomes
        };
        parts.reduce(merge).expect("there is a worker")
    }
}

/// The state of one node of one plan, over all workers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StateSize {
    pub relation: RelationId,
    pub node: NodeId,
    /// These two count what is in memory.
    pub rows: usize,
    pub bytes: usize,
    pub spilled_bytes: u64,
    /// The memory that [`Crew::spill`] would free.
    pub spillable_bytes: usize,
}

impl StateSize {
    fn totals(parts: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut totals: BTreeMap<_, Self> = BTreeMap::new();
        for size in parts {
            let add = |total: &mut Self| {
                total.rows += size.rows;
                total.bytes += size.bytes;
                total.spilled_bytes += size.spilled_bytes;
                total.spillable_bytes += size.spillable_bytes;
            };
            totals.entry((size.relation, size.node)).and_modify(add).or_insert(size);
        }
        totals.into_values().collect()
    }
}

pub struct Engine {
    crew: Crew,
    peers: Arc<[Arc<Peer>]>,
    schedule: Schedule,
    /// More input for the next step.
    held: Vec<(RelationId, HeldRows)>,
}

impl Engine {
    /// With all its workers in this process.
    pub fn start(workers: usize) -> Self {
        Self { crew: Crew::start(workers), peers: Arc::new([]), schedule: Schedule::default(), held: Vec::new() }
    }

    /// As the first process of the mesh, with a link to each of the others, which [`follow`].
    pub fn lead(mesh: Mesh, links: Vec<Link>) -> Self {
        let crew = Crew::join(mesh);
        let start = |(link, place)| {
            Peer::start(place, link, crew.pool.workers(), crew.pool.errands().clone(), crew.lifeline.clone())
        };
        let peers = links.into_iter().zip(1..).map(start).collect();
        Self { crew, peers, schedule: Schedule::default(), held: Vec::new() }
    }

    /// The workers of this process.
    pub fn crew(&self) -> &Crew {
        &self.crew
    }

    /// Its tasks run in this process.
    pub fn pool(&self) -> Pool {
        self.crew.pool.clone()
    }

    /// Its errands run in any process, and leave their rows there.
    pub fn cluster_pool(&self) -> Pool {
        self.crew.pool.sharing_with(self.peers.clone())
    }

    /// Builds a dataflow, which only [`Self::catch_up`] feeds until it is attached.
    pub fn create(&mut self, relation: RelationId, plan: &Plan, delivery: Delivery) -> SqlResult<()> {
        // Every worker has to succeed, or their dataflows would differ.
        Graph::build(plan, Placement::ALONE)?;
        self.schedule.add(relation, plan);
        let plan = Arc::new(plan.clone());
        self.order_peers(|| Order::Create(relation, plan.clone(), delivery));
        self.crew.create(relation, &plan, delivery);
        Ok(())
    }

    /// Feeds this dataflow alone. The first call also gives its constant rows and empty aggregates.
    ///
    /// Pass a watermark only once every row that came before it has been fed, also those of views.
    pub fn catch_up(&mut self, relation: RelationId, inputs: Vec<Input>, times: Times) -> Outcome {
        self.run(vec![vec![relation]], inputs, &[], times).remove(0)
    }

    /// Lets [`Self::step`] feed a dataflow. The views that it scans are attached already.
    pub fn attach(&mut self, relation: RelationId) {
        self.schedule.attach(relation);
    }

    /// Gives a dataflow that is not attached the id of one that has been removed.
    pub fn rename(&mut self, old: RelationId, new: RelationId) {
        self.schedule.rename(old, new);
        self.order_peers(|| Order::Rename(old, new));
        self.crew.rename(old, new);
    }

    pub fn remove(&mut self, relation: RelationId) {
        self.schedule.remove(relation);
        self.order_peers(|| Order::Remove(relation));
        self.crew.remove(relation);
    }

    /// Adds rows that are in other processes to the input of the next step.
    pub fn supply(&mut self, relation: RelationId, rows: impl IntoIterator<Item = HeldRows>) {
        self.held.extend(rows.into_iter().map(|rows| (relation, rows)));
    }

    /// Runs one epoch through the attached dataflows that its rows, watermarks or clock reach. Each
    /// outcome comes after those of the views that it reads.
    pub fn step(&mut self, inputs: Vec<Input>, times: Times) -> Vec<Outcome> {
        let held = std::mem::take(&mut self.held);
        let changed = inputs.iter().filter(|input| input.changes.iter().any(|changes| !changes.is_empty()));
        let changed = changed.map(|input| input.relation).chain(held.iter().map(|(relation, _)| *relation));
        let levels = self.schedule.reached(changed, &times);
        if levels.is_empty() { Vec::new() } else { self.run(levels, inputs, &held, times) }
    }

    /// The first clock reading at which a step would change something, even with no input.
    pub fn next_alarm(&self) -> Option<i64> {
        self.schedule.next_alarm()
    }

    /// What the attached dataflows' state has gained and lost since it was last frozen or restored. A
    /// dataflow may be listed once for each worker, and a record more than once.
    pub fn freeze(&mut self) -> Vec<(RelationId, FrozenState)> {
        let relations: Arc<[_]> = self.schedule.attached().collect();
        self.peers.iter().for_each(|peer| peer.order(Order::Save(relations.clone(), peer.tickets(relations.len()))));
        let here = self.crew.save(&relations).map(|(relation, records)| (relation, FrozenState::Here(records)));
        let away = self.peers.iter().flat_map(|peer| {
            let Report::Saved(saved) = peer.report() else { unreachable!("reports come in the order of orders") };
            saved.into_iter().map(|(relation, ticket)| (relation, FrozenState::Away(Held::new(peer, ticket))))
        });
        here.chain(away).collect()
    }

    /// Gives a new dataflow some of its state: the sum of all that was frozen, each record once, from
    /// any number of workers. Before a spill, each key's records must be complete.
    pub fn restore(&mut self, relation: RelationId, records: Records) {
        let workers = self.crew.pool.workers();
        let mut portions: Vec<Portion> = self.peers.iter().map(|_| Portion::default()).collect();
        for entry in records.in_memory().take_while(|_| !self.peers.is_empty()) {
            let place = KeyHash::split(entry.bytes).0.owner(workers * (self.peers.len() + 1)) / workers;
            place.checked_sub(1).into_iter().for_each(|peer| portions[peer].push(entry.bytes, entry.weight));
        }
        self.peers.iter().zip(portions).for_each(|(peer, portion)| peer.order(Order::Load(relation, portion)));
        self.crew.load(relation, records);
        self.peers.iter().for_each(|peer| drop(peer.report()));
    }

    /// Ends a restore, with the clock and all the watermarks as they stood at the last freeze. It stands
    /// in for [`Self::catch_up`], but changes nothing; the outcome only says if the dataflow has failed.
    pub fn resume(&mut self, relation: RelationId, times: Times) -> Outcome {
        let shared = Arc::new(times.clone());
        self.order_peers(|| Order::Resume(relation, shared.clone()));
        self.crew.resume(relation, &shared);
        self.catch_up(relation, Vec::new(), times)
    }

    pub fn state_sizes(&self) -> Vec<StateSize> {
        self.order_peers(|| Order::Measure);
        let away = self.peers.iter().flat_map(|peer| match peer.report() {
            Report::Measured(sizes) => sizes,
            _ => unreachable!("reports come in the order of orders"),
        });
        StateSize::totals(self.crew.state_sizes().into_iter().chain(away))
    }

    fn run(
        &mut self,
        levels: Vec<Vec<RelationId>>,
        inputs: Vec<Input>,
        held: &[(RelationId, HeldRows)],
        times: Times,
    ) -> Vec<Outcome> {
        let (levels, times) = (Arc::new(levels), Arc::new(times));
        let mut shares = self.share_out(inputs, held).into_iter();
        let own = shares.next().expect("this process has a share");
        let here = self.crew.run(&levels, own, &times);
        for (peer, inputs) in self.peers.iter().zip(shares) {
            let held = held.iter().filter(|(_, rows)| rows.place() == peer.place);
            let held = held.map(|(relation, rows)| (*relation, rows.selection.clone())).collect();
            peer.order(Order::Run { levels: levels.clone(), inputs, held, times: times.clone() });
        }
        let away = self.peers.iter().map(|peer| match peer.report() {
            Report::Ran(outcomes) => outcomes,
            _ => unreachable!("reports come in the order of orders"),
        });
        let mut outcomes = Outcome::merged(here.all().chain(away));
        for outcome in &mut outcomes {
            self.schedule.set_alarm(outcome.relation, outcome.alarm);
            let mut totals: BTreeMap<SqlError, Weight> = BTreeMap::new();
            outcome.errors.drain(..).for_each(|(error, weight)| *totals.entry(error).or_default() += weight);
            outcome.errors.extend(totals.into_iter().filter(|&(_, weight)| weight != 0));
        }
        outcomes
    }

    /// The input of each process. A relation of which others hold rows is spread already.
    fn share_out(&self, inputs: Vec<Input>, held: &[(RelationId, HeldRows)]) -> Vec<Vec<Input>> {
        if self.peers.is_empty() {
            return vec![inputs];
        }
        let (spread, rest) = inputs.into_iter().partition(|input| held.iter().any(|held| held.0 == input.relation));
        let shares = crew::deal(rest, self.peers.len() + 1).into_iter();
        let mut shares: Vec<Vec<_>> = shares
            .map(|share| share.into_iter().map(|(relation, changes)| Input { relation, changes }).collect())
            .collect();
        shares[0].extend::<Vec<_>>(spread);
        shares
    }

    fn order_peers(&self, order: impl Fn() -> Order) {
        self.peers.iter().for_each(|peer| peer.order(order()));
    }
}
