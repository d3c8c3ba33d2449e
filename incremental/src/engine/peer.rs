//! Another process of the cluster, as the engine sees it, and the rows and state that stay there.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};

use super::crew::{Lifeline, abandon};
use super::protocol::{FromMember, Link, Order, Portion, Report, Selection, Ticket, ToMember};
use crate::pool::Errand;
use crate::wire::{self, Blob};
use crate::{Changes, Records, Weight};

/// So that a worker has its next errand at hand, but no more than it will soon do.
const ERRANDS_PER_WORKER: usize = 3;

type OnAnswer = Box<dyn FnOnce(&Arc<Peer>, Vec<u8>) + Send>;

pub(crate) struct Peer {
    /// Its position among the processes, of which the engine's is the first.
    pub(super) place: usize,
    outbox: Sender<Vec<u8>>,
    reports: Receiver<Report>,
    lifeline: Lifeline,
    next_ticket: AtomicU64,
    calls: Mutex<HashMap<Ticket, OnAnswer>>,
    errands: Receiver<Box<dyn Errand>>,
    /// How many more errands it may be given.
    room: AtomicUsize,
}

impl Peer {
    pub(super) fn start(
        place: usize,
        Link { outbox, inbox }: Link,
        workers: usize,
        errands: Receiver<Box<dyn Errand>>,
        lifeline: Lifeline,
    ) -> Arc<Self> {
        let ((reporter, reports), (next_ticket, calls)) = (unbounded(), Default::default());
        let room = AtomicUsize::new(ERRANDS_PER_WORKER * workers);
        let peer = Arc::new(Self { place, outbox, reports, lifeline, next_ticket, calls, errands, room });
        let this = peer.clone();
        let listen = move || {
            let _guard = super::worker::ExitOnPanic;
            for message in inbox {
                match wire::from_bytes(&message) {
                    FromMember::Report(report) => drop(reporter.send(report)),
                    FromMember::Answer(call, Blob(answer)) => {
                        let on_answer = this.calls.lock().expect("nothing panics with it").remove(&call);
                        on_answer.expect("it answers a call")(&this, answer);
                    }
                }
            }
        };
        thread::Builder::new().name(format!("peer-{place}")).spawn(listen).expect("a peer's thread starts");
        peer
    }

    pub(super) fn order(&self, order: Order) {
        self.send(&ToMember::Order(order));
    }

    /// Waits for the report of the oldest order that has one.
    pub(super) fn report(&self) -> Report {
        self.lifeline.wait(&self.reports).unwrap_or_else(|| abandon())
    }

    /// The first of so many.
    pub(super) fn tickets(&self, count: usize) -> Ticket {
        self.next_ticket.fetch_add(count as u64, Ordering::Relaxed)
    }

    /// Hands it waiting errands while it has room.
    pub(crate) fn offer_errands(&self) {
        let take_room = || self.room.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |room| room.checked_sub(1));
        while !self.errands.is_empty() && take_room().is_ok() {
            let Ok(errand) = self.errands.try_recv() else {
                self.room.fetch_add(1, Ordering::SeqCst);
                continue;
            };
            let (ticket, request) = (self.tickets(1), Blob(errand.describe()));
            let finish = move |peer: &Arc<Self>, answer: Vec<u8>| {
                peer.room.fetch_add(1, Ordering::SeqCst);
                peer.offer_errands();
                errand.finish(&answer, Held::new(peer, ticket));
            };
            self.call(ticket, &ToMember::Errand(ticket, request), Box::new(finish));
        }
    }

    /// Does not wait, so that the answer can be on its way while the last one is used.
    fn ask(&self, message: impl FnOnce(Ticket) -> ToMember) -> impl FnOnce() -> Vec<u8> {
        let (call, (sender, answer)) = (self.tickets(1), bounded(1));
        self.call(call, &message(call), Box::new(move |_, answer| drop(sender.send(answer))));
        move || self.lifeline.wait(&answer).unwrap_or_else(|| abandon())
    }

    fn call(&self, call: Ticket, message: &ToMember, on_answer: OnAnswer) {
        self.calls.lock().expect("nothing panics with it").insert(call, on_answer);
        self.send(message);
    }

    /// That a link has broken shows on the lifeline.
    fn send(&self, message: &ToMember) {
        let _ = self.outbox.send(wire::to_bytes(message));
    }
}

/// Something that another process keeps until this is dropped.
pub struct Held {
    peer: Arc<Peer>,
    ticket: Ticket,
}

impl Held {
    pub(super) fn new(peer: &Arc<Peer>, ticket: Ticket) -> Self {
        Self { peer: peer.clone(), ticket }
    }

    /// Of an errand that made `len` rows.
    pub fn rows_without(self, left_out: Vec<usize>, len: usize) -> HeldRows {
        let count = len - left_out.len();
        HeldRows { selection: Selection { errand: self.ticket, left_out }, held: Arc::new(self), count }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.peer.send(&ToMember::Release(self.ticket));
    }
}

/// Rows that another process has decoded. They enter the dataflows there.
#[derive(Clone)]
pub struct HeldRows {
    held: Arc<Held>,
    pub(super) selection: Selection,
    pub count: usize,
}

impl HeldRows {
    pub(super) fn place(&self) -> usize {
        self.held.peer.place
    }

    /// Asks for a copy, and gives what waits for it.
    pub(crate) fn fetch(&self) -> impl FnOnce() -> Vec<Changes> {
        let answer = self.held.peer.ask(|call| ToMember::Fetch { call, rows: self.selection.clone() });
        move || wire::from_bytes(&answer())
    }
}

impl std::fmt::Debug for HeldRows {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} rows in process {}", self.count, self.place())
    }
}

/// What a dataflow's state has gained and lost. It stays where it was frozen until it is read.
pub enum FrozenState {
    Here(Records),
    Away(Held),
}

impl FrozenState {
    pub fn try_for_each<E>(&self, mut visit: impl FnMut(&[u8], Weight) -> Result<(), E>) -> Result<(), E> {
        let Held { peer, ticket } = match self {
            Self::Here(records) => return records.try_for_each(visit),
            Self::Away(held) => held,
        };
        let reading = Held::new(peer, peer.tickets(1));
        peer.send(&ToMember::Read { state: *ticket, reading: reading.ticket });
        loop {
            let portion = peer.ask(|call| ToMember::Next { call, reading: reading.ticket })();
            if portion.is_empty() {
                return Ok(());
            }
            Portion(Blob(portion)).records().try_for_each(|(record, weight)| visit(record, weight))?;
        }
    }
}
