//! Rows in Avro. Every field may be null and has that as its default, so that adding or dropping a column is a
//! compatible change.

use arrow::array::{Array, ArrayRef, AsArray};
use millrace_scalar::{Datum, Env, SqlResult, SqlType, text};
use num_bigint::BigInt;
use serde_json::{Value, json};

use super::{Field, Shape, check_name, write_long};

pub(super) fn schema(name: &str, fields: &[Field]) -> SqlResult<String> {
    record_schema(name, fields, &mut Vec::new()).map(|schema| schema.to_string())
}

fn record_schema<'a>(name: &'a str, fields: &'a [Field], defined: &mut Vec<&'a str>) -> SqlResult<Value> {
    if defined.contains(&name) {
        return Ok(name.into());
    }
    defined.push(name);
    let field = |field: &'a Field| {
        let ty = match &field.shape {
            Shape::Value(ty) => type_schema(ty),
            Shape::Record { name, fields } => record_schema(name, fields, defined)?,
        };
        Ok(json!({ "name": check_name(&field.name)?, "type": ["null", ty], "default": null }))
    };
    let fields = fields.iter().map(field).collect::<SqlResult<Vec<_>>>()?;
    Ok(json!({ "type": "record", "name": name, "namespace": "millrace", "fields": fields }))
}

fn type_schema(ty: &SqlType) -> Value {
    let logical = |base, name| json!({ "type": base, "logicalType": name });
    match ty {
        SqlType::Bool => "boolean".into(),
        SqlType::Int2 | SqlType::Int4 => "int".into(),
        SqlType::Int8 => "long".into(),
        SqlType::Float4 => "float".into(),
        SqlType::Float8 => "double".into(),
        SqlType::Bytea => "bytes".into(),
        SqlType::Numeric(Some(it)) => {
            json!({ "type": "bytes", "logicalType": "decimal", "precision": it.precision, "scale": it.scale })
        }
        SqlType::Date => logical("int", "date"),
        SqlType::Time => logical("long", "time-micros"),
        SqlType::Timestamp(_) => logical("long", "local-timestamp-micros"),
        SqlType::TimestampTz(_) => logical("long", "timestamp-micros"),
        SqlType::Uuid => logical("string", "uuid"),
        SqlType::Array(element) => json!({ "type": "array", "items": ["null", type_schema(element)] }),
        _ => "string".into(),
    }
}

pub(super) fn write_record(fields: &[Field], columns: &[ArrayRef], row: usize, out: &mut Vec<u8>) {
    for Field { column, shape, .. } in fields {
        let array = &columns[*column];
        write_long(array.is_valid(row).into(), out);
        match shape {
            _ if array.is_null(row) => {}
            Shape::Value(ty) => write_value(array, row, ty, out),
            Shape::Record { fields, .. } => write_record(fields, columns, row, out),
        }
    }
}

fn write_value(array: &ArrayRef, row: usize, ty: &SqlType, out: &mut Vec<u8>) {
    use SqlType::{Date, Int2, Int4, Int8, Time, Timestamp, TimestampTz};
    match ty {
        SqlType::Text | SqlType::Varchar(_) => return write_sized(array.as_string_view().value(row).as_bytes(), out),
        SqlType::Array(element) => return write_array(&array.as_list::<i32>().value(row), element, out),
        _ => {}
    }
    match (ty, Datum::from_array(array, row)) {
        (SqlType::Bool, Datum::Bool(value)) => out.push(value.into()),
        (Int2 | Int4 | Int8 | Date | Time | Timestamp(_) | TimestampTz(_), Datum::Int(value)) => write_long(value, out),
        (SqlType::Float4, Datum::Float(value)) => out.extend((value.get() as f32).to_le_bytes()),
        (SqlType::Float8, Datum::Float(value)) => out.extend(value.get().to_le_bytes()),
        (SqlType::Bytea, Datum::Bytes(bytes)) => write_sized(&bytes, out),
        (SqlType::Numeric(Some(_)), Datum::Decimal(digits)) => {
            write_sized(&BigInt::from(digits.as_i128()).to_signed_bytes_be(), out);
        }
        _ => {
            let mut printed = Vec::new();
            text::format(array, row, ty, &Env::default(), &mut printed);
            write_sized(&printed, out);
        }
    }
}

fn write_array(elements: &ArrayRef, ty: &SqlType, out: &mut Vec<u8>) {
    if !elements.is_empty() {
        write_long(elements.len() as i64, out);
    }
    for index in 0..elements.len() {
        write_long(elements.is_valid(index).into(), out);
        if elements.is_valid(index) {
            write_value(elements, index, ty, out);
        }
    }
    write_long(0, out);
}

fn write_sized(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}
