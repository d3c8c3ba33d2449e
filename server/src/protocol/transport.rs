//! Whole messages in, buffered messages out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{BufMut, BytesMut};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use parking_lot::Mutex;
use pgwire::messages::Message;
use rustls::ServerConfig;

use super::socket::{Line, Socket};
use super::violation;

const MAX_MESSAGE_BYTES: usize = 256 << 20;
const MAX_LOGIN_MESSAGE_BYTES: usize = 10_000;
/// Output is sent when there is this much of it, which is what holds a query back for a slow client.
const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Transport {
    socket: Arc<Mutex<Socket>>,
    output: BytesMut,
}

impl Transport {
    pub fn new(line: Arc<Line>) -> Self {
        Self { socket: Arc::new(Mutex::new(Socket::new(line))), output: BytesMut::new() }
    }

    /// A check, for a statement that runs long, that fails once the client has gone.
    pub fn presence_check(&self) -> impl Fn() -> SqlResult<()> + Send + Sync + use<> {
        let socket = Arc::downgrade(&self.socket);
        move || socket.upgrade().and_then(|socket| Some(socket.try_lock()?.read_ahead())).unwrap_or(Ok(()))
    }

    /// The next message, whose length is at `offset`. `None` is the deadline, here and below.
    fn frame(&mut self, offset: usize, limit: usize, deadline: Option<Instant>) -> SqlResult<Option<BytesMut>> {
        let mut socket = self.socket.lock();
        if !socket.fill(offset + 4, deadline)? {
            return Ok(None);
        }
        let len = socket.input[offset..offset + 4].iter().fold(0, |len, &byte| len << 8 | usize::from(byte));
        if len < 4 {
            return Err(violation("invalid message length"));
        }
        if len > limit {
            let message = format!("a message of {len} bytes is longer than the limit of {limit}");
            return Err(SqlError::new(SqlState::ProgramLimitExceeded, message));
        }
        if !socket.fill(offset + len, deadline)? {
            return Ok(None);
        }
        let frame = socket.input.split_to(offset + len);
        if len > 16 * BUFFER_BYTES {
            // What is left would keep the whole of a large message's buffer for the rest of the session.
            socket.input = BytesMut::from(&socket.input[..]);
        }
        Ok(Some(frame))
    }

    /// One of the first messages, which have no type byte.
    pub fn receive_untyped(&mut self, deadline: Instant) -> SqlResult<Option<BytesMut>> {
        self.frame(0, MAX_LOGIN_MESSAGE_BYTES, Some(deadline))
    }

    pub fn receive_before_login(&mut self, deadline: Instant) -> SqlResult<Option<BytesMut>> {
        self.frame(1, MAX_LOGIN_MESSAGE_BYTES, Some(deadline))
    }

    pub fn receive(&mut self, timeout: Option<Duration>) -> SqlResult<Option<BytesMut>> {
        self.frame(1, MAX_MESSAGE_BYTES, timeout.map(|timeout| Instant::now() + timeout))
    }

    /// Waits for the next message to begin, and gives its first byte.
    pub fn peek(&mut self, deadline: Option<Instant>) -> SqlResult<Option<u8>> {
        let mut socket = self.socket.lock();
        Ok(socket.fill(1, deadline)?.then(|| socket.input[0]))
    }

    pub fn send(&mut self, message: &impl Message) -> SqlResult<()> {
        let start = self.output.len();
        if let Err(error) = message.encode(&mut self.output) {
            self.output.truncate(start);
            return Err(SqlError::new(SqlState::ProgramLimitExceeded, error.to_string()));
        }
        self.flush_if_full()
    }

    /// Sends a message that is one body of bytes, without building it first. For rows.
    pub fn send_body(&mut self, message_type: u8, body: &[u8]) -> SqlResult<()> {
        let len = i32::try_from(body.len() + 4)
            .map_err(|_| SqlError::new(SqlState::ProgramLimitExceeded, "a row is longer than 2 GB"))?;
        self.output.put_u8(message_type);
        self.output.put_i32(len);
        self.output.put_slice(body);
        self.flush_if_full()
    }

    /// Answers a request for encryption with the protocol's one bare byte.
    pub fn answer_encryption(&mut self, accepted: bool) -> SqlResult<()> {
        self.output.put_u8(if accepted { b'S' } else { b'N' });
        self.flush()
    }

    /// What has been received and not yet read must be part of the handshake, so no plain text gets past it.
    pub fn start_tls(&mut self, config: Arc<ServerConfig>) -> SqlResult<()> {
        self.socket.lock().start_tls(config)
    }

    pub fn is_encrypted(&self) -> bool {
        self.socket.lock().is_encrypted()
    }

    fn flush_if_full(&mut self) -> SqlResult<()> {
        if self.output.len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> SqlResult<()> {
        let written = self.socket.lock().write(&self.output);
        self.output.clear();
        if self.output.capacity() > 4 * BUFFER_BYTES {
            self.output = BytesMut::new();
        }
        written
    }
}
