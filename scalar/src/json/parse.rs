//! Checks JSON text, and rewrites it as PostgreSQL prints `jsonb`.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Range;

use crate::{SqlError, SqlResult, SqlState};

/// How deep arrays and objects may nest, which bounds the stack of everything that walks them.
pub const MAX_DEPTH: usize = 512;

/// The digits that PostgreSQL's `numeric` holds before and after the point.
const MAX_WHOLE_DIGITS: i64 = 131_072;
const MAX_SCALE: i64 = 16_383;

pub fn validate(text: &str) -> SqlResult<()> {
    Parser::<false>::run(text).map(drop)
}

/// Keys are unique and sorted by length, then by bytes; numbers have no exponent; spacing and escapes are uniform.
pub fn canonical(text: &str) -> SqlResult<String> {
    Parser::<true>::run(text)
}

/// Appends `text` as a JSON string.
pub fn write_string(text: &str, out: &mut String) {
    out.push('"');
    let mut rest = text;
    while let Some(at) = rest.bytes().position(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        out.push_str(&rest[..at]);
        match rest.as_bytes()[at] {
            b'"' => out.push_str("\\\""),
            b'\\' => out.push_str("\\\\"),
            b'\n' => out.push_str("\\n"),
            b'\r' => out.push_str("\\r"),
            b'\t' => out.push_str("\\t"),
            0x08 => out.push_str("\\b"),
            0x0c => out.push_str("\\f"),
            control => write!(out, "\\u{control:04x}").expect("a String takes any text"),
        }
        rest = &rest[at + 1..];
    }
    out.push_str(rest);
    out.push('"');
}

/// The text that a valid JSON string, with its quotes, stands for.
pub(crate) fn unquote(quoted: &str) -> SqlResult<Cow<'_, str>> {
    let mut rest = &quoted[1..quoted.len() - 1];
    let mut text = String::new();
    while let Some((plain, escape)) = rest.split_once('\\') {
        text.push_str(plain);
        rest = &escape[1..];
        text.push(match escape.as_bytes()[0] {
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            b'u' => unicode_escape(&mut rest)?,
            other => char::from(other),
        });
    }
    Ok(if text.is_empty() { Cow::Borrowed(rest) } else { Cow::Owned(text + rest) })
}

/// Consumes four hexadecimal digits, and after a high surrogate the escape that completes it.
fn unicode_escape(rest: &mut &str) -> SqlResult<char> {
    let mut units = [0; 2];
    for (unit, prefix) in units.iter_mut().zip(["", "\\u"]) {
        let Some((digits, tail)) = rest.strip_prefix(prefix).map(|escape| escape.split_at(4)) else { break };
        (*unit, *rest) = (u16::from_str_radix(digits, 16).expect("the string is valid"), tail);
        if !(0xd800..0xdc00).contains(unit) {
            break;
        }
    }
    match char::decode_utf16(units).next() {
        Some(Ok('\0')) => Err(SqlError::new(SqlState::UntranslatableCharacter, "unsupported Unicode escape sequence")
            .detail("\\u0000 cannot be converted to text.")),
        Some(Ok(character)) => Ok(character),
        _ => Err(syntax_error("A Unicode surrogate must be one of a pair, high then low.")),
    }
}

fn syntax_error(detail: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::InvalidTextRepresentation, "invalid input syntax for type json").detail(detail)
}

struct Parser<'a, const REWRITE: bool> {
    text: &'a str,
    at: usize,
    out: String,
}

impl<'a, const REWRITE: bool> Parser<'a, REWRITE> {
    fn run(text: &'a str) -> SqlResult<String> {
        let mut parser = Self { text, at: 0, out: String::with_capacity(if REWRITE { text.len() } else { 0 }) };
        parser.value(0)?;
        if parser.next_token().is_some() { Err(parser.expected("end of input")) } else { Ok(parser.out) }
    }

    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn next_token(&mut self) -> Option<u8> {
        while matches!(self.peek(), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            self.at += 1;
        }
        self.peek()
    }

