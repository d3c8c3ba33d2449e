//! The PostgreSQL protocol. `pgwire` encodes and decodes the messages; their order is decided here.
//!
//! Each connection has one thread, which reads a message, runs its statement and writes the rows. So
//! a round trip changes threads only to commit, and a client that reads slowly holds back only its
//! own query.

mod authentication;
mod client;
mod connection;
mod extended;
mod registry;
mod socket;
mod startup;
mod transport;

use bytes::BytesMut;
use millrace_scalar::{SqlError, SqlResult, SqlState, text};
use pgwire::messages::{DecodeContext, PgWireFrontendMessage as Request, ProtocolVersion};

pub(crate) use registry::Connections;

/// Decodes a whole message that has a type byte.
pub(crate) fn decode(mut frame: BytesMut) -> SqlResult<Request> {
    // `pgwire` would replace invalid UTF-8, and read a string that has no end as empty.
    let (mut rest, strings) = match frame[0] {
        b'Q' | b'E' | b'f' => (&frame[5..], 1),
        b'P' | b'B' => (&frame[5..], 2),
        b'D' | b'C' => (frame.get(6..).unwrap_or_default(), 1),
        _ => (&frame[5..], 0),
    };
    for _ in 0..strings {
        let end = memchr::memchr(0, rest).ok_or_else(|| violation("invalid string in message"))?;
        text::from_utf8(&rest[..end])?;
        rest = &rest[end + 1..];
    }
    if frame[0] == b'Q' && !rest.is_empty() {
        return Err(violation("invalid message format").detail("The query holds a zero byte."));
    }
    let mut context = DecodeContext::new(ProtocolVersion::PROTOCOL3_0);
    (context.awaiting_frontend_ssl, context.awaiting_frontend_startup) = (false, false);
    let request = Request::decode(&mut frame, &context);
    request.map_err(|error| violation(error.to_string()))?.ok_or_else(|| violation("invalid message format"))
}

fn violation(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::ProtocolViolation, message)
}
