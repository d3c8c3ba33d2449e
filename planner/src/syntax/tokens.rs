//! From text to tokens that follow PostgreSQL's lexical rules.
//!
//! Names come out folded to lower case, only PostgreSQL's keywords are keywords, and the `column`
//! of a token's span is its position in the whole script.

use std::ops::Range;

use millrace_scalar::{SqlError, SqlResult, SqlState};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer, Whitespace};

use super::dialect::{is_reserved, is_unreserved};
use super::syntax_error;

/// PostgreSQL cuts names to this many bytes.
const MAX_NAME_BYTES: usize = 63;

/// A token and the bytes of the script that it came from.
#[derive(Clone, Debug)]
pub(super) struct Lexeme {
    pub token: TokenWithSpan,
    pub bytes: Range<usize>,
}

impl Lexeme {
    pub fn position(&self) -> usize {
        self.token.span.start.column as usize
    }

    /// The word, if this is one and it is not quoted.
    pub fn word(&self) -> Option<&str> {
        match &self.token.token {
            Token::Word(word) if word.quote_style.is_none() => Some(&word.value),
            _ => None,
        }
    }

    pub fn with_token(&self, token: Token) -> Self {
        Self { token: TokenWithSpan::new(token, self.token.span), bytes: self.bytes.clone() }
    }
}

/// Walks forward through the text, turning lines and columns into offsets.
struct Cursor<'a> {
    text: &'a str,
    location: Location,
    byte: usize,
    position: u64,
}

impl Cursor<'_> {
    fn seek(&mut self, to: Location) -> (usize, Location) {
        let mut rest = self.text[self.byte..].chars();
        while self.location < to
            && let Some(ch) = rest.next()
        {
            let Location { line, column } = self.location;
            self.location = if ch == '\n' { Location::new(line + 1, 1) } else { Location::new(line, column + 1) };
            self.byte += ch.len_utf8();
            self.position += 1;
        }
        (self.byte, Location::new(1, self.position))
    }
}

pub(super) fn tokenize(text: &str) -> SqlResult<Vec<Lexeme>> {
    let mut cursor = Cursor { text, location: Location::new(1, 1), byte: 0, position: 1 };
    let tokens = Tokenizer::new(&PostgreSqlDialect {}, text).tokenize_with_location().map_err(|error| {
        let message = error.message.to_lowercase().replace("string literal", "quoted string");
        syntax_error(message).at(cursor.seek(error.location).1.column as usize)
    })?;
    let mut lexemes: Vec<Lexeme> = Vec::new();
    let mut on_new_line = false;
    for TokenWithSpan { token, span } in tokens {
        let ((from, start), (to, end)) = (cursor.seek(span.start), cursor.seek(span.end));
        if let Token::Whitespace(space) = &token {
            on_new_line |= matches!(space, Whitespace::Newline | Whitespace::SingleLineComment { .. });
            continue;
        }
        let position = start.column as usize;
        let token = normalize(token).map_err(|error| error.at(position))?;
        let last = lexemes.last_mut();
        match (last, token) {
            (Some(last), _) if last.bytes.end == from && is_operator(&text[last.bytes.start..to]) => {
                last.bytes.end = to;
            }
            (Some(last), Token::Word(_)) if last.bytes.end == from && matches!(last.token.token, Token::Number(..)) => {
                let junk = &text[last.bytes.start..to];
                let message = format!("trailing junk after numeric literal at or near \"{junk}\"");
                return Err(syntax_error(message).at(last.position()));
            }
            (
                Some(Lexeme { token: TokenWithSpan { token: Token::SingleQuotedString(first), .. }, bytes }),
                Token::SingleQuotedString(more),
            ) if on_new_line => {
                first.push_str(&more);
                bytes.end = to;
            }
            (_, token) => {
                lexemes.push(Lexeme { token: TokenWithSpan::new(token, Span::new(start, end)), bytes: from..to })
            }
        }
        on_new_line = false;
    }
    let mut split = Vec::with_capacity(lexemes.len());
    for lexeme in lexemes {
        match &text[lexeme.bytes.clone()] {
            // The tokenizer reads on through the start of a comment, whose words would then be taken for SQL.
            run if is_operator(run) && (run.contains("--") || run.contains("/*")) => {
                return Err(syntax_error(format!("syntax error at or near \"{run}\""))
                    .hint("Put a space between the operator and the comment.")
                    .at(lexeme.position()));
            }
            run if is_operator(run) => split_operators(run, &lexeme, &mut split),
            _ => split.push(lexeme),
        }
    }
    Ok(split)
}

