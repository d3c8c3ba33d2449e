//! Runs a program over each key's rows, in order of time.
//!
//! Algebra: the output is that of the program over the sorted rows below the horizon. It only grows.
//! State:   the rows that the horizon has not passed, and the program's state for each key.
//! Cost:    a sort of each epoch's rows, and then the program's. A row that is passed in the epoch of its
//!          arrival never leaves its columns.

mod once;
mod pattern;
mod process;
mod results;
mod waiting;

use std::ops::Range;

use arrow::array::Array;
use millrace_scalar::row::{Form, Rows};
use millrace_scalar::{Datum, Env, SqlResult, SqlType};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::once::run_sequence;
use self::results::Results;
use self::waiting::Waiting;
use super::{Operator, Output, Thresholds};
use crate::plan::{self, Sequence, SortKey};
use crate::state::{Keyed, Plain, Size, Slot, Timers, Timetable, Touched, Writer};
use crate::time::{Threshold, earliest, time_values};
use crate::{BATCH_ROWS, Changes, Times, Weight};

/// The horizon of an input that has ended.
const END: i64 = i64::MAX;
const WAITING_TABLE: u8 = 0;
const KEYS_TABLE: u8 = 1;

trait Program {
    type State: Default + Serialize + DeserializeOwned;

    /// Takes a batch, which is made of one run of rows for each of some keys.
    fn prepare<'a>(&mut self, rows: &Changes, runs: impl Iterator<Item = (&'a Self::State, Range<usize>)>)
    where
        Self::State: 'a;

    /// Takes one of those runs. `times` are the whole batch's.
    fn run(&mut self, state: &mut Self::State, rows: Range<usize>, times: &[i64], results: &mut Results);

    /// No row before `horizon` is still to come.
    fn advance(&mut self, state: &mut Self::State, horizon: i64, results: &mut Results);

    /// The time that the horizon must pass for [`Self::advance`] to have more to do.
    fn due(&self, state: &Self::State) -> Option<i64>;

    /// Whether the end of the input would give rows, though nothing is due.
    fn waits_for_end(&self, _state: &Self::State) -> bool {
        false
    }

    /// Whether forgetting the state changes nothing.
    fn is_idle(&self, state: &Self::State) -> bool;

    fn size(state: &Self::State) -> Size;
}

#[derive(Default, Serialize, Deserialize)]
struct Key<S> {
    state: S,
    /// The time of its entry in the timers. Entries of other times are stale.
    alarm: Option<i64>,
}

impl<S: Default + Serialize + DeserializeOwned> Plain for Key<S> {}

/// An [`Operator`] whose horizon can also be moved by hand.
trait Sequenced: Operator {
    fn advance_to(&mut self, horizon: i64, results: &mut Results);
}

struct Sequencer<P: Program> {
    partition: Vec<usize>,
    time: usize,
    ties: Vec<SortKey>,
    types: Vec<SqlType>,
    threshold: Option<Threshold>,
    arrived: Vec<Changes>,
    waiting: Waiting,
    program: P,
    keys: Keyed<Key<P::State>>,
    timers: Timers<Slot>,
    /// The keys that have been loaded but not yet resumed.
    loaded: Touched,
}

pub(super) fn build(
    sequence: &Sequence,
    input_types: &[SqlType],
    types: &[SqlType],
    thresholds: Thresholds,
    env: &Env,
) -> SqlResult<Box<dyn Operator>> {
    let [threshold, _] = thresholds.expiry;
    Ok(sequencer(sequence, input_types, types, threshold, env)?)
}

