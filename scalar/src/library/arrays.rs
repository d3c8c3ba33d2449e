//! Functions and operators over arrays.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, UInt32Array, make_comparator};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::{DataType, Float32Type, Float64Type, IntervalMonthDayNanoType};

use super::check_size;
use super::lists::{Lists, check_elements, pick_lists};
use super::text::Printer;
use crate::array::too_many_dimensions;
use crate::registry::Param::{AnyArray, AnyElement, ArrayOf, Bool, Int4, Text};
use crate::registry::{Args, Elements, Operand, Reader, Registry};
use crate::{Interval, SqlError, SqlResult, SqlState, SqlType};

pub fn register(registry: &mut Registry) {
    registry.add("array_construct", &[AnyElement], AnyArray, construct).variadic().takes_nulls().infallible();
    registry.add("array_subscript", &[AnyArray, Int4], AnyElement, subscript).infallible();
    registry.add("array_slice", &[AnyArray, Int4, Int4], AnyArray, slice).infallible();
    registry.add("trim_array", &[AnyArray, Int4], AnyArray, trim);
    registry.add("array_fill", &[AnyElement, ArrayOf(&Int4)], AnyArray, fill).takes_nulls();

    let mut measure = |name, params: &[_], result, kernel| {
        registry.add(name, params, result, kernel).infallible();
    };
    measure("cardinality", &[AnyArray], Int4, |args| args.map1(|array: Elements| array.range.len() as i32));
    measure("array_length", &[AnyArray, Int4], Int4, |args| args.map2(length));
    measure("array_upper", &[AnyArray, Int4], Int4, |args| args.map2(length));
    measure("array_lower", &[AnyArray, Int4], Int4, |args| args.map2(|array, which| length(array, which).map(|_| 1)));
    measure("array_ndims", &[AnyArray], Int4, |args| args.map1(|array| length(array, 1).map(|_| 1)));
    measure("array_dims", &[AnyArray], Text, |args| {
        args.map1(|array| length(array, 1).map(|last| format!("[1:{last}]")))
    });
    measure("@>", &[AnyArray, AnyArray], Bool, |args| contains(args, 0, 1, true));
    measure("<@", &[AnyArray, AnyArray], Bool, |args| contains(args, 1, 0, true));
    measure("&&", &[AnyArray, AnyArray], Bool, |args| contains(args, 0, 1, false));

    for (name, params) in [
        ("array_cat", [AnyArray, AnyArray]),
        ("array_append", [AnyArray, AnyElement]),
        ("array_prepend", [AnyElement, AnyArray]),
    ] {
        registry.add(name, &params, AnyArray, concatenate).takes_nulls();
        registry.add("||", &params, AnyArray, concatenate).takes_nulls();
    }
    registry.add("array_position", &[AnyArray, AnyElement], Int4, position).takes_nulls().infallible();
    registry.add("array_position", &[AnyArray, AnyElement, Int4], Int4, position).takes_nulls();
    registry.add("array_positions", &[AnyArray, AnyElement], ArrayOf(&Int4), positions).takes_nulls().infallible();
    registry.add("array_remove", &[AnyArray, AnyElement], AnyArray, replace).takes_nulls().infallible();
    registry.add("array_replace", &[AnyArray, AnyElement, AnyElement], AnyArray, replace).takes_nulls().infallible();
    registry.add("array_to_string", &[AnyArray, Text], Text, join);
    registry.add("array_to_string", &[AnyArray, Text, Text], Text, join).takes_nulls();
}

/// An argument as runs of elements: those of an array, or a lone value.
pub struct Runs<'a> {
    operand: &'a Operand,
    lists: Option<Reader<'a, Option<Elements<'a>>>>,
    pub values: &'a dyn Array,
}

impl<'a> Runs<'a> {
    pub fn new(operand: &'a Operand) -> Self {
        match operand.array.as_list_opt::<i32>() {
            Some(lists) => Self { operand, lists: Some(Reader::new(operand)), values: lists.values().as_ref() },
            None => Self { operand, lists: None, values: operand.array.as_ref() },
        }
    }

    /// `None` for a NULL array.
    #[inline]
    pub fn get(&self, row: usize) -> Option<Range<usize>> {
        match &self.lists {
            Some(lists) => lists.get(row).map(|elements| elements.range),
            None => Some(self.operand.position(row)..self.operand.position(row) + 1),
        }
    }
}

fn runs<'a>(args: &Args<'a>, index: usize) -> Runs<'a> {
    Runs::new(&args.operands[index])
}

