//! The grammar of `EMIT`, and of the statements that move time by hand.

use millrace_scalar::{SqlError, SqlResult};
use sqlparser::tokenizer::Token;

use super::ast::{Ast, Emit};
use super::grammar::Grammar;

impl Grammar<'_> {
    /// `None` if another statement comes next.
    pub fn alter_time(&mut self) -> SqlResult<Option<Ast>> {
        if self.accept("alter system set clock") {
            if !self.accept("to") {
                self.expect_token(Token::Eq)?;
            }
            return Ok(Some(Ast::SetClock(Box::new(self.expr()?))));
        }
        let names = (0..3).take_while(|part| *part == 0 || self.peek(1 + 2 * part) == &Token::Period).count();
        if self.word_at(1 + 2 * names) != "advance" || !self.accept("alter table") {
            return Ok(None);
        }
        let table = self.path()?;
        self.expect("advance watermark to")?;
        Ok(Some(Ast::AdvanceWatermark { table, time: Box::new(self.expr()?) }))
    }

    /// The clause that may follow a query which is maintained.
    pub fn emit(&mut self) -> SqlResult<Option<Emit>> {
        let mut emit = Emit { after_watermark: false, delay: None };
        if !self.accept("emit") {
            return Ok(None);
        }
        loop {
            if !emit.after_watermark && (self.accept("after watermark") || self.accept("on window close")) {
                emit.after_watermark = true;
            } else if emit.delay.is_none() && self.accept("after delay") {
                // Not a whole expression, which would take in the `AND`.
                emit.delay = Some((Box::new(self.library(|parser| parser.parse_prefix())?), self.accept("aligned")));
            } else {
                return Err(self.unexpected());
            }
            if !self.accept("and") {
                return Ok(Some(emit));
            }
        }
    }

    pub fn refuse_emit(&self) -> SqlResult<()> {
        if !self.sees("emit") {
            return Ok(());
        }
        Err(SqlError::unsupported("EMIT needs a materialized view, a sink or a subscription")
            .detail("It says when changes appear, and this query has none.")
            .at(self.position()))
    }
}
