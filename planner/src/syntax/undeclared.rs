//! A `CREATE SOURCE` that lists no columns, which is run as the statement that lists them.

use millrace_scalar::{Column, SqlResult};
use sqlparser::keywords::{ALL_KEYWORDS, ALL_KEYWORDS_INDEX};
use sqlparser::tokenizer::Token;

use super::dialect::is_reserved;
use super::grammar::Grammar;
use super::tokens::tokenize;
use crate::catalog::Options;

/// Words that start something other than a column in a list of them.
const ELEMENT_WORDS: [&str; 2] = ["watermark", "exclude"];

#[derive(Clone, Debug)]
pub struct UndeclaredSource {
    /// All that were written, the watermark's too.
    pub options: Options,
    pub(crate) sql: String,
    pub(crate) has_key: bool,
}

impl UndeclaredSource {
    /// The statement with these columns before whatever it lists. `key` counts unless it declares its own.
    pub fn declare(&self, columns: &[Column], key: &[String]) -> SqlResult<String> {
        let mut grammar = Grammar::new(&self.sql, tokenize(&self.sql)?);
        let ((), head) = grammar.with_text(|this| {
            this.expect("create")?;
            this.accept("or replace");
            this.expect("source")?;
            this.accept("if not exists");
            this.path().map(drop)
        })?;
        let mut elements: Vec<String> =
            columns.iter().map(|Column { name, ty }| format!("{} {ty:#}", identifier(name))).collect();
        if !self.has_key && !key.is_empty() {
            let names: Vec<String> = key.iter().map(|name| identifier(name)).collect();
            elements.push(format!("PRIMARY KEY ({})", names.join(", ")));
        }
        let has_list = grammar.accept_token(Token::LParen);
        let ((), rest) = grammar.with_text(|this| {
            while !this.at_end() {
                this.accept_token(this.peek(0).clone());
            }
            Ok(())
        })?;
        Ok(format!("{head} ({}{} {rest}", elements.join(", "), if has_list { ',' } else { ')' }))
    }
}

fn identifier(name: &str) -> String {
    let keyword = ALL_KEYWORDS.binary_search(&name.to_ascii_uppercase().as_str()).map(|at| ALL_KEYWORDS_INDEX[at]);
    let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && !keyword.is_ok_and(is_reserved)
        && !ELEMENT_WORDS.contains(&name);
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}
