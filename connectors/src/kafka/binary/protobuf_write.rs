//! Rows as Protobuf messages. Columns go to the fields with their names, and NULL leaves a field out.

use arrow::array::{Array, ArrayRef, AsArray};
use millrace_scalar::{Datum, Env, SqlError, SqlResult, SqlState, SqlType, text};
use prost::Message;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value};

use super::{Field, Shape, check_name};

const TIMESTAMP: &str = "google.protobuf.Timestamp";
/// It holds the years 1 to 9999.
const TIMESTAMP_MICROS: std::ops::Range<i64> = -62_135_596_800_000_000..253_402_300_800_000_000;

/// The schema of a sink that names none.
pub(super) fn schema(name: &str, fields: &[Field]) -> SqlResult<String> {
    let mut text = "syntax = \"proto3\";\npackage millrace;\nimport \"google/protobuf/timestamp.proto\";\n".to_owned();
    let mut messages = vec![(name, fields)];
    let mut next = 0;
    while let Some(&(name, fields)) = messages.get(next) {
        text += &format!("\nmessage {name} {{\n");
        for (field, number) in fields.iter().zip(1..) {
            let (label, ty) = match &field.shape {
                Shape::Value(SqlType::Array(element)) => ("repeated", type_name(element)),
                Shape::Value(ty) => ("optional", type_name(ty)),
                Shape::Record { name, fields } => {
                    let is_new = messages.iter().all(|(known, _)| known != name);
                    messages.extend(is_new.then_some((*name, fields.as_slice())));
                    ("optional", *name)
                }
            };
            text += &format!("  {label} {ty} {} = {number};\n", check_name(&field.name)?);
        }
        text += "}\n";
        next += 1;
    }
    Ok(text)
}

fn type_name(ty: &SqlType) -> &'static str {
    match ty {
        SqlType::Bool => "bool",
        SqlType::Int2 | SqlType::Int4 => "int32",
        SqlType::Int8 => "int64",
        SqlType::Float4 => "float",
        SqlType::Float8 => "double",
        SqlType::Bytea => "bytes",
        SqlType::Timestamp(_) | SqlType::TimestampTz(_) => TIMESTAMP,
        _ => "string",
    }
}

pub(super) struct Mapping {
    message: MessageDescriptor,
    /// Each with its column.
    fields: Vec<(FieldDescriptor, usize, Content)>,
}

enum Content {
    Value(SqlType),
    Message(Mapping),
}

impl Mapping {
    pub fn new(message: &MessageDescriptor, fields: Vec<Field>) -> SqlResult<Self> {
        let map = |Field { name, column, shape }| {
            let in_any_case = || message.fields().find(|field| field.name().eq_ignore_ascii_case(&name));
            let field = message.get_field_by_name(&name).or_else(in_any_case).ok_or_else(|| {
                SqlError::new(
                    SqlState::UndefinedColumn,
                    format!("message {} has no field \"{name}\"", message.full_name()),
                )
            })?;
            let content = match (shape, field.kind()) {
                (Shape::Record { fields, .. }, Kind::Message(inner)) if !field.is_list() && !field.is_map() => {
                    Content::Message(Self::new(&inner, fields)?)
                }
                (Shape::Value(SqlType::Array(element)), kind) if field.is_list() && fits(&element, &kind) => {
                    Content::Value(*element)
                }
                (Shape::Value(ty), kind) if !field.is_list() && fits(&ty, &kind) => Content::Value(ty),
                _ => {
                    let message = format!("column \"{name}\" does not fit the type of field {}", field.full_name());
                    return Err(SqlError::new(SqlState::DatatypeMismatch, message));
                }
            };
            Ok((field, column, content))
        };
        Ok(Self { message: message.clone(), fields: fields.into_iter().map(map).collect::<SqlResult<_>>()? })
    }

    pub fn write(&self, columns: &[ArrayRef], row: usize, out: &mut Vec<u8>) -> SqlResult<()> {
        self.build(columns, row)?.encode(out).map_err(|error| SqlError::internal(error.to_string()))
    }

