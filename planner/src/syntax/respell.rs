//! Respells what `sqlparser` cannot read as something that it can.
//!
//! A construct with no place in its tree travels as a *marker*: a name in a quoting style that no
//! script can produce.

use millrace_incremental::plan::FrameExclusion;
use millrace_scalar::SqlResult;
use sqlparser::ast::{Expr, Ident};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Word};

use super::dialect::QUANTIFIER;
use super::tokens::{Lexeme, operator_token};

const MARKER_QUOTE: char = '`';

/// The function that `GROUPING SETS (…)` becomes.
pub const GROUPING_SETS: &str = "grouping sets";
/// The first element of `GROUP BY DISTINCT`.
pub const DISTINCT_SETS: &str = "distinct";
/// The function that `ROWS FROM (…)` becomes.
pub const ROWS_FROM: &str = "rows from";
/// The argument of `SESSION` that its `PARTITION BY` becomes.
pub const PARTITION_BY: &str = "partition by";
/// What the `AS OF` before an epoch becomes, so that it ends the query instead of naming an alias.
pub const AS_OF: Token = Token::Char('\0');

const EXCLUSIONS: [(&[&str], FrameExclusion); 4] = [
    (&["current", "row"], FrameExclusion::CurrentRow),
    (&["group"], FrameExclusion::Group),
    (&["ties"], FrameExclusion::Ties),
    (&["no", "others"], FrameExclusion::NoOthers),
];

pub fn is_marker(ident: &Ident, marker: &str) -> bool {
    ident.quote_style == Some(MARKER_QUOTE) && ident.value == marker
}

/// The set of an `ANY` or an `ALL` that travels in its operator's right operand, and whether it is `ALL`.
pub fn split_quantifier(expr: &Expr) -> Option<(&Expr, bool)> {
    match expr {
        Expr::Named { expr, name } if name.quote_style == Some(MARKER_QUOTE) => Some((&**expr, name.value == "all")),
        _ => None,
    }
}

/// A frame's `EXCLUDE` clause travels in the name of the window that the definition builds on.
pub fn split_window_name(name: Option<&Ident>) -> (Option<&str>, FrameExclusion) {
    let Some(name) = name else { return (None, FrameExclusion::NoOthers) };
    let marked = EXCLUSIONS.iter().find_map(|(words, exclusion)| {
        let base = name.value.strip_prefix(words[0]).filter(|_| name.quote_style == Some(MARKER_QUOTE))?;
        Some((Some(base).filter(|base| !base.is_empty()), *exclusion))
    });
    marked.unwrap_or((Some(&name.value), FrameExclusion::NoOthers))
}

pub(super) fn marker(value: impl Into<String>) -> Token {
    Token::Word(Word { value: value.into(), quote_style: Some(MARKER_QUOTE), keyword: Keyword::NoKeyword })
}

fn word_as(value: &str, keyword: Keyword) -> Token {
    Token::Word(Word { value: value.to_owned(), quote_style: None, keyword })
}

fn starts_with(lexemes: &[Lexeme], words: &[&str]) -> bool {
    words.len() <= lexemes.len() && words.iter().zip(lexemes).all(|(word, lexeme)| lexeme.word() == Some(word))
}