/// Tells whether two elements are not distinct.
fn sameness<'a>(left: &'a dyn Array, right: &'a dyn Array) -> SqlResult<impl Fn(usize, usize) -> bool + 'a> {
    let floats = |left: f64, right: f64| left == right || left.is_nan() && right.is_nan();
    let single = |array: &dyn Array, index| f64::from(array.as_primitive::<Float32Type>().value(index));
    let double = |array: &dyn Array, index| array.as_primitive::<Float64Type>().value(index);
    let span =
        |array: &dyn Array, index| Interval::from(array.as_primitive::<IntervalMonthDayNanoType>().value(index)).span();
    let compare = make_comparator(left, right, SortOptions::default())?;
    Ok(move |i, j| match left.data_type() {
        _ if left.is_null(i) || right.is_null(j) => left.is_null(i) == right.is_null(j),
        DataType::Float32 => floats(single(left, i), single(right, j)),
        DataType::Float64 => floats(double(left, i), double(right, j)),
        DataType::Interval(_) => span(left, i) == span(right, j),
        _ => compare(i, j).is_eq(),
    })
}

/// An empty array has no dimensions.
fn length(array: Elements, dimension: i32) -> Option<i32> {
    (dimension == 1 && !array.range.is_empty()).then_some(array.range.len() as i32)
}

fn construct(args: &Args) -> SqlResult<ArrayRef> {
    if matches!(args.types[0], SqlType::Array(_)) {
        return Err(too_many_dimensions());
    }
    let sources: Vec<&dyn Array> = args.operands.iter().map(|operand| operand.array.as_ref()).collect();
    pick_lists(args.len, &sources, |row, picks| {
        args.operands.iter().enumerate().for_each(|(source, operand)| picks.one(source, operand.position(row)));
        Ok(true)
    })
}

fn subscript(args: &Args) -> SqlResult<ArrayRef> {
    let (arrays, indexes) = (runs(args, 0), args.reader::<Option<i32>>(1));
    let position = |row| arrays.get(row)?.nth(usize::try_from(indexes.get(row)?).ok()?.checked_sub(1)?);
    let positions: UInt32Array = (0..args.len).map(|row| position(row).map(|position| position as u32)).collect();
    if positions.null_count() == args.len {
        return Ok(arrow::array::new_null_array(arrays.values.data_type(), args.len));
    }
    Ok(take(arrays.values, &positions, None)?)
}

fn slice(args: &Args) -> SqlResult<ArrayRef> {
    let (arrays, firsts, lasts) = (runs(args, 0), args.reader::<Option<i32>>(1), args.reader::<Option<i32>>(2));
    pick_lists(args.len, &[arrays.values], |row, picks| {
        let (Some(all), Some(first), Some(last)) = (arrays.get(row), firsts.get(row), lasts.get(row)) else {
            return Ok(false);
        };
        picks.range(0, all.start + first.max(1) as usize - 1..all.end.min(all.start + last.max(0) as usize));
        Ok(true)
    })
}

fn trim(args: &Args) -> SqlResult<ArrayRef> {
    let (arrays, counts) = (runs(args, 0), args.reader::<Option<i32>>(1));
    pick_lists(args.len, &[arrays.values], |row, picks| {
        let Some((all, count)) = arrays.get(row).zip(counts.get(row)) else { return Ok(false) };
        let count = usize::try_from(count).ok().filter(|count| *count <= all.len()).ok_or_else(|| {
            let message = format!("number of elements to trim must be between 0 and {}", all.len());
            SqlError::new(SqlState::ArraySubscriptError, message)
        })?;
        picks.range(0, all.start..all.end - count);
        Ok(true)
    })
}

fn fill(args: &Args) -> SqlResult<ArrayRef> {
    let (value, dimensions) = (&args.operands[0], runs(args, 1));
    let lengths: &Int32Array = dimensions.values.as_primitive();
    pick_lists(args.len, &[value.array.as_ref()], |row, picks| {
        let given = dimensions.get(row).filter(|given| given.clone().all(|index| lengths.is_valid(index)));
        let given =
            given.ok_or_else(|| SqlError::new(SqlState::NullValueNotAllowed, "dimension values cannot be null"))?;
        if given.len() > 1 || matches!(args.types[0], SqlType::Array(_)) {
            return Err(too_many_dimensions());
        }
        let count = given.last().map_or(0, |index| lengths.value(index) as usize);
        check_elements(count)?;
        (0..count).for_each(|_| picks.one(0, value.position(row)));
        Ok(true)
    })
}

