//! The grammar of functions, and what procedures share with them.

use millrace_scalar::{SqlError, SqlResult, SqlState};
use sqlparser::ast::{DataType, Expr, Ident, Query};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::ast::{Ast, Path};
use super::grammar::Grammar;
use super::syntax_error;
use super::tokens::Lexeme;
use crate::catalog::ObjectType;

const ROUTINE_TYPES: &[(&str, ObjectType)] =
    &[("function", ObjectType::Function), ("procedure", ObjectType::Procedure)];

/// These only inform PostgreSQL's planner. What a body can vary with is worked out from the body.
const HINTS: &[&str] = &[
    "immutable",
    "stable",
    "volatile",
    "leakproof",
    "not leakproof",
    "parallel safe",
    "parallel restricted",
    "parallel unsafe",
    "security invoker",
];

#[derive(Debug)]
pub enum RoutineAst {
    CreateFunction(CreateFunction),
    Drop { object_type: ObjectType, routines: Vec<RoutineName>, if_exists: bool, cascade: bool },
    ShowCreate(ObjectType, RoutineName),
}

/// Without its parameters, it must be the only routine of its name.
#[derive(Debug)]
pub struct RoutineName {
    pub path: Path,
    pub parameters: Option<Parameters>,
}

#[derive(Debug, Default)]
pub struct Parameters {
    /// That of a process function, which comes first.
    pub table: Option<Ident>,
    pub values: Vec<Parameter>,
}

#[derive(Debug)]
pub struct Parameter {
    pub name: Option<Ident>,
    pub ty: DataType,
    pub default: Option<Expr>,
}

#[derive(Debug)]
pub struct CreateFunction {
    pub name: Path,
    pub or_replace: bool,
    pub parameters: Parameters,
    pub result: ResultType,
    pub language: Option<Ident>,
    pub strict: bool,
    pub body: FunctionBody,
}

#[derive(Debug)]
pub enum ResultType {
    Value(DataType),
    Set(DataType),
    Table(Vec<(Ident, DataType)>),
}

#[derive(Debug)]
pub enum FunctionBody {
    /// `AS '…'`, with its position.
    Quoted(String, usize),
    /// `RETURN …`, with the expression's text.
    Return(Box<Expr>, String),
    /// `BEGIN ATOMIC … END`, with the query's text.
    Atomic(Box<Query>, String),
}

fn invalid(message: &str) -> SqlError {
    SqlError::new(SqlState::InvalidFunctionDefinition, message)
}

/// Each statement with its semicolon. Those between `BEGIN ATOMIC` and its `END` belong to their routine.
pub(super) fn statements(lexemes: &[Lexeme]) -> impl Iterator<Item = &[Lexeme]> {
    let (mut previous, mut is_definition, mut in_body) = (None::<&Lexeme>, false, false);
    let mut ends_statement = move |lexeme: &'_ Lexeme, before: Option<&Lexeme>| {
        let follows_semicolon = before.is_none_or(|before| before.token.token == Token::SemiColon);
        let follows = |word| before.and_then(Lexeme::word) == Some(word);
        match lexeme.word() {
            word if follows_semicolon && !in_body => is_definition = word == Some("create"),
            Some("atomic") if is_definition && follows("begin") => in_body = true,
            Some("end") if follows_semicolon || follows("atomic") => in_body = false,
            _ => {}
        }
        !in_body && lexeme.token.token == Token::SemiColon
    };
    let mut rest = lexemes;
    std::iter::from_fn(move || {
        let end = rest.iter().position(|lexeme| ends_statement(lexeme, previous.replace(lexeme)));
        rest.split_off(..end.map_or(rest.len(), |end| end + 1)).filter(|statement| !statement.is_empty())
    })
}

