//! Aggregates that need all of a group's rows at once: ordered, `DISTINCT` and percentiles.

use std::collections::HashSet;

use arrow::array::ArrayRef;
use millrace_incremental::Changes;
use millrace_incremental::plan::{AggregateCall, SortKey};
use millrace_scalar::aggregate::{AggregateFunction, compute};
use millrace_scalar::{Datum, SqlResult, SqlType};

use super::Accumulator;
use crate::budget::working_bytes;
use crate::{Context, keys, stream};

pub(super) struct Listed {
    function: AggregateFunction,
    distinct: bool,
    result: SqlType,
    /// The input's columns that are kept: the arguments, and then those of the order.
    columns: Vec<usize>,
    types: Vec<SqlType>,
    arg_count: usize,
    order: Vec<SortKey>,
    batches: Vec<Changes>,
    /// Each group's positions among the kept rows.
    members: Vec<Vec<u32>>,
    row_count: u32,
    row_bytes: usize,
}

impl Listed {
    pub fn new(call: &AggregateCall, input_types: &[SqlType], result: &SqlType) -> Self {
        let columns: Vec<usize> = call.args.iter().copied().chain(call.order.iter().map(|key| key.column)).collect();
        let order = call.order.iter().zip(call.args.len()..).map(|(key, column)| SortKey { column, ..*key });
        Self {
            function: call.function.clone(),
            distinct: call.distinct,
            result: result.clone(),
            types: columns.iter().map(|&column| input_types[column].clone()).collect(),
            columns,
            arg_count: call.args.len(),
            order: order.collect(),
            batches: Vec::new(),
            members: Vec::new(),
            row_count: 0,
            row_bytes: 0,
        }
    }
}

impl Accumulator for Listed {
    fn update(&mut self, rows: &Changes, groups: &[usize], group_count: usize) {
        self.members.resize(group_count, Vec::new());
        let kept = rows.project(&self.columns);
        self.row_bytes += working_bytes(&kept);
        self.batches.push(kept);
        for &group in groups {
            self.members[group].push(self.row_count);
            self.row_count += 1;
        }
    }

    fn bytes(&self) -> usize {
        self.row_bytes + size_of_val(&self.members[..])
    }

    fn finish(mut self: Box<Self>, group_count: usize, context: &Context) -> SqlResult<ArrayRef> {
        self.members.resize(group_count, Vec::new());
        let rows = stream::concat(&std::mem::take(&mut self.batches), &self.types);
        let args = rows.project(&(0..self.arg_count).collect::<Vec<_>>());
        let ordering = keys::ordering(&rows, &self.order, 0..self.arg_count);
        let identity = self.distinct.then(|| keys::equality(&args, 0..self.arg_count));
        let mut values = Vec::with_capacity(group_count);
        for mut members in self.members {
            (context.interrupt)()?;
            members.sort_unstable_by_key(|&row| ordering.row(row as usize));
            if let Some(identity) = &identity {
                let mut seen = HashSet::new();
                members.retain(|&row| seen.insert(identity.row(row as usize)));
            }
            let group = args.take(members);
            let arg_types = &self.types[..self.arg_count];
            values.push(compute(&self.function, group.columns(), arg_types, group.len(), &context.env)?);
        }
        Ok(Datum::to_array(&values, &self.result))
    }
}
