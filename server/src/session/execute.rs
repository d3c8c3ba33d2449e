//! Plans a statement against the newest epoch and hands it to the database.

use millrace_planner::catalog::{Catalog, Kind};
use millrace_planner::statement::{Query, Returning, Statement, SubscribeTarget};
use millrace_planner::{Parameter, Parsed};
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::{Client, Company, Outcome, Prepared, Rows, Session};
use crate::database::write::{self, Written};
use crate::database::{Context, Notice, Transaction, is_concurrently_altered};

impl Session {
    pub fn parse(&self, sql: &str) -> SqlResult<Vec<Parsed>> {
        self.database.parse(sql)
    }

    /// Runs a statement. The caller takes its rows, then calls [`Self::commit_implicit`] or [`Self::fail`].
    pub fn execute(
        &mut self,
        parsed: &Parsed,
        parameters: &[Parameter],
        company: Company,
        client: &mut impl Client,
    ) -> SqlResult<Outcome> {
        self.execute_as(parsed, None, parameters, company, client)
    }

    /// As [`Self::execute`]. If `parsed` is a prepared statement, that keeps its plan.
    pub fn execute_as(
        &mut self,
        parsed: &Parsed,
        prepared: Option<&Prepared>,
        parameters: &[Parameter],
        company: Company,
        client: &mut impl Client,
    ) -> SqlResult<Outcome> {
        self.check_not_failed(parsed.session_statement())?;
        self.apply_setting_changes()?;
        let company = if self.is_between_transactions() { company } else { Company::Others };
        let context = self.context();
        let mut outcome = self.run(parsed, prepared, parameters, company, &context, client);
        while company == Company::Alone && outcome.as_ref().is_err_and(is_concurrently_altered) {
            self.transaction.open = None;
            outcome = self.run(parsed, prepared, parameters, company, &context, client);
        }
        self.send_notices(&context, client).and(outcome)
    }

    pub(super) fn run(
        &mut self,
        parsed: &Parsed,
        prepared: Option<&Prepared>,
        parameters: &[Parameter],
        company: Company,
        context: &Context,
        client: &mut impl Client,
    ) -> SqlResult<Outcome> {
        if let Some(statement) = parsed.session_statement() {
            let outcome = self.run_command(statement, parameters, company, context, client)?;
            return self.check_isolation_kept().and(Ok(outcome));
        }
        context.interrupt.check()?;
        self.check_role()?;
        let snapshot = self.open_transaction().start_statement();
        let cache = prepared.map(|prepared| &prepared.plan);
        let statement = self.plan(parsed, cache, parameters, &snapshot, &context.env)?;
        context.note_planned_with(&snapshot);
        // What runs long must not keep an old epoch in memory.
        drop(snapshot);
        self.perform(statement, company, context, client)
    }

    pub(super) fn perform(
        &mut self,
        statement: Statement,
        company: Company,
        context: &Context,
        client: &mut impl Client,
    ) -> SqlResult<Outcome> {
        let command = writing_command(&statement);
        if let Some(command) = command.as_ref().filter(|_| self.settings().read_only) {
            let message = format!("cannot execute {command} in a read-only transaction");
            return Err(SqlError::new(SqlState::ReadOnlySqlTransaction, message));
        }
        let (command, columns) = (command.unwrap_or_default(), statement.columns().unwrap_or_default());
        match statement {
            Statement::Query(mut query) => {
                let permit = self.permit(std::mem::take(&mut query.dependencies))?;
                Ok(self.query(query, context)?.under(permit).into())
            }
            Statement::Explain(lines) => {
                Ok(Rows::text(columns, lines.into_iter().map(|line| vec![line]), "EXPLAIN", context).into())
            }
            Statement::Subscribe(subscribe) => {
                if company == Company::Alone {
                    self.transaction.open = None;
                }
                let permit = self.permit(match &subscribe.target {
                    SubscribeTarget::Stored(relation) => vec![*relation],
                    SubscribeTarget::Plan { dependencies, .. } => dependencies.clone(),
                })?;
                Ok(Rows::subscription(columns, self.database.subscribe(&subscribe, context)?, context)
                    .under(permit)
                    .into())
            }
            Statement::Insert(insert) => {
                let written =
                    self.write(company, context, |transaction| write::insert(transaction, &insert, context))?;
                Ok(written_outcome("INSERT 0", written, insert.returning, context))
            }
            Statement::Update(update) => {
                let written = self.write(company, context, |transaction| write::update(transaction, &update, context));
                let written = written.map_err(|error| self.hide_rows(error, &update.table))?;
                Ok(written_outcome("UPDATE", written, update.returning, context))
            }
            Statement::Delete(delete) => {
                let written =
                    self.write(company, context, |transaction| write::delete(transaction, &delete, context))?;
                Ok(written_outcome("DELETE", written, delete.returning, context))
            }
            Statement::Call(statements) => {
                let written = self.write(company, context, |transaction| {
                    statements.iter().try_for_each(|statement| write::perform(transaction, statement, context))?;
                    Ok(Written::default())
                });
                let hide = |error: SqlError, statement: &Statement| match statement {
                    Statement::Update(update) => self.hide_rows(error, &update.table),
                    _ => error,
                };
                written.map_err(|error| statements.iter().fold(error, hide))?;
                Outcome::done("CALL")
            }
            Statement::Truncate { tables, restart_identity } => {
                self.write(company, context, |transaction| {
                    tables.iter().try_for_each(|&table| transaction.truncate(table, restart_identity))?;
                    Ok(Written::default())
                })?;
                Outcome::done(command)
            }
            Statement::CopyFrom(copy) => self.copy_from(&copy, company, context, client),
            Statement::CopyTo { statement, options } => match self.perform(*statement, company, context, client)? {
                Outcome::Rows(rows) => self.copy_to(*rows, &options, context, client),
                Outcome::Done(_) => Err(SqlError::unsupported("COPY query must have a RETURNING clause")),
            },
            Statement::Create(_)
            | Statement::Alter(_)
            | Statement::Drop { .. }
            | Statement::CreateSchema { .. }
            | Statement::DropSchema { .. } => {
                let rows = self.open_transaction().define(statement, context)?;
                self.transaction.ddl_count += 1;
                Outcome::done(rows.map_or(command, |count| format!("SELECT {count}")))
            }
            Statement::InferSource(source) => self.create_inferred(&source, company, context, client),
            Statement::Access { tag, command, notices } => self.change_access(tag, command, notices, context),
            Statement::ShowObjects { object_type, schema } => {
                let names = self.list_objects(&self.database.snapshot(), object_type, schema.as_deref())?;
                Ok(Rows::text(columns, names.into_iter().map(|name| vec![name]), "SHOW", context).into())
            }
            Statement::WaitFor(relation) => self.database.wait_for(relation, context).and(Outcome::done("WAIT")),
            Statement::SetClock(time) => self.database.set_clock(time).and(Outcome::done(command)),
            Statement::AdvanceWatermark { table, time } => {
                self.database.advance_watermark(table, time)?;
                self.transaction.ddl_count += 1;
                Outcome::done(command)
            }
            Statement::Checkpoint => self.database.checkpoint(context).and(Outcome::done("CHECKPOINT")),
            Statement::CreateSavepoint(folder) => {
                self.database.create_savepoint(folder.as_ref(), context).and(Outcome::done("CREATE SAVEPOINT"))
            }
            Statement::SetPaused { object_type, relation, paused } => {
                self.database.set_paused(relation, paused, context)?;
                Outcome::done(format!("ALTER {object_type}").to_uppercase())
            }
            Statement::Done { tag, notice } => {
                if let Some(message) = notice {
                    context.notify(Notice::info(message));
                }
                Outcome::done(tag)
            }
            Statement::Session(statement) => self.run_command(&statement, &[], company, context, client),
        }
    }

