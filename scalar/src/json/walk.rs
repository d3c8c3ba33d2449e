//! Moves through JSON text that is known to be valid, without building a tree.

use std::borrow::Cow;

use super::unquote;
use crate::SqlResult;

/// A value inside an array or an object.
#[derive(Clone, Copy)]
pub struct Child<'a> {
    /// With its quotes; empty in an array.
    pub quoted_key: &'a str,
    pub value: &'a str,
}

impl<'a> Child<'a> {
    pub fn key(&self) -> SqlResult<Cow<'a, str>> {
        unquote(self.quoted_key)
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.key().is_ok_and(|own| own == key)
    }
}

pub fn is_object(value: &str) -> bool {
    value.starts_with('{')
}

pub fn is_array(value: &str) -> bool {
    value.starts_with('[')
}

pub fn is_scalar(value: &str) -> bool {
    !is_object(value) && !is_array(value)
}

/// The elements of an array or the members of an object; a scalar has none. No value has space around it.
pub fn children(value: &str) -> impl Iterator<Item = Child<'_>> {
    let has_keys = is_object(value);
    let mut rest = if is_scalar(value) { "" } else { &value[1..value.len() - 1] };
    let mut take = move || {
        let start = rest.trim_start_matches([' ', '\t', '\n', '\r', ',', ':']);
        let value;
        (value, rest) = start.split_at(value_length(start.as_bytes()));
        (!value.is_empty()).then_some(value)
    };
    std::iter::from_fn(move || Some(Child { quoted_key: if has_keys { take()? } else { "" }, value: take()? }))
}

fn value_length(text: &[u8]) -> usize {
    let (mut at, mut depth) = (0, 0);
    while let Some(byte) = text.get(at) {
        match byte {
            b' ' | b'\t' | b'\n' | b'\r' | b',' | b':' if depth == 0 => break,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b'"' => loop {
                at += 1 + memchr::memchr2(b'"', b'\\', &text[at + 1..]).expect("a string is closed");
                if text[at] == b'"' {
                    break;
                }
                at += 1;
            },
            _ => {}
        }
        at += 1;
    }
    at
}

/// Of members with the same key, which only `json` has, the last counts.
pub fn member<'a>(value: &'a str, key: &str) -> Option<&'a str> {
    is_object(value).then(|| children(value).filter(|child| child.has_key(key)).last())?.map(|child| child.value)
}

/// Counts from 0, or from -1 at the end.
pub fn element(value: &str, index: i32) -> Option<&str> {
    let from_start = usize::try_from(index).ok();
    let index = from_start.or_else(|| children(value).count().checked_sub(index.unsigned_abs() as usize))?;
    is_array(value).then(|| children(value).nth(index))?.map(|child| child.value)
}

/// One step of a path, which is a key or an index as the value requires.
pub fn step<'a>(value: &'a str, step: &str) -> Option<&'a str> {
    if is_array(value) { element(value, step.trim_start().parse().ok()?) } else { member(value, step) }
}

/// What the `->>` operator gives: a string's contents, NULL for null, and otherwise the JSON.
pub fn as_text(value: &str) -> SqlResult<Option<Cow<'_, str>>> {
    match value.as_bytes()[0] {
        b'"' => unquote(value).map(Some),
        b'n' => Ok(None),
        _ => Ok(Some(Cow::Borrowed(value))),
    }
}
