//! Picks one of a function's or operator's overloads for the types of its arguments.

use super::coerce::{Category, make_room, merge_types, to_numeric};
use super::{can_cast, cast, is_operator};
use crate::CastContext::Implicit;
use crate::registry::{Overload, Param, overloads};
use crate::{Env, Expr, ExprKind, SqlError, SqlResult, SqlState, SqlType};

pub(super) fn resolve(name: &str, args: Vec<Expr>, env: &Env) -> SqlResult<Expr> {
    let types: Vec<_> = args.iter().map(|arg| &arg.ty).collect();
    let overload = choose(name, &types)?;
    let polymorphic = args.iter().enumerate().filter(|(index, _)| overload.param(*index).is_polymorphic());
    let element = element_type(overload, &types).expect("the overload was chosen because it matches");
    let element = make_room(element, polymorphic.map(|(_, arg)| arg));
    let instance = |param: Param| match param {
        Param::AnyArray => element.clone().array_of(),
        _ => param.concrete().unwrap_or_else(|| element.clone()),
    };
    let convert = |(index, arg): (usize, Expr)| match overload.param(index) {
        Param::Any if arg.ty == SqlType::Unknown => cast(arg, &SqlType::Text, Implicit, env),
        Param::Any => Ok(arg),
        Param::Numeric => to_numeric(arg, Implicit, env),
        Param::Timestamp | Param::TimestampTz if instance(overload.param(index)).same_kind(&arg.ty) => Ok(arg),
        param => cast(arg, &instance(param), Implicit, env),
    };
    let args = args.into_iter().enumerate().map(convert).collect::<SqlResult<Vec<_>>>()?;
    let ty = overload.derive_result.map_or_else(|| instance(overload.result), |derive| derive(&args));
    Ok(Expr { kind: ExprKind::Call { name: name.to_owned(), args }, ty })
}

/// The overload of a call whose arguments are converted already.
pub(crate) fn overload_of(name: &str, args: &[Expr]) -> SqlResult<&'static Overload> {
    let types: Vec<_> = args.iter().map(|arg| &arg.ty).collect();
    let overload = choose(name, &types)?;
    let converted = |(index, ty): (usize, &&SqlType)| {
        overload.param(index).concrete().is_none_or(|param| param.same_kind(ty) || crate::cast::is_identity(ty, &param))
    };
    if !types.iter().enumerate().all(converted) {
        return Err(SqlError::internal(format!("unconverted arguments in {}", signature(name, &types))));
    }
    Ok(overload)
}

/// Narrows the candidates by the steps of PostgreSQL's rules for type conversion, in their order.
fn choose(name: &str, types: &[&SqlType]) -> SqlResult<&'static Overload> {
    let arity = || overloads(name).iter().filter(|overload| overload.takes(types.len()));
    let assumed = match types {
        [SqlType::Unknown, known] | [known, SqlType::Unknown] if is_operator(name) => &[*known, *known],
        _ => types,
    };
    let is_exact = |param: &SqlType, ty: &SqlType| param.same_kind(ty);
    if let Some(exact) = arity().find(|overload| count(overload, assumed, is_exact) == types.len()) {
        return Ok(exact);
    }
    let mut candidates: Vec<_> = arity().filter(|overload| accepts(overload, types)).collect();
    if candidates.is_empty() {
        return Err(no_match(name, types));
    }
    keep_best(&mut candidates, |overload| count(overload, types, is_exact));
    keep_best(&mut candidates, |overload| {
        count(overload, types, |param, ty| {
            is_exact(param, ty) || (param.is_preferred() && param.category() == ty.category())
        })
    });
    if types.contains(&&SqlType::Unknown) {
        guess_unknowns(&mut candidates, types);
    }
    keep_best(&mut candidates, |overload| usize::from(!overload.variadic));
    match candidates[..] {
        [only] => Ok(only),
        _ => Err(ambiguous(name, types)),
    }
}

