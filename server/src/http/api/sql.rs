//! `POST /api/sql`: runs statements, and answers with their rows as text.

use std::time::Instant;

use axum::http::header;
use axum::response::IntoResponse;
use millrace_planner::{Parameter, Parsed};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use serde::Deserialize;
use serde_json::{Value, json};

use super::payload::{Payload, Scalar, parameter};
use crate::database::Backend;
use crate::http::HttpError;
use crate::http::sql::{Unattended, refuse_copy};
use crate::http::visit::Visit;
use crate::json;
use crate::session::{Block, Company, Outcome, Rows, Session};

const DEFAULT_ROWS: u64 = 1000;
const MAX_ROWS: u64 = 100_000;
/// Of all the rows of an answer.
const MAX_BYTES: usize = 64 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Script {
    sql: String,
    #[serde(default)]
    parameters: Vec<Option<Scalar>>,
    max_rows: Option<u64>,
}

pub(super) async fn run(visit: Visit, Payload(script): Payload<Script>) -> Result<impl IntoResponse, HttpError> {
    if script.max_rows.is_some_and(|rows| rows > MAX_ROWS) {
        return Err(
            SqlError::new(SqlState::InvalidParameterValue, format!("max_rows can be at most {MAX_ROWS}")).into()
        );
    }
    let answer = visit.run(move |session, backend| {
        let mut results = Vec::new();
        let error = script.run(session, backend, &mut results).err().as_ref().map(json::error);
        Ok(format!("{{\"results\":[{}],\"error\":{}}}", results.join(","), json!(error)))
    });
    Ok(([(header::CONTENT_TYPE, "application/json")], answer.await?))
}

impl Script {
    fn run(&self, session: &mut Session, backend: &Backend, results: &mut Vec<String>) -> SqlResult<()> {
        let (statements, mut room) = (session.parse(&self.sql)?, MAX_BYTES);
        for (index, statement) in statements.iter().enumerate() {
            let (started, mut client) = (Instant::now(), Unattended::default());
            session.start_timer();
            backend.begin_statement(statement);
            refuse_copy(statement)?;
            let parameters = self.parameters_of(statement, session)?;
            let (tag, table) = match session.execute(statement, &parameters, Company::Alone, &mut client)? {
                Outcome::Done(tag) => (tag, String::new()),
                Outcome::Rows(rows) => self.take_rows(*rows, session, &mut client, &mut room)?,
            };
            session.commit_implicit(&mut client)?;
            if index + 1 == statements.len() && session.block() != Block::Implicit {
                client.warn(
                    SqlError::new(
                        SqlState::ActiveSqlTransaction,
                        "the transaction is rolled back, as the request ends",
                    )
                    .hint("Send BEGIN and COMMIT in one request."),
                );
            }
            let (tag, notices) = (Value::from(tag), client.notices());
            let milliseconds = started.elapsed().as_micros() as f64 / 1000.0;
            results.push(format!("{{\"tag\":{tag},{table}\"notices\":{notices},\"milliseconds\":{milliseconds}}}"));
        }
        Ok(())
    }

    fn parameters_of(&self, statement: &Parsed, session: &mut Session) -> SqlResult<Vec<Parameter>> {
        if self.parameters.is_empty() {
            return Ok(Vec::new());
        }
        let (types, env) = (session.prepare(Some(statement.clone()), &[])?.parameters, session.env());
        let bind = |(number, (value, ty)): (usize, (&Option<Scalar>, _))| {
            parameter(value.as_ref(), ty, &env).map_err(|error| error.context(format!("parameter ${number}")))
        };
        (1..).zip(self.parameters.iter().zip(&types)).map(bind).collect()
    }

    /// The command tag, and the members of a result that hold its rows.
    fn take_rows(
        &self,
        mut rows: Rows,
        session: &mut Session,
        client: &mut Unattended,
        room: &mut usize,
    ) -> SqlResult<(String, String)> {
        if rows.is_live() {
            return Err(SqlError::unsupported("SUBSCRIBE is not supported here")
                .hint("Run its query as a live query, or read /subscribe/NAME."));
        }
        let (columns, env, limit) = (rows.columns.clone(), session.env(), self.max_rows.unwrap_or(DEFAULT_ROWS));
        let (mut text, mut count, mut is_truncated) = (String::new(), 0, false);
        session.deliver(&mut rows, Some(limit + 1), client, |_, batch| {
            for row in 0..batch.len() {
                is_truncated |= count == limit || text.len() >= *room;
                if is_truncated {
                    break;
                }
                text.extend([if count == 0 { "" } else { "," }, &json::text_row(batch, row, &columns, &env)]);
                count += 1;
            }
            Ok(())
        })?;
        *room = room.saturating_sub(text.len());
        let columns = json::columns(&columns);
        Ok((rows.tag(count), format!("\"columns\":{columns},\"rows\":[{text}],\"truncated\":{is_truncated},")))
    }
}
