//! The workers of this process.

use std::collections::HashMap;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, unbounded};
use timely::communication::{AllocatorBuilder, WorkerGuards};

use super::mesh::Mesh;
use super::worker::{Command, Worker};
use super::{Delivery, Input, Outcome, StateSize};
use crate::plan::{NodeId, Plan, RelationId};
use crate::spill::Scratch;
use crate::{Changes, Pool, Records, Times};

/// Unwinds a thread that waits for a cluster which has lost a node, since the answer will never come.
pub struct Abandoned;

/// Closes when the cluster has lost a node. A process on its own has none.
#[derive(Clone, Default)]
pub(crate) struct Lifeline(pub Option<Receiver<()>>);

impl Lifeline {
    /// Gives `None` once all the senders are gone.
    pub fn wait<T>(&self, replies: &Receiver<T>) -> Option<T> {
        let Some(lifeline) = &self.0 else { return replies.recv().ok() };
        crossbeam_channel::select_biased! {
            recv(replies) -> reply => reply.ok(),
            recv(lifeline) -> _ => abandon(),
        }
    }
}

pub(crate) fn abandon() -> ! {
    std::panic::resume_unwind(Box::new(Abandoned))
}

/// One reply from each worker.
pub(super) struct Replies<T> {
    receiver: Receiver<T>,
    count: usize,
    lifeline: Lifeline,
}

impl<T> Replies<T> {
    pub fn all(self) -> impl Iterator<Item = T> {
        (0..self.count).map_while(move |_| self.lifeline.wait(&self.receiver))
    }
}

pub struct Crew {
    commands: Vec<Sender<Command>>,
    pub(super) pool: Pool,
    pub(super) lifeline: Lifeline,
    /// Ends when the workers have taken the last portion of a restore.
    loading: Option<Replies<()>>,
    /// Joins the workers when dropped.
    guards: Option<WorkerGuards<()>>,
}

impl Crew {
    pub(super) fn start(workers: usize) -> Self {
        let (allocators, _) = timely::CommunicationConfig::Process(workers).try_build().expect("it opens nothing");
        Self::launch(allocators, Lifeline::default())
    }

    pub(super) fn join(mesh: Mesh) -> Self {
        let lifeline = Lifeline(Some(mesh.lifeline.clone()));
        Self::launch(mesh.allocators(), lifeline)
    }

    fn launch(allocators: Vec<AllocatorBuilder>, lifeline: Lifeline) -> Self {
        let pool = Pool::new(allocators.len());
        let (commands, inboxes): (Vec<_>, Vec<_>) = allocators.iter().map(|_| unbounded()).unzip();
        let shared = pool.clone();
        let guards = timely::execute::execute_from(allocators, Box::new(()), Default::default(), move |timely| {
            let seat = timely.index() % inboxes.len();
            shared.register(seat);
            Worker::run(timely, Receiver::clone(&inboxes[seat]), shared.clone());
        });
        Self { commands, pool, lifeline, loading: None, guards: Some(guards.expect("the workers' threads start")) }
    }

    pub(super) fn create(&self, relation: RelationId, plan: &Arc<Plan>, delivery: Delivery) {
        self.broadcast(|| Command::Create { relation, plan: plan.clone(), delivery });
    }

    pub(super) fn rename(&self, old: RelationId, new: RelationId) {
        self.broadcast(|| Command::Rename(old, new));
    }

    pub(super) fn remove(&self, relation: RelationId) {
        self.broadcast(|| Command::Remove(relation));
    }

    pub(super) fn resume(&self, relation: RelationId, times: &Arc<Times>) {
        self.broadcast(|| Command::Resume(relation, times.clone()));
    }

    pub(super) fn run(
        &self,
        levels: &Arc<Vec<Vec<RelationId>>>,
        inputs: Vec<Input>,
        times: &Arc<Times>,
    ) -> Replies<Vec<Outcome>> {
        let mut shares = deal(inputs, self.commands.len()).into_iter();
        self.ask(|reply| {
            let inputs = shares.next().expect("each worker has a share");
            Command::Run { levels: levels.clone(), inputs, times: times.clone(), reply }
        })
    }

    pub(super) fn save(&self, relations: &Arc<[RelationId]>) -> impl Iterator<Item = (RelationId, Records)> + use<> {
        let replies = self.ask(|reply| Command::Save(relations.clone(), reply));
        replies.all().flatten().filter(|(_, records)| !records.is_empty())
    }

    /// The caller may read the next portion meanwhile, but no more than that.
    pub(super) fn load(&mut self, relation: RelationId, records: Records) {
        let records = Arc::new(records);
        let loading = self.ask(|done| Command::Load(relation, records.clone(), done));
        self.loading.replace(loading).into_iter().flat_map(Replies::all).for_each(drop);
    }

    /// Of this process's share of the state.
    pub fn state_sizes(&self) -> Vec<StateSize> {
        StateSize::totals(self.ask(Command::Measure).all().flatten())
    }

    /// Lets the dataflows created from now on move cold state to disk by themselves. [`Self::spill`] would bring it
    /// all back into memory at once, so this is for a process without a memory limit.
    pub fn use_scratch(&self, scratch: &Arc<dyn Scratch>) {
        self.broadcast(|| Command::UseScratch(scratch.clone()));
    }

    /// Moves a node's state to disk, from where it comes back as it is needed. No result changes.
    pub fn spill(&self, relation: RelationId, node: NodeId, scratch: &Arc<dyn Scratch>) {
        self.ask(|done| Command::Spill(relation, node, scratch.clone(), done)).all().for_each(drop);
    }

    fn ask<T>(&self, mut command: impl FnMut(Sender<T>) -> Command) -> Replies<T> {
        let (reply, receiver) = unbounded();
        self.broadcast(|| command(reply.clone()));
        Replies { receiver, count: self.commands.len(), lifeline: self.lifeline.clone() }
    }

    fn broadcast(&self, mut command: impl FnMut() -> Command) {
        for commands in &self.commands {
            commands.send(command()).expect("workers outlive their crew");
        }
        self.pool.wake_workers();
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        if self.lifeline.0.is_some() {
            // They may be waiting for a node that has gone, so they end with the process.
            std::mem::forget((self.guards.take(), std::mem::take(&mut self.commands)));
        } else {
            self.broadcast(|| Command::Stop);
        }
    }
}

/// Gives each batch to the hand that has the fewest rows so far.
pub(super) fn deal(inputs: Vec<Input>, hands: usize) -> Vec<HashMap<RelationId, Vec<Changes>>> {
    let mut shares = vec![HashMap::<_, Vec<_>>::new(); hands];
    let mut rows = vec![0; hands];
    for input in inputs {
        for changes in input.changes.iter().flat_map(Changes::chunks) {
            let hand = (0..hands).min_by_key(|&hand| rows[hand]).expect("there is a hand");
            rows[hand] += changes.len();
            shares[hand].entry(input.relation).or_default().push(changes);
        }
    }
    shares
}
