//! Bytes that sort as PostgreSQL sorts `jsonb`, which its text does not: `9` comes before `10`, and `1.0` is `1`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray};

use crate::json::unquote;
use crate::json::walk::{children, is_object};
use crate::registry::Param::{Bytea, Jsonb};
use crate::registry::Registry;

pub const JSONB_SORT_KEY: &str = "jsonb_sort_key";

pub fn register(registry: &mut Registry) {
    registry.add(JSONB_SORT_KEY, &[Jsonb], Bytea, |args| args.map1(sort_key)).infallible();
}

pub fn jsonb_sort_keys(values: &ArrayRef) -> ArrayRef {
    Arc::new(values.as_string_view().iter().map(|value| value.map(sort_key)).collect::<BinaryViewArray>())
}

fn sort_key(value: &str) -> Vec<u8> {
    let mut key = Vec::new();
    // An empty array comes before everything, but only at the top.
    if value != "[]" {
        write_key(value, &mut key);
    }
    key
}

/// Null, strings, numbers, booleans, arrays, objects; the last two first by their lengths.
fn write_key(value: &str, key: &mut Vec<u8>) {
    match value.as_bytes()[0] {
        b'n' => key.push(0),
        b'"' => {
            key.push(1);
            key.extend_from_slice(unquote(value).expect("a jsonb string is valid").as_bytes());
            key.push(0);
        }
        b'-' => {
            key.push(2);
            let start = key.len();
            write_magnitude(&value[1..], key);
            key[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
        b'0'..=b'9' => {
            key.push(3);
            write_magnitude(value, key);
        }
        b'f' => key.push(4),
        b't' => key.push(5),
        _ => {
            key.push(6 + u8::from(is_object(value)));
            key.extend_from_slice(&(children(value).count() as u32).to_be_bytes());
            for child in children(value) {
                if is_object(value) {
                    write_key(child.quoted_key, key);
                }
                write_key(child.value, key);
            }
        }
    }
}

/// The canonical form has no exponent and no leading zero but that of `0.5`.
fn write_magnitude(number: &str, key: &mut Vec<u8>) {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    key.extend_from_slice(&(whole.len() as u32).to_be_bytes());
    key.extend(whole.bytes().chain(fraction.trim_end_matches('0').bytes()).chain([0]));
}
