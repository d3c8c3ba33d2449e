//! The thread that copies a table, follows its changes, and connects again whenever it must.
//!
//! The slot is confirmed only up to a position that is in Millrace's log. So it always holds what a restart needs,
//! and a slot that is ahead of the log shows that somebody else has read from it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use millrace_scalar::{SqlError, SqlResult, SqlState};
use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio::time::{Instant, sleep_until, timeout};
use xxhash_rust::xxh3::xxh3_64;

use super::connection::{Connection, Purpose, unexpected};
use super::feed::{Change, Feed, Transaction};
use super::shape::{KnownColumn, cannot_follow};
use super::source::PostgresSource;
use super::table::Table;
use super::wire::{Lsn, Message, Tuple, status_update};

/// The socket is not read while this much waits for the coordinator. It is also the size of a part of the copy.
const QUEUE_BYTES: usize = 64 << 20;
/// After a failure the wait doubles from the first of these to the second.
const RETRY: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(5)];
/// How often the server is asked for a sign of life, and the table's definition is looked at.
const HEARTBEAT: Duration = Duration::from_secs(10);
const MAX_SILENCE: Duration = Duration::from_secs(60);
/// A new slot waits for all open transactions, and the copy may begin with a sort.
const COPY_PATIENCE: Duration = Duration::from_secs(1800);

pub(super) struct Replication {
    pub source: Arc<PostgresSource>,
    pub feed: Arc<Feed>,
}

/// One connection's place in the stream.
struct Stream {
    connection: Connection,
    /// For queries, which a connection takes no more once it streams.
    control: Connection,
    table: u32,
    /// The names of the fields' columns, and where they are in the tuples that now arrive.
    names: Vec<String>,
    positions: Vec<usize>,
    open: Option<Transaction>,
    owes_reply: bool,
}

impl Replication {
    pub async fn run(self) {
        let mut pause = RETRY[0];
        loop {
            let Err(error) = self.attempt(&mut pause).await;
            if is_final(&error) {
                return self.feed.tell_reader(|state| state.failure = Some(error));
            }
            self.feed.tell_reader(|state| state.retrying = Some(error));
            let _ = timeout(pause, self.feed.nudge.notified()).await;
            pause = (pause * 2).min(RETRY[1]);
        }
    }

    async fn attempt(&self, pause: &mut Duration) -> SqlResult<Infallible> {
        let PostgresSource { address, slot, .. } = &*self.source;
        let mut connection = Connection::open(address, Purpose::Replication, slot).await?;
        let mut control = Connection::open(address, Purpose::Queries, slot).await?;
        let [system, _, _, _] = connection.row("IDENTIFY_SYSTEM").await?.ok_or_else(|| unexpected("no identity"))?;
        let is_copied = self.feed.state.lock().received > Lsn(0);
        if !is_copied {
            self.feed.state.lock().shape.columns.fill(None);
        }
        let (table, columns) = self.inspect(&mut control).await?;
        let fingerprint = xxh3_64(format!("{system}/{}", table.oid).as_bytes());
        if is_copied {
            if self.feed.state.lock().shape.fingerprint != fingerprint {
                return Err(self.source.changed("it is not the table that was copied"));
            }
            self.check_slot(&mut control).await?;
        }
        {
            let shape = &mut self.feed.state.lock().shape;
            shape.fingerprint = fingerprint;
            for (known, &column) in shape.columns.iter_mut().zip(&columns) {
                known.get_or_insert(KnownColumn { number: table.columns[column].number, ty: table.columns[column].ty });
            }
        }
        if !is_copied {
            self.copy(&mut connection, &table, &columns).await?;
        }
        self.source.check_publication(&mut control, self.source.publication(), &table).await?;
        let publication = escape_identifier(self.source.publication()).replace('\'', "''");
        let (slot, start) = (escape_identifier(slot), self.feed.state.lock().received);
        let options = format!("proto_version '1', publication_names '{publication}'");
        connection.query(&format!("START_REPLICATION SLOT {slot} LOGICAL {start} ({options})")).await?;
        self.feed.tell_reader(|state| state.retrying = None);
        *pause = RETRY[0];
        let names = columns.iter().map(|&column| table.columns[column].name.clone()).collect();
        let (table, positions) = (table.oid, Vec::new());
        self.follow(Stream { connection, control, table, names, positions, open: None, owes_reply: false }).await
    }

