//! The inequalities of a join that an ordered index can serve.

use millrace_scalar::{Comparison, Expr, ExprKind};

use super::Join;

impl Join {
    /// For a join without keys, each input's lower and upper end, over that input's own columns: rows
    /// match only if each one's lower end is at most the other's upper end. `None` if no end is known.
    pub fn ranges(&self, left_columns: usize) -> Option<[[Option<Expr>; 2]; 2]> {
        let input_of = |expr: &Expr| match expr.columns()[..] {
            [] => None,
            [.., last] if last < left_columns => Some(0),
            [first, ..] => (first >= left_columns).then_some(1),
        };
        let own = |expr: &Expr, input: usize| {
            let mut expr = expr.clone();
            expr.renumber_columns(&|column| column - input * left_columns);
            Some(expr)
        };
        let mut ends: [[Option<Expr>; 2]; 2] = Default::default();
        let mut conditions = Vec::from_iter(self.residual.as_ref().filter(|_| self.keys.is_empty() && self.lookup.is_none()));
        while let Some(condition) = conditions.pop() {
            let (lower, upper) = match &condition.kind {
                ExprKind::And(operands) => {
                    conditions.extend(operands.iter().rev());
                    continue;
                }
                ExprKind::Compare { op: Comparison::Lt | Comparison::LtEq, left, right } => (left, right),
                ExprKind::Compare { op: Comparison::Gt | Comparison::GtEq, left, right } => (right, left),
                _ => continue,
            };
            if let Some(input) = input_of(lower).filter(|&input| input_of(upper) == Some(1 - input) && ends[input][0].is_none()) {
                (ends[input][0], ends[1 - input][1]) = (own(lower, input), own(upper, 1 - input));
            }
        }
        ends.iter().flatten().any(Option::is_some).then_some(ends)
    }
}
