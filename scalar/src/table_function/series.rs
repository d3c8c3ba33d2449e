//! `generate_series`.

use std::cmp::Ordering;

use arrow::datatypes::i256;

use super::Expansion;
use crate::datetime::arithmetic::add_interval_in_zone;
use crate::library::invalid_parameter;
use crate::registry::{Args, Input, Output};
use crate::{Decimal, Interval, SqlError, SqlResult, SqlState, SqlType, Zone};

/// A series is held in memory whole.
const MAX_ROWS: usize = 20_000_000;

pub(super) fn generate(args: &Args) -> SqlResult<Expansion> {
    match args.types[0] {
        SqlType::Int4 => numbers(args, 1, i32::checked_add, |value| value.into()),
        SqlType::Int8 => numbers(args, 1, i64::checked_add, |value| value.into()),
        SqlType::Numeric(_) => {
            numbers(args, i256::from_i128(10_i128.pow(Decimal::OPEN_SCALE.into())), i256::checked_add, |value| value)
        }
        _ => timestamps(args),
    }
}

fn too_many_rows() -> SqlError {
    SqlError::new(SqlState::ProgramLimitExceeded, format!("generate_series cannot return more than {MAX_ROWS} rows"))
        .hint("Generate the rows in several statements.")
}

pub(super) fn zero_step() -> SqlError {
    invalid_parameter("step size cannot equal zero")
}

fn numbers<'a, T: Input<'a> + Output + Copy>(
    args: &Args<'a>,
    one: T,
    add: impl Fn(T, T) -> Option<T>,
    widen: impl Fn(T) -> i256,
) -> SqlResult<Expansion> {
    let (starts, stops) = (args.reader::<T>(0), args.reader::<T>(1));
    let steps = (args.operands.len() > 2).then(|| args.reader::<T>(2));
    collect::<T>(args, |row, room, out| {
        let (start, step) = (starts.get(row), steps.as_ref().map_or(one, |steps| steps.get(row)));
        if widen(step) == i256::ZERO {
            return Err(zero_step());
        }
        let distance = widen(stops.get(row)).checked_sub(widen(start)).ok_or_else(too_many_rows)?;
        if distance != i256::ZERO && distance.is_negative() != widen(step).is_negative() {
            return Ok(0);
        }
        let further = (distance / widen(step)).to_i128().filter(|further| *further < room as i128);
        let count = further.ok_or_else(too_many_rows)? as usize + 1;
        std::iter::successors(Some(start), |value| add(*value, step))
            .take(count)
            .try_for_each(|value| value.push(out))?;
        Ok(count)
    })
}

fn timestamps(args: &Args) -> SqlResult<Expansion> {
    let (starts, stops, steps) = (args.reader::<i64>(0), args.reader::<i64>(1), args.reader::<Interval>(2));
    collect::<i64>(args, |row, room, out| {
        let zone = match args.types {
            [SqlType::Timestamp(_), ..] => Zone::default(),
            [_, _, _, _] => Zone::parse_argument(args.reader(3).get(row))?,
            _ => args.env.zone,
        };
        let (mut value, stop, step) = (starts.get(row), stops.get(row), steps.get(row));
        let beyond = step.span().cmp(&0);
        if beyond == Ordering::Equal {
            return Err(zero_step());
        }
        let mut count = 0;
        while value.cmp(&stop) != beyond {
            if count == room {
                return Err(too_many_rows());
            }
            out.push(value);
            count += 1;
            value = add_interval_in_zone(value, step, &zone)?;
        }
        Ok(count)
    })
}

/// For each row without a NULL, `series` adds at most as many values as there is room for, and says how many.
fn collect<T: Output>(
    args: &Args,
    mut series: impl FnMut(usize, usize, &mut T::Builder) -> SqlResult<usize>,
) -> SqlResult<Expansion> {
    let (nulls, mut values, mut room) = (args.nulls(), T::builder(args.len), MAX_ROWS);
    let mut counts = vec![0; args.len];
    for row in (0..args.len).filter(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row))) {
        counts[row] = series(row, room, &mut values)?;
        room -= counts[row];
    }
    Ok(Expansion { counts, columns: vec![T::finish(values, None, args.result)] })
}
