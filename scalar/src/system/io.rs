//! Reading, printing and converting values of the system types.

use arrow::array::{Array, ArrayRef};

use super::calls::no_catalog;
use super::{OID, ObjectKind, SystemType};
use crate::number::text::parse_integer;
use crate::registry::{Args, Elements, Input};
use crate::{CastContext, Column, Datum, Env, SqlError, SqlResult, SqlState, SqlType, binary, text};

pub fn parse_text(written: &str, ty: &SystemType, env: &Env) -> SqlResult<Datum> {
    let vector = |element: &SqlType| {
        written.split_ascii_whitespace().map(|item| text::parse(item, element, env)).collect::<SqlResult<_>>()
    };
    Ok(match ty {
        SystemType::Name => text::parse(written, &SqlType::Text, env)?,
        SystemType::Char => char_datum(char_byte(written)),
        SystemType::Oid => Datum::Int(parse_oid(written)?),
        SystemType::Alias(_) if written == "-" => Datum::Int(0),
        SystemType::Alias(_) if !written.is_empty() && written.bytes().all(|byte| byte.is_ascii_digit()) => {
            Datum::Int(parse_oid(written)?)
        }
        SystemType::Alias(kind) => {
            Datum::Int(env.catalog.as_ref().ok_or_else(no_catalog)?.find_object(*kind, written)?.into())
        }
        SystemType::Int2Vector => Datum::Array(vector(&SqlType::Int2)?),
        SystemType::OidVector => Datum::Array(vector(&OID)?),
        SystemType::Record(_) => return Err(anonymous_record()),
    })
}

/// A negative number stands for the OID with the same 32 bits.
fn parse_oid(written: &str) -> SqlResult<i64> {
    let out_of_range =
        || SqlError::new(SqlState::NumericValueOutOfRange, format!("value \"{written}\" is out of range for type oid"));
    match parse_integer::<i64>(written) {
        Ok(value) if (i64::from(i32::MIN)..=i64::from(u32::MAX)).contains(&value) => Ok(i64::from(value as u32)),
        Err(error) if error.state == SqlState::InvalidTextRepresentation => Err(text::invalid_syntax(written, &OID)),
        _ => Err(out_of_range()),
    }
}

fn anonymous_record() -> SqlError {
    SqlError::unsupported("input of anonymous composite types is not implemented")
}

pub fn format_text(array: &dyn Array, row: usize, ty: &SystemType, env: &Env, out: &mut Vec<u8>) {
    match ty {
        SystemType::Name | SystemType::Char => text::format(array, row, &SqlType::Text, env, out),
        SystemType::Oid => text::format(array, row, &SqlType::Int8, env, out),
        SystemType::Alias(kind) => out.extend(object_name(*kind, i64::at(array, row) as u32, env).into_bytes()),
        SystemType::Int2Vector | SystemType::OidVector => {
            let element = if *ty == SystemType::Int2Vector { SqlType::Int2 } else { OID };
            let Elements { values, range } = Input::at(array, row);
            for index in range.clone() {
                out.extend((index > range.start).then_some(b' '));
                text::format(values, index, &element, env, out);
            }
        }
        SystemType::Record(_) => format_record(Input::at(array, row), out),
    }
}

fn object_name(kind: ObjectKind, oid: u32, env: &Env) -> String {
    let built_in = SqlType::from_oid(oid).filter(|ty| kind == ObjectKind::Type && ty.oid() == oid);
    let name = built_in.map(|ty| ty.to_string()).or_else(|| env.catalog.as_ref()?.object_name(kind, oid));
    name.unwrap_or_else(|| if oid == 0 { "-".to_owned() } else { oid.to_string() })
}

fn format_record(Elements { values, range }: Elements, out: &mut Vec<u8>) {
    let field = |index| match values.is_valid(index).then(|| <&str>::at(values, index)) {
        None => String::new(),
        Some(text) if text.is_empty() || text.contains(|c: char| "\"\\(),".contains(c) || c.is_ascii_whitespace()) => {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\"\""))
        }
        Some(text) => text.to_owned(),
    };
    out.extend(format!("({})", range.map(field).collect::<Vec<_>>().join(",")).into_bytes());
}

