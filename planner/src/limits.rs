//! How large a statement may be. These keep every recursion within a 64 MB stack.

use millrace_scalar::{SqlError, SqlState};

/// Levels of expressions, subqueries and views within one another.
pub const MAX_DEPTH: usize = 1000;
/// Operators in one chain such as `a OR b OR …` or `… UNION ALL …`, which is bound as a list.
pub const MAX_CHAIN: usize = 10_000;
/// `FROM` items, subqueries, windows and set operations other than `UNION`, with those of the views used.
pub const MAX_RELATIONS: usize = 1000;
/// Nodes that `BETWEEN`, a simple `CASE` and the like may copy. Nested, they double at each level.
pub const MAX_COPIED_NODES: usize = 1_000_000;
pub const MAX_TABLE_COLUMNS: usize = 1600;
pub const MAX_TARGETS: usize = 1664;
pub const MAX_GROUPING_SETS: usize = 4096;
pub const MAX_PARAMETERS: usize = 65_535;
/// The most windows of a `HOP` or a `CUMULATE` that one row may lie in.
pub const MAX_WINDOWS_PER_ROW: i64 = 10_000;

pub fn too_complex(detail: String) -> SqlError {
    SqlError::new(SqlState::StatementTooComplex, "statement is too complex").detail(detail)
}

pub fn too_deep() -> SqlError {
    too_complex(format!("Expressions, subqueries and views may nest {MAX_DEPTH} levels deep."))
}