    fn take(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn take_token(&mut self, byte: u8) -> bool {
        self.next_token();
        self.take(byte)
    }

    fn emit(&mut self, text: &str) {
        if REWRITE {
            self.out.push_str(text);
        }
    }

    #[cold]
    fn expected(&self, what: &str) -> SqlError {
        let rest = &self.text[self.at..];
        let length = rest.chars().take(40).take_while(|c| c.is_alphanumeric()).count().max(1);
        match rest.chars().take(length).collect::<String>() {
            found if found.is_empty() => syntax_error("The input string ended unexpectedly."),
            found => syntax_error(format!("Expected {what}, but found \"{found}\".")),
        }
    }

    fn value(&mut self, depth: usize) -> SqlResult<()> {
        match self.next_token() {
            Some(b'{' | b'[') if depth == MAX_DEPTH => {
                Err(SqlError::new(SqlState::StatementTooComplex, format!("JSON nests deeper than {MAX_DEPTH} levels")))
            }
            Some(b'{') => self.object(depth + 1),
            Some(b'[') => self.array(depth + 1),
            Some(b'"') => self.string().map(drop),
            Some(b'-' | b'0'..=b'9') => self.number(),
            _ => {
                let word = ["true", "false", "null"].into_iter().find(|word| self.text[self.at..].starts_with(word));
                let word = word.ok_or_else(|| self.expected("a JSON value"))?;
                self.at += word.len();
                self.emit(word);
                Ok(())
            }
        }
    }

    fn array(&mut self, depth: usize) -> SqlResult<()> {
        self.at += 1;
        self.emit("[");
        if !self.take_token(b']') {
            self.value(depth)?;
            while self.another(b']')? {
                self.value(depth)?;
            }
        }
        self.emit("]");
        Ok(())
    }

    fn object(&mut self, depth: usize) -> SqlResult<()> {
        self.at += 1;
        self.emit("{");
        let mut members = Vec::new();
        let mut more = !self.take_token(b'}');
        while more {
            let start = self.out.len();
            if self.next_token() != Some(b'"') {
                return Err(self.expected("a string"));
            }
            let key = self.string()?;
            if !self.take_token(b':') {
                return Err(self.expected("\":\""));
            }
            self.emit(": ");
            self.value(depth)?;
            if REWRITE {
                members.push((key, start..self.out.len()));
            }
            more = self.another(b'}')?;
        }
        self.sort_members(members);
        self.emit("}");
        Ok(())
    }

    /// Consumes a comma or the closing bracket.
    fn another(&mut self, close: u8) -> SqlResult<bool> {
        if self.take_token(b',') {
            self.emit(", ");
            Ok(true)
        } else if self.take(close) {
            Ok(false)
        } else {
            Err(self.expected(&format!("\",\" or \"{}\"", char::from(close))))
        }
    }

    /// Reorders the members just written. Of those with one key, the last stays.
    fn sort_members(&mut self, mut members: Vec<(Cow<'a, str>, Range<usize>)>) {
        if members.is_sorted_by(|(a, _), (b, _)| (a.len(), a) < (b.len(), b)) {
            return;
        }
        let start = members[0].1.start;
        let written = self.out.split_off(start);
        members.reverse();
        members.sort_by(|(a, _), (b, _)| (a.len(), a).cmp(&(b.len(), b)));
        members.dedup_by(|(a, _), (b, _)| a == b);
        for (index, (_, range)) in members.iter().enumerate() {
            self.emit(if index == 0 { "" } else { ", " });
            self.emit(&written[range.start - start..range.end - start]);
        }
    }

    /// Gives the string's text, but only when rewriting.
    fn string(&mut self) -> SqlResult<Cow<'a, str>> {
        let (bytes, start) = (self.text.as_bytes(), self.at);
        self.at += 1;
        loop {
            self.at += match bytes[self.at..] {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => 6,
                [b'\\', ..] => return Err(syntax_error("A string has an invalid escape sequence.")),
                [byte @ ..b' ', ..] => {
                    return Err(syntax_error(format!("Character with value {byte:#04x} must be escaped.")));
                }
                [_, ..] => 1,
                [] => return Err(self.expected("a quote")),
            };
        }
        self.at += 1;
        if !REWRITE {
            return Ok(Cow::Borrowed(""));
        }
        let text = unquote(&self.text[start..self.at])?;
        write_string(&text, &mut self.out);
        Ok(text)
    }

    fn digits(&mut self) -> SqlResult<&'a str> {
        let start = self.at;
        while self.peek().is_some_and(|byte| byte.is_ascii_digit()) {
            self.at += 1;
        }
        if self.at == start { Err(self.expected("a digit")) } else { Ok(&self.text[start..self.at]) }
    }

    fn number(&mut self) -> SqlResult<()> {
        let start = self.at;
        let negative = self.take(b'-');
        let whole = if self.take(b'0') { "0" } else { self.digits()? };
        let fraction = if self.take(b'.') { self.digits()? } else { "" };
        let mut exponent = 0;
        if self.take(b'e') || self.take(b'E') {
            let sign = if !self.take(b'+') && self.take(b'-') { -1 } else { 1 };
            exponent = sign * self.digits()?.parse::<i32>().map_or(i64::from(i32::MAX), i64::from);
        } else if !negative || whole != "0" {
            self.emit(&self.text[start..self.at]);
            return Ok(());
        }
        if REWRITE { write_plain_number(negative, whole, fraction, exponent, &mut self.out) } else { Ok(()) }
    }
}

fn write_plain_number(negative: bool, whole: &str, fraction: &str, exponent: i64, out: &mut String) -> SqlResult<()> {
    let digits = format!("{whole}{fraction}");
    let digits = digits.trim_start_matches('0');
    let scale = fraction.len() as i64 - exponent;
    if scale > MAX_SCALE || digits.len() as i64 - scale > MAX_WHOLE_DIGITS {
        return Err(SqlError::new(SqlState::NumericValueOutOfRange, "value overflows numeric format"));
    }
    if negative && !digits.is_empty() {
        out.push('-');
    }
    let zeros = |count: i64| std::iter::repeat_n('0', count.max(0) as usize);
    if scale > 0 {
        out.extend(zeros(scale + 1 - digits.len() as i64));
        out.push_str(digits);
        out.insert(out.len() - scale as usize, '.');
    } else {
        out.push_str(digits);
        out.extend(zeros(if digits.is_empty() { 1 } else { -scale }));
    }
    Ok(())
}
