//! Values to and from PostgreSQL's text format.

use arrow::array::Array;

use crate::number::text::{format_float, parse_float, parse_integer, parse_numeric};
use crate::registry::{Elements, Input};
use crate::{Datum, Env, Number, SqlError, SqlResult, SqlState, SqlType, array, datetime, inet, json, system};

const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";

pub fn parse(text: &str, ty: &SqlType, env: &Env) -> SqlResult<Datum> {
    Ok(match ty {
        SqlType::Bool => Datum::Bool(parse_bool(text)?),
        SqlType::Int2 => Datum::Int(parse_integer::<i16>(text)?.into()),
        SqlType::Int4 => Datum::Int(parse_integer::<i32>(text)?.into()),
        SqlType::Int8 => Datum::Int(parse_integer(text)?),
        SqlType::Float4 => Datum::float(parse_float::<f32>(text, ty)?.into()),
        SqlType::Float8 => Datum::float(parse_float(text, ty)?),
        SqlType::Numeric(decimal) => Datum::Decimal(parse_numeric(text, *decimal)?),
        SqlType::Text | SqlType::Varchar(_) | SqlType::Unknown | SqlType::Json => Datum::text(check_text(text, ty)?),
        SqlType::Jsonb => Datum::Text(json::canonical(text)?),
        SqlType::Bytea => Datum::Bytes(parse_bytea(text)?),
        SqlType::Uuid => Datum::Bytes(parse_uuid(text).ok_or_else(|| invalid_syntax(text, ty))?),
        SqlType::Inet | SqlType::Cidr => Datum::Bytes(inet::parse(text, ty)?),
        SqlType::Date => Datum::Int(datetime::parse_date(text, env)?.into()),
        SqlType::Time | SqlType::Timestamp(_) | SqlType::TimestampTz(_) => Datum::Int(parse_micros(text, ty, env)?),
        SqlType::Interval => Datum::Interval(datetime::parse_interval(text)?),
        SqlType::System(ty) => system::parse_text(text, ty, env)?,
        SqlType::Array(element) => {
            let parse_element = |text: Option<String>| text.map_or(Ok(Datum::Null), |text| parse(&text, element, env));
            Datum::Array(array::parse(text)?.into_iter().map(parse_element).collect::<SqlResult<_>>()?)
        }
    })
}

/// Appends the value at `row`, which is not NULL.
pub fn format(array: &dyn Array, row: usize, ty: &SqlType, env: &Env, out: &mut Vec<u8>) {
    let mut integer = |value: i64| out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    match ty {
        SqlType::Bool => out.push(if bool::at(array, row) { b't' } else { b'f' }),
        SqlType::Int2 => integer(i16::at(array, row).into()),
        SqlType::Int4 => integer(i32::at(array, row).into()),
        SqlType::Int8 => integer(i64::at(array, row)),
        SqlType::Float4 => format_float(f32::at(array, row), 1e6, out),
        SqlType::Float8 => format_float(f64::at(array, row), 1e15, out),
        SqlType::Numeric(_) => Number::at(array, row).write(out),
        SqlType::Text | SqlType::Varchar(_) | SqlType::Unknown | SqlType::Json | SqlType::Jsonb => {
            out.extend_from_slice(<&str>::at(array, row).as_bytes());
        }
        SqlType::Bytea => {
            out.extend_from_slice(b"\\x");
            format_hex(Input::at(array, row), out);
        }
        SqlType::Uuid => {
            for (index, pair) in <&[u8]>::at(array, row).chunks(2).enumerate() {
                out.extend((2..=5).contains(&index).then_some(b'-'));
                format_hex(pair, out);
            }
        }
        SqlType::Inet | SqlType::Cidr => inet::format(Input::at(array, row), ty, out),
        SqlType::Date => datetime::format_date(Input::at(array, row), out),
        SqlType::Time => datetime::format_time(Input::at(array, row), out),
        SqlType::Timestamp(_) => datetime::format_timestamp(Input::at(array, row), out),
        SqlType::TimestampTz(_) => datetime::format_timestamptz(Input::at(array, row), &env.zone, out),
        SqlType::Interval => datetime::format_interval(Input::at(array, row), out),
        SqlType::System(ty) => system::format_text(array, row, ty, env, out),
        SqlType::Array(element) => format_array(Input::at(array, row), element, env, out),
    }
}

/// The text of a value, or `None` for NULL.
pub fn format_datum(value: &Datum, ty: &SqlType, env: &Env) -> Option<String> {
    (!value.is_null()).then(|| {
        let mut out = Vec::new();
        format(&Datum::to_array([value], ty), 0, ty, env, &mut out);
        String::from_utf8_lossy(&out).into_owned()
    })
}

/// Checks that bytes are UTF-8 without NUL.
pub fn from_utf8(bytes: &[u8]) -> SqlResult<&str> {
    let text = simdutf8::compat::from_utf8(bytes).map_err(|error| invalid_byte(bytes[error.valid_up_to()]))?;
    without_nul(text)
}

#[inline]
fn without_nul(text: &str) -> SqlResult<&str> {
    if memchr::memchr(0, text.as_bytes()).is_some() { Err(invalid_byte(0)) } else { Ok(text) }
}

#[cold]
fn invalid_byte(byte: u8) -> SqlError {
    let message = format!("invalid byte sequence for encoding \"UTF8\": 0x{byte:02x}");
    SqlError::new(SqlState::CharacterNotInRepertoire, message)
}