    async fn inspect(&self, control: &mut Connection) -> SqlResult<(Table, Vec<usize>)> {
        let table = Table::describe(control, &self.source.table).await.map_err(|error| match error.state {
            SqlState::UndefinedTable | SqlState::WrongObjectType => {
                self.source.changed("it has been dropped or renamed")
            }
            _ => error,
        })?;
        let shape = self.feed.state.lock().shape.clone();
        self.source.verify(&table, &shape).map(|columns| (table, columns))
    }

    async fn check_slot(&self, control: &mut Connection) -> SqlResult<()> {
        let slot = &self.source.slot;
        let sql = "SELECT confirmed_flush_lsn, wal_status FROM pg_replication_slots WHERE slot_name =";
        let problem = match control.row(&format!("{sql} {}", escape_literal(slot))).await? {
            None => "no longer exists",
            Some([_, status]) if status == "lost" => "has lost changes that PostgreSQL could not keep",
            Some([confirmed, _]) if Lsn::parse(&confirmed)? > self.feed.state.lock().received => {
                "has moved past what this database has read, as it would after a savepoint"
            }
            Some(_) => return Ok(()),
        };
        Err(cannot_follow(format!("replication slot \"{slot}\" {problem}")))
    }

    /// Makes a new slot, and reads the table as it is where the slot begins. That view of it ends with the
    /// connection, so a copy that was cut short starts again, and first removes the rows that it had given.
    async fn copy(&self, connection: &mut Connection, table: &Table, columns: &[usize]) -> SqlResult<()> {
        let (source, slot) = (&self.source, escape_identifier(&self.source.slot));
        connection.patience = COPY_PATIENCE;
        let sql = format!("SELECT 1 FROM pg_replication_slots WHERE slot_name = {}", escape_literal(&source.slot));
        if connection.row::<1>(&sql).await?.is_some() {
            connection.query(&format!("DROP_REPLICATION_SLOT {slot}")).await?;
        }
        if let Some(sql) = source.publishing(table) {
            connection.query(&sql).await?;
        }
        connection.query("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ").await?;
        let created = connection.row(&format!("CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput USE_SNAPSHOT")).await?;
        let [_, start, _, _] = created.ok_or_else(|| unexpected("no slot"))?;
        self.feed.tell_reader(|state| state.retrying = None);
        connection.start(&source.select(table, columns)).await?;
        let mut part = Transaction::default();
        if !source.is_append_only {
            part.push(Change::Truncate)?;
        }
        while let Some(row) = connection.next_row().await? {
            if row.len() != columns.len() {
                return Err(unexpected("a row"));
            }
            part.push(Change::Insert(row))?;
            // An append-only source could not take a part back.
            if part.bytes >= QUEUE_BYTES && !source.is_append_only {
                while self.feed.state.lock().queued_bytes > 0 {
                    self.feed.nudge.notified().await;
                }
                self.feed.tell_reader(|state| state.enqueue(std::mem::take(&mut part)));
            }
        }
        connection.query("COMMIT").await?;
        part.end = Lsn::parse(&start)?;
        self.feed.tell_reader(|state| state.enqueue(part));
        Ok(())
    }

