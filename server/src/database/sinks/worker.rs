//! The thread that moves one sink's backlog to its target.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, at, never, select_biased, unbounded};
use millrace_connectors::{Position, Sink, SinkWriter, machine_clock};
use millrace_incremental::Epoch;
use millrace_planner::catalog::{self, Kind, Relation};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use millrace_storage::{History, HistoryReader, RowSet};
use parking_lot::Mutex;

use super::{Progress, records};
use crate::database::catalog::{concurrently_dropped, describe};
use crate::database::{Database, Snapshot};

/// New epochs are looked for at most this often, so that a busy server does not wake the thread for each.
const GATHER: Duration = Duration::from_millis(20);
/// After a failure the wait doubles from the first of these to the second.
const RETRY: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(10)];

pub type Reply = Sender<SqlResult<()>>;

pub enum Command {
    /// Commits all that is published.
    Flush(Reply),
    /// Notices a pause or its end, and tries again at once after a failure.
    Review(Reply),
    Stop,
}

pub struct Worker {
    relation: Arc<Relation>,
    commands: Sender<Command>,
    progress: Arc<Mutex<Progress>>,
    thread: JoinHandle<()>,
}

impl Worker {
    pub fn start(database: Database, relation: Arc<Relation>) -> SqlResult<Self> {
        let (commands, inbox) = unbounded();
        let progress = Arc::<Mutex<Progress>>::default();
        let mut task = Task {
            database,
            relation: relation.clone(),
            inbox,
            progress: progress.clone(),
            target: None,
            flushes: Vec::new(),
        };
        // A folder is taken before the next statement can ask for it. The thread meets any failure again.
        if let Ok(Sink::File(_)) = Sink::new(&task.sink().options) {
            task.target = task.open(&task.database.snapshot()).ok();
        }
        let thread = thread::Builder::new().name("sink".to_owned()).spawn(move || task.run());
        let failed = |error| SqlError::new(SqlState::OutOfMemory, format!("could not start a sink's thread: {error}"));
        Ok(Self { relation, commands, progress, thread: thread.map_err(failed)? })
    }

    pub fn serves(&self, sink: &Arc<Relation>) -> bool {
        Arc::ptr_eq(&self.relation, sink)
    }

    pub fn progress(&self) -> Progress {
        self.progress.lock().clone()
    }

    pub fn send(&self, command: Command) {
        self.commands.send(command).expect("the thread runs until it is stopped");
    }

    pub fn stop(self) {
        self.send(Command::Stop);
        self.thread.join().expect("the thread catches its panics");
    }
}

struct Task {
    database: Database,
    relation: Arc<Relation>,
    inbox: Receiver<Command>,
    progress: Arc<Mutex<Progress>>,
    target: Option<Target>,
    flushes: Vec<Reply>,
}

struct Target {
    writer: Box<dyn SinkWriter>,
    /// The last epoch that the writer or the target has.
    written: Epoch,
    /// The changes of that epoch and the time to commit by, unless it is committed.
    uncommitted: Option<(RowSet, Option<Instant>)>,
    uncommitted_records: u64,
    /// The backlog as it was when last read to its end.
    drained: Option<Arc<History>>,
}

impl Task {
    fn run(mut self) {
        let epochs = self.database.published.watch();
        let mut retry = RETRY[0];
        let mut review: Option<Reply> = None;
        loop {
            let outcome = self.guarded(Self::advance);
            review.take().into_iter().for_each(|reply| drop(reply.send(Ok(()))));
            let (pause, news, deadline) = match outcome {
                Ok(()) => {
                    retry = RETRY[0];
                    let deadline = self.target.as_ref().and_then(|target| target.uncommitted.as_ref()?.1);
                    (GATHER, epochs.clone(), deadline)
                }
                Err(error) => {
                    if error.state != SqlState::ConnectionFailure {
                        self.flushes.drain(..).for_each(|reply| drop(reply.send(Err(error.clone()))));
                    }
                    let pause = retry;
                    retry = (pause * 2).min(RETRY[1]);
                    (pause, never(), Some(Instant::now()))
                }
            };
            let command = self.inbox.recv_timeout(pause).ok().or_else(|| {
                select_biased! {
                    recv(self.inbox) -> command => Some(command.unwrap_or(Command::Stop)),
                    recv(news) -> _ => None,
                    recv(deadline.map_or_else(never, at)) -> _ => None,
                }
            });
            match command {
                Some(Command::Flush(reply)) => {
                    self.flushes.push(reply);
                    retry = RETRY[0];
                }
                Some(Command::Review(reply)) => review = Some(reply),
                Some(Command::Stop) => return drop(self.guarded(Self::commit)),
                None => {}
            }
        }
    }

    /// After a failure the writer is dropped, and the next asks the target where to go on.
    fn guarded(&mut self, step: fn(&mut Self) -> SqlResult<()>) -> SqlResult<()> {
        let outcome = catch_unwind(AssertUnwindSafe(|| step(self)));
        let outcome = outcome.unwrap_or_else(|_| Err(SqlError::internal("the sink's writer has failed")));
        let error = outcome.as_ref().err().cloned();
        let earlier = std::mem::replace(&mut self.progress.lock().error, error.clone());
        let Some(mut error) = error else { return Ok(()) };
        if earlier.as_ref() != Some(&error) {
            self.progress.lock().last_error = Some(error.clone());
            tracing::warn!(sink = %self.relation.name, %error, "a sink has failed; it will try again");
        }
        self.target = None;
        error.message = format!("{} has failed: {error}", describe(&self.relation));
        Err(error)
    }

