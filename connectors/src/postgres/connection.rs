//! A connection to PostgreSQL: simple queries, and the two-way copy of replication, which `tokio-postgres` lacks.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::address::{Address, SslMode};
use super::tls;
use super::wire::{Cell, Cursor};

/// The limit on a row, which is one message.
const MAX_MESSAGE_BYTES: usize = 256 << 20;
const READ_BYTES: usize = 64 << 10;
const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);

/// Whatever the server's defaults are, values are spelled as Millrace reads and writes them, and no timeout cuts a copy
/// short. Older versions lack the last two timeouts.
const SETTINGS: &str = "SET DateStyle = 'ISO, YMD'; SET IntervalStyle = postgres; SET TimeZone = 'UTC';
    SET extra_float_digits = 3; SET bytea_output = hex; SET statement_timeout = 0; SET lock_timeout = 0;
    SET idle_in_transaction_session_timeout = 0; SET default_transaction_isolation = 'read committed';
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN ('idle_session_timeout', 'transaction_timeout')";

/// The conditions that keep their SQLSTATE. Any other that is not about the data is taken for a passing fault.
const KNOWN_STATES: [SqlState; 14] = [
    SqlState::FeatureNotSupported,
    SqlState::NotNullViolation,
    SqlState::UniqueViolation,
    SqlState::CheckViolation,
    SqlState::ReadOnlySqlTransaction,
    SqlState::InsufficientPrivilege,
    SqlState::SyntaxError,
    SqlState::InvalidName,
    SqlState::UndefinedColumn,
    SqlState::UndefinedObject,
    SqlState::UndefinedTable,
    SqlState::GeneratedAlways,
    SqlState::InvalidSchemaName,
    SqlState::ObjectNotInPrerequisiteState,
];

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Queries,
    /// It also takes queries.
    Replication,
}

pub(super) struct Connection {
    socket: Box<dyn Socket>,
    input: BytesMut,
    peer: String,
    /// How long the server may be silent when an answer is due.
    pub patience: Duration,
}

impl Connection {
    pub async fn open(address: &Address, purpose: Purpose, application: &str) -> SqlResult<Self> {
        let failed = |cause: &dyn Display| failure(format!("could not connect to {address}: {cause}"));
        let open = async {
            let socket = connect(address).await.map_err(|error| failed(&error))?;
            let mut connection =
                Self { socket, input: BytesMut::new(), peer: address.to_string(), patience: DEFAULT_PATIENCE };
            connection.log_in(address, purpose, application).await?;
            connection.query(SETTINGS).await.map(|_| connection)
        };
        timeout(address.connect_timeout, open).await.map_err(|_| failed(&"it did not answer in time"))?
    }