/// Favours text for a quoted literal, then a category that all candidates agree on, and last the
/// type that all the other arguments have.
fn guess_unknowns(candidates: &mut Vec<&Overload>, types: &[&SqlType]) {
    let category = |overload: &Overload, index| overload.param(index).concrete().map(|param| param.category());
    let preferred = |overload: &Overload, index| overload.param(index).concrete().is_some_and(|ty| ty.is_preferred());
    let guess = |index| {
        let mut categories = candidates.iter().map(|overload| category(overload, index));
        let first = category(candidates[0], index);
        let chosen = match categories.clone().find(|category| *category == Some(Category::String)) {
            Some(string) => string,
            None => categories.all(|category| category == first).then_some(first)?,
        };
        let any_preferred = candidates.iter().any(|other| category(other, index) == chosen && preferred(other, index));
        Some((index, chosen, any_preferred))
    };
    let unknown = (0..types.len()).filter(|index| *types[*index] == SqlType::Unknown);
    if let Some(guesses) = unknown.map(guess).collect::<Option<Vec<_>>>() {
        keep_best(candidates, |overload| {
            let fits = |&(index, chosen, any_preferred): &_| {
                category(overload, index) == chosen && preferred(overload, index) == any_preferred
            };
            usize::from(guesses.iter().all(fits))
        });
    }
    let mut known = types.iter().filter(|ty| ***ty != SqlType::Unknown);
    if let Some(first) = known.next().filter(|first| known.all(|ty| ty.same_kind(first))) {
        keep_best(candidates, |overload| usize::from(accepts(overload, &vec![*first; types.len()])));
    }
}

fn keep_best(candidates: &mut Vec<&Overload>, score: impl Fn(&Overload) -> usize) {
    let best = candidates.iter().map(|overload| score(overload)).max();
    candidates.retain(|overload| Some(score(overload)) == best);
}

/// How many arguments pass a test against the type of their parameter.
fn count(overload: &Overload, types: &[&SqlType], test: impl Fn(&SqlType, &SqlType) -> bool) -> usize {
    let passes =
        |(index, ty): &(usize, &&SqlType)| overload.param(*index).concrete().is_some_and(|param| test(&param, ty));
    types.iter().enumerate().filter(passes).count()
}

fn accepts(overload: &Overload, types: &[&SqlType]) -> bool {
    let converts = |(index, ty): (usize, &&SqlType)| {
        overload.param(index).concrete().is_none_or(|param| can_cast(ty, &param, Implicit))
    };
    types.iter().enumerate().all(converts) && element_type(overload, types).is_some()
}

/// The type that the polymorphic parameters stand for, if the arguments agree on one.
fn element_type(overload: &Overload, types: &[&SqlType]) -> Option<SqlType> {
    let mut elements = Vec::new();
    for (index, ty) in types.iter().enumerate().filter(|(_, ty)| ***ty != SqlType::Unknown) {
        match (overload.param(index), ty) {
            (Param::AnyArray, SqlType::Array(element)) => elements.push(&**element),
            (Param::AnyArray, _) => elements.push(ty.vector_element()?),
            (Param::AnyElement | Param::AnyNonArray, _) => elements.push(ty),
            _ => {}
        }
    }
    let element = merge_types(elements).ok()?;
    let is_scalar = |param: &Param| matches!(param, Param::AnyArray | Param::AnyNonArray);
    let nested = (matches!(element, SqlType::Array(_)) || element.is_composite())
        && overload.params.iter().chain([&overload.result]).any(is_scalar);
    (!nested).then_some(element)
}

fn signature(name: &str, types: &[&SqlType]) -> String {
    match types {
        [only] if is_operator(name) => format!("{name} {only}"),
        [left, right] if is_operator(name) => format!("{left} {name} {right}"),
        _ => format!("{name}({})", types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
    }
}

pub(crate) fn no_match(name: &str, types: &[&SqlType]) -> SqlError {
    let (kind, message) = match signature(name, types) {
        signature if is_operator(name) => ("operator", format!("operator does not exist: {signature}")),
        signature => ("function", format!("function {signature} does not exist")),
    };
    SqlError::new(SqlState::UndefinedFunction, message)
        .hint(format!("No {kind} matches the given name and argument types. {ADD_CASTS}"))
}

fn ambiguous(name: &str, types: &[&SqlType]) -> SqlError {
    let (kind, message) = match signature(name, types) {
        signature if is_operator(name) => ("operator", format!("operator is not unique: {signature}")),
        signature => ("function", format!("function {signature} is not unique")),
    };
    SqlError::new(SqlState::AmbiguousFunction, message)
        .hint(format!("Could not choose a best candidate {kind}. {ADD_CASTS}"))
}

const ADD_CASTS: &str = "You might need to add explicit type casts.";
