//! Finds the calls that an expression repeats, as `BETWEEN` and `CASE x WHEN` do with their operand.

use std::collections::HashMap;

use crate::{Expr, ExprKind, Volatility};

/// Taller calls are not looked up, since hashing each level of a deep expression is quadratic.
const MAX_HEIGHT: usize = 8;

/// A number from 0 for each repeated call, under the address of every place where it is written.
pub(super) type Slots = HashMap<*const Expr, usize>;

pub(super) fn repeated_calls(expr: &Expr) -> Slots {
    let mut occurrences = HashMap::new();
    collect(expr, &mut occurrences);
    occurrences
        .into_iter()
        .filter(|(call, places)| places.len() > 1 && call.volatility() != Volatility::Volatile)
        .enumerate()
        .flat_map(|(slot, (_, places))| places.into_iter().map(move |place| (place, slot)))
        .collect()
}

/// Returns the height of `expr`.
fn collect<'a>(expr: &'a Expr, occurrences: &mut HashMap<&'a Expr, Vec<*const Expr>>) -> usize {
    // The same call means something else in another zone.
    if matches!(&expr.kind, ExprKind::Call { name, .. } if name == super::IN_TIME_ZONE) {
        return MAX_HEIGHT;
    }
    let mut height = 0;
    for child in expr.children() {
        height = height.max(collect(child, occurrences) + 1);
    }
    if height <= MAX_HEIGHT
        && matches!(expr.kind, ExprKind::Call { .. } | ExprKind::Script { .. } | ExprKind::Cast { .. })
    {
        occurrences.entry(expr).or_default().push(expr);
    }
    height
}
