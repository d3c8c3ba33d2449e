//! Rewrites `SIMILAR TO` patterns as PostgreSQL's regular expressions, and those in the syntax of `regex-automata`.

use super::{Flags, escape_character, invalid_regex};
use crate::{SqlError, SqlResult, SqlState};

const MAX_REPETITIONS: u32 = 255;

/// The part between two escaped double quotes becomes the only group.
pub fn similar_to_regex(pattern: &str, escape: &str, out: &mut String) -> SqlResult<()> {
    let escape = escape_character(escape)?;
    let (mut characters, mut in_brackets, mut quotes) = (pattern.chars(), false, 0);
    out.push_str("^(?:");
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => match characters.next() {
                Some('"') if !in_brackets => {
                    let message = "SQL regular expression may not contain more than two escape-double-quote separators";
                    let separator = ["){1,1}?(", "){1,1}(?:"].get(quotes);
                    out.push_str(separator.ok_or_else(|| SqlError::new(SqlState::InvalidEscapeSequence, message))?);
                    quotes += 1;
                }
                Some(escaped) => out.extend(['\\', escaped]),
                None => {}
            },
            '\\' => out.push_str("\\\\"),
            '[' | ']' => {
                in_brackets = character == '[';
                out.push(character);
            }
            _ if in_brackets => out.push(character),
            '%' => {
                out.push_str(if quotes == 0 && escape.is_some_and(|e| has_quote(pattern, e)) { ".*?" } else { ".*" })
            }
            '_' => out.push('.'),
            '(' => out.push_str("(?:"),
            '.' | '^' | '$' => out.extend(['\\', character]),
            _ => out.push(character),
        }
    }
    out.push_str(")$");
    Ok(())
}

fn has_quote(pattern: &str, escape: char) -> bool {
    pattern.contains(&format!("{escape}\""))
}

pub struct Translation {
    pub regex: String,
    /// Whether the first match that a backtracking search finds can be shorter than the longest, which
    /// PostgreSQL takes unless the expression asks for short ones.
    pub may_stop_short: bool,
}

pub fn translate(pattern: &str, mut flags: Flags) -> SqlResult<Translation> {
    let mut rest = pattern;
    if !flags.is_literal {
        if let Some(literal) = rest.strip_prefix("***=") {
            (rest, flags.is_literal) = (literal, true);
        } else {
            rest = rest.strip_prefix("***:").unwrap_or(rest);
            let embedded = rest.strip_prefix("(?").filter(|options| options.starts_with(char::is_alphabetic));
            if let Some((options, tail)) = embedded.and_then(|options| options.split_once(')')) {
                flags = flags.with(options).map_err(|_| invalid_regex("invalid embedded option"))?;
                rest = tail;
            }
        }
    }
    let mut translator = Translator { rest, flags, out: String::new(), has_choice: false, is_lazy: false };
    for (is_set, flag) in
        [(flags.ignores_case, "(?i)"), (flags.anchors_lines, "(?m)"), (!flags.stops_at_newline, "(?s)")]
    {
        translator.out.push_str(if is_set { flag } else { "" });
    }
    translator.run()?;
    Ok(Translation { regex: translator.out, may_stop_short: translator.has_choice && !translator.is_lazy })
}

struct Translator<'a> {
    rest: &'a str,
    flags: Flags,
    out: String,
    has_choice: bool,
    is_lazy: bool,
}

