//! The `generator` source: one partition of made-up records, which can be made again from their numbers.

mod dice;
mod dns;
mod events;
mod nexmark;
mod timeline;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, bounded};
use millrace_incremental::Pool;
use millrace_incremental::source::{
    Extent, ExtentKind, Mark, Offset, Outlook, PartitionMark, Slice, SourceReader, Waker,
};
use millrace_scalar::SqlResult;

use self::events::Events;
pub(crate) use self::events::infer_columns;
use self::timeline::Timeline;
use crate::chunk::{Chunk, contain_panic};
use crate::event_time::machine_clock;
use crate::format::Layout;
use crate::options::{Options, invalid, invalid_value};
use crate::schema::Schema;

const PARTITION: &str = "generator";
const CHUNK_RECORDS: u64 = 4096;
/// The rate of a generator that has no end, unless it is given.
const DEFAULT_RATE: u64 = 1000;
/// Records that are due closer together than this share an epoch.
const PACING_STEP: Duration = Duration::from_millis(20);
/// In real time, a reader that is this far from the machine's clock skips to it, as after the machine has slept.
const MAX_DRIFT_MS: u64 = 10_000;

pub(crate) struct Generator {
    events: Events,
    schema: Schema,
    pub rows: Option<u64>,
    rate: Option<u64>,
    /// Whether records happen when they are due, by the machine's clock.
    is_real_time: bool,
}

impl Generator {
    pub fn new(options: Options, schema: Schema) -> SqlResult<Self> {
        options.allow_only(&["connector", "kind", "real_time", "rows", "rows_per_second", "store"])?;
        if schema.idle_timeout.is_some() {
            return Err(invalid("a generator cannot have an idle_timeout").detail("It is never silent."));
        }
        let count = |name, least: u64| {
            let parse = |value: &str| {
                let wrong = || invalid_value(name, value).hint(format!("Use a whole number of at least {least}."));
                value.parse().ok().filter(|count| *count >= least).ok_or_else(wrong)
            };
            options.get(name).map(parse).transpose()
        };
        let kind = options.require("kind", "counter")?;
        let (events, rows) = (Events::new(kind, &schema)?, count("rows", 0)?);
        let is_real_time = options.flag("real_time")?.unwrap_or(false);
        if is_real_time && (kind != "dns" || rows.is_some()) {
            return Err(invalid("only a dns generator without rows can run in real_time")
                .hint("For the time of arrival, add a column such as: arrived timestamptz AS proctime()"));
        }
        let rate = count("rows_per_second", 1)?.or(rows.is_none().then_some(DEFAULT_RATE));
        Ok(Self { events, schema, rows, rate, is_real_time })
    }

    /// For a reader that is about to make this record.
    fn timeline_from(&self, record: u64) -> Timeline {
        match self.rate {
            Some(rate) if self.is_real_time => Timeline::through(record, machine_clock() / 1000, rate),
            _ => Timeline::FIXED,
        }
    }
}

pub(crate) struct GeneratorReader {
    generator: Arc<Generator>,
    pool: Pool,
    waker: Waker,
    built: Arc<[bool]>,
    /// When it was opened, the records before that, and how many come each second.
    pace: Option<(Instant, u64, u64)>,
    /// Each with its first record, in order.
    timelines: Vec<(u64, Timeline)>,
    end: Option<u64>,
    delivered: u64,
    started: u64,
    running: VecDeque<(Timeline, Receiver<SqlResult<Chunk>>)>,
    watermark: Option<i64>,
    is_finished: bool,
}

impl GeneratorReader {
    /// Goes on after the history, at the generator's rate.
    pub fn live(generator: &Arc<Generator>, history: &[Extent], wanted: &[bool], pool: &Pool, waker: Waker) -> Self {
        let last = history.iter().rfind(|extent| extent.kind == ExtentKind::Generated);
        let delivered = last.map_or(0, |last| last.end.lines);
        let is_finished = history.last().is_some_and(|extent| extent.kind == ExtentKind::End);
        waker();
        Self {
            generator: generator.clone(),
            pool: pool.clone(),
            waker,
            built: generator.schema.columns_to_build(wanted).into(),
            pace: generator.rate.map(|rate| (Instant::now(), delivered, rate)),
            timelines: vec![(0, generator.timeline_from(delivered))],
            end: generator.rows,
            delivered,
            started: delivered,
            running: VecDeque::new(),
            watermark: if is_finished { Some(i64::MAX) } else { last.and_then(|last| last.watermark) },
            is_finished,
        }
    }

    /// The rest of a bounded generator, at once. One with no end holds nothing more than its history.
    pub fn hurried(self) -> Self {
        Self { pace: None, end: self.end.or(Some(self.delivered)), ..self }
    }

