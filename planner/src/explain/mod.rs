//! `EXPLAIN`: a plan as text.

use millrace_incremental::plan::{Plan, RelationId};

use crate::optimize::Purpose;

/// What a stored relation and its columns are called.
#[derive(Clone, Debug, Default)]
pub struct RelationNames {
    pub name: String,
    pub columns: Vec<String>,
}

/// One line for each operator, with its inputs indented below it.
pub fn explain(plan: &Plan, purpose: Purpose, names: &dyn Fn(RelationId) -> RelationNames) -> Vec<String> {
    let _ = (plan, purpose, names);
    unimplemented!()
}
