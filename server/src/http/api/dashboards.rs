//! Stored dashboards: finding, listing and describing them, and submitting their forms.

use std::sync::Arc;

use axum::Json;
use axum::extract::Path;
use millrace_planner::access::{Object, Privileges, RoleId};
use millrace_planner::catalog::Relation;
use millrace_planner::dashboard::{Body, Dashboard, Layout, WidgetKind};
use millrace_planner::{Context, Parameter};
use millrace_scalar::{Column, Datum, Env, SqlError, SqlResult, SqlState};
use serde::Deserialize;
use serde_json::{Value, json};

use super::definition;
use super::payload::{Payload, Scalar, Scalars, parameter};
use super::save::revision;
use crate::http::error::without_position;
use crate::http::sql::Unattended;
use crate::http::visit::Visit;
use crate::http::{HttpError, names};
use crate::json;

/// An input's value is kept for as long as its query runs.
const MAX_INPUT_BYTES: usize = 8192;

/// A dashboard that the context's role may see.
pub(super) struct Visible {
    relation: Arc<Relation>,
    pub owner: RoleId,
    pub is_editable: bool,
}

impl Visible {
    pub fn find(name: &str, context: &Context) -> SqlResult<Self> {
        let found = names::find(name, |name| context.catalog.dashboard(name));
        let missing = || SqlError::new(SqlState::UndefinedObject, format!("dashboard {name:?} does not exist"));
        Self::new(found.ok_or_else(missing)?, context)
    }

    fn new(relation: Arc<Relation>, Context { access, role, .. }: &Context) -> SqlResult<Self> {
        access.require(*role, Privileges::SELECT, &relation)?;
        let object = Object::Relation(relation.id);
        Ok(Self { relation, owner: access.owner(&object), is_editable: access.owns(*role, &object) })
    }

    pub fn dashboard(&self) -> &Dashboard {
        self.relation.dashboard().expect("it was found among the dashboards")
    }

    pub fn describe(&self, context: &Context) -> Value {
        let mut layout = self.dashboard().current_layout(context.catalog);
        layout.widgets.iter_mut().filter(|_| !self.is_editable).for_each(|widget| widget.sql = None);
        describe(&names::spell(&self.relation.name), &layout, &self.dashboard().bodies, self.is_editable, context)
    }
}

pub(super) fn describe(
    name: &str,
    layout: &Layout,
    bodies: &[Option<Body>],
    is_editable: bool,
    context: &Context,
) -> Value {
    let mut definition = definition::to_json(name, layout);
    let is_read_only = (context.setting)("transaction_read_only").is_some_and(|value| value == "on");
    for (index, body) in bodies.iter().enumerate().filter(|(index, _)| layout.widgets[*index].kind == WidgetKind::Form)
    {
        let parameters = body.iter().flat_map(|body| &body.parameters);
        let nulls: Vec<Parameter> = parameters.clone().map(|column| (Datum::Null, column.ty.clone())).collect();
        let fields: Vec<Column> = parameters.filter(|column| layout.input(&column.name).is_none()).cloned().collect();
        let is_denied = |error: SqlError| error.state == SqlState::InsufficientPrivilege;
        let is_allowed = body.as_ref().is_some_and(|body| !body.plan_form(context, &nulls).is_err_and(is_denied));
        let widget = &mut definition["widgets"][index];
        (widget["fields"], widget["allowed"]) = (json::columns(&fields), (is_allowed && !is_read_only).into());
    }
    json!({ "definition": definition, "editable": is_editable })
}

