//! Gives expressions their types by PostgreSQL's rules, and makes every conversion a cast.

mod coerce;
mod comparison;
mod literal;
mod overload;

pub use coerce::{can_cast, cast, common_type, unify};
pub use comparison::{compare, in_list, sortable};
pub use literal::number_literal;
pub(crate) use overload::{no_match, overload_of};

use crate::registry::overloads;
use crate::system::ObjectKind;
use crate::{CastContext, Comparison, Datum, Env, Expr, ExprKind, SqlResult, SqlType};

/// Calls a function. A type's name also works as one, as in `date(ts)`.
pub fn call(name: &str, mut args: Vec<Expr>, env: &Env) -> SqlResult<Expr> {
    match (name, args.as_slice()) {
        ("pg_typeof", [value]) => Ok(Expr::literal(Datum::Int(value.ty.oid().into()), ObjectKind::Type.alias())),
        ("array_lower" | "array_upper", [vector, _]) if vector.ty.vector_element().is_some() => {
            operator("-", vec![overload::resolve(name, args, env)?, int4(1)], env)
        }
        ("array_subscript" | "array_slice", [vector, ..]) if vector.ty.vector_element().is_some() => {
            let indexes = args.split_off(1).into_iter().map(|index| match index == int4(i32::MAX) {
                true => Ok(index),
                false => operator("+", vec![index, int4(1)], env),
            });
            args.extend(indexes.collect::<SqlResult<Vec<_>>>()?);
            overload::resolve(name, args, env)
        }
        ("greatest" | "least", [_, ..]) => {
            let (args, ty) = unify(args, &name.to_uppercase(), env)?;
            comparison::check_ordered(&ty)?;
            Ok(Expr { kind: ExprKind::Call { name: name.to_owned(), args }, ty })
        }
        ("nullif", [_, _]) => comparison::null_if(args.remove(0), args.remove(0), env),
        (_, [value]) => match SqlType::from_catalog_name(name) {
            Some(ty) if can_cast(&value.ty, &ty, CastContext::Explicit) => {
                cast(args.remove(0), &ty, CastContext::Explicit, env)
            }
            _ => overload::resolve(name, args, env),
        },
        _ => overload::resolve(name, args, env),
    }
}

fn int4(value: i32) -> Expr {
    Expr::literal(Datum::Int(value.into()), SqlType::Int4)
}

/// Applies an operator, comparisons included. A prefix operator has one argument.
pub fn operator(symbol: &str, mut args: Vec<Expr>, env: &Env) -> SqlResult<Expr> {
    let op = match (symbol, args.len()) {
        ("=", 2) => Comparison::Eq,
        ("<>" | "!=", 2) => Comparison::NotEq,
        ("<", 2) => Comparison::Lt,
        ("<=", 2) => Comparison::LtEq,
        (">", 2) => Comparison::Gt,
        (">=", 2) => Comparison::GtEq,
        ("-", 1) if let Some(negated) = literal::negated(&args[0]) => return Ok(negated),
        _ => return overload::resolve(symbol, args, env),
    };
    compare(op, args.remove(0), args.remove(0), env)
}

pub fn is_function(name: &str) -> bool {
    name == "pg_typeof" || !overloads(name).is_empty() || SqlType::from_catalog_name(name).is_some()
}

pub(crate) fn is_operator(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|character| "+-*/<>=~!@#%^&|`?".contains(character))
}
