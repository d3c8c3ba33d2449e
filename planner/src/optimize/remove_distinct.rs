//! Removes a `DISTINCT` whose input has no duplicates.

use crate::logical::{Builder, Facts, Rel};

pub(super) fn remove_distinct(builder: &Builder, rel: &mut Rel) -> Facts {
    let mut inputs: Vec<Facts> = rel.inputs_mut().into_iter().map(|input| remove_distinct(builder, input)).collect();
    if let Rel::Aggregate { input, keys, calls } = rel
        && calls.is_empty()
        && !keys.is_empty()
        && inputs[0].is_unique_on(&keys.iter().copied().collect())
    {
        *rel = std::mem::take(input);
        return inputs.remove(0);
    }
    builder.node_facts(rel, inputs)
}
