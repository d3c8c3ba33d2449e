//! Compiles regular expressions and finds their matches, in time linear in the text.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use regex_automata::meta::{Config, Regex};
use regex_automata::util::captures::Captures;
use regex_automata::{Anchored, Input, MatchKind};

use super::invalid_regex;
use super::translate::translate;
use crate::SqlResult;
use crate::library::invalid_parameter;
use crate::library::memo::is_same;

const MAX_PROGRAM_BYTES: usize = 16 << 20;
const CACHED_PATTERNS: usize = 32;

thread_local! {
    /// The most recently used come last. Each thread has its own, so that searches share no scratch space.
    static PATTERNS: RefCell<Vec<Rc<Pattern>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Flags {
    pub is_global: bool,
    pub ignores_case: bool,
    pub(super) is_literal: bool,
    pub(super) is_expanded: bool,
    /// Neither `.` nor a negated bracket expression matches a newline.
    pub(super) stops_at_newline: bool,
    pub(super) anchors_lines: bool,
}

impl Flags {
    #[inline]
    pub fn with(mut self, letters: &str) -> SqlResult<Self> {
        for letter in letters.chars() {
            match letter {
                'g' => self.is_global = true,
                'i' | 'c' => self.ignores_case = letter == 'i',
                'x' | 't' => self.is_expanded = letter == 'x',
                'q' => self.is_literal = true,
                'm' | 'n' | 'p' | 'w' | 's' => {
                    self.stops_at_newline = !matches!(letter, 'w' | 's');
                    self.anchors_lines = !matches!(letter, 'p' | 's');
                }
                _ => return Err(invalid_parameter(format!("invalid regular expression option: \"{letter}\""))),
            }
        }
        Ok(self)
    }
}

struct Pattern {
    text: String,
    flags: Flags,
    regex: Regex,
    longest: Option<Longest>,
}

/// What it takes to extend a match to the longest that starts in the same place.
struct Longest {
    every_end: Regex,
    /// Matches only up to the end of the text.
    to_end: Regex,
}

impl Pattern {
    fn compile(text: &str, flags: Flags) -> SqlResult<Self> {
        let build = |regex: &str, kind| {
            let config = Config::new().match_kind(kind).nfa_size_limit(Some(MAX_PROGRAM_BYTES));
            Regex::builder().configure(config).build(regex).map_err(|error| match error.syntax_error() {
                Some(syntax) => invalid_regex(syntax.to_string().rsplit("error: ").next().unwrap_or_default()),
                None => invalid_regex("regular expression is too complex"),
            })
        };
        let translation = translate(text, flags)?;
        let regex = build(&translation.regex, MatchKind::LeftmostFirst)?;
        let longest = || -> SqlResult<Longest> {
            let to_end = build(&format!(r"(?:{})\z", translation.regex), MatchKind::LeftmostFirst)?;
            Ok(Longest { every_end: build(&translation.regex, MatchKind::All)?, to_end })
        };
        Ok(Self { text: text.to_owned(), flags, regex, longest: translation.may_stop_short.then(longest).transpose()? })
    }

    fn cached(text: &str, flags: Flags) -> SqlResult<Rc<Self>> {
        PATTERNS.with_borrow_mut(|patterns| {
            let pattern = match patterns.iter().rposition(|pattern| pattern.flags == flags && pattern.text == text) {
                Some(index) => patterns.remove(index),
                None => Rc::new(Self::compile(text, flags)?),
            };
            if patterns.len() == CACHED_PATTERNS {
                patterns.remove(0);
            }
            patterns.push(pattern.clone());
            Ok(pattern)
        })
    }
}

/// Gives the matcher for each row of a batch, which is nearly always that of the row before.
#[derive(Default)]
pub struct Matchers<'a>(Option<(&'a str, Matcher)>);

impl<'a> Matchers<'a> {
    #[inline]
    pub fn get(&mut self, text: &'a str, flags: Flags) -> SqlResult<&mut Matcher> {
        if !self.0.as_ref().is_some_and(|(last, matcher)| is_same(last, text) && matcher.pattern.flags == flags) {
            let pattern = Pattern::cached(text, flags)?;
            self.0 = Some((text, Matcher { captures: pattern.regex.create_captures(), pattern }));
        }
        Ok(&mut self.0.as_mut().expect("it was just filled").1)
    }
}

pub struct Matcher {
    pattern: Rc<Pattern>,
    captures: Captures,
}

impl Matcher {
    #[inline]
    pub fn is_match(&self, text: &str) -> bool {
        self.pattern.regex.is_match(text)
    }

    /// Finds the next match at or after the offset `from`, which it moves past the match.
    pub fn find(&mut self, text: &str, from: &mut usize) -> Option<Range<usize>> {
        if *from > text.len() {
            return None;
        }
        self.pattern.regex.search_captures(&Input::new(text).range(*from..), &mut self.captures);
        let mut found = self.captures.get_match()?.range();
        if let Some(longest) = self.pattern.longest.as_ref().filter(|_| found.end < text.len()) {
            let anchored = |text| Input::new(text).range(found.start..).anchored(Anchored::Yes);
            if let Some(end) = longest.every_end.search_half(&anchored(text)).filter(|end| end.offset() > found.end) {
                let mut captures = longest.to_end.create_captures();
                longest.to_end.search_captures(&anchored(&text[..end.offset()]), &mut captures);
                if captures.is_match() {
                    (self.captures, found.end) = (captures, end.offset());
                }
            }
        }
        let step = if found.is_empty() { text[found.end..].chars().next().map_or(1, char::len_utf8) } else { 0 };
        *from = found.end + step;
        Some(found)
    }

    /// The number of parenthesized groups.
    pub fn groups(&self) -> usize {
        self.pattern.regex.captures_len() - 1
    }

    /// Where a group of the last match lies. Group 0 is the whole match.
    pub fn group(&self, index: usize) -> Option<Range<usize>> {
        self.captures.get_group(index).map(|span| span.range())
    }

    /// The groups of the last match, or the whole of it if the pattern has none.
    pub fn reported<'t>(&self, text: &'t str) -> impl Iterator<Item = Option<&'t str>> {
        let groups = self.groups();
        (groups.min(1)..=groups).map(move |index| self.group(index).map(|range| &text[range]))
    }
}
