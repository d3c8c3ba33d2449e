//! Results and errors as JSON.

use arrow::datatypes::DataType;
use millrace_incremental::Changes;
use millrace_scalar::{Column, Datum, Env, SqlError, SqlType, text};
use serde_json::{Value, json};

/// On one line.
pub fn object(batch: &Changes, row: usize, columns: &[Column], env: &Env) -> String {
    let members = columns.iter().zip(batch.columns()).map(|(Column { name, ty }, array)| {
        format!("{}:{}", string(name), format(&Datum::from_array(array, row), ty, env))
    });
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
}

/// An array of the row's first values, one for each column, each in its text form.
pub fn text_row(batch: &Changes, row: usize, columns: &[Column], env: &Env) -> String {
    let values = columns.iter().zip(batch.columns()).map(|(column, array)| {
        let mut bytes = Vec::new();
        (array.data_type() != &DataType::Null && array.is_valid(row)).then(|| {
            text::format(array, row, &column.ty, env, &mut bytes);
            String::from_utf8_lossy(&bytes).into_owned()
        })
    });
    Value::from_iter(values).to_string()
}

pub fn columns(columns: &[Column]) -> Value {
    let column =
        |Column { name, ty }: &Column| json!({ "name": name, "type": ty.to_string(), "category": category(ty) });
    columns.iter().map(column).collect()
}

/// What a page may do with the type's values.
pub fn category(ty: &SqlType) -> &'static str {
    match ty {
        SqlType::Date | SqlType::Timestamp(_) | SqlType::TimestampTz(_) => "time",
        SqlType::Bool => "boolean",
        _ if is_number(ty) => "number",
        _ => "text",
    }
}

pub fn error(error: &SqlError) -> Value {
    json!({
        "sqlstate": error.state.code(),
        "message": error.message,
        "detail": error.detail,
        "hint": error.hint,
        "position": error.position.filter(|&position| position > 0),
        "context": error.context,
    })
}

pub fn is_number(ty: &SqlType) -> bool {
    matches!(
        ty,
        SqlType::Int2 | SqlType::Int4 | SqlType::Int8 | SqlType::Float4 | SqlType::Float8 | SqlType::Numeric(_)
    )
}

fn format(value: &Datum, ty: &SqlType, env: &Env) -> String {
    match (value, ty) {
        (Datum::Bool(value), _) => value.to_string(),
        (Datum::Array(values), SqlType::Array(ty)) => {
            format!("[{}]", values.iter().map(|value| format(value, ty, env)).collect::<Vec<_>>().join(","))
        }
        // JSON has line breaks only between its tokens.
        (Datum::Text(document), SqlType::Json | SqlType::Jsonb) => document.replace(['\n', '\r'], " "),
        _ => match text::format_datum(value, ty, env) {
            None => "null".to_owned(),
            // NaN and the infinities are not JSON numbers.
            Some(text) if is_number(ty) && text.ends_with(|c: char| c.is_ascii_digit()) => text,
            Some(text) => string(&text),
        },
    }
}

fn string(text: &str) -> String {
    Value::from(text).to_string()
}
