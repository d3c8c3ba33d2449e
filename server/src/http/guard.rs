//! What a request must pass before its handler: that no other site has sent it, and its login.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use millrace_planner::access::{ADMIN_NAME, denied};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use tokio::sync::Semaphore;

use super::HttpError;
use crate::login::{Login, Logins, ticket};

/// On every response.
const SAFETY_HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; \
         font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    ),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

pub(super) struct Guard {
    pub logins: Arc<Logins>,
    is_encrypted: bool,
    /// Passwords are checked one at a time, so that wrong ones cannot take up the machine.
    turn: Arc<Semaphore>,
}

impl Guard {
    pub fn new(logins: Arc<Logins>, is_encrypted: bool) -> Self {
        Self { logins, is_encrypted, turn: Arc::new(Semaphore::new(1)) }
    }

    fn check_site(&self, headers: &HeaderMap) -> SqlResult<()> {
        let host = host(headers);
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

    /// By Basic authentication, or else by the cookie.
    pub async fn identify(&self, headers: &HeaderMap) -> SqlResult<Login> {
        if let Some((name, password)) = headers.get(header::AUTHORIZATION).and_then(basic_credentials) {
            return self.log_in(name, password).await;
        }
        let (prefix, lists) = (cookie_prefix(headers), headers.get_all(header::COOKIE).into_iter());
        let mut cookies = lists.filter_map(|list| list.to_str().ok()).flat_map(|list| list.split(';'));
        match cookies.find_map(|cookie| self.logins.redeem_ticket(cookie.trim().strip_prefix(&prefix)?)) {
            Some(name) => self.logins.admit(&name),
            None if self.logins.trusts_everybody() => self.logins.admit(ADMIN_NAME),
            None => Err(SqlError::new(SqlState::InvalidAuthorizationSpecification, "a login is required")
                .hint("Send a role's name and password by Basic authentication.")),
        }
    }

    /// The `Set-Cookie` that stores a ticket, or with none, removes it.
    pub fn cookie(&self, request: &HeaderMap, ticket: Option<&str>) -> String {
        let is_secure =
            self.is_encrypted || request.get(header::ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https:"));
        let (seconds, secure) =
            (ticket.map_or(0, |_| ticket::LIFETIME.as_secs()), if is_secure { "; Secure" } else { "" });
        let (prefix, ticket) = (cookie_prefix(request), ticket.unwrap_or_default());
        format!("{prefix}{ticket}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}")
    }

    pub async fn log_in(&self, name: String, password: String) -> SqlResult<Login> {
        if !self.logins.trusts_everybody() && !self.logins.remembers(&name, &password) {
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

pub(super) async fn check_site(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let checked = guard.check_site(request.headers());
    let is_api = request.uri().path().starts_with("/api/");
    let mut response = match checked {
        Ok(()) => next.run(request).await,
        Err(error) => HttpError::from(error).into_response(),
    };
    let headers = response.headers_mut();
    for (name, value) in SAFETY_HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    if is_api {
        // A browser would answer the challenge with a dialog of its own.
        headers.remove(header::WWW_AUTHENTICATE);
    }
    response
}

pub(super) async fn require_login(
    State(guard): State<Arc<Guard>>,
    mut request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let login = guard.identify(request.headers()).await?;
    request.extensions_mut().insert(login);
    Ok(next.run(request).await)
}

fn host(headers: &HeaderMap) -> &str {
    headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default()
}

/// A browser keeps one set of cookies for all the ports of a host, so the name has the port in it.
fn cookie_prefix(headers: &HeaderMap) -> String {
    format!("millrace_{}=", host(headers).parse::<Authority>().ok().and_then(|host| host.port_u16()).unwrap_or(0))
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
