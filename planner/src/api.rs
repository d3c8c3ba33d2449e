//! The entry points.

use millrace_scalar::{Column, Datum, Env, SqlResult, SqlType};

use crate::catalog::Catalog;
use crate::statement::{SessionStatement, Statement};

/// What a statement may ask of its session.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub catalog: &'a dyn Catalog,
    /// As it was set: `$user` and schemas that do not exist may be in it.
    pub search_path: &'a [String],
    pub env: &'a Env,
    pub user: &'a str,
    pub database: &'a str,
    /// For `current_epoch()`.
    pub epoch: u64,
    /// For `pg_backend_pid()`.
    pub backend_pid: i32,
    /// A setting's value by its lower-case name, for `current_setting()`.
    pub setting: &'a dyn Fn(&str) -> Option<String>,
}

/// The value of a parameter, and its type as [`describe`] gave it.
pub type Parameter = (Datum, SqlType);

#[derive(Clone, Debug)]
pub struct Description {
    pub parameters: Vec<SqlType>,
    /// As [`Statement::columns`].
    pub columns: Option<Vec<Column>>,
}

/// One statement, cheap to clone.
#[derive(Clone, Debug)]
pub struct Parsed(String);

impl Parsed {
    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn session_statement(&self) -> Option<&SessionStatement> {
        unimplemented!()
    }
}

#[derive(Clone, Debug)]
pub struct Arguments;

/// Splits a script into statements. Error positions, also those of [`plan`], count from its start.
pub fn parse(_sql: &str) -> SqlResult<Vec<Parsed>> {
    unimplemented!()
}

pub fn plan(_parsed: &Parsed, _context: &Context, _parameters: &[Parameter]) -> SqlResult<Statement> {
    unimplemented!()
}

/// Infers the types of the parameters that are not declared, or declared as `Unknown`.
pub fn describe(_parsed: &Parsed, _context: &Context, _declared: &[SqlType]) -> SqlResult<Description> {
    unimplemented!()
}

/// Evaluates the arguments of an `EXECUTE` as values of the prepared statement's parameter types.
pub fn execute_arguments(_arguments: &Arguments, _types: &[SqlType], _context: &Context) -> SqlResult<Vec<Parameter>> {
    unimplemented!()
}
