//! From a new socket to a session: encryption, the start-up message and authentication.

use std::time::Duration;

use bytes::{Buf, BytesMut};
use millrace_scalar::{SqlError, SqlResult, SqlState, text};
use pgwire::messages::cancel::CancelRequest;
use pgwire::messages::startup::{
    Authentication, BackendKeyData, GssEncRequest, NegotiateProtocolVersion, SecretKey, SslRequest, Startup,
};
use pgwire::messages::{DecodeContext, Message};

use super::registry::{CancelKey, Registration};
use super::transport::Transport;
use super::violation;
use crate::session::{Identity, Session, Settings};

const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);

/// `None` if the client only came to cancel a statement.
pub(super) fn start(transport: &mut Transport, registration: &Registration) -> SqlResult<Option<Session>> {
    let connections = &registration.connections;
    let frame = negotiate_encryption(transport)?;
    if CancelRequest::is_cancel_request_packet(&frame) {
        let mut fields = &frame[8..];
        if let (Ok(process_id), Ok(secret)) = (fields.try_get_i32(), fields.try_get_i32()) {
            connections.cancel(CancelKey { process_id, secret });
        }
        return Ok(None);
    }
    let mut parameters = read_parameters(transport, frame)?;
    connections.check_room()?;
    let mut take = |name| parameters.iter().position(|(key, _)| key == name).map(|index| parameters.remove(index).1);
    let user = take("user").filter(|user| !user.is_empty()).ok_or_else(|| {
        SqlError::new(SqlState::InvalidAuthorizationSpecification, "no user name specified in startup packet")
    })?;
    let database = take("database").filter(|name| !name.is_empty()).unwrap_or_else(|| user.clone());
    let mut requested = parse_options(&take("options").unwrap_or_default())?;
    requested.append(&mut parameters);

    // The server listens only on loopback, and trusts whoever can reach it.
    transport.send(&Authentication::Ok)?;
    let settings = Settings::new(&user, &requested)?;
    let CancelKey { process_id, secret } = registration.key;
    transport.send(&BackendKeyData::new(process_id, SecretKey::I32(secret)))?;
    tracing::debug!(process_id, user, database, "session started");
    let identity = Identity { user, database, process_id };
    Ok(Some(Session::new(connections.database.clone(), identity, settings, registration.interrupt.clone())))
}

/// Declines TLS and GSSAPI, and gives the first message that asks for neither.
fn negotiate_encryption(transport: &mut Transport) -> SqlResult<BytesMut> {
    for _ in 0..3 {
        let frame = transport.receive_untyped(STARTUP_TIMEOUT)?.ok_or_else(|| violation("no startup packet came"))?;
        if !SslRequest::is_ssl_request_packet(&frame) && !GssEncRequest::is_gss_enc_request_packet(&frame) {
            return Ok(frame);
        }
        transport.refuse_encryption()?;
    }
    Err(violation("encryption was asked for again after it was declined"))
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
