//! Reads what stands in `PATTERN (…)`.

use millrace_incremental::plan::Regular;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use sqlparser::ast::{self, Ident};

use crate::bind::{error, unsupported};
use crate::limits::too_complex;
use crate::syntax::respell::is_marker;
use crate::syntax::{position, syntax_error};

/// Variables in a pattern, once its quantifiers are written out.
const MAX_SIZE: usize = 1000;
const MAX_NESTING: usize = 50;

struct Reader<'e> {
    rest: &'e [&'e Ident],
    /// In order of first appearance.
    variables: Vec<String>,
}

/// The pattern and the names of its variables.
pub(super) fn read(parts: &[&ast::Expr]) -> SqlResult<(Regular, Vec<String>)> {
    let sign = |part: &&'_ ast::Expr| match part {
        ast::Expr::Identifier(sign) => Ok(sign.clone()),
        _ => Err(syntax_error("syntax error after PATTERN")),
    };
    let signs = parts.iter().map(sign).collect::<SqlResult<Vec<Ident>>>()?;
    if signs.len() > 10 * MAX_SIZE {
        return Err(too_large());
    }
    let signs: Vec<&Ident> = signs.iter().collect();
    let mut reader = Reader { rest: &signs, variables: Vec::new() };
    let expression = reader.primary(0)?;
    if !reader.rest.is_empty() {
        return Err(reader.unexpected());
    } else if size(&expression) > MAX_SIZE {
        return Err(too_large());
    } else if expression.min_rows() == 0 {
        return Err(unsupported("a pattern that can match no rows").hint("Make one of its variables required."));
    }
    Ok((expression, reader.variables))
}

fn too_large() -> SqlError {
    error(SqlState::ProgramLimitExceeded, "pattern is too large")
        .detail(format!("With its quantifiers written out, it may have {MAX_SIZE} variables."))
        .hint("Use + with a condition on count(), such as DEFINE a AS count(a.*) <= 5000.")
}

fn size(expression: &Regular) -> usize {
    match expression {
        Regular::Variable(_) => 1,
        Regular::Sequence(parts) | Regular::Choice(parts) => parts.iter().map(size).fold(0, usize::saturating_add),
        Regular::Repeat { body, min, max, .. } => size(body).saturating_mul(max.unwrap_or(*min).max(1)),
    }
}

impl Reader<'_> {
    fn sees(&self, sign: &str) -> bool {
        self.rest.first().is_some_and(|first| is_marker(first, sign))
    }

    fn accept(&mut self, sign: &str) -> bool {
        let is_seen = self.sees(sign);
        self.rest = &self.rest[usize::from(is_seen)..];
        is_seen
    }

    fn expect(&mut self, sign: &str) -> SqlResult<()> {
        if self.accept(sign) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn unexpected(&self) -> SqlError {
        match self.rest.first() {
            Some(sign) => syntax_error(format!("syntax error at or near \"{}\"", sign.value)).at(position(sign)),
            None => syntax_error("syntax error at end of pattern"),
        }
    }

    fn choice(&mut self, depth: usize) -> SqlResult<Regular> {
        let mut choices = Vec::new();
        while choices.is_empty() || self.accept("|") {
            let mut parts = vec![self.repeated(depth)?];
            while !self.sees("|") && !self.sees(")") {
                parts.push(self.repeated(depth)?);
            }
            choices.push(if parts.len() == 1 { parts.remove(0) } else { Regular::Sequence(parts) });
        }
        Ok(if choices.len() == 1 { choices.remove(0) } else { Regular::Choice(choices) })
    }

    fn primary(&mut self, depth: usize) -> SqlResult<Regular> {
        if depth > MAX_NESTING {
            return Err(too_complex(format!("A pattern's groups may nest {MAX_NESTING} levels deep.")));
        } else if self.accept("(") {
            let group = self.choice(depth + 1)?;
            return self.expect(")").map(|()| group);
        }
        let Some((name, rest)) = self.rest.split_first() else { return Err(self.unexpected()) };
        let is_call = rest.first().is_some_and(|next| is_marker(next, "("));
        if ["^", "$", "{"].iter().any(|sign| self.sees(sign)) || (name.value == "permute" && is_call) {
            return Err(unsupported("an anchor, an exclusion or PERMUTE in a pattern").at(position(name)));
        } else if is_marker(name, &name.value) {
            return Err(self.unexpected());
        }
        self.rest = rest;
        Ok(Regular::Variable(self.variables.iter().position(|known| *known == name.value).unwrap_or_else(|| {
            self.variables.push(name.value.clone());
            self.variables.len() - 1
        })))
    }

    fn number(&mut self) -> Option<usize> {
        let digits = &self.rest.first()?.value;
        let is_number = digits.bytes().all(|byte| byte.is_ascii_digit());
        let number = digits.parse().unwrap_or(usize::MAX);
        (is_number && self.accept(digits)).then_some(number)
    }

    fn repeated(&mut self, depth: usize) -> SqlResult<Regular> {
        let body = self.primary(depth)?;
        let at = self.rest.first().map_or(0, |sign| position(sign));
        let (min, max) = if self.accept("*") {
            (0, None)
        } else if self.accept("+") {
            (1, None)
        } else if self.accept("?") {
            (0, Some(1))
        } else if self.accept("{") {
            let min = self.number();
            let max = if self.accept(",") { self.number() } else { Some(min.ok_or_else(|| self.unexpected())?) };
            self.expect("}").map(|()| (min.unwrap_or(0), max))?
        } else {
            return Ok(body);
        };
        if max.is_some_and(|max| max < min.max(1)) {
            return Err(syntax_error("a quantifier's upper bound must be above 0, and not below its lower one").at(at));
        }
        Ok(Regular::Repeat { body: Box::new(body), min, max, greedy: !self.accept("?") })
    }
}
