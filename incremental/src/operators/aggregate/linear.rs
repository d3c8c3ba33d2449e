//! Accumulators of a fixed size for each group.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, PrimitiveArray};
use arrow::datatypes::{ArrowPrimitiveType, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type};
use millrace_scalar::aggregate::FloatSum;
use millrace_scalar::{Datum, SqlError, SqlType};

use super::accumulator::{Accumulator, Update, collect_values};
use super::partial::{Fold, Partial};
use super::totals::{Finish, Sum256, Total};
use crate::Weight;
use crate::state::{Image, Size, Slot, pack, unpack};

pub(super) struct Count {
    arg: Option<usize>,
    counts: Vec<Weight>,
}

impl Count {
    pub fn new(arg: Option<usize>) -> Self {
        Self { arg, counts: Vec::new() }
    }
}

impl Accumulator for Count {
    fn grow(&mut self, slots: usize) {
        self.counts.resize(slots, 0);
    }

    fn update(&mut self, update: Update<'_>) {
        match self.arg.filter(|&arg| update.columns[arg].null_count() > 0) {
            Some(arg) => update.for_each_present(arg, |_, slot, weight| self.counts[slot] += weight),
            None => {
                update.slots.iter().zip(update.weights).for_each(|(&slot, weight)| self.counts[slot as usize] += weight)
            }
        }
    }

    fn evaluate(&self, slots: &[Slot], _: &mut [Option<SqlError>]) -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(slots.iter().map(|&slot| self.counts[slot as usize])))
    }

    fn clear(&mut self, slot: Slot) {
        self.counts[slot as usize] = 0;
    }

    fn save(&self, slot: Slot, image: &mut Image) {
        pack(&self.counts[slot as usize], &mut image.head);
    }

    fn load(&mut self, slot: Slot, head: &mut &[u8]) {
        self.counts[slot as usize] = unpack(head);
    }

    fn can_merge(&self) -> bool {
        true
    }

    fn merge(&mut self, slot: Slot, head: &mut &[u8]) {
        self.counts[slot as usize] += unpack::<Weight>(head);
    }

    fn size(&self) -> Size {
        Size::of_vec(&self.counts)
    }
}

/// A type whose sums have a loop of their own.
pub(super) trait Summable: ArrowPrimitiveType {
    type Wide: From<Self::Native>;
    type Total: Total<Self::Wide> + Finish;
}

macro_rules! summable {
    ($($type:ty => $wide:ty, $total:ty;)*) => {$(
        impl Summable for $type {
            type Wide = $wide;
            type Total = $total;
        }
    )*};
}
summable! {
    Int16Type => i64, i128;
    Int32Type => i64, i128;
    Int64Type => i64, i128;
    Decimal128Type => i128, Sum256;
    Float32Type => f64, FloatSum;
    Float64Type => f64, FloatSum;
}

pub(super) struct Sum<T: Summable> {
    arg: usize,
    result: SqlType,
    /// Each total, with the number of values in it.
    totals: Vec<(T::Total, Weight)>,
}

impl<T: Summable> Sum<T> {
    pub fn new(arg: usize, result: SqlType) -> Self {
        Self { arg, result, totals: Vec::new() }
    }
}

impl<T: Summable> Accumulator for Sum<T> {
    fn grow(&mut self, slots: usize) {
        self.totals.resize_with(slots, Default::default);
    }

    fn update(&mut self, update: Update<'_>) {
        let values = update.columns[self.arg].as_primitive::<T>().values();
        update.for_each_present(self.arg, |row, slot, weight| {
            let (total, count) = &mut self.totals[slot];
            total.add_value(values[row].into(), weight);
            *count += weight;
        });
    }

    fn evaluate(&self, slots: &[Slot], errors: &mut [Option<SqlError>]) -> ArrayRef {
        let value = |&slot: &Slot| match &self.totals[slot as usize] {
            (_, 0) => Ok(Datum::Null),
            (total, _) => total.finish(&self.result),
        };
        collect_values(slots.iter().map(value), &self.result, errors)
    }

    fn clear(&mut self, slot: Slot) {
        self.totals[slot as usize] = Default::default();
    }

    fn save(&self, slot: Slot, image: &mut Image) {
        pack(&self.totals[slot as usize], &mut image.head);
    }

