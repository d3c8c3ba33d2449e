//! `INSERT`, `UPDATE`, `DELETE` and `COPY`: from a plan's rows to changes staged in a transaction.
//!
//! Defaults, `NOT NULL`, `CHECK` and `ON CONFLICT` are applied here. Staging enforces the keys.

mod conflict;
mod constraints;
mod defaults;
mod load;

use arrow::array::ArrayRef;
use millrace_incremental::Changes;
use millrace_planner::catalog::{Kind, Relation, Table};
use millrace_planner::statement::{Insert, Modify, Returning, Statement};
use millrace_scalar::{Env, Evaluator, Expr, SqlError, SqlResult, SqlState};

use super::{Context, Transaction};
use conflict::Arbiter;
pub(super) use constraints::Constraints;
pub(super) use defaults::fill_serials;
pub use load::{Refusal, copy};

#[derive(Default)]
pub struct Written {
    pub count: u64,
    /// The rows of `RETURNING`.
    pub returned: Vec<Changes>,
}

impl Written {
    fn add(&mut self, rows: &Changes, returning: Option<&Returning>, env: &Env) -> SqlResult<()> {
        self.count += rows.len() as u64;
        if let Some(returning) = returning {
            self.returned.push(evaluate_all(&returning.exprs, rows, env)?);
        }
        Ok(())
    }
}

pub fn insert(transaction: &mut Transaction, insert: &Insert, context: &Context) -> SqlResult<Written> {
    let (table, env) = (&*insert.table, &context.env);
    transaction.snapshot.check_same_shape(table)?;
    let constraints = Constraints::new(table, env)?;
    let mut arbiter = insert.on_conflict.as_ref().map(|clause| Arbiter::new(table, clause, transaction));
    let mut written = Written::default();
    for batch in transaction.query(&insert.plan, &[], context)? {
        let proposed = defaults::fill_serials(transaction, table, &insert.serials, &batch?)?;
        constraints.check(&proposed)?;
        let stored = match &mut arbiter {
            Some(arbiter) => arbiter.store(transaction, &proposed, &constraints, context)?,
            None => transaction.stage(table.id, &proposed, context)?,
        };
        written.add(&stored, insert.returning.as_ref(), env)?;
    }
    Ok(written)
}

pub fn update(transaction: &mut Transaction, update: &Modify, context: &Context) -> SqlResult<Written> {
    transaction.snapshot.check_same_shape(&update.table)?;
    let constraints = Constraints::new(&update.table, &context.env)?;
    let width = update.table.columns.len();
    let (mut written, mut old_rows, mut new_rows) = (Written::default(), Vec::new(), Vec::new());
    for batch in transaction.query(&update.plan, &[], context)? {
        let batch = batch?;
        let new = batch.with_columns(batch.columns()[width..2 * width].to_vec());
        constraints.check(&new)?;
        old_rows.push(batch.with_columns(batch.columns()[..width].to_vec()).negated());
        new_rows.push(new);
        written.add(&batch, update.returning.as_ref(), &context.env)?;
    }
    // Keys are checked when all rows have changed, so `SET id = id + 1` does not depend on their order.
    old_rows.append(&mut new_rows);
    if !old_rows.is_empty() {
        transaction.stage(update.table.id, &Changes::concat(&old_rows), context)?;
    }
    Ok(written)
}

pub fn delete(transaction: &mut Transaction, delete: &Modify, context: &Context) -> SqlResult<Written> {
    transaction.snapshot.check_same_shape(&delete.table)?;
    let width = delete.table.columns.len();
    let mut written = Written::default();
    for batch in transaction.query(&delete.plan, &[], context)? {
        let batch = batch?;
        let old = batch.with_columns(batch.columns()[..width].to_vec());
        transaction.stage(delete.table.id, &old.negated(), context)?;
        written.add(&batch, delete.returning.as_ref(), &context.env)?;
    }
    Ok(written)
}

/// Runs a statement of a procedure, and drops any rows that it gives.
pub fn perform(transaction: &mut Transaction, statement: &Statement, context: &Context) -> SqlResult<()> {
    match statement {
        Statement::Insert(statement) => insert(transaction, statement, context).map(drop),
        Statement::Update(statement) => update(transaction, statement, context).map(drop),
        Statement::Delete(statement) => delete(transaction, statement, context).map(drop),
        Statement::Query(query) => transaction.query(&query.plan, &[], context)?.try_for_each(|batch| batch.map(drop)),
        _ => Err(SqlError::internal("a procedure holds a statement that neither reads nor writes")),
    }
}

fn table_of(relation: &Relation) -> SqlResult<&Table> {
    match &relation.kind {
        Kind::Table(table) => Ok(table),
        _ => Err(SqlError::new(SqlState::WrongObjectType, format!("\"{}\" is not a table", relation.name))),
    }
}

fn evaluate(expr: &Expr, rows: &Changes, env: &Env) -> SqlResult<ArrayRef> {
    Evaluator::new(expr, env)?.evaluate(rows.columns(), rows.len())
}

fn evaluate_all(exprs: &[Expr], rows: &Changes, env: &Env) -> SqlResult<Changes> {
    Ok(rows.with_columns(exprs.iter().map(|expr| evaluate(expr, rows, env)).collect::<SqlResult<_>>()?))
}
