//! Functions over `bytea`, hashes, and `uuid`.

use arrow::array::ArrayRef;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use md5::{Digest, Md5};
use sha2::{Sha224, Sha256, Sha384, Sha512};

use super::text::clamp_span;
use super::{check_size, invalid_parameter};
use crate::registry::Param::{Bytea, Int4, Int8, Text, Uuid};
use crate::registry::{Args, Registry};
use crate::{Datum, Env, SqlError, SqlResult, SqlState, SqlType, Volatility, text};

/// The characters in a line of base64, as in MIME.
const BASE64_LINE: usize = 76;

pub fn register(registry: &mut Registry) {
    for name in ["length", "octet_length"] {
        registry.add(name, &[Bytea], Int4, |args| args.map1(|bytes: &[u8]| bytes.len() as i32)).infallible();
    }
    registry.add("bit_length", &[Bytea], Int4, |args| args.map1(|bytes: &[u8]| (bytes.len() as i32).saturating_mul(8)));
    registry.add("bit_count", &[Bytea], Int8, |args| {
        args.map1(|bytes: &[u8]| bytes.iter().map(|byte| i64::from(byte.count_ones())).sum::<i64>())
    });
    registry.add("||", &[Bytea, Bytea], Bytea, |args| {
        args.map2(|left: &[u8], right: &[u8]| check_size(left.len() + right.len()).map(|()| [left, right].concat()))
    });
    for name in ["substring", "substr"] {
        registry.add(name, &[Bytea, Int4], Bytea, |args| args.map2(|bytes, start| substring(bytes, start, None)));
        registry.add(name, &[Bytea, Int4, Int4], Bytea, |args| {
            args.map3(|bytes, start, count| substring(bytes, start, Some(count)))
        });
    }
    registry.add("position", &[Bytea, Bytea], Int4, |args| {
        args.map2(|bytes, needle| memchr::memmem::find(bytes, needle).map_or(0, |offset| offset as i32 + 1))
    });
    registry.add("btrim", &[Bytea, Bytea], Bytea, |args| args.map2(|bytes, set| trim_end(trim_start(bytes, set), set)));
    registry.add("ltrim", &[Bytea, Bytea], Bytea, |args| args.map2(trim_start));
    registry.add("rtrim", &[Bytea, Bytea], Bytea, |args| args.map2(trim_end));
    registry.add("get_byte", &[Bytea, Int4], Int4, |args| {
        args.map2(|bytes: &[u8], index: i32| within(index.into(), bytes.len()).map(|index| i32::from(bytes[index])))
    });
    registry.add("get_bit", &[Bytea, Int8], Int4, |args| {
        args.map2(|bytes: &[u8], index| {
            within(index, bytes.len() * 8).map(|bit| i32::from(bytes[bit / 8] >> (bit % 8) & 1))
        })
    });
    registry.add("set_byte", &[Bytea, Int4, Int4], Bytea, |args| {
        args.map3(|bytes: &[u8], index: i32, value: i32| {
            within(index.into(), bytes.len())
                .map(|index| [&bytes[..index], &[value as u8], &bytes[index + 1..]].concat())
        })
    });
    registry.add("encode", &[Bytea, Text], Text, |args| args.write2(encode));
    registry.add("decode", &[Text, Text], Bytea, |args| args.map2(decode));
    registry.add("convert_to", &[Text, Text], Bytea, |args| {
        args.map2(|text: &str, encoding| require_utf8(encoding).map(|()| text.as_bytes()))
    });
    registry.add("convert_from", &[Bytea, Text], Text, |args| {
        args.map2(|bytes, encoding| require_utf8(encoding).and_then(|()| text::from_utf8(bytes)))
    });

    registry.add("md5", &[Text], Text, |args| args.write1(|text: &str, out| write_hex(&Md5::digest(text), out)));
    registry.add("md5", &[Bytea], Text, |args| args.write1(|bytes: &[u8], out| write_hex(&Md5::digest(bytes), out)));
    registry.add("sha224", &[Bytea], Bytea, hash::<Sha224>).infallible();
    registry.add("sha256", &[Bytea], Bytea, hash::<Sha256>).infallible();
    registry.add("sha384", &[Bytea], Bytea, hash::<Sha384>).infallible();
    registry.add("sha512", &[Bytea], Bytea, hash::<Sha512>).infallible();
    registry
        .add("gen_random_uuid", &[], Uuid, |args| {
            args.map_rows(|_| uuid::Builder::from_random_bytes(rand::random()).as_uuid().as_bytes().to_vec())
        })
        .volatility(Volatility::Volatile);
}