fn sequencer(
    sequence: &Sequence,
    input_types: &[SqlType],
    types: &[SqlType],
    threshold: Option<Threshold>,
    env: &Env,
) -> SqlResult<Box<dyn Sequenced>> {
    macro_rules! running {
        ($program:expr) => {
            Box::new(Sequencer {
                partition: sequence.partition.clone(),
                time: sequence.time,
                ties: sequence.ties.clone(),
                types: types.to_vec(),
                threshold,
                arrived: Vec::new(),
                waiting: Waiting::new(input_types),
                program: $program,
                keys: Keyed::default(),
                timers: Timers::default(),
                loaded: Touched::default(),
            })
        };
    }
    Ok(match &sequence.program {
        plan::Program::Process { script, arguments } => {
            running!(process::Process::new(script, arguments, &sequence.partition))
        }
        plan::Program::Pattern(pattern) => running!(pattern::Matcher::new(pattern, input_types, env)?),
    })
}

/// A row's place in the order in which rows are seen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    slot: Slot,
    time: i64,
    row: u32,
}

impl<P: Program> Sequencer<P> {
    /// The rows that `horizon` has passed. Those that have just arrived and are not among them start to wait.
    fn take_ready(&mut self, horizon: i64) -> Vec<Changes> {
        let mut ready = Vec::from_iter(self.waiting.take_before(horizon));
        for changes in std::mem::take(&mut self.arrived) {
            let times = time_values(&changes.columns()[self.time]);
            let timed = (0..changes.len() as u32).filter(|&row| times.is_valid(row as usize));
            let (now, later): (Vec<u32>, Vec<u32>) =
                timed.partition(|&row| times.value(row as usize) < horizon || horizon == END);
            if !later.is_empty() {
                self.waiting.add(&changes.take(later), &self.partition, self.time);
            }
            ready.push(if now.len() == changes.len() { changes } else { changes.take(now) });
        }
        ready.retain(|changes| !changes.is_empty());
        ready
    }

    /// A place for each copy of each row, by key and then in order.
    fn sort(&mut self, rows: &Changes) -> Vec<Place> {
        let slots = self.keys.intern_rows(&self.partition, rows.columns(), rows.len());
        let times = time_values(&rows.columns()[self.time]);
        let mut places = Vec::with_capacity(rows.len());
        for (row, ((&slot, &time), &copies)) in (0..).zip(slots.iter().zip(times.values()).zip(rows.weights())) {
            places.extend(std::iter::repeat_n(Place { slot, time, row }, copies.max(0) as usize));
        }
        places.sort_unstable();

        let is_tie = |a: &Place, b: &Place| (a.slot, a.time) == (b.slot, b.time);
        let tied = places.chunk_by(is_tie).filter(|tie| tie.len() > 1).flatten().map(|place| place.row);
        let tied = rows.take(tied.collect());
        if tied.is_empty() {
            return places;
        }
        let ordered = self.ties.iter().map(|key| (&tied.columns()[key.column], Form::Key(key.order)));
        let forms: Vec<_> = ordered.chain(tied.columns().iter().map(|column| (column, Form::Row))).collect();
        let encoded = Rows::encode(&forms, tied.len());
        let (mut encodings, mut sorted) = (encoded.iter(), Vec::new());
        for tie in places.chunk_by_mut(is_tie).filter(|tie| tie.len() > 1) {
            sorted.extend(tie.iter().map(|place| place.row).zip(&mut encodings));
            sorted.sort_unstable_by_key(|&(_, encoding)| encoding);
            tie.iter_mut().zip(sorted.drain(..)).for_each(|(place, (row, _))| place.row = row);
        }
        places
    }

    /// Returns the slots of the rows' keys.
    fn run(&mut self, rows: &Changes, results: &mut Results) -> Vec<Slot> {
        let mut touched = Vec::new();
        for places in self.sort(rows).chunks(BATCH_ROWS) {
            let times: Vec<i64> = places.iter().map(|place| place.time).collect();
            let mut runs: Vec<(Slot, Range<usize>)> = Vec::new();
            for run in places.chunk_by(|a, b| a.slot == b.slot) {
                let start = runs.last().map_or(0, |(_, rows)| rows.end);
                runs.push((run[0].slot, start..start + run.len()));
            }
            let batch = rows.take(places.iter().map(|place| place.row).collect());
            self.program.prepare(&batch, runs.iter().map(|(slot, rows)| (&self.keys[*slot].state, rows.clone())));
            for (slot, rows) in runs {
                self.program.run(&mut self.keys[slot].state, rows, &times, results);
                touched.push(slot);
            }
        }
        touched
    }
}

