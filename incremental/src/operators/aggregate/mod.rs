//! `GROUP BY` and `DISTINCT`.
//!
//! Algebra: a group whose result changed retracts its old row and emits its new one, once an epoch.
//!          Behind a gate, a group has no row until its window closes.
//! State:   for each group its key, its number of rows, and a slot in each accumulator.
//! Cost:    per changed row, one lookup and one update of each accumulator.

mod accumulator;
mod combiner;
mod distinct;
mod linear;
mod ordered;
pub(super) mod partial;
mod sketch;
#[cfg(test)]
mod tests;
mod totals;

use std::borrow::Cow;
use std::collections::BTreeMap;

use arrow::array::{ArrayRef, AsArray};
use millrace_scalar::aggregate::AggregateFunction;
use millrace_scalar::row::{Rows, decode, key_is_exact};
use millrace_scalar::{Env, SqlError, SqlType};
use serde::{Deserialize, Serialize};

pub(super) use self::accumulator::collect_values;
use self::accumulator::{Accumulator, Update};
pub(crate) use self::combiner::Combiner;
use self::distinct::{Distinct, Grouped};
use super::isolate::is_true;
use super::{Operator, Output, Thresholds};
use crate::plan::{Aggregate, AggregateCall, Node};
use crate::state::{
    Deadlines, Image, KeyHash, Keyed, Ledger, Part, Placement, Plain, Size, Slot, Timetable, Touched, Writer, unpack,
};
use crate::time::{earliest, time_values};
use crate::{BATCH_ROWS, Changes, Times, Weight};

pub(super) fn build(
    aggregate: &Aggregate,
    input: &Node,
    types: &[SqlType],
    thresholds: Thresholds,
    env: &Env,
    placement: Placement,
) -> Box<dyn Operator> {
    let key_types = &types[..aggregate.keys.len()];
    let expiry = || thresholds.expiry[0].clone();
    let (mut calls, mut distincts) = (Vec::new(), Vec::<Distinct>::new());
    for (index, (call, ty)) in all_calls(aggregate, types).enumerate() {
        let accumulator = accumulator::build(&call, input, ty, env);
        if call.distinct
            && !accumulator.handles_distinct()
            && !distincts.iter_mut().any(|distinct| distinct.admit(&call.args, index))
        {
            distincts.push(Distinct::new(call.args.clone(), index, input.facts.append_only, expiry()));
        }
        calls.push(Call { filter: call.filter, accumulator });
    }
    Box::new(GroupBy {
        keys: aggregate.keys.clone(),
        key_types: key_types.to_vec(),
        inexact_keys: inexact_keys(key_types).collect(),
        input_width: input.types.len(),
        calls,
        distincts,
        groups: Keyed::expiring(expiry()),
        ledger: Ledger::default(),
        touched: Touched::default(),
        before: Vec::new(),
        gate: thresholds.gate.map(Deadlines::new),
        owes_first_row: aggregate.keys.is_empty() && placement.owns_empty_key(),
    })
}

/// What may come before the exchange into the operator that [`build`] makes.
pub(super) fn combiner(aggregate: &Aggregate, input: &Node, types: &[SqlType], env: &Env) -> Option<Combiner> {
    let calls = all_calls(aggregate, types).map(|(call, ty)| {
        (!call.distinct).then(|| Call { filter: call.filter, accumulator: accumulator::build(&call, input, ty, env) })
    });
    Combiner::new(aggregate.keys.clone(), calls.collect::<Option<_>>()?)
}

fn inexact_keys(key_types: &[SqlType]) -> impl Iterator<Item = usize> {
    (0..key_types.len()).filter(|&key| !key_is_exact(&key_types[key]))
}

/// The aggregate's calls and then one for each inexact key, with the types of their results.
fn all_calls<'a>(aggregate: &Aggregate, types: &'a [SqlType]) -> impl Iterator<Item = (AggregateCall, &'a SqlType)> {
    let (key_types, call_types) = types.split_at(aggregate.keys.len());
    let least_form = move |key: usize| {
        let args = vec![aggregate.keys[key]];
        let call =
            AggregateCall { function: AggregateFunction::Min, args, distinct: false, filter: None, order: vec![] };
        (call, &key_types[key])
    };
    aggregate.calls.iter().cloned().zip(call_types).chain(inexact_keys(key_types).map(least_form))
}

