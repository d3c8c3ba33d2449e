//! Gathers the rows that a program gives into batches.

use millrace_scalar::{ColumnBuilder, Datum, SqlError, SqlType};

use crate::operators::Output;
use crate::{BATCH_ROWS, Changes};

pub(super) struct Results<'a> {
    columns: Vec<ColumnBuilder>,
    len: usize,
    output: &'a mut dyn Output,
    /// In a one-off query, the first error is the answer.
    pub halts_on_error: bool,
    has_failed: bool,
}

impl<'a> Results<'a> {
    pub fn new(types: &[SqlType], output: &'a mut dyn Output) -> Self {
        let columns = types.iter().map(ColumnBuilder::new).collect();
        Self { columns, len: 0, output, halts_on_error: false, has_failed: false }
    }

    pub fn push<'d>(&mut self, row: impl Iterator<Item = &'d Datum>) {
        self.columns.iter_mut().zip(row).for_each(|(column, value)| column.append_datum(value));
        self.len += 1;
        if self.len == BATCH_ROWS {
            self.flush();
        }
    }

    pub fn fail(&mut self, error: SqlError) {
        self.has_failed = true;
        self.output.fail(error, 1);
    }

    /// Whether nothing more will be read, so that costly work can be left undone.
    pub fn is_halted(&self) -> bool {
        self.halts_on_error && self.has_failed
    }

    pub fn flush(&mut self) {
        if self.len > 0 {
            let columns = self.columns.iter_mut().map(ColumnBuilder::finish).collect();
            self.output.emit(Changes::inserts(columns, std::mem::take(&mut self.len)));
        }
    }
}
