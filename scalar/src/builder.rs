#![allow(unused)]
use crate::*;
use arrow::array::ArrayRef;
pub struct ColumnBuilder;
impl ColumnBuilder {
    pub fn new(ty: &SqlType) -> Self {
        unimplemented!()
    }
    pub fn reserve(&mut self, rows: usize) {
        unimplemented!()
    }
    pub fn len(&self) -> usize {
        unimplemented!()
    }
    pub fn is_empty(&self) -> bool {
        unimplemented!()
    }
    pub fn append_null(&mut self) {
        unimplemented!()
    }
    /// Appends nothing if it fails.
    pub fn append_text(&mut self, text: &str, env: &Env) -> SqlResult<()> {
        unimplemented!()
    }
    pub fn append_datum(&mut self, value: &Datum) {
        unimplemented!()
    }
    pub fn truncate(&mut self, len: usize) {
        unimplemented!()
    }
    /// Leaves the builder empty.
    pub fn finish(&mut self) -> ArrayRef {
        unimplemented!()
    }
}
