//! What a statement brings from its session: a time zone, a way to be stopped, a place for notices.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use millrace_incremental::plan::RelationId;
use millrace_planner::access::RoleId;
use millrace_scalar::{Env, SqlError, SqlResult, SqlState};
use parking_lot::Mutex;

use super::catalog::Catalog;
use super::{Snapshot, Viewer, shutting_down};

/// How long a waiting statement may take to notice that it should stop.
pub(super) const PATIENCE: Duration = Duration::from_millis(100);

type Probe = Arc<dyn Fn() -> SqlResult<()> + Send + Sync>;

/// Stops a running statement, from any thread.
#[derive(Clone, Default)]
pub struct Interrupt {
    state: Arc<Mutex<InterruptState>>,
    probe: Option<Probe>,
}

#[derive(Default)]
struct InterruptState {
    raised: Option<SqlError>,
    deadline: Option<Instant>,
}

impl Interrupt {
    /// Also stops the statement when `probe` fails.
    pub fn watching(probe: Probe) -> Self {
        Self { state: Arc::default(), probe: Some(probe) }
    }

    pub fn cancel(&self) {
        self.state.lock().raised =
            Some(SqlError::new(SqlState::QueryCanceled, "canceling statement due to user request"));
    }

    pub fn clear(&self) {
        *self.state.lock() = InterruptState::default();
    }

    pub fn set_deadline(&self, deadline: Option<Instant>) {
        self.state.lock().deadline = deadline;
    }

    pub fn check(&self) -> SqlResult<()> {
        match &*self.state.lock() {
            InterruptState { raised: Some(error), .. } => return Err(error.clone()),
            InterruptState { deadline: Some(deadline), .. } if Instant::now() >= *deadline => {
                return Err(SqlError::new(SqlState::QueryCanceled, "canceling statement due to statement timeout"));
            }
            _ => {}
        }
        self.probe.as_ref().map_or(Ok(()), |probe| probe())
    }

    /// Waits for a message from the coordinator. Gives `None` if there is none by `until`.
    pub(super) fn wait<T>(&self, messages: &Receiver<T>, until: Option<Instant>) -> SqlResult<Option<T>> {
        loop {
            self.check()?;
            let pause = Instant::now() + PATIENCE;
            match messages.recv_deadline(until.map_or(pause, |until| until.min(pause))) {
                Ok(message) => return Ok(Some(message)),
                Err(RecvTimeoutError::Disconnected) => return Err(shutting_down()),
                Err(RecvTimeoutError::Timeout) if until.is_some_and(|until| until <= pause) => return Ok(None),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Notice,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub severity: Severity,
    pub report: SqlError,
}

impl Notice {
    pub fn info(message: impl Into<String>) -> Self {
        Self { severity: Severity::Notice, report: SqlError::new(SqlState::SuccessfulCompletion, message) }
    }

    pub fn warning(report: SqlError) -> Self {
        Self { severity: Severity::Warning, report }
    }
}

/// Clones share their notices.
#[derive(Clone)]
pub struct Context {
    pub env: Env,
    pub interrupt: Interrupt,
    /// The same catalog as that of `env`, for the relations that describe it.
    pub(super) viewer: Option<Arc<Viewer>>,
    notices: Arc<Mutex<Vec<Notice>>>,
    /// The catalog that a session has planned its statement against.
    planned_with: Arc<Mutex<Option<Catalog>>>,
}

impl Context {
    pub fn new(env: Env, interrupt: Interrupt) -> Self {
        Self { env, interrupt, viewer: None, notices: Arc::default(), planned_with: Arc::default() }
    }

    /// For a session's statement, which may read the catalog.
    pub fn viewing(env: Env, interrupt: Interrupt, viewer: Arc<Viewer>) -> Self {
        let env = Env { catalog: Some(viewer.clone()), ..env };
        Self { viewer: Some(viewer), ..Self::new(env, interrupt) }
    }

    /// Without a session, it is the server itself that reads.
    pub(super) fn role(&self) -> RoleId {
        self.viewer.as_ref().map_or(RoleId::ADMIN, |viewer| viewer.role)
    }

    pub fn note_planned_with(&self, snapshot: &Snapshot) {
        *self.planned_with.lock() = Some(snapshot.catalog.clone());
    }

    /// A plan has the queries of plain views in it, and leaves no trace of the keys and frontiers that it relies on.
    pub(super) fn check_plan_holds(&self, dependencies: &[RelationId], newest: &Catalog) -> SqlResult<()> {
        self.planned_with.lock().as_ref().map_or(Ok(()), |planned| planned.check_not_redefined(dependencies, newest))
    }

    pub fn notify(&self, notice: Notice) {
        self.notices.lock().push(notice);
    }

    pub fn take_notices(&self) -> Vec<Notice> {
        std::mem::take(&mut self.notices.lock())
    }
}
