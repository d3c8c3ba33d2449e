//! Accumulators that keep each group's values in order.

use arrow::array::ArrayRef;
use hashbrown::HashSet;
use millrace_scalar::aggregate::{AggregateFunction, compute, interpolate};
use millrace_scalar::row::{Form, Order, Rows, decode};
use millrace_scalar::{Datum, Env, SqlError, SqlResult, SqlType};

use super::accumulator::{Accumulator, Update, collect_values};
use crate::Weight;
use crate::changes::take_columns;
use crate::operators::sorted::{Sorter, entries, peers, sort_key};
use crate::plan::{AggregateCall, Node};
use crate::state::{Bag, Bytes, Image, Size, Slot};

fn size_of_bags(bags: &Vec<Bag>) -> Size {
    Size::of_vec(bags) + bags.iter().map(Bag::size).sum()
}

/// Decodes one value from each of `rows`, with NULL where there is none.
fn decode_or_null(rows: Vec<Option<&[u8]>>, ty: &SqlType) -> ArrayRef {
    let null = Rows::exact([&Datum::to_array([&Datum::Null], ty)], 1);
    decode(rows.into_iter().map(|row| row.unwrap_or(null.row(0))), std::slice::from_ref(ty)).remove(0)
}

/// The value at some position: `min`, `max` and the percentiles. Each change is logarithmic.
pub(super) struct Quantile {
    arg: usize,
    function: AggregateFunction,
    result: SqlType,
    values: Vec<Bag>,
}

impl Quantile {
    pub fn new(arg: usize, function: AggregateFunction, result: SqlType) -> Self {
        Self { arg, function, result, values: Vec::new() }
    }

    /// Each group's value at the position that `place` gives for its number of values.
    fn pick(&self, slots: &[Slot], descending: bool, place: impl Fn(Weight) -> Weight) -> ArrayRef {
        let pick = |&slot: &Slot| {
            let values = &self.values[slot as usize];
            let place = place(values.total());
            values.at(if descending { values.total() - 1 - place } else { place }).map(|value| &**value)
        };
        decode_or_null(slots.iter().map(pick).collect(), &self.result)
    }
}

impl Accumulator for Quantile {
    fn grow(&mut self, slots: usize) {
        self.values.resize_with(slots, Bag::default);
    }

    fn update(&mut self, update: Update<'_>) {
        let rows = Rows::exact([&update.columns[self.arg]], update.slots.len());
        update.for_each_present(self.arg, |row, slot, weight| {
            _ = self.values[slot].add(&Bytes::new(rows.row(row)), weight)
        });
    }

    fn evaluate(&self, slots: &[Slot], errors: &mut [Option<SqlError>]) -> ArrayRef {
        match self.function {
            AggregateFunction::PercentileDisc { fraction, descending } => {
                self.pick(slots, descending, |count| ((fraction.get() * count as f64).ceil() as Weight - 1).max(0))
            }
            AggregateFunction::PercentileCont { fraction, descending } => {
                let place = |count: Weight| fraction.get() * (count - 1) as f64;
                let low = self.pick(slots, descending, |count| place(count).floor() as Weight);
                let high = self.pick(slots, descending, |count| place(count).ceil() as Weight);
                let between = |(row, &slot): (usize, &Slot)| {
                    let (low, beyond) =
                        (Datum::from_array(&low, row), place(self.values[slot as usize].total()).fract());
                    if low.is_null() || beyond == 0.0 {
                        Ok(low)
                    } else {
                        interpolate(&low, &Datum::from_array(&high, row), beyond)
                    }
                };
                collect_values(slots.iter().enumerate().map(between), &self.result, errors)
            }
            _ => self.pick(slots, self.function == AggregateFunction::Max, |_| 0),
        }
    }

    fn clear(&mut self, slot: Slot) {
        self.values[slot as usize] = Bag::default();
    }

    fn save(&self, slot: Slot, image: &mut Image) {
        image.bags.push(self.values[slot as usize].clone());
    }

    fn bags(&mut self) -> Vec<&mut Vec<Bag>> {
        vec![&mut self.values]
    }

    fn size(&self) -> Size {
        size_of_bags(&self.values)
    }

    fn handles_distinct(&self) -> bool {
        matches!(self.function, AggregateFunction::Min | AggregateFunction::Max)
    }
}

/// The most frequent value, and the first of those that tie. Each change is logarithmic.
pub(super) struct Mode {
    arg: usize,
    order: Order,
    result: SqlType,
    values: Vec<Bag>,
    /// For each distinct value, its count inverted and then its sort key.
    by_frequency: Vec<Bag>,
}

impl Mode {
    pub fn new(arg: usize, descending: bool, result: SqlType) -> Self {
        let order = Order { descending, nulls_first: false };
        Self { arg, order, result, values: Vec::new(), by_frequency: Vec::new() }
    }
}