/// The values of a statement's parameters: each is an input, or else one of the fields.
pub(super) fn arguments(
    layout: &Layout,
    body: &Body,
    inputs: &Scalars,
    fields: &Scalars,
    env: &Env,
) -> SqlResult<Vec<Parameter>> {
    let argument = |Column { name, ty }: &Column| {
        let Some(input) = layout.input(name) else {
            let value = fields.get(name).and_then(Option::as_ref);
            return parameter(value, ty, env).map_err(|error| error.context(format!("field \"{name}\"")));
        };
        let value = match inputs.get(name) {
            Some(Some(Scalar(value))) if value.len() > MAX_INPUT_BYTES => {
                Err(SqlError::new(SqlState::ProgramLimitExceeded, format!("an input can hold {MAX_INPUT_BYTES} bytes")))
            }
            Some(value) => parameter(value.as_ref(), ty, env),
            None => input.default_value(env).map(|value| (value, ty.clone())),
        };
        value.map_err(|error| error.context(input.describe()))
    };
    body.parameters.iter().map(argument).collect()
}

fn role_name<'a>(role: RoleId, context: &Context<'a>) -> &'a str {
    context.access.role(role).map_or("public", |role| &role.name)
}

pub(super) async fn list(visit: Visit) -> Result<Json<Value>, HttpError> {
    let mut all: Vec<_> =
        visit.database.snapshot().catalog.relations().filter(|it| it.dashboard().is_some()).cloned().collect();
    all.sort_by(|first, second| first.name.cmp(&second.name));
    let summary = |visible: Visible, context: &Context| {
        let Layout { options, widgets } = &visible.dashboard().layout;
        json!({
            "name": names::spell(&visible.relation.name),
            "title": options.get("title"),
            "description": options.get("description"),
            "owner": role_name(visible.owner, context),
            "widgets": widgets.len(),
            "editable": visible.is_editable,
        })
    };
    let summaries = move |context: &Context| {
        all.into_iter().filter_map(|it| Visible::new(it, context).ok()).map(|it| summary(it, context)).collect()
    };
    Ok(Json(visit.run(|session, _| Ok(session.planning(summaries))).await?))
}

pub(super) async fn show(visit: Visit, Path(name): Path<String>) -> Result<Json<Value>, HttpError> {
    let describe = move |context: &Context| {
        let visible = Visible::find(&name, context)?;
        let grants = context.access.grants(&Object::Relation(visible.relation.id));
        let viewers = grants.filter(|(_, held)| visible.is_editable && held.contains(Privileges::SELECT));
        let mut description = visible.describe(context);
        description["shared_with"] = viewers.map(|(role, _)| role_name(role, context)).collect();
        description["revision"] = json!(visible.is_editable.then(|| revision(&visible.dashboard().layout)));
        Ok(description)
    };
    Ok(Json(visit.run(|session, _| session.planning(describe)).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Submission {
    #[serde(default)]
    values: Scalars,
    #[serde(default)]
    inputs: Scalars,
}

pub(super) async fn submit(
    visit: Visit,
    Path((name, form)): Path<(String, String)>,
    Payload(Submission { values, inputs }): Payload<Submission>,
) -> Result<Json<Value>, HttpError> {
    let answer = visit.run(move |session, _| {
        let visible = session.planning(|context| Visible::find(&name, context))?;
        let Dashboard { layout, bodies } = visible.dashboard();
        let mut widgets = layout.widgets.iter().zip(bodies);
        let Some((_, Some(body))) = widgets.find(|(it, _)| it.kind == WidgetKind::Form && it.name == form) else {
            return Err(SqlError::new(SqlState::UndefinedObject, format!("dashboard {name:?} has no form {form:?}")));
        };
        let is_field =
            |name: &String| layout.input(name).is_none() && body.parameters.iter().any(|it| it.name == *name);
        if let Some(unknown) = values.keys().find(|name| !is_field(name)) {
            return Err(SqlError::new(SqlState::UndefinedParameter, format!("form {form:?} has no field {unknown:?}")));
        }
        let (arguments, mut client) =
            (arguments(layout, body, &inputs, &values, &session.env())?, Unattended::default());
        session.start_timer();
        let tag = session.submit(body, &arguments, &mut client).map_err(without_position)?;
        Ok(json!({ "tag": tag, "notices": client.notices() }))
    });
    Ok(Json(answer.await?))
}
