//! `MATCH_RECOGNIZE`: follows every way in which a key's latest rows could begin a match.
//!
//! The partial matches of a key are one list, by first row and then by preference, so no row is read
//! twice. A whole match ends those of its first row that are less preferred, and is given once it leads
//! the list. A row costs one test for each way in which each partial match could go on.

mod arithmetic;
mod automaton;
mod condition;
mod registers;
#[cfg(test)]
mod tests;
mod values;

use std::mem::take;
use std::ops::Range;

use millrace_scalar::{Datum, Env, SqlError, SqlResult, SqlState, SqlType};
use serde::{Deserialize, Serialize};

use self::automaton::{START, State};
use self::condition::Condition;
use self::registers::{Registers, Taken};
use self::values::{Cell, Values};
use super::{END, Program, Results, heap_bytes};
use crate::Changes;
use crate::plan::{Pattern, Skip};
use crate::state::{Bytes, Size};

/// For one key. Beyond this, those that began first are given up.
const MAX_PARTIAL_MATCHES: usize = 10_000;
/// The state of a whole match, which waits for those before it in the list.
const MATCHED: u32 = u32::MAX;

pub(super) struct Matcher {
    states: Vec<State>,
    conditions: Vec<Condition>,
    registers: Registers,
    values: Values,
    outputs: Vec<usize>,
    skip: Skip,
    within: Option<i64>,
    reads_before_match: bool,
    /// The list that a step builds.
    next: Vec<Partial>,
    /// The states that a partial match goes on to.
    targets: Vec<u32>,
    /// For each state, where in `next` the last partial match in it may be.
    last_in_state: Vec<usize>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Progress {
    partials: Vec<Partial>,
    rows_seen: u64,
    /// The last rows, for `PREV`.
    history: Vec<Bytes>,
}

#[derive(Serialize, Deserialize)]
struct Partial {
    /// The positions of its rows.
    rows: Range<u64>,
    /// That of its first row.
    time: i64,
    state: u32,
    cells: Vec<Cell>,
}

impl Matcher {
    pub fn new(pattern: &Pattern, input_types: &[SqlType], env: &Env) -> SqlResult<Self> {
        let (states, registers) = (automaton::compile(&pattern.expression), Registers::new(pattern));
        let conditions = pattern.variables.iter().enumerate();
        let conditions =
            conditions.map(|(index, variable)| Condition::new(&variable.condition, index, &registers, env));
        Ok(Self {
            conditions: conditions.collect::<SqlResult<_>>()?,
            values: Values::new(&pattern.values, input_types, env)?,
            outputs: pattern.outputs.clone(),
            skip: pattern.skip,
            within: pattern.within,
            reads_before_match: pattern.reads_before_match(input_types.len()),
            next: Vec::new(),
            targets: Vec::new(),
            last_in_state: vec![0; states.len()],
            states,
            registers,
        })
    }

    /// Offers a row to each partial match, and to one that begins with it. A condition that fails is false.
    fn step(&mut self, progress: &mut Progress, row: usize, time: i64) -> SqlResult<()> {
        let Self { states, conditions, registers, values, next, targets, last_in_state, .. } = self;
        let position = progress.rows_seen;
        progress.rows_seen += 1;
        let skips_past = self.skip == Skip::PastLastRow;
        // If two starts have one future, and a match from the earlier would cover the later, the later is needless.
        let merges_starts = skips_past && self.within.is_none();
        let first_start = progress.partials.first().map_or(position, |first| first.rows.start);
        // Starts below the first are ruled out, and those below the second may yet be, by whole matches so far.
        let (mut excluded_end, mut matched_end, mut failure) = (0, 0, None);
        let fresh = Partial { rows: position..position, time, state: START, cells: Vec::new() };
        for mut partial in progress.partials.drain(..).chain([fresh]) {
            let start = partial.rows.start;
            if start < excluded_end {
                continue;
            }
            let mut matched = None;
            if partial.state == MATCHED {
                matched = Some(partial);
            } else {
                let taken = |state: u32| Taken { values, row, position, variable: states[state as usize].variable };
                let is_fresh = partial.state == START;
                let cells = if is_fresh { registers.initial() } else { &partial.cells };
                for &state in &states[partial.state as usize].next {
                    match conditions[taken(state).variable].holds(registers, cells, taken(state)) {
                        Ok(true) => targets.push(state),
                        Ok(false) => continue,
                        Err(error) => {
                            failure.get_or_insert(error);
                            continue;
                        }
                    }
                    if states[state as usize].accepts {
                        break;
                    }
                }
                for (index, &state) in targets.iter().enumerate() {
                    let mut cells = match index + 1 == targets.len() {
                        _ if is_fresh => registers.initial().to_vec(),
                        true => take(&mut partial.cells),
                        false => partial.cells.clone(),
                    };
                    registers.take(&mut cells, taken(state));
                    let is_needless = next.get(last_in_state[state as usize]).is_some_and(|other| {
                        let covers = other.rows.start == start || (merges_starts && other.rows.start >= matched_end);
                        other.state == state && covers && registers.have_same_future(&other.cells, &cells)
                    });
                    if is_needless {
                        continue;
                    }
                    let advanced =
                        |state, cells| Partial { rows: start..position + 1, time: partial.time, state, cells };
                    let (accepts, goes_on) = (states[state as usize].accepts, !states[state as usize].next.is_empty());
                    if accepts {
                        matched = Some(advanced(MATCHED, if goes_on { cells.clone() } else { take(&mut cells) }));
                    }
                    if goes_on {
                        last_in_state[state as usize] = next.len();
                        next.push(advanced(state, cells));
                    }
                }
                targets.clear();
            }
            if let Some(matched) = matched {
                matched_end = matched_end.max(matched.rows.end);
                excluded_end = if skips_past && start == first_start { matched.rows.end } else { start + 1 };
                next.push(matched);
            }
        }
        progress.partials.append(next);
        failure.map_or(Ok(()), Err)
    }

