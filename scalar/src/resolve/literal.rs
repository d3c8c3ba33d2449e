//! The types of numbers written in a statement.

use crate::number::text::{Written, parse_float, parse_wide_integer};
use crate::text::invalid_syntax;
use crate::{Datum, Decimal, Expr, ExprKind, Number, SqlType};

/// The first of `integer`, `bigint`, `numeric` and `double precision` that holds the number, which may
/// have a sign. If none does, the expression raises that error.
pub fn number_literal(text: &str) -> Expr {
    let integer = text.parse().ok().or_else(|| parse_wide_integer(text));
    if let Some(value) = integer.and_then(|value| i64::try_from(value).ok()) {
        return Expr::literal(
            Datum::Int(value),
            if i32::try_from(value).is_ok() { SqlType::Int4 } else { SqlType::Int8 },
        );
    }
    let in_decimal = || integer.filter(|value| value.unsigned_abs() < i128::MAX as u128).map(|value| value.to_string());
    if let Some(number) = exact_numeric(text).or_else(|| exact_numeric(&in_decimal()?)) {
        return number;
    }
    let ty = SqlType::Float8;
    let kind = match Written::parse(text).map(|_| parse_float(&text.replace('_', ""), &ty)) {
        Some(Ok(value)) => ExprKind::Literal(Datum::float(value)),
        Some(Err(error)) => ExprKind::Raise(error),
        None => ExprKind::Raise(invalid_syntax(text, &SqlType::Numeric(None))),
    };
    Expr { kind, ty }
}

/// A `numeric` with just the digits that are written, if one can have them.
pub(super) fn exact_numeric(text: &str) -> Option<Expr> {
    let written = Written::parse(text)?;
    let (scale, most) = (written.fraction_digits(), i64::from(Decimal::MAX_PRECISION));
    let precision = (written.whole_digits() + scale).max(1);
    let decimal = (precision <= most).then_some(Decimal { precision: precision as u8, scale: scale as u8 });
    let digits = written.fit(decimal).ok().filter(|_| scale <= most)?;
    Some(Expr::literal(Datum::Decimal(digits), SqlType::Numeric(decimal)))
}

/// The negative of a literal number, so that `round(x, -2)` has a literal argument.
pub(super) fn negated(value: &Expr) -> Option<Expr> {
    let negative = Number::from_datum(value.as_literal()?, &value.ty)?.negated();
    exactly(negative, &value.ty)
}

/// The number as a literal of an integer type or `numeric`, if that holds it without rounding.
pub(super) fn exactly(number: Number, ty: &SqlType) -> Option<Expr> {
    let bits = match ty {
        SqlType::Int2 => i16::BITS,
        SqlType::Int4 => i32::BITS,
        SqlType::Int8 => i64::BITS,
        SqlType::Numeric(decimal) => {
            let digits = Datum::Decimal(number.fit(*decimal).ok()?);
            return (Number::from_datum(&digits, ty)? == number).then(|| Expr::literal(digits, ty.clone()));
        }
        _ => return None,
    };
    let Number { digits, scale: 0 } = number.trimmed() else { return None };
    matches!(digits.as_i128() >> (bits - 1), -1 | 0)
        .then(|| Expr::literal(Datum::Int(digits.as_i128() as i64), ty.clone()))
}
