//! Finding the rows on which an expression fails, so that the rest of the batch goes on.

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use millrace_scalar::{Evaluator, SqlResult};

use super::Output;
use crate::Changes;

/// Tries the whole batch, and halves it on failure. Gives each part that succeeds to `done`, in
/// order, with the index of its first row. A failing row costs a logarithmic number of attempts.
pub(super) fn isolate<T>(
    changes: &Changes,
    output: &mut dyn Output,
    attempt: impl Fn(&Changes) -> SqlResult<T>,
    mut done: impl FnMut(usize, &Changes, T, &mut dyn Output),
) {
    let mut parts = vec![(0, changes.clone())];
    while let Some((start, part)) = parts.pop() {
        match attempt(&part) {
            Ok(value) => done(start, &part, value, output),
            Err(error) if part.len() == 1 => output.fail(error, part.weights()[0]),
            Err(_) => {
                let half = part.len() / 2;
                parts.push((start + half, part.slice(half, part.len() - half)));
                parts.push((start, part.slice(0, half)));
            }
        }
    }
}

pub(super) fn evaluate_all(evaluators: &[Evaluator], changes: &Changes) -> SqlResult<Vec<ArrayRef>> {
    evaluators.iter().map(|evaluator| evaluator.evaluate(changes.columns(), changes.len())).collect()
}

/// Where a boolean array is true, and not NULL.
pub(super) fn is_true(values: &dyn Array) -> BooleanBuffer {
    let values = values.as_boolean();
    values.nulls().map_or_else(|| values.values().clone(), |nulls| nulls.inner() & values.values())
}

/// The rows that satisfy a predicate. Those on which it fails do not, and are reported.
pub(super) fn satisfying(predicate: &Evaluator, changes: &Changes, output: &mut dyn Output) -> BooleanBuffer {
    let mut keep = BooleanBufferBuilder::new(changes.len());
    isolate(
        changes,
        output,
        |part| predicate.evaluate(part.columns(), part.len()),
        |start, _, values, _| {
            keep.append_n(start - keep.len(), false);
            keep.append_buffer(&is_true(&values));
        },
    );
    keep.append_n(changes.len() - keep.len(), false);
    keep.finish()
}
