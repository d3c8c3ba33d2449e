//! `POST /sources/NAME`, which is answered once the records are durable.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::{Extension, Json};
use futures::StreamExt;
use millrace_connectors::split_records;
use millrace_incremental::source::{Post, Reason, Receipt};
use millrace_planner::access::Privileges;
use millrace_planner::catalog::{Catalog, Kind};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{HttpError, names};
use crate::database::Database;
use crate::login::Login;

const MAX_BODY_BYTES: usize = 16 << 20;
const MAX_RECORDS: usize = 1_000_000;
/// How long a sender may fall silent in the middle of a body.
const MAX_SILENCE: Duration = Duration::from_secs(60);

pub(super) async fn post(
    State(database): State<Database>,
    Extension(login): Extension<Login>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Value>), HttpError> {
    let source = {
        let snapshot = database.snapshot();
        let relation = names::find(&name, |name| snapshot.find(name));
        let is_webhook = |kind: &Kind| matches!(kind, Kind::Source(source) if source.options["connector"].eq_ignore_ascii_case("webhook"));
        let missing = || HttpError::not_found(format!("there is no webhook source \"{name}\""));
        let relation = relation.filter(|relation| is_webhook(&relation.kind)).ok_or_else(missing)?;
        snapshot.catalog.access.require(login.role, Privileges::INSERT, &relation)?;
        relation.id
    };
    if headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        let error = SqlError::unsupported("a compressed request is not supported");
        return Err(HttpError { status: StatusCode::UNSUPPORTED_MEDIA_TYPE, error });
    }
    let body = read(body).await?;
    let split = tokio::task::spawn_blocking(move || (split_records(&body), body)).await;
    let (records, body) = split.map_err(|_| SqlError::internal("the request could not be split into records"))?;
    if records.len() > MAX_RECORDS {
        return Err(too_large(&format!("{MAX_RECORDS} records")).into());
    }
    let (sender, receipt) = oneshot::channel::<Receipt>();
    database.post(source, Post { body, records, answer: Box::new(move |receipt| drop(sender.send(receipt))) });
    let Ok(Receipt { accepted, rejected, first_rejected }) = receipt.await else {
        let error = database.snapshot().check_unpaused(source).err().unwrap_or_else(|| {
            SqlError::new(SqlState::ObjectNotInPrerequisiteState, "the source could not store the records")
        });
        return Err(HttpError { status: StatusCode::SERVICE_UNAVAILABLE, error });
    };
    let mut answer = json!({ "accepted": accepted, "rejected": rejected });
    if let Some(record) = &first_rejected {
        answer["first_rejected"] =
            json!({ "position": record.position, "reason": record.reason.name(), "detail": record.detail });
    }
    let is_useless = accepted == 0 && first_rejected.is_some_and(|record| record.reason == Reason::Malformed);
    Ok((if is_useless { StatusCode::BAD_REQUEST } else { StatusCode::OK }, Json(answer)))
}

fn too_large(limit: &str) -> SqlError {
    SqlError::new(SqlState::ProgramLimitExceeded, format!("the request is past the limit of {limit}"))
        .hint("Send its records in several requests.")
}

/// A length that is declared is refused before any of the body is read.
async fn read(body: Body) -> SqlResult<Vec<u8>> {
    let check = |length: u64| match length <= MAX_BODY_BYTES as u64 {
        true => Ok(()),
        false => Err(too_large(&format!("{} MiB", MAX_BODY_BYTES >> 20))),
    };
    check(body.size_hint().lower())?;
    let broken = || SqlError::new(SqlState::ProtocolViolation, "the request's body did not arrive whole");
    let (mut bytes, mut pieces) = (Vec::new(), body.into_data_stream());
    while let Some(piece) = tokio::time::timeout(MAX_SILENCE, pieces.next()).await.map_err(|_| broken())? {
        let piece = piece.map_err(|_| broken())?;
        check((bytes.len() + piece.len()) as u64)?;
        bytes.extend_from_slice(&piece);
    }
    Ok(bytes)
}
