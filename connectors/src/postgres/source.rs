//! A declared PostgreSQL source, and what it makes and removes upstream.

use std::collections::BTreeMap;

use millrace_scalar::{Column, SqlError, SqlResult, SqlState};
use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::address::Address;
use super::connection::{Connection, Purpose};
use super::table::{Identity, Table, TableName};
use super::{Runtime, unique_name};
use crate::infer::Inferred;
use crate::options::{Options, invalid, invalid_value};
use crate::schema::Schema;
use crate::source::Completion;
use crate::{FileAccess, SourceDefinition};

const MAX_NAME_BYTES: usize = 63;
/// Publications of partitioned tables came with this version.
const OLDEST_VERSION: u32 = 130_000;

pub(crate) struct PostgresSource {
    pub(super) address: Address,
    pub(super) table: TableName,
    /// Empty until `CREATE` has chosen it.
    pub(super) slot: String,
    /// Somebody else's. Without it the source has its own, named as its slot is.
    given_publication: Option<String>,
    pub(super) schema: Schema,
    /// As indexes of fields, like `generator_inputs`.
    pub(super) key: Vec<usize>,
    /// The fields that generated columns read.
    pub(super) generator_inputs: Vec<usize>,
    time_field: Option<usize>,
    pub(super) is_append_only: bool,
}

impl PostgresSource {
    pub fn new(definition: &SourceDefinition, schema: Schema, files: &FileAccess) -> SqlResult<Self> {
        let options = Options(&definition.options);
        let own = ["connector", "table", "slot", "publication", "envelope", "store"];
        options.allow_only(&[&own[..], &Address::OPTIONS].concat())?;
        let slot = options.get("slot").unwrap_or_default();
        if slot.len() > MAX_NAME_BYTES || !slot.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
            return Err(
                invalid_value("slot", slot).hint("It takes up to 63 lower-case letters, digits and underscores.")
            );
        } else if options.get("envelope") == Some("debezium") {
            return Err(invalid("the debezium envelope does not apply to a postgres source")
                .hint("Leave it out: the source follows the table's inserts, updates and deletes."));
        }
        let field = |position: usize| schema.fields().position(|field| field.0 == position);
        Ok(Self {
            address: Address::new(options)?.resolved(files)?,
            table: TableName::new(options)?,
            slot: slot.to_owned(),
            given_publication: options.get("publication").map(str::to_owned),
            key: definition.key.iter().copied().filter_map(field).collect(),
            generator_inputs: definition.generated.iter().flat_map(|it| it.1.columns()).filter_map(field).collect(),
            time_field: definition.watermark.as_ref().and_then(|watermark| field(watermark.column)),
            is_append_only: options.get("envelope").is_none_or(|envelope| envelope == "append"),
            schema,
        })
    }

    /// Checks all that replication will need, and leaves nothing behind.
    pub fn prepare(&self, name: &str) -> SqlResult<Completion> {
        let slot = if self.slot.is_empty() { unique_name(name) } else { self.slot.clone() };
        let key = Runtime::new()?.block_on(async {
            let mut connection = Connection::open(&self.address, Purpose::Queries, "millrace").await?;
            check_server(&mut connection, &slot).await?;
            let table = Table::describe(&mut connection, &self.table).await?;
            if !table.is_logged {
                return Err(SqlError::unsupported(format!("table {} is not logged, and not replicated", table.name)));
            }
            let columns = self.upstream_columns(&table)?;
            let key = self.key_for(&table, &columns)?;
            connection.query(&format!("SET lock_timeout = '10s'; {} LIMIT 0", self.select(&table, &columns))).await?;
            match &self.given_publication {
                Some(publication) => self.check_publication(&mut connection, publication, &table).await?,
                None => {
                    let trial = format!("BEGIN; {}; ROLLBACK", create_publication(&slot, &table));
                    connection.query(&trial).await.map_err(|error| {
                        error.hint("Connect as the table's owner, or name a publication with the option publication.")
                    })?;
                }
            }
            connection.close().await;
            Connection::open(&self.address, Purpose::Replication, "millrace").await?.close().await;
            Ok(key)
        })?;
        let positions: Vec<usize> = self.schema.fields().map(|field| field.0).collect();
        let mut options = BTreeMap::from([("slot".to_owned(), slot)]);
        options.extend((!key.is_empty()).then(|| ("envelope".to_owned(), "upsert".to_owned())));
        Ok(Completion { key: key.into_iter().map(|field| positions[field]).collect(), options })
    }

    /// Checks that an altered source can still reach its table and its columns.
    pub fn check_input(&self) -> SqlResult<()> {
        self.upstream_columns(&describe(&self.address, &self.table)?).map(drop)
    }

    /// Drops the slot, which would otherwise keep the server's log for ever, and the source's own publication.
    pub fn release(&self) -> SqlResult<()> {
        let released = Runtime::new()?.block_on(async {
            let mut connection = Connection::open(&self.address, Purpose::Replication, "millrace").await?;
            // A session that waits to create the slot does not notice that its client has gone.
            let sql = format!(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                 WHERE application_name = {} AND usename = current_user AND pid <> pg_backend_pid()",
                escape_literal(&self.slot)
            );
            connection.query(&sql).await?;
            if self.given_publication.is_none() {
                connection.query(&format!("DROP PUBLICATION IF EXISTS {}", escape_identifier(&self.slot))).await?;
            }
            match connection.query(&format!("DROP_REPLICATION_SLOT {} WAIT", escape_identifier(&self.slot))).await {
                Ok(_) => connection.close().await,
                Err(error) if error.state == SqlState::UndefinedObject => {}
                Err(error) => return Err(error),
            }
            Ok(())
        });
        released.map_err(|error: SqlError| {
            SqlError::new(SqlState::Warning, format!("could not drop replication slot \"{}\": {error}", self.slot))
                .detail("The slot keeps PostgreSQL from removing its write-ahead log.")
                .hint(format!("Run there: SELECT pg_drop_replication_slot('{}').", self.slot))
        })
    }

    pub(super) fn publication(&self) -> &str {
        self.given_publication.as_ref().unwrap_or(&self.slot)
    }

    /// What to run before the slot is created, since decoding looks for the publication in the past.
    pub(super) fn publishing(&self, table: &Table) -> Option<String> {
        let (old, new) = (escape_identifier(&self.slot), create_publication(&self.slot, table));
        self.given_publication.is_none().then(|| format!("DROP PUBLICATION IF EXISTS {old}; {new}"))
    }

    /// Fails, rather than leave rows out, under row-level security. Rows come in the order of their event time.
    pub(super) fn select(&self, table: &Table, columns: &[usize]) -> String {
        let only = if table.is_partitioned { "" } else { "ONLY " };
        let order = self.time_field.map(|field| format!(" ORDER BY {}", field + 1)).unwrap_or_default();
        format!("SET row_security = off; SELECT {} FROM {only}{}{order}", table.list(columns.to_vec()), table.name)
    }

    pub(super) async fn check_publication(
        &self,
        connection: &mut Connection,
        name: &str,
        table: &Table,
    ) -> SqlResult<()> {
        // Row filters came with version 15.
        let sql = format!(
            "SELECT p.pubinsert, p.pubupdate AND p.pubdelete AND p.pubtruncate, to_jsonb(t) ->> 'rowfilter'
             FROM pg_publication p JOIN pg_publication_tables t USING (pubname)
             WHERE pubname = {} AND format('%I.%I', t.schemaname, t.tablename) = {}",
            escape_literal(name),
            escape_literal(&table.name)
        );
        let problem = match connection.row(&sql).await? {
            None => "does not exist, or does not publish",
            Some([_, _, filter]) if !filter.is_empty() => "filters the rows of",
            Some([inserts, others, _]) if inserts == "t" && (others == "t" || self.is_append_only) => return Ok(()),
            Some(_) => "does not publish every kind of change to",
        };
        let message = format!("publication \"{name}\" {problem} table {}", table.name);
        Err(SqlError::new(SqlState::ObjectNotInPrerequisiteState, message))
    }
}

