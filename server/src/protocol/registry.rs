//! The open connections: starting their threads, cancelling their statements and ending them.

use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::time::Duration;

use hashbrown::HashMap;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use parking_lot::{Condvar, Mutex};

use super::connection;
use super::transport::Transport;
use crate::database::{Database, Interrupt};
use crate::session;

const MAX_SESSIONS: usize = 500;
/// Beyond the sessions, so that a full server can still read a cancel request or say that it is full.
const SPARE_CONNECTIONS: usize = 100;

/// What lets a client cancel a connection's statement from another connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct CancelKey {
    pub process_id: i32,
    pub secret: i32,
}

struct Entry {
    key: CancelKey,
    interrupt: Interrupt,
    stream: Arc<TcpStream>,
}

pub(crate) struct Connections {
    pub(super) database: Database,
    open: Mutex<HashMap<i32, Entry>>,
    closed: Condvar,
    last_process_id: AtomicI32,
    stopping: AtomicBool,
}

/// A connection's place among the open ones, which it leaves when this is dropped.
pub(super) struct Registration {
    pub connections: Arc<Connections>,
    pub key: CancelKey,
    pub interrupt: Interrupt,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.connections.open.lock().remove(&self.key.process_id);
        self.connections.closed.notify_all();
    }
}

impl Connections {
    pub fn new(database: Database) -> Arc<Self> {
        let (open, closed, last_process_id, stopping) = Default::default();
        Arc::new(Self { database, open, closed, last_process_id, stopping })
    }

    /// Serves a client on a new thread.
    pub fn accept(self: &Arc<Self>, stream: TcpStream) -> std::io::Result<()> {
        if self.open.lock().len() >= MAX_SESSIONS + SPARE_CONNECTIONS {
            return Err(std::io::Error::other("too many connections"));
        }
        stream.set_nonblocking(false)?;
        stream.set_nodelay(true)?;
        let stream = Arc::new(stream);
        let transport = Transport::new(stream.clone());
        let (connections, check_presence) = (Arc::downgrade(self), transport.presence_check());
        let interrupt = Interrupt::watching(Arc::new(move || {
            connections.upgrade().map_or(Ok(()), |connections| connections.check_running())?;
            check_presence()
        }));
        let process_id = self.last_process_id.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        let key = CancelKey { process_id, secret: rand::random() };
        self.open.lock().insert(process_id, Entry { key, interrupt: interrupt.clone(), stream });
        let registration = Registration { connections: self.clone(), key, interrupt };
        session::spawn(format!("session-{process_id}"), move || connection::serve(transport, &registration))
    }

    pub(super) fn check_room(&self) -> SqlResult<()> {
        if self.open.lock().len() <= MAX_SESSIONS {
            return Ok(());
        }
        Err(SqlError::new(SqlState::TooManyConnections, "sorry, too many clients already")
            .detail(format!("The limit is {MAX_SESSIONS}.")))
    }

    pub(super) fn check_running(&self) -> SqlResult<()> {
        if self.stopping.load(Ordering::Relaxed) { Err(shutting_down()) } else { Ok(()) }
    }

    pub(super) fn cancel(&self, key: CancelKey) {
        if let Some(entry) = self.open.lock().get(&key.process_id).filter(|entry| entry.key == key) {
            entry.interrupt.raise(SqlError::new(SqlState::QueryCanceled, "canceling statement due to user request"));
        }
    }

    /// Tells every session to end, and gives them `grace` to tell their clients.
    pub fn close_all(&self, grace: Duration) {
        self.stopping.store(true, Ordering::Relaxed);
        let mut open = self.open.lock();
        for entry in open.values() {
            entry.interrupt.raise(shutting_down());
            // Wakes a session that waits for a message. It fails only if the client has gone already.
            entry.stream.shutdown(Shutdown::Read).ok();
        }
        self.closed.wait_while_for(&mut open, |open| !open.is_empty(), grace);
    }
}

fn shutting_down() -> SqlError {
    SqlError::new(SqlState::AdminShutdown, "terminating connection because the server is shutting down")
}
