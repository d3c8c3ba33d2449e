//! The operators and functions over regular expressions.

use std::ops::Range;

use arrow::array::ArrayRef;

use super::translate::similar_to_regex;
use super::{Flags, Matchers};
use crate::library::lists::{Lists, strict_text_lists};
use crate::library::text::{char_count, char_offset};
use crate::library::texts::{Texts, build_texts, slice_texts};
use crate::library::{check_size, invalid_parameter, literal_text};
use crate::registry::Param::{ArrayOf, Bool, Int4, Text};
use crate::registry::{Args, Registry};
use crate::{Expr, SqlResult, SqlType};

pub fn register(registry: &mut Registry) {
    registry.add("~", &[Text, Text], Bool, |args| test(args, "", true)).infallible_if(is_plain);
    registry.add("!~", &[Text, Text], Bool, |args| test(args, "", false)).infallible_if(is_plain);
    registry.add("~*", &[Text, Text], Bool, |args| test(args, "i", true)).infallible_if(is_plain);
    registry.add("!~*", &[Text, Text], Bool, |args| test(args, "i", false)).infallible_if(is_plain);
    registry.add("similar_to_escape", &[Text], Text, |args| {
        args.write1(|pattern, out| similar_to_regex(pattern, "\\", out))
    });
    registry.add("similar_to_escape", &[Text, Text], Text, |args| args.write2(similar_to_regex));
    registry.add("substring", &[Text, Text], Text, substring).infallible_if(is_plain);
    registry.add("substring", &[Text, Text, Text], Text, similar_substring);
    for params in [&[Text, Text][..], &[Text, Text, Text]] {
        registry.add("regexp_like", params, Bool, like).infallible_if(is_plain);
        registry.add("regexp_match", params, ArrayOf(&Text), first_match).infallible_if(is_plain);
        registry.add("regexp_split_to_array", params, ArrayOf(&Text), split_to_lists);
    }
    for count in 2..=4 {
        registry.add("regexp_count", &[Text, Text, Int4, Text][..count], Int4, count_matches);
    }
    for count in 2..=6 {
        registry.add("regexp_substr", &[Text, Text, Int4, Int4, Text, Int4][..count], Text, substr);
    }
    for count in 2..=7 {
        registry.add("regexp_instr", &[Text, Text, Int4, Int4, Int4, Text, Int4][..count], Int4, instr);
    }
    for count in 3..=6 {
        registry.add("regexp_replace", &[Text, Text, Text, Int4, Int4, Text][..count], Text, replace);
    }
    registry.add("regexp_replace", &[Text; 4], Text, replace);
}

/// Whether the call has no flags, and a literal pattern that compiles.
fn is_plain(args: &[Expr]) -> bool {
    let compiles = |pattern| Matchers::default().get(pattern, Flags::default()).is_ok();
    args.len() == 2 && literal_text(&args[1]).is_some_and(compiles)
}

/// The flags at `index`, if the call has that many arguments.
#[inline]
fn flags_at(args: &Args, index: usize, row: usize) -> SqlResult<Flags> {
    if index < args.operands.len() { Flags::default().with(args.reader(index).get(row)) } else { Ok(Flags::default()) }
}

#[inline]
fn local_flags_at(args: &Args, index: usize, row: usize) -> SqlResult<Flags> {
    let flags = flags_at(args, index, row)?;
    if flags.is_global {
        let error = invalid_parameter("this function does not support the \"global\" option");
        return Err(error.hint("Use regexp_matches() to get every match."));
    }
    Ok(flags)
}

/// The integer at `index`, which must be at least `least`, and is that if the call has none there.
fn number_at(args: &Args, index: usize, row: usize, name: &str, least: usize) -> SqlResult<usize> {
    if args.types.get(index) != Some(&SqlType::Int4) {
        return Ok(least);
    }
    let value: i32 = args.reader(index).get(row);
    let valid = usize::try_from(value).ok().filter(|value| *value >= least);
    valid.ok_or_else(|| invalid_parameter(format!("invalid value for parameter \"{name}\": {value}")))
}

