//! The parser's cursor, the small phrases that statements share, and the choice of statement.

use std::ops::Range;
use std::sync::Arc;

use millrace_scalar::{SqlError, SqlResult};
use sqlparser::ast::{Expr, Ident, Query};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::ast::{Ast, Path, Setting, SettingValue};
use super::dialect::{Millrace, is_reserved};
use super::tokens::{Lexeme, is_operator};
use super::{Parsed, Syntax, syntax_error};
use crate::limits::{MAX_DEPTH, too_deep};
use crate::statement::Statement;

/// PostgreSQL's other commands, which are refused by name.
const UNSUPPORTED: &[&str] = &[
    "analyze", "cluster", "do", "import", "listen", "load", "lock", "merge", "notify", "reindex", "security", "vacuum",
];

pub(super) struct Grammar<'a> {
    script: &'a str,
    /// The position and bytes of each token.
    places: Vec<(usize, Range<usize>)>,
    parser: Parser<'static>,
}

impl<'a> Grammar<'a> {
    pub fn new(script: &'a str, lexemes: Vec<Lexeme>) -> Self {
        let (places, tokens) = lexemes.into_iter().map(|next| ((next.position(), next.bytes), next.token)).unzip();
        let parser = Parser::new(&Millrace).with_recursion_limit(MAX_DEPTH).with_tokens_with_locations(tokens);
        Self { script, places, parser }
    }

    pub fn statement(&mut self) -> SqlResult<Ast> {
        if let Some(statement) = self.access_statement()? {
            return Ok(statement);
        }
        if let Some(statement) = self.routine_statement()? {
            return Ok(statement);
        }
        if let Some(statement) = self.alter_time()? {
            return Ok(statement);
        }
        if let Some(statement) = self.procedure_statement()? {
            return Ok(statement);
        }
        if let Some(statement) = self.dashboard_statement()? {
            return Ok(statement);
        }
        match self.peek_word() {
            "create" => self.create(),
            "drop" => self.drop(),
            "truncate" => self.truncate(),
            "copy" => self.copy(),
            "explain" => self.explain(),
            "refresh" => {
                self.expect("refresh materialized view")?;
                self.accept("concurrently");
                let view = self.path()?;
                self.refuse("with no data")?;
                self.accept("with data");
                Ok(Ast::Refresh(view))
            }
            "show" if self.sees("show create") => {
                self.expect("show create")?;
                Ok(Ast::ShowCreate(self.object_type("SHOW CREATE")?, self.path()?))
            }
            "alter" => self.alter(),
            "comment" => self.comment(),
            "wait" => self.expect("wait for").and_then(|()| self.path()).map(Ast::WaitFor),
            "checkpoint" => self.expect("checkpoint").map(|()| ready(Statement::Checkpoint)),
            // Connection pools send it to clean a session, and none can be listening.
            "unlisten" => {
                self.expect("unlisten")?;
                (!self.accept_token(Token::Mul)).then(|| self.name()).transpose()?;
                Ok(ready(Statement::Done { tag: "UNLISTEN".to_owned(), notice: None }))
            }
            word if UNSUPPORTED.contains(&word) => Err(self.unsupported(&word.to_uppercase())),
            _ => match self.session_statement()? {
                Some(statement) => Ok(ready(statement)),
                None => self.data_statement(),
            },
        }
    }

    fn explain(&mut self) -> SqlResult<Ast> {
        self.expect("explain")?;
        if self.peek(0) == &Token::LParen && !self.peek_query(1) {
            for Setting { name, value } in self.settings(false)? {
                let asks_nothing = matches!((name.value.as_str(), &value), (name, SettingValue::Text(value))
                    if matches!(value.as_str(), "false" | "off") || (name, value.as_str()) == ("format", "text"));
                if !asks_nothing {
                    let message = format!("EXPLAIN option \"{}\" is not supported", name.value);
                    return Err(SqlError::unsupported(message).at(super::position(&name)));
                }
            }
        }
        if matches!(self.peek_word(), "analyze" | "verbose" | "execute" | "declare") {
            return Err(self.unsupported(&format!("EXPLAIN {}", self.peek_word().to_uppercase())));
        }
        let statement = if self.peek_word() == "create" { self.create() } else { self.data_statement() };
        Ok(Ast::Explain(Box::new(statement?)))
    }