impl<P: Program> Sequenced for Sequencer<P> {
    fn advance_to(&mut self, horizon: i64, results: &mut Results) {
        let ready = self.take_ready(horizon);
        let mut slots = if ready.is_empty() { Vec::new() } else { self.run(&Changes::concat(&ready), results) };
        for (time, slot) in self.timers.take_before(horizon) {
            if self.keys[slot].alarm == Some(time) {
                self.keys[slot].alarm = None;
                slots.push(slot);
            }
        }
        if horizon == END && self.keys.len() > 0 {
            slots = self.keys.slots().collect();
        }
        slots.sort_unstable();
        slots.dedup();
        let mut alarms = Vec::new();
        for slot in slots {
            let key = &mut self.keys[slot];
            self.program.advance(&mut key.state, horizon, results);
            if horizon == END || self.program.is_idle(&key.state) {
                self.keys.remove(slot);
            } else if let Some(due) = self.program.due(&key.state)
                && key.alarm.is_none_or(|alarm| due < alarm)
            {
                key.alarm = Some(due);
                alarms.push((due, slot));
            }
        }
        self.timers.schedule(alarms);
        results.flush();
    }
}

impl<P: Program> Operator for Sequencer<P> {
    fn push(&mut self, _: usize, changes: Changes, _: &mut dyn Output) {
        self.arrived.push(changes);
    }

    fn advance(&mut self, times: &Times, output: &mut dyn Output) -> Option<i64> {
        let threshold = self.threshold.clone().expect("a maintained sequence has a frontier");
        self.advance_to(threshold.at(times), &mut Results::new(&self.types, output));
        threshold.alarm(times, earliest([self.waiting.earliest(), self.timers.earliest()]))
    }

    fn save(&mut self, out: &mut Writer<'_>) {
        self.waiting.save(&mut out.within(&[WAITING_TABLE]));
        self.keys.save(&mut out.within(&[KEYS_TABLE]));
    }

    fn load(&mut self, record: &[u8], weight: Weight) {
        match record[0] {
            WAITING_TABLE => self.waiting.load(&record[1..], weight),
            _ => drop(self.loaded.insert(self.keys.load(&record[1..], weight))),
        }
    }

    fn resume(&mut self, _: &Times) {
        self.waiting.resume();
        let alarms = self.loaded.take().into_iter().filter_map(|slot| Some((self.keys[slot].alarm?, slot)));
        self.timers.schedule(alarms.collect());
    }

    fn can_spill(&self) -> bool {
        true
    }

    fn list_timers(&self, out: &mut Timetable<'_>) {
        let Some(threshold) = &self.threshold else { return };
        let alarms = self.keys.slots().filter_map(|slot| {
            let Key { state, alarm } = &self.keys[slot];
            Some((alarm.or(self.program.waits_for_end(state).then_some(END - 1))?, self.keys.key_hash(slot)))
        });
        out.add(threshold, alarms.chain(self.waiting.alarms()));
    }

    fn state_size(&self) -> Size {
        self.waiting.size() + self.keys.size(|key| P::size(&key.state)) + self.timers.size()
    }
}

/// What lies behind a value, besides the value itself.
fn heap_bytes(value: &Datum) -> usize {
    match value {
        Datum::Text(text) => text.len(),
        Datum::Bytes(bytes) => bytes.len(),
        Datum::Array(elements) => elements.iter().map(|element| size_of::<Datum>() + heap_bytes(element)).sum(),
        _ => 0,
    }
}
