//! Evaluates what is the same on every row, and puts predicates in the form that other rewrites look for.
//!
//! A constant that fails becomes a `Raise`, so the error is left to the rows that reach it.

use std::mem::take;

use millrace_scalar::{Comparison, Datum, Env, Expr, ExprKind, IN_TIME_ZONE, SqlType, Volatility, evaluate_constant};

use super::Purpose;
use crate::logical::predicates::{conjuncts, is_bool, is_harmless};
use crate::logical::{Dependence, Rel};

pub(super) fn fold_constants(root: &mut Rel, purpose: Purpose, env: &Env) {
    let constant = if purpose == Purpose::OneOff { Volatility::Stable } else { Volatility::Immutable };
    root.visit_mut(&mut |rel| {
        for expr in rel.expressions_mut() {
            fold(expr, constant, env);
        }
        if let Rel::Filter { predicates, .. }
        | Rel::Join { on: predicates, .. }
        | Rel::Lookup { on: predicates, .. }
        | Rel::Dependent { kind: Dependence::Lateral { on: predicates, .. }, .. } = rel
        {
            *predicates = take(predicates).into_iter().flat_map(conjuncts).filter(|p| !is_bool(p, true)).collect();
        }
    });
}

/// Folds what stays the same throughout one run of a statement.
pub(super) fn fold_for_run(expr: &mut Expr, env: &Env) {
    fold(expr, Volatility::Stable, env);
}

fn fold(expr: &mut Expr, constant: Volatility, env: &Env) {
    // Its operand is evaluated in another time zone than that of `env`.
    if matches!(&expr.kind, ExprKind::Call { name, .. } if name == IN_TIME_ZONE) {
        return;
    }
    expr.children_mut().into_iter().for_each(|child| fold(child, constant, env));
    // As in PostgreSQL, a NULL operand spares the others from being computed, unless they are constant too.
    let raises = |child: &Expr| matches!(child.kind, ExprKind::Raise(_));
    if expr.children().into_iter().any(is_null) && !expr.children().into_iter().any(raises) && expr.is_strict() {
        expr.kind = ExprKind::Literal(Datum::Null);
    }
    match &mut expr.kind {
        ExprKind::Column(_) | ExprKind::Literal(_) | ExprKind::Parameter(_) | ExprKind::Raise(_) => {}
        ExprKind::And(operands) => *expr = conjunction(take(operands)),
        ExprKind::Or(operands) => *expr = disjunction(take(operands)),
        ExprKind::Not(operand) => *expr = negation(take_expr(operand)),
        ExprKind::Case { branches, otherwise } => {
            branches.retain(|(condition, _)| condition.as_literal().is_none() || is_bool(condition, true));
            if let Some(taken) = branches.iter().position(|(condition, _)| is_bool(condition, true)) {
                **otherwise = branches.remove(taken).1;
                branches.truncate(taken);
            }
            if branches.is_empty() {
                expr.kind = take_expr(otherwise).kind;
            }
        }
        ExprKind::Compare { op, left, right }
            if !matches!(op, Comparison::Distinct | Comparison::NotDistinct) && (is_null(left) || is_null(right)) =>
        {
            *expr = Expr::null(SqlType::Bool);
        }
        _ => {
            if expr.children().iter().all(|child| child.as_literal().is_some()) && expr.volatility() <= constant {
                expr.kind = evaluate_constant(expr, env).map_or_else(ExprKind::Raise, ExprKind::Literal);
            }
        }
    }
}

fn take_expr(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::bool(false))
}

fn is_null(expr: &Expr) -> bool {
    expr.as_literal().is_some_and(|value| value.is_null())
}

fn conjunction(operands: Vec<Expr>) -> Expr {
    let operands: Vec<Expr> = operands.into_iter().flat_map(conjuncts).filter(|p| !is_bool(p, true)).collect();
    if operands.iter().any(|operand| is_bool(operand, false)) { Expr::bool(false) } else { Expr::and(operands) }
}

/// Takes out what all alternatives require, since that may be a join's key.
fn disjunction(operands: Vec<Expr>) -> Expr {
    let flat = operands.into_iter().flat_map(|operand| match operand.kind {
        ExprKind::Or(nested) => nested,
        _ => vec![operand],
    });
    let operands: Vec<Expr> = flat.filter(|operand| !is_bool(operand, false)).collect();
    if operands.iter().any(|operand| is_bool(operand, true)) {
        return Expr::bool(true);
    }
    if operands.len() < 2 {
        return Expr::or(operands);
    }
    let alternatives: Vec<Vec<Expr>> = operands.into_iter().map(conjuncts).collect();
    let is_common = |part: &&Expr| alternatives[1..].iter().all(|other| other.contains(part)) && is_harmless(part);
    let mut common: Vec<Expr> = alternatives[0].iter().filter(is_common).cloned().collect();
    let rest = |parts: Vec<Expr>| Expr::and(parts.into_iter().filter(|part| !common.contains(part)).collect());
    let rest: Vec<Expr> = alternatives.into_iter().map(rest).collect();
    if !rest.iter().any(|alternative| is_bool(alternative, true)) {
        common.push(Expr::or(rest));
    }
    Expr::and(common)
}

fn negation(operand: Expr) -> Expr {
    match operand.kind {
        ExprKind::Literal(_) if is_null(&operand) => operand,
        ExprKind::Literal(_) => Expr::bool(is_bool(&operand, false)),
        ExprKind::Not(inner) => *inner,
        ExprKind::And(operands) => disjunction(operands.into_iter().map(negation).collect()),
        ExprKind::Or(operands) => conjunction(operands.into_iter().map(negation).collect()),
        ExprKind::Compare { op, left, right } => Expr::compare(opposite(op), *left, *right),
        _ => operand.negated(),
    }
}

fn opposite(op: Comparison) -> Comparison {
    match op {
        Comparison::Eq => Comparison::NotEq,
        Comparison::NotEq => Comparison::Eq,
        Comparison::Lt => Comparison::GtEq,
        Comparison::LtEq => Comparison::Gt,
        Comparison::Gt => Comparison::LtEq,
        Comparison::GtEq => Comparison::Lt,
        Comparison::Distinct => Comparison::NotDistinct,
        Comparison::NotDistinct => Comparison::Distinct,
    }
}
