//! What a request must pass before its handler: that no other site has sent it, and its login.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use millrace_planner::access::{ADMIN_NAME, denied};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use tokio::sync::Semaphore;

use super::HttpError;
use crate::login::{Login, Logins};

pub(super) struct Guard {
    logins: Arc<Logins>,
    is_encrypted: bool,
    /// Passwords are checked one at a time, so that wrong ones cannot take up the machine.
    turn: Arc<Semaphore>,
}

impl Guard {
    pub fn new(logins: Arc<Logins>, is_encrypted: bool) -> Self {
        Self { logins, is_encrypted, turn: Arc::new(Semaphore::new(1)) }
    }

    fn check_site(&self, headers: &HeaderMap) -> SqlResult<()> {
        let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        // A page can point a name of its own at this machine, and then it has the same origin.
        if self.logins.trusts_everybody() && !is_loopback(host) {
            return Err(denied("the Host header names another machine".into())
                .hint("Use localhost or a loopback address, or set MILLRACE_PASSWORD."));
        }
        // A proxy in front of a plain port may be what speaks TLS.
        let is_own = |origin: &HeaderValue| match origin.to_str().ok().and_then(|origin| origin.split_once("://")) {
            Some(("https", site)) => site.eq_ignore_ascii_case(host),
            Some(("http", site)) => site.eq_ignore_ascii_case(host) && !self.is_encrypted,
            _ => false,
        };
        if headers.get_all(header::ORIGIN).iter().all(is_own) {
            return Ok(());
        }
        Err(denied("requests from another origin are refused".into()))
    }

    async fn log_in(&self, credentials: Option<(String, String)>) -> SqlResult<Login> {
        if self.logins.trusts_everybody() {
            return self.logins.admit(credentials.as_ref().map_or(ADMIN_NAME, |(name, _)| name));
        }
        let (name, password) = credentials.ok_or_else(|| {
            SqlError::new(SqlState::InvalidAuthorizationSpecification, "a login is required")
                .hint("Send a role's name and password by Basic authentication.")
        })?;
        if !self.logins.remembers(&name, &password) {
            let (turn, logins, name) = (self.turn.clone().acquire_owned().await, self.logins.clone(), name.clone());
            let check = move || {
                let _turn = turn;
                if logins.remembers(&name, &password) { Ok(()) } else { logins.check_password(&name, &password) }
            };
            let checked = tokio::task::spawn_blocking(check).await;
            let checked = checked.map_err(|error| SqlError::internal(error.to_string()))?;
            checked.inspect_err(|error| tracing::warn!("refusing an HTTP request: {error}"))?;
        }
        self.logins.admit(&name)
    }
}

pub(super) async fn check_site(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    guard.check_site(request.headers())?;
    let mut response = next.run(request).await;
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Ok(response)
}

pub(super) async fn log_in(
    State(guard): State<Arc<Guard>>,
    mut request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let credentials = request.headers_mut().remove(header::AUTHORIZATION).and_then(|header| basic_credentials(&header));
    let login = guard.log_in(credentials).await?;
    request.extensions_mut().insert(login);
    Ok(next.run(request).await)
}

fn basic_credentials(header: &HeaderValue) -> Option<(String, String)> {
    let (scheme, encoded) = header.to_str().ok()?.split_once(' ')?;
    let decoded = String::from_utf8(BASE64.decode(encoded.trim()).ok()?).ok()?;
    let (name, password) = decoded.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some((name.to_owned(), password.to_owned()))
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_start_matches('[').trim_end_matches(']');
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}
