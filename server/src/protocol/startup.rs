//! From a new socket to a session: encryption, the start-up message and authentication.

use std::net::SocketAddr;
use std::time::Instant;

use bytes::{Buf, BytesMut};
use millrace_connectors::machine_clock;
use millrace_scalar::{SqlError, SqlResult, SqlState, text};
use pgwire::messages::cancel::CancelRequest;
use pgwire::messages::startup::{
    Authentication, BackendKeyData, GssEncRequest, NegotiateProtocolVersion, SecretKey, SslRequest, Startup,
};
use pgwire::messages::{DecodeContext, Message};

use super::authentication::check_password;
use super::registry::{CancelKey, Registration};
use super::transport::Transport;
use super::violation;
use crate::database::{Backend, Seat};
use crate::login::{Login, Tls};
use crate::session::{Identity, Session, Settings};

/// The first byte of a client that begins TLS without asking.
const TLS_HANDSHAKE: u8 = 0x16;

/// `None` if the client only came to cancel a statement.
pub(super) fn start(transport: &mut Transport, registration: &Registration) -> SqlResult<Option<(Session, Seat)>> {
    let connections = &registration.connections;
    let deadline = Instant::now() + connections.limits.login_timeout;
    let frame = negotiate_encryption(transport, connections.tls.as_ref(), deadline)?;
    if CancelRequest::is_cancel_request_packet(&frame) {
        let mut fields = &frame[8..];
        if let (Ok(process_id), Ok(secret)) = (fields.try_get_i32(), fields.try_get_i32()) {
            connections.cancel(CancelKey { process_id, secret });
        }
        return Ok(None);
    }
    let mut parameters = read_parameters(transport, frame)?;
    let mut take = |name| parameters.iter().position(|(key, _)| key == name).map(|index| parameters.remove(index).1);
    let user = take("user").filter(|user| !user.is_empty()).ok_or_else(|| {
        SqlError::new(SqlState::InvalidAuthorizationSpecification, "no user name specified in startup packet")
    })?;
    let database = take("database").filter(|name| !name.is_empty()).unwrap_or_else(|| user.clone());
    let mut requested = parse_options(&take("options").unwrap_or_default())?;
    requested.append(&mut parameters);

    let Login { name: user, role } = log_in(transport, registration, &user, deadline)?;
    let (CancelKey { process_id, secret }, line) = (registration.key, registration.line.clone());
    let backend = Backend {
        process_id,
        role,
        user: user.clone(),
        database: database.clone(),
        client: line.stream.peer_addr().ok(),
        server: line.stream.local_addr().ok(),
        is_encrypted: transport.is_encrypted(),
        started: machine_clock(),
        interrupt: registration.interrupt.clone(),
        hang_up: Box::new(move |reason| line.hang_up(reason)),
        activity: Default::default(),
    };
    let seat = connections.database.seat(backend, connections.limits.connections)?;
    transport.send(&Authentication::Ok)?;
    let settings = Settings::new(&user, connections.database.snapshot().catalog.access.role(role), &requested)?;
    tracing::debug!(process_id, user, database, "session started");
    let identity = Identity { user, role, database, process_id };
    let session = Session::new(connections.database.clone(), identity, settings, registration.interrupt.clone());
    session.check_role()?;
    transport.send(&BackendKeyData::new(process_id, SecretKey::I32(secret)))?;
    Ok(Some((session, seat)))
}

fn log_in(transport: &mut Transport, registration: &Registration, user: &str, deadline: Instant) -> SqlResult<Login> {
    let (logins, tls) = (&registration.connections.logins, registration.connections.tls.as_ref());
    if tls.is_some() && !transport.is_encrypted() {
        check_may_skip_tls(registration.line.stream.peer_addr().ok())?;
    }
    if !logins.trusts_everybody() {
        let binding = tls.filter(|_| transport.is_encrypted()).and_then(|tls| tls.channel_binding.as_deref());
        check_password(transport, logins, user, binding, deadline)?;
    }
    logins.admit(user)
}

fn check_may_skip_tls(peer: Option<SocketAddr>) -> SqlResult<()> {
    if peer.is_some_and(|peer| peer.ip().to_canonical().is_loopback()) {
        return Ok(());
    }
    Err(SqlError::new(SqlState::InvalidAuthorizationSpecification, "a connection from another machine must use TLS")
        .hint("Connect with sslmode=verify-full or sslmode=require."))
}

