//! Batches in which each row belongs to one call of a procedure, whose number is in the first column.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::datatypes::UInt32Type;
use millrace_incremental::Changes;
use millrace_scalar::{Env, Evaluator, Expr, SqlError, SqlResult};

/// The classes of SQLSTATE that a call owes to its own row: too many rows, bad data, a broken constraint, an
/// exception in a function, and a limit. Any other error says that the call could not be tried.
const OWN_FAULTS: [&str; 5] = ["21", "22", "23", "38", "54"];

pub fn is_own_fault(error: &SqlError) -> bool {
    OWN_FAULTS.contains(&&error.state.code()[..2])
}

pub fn numbered(rows: &Changes) -> Changes {
    let numbers: ArrayRef = Arc::new(UInt32Array::from_iter_values(0..rows.len() as u32));
    rows.with_columns([&[numbers], rows.columns()].concat())
}

pub fn numbers(calls: &Changes) -> &[u32] {
    calls.columns()[0].as_primitive::<UInt32Type>().values()
}

pub fn compile(exprs: &[Expr], env: &Env) -> SqlResult<Vec<Evaluator>> {
    exprs.iter().map(|expr| Evaluator::new(expr, env)).collect()
}

/// The first `kept` columns, and then the values.
pub fn project(rows: &Changes, kept: usize, values: &[Evaluator]) -> SqlResult<Changes> {
    let values = values.iter().map(|value| value.evaluate(rows.columns(), rows.len()));
    Ok(rows.with_columns(rows.columns()[..kept].iter().cloned().map(Ok).chain(values).collect::<SqlResult<_>>()?))
}

pub fn holds(rows: &Changes, condition: &Evaluator) -> SqlResult<BooleanArray> {
    Ok(condition.evaluate(rows.columns(), rows.len())?.as_boolean().clone())
}

/// The calls that have failed, each with its first error.
#[derive(Default)]
pub struct Aborts(pub BTreeMap<u32, SqlError>);

impl Aborts {
    /// Gives the error back if it is not the call's own fault.
    pub fn add(&mut self, call: u32, error: SqlError) -> SqlResult<()> {
        if !is_own_fault(&error) {
            return Err(error);
        }
        self.0.entry(call).or_insert(error);
        Ok(())
    }

    pub fn contains(&self, call: u32) -> bool {
        self.0.contains_key(&call)
    }

    /// What `attempt` gives for the parts of `calls` on which it succeeds, in order. It halves a part that
    /// fails, until that is one call.
    pub fn isolate<T>(&mut self, calls: &Changes, attempt: impl Fn(&Changes) -> SqlResult<T>) -> SqlResult<Vec<T>> {
        let (mut parts, mut results) = (vec![calls.clone()], Vec::new());
        while let Some(part) = parts.pop() {
            match attempt(&part) {
                Ok(result) => results.push(result),
                Err(error) if part.is_empty() => return Err(error),
                Err(error) if part.len() == 1 => self.add(numbers(&part)[0], error)?,
                Err(_) => {
                    let half = part.len() / 2;
                    parts.extend([part.slice(half, part.len() - half), part.slice(0, half)]);
                }
            }
        }
        Ok(results)
    }

    /// As [`Self::isolate`], in one batch.
    pub fn survivors(
        &mut self,
        calls: &Changes,
        attempt: impl Fn(&Changes) -> SqlResult<Changes>,
    ) -> SqlResult<Changes> {
        let parts = self.isolate(calls, &attempt)?;
        if parts.is_empty() { attempt(&calls.slice(0, 0)) } else { Ok(Changes::concat(&parts)) }
    }
}