    /// Runs statements and gives all their rows, in which NULL is empty. After an error the connection is of no use.
    pub async fn query(&mut self, sql: &str) -> SqlResult<Vec<Vec<String>>> {
        self.start(sql).await?;
        let mut rows = Vec::new();
        while let Some(row) = self.next_row().await? {
            let text = |cell: Cell| match cell {
                Cell::Text(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
                Cell::Null | Cell::Unchanged => String::new(),
            };
            rows.push(row.into_iter().map(text).collect());
        }
        Ok(rows)
    }

    /// The first row of a query that gives `N` columns.
    pub async fn row<const N: usize>(&mut self, sql: &str) -> SqlResult<Option<[String; N]>> {
        Ok(self.rows(sql).await?.into_iter().next())
    }

    pub async fn rows<const N: usize>(&mut self, sql: &str) -> SqlResult<Vec<[String; N]>> {
        let rows = self.query(sql).await?.into_iter();
        rows.map(|row| row.try_into().map_err(|_| unexpected("a row"))).collect()
    }

    pub async fn start(&mut self, sql: &str) -> SqlResult<()> {
        self.send(|out| frontend::query(sql, out)).await
    }

    /// The next row of what was started, or `None` once that is done or has become a two-way copy.
    pub async fn next_row(&mut self) -> SqlResult<Option<Vec<Cell>>> {
        loop {
            match self.answer().await? {
                (b'D', body) => return Cursor(body).data_row().map(Some),
                (b'Z' | b'W', _) => return Ok(None),
                _ => {}
            }
        }
    }

    /// Waits without limit, and loses nothing if it is cancelled.
    pub async fn receive_copy(&mut self) -> SqlResult<Bytes> {
        loop {
            match self.buffered_copy()? {
                Some(data) => return Ok(data),
                None => self.fill().await?,
            }
        }
    }

    /// The next piece of the copy, if it has arrived.
    pub fn buffered_copy(&mut self) -> SqlResult<Option<Bytes>> {
        match self.buffered()? {
            None => Ok(None),
            Some((b'd', data)) => Ok(Some(data)),
            Some(_) => Err(self.lost(&"it has ended the replication")),
        }
    }

    pub async fn send_copy(&mut self, data: &[u8]) -> SqlResult<()> {
        self.send(|out| frontend::CopyData::new(data).map(|message| message.write(out))).await
    }

    /// Spares the server's log a complaint.
    pub async fn close(mut self) {
        let terminate = |out: &mut BytesMut| {
            frontend::terminate(out);
            Ok(())
        };
        let _ = self.send(terminate).await;
    }

    pub fn lost(&self, cause: &dyn Display) -> SqlError {
        failure(format!("lost the connection to {}: {cause}", self.peer))
    }

    async fn log_in(&mut self, address: &Address, purpose: Purpose, application: &str) -> SqlResult<()> {
        let (user, database) = (address.user.as_str(), address.database.as_str());
        let parameters =
            [("user", user), ("database", database), ("client_encoding", "UTF8"), ("application_name", application)];
        let replication = (purpose == Purpose::Replication).then_some(("replication", "database"));
        self.send(|out| frontend::startup_message(parameters.into_iter().chain(replication), out)).await?;
        let refused = |cause: &dyn Display| {
            SqlError::new(
                SqlState::InvalidAuthorizationSpecification,
                format!("could not log in to {address}: {cause}"),
            )
        };
        let password = || address.password.as_deref().map(str::as_bytes).ok_or_else(|| refused(&"it needs a password"));
        let mut scram: Option<ScramSha256> = None;
        loop {
            let mut request = match self.answer().await? {
                (b'R', body) => Cursor(body),
                (b'Z', _) if scram.is_none() => return Ok(()),
                (b'Z', _) => return Err(refused(&"it did not prove that it knows the password")),
                _ => continue,
            };
            match (request.u32()?, &mut scram) {
                (0, None) => {}
                (3, None) => {
                    let password = password()?;
                    self.send(|out| frontend::password_message(password, out)).await?;
                }
                (5, None) => {
                    let hash = md5_hash(user.as_bytes(), password()?, request.u32()?.to_be_bytes());
                    self.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
                }
                (10, None) => {
                    let exchange = scram.insert(ScramSha256::new(password()?, ChannelBinding::unsupported()));
                    self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, exchange.message(), out)).await?;
                }
                (11, Some(exchange)) => {
                    exchange.update(&request.0).map_err(|error| refused(&error))?;
                    self.send(|out| frontend::sasl_response(exchange.message(), out)).await?;
                }
                (12, Some(exchange)) => {
                    exchange.finish(&request.0).map_err(|error| refused(&error))?;
                    scram = None;
                }
                _ => return Err(refused(&"it asks for a method other than SCRAM, MD5 and a plain password")),
            }
        }
    }

    async fn send(&mut self, encode: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> SqlResult<()> {
        let mut message = BytesMut::new();
        let write = async {
            encode(&mut message)?;
            self.socket.write_all(&message).await?;
            self.socket.flush().await
        };
        let written = timeout(self.patience, write).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        written.map_err(|error| self.lost(&error))
    }

    async fn answer(&mut self) -> SqlResult<(u8, Bytes)> {
        loop {
            if let Some(message) = self.buffered()? {
                return Ok(message);
            }
            let filled = timeout(self.patience, self.fill()).await;
            filled.map_err(|_| self.lost(&"it did not answer in time"))??;
        }
    }

    async fn fill(&mut self) -> SqlResult<()> {
        self.input.reserve(READ_BYTES);
        match self.socket.read_buf(&mut self.input).await {
            Ok(0) => Err(self.lost(&"the server has closed it")),
            Ok(_) => Ok(()),
            Err(error) => Err(self.lost(&error)),
        }
    }

    /// The tag and the body of the next message that is not a notice.
    fn buffered(&mut self) -> SqlResult<Option<(u8, Bytes)>> {
        while let Some(&[tag, ref length @ ..]) = self.input.first_chunk::<5>() {
            let length = (u32::from_be_bytes(*length) as usize).checked_sub(4).ok_or_else(|| unexpected("a frame"))?;
            if length > MAX_MESSAGE_BYTES && matches!(tag, b'D' | b'd') {
                let message = format!("a row of {length} bytes is past the limit of {} MB", MAX_MESSAGE_BYTES >> 20);
                return Err(SqlError::new(SqlState::ProgramLimitExceeded, message));
            } else if length > MAX_MESSAGE_BYTES {
                return Err(self.lost(&"it does not speak PostgreSQL's protocol"));
            } else if self.input.len() < 5 + length {
                break;
            }
            self.input.advance(5);
            let body = self.input.split_to(length).freeze();
            match tag {
                b'E' => return Err(self.report(&body)),
                b'N' | b'S' | b'A' => {}
                _ => return Ok(Some((tag, body))),
            }
        }
        Ok(None)
    }

    fn report(&self, fields: &[u8]) -> SqlError {
        let field = |tag| {
            let value = fields.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[tag]));
            value.map(|value| String::from_utf8_lossy(value).into_owned())
        };
        let code = field(b'C').unwrap_or_default();
        let state = KNOWN_STATES.into_iter().find(|state| state.code() == code).unwrap_or(match code.get(..2) {
            Some("28") => SqlState::InvalidAuthorizationSpecification,
            Some("21" | "22" | "23" | "42" | "P0") => SqlState::DataException,
            _ => SqlState::ConnectionFailure,
        });
        let mut error = SqlError::new(state, format!("{} says: {}", self.peer, field(b'M').unwrap_or_default()));
        (error.detail, error.hint) = (field(b'D'), field(b'H'));
        error
    }
}

async fn connect(address: &Address) -> io::Result<Box<dyn Socket>> {
    let mut socket = TcpStream::connect((address.host.as_str(), address.port)).await?;
    socket.set_nodelay(true)?;
    if address.ssl_mode == SslMode::Disable {
        return Ok(Box::new(socket));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await?;
    match socket.read_u8().await? {
        b'S' => Ok(Box::new(tls::secure(socket, address).await?)),
        b'N' if address.ssl_mode == SslMode::Prefer => Ok(Box::new(socket)),
        b'N' => Err(io::Error::other("it does not offer TLS, which sslmode requires")),
        _ => Err(io::Error::other("it does not speak PostgreSQL's protocol")),
    }
}

fn failure(message: String) -> SqlError {
    SqlError::new(SqlState::ConnectionFailure, message)
}

pub(super) fn unexpected(what: &str) -> SqlError {
    SqlError::new(SqlState::ProtocolViolation, format!("PostgreSQL has sent {what} that could not be understood"))
}
