//! What a planner may assume about evaluating an expression.

use super::IN_TIME_ZONE;
use crate::resolve::overload_of;
use crate::{Comparison, Expr, ExprKind, Volatility, cast};

impl Expr {
    /// That of the most volatile call in it.
    pub fn volatility(&self) -> Volatility {
        let mut volatility = Volatility::Immutable;
        self.visit(&mut |expr| {
            if let ExprKind::Call { name, args } = &expr.kind
                && name != IN_TIME_ZONE
            {
                let own = overload_of(name, args).map_or(Volatility::Volatile, |overload| overload.volatility);
                volatility = volatility.max(own);
            }
        });
        volatility
    }

    /// Whether some row could make any part of it fail.
    pub fn can_fail(&self) -> bool {
        let mut can_fail = false;
        self.visit(&mut |expr| can_fail = can_fail || expr.node_can_fail());
        can_fail
    }

    /// Whether this node is NULL whenever one of its children is.
    pub fn is_strict(&self) -> bool {
        match &self.kind {
            ExprKind::Call { name, args } => overload_of(name, args).is_ok_and(|overload| overload.strict),
            ExprKind::Compare { op, .. } => !matches!(op, Comparison::Distinct | Comparison::NotDistinct),
            ExprKind::Script { script, .. } => script.strict,
            ExprKind::Cast { .. } | ExprKind::Not(_) => true,
            _ => false,
        }
    }

    fn node_can_fail(&self) -> bool {
        match &self.kind {
            ExprKind::Call { name, .. } if name == IN_TIME_ZONE => false,
            ExprKind::Call { name, args } => !overload_of(name, args).is_ok_and(|overload| (overload.infallible)(args)),
            ExprKind::Cast { value, context } => cast::can_fail(&value.ty, &self.ty, *context),
            ExprKind::Raise(_) | ExprKind::Script { .. } => true,
            _ => false,
        }
    }
}
