//! The operators and functions of `numeric`, and the scales of their results.

use arrow::array::ArrayRef;
use num_bigint::BigInt;
use num_traits::ToPrimitive;

use super::decimal::{overflow, power_of_ten};
use super::{Number, Rounding, Undefined, out_of_range, real};
use crate::registry::Param::{Int4, Int8, Numeric};
use crate::registry::{Args, Registry};
use crate::{Datum, Decimal, Expr, SqlError, SqlResult, SqlState, SqlType};

/// A result that might need more than 38 digits keeps a scale up to this, and fails in the rare case
/// that it does need them. With a greater scale it is held as one of open scale, which has more room.
const ROOMY_SCALE: u32 = 18;

pub(super) fn register(registry: &mut Registry) {
    const ONE: &[crate::registry::Param] = &[Numeric];
    const TWO: &[crate::registry::Param] = &[Numeric, Numeric];
    let own_type = |args: &[Expr]| args[0].ty.clone();

    registry.add("+", TWO, Numeric, |args| add(args, 1)).derive_result(sum_type);
    registry.add("-", TWO, Numeric, |args| add(args, -1)).derive_result(sum_type);
    registry.add("*", TWO, Numeric, multiply).derive_result(product_type);
    registry.add("/", TWO, Numeric, |args| binary(args, Number::divided_by));
    for name in ["%", "mod"] {
        registry.add(name, TWO, Numeric, |args| binary(args, Number::remainder)).derive_result(sum_type);
    }
    registry.add("div", TWO, Numeric, |args| binary(args, Number::whole_quotient)).derive_result(|_| whole_type());
    registry.add("gcd", TWO, Numeric, |args| binary(args, gcd)).derive_result(sum_type);
    registry.add("lcm", TWO, Numeric, |args| binary(args, lcm)).derive_result(|args| match sum_type(args) {
        SqlType::Numeric(Some(Decimal { scale, .. })) => type_with(u32::MAX, scale.into()),
        open => open,
    });
    registry.add("+", ONE, Numeric, |args| unary(args, Ok)).derive_result(own_type).infallible();
    registry.add("-", ONE, Numeric, |args| unary(args, |x| Ok(x.negated()))).derive_result(own_type).infallible();
    for name in ["@", "abs"] {
        registry.add(name, ONE, Numeric, |args| unary(args, |x| Ok(x.abs()))).derive_result(own_type).infallible();
    }
    registry
        .add("sign", ONE, Numeric, |args| unary(args, |x| Ok(Number { digits: x.digits.signum(), scale: 0 })))
        .derive_result(|_| type_with(1, 0))
        .infallible();

    for params in [ONE, &[Numeric, Int4]] {
        registry
            .add("round", params, Numeric, |args| round(args, Rounding::HalfAwayFromZero))
            .derive_result(rounded_type);
        registry.add("trunc", params, Numeric, |args| round(args, Rounding::TowardZero)).derive_result(rounded_type);
    }
    registry.add("floor", ONE, Numeric, |args| round(args, Rounding::Floor)).derive_result(rounded_type);
    for name in ["ceil", "ceiling"] {
        registry.add(name, ONE, Numeric, |args| round(args, Rounding::Ceiling)).derive_result(rounded_type);
    }
    registry.add("scale", ONE, Int4, |args| args.map1(|x: Number| x.scale as i32)).infallible();
    registry.add("min_scale", ONE, Int4, |args| args.map1(|x: Number| x.trimmed().scale as i32)).infallible();
    registry.add("trim_scale", ONE, Numeric, |args| unary(args, Ok)).infallible();

    registry.add("sqrt", ONE, Numeric, |args| unary(args, real::sqrt));
    registry.add("exp", ONE, Numeric, |args| unary(args, real::exp));
    registry.add("ln", ONE, Numeric, |args| unary(args, real::ln));
    registry.add("log", TWO, Numeric, |args| binary(args, real::log));
    for name in ["log", "log10"] {
        registry.add(name, ONE, Numeric, |args| unary(args, |x| real::log(Number::new(10, 0), x)));
    }
    for name in ["^", "pow", "power"] {
        registry.add(name, TWO, Numeric, |args| binary(args, real::power));
    }
    registry.add("factorial", &[Int8], Numeric, |args| args.map1(factorial)).derive_result(|_| whole_type());
    registry.add("width_bucket", &[Numeric, Numeric, Numeric, Int4], Int4, |args| args.map4(width_bucket));
}

/// Builds the `numeric` result from the number for each row where no argument is NULL.
pub(crate) fn map_numbers(args: &Args, mut body: impl FnMut(usize) -> SqlResult<Number>) -> SqlResult<ArrayRef> {
    match *args.result {
        SqlType::Numeric(known @ Some(_)) => args.map_rows(|row| Ok(body(row)?.fit(known)?.as_i128())),
        _ => args.map_rows(|row| body(row)?.fit(None)),
    }
}

fn unary(args: &Args, body: fn(Number) -> SqlResult<Number>) -> SqlResult<ArrayRef> {
    let values = args.reader(0);
    map_numbers(args, |row| body(values.get(row)))
}

fn binary(args: &Args, body: fn(Number, Number) -> SqlResult<Number>) -> SqlResult<ArrayRef> {
    let (left, right) = (args.reader(0), args.reader(1));
    map_numbers(args, |row| body(left.get(row), right.get(row)))
}

