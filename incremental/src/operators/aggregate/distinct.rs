//! `DISTINCT` inside aggregates. Calls over the same arguments share one table, whatever their filters.

use std::borrow::Cow;

use arrow::array::ArrayRef;
use millrace_scalar::row::Rows;

use crate::state::{Deadlines, Keyed, Size, Slot};
use crate::{Times, Weight};

pub(super) struct Distinct {
    pub args: Vec<usize>,
    pub calls: Vec<usize>,
    /// Keyed by a group's slot and then the arguments.
    values: Keyed<()>,
    /// For each value, its copies as each call counts them.
    copies: Vec<Weight>,
    /// Values expire with their groups.
    expiry: Option<Deadlines>,
}

impl Distinct {
    pub fn new(args: Vec<usize>, call: usize, expiry: Option<Deadlines>) -> Self {
        Self { args, calls: vec![call], values: Keyed::default(), copies: Vec::new(), expiry }
    }

    /// Rewrites the calls' weights: +1 where a value appears, −1 where it disappears, otherwise 0.
    pub fn keep_first_and_last(&mut self, columns: &[ArrayRef], groups: &[Slot], weights: &mut [Cow<'_, [Weight]>]) {
        let args = Rows::keys(self.args.iter().map(|&arg| &columns[arg]), groups.len());
        let mut key = Vec::new();
        let intern = |(group, args): (&Slot, &[u8])| {
            key.clear();
            key.extend_from_slice(&group.to_le_bytes());
            key.extend_from_slice(args);
            self.values.intern(&key)
        };
        let values: Vec<Slot> = groups.iter().zip(args.iter()).map(intern).collect();
        self.expiry.iter_mut().for_each(|expiry| expiry.extend(&values, columns));
        let width = self.calls.len();
        self.copies.resize(self.values.slot_bound() * width, 0);

        for (index, &call) in self.calls.iter().enumerate() {
            for (weight, &value) in weights[call].to_mut().iter_mut().zip(&values) {
                let copies = &mut self.copies[value as usize * width + index];
                let was_present = *copies > 0;
                *copies += *weight;
                *weight = Weight::from(*copies > 0) - Weight::from(was_present);
            }
        }
        let is_unused =
            |&value: &Slot| self.copies[value as usize * width..][..width].iter().all(|&copies| copies == 0);
        let mut unused: Vec<Slot> = values.into_iter().filter(is_unused).collect();
        unused.sort_unstable();
        unused.dedup();
        unused.into_iter().for_each(|value| self.remove(value));
    }

    pub fn expire(&mut self, times: &Times) {
        for value in self.expiry.as_mut().map_or_else(Vec::new, |expiry| expiry.take_due(times)) {
            self.copies[value as usize * self.calls.len()..][..self.calls.len()].fill(0);
            self.remove(value);
        }
    }

    fn remove(&mut self, value: Slot) {
        self.expiry.iter_mut().for_each(|expiry| expiry.cancel(value));
        self.values.remove(value);
    }

    pub fn size(&self) -> Size {
        self.values.size(|()| Size::default()) + Size::of_vec(&self.copies) + Size { rows: self.values.len(), bytes: 0 }
    }
}
