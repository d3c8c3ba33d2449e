//! One client's state between statements, whichever way its statements arrive.

mod command;
mod copy;
mod dashboard;
mod execute;
mod infer;
mod introspection;
mod plan_cache;
mod portal;
mod role;
mod rows;
mod savepoint;
mod settings;
mod show;
mod transaction;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Instant;
use std::{io, thread};

use bytes::Bytes;
use hashbrown::HashMap;
use millrace_planner::access::RoleId;
use millrace_planner::statement::CopyFormat;
use millrace_scalar::{Env, SqlError, SqlResult};

use crate::database::{Context, Database, Interrupt, Notice, SessionLink, Snapshot};
use plan_cache::PlanCache;
pub(crate) use portal::{Portal, Prepared, Progress};
pub(crate) use rows::Rows;
pub(crate) use settings::{Settings, Values};
pub(crate) use transaction::Block;
use transaction::TransactionState;

/// Planning recurses as deeply as a statement nests, up to the parser's limit.
const STACK_BYTES: usize = 64 << 20;

/// Starts a thread on which a session may run.
pub(crate) fn spawn(name: String, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name).stack_size(STACK_BYTES).spawn(work).map(drop)
}

/// Turns a panic into an error for this session alone.
pub(crate) fn contain_panic<T>(work: impl FnOnce() -> SqlResult<T>) -> SqlResult<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(SqlError::internal(format!("internal error: {}", text.unwrap_or("unknown cause")))
            .hint("This is a bug in Millrace. The server's log has its place."))
    })
}

/// What a running statement needs of whoever sent it.
pub(crate) trait Client {
    fn notice(&mut self, notice: &Notice) -> SqlResult<()>;
    /// The rows so far must be shown now, as the next may be long in coming.
    fn flush(&mut self) -> SqlResult<()>;
    fn begin_copy_in(&mut self, format: CopyFormat, width: usize) -> SqlResult<()>;
    /// `None` at the end of the data.
    fn receive_copy(&mut self, interrupt: &Interrupt) -> SqlResult<Option<Bytes>>;
    fn begin_copy_out(&mut self, format: CopyFormat, width: usize) -> SqlResult<()>;
    fn send_copy(&mut self, data: &[u8]) -> SqlResult<()>;
    fn end_copy_out(&mut self) -> SqlResult<()>;
}

pub(crate) enum Outcome {
    /// The command tag.
    Done(String),
    Rows(Box<Rows>),
}

impl Outcome {
    fn done(tag: impl Into<String>) -> SqlResult<Self> {
        Ok(Self::Done(tag.into()))
    }
}

impl From<Rows> for Outcome {
    fn from(rows: Rows) -> Self {
        Self::Rows(Box::new(rows))
    }
}

/// Whether other statements share a statement's implicit transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Company {
    Alone,
    Others,
}

pub(crate) struct Identity {
    pub user: String,
    /// The role that logged in.
    pub role: RoleId,
    pub database: String,
    pub process_id: i32,
}

pub(crate) struct Session {
    database: Database,
    identity: Identity,
    interrupt: Interrupt,
    link: std::sync::Arc<SessionLink>,
    settings: Settings,
    transaction: TransactionState,
    statements: HashMap<String, Rc<Prepared>>,
    /// Cursors are portals too.
    portals: HashMap<String, Rc<Portal>>,
    /// Whether a query first waits until the views that it reads have caught up with their sources.
    pub waits_for_sources: bool,
}

impl Session {
    pub fn new(database: Database, identity: Identity, settings: Settings, interrupt: Interrupt) -> Self {
        Self {
            link: SessionLink::new(database.clone(), identity.database.clone(), identity.process_id, interrupt.clone()),
            database,
            identity,
            interrupt,
            settings,
            transaction: TransactionState::default(),
            statements: HashMap::new(),
            portals: HashMap::new(),
            waits_for_sources: false,
        }
    }

    pub fn settings(&self) -> &std::sync::Arc<Values> {
        self.settings.current()
    }

    /// Starts the clock of `statement_timeout`.
    pub fn start_timer(&self) {
        self.interrupt.set_deadline(self.settings().statement_timeout.map(|timeout| Instant::now() + timeout));
    }

    pub fn env(&mut self) -> Env {
        Env { catalog: Some(self.viewer()), ..self.bare_env() }
    }

    fn bare_env(&mut self) -> Env {
        Env::new(self.settings().zone, self.transaction.start_time(&self.database))
    }

    fn context(&mut self) -> Context {
        Context::viewing(self.bare_env(), self.interrupt.clone(), self.viewer())
    }

    fn with_planner<T>(&self, snapshot: &Snapshot, env: &Env, work: impl FnOnce(&millrace_planner::Context) -> T) -> T {
        let (settings, newest) = (self.settings(), self.database.snapshot());
        let access = &newest.catalog.access;
        let (role, user) = self.role_in(access).unwrap_or((RoleId::NOBODY, &self.identity.user));
        work(&millrace_planner::Context {
            catalog: snapshot,
            search_path: &settings.search_path,
            env,
            access,
            role,
            user,
            session_user: &self.identity.user,
            database: &self.identity.database,
            epoch: snapshot.epoch,
            backend_pid: self.identity.process_id,
            setting: &|name| settings.get(name).ok().map(|(_, value)| value.to_owned()),
        })
    }

    fn send_notices(&self, context: &Context, client: &mut dyn Client) -> SqlResult<()> {
        let notices = context.take_notices();
        notices.iter().filter(|notice| self.settings().shows(notice.severity)).try_for_each(|n| client.notice(n))
    }
}
