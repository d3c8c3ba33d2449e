//! When each source is read, and when a silent table's watermark moves.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use millrace_connectors::Silence;
use millrace_incremental::plan::RelationId;
use millrace_incremental::source::Outlook;
use millrace_planner::catalog::Kind;

use super::Coordinator;
use crate::database::Clock;

#[derive(Default)]
pub struct Pacing {
    /// The readers that may have something to say.
    ready: BTreeSet<RelationId>,
    /// Those that wait for another source to catch up with them.
    held: BTreeSet<RelationId>,
    with_backlog: BTreeSet<RelationId>,
    /// When readers want to be asked again: by the machine's time, and by the epochs' clock.
    timers: BTreeMap<RelationId, Instant>,
    alarms: BTreeMap<RelationId, i64>,
    /// The tables that have an `idle_timeout` and a watermark.
    silences: BTreeMap<RelationId, Silence>,
}

impl Pacing {
    pub fn wake(&mut self, source: RelationId) {
        self.ready.insert(source);
    }

    /// A source that has no reader has the default outlook.
    pub fn note(&mut self, source: RelationId, outlook: &Outlook) {
        self.with_backlog.remove(&source);
        self.with_backlog.extend(outlook.has_backlog.then_some(source));
        self.timers.remove(&source);
        self.timers.extend(outlook.wait.map(|wait| (source, Instant::now() + wait)));
        self.alarms.remove(&source);
        self.alarms.extend(outlook.alarm.map(|alarm| (source, alarm)));
    }
}

impl Coordinator {
    /// When the sources need an epoch, even if no request comes.
    pub(super) fn pacing_due(&self) -> Option<Instant> {
        let (pacing, now) = (&self.sources.pacing, Instant::now());
        if !pacing.ready.is_empty() {
            return Some(now);
        }
        let alarm = pacing.alarms.values().min().filter(|_| self.clock == Clock::System);
        let wait = alarm.map(|alarm| alarm.saturating_sub(self.clock.read(self.head.clock)).max(0) as u64);
        pacing.timers.values().copied().chain(wait.map(|wait| now + Duration::from_micros(wait))).min()
    }

    /// The sources to read in this epoch.
    pub(super) fn due_sources(&mut self, clock: i64) -> BTreeSet<RelationId> {
        let Pacing { ready, timers, alarms, silences, .. } = &mut self.sources.pacing;
        let now = Instant::now();
        ready.extend(timers.extract_if(.., |_, at| *at <= now).map(|(id, _)| id));
        ready.extend(alarms.extract_if(.., |id, at| *at <= clock && !silences.contains_key(id)).map(|(id, _)| id));
        let (held, due): (BTreeSet<_>, _) = std::mem::take(ready).into_iter().partition(|&id| self.is_ahead(id));
        self.sources.pacing.held.extend(held);
        due
    }

    pub(super) fn release_held_sources(&mut self) {
        let held = std::mem::take(&mut self.sources.pacing.held);
        let (held, released): (_, BTreeSet<_>) = held.into_iter().partition(|&id| self.is_ahead(id));
        self.sources.pacing.held = held;
        self.sources.pacing.ready.extend(released);
    }

    /// Whether a source's rows would only pile up as state, because all that reads it goes on to meet a source that
    /// is further behind in event time and has input to read. The one furthest behind is never ahead, so one moves.
    fn is_ahead(&self, source: RelationId) -> bool {
        let watermark = |id| self.head.sources.get(&id).and_then(|state| state.watermark);
        let mut behind = self.sources.pacing.with_backlog.iter().filter(|&&other| {
            self.sources.is_open(other) && watermark(other).is_some() && watermark(other) < watermark(source)
        });
        behind.any(|&other| {
            let (readers, affected) = (self.dataflows.readers_of(source), self.affected_by(&[other]));
            !readers.is_empty()
                && !self.sources.is_awaited_without(source, other)
                && readers.iter().all(|&reader| !self.affected_by(&[reader]).is_disjoint(&affected))
        })
    }

    /// Starts the wait for a table's `idle_timeout` again.
    pub(super) fn note_table_activity(&mut self, table: RelationId) {
        let Some(Kind::Table(definition)) = self.head.catalog.get(table).map(|relation| &relation.kind) else { return };
        let timeout = definition.watermark.as_ref().and_then(|clause| clause.idle_timeout);
        if let Some((timeout, watermark)) = timeout.zip(self.head.tables[&table].watermark) {
            let since = self.clock.read(self.head.clock);
            let silence = Silence { since, watermark, timeout };
            self.sources.pacing.silences.insert(table, silence);
            self.sources.pacing.alarms.insert(table, silence.alarm_after(since));
        }
    }

    pub(super) fn advance_silent_tables(&mut self, clock: i64) {
        let Pacing { alarms, silences, .. } = &mut self.sources.pacing;
        let mut moves = Vec::new();
        silences.retain(|&table, silence| {
            let alarm = alarms.remove(&table).filter(|_| self.head.tables.contains_key(&table));
            moves.extend(alarm.filter(|&alarm| alarm <= clock).map(|_| (table, silence.watermark_at(clock))));
            alarms.extend(alarm.map(|_| (table, silence.alarm_after(clock))));
            alarm.is_some()
        });
        for (table, watermark) in moves {
            if let Err(error) = self.advance_watermark(table, watermark) {
                tracing::warn!(%error, "could not move the watermark of an idle table");
            }
        }
    }
}
