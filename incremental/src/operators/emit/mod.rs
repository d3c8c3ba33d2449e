//! `EMIT`: when a window's changes appear, and in which pane.
//!
//! Algebra: the output is the input as of each window's last pane. A pane is early when its delay
//!          runs out, on time when the watermark closes the window, and late for any change after that.
//! State:   each window's unreported changes and, until it expires, the rows that it shows.
//! Cost:    logarithmic for each changed row, and again when it is reported.

#[cfg(test)]
mod tests;
mod window;

use std::sync::Arc;

use arrow::array::{Array, StringViewArray};
use millrace_scalar::SqlType;
use millrace_scalar::row::{Rows, decode};

use self::window::{Labelled, Pane, Window};
use super::{Operator, Output, Thresholds};
use crate::plan::{Delay, Emit, Node};
use crate::state::{Keyed, Size, Slot, Timers, Timetable, Touched, Writer};
use crate::time::{Threshold, earliest, time_values};
use crate::{BATCH_ROWS, Changes, Times, Weight};

/// A key's slot, and a time within one of its windows. Windows only grow, so the time stays within it.
type Handle = (Slot, i64);

pub(super) struct Panes {
    spec: Emit,
    types: Vec<SqlType>,
    /// Each key's windows, in order. Only sessions have more than one.
    keys: Keyed<Vec<Window>>,
    /// The keys that have been loaded but not yet resumed.
    loaded: Touched,
    /// The windows whose changes have started no timers yet.
    changed: Vec<Handle>,
    delays: Timers<Handle>,
    gate: Option<Threshold>,
    /// The windows that end before this had closed when the last epoch did.
    closed_before: i64,
    closing: Timers<Handle>,
    expiry: Option<Threshold>,
    expiring: Timers<Handle>,
}

impl Delay {
    fn after(self, clock: i64) -> i64 {
        let from = if self.aligned { clock - clock.rem_euclid(self.micros) } else { clock };
        from.saturating_add(self.micros)
    }
}

fn find(keys: &Keyed<Vec<Window>>, (slot, time): Handle) -> Option<usize> {
    let index = keys[slot].partition_point(|window| window.end < time);
    keys[slot].get(index).filter(|window| window.start <= time).map(|_| index)
}

impl Panes {
    pub fn new(spec: &Emit, input: &Node, thresholds: Thresholds) -> Self {
        let Thresholds { gate, expiry: [expiry, _] } = thresholds;
        let (keys, changed, delays, closing, expiring) = Default::default();
        let (spec, types) = (spec.clone(), input.types.clone());
        Self {
            spec,
            types,
            keys,
            loaded: Touched::default(),
            changed,
            delays,
            gate,
            closed_before: i64::MIN,
            closing,
            expiry,
            expiring,
        }
    }

    /// While a view catches up, rows are only gathered, so that they all count as arriving when the clock starts.
    fn is_gathering(&self, times: &Times) -> bool {
        times.clock == Times::STILL && self.spec.delay.is_some()
    }

    /// Calls `act` on each window that still exists, and forgets those that it leaves with nothing.
    fn for_each(&mut self, handles: impl IntoIterator<Item = Handle>, mut act: impl FnMut(&mut Window, Slot)) {
        for handle in handles {
            let Some(index) = find(&self.keys, handle) else { continue };
            let windows = &mut self.keys[handle.0];
            act(&mut windows[index], handle.0);
            if windows[index].is_empty() {
                windows.remove(index);
                if windows.is_empty() {
                    self.keys.remove(handle.0);
                }
            }
        }
    }

    /// Starts the timers of the windows that changed, and reports those that need not wait.
    fn take_in(&mut self, clock: i64, out: &mut Vec<Labelled>) {
        let mut changed = std::mem::take(&mut self.changed);
        changed.sort_unstable();
        changed.dedup();
        let (mut delays, mut closing, mut expiring) = (Vec::new(), Vec::new(), Vec::new());
        let (delay, closed_before) = (self.spec.delay, self.closed_before);
        let (is_gated, expires) = (self.gate.is_some(), self.gate.is_some() && self.expiry.is_some());
        self.for_each(changed, |window, slot| {
            let handle = (slot, window.end);
            let has_new_end = window.watched_end.replace(window.end) != Some(window.end);
            expiring.extend((expires && has_new_end).then_some((window.end, handle)));
            // A row without a window has nothing to wait for.
            if is_gated && (window.end < closed_before || window.end == i64::MIN) {
                return window.fire(Pane::Late, out);
            }
            window.is_open = is_gated;
            closing.extend((is_gated && has_new_end).then_some((window.end, handle)));
            match delay {
                Some(_) if !window.has_pending() => window.timer = None,
                Some(delay) if window.timer.is_none() => {
                    delays.push((*window.timer.insert(delay.after(clock)), handle))
                }
                Some(_) => {}
                // A closed session that has merged into an open one leaves until the whole has closed.
                None => window.retract(out),
            }
        });
        self.delays.schedule(delays);
        self.closing.schedule(closing);
        self.expiring.schedule(expiring);
    }
}

fn handles(timers: Vec<(i64, Handle)>) -> impl Iterator<Item = Handle> {
    timers.into_iter().map(|(_, handle)| handle)
}

