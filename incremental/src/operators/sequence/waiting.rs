//! The rows that wait for the horizon, by key and in order of time.

use millrace_scalar::SqlType;
use millrace_scalar::row::{Rows, decode};

use super::END;
use crate::state::{Bag, Bytes, KeyHash, Keyed, Size, Slot, Timers, Touched, Writer};
use crate::time::{TIME_BYTES, leading_time, time_bytes, time_values};
use crate::{Changes, Weight};

pub(super) struct Waiting {
    types: Vec<SqlType>,
    /// Each entry is a time, in bytes that sort like it, and then a row.
    rows: Keyed<[Bag; 1]>,
    /// Has one for the earliest row of each key, and some that are stale.
    timers: Timers<Slot>,
    /// The keys that have been loaded but not yet resumed.
    loaded: Touched,
}

/// Below [`END`] even for a row at infinity, so that the end of the input passes it.
fn time_of(entry: &[u8]) -> i64 {
    leading_time(entry).min(END - 1)
}

impl Waiting {
    pub fn new(types: &[SqlType]) -> Self {
        Self { types: types.to_vec(), rows: Keyed::default(), timers: Timers::default(), loaded: Touched::default() }
    }

    fn first_time(&self, slot: Slot) -> Option<i64> {
        self.rows[slot][0].first().map(|entry| time_of(&entry.bytes))
    }

    pub fn add(&mut self, changes: &Changes, partition: &[usize], time: usize) {
        let slots = self.rows.intern_rows(partition, changes.columns(), changes.len());
        let (times, rows) = (time_values(&changes.columns()[time]), Rows::exact(changes.columns(), changes.len()));
        let (mut timers, mut entry) = (Vec::new(), Vec::new());
        for (row, slot) in slots.into_iter().enumerate() {
            entry.clear();
            entry.extend(time_bytes(times.value(row)).iter().chain(rows.row(row)));
            if self.first_time(slot).is_none_or(|first| time_of(&entry) < first) {
                timers.push((time_of(&entry), slot));
            }
            self.rows[slot][0].add(&Bytes::new(&entry), changes.weights()[row]);
        }
        self.timers.schedule(timers);
    }

    pub fn take_before(&mut self, horizon: i64) -> Option<Changes> {
        let (mut due, mut timers) = (Vec::new(), Vec::new());
        for (time, slot) in self.timers.take_before(horizon) {
            if self.first_time(slot) == Some(time) {
                due.extend(self.rows[slot][0].take_leading(|entry| time_of(entry) < horizon));
                match self.first_time(slot) {
                    Some(next) => timers.push((next, slot)),
                    None => self.rows.remove(slot),
                }
            }
        }
        self.timers.schedule(timers);
        (!due.is_empty()).then(|| {
            let columns = decode(due.iter().map(|entry| &entry.bytes[TIME_BYTES..]), &self.types);
            Changes::new(columns, due.iter().map(|entry| entry.weight).collect::<Vec<_>>())
        })
    }

    pub fn earliest(&self) -> Option<i64> {
        self.timers.earliest()
    }

    pub fn save(&mut self, out: &mut Writer<'_>) {
        self.rows.save(out);
    }

    pub fn load(&mut self, record: &[u8], weight: Weight) {
        self.loaded.insert(self.rows.load(record, weight));
    }

    pub fn resume(&mut self) {
        let timers = self.loaded.take().into_iter().filter_map(|slot| Some((self.first_time(slot)?, slot)));
        self.timers.schedule(timers.collect());
    }

    /// The time of each key's earliest row.
    pub fn alarms(&self) -> impl Iterator<Item = (i64, KeyHash)> {
        self.rows.slots().filter_map(|slot| Some((self.first_time(slot)?, self.rows.key_hash(slot))))
    }

    pub fn size(&self) -> Size {
        self.rows.size(|[rows]| rows.size()) + self.timers.size()
    }
}
