//! The messages by which a client proves its password.

use std::time::Instant;

use bytes::{Buf, BytesMut};
use millrace_scalar::SqlResult;
use pgwire::messages::startup::Authentication;

use super::startup::too_slow;
use super::transport::Transport;
use super::violation;
use crate::login::scram::{BOUND_MECHANISM, Exchange, MECHANISM, malformed};
use crate::login::{Logins, wrong_password};

/// `binding` is the hash of the certificate, on a connection that has one.
pub(super) fn check_password(
    transport: &mut Transport,
    logins: &Logins,
    user: &str,
    binding: Option<&[u8]>,
    deadline: Instant,
) -> SqlResult<()> {
    let mechanisms = binding.map(|_| BOUND_MECHANISM).into_iter().chain([MECHANISM]).map(str::to_owned).collect();
    let first = ask(transport, &Authentication::SASL(mechanisms), deadline)?;
    let (mechanism, mut rest) = first.split_at(memchr::memchr(0, &first).ok_or_else(malformed)?);
    rest.advance(1);
    if rest.try_get_u32().ok().is_none_or(|len| len as usize != rest.len()) {
        return Err(malformed());
    }
    let exchange = Exchange::start(logins.verifier(user), as_text(mechanism)?, as_text(rest)?, binding)?;
    let last = ask(transport, &Authentication::SASLContinue(exchange.challenge.clone().into()), deadline)?;
    let proof = exchange.finish(as_text(&last)?)?.ok_or_else(|| wrong_password(user))?;
    transport.send(&Authentication::SASLFinal(proof.into()))
}

/// Gives the body of the client's answer.
fn ask(transport: &mut Transport, question: &Authentication, deadline: Instant) -> SqlResult<BytesMut> {
    transport.send(question)?;
    transport.flush()?;
    let mut frame = transport.receive_before_login(deadline)?.ok_or_else(too_slow)?;
    match frame[0] {
        b'p' => Ok(frame.split_off(5)),
        other => Err(violation(format!("expected SASL response, got message type {other}"))),
    }
}

fn as_text(bytes: &[u8]) -> SqlResult<&str> {
    str::from_utf8(bytes).map_err(|_| malformed())
}