fn hash<D: Digest>(args: &Args) -> SqlResult<ArrayRef> {
    args.map1(|bytes: &[u8]| D::digest(bytes).to_vec())
}

fn substring(bytes: &[u8], start: i32, count: Option<i32>) -> SqlResult<&[u8]> {
    let (skipped, taken) = clamp_span(start, count)?;
    let rest = bytes.get(skipped..).unwrap_or_default();
    Ok(rest.get(..taken).unwrap_or(rest))
}

fn trim_start<'a>(bytes: &'a [u8], set: &[u8]) -> &'a [u8] {
    &bytes[bytes.iter().take_while(|byte| set.contains(byte)).count()..]
}

fn trim_end<'a>(bytes: &'a [u8], set: &[u8]) -> &'a [u8] {
    &bytes[..bytes.iter().rposition(|byte| !set.contains(byte)).map_or(0, |last| last + 1)]
}

fn within(index: i64, length: usize) -> SqlResult<usize> {
    usize::try_from(index).ok().filter(|index| *index < length).ok_or_else(|| {
        SqlError::new(
            SqlState::ArraySubscriptError,
            format!("index {index} out of valid range, 0..{}", length as i64 - 1),
        )
    })
}

fn require_utf8(encoding: &str) -> SqlResult<()> {
    match encoding.to_ascii_lowercase().as_str() {
        "utf8" | "utf-8" | "unicode" => Ok(()),
        _ => Err(SqlError::unsupported(format!("encoding \"{encoding}\" is not supported")).hint("Use UTF8.")),
    }
}

fn write_hex(bytes: &[u8], out: &mut String) -> SqlResult<()> {
    let mut digits = std::mem::take(out).into_bytes();
    text::format_hex(bytes, &mut digits);
    *out = String::from_utf8(digits).expect("hexadecimal digits are ASCII");
    Ok(())
}

fn unknown_format(format: &str) -> SqlError {
    invalid_parameter(format!("unrecognized encoding: \"{format}\"")).hint("Use hex, base64 or escape.")
}

fn encode(bytes: &[u8], format: &str, out: &mut String) -> SqlResult<()> {
    if format.eq_ignore_ascii_case("hex") {
        write_hex(bytes, out)?;
    } else if format.eq_ignore_ascii_case("base64") {
        for line in bytes.chunks(BASE64_LINE / 4 * 3) {
            BASE64.encode_string(line, out);
            out.extend((line.len() == BASE64_LINE / 4 * 3).then_some('\n'));
        }
    } else if format.eq_ignore_ascii_case("escape") {
        for &byte in bytes {
            match byte {
                0 | 0x80.. => out.push_str(&format!("\\{byte:03o}")),
                b'\\' => out.push_str("\\\\"),
                _ => out.push(char::from(byte)),
            }
        }
    } else {
        return Err(unknown_format(format));
    }
    check_size(out.len())
}

fn decode(text: &str, format: &str) -> SqlResult<Datum> {
    match format.to_ascii_lowercase().as_str() {
        "hex" => text::parse_hex(text).map(Datum::Bytes),
        "escape" if text.starts_with("\\x") => {
            Err(SqlError::new(SqlState::InvalidTextRepresentation, "invalid input syntax for type bytea"))
        }
        "escape" => text::parse(text, &SqlType::Bytea, &Env::default()),
        "base64" => BASE64
            .decode(text.split_ascii_whitespace().collect::<String>())
            .map(Datum::Bytes)
            .map_err(|error| invalid_parameter("invalid base64 sequence").detail(error.to_string())),
        _ => Err(unknown_format(format)),
    }
}
