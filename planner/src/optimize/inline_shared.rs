//! Puts a shared subplan in its reader's place where sharing saves nothing, so that other rewrites reach it.

use std::collections::HashMap;

use super::Forest;
use crate::logical::{Query, Rel};

pub(super) fn inline_shared(forest: &mut Forest) {
    let mut readers = vec![0; forest.builder.shared.len()];
    let shared = forest.shared_in_use().into_iter().map(|id| &forest.builder.shared[id].rel);
    for rel in shared.chain([&forest.result.rel]).flat_map(Rel::nodes) {
        if let Rel::Shared { id, .. } = rel {
            readers[*id] += 1;
        }
    }
    forest.rewrite_each(|builder, root| {
        root.visit_mut(&mut |rel| {
            let Rel::Shared { id, columns } = rel else { return };
            let definition = &mut builder.shared[*id].rel;
            let definition = match definition {
                Rel::Scan { .. } => definition.clone(),
                _ if readers[*id] == 1 => std::mem::take(definition),
                _ => return,
            };
            let read = Query { rel: definition, columns: columns.iter().map(|pair| pair.0).collect() };
            let mut copy = if readers[*id] == 1 { read } else { builder.renumbered(read) };
            let new: HashMap<_, _> = copy.columns.into_iter().zip(columns.iter().map(|pair| pair.1)).collect();
            copy.rel.renumber(&|column| new.get(&column).copied().unwrap_or(column));
            *rel = copy.rel;
        });
    });
}
