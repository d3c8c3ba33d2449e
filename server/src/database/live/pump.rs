//! The thread that starts live queries, takes their changes, and publishes frames.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, at, never, select};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use tokio::sync::watch;

use super::running::Running;
use super::{Frame, LiveQuery, Shown};
use crate::database::{Database, Interrupt, Snapshot};
use crate::session::{contain_panic, spawn};

const FRAME_INTERVAL: Duration = Duration::from_millis(250);

pub(super) enum Command {
    Add(u64, Arc<LiveQuery>),
    Remove(u64),
    Retry(u64),
    Started(u64, SqlResult<Box<Running>>),
    Stop,
}

struct Slot {
    query: Arc<LiveQuery>,
    state: State,
    shown: Option<Arc<Shown>>,
    /// Of the catalog in which it was last started or checked.
    catalog_version: u64,
    /// Whether something that it reads has been in error since it was started.
    was_blocked: bool,
}

enum State {
    Starting(Interrupt),
    Running(Box<Running>),
    Failed,
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let State::Starting(interrupt) = &self.state {
            interrupt.cancel();
        }
    }
}

struct Pump {
    database: Database,
    slots: BTreeMap<u64, Slot>,
    commands: Sender<Command>,
    frames: watch::Sender<Arc<Frame>>,
}

pub(super) fn start(
    database: Database,
    inbox: Receiver<Command>,
    commands: Sender<Command>,
    frames: watch::Sender<Arc<Frame>>,
) -> SqlResult<()> {
    let pump = Pump { database, slots: BTreeMap::new(), commands, frames };
    spawn("live-queries".to_owned(), move || pump.run(&inbox)).map_err(no_thread)
}

fn no_thread(error: std::io::Error) -> SqlError {
    SqlError::new(SqlState::OutOfMemory, format!("could not start a live query: {error}"))
}

impl Pump {
    /// Sleeps until something has happened, and from then until the next frame may be published.
    fn run(mut self, inbox: &Receiver<Command>) {
        let (news, no_news) = (self.database.published.watch(), never());
        let (mut earliest, mut is_stale) = (Instant::now(), true);
        loop {
            let (news, timer) = if is_stale { (&no_news, at(earliest)) } else { (&news, never()) };
            select! {
                recv(inbox) -> command => match command {
                    Ok(Command::Stop) | Err(_) => return,
                    Ok(command) => is_stale |= self.obey(command),
                },
                recv(news) -> _ => is_stale = true,
                recv(timer) -> _ => {
                    is_stale = false;
                    // A frame without news need not delay the next as long.
                    earliest = Instant::now() + if self.publish() { FRAME_INTERVAL } else { FRAME_INTERVAL / 4 };
                }
            }
        }
    }

    /// Whether the next frame may differ.
    fn obey(&mut self, command: Command) -> bool {
        match command {
            Command::Add(number, query) => {
                let mut slot =
                    Slot { query, state: State::Failed, shown: None, catalog_version: 0, was_blocked: false };
                slot.start(number, &self.database, &self.commands);
                self.slots.insert(number, slot);
            }
            Command::Remove(number) => drop(self.slots.remove(&number)),
            Command::Retry(number) => {
                let Some(slot) = self.slots.get_mut(&number).filter(|slot| matches!(slot.state, State::Failed)) else {
                    return false;
                };
                slot.start(number, &self.database, &self.commands);
            }
            Command::Started(number, outcome) => match (self.slots.get_mut(&number), outcome) {
                (Some(slot), Ok(running)) => slot.state = State::Running(running),
                (Some(slot), Err(error)) => {
                    let cause = slot.obstacle(&self.database.snapshot()).filter(|cause| cause.state == error.state);
                    let discreet = Shown::failure(error);
                    slot.fail(match cause {
                        Some(cause) => Shown { discreet: discreet.discreet, ..Shown::failure(cause) },
                        None => discreet,
                    });
                }
                (None, _) => return false,
            },
            Command::Stop => return false,
        }
        true
    }

    /// Whether there was anything new.
    fn publish(&mut self) -> bool {
        // In this order, so that a viewer whose grant ends in this epoch or before it knows to check.
        let (epoch, snapshot) = (self.database.published.delivered(), self.database.snapshot());
        let catalog_version = snapshot.catalog.version();
        for (&number, slot) in &mut self.slots {
            if let State::Running(running) = &mut slot.state {
                match contain_panic(|| running.advance(epoch, &snapshot)) {
                    Ok(Some(shown)) => slot.shown = Some(Arc::new(shown)),
                    Ok(None) => {}
                    Err(error) => slot.fail(Shown::failure(error)),
                }
            }
            if slot.is_outdated(&snapshot) {
                slot.start(number, &self.database, &self.commands);
            }
        }
        let results = self.slots.iter().filter_map(|(&number, slot)| Some((number, slot.shown.clone()?))).collect();
        let frame = Frame { epoch, catalog_version, results };
        self.frames.send_if_modified(|last| {
            let is_kept = |(number, shown)| last.results.get(number).is_some_and(|last| Arc::ptr_eq(last, shown));
            let is_same = last.catalog_version == catalog_version
                && last.results.len() == frame.results.len()
                && frame.results.iter().all(is_kept);
            *last = Arc::new(frame);
            !is_same
        })
    }
}

impl Slot {
    /// Plans the query and catches it up on a thread of its own. Its rows until now would be of another epoch.
    fn start(&mut self, number: u64, database: &Database, commands: &Sender<Command>) {
        let interrupt = Interrupt::default();
        let snapshot = database.snapshot();
        (self.catalog_version, self.was_blocked) = (snapshot.catalog.version(), self.obstacle(&snapshot).is_some());
        self.state = State::Starting(interrupt.clone());
        self.shown.take_if(|shown| shown.error.is_none());
        let (query, database, commands) = (self.query.clone(), database.clone(), commands.clone());
        let work = move || {
            let outcome = contain_panic(|| Running::start(&database, query, interrupt)).map(Box::new);
            let _ = commands.send(Command::Started(number, outcome));
        };
        if let Err(error) = spawn("live-query-start".to_owned(), work) {
            self.fail(Shown::failure(no_thread(error)));
        }
    }

    fn fail(&mut self, shown: Shown) {
        self.state = State::Failed;
        if self.shown.as_ref().is_none_or(|before| before.whole != shown.whole) {
            self.shown = Some(Arc::new(shown));
        }
    }

    /// The failure of a source or a view that it reads, as its reader may know it.
    fn obstacle(&self, snapshot: &Snapshot) -> Option<SqlError> {
        snapshot.check_readable(&self.query.body.reads, self.query.reader).err()
    }

    /// Whether it needs a new start: what made it fail may have been mended, or its meaning may have changed.
    fn is_outdated(&mut self, snapshot: &Snapshot) -> bool {
        if matches!(self.state, State::Failed) {
            let is_blocked = self.obstacle(snapshot).is_some();
            if std::mem::replace(&mut self.was_blocked, is_blocked) && !is_blocked {
                return true;
            }
        }
        let version = snapshot.catalog.version();
        match &self.state {
            _ if self.catalog_version >= version => false,
            State::Starting(_) => false,
            State::Failed => true,
            State::Running(running) if running.is_outdated(snapshot) => true,
            State::Running(_) => {
                self.catalog_version = version;
                false
            }
        }
    }
}
