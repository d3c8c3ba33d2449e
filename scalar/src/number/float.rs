//! The operators and functions of `real` and `double precision`.
//!
//! As in PostgreSQL, it is an error to reach infinity or zero only through a lack of range.

use arrow::array::ArrayRef;
use num_traits::Float;

use super::{Integer, Undefined, division_by_zero};
use crate::registry::Param::{Float4, Float8, Int4};
use crate::registry::{Args, Input, Output, Param, Registry, Volatility};
use crate::{SqlError, SqlResult, SqlState};

// The standard library derives these from logarithms, and overflows on large arguments.
unsafe extern "C" {
    safe fn asinh(value: f64) -> f64;
    safe fn acosh(value: f64) -> f64;
    safe fn atanh(value: f64) -> f64;
}

trait Width: Float + Output + for<'a> Input<'a> {}
impl Width for f32 {}
impl Width for f64 {}

pub(super) fn register(registry: &mut Registry) {
    register_arithmetic::<f32, f32, f32>(registry, &[Float4, Float4], Float4);
    register_arithmetic::<f32, f64, f64>(registry, &[Float4, Float8], Float8);
    register_arithmetic::<f64, f32, f64>(registry, &[Float8, Float4], Float8);
    register_arithmetic::<f64, f64, f64>(registry, &[Float8, Float8], Float8);
    register_signs::<f32>(registry, Float4);
    register_signs::<f64>(registry, Float8);

    macro_rules! total {
        ($($($name:literal)|+ => $body:expr,)*) => {$(for name in [$($name),+] {
            registry.add(name, &[Float8], Float8, |args| total(args, $body)).infallible();
        })*};
    }
    total! {
        "round" => f64::round_ties_even,
        "trunc" => f64::trunc,
        "floor" => f64::floor,
        "ceil" | "ceiling" => f64::ceil,
        "sign" => |x| if x == 0.0 || x.is_nan() { 0.0 } else { x.signum() },
        "cbrt" | "||/" => f64::cbrt,
        "atan" => f64::atan,
        "atand" => |x| whole_if_near(x.atan().to_degrees()),
        "sinh" => f64::sinh,
        "cosh" => f64::cosh,
        "tanh" => f64::tanh,
        "asinh" => |x| asinh(x),
    }
    macro_rules! partial {
        ($($($name:literal)|+ => $body:expr,)*) => {$(for name in [$($name),+] {
            registry.add(name, &[Float8], Float8, |args| partial(args, $body));
        })*};
    }
    partial! {
        "sqrt" | "|/" => |x| if x < 0.0 { Err(Undefined::NegativeRoot.into()) } else { Ok(x.sqrt()) },
        "exp" => |x| check_range(x.exp(), x.is_infinite(), x.is_infinite()),
        "ln" => |x| positive(x).map(f64::ln),
        "log" | "log10" => |x| positive(x).map(f64::log10),
        "degrees" => |x| divide(x, RADIANS_PER_DEGREE),
        "radians" => |x| multiply(x, RADIANS_PER_DEGREE),
        "sin" => |x| in_domain(x, f64::sin),
        "cos" => |x| in_domain(x, f64::cos),
        "tan" => |x| in_domain(x, f64::tan),
        "cot" => |x| in_domain(x, |x| 1.0 / x.tan()),
        "asin" => |x| in_domain(x, f64::asin),
        "acos" => |x| in_domain(x, f64::acos),
        "acosh" => |x| in_domain(x, |x| acosh(x)),
        "atanh" => |x| in_domain(x, |x| atanh(x)),
        "sind" => |x| in_domain(x, sin_degrees),
        "cosd" => |x| in_domain(x, cos_degrees),
        "tand" => |x| in_domain(x, |x| sin_degrees(x) / cos_degrees(x) + 0.0),
        "cotd" => |x| in_domain(x, |x| cos_degrees(x) / sin_degrees(x) + 0.0),
        "asind" => |x| in_domain(x, |x| whole_if_near(x.asin().to_degrees())),
        "acosd" => |x| in_domain(x, |x| whole_if_near(x.acos().to_degrees())),
    }
    for name in ["^", "pow", "power"] {
        registry.add(name, &[Float8, Float8], Float8, |args| args.map2(power));
    }
    registry.add("atan2", &[Float8, Float8], Float8, |args| args.map2(f64::atan2)).infallible();
    registry
        .add("atan2d", &[Float8, Float8], Float8, |args| args.map2(|y: f64, x| whole_if_near(y.atan2(x).to_degrees())))
        .infallible();
    registry.add("width_bucket", &[Float8, Float8, Float8, Int4], Int4, |args| args.map4(width_bucket));
    registry.add("pi", &[], Float8, |args| args.map_rows(|_| std::f64::consts::PI)).infallible();
    registry
        .add("random", &[], Float8, |args| args.map_rows(|_| rand::random::<f64>()))
        .volatility(Volatility::Volatile)
        .infallible();
}

const RADIANS_PER_DEGREE: f64 = std::f64::consts::PI / 180.0;

