//! Brings the sides of a comparison to one Arrow type.
//!
//! A literal moves to the other side's type where that loses nothing, so a column stays bare for indexes.

use super::coerce::{Category, make_room, merge, merge_types};
use super::literal::exactly;
use super::overload::no_match;
use super::{can_cast, cast};
use crate::CastContext::{Assignment, Implicit};
use crate::library::json::JSONB_SORT_KEY;
use crate::{Comparison, Datum, Env, Expr, ExprKind, Number, SqlError, SqlResult, SqlState, SqlType};

pub fn compare(op: Comparison, left: Expr, right: Expr, env: &Env) -> SqlResult<Expr> {
    let symbol = if matches!(op, Comparison::Distinct | Comparison::NotDistinct) { "=" } else { op.symbol() };
    let (left, right) = align(symbol, left, right, env)?;
    Ok(Expr::compare(op, sortable(left), sortable(right)))
}

/// What stands for a value when it is compared or sorted.
pub fn sortable(value: Expr) -> Expr {
    match value.ty {
        SqlType::Jsonb => {
            Expr { kind: ExprKind::Call { name: JSONB_SORT_KEY.into(), args: vec![value] }, ty: SqlType::Bytea }
        }
        _ => value,
    }
}

pub fn in_list(value: Expr, list: Vec<Expr>, env: &Env) -> SqlResult<Expr> {
    let all = || std::iter::once(&value).chain(&list);
    let common = merge_types(all().map(|expr| &expr.ty)).ok().filter(is_comparable);
    let Some(common) = common.filter(|ty| list.len() > 1 && *ty != SqlType::Jsonb) else {
        let tests = list.into_iter().map(|member| compare(Comparison::Eq, value.clone(), member, env));
        return Ok(Expr::or(tests.collect::<SqlResult<_>>()?));
    };
    let ty = make_room(for_comparison(common), all());
    let list = list.into_iter().map(|member| hold_as(member, &ty, env)).collect::<SqlResult<Vec<_>>>()?;
    let (value, list) = match list.iter().map(|member| narrowed(member, &value.ty)).collect() {
        Some(list) => (value, list),
        None => (hold_as(value, &ty, env)?, list),
    };
    Ok(Expr { kind: ExprKind::InList { value: Box::new(value), list }, ty: SqlType::Bool })
}

/// The result has the type of `value`, unless PostgreSQL must convert that to compare it.
pub(super) fn null_if(value: Expr, other: Expr, env: &Env) -> SqlResult<Expr> {
    use SqlType::{Date, Float4, Float8, Int2, Int4, Int8, Numeric, Timestamp};
    let (value_type, other_type) = (value.ty.clone(), other.ty.clone());
    let (value, other) = align("=", value, other, env)?;
    let ty = match (&value_type, &other_type) {
        (Int2 | Int4 | Int8, Int2 | Int4 | Int8) | (Float4 | Date | Timestamp(_), _) => value_type,
        // The comparison may have narrowed a literal instead.
        (Int2 | Int4 | Int8, Numeric(_)) if !matches!(value.ty, Numeric(_)) => Numeric(None),
        (Int2 | Int4 | Int8 | Numeric(_), Float4 | Float8) => Float8,
        (Numeric(_), _) => value_type,
        _ => value.ty.clone(),
    };
    let call = Expr { ty: value.ty.clone(), kind: ExprKind::Call { name: "nullif".into(), args: vec![value, other] } };
    cast(call, &ty, Assignment, env)
}

pub(super) fn check_ordered(ty: &SqlType) -> SqlResult<()> {
    if is_comparable(ty) {
        return Ok(());
    }
    Err(SqlError::new(SqlState::UndefinedFunction, format!("could not identify a comparison function for type {ty}")))
}

fn align(symbol: &str, left: Expr, right: Expr, env: &Env) -> SqlResult<(Expr, Expr)> {
    let common = match (&left.ty, &right.ty) {
        (SqlType::Unknown, SqlType::Unknown) => Some(SqlType::Text),
        (SqlType::Unknown, known) | (known, SqlType::Unknown) => Some(known.clone()),
        (SqlType::Float4, other) | (other, SqlType::Float4) if *other != SqlType::Float4 => {
            merge(other, &SqlType::Float8)
        }
        (SqlType::Interval, other) | (other, SqlType::Interval) => {
            can_cast(other, &SqlType::Interval, Implicit).then_some(SqlType::Interval)
        }
        (left, right) => merge(left, right),
    };
    let common = common.filter(is_comparable).ok_or_else(|| no_match(symbol, &[&left.ty, &right.ty]))?;
    let ty = make_room(for_comparison(common), [&left, &right]);
    let typed = |side: Expr| if side.ty == SqlType::Unknown { cast(side, &ty, Implicit, env) } else { Ok(side) };
    let (left, right) = (typed(left)?, typed(right)?);
    if let Some(right) = narrowed(&right, &left.ty) {
        return Ok((left, right));
    }
    if let Some(left) = narrowed(&left, &right.ty) {
        return Ok((left, right));
    }
    Ok((hold_as(left, &ty, env)?, hold_as(right, &ty, env)?))
}

fn is_comparable(ty: &SqlType) -> bool {
    *ty.element_or_self() != SqlType::Json
}

/// The type whose operators compare values of `ty`.
fn for_comparison(ty: SqlType) -> SqlType {
    match ty.category() {
        Category::String => SqlType::Text,
        Category::Network => SqlType::Inet,
        _ => ty,
    }
}

/// A literal number in another exact type that holds it.
fn narrowed(value: &Expr, ty: &SqlType) -> Option<Expr> {
    match value.as_literal()? {
        Datum::Null => (value.ty.category() == Category::Number).then(|| Expr::null(ty.clone())),
        literal => exactly(Number::from_datum(literal, &value.ty)?, ty),
    }
    .filter(|_| *ty != SqlType::Unknown)
}

fn hold_as(value: Expr, ty: &SqlType, env: &Env) -> SqlResult<Expr> {
    if value.ty != SqlType::Unknown && crate::cast::is_identity(&value.ty, ty) {
        return Ok(value);
    }
    cast(value, ty, Implicit, env)
}
