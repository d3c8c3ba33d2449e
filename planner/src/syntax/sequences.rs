//! Respells `MATCH_RECOGNIZE`, and the table argument of a process function, as calls of markers.
//!
//! A clause becomes a marker and then its parts, all in one flat list of arguments:
//!
//! ```text
//! t MATCH_RECOGNIZE (ORDER BY ts PATTERN (a+) DEFINE a AS x > 0)
//! `match_recognize`((SELECT * FROM t), `order by`, ts, `pattern`, a, `+`, `define`, a, `as`, x > 0)
//! ```

use millrace_scalar::{SqlError, SqlResult};
use sqlparser::tokenizer::Token;

use super::dialect::is_reserved;
use super::respell::{PARTITION_BY, marker};
use super::syntax_error;
use super::tokens::{Lexeme, is_operator};

pub const MATCH_RECOGNIZE: &str = "match_recognize";
/// The function that `TABLE t PARTITION BY … ORDER BY …` becomes.
pub const TABLE_ARGUMENT: &str = "table";
pub const ORDER_BY: &str = "order by";
pub const MEASURES: &str = "measures";
const ONE_ROW: &str = "one row per match";
pub const SKIP: &str = "after match skip";
pub const PATTERN: &str = "pattern";
pub const WITHIN: &str = "within";
pub const SUBSET: &str = "subset";
pub const DEFINE: &str = "define";

/// In the order in which they must be written.
pub const CLAUSES: [&str; 9] = [PARTITION_BY, ORDER_BY, MEASURES, ONE_ROW, SKIP, PATTERN, WITHIN, SUBSET, DEFINE];
const DIRECTIONS: [&str; 4] = ["asc", "desc", "nulls first", "nulls last"];
/// The last, which leaves out `LAST`, means the same as with it.
const SKIPS: [&str; 5] = ["past last row", "to next row", "to first", "to last", "to"];
/// What else may be followed by a parenthesis and `TABLE`.
const NOT_PROCESS_FUNCTIONS: [&str; 5] = ["exists", "tumble", "hop", "cumulate", "session"];

/// What a pair of parentheses holds.
#[derive(Clone, Copy, PartialEq)]
enum Frame {
    Other,
    /// The clauses of `MATCH_RECOGNIZE`, of which this many can no longer come.
    Match(usize),
    /// A call whose table argument is being read.
    TableArgument {
        is_ordered: bool,
    },
    /// The sort keys of a table argument. These parentheses are dropped.
    SortKeys,
}

struct Respeller<'a> {
    rest: &'a [Lexeme],
    out: Vec<Lexeme>,
    frames: Vec<Frame>,
}

fn is(lexeme: Option<&Lexeme>, token: Token) -> bool {
    lexeme.is_some_and(|lexeme| lexeme.token.token == token)
}

fn is_name(lexeme: &Lexeme) -> bool {
    matches!(&lexeme.token.token, Token::Word(word) if !is_reserved(word.keyword))
}

/// `None` if there is nothing to respell.
pub(super) fn respell(lexemes: &[Lexeme]) -> SqlResult<Option<Vec<Lexeme>>> {
    let is_relevant = |lexeme: &Lexeme| matches!(lexeme.word(), Some(MATCH_RECOGNIZE | "table"));
    if !lexemes.iter().any(is_relevant) || matches!(lexemes[0].word(), Some("drop" | "grant" | "revoke")) {
        return Ok(None);
    }
    let mut respeller = Respeller { rest: lexemes, out: Vec::with_capacity(lexemes.len()), frames: Vec::new() };
    while !respeller.rest.is_empty() {
        respeller.next()?;
    }
    Ok(Some(respeller.out))
}

