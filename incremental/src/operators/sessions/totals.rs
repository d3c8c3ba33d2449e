//! Aggregates for each session, over input that never retracts.
//!
//! Algebra: a row joins the sessions within a gap of it, whose partial results merge. A session that
//!          changes retracts the row that it showed. Behind a gate, only closed sessions show.
//! State:   each session's bounds and partial results, and none of its rows.
//! Cost:    per row, one lookup and one update of each partial result.

use std::collections::VecDeque;

use millrace_scalar::row::decode;
use millrace_scalar::{Datum, SqlError, SqlResult, SqlType};
use serde::{Deserialize, Serialize};

use super::{Extent, rows_with_a_time, window_columns};
use crate::operators::aggregate::partial::{Fold, Partial};
use crate::operators::isolate::is_true;
use crate::operators::{Operator, Output, Thresholds};
use crate::plan::{AggregateCall, Node, Sessions};
use crate::state::{Keyed, Plain, Size, Slot, Timers, Timetable, Touched, Writer};
use crate::time::{Threshold, earliest, time_values};
use crate::{BATCH_ROWS, Changes, Times, Weight};

#[derive(Serialize, Deserialize)]
struct Session {
    extent: Extent,
    partials: Vec<Partial>,
    shown: bool,
}

impl Plain for VecDeque<Session> {}

/// A session's results, on their way out.
struct Finished {
    slot: Slot,
    extent: Extent,
    values: SqlResult<Vec<Datum>>,
    weight: Weight,
}

struct Calls(Vec<(AggregateCall, Fold)>);

impl Calls {
    fn finish(&self, slot: Slot, session: &Session, weight: Weight) -> Finished {
        let values = self.0.iter().zip(&session.partials).map(|((_, fold), partial)| fold.finish(partial)).collect();
        Finished { slot, extent: session.extent, values, weight }
    }
}

pub(super) struct SessionTotals {
    spec: Sessions,
    key_types: Vec<SqlType>,
    calls: Calls,
    /// Each partition's sessions, in order.
    partitions: Keyed<VecDeque<Session>>,
    /// The keys that have been loaded but not yet resumed.
    loaded: Touched,
    finished: Vec<Finished>,
    gate: Option<Threshold>,
    /// For each session that is not shown, an end that it has had and the time of one of its rows.
    unshown: Timers<(Slot, i64)>,
    expiry: Option<Threshold>,
    expiring: Timers<Slot>,
}

impl SessionTotals {
    pub fn new(
        spec: &Sessions,
        calls: &[AggregateCall],
        input: &Node,
        types: &[SqlType],
        thresholds: Thresholds,
    ) -> SqlResult<Self> {
        let fold = |(call, result): (&AggregateCall, &SqlType)| {
            let fold = Fold::new(&call.function, call.args.first().map(|&arg| &input.types[arg]), result);
            let fold = fold
                .filter(|_| !call.distinct)
                .ok_or_else(|| SqlError::internal("a session's aggregate cannot be merged"));
            Ok((call.clone(), fold?))
        };
        let calls = Calls(calls.iter().zip(&types[spec.partition.len() + 2..]).map(fold).collect::<SqlResult<_>>()?);
        let Thresholds { gate, expiry: [expiry, _] } = thresholds;
        let (partitions, finished, unshown, expiring) = Default::default();
        let key_types = types[..spec.partition.len()].to_vec();
        Ok(Self {
            spec: spec.clone(),
            key_types,
            calls,
            partitions,
            loaded: Touched::default(),
            finished,
            gate,
            unshown,
            expiry,
            expiring,
        })
    }

    fn emit(&mut self, output: &mut dyn Output) {
        let mut rows = Vec::new();
        for Finished { slot, extent, values, weight } in std::mem::take(&mut self.finished) {
            match values {
                Ok(values) => rows.push((slot, extent, values, weight)),
                Err(error) => output.fail(error, weight),
            }
        }
        for rows in rows.chunks(BATCH_ROWS) {
            let mut columns = decode(rows.iter().map(|row| &**self.partitions.key(row.0)), &self.key_types);
            columns.extend(window_columns(rows.iter().map(|row| row.1), self.spec.gap));
            for (index, (_, fold)) in self.calls.0.iter().enumerate() {
                columns.push(Datum::to_array(rows.iter().map(|row| &row.2[index]), &fold.result));
            }
            output.emit(Changes::new(columns, rows.iter().map(|row| row.3).collect::<Vec<_>>()));
        }
    }

    fn show_closed(&mut self, closed_before: i64) {
        let (mut extended, mut expiring) = (Vec::new(), Vec::new());
        for (_, (slot, time)) in self.unshown.take_before(closed_before) {
            let sessions = &mut self.partitions[slot];
            let index = sessions.partition_point(|session| session.extent.last < time);
            let Some(session) = sessions.get_mut(index).filter(|session| !session.shown) else { continue };
            let end = session.extent.end(self.spec.gap);
            if end < closed_before {
                session.shown = true;
                self.finished.push(self.calls.finish(slot, session, 1));
                expiring.extend(self.expiry.is_some().then_some((end, slot)));
            } else {
                extended.push((end, (slot, session.extent.last)));
            }
        }
        extended.sort_unstable();
        extended.dedup();
        self.unshown.schedule(extended);
        self.expiring.schedule(expiring);
    }

