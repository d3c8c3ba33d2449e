//! The thread that waits for the disk, and then shows each epoch to readers, subscribers and writers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;

use arc_swap::ArcSwap;
use crossbeam_channel::{Receiver, Sender, bounded};
use millrace_incremental::Epoch;
use millrace_scalar::SqlResult;
use millrace_storage::LogPosition;
use parking_lot::Mutex;

use super::spawn_vital;
use crate::database::Snapshot;

/// How far the coordinator may run ahead of a stalled disk. An epoch is two messages.
const QUEUE_MESSAGES: usize = 1024;

pub type Action = Box<dyn FnOnce() + Send>;

/// What sessions can see.
pub struct Published {
    snapshot: ArcSwap<Snapshot>,
    delivered: AtomicU64,
    watchers: Mutex<Vec<Sender<()>>>,
}

impl Published {
    /// Holds a message whenever a snapshot has been published since the last one was taken.
    pub fn watch(&self) -> Receiver<()> {
        let (watcher, news) = bounded(1);
        self.watchers.lock().push(watcher);
        news
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    /// The newest epoch whose changes are all in the subscribers' queues.
    pub fn delivered(&self) -> Epoch {
        self.delivered.load(Ordering::Acquire)
    }
}

enum Message {
    Sync(LogPosition),
    Publish(Arc<Snapshot>, Vec<Action>),
    Stop,
}

pub struct Publisher {
    messages: Sender<Message>,
    published: Arc<Published>,
    thread: JoinHandle<()>,
}

impl Publisher {
    pub fn start(snapshot: Snapshot) -> SqlResult<Self> {
        let delivered = AtomicU64::new(snapshot.epoch);
        let published =
            Arc::new(Published { snapshot: ArcSwap::from_pointee(snapshot), delivered, watchers: Mutex::default() });
        let (messages, inbox) = bounded(QUEUE_MESSAGES);
        let shared = published.clone();
        Ok(Self { messages, published, thread: spawn_vital("publisher", move || run(&inbox, &shared))? })
    }

    pub fn published(&self) -> Arc<Published> {
        self.published.clone()
    }

    /// Holds back all that is published from now on until the log is durable up to `position`.
    pub fn sync(&self, position: LogPosition) {
        self.send(Message::Sync(position));
    }

    pub fn publish(&self, snapshot: Snapshot, actions: Vec<Action>) {
        self.send(Message::Publish(Arc::new(snapshot), actions));
    }

    /// Returns when all that was sent is done.
    pub fn stop(self) {
        self.send(Message::Stop);
        self.thread.join().expect("the publisher ends the process if it panics");
    }

    fn send(&self, message: Message) {
        self.messages.send(message).expect("the publisher runs until it is stopped");
    }
}

/// Group commit happens by itself: one fsync covers every record written before it began.
fn run(inbox: &Receiver<Message>, published: &Published) {
    for message in inbox {
        match message {
            Message::Sync(position) => {
                if let Err(error) = position.sync() {
                    tracing::error!(%error, "the log may have lost writes that were not acknowledged; stopping");
                    std::process::exit(1);
                }
            }
            Message::Publish(snapshot, actions) => {
                let epoch = snapshot.epoch;
                // Freeing the old version can wait until the writers have their answers.
                let _previous = published.snapshot.swap(snapshot);
                actions.into_iter().for_each(|action| action());
                published.delivered.store(epoch, Ordering::Release);
                published
                    .watchers
                    .lock()
                    .retain(|watcher| !watcher.try_send(()).is_err_and(|error| error.is_disconnected()));
            }
            Message::Stop => return,
        }
    }
}
