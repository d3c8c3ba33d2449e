//! A table in PostgreSQL as a sink's target.
//!
//! The position is a row of `millrace_sinks`, in the table's schema, and moves in the transaction that writes the
//! rows. It moves only from the value that this writer last saw, so of two writers one fails and writes nothing.

use std::time::Duration;

use millrace_incremental::{Changes, Epoch};
use millrace_scalar::{Column, SqlError, SqlResult, SqlState, text};
use postgres_protocol::escape::escape_literal;

use super::address::Address;
use super::connection::{Connection, Purpose, unexpected};
use super::statements::Statements;
use super::table::{Table, TableName};
use super::{Runtime, unique_name};
use crate::options::Options;
use crate::{Completion, FileAccess, Position, SinkWriter};

const POSITIONS: &str = "millrace_sinks";
const STATEMENT_ROWS: usize = 512;
/// Statements are sent once there is this much of them.
const SEND_BYTES: usize = 1 << 20;
/// A transaction ends with the epoch that takes it past this.
const TRANSACTION_BYTES: usize = 16 << 20;
const COMMIT_INTERVAL: Duration = Duration::from_millis(50);

/// A commit must be durable before its changes are forgotten here, and a writer that has vanished must not keep its
/// locks.
const SETTINGS: &str = "SET lock_timeout = '10s'; SET idle_in_transaction_session_timeout = '60s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

#[derive(Clone, Debug)]
pub struct PostgresSink {
    address: Address,
    table: TableName,
    /// The key of its position. Empty until `CREATE` has chosen it.
    id: String,
}

impl PostgresSink {
    pub(crate) fn new(options: Options) -> SqlResult<Self> {
        options.allow_only(&[&["connector", "table", "id"][..], &Address::OPTIONS].concat())?;
        let id = options.get("id").unwrap_or_default().to_owned();
        Ok(Self { address: Address::new(options)?, table: TableName::new(options)?, id })
    }

    /// Checks that the table takes these records, and gives the options to add to the sink.
    pub(crate) fn prepare(
        &self,
        name: &str,
        fields: &[Column],
        key: Option<&[usize]>,
        files: &FileAccess,
    ) -> SqlResult<Completion> {
        let id = if self.id.is_empty() { unique_name(name) } else { self.id.clone() };
        Runtime::new()?.block_on(async {
            let (mut connection, table) = self.connect(files).await?;
            connection.query(&Statements::new(&table, fields, key)?.trial()).await?;
            let positions = Positions::new(&table, &id);
            positions.create(&mut connection).await?;
            if positions.read(&mut connection).await?.is_some() {
                return Err(SqlError::new(SqlState::ObjectInUse, format!("another sink has the id \"{id}\"")));
            }
            connection.close().await;
            Ok(Completion { options: [("id".to_owned(), id.clone())].into(), ..Completion::default() })
        })
    }

    pub(crate) fn check_peer(&self, files: &FileAccess) -> SqlResult<()> {
        Runtime::new()?.block_on(async {
            let (connection, _) = self.connect(files).await?;
            connection.close().await;
            Ok(())
        })
    }

    pub(crate) fn open(&self, fields: &[Column], key: Option<&[usize]>, files: &FileAccess) -> SqlResult<Writer> {
        let runtime = Runtime::new()?;
        let (connection, statements, positions, position) = runtime.block_on(async {
            let (mut connection, table) = self.connect(files).await?;
            let (statements, positions) = (Statements::new(&table, fields, key)?, Positions::new(&table, &self.id));
            let position = positions.read(&mut connection).await?;
            SqlResult::Ok((connection, statements, positions, position))
        })?;
        let (sql, sent_bytes) = (Vec::new(), 0);
        Ok(Writer { connection, runtime, statements, positions, position, sql, sent_bytes })
    }

    /// Removes the position of a sink that has been dropped.
    pub(crate) fn release(&self, files: &FileAccess) -> SqlResult<()> {
        let released = Runtime::new()?.block_on(async {
            let (mut connection, table) = self.connect(files).await?;
            let Positions { table, id } = Positions::new(&table, &self.id);
            connection.query(&format!("DELETE FROM {table} WHERE id = {id}")).await?;
            connection.close().await;
            Ok(())
        });
        released.map_err(|error: SqlError| {
            SqlError::new(SqlState::Warning, format!("could not remove \"{}\" from {POSITIONS}: {error}", self.id))
        })
    }

