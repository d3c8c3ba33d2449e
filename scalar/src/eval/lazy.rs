//! `AND`, `OR`, `CASE` and `COALESCE`, whose later operands see only the rows still undecided.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::interleave;

use super::{Batch, Node};
use crate::SqlResult;
use crate::registry::Operand;

/// An operand's values on some rows of a batch.
struct Partial {
    values: Operand,
    /// Whether `values` holds only those rows, and not the whole batch.
    packed: bool,
}

impl Partial {
    fn evaluate(node: &Node, batch: &Batch, rows: &BooleanBuffer) -> SqlResult<Self> {
        let packed = !node.eager && rows.count_set_bits() < batch.len;
        let values = if packed { node.evaluate(&batch.select(rows))? } else { node.evaluate(batch)? };
        Ok(Self { values, packed })
    }

    /// Those of `rows` whose bit is set, given a bit for each value.
    fn rows_with(&self, bits: &BooleanBuffer, rows: &BooleanBuffer) -> BooleanBuffer {
        if self.values.constant {
            return if bits.value(0) { rows.clone() } else { BooleanBuffer::new_unset(rows.len()) };
        }
        if !self.packed {
            return rows & bits;
        }
        let mut spread = BooleanBufferBuilder::new(rows.len());
        spread.append_n(rows.len(), false);
        rows.set_indices().zip(bits).for_each(|(row, bit)| spread.set_bit(row, bit));
        spread.finish()
    }

    fn rows_equal_to(&self, wanted: bool, rows: &BooleanBuffer) -> BooleanBuffer {
        let values = self.values.array.as_boolean();
        let bits = if wanted { values.values().clone() } else { !values.values() };
        self.rows_with(&values.nulls().map_or(bits.clone(), |nulls| &bits & nulls.inner()), rows)
    }

    /// Those of `rows` that are NULL, if any value is.
    fn null_rows(&self, rows: &BooleanBuffer) -> Option<BooleanBuffer> {
        let nulls = self.values.array.nulls().filter(|nulls| nulls.null_count() > 0)?;
        Some(self.rows_with(&!nulls.inner(), rows))
    }
}

pub(super) fn connective(operands: &[Node], decisive: bool, batch: &Batch) -> SqlResult<ArrayRef> {
    let mut undecided = BooleanBuffer::new_set(batch.len);
    let mut unknown: Option<BooleanBuffer> = None;
    for operand in operands {
        let partial = Partial::evaluate(operand, batch, &undecided)?;
        if let Some(nulls) = partial.null_rows(&undecided) {
            unknown = Some(unknown.map_or(nulls.clone(), |unknown| &unknown | &nulls));
        }
        undecided = &undecided ^ &partial.rows_equal_to(decisive, &undecided);
        if undecided.count_set_bits() == 0 {
            break;
        }
    }
    let nulls = unknown.map(|unknown| NullBuffer::new(!&(&unknown & &undecided)));
    Ok(Arc::new(BooleanArray::new(if decisive { !&undecided } else { undecided }, nulls)))
}

pub(super) fn case(operands: &[Node], batch: &Batch) -> SqlResult<ArrayRef> {
    let mut remaining = BooleanBuffer::new_set(batch.len);
    let mut merge = Merge::default();
    for branch in operands.chunks(2) {
        let (taken, result) = match branch {
            [condition, result] => {
                (Partial::evaluate(condition, batch, &remaining)?.rows_equal_to(true, &remaining), result)
            }
            _ => (remaining.clone(), &branch[0]),
        };
        let count = taken.count_set_bits();
        if count == batch.len {
            return result.evaluate(batch)?.broadcast(batch.len);
        }
        if count > 0 {
            merge.add(Partial::evaluate(result, batch, &taken)?, &taken);
            remaining = &remaining ^ &taken;
            if remaining.count_set_bits() == 0 {
                break;
            }
        }
    }
    merge.finish()
}

pub(super) fn coalesce(operands: &[Node], batch: &Batch) -> SqlResult<ArrayRef> {
    let mut remaining = BooleanBuffer::new_set(batch.len);
    let mut merge = Merge::default();
    for operand in operands {
        let partial = Partial::evaluate(operand, batch, &remaining)?;
        let nulls = partial.null_rows(&remaining).filter(|nulls| nulls.count_set_bits() > 0);
        if nulls.is_none() && merge.arrays.is_empty() {
            return partial.values.broadcast(batch.len);
        }
        merge.add(partial, &remaining);
        let Some(nulls) = nulls else { break };
        remaining = nulls;
    }
    merge.finish()
}

/// Assembles a column from partial results. Where two cover a row, the later counts.
#[derive(Default)]
struct Merge {
    arrays: Vec<ArrayRef>,
    /// For each row, an array and a position in it.
    picks: Vec<(usize, usize)>,
}

impl Merge {
    fn add(&mut self, partial: Partial, rows: &BooleanBuffer) {
        self.picks.resize(rows.len(), (0, 0));
        for (rank, row) in rows.set_indices().enumerate() {
            self.picks[row] = (self.arrays.len(), partial.values.position(if partial.packed { rank } else { row }));
        }
        self.arrays.push(partial.values.array);
    }

    fn finish(self) -> SqlResult<ArrayRef> {
        Ok(interleave(&self.arrays.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>(), &self.picks)?)
    }
}
