//! A process function: a script's state and named timers for each key.

use std::ops::Range;
use std::sync::Arc;

use millrace_scalar::script::{Callable, Event, Script, Shape, TimerChange};
use millrace_scalar::{Datum, SqlError, SqlResult, SqlState};
use serde::{Deserialize, Serialize};

use super::{Program, Results, heap_bytes};
use crate::Changes;
use crate::state::Size;

const MAX_TIMERS: usize = 10_000;
/// A timer that always sets another would never let the horizon reach the end of the input.
const MAX_TIMERS_BETWEEN_ROWS: u32 = 100_000;

pub(super) struct Process {
    script: Arc<Script>,
    callable: Callable,
    arguments: Vec<Datum>,
    partition: Vec<usize>,
    row_width: usize,
    batch: Changes,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Instance {
    /// As its last row had it.
    key: Vec<Datum>,
    /// In the script's own encoding.
    state: String,
    /// In descending order, so that the next to fire is last.
    timers: Vec<(i64, String)>,
    fired_since_row: u32,
}

impl Process {
    pub fn new(script: &Arc<Script>, arguments: &[Datum], partition: &[usize]) -> Self {
        let Shape::Process { row, .. } = &script.shape else { unreachable!("the script takes no table") };
        Self {
            script: script.clone(),
            callable: Callable::new(script.clone()),
            arguments: arguments.to_vec(),
            partition: partition.to_vec(),
            row_width: row.len(),
            batch: Changes::default(),
        }
    }

    fn failure(&self, reason: String) -> SqlError {
        SqlError::new(SqlState::ExternalRoutineException, format!("function {} failed: {reason}", self.script.name))
    }

    /// A call that fails has no effect.
    fn call(&self, instance: &mut Instance, time: i64, event: Event, results: &mut Results) -> SqlResult<()> {
        let effects = self.callable.step(&self.arguments, &instance.key, &instance.state, time, event)?;
        let may_overflow = instance.timers.len() + effects.timers.len() > MAX_TIMERS;
        let earlier = may_overflow.then(|| instance.timers.clone());
        for change in effects.timers {
            instance.change_timer(change);
            if instance.timers.len() > MAX_TIMERS {
                instance.timers = earlier.unwrap_or_default();
                return Err(self.failure(format!("it set more than {MAX_TIMERS} timers for one key")));
            }
        }
        instance.state = effects.state;
        effects.emitted.chunks(self.script.results.len()).for_each(|row| results.push(instance.key.iter().chain(row)));
        Ok(())
    }
}

impl Instance {
    fn change_timer(&mut self, change: TimerChange) {
        match &change {
            TimerChange::Set(name, _) | TimerChange::Clear(name) => self.timers.retain(|(_, other)| other != name),
            TimerChange::ClearAll => self.timers.clear(),
        }
        if let TimerChange::Set(name, time) = change {
            let timer = (time, name);
            self.timers.insert(self.timers.partition_point(|other| *other > timer), timer);
        }
    }
}

impl Program for Process {
    type State = Instance;

    fn prepare<'a>(&mut self, rows: &Changes, _: impl Iterator<Item = (&'a Instance, Range<usize>)>) {
        self.batch = rows.clone();
    }

    fn run(&mut self, instance: &mut Instance, rows: Range<usize>, times: &[i64], results: &mut Results) {
        for row in rows {
            self.advance(instance, times[row], results);
            if results.is_halted() {
                return;
            }
            let cell = |column: usize| Datum::from_array(&self.batch.columns()[column], row);
            (instance.key, instance.fired_since_row) = (self.partition.iter().copied().map(cell).collect(), 0);
            let event = Event::Row((0..self.row_width).map(cell).collect());
            self.call(instance, times[row], event, results).unwrap_or_else(|error| results.fail(error));
        }
    }

    fn advance(&mut self, instance: &mut Instance, horizon: i64, results: &mut Results) {
        while !results.is_halted()
            && let Some((time, name)) = instance.timers.pop_if(|(time, _)| *time < horizon)
        {
            instance.fired_since_row += 1;
            if instance.fired_since_row > MAX_TIMERS_BETWEEN_ROWS {
                instance.timers.clear();
                let reason = format!("more than {MAX_TIMERS_BETWEEN_ROWS} timers of one key fired with no row between");
                return results
                    .fail(self.failure(reason).hint("Let onTimer stop setting timers once the key is idle."));
            }
            self.call(instance, time, Event::Timer(&name), results).unwrap_or_else(|error| results.fail(error));
        }
    }

    fn due(&self, instance: &Instance) -> Option<i64> {
        instance.timers.last().map(|(time, _)| *time)
    }

    fn is_idle(&self, instance: &Instance) -> bool {
        instance.state.is_empty() && instance.timers.is_empty()
    }

    fn size(Instance { key, state, timers, .. }: &Instance) -> Size {
        let texts = key.iter().map(heap_bytes).chain(timers.iter().map(|(_, name)| name.len())).sum::<usize>();
        let own = Size { rows: usize::from(!state.is_empty()) + timers.len(), bytes: state.len() + texts };
        own + Size::of_vec(key) + Size::of_vec(timers)
    }
}
