//! The HTTP port. A route that shows or changes data needs a login, which its handler takes as a `Visit`, or without a
//! session as `Extension<Login>`.

mod api;
mod console;
mod error;
mod guard;
mod listener;
mod metrics;
mod names;
mod sql;
mod subscribe;
mod visit;
mod webhook;

use std::sync::Arc;

use axum::http::Method;
use axum::routing::{get, post};
use axum::{Router, middleware};
use tokio::net::TcpListener;

use crate::database::Database;
use crate::login::{Logins, Tls};
use crate::network::Limits;
use error::HttpError;
use guard::Guard;

/// Of server-sent events. The second keeps nginx from holding them back.
const EVENT_HEADERS: [(&str, &str); 2] = [("content-type", "text/event-stream"), ("x-accel-buffering", "no")];

fn routes() -> Router<Database> {
    api::routes()
        .route("/metrics", get(metrics::metrics))
        .route("/subscribe/{name}", get(subscribe::subscribe))
        .route("/sources/{name}", post(webhook::post))
}

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener, database: Database, logins: Arc<Logins>, tls: Option<Tls>, limits: Limits) {
    let guard = Arc::new(Guard::new(logins, tls.is_some()));
    let router = routes()
        .fallback(async || HttpError::not_found("there is nothing at this path"))
        .layer(middleware::from_fn_with_state(guard.clone(), guard::require_login))
        .with_state(database.clone())
        .merge(api::session_routes(guard.clone(), database))
        .merge(console::routes())
        .route("/health", get(async || "ok\n"))
        .method_not_allowed_fallback(async |method: Method| HttpError::wrong_method(&method))
        .layer(middleware::from_fn_with_state(guard, guard::check_site));
    listener::accept(listener, router, tls, limits).await;
}