    /// Gives the whole matches that lead the list, and drops the partial ones that they rule out.
    fn settle(&self, partials: &mut Vec<Partial>, results: &mut Results) {
        let mut done = 0;
        while let Some(matched) = partials.get(done).filter(|first| first.state == MATCHED) {
            let cells = self.outputs.iter().map(|&register| &matched.cells[register]);
            match cells.clone().find_map(|cell| cell.as_ref().err()) {
                Some(error) => results.fail(error.clone()),
                None => results.push(cells.flatten()),
            }
            let resume = self.resume_after(matched).unwrap_or_else(|error| {
                results.fail(error);
                matched.rows.start + 1
            });
            done += partials[done..].partition_point(|partial| partial.rows.start < resume);
        }
        partials.drain(..done);
    }

    /// The first position at which the next match may start.
    fn resume_after(&self, matched: &Partial) -> SqlResult<u64> {
        let problem = match self.skip {
            Skip::PastLastRow => return Ok(matched.rows.end),
            Skip::ToNextRow => return Ok(matched.rows.start + 1),
            Skip::To(register) => match matched.cells[register] {
                Ok(Datum::Int(to)) if to.cast_unsigned() > matched.rows.start => return Ok(to.cast_unsigned()),
                Ok(Datum::Int(_)) => "the first row of its match",
                _ => "a variable that has no row in the match",
            },
        };
        Err(SqlError::new(SqlState::DataException, format!("AFTER MATCH SKIP cannot go to {problem}")))
    }

    /// The latest time of a row that a partial match can take.
    fn deadline(&self, partial: &Partial) -> Option<i64> {
        self.within.map(|within| partial.time.saturating_add(within - 1))
    }

    /// Gives up the first `count` of the list, but for the whole matches among them.
    fn give_up(&self, partials: &mut Vec<Partial>, count: usize, results: &mut Results) {
        partials.extract_if(..count, |partial| partial.state != MATCHED).for_each(drop);
        self.settle(partials, results);
    }

    fn expire(&self, partials: &mut Vec<Partial>, horizon: i64, results: &mut Results) {
        let is_over = |partial: &Partial| self.deadline(partial).is_some_and(|deadline| deadline < horizon);
        if partials.first().is_some_and(is_over) {
            let count = partials.partition_point(is_over);
            self.give_up(partials, count, results);
        }
    }
}

impl Program for Matcher {
    type State = Progress;

    fn prepare<'a>(&mut self, rows: &Changes, runs: impl Iterator<Item = (&'a Progress, Range<usize>)>) {
        self.values.compute(rows, runs.map(|(progress, rows)| (&progress.history[..], rows)));
        self.conditions.iter_mut().for_each(|condition| condition.prepare(&self.values));
    }

    fn run(&mut self, progress: &mut Progress, rows: Range<usize>, times: &[i64], results: &mut Results) {
        for row in rows.clone() {
            if results.is_halted() {
                return;
            }
            self.expire(&mut progress.partials, times[row], results);
            self.step(progress, row, times[row]).unwrap_or_else(|error| results.fail(error));
            if progress.partials.first().is_some_and(|first| first.state == MATCHED) {
                self.settle(&mut progress.partials, results);
            }
            if progress.partials.len() > MAX_PARTIAL_MATCHES {
                let message = format!("a key has more than {MAX_PARTIAL_MATCHES} partial matches");
                let error = SqlError::new(SqlState::ProgramLimitExceeded, message);
                results.fail(error.hint("Add WITHIN or shorten it, or make the pattern's first variables stricter."));
                let count = progress.partials.len() - MAX_PARTIAL_MATCHES / 2;
                self.give_up(&mut progress.partials, count, results);
            }
        }
        self.values.remember(&mut progress.history, rows);
    }

    fn advance(&mut self, progress: &mut Progress, horizon: i64, results: &mut Results) {
        let count = progress.partials.len();
        match horizon {
            END => self.give_up(&mut progress.partials, count, results),
            _ => self.expire(&mut progress.partials, horizon, results),
        }
    }

    fn due(&self, progress: &Progress) -> Option<i64> {
        self.deadline(progress.partials.first()?)
    }

    fn waits_for_end(&self, progress: &Progress) -> bool {
        progress.partials.iter().any(|partial| partial.state == MATCHED)
    }

    fn is_idle(&self, progress: &Progress) -> bool {
        progress.partials.is_empty() && !self.reads_before_match
    }

    fn size(Progress { partials, history, .. }: &Progress) -> Size {
        let cells = partials.iter().flat_map(|partial| &partial.cells);
        let cells = cells.map(|cell| size_of::<Cell>() + cell.as_ref().map_or(0, heap_bytes));
        let bytes = cells.chain(history.iter().map(Bytes::heap_bytes)).sum();
        Size { rows: partials.len() + history.len(), bytes } + Size::of_vec(partials) + Size::of_vec(history)
    }
}
