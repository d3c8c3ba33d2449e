//! Linear operators, which treat each row alone.
//!
//! Algebra: Δf(R) = f(ΔR). A row on which an expression fails becomes an error of the same weight.
//! State:   none.
//! Cost:    per changed row, its expressions and its output.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::Int64Type;
use millrace_scalar::table_function::{Expansion, TableFunction};
use millrace_scalar::{Datum, Env, Evaluator, Expr, SqlResult, SqlType};

use super::isolate::{evaluate_all, isolate, satisfying};
use super::{Operator, Output, multiply};
use crate::plan::TableCall;
use crate::state::Placement;
use crate::{BATCH_ROWS, Changes, Times};

fn compile(exprs: &[Expr], env: &Env) -> SqlResult<Vec<Evaluator>> {
    exprs.iter().map(|expr| Evaluator::new(expr, env)).collect()
}

/// Constant rows, which one worker emits in the first epoch.
pub(super) struct Values(Option<Changes>);

impl Values {
    pub fn new(rows: &[Vec<Datum>], types: &[SqlType], placement: Placement) -> Self {
        let column = |(index, ty)| Datum::to_array(rows.iter().map(|row| -> &Datum { &row[index] }), ty);
        let build = || Changes::inserts(types.iter().enumerate().map(column).collect(), rows.len());
        Self(placement.owns_empty_key().then(build))
    }
}

impl Operator for Values {
    fn push(&mut self, _: usize, _: Changes, _: &mut dyn Output) {
        unreachable!("constant rows have no input");
    }

    fn close(&mut self, output: &mut dyn Output) {
        self.0.take().iter().flat_map(Changes::chunks).for_each(|changes| output.emit(changes));
    }

    fn resume(&mut self, _: &Times) {
        self.0 = None;
    }

    fn emits_on_close(&self) -> bool {
        true
    }
}

pub(super) struct Project(Vec<Evaluator>);

impl Project {
    pub fn new(exprs: &[Expr], env: &Env) -> SqlResult<Self> {
        compile(exprs, env).map(Self)
    }
}

impl Operator for Project {
    fn push(&mut self, _: usize, changes: Changes, output: &mut dyn Output) {
        let mut parts = Vec::new();
        isolate(
            &changes,
            output,
            |part| evaluate_all(&self.0, part),
            |_, part, columns, _| {
                parts.push(part.with_columns(columns));
            },
        );
        if !parts.is_empty() {
            output.emit(Changes::concat(&parts));
        }
    }
}

pub(super) struct Filter(Evaluator);

impl Filter {
    pub fn new(predicate: &Expr, env: &Env) -> SqlResult<Self> {
        Evaluator::new(predicate, env).map(Self)
    }
}

impl Operator for Filter {
    fn push(&mut self, _: usize, changes: Changes, output: &mut dyn Output) {
        let keep = satisfying(&self.0, &changes, output);
        output.emit(changes.filter(&keep.into()));
    }
}

pub(super) struct Union;

impl Operator for Union {
    fn push(&mut self, _: usize, changes: Changes, output: &mut dyn Output) {
        output.emit(changes);
    }
}

pub(super) struct Repeat {
    pub count: usize,
}

impl Operator for Repeat {
    fn push(&mut self, _: usize, changes: Changes, output: &mut dyn Output) {
        let counts = changes.columns()[self.count].as_primitive::<Int64Type>().iter();
        let weights =
            counts.zip(changes.weights()).map(|(count, &weight)| multiply(count.unwrap_or(0), weight, output));
        let repeated = changes.with_weights(weights.collect());
        output.emit(repeated.without_zeros());
    }
}

pub(super) struct Expand {
    calls: Vec<(TableFunction, Vec<Evaluator>)>,
    ordinality: bool,
}

impl Expand {
    pub fn new(calls: &[TableCall], ordinality: bool, env: &Env) -> SqlResult<Self> {
        let prepare = |call: &TableCall| Ok((call.function(env)?, compile(&call.args, env)?));
        Ok(Self { calls: calls.iter().map(prepare).collect::<SqlResult<_>>()?, ordinality })
    }

    fn expand(&self, changes: &Changes) -> SqlResult<Changes> {
        let call =
            |(function, args): &(TableFunction, Vec<_>)| function.expand(&evaluate_all(args, changes)?, changes.len());
        let expansions: Vec<Expansion> = self.calls.iter().map(call).collect::<SqlResult<_>>()?;
        let longest = |row: usize| expansions.iter().map(|expansion| expansion.counts[row]).max().unwrap_or(0);
        let counts: Vec<usize> = (0..changes.len()).map(longest).collect();

        let rows = counts.iter().enumerate().flat_map(|(row, &count)| std::iter::repeat_n(row as u32, count));
        let repeated = changes.take(rows.collect());
        let mut columns = repeated.columns().to_vec();
        for expansion in expansions {
            columns.extend(pad(expansion, &counts)?);
        }
        if self.ordinality {
            columns.push(Arc::new(Int64Array::from_iter_values(counts.iter().flat_map(|&count| 1..=count as i64))));
        }
        Ok(repeated.with_columns(columns))
    }
}

/// Adds NULLs after each input row's values, up to its count.
fn pad(expansion: Expansion, counts: &[usize]) -> SqlResult<Vec<ArrayRef>> {
    if expansion.counts == counts {
        return Ok(expansion.columns);
    }
    let mut next = 0..;
    let mut rows = Vec::new();
    for (&own, &count) in expansion.counts.iter().zip(counts) {
        rows.extend((0..count).map(|index| if index < own { next.next() } else { None }));
    }
    let rows = UInt32Array::from(rows);
    expansion.columns.iter().map(|column| Ok(take(column, &rows, None)?)).collect()
}

impl Operator for Expand {
    fn push(&mut self, _: usize, changes: Changes, output: &mut dyn Output) {
        // One row may become a great many, so take more at once only while the results stay small.
        let (mut start, mut step) = (0, 1);
        while start < changes.len() {
            let slice = changes.slice(start, step.min(changes.len() - start));
            let mut made = 0;
            isolate(
                &slice,
                output,
                |part| self.expand(part),
                |_, _, expanded, output| {
                    made += expanded.len();
                    expanded.chunks().for_each(|chunk| output.emit(chunk));
                },
            );
            start += slice.len();
            step = if made < BATCH_ROWS { step * 2 } else { step.div_ceil(2) };
        }
    }
}
