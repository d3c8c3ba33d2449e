//! From a bound query to a plan: the rewrites, in order, and then lowering.
//!
//! Top-N and window operators break ties on their whole input row. So that a view equals the same
//! one-off query, the columns that reach them never depend on the [`Purpose`].

mod aggregate_early;
mod bound_ranks;
mod decorrelate;
mod filter_by_clock;
mod fold_constants;
mod group_jsonb;
mod inline_shared;
mod lower;
mod order_joins;
mod postpone_products;
mod prune_columns;
mod push_predicates;
mod rank_extremes;
mod read_indexes;
mod remove_distinct;
mod shorten_keys;
mod template;
mod time;

use millrace_incremental::plan::Plan;
use millrace_scalar::{Env, SqlError, SqlResult, SqlState};

use crate::logical::{Builder, ColumnSet, Query, Rel, SharedId};

pub use self::template::Template;
pub(crate) use self::template::has_parameter;
pub(crate) use self::time::is_sliding_window;

/// The most operators that a bound query may have on one path from its result to a leaf.
const MAX_DEPTH: usize = 1000;
/// The rewrites recurse, and decorrelation turns one level into several.
const STACK_BYTES_PER_LEVEL: usize = 96 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Runs once, so it may read through an index, and `now()` is a constant.
    OneOff,
    /// Runs once at a time, each with its own parameters, index and `now()`.
    Repeated,
    Maintained,
}

/// The plan's result has the query's columns, in order. `env` gives the plan its time zone.
pub fn optimize(builder: Builder, query: Query, purpose: Purpose, env: &Env) -> SqlResult<Plan> {
    let depth = depth(&builder, &query.rel);
    if depth > MAX_DEPTH {
        return Err(too_complex().detail(format!("It has a chain of more than {MAX_DEPTH} operators.")));
    }
    let stack_bytes = depth * STACK_BYTES_PER_LEVEL;
    stacker::maybe_grow(stack_bytes, 2 * stack_bytes, || {
        rewrite(Forest { builder, result: query, aging: ColumnSet::new() }, purpose, env)
    })
}

fn rewrite(mut forest: Forest, purpose: Purpose, env: &Env) -> SqlResult<Plan> {
    inline_shared::inline_shared(&mut forest);
    let schedule = time::Schedule::prepare(&mut forest);
    forest.rewrite_each(group_jsonb::group_jsonb);
    let simplify = |forest: &mut Forest| {
        forest.rewrite_each(|_, rel| fold_constants::fold_constants(rel, purpose, env));
        prune_columns::prune_columns(forest);
        forest.rewrite_each(push_predicates::push_predicates);
    };
    simplify(&mut forest);
    forest.rewrite_each(postpone_products::postpone_products);
    decorrelate::decorrelate(&mut forest)?;
    inline_shared::inline_shared(&mut forest);
    simplify(&mut forest);
    forest.rewrite_each(|builder, rel| {
        order_joins::order_joins(builder, rel);
        remove_distinct::remove_distinct(builder, rel);
    });
    if purpose == Purpose::Maintained {
        filter_by_clock::filter_by_clock(&mut forest, env)?;
    }
    forest.rewrite_each(rank_extremes::rank_extremes);
    inline_shared::inline_shared(&mut forest);
    forest.rewrite_each(aggregate_early::aggregate_early);
    forest.rewrite_each(shorten_keys::shorten_keys);
    prune_columns::prune_columns(&mut forest);
    let mut plan = lower::lower(&forest, purpose, env);
    schedule.apply(&mut plan)?;
    if purpose == Purpose::Maintained {
        time::check_sequences(&plan)?;
    }
    Ok(plan)
}

fn too_complex() -> SqlError {
    SqlError::new(SqlState::StatementTooComplex, "query is too complex to plan")
        .hint("Compute a part of it in a materialized view.")
}

fn depth(builder: &Builder, result: &Rel) -> usize {
    // The binder shares a query before anything can read it, so one pass in order is enough.
    let mut depths: Vec<usize> = Vec::new();
    for root in builder.shared.iter().map(|query| &query.rel).chain([result]) {
        let (mut pending, mut deepest) = (vec![(root, 1)], 0);
        while let Some((rel, depth)) = pending.pop() {
            deepest = deepest.max(depth + if let Rel::Shared { id, .. } = rel { depths[*id] } else { 0 });
            pending.extend(rel.inputs().into_iter().map(|input| (input, depth + 1)));
        }
        depths.push(deepest);
    }
    depths[builder.shared.len()]
}

/// A statement's result and the shared subplans that it reads.
struct Forest {
    builder: Builder,
    result: Query,
    /// The time columns that joins and top-Ns keep even if nothing reads them, for `state_ttl`.
    aging: ColumnSet,
}

impl Forest {
    /// The shared subplans in use, each after those that it reads.
    fn shared_in_use(&self) -> Vec<SharedId> {
        fn collect(builder: &Builder, root: &Rel, seen: &mut [bool], order: &mut Vec<SharedId>) {
            for rel in root.nodes() {
                if let Rel::Shared { id, .. } = rel
                    && !std::mem::replace(&mut seen[*id], true)
                {
                    collect(builder, &builder.shared[*id].rel, seen, order);
                    order.push(*id);
                }
            }
        }
        let mut order = Vec::new();
        collect(&self.builder, &self.result.rel, &mut vec![false; self.builder.shared.len()], &mut order);
        order
    }

    fn rewrite_each(&mut self, mut rewrite: impl FnMut(&mut Builder, &mut Rel)) {
        for id in self.shared_in_use() {
            let mut rel = std::mem::take(&mut self.builder.shared[id].rel);
            rewrite(&mut self.builder, &mut rel);
            self.builder.shared[id].rel = rel;
        }
        rewrite(&mut self.builder, &mut self.result.rel);
    }
}
