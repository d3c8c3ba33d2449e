//! Measures text, and takes parts of it without copying.

use arrow::array::ArrayRef;

use super::needle::Needle;
use super::{char_count, char_offset};
use crate::library::lists::text_lists;
use crate::library::memo::Memo;
use crate::library::texts::slice_texts;
use crate::library::{invalid_parameter, literal_int};
use crate::registry::Param::{ArrayOf, Bool, Int4, Text};
use crate::registry::{Args, Registry};
use crate::{SqlError, SqlResult, SqlState};

pub fn register(registry: &mut Registry) {
    for name in ["length", "char_length", "character_length"] {
        registry.add(name, &[Text], Int4, |args| args.map1(|text| char_count(text) as i32)).infallible();
    }
    registry.add("octet_length", &[Text], Int4, |args| args.map1(|text: &str| text.len() as i32)).infallible();
    registry.add("bit_length", &[Text], Int4, |args| args.map1(|text: &str| (text.len() as i32).saturating_mul(8)));
    registry.add("ascii", &[Text], Int4, |args| args.map1(|text: &str| text.chars().next().map_or(0, |c| c as i32)));
    for name in ["position", "strpos"] {
        registry.add(name, &[Text, Text], Int4, position).infallible();
    }
    for name in ["starts_with", "^@"] {
        registry
            .add(name, &[Text, Text], Bool, |args| args.map2(|text: &str, prefix: &str| text.starts_with(prefix)))
            .infallible();
    }
    for name in ["substring", "substr"] {
        registry.add(name, &[Text, Int4], Text, substring).infallible();
        registry
            .add(name, &[Text, Int4, Int4], Text, substring)
            .infallible_if(|args| literal_int(&args[2]).is_some_and(|count| count >= 0));
    }
    registry
        .add("left", &[Text, Int4], Text, |args| cut(args, |text, count| &text[..boundary(text, count)]))
        .infallible();
    registry.add("right", &[Text, Int4], Text, |args| cut(args, right)).infallible();
    for params in [&[Text][..], &[Text, Text]] {
        registry.add("btrim", params, Text, |args| trim(args, true, true)).infallible();
        registry.add("ltrim", params, Text, |args| trim(args, true, false)).infallible();
        registry.add("rtrim", params, Text, |args| trim(args, false, true)).infallible();
    }
    registry
        .add("split_part", &[Text, Text, Int4], Text, split_part)
        .infallible_if(|args| literal_int(&args[2]).is_some_and(|position| position != 0));
    for params in [&[Text, Text][..], &[Text, Text, Text]] {
        registry.add("string_to_array", params, ArrayOf(&Text), split_to_lists).takes_nulls();
    }
}

fn position(args: &Args) -> SqlResult<ArrayRef> {
    let mut needles = Memo::new();
    args.map2(|text: &str, needle| -> SqlResult<i32> {
        let found = needles.get(needle, |needle| Ok(Needle::new(needle)))?.find(text);
        Ok(found.map_or(0, |offset| char_count(&text[..offset]) as i32 + 1))
    })
}

/// How many to skip and to take, for `count` from the position `start`, which may lie before the first.
#[inline]
pub fn clamp_span(start: i32, count: Option<i32>) -> SqlResult<(usize, usize)> {
    let (start, first) = (i64::from(start), i64::from(start.max(1)));
    let taken = match count {
        None => usize::MAX,
        Some(..0) => return Err(SqlError::new(SqlState::SubstringError, "negative substring length not allowed")),
        Some(count) => (start + i64::from(count) - first).max(0) as usize,
    };
    Ok((first as usize - 1, taken))
}

fn substring(args: &Args) -> SqlResult<ArrayRef> {
    let (starts, counts) = (args.reader(1), (args.operands.len() > 2).then(|| args.reader(2)));
    slice_texts(args, |text, row| {
        let (skipped, taken) = clamp_span(starts.get(row), counts.as_ref().map(|counts| counts.get(row)))?;
        let rest = &text[char_offset(text, skipped)..];
        Ok(Some(&rest[..char_offset(rest, taken)]))
    })
}

fn cut(args: &Args, part: impl Fn(&str, i64) -> &str) -> SqlResult<ArrayRef> {
    let counts = args.reader::<i32>(1);
    slice_texts(args, |text, row| Ok(Some(part(text, counts.get(row).into()))))
}

/// The offset after so many characters, or if negative, before so many from the end.
fn boundary(text: &str, count: i64) -> usize {
    match usize::try_from(count) {
        Ok(count) => char_offset(text, count),
        Err(_) => text.char_indices().nth_back((-count - 1) as usize).map_or(0, |(offset, _)| offset),
    }
}

fn right(text: &str, count: i64) -> &str {
    if count == 0 { "" } else { &text[boundary(text, -count)..] }
}

fn trim(args: &Args, start: bool, end: bool) -> SqlResult<ArrayRef> {
    let sets = (args.operands.len() > 1).then(|| args.reader::<&str>(1));
    slice_texts(args, |text, row| {
        let set = sets.as_ref().map_or(" ", |sets| sets.get(row));
        let is_trimmed = |character| set.chars().any(|member| member == character);
        let text = if start { text.trim_start_matches(is_trimmed) } else { text };
        Ok(Some(if end { text.trim_end_matches(is_trimmed) } else { text }))
    })
}

fn split_part(args: &Args) -> SqlResult<ArrayRef> {
    let (delimiters, positions, mut needles) = (args.reader(1), args.reader::<i32>(2), Memo::new());
    slice_texts(args, |text, row| {
        let delimiter = needles.get(delimiters.get(row), |delimiter| Ok(Needle::new(delimiter)))?;
        let mut remaining = positions.get(row);
        if remaining == 0 {
            return Err(invalid_parameter("field position must not be zero"));
        }
        if remaining < 0 {
            remaining += 1;
            delimiter.split(text, |_| {
                remaining += 1;
                true
            });
        }
        let mut found = "";
        delimiter.split(text, |piece| {
            if remaining == 1 {
                found = piece;
            }
            remaining = remaining.saturating_sub(1);
            remaining > 0
        });
        Ok(Some(found))
    })
}

/// A NULL delimiter splits into characters; pieces equal to a third argument become NULL.
pub fn split_to_lists(args: &Args) -> SqlResult<ArrayRef> {
    let (texts, delimiters) = (args.reader::<Option<&str>>(0), args.reader::<Option<&str>>(1));
    let markers = (args.operands.len() > 2).then(|| args.reader::<Option<&str>>(2));
    let mut needles = Memo::new();
    text_lists(args, |row, out| {
        let Some(text) = texts.get(row) else { return Ok(false) };
        let marker = markers.as_ref().and_then(|markers| markers.get(row));
        let mut push = |piece| out.push(row, Some(piece).filter(|piece| Some(*piece) != marker));
        let mut outcome = Ok(());
        match delimiters.get(row) {
            Some(delimiter) if !text.is_empty() => {
                needles.get(delimiter, |delimiter| Ok(Needle::new(delimiter)))?.split(text, |piece| {
                    outcome = push(piece);
                    outcome.is_ok()
                });
            }
            _ => outcome = text.split_inclusive(|_| true).try_for_each(push),
        }
        outcome.map(|()| true)
    })
}
