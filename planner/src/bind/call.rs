//! Function calls: their syntax, and which kind of function a name is.

use millrace_incremental::plan::TableCall;
use millrace_scalar::{
    Column, Expr, SqlError, SqlResult, SqlState, SqlType, Volatility, datetime, resolve, table_function,
};
use sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArgOperator, FunctionArgumentClause, FunctionArguments, Ident,
};

use super::naming::parts;
use super::scope::Clause;
use super::special::row_value_error;
use super::steps::{Step, misplaced_set_function};
use super::types::builtin_name;
use super::{Binder, aggregate, error, int_literal, refuse, unsupported, window};
use crate::syntax::{position, syntax_error};

/// A call as it was written.
#[derive(Default)]
pub(super) struct Call<'e> {
    pub name: String,
    pub path: Vec<Ident>,
    pub position: usize,
    pub args: Vec<&'e ast::Expr>,
    pub named: Vec<(&'e Ident, &'e ast::Expr)>,
    /// `f(*)`.
    pub star: bool,
    /// `f(t.*)`.
    pub row: Option<Box<ast::Expr>>,
    pub distinct: bool,
    pub order: &'e [ast::OrderByExpr],
    pub within_group: &'e [ast::OrderByExpr],
    pub filter: Option<&'e ast::Expr>,
    pub over: Option<&'e ast::WindowType>,
}

impl<'e> Call<'e> {
    pub fn new(function: &'e ast::Function) -> SqlResult<Self> {
        let mut call = match &function.args {
            FunctionArguments::List(list) => {
                let mut call = Self::from_arguments(&function.name, &list.args)?;
                call.distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
                for clause in &list.clauses {
                    let FunctionArgumentClause::OrderBy(order) = clause else {
                        return Err(unsupported("this clause of a function call"));
                    };
                    call.order = order;
                }
                call
            }
            FunctionArguments::None => Self::from_arguments(&function.name, &[])?,
            FunctionArguments::Subquery(_) => return Err(syntax_error("a subquery needs parentheses of its own")),
        };
        refuse(&[(function.uses_odbc_syntax || function.parameters != FunctionArguments::None, "this form of call")])?;
        call.within_group = &function.within_group;
        call.filter = function.filter.as_deref();
        call.over = function.over.as_ref();
        Ok(call)
    }

    pub fn from_arguments(name: &ast::ObjectName, args: &'e [FunctionArg]) -> SqlResult<Self> {
        let path = parts(name)?;
        let mut call = Self { name: builtin_name(&path), position: position(&path[0]), path, ..Self::default() };
        for arg in args {
            match arg {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(_)) if !call.named.is_empty() => {
                    return Err(syntax_error("positional argument cannot follow named argument"));
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => call.args.push(expr),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if args.len() == 1 => call.star = true,
                FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(name)) if args.len() == 1 => {
                    let star = ast::helpers::attached_token::AttachedToken::empty();
                    call.row = Some(Box::new(ast::Expr::QualifiedWildcard(name.clone(), star)));
                }
                FunctionArg::ExprNamed {
                    name: ast::Expr::Identifier(name),
                    arg: FunctionArgExpr::Expr(value),
                    operator: FunctionArgOperator::RightArrow | FunctionArgOperator::Assignment,
                } => call.named.push((name, value)),
                _ => return Err(syntax_error(format!("syntax error in the arguments of {}", call.name))),
            }
        }
        Ok(call)
    }

    /// The arguments by position, with `t.*` as one.
    pub fn positional(&self) -> Vec<&ast::Expr> {
        self.args.iter().copied().chain(self.row.as_deref()).collect()
    }

    /// Refuses the clauses that only aggregates take.
    pub fn check_plain(&self) -> SqlResult<()> {
        let clauses = [
            (self.star, "(*)"),
            (self.distinct, "DISTINCT"),
            (!self.within_group.is_empty(), "WITHIN GROUP"),
            (!self.order.is_empty(), "ORDER BY"),
            (self.filter.is_some(), "FILTER"),
        ];
        let Some((_, clause)) = clauses.into_iter().find(|(present, _)| *present) else { return Ok(()) };
        Err(error(
            SqlState::WrongObjectType,
            format!("{clause} specified, but {} is not an aggregate function", self.name),
        ))
    }

    pub fn check_no_window(&self) -> SqlResult<()> {
        if self.over.is_none() {
            return Ok(());
        }
        let message = format!("OVER specified, but {} is not a window function nor an aggregate function", self.name);
        Err(error(SqlState::WrongObjectType, message))
    }

    fn is_plain(&self) -> bool {
        self.check_plain().is_ok() && self.over.is_none() && self.named.is_empty()
    }
}

/// The arguments of something that is spelled as a call of `keyword`, with no other clause.
pub(super) fn plain_arguments<'e>(function: &'e ast::Function, keyword: &str) -> Option<Vec<&'e ast::Expr>> {
    let [name] = function.name.0.as_slice() else { return None };
    name.as_ident().filter(|name| name.value == keyword && name.quote_style != Some('"'))?;
    Call::new(function).ok().filter(|call| call.is_plain() && call.row.is_none()).map(|call| call.args)
}

