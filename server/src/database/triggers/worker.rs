//! The thread that fires one trigger.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, select_biased, unbounded};
use millrace_incremental::plan::RelationId;
use millrace_incremental::source::{Reason, Rejected};
use millrace_incremental::{Changes, Epoch};
use millrace_planner::catalog::Relation;
use millrace_scalar::{Env, SqlError, SqlResult, SqlState, Zone};
use parking_lot::Mutex;

use super::backlog::Backlog;
use super::calls::is_own_fault;
use super::program::{Outcome, Program};
use super::state::Firing;
use super::trigger_of;
use crate::database::catalog::describe;
use crate::database::coordinator::{Reply, STACK_BYTES};
use crate::database::record::REJECTED_LIMIT;
use crate::database::staged::format_row;
use crate::database::{Context, Database, Interrupt, Isolation, Snapshot, Transaction};

/// The rows of a batch are between these. Each is twice what the last one got through.
const BATCH_ROWS: [usize; 2] = [64, 1 << 16];
/// The pause after an epoch that brought nothing, so that a busy server does not wake the thread for each.
const GATHER: Duration = Duration::from_millis(2);
/// After a failure the wait doubles from the first of these to the second.
const RETRY: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(30)];

/// A statement that waits until the rows up to an epoch have been fired for.
type Flush = (Epoch, Reply<()>);

pub struct Worker {
    flushes: Sender<Flush>,
    interrupt: Interrupt,
    error: Arc<Mutex<Option<SqlError>>>,
    thread: JoinHandle<()>,
}

impl Worker {
    /// It does nothing until `release` has lost its sender, or somebody waits for it.
    pub fn start(database: Database, id: RelationId, release: Option<Receiver<()>>) -> SqlResult<Self> {
        let ((flushes, inbox), interrupt, error) = (unbounded(), Interrupt::default(), Arc::<Mutex<_>>::default());
        let task = Task { database, id, interrupt: interrupt.clone(), waiting: Vec::new(), progress: None };
        let reported = error.clone();
        let builder = thread::Builder::new().name("trigger".to_owned()).stack_size(STACK_BYTES);
        let thread = builder.spawn(move || task.run(&inbox, release, &reported));
        let failed =
            |error| SqlError::new(SqlState::OutOfMemory, format!("could not start a trigger's thread: {error}"));
        Ok(Self { flushes, interrupt, error, thread: thread.map_err(failed)? })
    }

    pub fn error(&self) -> Option<SqlError> {
        self.error.lock().clone()
    }

    /// A trigger that has failed tries again at once.
    pub fn flush(&self, epoch: Epoch, reply: Reply<()>) {
        // If the thread has ended, dropping the reply says so.
        let _ = self.flushes.send((epoch, reply));
    }

    pub fn stop(self) {
        self.interrupt.cancel();
        drop(self.flushes);
        self.thread.join().expect("the thread catches its panics");
    }
}

struct Task {
    database: Database,
    id: RelationId,
    interrupt: Interrupt,
    waiting: Vec<Flush>,
    /// Dropped after a failure, so that the next attempt starts from what the log holds.
    progress: Option<Progress>,
}

struct Progress {
    backlog: Backlog,
    program: Option<Program>,
    batch_rows: usize,
    /// How many of the next rows waves have failed on.
    rows_in_turn: usize,
}

impl Task {
    fn run(mut self, inbox: &Receiver<Flush>, release: Option<Receiver<()>>, reported: &Mutex<Option<SqlError>>) {
        if let Some(release) = release {
            self.waiting.extend(select_biased! { recv(inbox) -> flush => flush.ok(), recv(release) -> _ => None });
        }
        let (epochs, mut retry) = (self.database.published.watch(), RETRY[0]);
        let mut has_fired = true;
        loop {
            self.waiting.extend(inbox.try_iter());
            let snapshot = self.database.snapshot();
            let Some(relation) = snapshot.catalog.get(self.id).cloned() else { return };
            let outcome = catch_unwind(AssertUnwindSafe(|| self.fire(&relation, snapshot)));
            let outcome = outcome.unwrap_or_else(|_| Err(SqlError::internal("its thread has met a bug")));
            if self.interrupt.check().is_err() {
                return;
            }
            let earlier = std::mem::replace(&mut *reported.lock(), outcome.clone().err());
            let pause = match &outcome {
                Ok(true) => {
                    (has_fired, retry) = (true, RETRY[0]);
                    continue;
                }
                Ok(false) if std::mem::take(&mut has_fired) => Duration::ZERO,
                Ok(false) => GATHER,
                Err(error) => {
                    if earlier.as_ref() != Some(error) {
                        tracing::warn!(trigger = %relation.name, %error, "a trigger has failed; it will try again");
                    }
                    self.fail(&relation, error.clone());
                    let longer = (retry * 2).min(RETRY[1]);
                    std::mem::replace(&mut retry, longer)
                }
            };
            let flush = inbox.recv_timeout(pause).ok().or_else(|| {
                outcome
                    .ok()
                    .and_then(|_| select_biased! { recv(inbox) -> flush => flush.ok(), recv(epochs) -> _ => None })
            });
            self.waiting.extend(flush);
        }
    }

