//! From a bound query to a plan.

use millrace_incremental::plan::Plan;
use millrace_scalar::{Env, SqlResult};

use crate::logical::{Builder, Query};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Runs once, so it may read through an index, and `now()` is a constant.
    OneOff,
    Maintained,
}

/// The plan's result has the query's columns, in order. `env` gives the plan its time zone.
pub fn optimize(builder: Builder, query: Query, purpose: Purpose, env: &Env) -> SqlResult<Plan> {
    let _ = (builder, query, purpose, env);
    unimplemented!()
}
