//! Approximate aggregates, as exact ones over coarser values.
//!
//! `approx_count_distinct(x)` is `approx_estimate(count(DISTINCT approx_cell(x)))`. A value's hash picks one of 8,192
//! rows evenly, and one of 32 columns with odds that halve from each to the next. The number of cells that are hit
//! grows with the logarithm of the number of values, and gives it back with a standard error under 0.8%.
//!
//! `approx_percentile(x, p)` is the `percentile_disc(p)` of `approx_round(x)`, which has 128 values in each power of two.
//!
//! So neither depends on the order of its input, and both can take a value back.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Int32Type;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::SqlResult;
use crate::registry::Param::{Any, Float8, Int4, Int8};
use crate::registry::{Args, Registry};
use crate::row::Rows;

const ROW_BITS: u32 = 13;
const COLUMNS: u32 = 32;
/// Up to this many cells, a list is smaller than a bitmap.
const MAX_LISTED: usize = 2048;
/// Rounding to this many bits after the first is off by at most 0.4%.
const KEPT_BITS: u32 = 7;

pub(crate) fn register(registry: &mut Registry) {
    registry.add("approx_cell", &[Any], Int4, cells).infallible();
    let estimates = |args: &Args| args.map1(|cells: Option<i64>| estimate(cells.unwrap_or(0)));
    registry.add("approx_estimate", &[Int8], Int8, estimates).takes_nulls().infallible();
    registry.add("approx_round", &[Float8], Float8, |args| args.map1(round)).infallible();
    registry.add("sample_percent", &[Any], Float8, sample_percent).variadic().takes_nulls().infallible();
}

fn cells(args: &Args) -> SqlResult<ArrayRef> {
    let keys = Rows::keys([&args.operands[0].broadcast(args.len)?], args.len);
    args.map_rows(|row| {
        let hash = xxh3_64(keys.row(row));
        let column = hash.trailing_zeros().min(COLUMNS - 1);
        (column << ROW_BITS | (hash >> (64 - ROW_BITS)) as u32) as i32
    })
}

/// The number of values that is expected to hit this many cells.
fn estimate(cells: i64) -> i64 {
    let rows = f64::from(1 << ROW_BITS);
    let cells = (cells as f64).clamp(0.0, rows * f64::from(COLUMNS) - 1.0);
    // Both lie below the answer, from where Newton's method climbs a concave curve without overshooting.
    let mut values = cells.max(rows * ((cells / rows - 2.0).exp2() - 1.0));
    for _ in 0..100 {
        let (mut expected, mut slope) = (0.0, 0.0);
        for column in 0..COLUMNS {
            let odds = 0.5_f64.powi((column + 1).min(COLUMNS - 1) as i32) / rows;
            let hit = -(-odds * values).exp_m1();
            expected += rows * hit;
            slope += rows * odds * (1.0 - hit);
        }
        let step = (cells - expected) / slope;
        values += step;
        if step < 0.01 + values * 1e-9 {
            break;
        }
    }
    values.round() as i64
}

fn round(value: f64) -> f64 {
    let dropped = f64::MANTISSA_DIGITS - 1 - KEPT_BITS;
    let rounded = f64::from_bits(value.to_bits().wrapping_add(1 << (dropped - 1)) >> dropped << dropped);
    if value.is_normal() && rounded.is_finite() { rounded } else { value }
}

/// Where a row falls between 0 and 100. A NULL changes nothing, so a new column leaves a sample as it is.
fn sample_percent(args: &Args) -> SqlResult<ArrayRef> {
    let mut hashes = vec![0_u64; args.len];
    for (operand, position) in args.operands.iter().zip(0..) {
        let values = operand.broadcast(args.len)?;
        let keys = Rows::keys([&values], args.len);
        for (row, hash) in hashes.iter_mut().enumerate().filter(|(row, _)| !operand.is_null(*row)) {
            *hash = xxh3_64_with_seed(keys.row(row), hash.wrapping_add(position));
        }
    }
    args.map_valid(None, |row| (hashes[row] >> 24) as f64 / (1_u64 << 40) as f64 * 100.0)
}

/// A set of results of `approx_cell`, in at most 32 KiB.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Cells {
    len: usize,
    /// The cells in order while they are few, and then a bit for each.
    words: Vec<u32>,
}

impl Cells {
    pub(super) fn of(cells: &dyn Array) -> Self {
        let mut set = Self::default();
        cells.as_primitive::<Int32Type>().iter().flatten().for_each(|cell| set.insert(cell));
        set
    }

    pub fn count(&self) -> i64 {
        self.len as i64
    }

    pub fn heap_bytes(&self) -> usize {
        self.words.capacity() * size_of::<u32>()
    }

    #[inline]
    pub fn insert(&mut self, cell: i32) {
        if self.len > MAX_LISTED {
            self.len += usize::from(self.set_bit(cell as u32));
        } else if let Err(position) = self.words.binary_search(&(cell as u32)) {
            self.words.insert(position, cell as u32);
            self.len += 1;
            if self.len > MAX_LISTED {
                for cell in std::mem::take(&mut self.words).into_iter().rev() {
                    self.set_bit(cell);
                }
            }
        }
    }

    /// Whether it was clear.
    #[inline]
    fn set_bit(&mut self, cell: u32) -> bool {
        let (word, bit) = (cell as usize / 32, 1 << (cell % 32));
        if word >= self.words.len() {
            self.words.reserve_exact(word + 1 - self.words.len());
            self.words.resize(word + 1, 0);
        }
        let was_clear = self.words[word] & bit == 0;
        self.words[word] |= bit;
        was_clear
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;

    use super::*;
    use crate::registry::Operand;
    use crate::{Env, SqlType};

    #[test]
    fn the_standard_error_of_a_count_is_under_one_percent() {
        for len in [0, 1, 10, 1000, 40_000] {
            let error = |trial: i64| {
                let operands =
                    &[Operand::column(Arc::new(Int64Array::from_iter_values(trial * len..(trial + 1) * len)))];
                let (types, result, env) = (&[SqlType::Int8], &SqlType::Int4, &Env::default());
                let hit = Cells::of(&cells(&Args { operands, types, result, env, len: len as usize }).unwrap());
                (estimate(hit.count()) - len) as f64 / len.max(1) as f64
            };
            let mean_square = (0..20).map(|trial| error(trial).powi(2)).sum::<f64>() / 20.0;
            assert!(mean_square.sqrt() < 0.01, "{len}: {mean_square}");
        }
        assert!((100..256).map(|share| estimate(share << 10)).is_sorted_by(|less, more| less < more));
    }

    #[test]
    fn rounding_keeps_small_integers_and_stays_close() {
        assert!((-256..=256).map(f64::from).all(|value| round(value) == value));
        assert!([1e-300, -0.1, 257.0, 1e300, f64::MAX].iter().all(|value| (round(*value) / value - 1.0).abs() < 0.004));
        assert!(round(f64::NAN).is_nan() && round(f64::NEG_INFINITY) == f64::NEG_INFINITY);
    }
}