/// A NULL array counts as empty, unless both are NULL.
fn concatenate(args: &Args) -> SqlResult<ArrayRef> {
    let (left, right) = (runs(args, 0), runs(args, 1));
    pick_lists(args.len, &[left.values, right.values], |row, picks| {
        let (first, second) = (left.get(row), right.get(row));
        let is_valid = first.is_some() || second.is_some();
        picks.range(0, first.unwrap_or_default());
        picks.range(1, second.unwrap_or_default());
        Ok(is_valid)
    })
}

/// Whether the argument `outer` has all, or any, of the elements of `inner`. A NULL is never found.
fn contains(args: &Args, outer: usize, inner: usize, needs_all: bool) -> SqlResult<ArrayRef> {
    let (outer, inner) = (runs(args, outer), runs(args, inner));
    let is_same = sameness(outer.values, inner.values)?;
    args.map_rows(|row| {
        let (held, mut wanted) = (outer.get(row)?, inner.get(row)?);
        let is_held = |wanted| inner.values.is_valid(wanted) && held.clone().any(|held| is_same(held, wanted));
        Some(if needs_all { wanted.all(is_held) } else { wanted.any(is_held) })
    })
}

fn position(args: &Args) -> SqlResult<ArrayRef> {
    let (arrays, wanted) = (runs(args, 0), &args.operands[1]);
    let starts = (args.operands.len() > 2).then(|| args.reader::<Option<i32>>(2));
    let is_same = sameness(arrays.values, &wanted.array)?;
    args.map_valid(args.operands[0].nulls(args.len), |row| -> SqlResult<Option<i32>> {
        let start = starts.as_ref().map_or(Some(1), |starts| starts.get(row));
        let start =
            start.ok_or_else(|| SqlError::new(SqlState::NullValueNotAllowed, "initial position must not be null"))?;
        let mut numbered = (1..).zip(arrays.get(row).unwrap_or_default());
        Ok(numbered
            .find(|(number, index)| *number >= start && is_same(*index, wanted.position(row)))
            .map(|found| found.0))
    })
}

fn positions(args: &Args) -> SqlResult<ArrayRef> {
    let (arrays, wanted) = (runs(args, 0), &args.operands[1]);
    let is_same = sameness(arrays.values, &wanted.array)?;
    let (mut lists, mut found) = (Lists::new(args.len), Vec::new());
    for row in 0..args.len {
        let numbered = (1..).zip(arrays.get(row).unwrap_or_default());
        found.extend(numbered.filter(|(_, index)| is_same(*index, wanted.position(row))).map(|(number, _)| number));
        lists.end(found.len(), arrays.get(row).is_some())?;
    }
    Ok(lists.finish(Arc::new(Int32Array::from(found))))
}

/// Without a third argument to put in their place, the elements are removed.
fn replace(args: &Args) -> SqlResult<ArrayRef> {
    let (arrays, old, new) = (runs(args, 0), &args.operands[1], args.operands.get(2));
    let is_same = sameness(arrays.values, &old.array)?;
    pick_lists(args.len, &[arrays.values, new.unwrap_or(old).array.as_ref()], |row, picks| {
        for index in arrays.get(row).unwrap_or_default() {
            if !is_same(index, old.position(row)) {
                picks.one(0, index);
            } else if let Some(new) = new {
                picks.one(1, new.position(row));
            }
        }
        Ok(arrays.get(row).is_some())
    })
}

/// NULLs are left out, unless a third argument stands for them.
fn join(args: &Args) -> SqlResult<ArrayRef> {
    let SqlType::Array(element) = &args.types[0] else { unreachable!("the argument is an array") };
    let (arrays, separators, mut printer) = (runs(args, 0), args.reader::<&str>(1), Printer::new(args.env));
    let markers = (args.operands.len() > 2).then(|| args.reader::<Option<&str>>(2));
    let nulls = Args { operands: &args.operands[..2], ..*args }.nulls();
    args.write_valid(nulls, &mut |row, out| {
        let (marker, mut separator) = (markers.as_ref().and_then(|markers| markers.get(row)), "");
        for index in arrays.get(row).unwrap_or_default() {
            if let Some(text) = printer.value(arrays.values, index, element).or(marker) {
                out.extend([separator, text]);
                check_size(out.len())?;
                separator = separators.get(row);
            }
        }
        Ok(())
    })
}