    fn load(&mut self, slot: Slot, head: &mut &[u8]) {
        self.totals[slot as usize] = unpack(head);
    }

    fn can_merge(&self) -> bool {
        true
    }

    fn merge(&mut self, slot: Slot, head: &mut &[u8]) {
        let ((total, count), other): (_, (T::Total, Weight)) = (&mut self.totals[slot as usize], unpack(head));
        total.add_total(&other.0);
        *count += other.1;
    }

    fn size(&self) -> Size {
        Size::of_vec(&self.totals)
    }
}

/// `min` or `max` over input that never retracts, for types that sort like their Arrow values.
pub(super) struct Extreme<T: ArrowPrimitiveType> {
    arg: usize,
    is_max: bool,
    result: SqlType,
    best: Vec<Option<T::Native>>,
}

impl<T: ArrowPrimitiveType> Extreme<T> {
    pub fn new(arg: usize, is_max: bool, result: SqlType) -> Self {
        Self { arg, is_max, result, best: Vec::new() }
    }
}

impl<T: ArrowPrimitiveType<Native: Ord + serde::Serialize + serde::de::DeserializeOwned>> Accumulator for Extreme<T> {
    fn grow(&mut self, slots: usize) {
        self.best.resize(slots, None);
    }

    fn update(&mut self, update: Update<'_>) {
        let values = update.columns[self.arg].as_primitive::<T>().values();
        update.for_each_present(self.arg, |row, slot, _| {
            let (value, best) = (values[row], self.best[slot].unwrap_or(values[row]));
            self.best[slot] = Some(if self.is_max { best.max(value) } else { best.min(value) });
        });
    }

    fn evaluate(&self, slots: &[Slot], _: &mut [Option<SqlError>]) -> ArrayRef {
        let values: PrimitiveArray<T> = slots.iter().map(|&slot| self.best[slot as usize]).collect();
        Arc::new(values.with_data_type(self.result.arrow_type()))
    }

    fn clear(&mut self, slot: Slot) {
        self.best[slot as usize] = None;
    }

    fn save(&self, slot: Slot, image: &mut Image) {
        pack(&self.best[slot as usize], &mut image.head);
    }

    fn load(&mut self, slot: Slot, head: &mut &[u8]) {
        self.best[slot as usize] = unpack(head);
    }

    fn can_merge(&self) -> bool {
        true
    }

    fn merge(&mut self, slot: Slot, head: &mut &[u8]) {
        let both = self.best[slot as usize].into_iter().chain(unpack::<Option<T::Native>>(head));
        self.best[slot as usize] = if self.is_max { both.max() } else { both.min() };
    }

    fn size(&self) -> Size {
        Size::of_vec(&self.best)
    }
}

/// Any other call that has a partial result.
pub(super) struct Folded {
    arg: usize,
    fold: Fold,
    partials: Vec<Partial>,
}

impl Folded {
    pub fn new(arg: usize, fold: Fold) -> Self {
        Self { arg, fold, partials: Vec::new() }
    }
}

impl Accumulator for Folded {
    fn grow(&mut self, slots: usize) {
        self.partials.resize_with(slots, || self.fold.empty());
    }

    fn update(&mut self, update: Update<'_>) {
        let add = self.fold.adder(Some(&update.columns[self.arg]));
        update.for_each_present(self.arg, |row, slot, weight| add(&mut self.partials[slot], row, weight));
    }

    fn evaluate(&self, slots: &[Slot], errors: &mut [Option<SqlError>]) -> ArrayRef {
        let values = slots.iter().map(|&slot| self.fold.finish(&self.partials[slot as usize]));
        collect_values(values, &self.fold.result, errors)
    }

    fn clear(&mut self, slot: Slot) {
        self.partials[slot as usize] = self.fold.empty();
    }

    fn save(&self, slot: Slot, image: &mut Image) {
        pack(&self.partials[slot as usize], &mut image.head);
    }

    fn load(&mut self, slot: Slot, head: &mut &[u8]) {
        self.partials[slot as usize] = unpack(head);
    }

    fn can_merge(&self) -> bool {
        true
    }

    fn merge(&mut self, slot: Slot, head: &mut &[u8]) {
        self.partials[slot as usize].merge(&unpack(head));
    }

    fn size(&self) -> Size {
        Size::of_vec(&self.partials)
    }
}
