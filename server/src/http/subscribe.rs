//! `GET /subscribe/NAME`: a subscription as server-sent events.
//!
//! Each change is a message. A `progress` event closes an epoch, and only it has an id: so a client that
//! applies changes at `progress` and reconnects with `Last-Event-ID` has no gap and no repeat.

use std::convert::Infallible;
use std::fmt::Write;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use millrace_incremental::{Changes, Epoch};
use millrace_planner::catalog::{Catalog, Kind, Name};
use millrace_scalar::{Column, Datum, Env, SqlError, SqlResult, SqlState};
use serde::Deserialize;
use tokio::sync::mpsc;

use super::sql::{Unattended, rows};
use super::visit::{Visit, gone};
use super::{EVENT_HEADERS, HttpError, names};
use crate::json;

/// How many batches wait for a slow client. Beyond them, the subscription falls behind as any other does.
const WAITING_BATCHES: usize = 4;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    #[serde(default)]
    envelope: Envelope,
    snapshot: Option<bool>,
    /// As `Last-Event-ID`, which a page cannot set on its first request.
    after: Option<Epoch>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Envelope {
    #[default]
    Retract,
    Upsert,
}

pub(super) async fn subscribe(
    visit: Visit,
    Path(name): Path<String>,
    options: Result<Query<Options>, QueryRejection>,
    headers: HeaderMap,
) -> Result<Response, HttpError> {
    let Query(options) = options.map_err(|error| SqlError::new(SqlState::InvalidParameterValue, error.body_text()))?;
    let after = last_event_id(&headers)?.or(options.after);
    let missing = || SqlError::new(SqlState::UndefinedTable, format!("relation \"{name}\" does not exist"));
    let relation = names::find(&name, |name| visit.database.snapshot().find(name)).ok_or_else(missing)?;
    let can_resume = matches!(relation.kind, Kind::Table(_) | Kind::MaterializedView(_));
    let has_snapshot = after.is_none() && options.snapshot.unwrap_or(true);
    let sql = statement(&relation.name, options.envelope, has_snapshot, after);

    let (sender, mut events) = mpsc::channel::<String>(WAITING_BATCHES);
    visit
        .begin(move |session, _, reply| {
            let mut rows = rows(session, &sql)?;
            reply.take().map(|reply| reply.send(Ok(())));
            let send = |text: String| sender.blocking_send(text).map_err(|_| gone());
            send(if has_snapshot { "event: reset\ndata: {}\n\n" } else { ": resumed\n\n" }.to_owned())?;
            let (columns, env) = (rows.columns.clone(), session.env());
            let ended = session.deliver(&mut rows, None, &mut Unattended::default(), |_, batch| {
                send(format_events(batch, &columns, &env, can_resume))
            });
            ended
                .map(drop)
                .or_else(|error| send(format!("event: failure\ndata: {}\n\n", HttpError::from(error).body())))
        })
        .await?;
    let stream = futures::stream::poll_fn(move |task| {
        let _ends_with_the_stream = &visit;
        events.poll_recv(task).map(|it| it.map(Ok::<_, Infallible>))
    });
    Ok((EVENT_HEADERS, Body::from_stream(stream)).into_response())
}

fn last_event_id(headers: &HeaderMap) -> SqlResult<Option<Epoch>> {
    let Some(id) = headers.get("last-event-id") else { return Ok(None) };
    let epoch = id.to_str().ok().and_then(|id| id.parse().ok()).map(Some);
    epoch.ok_or_else(|| SqlError::new(SqlState::InvalidParameterValue, "Last-Event-ID is not an epoch"))
}

fn statement(name: &Name, envelope: Envelope, snapshot: bool, after: Option<Epoch>) -> String {
    let [schema, name] = [&name.schema, &name.name].map(|part| part.replace('"', "\"\""));
    let envelope = match envelope {
        Envelope::Retract => "retract",
        Envelope::Upsert => "upsert",
    };
    let start = after.map(|epoch| format!("AS OF {epoch}")).unwrap_or_default();
    format!(r#"SUBSCRIBE "{schema}"."{name}" WITH (progress, snapshot = {snapshot}, envelope = '{envelope}') {start}"#)
}

fn format_events(batch: &Changes, columns: &[Column], env: &Env, can_resume: bool) -> String {
    let mut text = String::new();
    for row in 0..batch.len() {
        let [epoch, kind] = [0, 1].map(|column| Datum::from_array(&batch.columns()[column], row));
        let is_progress = matches!(&kind, Datum::Int(0)) || matches!(&kind, Datum::Text(op) if op == "progress");
        let written = match epoch {
            Datum::Int(epoch) if is_progress => {
                let id = if can_resume { format!("id: {epoch}\n") } else { String::new() };
                write!(text, "event: progress\n{id}data: {{\"_epoch\":{epoch}}}\n\n")
            }
            _ => write!(text, "data: {}\n\n", json::object(batch, row, columns, env)),
        };
        written.expect("a string takes any text");
    }
    text
}
