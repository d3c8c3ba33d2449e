//! Which types convert to which, and the kernels that do it.

mod number;
mod time;

use std::sync::Arc;

use arrow::array::{Array as _, ArrayRef, AsArray, ListArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;

pub(crate) use number::{exact_digits, rank};

use crate::CastContext::{self, Assignment, Explicit, Implicit};
use crate::SqlType::{self, *};
use crate::registry::{Args, Operand};
use crate::system::SystemType;
use crate::{ColumnBuilder, Decimal, SqlError, SqlResult, SqlState, inet, json, system, text};

/// The least context that allows a cast, if any does.
pub(crate) fn required_context(from: &SqlType, to: &SqlType) -> Option<CastContext> {
    if let (Some(from), Some(to)) = (rank(from), rank(to)) {
        return Some(if from <= to { Implicit } else { Assignment });
    }
    Some(match (from, to) {
        (Array(from), Array(to)) => return required_context(from, to),
        _ if from.same_kind(to) => Implicit,
        (Unknown, _) => Implicit,
        (System(_), _) | (_, System(_)) if let Some(context) = system::required_context(from, to) => context,
        (Text | Varchar(_), Text | Varchar(_)) => Implicit,
        (Date, Timestamp(_) | TimestampTz(_)) | (Timestamp(_), TimestampTz(_)) | (Time, Interval) | (Cidr, Inet) => {
            Implicit
        }
        (Timestamp(_) | TimestampTz(_), Date | Time) | (TimestampTz(_), Timestamp(_)) | (Interval, Time) => Assignment,
        (Inet, Cidr) | (Json, Jsonb) | (Jsonb, Json) | (_, Text | Varchar(_)) => Assignment,
        (Text | Varchar(_), _) | (Int4, Bool) | (Bool, Int4) | (Jsonb, Bool) => Explicit,
        (Jsonb, _) if rank(to).is_some() => Explicit,
        _ => return None,
    })
}

pub(crate) fn cannot_cast(from: &SqlType, to: &SqlType) -> SqlError {
    SqlError::new(SqlState::CannotCoerce, format!("cannot cast type {from} to {to}"))
}

/// Whether the same array serves as the result.
pub(crate) fn is_identity(from: &SqlType, to: &SqlType) -> bool {
    match (from, to) {
        (Array(from), Array(to)) => is_identity(from, to),
        (Text | Varchar(_) | Json | Jsonb | Unknown, Text | Varchar(None)) | (Jsonb, Json) | (Cidr, Inet) => true,
        (Timestamp(_), Timestamp(None)) | (TimestampTz(_), TimestampTz(None)) => true,
        (Varchar(Some(from)), Varchar(Some(to))) => from <= to,
        (Numeric(Some(from)), Numeric(Some(to))) => from.scale == to.scale && from.precision <= to.precision,
        (System(_), _) | (_, System(_)) => from == to || system::is_identity(from, to),
        _ => from == to,
    }
}

pub(crate) fn can_fail(from: &SqlType, to: &SqlType, context: CastContext) -> bool {
    match (from, to) {
        _ if is_identity(from, to) => false,
        (Array(from), Array(to)) => can_fail(from, to, context),
        (_, Varchar(Some(_))) => context != Explicit,
        (_, Text | Varchar(None)) | (Int4, Bool) | (Bool, Int4) | (Inet, Cidr) => false,
        (Int2 | Int4, System(SystemType::Oid | SystemType::Alias(_))) => false,
        (Timestamp(_), Date | Time) | (Time, Interval) | (Interval, Time) => false,
        (_, Numeric(Some(to))) => exact_digits(from)
            .is_none_or(|Decimal { precision, scale }| scale > to.scale || precision - scale > to.precision - to.scale),
        (Float4 | Float8, Numeric(None)) => true,
        _ => rank(from).zip(rank(to)).is_none_or(|(from, to)| from > to),
    }
}

/// Converts the one argument to the result's type.
pub(crate) fn cast(args: &Args, context: CastContext) -> SqlResult<ArrayRef> {
    let (from, to, env) = (&args.types[0], args.result, args.env);
    match (from, to) {
        _ if is_identity(from, to) => args.operands[0].broadcast(args.len),
        (Array(from), Array(to)) => cast_elements(args, from, to, context),
        (System(_), _) | (_, System(_)) if let Some(converted) = system::cast(args, context) => converted,
        (Text | Varchar(_) | Unknown, Varchar(Some(length))) if context == Explicit => {
            args.map1(|value: &str| text::first_characters(value, *length))
        }
        (Text | Varchar(_) | Unknown, _) => parse_each(args, |value| Ok(Some(value))),
        (_, Varchar(Some(_))) => {
            let operands = &[Operand::column(cast(&Args { result: &Text, ..*args }, context)?)];
            cast(&Args { operands, types: &[Text], ..*args }, context)
        }
        (Bool, Text | Varchar(_)) => args.map1(|value: bool| if value { "true" } else { "false" }),
        (Inet | Cidr, Text | Varchar(_)) => {
            let addresses = args.reader(0);
            format_each(args, |row, out| inet::format_with_mask(addresses.get(row), out))
        }
        (_, Text | Varchar(_)) => {
            let operand = &args.operands[0];
            format_each(args, |row, out| text::format(operand.array.as_ref(), operand.position(row), from, env, out))
        }
        (Int4, Bool) => args.map1(|value: i32| value != 0),
        (Bool, Int4) => args.map1(|value: bool| i32::from(value)),
        (Inet, Cidr) => args.map1(inet::to_cidr),
        (Json, Jsonb) => args.map1(json::canonical),
        (Jsonb, Int2 | Int4 | Int8) => {
            let number = parse_each(&Args { result: &Numeric(None), ..*args }, |value| json::scalar_text(value, to))?;
            cast(&Args { operands: &[Operand::column(number)], types: &[Numeric(None)], ..*args }, context)
        }
        (Jsonb, _) => parse_each(args, |value| json::scalar_text(value, to)),
        _ if rank(from).is_some() && rank(to).is_some() => number::cast(args),
        _ => time::cast(args),
    }
}

fn parse_each(args: &Args, extract: impl Fn(&str) -> SqlResult<Option<&str>>) -> SqlResult<ArrayRef> {
    let values = args.reader::<Option<&str>>(0);
    let mut builder = ColumnBuilder::new(args.result);
    builder.reserve(args.len);
    for row in 0..args.len {
        match values.get(row).map_or(Ok(None), &extract)? {
            Some(value) => builder.append_text(value, args.env)?,
            None => builder.append_null(),
        }
    }
    Ok(builder.finish())
}

fn format_each(args: &Args, format: impl Fn(usize, &mut Vec<u8>)) -> SqlResult<ArrayRef> {
    let mut bytes = Vec::new();
    args.write_valid(args.nulls(), &mut |row, out| {
        bytes.clear();
        format(row, &mut bytes);
        out.push_str(str::from_utf8(&bytes).expect("values are formatted as UTF-8"));
        Ok(())
    })
}

/// Casts only the elements of arrays that are present, since others could fail.
fn cast_elements(args: &Args, from: &SqlType, to: &SqlType, context: CastContext) -> SqlResult<ArrayRef> {
    let array = args.operands[0].broadcast(args.len)?;
    let lists = array.as_list::<i32>();
    let ranges = lists.value_offsets().windows(2).enumerate();
    let ranges = ranges.map(|(row, ends)| if lists.is_valid(row) { ends[0] as u32..ends[1] as u32 } else { 0..0 });
    let present = take(lists.values(), &UInt32Array::from_iter_values(ranges.clone().flatten()), None)?;
    let (len, operands) = (present.len(), &[Operand::column(present)]);
    let elements =
        cast(&Args { operands, types: std::slice::from_ref(from), result: to, env: args.env, len }, context)?;
    let offsets = OffsetBuffer::from_lengths(ranges.map(|range| range.len()));
    Ok(Arc::new(ListArray::try_new(to.list_field(), offsets, elements, lists.nulls().cloned())?))
}
