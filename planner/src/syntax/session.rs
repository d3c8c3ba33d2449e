//! The grammar of transactions, settings, prepared statements and cursors.

use std::time::Duration;

use millrace_scalar::{SqlError, SqlResult, SqlState};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::Arguments;
use super::ast::Ast;
use super::grammar::Grammar;
use crate::bind::{Settings, resolve_type};
use crate::catalog::ObjectType;
use crate::statement::{Discard, Isolation, SessionStatement, Statement, TransactionModes};

const LISTINGS: &[(&str, ObjectType)] = &[
    ("tables", ObjectType::Table),
    ("sources", ObjectType::Source),
    ("views", ObjectType::View),
    ("materialized views", ObjectType::MaterializedView),
    ("sinks", ObjectType::Sink),
    ("indexes", ObjectType::Index),
    ("functions", ObjectType::Function),
    ("procedures", ObjectType::Procedure),
    ("dashboards", ObjectType::Dashboard),
];

const SPELLED_SETTINGS: &[(&str, &str)] = &[
    ("time zone", "timezone"),
    ("transaction isolation level", "transaction_isolation"),
    ("session authorization", "session_authorization"),
];

impl Grammar<'_> {
    pub fn session_statement(&mut self) -> SqlResult<Option<Statement>> {
        for words in ["prepare transaction", "commit prepared", "rollback prepared"] {
            self.refuse(words)?;
        }
        let statement = if self.accept("begin") {
            self.skip_noise();
            SessionStatement::Begin(self.transaction_modes()?)
        } else if self.accept("start transaction") {
            SessionStatement::Begin(self.transaction_modes()?)
        } else if self.accept("commit") || self.accept("end") {
            self.skip_noise();
            SessionStatement::Commit { chain: self.chain() }
        } else if self.accept("rollback") || self.accept("abort") {
            self.skip_noise();
            match self.accept("to") {
                true => SessionStatement::RollbackTo(self.savepoint_name()?),
                false => SessionStatement::Rollback { chain: self.chain() },
            }
        } else if self.accept("savepoint") {
            SessionStatement::Savepoint(self.name()?.value)
        } else if self.accept("release") {
            SessionStatement::Release(self.savepoint_name()?)
        } else if self.accept("set") {
            self.set()?
        } else if self.accept("reset") {
            SessionStatement::Reset(self.setting_or_all()?)
        } else if self.accept("show") {
            if let Some(object_type) = self.accept_one(LISTINGS) {
                let schema = (self.accept("from") || self.accept("in")).then(|| self.name()).transpose()?;
                return Ok(Some(Statement::ShowObjects { object_type, schema: schema.map(|name| name.value) }));
            }
            SessionStatement::Show(self.setting_or_all()?)
        } else if self.accept("prepare") {
            let name = self.name()?.value;
            let types = self.optional_list(|this| resolve_type(&this.library(Parser::parse_data_type)?))?;
            self.expect("as")?;
            SessionStatement::Prepare { name, types, statement: Box::new(self.parsed(Self::data_statement)?) }
        } else if self.accept("execute") {
            let name = self.name()?.value;
            SessionStatement::Execute { name, arguments: Arguments(self.optional_list(Self::expr)?.into()) }
        } else if self.accept("deallocate") {
            self.accept("prepare");
            SessionStatement::Deallocate(self.name_or_all()?)
        } else if self.accept("discard") {
            let choices = [
                ("all", Discard::All),
                ("plans", Discard::Plans),
                ("sequences", Discard::Sequences),
                ("temp", Discard::Temp),
                ("temporary", Discard::Temp),
            ];
            SessionStatement::Discard(self.accept_one(&choices).ok_or_else(|| self.unexpected())?)
        } else if self.accept("declare") {
            self.declare()?
        } else if let Some(skip) = self.accept_one(&[("fetch", false), ("move", true)]) {
            self.fetch(skip)?
        } else if self.accept("close") {
            SessionStatement::Close(self.name_or_all()?)
        } else {
            return Ok(None);
        };
        Ok(Some(Statement::Session(statement)))
    }

    fn skip_noise(&mut self) {
        self.accept_one(&[("transaction", ()), ("work", ())]);
    }

    fn chain(&mut self) -> bool {
        self.accept_one(&[("and chain", true), ("and no chain", false)]) == Some(true)
    }

    fn savepoint_name(&mut self) -> SqlResult<String> {
        if matches!(self.peek(1), Token::Word(_)) {
            self.accept("savepoint");
        }
        Ok(self.name()?.value)
    }

    fn name_or_all(&mut self) -> SqlResult<Option<String>> {
        if self.accept("all") { Ok(None) } else { Ok(Some(self.name()?.value)) }
    }

    fn setting_or_all(&mut self) -> SqlResult<Option<String>> {
        if let Some(name) = self.accept_one(SPELLED_SETTINGS) {
            return Ok(Some(name.to_owned()));
        }
        if self.accept("all") { Ok(None) } else { Ok(Some(self.dotted_name()?.value.to_lowercase())) }
    }

    fn transaction_modes(&mut self) -> SqlResult<TransactionModes> {
        let levels = [
            ("read uncommitted", Isolation::ReadUncommitted),
            ("read committed", Isolation::ReadCommitted),
            ("repeatable read", Isolation::RepeatableRead),
            ("serializable", Isolation::Serializable),
        ];
        let mut modes = TransactionModes::default();
        while !self.at_end() {
            if self.accept("isolation level") {
                modes.isolation = Some(self.accept_one(&levels).ok_or_else(|| self.unexpected())?);
            } else if let Some(read_only) = self.accept_one(&[("read only", true), ("read write", false)]) {
                modes.read_only = Some(read_only);
            } else if !self.accept("deferrable") && !self.accept("not deferrable") {
                // Those two change nothing: a transaction that only reads never meets a conflict.
                return Err(self.unexpected());
            }
            if self.accept_token(Token::Comma) && self.at_end() {
                return Err(self.unexpected());
            }
        }
        Ok(modes)
    }

    fn set(&mut self) -> SqlResult<SessionStatement> {
        if self.accept("session characteristics as transaction") {
            return self.transaction_modes().map(SessionStatement::SetDefaultTransaction);
        }
        if self.accept("session authorization default") {
            return Ok(SessionStatement::Reset(Some("role".to_owned())));
        }
        self.refuse("session authorization").map_err(|error| error.hint("Use SET ROLE."))?;
        let local = self.accept_one(&[("local", true), ("session", false)]) == Some(true);
        ["constraints", "transaction snapshot"].iter().try_for_each(|words| self.refuse(words))?;
        if self.accept("transaction") {
            return self.transaction_modes().map(SessionStatement::SetTransaction);
        }
        let spelled = [("time zone", "timezone"), ("names", "client_encoding"), ("schema", "search_path")];
        let name = match self.accept_one(&spelled) {
            Some(name) => name.to_owned(),
            None => {
                let name = self.dotted_name()?.value.to_lowercase();
                if !self.accept("to") && !self.accept_token(Token::Eq) && name != "role" {
                    return Err(self.unexpected());
                }
                name
            }
        };
        self.refuse("interval")?;
        let default = self.accept("default") || (name == "timezone" && self.accept("local"));
        let values = if default { Vec::new() } else { self.list(Self::value)? };
        Ok(SessionStatement::Set { name, values, local })
    }

    fn declare(&mut self) -> SqlResult<SessionStatement> {
        let name = self.name()?.value;
        while self.accept("no scroll") || self.accept("insensitive") || self.accept("asensitive") {}
        self.refuse("scroll")?;
        self.refuse("binary")?;
        self.expect("cursor")?;
        let hold = self.accept_one(&[("with hold", true), ("without hold", false)]) == Some(true);
        self.expect("for")?;
        let misplaced = self.unexpected();
        let statement = self.parsed(Self::data_statement)?;
        match statement.ast() {
            Ast::Query(_) | Ast::QueryAsOf(..) | Ast::Subscribe(_) => {
                Ok(SessionStatement::Declare { name, hold, statement: Box::new(statement) })
            }
            _ => Err(misplaced),
        }
    }

    fn fetch(&mut self, skip: bool) -> SqlResult<SessionStatement> {
        let has_direction = !matches!(self.peek(1), Token::EOF | Token::SemiColon) && self.word_at(1) != "with";
        let mut count = Some(1);
        if has_direction && !self.accept("next") {
            self.accept("forward");
            if self.peek(0) == &Token::Minus
                || matches!(self.peek_word(), "prior" | "first" | "last" | "absolute" | "relative" | "backward")
            {
                let error = SqlError::new(SqlState::ObjectNotInPrerequisiteState, "cursor can only scan forward");
                return Err(error.at(self.position()));
            } else if self.accept("all") {
                count = None;
            } else if matches!(self.peek(0), Token::Number(..)) {
                let invalid = self.unexpected();
                count = Some(self.value()?.parse().map_err(|_| invalid)?);
            }
        }
        self.accept_one(&[("from", ()), ("in", ())]);
        let name = self.name()?.value;
        let options = self.with_options()?;
        let mut settings = Settings::new(&options)?;
        let timeout = settings.duration("timeout")?.map(|micros| Duration::from_micros(micros.unsigned_abs()));
        settings.finish()?;
        Ok(SessionStatement::Fetch { name, count, timeout, skip })
    }
}
