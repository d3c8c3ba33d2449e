//! The grammar of `ALTER` for relations and schemas, and of `COMMENT ON`.

use millrace_scalar::{SqlError, SqlResult};
use sqlparser::ast::Ident;
use sqlparser::tokenizer::Token;

use super::ast::{Ast, ColumnDefinition, Constraint, Path, Setting};
use super::grammar::Grammar;
use super::routine::RoutineName;
use crate::catalog::ObjectType;

/// PostgreSQL's other ways to alter a relation, which are refused by name.
const OTHER_ACTIONS: &[&str] = &[
    "add", "alter", "attach", "cluster", "detach", "disable", "drop", "enable", "force", "inherit", "no", "owner",
    "replica", "reset", "set", "validate",
];

#[derive(Debug)]
pub enum Alter {
    Relation { object_type: ObjectType, name: Path, if_exists: bool, action: Action },
    RenameSchema { old: Ident, new: Ident },
    Comment { subject: Subject, text: Option<String> },
}

#[derive(Debug)]
pub enum Action {
    Rename(Ident),
    SetSchema(Ident),
    RenameColumn { old: Ident, new: Ident },
    AddColumns(Vec<Addition>),
    Set(Vec<Setting>),
    Reset(Vec<Ident>),
}

#[derive(Debug)]
pub struct Addition {
    pub column: ColumnDefinition,
    pub constraints: Vec<Constraint>,
    pub if_not_exists: bool,
    /// The column's definition as it was written.
    pub text: String,
}

#[derive(Debug)]
pub enum Subject {
    Relation(ObjectType, Path),
    /// The relation's name, and then the column's.
    Column(Path),
    Schema(Ident),
    Routine(ObjectType, RoutineName),
}

impl Grammar<'_> {
    pub fn alter(&mut self) -> SqlResult<Ast> {
        self.expect("alter")?;
        if self.accept("schema") {
            let old = self.name()?;
            self.expect("rename to")?;
            return Ok(altering(Alter::RenameSchema { old, new: self.name()? }));
        }
        let object_type = self.altered_type("ALTER")?;
        let if_exists = self.accept("if exists");
        self.accept("only");
        let name = self.path()?;
        let is_connector = matches!(object_type, ObjectType::Source | ObjectType::Sink);
        if is_connector && let Some(paused) = self.accept_one(&[("pause", true), ("resume", false)]) {
            return Ok(Ast::SetPaused { object_type, name, if_exists, paused });
        }
        let takes_columns = matches!(object_type, ObjectType::Table | ObjectType::Source);
        let action = if self.accept("rename to") {
            Action::Rename(self.name()?)
        } else if self.accept("rename") {
            if self.sees("constraint") {
                return Err(self.unsupported("renaming a constraint"));
            }
            self.accept("column");
            let old = self.name()?;
            self.expect("to")?;
            Action::RenameColumn { old, new: self.name()? }
        } else if self.accept("set schema") {
            Action::SetSchema(self.name()?)
        } else if is_connector && self.accept("set") {
            Action::Set(self.settings(true)?)
        } else if is_connector && self.accept("reset") {
            Action::Reset(self.parenthesized(|this| this.list(Self::dotted_name))?)
        } else if takes_columns && self.sees("add") {
            Action::AddColumns(self.list(|this| this.addition(object_type))?)
        } else {
            return Err(self.other_action(object_type));
        };
        Ok(altering(Alter::Relation { object_type, name, if_exists, action }))
    }

    pub fn comment(&mut self) -> SqlResult<Ast> {
        self.expect("comment on")?;
        let subject = if self.accept("schema") {
            Subject::Schema(self.name()?)
        } else if self.accept("column") {
            Subject::Column(self.path()?)
        } else if let Some(kind) =
            self.accept_one(&[("function", ObjectType::Function), ("procedure", ObjectType::Procedure)])
        {
            Subject::Routine(kind, self.routine_name()?)
        } else {
            Subject::Relation(self.altered_type("COMMENT ON")?, self.path()?)
        };
        self.expect("is")?;
        let text = match self.peek(0) {
            Token::SingleQuotedString(_) => Some(self.value()?).filter(|text| !text.is_empty()),
            _ => self.expect("null").map(|()| None)?,
        };
        Ok(altering(Alter::Comment { subject, text }))
    }

    /// Tools know a source as a foreign table.
    fn altered_type(&mut self, command: &str) -> SqlResult<ObjectType> {
        if self.accept("foreign table") {
            return Ok(ObjectType::Source);
        } else if matches!(self.peek_word(), "system" | "default" | "constraint" | "function" | "procedure" | "trigger")
        {
            return Err(self.unsupported(&format!("{command} {}", self.peek_word().to_uppercase())));
        }
        self.object_type(command)
    }

    fn addition(&mut self, object_type: ObjectType) -> SqlResult<Addition> {
        if !self.accept("add") {
            return Err(self.other_action(object_type));
        }
        let is_constraint = matches!(self.peek_word(), "constraint" | "primary" | "unique" | "check" | "foreign");
        if is_constraint || self.sees("watermark for") {
            return Err(self.unsupported("adding a constraint or a watermark").hint("CREATE UNIQUE INDEX adds a key."));
        }
        self.accept("column");
        let if_not_exists = self.accept("if not exists");
        let ((column, constraints), text) = self.with_text(|this| {
            let mut constraints = Vec::new();
            Ok((this.column(&mut constraints)?, constraints))
        })?;
        Ok(Addition { column, constraints, if_not_exists, text })
    }

    fn other_action(&self, object_type: ObjectType) -> SqlError {
        match self.peek_word() {
            word if OTHER_ACTIONS.contains(&word) => {
                self.unsupported(&format!("ALTER {object_type} … {word}").to_uppercase())
            }
            _ => self.unexpected(),
        }
    }
}

fn altering(alter: Alter) -> Ast {
    Ast::Alter(Box::new(alter))
}
