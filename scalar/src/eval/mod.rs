//! Evaluates an expression over the columns of a batch.
//!
//! Whether a row fails, and how, depends on that row alone: an operand that can fail runs only on the
//! rows that need it, and no kernel reads what lies under a NULL.

mod compare;
mod compile;
mod lazy;
mod membership;
mod properties;
mod shared;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;

use arrow::array::{ArrayRef, UInt32Array, new_empty_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;

pub use compare::compare;

use crate::registry::{Args, Kernel, Operand};
use crate::{Datum, Env, Expr, SqlError, SqlResult, SqlType};

/// A call of this name evaluates its second argument in the time zone that its first, a literal, names.
pub const IN_TIME_ZONE: &str = "in_time_zone";

/// An expression, ready to run: its overloads are found and its constant parts worked out.
pub struct Evaluator {
    root: Node,
    repeated_calls: usize,
    env: Env,
}

impl Evaluator {
    pub fn new(expr: &Expr, env: &Env) -> SqlResult<Self> {
        let slots = shared::repeated_calls(expr);
        let repeated_calls = slots.values().max().map_or(0, |last| last + 1);
        Ok(Self { root: compile::compile(expr, &slots, env)?, repeated_calls, env: env.clone() })
    }

    /// Fails if any of the `len` rows does. Columns that the expression does not read are not touched.
    pub fn evaluate(&self, columns: &[ArrayRef], len: usize) -> SqlResult<ArrayRef> {
        if len == 0 {
            return Ok(new_empty_array(&self.root.ty.arrow_type()));
        }
        let shared = &vec![OnceCell::new(); self.repeated_calls];
        self.root.evaluate(&Batch { columns, shared, selection: None, len, env: &self.env })?.broadcast(len)
    }
}

impl std::fmt::Debug for Evaluator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Evaluator").field("ty", &self.root.ty).finish_non_exhaustive()
    }
}

/// The value of an expression that reads no column.
pub fn evaluate_constant(expr: &Expr, env: &Env) -> SqlResult<Datum> {
    match expr.as_literal() {
        Some(value) => Ok(value.clone()),
        None => Ok(Datum::from_array(&Evaluator::new(expr, env)?.evaluate(&[], 1)?, 0)),
    }
}

struct Node {
    operation: Operation,
    operands: Vec<Node>,
    ty: SqlType,
    /// It cannot fail, and costs less than picking out the rows that need it.
    eager: bool,
}

enum Operation {
    Column(usize),
    Constant(Operand),
    Raise(SqlError),
    Apply {
        kernel: Kernel,
        types: Vec<SqlType>,
    },
    /// `OR` if the value that decides is true, and `AND` if it is false.
    Connective {
        decisive: bool,
    },
    /// The operands are each condition and its result in turn, and then the result for the rest.
    Case,
    Coalesce,
    /// Evaluates its operand in another environment.
    Within(Env),
    /// Its operand, whose values for the whole batch are kept in this slot once they are known.
    Shared(usize),
}

/// The rows to evaluate, of which there is at least one.
struct Batch<'a> {
    columns: &'a [ArrayRef],
    shared: &'a [OnceCell<ArrayRef>],
    /// Their positions in `columns`, unless they are all of them.
    selection: Option<UInt32Array>,
    len: usize,
    env: &'a Env,
}

impl Batch<'_> {
    fn select(&self, rows: &BooleanBuffer) -> Self {
        let positions: Vec<u32> = match &self.selection {
            Some(selection) => rows.set_indices().map(|row| selection.value(row)).collect(),
            None => rows.set_indices_u32().collect(),
        };
        Self { len: positions.len(), selection: Some(positions.into()), ..*self }
    }

    fn column(&self, index: usize) -> SqlResult<ArrayRef> {
        self.selected(self.columns.get(index).ok_or_else(|| SqlError::internal(format!("no input column {index}")))?)
    }

    fn shared(&self, slot: usize, call: &Node) -> SqlResult<ArrayRef> {
        if let Some(known) = self.shared[slot].get() {
            return self.selected(known);
        }
        let values = call.evaluate(self)?.broadcast(self.len)?;
        Ok(if self.selection.is_none() { self.shared[slot].get_or_init(|| values).clone() } else { values })
    }

    fn selected(&self, column: &ArrayRef) -> SqlResult<ArrayRef> {
        Ok(match &self.selection {
            Some(selection) => take(column, selection, None)?,
            None => column.clone(),
        })
    }
}

impl Node {
    fn evaluate(&self, batch: &Batch) -> SqlResult<Operand> {
        let array = match &self.operation {
            Operation::Constant(value) => return Ok(value.clone()),
            Operation::Raise(error) => return Err(error.clone()),
            Operation::Within(env) => {
                return self.operands[0].evaluate(&Batch { env, selection: batch.selection.clone(), ..*batch });
            }
            Operation::Column(index) => batch.column(*index),
            Operation::Shared(slot) => batch.shared(*slot, &self.operands[0]),
            Operation::Apply { kernel, types } => self.apply(kernel, types, batch),
            Operation::Connective { decisive } => lazy::connective(&self.operands, *decisive, batch),
            Operation::Case => lazy::case(&self.operands, batch),
            Operation::Coalesce => lazy::coalesce(&self.operands, batch),
        };
        array.map(Operand::column)
    }

    fn apply(&self, kernel: &Kernel, types: &[SqlType], batch: &Batch) -> SqlResult<ArrayRef> {
        let mut operands = Vec::with_capacity(self.operands.len());
        for operand in &self.operands {
            operands.push(operand.evaluate(batch)?);
        }
        kernel(&Args { operands: &operands, types, result: &self.ty, env: batch.env, len: batch.len })
    }
}
