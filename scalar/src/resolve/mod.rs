//! Gives expressions their types by PostgreSQL's rules, and makes every conversion a cast.

mod coerce;
mod comparison;
mod literal;
mod overload;

pub use coerce::{can_cast, cast, common_type, unify};
pub use comparison::{compare, in_list, sortable};
pub use literal::number_literal;
pub(crate) use overload::overload_of;

use crate::registry::overloads;
use crate::{CastContext, Comparison, Datum, Env, Expr, ExprKind, SqlResult, SqlType};

/// Calls a function. A type's name also works as one, as in `date(ts)`.
pub fn call(name: &str, mut args: Vec<Expr>, env: &Env) -> SqlResult<Expr> {
    match (name, args.as_slice()) {
        ("pg_typeof", [value]) => Ok(Expr::literal(Datum::Text(value.ty.to_string()), SqlType::Text)),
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
