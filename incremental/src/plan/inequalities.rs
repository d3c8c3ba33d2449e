//! The inequalities of a join that an ordered index can serve.

use millrace_scalar::{Comparison, Expr, ExprKind};

use super::{Join, JoinKind, Timing};

/// `operands[0] op operands[1]`, each over the columns of its own input.
pub struct Inequality {
    pub op: Comparison,
    pub operands: [Expr; 2],
}

impl Inequality {
    fn of(condition: &Expr, left_columns: usize) -> Option<Self> {
        let ExprKind::Compare { op, left, right } = &condition.kind else { return None };
        let mirrored = match op {
            Comparison::Lt => Comparison::Gt,
            Comparison::LtEq => Comparison::GtEq,
            Comparison::Gt => Comparison::Lt,
            Comparison::GtEq => Comparison::LtEq,
            _ => return None,
        };
        let input_of = |expr: &Expr| match expr.columns()[..] {
            [.., last] if last < left_columns => Some(0),
            [first, ..] if first >= left_columns => Some(1),
            _ => None,
        };
        let (op, operands) = match (input_of(left)?, input_of(right)?) {
            (0, 1) => (*op, [left, right]),
            (1, 0) => (mirrored, [right, left]),
            _ => return None,
        };
        let mut operands = operands.map(|operand| Expr::clone(operand));
        operands[1].renumber_columns(&|column| column - left_columns);
        Some(Self { op, operands })
    }
}

impl Join {
    /// The whole residual of a semi or anti join that keeps its state for ever, if it is one inequality.
    pub fn threshold(&self, left_columns: usize, timing: &Timing) -> Option<Inequality> {
        let applies = matches!(self.kind, JoinKind::Semi | JoinKind::Anti) && *timing == Timing::default();
        Inequality::of(self.residual.as_ref().filter(|residual| applies && !residual.can_fail())?, left_columns)
    }

    /// For a join without keys, each input's lower and upper end: rows match only if each one's lower
    /// end is at most the other's upper end. `None` if no end is known.
    pub fn ranges(&self, left_columns: usize) -> Option<[[Option<Expr>; 2]; 2]> {
        let mut ends: [[Option<Expr>; 2]; 2] = Default::default();
        let mut conditions =
            Vec::from_iter(self.residual.as_ref().filter(|_| self.keys.is_empty() && self.lookup.is_none()));
        while let Some(condition) = conditions.pop() {
            if let ExprKind::And(operands) = &condition.kind {
                conditions.extend(operands);
            } else if let Some(Inequality { op, operands: [left, right] }) = Inequality::of(condition, left_columns) {
                let left_end = usize::from(matches!(op, Comparison::Gt | Comparison::GtEq));
                (ends[0][left_end], ends[1][1 - left_end]) = (Some(left), Some(right));
            }
        }
        ends.iter().flatten().any(Option::is_some).then_some(ends)
    }
}
