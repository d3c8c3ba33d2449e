//! Sorting, with ties broken on the whole row.

use std::sync::Arc;

use datafusion_physical_expr::PhysicalSortExpr;
use datafusion_physical_plan::sorts::sort::SortExec;
use millrace_incremental::plan::SortKey;
use millrace_scalar::SqlType;

use crate::{Batches, Context, datafusion, keys, stream};

/// With `fetch`, keeps only that many of the first rows in memory, and gives only those.
pub(crate) fn sort(
    input: Batches,
    types: &[SqlType],
    order: Vec<SortKey>,
    fetch: Option<usize>,
    context: &Context,
) -> Batches {
    let (width, budget) = (types.len(), context.budget.clone());
    let keyed_types: Vec<_> = types.iter().map(SqlType::arrow_type).chain([keys::ENCODED]).collect();
    let keyed = stream::map(input, move |batch| {
        let key = keys::encoded(&keys::ordering(&batch, &order, 0..width), None);
        Ok(batch.with_columns([batch.columns(), &[key]].concat()))
    });
    stream::deferred(move || {
        let by_key = PhysicalSortExpr::new_default(datafusion::column(width));
        let operator = SortExec::new([by_key].into(), datafusion::input(keyed, keyed_types)?).with_fetch(fetch);
        datafusion::run(Arc::new(operator), (0..width).collect(), &budget)
    })
}
