//! Binds the expressions of `DEFINE` and `MEASURES`: `FIRST`, `LAST`, `PREV`, aggregates and their like.

use std::convert::Infallible;
use std::ops::ControlFlow;

use millrace_incremental::plan::Update;
use millrace_scalar::aggregate::AggregateFunction;
use millrace_scalar::{CastContext, Datum, Expr, SqlError, SqlResult, SqlState, SqlType, Volatility};
use sqlparser::ast;

use super::terms::{Pick, Term, Terms, nested, passes_null};
use crate::bind::aggregate::is_aggregate;
use crate::bind::call::{Call, undefined_function};
use crate::bind::expr::{coalesce, multidimensional};
use crate::bind::naming::{parts, start};
use crate::bind::scope::dotted;
use crate::bind::steps::only_where;
use crate::bind::types::check_comparable;
use crate::bind::{Binder, Located, error, int_literal, refuse, unsupported};

/// How far `FIRST`, `LAST` and `PREV` can count.
const MAX_OFFSET: i64 = 100;

/// One `MATCH_RECOGNIZE`, while its expressions are bound.
pub(super) struct Match {
    pub terms: Terms,
    /// The variables and the subsets, with the variables that each stands for.
    pub names: Vec<(String, Vec<usize>)>,
    /// What a column without a variable refers to.
    pub all: Vec<usize>,
    /// The input's time column, and how many columns it has.
    pub time: Expr,
    pub width: usize,
}

impl Match {
    pub fn variables(&self, name: &str) -> SqlResult<&[usize]> {
        let found = self.names.iter().find(|(known, _)| known == name).map(|(_, variables)| &variables[..]);
        found.ok_or_else(|| error(SqlState::UndefinedObject, format!("pattern variable \"{name}\" is not in PATTERN")))
    }
}

