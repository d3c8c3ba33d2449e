//! `LIKE` and `ILIKE`.

use arrow::array::ArrayRef;
use memchr::memmem::Finder;

use super::escape_character;
use crate::library::literal_text;
use crate::library::memo::Memo;
use crate::library::text::to_lower;
use crate::registry::Param::{Bool, Text};
use crate::registry::{Args, Registry};
use crate::{Expr, SqlError, SqlResult, SqlState};

pub fn register(registry: &mut Registry) {
    let is_valid = |args: &[Expr]| literal_text(&args[1]).is_some_and(|pattern| Like::parse(pattern).is_ok());
    registry.add("~~", &[Text, Text], Bool, |args| like(args, true)).infallible_if(is_valid);
    registry.add("!~~", &[Text, Text], Bool, |args| like(args, false)).infallible_if(is_valid);
    registry.add("~~*", &[Text, Text], Bool, |args| like_in_any_case(args, true)).infallible_if(is_valid);
    registry.add("!~~*", &[Text, Text], Bool, |args| like_in_any_case(args, false)).infallible_if(is_valid);
    registry.add("like_escape", &[Text, Text], Text, |args| args.write2(use_backslash));
}

fn like(args: &Args, wanted: bool) -> SqlResult<ArrayRef> {
    let mut patterns = Memo::new();
    args.map2(|text, pattern| patterns.get(pattern, Like::parse).map(|like| like.matches(text) == wanted))
}

fn like_in_any_case(args: &Args, wanted: bool) -> SqlResult<ArrayRef> {
    let (mut patterns, mut lower) = (Memo::new(), String::new());
    args.map2(|text: &str, pattern| -> SqlResult<bool> {
        let like = patterns.get(pattern, |pattern| Like::parse(&pattern.chars().map(to_lower).collect::<String>()))?;
        lower.clear();
        if text.is_ascii() {
            lower.push_str(text);
            lower.make_ascii_lowercase();
        } else {
            lower.extend(text.chars().map(to_lower));
        }
        Ok(like.matches(&lower) == wanted)
    })
}

/// Rewrites a pattern to have the backslash as its escape character.
fn use_backslash(pattern: &str, escape: &str, out: &mut String) -> SqlResult<()> {
    let escape = escape_character(escape)?;
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if Some(character) == escape {
            out.push('\\');
            out.extend(characters.next());
        } else {
            out.extend((character == '\\').then_some('\\'));
            out.push(character);
        }
    }
    Ok(())
}

/// The runs between the `%` signs. Each has a fixed number of characters, so the first place where one fits
/// is as good as any, and matching never backs up.
struct Like {
    first: Run,
    middle: Vec<(Run, Finder<'static>)>,
    /// `None` if there is no `%`.
    last: Option<Run>,
}

/// The literal texts between the `_` signs.
struct Run(Vec<String>);

impl Like {
    fn parse(pattern: &str) -> SqlResult<Self> {
        let dangling =
            || SqlError::new(SqlState::InvalidEscapeSequence, "LIKE pattern must not end with escape character");
        let (mut runs, mut literals, mut literal) = (Vec::new(), Vec::new(), String::new());
        let mut characters = pattern.chars();
        loop {
            match characters.next() {
                Some('\\') => literal.push(characters.next().ok_or_else(dangling)?),
                Some('_') => literals.push(std::mem::take(&mut literal)),
                end @ (Some('%') | None) => {
                    literals.push(std::mem::take(&mut literal));
                    runs.push(Run(std::mem::take(&mut literals)));
                    if end.is_none() {
                        break;
                    }
                }
                Some(other) => literal.push(other),
            }
        }
        let (first, last) = (runs.remove(0), runs.pop());
        let with_finder = |run: Run| {
            let finder = Finder::new(&run.0[0]).into_owned();
            (run, finder)
        };
        Ok(Self { first, middle: runs.into_iter().map(with_finder).collect(), last })
    }

    #[inline]
    fn matches(&self, text: &str) -> bool {
        let Some(rest) = self.first.strip_prefix(text) else { return false };
        let Some(last) = &self.last else { return rest.is_empty() };
        last.strip_suffix(rest)
            .and_then(|rest| self.middle.iter().try_fold(rest, |rest, (run, finder)| run.skip_past(rest, finder)))
            .is_some()
    }
}

impl Run {
    #[inline]
    fn strip_prefix<'t>(&self, text: &'t str) -> Option<&'t str> {
        let rest = if self.0[0].is_empty() { text } else { text.strip_prefix(&self.0[0])? };
        self.0[1..].iter().try_fold(rest, |rest, literal| rest.strip_prefix(|_| true)?.strip_prefix(literal))
    }

    #[inline]
    fn strip_suffix<'t>(&self, text: &'t str) -> Option<&'t str> {
        let rest =
            self.0[1..].iter().try_rfold(text, |rest, literal| rest.strip_suffix(literal)?.strip_suffix(|_| true))?;
        if self.0[0].is_empty() { Some(rest) } else { rest.strip_suffix(&self.0[0]) }
    }

    /// `finder` looks for the first literal.
    fn skip_past<'t>(&self, mut text: &'t str, finder: &Finder) -> Option<&'t str> {
        loop {
            text = &text[finder.find(text.as_bytes())?..];
            match self.strip_prefix(text) {
                Some(rest) => return Some(rest),
                None => text = text.strip_prefix(|_| true)?,
            }
        }
    }
}
