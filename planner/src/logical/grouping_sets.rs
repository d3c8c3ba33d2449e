//! `GROUPING SETS`, as a union of aggregates over one shared input.

use std::collections::HashMap;

use millrace_incremental::plan::AggregateCall;
use millrace_scalar::{Datum, Expr, SqlType};

use super::{Builder, ColumnId, Query, Rel};

/// The groups of several sets. Each call keeps the column that it was given.
#[derive(Debug)]
pub struct GroupingSets {
    pub rel: Rel,
    /// A new column for each key, which is NULL in the sets that leave the key out.
    pub keys: Vec<ColumnId>,
    /// An `integer`: the position of the row's set, from which `GROUPING()` follows.
    pub set: ColumnId,
}

impl Builder {
    /// Each of `sets` lists some of the columns in `keys`. There is at least one set.
    pub fn grouping_sets(
        &mut self,
        input: Rel,
        keys: &[ColumnId],
        sets: &[Vec<ColumnId>],
        calls: Vec<(ColumnId, AggregateCall)>,
    ) -> GroupingSets {
        let results: Vec<ColumnId> = calls.iter().map(|(column, _)| *column).collect();
        let read: Vec<ColumnId> =
            Rel::default().aggregate(keys.to_vec(), calls.clone()).columns_read().into_iter().collect();
        let shared = self.share(Query { rel: input, columns: read.clone() });
        let mut inputs = Vec::new();
        for (position, set) in sets.iter().enumerate() {
            let copy = self.read_shared(shared);
            let old = read.iter().chain(&results).copied();
            let new: HashMap<_, _> = old.zip(copy.columns.into_iter().chain(self.columns_like(&results))).collect();
            let mut groups = Rel::default().aggregate(set.clone(), calls.clone());
            groups.renumber(&|column| new[&column]);
            *groups.inputs_mut()[0] = copy.rel;
            let key =
                |key| if set.contains(key) { self.read(new[key]) } else { Expr::null(self.type_of(*key).clone()) };
            let mut exprs: Vec<Expr> = keys.iter().map(key).collect();
            exprs.push(Expr::literal(Datum::Int(position as i64), SqlType::Int4));
            exprs.extend(results.iter().map(|result| self.read(new[result])));
            inputs.push(self.select(groups, exprs));
        }
        let (keys, set) = (self.columns_like(keys), self.new_column(SqlType::Int4));
        let columns = keys.iter().copied().chain([set]).chain(results).collect();
        GroupingSets { rel: Rel::Union { inputs, columns }, keys, set }
    }
}
