//! `POST /api/dashboards`: stores a definition, unless the dashboard has changed since its editor read it.

use axum::Json;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use millrace_planner::dashboard::Layout;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, json};

use super::definition::{self, Draft};
use super::payload::Payload;
use crate::http::HttpError;
use crate::http::error::without_position;
use crate::http::sql::Unattended;
use crate::http::visit::Visit;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Saving {
    definition: Draft,
    #[serde(default)]
    replace: bool,
    /// The only one that may be replaced.
    revision: Option<String>,
}

/// Tells apart what has been stored under one name.
pub(super) fn revision(layout: &Layout) -> String {
    BASE64.encode(digest(&SHA256, definition::to_json("", layout).to_string().as_bytes()))
}

impl Saving {
    fn check_replaceable(&self, stored: &Layout) -> SqlResult<()> {
        if self.revision.as_ref().is_none_or(|known| *known == revision(stored)) {
            return Ok(());
        }
        Err(SqlError::new(SqlState::SerializationFailure, "the dashboard has changed since it was read")
            .hint("Read it again, or leave out the revision to overwrite it."))
    }
}

pub(super) async fn save(visit: Visit, Payload(saving): Payload<Saving>) -> Result<Json<Value>, HttpError> {
    let answer = visit.run(move |session, _| {
        let statement = session.parse(&definition::statement(&saving.definition, saving.replace)?)?.remove(0);
        let (_, layout) = statement.dashboard().ok_or_else(|| SqlError::internal("a draft gave no dashboard"))?;
        session.start_timer();
        session.save_dashboard(&statement, |stored| saving.check_replaceable(stored), &mut Unattended::default())?;
        Ok(json!({ "revision": revision(layout) }))
    });
    Ok(Json(answer.await.map_err(without_position)?))
}