    fn expire(&mut self, expired_before: i64) {
        for (_, slot) in self.expiring.take_before(expired_before) {
            let sessions = &mut self.partitions[slot];
            let expired = sessions.partition_point(|session| session.extent.end(self.spec.gap) < expired_before);
            sessions.drain(..expired);
            if expired > 0 && sessions.is_empty() {
                self.partitions.remove(slot);
            }
        }
    }
}

impl Operator for SessionTotals {
    fn push(&mut self, _: usize, changes: Changes, _: &mut dyn Output) {
        let changes = rows_with_a_time(changes, self.spec.time);
        let (columns, gap) = (changes.columns(), self.spec.gap);
        let slots = self.partitions.intern_rows(&self.spec.partition, columns, changes.len());
        let times = time_values(&columns[self.spec.time]);
        let calls = self.calls.0.iter().map(|(call, fold)| {
            (
                call.filter.map(|filter| is_true(&columns[filter])),
                fold.adder(call.args.first().map(|&arg| &columns[arg])),
            )
        });
        let calls: Vec<_> = calls.collect();

        let mut timers = Vec::new();
        for (row, (&slot, &time)) in slots.iter().zip(times.values()).enumerate() {
            let sessions = &mut self.partitions[slot];
            let index = sessions.partition_point(|session| session.extent.last.saturating_add(gap) < time);
            let is_near = |session: &&mut Session| session.extent.first <= time.saturating_add(gap);
            // A row can bridge two sessions, but no more.
            let (mut near, mut has_timer) = (0, false);
            for session in sessions.range_mut(index..).take(2).take_while(is_near) {
                if std::mem::take(&mut session.shown) {
                    self.finished.push(self.calls.finish(slot, session, -1));
                } else {
                    has_timer = true;
                }
                near += 1;
            }
            let own = Extent { first: time, last: time };
            if near == 0 {
                let partials = self.calls.0.iter().map(|(_, fold)| fold.empty()).collect();
                sessions.insert(index, Session { extent: own, partials, shown: false });
            }
            let later = if near == 2 { sessions.remove(index + 1) } else { None };
            let session = &mut sessions[index];
            session.extent = Extent { first: session.extent.first.min(time), last: session.extent.last.max(time) };
            if let Some(later) = later {
                session.extent.last = later.extent.last;
                session.partials.iter_mut().zip(&later.partials).for_each(|(partial, later)| partial.merge(later));
            }
            for ((passes, add), partial) in calls.iter().zip(&mut session.partials) {
                if passes.as_ref().is_none_or(|passes| passes.value(row)) {
                    add(partial, row, changes.weights()[row]);
                }
            }
            timers.extend((!has_timer).then_some((own.end(gap), (slot, time))));
        }
        self.unshown.schedule(timers);
    }

    fn advance(&mut self, times: &Times, output: &mut dyn Output) -> Option<i64> {
        self.show_closed(self.gate.as_ref().map_or(i64::MAX, |gate| gate.at(times)));
        self.emit(output);
        self.expire(self.expiry.as_ref().map_or(i64::MIN, |expiry| expiry.at(times)));
        let waits = [(&self.gate, self.unshown.earliest()), (&self.expiry, self.expiring.earliest())];
        earliest(waits.map(|(threshold, time)| threshold.as_ref()?.alarm(times, time)))
    }

    fn save(&mut self, out: &mut Writer<'_>) {
        self.partitions.save(out);
    }

    fn load(&mut self, record: &[u8], weight: Weight) {
        self.loaded.insert(self.partitions.load(record, weight));
    }

    fn resume(&mut self, _: &Times) {
        let (mut unshown, mut expiring) = (Vec::new(), Vec::new());
        for slot in self.loaded.take() {
            for Session { extent, shown, .. } in &self.partitions[slot] {
                let end = extent.end(self.spec.gap);
                unshown.extend((!shown).then_some((end, (slot, extent.last))));
                expiring.extend((*shown && self.expiry.is_some()).then_some((end, slot)));
            }
        }
        self.unshown.schedule(unshown);
        self.expiring.schedule(expiring);
    }

    fn can_spill(&self) -> bool {
        true
    }

    fn list_timers(&self, out: &mut Timetable<'_>) {
        self.partitions.list_own_timers(self.gate.as_ref(), &self.unshown, |&(slot, _)| slot, out);
        self.partitions.list_own_timers(self.expiry.as_ref(), &self.expiring, |&slot| slot, out);
    }

    fn state_size(&self) -> Size {
        let each = size_of::<Session>() + self.calls.0.len() * size_of::<Partial>();
        let sessions = self.partitions.size(|sessions| Size { rows: sessions.len(), bytes: sessions.len() * each });
        sessions + self.unshown.size() + self.expiring.size()
    }
}