    fn sink(&self) -> &catalog::Sink {
        let Kind::Sink(sink) = &self.relation.kind else { unreachable!("only a sink has a worker") };
        sink
    }

    /// Writes what is published, and commits if that is due. A command interrupts it between epochs.
    fn advance(&mut self) -> SqlResult<()> {
        let snapshot = self.database.snapshot();
        let Some(backlog) = snapshot.histories.get(&self.relation.id) else { return Ok(()) };
        self.note_lag(backlog);
        if snapshot.paused.contains(&self.relation.id) {
            self.flushes.drain(..).for_each(|reply| drop(reply.send(snapshot.check_unpaused(self.relation.id))));
            return self.commit();
        }
        let target = match self.target.take() {
            Some(target) => target,
            None => self.open(&snapshot)?,
        };
        let is_drained = target.drained.as_ref().is_some_and(|drained| Arc::ptr_eq(drained, backlog));
        let written = self.target.insert(target).written;
        if !is_drained {
            for read in self.read_after(&snapshot, written)? {
                let (epoch, changes) = read?;
                self.write(epoch, changes)?;
                if !self.inbox.is_empty() {
                    return Ok(());
                }
            }
        }
        let target = self.target.as_mut().expect("it was just opened");
        target.drained = Some(backlog.clone());
        let deadline = target.uncommitted.as_ref().and_then(|(_, deadline)| *deadline);
        if !self.flushes.is_empty() || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            self.commit()?;
        }
        self.note_lag(backlog);
        self.flushes.drain(..).for_each(|reply| drop(reply.send(Ok(()))));
        Ok(())
    }

    fn note_lag(&self, backlog: &History) {
        let mut progress = self.progress.lock();
        let is_behind = backlog.last_epoch() > progress.committed;
        progress.behind_since = is_behind.then(|| progress.behind_since.unwrap_or_else(machine_clock));
    }

    fn read_after(&self, snapshot: &Snapshot, epoch: Epoch) -> SqlResult<HistoryReader> {
        let backlog = snapshot.histories.get(&self.relation.id).ok_or_else(concurrently_dropped)?;
        if epoch < backlog.forgotten() {
            let message = format!("its target ends at epoch {epoch}, and the changes after that are no longer kept");
            return Err(cannot_go_on(message));
        }
        Ok(backlog.read(epoch, &RowSet::new(self.sink().plan.result().types.clone()), self.database.disk.clone()))
    }

    fn open(&self, snapshot: &Snapshot) -> SqlResult<Target> {
        let layout = records::layout(self.sink(), &self.relation.columns);
        let writer = Sink::new(&self.sink().options)?.open(&layout, &self.database.files)?;
        let mut writer = writer.expect("a sink with a backlog has a writer");
        let forgotten = snapshot.histories.get(&self.relation.id).ok_or_else(concurrently_dropped)?.forgotten();
        if let Some(position) = writer.position().filter(|position| position.epoch > forgotten) {
            let own = self.read_after(snapshot, position.epoch - 1)?.next().transpose()?;
            if own.is_none_or(|(epoch, changes)| position_of(epoch, &changes) != position) {
                let message = format!("its target has moved past the savepoint, to epoch {}", position.epoch);
                let detail = "The target holds changes that this database has not made.";
                return Err(cannot_go_on(message).detail(detail));
            }
        }
        let whole = writer.repeats_after().map(|whole| whole.max(forgotten));
        let written = whole.or(writer.position().map(|position| position.epoch)).unwrap_or(forgotten);
        if writer.position().is_none() {
            writer.commit(Position { epoch: written, checksum: 0 })?;
        }
        self.note_committed(written);
        Ok(Target { writer, written, uncommitted: None, uncommitted_records: 0, drained: None })
    }

    fn write(&mut self, epoch: Epoch, changes: RowSet) -> SqlResult<()> {
        let with_images = self.target.as_ref().is_some_and(|target| target.writer.takes_images());
        let batches = records::frame(self.sink(), &self.relation.columns, epoch, &changes, with_images)?;
        let target = self.target.as_mut().expect("writing follows opening");
        target.writer.begin(&|| position_of(epoch, &changes))?;
        for batch in batches {
            let batch = batch?;
            target.writer.write(epoch, &batch)?;
            target.uncommitted_records += batch.len() as u64;
        }
        let deadline = match target.uncommitted.take() {
            Some((_, deadline)) => deadline,
            None => Instant::now().checked_add(target.writer.patience()),
        };
        (target.written, target.uncommitted) = (epoch, Some((changes, deadline)));
        if target.writer.is_full() { self.commit() } else { Ok(()) }
    }

    fn commit(&mut self) -> SqlResult<()> {
        let Some(target) = &mut self.target else { return Ok(()) };
        let Some((changes, _)) = target.uncommitted.take() else { return Ok(()) };
        let epoch = target.written;
        target.writer.commit(position_of(epoch, &changes))?;
        self.progress.lock().records += std::mem::take(&mut target.uncommitted_records);
        self.note_committed(epoch);
        Ok(())
    }

    fn note_committed(&self, epoch: Epoch) {
        self.progress.lock().committed = Some(epoch).filter(|epoch| *epoch > 0);
        let id = self.relation.id;
        self.database.tell(move |coordinator| coordinator.trim_backlog(id, epoch));
    }
}

fn position_of(epoch: Epoch, changes: &RowSet) -> Position {
    Position { epoch, checksum: crc32fast::hash(&changes.pack()) }
}

fn cannot_go_on(message: String) -> SqlError {
    SqlError::new(SqlState::ObjectNotInPrerequisiteState, message)
        .hint("Drop the sink, and create it again with an empty target.")
}
