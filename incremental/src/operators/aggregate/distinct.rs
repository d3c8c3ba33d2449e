//! `DISTINCT` inside aggregates. Calls over the same arguments share one table, whatever their filters.

use std::borrow::Cow;

use arrow::array::ArrayRef;
use millrace_scalar::row::Rows;
use smallvec::SmallVec;

use crate::Weight;
use crate::state::{KeyHash, Keyed, Size, Slot, Timetable, Writer, pack, unpack};
use crate::time::Threshold;

/// A value's copies, as each call counts them.
type Copies = SmallVec<[Weight; 4]>;

pub(super) struct Distinct {
    pub args: Vec<usize>,
    pub calls: Vec<usize>,
    /// Keyed by the group's key, after its length, and the arguments. Values expire with their groups.
    pub values: Keyed<Copies>,
}

fn hash_of(mut key: &[u8]) -> KeyHash {
    let group: &[u8] = unpack(&mut key);
    KeyHash::of(group).part(key)
}

impl Distinct {
    pub fn new(args: Vec<usize>, call: usize, expiry: Option<Threshold>) -> Self {
        Self { args, calls: vec![call], values: Keyed::expiring(expiry) }
    }

    /// Rewrites the calls' weights: +1 where a value appears, −1 where it disappears, otherwise 0.
    pub fn keep_first_and_last(&mut self, columns: &[ArrayRef], groups: &Rows, weights: &mut [Cow<'_, [Weight]>]) {
        let args = Rows::keys(self.args.iter().map(|&arg| &columns[arg]), groups.len());
        let mut key = Vec::new();
        let intern = |(group, args): (&[u8], &[u8])| {
            key.clear();
            pack(&group.len(), &mut key);
            key.extend_from_slice(group);
            key.extend_from_slice(args);
            self.values.intern(&key)
        };
        let values: Vec<Slot> = groups.iter().zip(args.iter()).map(intern).collect();
        self.values.note_times(&values, columns);

        let is_called = |(call, _): &(usize, _)| self.calls.contains(call);
        let mut weights: Vec<_> =
            weights.iter_mut().enumerate().filter(is_called).map(|(_, weights)| weights.to_mut()).collect();
        for (row, &value) in values.iter().enumerate() {
            let copies = &mut self.values[value];
            copies.resize(weights.len(), 0);
            for (copies, weights) in copies.iter_mut().zip(&mut weights) {
                let was_present = *copies > 0;
                *copies += weights[row];
                weights[row] = Weight::from(*copies > 0) - Weight::from(was_present);
            }
        }
        self.values.remove_if(values, |copies| copies.iter().all(|&copies| copies == 0));
    }

    pub fn save(&mut self, out: &mut Writer<'_>) {
        self.values.save_under(hash_of, out);
    }

    pub fn list_timers(&self, out: &mut Timetable<'_>) {
        self.values.list_timers_under(hash_of, out);
    }

    /// Where each row's value is filed, given where its group is.
    pub fn hashes(&self, columns: &[ArrayRef], groups: &[KeyHash]) -> Vec<KeyHash> {
        let args = Rows::keys(self.args.iter().map(|&arg| &columns[arg]), groups.len());
        groups.iter().zip(args.iter()).map(|(group, args)| group.part(args)).collect()
    }

    pub fn size(&self) -> Size {
        self.values.size(|_| Size::default()) + Size { rows: self.values.len(), bytes: 0 }
    }
}
