//! The entry points.

use millrace_incremental::plan::RelationId;
use millrace_scalar::{Column, Datum, Env, SqlResult, SqlType};

use crate::access::{Access, RoleId};
use crate::bind::{Binder, Parameters};
use crate::catalog::Catalog;
use crate::statement::{SessionStatement, Statement};
use crate::syntax::{Arguments, Parsed};

/// What a statement may ask of its session.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub catalog: &'a dyn Catalog,
    /// As it was set: `$user` and schemas that do not exist may be in it.
    pub search_path: &'a [String],
    pub env: &'a Env,
    /// The newest roles and grants, even where the catalog is an older one.
    pub access: &'a Access,
    /// Whose privileges count. `user` is its name.
    pub role: RoleId,
    pub user: &'a str,
    pub session_user: &'a str,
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
    /// For the columns of a query.
    pub origins: Vec<Origin>,
}

/// The relation, and the position in it, of a result's column that is simply one of a relation's.
pub type Origin = Option<(RelationId, usize)>;

pub fn plan(parsed: &Parsed, context: &Context, parameters: &[Parameter]) -> SqlResult<Statement> {
    let mut binder = Binder::new(context, parsed.operators(), Parameters::Values(parameters));
    let mut statement = binder.statement(parsed.ast(), parsed.text())?;
    if let Statement::Create(create) = &mut statement {
        // The binder counts from the start of the script, and a definition keeps only its own statement.
        create.definition.move_references(|place| (place + 1).saturating_sub(parsed.position()));
    }
    Ok(statement)
}

/// Infers the types of the parameters that are not declared, or declared as `Unknown`.
pub fn describe(parsed: &Parsed, context: &Context, declared: &[SqlType]) -> SqlResult<Description> {
    if let Some(SessionStatement::Declare { statement, .. }) = parsed.session_statement() {
        return describe(statement, context, declared).map(|query| Description { columns: None, ..query });
    }
    // What a definition depends on may well be created between describing it and running it.
    if !parsed.ast().is_describable() {
        let parameters = declared.iter().cloned().map(or_text).collect();
        return Ok(Description { parameters, columns: None, origins: Vec::new() });
    }
    let mut binder = Binder::new(context, parsed.operators(), Parameters::Types(declared.to_vec()));
    let columns = binder.statement(parsed.ast(), parsed.text())?.columns();
    let Parameters::Types(inferred) = binder.parameters else { unreachable!("a binder keeps its kind of parameters") };
    let parameters: Vec<_> = inferred.into_iter().map(or_text).collect();
    // Expressions that were bound before a parameter got its type may come out differently with it.
    if parameters == declared {
        Ok(Description { parameters, columns, origins: binder.result_origins })
    } else {
        describe(parsed, context, &parameters)
    }
}

fn or_text(ty: SqlType) -> SqlType {
    if ty == SqlType::Unknown { SqlType::Text } else { ty }
}

/// Evaluates the arguments of an `EXECUTE` as values of the prepared statement's parameter types.
pub fn execute_arguments(arguments: &Arguments, types: &[SqlType], context: &Context) -> SqlResult<Vec<Parameter>> {
    Binder::new(context, &[], Parameters::Values(&[])).execute_arguments(&arguments.0, types)
}
