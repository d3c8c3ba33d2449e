//! An epoch's clock and watermarks, and the frontiers that operators compute from them.

use std::collections::HashMap;
use std::rc::Rc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use millrace_scalar::{Datum, Env, Evaluator, SqlResult, SqlType};
use serde::{Deserialize, Serialize};

use crate::plan::{ColumnFrontier, Frontier, RelationId};

/// Times count microseconds since 1970. `i64::MIN` is before all of them and `i64::MAX` after.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Times {
    /// It never goes back.
    pub clock: i64,
    /// The watermarks that have moved, as they stand after the epoch's rows.
    pub watermarks: HashMap<RelationId, Watermark>,
}

impl Times {
    /// The clock of a dataflow that is catching up, while nothing may start or run out by it.
    pub const STILL: i64 = i64::MIN;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watermark {
    /// Closes windows.
    pub watermark: i64,
    /// No later row has an earlier time. It is the watermark less the allowed lateness.
    pub horizon: i64,
}

/// A time column's values as integers.
pub(crate) fn time_values(column: &ArrayRef) -> Int64Array {
    let integers = arrow::compute::cast(column, &DataType::Int64).expect("a time is an integer");
    integers.as_primitive::<Int64Type>().clone()
}

pub(crate) const TIME_BYTES: usize = size_of::<i64>();

/// Bytes that sort like the time.
#[inline]
pub(crate) fn time_bytes(time: i64) -> [u8; TIME_BYTES] {
    (time ^ i64::MIN).to_be_bytes()
}

/// Reads the [`time_bytes`] that an entry starts with.
#[inline]
pub(crate) fn leading_time(entry: &[u8]) -> i64 {
    i64::from_be_bytes(*entry.first_chunk().expect("an entry starts with a time")) ^ i64::MIN
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Edge {
    Watermark,
    Horizon,
}

/// One edge of a column's frontier.
#[derive(Clone)]
pub(crate) struct Threshold {
    pub column: usize,
    edge: Edge,
    term: Rc<Term>,
    follows_clock: bool,
}

enum Term {
    Relation(RelationId),
    Clock,
    Map { of: Box<Term>, argument: SqlType, by: Evaluator },
    Least(Vec<Rc<Term>>),
    Greatest(Vec<Rc<Term>>),
}

impl Threshold {
    pub fn new(bound: Option<&ColumnFrontier>, edge: Edge, env: &Env) -> SqlResult<Option<Self>> {
        let Some(ColumnFrontier { column, frontier }) = bound else { return Ok(None) };
        let mut follows_clock = false;
        frontier.for_each_leaf(&mut |leaf| follows_clock |= *leaf == Frontier::Clock);
        Ok(Some(Self { column: *column, edge, term: Rc::new(Term::new(frontier, env)?), follows_clock }))
    }

    /// The clock itself.
    pub fn clock() -> Self {
        Self { column: 0, edge: Edge::Watermark, term: Rc::new(Term::Clock), follows_clock: true }
    }

    pub fn least(self, other: &Self) -> Self {
        let term = Rc::new(Term::Least(vec![self.term, other.term.clone()]));
        Self { term, follows_clock: self.follows_clock || other.follows_clock, ..self }
    }

    pub fn at(&self, times: &Times) -> i64 {
        self.term.at(times, times.clock, self.edge)
    }

    /// The first clock reading at which this will be past `time`, if the clock alone can get it there.
    pub fn alarm(&self, times: &Times, time: Option<i64>) -> Option<i64> {
        const CENTURY: i64 = 100 * 365 * 86_400_000_000;
        let time = time.filter(|_| self.follows_clock)?;
        let is_past = |clock: i64| self.term.at(times, clock, self.edge) > time;
        let (mut early, mut late) =
            (times.clock, Some(times.clock.saturating_add(CENTURY)).filter(|&late| is_past(late))?);
        while late - early > 1 {
            let middle = early.midpoint(late);
            *(if is_past(middle) { &mut late } else { &mut early }) = middle;
        }
        Some(late)
    }
}

impl Term {
    fn new(frontier: &Frontier, env: &Env) -> SqlResult<Self> {
        let each =
            |all: &[Frontier]| all.iter().map(|each| Self::new(each, env).map(Rc::new)).collect::<SqlResult<_>>();
        Ok(match frontier {
            Frontier::Relation(relation) => Self::Relation(*relation),
            Frontier::Clock => Self::Clock,
            Frontier::Map { of, by } => {
                let mut argument = SqlType::Timestamp(None);
                by.visit(&mut |expr| {
                    if expr.as_column().is_some() {
                        argument = expr.ty.clone();
                    }
                });
                Self::Map { of: Box::new(Self::new(of, env)?), argument, by: Evaluator::new(by, env)? }
            }
            Frontier::Least(all) => Self::Least(each(all)?),
            Frontier::Greatest(all) => Self::Greatest(each(all)?),
        })
    }

    fn at(&self, times: &Times, clock: i64, edge: Edge) -> i64 {
        match self {
            Self::Relation(relation) => times.watermarks.get(relation).map_or(i64::MIN, |relation| match edge {
                Edge::Watermark => relation.watermark,
                Edge::Horizon => relation.horizon,
            }),
            Self::Clock => clock,
            Self::Map { of, argument, by } => match of.at(times, clock, edge) {
                infinite @ (i64::MIN | i64::MAX) => infinite,
                // Where the expression fails, claiming no progress is always safe.
                time => by
                    .evaluate(&[Datum::to_array([&Datum::Int(time)], argument)], 1)
                    .ok()
                    .and_then(|value| time_values(&value).iter().next()?)
                    .unwrap_or(i64::MIN),
            },
            Self::Least(all) => all.iter().map(|each| each.at(times, clock, edge)).min().unwrap_or(i64::MAX),
            Self::Greatest(all) => all.iter().map(|each| each.at(times, clock, edge)).max().unwrap_or(i64::MIN),
        }
    }
}

/// The earliest of some alarms.
pub(crate) fn earliest(alarms: impl IntoIterator<Item = Option<i64>>) -> Option<i64> {
    alarms.into_iter().flatten().min()
}
