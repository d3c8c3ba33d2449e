//! The changes that wait for their round, and the limits that end a recursion that does not.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use millrace_scalar::row::Rows;
use millrace_scalar::{SqlError, SqlResult, SqlState};

use crate::Changes;
use crate::state::Bytes;

/// Every view waits while one recursion runs, so these bound what it may derive in an epoch.
const MAX_ROUNDS: i64 = 100_000;
const MAX_ROWS: i128 = 20_000_000;
const MAX_BYTES: i128 = 1 << 30;

#[derive(Default)]
pub(super) struct Round {
    pub number: i64,
    /// Without their round column.
    pub changes: Vec<Changes>,
    /// Under `UNION`, the keys of rows that left an earlier round and may belong to this one.
    pub rechecks: Vec<Bytes>,
}

impl Round {
    /// The net changes, with their round column.
    pub fn into_working_rows(self) -> Option<Changes> {
        let net = net(&self.changes)?;
        let round = Arc::new(Int64Array::from_value(self.number, net.len()));
        Some(net.with_columns([net.columns(), &[round]].concat()))
    }
}

pub(super) fn without_round(changes: &Changes) -> Changes {
    changes.with_columns(changes.columns()[..changes.columns().len() - 1].to_vec())
}

/// The sum of `batches`, unless that is nothing.
pub(super) fn net(batches: &[Changes]) -> Option<Changes> {
    (!batches.is_empty()).then(|| Changes::concat(batches).consolidated()).filter(|net| !net.is_empty())
}

/// The rounds that the open epoch has still to run.
#[derive(Default)]
pub(super) struct Pending {
    rounds: BTreeMap<i64, Round>,
    /// What the epoch has derived, less what it has retracted.
    rows: i128,
    bytes: i128,
}

impl Pending {
    /// Files the step's output under the round in its last column.
    pub fn add(&mut self, derived: &[Changes]) -> SqlResult<()> {
        for changes in derived {
            let numbers = changes.columns()[changes.columns().len() - 1].as_primitive::<Int64Type>().values();
            let mut by_round: BTreeMap<i64, Vec<u32>> = BTreeMap::new();
            (0..).zip(numbers).for_each(|(row, &number)| by_round.entry(number).or_default().push(row));
            let changes = without_round(changes);
            for (row, &weight) in Rows::exact(changes.columns(), changes.len()).iter().zip(changes.weights()) {
                self.rows += i128::from(weight);
                self.bytes += i128::from(weight.signum()) * row.len() as i128;
            }
            for (number, rows) in by_round {
                let rows = if rows.len() == changes.len() { changes.clone() } else { changes.take(rows) };
                self.round(number).changes.push(rows);
            }
        }
        match self.rounds.keys().next() {
            Some(&least) if least > MAX_ROUNDS => Err(unfinished(format!("{MAX_ROUNDS} rounds"))),
            _ if self.rows > MAX_ROWS => Err(unfinished(format!("{MAX_ROWS} new rows"))),
            _ if self.bytes > MAX_BYTES => Err(unfinished(format!("{} GiB of new rows", MAX_BYTES >> 30))),
            _ => Ok(()),
        }
    }

    pub fn round(&mut self, number: i64) -> &mut Round {
        self.rounds.entry(number).or_insert_with(|| Round { number, ..Round::default() })
    }

    pub fn take_least(&mut self) -> Option<Round> {
        self.rounds.pop_first().map(|(_, round)| round)
    }
}

fn unfinished(limit: String) -> SqlError {
    SqlError::new(SqlState::ProgramLimitExceeded, format!("recursive query did not finish within {limit}"))
        .hint("Give the recursive term a condition that ends it, or use UNION so that a cycle adds no rows.")
}
