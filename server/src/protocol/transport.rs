//! A client's socket: whole messages in, buffered messages out. Nothing else touches its bytes.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{BufMut, BytesMut};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use parking_lot::Mutex;
use pgwire::messages::Message;

const MAX_MESSAGE_BYTES: usize = 256 << 20;
const MAX_STARTUP_BYTES: usize = 10_000;
/// Output is sent when there is this much of it, which is what holds a query back for a slow client.
const BUFFER_BYTES: usize = 64 << 10;
/// How much input is read ahead to learn whether the client has gone.
const READ_AHEAD_BYTES: usize = 1 << 20;
const READ_AHEAD_INTERVAL: Duration = Duration::from_millis(250);

struct Socket {
    stream: Arc<TcpStream>,
    input: BytesMut,
    chunk: Box<[u8]>,
    read_timeout: Option<Duration>,
    last_read: Instant,
}

impl Socket {
    /// Whether anything arrived in time.
    fn read(&mut self) -> io::Result<bool> {
        let outcome = self.stream.as_ref().read(&mut self.chunk);
        self.last_read = Instant::now();
        match outcome {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            Ok(len) => {
                self.input.extend_from_slice(&self.chunk[..len]);
                Ok(true)
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => self.read(),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Whether `len` bytes are there before a silence of `timeout`.
    fn fill(&mut self, len: usize, timeout: Option<Duration>) -> SqlResult<bool> {
        while self.input.len() < len {
            if std::mem::replace(&mut self.read_timeout, timeout) != timeout {
                self.stream.set_read_timeout(timeout).map_err(connection_lost)?;
            }
            if !self.read().map_err(connection_lost)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The next message, whose length is at `offset`.
    fn frame(&mut self, offset: usize, limit: usize, timeout: Option<Duration>) -> SqlResult<Option<BytesMut>> {
        if !self.fill(offset + 4, timeout)? {
            return Ok(None);
        }
        let len = self.input[offset..offset + 4].iter().fold(0, |len, &byte| len << 8 | usize::from(byte));
        if len < 4 {
            return Err(SqlError::new(SqlState::ProtocolViolation, "invalid message length"));
        }
        if len > limit {
            let message = format!("a message of {len} bytes is longer than the limit of {limit}");
            return Err(SqlError::new(SqlState::ProgramLimitExceeded, message));
        }
        Ok(self.fill(offset + len, timeout)?.then(|| self.input.split_to(offset + len)))
    }

    fn read_ahead(&mut self) -> io::Result<()> {
        if self.last_read.elapsed() < READ_AHEAD_INTERVAL {
            return Ok(());
        }
        self.stream.set_nonblocking(true)?;
        let mut more = Ok(true);
        while matches!(more, Ok(true)) && self.input.len() < READ_AHEAD_BYTES {
            more = self.read();
        }
        self.stream.set_nonblocking(false).and(more.map(drop))
    }
}

pub(super) struct Transport {
    socket: Arc<Mutex<Socket>>,
    output: BytesMut,
}

impl Transport {
    pub fn new(stream: Arc<TcpStream>) -> Self {
        let chunk = vec![0; BUFFER_BYTES].into();
        let socket = Socket { stream, input: BytesMut::new(), chunk, read_timeout: None, last_read: Instant::now() };
        Self { socket: Arc::new(Mutex::new(socket)), output: BytesMut::new() }
    }

    /// A check, for a statement that runs long, that fails once the client has gone.
    pub fn presence_check(&self) -> impl Fn() -> SqlResult<()> + Send + Sync + use<> {
        let socket = self.socket.clone();
        move || socket.try_lock().map_or(Ok(()), |mut socket| socket.read_ahead().map_err(connection_lost))
    }

    /// One of the first messages, which have no type byte. `None` is a timeout, here and below.
    pub fn receive_untyped(&mut self, timeout: Duration) -> SqlResult<Option<BytesMut>> {
        self.socket.lock().frame(0, MAX_STARTUP_BYTES, Some(timeout))
    }

    pub fn receive(&mut self, timeout: Option<Duration>) -> SqlResult<Option<BytesMut>> {
        self.socket.lock().frame(1, MAX_MESSAGE_BYTES, timeout)
    }

    /// Waits for the next message to begin, and gives its type.
    pub fn peek_type(&mut self) -> SqlResult<u8> {
        let mut socket = self.socket.lock();
        while !socket.fill(1, None)? {}
        Ok(socket.input[0])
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
    pub fn refuse_encryption(&mut self) -> SqlResult<()> {
        self.output.put_u8(b'N');
        self.flush()
    }

    fn flush_if_full(&mut self) -> SqlResult<()> {
        if self.output.len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> SqlResult<()> {
        let written = self.socket.lock().stream.as_ref().write_all(&self.output);
        self.output.clear();
        if self.output.capacity() > 4 * BUFFER_BYTES {
            self.output = BytesMut::new();
        }
        written.map_err(connection_lost)
    }
}

fn connection_lost(error: io::Error) -> SqlError {
    SqlError::new(SqlState::ConnectionFailure, format!("connection to client lost: {error}"))
}
