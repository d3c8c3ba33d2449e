#![allow(unused)]
use crate::*;
use arrow::array::Array;
pub fn parse(bytes: &[u8], ty: &SqlType, env: &Env) -> SqlResult<Datum> {
    unimplemented!()
}
/// Appends the value at `row`, which is not NULL.
pub fn format(array: &dyn Array, row: usize, ty: &SqlType, env: &Env, out: &mut Vec<u8>) {
    unimplemented!()
}
