//! Distinct values that can be retracted, and so are counted.

use millrace_scalar::row::Rows;
use smallvec::SmallVec;

use super::{Grouped, Values};
use crate::state::{KeyHash, Keyed, Size, Timetable, Writer, pack_bytes, unpack};
use crate::time::Threshold;
use crate::{Times, Weight};

/// A value's copies, as each call counts them.
type Copies = SmallVec<[Weight; 4]>;

/// Keyed by the group's key, after its length, and the arguments.
pub(super) struct Counted(Keyed<Copies>);

fn hash_of(mut key: &[u8]) -> KeyHash {
    let group: &[u8] = unpack(&mut key);
    KeyHash::of(group).part(key)
}

impl Counted {
    pub fn new(expiry: Option<Threshold>) -> Self {
        Self(Keyed::expiring(expiry))
    }
}

impl Values for Counted {
    fn keep_first_and_last(&mut self, rows: Grouped<'_>, args: &Rows, weights: &[&[Weight]]) -> Vec<Vec<Weight>> {
        let (mut keys, mut ends) = (Vec::new(), vec![0]);
        for (group, args) in rows.keys.iter().zip(args.iter()) {
            pack_bytes(group, &mut keys);
            keys.extend_from_slice(args);
            ends.push(keys.len());
        }
        let values = self.0.intern_each(args.len(), |row| &keys[ends[row]..ends[row + 1]]);
        self.0.note_times(&values, rows.columns);

        let mut weights: Vec<Vec<Weight>> = weights.iter().map(|weights| weights.to_vec()).collect();
        for (row, &value) in values.iter().enumerate() {
            let copies = &mut self.0[value];
            if copies.is_empty() {
                copies.resize(weights.len(), 0);
            }
            for (copies, weights) in copies.iter_mut().zip(&mut weights) {
                let was_present = *copies > 0;
                *copies += weights[row];
                weights[row] = Weight::from(*copies > 0) - Weight::from(was_present);
            }
        }
        self.0.remove_if(values, |copies| copies.iter().all(|&copies| copies == 0));
        weights
    }

    fn expire(&mut self, times: &Times) {
        self.0.expire(times);
    }

    fn save(&mut self, out: &mut Writer<'_>) {
        self.0.save_under(hash_of, out);
    }

    fn load(&mut self, record: &[u8], weight: Weight) {
        self.0.load(record, weight);
    }

    fn list_timers(&self, out: &mut Timetable<'_>) {
        self.0.list_timers_under(hash_of, out);
    }

    fn size(&self) -> Size {
        self.0.size(|_| Size::default()) + Size { rows: self.0.len(), bytes: 0 }
    }
}
