//! Casts, and the one type that several values are converted to.

use super::literal::exact_numeric;
use crate::cast::{cannot_cast, exact_digits, required_context};
use crate::system::{OID, SystemType};
use crate::{CastContext, Datum, Decimal, Env, Expr, ExprKind, SqlError, SqlResult, SqlState, SqlType, text};

pub fn can_cast(from: &SqlType, to: &SqlType, context: CastContext) -> bool {
    required_context(from, to).is_some_and(|required| required <= context)
}

/// Converts to exactly the type `to`, except that an explicit cast to a bare `numeric` keeps a known scale.
///
/// A quoted literal is read at once, and a parameter without a type takes this one.
pub fn cast(value: Expr, to: &SqlType, context: CastContext, env: &Env) -> SqlResult<Expr> {
    if context == CastContext::Explicit && *to == SqlType::Numeric(None) {
        return to_numeric(value, context, env);
    }
    convert(value, to, context, env)
}

/// Converts to a `numeric` of the scale that the value has, if that is known.
pub(super) fn to_numeric(value: Expr, context: CastContext, env: &Env) -> SqlResult<Expr> {
    if let Some(number) = quoted_text(&value).and_then(exact_numeric) {
        return Ok(number);
    }
    let to = SqlType::Numeric(exact_digits(&value.ty));
    convert(value, &to, context, env)
}

fn convert(mut value: Expr, to: &SqlType, context: CastContext, env: &Env) -> SqlResult<Expr> {
    if value.ty == *to {
        return Ok(value);
    }
    if !can_cast(&value.ty, to, context) {
        return Err(cannot_cast(&value.ty, to));
    }
    if let Some(quoted) = quoted_text(&value) {
        let truncates = context == CastContext::Explicit && matches!(to.element_or_self(), SqlType::Varchar(_));
        let ty = if truncates { to.unconstrained() } else { to.clone() };
        return convert(Expr::literal(text::parse(quoted, &ty, env)?, ty), to, context, env);
    }
    match value.kind {
        ExprKind::Literal(Datum::Null) | ExprKind::Raise(_) => return Ok(Expr { ty: to.clone(), ..value }),
        ExprKind::Parameter(_) if value.ty == SqlType::Unknown => {
            value.ty = to.unconstrained();
            return convert(value, to, context, env);
        }
        _ => {}
    }
    // A literal that does not convert fails only if it is reached. Text may say 'now', so it waits too.
    let foldable = value.as_literal().is_some() && !(value.ty.is_text() && to.category() == Category::DateTime);
    let cast = Expr { kind: ExprKind::Cast { value: Box::new(value), context }, ty: to.clone() };
    let folded = foldable.then(|| crate::evaluate_constant(&cast, env).ok()).flatten();
    Ok(folded.map_or(cast, |value| Expr::literal(value, to.clone())))
}

fn quoted_text(value: &Expr) -> Option<&str> {
    match (&value.kind, &value.ty) {
        (ExprKind::Literal(Datum::Text(text)), SqlType::Unknown) => Some(text),
        _ => None,
    }
}

/// The type of a `CASE`, a `UNION` or a like `construct`. Among exact numbers, it holds every value.
pub fn common_type(types: &[SqlType], construct: &str) -> SqlResult<SqlType> {
    merge_types(types).map_err(|Mismatch(left, right)| {
        if left.category() == right.category() {
            SqlError::new(SqlState::CannotCoerce, format!("{construct} could not convert type {right} to {left}"))
        } else {
            SqlError::new(SqlState::DatatypeMismatch, format!("{construct} types {left} and {right} cannot be matched"))
        }
    })
}

/// Converts all the values to their common type, which it also returns.
pub fn unify(values: Vec<Expr>, construct: &str, env: &Env) -> SqlResult<(Vec<Expr>, SqlType)> {
    let types: Vec<_> = values.iter().map(|value| value.ty.clone()).collect();
    let ty = make_room(common_type(&types, construct)?, &values);
    let values = values.into_iter().map(|value| convert(value, &ty, CastContext::Implicit, env));
    Ok((values.collect::<SqlResult<_>>()?, ty))
}

