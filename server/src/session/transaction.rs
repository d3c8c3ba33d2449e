//! Transaction blocks. Outside one, the statements of a query string, or up to a Sync, form an implicit one.

use millrace_planner::statement::{Isolation, SessionStatement, TransactionModes};
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::savepoint::Savepoint;
use super::settings::Scope;
use super::{Client, Outcome, Session};
use crate::database::{Context, Database, Notice, Transaction};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Block {
    #[default]
    Implicit,
    Explicit,
    /// After an error: waits for the client to roll it back, whole or to a savepoint.
    Failed,
}

#[derive(Default)]
pub(super) struct TransactionState {
    pub block: Block,
    /// Begun by the first statement that needs the database.
    pub open: Option<Transaction>,
    pub ddl_count: usize,
    /// Oldest first.
    pub savepoints: Vec<Savepoint>,
    start_time: Option<i64>,
}

impl TransactionState {
    /// What `now()` gives throughout the transaction, in microseconds.
    pub fn start_time(&mut self, database: &Database) -> i64 {
        *self.start_time.get_or_insert_with(|| database.now())
    }
}

impl Session {
    pub fn block(&self) -> Block {
        self.transaction.block
    }

    /// Whether the next statement would be the first of an implicit transaction to reach the database.
    pub fn is_between_transactions(&self) -> bool {
        self.block() == Block::Implicit && self.transaction.open.is_none()
    }

    /// Ends an implicit transaction, if that is what is in progress.
    pub fn commit_implicit(&mut self, client: &mut dyn Client) -> SqlResult<()> {
        self.apply_setting_changes()?;
        if self.block() != Block::Implicit {
            return Ok(());
        }
        let context = self.context();
        let committed = self.commit(&context);
        self.send_notices(&context, client).and(committed)
    }

    /// Follows every error: the transaction is lost, unless it has a savepoint.
    pub fn fail(&mut self, client: &mut dyn Client) -> SqlResult<()> {
        self.link.take_setting_changes();
        let context = self.context();
        if self.block() == Block::Implicit {
            self.rollback(&context);
        } else {
            self.transaction.block = Block::Failed;
            if self.transaction.savepoints.is_empty() {
                self.transaction.open = None;
                self.close_portals_on_rollback();
            }
        }
        self.send_notices(&context, client)
    }

    /// A failed transaction takes only the statements that roll it back.
    pub fn check_not_failed(&self, statement: Option<&SessionStatement>) -> SqlResult<()> {
        use SessionStatement::{Commit, Rollback, RollbackTo};
        if self.block() != Block::Failed || matches!(statement, Some(Commit { .. } | Rollback { .. } | RollbackTo(_))) {
            return Ok(());
        }
        let message = "current transaction is aborted, commands ignored until end of transaction block";
        Err(SqlError::new(SqlState::InFailedSqlTransaction, message))
    }

    /// Follows each statement that may have changed a setting.
    pub(super) fn check_isolation_kept(&self) -> SqlResult<()> {
        if self.transaction.open.as_ref().is_none_or(|open| open.isolation() == self.settings().isolation) {
            return Ok(());
        }
        let message = "SET TRANSACTION ISOLATION LEVEL must be called before any query";
        Err(SqlError::new(SqlState::ActiveSqlTransaction, message))
    }

    pub(super) fn begin_block(&mut self, modes: TransactionModes, context: &Context) -> SqlResult<Outcome> {
        if self.block() == Block::Explicit {
            warn(context, SqlState::ActiveSqlTransaction, "there is already a transaction in progress");
        }
        self.set_modes(modes, "", Scope::Local)?;
        self.transaction.block = Block::Explicit;
        Outcome::done("BEGIN")
    }

    pub(super) fn commit_block(&mut self, chain: bool, context: &Context) -> SqlResult<Outcome> {
        if self.block() == Block::Failed {
            return self.rollback_block(chain, context);
        }
        self.end_block("COMMIT", chain, context, |session| session.commit(context))
    }

    pub(super) fn rollback_block(&mut self, chain: bool, context: &Context) -> SqlResult<Outcome> {
        self.end_block("ROLLBACK", chain, context, |session| {
            session.rollback(context);
            Ok(())
        })
    }

    fn end_block(
        &mut self,
        command: &str,
        chain: bool,
        context: &Context,
        end: impl FnOnce(&mut Self) -> SqlResult<()>,
    ) -> SqlResult<Outcome> {
        if self.block() == Block::Implicit {
            if chain {
                return Err(outside_block(&format!("{command} AND CHAIN")));
            }
            warn(context, SqlState::NoActiveSqlTransaction, "there is no transaction in progress");
        }
        let ended = self.settings().clone();
        self.transaction.block = Block::Implicit;
        end(self)?;
        if chain {
            self.begin_block(TransactionModes { isolation: None, read_only: Some(ended.read_only) }, context)?;
            let (name, level) = ended.get("transaction_isolation")?;
            self.settings.set(name, Some(level), Scope::Local)?;
        }
        Outcome::done(command)
    }

    /// `prefix` is `default_` for the modes of later transactions.
    pub(super) fn set_modes(&mut self, modes: TransactionModes, prefix: &str, scope: Scope) -> SqlResult<()> {
        if let Some(isolation) = modes.isolation {
            let level = match isolation {
                Isolation::ReadUncommitted => "read uncommitted",
                Isolation::ReadCommitted => "read committed",
                Isolation::RepeatableRead => "repeatable read",
                Isolation::Serializable => "serializable",
            };
            self.settings.set(&format!("{prefix}transaction_isolation"), Some(level), scope)?;
        }
        if let Some(read_only) = modes.read_only {
            let value = if read_only { "on" } else { "off" };
            self.settings.set(&format!("{prefix}transaction_read_only"), Some(value), scope)?;
        }
        Ok(())
    }

    fn commit(&mut self, context: &Context) -> SqlResult<()> {
        if let Some(transaction) = self.transaction.open.take() {
            transaction.commit(context)?;
        }
        self.transaction = TransactionState::default();
        self.settings.commit();
        self.close_portals_on_commit();
        Ok(())
    }

    fn rollback(&mut self, context: &Context) {
        if std::mem::take(&mut self.transaction).ddl_count > 0 {
            warn_that_ddl_stays(context);
        }
        self.settings.rollback();
        self.close_portals_on_rollback();
    }
}

pub(super) fn outside_block(command: &str) -> SqlError {
    SqlError::new(SqlState::NoActiveSqlTransaction, format!("{command} can only be used in transaction blocks"))
}

pub(super) fn warn_that_ddl_stays(context: &Context) {
    let report = SqlError::new(SqlState::Warning, "CREATE, ALTER and DROP statements were not rolled back")
        .detail("They take effect at once, also inside a transaction.");
    context.notify(Notice::warning(report));
}

fn warn(context: &Context, state: SqlState, message: &str) {
    context.notify(Notice::warning(SqlError::new(state, message)));
}
