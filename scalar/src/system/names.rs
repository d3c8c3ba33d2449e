//! The functions for reading catalogs that need nothing but their arguments.

use arrow::array::ArrayRef;

use crate::library::invalid_parameter;
use crate::registry::Param::{ArrayOf, Bool, Int8, Numeric, Text};
use crate::registry::{Args, Registry};
use crate::{Datum, Number, SqlResult};

pub(super) fn register(registry: &mut Registry) {
    registry.add("parse_ident", &[Text], ArrayOf(&Text), split_names);
    registry.add("parse_ident", &[Text, Bool], ArrayOf(&Text), split_names);
    registry.add("pg_size_pretty", &[Int8], Text, |args| args.map1(pretty_size)).infallible();
    registry
        .add("pg_size_pretty", &[Numeric], Text, |args| args.map1(|bytes: Number| pretty_size(bytes.to_f64() as i64)));
}

fn split_names(args: &Args) -> SqlResult<ArrayRef> {
    let split = |row: usize| match (args.operands[0].datum(row), args.operands.get(1).map(|flag| flag.datum(row))) {
        (Datum::Text(text), is_strict) if is_strict != Some(Datum::Null) => {
            let names = parse_ident(&text, is_strict != Some(Datum::Bool(false)))?;
            Ok(Datum::Array(names.into_iter().map(Datum::Text).collect()))
        }
        _ => Ok(Datum::Null),
    };
    Ok(Datum::to_array(&(0..args.len).map(split).collect::<SqlResult<Vec<_>>>()?, args.result))
}

/// The parts of a dotted name, each unquoted or else folded to lower case. Unless `is_strict`, anything may follow.
pub fn parse_ident(text: &str, is_strict: bool) -> SqlResult<Vec<String>> {
    let invalid = || invalid_parameter(format!("string is not a valid identifier: \"{text}\""));
    let is_start = |c: char| c.is_ascii_alphabetic() || c == '_' || !c.is_ascii();
    let (mut names, mut rest) = (Vec::new(), text.trim_ascii_start());
    loop {
        let mut name = String::new();
        if rest.starts_with(is_start) {
            let end = rest.find(|c| !(is_start(c) || c.is_ascii_digit() || c == '$')).unwrap_or(rest.len());
            (name, rest) = (rest[..end].to_ascii_lowercase(), &rest[end..]);
        } else {
            while let Some(quoted) = rest.strip_prefix('"') {
                let (part, after) = quoted.split_once('"').ok_or_else(invalid)?;
                name.extend([part, if after.starts_with('"') { "\"" } else { "" }]);
                rest = after;
            }
        }
        if name.is_empty() {
            return Err(invalid());
        }
        names.push(name);
        rest = rest.trim_ascii_start();
        match rest.strip_prefix('.') {
            Some(after) => rest = after.trim_ascii_start(),
            None if rest.is_empty() || !is_strict => return Ok(names),
            None => return Err(invalid()),
        }
    }
}

/// In the smallest unit that needs no more than about four digits, rounded half away from zero.
fn pretty_size(bytes: i64) -> String {
    if bytes.unsigned_abs() < 10 * 1024 {
        return format!("{bytes} bytes");
    }
    let (mut halves, mut units) = (bytes / 512, ["kB", "MB", "GB", "TB", "PB"].as_slice());
    while let [_, larger @ ..] = units
        && !larger.is_empty()
        && halves.abs() >= 20 * 1024 - 1
    {
        (halves, units) = (halves / 1024, larger);
    }
    format!("{} {}", (halves + halves.signum()) / 2, units[0])
}
