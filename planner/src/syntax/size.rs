//! Measures a statement before it is read, which takes several hundred bytes of memory for each token.

use millrace_scalar::{SqlError, SqlResult, SqlState};

use crate::limits::{MAX_CHAIN, MAX_DEPTH, too_deep};

/// Shorter text is left to the parser's own limits.
const SMALL_BYTES: usize = 2 * MAX_CHAIN;
/// A blank costs about a quarter of what a token does.
const QUARTERS: usize = 4;

/// Fails if `text` has more than about `most_tokens` tokens, or brackets that nest too deeply. It allocates nothing.
pub fn check_size(text: &str, most_tokens: usize) -> SqlResult<()> {
    if text.len() < SMALL_BYTES {
        return Ok(());
    }
    let (mut rest, mut quarters, mut depth) = (text.as_bytes(), 0, 0_usize);
    while let Some(&first) = rest.first() {
        match first {
            b'(' | b'[' => depth += 1,
            b')' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        quarters += if first.is_ascii_whitespace() { 1 } else { QUARTERS };
        if depth > MAX_DEPTH {
            return Err(too_deep());
        } else if quarters / QUARTERS > most_tokens {
            return Err(SqlError::new(SqlState::ProgramLimitExceeded, "statement is too long")
                .detail(format!("With this server's memory, it may have {most_tokens} words, values and symbols."))
                .hint("Split it, load rows with COPY, or pass a long list as one array parameter."));
        }
        rest = &rest[token_len(rest).min(rest.len())..];
    }
    Ok(())
}

fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii()
}

/// What is left open runs to the end.
fn token_len(text: &[u8]) -> usize {
    let end_of = |closing: &[u8], from: usize| {
        let at = text[from..].windows(closing.len()).position(|window| window == closing);
        at.map_or(text.len(), |at| from + at + closing.len())
    };
    let run = |from: usize, is_in: fn(&u8) -> bool| from + text[from..].iter().take_while(|byte| is_in(byte)).count();
    match text {
        [b'e' | b'E', b'\'', ..] => escape_string_len(text),
        [quote @ (b'\'' | b'"'), ..] => end_of(&[*quote], 1),
        [b'-', b'-', ..] => run(2, |byte| !matches!(byte, b'\n' | b'\r')),
        [b'/', b'*', ..] => comment_len(text),
        [b'$', ..] => match run(1, is_in_word) {
            tag if text.get(tag) == Some(&b'$') => end_of(&text[..=tag], tag + 1),
            parameter => parameter,
        },
        [b'0'..=b'9', ..] => run(1, u8::is_ascii_digit),
        [first, ..] if is_in_word(first) => run(1, |byte| is_in_word(byte) || *byte == b'$'),
        _ => 1,
    }
}

fn escape_string_len(text: &[u8]) -> usize {
    let mut at = 2;
    loop {
        match text.get(at..).unwrap_or_default() {
            [b'\\', ..] | [b'\'', b'\'', ..] => at += 2,
            [] | [b'\'', ..] => return at + 1,
            _ => at += 1,
        }
    }
}

fn comment_len(text: &[u8]) -> usize {
    let (mut at, mut open) = (2, 1);
    while open > 0 && at < text.len() {
        match text[at..] {
            [b'/', b'*', ..] => (at, open) = (at + 2, open + 1),
            [b'*', b'/', ..] => (at, open) = (at + 2, open - 1),
            _ => at += 1,
        }
    }
    at
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_quoted_is_one_token_and_what_follows_counts() {
        let many = "(1,".repeat(SMALL_BYTES);
        let quotes = [("'", "'"), ("\"", "\""), ("E'''\\'", "'"), ("$a$ $$", "$a$"), ("--", "\n"), ("/* /* */", "*/")];
        for (open, close) in quotes {
            let quoted = format!("SELECT a$b$, $1, {open}{many}{close}");
            assert_eq!(check_size(&quoted, 10), Ok(()), "{open}");
            assert_eq!(check_size(&format!("{quoted}{many}"), 100).unwrap_err().state.code(), "54000", "{open}");
            assert_eq!(check_size(&format!("{quoted}{many}"), usize::MAX).unwrap_err().state.code(), "54001", "{open}");
        }
    }
}
