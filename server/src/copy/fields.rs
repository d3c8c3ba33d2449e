//! Splits one text or CSV record into fields and undoes their quoting.

use millrace_scalar::{SqlResult, text};

use super::Quoting;

pub(super) struct Field<'a> {
    /// As written.
    pub raw: &'a str,
    /// Holds a quote (CSV) or a backslash (text), so its value differs from what was written.
    pub is_encoded: bool,
}

/// The fields of a record, of which there is always at least one.
pub(super) struct Fields<'a> {
    rest: Option<&'a str>,
    delimiter: u8,
    quoting: Option<Quoting>,
}

impl<'a> Fields<'a> {
    pub fn new(record: &'a str, delimiter: u8, quoting: Option<Quoting>) -> Self {
        Self { rest: Some(record), delimiter, quoting }
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    #[inline]
    fn next(&mut self) -> Option<Field<'a>> {
        let rest = self.rest?;
        let bytes = rest.as_bytes();
        let special = self.quoting.map_or(b'\\', |quoting| quoting.quote);
        let (mut at, mut is_encoded) = (skip_plain(bytes, [self.delimiter, special]), false);
        while at < bytes.len() && bytes[at] != self.delimiter {
            if bytes[at] == special {
                is_encoded = true;
                at = self.quoting.map_or(at + 1, |quoting| closing_quote(bytes, at + 1, quoting));
            }
            at += 1;
        }
        self.rest = rest.get(at + 1..);
        Some(Field { raw: &rest[..at.min(bytes.len())], is_encoded })
    }
}

/// Passes over eight bytes at a time, up to the first of `stops` or nearly to the end.
#[inline]
fn skip_plain(bytes: &[u8], stops: [u8; 2]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let (words, _) = bytes.as_chunks::<8>();
    for (index, &word) in words.iter().enumerate() {
        let [first, second] = stops.map(|stop| u64::from_le_bytes(word) ^ (ONES * u64::from(stop)));
        // The lowest bit that is set marks the first zero byte of either.
        let found = (first.wrapping_sub(ONES) & !first | second.wrapping_sub(ONES) & !second) & ONES << 7;
        if found != 0 {
            return 8 * index + found.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len()
}

fn closing_quote(bytes: &[u8], mut at: usize, quoting: Quoting) -> usize {
    while let Some(&byte) = bytes.get(at) {
        if quoting.escapes(byte, bytes.get(at + 1).copied()) {
            at += 1;
        } else if byte == quoting.quote {
            break;
        }
        at += 1;
    }
    at
}

impl<'a> Field<'a> {
    #[inline]
    pub fn value(&self, quoting: Option<Quoting>, scratch: &'a mut Vec<u8>) -> SqlResult<&'a str> {
        if !self.is_encoded {
            return Ok(self.raw);
        }
        scratch.clear();
        match quoting {
            Some(quoting) => unquote(self.raw.as_bytes(), quoting, scratch),
            None => unescape(self.raw.as_bytes(), scratch),
        }
        text::from_utf8(scratch)
    }
}

fn unquote(raw: &[u8], quoting: Quoting, out: &mut Vec<u8>) {
    let mut bytes = raw.iter().copied().peekable();
    let mut in_quotes = false;
    while let Some(byte) = bytes.next() {
        if in_quotes && quoting.escapes(byte, bytes.peek().copied()) {
            out.extend(bytes.next());
        } else if byte == quoting.quote {
            in_quotes = !in_quotes;
        } else {
            out.push(byte);
        }
    }
}

fn unescape(mut raw: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr(b'\\', raw) {
        out.extend_from_slice(&raw[..at]);
        raw = &raw[at + 1..];
        let (byte, len) = match raw {
            [] => return,
            [b'0'..=b'7', ..] => leading_number(raw, 8, 3),
            [b'x', digit, ..] if digit.is_ascii_hexdigit() => {
                let (byte, len) = leading_number(&raw[1..], 16, 2);
                (byte, len + 1)
            }
            [b'b', ..] => (0x08, 1),
            [b'f', ..] => (0x0c, 1),
            [b'n', ..] => (b'\n', 1),
            [b'r', ..] => (b'\r', 1),
            [b't', ..] => (b'\t', 1),
            [b'v', ..] => (0x0b, 1),
            [other, ..] => (*other, 1),
        };
        out.push(byte);
        raw = &raw[len..];
    }
    out.extend_from_slice(raw);
}

/// The low byte of the number that `raw` starts with, and its count of digits.
fn leading_number(raw: &[u8], radix: u32, max_digits: usize) -> (u8, usize) {
    let digits = raw.iter().take(max_digits).map_while(|&byte| char::from(byte).to_digit(radix));
    let (value, len) = digits.fold((0, 0), |(value, len), digit| (value * radix + digit, len + 1));
    (value as u8, len)
}