impl Operator for Panes {
    fn push(&mut self, _: usize, changes: Changes, _: &mut dyn Output) {
        let columns = changes.columns();
        let slots = self.keys.intern_rows(&self.spec.key, columns, changes.len());
        let rows = Rows::exact(columns, changes.len());
        let bounds = self.spec.sessions.or(self.gate.as_ref().map(|gate| [gate.column; 2]));
        let bounds = bounds.map(|bounds| bounds.map(|column| time_values(&columns[column])));
        for (row, (&slot, &weight)) in slots.iter().zip(changes.weights()).enumerate() {
            let [start, end] = match &bounds {
                Some(bounds) if bounds.iter().all(|times| times.is_valid(row)) => {
                    bounds.each_ref().map(|times| times.value(row).min(i64::MAX - 1))
                }
                _ => [i64::MIN; 2],
            };
            let windows = &mut self.keys[slot];
            let first = windows.partition_point(|window| window.end < start);
            let after = windows.partition_point(|window| window.start <= end);
            if first == after {
                windows.reserve_exact(usize::from(windows.is_empty()));
                windows.insert(first, Window::spanning(start, end));
            }
            let parts: Vec<Window> = windows.drain(first + 1..after.max(first + 1)).collect();
            let window = &mut windows[first];
            parts.into_iter().chain([Window::spanning(start, end)]).for_each(|part| window.merge(part));
            window.add(rows.row(row), weight);
            self.changed.push((slot, end));
        }
    }

    fn advance(&mut self, times: &Times, output: &mut dyn Output) -> Option<i64> {
        if self.is_gathering(times) {
            if self.changed.len() > self.changed.capacity() / 4 * 3 {
                self.changed.sort_unstable();
                self.changed.dedup();
            }
            return None;
        }
        let mut out = Vec::new();
        self.take_in(times.clock, &mut out);
        if let Some(gate) = &self.gate {
            self.closed_before = self.closed_before.max(gate.at(times));
        }
        let (closed_before, is_gated) = (self.closed_before, self.gate.is_some());
        let closed = self.closing.take_before(closed_before);
        self.for_each(handles(closed), |window, _| {
            if window.is_open && window.end < closed_before {
                window.fire(Pane::OnTime, &mut out);
            }
        });
        let due = self.delays.take_before(times.clock.saturating_add(1));
        self.for_each(handles(due), |window, _| match window.timer {
            Some(timer) if timer <= times.clock && is_gated => window.fire(Pane::Early, &mut out),
            Some(timer) if timer <= times.clock => window.flush(&mut out),
            _ => {}
        });
        let expired_before = self.expiry.as_ref().map_or(i64::MIN, |expiry| expiry.at(times));
        let expired = self.expiring.take_before(expired_before);
        self.for_each(handles(expired), |window, _| {
            if i64::MIN < window.end && window.end < expired_before {
                *window = Window::default();
            }
        });

        for rows in out.chunks(BATCH_ROWS) {
            let mut columns = decode(rows.iter().map(|row| &*row.0), &self.types);
            columns.push(Arc::new(StringViewArray::from_iter_values(rows.iter().map(|row| row.1.name()))));
            output.emit(Changes::new(columns, rows.iter().map(|row| row.2).collect::<Vec<_>>()));
        }
        let waits = [(&self.gate, &self.closing), (&self.expiry, &self.expiring)];
        let alarms = waits.map(|(threshold, timers)| threshold.as_ref()?.alarm(times, timers.earliest()));
        earliest(alarms.into_iter().chain([self.delays.earliest()]))
    }

    fn save(&mut self, out: &mut Writer<'_>) {
        self.keys.save(out);
    }

    fn load(&mut self, record: &[u8], weight: Weight) {
        self.loaded.insert(self.keys.load(record, weight));
    }

    fn resume(&mut self, times: &Times) {
        if self.is_gathering(times) {
            self.closed_before = i64::MIN;
            for slot in self.loaded.take() {
                self.changed.extend(self.keys[slot].iter().map(|window| (slot, window.end)));
            }
            return;
        }
        self.closed_before = self.gate.as_ref().map_or(i64::MIN, |gate| gate.at(times));
        let (mut delays, mut closing, mut expiring) = (Vec::new(), Vec::new(), Vec::new());
        for slot in self.loaded.take() {
            for window in &self.keys[slot] {
                let handle = (slot, window.end);
                delays.extend(window.timer.map(|timer| (timer, handle)));
                closing.extend(window.is_open.then_some((window.end, handle)));
                expiring.extend(self.gate.as_ref().and(self.expiry.as_ref()).map(|_| (window.end, handle)));
            }
        }
        self.delays.schedule(delays);
        self.closing.schedule(closing);
        self.expiring.schedule(expiring);
    }

    fn can_spill(&self) -> bool {
        true
    }

    fn list_timers(&self, out: &mut Timetable<'_>) {
        for (threshold, timers) in [(&self.gate, &self.closing), (&self.expiry, &self.expiring)] {
            self.keys.list_own_timers(threshold.as_ref(), timers, |&(slot, _)| slot, out);
        }
        // A delay is over when the clock reaches it, not only when it is past.
        let delayed = self.delays.iter().map(|&(time, (slot, _))| (time - 1, slot));
        let gathered = self.changed.iter().map(|&(slot, _)| (Times::STILL, slot));
        out.add(&Threshold::clock(), delayed.chain(gathered).map(|(time, slot)| (time, self.keys.key_hash(slot))));
    }

    fn state_size(&self) -> Size {
        let timers = [&self.delays, &self.closing, &self.expiring].map(Timers::size);
        self.keys.size(|windows| windows.iter().map(Window::size).sum()) + timers.into_iter().sum()
    }
}