impl Translator<'_> {
    fn next(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    fn take(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn literal(&mut self, character: char) {
        if character.is_ascii_punctuation() && !matches!(character, '<' | '>') {
            self.out.push('\\');
        }
        self.out.push(character);
    }

    fn run(&mut self) -> SqlResult<()> {
        let (mut depth, mut can_repeat) = (0_usize, false);
        while let Some(character) = self.next() {
            let is_bound = character == '{' && self.rest.starts_with(|c: char| c.is_ascii_digit());
            let is_quantifier = is_bound || matches!(character, '*' | '+' | '?');
            match character {
                _ if self.flags.is_literal => self.literal(character),
                _ if self.flags.is_expanded && character.is_whitespace() => continue,
                '#' if self.flags.is_expanded => {
                    self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest);
                    continue;
                }
                _ if is_quantifier && !can_repeat => return Err(invalid_regex("quantifier operand invalid")),
                _ if is_quantifier => self.quantifier(character)?,
                '(' if self.take("?#") => {
                    self.rest = self.rest.split_once(')').map_or("", |(_, rest)| rest);
                    continue;
                }
                '(' if ["?=", "?!", "?<=", "?<!"].iter().any(|prefix| self.rest.starts_with(prefix)) => {
                    return Err(SqlError::unsupported(
                        "lookahead and lookbehind in regular expressions are not supported",
                    ));
                }
                '(' => {
                    depth += 1;
                    let opening = if self.take("?:") { "(?:" } else { "(" };
                    self.out.push_str(opening);
                }
                ')' => {
                    depth = depth.checked_sub(1).ok_or_else(|| invalid_regex("parentheses () not balanced"))?;
                    self.out.push(')');
                }
                '[' if self.take("[:<:]]") => self.out.push_str(r"\b{start}"),
                '[' if self.take("[:>:]]") => self.out.push_str(r"\b{end}"),
                '[' => self.brackets()?,
                '\\' => self.escape(false)?,
                '|' | '.' | '^' | '$' => {
                    self.has_choice |= character == '|';
                    self.out.push(character);
                }
                _ => self.literal(character),
            }
            can_repeat = !is_quantifier && !matches!(character, '(' | '|' | '^' | '$');
        }
        if depth == 0 { Ok(()) } else { Err(invalid_regex("parentheses () not balanced")) }
    }

    fn quantifier(&mut self, first: char) -> SqlResult<()> {
        self.has_choice |= self.out.ends_with(')');
        self.out.push(first);
        if first == '{' {
            let (bounds, rest) = self.rest.split_once('}').ok_or_else(|| invalid_regex("braces {} not balanced"))?;
            let count = |digits: &str| digits.parse::<u32>().ok().filter(|count| *count <= MAX_REPETITIONS);
            let (least, most) = bounds.split_once(',').unwrap_or((bounds, ""));
            if count(least).is_none() || !most.is_empty() && count(most) < count(least) {
                return Err(invalid_regex("invalid repetition count(s)"));
            }
            self.out.extend([bounds, "}"]);
            self.rest = rest;
        }
        if self.take("?") {
            self.is_lazy = true;
            self.out.push('?');
        }
        Ok(())
    }

    fn brackets(&mut self) -> SqlResult<()> {
        let unbalanced = || invalid_regex("brackets [] not balanced");
        let is_negated = self.take("^");
        self.out.push_str(if is_negated { "[^" } else { "[" });
        let mut is_first = true;
        loop {
            match self.next().ok_or_else(unbalanced)? {
                ']' if !is_first => break,
                '[' if self.take(":") => {
                    let (name, rest) = self.rest.split_once(":]").ok_or_else(unbalanced)?;
                    self.out.push_str(named_class(name).ok_or_else(|| invalid_regex("invalid character class"))?);
                    self.rest = rest;
                }
                '[' if self.rest.starts_with(['.', '=']) => {
                    return Err(SqlError::unsupported("collating elements in regular expressions are not supported"));
                }
                '-' if !is_first && !self.rest.starts_with(']') => self.out.push('-'),
                '\\' => self.escape(true)?,
                character => self.literal(character),
            }
            is_first = false;
        }
        self.out.push_str(if is_negated && self.flags.stops_at_newline { "\\n]" } else { "]" });
        Ok(())
    }

    fn escape(&mut self, in_brackets: bool) -> SqlResult<()> {
        let invalid = || invalid_regex("invalid escape \\ sequence");
        let letter = self.next().ok_or_else(invalid)?;
        let replacement = match letter {
            'd' => "[0-9]",
            'D' => "[^0-9]",
            's' => r"\s",
            'S' => r"\S",
            'w' => r"\w",
            'W' => r"\W",
            'A' if !in_brackets => r"\A",
            'Z' if !in_brackets => r"\z",
            'm' if !in_brackets => r"\b{start}",
            'M' if !in_brackets => r"\b{end}",
            'y' if !in_brackets => r"\b",
            'Y' if !in_brackets => r"\B",
            '1'..='9' if !in_brackets => {
                return Err(SqlError::unsupported("back references in regular expressions are not supported"));
            }
            _ => {
                let character = self.escaped_character(letter).ok_or_else(invalid)?;
                self.literal(character);
                ""
            }
        };
        self.out.push_str(replacement);
        Ok(())
    }

    fn escaped_character(&mut self, letter: char) -> Option<char> {
        let mut code = |radix, least, most| {
            let length = self.rest.chars().take(most).take_while(|c| c.is_digit(radix)).count();
            let digits;
            (digits, self.rest) = self.rest.split_at(length);
            let value = if digits.is_empty() { 0 } else { u32::from_str_radix(digits, radix).ok()? };
            char::from_u32(value).filter(|_| length >= least)
        };
        match letter {
            'a' => Some('\x07'),
            'b' => Some('\x08'),
            'B' => Some('\\'),
            'e' => Some('\x1b'),
            'f' => Some('\x0c'),
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            'v' => Some('\x0b'),
            '0' => code(8, 0, 2),
            'x' => code(16, 1, usize::MAX),
            'u' => code(16, 4, 4),
            'U' => code(16, 8, 8),
            'c' => self.next().map(|control| char::from(control as u8 & 0x1f)),
            _ => (!letter.is_ascii_alphanumeric()).then_some(letter),
        }
    }
}

fn named_class(name: &str) -> Option<&'static str> {
    Some(match name {
        "alpha" => r"\p{Alphabetic}",
        "alnum" => r"\p{Alphabetic}0-9",
        "upper" => r"\p{Uppercase}",
        "lower" => r"\p{Lowercase}",
        "digit" => "0-9",
        "xdigit" => "0-9A-Fa-f",
        "space" => r"\s",
        "blank" => r" \t",
        "word" => r"\w",
        "punct" => r"\p{P}\p{S}",
        "cntrl" => r"\p{Cc}",
        "print" => r"\P{Cc}",
        "graph" => r"[^\p{Cc}\s]",
        "ascii" => r"\x00-\x7f",
        _ => return None,
    })
}
