//! The grammar of roles, grants and owners.

use std::mem::discriminant;

use millrace_scalar::system::quote_identifier;
use millrace_scalar::{Datum, Env, SqlError, SqlResult, SqlState, SqlType, text};
use sqlparser::ast::Ident;
use sqlparser::tokenizer::Token;

use super::ast::{Ast, Path};
use super::grammar::Grammar;
use super::syntax_error;
use crate::access::{Password, Privileges, RoleOption};
use crate::catalog::ObjectType;
use crate::statement::SessionStatement;

/// What PostgreSQL's roles can have and ours cannot.
const ABSENT_ATTRIBUTES: [&str; 4] = ["createdb", "createrole", "replication", "bypassrls"];
/// `ALTER MATERIALIZED VIEW IF EXISTS a.b.c` has this many tokens before `OWNER TO`.
const LONGEST_ALTER_TARGET: usize = 10;

/// A role is named by an [`Ident`], which unquoted may also be `PUBLIC`, `CURRENT_USER` and their like.
#[derive(Debug)]
pub enum AccessSyntax {
    CreateRole { name: Ident, options: Vec<RoleOption>, member_of: Vec<Ident>, members: Vec<Ident> },
    AlterRole { role: Ident, options: Vec<RoleOption> },
    DropRoles { roles: Vec<Ident>, if_exists: bool },
    SetMembers { roles: Vec<Ident>, members: Vec<Ident>, granted: bool },
    SetPrivileges { target: Target, grantees: Vec<Ident>, privileges: Privileges, granted: bool },
    SetRelationOwner { object_type: ObjectType, relation: Path, if_exists: bool, owner: Ident },
    SetSchemaOwner { schema: Ident, owner: Ident },
    ReassignOwned { roles: Vec<Ident>, owner: Ident },
    DropOwned(Vec<Ident>),
    CreateSchema { name: Option<Ident>, if_not_exists: bool, owner: Option<Ident> },
}

#[derive(Debug)]
pub enum Target {
    Database,
    Schemas(Vec<Ident>),
    Relations(Vec<Path>),
    Dashboards(Vec<Path>),
    AllInSchemas(Vec<Ident>),
    /// With no creators, the current role's; with no schemas, in any.
    Future {
        creators: Vec<Ident>,
        schemas: Vec<Ident>,
    },
}

