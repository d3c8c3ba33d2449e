//! The commonest operations on single values. Each gives `None` where the general kernel must decide.

use std::cmp::Ordering;

use arrow::datatypes::i256;
use millrace_scalar::{Datum, Decimal, Expr, ExprKind, Interval, SqlType};

const MICROS_PER_DAY: i64 = 86_400_000_000;
/// Some 3,000 years either side of 1970, within which a timestamp is finite and valid.
const ORDINARY_MICROS: u64 = 100_000_000_000_000_000;

/// Takes the operands, which are not NULL. A lone one is given twice.
pub(super) type Shortcut = Box<dyn Fn(&Datum, &Datum) -> Option<Datum>>;

/// SQL's order of two values of one type, with NULL last.
#[inline]
pub(super) fn compare(left: &Datum, right: &Datum) -> Ordering {
    match (left, right) {
        (Datum::Int(left), Datum::Int(right)) => left.cmp(right),
        (Datum::Float(left), Datum::Float(right)) => {
            let (left, right) = (left.get(), right.get());
            left.partial_cmp(&right).unwrap_or_else(|| left.is_nan().cmp(&right.is_nan()))
        }
        (Datum::Decimal(left), Datum::Decimal(right)) => left.cmp(right),
        (Datum::Text(left), Datum::Text(right)) => left.cmp(right),
        (Datum::Bytes(left), Datum::Bytes(right)) => left.cmp(right),
        (Datum::Bool(left), Datum::Bool(right)) => left.cmp(right),
        (Datum::Interval(left), Datum::Interval(right)) => left.span().cmp(&right.span()),
        (Datum::Array(left), Datum::Array(right)) => {
            let first = left.iter().zip(right).map(|(left, right)| compare(left, right)).find(|order| order.is_ne());
            first.unwrap_or_else(|| left.len().cmp(&right.len()))
        }
        _ => left.is_null().cmp(&right.is_null()),
    }
}

/// Adds two values of type `ty`. `None` is an overflow.
pub(super) fn sum(left: &Datum, right: &Datum, ty: &SqlType) -> Option<Datum> {
    match (left, right) {
        (Datum::Int(left), Datum::Int(right)) => integer(left.checked_add(*right)?, ty),
        (Datum::Decimal(left), Datum::Decimal(right)) => decimal(left.checked_add(*right)?, digit_limit(ty)?),
        (Datum::Float(left), Datum::Float(right)) => {
            let (left, right) = (left.get(), right.get());
            let sum = if *ty == SqlType::Float4 { f64::from(left as f32 + right as f32) } else { left + right };
            (sum.is_finite() || !left.is_finite() || !right.is_finite()).then(|| Datum::float(sum))
        }
        (Datum::Interval(left), Datum::Interval(right)) => Some(Datum::Interval(Interval {
            months: left.months.checked_add(right.months)?,
            days: left.days.checked_add(right.days)?,
            micros: left.micros.checked_add(right.micros)?,
        })),
        _ => None,
    }
}

fn integer(value: i64, ty: &SqlType) -> Option<Datum> {
    let fits = match ty {
        SqlType::Int2 => i16::try_from(value).is_ok(),
        SqlType::Int4 => i32::try_from(value).is_ok(),
        _ => true,
    };
    fits.then_some(Datum::Int(value))
}

fn decimal(digits: i256, limit: i256) -> Option<Datum> {
    (digits.checked_abs()? < limit).then_some(Datum::Decimal(digits))
}

fn power_of_ten(exponent: u8) -> Option<i256> {
    i256::from_i128(10).checked_pow(exponent.into())
}

/// Above the digits of every value of a `numeric` type.
fn digit_limit(ty: &SqlType) -> Option<i256> {
    match ty {
        SqlType::Numeric(Some(decimal)) => Some(i256::from_i128(10_i128.pow(decimal.precision.into()))),
        _ => power_of_ten(Decimal::MAX_PRECISION + Decimal::OPEN_SCALE),
    }
}

/// That of an exact number.
fn scale(ty: &SqlType) -> Option<u8> {
    match ty {
        SqlType::Int2 | SqlType::Int4 | SqlType::Int8 => Some(0),
        SqlType::Numeric(decimal) => Some(decimal.map_or(Decimal::OPEN_SCALE, |decimal| decimal.scale)),
        _ => None,
    }
}

fn digits(value: &Datum) -> Option<i256> {
    match value {
        Datum::Int(value) => Some(i256::from_i128((*value).into())),
        Datum::Decimal(digits) => Some(*digits),
        _ => None,
    }
}