    fn build(&self, columns: &[ArrayRef], row: usize) -> SqlResult<DynamicMessage> {
        let mut message = DynamicMessage::new(self.message.clone());
        for (field, column, content) in self.fields.iter().filter(|(_, column, _)| columns[*column].is_valid(row)) {
            let (array, kind) = (&columns[*column], field.kind());
            let value = match content {
                Content::Message(inner) => Some(Value::Message(inner.build(columns, row)?)),
                Content::Value(ty) if field.is_list() => {
                    let elements = array.as_list::<i32>().value(row);
                    let values = (0..elements.len()).map(|index| convert(&elements, index, ty, &kind));
                    values.collect::<Option<_>>().map(Value::List)
                }
                Content::Value(ty) => convert(array, row, ty, &kind),
            };
            let unfit = || {
                SqlError::new(SqlState::DataException, format!("a value does not fit field {}", field.full_name()))
                    .detail("It is out of the field's range, is not one of its choices, or is a NULL in an array.")
            };
            message.set_field(field, value.ok_or_else(unfit)?);
        }
        Ok(message)
    }
}

fn fits(ty: &SqlType, kind: &Kind) -> bool {
    let is_integer = matches!(ty, SqlType::Int2 | SqlType::Int4 | SqlType::Int8);
    match kind {
        Kind::String => true,
        Kind::Bool => *ty == SqlType::Bool,
        Kind::Bytes => *ty == SqlType::Bytea,
        Kind::Float | Kind::Double => {
            is_integer || matches!(ty, SqlType::Float4 | SqlType::Float8 | SqlType::Numeric(_))
        }
        Kind::Enum(_) => is_integer || matches!(ty, SqlType::Text | SqlType::Varchar(_)),
        Kind::Message(message) => message.full_name() == TIMESTAMP && type_name(ty) == TIMESTAMP,
        _ => is_integer || matches!(ty, SqlType::Numeric(_)),
    }
}

/// The type fits the kind.
fn convert(array: &ArrayRef, row: usize, ty: &SqlType, kind: &Kind) -> Option<Value> {
    let datum = Datum::from_array(array, row);
    let printed = || text::format_datum(&datum, ty, &Env::default());
    let integer = || if let Datum::Int(value) = datum { Some(i128::from(value)) } else { printed()?.parse().ok() };
    let float = || if let Datum::Float(value) = datum { Some(value.get()) } else { printed()?.parse().ok() };
    Some(match (kind, &datum) {
        (Kind::String, _) => Value::String(printed()?),
        (Kind::Bool, Datum::Bool(value)) => Value::Bool(*value),
        (Kind::Bytes, Datum::Bytes(bytes)) => Value::Bytes(bytes.clone().into()),
        (Kind::Float, _) => Value::F32(float()? as f32),
        (Kind::Double, _) => Value::F64(float()?),
        (Kind::Int32 | Kind::Sint32 | Kind::Sfixed32, _) => Value::I32(integer()?.try_into().ok()?),
        (Kind::Int64 | Kind::Sint64 | Kind::Sfixed64, _) => Value::I64(integer()?.try_into().ok()?),
        (Kind::Uint32 | Kind::Fixed32, _) => Value::U32(integer()?.try_into().ok()?),
        (Kind::Uint64 | Kind::Fixed64, _) => Value::U64(integer()?.try_into().ok()?),
        (Kind::Enum(choices), Datum::Text(name)) => Value::EnumNumber(choices.get_value_by_name(name)?.number()),
        (Kind::Enum(_), _) => Value::EnumNumber(integer()?.try_into().ok()?),
        (Kind::Message(descriptor), Datum::Int(micros)) if TIMESTAMP_MICROS.contains(micros) => {
            let mut timestamp = DynamicMessage::new(descriptor.clone());
            timestamp.set_field_by_number(1, Value::I64(micros.div_euclid(1_000_000)));
            timestamp.set_field_by_number(2, Value::I32(micros.rem_euclid(1_000_000) as i32 * 1000));
            Value::Message(timestamp)
        }
        _ => return None,
    })
}
