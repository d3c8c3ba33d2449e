//! How a browser logs in and out, and learns who it is.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use millrace_scalar::SqlError;
use serde::Deserialize;
use serde_json::{Value, json};

use super::payload::Payload;
use crate::database::Database;
use crate::http::HttpError;
use crate::http::guard::Guard;
use crate::login::Login;

/// Anybody can send these, which wait in memory for their turn, and whose name is logged.
const CREDENTIALS_BYTES: usize = 16 << 10;

type Gate = State<(Arc<Guard>, Database)>;

pub(in crate::http) fn routes(guard: Arc<Guard>, database: Database) -> Router {
    Router::new()
        .route("/api/session", get(show))
        .route("/api/login", post(log_in))
        .route("/api/logout", post(log_out))
        .with_state((guard, database))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Credentials {
    user: String,
    #[serde(default)]
    password: String,
}

async fn show(State((guard, database)): Gate, headers: HeaderMap) -> Result<Json<Value>, HttpError> {
    Ok(describe(&guard.identify(&headers).await?, &guard, &database))
}

async fn log_in(
    State((guard, database)): Gate,
    headers: HeaderMap,
    Payload(Credentials { user, password }): Payload<Credentials, CREDENTIALS_BYTES>,
) -> Result<impl IntoResponse, HttpError> {
    let login = guard.log_in(user, password).await?;
    // The first ticket waits for the disk.
    let (logins, name) = (guard.logins.clone(), login.name.clone());
    let ticket = tokio::task::spawn_blocking(move || logins.issue_ticket(&name)).await;
    let ticket = ticket.map_err(|error| SqlError::internal(error.to_string()))??;
    Ok(([(header::SET_COOKIE, guard.cookie(&headers, Some(&ticket)))], describe(&login, &guard, &database)))
}

async fn log_out(State((guard, _)): Gate, headers: HeaderMap) -> impl IntoResponse {
    ([(header::SET_COOKIE, guard.cookie(&headers, None))], Json(json!({})))
}

fn describe(login: &Login, guard: &Guard, database: &Database) -> Json<Value> {
    Json(json!({
        "user": login.name,
        "superuser": database.snapshot().catalog.access.is_superuser(login.role),
        "password_required": !guard.logins.trusts_everybody(),
        "version": env!("CARGO_PKG_VERSION"),
    }))
}
