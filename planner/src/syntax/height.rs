//! Bounds the height of a statement's tree before it is built.
//!
//! `sqlparser` limits its own recursion, but builds chains such as `a OR b OR …` in a loop, and
//! whatever then walks or drops such a tree recurses once for each link.

use std::mem::take;

use millrace_scalar::SqlResult;
use sqlparser::tokenizer::Token;

use super::tokens::{Lexeme, is_operator};
use crate::limits::{MAX_CHAIN, MAX_RELATIONS, too_complex};

/// What the links of the longest chain may have of their own.
const LINK_HEIGHT: usize = 100;

/// What may add to the height of the tree within one pair of brackets, or one `CASE`.
#[derive(Default)]
struct Level {
    is_case: bool,
    /// Set operations and joins, whose chains go on across commas.
    clauses: usize,
    /// `AND` and `OR` since the last comma.
    connectives: usize,
    /// Other operators since the last comma or connective.
    operators: usize,
    /// Each takes an `AND` that is no connective.
    open_betweens: usize,
    /// The most of each in one element of the list.
    most_connectives: usize,
    most_operators: usize,
    tallest_child: usize,
}

impl Level {
    fn height(&self) -> usize {
        let longest = self.most_connectives.max(self.connectives) + self.most_operators.max(self.operators);
        self.clauses + longest + self.tallest_child
    }

    fn end_term(&mut self) {
        self.most_operators = self.most_operators.max(take(&mut self.operators));
    }

    fn end_element(&mut self) {
        self.end_term();
        self.most_connectives = self.most_connectives.max(take(&mut self.connectives));
    }

    fn close(&mut self, outer: Option<Self>) {
        let height = self.height();
        *self = outer.unwrap_or_default();
        self.tallest_child = self.tallest_child.max(height);
    }
}

pub(super) fn check_height(lexemes: &[Lexeme], script: &str) -> SqlResult<()> {
    let mut outer = Vec::new();
    let mut level = Level::default();
    for lexeme in lexemes {
        let (token, word) = (&lexeme.token.token, lexeme.word().unwrap_or_default());
        // No `CASE` holds these, so the word was a column's label.
        while level.is_case
            && (matches!(token, Token::Comma | Token::RParen | Token::RBracket)
                || matches!(word, "join" | "union" | "intersect" | "except"))
        {
            level.close(outer.pop());
        }
        match (token, word) {
            (Token::LParen | Token::LBracket, _) | (_, "case") => {
                level.operators += usize::from(*token == Token::LBracket);
                outer.push(take(&mut level));
                level.is_case = word == "case";
            }
            (Token::RParen | Token::RBracket, _) => level.close(outer.pop()),
            (_, "end") if level.is_case => level.close(outer.pop()),
            (_, "when" | "then" | "else") if level.is_case => level.end_element(),
            (Token::Comma, _) | (_, "select") => level.end_element(),
            // Joins nest by recursion that nothing else limits, in large frames.
            (_, "join") => level.clauses += MAX_CHAIN / MAX_RELATIONS,
            (_, "union" | "intersect" | "except") => level.clauses += 1,
            (_, "between") => level.open_betweens += 1,
            (_, "and") if level.open_betweens > 0 => {
                level.open_betweens -= 1;
                level.operators += 1;
            }
            (_, "and" | "or") => {
                level.end_term();
                level.connectives += 1;
            }
            (Token::DoubleColon, _)
            | (_, "is" | "in" | "like" | "ilike" | "similar" | "at" | "collate" | "overlaps" | "operator") => {
                level.operators += 1;
            }
            _ => level.operators += usize::from(is_operator(&script[lexeme.bytes.clone()])),
        }
        if level.height() > MAX_CHAIN + LINK_HEIGHT {
            let detail = format!("A chain may have {MAX_CHAIN} operators, or a tenth as many joins.");
            return Err(too_complex(detail).at(lexeme.position()));
        }
    }
    Ok(())
}
