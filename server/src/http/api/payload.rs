//! The JSON body of a request, and the values in it.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use millrace_planner::Parameter;
use millrace_scalar::{Datum, Env, SqlError, SqlResult, SqlState, SqlType, text};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::http::HttpError;

const PATIENCE: Duration = Duration::from_secs(60);

/// No string in it holds a NUL, so each can be a text value.
pub(super) struct Payload<T, const MAX_BYTES: usize = { 4 << 20 }>(pub T);

impl<T: DeserializeOwned, S: Sync, const MAX_BYTES: usize> FromRequest<S> for Payload<T, MAX_BYTES> {
    type Rejection = HttpError;

    async fn from_request(request: Request, _: &S) -> Result<Self, HttpError> {
        let invalid = |message: String| SqlError::new(SqlState::ProtocolViolation, message);
        // A form on another site cannot send this type.
        let media_type = request.headers().get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok()?.split(';').next());
        if !media_type.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json")) {
            let error = invalid("the request's body must be JSON".into()).hint("Send Content-Type: application/json.");
            return Err(HttpError { status: StatusCode::UNSUPPORTED_MEDIA_TYPE, error });
        }
        let body = tokio::time::timeout(PATIENCE, axum::body::to_bytes(request.into_body(), MAX_BYTES)).await;
        let body = body.map_err(|_| invalid("the request's body did not arrive whole".into()))?.map_err(|_| {
            let message = format!("the request is past the limit of {} KiB", MAX_BYTES >> 10);
            SqlError::new(SqlState::ProgramLimitExceeded, message)
        })?;
        if text::from_utf8(&body)?.split("\\\\").any(|part| part.contains("\\u0000")) {
            text::from_utf8(&[0])?;
        }
        let parsed = serde_json::from_slice(&body).map_err(|error| invalid(format!("invalid request: {error}")))?;
        Ok(Self(parsed))
    }
}

/// A string, a number or a boolean, as text.
#[derive(Clone)]
pub(super) struct Scalar(pub String);

/// By name. `None` is NULL.
pub(super) type Scalars = BTreeMap<String, Option<Scalar>>;

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            value @ (Value::Number(_) | Value::Bool(_)) => Ok(Self(value.to_string())),
            _ => Err(D::Error::custom("expected a string, a number or a boolean")),
        }
    }
}

pub(super) fn parameter(value: Option<&Scalar>, ty: &SqlType, env: &Env) -> SqlResult<Parameter> {
    Ok((value.map_or(Ok(Datum::Null), |Scalar(written)| text::parse(written, ty, env))?, ty.clone()))
}
