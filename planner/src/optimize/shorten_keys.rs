//! Computes a grouping key that follows from the others, such as a window's end, once for each group.

use std::mem::take;

use millrace_scalar::row::key_is_exact;

use crate::logical::predicates::{is_volatile, reads_only};
use crate::logical::{Builder, ColumnSet, Rel};

pub(super) fn shorten_keys(builder: &mut Builder, rel: &mut Rel) {
    rel.inputs_mut().into_iter().for_each(|input| shorten_keys(builder, input));
    let Rel::Aggregate { input, keys, calls } = rel else { return };
    let Rel::Map { columns, .. } = &mut **input else { return };
    let aggregated = Rel::default().aggregate(Vec::new(), calls.clone()).columns_read();
    let exact_keys: ColumnSet = keys.iter().copied().filter(|&key| key_is_exact(builder.type_of(key))).collect();
    // A constant stays, since it may be all that keeps an empty input from having a group.
    let (derived, kept) = take(columns).into_iter().partition::<Vec<_>, _>(|(column, expr)| {
        keys.contains(column)
            && !aggregated.contains(column)
            && !expr.columns().is_empty()
            && reads_only(expr, &exact_keys)
            && !is_volatile(expr)
    });
    *columns = kept;
    keys.retain(|key| derived.iter().all(|(column, _)| column != key));
    rel.replace(|rel| rel.map(derived));
}
