//! SQL values as JSON.

use std::cell::RefCell;

use arrow::array::{Array, ArrayRef, AsArray};

use super::write_string;
use crate::{Column, Env, SqlError, SqlResult, SqlState, SqlType, text};

thread_local! {
    /// Reused, so that a number costs no allocation.
    static PRINTED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Writes rows as objects.
pub struct RowWriter {
    /// Each column's quoted name and colon, and its type.
    members: Vec<(String, SqlType)>,
}

impl RowWriter {
    pub fn new(columns: &[Column]) -> Self {
        let member = |column: &Column| {
            let mut key = String::new();
            write_string(&column.name, &mut key);
            (key + ":", column.ty.clone())
        };
        Self { members: columns.iter().map(member).collect() }
    }

    pub fn write(&self, arrays: &[ArrayRef], row: usize, env: &Env, out: &mut String) {
        out.push('{');
        for (index, ((key, ty), array)) in self.members.iter().zip(arrays).enumerate() {
            out.push_str(if index == 0 { "" } else { "," });
            out.push_str(key);
            write_value(array, row, ty, env, out);
        }
        out.push('}');
    }
}

/// Appends what `to_json` makes of the value at `row`.
pub fn write_value(array: &dyn Array, row: usize, ty: &SqlType, env: &Env, out: &mut String) {
    match ty {
        _ if array.is_null(row) => out.push_str("null"),
        SqlType::Json | SqlType::Jsonb => out.push_str(array.as_string_view().value(row)),
        SqlType::Text | SqlType::Varchar(_) | SqlType::Unknown => write_string(array.as_string_view().value(row), out),
        SqlType::Bool => out.push_str(if array.as_boolean().value(row) { "true" } else { "false" }),
        SqlType::System(_) if let Some(element) = ty.vector_element() => {
            write_value(array, row, &element.clone().array_of(), env, out);
        }
        SqlType::Array(element) => {
            let elements = array.as_list::<i32>().value(row);
            out.push('[');
            for index in 0..elements.len() {
                out.push_str(if index == 0 { "" } else { "," });
                write_value(&elements, index, element, env, out);
            }
            out.push(']');
        }
        _ => PRINTED.with_borrow_mut(|printed| {
            printed.clear();
            text::format(array, row, ty, env, printed);
            let printed = String::from_utf8_lossy(printed);
            let is_finite = printed.bytes().any(|byte| byte.is_ascii_digit());
            match ty {
                SqlType::Int2 | SqlType::Int4 | SqlType::Int8 | SqlType::Numeric(_) => out.push_str(&printed),
                SqlType::Float4 | SqlType::Float8 if is_finite => out.push_str(&printed),
                SqlType::Timestamp(_) | SqlType::TimestampTz(_) => write_string(&to_iso_8601(&printed), out),
                _ => write_string(&printed, out),
            }
        }),
    }
}

/// Appends the value at `row` as the key of an object, which is always a string.
pub fn write_key(array: &dyn Array, row: usize, ty: &SqlType, env: &Env, out: &mut String) -> SqlResult<()> {
    if array.is_null(row) {
        return Err(SqlError::new(SqlState::NullValueNotAllowed, "null value not allowed for object key"));
    }
    if matches!(ty, SqlType::Json | SqlType::Jsonb | SqlType::Array(_)) {
        return Err(SqlError::new(SqlState::InvalidParameterValue, "key value must be scalar, not array or json"));
    }
    let start = out.len();
    write_value(array, row, ty, env, out);
    if !out[start..].starts_with('"') {
        out.insert(start, '"');
        out.push('"');
    }
    Ok(())
}

/// Puts a `T` before the time, and gives an offset its minutes.
fn to_iso_8601(timestamp: &str) -> String {
    let Some((date, rest)) = timestamp.split_once(' ') else { return timestamp.to_owned() };
    let (time, era) = rest.split_at(rest.find(' ').unwrap_or(rest.len()));
    let lacks_minutes = time.rfind(['+', '-']).is_some_and(|sign| !time[sign..].contains(':'));
    format!("{date}T{time}{}{era}", if lacks_minutes { ":00" } else { "" })
}
