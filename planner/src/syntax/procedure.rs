//! The grammar of procedures, `CALL` and triggers.

use millrace_scalar::{SqlError, SqlResult, SqlState};
use sqlparser::ast::{Expr, Function, Ident};
use sqlparser::tokenizer::Token;

use super::ast::{Ast, Path};
use super::grammar::Grammar;
use super::routine::Parameter;
use super::{Parsed, parse, syntax_error};

#[derive(Debug)]
pub enum ProcedureAst {
    Create(CreateProcedure),
    Call(Box<Function>),
    CreateTrigger(Box<CreateTrigger>),
    DropTrigger { name: Path, on: Option<Path>, if_exists: bool },
}

#[derive(Debug)]
pub struct CreateProcedure {
    pub name: Path,
    pub or_replace: bool,
    pub parameters: Vec<Parameter>,
    pub statements: Vec<Parsed>,
    /// The position of the string that holds them, if one does. Their own positions then count within that.
    pub quoted_at: Option<usize>,
}

#[derive(Debug)]
pub struct CreateTrigger {
    pub name: Ident,
    pub on: Path,
    pub condition: Option<Expr>,
    pub call: Function,
}

fn misplaced_statement() -> SqlError {
    SqlError::unsupported("a procedure can hold only INSERT, UPDATE, DELETE and SELECT")
}

impl Grammar<'_> {
    /// `None` if another statement comes next.
    pub fn procedure_statement(&mut self) -> SqlResult<Option<Ast>> {
        let creations = [("create procedure", false), ("create or replace procedure", true)];
        let statement = if let Some(or_replace) = self.accept_one(&creations) {
            ProcedureAst::Create(self.create_procedure(or_replace)?)
        } else if self.accept("call") {
            ProcedureAst::Call(Box::new(self.procedure_call()?))
        } else if self.accept("create trigger") {
            ProcedureAst::CreateTrigger(Box::new(self.create_trigger()?))
        } else if self.accept("drop trigger") {
            let (if_exists, name) = (self.accept("if exists"), self.path()?);
            let on = self.accept("on").then(|| self.path()).transpose()?;
            // Nothing depends on a trigger.
            self.cascade();
            ProcedureAst::DropTrigger { name, on, if_exists }
        } else {
            self.refuse("create constraint trigger")?;
            self.refuse("create or replace trigger").map_err(|error| error.hint("Replace its procedure instead."))?;
            return Ok(None);
        };
        Ok(Some(Ast::Procedure(Box::new(statement))))
    }

    fn create_procedure(&mut self, or_replace: bool) -> SqlResult<CreateProcedure> {
        let invalid = |message| SqlError::new(SqlState::InvalidFunctionDefinition, message);
        let (name, parameters) = (self.path()?, self.routine_parameters()?);
        if parameters.table.is_some() {
            return Err(invalid("a procedure cannot take a table"));
        }
        let (mut atomic, mut quoted) = (None, None);
        while !self.at_end() {
            ["security definer", "set", "transform"].iter().try_for_each(|option| self.refuse(option))?;
            let position = self.position();
            if self.accept("language") {
                if self.value()?.to_lowercase() != "sql" {
                    return Err(SqlError::unsupported("a procedure must be in LANGUAGE sql").at(position));
                }
            } else if self.accept("security invoker") {
                continue;
            } else if atomic.is_some() || quoted.is_some() {
                return Err(self.unexpected());
            } else if self.accept("begin atomic") {
                atomic = Some(self.atomic_body()?);
            } else {
                self.expect("as")?;
                let Token::SingleQuotedString(_) = self.peek(0) else { return Err(self.unexpected()) };
                quoted = Some((self.position(), self.value()?));
            }
        }
        let statements = match &quoted {
            Some((position, text)) => quoted_body(text).map_err(|error| error.at(*position))?,
            None => atomic.ok_or_else(|| invalid("no procedure body specified"))?,
        };
        let is_allowed = |ast: &Ast| matches!(ast, Ast::Query(_) | Ast::Insert(_) | Ast::Modify(_));
        let quoted_at = quoted.map(|(position, _)| position);
        if let Some(other) = statements.iter().find(|statement| !is_allowed(statement.ast())) {
            return Err(misplaced_statement().at(quoted_at.unwrap_or(other.position())));
        }
        Ok(CreateProcedure { name, or_replace, parameters: parameters.values, statements, quoted_at })
    }

    fn atomic_body(&mut self) -> SqlResult<Vec<Parsed>> {
        let mut statements = Vec::new();
        while !self.accept("end") {
            if self.accept_token(Token::SemiColon) {
                continue;
            } else if self.peek_word().is_empty() && !self.peek_query(0) {
                return Err(self.unexpected());
            } else if !self.peek_query(0) && !matches!(self.peek_word(), "insert" | "update" | "delete") {
                return Err(misplaced_statement().at(self.position()));
            }
            statements.push(self.parsed(Self::data_statement)?);
            self.expect_token(Token::SemiColon)?;
        }
        Ok(statements)
    }

    fn procedure_call(&mut self) -> SqlResult<Function> {
        let position = self.position();
        match self.expr()? {
            Expr::Function(call) => Ok(call),
            _ => Err(syntax_error("expected a procedure's name, and its arguments in parentheses").at(position)),
        }
    }

    fn create_trigger(&mut self) -> SqlResult<CreateTrigger> {
        let only_inserts = |this: &Self| {
            SqlError::unsupported("only AFTER INSERT … FOR EACH ROW triggers are supported").at(this.position())
        };
        let name = self.name()?;
        if !self.accept("after insert on") {
            let is_other = matches!(self.peek_word(), "before" | "after" | "instead");
            return Err(if is_other { only_inserts(self) } else { self.unexpected() });
        }
        let on = self.path()?;
        if !self.accept("for each row") && !self.accept("for row") {
            return Err(only_inserts(self));
        }
        let condition = self.accept("when").then(|| self.parenthesized(Self::expr)).transpose()?;
        if !self.accept("execute procedure") && !self.accept("execute function") {
            self.expect("call")?;
        }
        Ok(CreateTrigger { name, on, condition, call: self.procedure_call()? })
    }
}

/// Nothing in it is parsed as a definition, so bodies cannot nest.
fn quoted_body(text: &str) -> SqlResult<Vec<Parsed>> {
    if super::tokens::tokenize(text)?.iter().any(|lexeme| lexeme.word() == Some("create")) {
        return Err(misplaced_statement());
    }
    parse(text)
}
