//! `POST /api/stream`: all that a page shows, as server-sent events.
//!
//! An event is made only when the connection can take it, from the newest frame. So a slow viewer skips frames, and
//! holds at most one, whose results are the same bytes for all viewers.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::IntoResponse;
use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use hashbrown::HashMap;
use millrace_scalar::{SqlError, SqlResult};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::page::{Page, Subject};
use super::payload::Payload;
use crate::database::live::{Frame, Hub};
use crate::http::visit::Visit;
use crate::http::{EVENT_HEADERS, HttpError};
use crate::json;

const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// How long a widget that met the limit on live queries waits before it tries again.
const RETRY_PAUSE: Duration = Duration::from_secs(5);

struct Viewer {
    visit: Visit,
    subject: Arc<Subject>,
    hub: Arc<Hub>,
    frames: watch::Receiver<Arc<Frame>>,
    page: Page,
    /// Of a catalog that is no newer than the one in which the page was resolved.
    catalog_version: u64,
    resolved_at: Instant,
    is_heading_sent: bool,
    /// Each widget's last result.
    sent: HashMap<String, Bytes>,
}

pub(super) async fn open(visit: Visit, Payload(subject): Payload<Subject>) -> Result<impl IntoResponse, HttpError> {
    let (subject, hub) = (Arc::new(subject), visit.database.hub()?);
    let (page, catalog_version) = resolve(&visit, &subject, &hub).await?;
    let (frames, resolved_at, sent) = (hub.frames(), Instant::now(), HashMap::new());
    let viewer =
        Viewer { visit, subject, hub, frames, page, catalog_version, resolved_at, is_heading_sent: false, sent };
    let events = stream::unfold(Some(viewer), async |viewer| {
        let mut viewer = viewer?;
        Some(match viewer.next_event().await {
            Ok(pieces) => (pieces, Some(viewer)),
            Err(error) => (vec![event("failure", &json::error(&error))], None),
        })
    });
    let body = Body::from_stream(events.flat_map(stream::iter).map(Ok::<_, Infallible>));
    Ok((EVENT_HEADERS, body))
}

async fn resolve(visit: &Visit, subject: &Arc<Subject>, hub: &Arc<Hub>) -> SqlResult<(Page, u64)> {
    let (subject, hub, version) = (subject.clone(), hub.clone(), visit.database.snapshot().catalog.version());
    let page = visit.run(move |session, _| session.planning(|context| subject.resolve(&hub, context))).await?;
    Ok((page, version))
}

fn event(name: &str, data: &Value) -> Bytes {
    format!("event: {name}\ndata: {data}\n\n").into()
}

impl Viewer {
    async fn next_event(&mut self) -> SqlResult<Vec<Bytes>> {
        let keep_alive = Instant::now() + KEEP_ALIVE;
        loop {
            // A slow viewer finds a new frame every time, and never waits below.
            self.visit.ended().now_or_never().map_or(Ok(()), Err)?;
            let frame = self.frames.borrow_and_update().clone();
            // Nothing of a frame is sent before the grants of its epoch have been checked.
            if frame.catalog_version > self.catalog_version || self.is_retry_due() {
                self.refresh().await?;
                continue;
            }
            if !std::mem::replace(&mut self.is_heading_sent, true) {
                let heading = self.page.heading.as_ref().map(|heading| event("dashboard", heading));
                return Ok(vec![heading.unwrap_or(Bytes::from_static(b": open\n\n"))]);
            }
            if let Some(update) = self.update(&frame) {
                return Ok(update);
            }
            drop(frame);
            tokio::select! {
                reason = self.visit.ended() => return Err(reason),
                changed = self.frames.changed() => changed.map_err(|_| SqlError::internal("live queries have stopped"))?,
                () = sleep_until(keep_alive) => return Ok(vec![Bytes::from_static(b": alive\n\n")]),
            }
        }
    }

    fn is_retry_due(&self) -> bool {
        self.resolved_at.elapsed() >= RETRY_PAUSE && self.page.tiles.iter().any(|tile| tile.was_refused)
    }

    /// The new page is joined before the old is left, so the queries that both have keep running.
    async fn refresh(&mut self) -> SqlResult<()> {
        let page;
        (page, self.catalog_version) = resolve(&self.visit, &self.subject, &self.hub).await?;
        if page.heading != self.page.heading {
            self.is_heading_sent = false;
            self.sent.clear();
        }
        (self.page, self.resolved_at) = (page, Instant::now());
        Ok(())
    }

    fn update(&mut self, frame: &Frame) -> Option<Vec<Bytes>> {
        let mut changed = Vec::new();
        for tile in &self.page.tiles {
            match (self.page.result(tile, frame), self.sent.get(&tile.name)) {
                // It is starting again, and until then the page stays at the epoch of the rows that it shows.
                (None, Some(_)) => return None,
                (Some(now), Some(sent)) if std::ptr::eq::<[u8]>(&**now, &**sent) || now == sent => {}
                (now, _) => changed.extend(now.map(|now| (&tile.name, now))),
            }
        }
        let (mut pieces, mut opening) =
            (Vec::new(), format!("event: update\ndata: {{\"epoch\":{},\"widgets\":{{", frame.epoch));
        for (name, result) in changed {
            pieces.extend([format!("{opening}{}:", Value::from(name.as_str())).into(), result.clone()]);
            self.sent.insert(name.clone(), result.clone());
            opening = ",".to_owned();
        }
        (!pieces.is_empty()).then(|| pieces.into_iter().chain([Bytes::from_static(b"}}\n\n")]).collect())
    }
}
