//! The open connections: starting their threads, cancelling their statements and ending them.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use millrace_scalar::SqlError;
use parking_lot::{Condvar, Mutex};
use subtle::ConstantTimeEq;

use super::connection;
use super::socket::Line;
use super::transport::Transport;
use crate::database::{Database, Interrupt};
use crate::login::{Logins, Tls};
use crate::network::Limits;
use crate::session;

/// Beyond the sessions, so that a full server can still read a cancel request or say that it is full.
const SPARE_CONNECTIONS: usize = 100;

/// What lets a client cancel a connection's statement from another connection.
#[derive(Clone, Copy)]
pub(super) struct CancelKey {
    pub process_id: i32,
    pub secret: i32,
}

struct Entry {
    secret: i32,
    interrupt: Interrupt,
    line: Arc<Line>,
}

pub(crate) struct Connections {
    pub(super) database: Database,
    pub(super) logins: Arc<Logins>,
    pub(super) tls: Option<Tls>,
    pub(super) limits: Limits,
    open: Mutex<HashMap<i32, Entry>>,
    closed: Condvar,
}

/// A connection's place among the open ones, which it leaves when this is dropped.
pub(super) struct Registration {
    pub connections: Arc<Connections>,
    pub key: CancelKey,
    pub interrupt: Interrupt,
    pub line: Arc<Line>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.connections.open.lock().remove(&self.key.process_id);
        self.connections.closed.notify_all();
    }
}

impl Connections {
    pub fn new(database: Database, logins: Arc<Logins>, tls: Option<Tls>, limits: Limits) -> Arc<Self> {
        let (open, closed) = Default::default();
        Arc::new(Self { database, logins, tls, limits, open, closed })
    }

    /// Serves a client on a new thread.
    pub fn accept(self: &Arc<Self>, stream: TcpStream) -> io::Result<()> {
        if self.open.lock().len() >= self.limits.connections + SPARE_CONNECTIONS {
            return Err(io::Error::other("too many connections"));
        }
        let line = Arc::new(Line::new(stream)?);
        let transport = Transport::new(line.clone());
        let (watched, check_presence) = (Arc::downgrade(&line), transport.presence_check());
        let interrupt = Interrupt::watching(Arc::new(move || {
            watched.upgrade().map_or(Ok(()), |line| line.check_open())?;
            check_presence()
        }));
        let process_id = self.database.new_process_id();
        let secret = rand::random();
        self.open.lock().insert(process_id, Entry { secret, interrupt: interrupt.clone(), line: line.clone() });
        let key = CancelKey { process_id, secret };
        let registration = Registration { connections: self.clone(), key, interrupt, line };
        session::spawn(format!("session-{process_id}"), move || connection::serve(transport, &registration))
    }

    pub(super) fn cancel(&self, key: CancelKey) {
        let open = self.open.lock();
        if let Some(entry) = open.get(&key.process_id).filter(|entry| entry.secret.ct_eq(&key.secret).into()) {
            entry.interrupt.cancel();
        }
    }

    /// Tells every session to end.
    pub fn hang_up(&self, reason: &SqlError) {
        self.open.lock().values().for_each(|entry| entry.line.hang_up(reason.clone()));
    }

    /// Gives the sessions that were told to end `grace` to tell their clients.
    pub fn await_closing(&self, grace: Duration) {
        self.closed.wait_while_for(&mut self.open.lock(), |open| !open.is_empty(), grace);
    }
}
