//! Rows of a result as JSON.

use millrace_incremental::Changes;
use millrace_scalar::{Column, Datum, Env, SqlType, text};

/// On one line.
pub fn object(batch: &Changes, row: usize, columns: &[Column], env: &Env) -> String {
    let members = columns.iter().zip(batch.columns()).map(|(Column { name, ty }, array)| {
        format!("{}:{}", string(name), format(&Datum::from_array(array, row), ty, env))
    });
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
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
    serde_json::Value::from(text).to_string()
}
