//! What a pattern reads of single rows, computed a batch at a time.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, take};
use millrace_scalar::row::{Rows, decode};
use millrace_scalar::{Datum, Env, Evaluator, Expr, SqlError, SqlResult, SqlType};

use crate::Changes;
use crate::operators::isolate::is_true;
use crate::state::Bytes;

/// A failure counts only where the value is used.
pub(super) type Cell = SqlResult<Datum>;

pub(super) struct Values {
    evaluators: Vec<(Evaluator, SqlType)>,
    /// The evaluators' columns: how many rows back, and the column of the input.
    reads: Vec<(usize, usize)>,
    /// The columns that are read of earlier rows, and their types.
    recalled: Vec<usize>,
    recalled_types: Vec<SqlType>,
    /// The batch's recalled columns.
    encoded: Option<Rows>,
    computed: Vec<Computed>,
}

struct Computed {
    /// NULL where it failed.
    array: ArrayRef,
    /// By row.
    failures: Vec<(usize, SqlError)>,
}

impl Values {
    pub fn new(values: &[Expr], input_types: &[SqlType], env: &Env) -> SqlResult<Self> {
        let sorted = |mut all: Vec<usize>| {
            all.sort_unstable();
            all.dedup();
            all
        };
        let columns = sorted(values.iter().flat_map(Expr::columns).collect());
        let compile = |value: &Expr| {
            let mut value = value.clone();
            value.renumber_columns(&|column| columns.partition_point(|&other| other < column));
            Ok((Evaluator::new(&value, env)?, value.ty))
        };
        let evaluators = values.iter().map(compile).collect::<SqlResult<_>>()?;
        let reads: Vec<_> = columns.iter().map(|read| (read / input_types.len(), read % input_types.len())).collect();
        let recalled = sorted(reads.iter().filter(|(back, _)| *back > 0).map(|(_, column)| *column).collect());
        let recalled_types = recalled.iter().map(|&column| input_types[column].clone()).collect();
        Ok(Self { evaluators, reads, recalled, recalled_types, encoded: None, computed: Vec::new() })
    }

    /// Each run comes with the rows before it that [`Self::remember`] kept.
    pub fn compute<'a>(&mut self, rows: &Changes, runs: impl Iterator<Item = (&'a [Bytes], Range<usize>)>) {
        let (len, recalled) = (rows.len(), rows.project(&self.recalled));
        // Earlier rows are numbered after the batch's own.
        let (mut earlier, mut spans) = (Vec::new(), Vec::new());
        if !self.recalled.is_empty() {
            for (history, run) in runs {
                earlier.extend(history.iter().map(|row| &**row));
                spans.push((run, len + earlier.len(), history.len()));
            }
            self.encoded = Some(Rows::exact(recalled.columns(), len));
        }
        let earlier = decode(earlier, &self.recalled_types);
        let read = |&(back, column): &(usize, usize)| {
            if back == 0 {
                return rows.columns()[column].clone();
            }
            let sources = spans.iter().flat_map(|(run, history_end, kept)| {
                run.clone().map(move |row| match (run.start + back).saturating_sub(row) {
                    0 => Some((row - back) as u32),
                    before_run => (before_run <= *kept).then(|| (history_end - before_run) as u32),
                })
            });
            let index = self.recalled.partition_point(|&other| other < column);
            let all = concat(&[&recalled.columns()[index], &earlier[index]]).expect("they have one type");
            take(&all, &sources.collect::<UInt32Array>(), None).expect("the rows are there")
        };
        let inputs = rows.with_columns(self.reads.iter().map(read).collect());
        self.computed = self.evaluators.iter().map(|(evaluator, ty)| Computed::new(evaluator, ty, &inputs)).collect();
    }

    /// Keeps as many of a key's last rows as `PREV` can reach.
    pub fn remember(&self, history: &mut Vec<Bytes>, run: Range<usize>) {
        let (Some(encoded), Some(&(reach, _))) = (&self.encoded, self.reads.last()) else { return };
        history.extend((run.start.max(run.end.saturating_sub(reach))..run.end).map(|row| Bytes::new(encoded.row(row))));
        history.drain(..history.len().saturating_sub(reach));
    }

    #[inline]
    pub fn get(&self, value: usize, row: usize) -> Cell {
        let Computed { array, failures } = &self.computed[value];
        match failures.binary_search_by_key(&row, |(row, _)| *row) {
            Ok(index) => Err(failures[index].1.clone()),
            Err(_) => Ok(Datum::from_array(array, row)),
        }
    }

    /// Where a boolean value is true, unless it fails on some row.
    pub fn truth(&self, value: usize) -> Option<BooleanBuffer> {
        let Computed { array, failures } = &self.computed[value];
        failures.is_empty().then(|| is_true(array))
    }
}

impl Computed {
    /// Halves the batch until each failure has its row.
    fn new(evaluator: &Evaluator, ty: &SqlType, inputs: &Changes) -> Self {
        let (mut parts, mut failures, mut pending) = (Vec::new(), Vec::new(), vec![(0, inputs.len())]);
        while let Some((start, len)) = pending.pop() {
            match evaluator.evaluate(inputs.slice(start, len).columns(), len) {
                Ok(part) => parts.push(part),
                Err(error) if len == 1 => {
                    failures.push((start, error));
                    parts.push(new_null_array(&ty.arrow_type(), 1));
                }
                Err(_) => pending.extend([(start + len / 2, len - len / 2), (start, len / 2)]),
            }
        }
        let parts: Vec<&dyn Array> = parts.iter().map(AsRef::as_ref).collect();
        Self { array: concat(&parts).expect("they have one type"), failures }
    }
}