/// Widens a type until it holds those of the values that have no type yet, without rounding them.
pub(super) fn make_room<'a>(ty: SqlType, values: impl IntoIterator<Item = &'a Expr>) -> SqlType {
    let untyped = |value: &&Expr| value.ty == SqlType::Unknown && value.as_literal() != Some(&Datum::Null);
    values.into_iter().filter(untyped).fold(ty, |ty, value| {
        let number = quoted_text(value).filter(|_| matches!(ty, SqlType::Numeric(_))).and_then(exact_numeric);
        number.and_then(|number| merge(&ty, &number.ty)).unwrap_or_else(|| ty.unconstrained())
    })
}

pub(super) struct Mismatch(SqlType, SqlType);

/// Text, if no type is known.
pub(super) fn merge_types<'a>(types: impl IntoIterator<Item = &'a SqlType>) -> Result<SqlType, Mismatch> {
    let (mut common, mut untyped) = (None::<SqlType>, false);
    for ty in types {
        common = match common {
            _ if *ty == SqlType::Unknown => {
                untyped = true;
                continue;
            }
            None => Some(ty.clone()),
            Some(common) => Some(merge(&common, ty).ok_or_else(|| Mismatch(common, ty.clone()))?),
        };
    }
    Ok(match common {
        // What has no type is usually NULL, which is no reason to give up a scale.
        Some(ty) if untyped && !matches!(ty, SqlType::Numeric(_)) => ty.unconstrained(),
        common => common.unwrap_or(SqlType::Text),
    })
}

pub(super) fn merge(left: &SqlType, right: &SqlType) -> Option<SqlType> {
    let wider = match (left, right) {
        _ if left == right => return Some(left.clone()),
        (SqlType::Array(left), SqlType::Array(right)) => return merge(left, right).map(SqlType::array_of),
        _ if left.category() != right.category() => return None,
        (SqlType::System(SystemType::Alias(_)), SqlType::System(SystemType::Alias(_))) => return Some(OID),
        _ if can_cast(right, left, CastContext::Implicit) => left,
        _ if can_cast(left, right, CastContext::Implicit) => right,
        _ => return None,
    };
    Some(match (wider, exact_digits(left), exact_digits(right)) {
        (SqlType::Numeric(_), Some(left), Some(right)) => {
            let scale = left.scale.max(right.scale);
            let precision = (left.precision - left.scale).max(right.precision - right.scale) + scale;
            SqlType::Numeric((precision <= Decimal::MAX_PRECISION).then_some(Decimal { precision, scale }))
        }
        _ => wider.unconstrained(),
    })
}

/// Implicit choices among types stay within one of these.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Category {
    Boolean,
    Number,
    String,
    DateTime,
    Timespan,
    Network,
    Array,
    Other,
}

impl SqlType {
    pub(super) fn category(&self) -> Category {
        match self {
            Self::Bool => Category::Boolean,
            Self::Int2 | Self::Int4 | Self::Int8 | Self::Float4 | Self::Float8 | Self::Numeric(_) => Category::Number,
            Self::Text | Self::Varchar(_) => Category::String,
            Self::Date | Self::Time | Self::Timestamp(_) | Self::TimestampTz(_) => Category::DateTime,
            Self::Interval => Category::Timespan,
            Self::Inet | Self::Cidr => Category::Network,
            Self::Array(_) => Category::Array,
            Self::System(SystemType::Name | SystemType::Char) => Category::String,
            Self::System(SystemType::Oid | SystemType::Alias(_)) => Category::Number,
            Self::System(SystemType::Int2Vector | SystemType::OidVector) => Category::Array,
            Self::System(SystemType::Record(_)) => Category::Other,
            Self::Bytea | Self::Uuid | Self::Json | Self::Jsonb | Self::Unknown => Category::Other,
        }
    }

    /// Whether it wins ties within its category.
    pub(super) fn is_preferred(&self) -> bool {
        matches!(self, Self::Bool | Self::Float8 | Self::Text | Self::TimestampTz(_) | Self::Interval | Self::Inet)
    }

    pub(super) fn is_text(&self) -> bool {
        self.category() == Category::String
    }

    pub(super) fn element_or_self(&self) -> &Self {
        if let Self::Array(element) = self { element } else { self }
    }
}
