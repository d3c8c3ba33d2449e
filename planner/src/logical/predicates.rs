//! What the rewrites need to know about expressions.

use millrace_scalar::{Comparison, Datum, Expr, ExprKind, SqlType, Volatility};

use super::ColumnSet;

pub fn reads_only(expr: &Expr, columns: &ColumnSet) -> bool {
    let mut within = true;
    expr.visit(&mut |expr| within &= expr.as_column().is_none_or(|column| columns.contains(&column)));
    within
}

pub fn reads_any(expr: &Expr, columns: &ColumnSet) -> bool {
    let mut found = false;
    expr.visit(&mut |expr| found |= expr.as_column().is_some_and(|column| columns.contains(&column)));
    found
}

pub fn is_volatile(expr: &Expr) -> bool {
    expr.volatility() == Volatility::Volatile
}

pub fn reads_clock(expr: &Expr) -> bool {
    expr.volatility() == Volatility::Stable
}

/// Whether evaluating `expr` on more rows, or more often, goes unnoticed.
pub fn is_harmless(expr: &Expr) -> bool {
    !expr.can_fail() && !is_volatile(expr)
}

pub fn is_bool(expr: &Expr, value: bool) -> bool {
    expr.as_literal() == Some(&Datum::Bool(value))
}

pub fn bigint(value: i64) -> Expr {
    Expr::literal(Datum::Int(value), SqlType::Int8)
}

pub fn conjuncts(expr: Expr) -> Vec<Expr> {
    match expr.kind {
        ExprKind::And(operands) => operands.into_iter().flat_map(conjuncts).collect(),
        _ => vec![expr],
    }
}

/// The comparison that holds with its operands exchanged.
pub fn mirrored(op: Comparison) -> Comparison {
    match op {
        Comparison::Lt => Comparison::Gt,
        Comparison::LtEq => Comparison::GtEq,
        Comparison::Gt => Comparison::Lt,
        Comparison::GtEq => Comparison::LtEq,
        symmetric => symmetric,
    }
}

/// A comparison between an expression over some columns and one that reads none of them.
#[derive(Clone, Copy)]
pub struct Split<'a> {
    pub own: &'a Expr,
    pub op: Comparison,
    pub other: &'a Expr,
}

impl<'a> Split<'a> {
    pub fn of(predicate: &'a Expr, columns: &ColumnSet) -> Option<Self> {
        let ExprKind::Compare { op, left, right } = &predicate.kind else { return None };
        let splits = |split: &Self| {
            reads_any(split.own, columns) && reads_only(split.own, columns) && !reads_any(split.other, columns)
        };
        [Self { own: left, op: *op, other: right }, Self { own: right, op: mirrored(*op), other: left }]
            .into_iter()
            .find(splits)
            .filter(|_| !is_volatile(predicate))
    }

    /// As [`Self::of`], for `=` and `IS NOT DISTINCT FROM` alone.
    pub fn equality(predicate: &'a Expr, columns: &ColumnSet) -> Option<Self> {
        Self::of(predicate, columns).filter(|split| matches!(split.op, Comparison::Eq | Comparison::NotDistinct))
    }
}

/// The columns in which a NULL keeps `predicate` from being true.
pub fn rejects_null_in(predicate: &Expr) -> ColumnSet {
    match &predicate.kind {
        ExprKind::And(operands) => operands.iter().flat_map(rejects_null_in).collect(),
        ExprKind::Or(operands) => operands.iter().map(rejects_null_in).reduce(|a, b| &a & &b).unwrap_or_default(),
        ExprKind::Not(negated) => match &negated.kind {
            ExprKind::IsNull(value) => passes_null_from(value),
            _ => passes_null_from(negated),
        },
        _ => passes_null_from(predicate),
    }
}

/// The columns in which a NULL makes `expr` NULL.
fn passes_null_from(expr: &Expr) -> ColumnSet {
    match &expr.kind {
        ExprKind::Column(column) => ColumnSet::from([*column]),
        ExprKind::InList { value, list } if !list.is_empty() => passes_null_from(value),
        _ if expr.is_strict() => expr.children().into_iter().flat_map(passes_null_from).collect(),
        _ => ColumnSet::new(),
    }
}

pub fn is_never_null(expr: &Expr, not_null: &ColumnSet) -> bool {
    let never = |expr| is_never_null(expr, not_null);
    match &expr.kind {
        ExprKind::Column(column) => not_null.contains(column),
        ExprKind::Literal(value) => !value.is_null(),
        ExprKind::IsNull(_) | ExprKind::Compare { op: Comparison::Distinct | Comparison::NotDistinct, .. } => true,
        ExprKind::Coalesce(operands) => operands.iter().any(never),
        // A JSON null can be cast to SQL's.
        ExprKind::Cast { value, .. } => !matches!(value.ty, SqlType::Json | SqlType::Jsonb) && never(value),
        ExprKind::Compare { .. } | ExprKind::And(_) | ExprKind::Or(_) | ExprKind::Not(_) => {
            expr.children().into_iter().all(never)
        }
        _ => false,
    }
}
