//! A process of a cluster that follows the engine's orders. It decides nothing, and keeps nothing that lasts.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread;

use crossbeam_channel::{Receiver, Sender, unbounded};

use super::crew::Crew;
use super::mesh::Mesh;
use super::protocol::{FromMember, Link, Order, Portion, Report, Selection, Ticket, ToMember};
use super::worker::ExitOnPanic;
use super::{Input, Outcome};
use crate::wire::{self, Blob};
use crate::{Changes, Pool, Records};

const PORTION_BYTES: usize = 1 << 20;

/// Does what an [`Errand`](crate::Errand) has described: gives its answer, and the rows that stay here.
pub type ErrandRunner = Arc<dyn Fn(&[u8]) -> (Vec<u8>, Changes) + Send + Sync>;

#[derive(Clone)]
enum Kept {
    Rows(Changes),
    State(Arc<Vec<Records>>),
    /// Takes the calls for its portions.
    Reading(Sender<Ticket>),
}

struct Member {
    outbox: Sender<Vec<u8>>,
    kept: Mutex<HashMap<Ticket, Kept>>,
}

/// Looks after a process's memory.
pub trait Steward {
    /// Called before any dataflow is built.
    fn equip(&self, crew: &Crew);

    /// Called between epochs.
    fn relieve_state(&mut self, crew: &Crew);
}

/// Works until the link closes or a node is lost.
pub fn follow(mesh: Mesh, Link { outbox, inbox }: Link, runner: ErrandRunner, mut steward: impl Steward) {
    let (mut crew, (orders, pending)) = (Crew::join(mesh), unbounded());
    steward.equip(&crew);
    let member = Arc::new(Member { outbox, kept: Mutex::default() });
    let (listener, pool) = (member.clone(), crew.pool.clone());
    spawn("member", move || listener.listen(&inbox, &orders, &pool, &runner));
    while let Some(order) = crew.lifeline.wait(&pending) {
        if let Some(report) = member.obey(order, &mut crew) {
            // After the report, other workers may send the next epoch's rows, and state cannot be spilled midway.
            steward.relieve_state(&crew);
            member.send(&FromMember::Report(report));
        }
    }
}

impl Member {
    /// It never waits for the workers, which may be waiting for an errand's rows or for another process.
    fn listen(self: Arc<Self>, inbox: &Receiver<Vec<u8>>, orders: &Sender<Order>, pool: &Pool, runner: &ErrandRunner) {
        for message in inbox {
            match wire::from_bytes(&message) {
                ToMember::Order(order) => drop(orders.send(order)),
                ToMember::Errand(ticket, Blob(request)) => {
                    let (this, runner) = (self.clone(), runner.clone());
                    pool.spawn(move || {
                        let _guard = ExitOnPanic;
                        let (answer, rows) = runner(&request);
                        this.keep(ticket, Kept::Rows(rows));
                        this.answer(ticket, answer);
                    });
                }
                ToMember::Fetch { call, rows } => self.answer(call, wire::to_bytes(&self.rows(&rows))),
                ToMember::Read { state, reading } => {
                    let Kept::State(state) = self.get(state) else { unreachable!("the ticket is that of state") };
                    let (this, (caller, calls)) = (self.clone(), unbounded());
                    self.keep(reading, Kept::Reading(caller));
                    spawn("state-reader", move || _ = this.read_out(&state, &calls));
                }
                ToMember::Next { call, reading } => {
                    let Kept::Reading(calls) = self.get(reading) else {
                        unreachable!("the ticket is that of a reading")
                    };
                    calls.send(call).expect("the reading has not ended");
                }
                ToMember::Release(ticket) => {
                    let released = self.kept.lock().expect("nothing panics with it").remove(&ticket);
                    drop(released);
                }
            }
        }
    }

    fn obey(&self, order: Order, crew: &mut Crew) -> Option<Report> {
        match order {
            Order::Create(relation, plan, delivery) => crew.create(relation, &plan, delivery),
            Order::Remove(relation) => crew.remove(relation),
            Order::Rename(old, new) => crew.rename(old, new),
            Order::Resume(relation, times) => crew.resume(relation, &times),
            Order::Run { levels, mut inputs, held, times } => {
                inputs.extend(
                    held.iter().map(|(relation, rows)| Input { relation: *relation, changes: self.rows(rows) }),
                );
                return Some(Report::Ran(Outcome::merged(crew.run(&levels, inputs, &times).all())));
            }
            Order::Save(relations, first) => {
                let mut states = HashMap::<_, Vec<_>>::new();
                crew.save(&relations).for_each(|(relation, records)| states.entry(relation).or_default().push(records));
                let keep = |((relation, state), ticket)| {
                    self.keep(ticket, Kept::State(Arc::new(state)));
                    (relation, ticket)
                };
                return Some(Report::Saved(states.into_iter().zip(first..).map(keep).collect()));
            }
            Order::Load(relation, portion) => {
                let mut records = Records::default();
                portion.records().for_each(|(record, weight)| records.push(record, weight));
                crew.load(relation, records);
                return Some(Report::Loaded);
            }
            Order::Measure => return Some(Report::Measured(crew.state_sizes())),
        }
        None
    }

    /// Stays one portion ahead of the calls. It fails if the reading is released before its end.
    fn read_out(&self, state: &[Records], calls: &Receiver<Ticket>) -> Result<(), crossbeam_channel::RecvError> {
        let mut portion = Portion::default();
        let hand_over = |portion: &mut Portion| calls.recv().map(|call| self.answer(call, std::mem::take(portion).0.0));
        for records in state {
            records.try_for_each(|record, weight| {
                portion.push(record, weight);
                if portion.0.0.len() >= PORTION_BYTES { hand_over(&mut portion) } else { Ok(()) }
            })?;
        }
        if !portion.0.0.is_empty() {
            hand_over(&mut portion)?;
        }
        hand_over(&mut portion)
    }

    fn rows(&self, selection: &Selection) -> Vec<Changes> {
        let Kept::Rows(rows) = self.get(selection.errand) else { unreachable!("the ticket is that of an errand") };
        selection.of(&rows)
    }

    fn get(&self, ticket: Ticket) -> Kept {
        self.kept.lock().expect("nothing panics with it")[&ticket].clone()
    }

    fn keep(&self, ticket: Ticket, kept: Kept) {
        self.kept.lock().expect("nothing panics with it").insert(ticket, kept);
    }

    fn answer(&self, call: Ticket, answer: Vec<u8>) {
        self.send(&FromMember::Answer(call, Blob(answer)));
    }

    fn send(&self, message: &FromMember) {
        let _ = self.outbox.send(wire::to_bytes(message));
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    /// Plans are read recursively.
    const STACK_BYTES: usize = 64 << 20;
    let guarded = move || {
        let _guard = ExitOnPanic;
        work();
    };
    thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES).spawn(guarded).expect("a thread starts");
}