    /// Reads a statement together with its text.
    pub fn parsed(&mut self, read: fn(&mut Self) -> SqlResult<Ast>) -> SqlResult<Parsed> {
        let first = self.parser.index();
        let (ast, text) = self.with_text(read)?;
        let places = &self.places[first..self.parser.index().min(self.places.len())];
        let symbols = places.iter().map(|(position, bytes)| (*position, &self.script[bytes.clone()]));
        let operators = symbols.filter(|(_, text)| is_operator(text)).map(|(at, text)| (at, text.replace("!=", "<>")));
        Ok(Parsed(Arc::new(Syntax { position: self.places[first].0, text, ast, operators: operators.collect() })))
    }

    pub fn with_text<T>(&mut self, read: fn(&mut Self) -> SqlResult<T>) -> SqlResult<(T, String)> {
        let first = self.parser.index();
        let value = read(self)?;
        let last = self.parser.index().min(self.places.len()) - 1;
        Ok((value, self.script[self.places[first].1.start..self.places[last].1.end].to_owned()))
    }

    /// Lets `sqlparser` read something.
    pub fn library<T>(&mut self, read: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>) -> SqlResult<T> {
        read(&mut self.parser).map_err(|error| match error {
            ParserError::RecursionLimitExceeded => too_deep(),
            // Its errors carry their location only as text, and none at the end of the input.
            ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
                let position = message.rsplit_once("Column: ").and_then(|(_, column)| column.parse::<usize>().ok());
                self.error_at(match position {
                    Some(position) => self.places.partition_point(|(start, _)| *start < position),
                    None if message.ends_with("EOF") => self.places.len(),
                    None => self.parser.index(),
                })
            }
        })
    }

    fn error_at(&self, index: usize) -> SqlError {
        match self.places.get(index) {
            Some((position, bytes)) => {
                syntax_error(format!("syntax error at or near \"{}\"", &self.script[bytes.clone()])).at(*position)
            }
            None => syntax_error("syntax error at end of input").at(self.script.chars().count() + 1),
        }
    }

    /// The syntax error for the next token.
    pub fn unexpected(&self) -> SqlError {
        self.error_at(self.parser.index())
    }

    pub fn unsupported(&self, what: &str) -> SqlError {
        SqlError::unsupported(format!("{what} is not supported")).at(self.position())
    }

    /// Fails if these words come next.
    pub fn refuse(&self, words: &str) -> SqlResult<()> {
        if self.sees(words) { Err(self.unsupported(&words.to_uppercase())) } else { Ok(()) }
    }

    pub fn position(&self) -> usize {
        self.places.get(self.parser.index()).or(self.places.last()).map_or(1, |(position, _)| *position)
    }

    pub fn peek(&self, ahead: usize) -> &Token {
        &self.parser.peek_nth_token_ref(ahead).token
    }

    /// The word so many tokens ahead, or nothing if another token or a quoted name is there.
    pub fn word_at(&self, ahead: usize) -> &str {
        match self.peek(ahead) {
            Token::Word(word) if word.quote_style.is_none() => &word.value,
            _ => "",
        }
    }

    pub fn peek_word(&self) -> &str {
        self.word_at(0)
    }

    pub fn peek_query(&self, ahead: usize) -> bool {
        self.peek(ahead) == &Token::LParen
            || matches!(self.word_at(ahead), "select" | "with" | "table")
            || (self.word_at(ahead) == "values" && self.peek(ahead + 1) == &Token::LParen)
    }

    pub fn at_end(&self) -> bool {
        matches!(self.peek(0), Token::EOF | Token::SemiColon)
    }

    pub fn expect_end(&self) -> SqlResult<()> {
        if self.at_end() { Ok(()) } else { Err(self.unexpected()) }
    }

    /// Whether these words, separated by spaces, come next.
    pub fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| self.word_at(ahead) == word)
    }

    /// Takes all of the words or none.
    pub fn accept(&mut self, words: &str) -> bool {
        let seen = self.sees(words);
        if seen {
            words.split(' ').for_each(|_| self.parser.advance_token());
        }
        seen
    }

    pub fn accept_one<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(words, _)| self.accept(words)).map(|(_, value)| *value)
    }

    pub fn expect(&mut self, words: &str) -> SqlResult<()> {
        if words.split(' ').all(|word| self.accept(word)) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub fn accept_token(&mut self, token: Token) -> bool {
        self.parser.consume_token(&token)
    }

    pub fn expect_token(&mut self, token: Token) -> SqlResult<()> {
        if self.accept_token(token) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> SqlResult<T>) -> SqlResult<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.accept_token(Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn parenthesized<T>(&mut self, read: impl FnOnce(&mut Self) -> SqlResult<T>) -> SqlResult<T> {
        self.expect_token(Token::LParen)?;
        let value = read(self)?;
        self.expect_token(Token::RParen)?;
        Ok(value)
    }

    /// A list in parentheses, if one comes next.
    pub fn optional_list<T>(&mut self, item: fn(&mut Self) -> SqlResult<T>) -> SqlResult<Vec<T>> {
        if self.peek(0) == &Token::LParen { self.parenthesized(|this| this.list(item)) } else { Ok(Vec::new()) }
    }

    pub fn sees_name(&self) -> bool {
        matches!(self.peek(0), Token::Word(word) if !is_reserved(word.keyword))
    }

    pub fn name(&mut self) -> SqlResult<Ident> {
        if self.sees_name() { self.label() } else { Err(self.unexpected()) }
    }

    /// A name where even a reserved word may stand.
    pub fn label(&mut self) -> SqlResult<Ident> {
        if matches!(self.peek(0), Token::Word(_)) {
            self.library(Parser::parse_identifier)
        } else {
            Err(self.unexpected())
        }
    }

    pub fn names(&mut self) -> SqlResult<Vec<Ident>> {
        self.parenthesized(|this| this.list(Self::name))
    }

    pub fn path(&mut self) -> SqlResult<Path> {
        let mut path = vec![self.name()?];
        while self.accept_token(Token::Period) {
            path.push(self.label()?);
        }
        Ok(path)
    }

    /// A name with dots in it, as settings have.
    pub fn dotted_name(&mut self) -> SqlResult<Ident> {
        let mut name = self.label()?;
        while self.accept_token(Token::Period) {
            name.value.push('.');
            name.value.push_str(&self.label()?.value);
        }
        Ok(name)
    }

    pub fn expr(&mut self) -> SqlResult<Expr> {
        self.library(Parser::parse_expr)
    }

    pub fn query(&mut self) -> SqlResult<Box<Query>> {
        self.library(Parser::parse_query)
    }

    /// A string, a number or a word, as text.
    pub fn value(&mut self) -> SqlResult<String> {
        let sign =
            if self.accept_token(Token::Minus) { Some("-") } else { self.accept_token(Token::Plus).then_some("") };
        let text = match (self.peek(0), sign) {
            (Token::Number(digits, _), _) => format!("{}{digits}", sign.unwrap_or_default()),
            (Token::SingleQuotedString(text), None) => text.clone(),
            (Token::Word(word), None) => word.value.clone(),
            _ => return Err(self.unexpected()),
        };
        self.parser.advance_token();
        Ok(text)
    }

    /// `(name = value, …)`, or without the `=` as `COPY` and `EXPLAIN` have it.
    pub fn settings(&mut self, with_equals: bool) -> SqlResult<Vec<Setting>> {
        let setting = |this: &mut Self| {
            let name = this.dotted_name()?;
            if matches!(this.peek(0), Token::Comma | Token::RParen) {
                return Ok(Setting { name, value: SettingValue::Text("true".to_owned()) });
            }
            let value = if with_equals {
                this.expect_token(Token::Eq)?;
                SettingValue::Text(this.value()?)
            } else if this.accept_token(Token::Mul) {
                SettingValue::AllColumns
            } else if this.peek(0) == &Token::LParen {
                SettingValue::Columns(this.names()?)
            } else {
                SettingValue::Text(this.value()?)
            };
            Ok(Setting { name, value })
        };
        self.parenthesized(|this| this.list(setting))
    }

    pub fn with_options(&mut self) -> SqlResult<Vec<Setting>> {
        if self.peek(1) == &Token::LParen && self.accept("with") { self.settings(true) } else { Ok(Vec::new()) }
    }
}

pub(super) fn ready(statement: Statement) -> Ast {
    Ast::Ready(Box::new(statement))
}