    async fn connect(&self, files: &FileAccess) -> SqlResult<(Connection, Table)> {
        let mut connection = Connection::open(&self.address.resolved(files)?, Purpose::Queries, "millrace").await?;
        connection.query(SETTINGS).await?;
        Table::describe(&mut connection, &self.table).await.map(|table| (connection, table))
    }
}

/// The table of positions, and one sink's key in it. Both are quoted for SQL.
struct Positions {
    table: String,
    id: String,
}

impl Positions {
    fn new(target: &Table, id: &str) -> Self {
        Self { table: format!("{}.{POSITIONS}", target.schema), id: escape_literal(id) }
    }

    /// `IF NOT EXISTS` would need the privilege to create it even if it is there.
    async fn create(&self, connection: &mut Connection) -> SqlResult<()> {
        let lock = format!("BEGIN; SELECT FROM pg_advisory_xact_lock(hashtext('{POSITIONS}'))");
        connection.query(&lock).await?;
        let missing = format!("SELECT 1 WHERE to_regclass({}) IS NULL", escape_literal(&self.table));
        if connection.row::<1>(&missing).await?.is_some() {
            let sql = format!("CREATE TABLE {} (id text PRIMARY KEY, epoch bigint, checksum bigint)", self.table);
            connection.query(&sql).await.map_err(|error| error.hint(format!("Have somebody run: {sql}.")))?;
        }
        connection.query("COMMIT").await.map(drop)
    }

    /// The lock waits for a commit that an earlier writer has left under way.
    async fn read(&self, connection: &mut Connection) -> SqlResult<Option<Position>> {
        let sql = format!("SELECT epoch, checksum FROM {} WHERE id = {} FOR UPDATE", self.table, self.id);
        let Some([epoch, checksum]) = connection.row(&sql).await? else { return Ok(None) };
        let (epoch, checksum) =
            epoch.parse().ok().zip(checksum.parse().ok()).ok_or_else(|| unexpected("a position"))?;
        Ok(Some(Position { epoch, checksum }))
    }

    /// Gives a row if the position was `old`.
    fn advance(&self, old: Option<Position>, Position { epoch, checksum }: Position) -> String {
        let Self { table, id } = self;
        match old {
            None => {
                format!("INSERT INTO {table} VALUES ({id}, {epoch}, {checksum}) ON CONFLICT DO NOTHING RETURNING 1")
            }
            Some(old) => format!(
                "UPDATE {table} SET epoch = {epoch}, checksum = {checksum}
                 WHERE id = {id} AND epoch = {} AND checksum = {} RETURNING 1",
                old.epoch, old.checksum
            ),
        }
    }
}

pub(crate) struct Writer {
    /// Before the runtime, which must outlive it.
    connection: Connection,
    runtime: Runtime,
    statements: Statements,
    positions: Positions,
    position: Option<Position>,
    /// Of the open transaction: what has not been sent, and how much has.
    sql: Vec<u8>,
    sent_bytes: usize,
}

impl Writer {
    /// Says whether the statements gave a row.
    fn send(&mut self) -> SqlResult<bool> {
        let begin = if self.sent_bytes == 0 { "BEGIN;" } else { "" };
        let sql = [begin, text::from_utf8(&self.sql)?].concat();
        self.sent_bytes += sql.len();
        self.sql.clear();
        Ok(!self.runtime.block_on(self.connection.query(&sql))?.is_empty())
    }
}

impl SinkWriter for Writer {
    fn position(&self) -> Option<Position> {
        self.position
    }

    fn write(&mut self, _: Epoch, rows: &Changes) -> SqlResult<()> {
        for start in (0..rows.len()).step_by(STATEMENT_ROWS) {
            self.statements.write(&rows.slice(start, STATEMENT_ROWS.min(rows.len() - start)), &mut self.sql)?;
            if self.sql.len() >= SEND_BYTES {
                self.send()?;
            }
        }
        Ok(())
    }

    fn patience(&self) -> Duration {
        COMMIT_INTERVAL
    }

    fn is_full(&self) -> bool {
        self.sent_bytes >= TRANSACTION_BYTES
    }

    fn commit(&mut self, position: Position) -> SqlResult<()> {
        self.sql.extend(self.positions.advance(self.position, position).bytes());
        if !self.send()? {
            return Err(SqlError::new(SqlState::ObjectInUse, "another writer has moved the sink's position"));
        }
        self.runtime.block_on(self.connection.query("COMMIT"))?;
        (self.position, self.sent_bytes) = (Some(position), 0);
        Ok(())
    }
}