/// The offset at which to start searching, which is past the end if the text is too short.
fn start_at(args: &Args, index: usize, row: usize, text: &str) -> SqlResult<usize> {
    let skipped = number_at(args, index, row, "start", 1)? - 1;
    Ok(if skipped > 0 && skipped > char_count(text) { usize::MAX } else { char_offset(text, skipped) })
}

fn test(args: &Args, letters: &str, wanted: bool) -> SqlResult<ArrayRef> {
    let (flags, mut matchers) = (Flags::default().with(letters)?, Matchers::default());
    args.map2(|text, pattern| matchers.get(pattern, flags).map(|matcher| matcher.is_match(text) == wanted))
}

fn like(args: &Args) -> SqlResult<ArrayRef> {
    let (texts, patterns, mut matchers) = (args.reader(0), args.reader(1), Matchers::default());
    args.map_rows(|row| -> SqlResult<bool> {
        Ok(matchers.get(patterns.get(row), local_flags_at(args, 2, row)?)?.is_match(texts.get(row)))
    })
}

fn substring(args: &Args) -> SqlResult<ArrayRef> {
    let (patterns, mut matchers) = (args.reader(1), Matchers::default());
    slice_texts(args, |text, row| {
        let matcher = matchers.get(patterns.get(row), Flags::default())?;
        Ok(matcher.find(text, &mut 0).and_then(|_| matcher.reported(text).next()?))
    })
}

fn similar_substring(args: &Args) -> SqlResult<ArrayRef> {
    let (patterns, escapes, mut regex) = (args.reader(1), args.reader(2), String::new());
    slice_texts(args, |text, row| {
        regex.clear();
        similar_to_regex(patterns.get(row), escapes.get(row), &mut regex)?;
        let mut matchers = Matchers::default();
        let matcher = matchers.get(&regex, Flags::default())?;
        Ok(matcher.find(text, &mut 0).and_then(|_| matcher.reported(text).next()?))
    })
}

fn first_match(args: &Args) -> SqlResult<ArrayRef> {
    let (patterns, mut matchers) = (args.reader(1), Matchers::default());
    strict_text_lists(args, |text, row, out| {
        let matcher = matchers.get(patterns.get(row), local_flags_at(args, 2, row)?)?;
        if matcher.find(text, &mut 0).is_none() {
            return Ok(false);
        }
        matcher.reported(text).try_for_each(|group| out.push(row, group)).map(|()| true)
    })
}

/// For `regexp_matches`: how many matches each row has, and the groups of each match.
pub fn match_lists(args: &Args) -> SqlResult<(Vec<usize>, ArrayRef)> {
    let (patterns, mut matchers, nulls) = (args.reader(1), Matchers::default(), args.nulls());
    let (mut counts, mut lists, mut out) = (vec![0; args.len], Lists::new(args.len), Texts::new(args));
    for row in (0..args.len).filter(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row))) {
        let (text, flags, mut from) = (out.input(row), flags_at(args, 2, row)?, 0);
        let matcher = matchers.get(patterns.get(row), flags)?;
        while (counts[row] == 0 || flags.is_global) && matcher.find(text, &mut from).is_some() {
            matcher.reported(text).try_for_each(|group| out.push(row, group))?;
            lists.end(out.len(), true)?;
            counts[row] += 1;
        }
    }
    Ok((counts, lists.finish(out.finish())))
}

/// An empty match splits nothing at either end of the text, or right after another match.
pub fn split_to_lists(args: &Args) -> SqlResult<ArrayRef> {
    let (patterns, mut matchers) = (args.reader(1), Matchers::default());
    strict_text_lists(args, |text, row, out| {
        let matcher = matchers.get(patterns.get(row), local_flags_at(args, 2, row)?)?;
        let (mut start, mut from) = (0, 0);
        while let Some(found) = matcher.find(text, &mut from) {
            if found.start < text.len() && found.end > start {
                out.push(row, Some(&text[start..found.start]))?;
                start = found.end;
            }
        }
        out.push(row, Some(&text[start..])).map(|()| true)
    })
}

