//! Evaluating an expression so that a row that fails does not take its batch with it.

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use millrace_scalar::{Env, Evaluator, Expr, SqlError, SqlResult};

pub(crate) struct IsolatingEvaluator {
    evaluator: Evaluator,
    ty: DataType,
}

/// Rows in ascending order, each with its error.
pub(crate) type Failures = Vec<(usize, SqlError)>;

impl IsolatingEvaluator {
    pub fn new(expr: &Expr, env: &Env) -> SqlResult<Self> {
        Ok(Self { evaluator: Evaluator::new(expr, env)?, ty: expr.ty.arrow_type() })
    }

    /// The value is NULL in each row that fails.
    pub fn evaluate(&self, columns: &[ArrayRef], len: usize) -> (ArrayRef, Failures) {
        let (mut pieces, mut failures) = (Vec::new(), Vec::new());
        let mut pending = vec![(0, len)];
        while let Some((start, len)) = pending.pop() {
            let rows: Vec<_> = columns.iter().map(|column| column.slice(start, len)).collect();
            match self.evaluator.evaluate(&rows, len) {
                Ok(values) => pieces.push(values),
                Err(_) if len > 1 => pending.extend([(start + len / 2, len - len / 2), (start, len / 2)]),
                Err(error) => {
                    pieces.push(new_null_array(&self.ty, len));
                    failures.extend((len == 1).then_some((start, error)));
                }
            }
        }
        let pieces: Vec<&dyn Array> = pieces.iter().map(AsRef::as_ref).collect();
        (concat(&pieces).expect("the pieces have one type"), failures)
    }
}