/// To publish the updates of a table without a replica identity would make PostgreSQL refuse them.
fn create_publication(name: &str, table: &Table) -> String {
    let changes = if table.identity == Identity::Nothing { "insert" } else { "insert, update, delete, truncate" };
    let (name, table) = (escape_identifier(name), &table.name);
    format!("CREATE PUBLICATION {name} FOR TABLE ONLY {table} WITH (publish = '{changes}', publish_via_partition_root)")
}

async fn check_server(connection: &mut Connection, slot: &str) -> SqlResult<()> {
    let sql = format!(
        "SELECT CASE WHEN current_setting('server_version_num')::int < {OLDEST_VERSION} THEN 'version'
                     WHEN current_setting('wal_level') <> 'logical' THEN 'level'
                     WHEN pg_is_in_recovery() THEN 'standby'
                     WHEN bool_or(slot_name = {}) THEN 'taken'
                     WHEN count(*) >= current_setting('max_replication_slots')::int THEN 'full' END
         FROM pg_replication_slots",
        escape_literal(slot)
    );
    let [problem] = connection.row(&sql).await?.unwrap_or_default();
    let (message, hint) = match problem.as_str() {
        "version" => ("PostgreSQL is too old".to_owned(), "A source needs version 13 or later."),
        "level" => ("PostgreSQL's wal_level is not logical".to_owned(), "Set wal_level = logical, and restart it."),
        "standby" => ("PostgreSQL is a standby".to_owned(), "Connect to the primary."),
        "taken" => (format!("replication slot \"{slot}\" already exists"), "A source makes a slot of its own."),
        "full" => ("PostgreSQL has no free replication slot".to_owned(), "Raise max_replication_slots, or drop one."),
        _ => return Ok(()),
    };
    Err(SqlError::new(SqlState::ObjectNotInPrerequisiteState, message).hint(hint))
}

fn describe(address: &Address, name: &TableName) -> SqlResult<Table> {
    Runtime::new()?.block_on(async {
        let mut connection = Connection::open(address, Purpose::Queries, "millrace").await?;
        let table = Table::describe(&mut connection, name).await?;
        connection.close().await;
        Ok(table)
    })
}

/// The table's columns, but for the generated ones, and its key.
pub(crate) fn infer(options: Options, files: &FileAccess) -> SqlResult<Inferred> {
    let table = describe(&Address::new(options)?.resolved(files)?, &TableName::new(options)?)?;
    let key = match &table.identity {
        _ if options.get("envelope").is_some_and(|envelope| envelope.eq_ignore_ascii_case("append")) => None,
        Identity::Key(key) => Some(key),
        Identity::Full | Identity::Nothing => table.primary_key.as_ref(),
    };
    let replicated = table.columns.iter().filter(|column| !column.is_generated);
    Ok(Inferred {
        columns: replicated.map(|column| Column::new(&column.name, column.own_type.clone())).collect(),
        key: key.into_iter().flatten().map(|&column| table.columns[column].name.clone()).collect(),
    })
}
