//! A dashboard's definition as JSON, and `POST /api/definition`, which turns that into a statement or back.

use axum::Json;
use millrace_planner::catalog::Options;
use millrace_planner::dashboard::options::{self, Takes};
use millrace_planner::dashboard::{Layout, Widget, WidgetKind};
use millrace_planner::written;
use millrace_scalar::{SqlError, SqlResult, SqlState, SqlType};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::payload::{Payload, Scalar, Scalars};
use crate::http::visit::Visit;
use crate::http::{HttpError, names};
use crate::json;

/// It may have the members that the server adds.
#[derive(Deserialize)]
pub(super) struct Draft {
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    options: Scalars,
    widgets: Vec<DraftWidget>,
}

#[derive(Deserialize)]
struct DraftWidget {
    name: String,
    kind: WidgetKind,
    #[serde(default)]
    options: Scalars,
    #[serde(rename = "type")]
    ty: Option<String>,
    sql: Option<String>,
}

impl Draft {
    /// Also gives each widget's mistake. The layout leaves out what is wrong, so that the rest can be shown.
    pub fn layout(&self) -> SqlResult<(Layout, Vec<Option<SqlError>>)> {
        let (options, mistake) = checked_options(None, &self.options);
        mistake.map_or(Ok(()), Err)?;
        let (mut layout, mut mistakes) = (Layout { options, widgets: Vec::new() }, Vec::new());
        for DraftWidget { name, kind, options, ty, sql } in &self.widgets {
            let (is_input, (options, mistake)) = (*kind == WidgetKind::Input, checked_options(Some(*kind), options));
            let ty = is_input.then(|| written::data_type(ty.as_deref().unwrap_or("text")));
            let mistake = mistake.or(ty.clone().and_then(Result::err));
            let sql = sql.clone().filter(|sql| !sql.trim().is_empty()).or_else(|| (!is_input).then(String::new));
            let widget =
                Widget { name: name.clone(), kind: *kind, options, ty: ty.map(|ty| ty.unwrap_or(SqlType::Text)), sql };
            mistakes.push(mistake.map(|mistake| mistake.context(widget.describe())));
            layout.add(widget)?;
        }
        Ok((layout, mistakes))
    }
}

fn checked_options(kind: Option<WidgetKind>, written: &Scalars) -> (Options, Option<SqlError>) {
    let (mut checked, mut mistake) = (Options::new(), None);
    for (name, Scalar(value)) in written.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))) {
        mistake = mistake.or(options::set(&mut checked, kind, name, value).err());
    }
    (checked, mistake)
}

pub(super) fn to_json(name: &str, layout: &Layout) -> Value {
    let widget = |Widget { name, kind, options, ty, sql }: &Widget| {
        let mut widget = json!({ "name": name, "kind": kind, "options": options_json(options), "sql": sql });
        if let Some(ty) = ty {
            (widget["type"], widget["category"]) = (format!("{ty:#}").into(), json::category(ty).into());
        }
        widget
    };
    json!({ "name": name, "options": options_json(&layout.options), "widgets": Value::from_iter(layout.widgets.iter().map(widget)) })
}

fn options_json(options: &Options) -> Map<String, Value> {
    let value = |takes, written: &str| match takes {
        Takes::Text | Takes::Column | Takes::Columns => written.into(),
        Takes::Flag | Takes::Real | Takes::Integer(..) => written.parse().unwrap_or_default(),
    };
    options::listed(options).map(|(name, takes, written)| (name.to_owned(), value(takes, written))).collect()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Conversion {
    sql: Option<String>,
    definition: Option<Draft>,
    #[serde(default)]
    replace: bool,
}

pub(super) async fn convert(visit: Visit, Payload(request): Payload<Conversion>) -> Result<Json<Value>, HttpError> {
    let answer = visit.run(move |session, _| {
        let sql = match (request.sql, request.definition) {
            (Some(sql), None) => sql,
            (None, Some(draft)) => statement(&draft, request.replace)?,
            _ => {
                return Err(SqlError::new(
                    SqlState::ProtocolViolation,
                    "the request must have one of sql and definition",
                ));
            }
        };
        match &session.parse(&sql)?[..] {
            [only] if let Some((name, layout)) = only.dashboard() => {
                Ok(json!({ "definition": to_json(&name, layout), "sql": sql }))
            }
            _ => Err(SqlError::new(SqlState::SyntaxError, "expected one CREATE DASHBOARD statement")),
        }
    });
    Ok(Json(answer.await?))
}

pub(super) fn statement(draft: &Draft, or_replace: bool) -> SqlResult<String> {
    let (mut layout, mistakes) = draft.layout()?;
    mistakes.into_iter().flatten().next().map_or(Ok(()), Err)?;
    layout.trim_statements()?;
    let name = names::parse(&draft.name);
    if name.name.is_empty() || layout.widgets.iter().any(|widget| widget.name.is_empty()) {
        return Err(SqlError::new(SqlState::InvalidName, "a dashboard and each of its widgets need a name"));
    }
    Ok(layout.statement(&name, or_replace))
}