fn count_matches(args: &Args) -> SqlResult<ArrayRef> {
    let (texts, patterns, mut matchers) = (args.reader(0), args.reader(1), Matchers::default());
    args.map_rows(|row| -> SqlResult<i32> {
        let text = texts.get(row);
        let mut from = start_at(args, 2, row, text)?;
        let matcher = matchers.get(patterns.get(row), local_flags_at(args, 3, row)?)?;
        Ok(std::iter::from_fn(|| matcher.find(text, &mut from)).count() as i32)
    })
}

/// The group, named by the argument after the flags, of the match that the third and fourth arguments choose.
fn chosen_match<'a>(
    args: &Args<'a>,
    matchers: &mut Matchers<'a>,
    flags_index: usize,
    text: &str,
    row: usize,
) -> SqlResult<Option<Range<usize>>> {
    let (mut from, skipped) = (start_at(args, 2, row, text)?, number_at(args, 3, row, "n", 1)? - 1);
    let group = number_at(args, flags_index + 1, row, "subexpr", 0)?;
    let matcher = matchers.get(args.reader(1).get(row), local_flags_at(args, flags_index, row)?)?;
    let found = std::iter::from_fn(|| matcher.find(text, &mut from)).nth(skipped);
    Ok(found.and_then(|whole| if group == 1 && matcher.groups() == 0 { Some(whole) } else { matcher.group(group) }))
}

fn substr(args: &Args) -> SqlResult<ArrayRef> {
    let mut matchers = Matchers::default();
    slice_texts(args, |text, row| Ok(chosen_match(args, &mut matchers, 4, text, row)?.map(|range| &text[range])))
}

fn instr(args: &Args) -> SqlResult<ArrayRef> {
    let (texts, mut matchers) = (args.reader(0), Matchers::default());
    args.map_rows(|row| {
        let (text, end) = (texts.get(row), number_at(args, 4, row, "endoption", 0)?);
        if end > 1 {
            return Err(invalid_parameter(format!("invalid value for parameter \"endoption\": {end}")));
        }
        let found = chosen_match(args, &mut matchers, 5, text, row)?;
        Ok(found.map_or(0, |range| char_count(&text[..[range.start, range.end][end]]) as i32 + 1))
    })
}

fn replace(args: &Args) -> SqlResult<ArrayRef> {
    let (patterns, replacements, mut matchers) = (args.reader(1), args.reader::<&str>(2), Matchers::default());
    let flags_index = if args.types.get(3) == Some(&SqlType::Int4) { 5 } else { 3 };
    build_texts(args, |text, row, texts| {
        let (flags, mut from) = (flags_at(args, flags_index, row)?, start_at(args, 3, row, text)?);
        // Counted from 1; 0 chooses every match.
        let chosen = if args.operands.len() > 4 { number_at(args, 4, row, "n", 0)? } else { (!flags.is_global).into() };
        let matcher = matchers.get(patterns.get(row), flags)?;
        texts.write(|out| {
            let (start, mut copied, mut seen) = (out.len(), 0, 0);
            while let Some(found) = (chosen == 0 || seen < chosen).then(|| matcher.find(text, &mut from)).flatten() {
                seen += 1;
                if seen < chosen {
                    continue;
                }
                out.push_str(&text[copied..found.start]);
                copied = found.end;
                let mut rest = replacements.get(row);
                while let Some((plain, escaped)) = rest.split_once('\\') {
                    let group = |index| matcher.group(index).map_or("", |range| &text[range]);
                    let inserted;
                    (inserted, rest) = match escaped.as_bytes().first() {
                        Some(digit @ b'1'..=b'9') => (group(usize::from(digit - b'0')), &escaped[1..]),
                        Some(b'&') => (group(0), &escaped[1..]),
                        Some(b'\\') => ("\\", &escaped[1..]),
                        _ => ("\\", escaped),
                    };
                    out.extend([plain, inserted]);
                    check_size(out.len() - start)?;
                }
                out.push_str(rest);
                check_size(out.len() - start)?;
            }
            out.push_str(&text[copied..]);
            Ok(())
        })
    })
}
