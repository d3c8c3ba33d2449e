//! Makes JSON of SQL values.

use arrow::array::ArrayRef;

use super::texts;
use crate::json::{canonical, validate, write_key, write_string, write_value};
use crate::library::{check_size, invalid_parameter};
use crate::registry::Param::{Any, AnyArray, ArrayOf, Json, Jsonb, Text};
use crate::registry::{Args, Elements, Registry};
use crate::{SqlError, SqlResult, SqlState, SqlType};

pub fn register(registry: &mut Registry) {
    for (json, [convert, array, object, pairs]) in [
        (Json, ["to_json", "json_build_array", "json_build_object", "json_object"]),
        (Jsonb, ["to_jsonb", "jsonb_build_array", "jsonb_build_object", "jsonb_object"]),
    ] {
        registry.add(convert, &[Any], json, to_json);
        registry.add(array, &[], json, build_array);
        registry.add(array, &[Any], json, build_array).variadic().takes_nulls();
        registry.add(object, &[], json, build_object);
        registry.add(object, &[Any], json, build_object).variadic().takes_nulls();
        registry.add(pairs, &[ArrayOf(&Text)], json, object_of_texts);
        registry.add(pairs, &[ArrayOf(&Text), ArrayOf(&Text)], json, object_of_texts);
    }
    registry.add("array_to_json", &[AnyArray], Json, to_json);
}

/// Checks the size and depth of what was written, and makes it canonical if the result is `jsonb`.
pub(super) fn finish(args: &Args, out: &mut String) -> SqlResult<()> {
    check_size(out.len())?;
    if *args.result == SqlType::Jsonb { canonical(out).map(|text| *out = text) } else { validate(out) }
}

fn write_argument(args: &Args, index: usize, row: usize, out: &mut String) {
    let operand = &args.operands[index];
    write_value(&operand.array, operand.position(row), &args.types[index], args.env, out);
}

fn to_json(args: &Args) -> SqlResult<ArrayRef> {
    args.write_valid(args.nulls(), &mut |row, out| {
        write_argument(args, 0, row, out);
        finish(args, out)
    })
}

fn build_array(args: &Args) -> SqlResult<ArrayRef> {
    args.write_valid(None, &mut |row, out| {
        out.push('[');
        for index in 0..args.operands.len() {
            out.push_str(if index == 0 { "" } else { ", " });
            write_argument(args, index, row, out);
        }
        out.push(']');
        finish(args, out)
    })
}

fn build_object(args: &Args) -> SqlResult<ArrayRef> {
    args.write_valid(None, &mut |row, out| {
        if !args.operands.len().is_multiple_of(2) {
            let error = invalid_parameter("argument list must have even number of elements");
            return Err(error.hint("The arguments must consist of alternating keys and values."));
        }
        out.push('{');
        for (index, key) in args.operands.iter().enumerate().step_by(2) {
            if key.is_null(row) && *args.result == SqlType::Jsonb {
                return Err(invalid_parameter(format!("argument {}: key must not be null", index + 1)));
            }
            out.push_str(if index == 0 { "" } else { ", " });
            write_key(&key.array, key.position(row), &args.types[index], args.env, out)?;
            out.push_str(" : ");
            write_argument(args, index + 1, row, out);
        }
        out.push('}');
        finish(args, out)
    })
}

/// From an array of keys and one of values, or from one in which they alternate.
fn object_of_texts(args: &Args) -> SqlResult<ArrayRef> {
    let last = args.operands.len() - 1;
    let (stride, keys, values) = (2 - last, args.reader::<Elements>(0), args.reader::<Elements>(last));
    args.write_valid(args.nulls(), &mut |row, out| {
        let keys: Vec<_> = texts(&keys.get(row)).step_by(stride).collect();
        let values: Vec<_> = texts(&values.get(row)).skip(stride - 1).step_by(stride).collect();
        if keys.len() != values.len() {
            return Err(SqlError::new(SqlState::ArraySubscriptError, "there must be as many values as keys"));
        }
        out.push('{');
        for (index, (key, value)) in keys.into_iter().zip(values).enumerate() {
            out.push_str(if index == 0 { "" } else { ", " });
            let null_key = || SqlError::new(SqlState::NullValueNotAllowed, "null value not allowed for object key");
            write_string(key.ok_or_else(null_key)?, out);
            out.push_str(" : ");
            match value {
                Some(value) => write_string(value, out),
                None => out.push_str("null"),
            }
        }
        out.push('}');
        finish(args, out)
    })
}
