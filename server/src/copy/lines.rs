//! Finds where the records of text and CSV data end, however the data is cut into messages.

use memchr::{memchr2, memchr3, memrchr};
use millrace_scalar::SqlResult;

use super::{Quoting, bad_format};

/// How much is looked through for plain lines at a time, so that it stays in the cache.
const PLAIN_WINDOW_BYTES: usize = 16 << 10;

/// A record: how long it is without its line ending, and with it.
pub(super) struct Line {
    pub len: usize,
    pub consumed: usize,
}

/// Remembers how far it has looked, so that a long record is scanned once.
pub(super) struct LineScanner {
    /// `None` in the text format, which escapes with a backslash.
    quoting: Option<Quoting>,
    scanned: usize,
    in_quotes: bool,
    /// Whether a lone carriage return ends a line, which the first line decides.
    ends_with_return: Option<bool>,
}

impl LineScanner {
    pub fn new(quoting: Option<Quoting>) -> Self {
        Self { quoting, scanned: 0, in_quotes: false, ends_with_return: None }
    }

    /// The record at the start of `data`, or `None` until a later call brings the rest of it.
    pub fn next(&mut self, data: &[u8], at_end: bool) -> SqlResult<Option<Line>> {
        while let Some(at) = self.find_special(data) {
            let (byte, next) = (data[at], data.get(at + 1).copied());
            if next.is_none() && byte != b'\n' && !at_end {
                self.scanned = at;
                return Ok(None);
            }
            self.scanned = at + 1;
            match self.quoting {
                _ if !self.in_quotes && matches!(byte, b'\n' | b'\r') => {
                    return self.end_line(at, byte, next).map(Some);
                }
                Some(quoting) if self.in_quotes && quoting.escapes(byte, next) => self.scanned += 1,
                Some(quoting) => self.in_quotes ^= byte == quoting.quote,
                None => self.scanned += usize::from(next.is_some()),
            }
        }
        if !at_end || data.is_empty() {
            self.scanned = data.len();
            return Ok(None);
        }
        if self.in_quotes {
            return Err(bad_format("unterminated CSV quoted field"));
        }
        self.scanned = 0;
        Ok(Some(Line { len: data.len(), consumed: data.len() }))
    }

    /// The whole lines at the start of `data` that hold no quote, escape or carriage return. It follows a record.
    pub fn plain_lines<'d>(&self, data: &'d [u8]) -> &'d [u8] {
        if self.ends_with_return != Some(false) {
            return &[];
        }
        let window = &data[..data.len().min(PLAIN_WINDOW_BYTES)];
        let special = memchr3(b'\r', b'\\', self.quoting.map_or(b'\\', |quoting| quoting.quote), window);
        &window[..memrchr(b'\n', &window[..special.unwrap_or(window.len())]).map_or(0, |last| last + 1)]
    }

    fn find_special(&self, data: &[u8]) -> Option<usize> {
        let rest = &data[self.scanned..];
        let found = match self.quoting {
            Some(Quoting { quote, escape }) if self.in_quotes => memchr2(quote, escape, rest),
            Some(Quoting { quote, .. }) => memchr3(b'\n', b'\r', quote, rest),
            None => memchr3(b'\n', b'\r', b'\\', rest),
        };
        found.map(|offset| self.scanned + offset)
    }

    fn end_line(&mut self, at: usize, byte: u8, next: Option<u8>) -> SqlResult<Line> {
        let pair = byte == b'\r' && next == Some(b'\n');
        let lone_return = byte == b'\r' && !pair;
        if *self.ends_with_return.get_or_insert(lone_return) != lone_return {
            let (name, escape) = if lone_return { ("carriage return", "\\r") } else { ("newline", "\\n") };
            return Err(match self.quoting {
                Some(_) => bad_format(format!("unquoted {name} found in data"))
                    .hint(format!("Use a quoted CSV field to represent a {name}.")),
                None => bad_format(format!("literal {name} found in data"))
                    .hint(format!("Use \"{escape}\" to represent a {name}.")),
            });
        }
        self.scanned = 0;
        Ok(Line { len: at, consumed: at + 1 + usize::from(pair) })
    }
}
