//! The grammar of `CREATE` and `DROP`.

use millrace_scalar::{SqlError, SqlResult, SqlState};
use sqlparser::ast::Ident;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::ast::{Ast, ColumnDefinition, Constraint, Create, Elements, Input, Object, Rule};
use super::grammar::{Grammar, ready};
use super::syntax_error;
use crate::catalog::ObjectType;
use crate::statement::Statement;

const OBJECT_TYPES: &[(&str, ObjectType)] = &[
    ("table", ObjectType::Table),
    ("source", ObjectType::Source),
    ("view", ObjectType::View),
    ("materialized view", ObjectType::MaterializedView),
    ("sink", ObjectType::Sink),
    ("index", ObjectType::Index),
    ("trigger", ObjectType::Trigger),
    ("dashboard", ObjectType::Dashboard),
];

/// What else may follow `CREATE` or `DROP` in PostgreSQL or in a later Millrace.
const OTHER_OBJECTS: &[&str] = &[
    "aggregate",
    "cast",
    "collation",
    "database",
    "domain",
    "extension",
    "foreign",
    "function",
    "global",
    "local",
    "operator",
    "policy",
    "procedure",
    "publication",
    "recursive",
    "rule",
    "sequence",
    "server",
    "statistics",
    "subscription",
    "tablespace",
    "temp",
    "temporary",
    "type",
    "unlogged",
];

