//! JSON whose records are not lines: an array of objects, or objects that each take several lines.
//!
//! Outside all brackets, a comma, a square bracket or the end of a line separates records. So any run of whole
//! records can be rewritten, byte for byte, as JSON lines.

use super::syntax::plain_text_end;

/// Whether a file is such a document, or `None` if that takes more of it.
pub fn is_document(head: &[u8]) -> Option<bool> {
    let (opener, rest) = head.trim_ascii_start().split_first()?;
    let next = rest.trim_ascii_start();
    match opener {
        b'[' => Some(matches!(next.first()?, b'{' | b']')),
        b'{' => Some(*next.first()? == b'"' && rest[..rest.len() - next.len()].contains(&b'\n')),
        _ => Some(false),
    }
}

/// The first separator from `at`, which is outside all brackets.
fn separator(bytes: &[u8], mut at: usize) -> Option<usize> {
    let mut depth = 0_usize;
    loop {
        match bytes.get(at)? {
            b',' | b'[' | b']' | b'\n' if depth == 0 => return Some(at),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b'"' => loop {
                at = plain_text_end(bytes, at + 1);
                match bytes.get(at)? {
                    b'"' => break,
                    // The string is never closed, and must not take later records with it.
                    b'\n' => return Some(at),
                    b'\\' if *bytes.get(at + 1)? != b'\n' => at += 1,
                    _ => {}
                }
            },
            _ => {}
        }
        at += 1;
    }
}

pub fn whole_records(bytes: &[u8]) -> usize {
    let mut len = 0;
    while let Some(end) = separator(bytes, len) {
        len = end + 1;
    }
    len
}

pub fn as_lines(bytes: &[u8]) -> Vec<u8> {
    let mut lines: Vec<u8> = bytes.iter().map(|&byte| if byte == b'\n' { b' ' } else { byte }).collect();
    let mut at = 0;
    while let Some(end) = separator(bytes, at) {
        lines[end] = b'\n';
        at = end + 1;
    }
    lines
}
