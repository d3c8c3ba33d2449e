//! The one batch type: Arrow columns with a weight for each row.

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, UInt32Array, new_empty_array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{concat, take};
use hashbrown::HashMap;
use millrace_scalar::row::Rows;
use millrace_scalar::{Datum, SqlType};

/// How many copies of a row arrive or, when negative, leave.
pub type Weight = i64;
pub type Epoch = u64;

/// The rows that an operator aims to put in one batch.
pub const BATCH_ROWS: usize = 4096;

/// A batch of changes. A row may appear more than once, with either sign; only the sum matters.
#[derive(Clone, Debug)]
pub struct Changes {
    columns: Vec<ArrayRef>,
    weights: ScalarBuffer<Weight>,
}

impl Default for Changes {
    fn default() -> Self {
        Self::new(Vec::new(), Vec::new())
    }
}

impl Changes {
    pub fn new(columns: Vec<ArrayRef>, weights: impl Into<ScalarBuffer<Weight>>) -> Self {
        let weights = weights.into();
        assert!(columns.iter().all(|column| column.len() == weights.len()), "each row has one weight");
        Self { columns, weights }
    }

    /// `len` rows of weight one.
    pub fn inserts(columns: Vec<ArrayRef>, len: usize) -> Self {
        Self::new(columns, vec![1; len])
    }

    pub fn empty(types: &[SqlType]) -> Self {
        Self::inserts(types.iter().map(|ty| new_empty_array(&ty.arrow_type())).collect(), 0)
    }

    pub fn from_rows(rows: &[(Vec<Datum>, Weight)], types: &[SqlType]) -> Self {
        let column = |(index, ty)| Datum::to_array(rows.iter().map(|(row, _)| -> &Datum { &row[index] }), ty);
        Self::new(types.iter().enumerate().map(column).collect(), rows.iter().map(|row| row.1).collect::<Vec<_>>())
    }

    /// Builds a value for each cell, so it is for tests and small results.
    pub fn to_rows(&self) -> Vec<(Vec<Datum>, Weight)> {
        let row = |row| self.columns.iter().map(|column| Datum::from_array(column, row)).collect();
        self.weights.iter().enumerate().map(|(index, &weight)| (row(index), weight)).collect()
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }

    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    pub fn columns(&self) -> &[ArrayRef] {
        &self.columns
    }

    pub fn weights(&self) -> &[Weight] {
        &self.weights
    }

    /// The same weights on other columns.
    pub fn with_columns(&self, columns: Vec<ArrayRef>) -> Self {
        Self::new(columns, self.weights.clone())
    }

    pub fn with_weights(&self, weights: Vec<Weight>) -> Self {
        Self::new(self.columns.clone(), weights)
    }

    pub fn negated(&self) -> Self {
        self.with_weights(self.weights.iter().map(|weight| -weight).collect())
    }

    pub fn project(&self, columns: &[usize]) -> Self {
        self.with_columns(columns.iter().map(|&index| self.columns[index].clone()).collect())
    }

    pub fn slice(&self, start: usize, len: usize) -> Self {
        let columns = self.columns.iter().map(|column| column.slice(start, len)).collect();
        Self { columns, weights: self.weights.slice(start, len) }
    }

    /// Slices of at most [`BATCH_ROWS`] rows.
    pub fn chunks(&self) -> impl Iterator<Item = Changes> {
        (0..self.len()).step_by(BATCH_ROWS).map(|start| self.slice(start, BATCH_ROWS.min(self.len() - start)))
    }

    /// As [`Self::chunks`], but a batch just over the limit does not leave a tiny one.
    pub fn even_chunks(&self) -> impl Iterator<Item = Changes> {
        let rows = self.len().div_ceil(self.len().div_ceil(BATCH_ROWS).max(1)).max(1);
        (0..self.len()).step_by(rows).map(move |start| self.slice(start, rows.min(self.len() - start)))
    }

    /// All but these rows, which may repeat.
    pub fn without(&self, rows: &[usize]) -> Self {
        if rows.is_empty() {
            return self.clone();
        }
        let mut keep = BooleanBufferBuilder::new(self.len());
        keep.append_n(self.len(), true);
        rows.iter().for_each(|&row| keep.set_bit(row, false));
        self.filter(&keep.finish().into())
    }

    pub fn take(&self, rows: Vec<u32>) -> Self {
        let weights: Vec<Weight> = rows.iter().map(|&row| self.weights[row as usize]).collect();
        Self::new(take_columns(&self.columns, rows), weights)
    }

    /// The rows where `keep` is true, and not NULL.
    pub fn filter(&self, keep: &BooleanArray) -> Self {
        let keep = keep.nulls().map_or_else(|| keep.values().clone(), |nulls| nulls.inner() & keep.values());
        if keep.count_set_bits() == self.len() { self.clone() } else { self.take(keep.set_indices_u32().collect()) }
    }

    /// One batch from one or more with the same types.
    pub fn concat(batches: &[Changes]) -> Self {
        let column = |index: usize| {
            let parts: Vec<&dyn Array> = batches.iter().map(|batch| batch.columns[index].as_ref()).collect();
            concat(&parts).expect("batches of one relation have the same types")
        };
        match batches {
            [only] => only.clone(),
            _ => Self::new(
                (0..batches[0].columns.len()).map(column).collect(),
                batches.iter().flat_map(Changes::weights).copied().collect::<Vec<_>>(),
            ),
        }
    }

    /// Each row once with its total weight, and none whose total is zero.
    pub fn consolidated(&self) -> Self {
        let rows = Rows::exact(&self.columns, self.len());
        let mut first_seen = HashMap::with_capacity(self.len());
        let mut totals = vec![0; self.len()];
        for (index, row) in rows.iter().enumerate() {
            totals[*first_seen.entry(row).or_insert(index)] += self.weights[index];
        }
        self.with_weights(totals).without_zeros()
    }

    pub fn without_zeros(&self) -> Self {
        if !self.weights.contains(&0) {
            return self.clone();
        }
        self.take((0..self.len() as u32).filter(|&row| self.weights[row as usize] != 0).collect())
    }
}

pub(crate) fn take_columns(columns: &[ArrayRef], rows: Vec<u32>) -> Vec<ArrayRef> {
    let rows = UInt32Array::from(rows);
    columns.iter().map(|column| take(column, &rows, None).expect("rows of this batch")).collect()
}
