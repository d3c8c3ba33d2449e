//! Aggregates whose partial results are small and can be merged, for any type.

use arrow::array::{Array, ArrayRef};
use millrace_scalar::aggregate::{AggregateFunction, FloatSum, Moments, Spread};
use millrace_scalar::row::{Rows, decode};
use millrace_scalar::{Datum, SqlResult, SqlType};
use serde::{Deserialize, Serialize};

use super::totals::{Finish, IntervalSum, Total, WideSum};
use crate::Weight;
use crate::state::Bytes;

/// An aggregate of some values. An extreme can only grow; the others also take values back.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::operators) struct Partial {
    values: Weight,
    state: State,
}

#[derive(Clone, Serialize, Deserialize)]
enum State {
    Count,
    Integer(i128),
    Decimal(WideSum),
    Float(FloatSum),
    Interval(IntervalSum),
    Moments(Box<Moments>, Spread),
    /// In the exact encoding, which sorts like the values.
    Extreme {
        best: Option<Bytes>,
        is_max: bool,
    },
}

/// How to make, feed and read the partial results of one call.
pub(in crate::operators) struct Fold {
    empty: Partial,
    arg: Option<SqlType>,
    pub result: SqlType,
}

impl Fold {
    /// `None` for a function that needs all its values.
    pub fn new(function: &AggregateFunction, arg: Option<&SqlType>, result: &SqlType) -> Option<Self> {
        let state = match (function, arg) {
            (AggregateFunction::Count, _) => State::Count,
            (AggregateFunction::Sum, Some(SqlType::Numeric(_))) => State::Decimal(WideSum::default()),
            (AggregateFunction::Sum, Some(SqlType::Float4 | SqlType::Float8)) => State::Float(FloatSum::default()),
            (AggregateFunction::Sum, Some(SqlType::Interval)) => State::Interval(IntervalSum::default()),
            (AggregateFunction::Sum, _) => State::Integer(0),
            (AggregateFunction::Spread(spread), _) => State::Moments(Box::default(), *spread),
            (AggregateFunction::Min, _) => State::Extreme { best: None, is_max: false },
            (AggregateFunction::Max, _) => State::Extreme { best: None, is_max: true },
            _ => return None,
        };
        Some(Self { empty: Partial { values: 0, state }, arg: arg.cloned(), result: result.clone() })
    }

    pub fn empty(&self) -> Partial {
        self.empty.clone()
    }

    pub fn is_extreme(&self) -> bool {
        matches!(self.empty.state, State::Extreme { .. })
    }

    /// A function that adds a row of `column` to a partial result, unless it is NULL.
    pub fn adder<'a>(&'a self, column: Option<&'a ArrayRef>) -> impl Fn(&mut Partial, usize, Weight) + 'a {
        let encoded = column.filter(|_| self.is_extreme()).map(|column| Rows::exact([column], column.len()));
        move |partial, row, weight| {
            if column.is_some_and(|column| column.is_null(row)) {
                return;
            }
            partial.values += weight;
            match (&mut partial.state, &encoded, column.zip(self.arg.as_ref())) {
                (State::Extreme { best, is_max }, Some(encoded), _) => offer(best, *is_max, encoded.row(row)),
                (State::Count, ..) | (.., None) => {}
                (state, _, Some((column, ty))) => match (state, Datum::from_array(column, row)) {
                    (State::Moments(moments, _), value) => moments.add(&value, ty, weight),
                    (State::Integer(sum), Datum::Int(value)) => sum.add_value(value, weight),
                    (State::Decimal(sum), Datum::Decimal(value)) => sum.add(value, weight),
                    (State::Float(sum), Datum::Float(value)) => sum.add(value.get(), weight),
                    (State::Interval(sum), Datum::Interval(value)) => sum.add(value, weight),
                    (_, value) => unreachable!("{value:?} is not of the type that is summed"),
                },
            }
        }
    }

    pub fn finish(&self, partial: &Partial) -> SqlResult<Datum> {
        match &partial.state {
            State::Count => Ok(Datum::Int(partial.values)),
            _ if partial.values == 0 => Ok(Datum::Null),
            State::Integer(sum) => sum.finish(&self.result),
            State::Decimal(sum) => sum.finish(&self.result),
            State::Float(sum) => sum.finish(&self.result),
            State::Interval(sum) => sum.finish(&self.result),
            State::Moments(moments, spread) => moments.spread(*spread, &self.result),
            State::Extreme { best, .. } => {
                Ok(Datum::from_array(&decode(best.as_deref(), std::slice::from_ref(&self.result))[0], 0))
            }
        }
    }
}

fn offer(best: &mut Option<Bytes>, is_max: bool, value: &[u8]) {
    if best.as_deref().is_none_or(|best| if is_max { value > best } else { value < best }) {
        *best = Some(Bytes::new(value));
    }
}

impl Partial {
    pub fn merge(&mut self, other: &Self) {
        self.values += other.values;
        match (&mut self.state, &other.state) {
            (State::Integer(sum), State::Integer(other)) => *sum = sum.wrapping_add(*other),
            (State::Decimal(sum), State::Decimal(other)) => sum.merge(other),
            (State::Float(sum), State::Float(other)) => sum.merge(other),
            (State::Interval(sum), State::Interval(other)) => sum.merge(other),
            (State::Moments(moments, _), State::Moments(other, _)) => moments.merge(other),
            (State::Extreme { best, is_max }, State::Extreme { best: Some(other), .. }) => offer(best, *is_max, other),
            _ => {}
        }
    }

    /// True only if the two give equal results whatever is merged into both.
    pub fn is_interchangeable(&self, other: &Self) -> bool {
        (self.values == 0) == (other.values == 0)
            && match (&self.state, &other.state) {
                (State::Count, State::Count) => self.values == other.values,
                (State::Integer(sum), State::Integer(other)) => sum == other,
                (State::Decimal(sum), State::Decimal(other)) => sum == other,
                (State::Interval(sum), State::Interval(other)) => sum == other,
                (State::Extreme { best, .. }, State::Extreme { best: other, .. }) => best == other,
                _ => self.values == 0,
            }
    }
}
