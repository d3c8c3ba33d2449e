//! Joins, by key.

mod existence;
mod pairs;
mod rows;
#[cfg(test)]
mod tests;

use arrow::buffer::NullBuffer;
use millrace_scalar::row::Rows;
use millrace_scalar::{Env, SqlResult};

use super::{Operator, Output};
use crate::Changes;
use crate::plan::{Join, JoinKind, Node};
use crate::state::Size;

const LEFT: usize = 0;
const RIGHT: usize = 1;

pub(super) fn build(join: &Join, inputs: [&Node; 2], env: &Env) -> SqlResult<Box<dyn Operator>> {
    let inner: Box<dyn Operator> = match (join.kind, &join.residual) {
        (JoinKind::Semi | JoinKind::Anti, None) => Box::new(existence::ExistenceJoin::new(join, inputs[LEFT])),
        _ => Box::new(pairs::PairJoin::new(join, inputs, env)?),
    };
    let held = inputs.map(|input| (!input.facts.append_only).then(Vec::new));
    Ok(Box::new(Netted { inner, held }))
}

/// Holds an input that can retract until the epoch closes, and joins only its net change. An update
/// to a column that the join does not carry would otherwise cost all its matches, twice.
struct Netted {
    inner: Box<dyn Operator>,
    held: [Option<Vec<Changes>>; 2],
}

impl Operator for Netted {
    fn push(&mut self, port: usize, changes: Changes, output: &mut dyn Output) {
        match &mut self.held[port] {
            Some(held) => held.push(changes),
            None => self.inner.push(port, changes, output),
        }
    }

    fn close(&mut self, output: &mut dyn Output) {
        // Right first, so that new left rows find their matches and are not padded in passing.
        for port in [RIGHT, LEFT] {
            if let Some(held) = self.held[port].as_mut().map(std::mem::take).filter(|held| !held.is_empty()) {
                let net = Changes::concat(&held).consolidated();
                net.chunks().for_each(|changes| self.inner.push(port, changes, output));
            }
        }
        self.inner.close(output);
    }

    fn emits_on_close(&self) -> bool {
        self.held.iter().any(Option::is_some) || self.inner.emits_on_close()
    }

    fn state_size(&self) -> Size {
        self.inner.state_size()
    }
}

/// One input's key columns, each with whether its NULLs match.
struct KeyColumns(Vec<(usize, bool)>);

impl KeyColumns {
    fn of(join: &Join, port: usize) -> Self {
        Self(join.keys.iter().map(|key| ([key.left, key.right][port], key.nulls_match)).collect())
    }

    /// Splits a batch into the rows that could match and those that a NULL key rules out.
    fn split_off_nulls(&self, changes: Changes) -> (Changes, Changes) {
        let strict = self.0.iter().filter(|(_, nulls_match)| !nulls_match);
        let nulls = strict
            .fold(None, |nulls, &(column, _)| NullBuffer::union(nulls.as_ref(), changes.columns()[column].nulls()));
        match nulls.filter(|nulls| nulls.null_count() > 0).map(NullBuffer::into_inner) {
            Some(present) => (changes.filter(&present.clone().into()), changes.filter(&(!&present).into())),
            None => (changes, Changes::default()),
        }
    }

    fn encode(&self, changes: &Changes) -> Rows {
        Rows::keys(self.0.iter().map(|&(column, _)| &changes.columns()[column]), changes.len())
    }
}
