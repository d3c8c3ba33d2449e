//! What a stream shows: its request resolved against the catalog, into shares of live queries.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use millrace_planner::Context;
use millrace_planner::access::RoleId;
use millrace_planner::dashboard::{Body, Layout, Widget, WidgetKind};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use serde::Deserialize;
use serde_json::Value;

use super::dashboards::{Visible, arguments, describe};
use super::definition::Draft;
use super::payload::Scalars;
use crate::database::live::{Frame, Hub, LiveQuery, Share, Shown};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Subject {
    dashboard: Option<String>,
    definition: Option<Draft>,
    queries: Option<BTreeMap<String, String>>,
    #[serde(default)]
    inputs: Scalars,
}

pub(super) struct Page {
    /// The data of the `dashboard` event.
    pub heading: Option<Value>,
    pub tiles: Vec<Tile>,
    /// Whether the viewer has the privileges with which the queries read.
    is_trusted: bool,
}

/// A widget that has a result.
pub(super) struct Tile {
    pub name: String,
    source: Result<Share, Shown>,
    /// Whether it met the limit on live queries, which others may have left since.
    pub was_refused: bool,
}

impl Page {
    /// `None` while the tile's query is catching up.
    pub fn result<'a>(&self, tile: &'a Tile, frame: &'a Frame) -> Option<&'a Bytes> {
        let shown = match &tile.source {
            Ok(share) => frame.result(share)?,
            Err(failure) => failure,
        };
        Some(if self.is_trusted { &shown.whole } else { &shown.discreet })
    }
}

impl Subject {
    pub fn resolve(&self, hub: &Arc<Hub>, context: &Context) -> SqlResult<Page> {
        let tiles = |layout: &Layout, bodies: Vec<SqlResult<Option<Body>>>, reader: RoleId| {
            let tile = |(widget, body): (&Widget, SqlResult<Option<Body>>)| {
                let body = body.map(|body| body.filter(|_| widget.kind != WidgetKind::Form)).transpose()?;
                let query = body.and_then(|body| {
                    let arguments = arguments(layout, &body, &self.inputs, &Scalars::new(), context.env)?;
                    let (row_limit, marks_changes) = (widget.kind.row_limit(), self.queries.is_some());
                    Ok(LiveQuery { reader, body, arguments, row_limit, marks_changes })
                });
                let (is_sound, source) = (query.is_ok(), query.and_then(|query| hub.join(query, context.role)));
                let was_refused = is_sound && source.is_err();
                Some(Tile { name: widget.name.clone(), source: source.map_err(Shown::failure), was_refused })
            };
            layout.widgets.iter().zip(bodies).filter_map(tile).collect()
        };
        match (&self.dashboard, &self.definition, &self.queries) {
            (Some(name), None, None) => {
                let visible = Visible::find(name, context)?;
                let dashboard = visible.dashboard();
                let tiles = tiles(&dashboard.layout, dashboard.bodies.iter().cloned().map(Ok).collect(), visible.owner);
                Ok(Page { heading: Some(visible.describe(context)), tiles, is_trusted: visible.is_editable })
            }
            (None, Some(draft), None) => {
                let (layout, mistakes) = draft.layout()?;
                let bind =
                    |(widget, mistake): (_, Option<_>)| mistake.map_or_else(|| layout.bind(widget, context), Err);
                let bodies: Vec<_> = layout.widgets.iter().zip(mistakes).map(bind).collect();
                let sound: Vec<_> = bodies.iter().map(|body| body.clone().ok().flatten()).collect();
                let heading = Some(describe(&draft.name, &layout, &sound, true, context));
                Ok(Page { heading, tiles: tiles(&layout, bodies, context.role), is_trusted: true })
            }
            (None, None, Some(queries)) => {
                let mut layout = Layout::default();
                for (name, sql) in queries {
                    let (name, sql) = (name.clone(), Some(sql.clone()));
                    layout.add(Widget { name, kind: WidgetKind::Table, options: Default::default(), ty: None, sql })?;
                }
                let bodies = layout.widgets.iter().map(|widget| layout.bind(widget, context)).collect();
                Ok(Page { heading: None, tiles: tiles(&layout, bodies, context.role), is_trusted: true })
            }
            _ => {
                let message = "the request must have one of dashboard, definition and queries";
                Err(SqlError::new(SqlState::ProtocolViolation, message))
            }
        }
    }
}
