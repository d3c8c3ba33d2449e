//! Casts among the number types. To an integer, a `numeric` rounds away from zero and a float to even.

use arrow::array::ArrayRef;

use super::cannot_cast;
use crate::SqlType::{self, Float4, Float8, Int2, Int4, Int8, Numeric};
use crate::number::text::{parse_numeric, with_formatted};
use crate::number::{Integer, Number, check_range, map_numbers};
use crate::registry::{Args, Input};
use crate::{Decimal, SqlResult};

/// A number type converts implicitly to those of greater rank.
pub(crate) fn rank(ty: &SqlType) -> Option<u8> {
    Some(match ty {
        Int2 => 0,
        Int4 => 1,
        Int8 => 2,
        Numeric(_) => 3,
        Float4 => 4,
        Float8 => 5,
        _ => return None,
    })
}

/// The precision and scale that hold every value of an integer type, or of a `numeric` of known scale.
pub(crate) fn exact_digits(ty: &SqlType) -> Option<Decimal> {
    match ty {
        Int2 => Some(Decimal { precision: 5, scale: 0 }),
        Int4 => Some(Decimal { precision: 10, scale: 0 }),
        Int8 => Some(Decimal { precision: 19, scale: 0 }),
        Numeric(decimal) => *decimal,
        _ => None,
    }
}

pub(super) fn cast(args: &Args) -> SqlResult<ArrayRef> {
    match args.types[0] {
        Int2 => from_integer::<i16>(args),
        Int4 => from_integer::<i32>(args),
        Int8 => from_integer::<i64>(args),
        Float4 => from_float::<f32>(args, f32::DIGITS as usize),
        Float8 => from_float::<f64>(args, f64::DIGITS as usize),
        _ => from_numeric(args),
    }
}

fn from_integer<T: Integer>(args: &Args) -> SqlResult<ArrayRef> {
    let wide = |value: T| -> i64 { value.into() };
    match args.result {
        Int2 => args.map1(|value| i16::narrow(wide(value))),
        Int4 => args.map1(|value| i32::narrow(wide(value))),
        Int8 => args.map1(wide),
        Float4 => args.map1(|value| wide(value) as f32),
        Float8 => args.map1(|value| wide(value) as f64),
        Numeric(decimal) if *decimal == exact_digits(&T::TYPE) => args.map1(|value| i128::from(wide(value))),
        _ => {
            let values = args.reader(0);
            map_numbers(args, |row| Ok(Number::new(wide(values.get(row)).into(), 0)))
        }
    }
}

/// To a `numeric`, only the `reliable_digits` are kept, so that `0.1` stays `0.1`.
fn from_float<T: Into<f64> + for<'a> Input<'a>>(args: &Args, reliable_digits: usize) -> SqlResult<ArrayRef> {
    fn integer<I: Integer>(value: f64) -> SqlResult<I> {
        I::in_range(num_traits::cast(value.round_ties_even()))
    }
    let numeric = |value: T, decimal| {
        with_formatted(format_args!("{:.*e}", reliable_digits - 1, value.into()), |text| parse_numeric(text, decimal))
    };
    match args.result {
        Int2 => args.map1(|value: T| integer::<i16>(value.into())),
        Int4 => args.map1(|value: T| integer::<i32>(value.into())),
        Int8 => args.map1(|value: T| integer::<i64>(value.into())),
        Float4 => args.map1(|value: f64| check_range(value as f32, value.is_infinite(), value == 0.0)),
        Float8 => args.map1(|value: T| -> f64 { value.into() }),
        Numeric(None) => args.map1(|value| numeric(value, None)),
        Numeric(known) => args.map1(|value| Ok(numeric(value, *known)?.as_i128())),
        other => Err(cannot_cast(&args.types[0], other)),
    }
}

fn from_numeric(args: &Args) -> SqlResult<ArrayRef> {
    fn integer<I: Integer>(value: Number) -> SqlResult<I> {
        I::in_range(num_traits::cast(value.digits_at(0).as_i128()))
    }
    match args.result {
        Int2 => args.map1(integer::<i16>),
        Int4 => args.map1(integer::<i32>),
        Int8 => args.map1(integer::<i64>),
        Float4 => args.map1(Number::to_float::<f32>),
        Float8 => args.map1(Number::to_f64),
        _ => {
            let values = args.reader(0);
            map_numbers(args, |row| Ok(values.get(row)))
        }
    }
}
