//! The grammar of statements that read or write rows.

use millrace_scalar::{SqlError, SqlResult};
use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{Expr, SelectItem, With};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::ast::{
    Arbiter, Assignment, Ast, Input, Insert, Modify, OnConflict, Setting, SettingValue, Subscribe, Target,
};
use super::grammar::Grammar;
use super::respell::AS_OF;
use super::syntax_error;

impl Grammar<'_> {
    /// A query, `SUBSCRIBE`, `INSERT`, `UPDATE` or `DELETE`.
    pub fn data_statement(&mut self) -> SqlResult<Ast> {
        if self.accept("subscribe") {
            return self.subscribe();
        }
        let with = self.with_clause()?;
        if self.accept("insert") {
            return self.insert(with);
        } else if self.accept("update") {
            return self.update(with);
        } else if self.accept("delete") {
            return self.delete(with);
        } else if with.is_some() && self.sees("with") {
            return Err(self.unexpected());
        }
        let mut query = self.query()?;
        self.refuse_emit()?;
        query.with = with;
        Ok(match self.as_of()? {
            Some(epoch) => Ast::QueryAsOf(query, Box::new(epoch)),
            None => Ast::Query(query),
        })
    }

    fn as_of(&mut self) -> SqlResult<Option<Expr>> {
        self.accept_token(AS_OF).then(|| self.expr()).transpose()
    }

    fn with_clause(&mut self) -> SqlResult<Option<With>> {
        if !self.accept("with") {
            return Ok(None);
        }
        let recursive = self.accept("recursive");
        let cte_tables = self.list(|this| {
            let start = this.position();
            this.library(Parser::parse_cte).map_err(|error| {
                let command = ["INSERT", "UPDATE", "DELETE"]
                    .iter()
                    .any(|command| error.message.to_uppercase().ends_with(&format!("NEAR \"{command}\"")));
                if command { SqlError::unsupported("writing inside WITH is not supported").at(start) } else { error }
            })
        })?;
        self.refuse("search")?;
        self.refuse("cycle")?;
        Ok(Some(With { with_token: AttachedToken::empty(), recursive, cte_tables }))
    }

    fn subscribe(&mut self) -> SqlResult<Ast> {
        self.accept("to");
        let input = match self.peek(0) {
            Token::LParen => self.parenthesized(|this| Ok(Input::Query(this.query()?, this.emit()?)))?,
            _ => Input::Relation(self.path()?),
        };
        let options = self.with_options()?;
        let as_of = self.as_of()?;
        let up_to = self.accept("up to").then(|| self.expr()).transpose()?;
        Ok(Ast::Subscribe(Box::new(Subscribe { input, options, as_of, up_to })))
    }

    fn target(&mut self, with: Option<With>, bare_alias: bool) -> SqlResult<Target> {
        self.accept("only");
        let table = self.path()?;
        let aliased = self.accept("as") || (bare_alias && self.sees_name() && !self.sees("set"));
        let alias = aliased.then(|| self.name()).transpose()?;
        Ok(Target { with, table, alias, returning: Vec::new() })
    }

    fn returning(&mut self) -> SqlResult<Vec<SelectItem>> {
        if self.accept("returning") {
            self.list(|this| this.library(Parser::parse_select_item))
        } else {
            Ok(Vec::new())
        }
    }

    fn filter(&mut self) -> SqlResult<Option<Expr>> {
        self.refuse("where current of")?;
        self.accept("where").then(|| self.expr()).transpose()
    }

    fn insert(&mut self, with: Option<With>) -> SqlResult<Ast> {
        self.expect("into")?;
        let mut target = self.target(with, false)?;
        let columns = if self.peek_query(1) { Vec::new() } else { self.optional_list(Self::name)? };
        self.refuse("overriding")?;
        let rows = if columns.is_empty() && self.accept("default values") { None } else { Some(self.query()?) };
        let on_conflict = self.accept("on conflict").then(|| self.on_conflict()).transpose()?;
        target.returning = self.returning()?;
        Ok(Ast::Insert(Box::new(Insert { target, columns, rows, on_conflict })))
    }

    fn on_conflict(&mut self) -> SqlResult<OnConflict> {
        let position = self.position();
        let arbiter = if self.accept("on constraint") {
            Arbiter::Constraint(self.name()?)
        } else if self.peek(0) == &Token::LParen {
            Arbiter::Columns(self.names()?)
        } else {
            Arbiter::Any
        };
        if self.sees("where") {
            return Err(self.unsupported("a conflict target with WHERE"));
        }
        self.expect("do")?;
        if self.accept("nothing") {
            return Ok(OnConflict { arbiter, update: None });
        }
        self.expect("update")?;
        if matches!(arbiter, Arbiter::Any) {
            return Err(syntax_error("ON CONFLICT DO UPDATE requires inference specification or constraint name")
                .hint("For example, ON CONFLICT (column_name).")
                .at(position));
        }
        Ok(OnConflict { arbiter, update: Some((self.assignments()?, self.filter()?)) })
    }

    fn assignments(&mut self) -> SqlResult<Vec<Assignment>> {
        self.expect("set")?;
        self.list(|this| {
            if this.peek(0) == &Token::LParen {
                let columns = this.names()?;
                this.expect_token(Token::Eq)?;
                return Ok(Assignment::Row(columns, this.expr()?));
            }
            let column = this.name()?;
            if this.peek(0) == &Token::LBracket {
                return Err(this.unsupported("assignment to a subscript"));
            }
            this.expect_token(Token::Eq)?;
            Ok(Assignment::Column(column, this.expr()?))
        })
    }

    fn update(&mut self, with: Option<With>) -> SqlResult<Ast> {
        let target = self.target(with, true)?;
        let assignments = self.assignments()?;
        self.modify(target, Some(assignments), "from")
    }

    fn delete(&mut self, with: Option<With>) -> SqlResult<Ast> {
        self.expect("from")?;
        let target = self.target(with, true)?;
        self.modify(target, None, "using")
    }

    fn modify(&mut self, mut target: Target, assignments: Option<Vec<Assignment>>, from_word: &str) -> SqlResult<Ast> {
        let from = if self.accept(from_word) {
            self.list(|this| this.library(Parser::parse_table_and_joins))?
        } else {
            Vec::new()
        };
        let filter = self.filter()?;
        target.returning = self.returning()?;
        Ok(Ast::Modify(Box::new(Modify { target, assignments, from, filter })))
    }

    pub fn truncate(&mut self) -> SqlResult<Ast> {
        self.expect("truncate")?;
        self.accept("table");
        let tables = self.list(|this| {
            this.accept("only");
            this.path()
        })?;
        let restart_identity =
            self.accept_one(&[("restart identity", true), ("continue identity", false)]) == Some(true);
        // With no foreign keys, there is nothing to cascade to.
        self.cascade();
        Ok(Ast::Truncate { tables, restart_identity })
    }

    pub fn copy(&mut self) -> SqlResult<Ast> {
        self.expect("copy")?;
        if self.peek(0) == &Token::LParen {
            let statement = Box::new(self.parenthesized(Self::data_statement)?);
            self.expect("to")?;
            return Ok(Ast::CopyTo { statement, options: self.copy_options("stdout")? });
        }
        let (table, columns) = (self.path()?, self.optional_list(Self::name)?);
        if self.accept("to") {
            return Ok(Ast::CopyTable { table, columns, options: self.copy_options("stdout")? });
        }
        self.expect("from")?;
        let options = self.copy_options("stdin")?;
        if self.sees("where") {
            return Err(self.unsupported("COPY with WHERE"));
        }
        Ok(Ast::CopyFrom { table, columns, options })
    }

    fn copy_options(&mut self, stream: &str) -> SqlResult<Vec<Setting>> {
        if self.sees("program") || matches!(self.peek(0), Token::SingleQuotedString(_)) {
            return Err(self
                .unsupported("COPY with a file or program on the server")
                .hint("Use psql's \\copy, or create a source or sink with the file connector."));
        }
        self.expect(stream)?;
        self.accept("with");
        if self.peek(0) == &Token::LParen {
            return self.settings(false);
        }
        let mut options = Vec::new();
        while !self.at_end() && !self.sees("where") {
            options.push(self.old_copy_option()?);
        }
        Ok(options)
    }

    /// The spelling from before PostgreSQL 9.0.
    fn old_copy_option(&mut self) -> SqlResult<Setting> {
        let error = self.unexpected();
        let mut name = self.label()?;
        let value = match name.value.as_str() {
            "binary" | "csv" => SettingValue::Text(std::mem::replace(&mut name.value, "format".to_owned())),
            "header" | "freeze" => SettingValue::Text("true".to_owned()),
            "delimiter" | "null" | "quote" | "escape" | "encoding" => {
                self.accept("as");
                SettingValue::Text(self.value()?)
            }
            "force" => {
                let choices = [("quote", "force_quote"), ("not null", "force_not_null"), ("null", "force_null")];
                name.value = self.accept_one(&choices).ok_or_else(|| self.unexpected())?.to_owned();
                match self.accept_token(Token::Mul) {
                    true => SettingValue::AllColumns,
                    false => SettingValue::Columns(self.list(Self::name)?),
                }
            }
            _ => return Err(error),
        };
        Ok(Setting { name, value })
    }
}