    fn fail(&mut self, relation: &Relation, mut error: SqlError) {
        self.progress = None;
        (error.message, error.position) = (format!("{} has failed: {error}", describe(relation)), None);
        self.waiting.drain(..).for_each(|(_, reply)| drop(reply.send(Err(error.clone()))));
    }

    /// Commits the calls for the next rows, and says whether there were any.
    fn fire(&mut self, relation: &Arc<Relation>, snapshot: Arc<Snapshot>) -> SqlResult<bool> {
        self.interrupt.check()?;
        let (database, progress) = (&self.database, &mut self.progress);
        let progress = match progress {
            Some(progress) => progress,
            None => {
                let backlog = Backlog::open(relation.clone(), &snapshot, database)?;
                progress.insert(Progress { backlog, program: None, batch_rows: BATCH_ROWS[0], rows_in_turn: 0 })
            }
        };
        let rows = progress.backlog.peek(progress.batch_rows, &snapshot, database)?;
        let done = progress.backlog.next_epoch().map_or(snapshot.epoch, |next| next - 1);
        self.waiting.extract_if(.., |(epoch, _)| *epoch <= done).for_each(|(_, reply)| drop(reply.send(Ok(()))));
        let Some(rows) = rows else { return Ok(false) };
        drop(snapshot);

        let env = Env::new(Zone::parse(&trigger_of(relation).plan.time_zone)?, database.now());
        let context = Context::new(env, self.interrupt.clone());
        let attempt = |transaction: &mut Transaction| progress.stage(relation, &rows, transaction, &context);
        let count = database.autocommit(Isolation::Serializable, &context, attempt)?;
        progress.backlog.consume(count);
        progress.rows_in_turn = progress.rows_in_turn.saturating_sub(count);
        progress.batch_rows = (2 * count).clamp(BATCH_ROWS[0], BATCH_ROWS[1]);
        Ok(true)
    }
}

impl Progress {
    /// Gives how many of the rows the transaction fires for.
    fn stage(
        &mut self,
        relation: &Arc<Relation>,
        rows: &Changes,
        transaction: &mut Transaction,
        context: &Context,
    ) -> SqlResult<usize> {
        let snapshot = transaction.snapshot();
        let program = match self.program.take() {
            Some(program) if program.catalog_version == snapshot.catalog.version() => program,
            _ => Program::new(relation, &snapshot, &context.env)?,
        };
        let program = self.program.insert(program);
        let (in_waves, nothing) = (program.can_run_in_waves() && self.rows_in_turn == 0, transaction.save_writes());
        let Outcome { count, aborts } = match program.run(rows, in_waves, transaction, context) {
            Err(error) if in_waves && is_own_fault(&error) => {
                transaction.restore_writes(&nothing);
                self.rows_in_turn = rows.len();
                program.run(rows, false, transaction, context)?
            }
            outcome => outcome?,
        };
        let rows_aborted = aborts.0.len();
        let (mut positions, mut rejected) = ((0..).zip(self.backlog.positions()), Vec::new());
        for (call, error) in aborts.0.into_iter().skip(rows_aborted.saturating_sub(REJECTED_LIMIT)) {
            let (_, at) = positions.find(|(row, _)| *row == call).expect("a call is for a row of the batch");
            let cause = error.detail.as_ref().map(|detail| format!(" {detail}")).unwrap_or_default();
            rejected.push(Rejected {
                position: format!("epoch {}, row {}", at.epoch, at.row + 1),
                reason: Reason::Aborted,
                detail: format!("trigger {}: {error} ({}).{cause}", relation.name, error.state.code()),
                raw: format_row(relation, rows.columns(), call as usize, &context.env),
            });
        }
        let (cursor, rows_fired, rows_aborted) = (self.backlog.cursor_after(count), count as u64, rows_aborted as u64);
        transaction.firing = Some(Firing { trigger: relation.id, cursor, rows_fired, rows_aborted, rejected });
        Ok(count)
    }
}
