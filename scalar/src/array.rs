//! The text form of arrays, such as `{1,NULL,"a b"}`.

use std::iter::Peekable;
use std::str::Chars;

pub use crate::library::quantified::quantified;
use crate::{SqlError, SqlResult, SqlState};

pub(crate) fn too_many_dimensions() -> SqlError {
    SqlError::unsupported("multidimensional arrays are not supported").hint("Use jsonb for nested lists.")
}

fn is_space(character: char) -> bool {
    matches!(character, ' ' | '\t'..='\r')
}

/// The text of each element; `None` is NULL.
pub fn parse(text: &str) -> SqlResult<Vec<Option<String>>> {
    let malformed = |detail: &str| {
        SqlError::new(SqlState::InvalidTextRepresentation, format!("malformed array literal: \"{text}\""))
            .detail(detail)
    };
    let (length, braced) = match text.trim_start_matches(is_space).strip_prefix('[') {
        None => (None, text),
        Some(rest) => {
            let (bounds, braced) = rest.split_once('=').ok_or_else(|| malformed("Missing \"=\" after the bounds."))?;
            (Some(declared_length(bounds)?.ok_or_else(|| malformed("The bounds are not valid."))?), braced)
        }
    };
    let body = braced.trim_matches(is_space).strip_prefix('{');
    let body = body.ok_or_else(|| malformed("Array value must start with \"{\" or dimension information."))?;
    let body = body.strip_suffix('}').ok_or_else(|| malformed("Array value must end with \"}\"."))?;
    if body.trim_start_matches(is_space).starts_with('{') {
        return Err(too_many_dimensions());
    }
    let mut elements = Vec::new();
    let mut characters = body.chars().peekable();
    let mut more = !body.chars().all(is_space);
    while more {
        elements.push(read_element(&mut characters).map_err(malformed)?);
        more = characters.next().is_some();
    }
    if length.is_some_and(|length| length != elements.len()) {
        return Err(malformed("Specified array dimensions do not match array contents."));
    }
    Ok(elements)
}

/// Reads `1:3]` or `3]`.
fn declared_length(bounds: &str) -> SqlResult<Option<usize>> {
    if bounds.contains('[') {
        return Err(too_many_dimensions());
    }
    let Some(bounds) = bounds.trim_end().strip_suffix(']') else { return Ok(None) };
    let (lower, upper) = bounds.split_once(':').unwrap_or(("1", bounds));
    match lower.parse::<i32>() {
        Ok(1) => Ok(upper.parse().ok()),
        Ok(_) => Err(SqlError::unsupported("arrays whose lower bound is not 1 are not supported")),
        Err(_) => Ok(None),
    }
}

/// Stops before the comma that ends the element.
fn read_element(characters: &mut Peekable<Chars<'_>>) -> Result<Option<String>, &'static str> {
    const ENDED: &str = "Unexpected end of input.";
    while characters.next_if(|c| is_space(*c)).is_some() {}
    let mut element = String::new();
    if characters.next_if_eq(&'"').is_some() {
        loop {
            match characters.next().ok_or(ENDED)? {
                '"' => break,
                '\\' => element.push(characters.next().ok_or(ENDED)?),
                other => element.push(other),
            }
        }
        while characters.next_if(|c| is_space(*c)).is_some() {}
        let ends = matches!(characters.peek(), None | Some(','));
        return if ends { Ok(Some(element)) } else { Err("Incorrectly quoted array element.") };
    }
    let (mut significant, mut is_escaped) = (0, false);
    while let Some(character) = characters.next_if(|c| *c != ',') {
        match character {
            '"' | '{' | '}' => return Err("An element that has a quote or a brace must be quoted."),
            '\\' => {
                element.push(characters.next().ok_or(ENDED)?);
                is_escaped = true;
            }
            other => element.push(other),
        }
        if !is_space(character) {
            significant = element.len();
        }
    }
    element.truncate(significant);
    if element.is_empty() {
        return Err("An element is missing.");
    }
    Ok((is_escaped || !element.eq_ignore_ascii_case("null")).then_some(element))
}

/// Quotes the element that was just written at `out[start..]`, if it would be misread without.
pub fn quote_element(out: &mut Vec<u8>, start: usize) {
    let element = &out[start..];
    let is_special = |byte: &u8| b"\"\\{},".contains(byte) || is_space(char::from(*byte));
    if element.is_empty() || element.eq_ignore_ascii_case(b"null") || element.iter().any(is_special) {
        let element = out.split_off(start);
        out.push(b'"');
        for byte in element {
            if matches!(byte, b'"' | b'\\') {
                out.push(b'\\');
            }
            out.push(byte);
        }
        out.push(b'"');
    }
}