struct Call {
    filter: Option<usize>,
    accumulator: Box<dyn Accumulator>,
}

/// A batch's weights under each filter: a row that one leaves out has the weight zero.
struct Filtered<'a> {
    all: &'a [Weight],
    by_filter: BTreeMap<usize, Vec<Weight>>,
}

impl<'a> Filtered<'a> {
    fn new(calls: &[Call], changes: &'a Changes) -> Self {
        let (all, mut by_filter) = (changes.weights(), BTreeMap::new());
        for filter in calls.iter().filter_map(|call| call.filter) {
            by_filter.entry(filter).or_insert_with(|| {
                let mut weights = vec![0; all.len()];
                is_true(&changes.columns()[filter]).set_indices().for_each(|row| weights[row] = all[row]);
                weights
            });
        }
        Self { all, by_filter }
    }

    fn of(&self, filter: Option<usize>) -> &[Weight] {
        filter.map_or(self.all, |filter| &self.by_filter[&filter])
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Group {
    rows: Weight,
    /// Whether the output has this group, or an error in its place.
    shown: bool,
}

impl Plain for Group {}

struct GroupBy {
    keys: Vec<usize>,
    key_types: Vec<SqlType>,
    /// Keys such as floats and intervals, whose form comes from one more call each, after the others.
    inexact_keys: Vec<usize>,
    /// A batch with one more column comes from a [`Combiner`].
    input_width: usize,
    calls: Vec<Call>,
    distincts: Vec<Distinct>,
    groups: Keyed<Group>,
    /// A group is one record, with its accumulators and its place in the gate.
    ledger: Ledger,
    touched: Touched,
    /// The results of the shown groups that this epoch has touched, from before it did.
    before: Vec<Results>,
    /// Holds the groups whose windows are open.
    gate: Option<Deadlines>,
    /// With no keys, there is a row even before any input.
    owes_first_row: bool,
}

/// The calls' values for some groups.
struct Results {
    slots: Vec<Slot>,
    values: Vec<ArrayRef>,
    /// The first error of each group that has one.
    errors: Vec<Option<SqlError>>,
}

fn draw(slot: Slot, groups: &Keyed<Group>, calls: &[Call], gate: Option<&Deadlines>, image: &mut Image) {
    groups.draw(slot, image);
    gate.iter().for_each(|gate| gate.save(slot, &mut image.head));
    calls.iter().for_each(|call| call.accumulator.save(slot, image));
}

/// What a record starts with: `GROUPS`, or `DISTINCTS` plus the position of its table.
const GROUPS: usize = 0;
const DISTINCTS: usize = 1;

impl GroupBy {
    fn evaluate(&self, slots: Vec<Slot>) -> Results {
        let mut errors = vec![None; slots.len()];
        let values = self.calls.iter().map(|call| call.accumulator.evaluate(&slots, &mut errors)).collect();
        Results { slots, values, errors }
    }

    fn grow(&mut self) {
        self.calls.iter_mut().for_each(|call| call.accumulator.grow(self.groups.slot_bound()));
    }

    fn touch(&mut self, slots: &[Slot]) {
        self.grow();
        let mut shown = Vec::new();
        for &slot in slots {
            if self.touched.insert(slot) {
                self.will_change(slot);
                shown.extend(self.groups[slot].shown.then_some(slot));
            }
        }
        if !shown.is_empty() {
            self.before.push(self.evaluate(shown));
        }
    }

    fn will_change(&mut self, slot: Slot) {
        self.ledger.will_change(slot, |image| {
            draw(slot, &self.groups, &self.calls, self.gate.as_ref(), image);
            self.groups.key(slot).clone()
        });
    }

    fn should_show(&self, slot: Slot) -> bool {
        self.groups[slot].rows != 0 || self.keys.is_empty()
    }

    fn show(&mut self, mut slots: Vec<Slot>, output: &mut dyn Output) {
        slots.retain(|&slot| !std::mem::replace(&mut self.groups[slot].shown, true));
        for slots in slots.chunks(BATCH_ROWS) {
            self.emit(self.evaluate(slots.to_vec()), 1, |_| true, output);
        }
    }

    fn remove(&mut self, slots: &[Slot]) {
        for &slot in slots {
            self.will_change(slot);
            self.calls.iter_mut().for_each(|call| call.accumulator.clear(slot));
            self.distincts.iter_mut().for_each(|distinct| distinct.values.forget_slot(slot));
            self.gate.iter_mut().for_each(|gate| gate.cancel(slot));
        }
        self.groups.remove_all(slots);
    }

    /// Emits the results of the groups for which `wanted` holds, or their errors.
    fn emit(&self, results: Results, weight: Weight, wanted: impl Fn(usize) -> bool, output: &mut dyn Output) {
        let mut rows = Vec::new();
        for (row, error) in results.errors.into_iter().enumerate().filter(|&(row, _)| wanted(row)) {
            match error {
                Some(error) => output.fail(error, weight),
                None => rows.push(row as u32),
            }
        }
        if rows.is_empty() {
            return;
        }
        let mut columns =
            decode(rows.iter().map(|&row| &**self.groups.key(results.slots[row as usize])), &self.key_types);
        let weights = vec![weight; rows.len()];
        let all = rows.len() == results.slots.len();
        let mut values = if all { results.values } else { crate::changes::take_columns(&results.values, rows) };
        let forms = values.split_off(values.len() - self.inexact_keys.len());
        self.inexact_keys.iter().zip(forms).for_each(|(&key, form)| columns[key] = form);
        columns.extend(values);
        output.emit(Changes::new(columns, weights));
    }
}

impl Operator for GroupBy {
    fn push(&mut self, _: usize, changes: Changes, output: &mut dyn Output) {
        let columns = changes.columns();
        let keys = Rows::keys(self.keys.iter().map(|&key| &columns[key]), changes.len());
        let slots = self.groups.intern_all(&keys);
        self.touch(&slots);
        self.groups.note_times(&slots, columns);
        self.gate.iter_mut().for_each(|gate| gate.extend(&slots, &time_values(&columns[gate.column()])));
        for (&slot, &weight) in slots.iter().zip(changes.weights()) {
            let rows = &mut self.groups[slot].rows;
            let Some(sum) = rows.checked_add(weight) else {
                return output.abort(super::too_many("a group has more rows"));
            };
            *rows = sum;
        }

        if let Some(states) = columns.get(self.input_width) {
            for (&slot, mut head) in slots.iter().zip(states.as_binary_view().iter().flatten()) {
                self.calls.iter_mut().for_each(|call| call.accumulator.merge(slot, &mut head));
            }
            return;
        }
        let filtered = Filtered::new(&self.calls, &changes);
        let mut weights: Vec<Cow<'_, [Weight]>> =
            self.calls.iter().map(|call| filtered.of(call.filter).into()).collect();
        let rows = Grouped { columns, keys: &keys, slots: &slots };
        self.distincts.iter_mut().for_each(|distinct| distinct.keep_first_and_last(rows, &mut weights));
        for (call, weights) in self.calls.iter_mut().zip(&weights) {
            call.accumulator.update(Update { columns, slots: &slots, weights });
        }
    }

    fn close(&mut self, output: &mut dyn Output) {
        if std::mem::take(&mut self.owes_first_row) {
            let slot = self.groups.intern(&[]);
            self.touch(&[slot]);
        }
        for old in std::mem::take(&mut self.before) {
            let new = self.evaluate(old.slots.clone());
            let [old_rows, new_rows] = [&old, &new].map(|results| Rows::exact(&results.values, old.slots.len()));
            let stays: Vec<bool> = old.slots.iter().map(|&slot| self.should_show(slot)).collect();
            let differs = |row| old_rows.row(row) != new_rows.row(row) || old.errors[row] != new.errors[row];
            let differs: Vec<bool> = (0..old.slots.len()).map(differs).collect();
            self.emit(old, -1, |row| differs[row] || !stays[row], output);
            self.emit(new, 1, |row| differs[row] && stays[row], output);
        }
        let (mut fresh, mut empty) = (Vec::new(), Vec::new());
        for slot in self.touched.take() {
            if !self.should_show(slot) {
                empty.push(slot);
            } else if self.gate.as_ref().is_none_or(|gate| gate.get(slot).is_none()) {
                fresh.push(slot);
            }
        }
        self.remove(&empty);
        self.show(fresh, output);
    }

    fn advance(&mut self, times: &Times, output: &mut dyn Output) -> Option<i64> {
        let closed = self.gate.as_mut().map_or_else(Vec::new, |gate| gate.take_due(times));
        for &slot in &closed {
            self.will_change(slot);
            self.gate.iter_mut().for_each(|gate| gate.cancel(slot));
        }
        self.show(closed, output);
        let due = self.groups.take_due(times);
        self.remove(&due);
        self.distincts.iter_mut().for_each(|distinct| distinct.values.expire(times));
        earliest([self.gate.as_ref().and_then(|gate| gate.alarm(times)), self.groups.alarm(times)])
    }

    fn emits_on_close(&self) -> bool {
        true
    }

    fn save(&mut self, out: &mut Writer<'_>) {
        let keys = self.groups.slots().map(|slot| (slot, &**self.groups.key(slot)));
        self.ledger.save(
            keys,
            |slot, image| draw(slot, &self.groups, &self.calls, self.gate.as_ref(), image),
            KeyHash::of,
            &mut out.table(GROUPS),
        );
        self.distincts
            .iter_mut()
            .zip(DISTINCTS..)
            .for_each(|(distinct, table)| distinct.values.save(&mut out.table(table)));
    }

    fn load(&mut self, mut record: &[u8], weight: Weight) {
        match unpack(&mut record) {
            GROUPS => {
                let (key, part) = Part::parse(record, weight);
                let slot = self.groups.intern(key);
                self.grow();
                let accumulators = self.calls.iter_mut().map(|call| &mut call.accumulator);
                match part {
                    Part::Head(mut head) => {
                        self.groups.load_deadline(slot, &mut head);
                        self.groups[slot] = unpack(&mut head);
                        self.gate.iter_mut().for_each(|gate| gate.load(slot, &mut head));
                        accumulators.for_each(|accumulator| accumulator.load(slot, &mut head));
                    }
                    Part::Entry { bag, bytes, weight } => {
                        let bags = accumulators.flat_map(|accumulator| accumulator.bags()).nth(bag);
                        bags.expect("saved by these accumulators")[slot as usize].add(&bytes, weight);
                    }
                }
            }
            table => self.distincts[table - DISTINCTS].values.load(record, weight),
        }
    }

    fn resume(&mut self, _: &Times) {
        self.owes_first_row = false;
        self.grow();
    }

    fn can_spill(&self) -> bool {
        true
    }

    /// A group may have more distinct values than fit in memory, so each is read back by itself.
    fn needs(&self, _: usize, changes: &Changes, mut groups: Vec<KeyHash>) -> Vec<KeyHash> {
        let values: Vec<_> = self.distincts.iter().flat_map(|it| it.hashes(changes.columns(), &groups)).collect();
        groups.extend(values);
        groups
    }

    fn list_timers(&self, out: &mut Timetable<'_>) {
        self.groups.list_timers(out);
        self.gate.iter().for_each(|gate| gate.list(|slot| self.groups.key_hash(slot), out));
        self.distincts.iter().for_each(|distinct| distinct.values.list_timers(out));
    }

    fn state_size(&self) -> Size {
        let calls = self.calls.iter().map(|call| call.accumulator.size());
        let groups = self.groups.size(|_| Size::default()) + Size { rows: self.groups.len(), bytes: 0 };
        let groups = groups + self.gate.iter().map(Deadlines::size).sum();
        groups + calls.sum() + self.distincts.iter().map(|distinct| distinct.values.size()).sum()
    }
}
