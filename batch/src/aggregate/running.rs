//! Aggregates that keep one small value for each group.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, new_null_array};
use arrow::datatypes::Int32Type;
use millrace_incremental::Changes;
use millrace_incremental::plan::AggregateCall;
use millrace_scalar::aggregate::{AggregateFunction, Cells, Moments, Sum};
use millrace_scalar::row::{self, Rows};
use millrace_scalar::{Datum, SqlResult, SqlType};

use super::Accumulator;
use crate::Context;

/// `None` for a call that needs all of a group's rows at once.
pub(super) fn accumulator(
    call: &AggregateCall,
    input_types: &[SqlType],
    result: &SqlType,
) -> Option<Box<dyn Accumulator>> {
    let result = result.clone();
    Some(match (&call.function, call.args.first().copied()) {
        (function @ (AggregateFunction::Min | AggregateFunction::Max), Some(arg)) => Box::new(Extreme {
            arg,
            least: *function == AggregateFunction::Min,
            result,
            best: Vec::new(),
            value_bytes: 0,
        }),
        (AggregateFunction::CountCells, Some(arg)) => Box::new(Sketch { arg, groups: Vec::new(), heap_bytes: 0 }),
        _ if call.distinct => return None,
        (AggregateFunction::Count, arg) => Box::new(Count { arg, counts: Vec::new() }),
        (AggregateFunction::Sum, Some(arg)) => Box::new(Fold {
            arg,
            result,
            states: Vec::new(),
            add: |sum: &mut Sum, value: &Datum| sum.add(value, 1),
            value: Sum::value,
        }),
        (&AggregateFunction::Spread(spread), Some(arg)) => {
            let ty = input_types[arg].clone();
            Box::new(Fold {
                arg,
                result,
                states: Vec::new(),
                add: move |moments: &mut Moments, value: &Datum| moments.add(value, &ty, 1),
                value: move |moments: &Moments, result: &SqlType| moments.spread(spread, result),
            })
        }
        _ => return None,
    })
}

struct Count {
    arg: Option<usize>,
    counts: Vec<i64>,
}

impl Accumulator for Count {
    fn update(&mut self, rows: &Changes, groups: &[usize], group_count: usize) {
        self.counts.resize(group_count, 0);
        match self.arg.and_then(|arg| rows.columns()[arg].nulls()) {
            None => groups.iter().for_each(|&group| self.counts[group] += 1),
            Some(nulls) => nulls.valid_indices().for_each(|row| self.counts[groups[row]] += 1),
        }
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.counts[..])
    }

    fn finish(mut self: Box<Self>, group_count: usize, _: &Context) -> SqlResult<ArrayRef> {
        self.counts.resize(group_count, 0);
        Ok(Arc::new(Int64Array::from(self.counts)))
    }
}

struct Sketch {
    arg: usize,
    groups: Vec<Cells>,
    heap_bytes: usize,
}

impl Accumulator for Sketch {
    fn update(&mut self, rows: &Changes, groups: &[usize], group_count: usize) {
        self.groups.resize_with(group_count, Cells::default);
        for (cell, &group) in rows.columns()[self.arg].as_primitive::<Int32Type>().iter().zip(groups) {
            let cells = &mut self.groups[group];
            self.heap_bytes -= cells.heap_bytes();
            cell.into_iter().for_each(|cell| cells.insert(cell));
            self.heap_bytes += cells.heap_bytes();
        }
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.groups[..]) + self.heap_bytes
    }

    fn finish(mut self: Box<Self>, group_count: usize, _: &Context) -> SqlResult<ArrayRef> {
        self.groups.resize_with(group_count, Cells::default);
        Ok(Arc::new(Int64Array::from_iter_values(self.groups.iter().map(Cells::count))))
    }
}

/// Folds numbers or intervals, whose datums cost no allocation, into a state.
struct Fold<State, Add, Value> {
    arg: usize,
    result: SqlType,
    states: Vec<State>,
    add: Add,
    value: Value,
}

impl<State, Add, Value> Accumulator for Fold<State, Add, Value>
where
    State: Default + Send,
    Add: Fn(&mut State, &Datum) + Send,
    Value: Fn(&State, &SqlType) -> SqlResult<Datum> + Send,
{
    fn update(&mut self, rows: &Changes, groups: &[usize], group_count: usize) {
        self.states.resize_with(group_count, State::default);
        let values = rows.columns()[self.arg].as_ref();
        for (row, &group) in groups.iter().enumerate() {
            (self.add)(&mut self.states[group], &Datum::from_array(values, row));
        }
    }

    fn bytes(&self) -> usize {
        self.states.len() * (size_of::<State>() + size_of::<Datum>())
    }

    fn finish(mut self: Box<Self>, group_count: usize, context: &Context) -> SqlResult<ArrayRef> {
        self.states.resize_with(group_count, State::default);
        let values = self.states.iter().enumerate().map(|(group, state)| {
            context.poll(group)?;
            (self.value)(state, &self.result)
        });
        Ok(Datum::to_array(&values.collect::<SqlResult<Vec<_>>>()?, &self.result))
    }
}

struct Extreme {
    arg: usize,
    least: bool,
    result: SqlType,
    /// Encoded, and empty for a group that has had no value.
    best: Vec<Vec<u8>>,
    value_bytes: usize,
}

impl Accumulator for Extreme {
    fn update(&mut self, rows: &Changes, groups: &[usize], group_count: usize) {
        self.best.resize(group_count, Vec::new());
        let values = &rows.columns()[self.arg];
        let nulls = values.nulls();
        for (row, value) in Rows::exact([values], rows.len()).iter().enumerate() {
            let best = &mut self.best[groups[row]];
            if nulls.is_none_or(|nulls| nulls.is_valid(row))
                && (best.is_empty() || (value < best.as_slice()) == self.least)
            {
                self.value_bytes = self.value_bytes + value.len() - best.len();
                value.clone_into(best);
            }
        }
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.best[..]) + self.value_bytes
    }

    fn finish(mut self: Box<Self>, group_count: usize, _: &Context) -> SqlResult<ArrayRef> {
        self.best.resize(group_count, Vec::new());
        let null = Rows::exact([&new_null_array(&self.result.arrow_type(), 1)], 1);
        let rows = self.best.iter().map(|best| if best.is_empty() { null.row(0) } else { best });
        Ok(row::decode_next(&mut rows.collect::<Vec<_>>(), &self.result))
    }
}