impl Grammar<'_> {
    /// `None` if another statement comes next.
    pub fn routine_statement(&mut self) -> SqlResult<Option<Ast>> {
        let is_routine = |word: &str| ROUTINE_TYPES.iter().any(|(known, _)| *known == word);
        let statement = if let Some(or_replace) =
            self.accept_one(&[("create function", false), ("create or replace function", true)])
        {
            RoutineAst::CreateFunction(self.create_function(or_replace)?)
        } else if is_routine(self.word_at(1)) && self.accept("drop") {
            let object_type = self.accept_one(ROUTINE_TYPES).expect("it was seen");
            let (if_exists, routines) = (self.accept("if exists"), self.list(Self::routine_name)?);
            RoutineAst::Drop { object_type, routines, if_exists, cascade: self.cascade() }
        } else if is_routine(self.word_at(2)) && self.accept("show create") {
            RoutineAst::ShowCreate(self.accept_one(ROUTINE_TYPES).expect("it was seen"), self.routine_name()?)
        } else {
            return Ok(None);
        };
        Ok(Some(Ast::Routine(Box::new(statement))))
    }

    pub fn routine_name(&mut self) -> SqlResult<RoutineName> {
        let path = self.path()?;
        let parameters = (self.peek(0) == &Token::LParen).then(|| self.routine_parameters()).transpose()?;
        Ok(RoutineName { path, parameters })
    }

    /// With their parentheses.
    pub fn routine_parameters(&mut self) -> SqlResult<Parameters> {
        self.parenthesized(|this| {
            let mut parameters = Parameters::default();
            if this.accept("table") {
                parameters.table = Some(if this.sees_name() { this.name()? } else { Ident::new("") });
                if !this.accept_token(Token::Comma) {
                    return Ok(parameters);
                }
            } else if this.peek(0) == &Token::RParen {
                return Ok(parameters);
            }
            parameters.values = this.list(Self::routine_parameter)?;
            Ok(parameters)
        })
    }

    fn routine_parameter(&mut self) -> SqlResult<Parameter> {
        if self.sees("table") {
            return Err(invalid("only the first parameter can be a table").at(self.position()));
        } else if matches!(self.peek_word(), "out" | "inout" | "variadic") && matches!(self.peek(1), Token::Word(_)) {
            return Err(self.unsupported(&format!("a parameter of mode {}", self.peek_word().to_uppercase())));
        }
        self.accept("in");
        let continues_type = matches!(self.word_at(1), "precision" | "varying" | "with" | "without" | "default");
        let name = (matches!(self.peek(1), Token::Word(_)) && !continues_type).then(|| self.name()).transpose()?;
        let ty = self.library(Parser::parse_data_type)?;
        let default = (self.accept("default") || self.accept_token(Token::Eq)).then(|| self.expr()).transpose()?;
        Ok(Parameter { name, ty, default })
    }

    fn create_function(&mut self, or_replace: bool) -> SqlResult<CreateFunction> {
        let (name, parameters) = (self.path()?, self.routine_parameters()?);
        if !self.accept("returns") {
            return Err(invalid("function result type must be specified").at(self.position()));
        }
        let result = self.result_type()?;
        let (mut language, mut strict, mut body) = (None, None, None);
        let null_rules = [("strict", true), ("returns null on null input", true), ("called on null input", false)];
        while !self.at_end() {
            ["security definer", "window", "set", "support", "transform"].iter().try_for_each(|it| self.refuse(it))?;
            let position = self.position();
            let is_repeated = if self.accept("language") {
                let name = Ident::with_span(self.span(), self.value()?.to_lowercase());
                language.replace(name).is_some()
            } else if let Some(rule) = self.accept_one(&null_rules) {
                strict.replace(rule).is_some()
            } else if self.accept("cost") || self.accept("rows") {
                self.value().map(|_| false)?
            } else {
                !HINTS.iter().any(|hint| self.accept(hint)) && body.replace(self.function_body()?).is_some()
            };
            if is_repeated {
                return Err(syntax_error("conflicting or redundant options").at(position));
            }
        }
        let body = body.ok_or_else(|| invalid("no function body specified"))?;
        Ok(CreateFunction { name, or_replace, parameters, result, language, strict: strict == Some(true), body })
    }

    fn span(&self) -> sqlparser::tokenizer::Span {
        let start = sqlparser::tokenizer::Location::new(1, self.position() as u64);
        start.span_to(start)
    }

    fn result_type(&mut self) -> SqlResult<ResultType> {
        let ty = |this: &mut Self| this.library(Parser::parse_data_type);
        if matches!(self.peek_word(), "void" | "trigger") {
            return Err(self.unsupported(&format!("a function that returns {}", self.peek_word())).hint(
                "A function only computes a value. Use CREATE PROCEDURE to write, and CREATE TRIGGER … CALL to do so for each row.",
            ));
        }
        Ok(if self.accept("table") {
            ResultType::Table(self.parenthesized(|this| this.list(|this| Ok((this.name()?, ty(this)?))))?)
        } else if self.accept("setof") {
            ResultType::Set(ty(self)?)
        } else {
            ResultType::Value(ty(self)?)
        })
    }

    fn function_body(&mut self) -> SqlResult<FunctionBody> {
        let returned = |this: &mut Self| {
            this.with_text(Self::expr).map(|(value, text)| FunctionBody::Return(Box::new(value), text))
        };
        if self.accept("return") {
            return returned(self);
        } else if self.accept("begin atomic") {
            let body = match self.accept("return") {
                true => returned(self)?,
                false if !self.peek_query(0) => return Err(self.unsupported("a function's body that is not a query")),
                false => self.with_text(Self::query).map(|(query, text)| FunctionBody::Atomic(query, text))?,
            };
            self.expect_token(Token::SemiColon)?;
            return if self.accept("end") {
                Ok(body)
            } else {
                Err(self.unsupported("a second statement in a function"))
            };
        }
        self.expect("as")?;
        let (position, Token::SingleQuotedString(_)) = (self.position(), self.peek(0)) else {
            return Err(self.unexpected());
        };
        Ok(FunctionBody::Quoted(self.value()?, position))
    }
}
