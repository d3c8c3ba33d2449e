//! One step of a process function: a key's state and an event in, its new state and its effects out.

use rquickjs::Array;

use super::{Callable, Shape, sandbox};
use crate::{Column, Datum, SqlResult, SqlType};

/// Between the arguments and the key, a call passes the state, the timer's name and the time.
pub(super) const EVENT_TYPES: [SqlType; 3] = [SqlType::Text, SqlType::Text, SqlType::Timestamp(None)];

/// Follows the body, which runs anew for each event so that its variables carry nothing over.
pub(super) const ENDING: &str =
    ";return { onRow: typeof onRow === 'function' && onRow, onTimer: typeof onTimer === 'function' && onTimer }";

pub enum Event<'a> {
    Row(Vec<Datum>),
    Timer(&'a str),
}

pub struct Effects {
    /// Empty if it holds nothing.
    pub state: String,
    /// The cells of each row in turn.
    pub emitted: Vec<Datum>,
    /// In the order in which they were asked for.
    pub timers: Vec<TimerChange>,
}

pub enum TimerChange {
    Set(String, i64),
    Clear(String),
    ClearAll,
}

impl Callable {
    /// `state` is empty, or is what the key's last step gave.
    pub fn step(&self, arguments: &[Datum], key: &[Datum], state: &str, time: i64, event: Event) -> SqlResult<Effects> {
        let Shape::Process { row: columns, .. } = &self.script.shape else { unreachable!("it takes no table") };
        let (timer, row) = match event {
            Event::Row(row) => (Datum::Null, row),
            Event::Timer(name) => (Datum::text(name), vec![Datum::Null; columns.len()]),
        };
        let mut inputs = Vec::with_capacity(self.inputs.len());
        inputs.extend_from_slice(arguments);
        inputs.extend([Datum::text(state), timer, Datum::Int(time)].into_iter().chain(key.iter().cloned()).chain(row));
        sandbox::call(self, &inputs, |result, reader| {
            let parts: Array = result.get()?;
            let timer = [SqlType::Text, SqlType::Timestamp(None)].map(|ty| Column::new("", ty));
            let change = |change: &[Datum]| match change {
                [Datum::Text(name), Datum::Int(time)] => TimerChange::Set(name.clone(), *time),
                [Datum::Text(name), _] => TimerChange::Clear(name.clone()),
                _ => TimerChange::ClearAll,
            };
            Ok(Effects {
                state: reader.text(&parts.get(0)?)?,
                emitted: reader.read_rows(parts.get(1)?, &self.script.results)?,
                timers: reader.read_rows(parts.get(2)?, &timer)?.chunks(timer.len()).map(change).collect(),
            })
        })
    }
}
