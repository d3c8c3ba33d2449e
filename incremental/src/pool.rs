//! Tasks, such as decoding, that the workers run whenever their dataflows leave them idle.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use crossbeam_channel::{Receiver, Sender, unbounded};

type Task = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
pub struct Pool {
    sender: Sender<Task>,
    receiver: Receiver<Task>,
    threads: Arc<[OnceLock<Thread>]>,
}

impl Pool {
    pub(crate) fn new(workers: usize) -> Self {
        let (sender, receiver) = unbounded();
        Self { sender, receiver, threads: (0..workers).map(|_| OnceLock::new()).collect() }
    }

    pub fn workers(&self) -> usize {
        self.threads.len()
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
        let Ok(task) = self.receiver.try_recv() else { return false };
        // Whoever waits for a task that panicked sees its channel close, and the worker lives on.
        drop(catch_unwind(AssertUnwindSafe(task)));
        true
    }

    /// Drops the waiting tasks, so that nothing waits for workers that have stopped.
    pub(crate) fn clear(&self) {
        self.receiver.try_iter().for_each(drop);
    }
}
