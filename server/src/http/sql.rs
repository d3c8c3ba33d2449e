//! Sessions for requests, so that HTTP has the same privileges and the same answers as SQL.

use bytes::Bytes;
use millrace_planner::statement::CopyFormat;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use tokio::sync::oneshot;

use crate::database::{Database, Interrupt, Notice};
use crate::login::Login;
use crate::session::{self, Client, Company, Identity, Outcome, Rows, Session, Settings, contain_panic};

/// Takes the one answer that the request waits for.
pub(super) type Reply<T> = Option<oneshot::Sender<SqlResult<T>>>;

/// Runs `work` in a session on a thread of its own. It answers through the reply, and may then go on.
pub(super) async fn in_session<T: Send + 'static>(
    database: Database,
    login: Login,
    interrupt: Interrupt,
    work: impl FnOnce(&mut Session, &mut Reply<T>) -> SqlResult<T> + Send + 'static,
) -> SqlResult<T> {
    let settings = Settings::new(&login.name, database.snapshot().catalog.access.role(login.role), &[])?;
    let identity = Identity { user: login.name, role: login.role, database: "millrace".into(), process_id: 0 };
    let (sender, answer) = oneshot::channel();
    let run = move || {
        let (mut session, mut reply) = (Session::new(database, identity, settings, interrupt), Some(sender));
        let outcome = contain_panic(|| work(&mut session, &mut reply));
        reply.map(|reply| reply.send(outcome));
    };
    session::spawn("http-session".to_owned(), run)
        .map_err(|error| SqlError::new(SqlState::OutOfMemory, format!("could not start a session: {error}")))?;
    answer.await.map_err(|_| SqlError::internal("a session ended without an answer"))?
}

/// Starts a statement that gives rows.
pub(super) fn rows(session: &mut Session, sql: &str) -> SqlResult<Box<Rows>> {
    let statement = millrace_planner::parse(sql)?.remove(0);
    match session.execute(&statement, &[], Company::Alone, &mut Unattended)? {
        Outcome::Rows(rows) => Ok(rows),
        Outcome::Done(_) => Err(SqlError::internal("the statement gives no rows")),
    }
}

/// A client that takes only rows.
pub(super) struct Unattended;

impl Client for Unattended {
    fn notice(&mut self, _: &Notice) -> SqlResult<()> {
        Ok(())
    }

    fn flush(&mut self) -> SqlResult<()> {
        Ok(())
    }

    fn begin_copy_in(&mut self, _: CopyFormat, _: usize) -> SqlResult<()> {
        no_copy()
    }

    fn receive_copy(&mut self, _: &Interrupt) -> SqlResult<Option<Bytes>> {
        no_copy()
    }

    fn begin_copy_out(&mut self, _: CopyFormat, _: usize) -> SqlResult<()> {
        no_copy()
    }

    fn send_copy(&mut self, _: &[u8]) -> SqlResult<()> {
        no_copy()
    }

    fn end_copy_out(&mut self) -> SqlResult<()> {
        no_copy()
    }
}

fn no_copy<T>() -> SqlResult<T> {
    Err(SqlError::unsupported("COPY is not supported over HTTP"))
}
