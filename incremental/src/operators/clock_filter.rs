//! A filter on the clock, such as `ts > now() - INTERVAL '1 minute'`.
//!
//! Algebra: a change is passed on when the clock reaches the row's start, and undone at its end.
//! State:   the changes still to come, in order of time. A retraction cancels its row's.
//! Cost:    logarithmic for each changed row, and again when it is due.

use arrow::array::Array;
use millrace_scalar::SqlType;
use millrace_scalar::row::{Rows, decode};

use super::{Operator, Output};
use crate::plan::{ClockFilter, Node};
use crate::state::{Bag, Bytes, Extent, KeyHash, Size, Timetable, Writer};
use crate::time::{TIME_BYTES, Threshold, leading_time, time_bytes, time_values};
use crate::{BATCH_ROWS, Changes, Times, Weight};

pub(super) struct WhileCurrent {
    filter: ClockFilter,
    types: Vec<SqlType>,
    arrived: Vec<Changes>,
    /// A time, in bytes that sort like it, and then a row.
    agenda: Bag,
    /// The agenda when it was last saved.
    saved: Bag,
}

/// The changes that are due together are read back together.
fn hash_of(entry: &[u8]) -> KeyHash {
    KeyHash::of(&entry[..TIME_BYTES])
}

impl WhileCurrent {
    pub fn new(filter: ClockFilter, input: &Node) -> Self {
        Self { filter, types: input.types.clone(), arrived: Vec::new(), agenda: Bag::default(), saved: Bag::default() }
    }

    /// Returns the rows that show at once.
    fn admit(&mut self, changes: &Changes, clock: i64) -> Changes {
        let [from, until] = [(self.filter.from, i64::MIN), (self.filter.until, i64::MAX)].map(|(column, open)| {
            let times = column.map(|column| time_values(&changes.columns()[column]));
            move |row| times.as_ref().map_or(Some(open), |times| times.is_valid(row).then(|| times.value(row)))
        });
        let rows = Rows::exact(changes.columns(), changes.len());
        let mut current = Vec::new();
        for (row, &weight) in changes.weights().iter().enumerate() {
            let Some((from, until)) = from(row).zip(until(row)).filter(|&(from, until)| from.max(clock) < until) else {
                continue;
            };
            current.extend((from <= clock).then_some(row as u32));
            for (time, weight) in [(from, weight), (until, -weight)] {
                if clock < time && time < i64::MAX {
                    self.agenda.add(&Bytes::new(&[&time_bytes(time), rows.row(row)].concat()), weight);
                }
            }
        }
        changes.take(current)
    }
}

impl Operator for WhileCurrent {
    fn push(&mut self, _: usize, changes: Changes, _: &mut dyn Output) {
        self.arrived.push(changes);
    }

    fn advance(&mut self, times: &Times, output: &mut dyn Output) -> Option<i64> {
        for due in self.agenda.take_leading(|entry| leading_time(entry) <= times.clock).chunks(BATCH_ROWS) {
            let columns = decode(due.iter().map(|entry| &entry.bytes[TIME_BYTES..]), &self.types);
            output.emit(Changes::new(columns, due.iter().map(|entry| entry.weight).collect::<Vec<_>>()));
        }
        for changes in std::mem::take(&mut self.arrived) {
            output.emit(self.admit(&changes, times.clock));
        }
        self.agenda.first().map(|entry| leading_time(&entry.bytes))
    }

    fn save(&mut self, out: &mut Writer<'_>) {
        let saved = std::mem::replace(&mut self.saved, self.agenda.clone());
        let saved = if out.extent == Extent::Whole { Bag::default() } else { saved };
        self.agenda.for_each_change_since(&saved, |entry, weight| out.put(hash_of(entry), &[entry], weight));
    }

    fn load(&mut self, record: &[u8], weight: Weight) {
        self.agenda.add(&Bytes::new(record), weight);
    }

    fn can_spill(&self) -> bool {
        true
    }

    /// A retraction cancels its row's changes on disk too.
    fn needs(&self, _: usize, _: &Changes, _: Vec<KeyHash>) -> Vec<KeyHash> {
        Vec::new()
    }

    fn list_timers(&self, out: &mut Timetable<'_>) {
        let mut timers = Vec::new();
        self.agenda.for_each_entry(|entry| timers.push((leading_time(&entry.bytes) - 1, hash_of(&entry.bytes))));
        out.add(&Threshold::clock(), timers.into_iter());
    }

    fn state_size(&self) -> Size {
        self.agenda.size()
    }
}

#[cfg(test)]
mod tests {
    use crate::plan::{ClockFilter, Op};
    use crate::testing::{bigints, check, plan};

    #[test]
    fn rows_enter_and_leave_with_the_clock() {
        let changelog = "
            +(0, 10) +(5, 20) +(6, 30) +(null, 9)  =>  +(0, 10)
            clock(5) -(6, 30)                      =>  +(5, 20)
            clock(10)                              =>  -(0, 10)
            clock(99)                              =>  -(5, 20)";
        check(plan(Op::ClockFilter(ClockFilter { from: Some(0), until: Some(1) }), 1, 2, bigints(2)), changelog);
    }
}
