//! The functions that take values of any type, or none.

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_null, nullif, or_kleene};

use crate::eval::compare;
use crate::library::json::jsonb_sort_keys;
use crate::registry::Param::{Any, AnyElement, Int4, Text};
use crate::registry::{Args, Operand, Registry};
use crate::{Comparison, SqlResult, SqlType};

/// Drivers read the PostgreSQL version from the start of this.
const VERSION: &str = concat!("PostgreSQL 16.0 (Millrace ", env!("CARGO_PKG_VERSION"), ")");

pub(crate) fn register(registry: &mut Registry) {
    let mut variadic = |name, param, result, kernel| {
        registry.add(name, &[param], result, kernel).variadic().takes_nulls().infallible();
    };
    variadic("greatest", AnyElement, AnyElement, |args| extreme(args, Comparison::Gt));
    variadic("least", AnyElement, AnyElement, |args| extreme(args, Comparison::Lt));
    variadic("num_nulls", Any, Int4, |args| count_where_null(args, true));
    variadic("num_nonnulls", Any, Int4, |args| count_where_null(args, false));
    registry.add("nullif", &[AnyElement, Any], AnyElement, null_if_equal).takes_nulls().infallible();
    registry.add("version", &[], Text, |args| args.map_rows(|_| VERSION)).infallible();
}

/// The argument that beats the others, leaving out NULLs.
fn extreme(args: &Args, beats: Comparison) -> SqlResult<ArrayRef> {
    let mut best = Operand::column(args.operands[0].broadcast(args.len)?);
    for other in &args.operands[1..] {
        let replace = or_kleene(&compare_values(args, beats, other, &best)?, &is_null(&best.array)?)?;
        best = Operand::column(zip(&replace, other, &best)?);
    }
    Ok(best.array)
}

fn count_where_null(args: &Args, null: bool) -> SqlResult<ArrayRef> {
    args.map_valid(None, |row| args.operands.iter().filter(|operand| operand.is_null(row) == null).count() as i32)
}

fn null_if_equal(args: &Args) -> SqlResult<ArrayRef> {
    let equal = compare_values(args, Comparison::Eq, &args.operands[0], &args.operands[1])?;
    Ok(nullif(&args.operands[0].broadcast(args.len)?, &equal)?)
}

/// Both sides have the type of the first argument.
fn compare_values(args: &Args, op: Comparison, left: &Operand, right: &Operand) -> SqlResult<BooleanArray> {
    if args.types[0] != SqlType::Jsonb {
        return compare(op, left, right, args.len);
    }
    let keys = |side: &Operand| side.broadcast(args.len).map(|values| Operand::column(jsonb_sort_keys(&values)));
    compare(op, &keys(left)?, &keys(right)?, args.len)
}
