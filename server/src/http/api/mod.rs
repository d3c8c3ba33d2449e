//! The routes under `/api`, on which the console is built.

mod dashboards;
mod definition;
mod page;
mod payload;
mod save;
mod session;
mod sql;
mod stream;

use axum::Router;
use axum::routing::{get, post};
pub(super) use session::routes as session_routes;

use crate::database::Database;

pub(super) fn routes() -> Router<Database> {
    Router::new()
        .route("/api/sql", post(sql::run))
        .route("/api/stream", post(stream::open))
        .route("/api/definition", post(definition::convert))
        .route("/api/dashboards", get(dashboards::list).post(save::save))
        .route("/api/dashboards/{name}", get(dashboards::show))
        .route("/api/dashboards/{name}/forms/{form}", post(dashboards::submit))
}
