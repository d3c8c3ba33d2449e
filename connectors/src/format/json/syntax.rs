//! JSON's tokens. A position is a byte offset, and a newline ends the record wherever it stands.

use wide::u8x16;

use crate::format::fields::Fault;

/// The byte at a position. The end of the input reads as the end of a line.
#[inline(always)]
pub(super) fn peek(bytes: &[u8], at: usize) -> u8 {
    bytes.get(at).copied().unwrap_or(b'\n')
}

#[inline(always)]
pub(super) fn skip_spaces(bytes: &[u8], mut at: usize) -> usize {
    while matches!(peek(bytes, at), b' ' | b'\t' | b'\r') {
        at += 1;
    }
    at
}

#[cold]
pub(super) fn expected(what: &str, bytes: &[u8], at: usize) -> Fault {
    let line = bytes[at.min(bytes.len())..].iter().take(16).take_while(|&&byte| byte != b'\n');
    match String::from_utf8_lossy(&line.copied().collect::<Vec<_>>()).trim_end_matches(['\r', '\u{fffd}']) {
        "" => Fault::new(format_args!("invalid JSON: expected {what}, but the line ends")),
        found => Fault::new(format_args!("invalid JSON: expected {what} at `{found}`")),
    }
}

/// The first quote, backslash or control character from `at`, or the end of the input.
#[inline(always)]
pub(super) fn plain_text_end(bytes: &[u8], mut at: usize) -> usize {
    let stops = |block: &[u8; 16]| {
        let block = u8x16::new(*block);
        // The exclusive or puts the quote just after the control characters, so one comparison finds them all.
        let shuffled = block ^ u8x16::splat(b'"' ^ b' ');
        (shuffled.min(u8x16::splat(b' ')).cmp_eq(shuffled) | block.cmp_eq(u8x16::splat(b'\\'))).move_mask() as u32
    };
    while let Some(block) = bytes.get(at..).and_then(<[u8]>::first_chunk::<32>) {
        let (halves, _) = block.as_chunks();
        let mask = stops(&halves[0]) | stops(&halves[1]) << 16;
        if mask != 0 {
            return at + mask.trailing_zeros() as usize;
        }
        at += 32;
    }
    while !matches!(peek(bytes, at), b'"' | b'\\' | ..b' ') {
        at += 1;
    }
    at
}

/// The position after the string that opens at `start`.
fn string_end(bytes: &[u8], start: usize) -> Result<usize, Fault> {
    let mut at = start + 1;
    loop {
        at = plain_text_end(bytes, at);
        at += match (peek(bytes, at), peek(bytes, at + 1)) {
            (b'"', _) => return Ok(at + 1),
            (b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') => 2,
            (b'\\', b'u') if (2..6).all(|digit| peek(bytes, at + digit).is_ascii_hexdigit()) => 6,
            (b'\\', _) => return Err(expected("an escape", bytes, at)),
            _ => return Err(expected("a closing quote", bytes, at)),
        };
    }
}

/// The value of a string that [`string_end`] has accepted, quotes included.
pub(super) fn unescape<'a>(string: &'a str, scratch: &'a mut String) -> Result<&'a str, &'static str> {
    const LONE_SURROGATE: &str = "a Unicode surrogate has no partner";
    let unit = |digits: &str| u16::from_str_radix(digits.get(..4)?, 16).ok();
    let mut rest = &string[1..string.len() - 1];
    scratch.clear();
    while let Some((plain, escape)) = rest.split_once('\\') {
        scratch.push_str(plain);
        rest = &escape[1..];
        scratch.push(match escape.as_bytes()[0] {
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            b'u' => {
                let units = unit(rest).into_iter().chain(rest[4..].strip_prefix("\\u").and_then(unit));
                let character = char::decode_utf16(units).next().and_then(Result::ok).ok_or(LONE_SURROGATE)?;
                rest = &rest[6 * character.len_utf16() - 2..];
                Some(character).filter(|&character| character != '\0').ok_or("\\u0000 cannot be converted to text")?
            }
            literal => literal.into(),
        });
    }
    if scratch.is_empty() {
        return Ok(rest);
    }
    scratch.push_str(rest);
    Ok(scratch)
}

fn number_end(bytes: &[u8], start: usize) -> Result<usize, Fault> {
    let digits_end = |from: usize| match bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count() {
        0 => Err(expected("a digit", bytes, from)),
        count => Ok(from + count),
    };
    let mut at = start + usize::from(peek(bytes, start) == b'-');
    at = if peek(bytes, at) == b'0' { at + 1 } else { digits_end(at)? };
    if peek(bytes, at) == b'.' {
        at = digits_end(at + 1)?;
    }
    if matches!(peek(bytes, at), b'e' | b'E') {
        at = digits_end(at + 1 + usize::from(matches!(peek(bytes, at + 1), b'+' | b'-')))?;
    }
    Ok(at)
}

/// Where the name of the member at `start` ends, and where its value starts.
pub(super) fn member_name(bytes: &[u8], start: usize) -> Result<(usize, usize), Fault> {
    if peek(bytes, start) != b'"' {
        return Err(expected("a name in double quotes", bytes, start));
    }
    let name_end = string_end(bytes, start)?;
    let colon = skip_spaces(bytes, name_end);
    if peek(bytes, colon) != b':' {
        return Err(expected("a colon", bytes, colon));
    }
    Ok((name_end, skip_spaces(bytes, colon + 1)))
}

/// Validates the value at `at`, and gives the position after it. `closers` is scratch space in place of recursion.
pub(super) fn value_end(bytes: &[u8], mut at: usize, closers: &mut Vec<u8>) -> Result<usize, Fault> {
    closers.clear();
    loop {
        at = skip_spaces(bytes, at);
        if closers.last() == Some(&b'}') {
            at = member_name(bytes, at)?.1;
        }
        at = match bytes[at..] {
            [b'"', ..] => string_end(bytes, at)?,
            [b'-' | b'0'..=b'9', ..] => number_end(bytes, at)?,
            [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => at + 4,
            [b'f', b'a', b'l', b's', b'e', ..] => at + 5,
            [opener @ (b'{' | b'['), ..] => {
                let closer = if opener == b'{' { b'}' } else { b']' };
                at = skip_spaces(bytes, at + 1);
                if peek(bytes, at) != closer {
                    closers.push(closer);
                    continue;
                }
                at + 1
            }
            _ => return Err(expected("a value", bytes, at)),
        };
        loop {
            let Some(&closer) = closers.last() else { return Ok(at) };
            at = skip_spaces(bytes, at) + 1;
            match peek(bytes, at - 1) {
                b',' => break,
                byte if byte == closer => closers.pop(),
                _ => return Err(expected("a comma or a closing bracket", bytes, at - 1)),
            };
        }
    }
}