/// For the top node of `expr`, which is NULL if an operand is.
pub(super) fn shortcut(expr: &Expr) -> Option<Shortcut> {
    use SqlType::{Float8, Int2, Int4, Int8, Numeric, Timestamp, TimestampTz};
    let (name, left, right) = match &expr.kind {
        ExprKind::Cast { value, .. } => ("cast", &value.ty, &value.ty),
        ExprKind::Call { name, args } => match (name.as_str(), &args[..]) {
            (name @ ("+" | "-" | "*" | "/"), [left, right]) => (name, &left.ty, &right.ty),
            ("abs", [value]) => ("abs", &value.ty, &value.ty),
            _ => return None,
        },
        _ => return None,
    };
    match (name, left, right, &expr.ty) {
        (_, Int2 | Int4 | Int8, Int2 | Int4 | Int8, Int2 | Int4 | Int8) => Some(on_integers(name, expr.ty.clone())),
        ("cast", Int2 | Int4 | Int8, _, Float8) => Some(Box::new(|value, _| match value {
            Datum::Int(value) => Some(Datum::float(*value as f64)),
            _ => None,
        })),
        (_, Float8, Float8, Float8) => Some(on_floats(name)),
        // A result of open scale may be rounded to its significant digits, unless it is only a cast.
        ("cast", .., Numeric(_)) | (.., Numeric(Some(_))) => on_decimals(name, scale(left)?, scale(right)?, &expr.ty),
        ("-", Timestamp(_) | TimestampTz(_), Timestamp(_) | TimestampTz(_), _) => Some(Box::new(|left, right| {
            let (Datum::Int(left), Datum::Int(right)) = (left, right) else { return None };
            let span = (left.unsigned_abs().max(right.unsigned_abs()) < ORDINARY_MICROS).then(|| left - right)?;
            let (days, micros) = ((span / MICROS_PER_DAY) as i32, span % MICROS_PER_DAY);
            Some(Datum::Interval(Interval { months: 0, days, micros }))
        })),
        _ => None,
    }
}

fn on_integers(name: &str, ty: SqlType) -> Shortcut {
    let operation: fn(i64, i64) -> Option<i64> = match name {
        "+" => i64::checked_add,
        "-" => i64::checked_sub,
        "*" => i64::checked_mul,
        "/" => i64::checked_div,
        "abs" => |value, _| value.checked_abs(),
        _ => |value, _| Some(value),
    };
    Box::new(move |left, right| match (left, right) {
        (Datum::Int(left), Datum::Int(right)) => integer(operation(*left, *right)?, &ty),
        _ => None,
    })
}

fn on_floats(name: &str) -> Shortcut {
    let operation: fn(f64, f64) -> f64 = match name {
        "+" => |left, right| left + right,
        "-" => |left, right| left - right,
        "*" => |left, right| left * right,
        "/" => |left, right| left / right,
        "abs" => |value, _| value.abs(),
        _ => |value, _| value,
    };
    let may_underflow = matches!(name, "*" | "/");
    Box::new(move |left, right| {
        let (Datum::Float(left), Datum::Float(right)) = (left, right) else { return None };
        let result = operation(left.get(), right.get());
        (result.is_finite() && !(may_underflow && result == 0.0)).then(|| Datum::float(result))
    })
}

fn on_decimals(name: &str, left_scale: u8, right_scale: u8, ty: &SqlType) -> Option<Shortcut> {
    let (result_scale, limit) = (scale(ty)?, digit_limit(ty)?);
    let factor = |scale: u8| power_of_ten(result_scale.checked_sub(scale)?);
    let (operation, factors): (fn(i256, i256) -> Option<i256>, _) = match name {
        "+" => (i256::checked_add, [factor(left_scale)?, factor(right_scale)?]),
        "-" => (i256::checked_sub, [factor(left_scale)?, factor(right_scale)?]),
        "*" => (i256::checked_mul, [factor(left_scale + right_scale)?, i256::ONE]),
        "abs" => (|value, _| value.checked_abs(), [factor(left_scale)?, i256::ONE]),
        "cast" => (|value, _| Some(value), [factor(left_scale)?, i256::ONE]),
        _ => return None,
    };
    Some(Box::new(move |left, right| {
        decimal(operation(digits(left)?.checked_mul(factors[0])?, digits(right)?.checked_mul(factors[1])?)?, limit)
    }))
}
