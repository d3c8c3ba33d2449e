//! A connection's loop over messages, the simple query protocol, and recovery from errors.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::ParameterStatus;

use super::registry::Registration;
use super::transport::Transport;
use super::{Request, decode, startup, violation};
use crate::database::{BackendState, Seat};
use crate::session::{Block, Company, Outcome, Session, Values, contain_panic};

/// Some drivers report a farewell in place of an answer that they read with it, so a commit would seem to have failed.
const FAREWELL_PAUSE: Duration = Duration::from_millis(100);

/// Runs until the client leaves or must be sent away.
pub(super) fn serve(mut transport: Transport, registration: &Registration) {
    let outcome = startup::start(&mut transport, registration).and_then(|session| match session {
        Some((session, seat)) => Connection::new(&mut transport, session, seat, registration).run(),
        None => Ok(()),
    });
    if let Err(error) = outcome {
        let error = registration.line.check_open().err().unwrap_or(error);
        let process_id = registration.key.process_id;
        match error.state {
            SqlState::ConnectionDoesNotExist | SqlState::AdminShutdown => tracing::debug!(process_id, "{error}"),
            _ => tracing::warn!(process_id, "closing a connection: {error}"),
        }
        if error.state == SqlState::AdminShutdown {
            std::thread::sleep(FAREWELL_PAUSE);
        }
        // The client may have gone, and then nobody is left to tell.
        transport.send_error("FATAL", &error).and_then(|()| transport.flush()).ok();
    }
}

pub(super) struct Connection<'a> {
    pub transport: &'a mut Transport,
    pub session: Session,
    pub seat: Seat,
    registration: &'a Registration,
    /// The settings as the client last heard of them.
    reported: Option<Arc<Values>>,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Nothing has come since the client was told that the server is ready.
    Idle,
    Busy,
    /// After an error in the extended protocol, all up to the next Sync is ignored.
    Skipping,
}

impl<'a> Connection<'a> {
    fn new(transport: &'a mut Transport, session: Session, seat: Seat, registration: &'a Registration) -> Self {
        Self { transport, session, seat, registration, reported: None, phase: Phase::Idle }
    }

    fn run(&mut self) -> SqlResult<()> {
        self.send_ready()?;
        loop {
            let frame = self.receive()?;
            let message_type = frame[0];
            // A client learns that its statement has committed only from the answer to its Sync.
            if message_type != b'S' {
                self.registration.line.check_open()?;
            }
            match message_type {
                b'X' => return Ok(()),
                // What is left of a COPY that has failed.
                b'd' | b'c' | b'f' => continue,
                b'S' => {}
                b'Q' | b'F' | b'P' | b'B' | b'D' | b'E' | b'C' | b'H' if self.phase == Phase::Skipping => continue,
                b'Q' | b'F' | b'P' | b'B' | b'D' | b'E' | b'C' | b'H' => {}
                _ => return Err(violation(format!("invalid frontend message type {message_type}"))),
            }
            if std::mem::replace(&mut self.phase, Phase::Busy) == Phase::Idle {
                // A cancel request that came too late must not hit this statement.
                self.registration.interrupt.clear();
            }
            if let Err(error) = contain_panic(|| self.handle(frame)) {
                self.recover(error)?;
            }
            if matches!(message_type, b'Q' | b'F' | b'S') {
                self.send_ready()?;
            }
        }
    }

    fn receive(&mut self) -> SqlResult<BytesMut> {
        let is_idle_in_block = self.phase == Phase::Idle && self.session.block() != Block::Implicit;
        let timeout = self.session.settings().idle_in_transaction_timeout.filter(|_| is_idle_in_block);
        self.transport.receive(timeout)?.ok_or_else(|| {
            let message = "terminating connection due to idle-in-transaction timeout";
            SqlError::new(SqlState::IdleInTransactionSessionTimeout, message)
        })
    }

