//! Makes one text of another.

use arrow::array::ArrayRef;

use super::needle::Needle;
use super::{char_count, char_offset, to_lower, to_upper};
use crate::library::memo::Memo;
use crate::library::texts::build_texts;
use crate::library::{check_size, invalid_parameter};
use crate::registry::Param::{Int4, Int8, Text};
use crate::registry::{Args, Registry};
use crate::{SqlError, SqlResult, SqlState};

pub fn register(registry: &mut Registry) {
    registry.add("lower", &[Text], Text, |args| change_case(args, str::make_ascii_lowercase, to_lower)).infallible();
    registry.add("upper", &[Text], Text, |args| change_case(args, str::make_ascii_uppercase, to_upper)).infallible();
    registry.add("initcap", &[Text], Text, |args| args.write1(initcap)).infallible();
    registry
        .add("reverse", &[Text], Text, |args| args.map1(|text: &str| text.chars().rev().collect::<String>()))
        .infallible();
    registry.add("replace", &[Text, Text, Text], Text, replace);
    registry.add("translate", &[Text, Text, Text], Text, |args| args.write3(translate));
    registry.add("repeat", &[Text, Int4], Text, |args| {
        args.map2(|text: &str, count: i32| {
            let count = count.max(0) as usize;
            check_size(text.len().saturating_mul(count)).map(|()| text.repeat(count))
        })
    });
    registry.add("lpad", &[Text, Int4], Text, |args| args.write2(|text, width, out| pad(text, width, " ", true, out)));
    registry.add("rpad", &[Text, Int4], Text, |args| args.write2(|text, width, out| pad(text, width, " ", false, out)));
    registry.add("lpad", &[Text, Int4, Text], Text, |args| {
        args.write3(|text, width, fill, out| pad(text, width, fill, true, out))
    });
    registry.add("rpad", &[Text, Int4, Text], Text, |args| {
        args.write3(|text, width, fill, out| pad(text, width, fill, false, out))
    });
    registry.add("overlay", &[Text, Text, Int4], Text, |args| {
        args.write3(|text, placed, start, out| overlay(text, placed, start, char_count(placed) as i32, out))
    });
    registry.add("overlay", &[Text, Text, Int4, Int4], Text, |args| args.write4(overlay));
    registry.add("chr", &[Int4], Text, |args| args.write1(chr));
    registry.add("to_hex", &[Int4], Text, |args| args.map1(|value: i32| format!("{value:x}"))).infallible();
    registry.add("to_hex", &[Int8], Text, |args| args.map1(|value: i64| format!("{value:x}"))).infallible();
}

fn change_case(args: &Args, ascii: impl Fn(&mut str), general: fn(char) -> char) -> SqlResult<ArrayRef> {
    build_texts(args, |text, _, texts| {
        texts.write(|out| {
            if text.is_ascii() {
                let start = out.len();
                out.push_str(text);
                ascii(&mut out[start..]);
            } else {
                out.extend(text.chars().map(general));
            }
            Ok(())
        })
    })
}

fn initcap(text: &str, out: &mut String) -> SqlResult<()> {
    let mut in_word = false;
    for character in text.chars() {
        out.push(if in_word { to_lower(character) } else { to_upper(character) });
        in_word = character.is_alphanumeric();
    }
    Ok(())
}

fn replace(args: &Args) -> SqlResult<ArrayRef> {
    let (olds, news, mut needles) = (args.reader(1), args.reader::<&str>(2), Memo::new());
    build_texts(args, |text, row, texts| {
        let (old, new) = (needles.get(olds.get(row), |old| Ok(Needle::new(old)))?, news.get(row));
        texts.write(|out| {
            let (start, mut is_first) = (out.len(), true);
            old.split(text, |piece| {
                if !std::mem::take(&mut is_first) && !new.is_empty() {
                    out.push_str(new);
                }
                out.push_str(piece);
                check_size(out.len() - start).is_ok()
            });
            Ok(())
        })
    })
}

fn translate(text: &str, from: &str, to: &str, out: &mut String) -> SqlResult<()> {
    out.extend(text.chars().filter_map(|character| match from.chars().position(|listed| listed == character) {
        Some(position) => to.chars().nth(position),
        None => Some(character),
    }));
    Ok(())
}

fn pad(text: &str, width: i32, fill: &str, on_left: bool, out: &mut String) -> SqlResult<()> {
    let width = width.max(0) as usize;
    check_size(width)?;
    let text = &text[..char_offset(text, width)];
    out.push_str(if on_left { "" } else { text });
    out.extend(fill.chars().cycle().take(width - char_count(text)));
    out.push_str(if on_left { text } else { "" });
    check_size(out.len())
}

fn overlay(text: &str, placed: &str, start: i32, count: i32, out: &mut String) -> SqlResult<()> {
    if start < 1 {
        return Err(SqlError::new(SqlState::SubstringError, "negative substring length not allowed"));
    }
    let resumed = (i64::from(start) + i64::from(count) - 1).max(0) as usize;
    out.extend([&text[..char_offset(text, start as usize - 1)], placed, &text[char_offset(text, resumed)..]]);
    check_size(out.len())
}

fn chr(code: i32, out: &mut String) -> SqlResult<()> {
    let limit = |message| SqlError::new(SqlState::ProgramLimitExceeded, message);
    out.push(match u32::try_from(code).map(char::from_u32) {
        Err(_) => return Err(invalid_parameter("character number must be positive")),
        Ok(Some('\0')) => return Err(limit("null character not permitted".into())),
        Ok(None) => return Err(limit(format!("requested character not valid for encoding: {code}"))),
        Ok(Some(character)) => character,
    });
    Ok(())
}