#[cold]
pub(crate) fn invalid_syntax(text: &str, ty: &SqlType) -> SqlError {
    SqlError::new(SqlState::InvalidTextRepresentation, format!("invalid input syntax for type {ty}: \"{text}\""))
}

#[inline]
pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|character| matches!(character, ' ' | '\t'..='\r'))
}

/// The part of `text` to keep, for a type that holds its input as it is.
#[inline]
pub(crate) fn check_text<'a>(text: &'a str, ty: &SqlType) -> SqlResult<&'a str> {
    let text = without_nul(text)?;
    match ty {
        SqlType::Varchar(Some(length)) => {
            let kept = first_characters(text, *length);
            if text[kept.len()..].bytes().any(|byte| byte != b' ') {
                let message = format!("value too long for type {ty:#}");
                return Err(SqlError::new(SqlState::StringDataRightTruncation, message));
            }
            Ok(kept)
        }
        SqlType::Json => json::validate(text).map(|()| text),
        _ => Ok(text),
    }
}

#[inline]
pub(crate) fn first_characters(text: &str, count: u32) -> &str {
    if text.len() <= count as usize {
        return text;
    }
    text.char_indices().nth(count as usize).map_or(text, |(end, _)| &text[..end])
}

/// Reads a time or a timestamp.
#[inline]
pub(crate) fn parse_micros(text: &str, ty: &SqlType, env: &Env) -> SqlResult<i64> {
    match ty {
        SqlType::Timestamp(digits) => Ok(datetime::round_timestamp(datetime::parse_timestamp(text, env)?, *digits)),
        SqlType::TimestampTz(digits) => Ok(datetime::round_timestamp(datetime::parse_timestamptz(text, env)?, *digits)),
        _ => datetime::parse_time(text, env),
    }
}

/// Takes any prefix that is not ambiguous.
pub(crate) fn parse_bool(text: &str) -> SqlResult<bool> {
    const WORDS: [(&str, usize, bool); 8] = [
        ("true", 1, true),
        ("false", 1, false),
        ("1", 1, true),
        ("0", 1, false),
        ("yes", 1, true),
        ("no", 1, false),
        ("on", 2, true),
        ("off", 2, false),
    ];
    let given = trim(text);
    let starts = |word: &str| word.get(..given.len()).is_some_and(|prefix| prefix.eq_ignore_ascii_case(given));
    let found = WORDS.iter().find(|(word, shortest, _)| given.len() >= *shortest && starts(word));
    found.map(|(.., value)| *value).ok_or_else(|| invalid_syntax(text, &SqlType::Bool))
}

fn parse_bytea(text: &str) -> SqlResult<Vec<u8>> {
    if let Some(hex) = text.strip_prefix("\\x") {
        return parse_hex(hex);
    }
    let (mut bytes, mut rest) = (Vec::with_capacity(text.len()), text.as_bytes());
    loop {
        let (byte, length) = match rest {
            [] => return Ok(bytes),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] => {
                ((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'), 4)
            }
            [b'\\', ..] => {
                return Err(SqlError::new(SqlState::InvalidTextRepresentation, "invalid input syntax for type bytea"));
            }
            [byte, ..] => (*byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

/// Reads pairs of digits, with any white space between pairs.
pub(crate) fn parse_hex(text: &str) -> SqlResult<Vec<u8>> {
    let invalid = |message: String| SqlError::new(SqlState::InvalidParameterValue, message);
    let value =
        |digit: char| digit.to_digit(16).ok_or_else(|| invalid(format!("invalid hexadecimal digit: \"{digit}\"")));
    let (mut bytes, mut digits) = (Vec::with_capacity(text.len() / 2), text.chars());
    while let Some(high) = digits.find(|digit| !digit.is_ascii_whitespace()) {
        let high = value(high)?;
        let low = digits.next().ok_or_else(|| invalid("invalid hexadecimal data: odd number of digits".into()))?;
        bytes.push((high << 4 | value(low)?) as u8);
    }
    Ok(bytes)
}

pub(crate) fn format_hex(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend(bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|digit| HEX_DIGITS[usize::from(digit)]));
}

/// Allows braces around the digits, and a hyphen after any group of four.
fn parse_uuid(text: &str) -> Option<Vec<u8>> {
    let mut rest = text.strip_prefix('{').map_or(Some(text), |inner| inner.strip_suffix('}'))?;
    let mut bytes = Vec::with_capacity(16);
    for group in 0..8 {
        let (digits, after) = rest.split_at_checked(4).filter(|(digits, _)| !digits.starts_with('+'))?;
        bytes.extend(u16::from_str_radix(digits, 16).ok()?.to_be_bytes());
        rest = after.strip_prefix('-').filter(|_| group < 7).unwrap_or(after);
    }
    rest.is_empty().then_some(bytes)
}

fn format_array(elements: Elements, ty: &SqlType, env: &Env, out: &mut Vec<u8>) {
    out.push(b'{');
    for index in elements.range.clone() {
        out.extend((index > elements.range.start).then_some(b','));
        if elements.values.is_null(index) {
            out.extend_from_slice(b"NULL");
        } else {
            let start = out.len();
            format(elements.values, index, ty, env, out);
            array::quote_element(out, start);
        }
    }
    out.push(b'}');
}
