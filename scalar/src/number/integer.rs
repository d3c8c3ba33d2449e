//! The operators and functions of `smallint`, `integer` and `bigint`, which fail rather than wrap.

use arrow::array::ArrayRef;
use num_traits::{CheckedNeg, CheckedRem, PrimInt, WrappingShl, WrappingShr};

use super::{division_by_zero, out_of_range};
use crate::registry::{Args, Input, Output, Param, Registry};
use crate::{Datum, Expr, SqlResult, SqlType};

pub(crate) trait Integer:
    PrimInt + CheckedNeg + CheckedRem + WrappingShl + WrappingShr + Into<i64> + TryFrom<i64> + Output + for<'a> Input<'a>
{
    const TYPE: SqlType;

    #[inline]
    fn in_range(value: Option<Self>) -> SqlResult<Self> {
        value.ok_or_else(|| out_of_range(&Self::TYPE))
    }

    #[inline]
    fn narrow(value: i64) -> SqlResult<Self> {
        Self::in_range(Self::try_from(value).ok())
    }
}

impl Integer for i16 {
    const TYPE: SqlType = SqlType::Int2;
}

impl Integer for i32 {
    const TYPE: SqlType = SqlType::Int4;
}

impl Integer for i64 {
    const TYPE: SqlType = SqlType::Int8;
}

pub(super) fn register(registry: &mut Registry) {
    register_width::<i16>(registry, Param::Int2);
    register_width::<i32>(registry, Param::Int4);
    register_width::<i64>(registry, Param::Int8);
    register_divisors::<i32>(registry, Param::Int4);
    register_divisors::<i64>(registry, Param::Int8);
}

fn register_width<T: Integer>(registry: &mut Registry, ty: Param) {
    let (one, two) = (&[ty], &[ty, ty]);
    registry.add("+", two, ty, |args| args.map2(|x: T, y: T| T::in_range(x.checked_add(&y))));
    registry.add("-", two, ty, |args| args.map2(|x: T, y: T| T::in_range(x.checked_sub(&y))));
    registry.add("*", two, ty, |args| args.map2(|x: T, y: T| T::in_range(x.checked_mul(&y))));
    registry.add("/", two, ty, |args| args.map2(quotient::<T>)).infallible_if(divisor_is_safe);
    for name in ["%", "mod"] {
        registry.add(name, two, ty, |args| args.map2(remainder::<T>)).infallible_if(divisor_is_safe);
    }
    registry.add("+", one, ty, |args| args.operands[0].broadcast(args.len)).infallible();
    registry.add("-", one, ty, |args| args.map1(|x: T| T::in_range(x.checked_neg())));
    for name in ["@", "abs"] {
        registry.add(name, one, ty, |args| args.map1(abs::<T>));
    }
    registry.add("&", two, ty, |args| args.map2(|x: T, y: T| x & y)).infallible();
    registry.add("|", two, ty, |args| args.map2(|x: T, y: T| x | y)).infallible();
    registry.add("#", two, ty, |args| args.map2(|x: T, y: T| x ^ y)).infallible();
    registry.add("~", one, ty, |args| args.map1(|x: T| !x)).infallible();
    registry.add("<<", &[ty, Param::Int4], ty, |args| shift(args, T::wrapping_shl, T::zero())).infallible();
    registry.add(">>", &[ty, Param::Int4], ty, |args| shift(args, T::wrapping_shr, !T::zero())).infallible();
}

fn register_divisors<T: Integer>(registry: &mut Registry, ty: Param) {
    registry.add("gcd", &[ty, ty], ty, |args| args.map2(|x: T, y: T| abs(signed_gcd(x, y)?)));
    registry.add("lcm", &[ty, ty], ty, |args| {
        args.map2(|x: T, y: T| {
            if x.is_zero() || y.is_zero() {
                return Ok(T::zero());
            }
            abs(T::in_range(quotient(x, signed_gcd(x, y)?)?.checked_mul(&y))?)
        })
    });
}

fn divisor_is_safe(args: &[Expr]) -> bool {
    matches!(args[1].as_literal(), Some(Datum::Int(..-1 | 1..)))
}

#[inline]
fn quotient<T: Integer>(dividend: T, divisor: T) -> SqlResult<T> {
    if divisor.is_zero() { Err(division_by_zero()) } else { T::in_range(dividend.checked_div(&divisor)) }
}

#[inline]
fn remainder<T: Integer>(dividend: T, divisor: T) -> SqlResult<T> {
    // The least integer over −1 overflows, but leaves nothing.
    if divisor.is_zero() { Err(division_by_zero()) } else { Ok(dividend.checked_rem(&divisor).unwrap_or(T::zero())) }
}

fn abs<T: Integer>(value: T) -> SqlResult<T> {
    if value < T::zero() { T::in_range(value.checked_neg()) } else { Ok(value) }
}

fn signed_gcd<T: Integer>(mut left: T, mut right: T) -> SqlResult<T> {
    while !right.is_zero() {
        (left, right) = (right, remainder(left, right)?);
    }
    Ok(left)
}

/// As in C, the count wraps at the width, and a `smallint` shifts as an `integer`: so 16 to 31 places
/// empty it, leaving `fill` if it was negative.
fn shift<T: Integer>(args: &Args, by: fn(&T, u32) -> T, fill: T) -> SqlResult<ArrayRef> {
    args.map2(|value: T, count: i32| match size_of::<T>() == 2 && count & 16 != 0 {
        true if value < T::zero() => fill,
        true => T::zero(),
        false => by(&value, count as u32),
    })
}
