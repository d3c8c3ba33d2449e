#![allow(unused)]
use crate::*;
use arrow::array::ArrayRef;
pub struct Evaluator;
impl Evaluator {
    pub fn new(expr: &Expr, env: &Env) -> SqlResult<Self> {
        unimplemented!()
    }
    pub fn evaluate(&self, columns: &[ArrayRef], len: usize) -> SqlResult<ArrayRef> {
        unimplemented!()
    }
}
pub fn evaluate_constant(expr: &Expr, env: &Env) -> SqlResult<Datum> {
    unimplemented!()
}
impl Expr {
    pub fn volatility(&self) -> Volatility {
        unimplemented!()
    }
    pub fn can_fail(&self) -> bool {
        unimplemented!()
    }
    /// Whether this node is NULL whenever one of its children is.
    pub fn is_strict(&self) -> bool {
        unimplemented!()
    }
}
impl std::fmt::Display for Expr {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        unimplemented!()
    }
}
impl Expr {
    /// Like `Display`, with a name for each column in place of `#0`.
    pub fn display_with(&self, column_name: &dyn Fn(usize) -> String) -> String {
        unimplemented!()
    }
}
