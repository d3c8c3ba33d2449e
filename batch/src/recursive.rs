//! `WITH RECURSIVE`, a round at a time, so that a `LIMIT` above can end one that has no end.

use std::sync::Arc;

use arrow::array::Int64Array;
use millrace_incremental::Changes;
use millrace_incremental::plan::{Op, Recursive};
use millrace_scalar::row::Rows;
use millrace_scalar::{SqlError, SqlResult, SqlState, SqlType};

use crate::budget::{Claim, bytes_of};
use crate::keys::Groups;
use crate::{Batches, Context, lower, stream};

const MAX_ROUNDS: i64 = 1_000_000;
/// Stops a recursion whose rounds grow, long before it has run that many.
const MAX_BYTES: usize = 1 << 30;

pub(crate) fn recursive(
    mut inputs: Vec<Batches>,
    spec: &Recursive,
    types: &[SqlType],
    context: &Context,
) -> SqlResult<Batches> {
    let mut recursion = Recursion {
        rows: inputs.remove(0),
        round: 0,
        bytes: 0,
        working: Vec::new(),
        unread_inputs: inputs,
        inputs: Vec::new(),
        seen: spec.distinct.then(|| Groups::new(types, &context.budget)).transpose()?,
        columns: (0..types.len()).collect(),
        claim: context.budget.claim("a recursive query"),
        input_bytes: 0,
        spec: spec.clone(),
        context: context.clone(),
    };
    Ok(stream::from_fn(move || recursion.next()))
}

struct Recursion {
    /// What is left of this round.
    rows: Batches,
    round: i64,
    /// The size of all rows so far.
    bytes: usize,
    /// The rows that this round has given, each with the round's number.
    working: Vec<Changes>,
    unread_inputs: Vec<Batches>,
    /// What the step reads besides the working table, once the first step has needed it.
    inputs: Vec<Vec<Changes>>,
    seen: Option<Groups>,
    columns: Vec<usize>,
    /// For the inputs and the working table.
    claim: Claim,
    input_bytes: usize,
    spec: Recursive,
    context: Context,
}

impl Recursion {
    fn next(&mut self) -> SqlResult<Option<Changes>> {
        loop {
            match self.rows.next().transpose()? {
                Some(batch) => return self.admit(batch.project(&self.columns)).map(Some),
                None if self.working.is_empty() => return Ok(None),
                None => self.start_round()?,
            }
        }
    }

    fn admit(&mut self, mut batch: Changes) -> SqlResult<Changes> {
        if let Some(seen) = &mut self.seen {
            batch = batch.filter(&seen.first_seen(&batch)?);
        }
        self.bytes += Rows::exact(batch.columns(), batch.len()).iter().map(<[u8]>::len).sum::<usize>();
        if self.round > 0 && self.bytes > MAX_BYTES {
            return Err(unfinished(format!("{} GiB of rows", MAX_BYTES >> 30)));
        }
        if !batch.is_empty() {
            self.claim.add(bytes_of(&batch))?;
            let round = Arc::new(Int64Array::from_value(self.round, batch.len()));
            self.working.push(batch.with_columns([batch.columns(), &[round]].concat()));
        }
        Ok(batch)
    }

    fn start_round(&mut self) -> SqlResult<()> {
        self.round += 1;
        if self.round > MAX_ROUNDS {
            return Err(unfinished(format!("{MAX_ROUNDS} rounds")));
        }
        for input in self.unread_inputs.drain(..) {
            let mut batches = Vec::new();
            for batch in input {
                let batch = batch?;
                self.input_bytes += bytes_of(&batch);
                self.claim.add(bytes_of(&batch))?;
                batches.push(batch);
            }
            self.inputs.push(batches);
        }
        let working = Changes::concat(&std::mem::take(&mut self.working));
        self.claim.set(self.input_bytes + bytes_of(&working))?;
        self.rows = lower::lower(&self.spec.step, &self.context, &|leaf| match leaf {
            Op::StepInput(0) => Ok(stream::chunked(working.clone())),
            Op::StepInput(index) => Ok(stream::of(self.inputs[index - 1].clone())),
            _ => Err(SqlError::internal("a recursion's step reads a relation by itself")),
        })?;
        Ok(())
    }
}

fn unfinished(limit: String) -> SqlError {
    SqlError::new(SqlState::ProgramLimitExceeded, format!("recursive query did not finish within {limit}"))
        .hint("Give the recursive term a condition that ends it, or use UNION so that a cycle adds no rows.")
}
