//! Runs a sequence over an input that ends, for a one-off query.

use millrace_scalar::{Env, SqlError, SqlResult, SqlType};

use super::{END, Results, sequencer};
use crate::operators::Output;
use crate::plan::Sequence;
use crate::time::time_values;
use crate::{Changes, Weight};

#[derive(Default)]
struct Collected {
    rows: Vec<Changes>,
    error: Option<SqlError>,
}

impl Output for Collected {
    fn emit(&mut self, changes: Changes) {
        self.rows.push(changes);
    }

    fn fail(&mut self, error: SqlError, _: Weight) {
        self.abort(error);
    }

    fn abort(&mut self, error: SqlError) {
        self.error.get_or_insert(error);
    }
}

/// `input` is in ascending order of time. After its last row every timer fires, and every match is decided.
pub fn run_sequence(
    sequence: &Sequence,
    input: impl Iterator<Item = SqlResult<Changes>>,
    input_types: &[SqlType],
    types: &[SqlType],
    env: &Env,
) -> SqlResult<Vec<Changes>> {
    let (mut operator, mut collected) = (sequencer(sequence, input_types, types, None, env)?, Collected::default());
    for batch in input.map(|batch| batch.map(Some)).chain([Ok(None)]) {
        let horizon = match batch? {
            Some(batch) => {
                let latest = time_values(&batch.columns()[sequence.time]).iter().flatten().max();
                operator.push(0, batch, &mut collected);
                latest.unwrap_or(i64::MIN).min(END - 1)
            }
            None => END,
        };
        let mut results = Results::new(types, &mut collected);
        results.halts_on_error = true;
        operator.advance_to(horizon, &mut results);
        collected.error.take().map_or(Ok(()), Err)?;
    }
    Ok(collected.rows)
}