/// The scales of both arguments and the result, if all are known.
fn known_scales(args: &Args) -> Option<[u32; 3]> {
    let scale = |ty| known(ty).map(|(_, scale)| scale);
    Some([scale(&args.types[0])?, scale(&args.types[1])?, scale(args.result)?])
}

fn add(args: &Args, sign: i128) -> SqlResult<ArrayRef> {
    let exact = if sign > 0 { Number::plus } else { Number::minus };
    match known_scales(args) {
        Some([left, right, result]) if result >= left.max(right) => {
            let left_unit = power_of_ten(result - left).as_i128();
            let right_unit = power_of_ten(result - right).as_i128() * sign;
            narrow(args, |x, y| product(x, left_unit)?.checked_add(product(y, right_unit)?))
        }
        _ => binary(args, exact),
    }
}

fn multiply(args: &Args) -> SqlResult<ArrayRef> {
    match known_scales(args) {
        Some([left, right, result]) if result == left + right => narrow(args, product),
        _ => binary(args, Number::times),
    }
}

/// Works on the digits alone, in 128 bits.
fn narrow(args: &Args, body: impl Fn(i128, i128) -> Option<i128>) -> SqlResult<ArrayRef> {
    const LIMIT: u128 = 10u128.pow(Decimal::MAX_PRECISION as u32);
    let decimal = if let SqlType::Numeric(decimal) = args.result { *decimal } else { None };
    args.map2(|x, y| body(x, y).filter(|digits| digits.unsigned_abs() < LIMIT).ok_or_else(|| overflow(decimal)))
}

#[inline]
fn product(left: i128, right: i128) -> Option<i128> {
    match (i64::try_from(left), i64::try_from(right)) {
        (Ok(left), Ok(right)) => Some(i128::from(left) * i128::from(right)),
        _ => left.checked_mul(right),
    }
}

fn round(args: &Args, rounding: Rounding) -> SqlResult<ArrayRef> {
    let values = args.reader::<Number>(0);
    let places = (args.operands.len() > 1).then(|| args.reader::<i32>(1));
    map_numbers(args, |row| values.get(row).round(places.as_ref().map_or(0, |places| places.get(row)), rounding))
}

fn gcd(mut left: Number, mut right: Number) -> SqlResult<Number> {
    while !right.is_zero() {
        (left, right) = (right, left.remainder(right)?);
    }
    Ok(left.abs())
}

fn lcm(left: Number, right: Number) -> SqlResult<Number> {
    if left.is_zero() {
        return Ok(left);
    }
    Ok(left.whole_quotient(gcd(left, right)?)?.times(right)?.abs())
}

fn factorial(count: i64) -> SqlResult<i128> {
    if count < 0 {
        return Err(SqlError::new(SqlState::NumericValueOutOfRange, "factorial of a negative number is undefined"));
    }
    (2..=i128::from(count)).try_fold(1, i128::checked_mul).ok_or_else(|| overflow(None))
}

fn width_bucket(value: Number, start: Number, end: Number, count: i32) -> SqlResult<i32> {
    if count <= 0 {
        return Err(Undefined::NoBuckets.into());
    }
    if start == end {
        return Err(Undefined::EqualBounds.into());
    }
    let scale = value.scale.max(start.scale).max(end.scale);
    let [value, start, end] = [value, start, end].map(|x| if start < end { x } else { x.negated() });
    let [value, start, end] = [value, start, end].map(|x| Number { digits: x.digits_at(scale), scale }.big());
    if value < start {
        return Ok(0);
    }
    let bucket: BigInt = (value.min(end.clone()) - &start) * count / (end - start) + 1u8;
    bucket.to_i32().ok_or_else(|| out_of_range(&SqlType::Int4))
}

/// The digits before and after the point, unless the scale is open.
fn known(ty: &SqlType) -> Option<(u32, u32)> {
    match ty {
        SqlType::Numeric(Some(Decimal { precision, scale })) => Some(((precision - scale).into(), (*scale).into())),
        _ => None,
    }
}

fn type_with(whole_digits: u32, scale: u32) -> SqlType {
    let (needed, most) = (whole_digits.saturating_add(scale), u32::from(Decimal::MAX_PRECISION));
    let decimal = Decimal { precision: needed.clamp(1, most) as u8, scale: scale as u8 };
    SqlType::Numeric((needed <= most || scale <= ROOMY_SCALE).then_some(decimal))
}

fn whole_type() -> SqlType {
    type_with(u32::MAX, 0)
}

fn sum_type(args: &[Expr]) -> SqlType {
    let (Some(left), Some(right)) = (known(&args[0].ty), known(&args[1].ty)) else { return SqlType::Numeric(None) };
    let (whole_digits, scale) = (left.0.max(right.0), left.1.max(right.1));
    // The carry alone is no reason to give up the scale.
    type_with(whole_digits + u32::from(whole_digits + scale != u32::from(Decimal::MAX_PRECISION)), scale)
}

fn product_type(args: &[Expr]) -> SqlType {
    let (Some(left), Some(right)) = (known(&args[0].ty), known(&args[1].ty)) else { return SqlType::Numeric(None) };
    type_with(left.0 + right.0, left.1 + right.1)
}

fn rounded_type(args: &[Expr]) -> SqlType {
    let places = match args.get(1).map(Expr::as_literal) {
        None => 0,
        Some(Some(Datum::Int(places))) => *places,
        Some(_) => return SqlType::Numeric(None),
    };
    let whole_digits = known(&args[0].ty).map_or(u32::MAX, |(whole_digits, _)| whole_digits + 1);
    type_with(whole_digits, places.max(0) as u32)
}
