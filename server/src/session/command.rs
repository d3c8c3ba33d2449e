//! Statements about the session itself: transactions, settings, prepared statements and cursors.

use millrace_planner::statement::{Discard, SessionStatement};
use millrace_planner::{Arguments, Parameter, Parsed};
use millrace_scalar::system::quote_identifier;
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::portal::Lifetime;
use super::settings::Scope;
use super::transaction::outside_block;
use super::{Block, Client, Company, Outcome, Portal, Rows, Session};
use crate::database::{Context, Notice, Transaction};

impl Session {
    pub(super) fn run_command(
        &mut self,
        statement: &SessionStatement,
        parameters: &[Parameter],
        company: Company,
        context: &Context,
        client: &mut impl Client,
    ) -> SqlResult<Outcome> {
        let in_block = self.block() != Block::Implicit || company == Company::Others;
        let warn_outside_block = |command| {
            if !in_block {
                context.notify(Notice::warning(outside_block(command)));
            }
        };
        match statement {
            SessionStatement::Begin(modes) => self.begin_block(*modes, context),
            SessionStatement::Commit { chain } => self.commit_block(*chain, context),
            SessionStatement::Rollback { chain } => self.rollback_block(*chain, context),
            SessionStatement::Savepoint(name) => self.set_savepoint(name),
            SessionStatement::Release(name) => self.release_savepoint(name),
            SessionStatement::RollbackTo(name) => self.rollback_to_savepoint(name, context),
            SessionStatement::SetTransaction(modes) => {
                warn_outside_block("SET TRANSACTION");
                self.set_modes(*modes, "", Scope::Local).and(Outcome::done("SET"))
            }
            SessionStatement::SetDefaultTransaction(modes) => {
                self.set_modes(*modes, "default_", Scope::Session).and(Outcome::done("SET"))
            }
            SessionStatement::Set { name, values, local } => {
                if *local {
                    warn_outside_block("SET LOCAL");
                }
                let scope = if *local { Scope::Local } else { Scope::Session };
                self.set(name, join_values(name, values)?.as_deref(), scope).and(Outcome::done("SET"))
            }
            SessionStatement::Reset(name) => {
                match name {
                    Some(name) => self.set(name, None, Scope::Session)?,
                    None => self.settings.reset_all(),
                }
                Outcome::done("RESET")
            }
            SessionStatement::Show(name) => self.show_setting(name.as_deref(), context),
            SessionStatement::Prepare { name, types, statement } => {
                let prepared = self.prepare(Some(Parsed::clone(statement)), types)?;
                self.add_statement(name, prepared).and(Outcome::done("PREPARE"))
            }
            SessionStatement::Execute { name, arguments } => {
                self.execute_prepared(name, arguments, company, context, client)
            }
            SessionStatement::Deallocate(Some(name)) => {
                self.statement(name)?;
                self.close_statement(name);
                Outcome::done("DEALLOCATE")
            }
            SessionStatement::Deallocate(None) => {
                self.statements.retain(|name, _| name.is_empty());
                Outcome::done("DEALLOCATE ALL")
            }
            SessionStatement::Discard(what) => self.discard(*what),
            SessionStatement::Declare { hold: false, .. } if !in_block => {
                Err(outside_block("DECLARE CURSOR").hint("Send BEGIN first, or declare it WITH HOLD."))
            }
            SessionStatement::Declare { name, hold, statement } => {
                let Outcome::Rows(rows) = self.run(statement, None, parameters, Company::Others, context, client)?
                else {
                    return Err(SqlError::new(SqlState::SyntaxError, "a cursor needs a query or a SUBSCRIBE"));
                };
                let lifetime = if *hold { Lifetime::HeldOnCommit } else { Lifetime::Transaction };
                self.add_portal(name, Portal::cursor(*rows, lifetime)).and(Outcome::done("DECLARE CURSOR"))
            }
            SessionStatement::Fetch { name, count, timeout, skip } => {
                // A transaction that polls a subscription for days must not keep its first epoch in memory.
                self.transaction.open.as_mut().map(Transaction::start_statement);
                let mut rows = Rows::fetch(self.cursor(name)?, *count, *timeout, context);
                if *skip {
                    return Outcome::done(format!("MOVE {}", self.deliver(&mut rows, None, client, |_, _| Ok(()))?));
                }
                Ok(rows.into())
            }
            SessionStatement::Close(Some(name)) => {
                self.portal(name)?;
                self.close_portal(name);
                Outcome::done("CLOSE CURSOR")
            }
            SessionStatement::Close(None) => {
                self.portals.clear();
                Outcome::done("CLOSE CURSOR ALL")
            }
        }
    }

    /// With no value, goes back to the one that the session started with.
    pub(super) fn set(&mut self, name: &str, value: Option<&str>, scope: Scope) -> SqlResult<()> {
        match (name, value) {
            ("role", _) | ("session_authorization", None) => self.set_role(value, scope),
            _ => self.settings.set(name, value, scope),
        }
    }

    fn execute_prepared(
        &mut self,
        name: &str,
        arguments: &Arguments,
        company: Company,
        context: &Context,
        client: &mut impl Client,
    ) -> SqlResult<Outcome> {
        let statement = self.statement(name)?;
        let Some(parsed) = statement.parsed.as_ref().filter(|parsed| parsed.session_statement().is_none()) else {
            return Err(SqlError::unsupported(format!("prepared statement \"{name}\" cannot be run by EXECUTE")));
        };
        let parameters = self.with_planner(&self.database.snapshot(), &context.env, |planner| {
            millrace_planner::execute_arguments(arguments, &statement.parameters, planner)
        })?;
        let outcome =
            self.run(parsed, Some(&statement), &parameters, company, context, client).map_err(|mut error| {
                // It counts in the text of the PREPARE, which the client no longer has in hand.
                error.position = None;
                error
            })?;
        if let Outcome::Rows(rows) = &outcome {
            statement.check_result(rows)?;
        }
        Ok(outcome)
    }

    fn discard(&mut self, what: Discard) -> SqlResult<Outcome> {
        Outcome::done(match what {
            Discard::All if self.block() != Block::Implicit => {
                let message = "DISCARD ALL cannot run inside a transaction block";
                return Err(SqlError::new(SqlState::ActiveSqlTransaction, message));
            }
            Discard::All => {
                self.portals.clear();
                self.statements.retain(|name, _| name.is_empty());
                self.set_role(None, Scope::Session)?;
                self.settings.reset_all();
                "DISCARD ALL"
            }
            // A session keeps none of these.
            Discard::Plans => "DISCARD PLANS",
            Discard::Sequences => "DISCARD SEQUENCES",
            Discard::Temp => "DISCARD TEMP",
        })
    }
}

/// The one text that a `SET` with these values stores, or `None` for `DEFAULT`.
fn join_values(name: &str, values: &[String]) -> SqlResult<Option<String>> {
    match (name, values) {
        (_, []) => Ok(None),
        ("search_path", _) => {
            Ok(Some(values.iter().map(|schema| quote_identifier(schema)).collect::<Vec<_>>().join(", ")))
        }
        ("datestyle", _) | (_, [_]) => Ok(Some(values.join(", "))),
        _ => Err(SqlError::new(SqlState::InvalidParameterValue, format!("SET {name} takes only one argument"))),
    }
}
