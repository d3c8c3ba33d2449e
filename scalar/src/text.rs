#![allow(unused)]
use crate::*;
use arrow::array::Array;
pub fn parse(text: &str, ty: &SqlType, env: &Env) -> SqlResult<Datum> {
    unimplemented!()
}
/// Appends the value at `row`, which is not NULL.
pub fn format(array: &dyn Array, row: usize, ty: &SqlType, env: &Env, out: &mut Vec<u8>) {
    unimplemented!()
}
/// The text of a value, or `None` for NULL.
pub fn format_datum(value: &Datum, ty: &SqlType, env: &Env) -> Option<String> {
    unimplemented!()
}
/// Checks that bytes are UTF-8 without NUL (22021).
pub fn from_utf8(bytes: &[u8]) -> SqlResult<&str> {
    unimplemented!()
}
