//! Running statements for a request.

use bytes::Bytes;
use millrace_planner::Parsed;
use millrace_planner::statement::CopyFormat;
use millrace_scalar::{SqlError, SqlResult};
use serde_json::Value;

use crate::database::{Interrupt, Notice, Severity};
use crate::json;
use crate::session::{Client, Company, Outcome, Rows, Session};

const MAX_NOTICES: usize = 100;

/// Starts a statement that gives rows.
pub(super) fn rows(session: &mut Session, sql: &str) -> SqlResult<Box<Rows>> {
    let statement = millrace_planner::parse(sql)?.remove(0);
    match session.execute(&statement, &[], Company::Alone, &mut Unattended::default())? {
        Outcome::Rows(rows) => Ok(rows),
        Outcome::Done(_) => Err(SqlError::internal("the statement gives no rows")),
    }
}

/// A client that takes only rows, and the first notices.
#[derive(Default)]
pub(super) struct Unattended {
    notices: Vec<Notice>,
}

impl Unattended {
    pub fn warn(&mut self, report: SqlError) {
        self.notices.push(Notice { severity: Severity::Warning, report });
    }

    pub fn notices(&self) -> Value {
        let notice = |Notice { severity, report }: &Notice| {
            let mut notice = json::error(report);
            notice["severity"] = if *severity == Severity::Warning { "WARNING" } else { "NOTICE" }.into();
            notice
        };
        self.notices.iter().map(notice).collect()
    }
}

impl Client for Unattended {
    fn notice(&mut self, notice: &Notice) -> SqlResult<()> {
        self.notices.extend((self.notices.len() < MAX_NOTICES).then(|| notice.clone()));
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

/// `COPY (DELETE … RETURNING …)` commits before it turns to its client, so a refusal there would come too late.
pub(super) fn refuse_copy(statement: &Parsed) -> SqlResult<()> {
    if statement.text().get(..4).is_some_and(|word| word.eq_ignore_ascii_case("copy")) { no_copy() } else { Ok(()) }
}

fn no_copy<T>() -> SqlResult<T> {
    Err(SqlError::unsupported("COPY is not supported over HTTP"))
}
