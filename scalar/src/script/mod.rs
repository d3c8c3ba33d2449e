//! Functions in JavaScript.
//!
//! A call's value or error depends on its arguments alone. The engine has no I/O, clock or randomness,
//! all that one call could leave for the next is frozen, and the limits count steps and bytes.

mod meter;
mod process;
mod sandbox;
mod values;

use std::sync::Arc;

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};

pub use process::{Effects, Event, TimerChange};

use crate::registry::{Args, Operand};
use crate::table_function::Expansion;
use crate::{Column, ColumnBuilder, Datum, SqlError, SqlResult, SqlState, SqlType};

/// A function with its body, as a plan carries it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Script {
    pub name: String,
    pub parameters: Vec<Column>,
    pub shape: Shape,
    pub results: Vec<Column>,
    /// A NULL argument gives NULL, or no rows, without a call.
    pub strict: bool,
    pub body: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Shape {
    /// Returns a value.
    Value,
    /// Yields values.
    Set,
    /// Yields rows.
    Table,
    /// Defines `onRow` and `onTimer`, for rows and partition keys with these columns.
    Process { row: Vec<Column>, key: Vec<Column> },
}

/// A script that is ready to be called, on any thread.
#[derive(Clone, Debug)]
pub struct Callable {
    script: Arc<Script>,
    /// The types of all that a call passes in.
    inputs: Vec<SqlType>,
}

impl Script {
    fn failure(&self, reason: &str) -> SqlError {
        SqlError::new(SqlState::ExternalRoutineException, format!("function {} failed: {reason}", self.name))
    }
}

impl Callable {
    pub fn new(script: Arc<Script>) -> Self {
        let mut inputs: Vec<SqlType> = script.parameters.iter().map(|parameter| parameter.ty.clone()).collect();
        if let Shape::Process { row, key } = &script.shape {
            inputs.extend(process::EVENT_TYPES.into_iter().chain(key.iter().chain(row).map(|it| it.ty.clone())));
        }
        Self { script, inputs }
    }

    /// Compiles the body without running it. A syntax error names its line.
    pub fn check(&self) -> SqlResult<()> {
        sandbox::check(self)
    }

    /// The kernel of a function that returns a value.
    pub(crate) fn map(&self, args: &Args) -> SqlResult<ArrayRef> {
        let (mut results, mut arguments) = (ColumnBuilder::new(args.result), Vec::new());
        results.reserve(args.len);
        for row in 0..args.len {
            if self.gather(args.operands, row, &mut arguments) {
                results
                    .append_datum(&sandbox::call(self, &arguments, |value, reader| reader.read(value, args.result))?);
            } else {
                results.append_null();
            }
        }
        Ok(results.finish())
    }

    /// The kernel of a function that yields values or rows.
    pub(crate) fn expand(&self, operands: &[Operand], len: usize) -> SqlResult<Expansion> {
        let results = &self.script.results;
        let mut columns: Vec<_> = results.iter().map(|column| ColumnBuilder::new(&column.ty)).collect();
        let (mut counts, mut arguments) = (Vec::with_capacity(len), Vec::new());
        for row in 0..len {
            let cells = match self.gather(operands, row, &mut arguments) {
                true => sandbox::call(self, &arguments, |cells, reader| reader.read_rows(cells, results))?,
                false => Vec::new(),
            };
            counts.push(cells.len() / results.len());
            cells.iter().enumerate().for_each(|(index, cell)| columns[index % results.len()].append_datum(cell));
        }
        Ok(Expansion { counts, columns: columns.iter_mut().map(ColumnBuilder::finish).collect() })
    }

    /// Reads a row's arguments, and says whether the function is to be called with them.
    fn gather(&self, operands: &[Operand], row: usize, arguments: &mut Vec<Datum>) -> bool {
        arguments.clear();
        arguments.extend(operands.iter().map(|operand| operand.datum(row)));
        !(self.script.strict && arguments.iter().any(Datum::is_null))
    }
}