/// A `"char"` is one byte, which outside ASCII is written as an octal escape.
fn char_datum(byte: u8) -> Datum {
    match byte {
        0 => Datum::text(""),
        1..128 => Datum::text(char::from(byte).to_string()),
        _ => Datum::text(format!("\\{byte:o}")),
    }
}

fn char_byte(written: &str) -> u8 {
    let escaped = written.strip_prefix('\\').filter(|digits| digits.len() == 3);
    escaped.and_then(|digits| u8::from_str_radix(digits, 8).ok()).or(written.bytes().next()).unwrap_or(0)
}

pub fn parse_binary(bytes: &[u8], ty: &SystemType, env: &Env) -> SqlResult<Datum> {
    match ty {
        SystemType::Char if bytes.len() == 1 => Ok(char_datum(bytes[0])),
        SystemType::Name | SystemType::Char => parse_text(text::from_utf8(bytes)?, ty, env),
        SystemType::Oid | SystemType::Alias(_) => match binary::parse(bytes, &SqlType::Int4, env)? {
            Datum::Int(value) => Ok(Datum::Int((value as u32).into())),
            other => Ok(other),
        },
        SystemType::Int2Vector => binary::parse(bytes, &SqlType::Int2.array_of(), env),
        SystemType::OidVector => binary::parse(bytes, &OID.array_of(), env),
        SystemType::Record(_) => Err(anonymous_record()),
    }
}

pub fn format_binary(array: &dyn Array, row: usize, ty: &SystemType, env: &Env, out: &mut Vec<u8>) {
    match ty {
        SystemType::Name => text::format(array, row, &SqlType::Text, env, out),
        SystemType::Char => out.push(char_byte(<&str>::at(array, row))),
        SystemType::Oid | SystemType::Alias(_) => out.extend((i64::at(array, row) as u32).to_be_bytes()),
        SystemType::Int2Vector => binary::format(array, row, &SqlType::Int2.array_of(), env, out),
        SystemType::OidVector => binary::format(array, row, &OID.array_of(), env, out),
        SystemType::Record(fields) => format_binary_record(Input::at(array, row), fields, env, out),
    }
}

fn format_binary_record(Elements { values, range }: Elements, fields: &[Column], env: &Env, out: &mut Vec<u8>) {
    out.extend((fields.len() as i32).to_be_bytes());
    for (index, Column { ty, .. }) in range.zip(fields) {
        out.extend(ty.oid().to_be_bytes());
        match values.is_valid(index).then(|| text::parse(<&str>::at(values, index), ty, env)) {
            Some(Ok(value)) => {
                let mut bytes = Vec::new();
                binary::format(&Datum::to_array([&value], ty), 0, ty, env, &mut bytes);
                out.extend((bytes.len() as i32).to_be_bytes().into_iter().chain(bytes));
            }
            _ => out.extend((-1_i32).to_be_bytes()),
        }
    }
}

/// A cast from or to a system type. `None` leaves it to the rules for text.
pub fn cast(args: &Args, context: CastContext) -> Option<SqlResult<ArrayRef>> {
    use SqlType::{Array, Int2, Int4, Int8, System, Text};
    use SystemType::{Alias, Char, Name, Oid};
    let out_of_range = || SqlError::new(SqlState::NumericValueOutOfRange, "OID out of range");
    let as_if = |from: SqlType| crate::cast::cast(&Args { types: &[from], ..*args }, context);
    Some(match (&args.types[0], args.result) {
        (System(Name | Char), _) => as_if(Text),
        (_, System(Name)) => crate::cast::cast(&Args { result: &Text, ..*args }, context),
        (Int2, System(Oid | Alias(_))) => args.map1(|value: i16| i64::from(value as u32)),
        (Int4, System(Oid | Alias(_))) => args.map1(|value: i32| i64::from(value as u32)),
        (Int8, System(Oid | Alias(_))) => {
            args.map1(|value: i64| u32::try_from(value).map(i64::from).map_err(|_| out_of_range()))
        }
        (System(Oid | Alias(_)), Int4) => args.map1(|value: i64| value as i32),
        (from, Array(_)) => as_if(from.vector_element()?.clone().array_of()),
        _ => return None,
    })
}