    async fn follow(&self, mut stream: Stream) -> SqlResult<Infallible> {
        let (mut heard, mut heartbeat) = (Instant::now(), Instant::now() + HEARTBEAT);
        let (mut confirmed, mut answered) = (Lsn(0), 0);
        loop {
            let (received, durable, last_mark, has_room) = {
                let state = self.feed.state.lock();
                (state.received, state.durable, state.last_mark, state.queued_bytes < QUEUE_BYTES)
            };
            let is_due = Instant::now() >= heartbeat;
            if !has_room {
                heard = Instant::now();
            } else if is_due && heard.elapsed() > MAX_SILENCE {
                return Err(stream.connection.lost(&"it has gone silent"));
            }
            if std::mem::take(&mut stream.owes_reply) || is_due || durable > confirmed {
                stream.connection.send_copy(&status_update(received, durable, is_due)).await?;
                confirmed = durable;
            }
            if is_due || last_mark > answered {
                // A table can be dropped, or have its values rewritten, without a word in the stream.
                let (table, _) = self.inspect(&mut stream.control).await?;
                if table.oid != stream.table {
                    return Err(self.source.changed("it is not the table that was copied"));
                }
                self.source.check_publication(&mut stream.control, self.source.publication(), &table).await?;
                heartbeat = if is_due { Instant::now() + HEARTBEAT } else { heartbeat };
            }
            if last_mark > answered {
                let end = end_of_log(&mut stream.control).await?;
                self.feed.tell_reader(|state| state.marked.push_back((last_mark, end)));
                answered = last_mark;
            }
            tokio::select! {
                data = stream.connection.receive_copy(), if has_room => {
                    heard = Instant::now();
                    let mut next = Some(data?);
                    while let Some(data) = next {
                        self.take(&mut stream, Message::parse(data)?)?;
                        next = stream.connection.buffered_copy()?;
                    }
                    if self.feed.state.lock().received > received {
                        (self.feed.waker)();
                    }
                }
                () = self.feed.nudge.notified() => {}
                () = sleep_until(heartbeat) => {}
            }
        }
    }

    fn take(&self, stream: &mut Stream, message: Message) -> SqlResult<()> {
        let change = match message {
            Message::Row { table, is_insert, old, new } if table == stream.table => {
                let fields = |tuple: Tuple| {
                    let cells = stream.positions.iter().map(|&position| tuple.get(position).cloned());
                    let cells = cells.collect::<Option<Tuple>>().filter(|cells| !cells.is_empty());
                    cells.ok_or_else(|| unexpected("a row"))
                };
                match (old.map(fields).transpose()?, new.map(fields).transpose()?) {
                    (_, Some(new)) if is_insert => Change::Insert(new),
                    (old, Some(new)) => Change::Update { old, new },
                    (old, None) => Change::Delete(old.ok_or_else(|| unexpected("a delete"))?),
                }
            }
            Message::Truncate { tables } if tables.contains(&stream.table) => Change::Truncate,
            other => return self.take_framing(stream, other),
        };
        stream.open.as_mut().ok_or_else(|| unexpected("a change"))?.push(change)
    }

    fn take_framing(&self, stream: &mut Stream, message: Message) -> SqlResult<()> {
        match message {
            Message::Keepalive { position, wants_reply } => {
                stream.owes_reply |= wants_reply;
                if stream.open.is_none() {
                    self.feed.state.lock().enqueue(Transaction { end: position, ..Transaction::default() });
                }
            }
            Message::Begin => stream.open = Some(Transaction::default()),
            Message::Commit { end, time } => {
                let open = stream.open.take().ok_or_else(|| unexpected("a commit"))?;
                self.feed.state.lock().enqueue(Transaction { end, committed_at: Some(time), ..open });
            }
            Message::Relation { table, attributes } if table == stream.table => {
                stream.positions = self.source.locate(&attributes, &stream.names, &self.feed.state.lock().shape)?;
            }
            _ => {}
        }
        Ok(())
    }
}

/// A position after every commit so far. Replication sends only what is flushed, and the flushed part of the log may
/// end inside a record or before an asynchronous commit; so this commits an empty message.
async fn end_of_log(control: &mut Connection) -> SqlResult<Lsn> {
    let sql = "SET synchronous_commit = local; SELECT pg_logical_emit_message(true, 'millrace', '')";
    let [position] = control.row(sql).await?.unwrap_or_default();
    Lsn::parse(&position)
}

/// All else can be put right upstream or by `ALTER SOURCE`, and has lost nothing.
fn is_final(error: &SqlError) -> bool {
    matches!(
        error.state,
        SqlState::ObjectNotInPrerequisiteState | SqlState::UndefinedObject | SqlState::ProgramLimitExceeded
    )
}