impl Grammar<'_> {
    pub fn object_type(&mut self, command: &str) -> SqlResult<ObjectType> {
        self.accept_one(OBJECT_TYPES).ok_or_else(|| match self.peek_word() {
            word if OTHER_OBJECTS.contains(&word) => self.unsupported(&format!("{command} {}", word.to_uppercase())),
            _ => self.unexpected(),
        })
    }

    pub fn cascade(&mut self) -> bool {
        self.accept_one(&[("cascade", true), ("restrict", false)]) == Some(true)
    }

    pub fn drop(&mut self) -> SqlResult<Ast> {
        self.expect("drop")?;
        if self.accept("schema") {
            let if_exists = self.accept("if exists");
            let names = self.list(|this| Ok(this.name()?.value))?;
            return Ok(ready(Statement::DropSchema { names, if_exists, cascade: self.cascade() }));
        }
        let object_type = self.object_type("DROP")?;
        if object_type == ObjectType::Index {
            self.accept("concurrently");
        }
        let if_exists = self.accept("if exists");
        let names = self.list(Self::path)?;
        Ok(Ast::Drop { object_type, names, if_exists, cascade: self.cascade() })
    }

    pub fn create(&mut self) -> SqlResult<Ast> {
        self.expect("create")?;
        if self.accept("savepoint") {
            self.expect("to")?;
            let Token::SingleQuotedString(_) = self.peek(0) else { return Err(self.unexpected()) };
            return Ok(ready(Statement::CreateSavepoint(self.value()?)));
        }
        let or_replace = self.accept("or replace");
        let unique = !or_replace && self.accept("unique");
        let misplaced = self.unexpected();
        let object_type = self.object_type("CREATE")?;
        if (or_replace && !matches!(object_type, ObjectType::View | ObjectType::MaterializedView))
            || (unique && object_type != ObjectType::Index)
            // These have a grammar of their own, which cannot be explained.
            || matches!(object_type, ObjectType::Trigger | ObjectType::Dashboard)
        {
            return Err(misplaced);
        }
        if object_type == ObjectType::Index {
            return self.create_index(unique);
        }
        let if_not_exists = !or_replace && self.accept("if not exists");
        let name = self.path()?;
        let only_names = self.peek(0) != &Token::LParen
            || (matches!(self.peek(1), Token::Word(_)) && matches!(self.peek(2), Token::Comma | Token::RParen));
        let (options, object) = match object_type {
            ObjectType::Table if !only_names => {
                let elements = self.elements()?;
                ["inherits", "partition by", "tablespace", "using"].iter().try_for_each(|words| self.refuse(words))?;
                (self.with_options()?, Object::Table(elements))
            }
            ObjectType::Source => {
                let elements = if self.sees("with") { Elements::default() } else { self.elements()? };
                (self.with_options()?, Object::Source(elements))
            }
            ObjectType::Sink if self.accept("from") => {
                let input = Input::Relation(self.path()?);
                (self.with_options()?, Object::Sink(input))
            }
            _ => {
                let columns =
                    if object_type == ObjectType::Sink { Vec::new() } else { self.optional_list(Self::name)? };
                (self.with_options()?, self.defining_query(object_type, columns, or_replace)?)
            }
        };
        Ok(Ast::Create(Box::new(Create { name, if_not_exists, options, object })))
    }

    fn defining_query(&mut self, object_type: ObjectType, columns: Vec<Ident>, or_replace: bool) -> SqlResult<Object> {
        self.expect("as")?;
        let (query, text) = self.with_text(Self::query)?;
        if matches!(object_type, ObjectType::Table | ObjectType::View) {
            self.refuse_emit()?;
        }
        let emit = self.emit()?;
        Ok(match object_type {
            ObjectType::Table => {
                let with_data = self.accept_one(&[("with no data", false), ("with data", true)]) != Some(false);
                Object::TableAs { columns, query, with_data }
            }
            ObjectType::MaterializedView => {
                self.refuse("with no data")?;
                self.accept("with data");
                Object::MaterializedView { columns, query, emit, or_replace }
            }
            ObjectType::View if self.sees("with") => return Err(self.unsupported("WITH CHECK OPTION")),
            ObjectType::View => Object::View { columns, query, text, or_replace },
            _ => Object::Sink(Input::Query(query, emit)),
        })
    }

    fn create_index(&mut self, unique: bool) -> SqlResult<Ast> {
        self.accept("concurrently");
        let if_not_exists = self.accept("if not exists");
        let name = if self.sees("on") && !if_not_exists { Vec::new() } else { vec![self.name()?] };
        self.expect("on")?;
        self.accept("only");
        let on = self.path()?;
        // The one kind of index serves all that either of these does.
        if self.accept("using") && !self.accept("btree") && !self.accept("hash") {
            return Err(self.unsupported("this index method"));
        }
        let column = |this: &mut Self| {
            if this.peek(0) == &Token::LParen || this.peek(1) == &Token::LParen {
                return Err(this.unsupported("an index on an expression"));
            }
            let name = this.name()?;
            // An index finds rows and never orders them, so its direction changes nothing.
            this.accept_one(&[("asc", ()), ("desc", ())]);
            this.accept_one(&[("nulls first", ()), ("nulls last", ())]);
            if matches!(this.peek(0), Token::Word(_)) {
                return Err(this.unsupported("an operator class or collation in an index"));
            }
            Ok(name)
        };
        let columns = self.parenthesized(|this| this.list(column))?;
        self.key_attributes()?;
        if self.sees("where") {
            return Err(self.unsupported("a partial index"));
        }
        let (options, object) = (self.with_options()?, Object::Index { on, columns, unique });
        Ok(Ast::Create(Box::new(Create { name, if_not_exists, options, object })))
    }

    fn key_attributes(&mut self) -> SqlResult<()> {
        self.accept("nulls distinct");
        self.accept("not deferrable");
        self.accept("initially immediate");
        let refused =
            ["nulls not distinct", "include", "deferrable", "initially deferred", "not enforced", "not valid"];
        refused.iter().try_for_each(|words| self.refuse(words))
    }

    fn elements(&mut self) -> SqlResult<Elements> {
        let mut elements = Elements::default();
        self.parenthesized(|this| {
            if this.peek(0) == &Token::RParen {
                return Err(this.unsupported("a relation without columns"));
            }
            this.list(|this| this.element(&mut elements))
        })?;
        Ok(elements)
    }

    fn element(&mut self, elements: &mut Elements) -> SqlResult<()> {
        self.refuse("like")?;
        self.refuse("exclude using")?;
        let position = self.position();
        if self.accept("watermark for") {
            let watermark = (self.name()?, self.accept("as").then(|| self.expr()).transpose()?);
            if elements.watermark.replace(watermark).is_some() {
                let message = "multiple watermarks are not allowed";
                return Err(SqlError::new(SqlState::InvalidTableDefinition, message).at(position));
            }
        } else if self.sees_name() {
            let column = self.column(&mut elements.constraints)?;
            elements.columns.push(column);
        } else {
            let name = self.accept("constraint").then(|| self.name()).transpose()?;
            let rule = self.rule(None)?.ok_or_else(|| self.unexpected())?;
            elements.constraints.push(Constraint { name, position, rule });
        }
        Ok(())
    }

    /// A constraint of the table, or one that stands beside `column`.
    fn rule(&mut self, column: Option<&Ident>) -> SqlResult<Option<Rule>> {
        if self.sees("references") || self.sees("foreign key") {
            return Err(self
                .unsupported("a foreign key")
                .detail("A constraint is enforced or refused, never ignored."));
        }
        let columns = |this: &mut Self| {
            this.key_attributes()?;
            column.map_or_else(|| this.names(), |column| Ok(vec![column.clone()]))
        };
        let rule = if self.accept("primary key") {
            Rule::PrimaryKey(columns(self)?)
        } else if self.accept("unique") {
            Rule::Unique(columns(self)?)
        } else if self.accept("check") {
            Rule::Check(Box::new(self.parenthesized(Self::expr)?))
        } else {
            return Ok(None);
        };
        self.key_attributes()?;
        Ok(Some(rule))
    }

    pub fn column(&mut self, constraints: &mut Vec<Constraint>) -> SqlResult<ColumnDefinition> {
        let (name, ty) = (self.name()?, self.library(Parser::parse_data_type)?);
        let mut column = ColumnDefinition {
            name,
            ty,
            not_null: false,
            default: None,
            generated: None,
            metadata: None,
            identity: false,
        };
        let mut nullable = false;
        loop {
            let position = self.position();
            let name = self.accept("constraint").then(|| self.name()).transpose()?;
            let conflict =
                |what: &str| syntax_error(format!("{what} for column \"{}\"", column.name.value)).at(position);
            let has_value =
                column.default.is_some() || column.generated.is_some() || column.identity || column.metadata.is_some();
            self.refuse("generated always as identity")?;
            if let Some(not_null) = self.accept_one(&[("not null", true), ("null", false)]) {
                (column.not_null, nullable) = (column.not_null || not_null, nullable || !not_null);
                if column.not_null && nullable {
                    return Err(conflict("conflicting NULL/NOT NULL declarations"));
                }
            } else if has_value && matches!(self.peek_word(), "default" | "generated" | "as" | "metadata") {
                return Err(conflict("multiple default values specified"));
            } else if self.accept("default") {
                column.default = Some(self.expr()?);
            } else if self.accept("generated by default as identity") {
                column.identity = true;
            } else if self.accept("generated always as") || self.accept("as") {
                column.generated = Some(self.expr()?);
                self.accept("stored");
            } else if self.accept("metadata") {
                column.metadata = Some(if self.accept("from") { self.value()? } else { column.name.value.clone() });
                self.accept("virtual");
            } else if self.accept("collate") {
                crate::bind::check_collation(&self.path()?)?;
            } else if let Some(rule) = self.rule(Some(&column.name))? {
                constraints.push(Constraint { name, position, rule });
            } else if name.is_some() {
                return Err(self.unexpected());
            } else {
                return Ok(column);
            }
        }
    }
}