impl Accumulator for Mode {
    fn grow(&mut self, slots: usize) {
        self.values.resize_with(slots, Bag::default);
        self.by_frequency.resize_with(slots, Bag::default);
    }

    fn update(&mut self, update: Update<'_>) {
        let (column, len) = (&update.columns[self.arg], update.slots.len());
        let keys = Rows::encode(&[(column, Form::Key(self.order))], len);
        let entries = entries(keys.iter(), &Rows::exact([column], len));
        update.for_each_present(self.arg, |row, slot, weight| {
            let copies = peers(&self.values[slot], keys.row(row));
            let before = copies.end - copies.start;
            self.values[slot].add(&entries[row], weight);
            for (count, sign) in [(before, -1), (before + weight, 1)].into_iter().filter(|&(count, _)| count > 0) {
                self.by_frequency[slot].add(&Bytes::new(&[&(!count).to_be_bytes(), keys.row(row)].concat()), sign);
            }
        });
    }

    fn evaluate(&self, slots: &[Slot], _: &mut [Option<SqlError>]) -> ArrayRef {
        let most_frequent = |&slot: &Slot| {
            let key = &self.by_frequency[slot as usize].at(0)?[size_of::<Weight>()..];
            let values = &self.values[slot as usize];
            values.at(peers(values, key).start).map(|entry| &entry[sort_key(entry).len()..])
        };
        decode_or_null(slots.iter().map(most_frequent).collect(), &self.result)
    }

    fn clear(&mut self, slot: Slot) {
        self.values[slot as usize] = Bag::default();
        self.by_frequency[slot as usize] = Bag::default();
    }

    fn save(&self, slot: Slot, image: &mut Image) {
        image.bags.push(self.values[slot as usize].clone());
        image.bags.push(self.by_frequency[slot as usize].clone());
    }

    fn bags(&mut self) -> Vec<&mut Vec<Bag>> {
        vec![&mut self.values, &mut self.by_frequency]
    }

    fn size(&self) -> Size {
        size_of_bags(&self.values) + Size { rows: 0, ..size_of_bags(&self.by_frequency) }
    }
}

/// Functions that list their input, such as `string_agg`. A change costs the size of the result.
pub(super) struct Listing {
    call: AggregateCall,
    sorter: Sorter,
    result: SqlType,
    env: Env,
    rows: Vec<Bag>,
}

impl Listing {
    pub fn new(call: &AggregateCall, input: &Node, result: SqlType, env: &Env) -> Self {
        let sorter = Sorter {
            order: call.order.clone(),
            types: call.args.iter().map(|&arg| input.types[arg].clone()).collect(),
        };
        Self { call: call.clone(), sorter, result, env: env.clone(), rows: Vec::new() }
    }

    fn list(&self, rows: &Bag) -> SqlResult<Datum> {
        let mut entries = Vec::new();
        rows.for_each(0..rows.total(), |entry, copies| entries.extend(copies.map(|_| entry)));
        let (mut len, mut args) = (entries.len(), self.sorter.decode(entries));
        if self.call.distinct {
            let keys = Rows::keys(&args, len);
            let mut seen = HashSet::new();
            let firsts: Vec<u32> = (0..len as u32).filter(|&row| seen.insert(keys.row(row as usize))).collect();
            (len, args) = (firsts.len(), take_columns(&args, firsts));
        }
        compute(&self.call.function, &args, &self.sorter.types, len, &self.env)
    }
}

impl Accumulator for Listing {
    fn grow(&mut self, slots: usize) {
        self.rows.resize_with(slots, Bag::default);
    }

    fn update(&mut self, update: Update<'_>) {
        let keys = self.sorter.sort_keys(update.columns, update.slots.len());
        let args = Rows::exact(self.call.args.iter().map(|&arg| &update.columns[arg]), update.slots.len());
        for ((entry, &slot), &weight) in entries(keys.iter(), &args).iter().zip(update.slots).zip(update.weights) {
            if weight != 0 {
                self.rows[slot as usize].add(entry, weight);
            }
        }
    }

    fn evaluate(&self, slots: &[Slot], errors: &mut [Option<SqlError>]) -> ArrayRef {
        collect_values(slots.iter().map(|&slot| self.list(&self.rows[slot as usize])), &self.result, errors)
    }

    fn clear(&mut self, slot: Slot) {
        self.rows[slot as usize] = Bag::default();
    }

    fn save(&self, slot: Slot, image: &mut Image) {
        image.bags.push(self.rows[slot as usize].clone());
    }

    fn bags(&mut self) -> Vec<&mut Vec<Bag>> {
        vec![&mut self.rows]
    }

    fn size(&self) -> Size {
        size_of_bags(&self.rows)
    }

    fn handles_distinct(&self) -> bool {
        true
    }
}
