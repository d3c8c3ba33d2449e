//! `GROUP BY` and `DISTINCT`.

mod listed;
mod running;

use arrow::array::{ArrayRef, AsArray};
use millrace_incremental::Changes;
use millrace_incremental::plan::{Aggregate, AggregateCall};
use millrace_scalar::aggregate::AggregateFunction;
use millrace_scalar::{SqlResult, SqlType};

use crate::budget::bytes_of;
use crate::keys::Groups;
use crate::{Batches, Context, stream};

/// One call's state for all groups.
trait Accumulator: Send {
    /// Row `n` of `rows` belongs to `groups[n]`, which is less than `group_count`.
    fn update(&mut self, rows: &Changes, groups: &[usize], group_count: usize);

    /// About how much memory it holds, and needs to finish.
    fn bytes(&self) -> usize;

    fn finish(self: Box<Self>, group_count: usize, context: &Context) -> SqlResult<ArrayRef>;
}

struct Call {
    filter: Option<usize>,
    accumulator: Box<dyn Accumulator>,
}

pub(crate) fn aggregate(
    input: Batches,
    input_types: &[SqlType],
    spec: &Aggregate,
    types: &[SqlType],
    context: &Context,
) -> SqlResult<Batches> {
    let keys = spec.keys.clone();
    let mut groups = Groups::new(&types[..keys.len()], &context.budget)?;
    // Keys that are held encoded are shown as the least of their forms.
    let shown_keys = keys.iter().filter(|_| !groups.keeps_values()).map(|&key| AggregateCall {
        function: AggregateFunction::Min,
        args: vec![key],
        distinct: false,
        filter: None,
        order: Vec::new(),
    });
    let calls: Vec<AggregateCall> = shown_keys.chain(spec.calls.iter().cloned()).collect();
    let results = &types[types.len() - calls.len()..];
    let mut calls: Vec<Call> = calls.iter().zip(results).map(|(call, ty)| Call::new(call, input_types, ty)).collect();
    let context = context.clone();
    Ok(stream::deferred(move || {
        let count = |groups: &Groups| if keys.is_empty() { 1 } else { groups.len() };
        let claim = context.budget.claim("the aggregates of the groups");
        for batch in input {
            let batch = batch?;
            let ids = if keys.is_empty() { vec![0; batch.len()] } else { groups.intern(&batch.project(&keys))? };
            calls.iter_mut().for_each(|call| call.update(&batch, &ids, count(&groups)));
            claim.set(calls.iter().map(|call| call.accumulator.bytes()).sum())?;
        }
        let count = count(&groups);
        if count == 0 {
            return Ok(stream::of(Vec::new()));
        }
        let mut columns = if groups.keeps_values() { groups.into_keys()? } else { Vec::new() };
        for call in calls {
            columns.push(call.accumulator.finish(count, &context)?);
        }
        let rows = Changes::inserts(columns, count);
        claim.set(bytes_of(&rows))?;
        Ok(claim.lasting(stream::chunked(rows)))
    }))
}

impl Call {
    fn new(call: &AggregateCall, input_types: &[SqlType], result: &SqlType) -> Self {
        let accumulator = running::accumulator(call, input_types, result)
            .unwrap_or_else(|| Box::new(listed::Listed::new(call, input_types, result)));
        Self { filter: call.filter, accumulator }
    }

    fn update(&mut self, rows: &Changes, groups: &[usize], group_count: usize) {
        let Some(filter) = self.filter else { return self.accumulator.update(rows, groups, group_count) };
        let keep = rows.columns()[filter].as_boolean();
        let groups: Vec<usize> = groups.iter().zip(keep).filter_map(|(&group, keep)| keep?.then_some(group)).collect();
        self.accumulator.update(&rows.filter(keep), &groups, group_count);
    }
}
