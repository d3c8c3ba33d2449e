//! Writing names and strings as SQL, and finding the parts of a statement's text.

use std::ops::Range;

use sqlparser::tokenizer::Token;

use super::dialect::is_reserved;
use super::tokens::{Lexeme, tokenize};
use crate::catalog::Name;

/// Bytes of a text, and what takes their place.
pub(super) type Edit = (Range<usize>, String);

pub(super) fn quote_name(name: &str) -> String {
    let is_plain = |lexeme: &Lexeme| {
        lexeme.word() == Some(name) && matches!(&lexeme.token.token, Token::Word(word) if !is_reserved(word.keyword))
    };
    match tokenize(name).as_deref() {
        Ok([only]) if is_plain(only) => name.to_owned(),
        _ => format!("\"{}\"", name.replace('"', "\"\"")),
    }
}

pub(super) fn quote_names<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(", ")
}

/// Leaves out the schema `public`.
pub(super) fn quote_path(name: &Name) -> String {
    Name::new(quote_name(&name.schema), quote_name(&name.name)).to_string()
}

pub(super) fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The edits are in order and do not overlap.
pub(super) fn splice(text: &str, edits: Vec<Edit>) -> String {
    let (mut spliced, mut copied) = (String::new(), 0);
    for (bytes, replacement) in edits {
        spliced.extend([&text[copied..bytes.start], &replacement]);
        copied = bytes.end;
    }
    spliced + &text[copied..]
}

/// The tokens of a statement that has been parsed before.
pub(super) struct Spelling {
    sql: String,
    lexemes: Vec<Lexeme>,
}

impl Spelling {
    pub fn of(sql: &str) -> Self {
        Self { sql: sql.to_owned(), lexemes: tokenize(sql).unwrap_or_default() }
    }

    pub fn text(&self, tokens: Range<usize>) -> &str {
        &self.sql[self.bytes(tokens)]
    }

    pub fn len(&self) -> usize {
        self.lexemes.len()
    }

    pub fn token(&self, index: usize) -> &Token {
        self.lexemes.get(index).map_or(&Token::EOF, |lexeme| &lexeme.token.token)
    }

    /// Empty unless the token is a word without quotes.
    pub fn word(&self, index: usize) -> &str {
        self.lexemes.get(index).and_then(Lexeme::word).unwrap_or_default()
    }

    /// Empty unless the token is a word, with or without quotes.
    pub fn name(&self, index: usize) -> &str {
        if let Token::Word(word) = self.token(index) { &word.value } else { "" }
    }

    /// The token that starts at a character, counted from 1.
    pub fn at(&self, position: usize) -> Option<usize> {
        self.lexemes.binary_search_by_key(&position, Lexeme::position).ok()
    }

    /// With no tokens, the place just after the one before them.
    pub fn bytes(&self, tokens: Range<usize>) -> Range<usize> {
        let end = self.lexemes[tokens.end - 1].bytes.end;
        (if tokens.is_empty() { end } else { self.lexemes[tokens.start].bytes.start })..end
    }

    /// The tokens of the name with dots that starts here.
    pub fn path(&self, start: usize) -> Range<usize> {
        let mut end = start + 1;
        while self.token(end) == &Token::Period {
            end += 2;
        }
        start..end
    }

    /// The tokens from a parenthesis through its partner, or none if another token is there.
    pub fn parenthesized(&self, start: usize) -> Range<usize> {
        let is_open = self.token(start) == &Token::LParen;
        start..if is_open { self.outermost(start..self.len()).nth(1).unwrap_or(self.len()) } else { start }
    }

    /// The tokens that no parenthesis or bracket within the range encloses, without the closing ones.
    pub fn outermost(&self, tokens: Range<usize>) -> impl Iterator<Item = usize> {
        let mut depth = 0;
        tokens.filter(move |&index| {
            let is_outermost = depth == 0;
            match self.token(index) {
                Token::LParen | Token::LBracket => depth += 1,
                Token::RParen | Token::RBracket => depth -= 1,
                _ => {}
            }
            is_outermost
        })
    }

    /// What stands between the commas of a list in parentheses.
    pub fn items(&self, list: Range<usize>) -> Vec<Range<usize>> {
        if list.is_empty() {
            return Vec::new();
        }
        let commas = self.outermost(list.start + 1..list.end - 1).filter(|&index| self.token(index) == &Token::Comma);
        let bounds: Vec<usize> = [list.start].into_iter().chain(commas).chain([list.end - 1]).collect();
        bounds.windows(2).map(|pair| pair[0] + 1..pair[1]).collect()
    }

    /// The name in a `CREATE` of anything but an index.
    pub fn created_name(&self) -> Range<usize> {
        let is_kind = |index: &usize| {
            matches!(self.word(*index), "table" | "source" | "view" | "sink" | "function" | "procedure" | "trigger")
        };
        let start = (0..self.len()).find(is_kind).map_or(1, |kind| kind + 1);
        self.path(if (self.word(start), self.word(start + 1)) == ("if", "not") { start + 3 } else { start })
    }

    /// Where the `AS` before the query of a `CREATE` is, or else the end.
    pub fn query_start(&self) -> usize {
        self.outermost(self.created_name().end..self.len())
            .find(|&index| self.word(index) == "as")
            .unwrap_or(self.len())
    }

    /// The `WITH (…)` of a `CREATE`, or no tokens at the place for one.
    pub fn options(&self) -> Range<usize> {
        let end = self.query_start();
        match self.outermost(self.created_name().end..end).find(|&index| self.word(index) == "with") {
            Some(with) => with..self.parenthesized(with + 1).end,
            None => end..end,
        }
    }
}