    fn handle(&mut self, frame: BytesMut) -> SqlResult<()> {
        if frame[0] == b'F' {
            return Err(SqlError::unsupported("the function call message is not supported"));
        }
        match decode(frame)? {
            Request::Query(message) => self.query(&message.query),
            Request::Parse(message) => self.parse(message),
            Request::Bind(message) => self.bind(message),
            Request::Describe(message) => self.describe(message),
            Request::Execute(message) => self.execute(message),
            Request::Close(message) => self.close(message),
            Request::Sync(_) => self.session.commit_implicit(self.transport),
            Request::Flush(_) => self.transport.flush(),
            _ => Err(violation("unexpected message")),
        }
    }

    /// Fails if the connection cannot go on.
    fn recover(&mut self, error: SqlError) -> SqlResult<()> {
        if matches!(error.state, SqlState::ConnectionDoesNotExist | SqlState::AdminShutdown) {
            return Err(error);
        }
        let (process_id, code) = (self.registration.key.process_id, error.state.code());
        match error.state {
            SqlState::InternalError | SqlState::DataCorrupted => tracing::error!(process_id, code, "{error}"),
            // It quotes the statement, which may hold a password.
            SqlState::SyntaxError => tracing::debug!(process_id, code, "syntax error"),
            _ => tracing::debug!(process_id, code, "{error}"),
        }
        self.phase = Phase::Skipping;
        self.session.fail(self.transport)?;
        self.transport.send_error("ERROR", &error)?;
        self.transport.flush()
    }

    fn query(&mut self, sql: &str) -> SqlResult<()> {
        self.session.close_portal("");
        self.session.close_statement("");
        let statements = self.session.parse(sql)?;
        if statements.is_empty() {
            self.session.commit_implicit(self.transport)?;
            return self.transport.send(&EmptyQueryResponse::new());
        }
        let company = if statements.len() == 1 { Company::Alone } else { Company::Others };
        for (index, statement) in statements.iter().enumerate() {
            self.session.start_timer();
            self.seat.begin_statement(statement);
            let tag = match self.session.execute(statement, &[], company, self.transport)? {
                Outcome::Done(tag) => tag,
                Outcome::Rows(mut rows) => {
                    let (columns, env) = (rows.columns.clone(), self.session.env());
                    self.transport.send_description(&columns, &[], &[])?;
                    let count = self.session.deliver(&mut rows, None, self.transport, |transport, batch| {
                        transport.send_rows(batch, &columns, &[], &env)
                    })?;
                    rows.tag(count)
                }
            };
            // A client takes the last tag to mean that the commit succeeded.
            if index + 1 == statements.len() {
                self.session.commit_implicit(self.transport)?;
            }
            self.transport.send(&CommandComplete::new(tag))?;
        }
        Ok(())
    }

    fn send_ready(&mut self) -> SqlResult<()> {
        self.report_settings()?;
        self.phase = Phase::Idle;
        let (status, state) = match self.session.block() {
            Block::Implicit => (TransactionStatus::Idle, BackendState::Idle),
            Block::Explicit => (TransactionStatus::Transaction, BackendState::InTransaction),
            Block::Failed => (TransactionStatus::Error, BackendState::InFailedTransaction),
        };
        self.seat.await_client(state);
        self.transport.send(&ReadyForQuery::new(status))?;
        self.transport.flush()
    }

    fn report_settings(&mut self) -> SqlResult<()> {
        let current = self.session.settings();
        let previous = self.reported.replace(current.clone());
        if previous.as_ref().is_some_and(|previous| Arc::ptr_eq(previous, current)) {
            return Ok(());
        }
        current.get("application_name")?.1.clone_into(&mut self.seat.activity.lock().application_name);
        let mut previous = previous.iter().flat_map(|previous| previous.reported());
        for (name, value) in current.reported().filter(|&setting| previous.next() != Some(setting)) {
            self.transport.send(&ParameterStatus::new(name.to_owned(), value.to_owned()))?;
        }
        Ok(())
    }
}