    /// The records of these extents, at once.
    pub fn repeating(self, extents: &[Extent]) -> Self {
        let mut generated = extents.iter().filter(|extent| extent.kind == ExtentKind::Generated);
        let (start, watermark) = generated.clone().next().map_or((0, None), |first| (first.start.lines, first.floor));
        let timelines = generated.clone().map(|extent| (extent.start.lines, Timeline::of(extent))).collect();
        let end = Some(generated.next_back().map_or(0, |last| last.end.lines));
        Self { pace: None, timelines, end, delivered: start, started: start, watermark, is_finished: false, ..self }
    }

    /// How many records there are by now.
    fn available(&self) -> u64 {
        let paced = |(opened, before, rate): (Instant, u64, u64)| {
            let steps = (opened.elapsed().as_millis() / PACING_STEP.as_millis()) as u64;
            before.saturating_add(steps.saturating_mul(rate) / (1000 / PACING_STEP.as_millis() as u64))
        };
        self.pace.map_or(u64::MAX, paced).min(self.end.unwrap_or(u64::MAX))
    }

    fn follow_the_clock(&mut self) {
        let Some((_, _, rate)) = self.pace.filter(|_| self.generator.is_real_time) else { return };
        if self.timelines[0].1.time_ms(self.started).abs_diff(machine_clock() / 1000) > MAX_DRIFT_MS {
            self.timelines[0].1 = self.generator.timeline_from(self.started);
            self.pace = Some((Instant::now(), self.started, rate));
        }
    }

    fn start_tasks(&mut self) {
        self.follow_the_clock();
        let available = self.available();
        while self.started < available && self.running.len() < 4 * self.pool.workers() {
            let next = self.timelines.partition_point(|&(first, _)| first <= self.started);
            let (timeline, limit) = (self.timelines[next - 1].1, self.timelines.get(next).map_or(available, |it| it.0));
            let records = self.started..limit.min(self.started + CHUNK_RECORDS);
            self.started = records.end;
            let (generator, built, waker) = (self.generator.clone(), self.built.clone(), self.waker.clone());
            let (sender, chunk) = bounded(1);
            self.running.push_back((timeline, chunk));
            self.pool.spawn(move || {
                let Generator { events, schema, .. } = generator.as_ref();
                let decode = || Layout::json().decode(events.render(records, timeline), false, schema, &built);
                if sender.send(contain_panic(|| Ok(Chunk::new(decode(), schema)))).is_ok() {
                    waker();
                }
            });
        }
    }
}

impl SourceReader for GeneratorReader {
    fn read(&mut self, clock: i64) -> SqlResult<Option<Slice>> {
        let (mut slice, schema) = (Slice::default(), &self.generator.schema);
        while let Some((timeline, chunk)) = self.running.front()
            && let Ok(outcome) = chunk.try_recv()
        {
            let timeline = *timeline;
            self.running.pop_front();
            let chunk = outcome?;
            let mut extent = Extent {
                partition: PARTITION.to_owned(),
                start: Offset { bytes: 0, lines: self.delivered },
                end: Offset { bytes: 0, lines: self.delivered + chunk.lines() },
                kind: ExtentKind::Generated,
                floor: self.watermark,
                // Its times are its own, so none is in the future.
                clock: i64::MAX,
                ..timeline.to_extent()
            };
            extent.watermark = chunk.accept(&extent, schema, &mut slice);
            (self.delivered, self.watermark) = (extent.end.lines, extent.watermark);
            slice.extents.push(extent);
        }
        schema.stamp(&mut slice.changes, clock)?;
        if !self.is_finished && self.end.is_some_and(|end| self.delivered >= end) {
            (self.is_finished, self.watermark) = (true, Some(i64::MAX));
            slice.extents.push(Extent { kind: ExtentKind::End, ..Extent::default() });
        }
        self.start_tasks();
        Ok((!slice.extents.is_empty()).then_some(slice))
    }

    fn build_columns(&mut self, wanted: &[bool]) {
        self.built = self.generator.schema.columns_to_build(wanted).into();
        self.running.clear();
        self.started = self.delivered;
    }

    fn mark(&mut self) -> SqlResult<Mark> {
        Ok(Mark(vec![PartitionMark { version: 0, bytes: self.end.unwrap_or_else(|| self.available()) }]))
    }

    fn has_reached(&self, mark: &Mark) -> bool {
        self.is_finished || (self.end.is_none() && mark.0.iter().all(|mark| self.delivered >= mark.bytes))
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }

    fn watermark(&self) -> Option<i64> {
        self.watermark
    }

    fn outlook(&self) -> Outlook {
        Outlook {
            has_backlog: self.available().saturating_sub(self.delivered) >= CHUNK_RECORDS,
            wait: self.pace.filter(|_| !self.is_finished).map(|_| PACING_STEP),
            ..Outlook::default()
        }
    }
}
