//! Comparisons as SQL defines them.

use std::cmp::Ordering;

use arrow::array::{Array, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::kernels::cmp;
use arrow::datatypes::DataType;

use crate::registry::{Input, Operand, Reader};
use crate::row::Rows;
use crate::{Comparison, Interval, SqlResult};

/// Compares `len` rows of operands that have the same Arrow type.
pub fn compare(op: Comparison, left: &Operand, right: &Operand, len: usize) -> SqlResult<BooleanArray> {
    if left.constant && right.constant && len != 1 {
        return compare(op, &Operand::column(left.broadcast(len)?), right, len);
    }
    // Arrow orders these types by their bits, or not at all.
    let values = match left.array.data_type() {
        DataType::Float32 => by_value(op, left, right, len, |x: f32, y| order_floats(x.into(), y.into())),
        DataType::Float64 => by_value(op, left, right, len, order_floats),
        DataType::Interval(_) => by_value(op, left, right, len, |x: Interval, y| x.span().cmp(&y.span())),
        DataType::List(_) => {
            let [x, y] = [left, right].map(|operand| Rows::keys([&operand.array], operand.array.len()));
            by_order(op, len, |row| x.row(left.position(row)).cmp(y.row(right.position(row))))
        }
        _ => {
            let kernel = match op {
                Comparison::Eq => cmp::eq,
                Comparison::NotEq => cmp::neq,
                Comparison::Lt => cmp::lt,
                Comparison::LtEq => cmp::lt_eq,
                Comparison::Gt => cmp::gt,
                Comparison::GtEq => cmp::gt_eq,
                Comparison::Distinct => cmp::distinct,
                Comparison::NotDistinct => cmp::not_distinct,
            };
            return Ok(kernel(left, right)?);
        }
    };
    let (left, right) = (left.nulls(len), right.nulls(len));
    if !matches!(op, Comparison::Distinct | Comparison::NotDistinct) {
        return Ok(BooleanArray::new(values, NullBuffer::union(left.as_ref(), right.as_ref())));
    }
    let [left, right] = [left, right].map(|nulls| nulls.map_or(BooleanBuffer::new_set(len), NullBuffer::into_inner));
    let distinct = &(&left ^ &right) | &(&(&left & &right) & &values);
    Ok(BooleanArray::new(if op == Comparison::Distinct { distinct } else { !&distinct }, None))
}

impl arrow::array::Datum for Operand {
    fn get(&self) -> (&dyn Array, bool) {
        (self.array.as_ref(), self.constant)
    }
}

/// −0 equals 0, and NaN equals itself and is above every number.
#[inline]
fn order_floats(left: f64, right: f64) -> Ordering {
    left.partial_cmp(&right).unwrap_or_else(|| left.is_nan().cmp(&right.is_nan()))
}

fn by_value<'a, T: Input<'a>>(
    op: Comparison,
    left: &'a Operand,
    right: &'a Operand,
    len: usize,
    order: impl Fn(T, T) -> Ordering,
) -> BooleanBuffer {
    let (left, right) = (Reader::new(left), Reader::new(right));
    by_order(op, len, |row| order(left.get(row), right.get(row)))
}

/// Both tests for distinctness give whether the values differ.
fn by_order(op: Comparison, len: usize, order: impl Fn(usize) -> Ordering) -> BooleanBuffer {
    let (sought, negated) = match op {
        Comparison::Eq => (Ordering::Equal, false),
        Comparison::NotEq | Comparison::Distinct | Comparison::NotDistinct => (Ordering::Equal, true),
        Comparison::Lt => (Ordering::Less, false),
        Comparison::GtEq => (Ordering::Less, true),
        Comparison::Gt => (Ordering::Greater, false),
        Comparison::LtEq => (Ordering::Greater, true),
    };
    BooleanBuffer::collect_bool(len, |row| (order(row) == sought) != negated)
}