impl Binder<'_> {
    /// Its columns are terms.
    pub(super) fn match_expr(&mut self, written: &ast::Expr, state: &mut Match) -> SqlResult<Expr> {
        // Binding an expression reuses what its level has already bound, so the inner calls go there first.
        for call in special_calls(written).into_iter().rev() {
            let ast::Expr::Function(function) = &call else { unreachable!("only calls are listed") };
            let value = self.nested(|this| this.match_call(&Call::new(function)?, state)).located(|| start(&call))?;
            self.level().repeatable.push((call, value));
        }
        let value = self.expr(written)?;
        self.level().repeatable.clear();
        Ok(value)
    }

    /// Refuses what could differ in a replay, among the expressions that the optimizer does not see.
    pub(super) fn check_immutable<'e>(&self, mut exprs: impl Iterator<Item = &'e Expr>) -> SqlResult<()> {
        let Some(purpose) = self.maintained_for else { return Ok(()) };
        if exprs.all(|expr| expr.volatility() == Volatility::Immutable) {
            return Ok(());
        }
        Err(SqlError::unsupported(format!("cannot maintain a {purpose} whose pattern reads the clock")))
    }

    fn term(&mut self, term: Term, ty: SqlType, state: &mut Match) -> Expr {
        let column = self.builder.new_column(ty);
        state.terms.meanings.insert(column, term);
        self.builder.read(column)
    }

    fn accumulated(&mut self, variables: &[usize], update: Update, state: &mut Match) -> Expr {
        let register = state.terms.register(variables, update);
        self.term(Term::Register(register), state.terms.type_of(register), state)
    }

    fn match_call(&mut self, call: &Call, state: &mut Match) -> SqlResult<Expr> {
        let name = call.name.as_str();
        if is_aggregate(name) {
            return self.match_aggregate(call, state);
        }
        call.check_plain()?;
        let (value, offset) = match (name, &call.positional()[..]) {
            ("classifier", []) => return Ok(self.accumulated(&state.all.clone(), Update::Classifier, state)),
            ("match_rowtime", []) => {
                let last = Term::Row(Pick { variables: state.all.clone(), place: None }, state.time.clone());
                return Ok(self.term(last, state.time.ty.clone(), state));
            }
            ("match_proctime" | "match_number", _) => return Err(unsupported(&format!("{name}()"))),
            ("next", _) => return Err(unsupported("next()").hint("Give the next row a variable of its own.")),
            ("first" | "last" | "prev", [value]) if call.named.is_empty() => {
                (self.expr(value)?, usize::from(name == "prev"))
            }
            ("first" | "last" | "prev", [value, offset]) => (self.expr(value)?, self.match_offset(offset, name)?),
            (_, args) => return Err(undefined_function(name, &self.exprs(args.iter().copied())?)),
        };
        let (pick, mut value) = self.typed(value).and_then(|value| state.terms.of_one_row(value, name))?;
        let mut pick = pick.unwrap_or_else(|| Pick { variables: state.all.clone(), place: None });
        if name == "prev" {
            if !passes_null(&value) {
                value = only_where(state.time.clone().null_test().negated(), value);
            }
            value.renumber_columns(&|column| column + offset * state.width);
        } else if pick.place.replace((name == "first", offset)).is_some() {
            return Err(nested(name));
        } else if !passes_null(&value) {
            // It is NULL if there is no such row, even where the row's own columns would make it something else.
            let (ty, register) = (value.ty.clone(), state.terms.picked(&pick, value));
            return Ok(self.term(Term::Register(register), ty, state));
        }
        Ok(self.term(Term::Row(pick, value.clone()), value.ty, state))
    }

    fn match_offset(&mut self, written: &ast::Expr, function: &str) -> SqlResult<usize> {
        let offset = self.expr_of(written, &SqlType::Int8, function)?;
        match self.constant(&offset, Datum::Int(0))? {
            Some(Datum::Int(offset @ 0..=MAX_OFFSET)) => Ok(offset as usize),
            _ => {
                let message = format!("the offset of {function}() must be a constant from 0 to {MAX_OFFSET}");
                Err(error(SqlState::InvalidParameterValue, message)).located(|| start(written))
            }
        }
    }

    /// The variables whose rows an aggregate covers, and what it reads of each.
    fn match_argument(&mut self, call: &Call, state: &Match) -> SqlResult<(Vec<usize>, Expr)> {
        let (mut variables, mut argument) = match (call.row.as_deref(), &call.args[..]) {
            (None, []) if call.star && call.name == "count" => (None, Expr::bool(true)),
            (Some(ast::Expr::QualifiedWildcard(name, _)), _) if call.name == "count" => {
                (Some(state.variables(&dotted(&parts(name)?))?.to_vec()), Expr::bool(true))
            }
            (None, [argument]) => (None, self.expr(argument).and_then(|value| self.typed(value))?),
            _ => return Err(undefined_function(&call.name, &self.exprs(call.positional())?)),
        };
        if let Some(filter) = call.filter {
            refuse(&[(call.name == "array_agg", "array_agg() with FILTER in MATCH_RECOGNIZE")])?;
            argument = only_where(self.condition(filter, "FILTER")?, argument);
        }
        let (pick, value) = state.terms.of_one_row(argument, &call.name)?;
        if let Some(pick) = pick {
            if pick.place.is_some() || variables.is_some_and(|named| named != pick.variables) {
                return Err(nested(&call.name));
            }
            variables = Some(pick.variables);
        }
        Ok((variables.unwrap_or_else(|| state.all.clone()), value))
    }

    fn match_aggregate(&mut self, call: &Call, state: &mut Match) -> SqlResult<Expr> {
        let name = call.name.as_str();
        if !["count", "sum", "avg", "min", "max", "bool_and", "bool_or", "every", "array_agg"].contains(&name) {
            return Err(unsupported(&format!("{name}() in MATCH_RECOGNIZE"))
                .hint("The aggregates there are count, sum, avg, min, max, bool_and, bool_or and array_agg."));
        }
        refuse(&[
            (call.over.is_some() || !call.named.is_empty(), "this form of call in MATCH_RECOGNIZE"),
            (!call.order.is_empty() || !call.within_group.is_empty(), "ORDER BY in an aggregate of MATCH_RECOGNIZE"),
            (
                call.distinct && matches!(name, "sum" | "avg" | "array_agg"),
                "DISTINCT in this aggregate of MATCH_RECOGNIZE",
            ),
        ])?;
        let (variables, mut argument) = self.match_argument(call, state)?;
        let undefined = undefined_function(name, std::slice::from_ref(&argument));
        if matches!(name, "sum" | "avg") {
            let is_widened = name == "avg" && argument.ty == SqlType::Float4;
            let ty =
                AggregateFunction::Sum.result_type(&[if is_widened { SqlType::Float8 } else { argument.ty.clone() }]);
            argument = self.cast(argument, &ty.ok_or_else(|| undefined.clone())?, CastContext::Implicit)?;
        }
        let (ty, value) = (argument.ty.clone(), state.terms.value(argument));
        let mut accumulate = |this: &mut Self, update| this.accumulated(&variables, update, state);
        let count = Update::Count { value: Some(value), cap: i64::MAX };
        match (name, &ty) {
            ("count", _) if !call.distinct => Ok(accumulate(self, count)),
            ("count" | "array_agg", SqlType::Array(_)) => Err(multidimensional()),
            ("count", _) => {
                check_comparable(&ty, "equality")?;
                let values = accumulate(self, Update::Collect { value, distinct: true });
                let count = self.call("cardinality", vec![values])?;
                Ok(coalesce(vec![
                    self.cast(count, &SqlType::Int8, CastContext::Implicit)?,
                    int_literal(0, SqlType::Int8),
                ]))
            }
            ("array_agg", _) => Ok(accumulate(self, Update::Collect { value, distinct: false })),
            ("sum", _) => Ok(accumulate(self, Update::Sum(value))),
            ("avg", _) => {
                let (mut sum, count) = (accumulate(self, Update::Sum(value)), accumulate(self, count));
                if ty == SqlType::Int8 {
                    sum = self.cast(sum, &SqlType::Numeric(None), CastContext::Explicit)?;
                }
                self.operator("/", vec![sum, count])
            }
            ("min" | "max", SqlType::Bool | SqlType::Bytea | SqlType::Uuid | SqlType::Json | SqlType::Jsonb) => {
                Err(undefined)
            }
            ("min", _) | ("bool_and" | "every", SqlType::Bool) => Ok(accumulate(self, Update::Min(value))),
            ("max", _) | ("bool_or", SqlType::Bool) => Ok(accumulate(self, Update::Max(value))),
            _ => Err(undefined),
        }
    }
}

/// The calls that mean something of their own here, the outer ones first.
fn special_calls(written: &ast::Expr) -> Vec<ast::Expr> {
    const NAVIGATION: [&str; 8] =
        ["first", "last", "prev", "next", "classifier", "match_rowtime", "match_proctime", "match_number"];
    let mut calls = Vec::new();
    let ControlFlow::<Infallible>::Continue(()) = ast::visit_expressions(written, |expr| {
        if let ast::Expr::Function(function) = expr
            && let [ast::ObjectNamePart::Identifier(name)] = &function.name.0[..]
            && (NAVIGATION.contains(&name.value.as_str()) || is_aggregate(&name.value))
        {
            calls.push(expr.clone());
        }
        ControlFlow::Continue(())
    });
    calls
}
