#![allow(unused)]
use crate::*;
pub fn call(name: &str, args: Vec<Expr>, env: &Env) -> SqlResult<Expr> {
    unimplemented!()
}
/// One argument for a prefix operator. Also takes `=`, `<>`, `!=`, `<`, `<=`, `>`, `>=`.
pub fn operator(symbol: &str, args: Vec<Expr>, env: &Env) -> SqlResult<Expr> {
    unimplemented!()
}
pub fn compare(op: Comparison, left: Expr, right: Expr, env: &Env) -> SqlResult<Expr> {
    unimplemented!()
}
pub fn in_list(value: Expr, list: Vec<Expr>, env: &Env) -> SqlResult<Expr> {
    unimplemented!()
}
/// The result has exactly the type `to`, except that an explicit cast to a bare `numeric` keeps a known scale.
pub fn cast(value: Expr, to: &SqlType, context: CastContext, env: &Env) -> SqlResult<Expr> {
    unimplemented!()
}
pub fn can_cast(from: &SqlType, to: &SqlType, context: CastContext) -> bool {
    unimplemented!()
}
pub fn common_type(types: &[SqlType], construct: &str) -> SqlResult<SqlType> {
    unimplemented!()
}
/// Converts all to their common type, which it also returns.
pub fn unify(values: Vec<Expr>, construct: &str, env: &Env) -> SqlResult<(Vec<Expr>, SqlType)> {
    unimplemented!()
}
/// Takes the digits with an optional sign.
pub fn number_literal(text: &str) -> Expr {
    unimplemented!()
}
pub fn is_function(name: &str) -> bool {
    unimplemented!()
}
