//! `CREATE FUNCTION`.

use std::sync::Arc;

use millrace_scalar::script::{Callable, Script, Shape};
use millrace_scalar::{Column, SqlResult, SqlState, table_function};
use sqlparser::ast::DataType;

use super::routine::invalid_definition;
use super::scope::Clause;
use super::table::check_columns;
use super::time_windows::is_time_window;
use super::types::resolve_type;
use super::{Binder, Located, Parameters, aggregate, error, unsupported, window};
use crate::catalog::View;
use crate::routine::{Body, Code, Function, Returns, Routine, RoutineParameter};
use crate::statement::Statement;
use crate::syntax::position;
use crate::syntax::routine::{CreateFunction, FunctionBody, ResultType};

/// The script of a function in JavaScript. That of a process function still lacks its table's columns.
pub(super) fn script(name: &str, routine: &Routine, results: &[Column], body: &str) -> Script {
    let function = routine.function().expect("only a function is in JavaScript");
    let parameter = |(number, parameter): (usize, &RoutineParameter)| {
        let name = if parameter.name.is_empty() { format!("${number}") } else { parameter.name.clone() };
        Column::new(name, parameter.ty.clone())
    };
    Script {
        name: name.to_owned(),
        parameters: (1..).zip(&routine.parameters).map(parameter).collect(),
        shape: match function.returns {
            Returns::Value => Shape::Value,
            Returns::Set => Shape::Set,
            Returns::Table => Shape::Table,
            Returns::Process(_) => Shape::Process { row: Vec::new(), key: Vec::new() },
        },
        results: results.to_vec(),
        strict: function.strict,
        body: body.to_owned(),
    }
}

/// Whether a call by this name is never looked up among users' functions.
fn is_reserved_function(name: &str) -> bool {
    let is_special = matches!(name, "changes" | "coalesce" | "grouping" | "proctime");
    is_special
        || aggregate::is_aggregate(name)
        || window::is_window_function(name)
        || table_function::exists(name)
        || is_time_window(name)
}

fn result(written: &CreateFunction, name: &str) -> SqlResult<(Returns, Vec<Column>)> {
    // As in PostgreSQL, a length or a precision means nothing here.
    let column = |name: &str, ty: &DataType| Ok(Column::new(name, resolve_type(ty)?.unconstrained()));
    Ok(match (&written.result, &written.parameters.table) {
        (ResultType::Table(columns), table) => {
            let columns = columns.iter().map(|(name, ty)| column(&name.value, ty)).collect::<SqlResult<Vec<_>>>()?;
            check_columns(&columns)?;
            (table.as_ref().map_or(Returns::Table, |table| Returns::Process(table.value.clone())), columns)
        }
        (_, Some(_)) => return Err(invalid_definition("a function over a table must be declared RETURNS TABLE (…)")),
        (ResultType::Set(ty), None) => (Returns::Set, vec![column(name, ty)?]),
        (ResultType::Value(ty), None) => (Returns::Value, vec![column(name, ty)?]),
    })
}

impl Binder<'_> {
    pub(super) fn create_function(&mut self, written: &CreateFunction, sql: &str) -> SqlResult<Statement> {
        // A definition outlives the values of any parameters.
        self.parameters = Parameters::Values(&[]);
        let name = self.new_name(&written.name).located(|| position(&written.name[0]))?;
        if is_reserved_function(&name.name) {
            let message = format!("\"{}\" is the name of a built-in function that cannot be overloaded", name.name);
            return Err(error(SqlState::DuplicateFunction, message).at(position(&written.name[0])));
        }
        let parameters = self.routine_parameters(&written.parameters.values)?;
        let (returns, columns) = result(written, &name.name)?;
        let is_process = matches!(returns, Returns::Process(_));
        let code = match (written.language.as_ref().map(|it| (it.value.as_str(), position(it))), &written.body) {
            (None, FunctionBody::Quoted(..)) => return Err(invalid_definition("no language specified")),
            (Some(("sql", _)) | None, _) if is_process => {
                return Err(unsupported("a process function in SQL").hint("Write it with LANGUAGE javascript."));
            }
            (Some(("sql", _)) | None, body) => Code::Sql(self.sql_body(&name.name, &parameters, &columns, body)?),
            (Some(("javascript", _)), _) if is_process && written.strict => {
                return Err(invalid_definition("a process function cannot be STRICT"));
            }
            (Some(("javascript", _)), FunctionBody::Quoted(body, _)) => Code::JavaScript(body.clone()),
            (Some(("javascript", _)), _) => return Err(invalid_definition("a body in JavaScript must be AS $$ … $$")),
            (Some((language, at)), _) => {
                let hint = "Functions are written in sql or javascript.";
                return Err(unsupported(&format!("language \"{language}\"")).hint(hint).at(at));
            }
        };
        let is_script = matches!(code, Code::JavaScript(_));
        let routine = Routine { parameters, body: Body::Function(Function { returns, strict: written.strict, code }) };
        if let (true, FunctionBody::Quoted(body, at)) = (is_script, &written.body) {
            check_script(script(&name.name, &routine, &columns, body)).located(|| *at)?;
        }
        self.create_routine(name, routine, columns, written.or_replace, sql)
    }

    /// Binds a body once, to check it and to fix the meaning of its names.
    fn sql_body(
        &mut self,
        name: &str,
        parameters: &[RoutineParameter],
        columns: &[Column],
        body: &FunctionBody,
    ) -> SqlResult<View> {
        let types = parameters.iter().map(|parameter| parameter.ty.clone());
        let (scope, _) = self.parameter_scope(name, parameters, types);
        let (query, bound) = self.in_level(scope, super::function::BODY, |this| match body {
            FunctionBody::Atomic(query, text) => Ok((text.clone(), this.query(query)?)),
            FunctionBody::Return(value, text) => {
                // The first binding gives an error its position.
                this.in_level(Vec::new(), Clause::Select, |this| this.expr(value))?;
                let text = format!("SELECT {text}");
                this.stored_body(&text).map(|bound| (text, bound))
            }
            FunctionBody::Quoted(text, at) => {
                let bound = this.stored_body(text).map_err(|mut error| {
                    let before = text.chars().take(error.position.replace(*at).unwrap_or(1).saturating_sub(1));
                    error.context(format!("line {} of function {name}", 1 + before.filter(|c| *c == '\n').count()))
                });
                Ok((text.clone(), bound?))
            }
        })?;
        self.returned(bound, columns)?;
        Ok(View { query, references: self.references.clone(), time_zone: self.env.zone.to_string() })
    }
}

fn check_script(script: Script) -> SqlResult<()> {
    let mut bare = Script { body: String::new(), ..script.clone() };
    for parameter in &script.parameters {
        bare.parameters = vec![parameter.clone()];
        let is_word = parameter.name.chars().all(|character| character.is_alphanumeric() || "_$".contains(character));
        if !is_word || Callable::new(Arc::new(bare.clone())).check().is_err() {
            return Err(invalid_definition(format!("\"{}\" cannot name a parameter in JavaScript", parameter.name)));
        }
    }
    let lacks_entry = matches!(script.shape, Shape::Process { .. }) && !script.body.contains("onRow");
    Callable::new(Arc::new(script)).check()?;
    if lacks_entry {
        Err(invalid_definition("a process function must define function onRow(row, ctx)"))
    } else {
        Ok(())
    }
}
