//! Groups and partitions `jsonb` by its value, where its text would tell `1.0` from `1`.
//!
//! A group shows the least of its spellings, so that does not depend on the order of its rows.

use std::mem::take;

use millrace_incremental::plan::AggregateCall;
use millrace_scalar::SqlType;
use millrace_scalar::aggregate::AggregateFunction;
use millrace_scalar::resolve::sortable;

use crate::logical::{Builder, ColumnId, Rel, Top};

pub(super) fn group_jsonb(builder: &mut Builder, rel: &mut Rel) {
    rel.inputs_mut().into_iter().for_each(|input| group_jsonb(builder, input));
    let spellings = free_key_numbers(builder, rel);
    let (input, compared): (_, Vec<&mut ColumnId>) = match rel {
        Rel::Aggregate { input, keys, calls } => {
            calls.extend(spellings);
            let counts =
                calls.iter_mut().filter(|(_, call)| call.distinct && call.function == AggregateFunction::Count);
            (input, counts.flat_map(|(_, call)| &mut call.args).chain(keys).collect())
        }
        Rel::TopN { input, top: Top { partition, .. } } | Rel::Window { input, partition, .. } => {
            (input, partition.iter_mut().collect())
        }
        _ => return,
    };
    let mut values = Vec::new();
    for column in compared {
        if *builder.type_of(*column) == SqlType::Jsonb {
            let value = sortable(builder.read(*column));
            *column = builder.new_column(value.ty.clone());
            values.push((*column, value));
        }
    }
    **input = take(&mut **input).map(values);
}

/// Gives an aggregate's `jsonb` keys new numbers, and returns the calls that stand for them under the old ones.
fn free_key_numbers(builder: &mut Builder, rel: &mut Rel) -> Vec<(ColumnId, AggregateCall)> {
    let Rel::Aggregate { keys, .. } = rel else { return Vec::new() };
    let keys: Vec<ColumnId> = keys.iter().copied().filter(|&key| *builder.type_of(key) == SqlType::Jsonb).collect();
    let least = |old: ColumnId| {
        let new = builder.new_column(SqlType::Jsonb);
        rel.renumber(&|column| if column == old { new } else { column });
        let function = AggregateFunction::Min;
        (old, AggregateCall { function, args: vec![new], distinct: false, filter: None, order: Vec::new() })
    };
    keys.into_iter().map(least).collect()
}