impl Grammar<'_> {
    pub fn access_statement(&mut self) -> SqlResult<Option<Ast>> {
        let names_role = matches!(self.word_at(1), "role" | "user" | "group") && self.word_at(2) != "mapping";
        let statement = match self.peek_word() {
            "create" if names_role => self.create_role()?,
            "create" if self.word_at(1) == "schema" => self.create_schema()?,
            "alter" if names_role => self.alter_role()?,
            "alter" if self.word_at(1) == "default" => self.default_privileges()?,
            "alter" if (3..=LONGEST_ALTER_TARGET).any(|ahead| self.sees_owner_to(ahead)) => self.alter_owner()?,
            "drop" if names_role => {
                self.expect("drop").and_then(|()| self.label())?;
                AccessSyntax::DropRoles { if_exists: self.accept("if exists"), roles: self.list(Self::label)? }
            }
            "drop" if self.word_at(1) == "owned" => {
                let roles = self.expect("drop owned by").and_then(|()| self.list(Self::label))?;
                self.cascade();
                AccessSyntax::DropOwned(roles)
            }
            "reassign" => {
                let roles = self.expect("reassign owned by").and_then(|()| self.list(Self::label))?;
                AccessSyntax::ReassignOwned { roles, owner: self.expect("to").and_then(|()| self.label())? }
            }
            "grant" | "revoke" => self.grant(None)?,
            _ => return Ok(None),
        };
        Ok(Some(Ast::Access(Box::new(statement))))
    }

    /// `RENAME owner TO …` renames a column.
    fn sees_owner_to(&self, ahead: usize) -> bool {
        self.word_at(ahead) == "owner"
            && self.word_at(ahead + 1) == "to"
            && !(2..ahead).any(|before| self.word_at(before) == "rename")
    }

    fn create_schema(&mut self) -> SqlResult<AccessSyntax> {
        self.expect("create schema")?;
        let if_not_exists = self.accept("if not exists");
        let name = (!self.sees("authorization")).then(|| self.name()).transpose()?;
        let owner = self.accept("authorization").then(|| self.label()).transpose()?;
        Ok(AccessSyntax::CreateSchema { name, if_not_exists, owner })
    }

    fn create_role(&mut self) -> SqlResult<AccessSyntax> {
        self.expect("create")?;
        let may_log_in = self.label()?.value == "user";
        let name = self.name()?;
        self.accept("with");
        let (mut options, mut member_of, mut members) = (Vec::new(), Vec::new(), Vec::new());
        while !self.at_end() {
            if self.accept("in role") || self.accept("in group") {
                member_of.extend(self.list(Self::label)?);
            } else if self.accept("role") || self.accept("user") {
                members.extend(self.list(Self::label)?);
            } else {
                self.role_option(&mut options)?;
            }
        }
        options.insert(0, RoleOption::Login(may_log_in));
        Ok(AccessSyntax::CreateRole { name, options, member_of, members })
    }

    fn alter_role(&mut self) -> SqlResult<AccessSyntax> {
        self.expect("alter").and_then(|()| self.label())?;
        self.refuse("all")?;
        let role = self.label()?;
        if let Some(granted) = self.accept_one(&[("add user", true), ("drop user", false)]) {
            return Ok(AccessSyntax::SetMembers { roles: vec![role], members: self.list(Self::label)?, granted });
        }
        // There is one database.
        self.accept("in database").then(|| self.name()).transpose()?;
        let mut options = Vec::new();
        if self.accept("rename to") {
            options.push(RoleOption::Name(self.name()?.value));
        } else if matches!(self.peek_word(), "set" | "reset") {
            let misplaced = self.unexpected();
            options.push(match self.session_statement()? {
                Some(crate::statement::Statement::Session(statement)) => match statement {
                    SessionStatement::Set { name, values, local: false } => {
                        RoleOption::Set(name, Some(values).filter(|values| !values.is_empty()).map(join_values))
                    }
                    SessionStatement::Reset(Some(name)) => RoleOption::Set(name, None),
                    SessionStatement::Reset(None) => RoleOption::ResetAll,
                    _ => return Err(misplaced),
                },
                _ => return Err(misplaced),
            });
        } else {
            self.accept("with");
            while !self.at_end() {
                self.role_option(&mut options)?;
            }
        }
        Ok(AccessSyntax::AlterRole { role, options })
    }

    fn role_option(&mut self, options: &mut Vec<RoleOption>) -> SqlResult<()> {
        let (position, word) = (self.position(), self.peek_word().to_owned());
        let (attribute, value) = word.strip_prefix("no").map_or((word.as_str(), true), |rest| (rest, false));
        let option = if self.accept("password") || self.accept("encrypted password") {
            RoleOption::Password(self.password()?)
        } else if self.accept("connection limit") {
            let limit = self.value()?.parse::<i32>().ok().filter(|&limit| limit >= -1);
            let invalid = || SqlError::new(SqlState::InvalidParameterValue, "invalid connection limit").at(position);
            RoleOption::ConnectionLimit(limit.ok_or_else(invalid)?.try_into().ok())
        } else if self.accept("valid until") {
            let time = text::parse(&self.value()?, &SqlType::TimestampTz(None), &Env::default());
            RoleOption::ValidUntil(match time.map_err(|error| error.at(position))? {
                Datum::Int(time) if time < i64::MAX => Some(time),
                _ => None,
            })
        } else {
            let option = match attribute {
                "superuser" => RoleOption::Superuser(value),
                "login" => RoleOption::Login(value),
                "inherit" => RoleOption::Inherit(value),
                _ if ABSENT_ATTRIBUTES.contains(&attribute) && !value => return self.expect(&word),
                _ if ABSENT_ATTRIBUTES.contains(&attribute) || word == "admin" => {
                    return Err(self.unsupported(&word.to_uppercase()).hint("Only a SUPERUSER manages the server."));
                }
                // What stands here may be a password that lacks its keyword.
                _ => return Err(syntax_error("unrecognized role option").at(position)),
            };
            self.expect(&word).map(|()| option)?
        };
        if options.iter().any(|earlier| discriminant(earlier) == discriminant(&option)) {
            return Err(syntax_error("conflicting or redundant options").at(position));
        }
        options.push(option);
        Ok(())
    }

    fn password(&mut self) -> SqlResult<Option<Password>> {
        match self.peek(0) {
            Token::SingleQuotedString(_) => Ok(Some(self.value()?).filter(|text| !text.is_empty()).map(Password)),
            _ if self.sees("null") => self.expect("null").map(|()| None),
            _ => Err(syntax_error("a password must be a string in single quotes").at(self.position())),
        }
    }

    fn alter_owner(&mut self) -> SqlResult<AccessSyntax> {
        self.expect("alter")?;
        let owner = |this: &mut Self| this.expect("owner to").and_then(|()| this.label());
        if self.accept("schema") {
            return Ok(AccessSyntax::SetSchemaOwner { schema: self.name()?, owner: owner(self)? });
        }
        let (object_type, if_exists) = (self.object_type("ALTER")?, self.accept("if exists"));
        Ok(AccessSyntax::SetRelationOwner { object_type, if_exists, relation: self.path()?, owner: owner(self)? })
    }

    fn default_privileges(&mut self) -> SqlResult<AccessSyntax> {
        self.expect("alter default privileges")?;
        let (mut creators, mut schemas) = (Vec::new(), Vec::new());
        loop {
            if self.accept("for role") || self.accept("for user") {
                creators.extend(self.list(Self::label)?);
            } else if self.accept("in schema") {
                schemas.extend(self.list(Self::name)?);
            } else {
                return self.grant(Some(Target::Future { creators, schemas }));
            }
        }
    }

    /// `future` is the target of an `ALTER DEFAULT PRIVILEGES`.
    fn grant(&mut self, future: Option<Target>) -> SqlResult<AccessSyntax> {
        let granted = self.accept_one(&[("grant", true), ("revoke", false)]).ok_or_else(|| self.unexpected())?;
        ["grant option", "admin option"].iter().try_for_each(|words| self.refuse(words))?;
        let is_all = self.accept("all privileges") || self.accept("all");
        let names = if is_all { Vec::new() } else { self.list(Self::label)? };
        if self.peek(0) == &Token::LParen {
            return Err(self.unsupported("a privilege on columns").hint("Grant a view that selects those columns."));
        }
        if !is_all && future.is_none() && !self.sees("on") {
            return Ok(AccessSyntax::SetMembers { roles: names, members: self.grantees(granted)?, granted });
        }
        self.expect("on")?;
        let target = match future {
            Some(target) if self.accept("tables") => target,
            Some(_) => return Err(self.unsupported("a default privilege on anything but TABLES")),
            None => self.grant_target()?,
        };
        let (all, subject) = match target {
            Target::Database => (Privileges::ALL_ON_DATABASE, "database"),
            Target::Schemas(_) => (Privileges::ALL_ON_SCHEMA, "schema"),
            Target::Dashboards(_) => (Privileges::SELECT, "dashboard"),
            _ => (Privileges::ALL_ON_RELATION, "relation"),
        };
        let privilege = |name: &Ident| match Privileges::named(&name.value) {
            Some(privilege) if all.contains(privilege) => Ok(privilege),
            Some(_) => {
                let message = format!("invalid privilege type {} for {subject}", name.value.to_uppercase());
                Err(SqlError::new(SqlState::InvalidGrantOperation, message).at(super::position(name)))
            }
            None => {
                Err(syntax_error(format!("unrecognized privilege type \"{}\"", name.value)).at(super::position(name)))
            }
        };
        let privileges = if is_all { all } else { names.iter().map(privilege).collect::<SqlResult<_>>()? };
        Ok(AccessSyntax::SetPrivileges { target, grantees: self.grantees(granted)?, privileges, granted })
    }

    fn grant_target(&mut self) -> SqlResult<Target> {
        // A relation may have the name of a kind of object.
        let is_kind = matches!(self.peek(1), Token::Word(_)) && !matches!(self.word_at(1), "to" | "from");
        if self.accept("all tables in schema") {
            return self.list(Self::name).map(Target::AllInSchemas);
        } else if is_kind && self.accept("schema") {
            return self.list(Self::name).map(Target::Schemas);
        } else if is_kind && self.accept("database") {
            return self.list(Self::name).map(|_| Target::Database);
        } else if is_kind && self.accept("dashboard") {
            return self.list(Self::path).map(Target::Dashboards);
        } else if is_kind {
            let kinds = ["table", "view", "materialized view", "source"].map(|words| (words, ()));
            if self.accept_one(&kinds).is_none() {
                let kind = self.word_at(usize::from(self.sees("all"))).to_uppercase();
                return Err(self.unsupported(&format!("a privilege on {kind}")));
            }
        }
        self.list(Self::path).map(Target::Relations)
    }

    fn grantees(&mut self, granted: bool) -> SqlResult<Vec<Ident>> {
        self.expect(if granted { "to" } else { "from" })?;
        let grantees = self.list(|this| {
            this.accept("group");
            this.label()
        })?;
        ["with grant option", "with admin option", "granted by"].iter().try_for_each(|words| self.refuse(words))?;
        if !granted {
            self.cascade();
        }
        Ok(grantees)
    }
}

/// Several values are a list of names, as in a search path.
fn join_values(values: Vec<String>) -> String {
    match values.as_slice() {
        [only] => only.clone(),
        names => names.iter().map(|name| quote_identifier(name)).collect::<Vec<_>>().join(", "),
    }
}
