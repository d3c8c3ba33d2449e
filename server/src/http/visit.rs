//! Sessions for requests, so that HTTP has the same privileges, limits and answers as SQL.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use millrace_connectors::machine_clock;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use tokio::sync::{mpsc, oneshot, watch};

use super::HttpError;
use crate::database::{Backend, BackendState, Database, Interrupt, Seat};
use crate::login::Login;
use crate::session::{self, Identity, Session, Settings, contain_panic};

const APPLICATION_NAME: &str = "http";

/// The two ends of a request's connection.
#[derive(Clone)]
pub(super) struct Peer {
    pub client: Option<SocketAddr>,
    pub server: Option<SocketAddr>,
    pub is_encrypted: bool,
    /// Takes the presence of each visit that another session ends.
    pub terminations: mpsc::UnboundedSender<Weak<()>>,
}

/// A request's place among the sessions. Dropping it stops whatever it runs.
pub(super) struct Visit {
    pub database: Database,
    pub login: Login,
    seat: Arc<Seat>,
    /// Why it has ended.
    ending: watch::Sender<Option<SqlError>>,
    /// Lets its connection see whether it is still there.
    _presence: Arc<()>,
}

/// Takes the one answer that the request waits for.
pub(super) type Reply<T> = Option<oneshot::Sender<SqlResult<T>>>;

impl FromRequestParts<Database> for Visit {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, database: &Database) -> Result<Self, HttpError> {
        let known = parts.extensions.get::<Login>().cloned().zip(parts.extensions.get::<Peer>());
        let (login, peer) = known.ok_or_else(|| SqlError::internal("a request has passed without a login"))?;
        let (ending, ended) = watch::channel(None::<SqlError>);
        let presence = Arc::new(());
        let (line, terminations, trace) = (ending.clone(), peer.terminations.clone(), Arc::downgrade(&presence));
        let hang_up = move |reason: SqlError| {
            line.send_replace(Some(reason));
            let _ = terminations.send(trace.clone());
        };
        let seat = database.seat_request(Backend {
            process_id: database.new_process_id(),
            role: login.role,
            user: login.name.clone(),
            database: "millrace".into(),
            client: peer.client,
            server: peer.server,
            is_encrypted: peer.is_encrypted,
            started: machine_clock(),
            interrupt: Interrupt::watching(Arc::new(move || ended.borrow().clone().map_or(Ok(()), Err))),
            hang_up: Box::new(hang_up),
            activity: Default::default(),
        })?;
        {
            let (mut activity, now) = (seat.activity.lock(), Some(machine_clock()));
            (activity.application_name, activity.state) = (APPLICATION_NAME.to_owned(), BackendState::Active);
            (activity.query, activity.query_start) = (format!("{} {}", parts.method, parts.uri.path()), now);
            activity.state_change = now;
        }
        Ok(Self { database: database.clone(), login, seat: Arc::new(seat), ending, _presence: presence })
    }
}

impl Visit {
    /// Runs `work` in a session on a thread of its own.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Session, &Backend) -> SqlResult<T> + Send + 'static,
    ) -> SqlResult<T> {
        self.begin(|session, backend, _| work(session, backend)).await
    }

    /// As [`Self::run`], but `work` may answer through the reply, and then go on.
    pub async fn begin<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Session, &Backend, &mut Reply<T>) -> SqlResult<T> + Send + 'static,
    ) -> SqlResult<T> {
        let (database, seat, Login { name, role }) = (self.database.clone(), self.seat.clone(), self.login.clone());
        let settings = Settings::new(&name, database.snapshot().catalog.access.role(role), &[])?;
        let identity = Identity { user: name, role, database: seat.database.clone(), process_id: seat.process_id };
        let (sender, answer) = oneshot::channel();
        let run = move || {
            let (mut session, mut reply) =
                (Session::new(database, identity, settings, seat.interrupt.clone()), Some(sender));
            let outcome = contain_panic(|| session.check_role().and_then(|()| work(&mut session, &seat, &mut reply)));
            // The client's next request must find the place free.
            drop((session, seat));
            reply.map(|reply| reply.send(outcome));
        };
        session::spawn("http-session".to_owned(), run)
            .map_err(|error| SqlError::new(SqlState::OutOfMemory, format!("could not start a session: {error}")))?;
        answer.await.map_err(|_| SqlError::internal("a session ended without an answer"))?
    }

    /// Waits until another session ends this one.
    pub async fn ended(&self) -> SqlError {
        let mut ending = self.ending.subscribe();
        let reason = ending.wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone());
        reason.unwrap_or_else(gone)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.ending.send_replace(Some(gone()));
    }
}

pub(super) fn gone() -> SqlError {
    SqlError::new(SqlState::ConnectionFailure, "the client has gone")
}
