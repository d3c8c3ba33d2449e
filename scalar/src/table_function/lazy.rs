//! A table function's rows, read by position.

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt64Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Int64Type};

use super::series::zero_step;
use super::{Body, Expansion, Kind, TableFunction};
use crate::{SqlResult, SqlType};

/// Like an [`Expansion`], but a series of integers is computed as it is read, and may have any length.
pub struct LazyExpansion {
    counts: Vec<usize>,
    values: Values,
}

enum Values {
    Held { columns: Vec<ArrayRef>, starts: Vec<usize> },
    Series { firsts: Int64Array, steps: Int64Array, ty: DataType },
}

impl TableFunction {
    pub fn expand_lazily(&self, args: &[ArrayRef], len: usize) -> SqlResult<LazyExpansion> {
        if matches!((&self.body, &self.types[..]), (Body::BuiltIn(Kind::Series), [SqlType::Int4 | SqlType::Int8, ..])) {
            return integer_series(args, len);
        }
        let Expansion { counts, columns } = self.expand(args, len)?;
        let starts = counts.iter().scan(0, |next, count| Some(std::mem::replace(next, *next + count))).collect();
        Ok(LazyExpansion { counts, values: Values::Held { columns, starts } })
    }
}

fn integer_series(args: &[ArrayRef], len: usize) -> SqlResult<LazyExpansion> {
    let widen = |arg: &ArrayRef| cast(arg, &DataType::Int64).map(|arg| arg.as_primitive::<Int64Type>().clone());
    let (firsts, lasts) = (widen(&args[0])?, widen(&args[1])?);
    let steps = args.get(2).map_or_else(|| Ok(Int64Array::from_value(1, len)), widen)?;
    let count = |row: usize| match [&firsts, &lasts, &steps].map(|arg| i128::from(arg.value(row))) {
        _ if args.iter().any(|arg| arg.is_null(row)) => Ok(0),
        [_, _, 0] => Err(zero_step()),
        [first, last, step] if (last - first).signum() == -step.signum() => Ok(0),
        [first, last, step] => Ok(usize::try_from((last - first) / step + 1).unwrap_or(usize::MAX)),
    };
    let counts = (0..len).map(count).collect::<SqlResult<_>>()?;
    Ok(LazyExpansion { counts, values: Values::Series { firsts, steps, ty: args[0].data_type().clone() } })
}

impl LazyExpansion {
    /// How many rows each row of the arguments gives.
    pub fn counts(&self) -> &[usize] {
        &self.counts
    }

    /// For each `(row, n)`, that row's `n`th result, or NULLs if it has fewer.
    pub fn columns_at(&self, positions: &[(usize, usize)]) -> SqlResult<Vec<ArrayRef>> {
        let positions = positions.iter().map(|&(row, nth)| (nth < self.counts[row]).then_some((row, nth)));
        match &self.values {
            Values::Held { columns, starts } => {
                let indices: UInt64Array =
                    positions.map(|at| at.map(|(row, nth)| (starts[row] + nth) as u64)).collect();
                columns.iter().map(|column| Ok(take(column, &indices, None)?)).collect()
            }
            Values::Series { firsts, steps, ty } => {
                // The product alone may overflow, though no value of the series does.
                let value = |(row, nth)| firsts.value(row).wrapping_add(steps.value(row).wrapping_mul(nth as i64));
                Ok(vec![cast(&positions.map(|at| at.map(value)).collect::<Int64Array>(), ty)?])
            }
        }
    }
}
