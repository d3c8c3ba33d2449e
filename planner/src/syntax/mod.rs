//! The parser. Statements are read here, on `sqlparser`'s tokens; it reads their queries and expressions.

pub mod access;
pub mod alter;
pub mod ast;
mod current;
pub mod dashboard;
mod dashboard_text;
mod ddl;
mod dialect;
mod dml;
mod grammar;
mod height;
pub mod procedure;
pub mod respell;
mod rewrite;
pub mod routine;
pub mod secrets;
pub mod sequences;
mod session;
pub mod size;
mod spelling;
mod time;
mod tokens;
mod trigger_text;
pub mod undeclared;
pub mod written;

use std::sync::Arc;

use millrace_scalar::{SqlError, SqlResult, SqlState};
use sqlparser::ast::{Expr, Ident};
use sqlparser::tokenizer::Token;

use crate::statement::{SessionStatement, Statement};
use ast::Ast;
use grammar::Grammar;

/// One statement, cheap to clone.
#[derive(Clone, Debug)]
pub struct Parsed(Arc<Syntax>);

#[derive(Debug)]
struct Syntax {
    position: usize,
    text: String,
    ast: Ast,
    operators: Vec<(usize, String)>,
}

/// The arguments of an `EXECUTE`.
#[derive(Clone, Debug)]
pub struct Arguments(pub(crate) Arc<[Expr]>);

impl Parsed {
    /// The statement as it was written, without its semicolon.
    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// The character of the script at which it starts, from 1.
    pub fn position(&self) -> usize {
        self.0.position
    }

    pub fn session_statement(&self) -> Option<&SessionStatement> {
        let Ast::Ready(statement) = self.ast() else { return None };
        let Statement::Session(statement) = &**statement else { return None };
        Some(statement)
    }

    pub(crate) fn ast(&self) -> &Ast {
        &self.0.ast
    }

    /// The position and symbol of each operator, which the tree does not keep.
    pub(crate) fn operators(&self) -> &[(usize, String)] {
        &self.0.operators
    }
}

/// Splits a script into statements. Error positions, also those of planning, count from its start.
pub fn parse(script: &str) -> SqlResult<Vec<Parsed>> {
    let lexemes = tokens::tokenize(script)?;
    let written = routine::statements(&lexemes).filter(|tokens| tokens[0].token.token != Token::SemiColon);
    let respelled: Vec<_> = written.map(respell::respell).collect();
    // The tokens of a long statement take as much memory as its tree will.
    drop(lexemes);
    let mut statements = Vec::new();
    for lexemes in respelled {
        let lexemes = lexemes?;
        height::check_height(&lexemes, script)?;
        let mut grammar = Grammar::new(script, lexemes);
        statements.push(grammar.parsed(Grammar::statement)?);
        grammar.expect_end()?;
    }
    Ok(statements)
}

/// Reads a relation's name that was given as a string.
pub fn parse_path(text: &str) -> SqlResult<ast::Path> {
    let mut grammar = Grammar::new(text, tokens::tokenize(text)?);
    let path = grammar.path()?;
    grammar.expect_end().map(|()| path)
}

pub fn syntax_error(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::SyntaxError, message)
}

pub fn position(ident: &Ident) -> usize {
    ident.span.start.column as usize
}