pub(super) fn respell(lexemes: &[Lexeme]) -> SqlResult<Vec<Lexeme>> {
    let mut out: Vec<Lexeme> = Vec::with_capacity(lexemes.len());
    let mut open = Vec::new();
    let with_markers = super::sequences::respell(lexemes)?;
    let mut rest = with_markers.as_deref().unwrap_or(lexemes);
    while let Some(first) = rest.first() {
        let is = |index: usize, token: Token| rest.get(index).is_some_and(|lexeme| lexeme.token.token == token);
        let word = |index: usize| rest.get(index).and_then(Lexeme::word).unwrap_or_default();
        let previous =
            out.last().map(|lexeme| (lexeme.word().unwrap_or_default(), lexeme.token.token == Token::Period));
        let (previous, is_field) = previous.unwrap_or_default();
        let quantified = |index| matches!(word(index), "any" | "all" | "some");
        let in_time_window = || {
            let function = open.last().and_then(|&paren: &usize| out[paren.checked_sub(1)?].word());
            matches!(function, Some("tumble" | "hop" | "cumulate" | "session"))
        };
        let keywords = |words: &[&str]| words.iter().map(|word| Token::make_keyword(word)).collect();
        let (taken, replacement): (usize, Vec<Token>) = match (word(0), word(1)) {
            (name, _) if is_field && !name.is_empty() => (1, vec![Token::make_word(name, Some('"'))]),
            ("isnull", _) if previous != "as" => (1, keywords(&["is", "null"])),
            ("notnull", _) if previous != "as" => (1, keywords(&["is", "not", "null"])),
            ("from", _) if trims_spaces(&out) => (1, Vec::new()),
            ("asymmetric", _) if previous == "between" => (1, Vec::new()),
            ("like", _) if quantified(1) => (1, vec![operator_token("~~")]),
            ("ilike", _) if quantified(1) => (1, vec![operator_token("~~*")]),
            ("not", "like") if quantified(2) => (2, vec![operator_token("!~~")]),
            ("not", "ilike") if quantified(2) => (2, vec![operator_token("!~~*")]),
            (name, _) if quantified(0) && is(1, Token::LParen) && ends_in_other_operator(&out) => {
                let marked = Word { value: name.to_owned(), quote_style: Some(MARKER_QUOTE), keyword: QUANTIFIER };
                (1, vec![Token::Word(marked)])
            }
            ("as", "of") if previous != "system_time" && starts_epoch(&rest[2..]) => (2, vec![AS_OF]),
            ("all", _) if previous == "by" => (1, Vec::new()),
            ("distinct", _) if previous == "by" => (1, vec![marker(DISTINCT_SETS), Token::Comma]),
            ("grouping", "sets") if is(2, Token::LParen) => (2, vec![marker(GROUPING_SETS)]),
            ("rows", "from") if is(2, Token::LParen) && follows_from(&out, previous) => (2, vec![marker(ROWS_FROM)]),
            ("emit", "after") | ("emit", "on") if matches!(word(2), "watermark" | "delay" | "window") => {
                // Any reserved word ends the query, where this one would be taken for an alias.
                (1, vec![word_as("emit", Keyword::DO)])
            }
            ("for", "system_time") if (word(2), word(3)) == ("as", "of") => {
                (4, keywords(&["for", "system_time", "as", "of"]))
            }
            // As a keyword after a table, it would begin another dialect's version clause.
            ("at", next) if next != "time" => (1, vec![word_as("at", Keyword::NoKeyword)]),
            (name, _) if !name.is_empty() && is(1, Token::RArrow) => (1, vec![Token::make_word(name, Some('"'))]),
            ("table", _) if in_time_window() => (1, Vec::new()),
            ("partition", "by") if in_time_window() => (2, vec![Token::Comma, marker(PARTITION_BY), Token::Comma]),
            ("exclude", _)
                if matches!(previous, "preceding" | "following" | "row")
                    && let Some(&paren) = open.last()
                    && let Some((words, _)) = EXCLUSIONS.iter().find(|(words, _)| starts_with(&rest[1..], words))
                    && is(words.len() + 1, Token::RParen) =>
            {
                mark_exclusion(&mut out, paren + 1, words[0]);
                (words.len() + 1, Vec::new())
            }
            _ => {
                match first.token.token {
                    Token::LParen => open.push(out.len()),
                    Token::RParen => drop(open.pop()),
                    _ => {}
                }
                out.push(first.clone());
                (1, Vec::new())
            }
        };
        out.extend(replacement.into_iter().map(|token| first.with_token(token)));
        rest = &rest[taken..];
    }
    Ok(out)
}

/// Otherwise the `of` before these is an alias.
fn starts_epoch(lexemes: &[Lexeme]) -> bool {
    lexemes.first().is_some_and(|first| match &first.token.token {
        Token::Word(_) => matches!(first.word(), Some("current_epoch" | "cast" | "null")),
        Token::LParen => lexemes.get(1).is_some_and(|next| !matches!(next.token.token, Token::Word(_))),
        token => !matches!(token, Token::Comma | Token::RParen | Token::SemiColon | Token::EOF),
    })
}

/// Whether `OPERATOR(…)` comes last, or an operator that has no token of its own, such as `<<=`.
fn ends_in_other_operator(out: &[Lexeme]) -> bool {
    match out.last().map(|last| &last.token.token) {
        Some(Token::CustomBinaryOperator(_)) => true,
        Some(Token::RParen) => {
            let open = out.iter().rposition(|lexeme| lexeme.token.token == Token::LParen);
            open.is_some_and(|open| open > 0 && out[open - 1].word() == Some("operator"))
        }
        _ => false,
    }
}

/// Whether a table may come next. After a comma, `rows FROM (` could also end a select list.
fn follows_from(out: &[Lexeme], previous: &str) -> bool {
    let mut depth = 0;
    let clause = out.iter().rev().find_map(|lexeme| {
        depth += i32::from(lexeme.token.token == Token::RParen) - i32::from(lexeme.token.token == Token::LParen);
        lexeme.word().filter(|word| depth <= 0 && matches!(*word, "select" | "from" | "using"))
    });
    previous != "as" && clause.is_some_and(|clause| clause != "select")
}

/// Whether `TRIM([side]` comes last, with no characters to trim.
fn trims_spaces(out: &[Lexeme]) -> bool {
    let has_side = out.last().is_some_and(|last| matches!(last.word(), Some("both" | "leading" | "trailing")));
    matches!(&out[..out.len() - usize::from(has_side)], [.., name, open] if name.word() == Some("trim") && open.token.token == Token::LParen)
}

fn mark_exclusion(out: &mut Vec<Lexeme>, start: usize, exclusion: &str) {
    let first = &out[start];
    match &first.token.token {
        Token::Word(base) if !matches!(first.word(), Some("partition" | "order" | "rows" | "range" | "groups")) => {
            out[start] = first.with_token(marker(format!("{exclusion}{}", base.value)));
        }
        _ => out.insert(start, first.with_token(marker(exclusion))),
    }
}
