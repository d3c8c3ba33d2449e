//! A client's bytes, through TLS once that has begun.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use rustls::{ServerConfig, ServerConnection};

const CHUNK_BYTES: usize = 64 << 10;
/// How much input is read ahead to learn whether the client has gone.
const READ_AHEAD_BYTES: usize = 1 << 20;
const READ_AHEAD_INTERVAL: Duration = Duration::from_millis(250);
/// How often a write to a client that does not read looks whether it should give up.
const WRITE_PATIENCE: Duration = Duration::from_millis(500);

/// The part of a connection that other threads hold, to end it.
pub(super) struct Line {
    pub stream: TcpStream,
    farewell: OnceLock<SqlError>,
}

impl Line {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(false)?;
        stream.set_write_timeout(Some(WRITE_PATIENCE))?;
        Ok(Self { stream, farewell: OnceLock::new() })
    }

    /// Ends the session, whatever it is doing, and has it tell the client why.
    pub fn hang_up(&self, reason: SqlError) {
        self.farewell.get_or_init(|| reason);
        // Wakes a session that waits for a message. It fails only if the client has gone already.
        self.stream.shutdown(Shutdown::Read).ok();
    }

    pub fn check_open(&self) -> SqlResult<()> {
        self.farewell.get().cloned().map_or(Ok(()), Err)
    }

    fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match (&self.stream).write(bytes) {
                Ok(len) => bytes = &bytes[len..],
                Err(error) if is_pause(&error) => {}
                Err(error) => return Err(error),
            }
            if !bytes.is_empty() && self.farewell.get().is_some() {
                return Err(ErrorKind::ConnectionAborted.into());
            }
        }
        Ok(())
    }
}

pub(super) struct Socket {
    line: Arc<Line>,
    tls: Option<Box<ServerConnection>>,
    /// Decrypted.
    pub input: BytesMut,
    chunk: Box<[u8]>,
    read_timeout: Option<Duration>,
    last_read: Instant,
}

impl Socket {
    pub fn new(line: Arc<Line>) -> Self {
        let chunk = vec![0; CHUNK_BYTES].into();
        Self { line, tls: None, input: BytesMut::new(), chunk, read_timeout: None, last_read: Instant::now() }
    }

    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    /// The input so far is taken as the start of the handshake, which goes on as more is read.
    pub fn start_tls(&mut self, config: Arc<ServerConfig>) -> SqlResult<()> {
        let mut tls = ServerConnection::new(config).map_err(|error| SqlError::internal(error.to_string()))?;
        tls.set_buffer_limit(None);
        let early = self.input.split();
        decrypt(self.tls.insert(Box::new(tls)), &early, &mut self.input).map_err(connection_lost)
    }

    /// Reads what has arrived. `false` is nothing, in the time allowed.
    fn read(&mut self) -> io::Result<bool> {
        let outcome = (&self.line.stream).read(&mut self.chunk);
        self.last_read = Instant::now();
        match (outcome, &mut self.tls) {
            (Ok(0), _) => return Err(ErrorKind::UnexpectedEof.into()),
            (Ok(len), None) => self.input.extend_from_slice(&self.chunk[..len]),
            (Ok(len), Some(tls)) => decrypt(tls, &self.chunk[..len], &mut self.input)?,
            (Err(error), _) if is_pause(&error) => return Ok(false),
            (Err(error), _) => return Err(error),
        }
        Ok(true)
    }

    /// Whether `len` bytes are there by the deadline.
    pub fn fill(&mut self, len: usize, deadline: Option<Instant>) -> SqlResult<bool> {
        while self.input.len() < len {
            let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if timeout == Some(Duration::ZERO) {
                return Ok(false);
            } else if std::mem::replace(&mut self.read_timeout, timeout) != timeout {
                self.line.stream.set_read_timeout(timeout).map_err(connection_lost)?;
            }
            // The client may be waiting for our part of the handshake.
            self.send_records().and_then(|()| self.read()).map_err(connection_lost)?;
        }
        Ok(true)
    }

    /// Fails once the client has gone.
    pub fn read_ahead(&mut self) -> SqlResult<()> {
        if self.last_read.elapsed() < READ_AHEAD_INTERVAL {
            return Ok(());
        }
        self.line.stream.set_nonblocking(true).map_err(connection_lost)?;
        let mut more = Ok(true);
        while matches!(more, Ok(true)) && self.input.len() < READ_AHEAD_BYTES {
            more = self.read();
        }
        self.line.stream.set_nonblocking(false).and(more.map(drop)).map_err(connection_lost)
    }

    pub fn write(&mut self, bytes: &[u8]) -> SqlResult<()> {
        let written = match &mut self.tls {
            Some(tls) => tls.writer().write_all(bytes).and_then(|()| self.send_records()),
            None => self.line.write_all(bytes),
        };
        written.map_err(connection_lost)
    }

    fn send_records(&mut self) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return Ok(()) };
        let mut records = Vec::new();
        while tls.wants_write() {
            tls.write_tls(&mut records)?;
        }
        self.line.write_all(&records)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
            self.line.hang_up(connection_lost(ErrorKind::ConnectionAborted.into()));
            // The client may have gone, and then nobody is left to tell.
            self.send_records().ok();
        }
    }
}

fn decrypt(tls: &mut ServerConnection, mut records: &[u8], input: &mut BytesMut) -> io::Result<()> {
    // Nothing is read after the client's closing alert.
    while !records.is_empty() && tls.read_tls(&mut records)? > 0 {
        let len = tls.process_new_packets().map_err(io::Error::other)?.plaintext_bytes_to_read();
        let start = input.len();
        input.resize(start + len, 0);
        tls.reader().read_exact(&mut input[start..])?;
    }
    Ok(())
}

fn is_pause(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
}

fn connection_lost(error: io::Error) -> SqlError {
    SqlError::new(SqlState::ConnectionDoesNotExist, format!("connection to client lost: {error}"))
}
