//! Joins, by key.

mod existence;
mod networks;
mod pairs;
mod ranges;
mod rows;
#[cfg(test)]
mod tests;
mod threshold;

use std::sync::Arc;

use arrow::buffer::NullBuffer;
use millrace_scalar::row::Rows;
use millrace_scalar::{Env, SqlResult};

use super::{Operator, Output, Thresholds};
use crate::plan::{Join, JoinKey, JoinKind, Node};
use crate::spill::Scratch;
use crate::state::{KeyHash, Size, Timetable, Writer};
use crate::{Changes, Times, Weight};

const LEFT: usize = 0;
const RIGHT: usize = 1;

pub(super) fn build(
    join: &Join,
    node: &Node,
    inputs: [&Node; 2],
    thresholds: Thresholds,
    env: &Env,
) -> SqlResult<Box<dyn Operator>> {
    if let Some(inequality) = join.threshold(inputs[LEFT].types.len(), &node.timing) {
        return Ok(Box::new(threshold::ThresholdJoin::new(join, inequality, inputs[LEFT], env)?));
    }
    let inner: Box<dyn Operator> = match (join.kind, &join.residual) {
        (JoinKind::Semi | JoinKind::Anti, None) => {
            Box::new(existence::ExistenceJoin::new(join, inputs[LEFT], thresholds))
        }
        _ => Box::new(pairs::PairJoin::new(join, inputs, thresholds, env)?),
    };
    // A lookup has to see all of its epoch's changes to the right input.
    let held = inputs.map(|input| (!input.facts.append_only || join.lookup.is_some()).then(Vec::new));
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

    fn advance(&mut self, times: &Times, output: &mut dyn Output) -> Option<i64> {
        self.inner.advance(times, output)
    }

    fn emits_on_close(&self) -> bool {
        self.held.iter().any(Option::is_some) || self.inner.emits_on_close()
    }

    fn save(&mut self, out: &mut Writer<'_>) {
        self.inner.save(out);
    }

    fn load(&mut self, record: &[u8], weight: Weight) {
        self.inner.load(record, weight);
    }

    fn resume(&mut self, times: &Times) {
        self.inner.resume(times);
    }

    fn can_spill(&self) -> bool {
        self.inner.can_spill()
    }

    fn needs(&self, port: usize, changes: &Changes, keys: Vec<KeyHash>) -> Vec<KeyHash> {
        self.inner.needs(port, changes, keys)
    }

    fn list_timers(&self, out: &mut Timetable<'_>) {
        self.inner.list_timers(out);
    }

    fn state_size(&self) -> Size {
        self.inner.state_size()
    }

    fn use_scratch(&mut self, scratch: &Arc<dyn Scratch>) {
        self.inner.use_scratch(scratch);
    }

    fn spilled_bytes(&self) -> u64 {
        self.inner.spilled_bytes()
    }
}

/// The columns by which one input's rows are matched.
pub(super) struct KeyColumns {
    key: Vec<usize>,
    /// A row with a NULL in one of these matches nothing.
    required: Vec<usize>,
}

impl KeyColumns {
    pub fn of(keys: &[JoinKey], port: usize) -> Self {
        let column = |key: &JoinKey| [key.left, key.right][port];
        Self {
            key: keys.iter().map(column).collect(),
            required: keys.iter().filter(|key| !key.nulls_match).map(column).collect(),
        }
    }

    pub fn require(&mut self, column: usize) {
        self.required.push(column);
    }

    /// Splits a batch into the rows that could match and those that a NULL key rules out.
    pub fn split_off_nulls(&self, changes: Changes) -> (Changes, Changes) {
        let nulls = self
            .required
            .iter()
            .fold(None, |nulls, &column| NullBuffer::union(nulls.as_ref(), changes.columns()[column].nulls()));
        match nulls.filter(|nulls| nulls.null_count() > 0).map(NullBuffer::into_inner) {
            Some(present) => (changes.filter(&present.clone().into()), changes.filter(&(!&present).into())),
            None => (changes, Changes::default()),
        }
    }

    pub fn encode(&self, changes: &Changes) -> Rows {
        Rows::keys(self.key.iter().map(|&column| &changes.columns()[column]), changes.len())
    }
}
