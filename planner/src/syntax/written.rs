//! Reads the parts of a definition, and the names and types in strings, that the catalog's functions show or take.

use millrace_scalar::{SqlError, SqlResult, SqlState, SqlType};
use sqlparser::keywords::{ALL_KEYWORDS, ALL_KEYWORDS_INDEX};

use super::ast::{Ast, Object, Rule};
use super::dialect::{is_reserved, is_unreserved};
use super::grammar::Grammar;
pub use super::trigger_text::TriggerText;
use super::{parse, parse_path, tokens};
use crate::bind::resolve_type;

/// The expressions of a `CREATE TABLE` or a `CREATE SOURCE`.
#[derive(Default)]
pub struct Expressions {
    /// By the name of the column, its default or what it is generated from.
    pub columns: Vec<(String, String)>,
    pub checks: Vec<String>,
}

pub fn expressions(sql: &str) -> Expressions {
    let parsed = parse(sql).unwrap_or_default();
    let Some(Ast::Create(create)) = parsed.first().map(|parsed| parsed.ast()) else { return Expressions::default() };
    let (Object::Table(elements) | Object::Source(elements)) = &create.object else { return Expressions::default() };
    let columns = elements.columns.iter().filter_map(|column| {
        Some((column.name.value.clone(), column.default.as_ref().or(column.generated.as_ref())?.to_string()))
    });
    let checks = elements.constraints.iter().filter_map(|constraint| match &constraint.rule {
        Rule::Check(condition) => Some(condition.to_string()),
        _ => None,
    });
    Expressions { columns: columns.collect(), checks: checks.collect() }
}

/// The words that queries give a meaning, each with whether it is reserved.
pub fn keywords() -> impl Iterator<Item = (String, bool)> {
    let all = ALL_KEYWORDS.iter().zip(ALL_KEYWORDS_INDEX.iter().copied());
    let known = all.filter(|(_, keyword)| is_reserved(*keyword) || is_unreserved(*keyword));
    known.map(|(word, keyword)| (word.to_lowercase(), is_reserved(keyword)))
}

/// The parts of a name such as `sales."Orders"`.
pub fn name(text: &str) -> SqlResult<Vec<String>> {
    let plain = || millrace_scalar::system::parse_ident(text, true);
    // A reserved word is a name here, though it is none in a statement.
    let path = parse_path(text).map(|path| path.into_iter().map(|part| part.value).collect()).or_else(|_| plain());
    path.map_err(|_| SqlError::new(SqlState::InvalidName, "invalid name syntax"))
}

pub fn data_type(text: &str) -> SqlResult<SqlType> {
    let read = || {
        let mut grammar = Grammar::new(text, tokens::tokenize(text)?);
        let written = grammar.library(|parser| parser.parse_data_type())?;
        grammar.expect_end().and_then(|()| resolve_type(&written))
    };
    // Its position would point into the string, not the statement.
    read().map_err(|mut error: SqlError| {
        error.position = None;
        error
    })
}
