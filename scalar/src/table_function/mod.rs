#![allow(unused)]
use crate::*;
use arrow::array::ArrayRef;
pub struct Expansion {
    pub counts: Vec<usize>,
    pub columns: Vec<ArrayRef>,
}
pub struct TableFunction;
pub fn exists(name: &str) -> bool {
    false
}
pub fn resolve(name: &str, args: Vec<Expr>, env: &Env) -> SqlResult<Option<(Vec<Expr>, Vec<Column>)>> {
    Ok(None)
}
impl TableFunction {
    pub fn new(name: &str, types: &[SqlType], env: &Env) -> SqlResult<Self> {
        unimplemented!()
    }
    pub fn expand(&self, args: &[ArrayRef], len: usize) -> SqlResult<Expansion> {
        unimplemented!()
    }
}