fn normalize(token: Token) -> SqlResult<Token> {
    let text = match token {
        Token::Word(mut word) => {
            if word.value.is_empty() {
                return Err(syntax_error("zero-length delimited identifier"));
            }
            if word.quote_style.is_none() {
                word.value.make_ascii_lowercase();
            }
            word.value.truncate(word.value.floor_char_boundary(MAX_NAME_BYTES));
            if !is_reserved(word.keyword) && !is_unreserved(word.keyword) {
                word.keyword = Keyword::NoKeyword;
            }
            return Ok(Token::Word(word));
        }
        Token::Number(_, true) => return Err(syntax_error("trailing junk after numeric literal")),
        Token::DollarQuotedString(quoted) => quoted.value,
        Token::SingleQuotedString(text)
        | Token::EscapedStringLiteral(text)
        | Token::UnicodeStringLiteral(text)
        | Token::NationalStringLiteral(text) => text,
        other => return Ok(other),
    };
    if text.contains('\0') {
        let message = "invalid byte sequence for encoding \"UTF8\": 0x00";
        return Err(SqlError::new(SqlState::CharacterNotInRepertoire, message));
    }
    Ok(Token::SingleQuotedString(text))
}

/// No operator is longer than a name, which also keeps the joining of a run linear.
pub(super) fn is_operator(text: &str) -> bool {
    text.len() <= MAX_NAME_BYTES && text.bytes().all(|byte| b"+-*/<>=~!@#%^&|`?".contains(&byte))
}

/// An operator is the longest run of its characters, less the signs that end it, so that `a<-1` compares.
fn split_operators(run: &str, whole: &Lexeme, out: &mut Vec<Lexeme>) {
    let mut offset = 0;
    while offset < run.len() {
        let mut symbol = &run[offset..];
        if !symbol.contains(['~', '!', '@', '#', '%', '^', '&', '|', '`', '?']) {
            symbol = &symbol[..symbol.trim_end_matches(['+', '-']).len().max(1)];
        }
        let at = |offset: usize| Location::new(1, (whole.position() + offset) as u64);
        let (start, end) = (offset, offset + symbol.len());
        out.push(Lexeme {
            token: TokenWithSpan::new(operator_token(symbol), Span::new(at(start), at(end))),
            bytes: whole.bytes.start + start..whole.bytes.start + end,
        });
        offset = end;
    }
}

pub(super) fn operator_token(symbol: &str) -> Token {
    match symbol {
        "+" => Token::Plus,
        "-" => Token::Minus,
        "*" => Token::Mul,
        "/" => Token::Div,
        "%" => Token::Mod,
        "^" => Token::Caret,
        "=" => Token::Eq,
        "<>" | "!=" => Token::Neq,
        "<" => Token::Lt,
        "<=" => Token::LtEq,
        ">" => Token::Gt,
        ">=" => Token::GtEq,
        "=>" => Token::RArrow,
        "@" => Token::AtSign,
        "|/" => Token::PGSquareRoot,
        "||/" => Token::PGCubeRoot,
        "~" => Token::Tilde,
        "~*" => Token::TildeAsterisk,
        "!~" => Token::ExclamationMarkTilde,
        "!~*" => Token::ExclamationMarkTildeAsterisk,
        "~~" => Token::DoubleTilde,
        "~~*" => Token::DoubleTildeAsterisk,
        "!~~" => Token::ExclamationMarkDoubleTilde,
        "!~~*" => Token::ExclamationMarkDoubleTildeAsterisk,
        _ => Token::CustomBinaryOperator(symbol.to_owned()),
    }
}
