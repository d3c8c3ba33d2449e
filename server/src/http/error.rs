//! Errors as HTTP responses: a status, and the SQL error as JSON.

use axum::Json;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use millrace_scalar::{SqlError, SqlState};
use serde_json::Value;

use crate::json;

pub(super) struct HttpError {
    pub status: StatusCode,
    pub error: SqlError,
}

impl HttpError {
    pub fn not_found(message: impl Into<String>) -> Self {
        SqlError::new(SqlState::UndefinedObject, message).into()
    }

    pub fn wrong_method(method: &Method) -> Self {
        let error = SqlError::unsupported(format!("this path does not take {method} requests"))
            .hint("The Allow header lists the methods that it takes.");
        Self { status: StatusCode::METHOD_NOT_ALLOWED, error }
    }

    pub fn body(&self) -> Value {
        json::error(&self.error)
    }
}

/// For an error whose position counts in a text that the client has not sent.
pub(super) fn without_position(mut error: SqlError) -> SqlError {
    error.position = None;
    error
}

impl From<SqlError> for HttpError {
    fn from(error: SqlError) -> Self {
        let status = match (error.state, &error.state.code()[..2]) {
            (_, "28") => StatusCode::UNAUTHORIZED,
            (SqlState::InsufficientPrivilege, _) => StatusCode::FORBIDDEN,
            (SqlState::UndefinedTable | SqlState::UndefinedObject, _) | (_, "3F") => StatusCode::NOT_FOUND,
            (SqlState::SnapshotTooOld, _) => StatusCode::GONE,
            (SqlState::ProgramLimitExceeded, _) => StatusCode::PAYLOAD_TOO_LARGE,
            (SqlState::DiskFull, _) => StatusCode::INSUFFICIENT_STORAGE,
            (_, "23" | "40" | "55") => StatusCode::CONFLICT,
            (_, "53" | "57") => StatusCode::SERVICE_UNAVAILABLE,
            (_, "58" | "XX") => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Self { status, error }
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.body())).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static("Basic realm=\"Millrace\", charset=\"UTF-8\"");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}