fn register_arithmetic<L, R, T>(registry: &mut Registry, params: &[Param], result: Param)
where
    L: Width + Into<T>,
    R: Width + Into<T>,
    T: Width,
{
    registry.add("+", params, result, |args| args.map2(|x: L, y: R| add::<T>(x.into(), y.into())));
    registry.add("-", params, result, |args| args.map2(|x: L, y: R| add::<T>(x.into(), -y.into())));
    registry.add("*", params, result, |args| args.map2(|x: L, y: R| multiply::<T>(x.into(), y.into())));
    registry.add("/", params, result, |args| args.map2(|x: L, y: R| divide::<T>(x.into(), y.into())));
}

fn register_signs<T: Width>(registry: &mut Registry, ty: Param) {
    registry.add("+", &[ty], ty, |args| args.operands[0].broadcast(args.len)).infallible();
    registry.add("-", &[ty], ty, |args| args.map1(|x: T| -x)).infallible();
    for name in ["@", "abs"] {
        registry.add(name, &[ty], ty, |args| args.map1(T::abs)).infallible();
    }
}

fn total(args: &Args, body: fn(f64) -> f64) -> SqlResult<ArrayRef> {
    args.map1(body)
}

fn partial(args: &Args, body: fn(f64) -> SqlResult<f64>) -> SqlResult<ArrayRef> {
    args.map1(body)
}

#[inline]
pub(crate) fn check_range<T: Float>(result: T, may_be_infinite: bool, may_be_zero: bool) -> SqlResult<T> {
    #[cold]
    fn error(kind: &str) -> SqlError {
        SqlError::new(SqlState::NumericValueOutOfRange, format!("value out of range: {kind}"))
    }
    match result {
        _ if result.is_infinite() && !may_be_infinite => Err(error("overflow")),
        _ if result.is_zero() && !may_be_zero => Err(error("underflow")),
        _ => Ok(result),
    }
}

#[inline]
fn add<T: Float>(left: T, right: T) -> SqlResult<T> {
    check_range(left + right, left.is_infinite() || right.is_infinite(), true)
}

#[inline]
fn multiply<T: Float>(left: T, right: T) -> SqlResult<T> {
    check_range(left * right, left.is_infinite() || right.is_infinite(), left.is_zero() || right.is_zero())
}

#[inline]
fn divide<T: Float>(dividend: T, divisor: T) -> SqlResult<T> {
    if divisor.is_zero() && !dividend.is_nan() {
        return Err(division_by_zero());
    }
    check_range(dividend / divisor, dividend.is_infinite(), dividend.is_zero() || divisor.is_infinite())
}

fn power(base: f64, exponent: f64) -> SqlResult<f64> {
    if base == 0.0 && exponent < 0.0 {
        return Err(Undefined::ZeroToNegativePower.into());
    }
    if base < 0.0 && exponent.floor() < exponent {
        return Err(Undefined::ComplexPower.into());
    }
    let unbounded = base.is_infinite() || exponent.is_infinite();
    check_range(base.powf(exponent), unbounded, unbounded || base == 0.0)
}

fn positive(value: f64) -> SqlResult<f64> {
    match value {
        0.0 => Err(Undefined::LogarithmOfZero.into()),
        ..0.0 => Err(Undefined::NegativeLogarithm.into()),
        _ => Ok(value),
    }
}

/// Only NaN may give NaN.
fn in_domain(value: f64, function: fn(f64) -> f64) -> SqlResult<f64> {
    let result = function(value);
    if result.is_nan() && !value.is_nan() {
        return Err(SqlError::new(SqlState::NumericValueOutOfRange, "input is out of range"));
    }
    Ok(result)
}

/// Exact at the angles whose sine is 0, ½ or 1.
fn sin_degrees(angle: f64) -> f64 {
    let turned = angle.abs() % 360.0;
    let sign = if (angle < 0.0) == (turned > 180.0) { 1.0 } else { -1.0 };
    let acute = (turned % 180.0).min(180.0 - turned % 180.0);
    sign * if acute == 30.0 { 0.5 } else { acute.to_radians().sin() } + 0.0
}

fn cos_degrees(angle: f64) -> f64 {
    sin_degrees(90.0 - angle.abs() % 360.0)
}

/// Undoes the error of converting an angle such as 30° from radians.
fn whole_if_near(degrees: f64) -> f64 {
    let whole = degrees.round();
    if (degrees - whole).abs() <= whole.abs() * 2.0 * f64::EPSILON { whole } else { degrees }
}

fn width_bucket(value: f64, start: f64, end: f64, count: i32) -> SqlResult<i32> {
    let invalid = |message| Err(SqlError::new(SqlState::InvalidArgumentForWidthBucket, message));
    if count <= 0 {
        return Err(Undefined::NoBuckets.into());
    }
    if value.is_nan() || start.is_nan() || end.is_nan() {
        return invalid("operand, lower bound, and upper bound cannot be NaN");
    }
    if start.is_infinite() || end.is_infinite() {
        return invalid("lower and upper bounds must be finite");
    }
    if start == end {
        return Err(Undefined::EqualBounds.into());
    }
    // Halving keeps the width finite.
    let factor = if (end - start).is_finite() { 1.0 } else { 0.5 } * (end - start).signum();
    let [value, start, end] = [value, start, end].map(|x| x * factor);
    if value < start {
        Ok(0)
    } else if value >= end {
        i32::in_range(count.checked_add(1))
    } else {
        Ok(((f64::from(count) * ((value - start) / (end - start))) as i32).min(count - 1) + 1)
    }
}