pub(super) fn too_slow() -> SqlError {
    SqlError::new(SqlState::QueryCanceled, "canceling authentication due to timeout")
}

/// Begins TLS if both sides have it, declines GSSAPI, and gives the first message that asks for neither.
fn negotiate_encryption(transport: &mut Transport, tls: Option<&Tls>, deadline: Instant) -> SqlResult<BytesMut> {
    if let Some(tls) = tls
        && transport.peek(Some(deadline))? == Some(TLS_HANDSHAKE)
    {
        transport.start_tls(tls.postgres.clone())?;
    }
    for _ in 0..3 {
        let frame = transport.receive_untyped(deadline)?.ok_or_else(too_slow)?;
        let asks_for_tls = SslRequest::is_ssl_request_packet(&frame);
        if !asks_for_tls && !GssEncRequest::is_gss_enc_request_packet(&frame) {
            return Ok(frame);
        } else if transport.is_encrypted() {
            break;
        }
        let accepted = tls.filter(|_| asks_for_tls);
        transport.answer_encryption(accepted.is_some())?;
        accepted.map_or(Ok(()), |tls| transport.start_tls(tls.postgres.clone()))?;
    }
    Err(violation("encryption was asked for again after it was settled"))
}

/// Also tells a client that asks for a later protocol that this is 3.0.
fn read_parameters(transport: &mut Transport, mut frame: BytesMut) -> SqlResult<Vec<(String, String)>> {
    let invalid = || violation("invalid startup packet");
    let mut body = &frame[4..];
    let (Ok(major), Ok(minor)) = (body.try_get_u16(), body.try_get_u16()) else { return Err(invalid()) };
    if major != 3 {
        return Err(SqlError::unsupported(format!(
            "unsupported frontend protocol {major}.{minor}: server supports 3.0"
        )));
    }
    body.split(|&byte| byte == 0).try_for_each(|string| text::from_utf8(string).map(drop))?;
    let startup = Startup::decode(&mut frame, &DecodeContext::default()).ok().flatten().ok_or_else(invalid)?;
    let (extensions, parameters): (Vec<_>, _) =
        startup.parameters.into_iter().partition(|(name, _)| name.starts_with("_pq_."));
    if minor > 0 || !extensions.is_empty() {
        let unknown = extensions.into_iter().map(|(name, _)| name).collect();
        transport.send(&NegotiateProtocolVersion::new(Startup::PROTOCOL_VERSION_3_0, unknown))?;
    }
    Ok(parameters)
}

/// The settings in `-c name=value --name=value`, where a backslash keeps a space in its word.
fn parse_options(options: &str) -> SqlResult<Vec<(String, String)>> {
    let mut words = vec![String::new()];
    let mut characters = options.chars();
    while let Some(character) = characters.next() {
        let last = words.len() - 1;
        match character {
            '\\' => words[last].extend(characters.next()),
            _ if character.is_whitespace() => words.push(String::new()),
            _ => words[last].push(character),
        }
    }
    let mut words = words.iter().map(String::as_str).filter(|word| !word.is_empty());
    let mut settings = Vec::new();
    while let Some(word) = words.next() {
        let assignment = if word == "-c" { words.next() } else { word.strip_prefix("-c").or(word.strip_prefix("--")) };
        let (name, value) = assignment.and_then(|assignment| assignment.split_once('=')).ok_or_else(|| {
            SqlError::new(SqlState::SyntaxError, format!("invalid connection option: {word}"))
                .hint("Write each setting as -c name=value.")
        })?;
        settings.push((name.replace('-', "_"), value.to_owned()));
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::check_may_skip_tls;

    #[test]
    fn only_a_client_on_this_machine_may_skip_tls() {
        let refusal = |peer: &str| check_may_skip_tls(peer.parse().ok()).err().map(|error| error.state.code());
        for local in ["127.0.0.1:1", "127.1.2.3:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert_eq!(refusal(local), None, "{local}");
        }
        for remote in ["192.0.2.1:1", "[2001:db8::1]:1", "[::ffff:192.0.2.1]:1", "unknown"] {
            assert_eq!(refusal(remote), Some("28000"), "{remote}");
        }
    }
}
