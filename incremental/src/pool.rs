//! Tasks, such as decoding, that the workers run whenever their dataflows leave them idle.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use crossbeam_channel::{Receiver, Sender, unbounded};

use crate::engine::{Held, Peer};

type Task = Box<dyn FnOnce() + Send>;
type Queue<T> = (Sender<T>, Receiver<T>);

/// A task that makes rows, and that any process of a cluster can do. Whichever has time first takes it.
pub trait Errand: Send {
    /// Does it in this process.
    fn run(self: Box<Self>);

    /// Says it to the [`ErrandRunner`](crate::ErrandRunner) of another.
    fn describe(&self) -> Vec<u8>;

    /// Takes that one's answer. It must not block.
    fn finish(self: Box<Self>, answer: &[u8], rows: Held);
}

#[derive(Clone)]
pub struct Pool {
    sender: Sender<Task>,
    receiver: Receiver<Task>,
    errands: Queue<Box<dyn Errand>>,
    threads: Arc<[OnceLock<Thread>]>,
    peers: Arc<[Arc<Peer>]>,
    turn: Arc<AtomicUsize>,
}

impl Pool {
    pub(crate) fn new(workers: usize) -> Self {
        let (sender, receiver) = unbounded();
        let threads = (0..workers).map(|_| OnceLock::new()).collect();
        Self { sender, receiver, errands: unbounded(), threads, peers: Arc::new([]), turn: Arc::default() }
    }

    pub(crate) fn sharing_with(&self, peers: Arc<[Arc<Peer>]>) -> Self {
        Self { peers, ..self.clone() }
    }

    /// In all the processes that it shares errands with.
    pub fn workers(&self) -> usize {
        self.threads.len() * self.processes()
    }

    pub fn processes(&self) -> usize {
        self.peers.len() + 1
    }

    /// As [`Self::spawn`], but another process may take it.
    pub fn share(&self, errand: Box<dyn Errand>) {
        if self.peers.is_empty() {
            return self.spawn(|| errand.run());
        }
        self.errands.0.send(errand).expect("the pool holds a receiver");
        self.wake_workers();
        // No peer is always asked first, which at a low rate would give it all the rows.
        let first = self.turn.fetch_add(1, Ordering::Relaxed) % self.peers.len();
        self.peers[first..].iter().chain(&self.peers[..first]).for_each(|peer| peer.offer_errands());
    }

    pub(crate) fn errands(&self) -> &Receiver<Box<dyn Errand>> {
        &self.errands.1
    }

    /// Tasks start in order. One must be short and must not block: an epoch may be waiting for its worker.
    pub fn spawn(&self, task: impl FnOnce() + Send + 'static) {
        self.sender.send(Box::new(task)).expect("the pool holds a receiver");
        self.wake_workers();
    }

    pub(crate) fn register(&self, worker: usize) {
        self.threads[worker].get_or_init(std::thread::current);
    }

    pub(crate) fn wake_workers(&self) {
        self.threads.iter().filter_map(OnceLock::get).for_each(Thread::unpark);
    }

    /// Runs the oldest task, if there is one.
    pub(crate) fn run_one(&self) -> bool {
        let errand = || self.errands.1.try_recv().map(|errand| Box::new(|| errand.run()) as Task);
        let Ok(task) = self.receiver.try_recv().or_else(|_| errand()) else { return false };
        // Whoever waits for a task that panicked sees its channel close, and the worker lives on.
        drop(catch_unwind(AssertUnwindSafe(task)));
        true
    }

    /// Drops the waiting tasks, so that nothing waits for workers that have stopped.
    pub(crate) fn clear(&self) {
        self.receiver.try_iter().for_each(drop);
    }
}