    pub(super) fn open_transaction(&mut self) -> &mut Transaction {
        let isolation = self.settings().isolation;
        self.transaction.open.get_or_insert_with(|| self.database.begin(isolation))
    }

    fn query(&mut self, query: Query, context: &Context) -> SqlResult<Rows> {
        self.list_holdings(&query.plan);
        if self.waits_for_sources {
            let snapshot = self.database.snapshot();
            let scanned = query.plan.scans().filter_map(|scan| snapshot.get(scan.relation));
            for view in scanned.filter(|relation| matches!(relation.kind, Kind::MaterializedView(_) | Kind::Source(_)))
            {
                self.database.wait_for(view.id, context)?;
            }
            self.open_transaction().start_statement();
        }
        let visible: Vec<usize> = (0..query.columns.len()).collect();
        let present = self.open_transaction();
        let past = query.as_of.map(|epoch| present.as_of(epoch, &query.plan, context)).transpose()?;
        let batches = past.as_ref().unwrap_or(present).query(&query.plan, &query.order, context)?;
        Ok(Rows::query(query.columns, batches.map(move |batch| Ok(batch?.project(&visible))), context))
    }

    /// A statement on its own commits at once, and runs again if it meets a conflict.
    pub(super) fn write(
        &mut self,
        company: Company,
        context: &Context,
        mut work: impl FnMut(&mut Transaction) -> SqlResult<Written>,
    ) -> SqlResult<Written> {
        match company {
            Company::Alone => {
                self.transaction.open = None;
                self.database.autocommit(self.settings().isolation, context, work)
            }
            Company::Others => work(self.open_transaction()),
        }
    }
}

/// The name of a statement that a read-only transaction refuses.
fn writing_command(statement: &Statement) -> Option<String> {
    let command = match statement {
        Statement::Insert(_) => "INSERT",
        Statement::Update(_) => "UPDATE",
        Statement::Delete(_) => "DELETE",
        Statement::Call(statements) => return statements.iter().find_map(writing_command),
        Statement::Truncate { .. } => "TRUNCATE TABLE",
        Statement::CopyFrom(_) => "COPY FROM",
        Statement::Create(create) => &format!("CREATE {}", create.definition.kind.object_type()),
        Statement::Alter(alter) => &alter.tag,
        Statement::Drop { object_type, .. } => &format!("DROP {object_type}"),
        Statement::SetPaused { object_type, .. } => &format!("ALTER {object_type}"),
        Statement::InferSource(_) => "CREATE SOURCE",
        Statement::CreateSchema { .. } => "CREATE SCHEMA",
        Statement::DropSchema { .. } => "DROP SCHEMA",
        Statement::Access { tag, .. } => tag,
        Statement::SetClock(_) => "ALTER SYSTEM",
        Statement::AdvanceWatermark { .. } => "ALTER TABLE",
        _ => return None,
    };
    Some(command.to_uppercase())
}

fn written_outcome(command: &str, written: Written, returning: Option<Returning>, context: &Context) -> Outcome {
    let tag = format!("{command} {}", written.count);
    match returning {
        Some(returning) => Rows::ready(returning.columns, written.returned, tag, context).into(),
        None => Outcome::Done(tag),
    }
}
