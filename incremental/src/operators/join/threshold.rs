//! Semi and anti join on keys and one inequality, such as `price > (SELECT avg(price) …)`.
//!
//! Algebra: a left row has a match if it beats the weakest right value of its key. When that value
//!          moves, only the rows between the old one and the new one change.
//! State:   by key, the left rows in order of their values, and the right values.
//! Cost:    logarithmic for each changed row and each that the threshold passes.

use arrow::array::Array;
use millrace_scalar::row::{Form, Order, Rows};
use millrace_scalar::{Comparison, Env, Evaluator, SqlResult};

use super::{KeyColumns, LEFT, RIGHT};
use crate::operators::sorted::{Ranked, Sorter, entries, sort_key};
use crate::operators::{Operator, Output};
use crate::plan::{Inequality, Join, JoinKind, Node};
use crate::state::{Bag, Bytes, Keyed, Size, Slot, Writer};
use crate::{Changes, Weight};

pub(super) struct ThresholdJoin {
    keys: [KeyColumns; 2],
    values: [Evaluator; 2],
    /// Encodes values so that a left one beats the right ones that sort before it.
    form: Form,
    ties_match: bool,
    shows_matched: bool,
    left: Sorter,
    groups: Keyed<[Bag; 2]>,
    pending: [Vec<(Slot, Bytes, Weight)>; 2],
}

impl ThresholdJoin {
    pub fn new(join: &Join, Inequality { op, operands }: Inequality, left: &Node, env: &Env) -> SqlResult<Self> {
        Ok(Self {
            keys: [LEFT, RIGHT].map(|port| KeyColumns::of(&join.keys, port)),
            values: [Evaluator::new(&operands[LEFT], env)?, Evaluator::new(&operands[RIGHT], env)?],
            form: Form::Key(Order { descending: matches!(op, Comparison::Lt | Comparison::LtEq), nulls_first: false }),
            ties_match: matches!(op, Comparison::LtEq | Comparison::GtEq),
            shows_matched: join.kind == JoinKind::Semi,
            left: Sorter { order: Vec::new(), types: left.types.clone() },
            groups: Keyed::default(),
            pending: Default::default(),
        })
    }

    fn has_match(&self, slot: Slot, entry: &[u8]) -> bool {
        let beats = |weakest: &Bytes| sort_key(entry) > &**weakest || self.ties_match && sort_key(entry) == &**weakest;
        self.groups[slot][RIGHT].at(0).is_some_and(beats)
    }

    /// The number of left rows that have no match. They come first.
    fn unmatched(&self, slot: Slot) -> Weight {
        self.groups[slot][LEFT].position(|entry| !self.has_match(slot, entry))
    }
}

impl Operator for ThresholdJoin {
    fn push(&mut self, port: usize, changes: Changes, output: &mut dyn Output) {
        let (changes, null_keys) = self.keys[port].split_off_nulls(changes);
        let values = self.values[port].evaluate(changes.columns(), changes.len()).expect("the operands cannot fail");
        let slots = self.groups.intern_all(&self.keys[port].encode(&changes));
        let keys = Rows::encode(&[(&values, self.form)], changes.len());
        let entries = match port {
            LEFT => entries(keys.iter(), &Rows::exact(changes.columns(), changes.len())),
            _ => keys.iter().map(Bytes::new).collect(),
        };
        for (row, (slot, entry)) in slots.into_iter().zip(entries).enumerate() {
            let weight = if values.is_valid(row) { changes.weights()[row] } else { 0 };
            self.pending[port].push((slot, entry, weight));
        }
        if port == LEFT && !self.shows_matched {
            output.emit(null_keys);
            output.emit(changes.filter(&(0..changes.len()).map(|row| Some(values.is_null(row))).collect()));
        }
    }

    fn close(&mut self, output: &mut dyn Output) {
        let [rows, mut values] = std::mem::take(&mut self.pending);
        let mut changed = Vec::new();
        values.sort_unstable();
        for changes in values.chunk_by(|a, b| a.0 == b.0) {
            let slot = changes[0].0;
            let was = self.unmatched(slot);
            changes.iter().for_each(|(_, value, weight)| _ = self.groups[slot][RIGHT].add(value, *weight));
            let is = self.unmatched(slot);
            let sign = if (is < was) == self.shows_matched { 1 } else { -1 };
            self.groups[slot][LEFT].for_each(was.min(is)..was.max(is), |entry, copies| {
                changed.push(Ranked { entry: entry.clone(), rank: 0, weight: sign * (copies.end - copies.start) });
            });
        }
        for (slot, entry, weight) in rows.iter().filter(|row| row.2 != 0) {
            self.groups[*slot][LEFT].add(entry, *weight);
            if self.has_match(*slot, entry) == self.shows_matched {
                changed.push(Ranked { entry: entry.clone(), rank: 0, weight: *weight });
            }
        }
        self.left.emit(&changed, false, output);
        let slots = rows.iter().chain(&values).map(|change| change.0).collect();
        self.groups.remove_if(slots, |bags| bags.iter().all(Bag::is_empty));
    }

    fn emits_on_close(&self) -> bool {
        true
    }

    fn save(&mut self, out: &mut Writer<'_>) {
        self.groups.save(out);
    }

    fn load(&mut self, record: &[u8], weight: Weight) {
        self.groups.load(record, weight);
    }

    fn can_spill(&self) -> bool {
        true
    }

    fn state_size(&self) -> Size {
        self.groups.size(|bags| bags.iter().map(Bag::size).sum())
    }
}