impl Respeller<'_> {
    fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| self.rest.get(ahead).and_then(Lexeme::word) == Some(word))
    }

    /// Writes `tokens` in place of the next `count`.
    fn replace(&mut self, count: usize, tokens: impl IntoIterator<Item = Token>) {
        self.out.extend(tokens.into_iter().map(|token| self.rest[0].with_token(token)));
        self.rest = &self.rest[count..];
    }

    /// Makes the words an argument of their own, if they come next.
    fn mark(&mut self, words: &str, is_followed: bool) -> bool {
        let is_seen = self.sees(words);
        if is_seen {
            let tokens = [Token::Comma, marker(words)].into_iter().chain(is_followed.then_some(Token::Comma));
            self.replace(words.split(' ').count(), tokens);
        }
        is_seen
    }

    fn mark_direction(&mut self) -> bool {
        DIRECTIONS.iter().any(|words| self.mark(words, false))
    }

    fn next(&mut self) -> SqlResult<()> {
        let is_respelled = match self.frames.last().copied() {
            _ if self.sees(MATCH_RECOGNIZE) && is(self.rest.get(1), Token::LParen) => self.open_match(),
            Some(Frame::Match(passed)) if self.match_clause(passed)? => true,
            Some(Frame::TableArgument { is_ordered }) => self.table_clause(is_ordered),
            Some(Frame::SortKeys) if is(self.rest.first(), Token::RParen) => {
                self.replace(1, []);
                self.frames.pop().is_some()
            }
            Some(Frame::SortKeys) => self.mark_direction(),
            _ if self.sees("table") && self.follows_process_function() => {
                self.replace(1, [marker(TABLE_ARGUMENT), Token::LParen]);
                self.set_frame(Frame::TableArgument { is_ordered: false });
                true
            }
            _ => self.skip_semantics(),
        };
        if !is_respelled {
            match self.rest[0].token.token {
                Token::LParen | Token::LBracket => self.frames.push(Frame::Other),
                Token::RParen | Token::RBracket => drop(self.frames.pop()),
                _ => {}
            }
            self.out.push(self.rest[0].clone());
            self.rest = &self.rest[1..];
        }
        Ok(())
    }

    fn set_frame(&mut self, frame: Frame) {
        self.frames.pop();
        self.frames.push(frame);
    }

    /// Whether a function's name in `FROM` and its parenthesis come last.
    fn follows_process_function(&self) -> bool {
        let [before @ .., name, open] = &self.out[..] else { return false };
        let mut before = before;
        while let [rest @ .., _, period] = before
            && period.token.token == Token::Period
        {
            before = rest;
        }
        let is_in_from = match before {
            [.., table, open] if open.token.token == Token::LParen => table.word() == Some("table"),
            [.., last] => last.token.token == Token::Comma || matches!(last.word(), Some("from" | "join" | "lateral")),
            [] => false,
        };
        let is_other = name.word().is_some_and(|name| NOT_PROCESS_FUNCTIONS.contains(&name));
        open.token.token == Token::LParen && is_name(name) && !is_other && is_in_from
    }

    fn table_clause(&mut self, is_ordered: bool) -> bool {
        if is(self.rest.first(), Token::RParen) || (is_ordered && is(self.rest.first(), Token::Comma)) {
            self.replace(0, [Token::RParen]);
            self.set_frame(Frame::Other);
            true
        } else if is_ordered {
            self.mark_direction()
        } else if self.mark(ORDER_BY, true) {
            self.set_frame(Frame::TableArgument { is_ordered: true });
            if is(self.rest.first(), Token::LParen) {
                self.replace(1, []);
                self.frames.push(Frame::SortKeys);
            }
            true
        } else {
            self.mark(PARTITION_BY, true)
        }
    }

    /// Wraps the `FROM` item that has just been written, if there is one.
    fn open_match(&mut self) -> bool {
        let mut depth = 0;
        let boundary = self.out.iter().rposition(|lexeme| {
            depth += i32::from(lexeme.token.token == Token::RParen) - i32::from(lexeme.token.token == Token::LParen);
            let ends_item =
                lexeme.token.token == Token::Comma || matches!(lexeme.word(), Some("from" | "join" | "using"));
            depth < 0 || (depth == 0 && ends_item)
        });
        let Some(start) = boundary.map(|index| index + 1).filter(|&start| start < self.out.len()) else { return false };
        let [select, from] = ["select", "from"].map(Token::make_keyword);
        let opening = [marker(MATCH_RECOGNIZE), Token::LParen, Token::LParen, select, Token::Mul, from];
        let opening = opening.map(|token| self.out[start].with_token(token));
        self.out.splice(start..start, opening);
        self.replace(2, [Token::RParen]);
        self.frames.push(Frame::Match(0));
        true
    }

    /// With one row for each match, `RUNNING` and `FINAL` before a function change nothing.
    fn skip_semantics(&mut self) -> bool {
        let clause = self.frames.iter().rev().find_map(|frame| match frame {
            Frame::Match(passed) => CLAUSES[..*passed].last().copied(),
            _ => None,
        });
        let is_allowed = (clause.is_some() && self.sees("running")) || (clause == Some(MEASURES) && self.sees("final"));
        let is_skipped = is_allowed && self.rest.get(1).is_some_and(is_name) && is(self.rest.get(2), Token::LParen);
        self.replace(usize::from(is_skipped), []);
        is_skipped
    }

    /// Where an operand is expected, a clause's keyword is a column's name.
    fn expects_operand(&self) -> bool {
        let Some(last) = self.out.last() else { return false };
        let connects = matches!(last.word(), Some("and" | "or" | "not" | "case" | "when" | "then" | "else"));
        connects || matches!(last.token.token, Token::Comma | Token::Period) || is_operator(&last.token.to_string())
    }

    fn match_clause(&mut self, passed: usize) -> SqlResult<bool> {
        if self.expects_operand() {
            return Ok(false);
        } else if self.sees("all rows per match") {
            return Err(SqlError::unsupported("ALL ROWS PER MATCH is not supported")
                .hint("Use array_agg in MEASURES to list a match's rows.")
                .at(self.rest[0].position()));
        }
        let Some(index) = (passed..CLAUSES.len()).find(|&index| self.sees(CLAUSES[index])) else {
            return Ok(match CLAUSES[..passed].last().copied() {
                Some(ORDER_BY) => self.mark_direction(),
                Some(MEASURES | DEFINE) => self.mark("as", true),
                _ => false,
            });
        };
        self.set_frame(Frame::Match(index + 1));
        self.mark(CLAUSES[index], ![ONE_ROW, SKIP, PATTERN].contains(&CLAUSES[index]));
        match CLAUSES[index] {
            SKIP => drop(SKIPS.iter().any(|words| self.mark(words, !words.ends_with("row")))),
            PATTERN => self.pattern()?,
            _ => {}
        }
        Ok(true)
    }

    /// Makes an argument of each name, number and sign of a pattern, with its outer parentheses.
    fn pattern(&mut self) -> SqlResult<()> {
        let mut depth = 0;
        while let Some(first) = self.rest.first() {
            let signs = first.token.to_string();
            let tokens = match &first.token.token {
                token if depth == 0 && *token != Token::LParen => {
                    return Err(syntax_error("PATTERN needs parentheses").at(first.position()));
                }
                Token::Word(word) => vec![Token::make_word(&word.value, Some('"'))],
                Token::Number(digits, _) => vec![marker(digits)],
                _ => signs.chars().map(marker).collect(),
            };
            depth += i32::from(first.token.token == Token::LParen) - i32::from(first.token.token == Token::RParen);
            self.replace(1, tokens.into_iter().flat_map(|token| [Token::Comma, token]));
            if depth == 0 {
                break;
            }
        }
        Ok(())
    }
}