pub(super) fn undefined_function(name: &str, args: &[Expr]) -> SqlError {
    let types: Vec<String> = args.iter().map(|arg| arg.ty.to_string()).collect();
    error(SqlState::UndefinedFunction, format!("function {name}({}) does not exist", types.join(", ")))
        .hint("No function matches the given name and argument types. You might need to add explicit type casts.")
}

impl Binder<'_> {
    pub(super) fn function(&mut self, function: &ast::Function) -> SqlResult<Expr> {
        if let FunctionArguments::Subquery(query) = &function.args
            && function.name.to_string() == "array"
        {
            return self.array_subquery(query);
        }
        let call = Call::new(function)?;
        let name = call.name.as_str();
        if window::is_window_function(name) || (aggregate::is_aggregate(name) && call.over.is_some()) {
            self.window_call(&call)
        } else if aggregate::is_aggregate(name) {
            self.aggregate_call(&call)
        } else {
            self.plain_call(&call)
        }
    }

    pub(super) fn plain_call(&mut self, call: &Call) -> SqlResult<Expr> {
        let name = call.name.as_str();
        if let Some(value) = self.user_call(call)? {
            return Ok(value);
        }
        aggregate::refuse_unbuilt(name)?;
        if !call.is_plain() && !resolve::is_function(name) && !table_function::exists(name) && !self.reads_catalog(name)
        {
            return Err(undefined_function(name, &self.exprs(call.positional())?));
        }
        call.check_plain()?;
        call.check_no_window()?;
        if self.is_built_in_set(name) {
            let mut columns = self.set_function(call)?;
            return if columns.len() == 1 { Ok(columns.remove(0).1) } else { self.record(columns) };
        }
        if let Some(value) = self.special_call(call)? {
            return Ok(value);
        }
        let args = self.arguments(call)?;
        let value = if self.reads_catalog(name) { self.catalog_value(name, &args) } else { self.call(name, args) }?;
        // The optimizer decides whether it can follow a use of the clock.
        if self.maintained_for.is_some() && value.volatility() == Volatility::Volatile {
            self.check_repeatable(name)?;
        }
        Ok(value)
    }

    pub(super) fn arguments(&mut self, call: &Call) -> SqlResult<Vec<Expr>> {
        call.check_plain()?;
        let mut args = self.exprs(call.positional())?;
        if call.name != "make_interval" {
            refuse(&[(!call.named.is_empty(), "a named argument of this function")])?;
            return Ok(args);
        }
        let mut named = call.named.clone();
        for parameter in datetime::MAKE_INTERVAL_PARAMETERS.iter().skip(args.len()) {
            args.push(match named.iter().position(|(name, _)| name.value == *parameter) {
                Some(index) => self.expr(named.remove(index).1)?,
                None => int_literal(0, SqlType::Int4),
            });
        }
        let Some((name, _)) = named.first() else { return Ok(args) };
        let message = format!("function make_interval has no further parameter \"{}\"", name.value);
        Err(error(SqlState::UndefinedFunction, message).at(position(name)))
    }

    /// Refuses a function whose result is not settled by its arguments, where it would have to be.
    pub(super) fn check_repeatable(&self, name: &str) -> SqlResult<()> {
        let Some(purpose) = self.maintained_for else { return Ok(()) };
        Err(SqlError::unsupported(format!("cannot maintain a {purpose} that calls {name}()"))
            .detail("Computing a row again, as deleting it does, could give a different value from the first time.")
            .hint("Write the value into a table column and select that column."))
    }

    pub(super) fn table_call(&mut self, name: &str, args: Vec<Expr>) -> SqlResult<(TableCall, Vec<Column>)> {
        if self.reads_catalog(name) && self.is_built_in_set(name) {
            return self.catalog_rows(name, &args);
        }
        let undefined = undefined_function(name, &args);
        let (args, columns) = table_function::resolve(name, args, &self.env)?.ok_or(undefined)?;
        Ok((TableCall::built_in(name, args.into_iter().map(|arg| self.resolved(arg)).collect()), columns))
    }

    /// The columns of a set-returning function in an expression.
    fn set_function(&mut self, call: &Call) -> SqlResult<Vec<(String, Expr)>> {
        match self.level().clause {
            Clause::Select | Clause::GroupBy => {}
            Clause::FromFunction => {
                return Err(SqlError::unsupported("set-returning functions must appear at top level of FROM"));
            }
            clause => return Err(misplaced_set_function(clause.name())),
        }
        self.count_relation()?;
        let args = self.arguments(call)?;
        let (call, named) = self.table_call(&call.name, args)?;
        let columns: Vec<_> = named.iter().map(|column| self.builder.new_column(column.ty.clone())).collect();
        let values =
            named.into_iter().zip(&columns).map(|(named, &column)| (named.name, self.builder.read(column))).collect();
        self.level().steps.push(Step::Expand { columns, call });
        Ok(values)
    }

    /// `(jsonb_each(x)).key`.
    pub(super) fn function_field(&mut self, function: &ast::Function, field: &Ident) -> SqlResult<Expr> {
        let call = Call::new(function)?;
        if !self.is_built_in_set(&call.name) || call.over.is_some() {
            return Err(row_value_error());
        }
        let found = self.set_function(&call)?.into_iter().find(|(name, _)| *name == field.value);
        found.map(|(_, value)| value).ok_or_else(|| {
            error(
                SqlState::UndefinedColumn,
                format!("could not identify column \"{}\" in record data type", field.value),
            )
        })
    }
}
