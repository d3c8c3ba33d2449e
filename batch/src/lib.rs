//! One-off queries: a plan run once, from scratch, over one epoch of its relations.
//!
//! Each node becomes an iterator that pulls from its inputs on the reader's thread. Joins, sorts
//! and grouping are DataFusion's, on keys that give them PostgreSQL's equality and order. Nothing
//! is shared with the incremental operators, so each engine is a test of the other.

mod aggregate;
mod budget;
mod datafusion;
mod expand;
mod join;
mod keys;
mod lower;
mod recursive;
mod sort;
mod stream;
#[cfg(test)]
mod tests;
mod time;
mod top_n;
mod window;

use std::sync::Arc;

pub use budget::Budget;
pub use expand::copies_by_weight;
use millrace_incremental::plan::{Op, Plan, Scan, SortKey};
use millrace_incremental::{BATCH_ROWS, Changes};
use millrace_scalar::{Env, SqlError, SqlResult};

/// Rows that are computed as they are asked for. Nothing is read after an error.
pub type Batches = Box<dyn Iterator<Item = SqlResult<Changes>> + Send>;

/// Asked between batches whether to go on. Its error, such as a cancel or a timeout, ends the query.
pub type Interrupt = Arc<dyn Fn() -> SqlResult<()> + Send + Sync>;

/// One epoch of the relations that a query reads.
pub trait Relations {
    /// Exactly the scan's columns, in its order, with positive weights.
    fn scan(&self, scan: &Scan) -> SqlResult<Batches>;
}

/// What every operator of one query shares.
#[derive(Clone)]
struct Context {
    env: Env,
    interrupt: Interrupt,
    budget: Budget,
}

impl Context {
    /// Notices an interrupt once in each batch's worth of a loop's steps.
    fn poll(&self, step: usize) -> SqlResult<()> {
        if step.is_multiple_of(BATCH_ROWS) { (self.interrupt)() } else { Ok(()) }
    }
}

/// Runs `plan` on the thread that reads the result. No batch is empty, and every weight is one.
pub fn execute(
    plan: &Plan,
    order: &[SortKey],
    env: &Env,
    relations: &dyn Relations,
    interrupt: Interrupt,
    budget: &Budget,
) -> SqlResult<Batches> {
    let context = Context { env: env.clone(), interrupt, budget: budget.clone() };
    let rows = lower::lower(plan, &context, &|leaf| match leaf {
        Op::Scan(scan) => relations.scan(scan).map(expand::copies_by_weight),
        _ => Err(SqlError::internal("a step's input is read outside its recursion")),
    })?;
    if order.is_empty() {
        return Ok(rows);
    }
    Ok(stream::guarded(sort::sort(rows, &plan.result().types, order.to_vec(), None, &context), &context))
}
