//! Threads for reads that may block. Each waits a little for another read, since a new thread also needs new memory.

use std::sync::LazyLock;
use std::time::Duration;
use std::{io, thread};

use crossbeam_channel::{Receiver, Sender, bounded};

const LINGER: Duration = Duration::from_millis(500);

type Task = Box<dyn FnOnce() + Send>;

/// It has no room, so a task goes only to a thread that is waiting, and never queues behind a slow one.
static IDLE: LazyLock<(Sender<Task>, Receiver<Task>)> = LazyLock::new(|| bounded(0));

pub(super) fn spawn(task: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let Err(unsent) = IDLE.0.try_send(Box::new(task)) else { return Ok(()) };
    let work = move || {
        unsent.into_inner()();
        while let Ok(task) = IDLE.1.recv_timeout(LINGER) {
            task();
        }
    };
    thread::Builder::new().name("file-read".to_owned()).spawn(work).map(drop)
}
