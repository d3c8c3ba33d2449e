//! The sessions that have logged in, and what each is doing.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Weak};

use millrace_connectors::machine_clock;
use millrace_planner::Parsed;
use millrace_planner::access::RoleId;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use parking_lot::Mutex;

use super::live::Hub;
use super::{Database, Interrupt};

/// The last places are kept for superusers, so that a full server can be put right. A small limit has fewer.
const RESERVED_PLACES: usize = 3;
const QUERY_BYTES: usize = 1024;

/// Times are the machine's, in microseconds.
pub struct Backend {
    pub process_id: i32,
    pub role: RoleId,
    pub user: String,
    pub database: String,
    pub client: Option<SocketAddr>,
    pub server: Option<SocketAddr>,
    pub is_encrypted: bool,
    pub started: i64,
    pub interrupt: Interrupt,
    /// Ends the session with this error.
    pub hang_up: Box<dyn Fn(SqlError) + Send + Sync>,
    pub activity: Mutex<Activity>,
}

#[derive(Clone, Default)]
pub struct Activity {
    pub application_name: String,
    pub state: BackendState,
    pub state_change: Option<i64>,
    pub transaction_start: Option<i64>,
    /// The start of the statement that is running or else ran last. It may hold secrets.
    pub query: String,
    pub query_start: Option<i64>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum BackendState {
    Active,
    #[default]
    Idle,
    InTransaction,
    InFailedTransaction,
}

impl Backend {
    pub fn begin_statement(&self, statement: &Parsed) {
        let (mut activity, now) = (self.activity.lock(), machine_clock());
        (activity.state, activity.state_change) = (BackendState::Active, Some(now));
        activity.transaction_start.get_or_insert(now);
        activity.query_start = Some(now);
        let text = statement.text();
        text[..text.floor_char_boundary(QUERY_BYTES)].clone_into(&mut activity.query);
    }

    pub fn await_client(&self, state: BackendState) {
        let mut activity = self.activity.lock();
        (activity.state, activity.state_change) = (state, Some(machine_clock()));
        activity.transaction_start.take_if(|_| state == BackendState::Idle);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Port {
    Sql,
    Http,
}

pub(super) struct Sessions {
    seated: Mutex<BTreeMap<i32, (Arc<Backend>, Port)>>,
    last_process_id: AtomicI32,
    /// The live queries, while any session watches some.
    pub hub: Mutex<Weak<Hub>>,
    pub server_started: i64,
}

impl Default for Sessions {
    fn default() -> Self {
        let (seated, last_process_id, hub) = Default::default();
        Self { seated, last_process_id, hub, server_started: machine_clock() }
    }
}

/// A session's place among them, which it leaves when this is dropped.
pub struct Seat {
    sessions: Arc<Sessions>,
    backend: Arc<Backend>,
}

impl Deref for Seat {
    type Target = Backend;

    fn deref(&self) -> &Backend {
        &self.backend
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.sessions.seated.lock().remove(&self.backend.process_id);
    }
}

impl Database {
    pub fn new_process_id(&self) -> i32 {
        self.sessions.last_process_id.fetch_add(1, Ordering::Relaxed).wrapping_add(1)
    }

    /// Fails if the PostgreSQL port has `limit` sessions already, or the role has its own limit on both ports together.
    pub fn seat(&self, backend: Backend, limit: usize) -> SqlResult<Seat> {
        self.seat_on(Port::Sql, backend, limit)
    }

    /// Only the role's limit counts here, as the HTTP port limits its connections itself.
    pub fn seat_request(&self, backend: Backend) -> SqlResult<Seat> {
        self.seat_on(Port::Http, backend, usize::MAX)
    }

    fn seat_on(&self, port: Port, backend: Backend, limit: usize) -> SqlResult<Seat> {
        let snapshot = self.snapshot();
        let limited = snapshot.catalog.access.role(backend.role).filter(|role| !role.superuser);
        let full = |message: String| SqlError::new(SqlState::TooManyConnections, message);
        let mut seated = self.sessions.seated.lock();
        let taken = seated.values().filter(|(_, other)| *other == port).count();
        if taken >= limit {
            return Err(full("sorry, too many clients already".into()).detail(format!("The limit is {limit}.")));
        }
        if let Some(role) = limited {
            let own = || seated.values().filter(|(other, _)| other.role == role.id).count();
            if taken + RESERVED_PLACES.min(limit / 10) >= limit {
                return Err(full("remaining connection slots are reserved for superusers".into()));
            } else if role.connection_limit.is_some_and(|limit| own() >= limit as usize) {
                return Err(full(format!("too many connections for role \"{}\"", role.name)));
            }
        }
        let backend = Arc::new(backend);
        seated.insert(backend.process_id, (backend.clone(), port));
        Ok(Seat { sessions: self.sessions.clone(), backend })
    }

    pub fn backends(&self) -> Vec<Arc<Backend>> {
        self.sessions.seated.lock().values().map(|(backend, _)| backend.clone()).collect()
    }
}
