//! Gives a statement's names and expressions their meaning, by PostgreSQL's rules.

mod access;
mod aggregate;
mod alter;
mod authorize;
mod call;
mod catalog_calls;
mod changelog;
mod clock;
mod comparison;
mod copy;
mod create;
mod create_function;
mod cte;
mod dashboard;
mod expr;
mod from;
mod frontiers;
mod function;
mod grouping;
mod insert;
mod modify;
mod naming;
mod open;
mod pattern;
mod procedure;
mod process;
mod query;
mod relation;
mod routine;
mod scope;
mod select;
mod settings;
mod source_envelope;
mod special;
mod statement;
mod steps;
mod table;
mod temporal_join;
mod time_windows;
mod types;
mod window;

use std::collections::HashMap;
use std::sync::Arc;

use millrace_incremental::plan::RelationId;
use millrace_scalar::{
    CastContext, Datum, Env, Expr, ExprKind, IN_TIME_ZONE, SqlError, SqlResult, SqlState, SqlType, evaluate_constant,
    resolve,
};

use crate::catalog::{Reference, Relation};
use crate::limits::{MAX_COPIED_NODES, MAX_DEPTH, MAX_PARAMETERS, MAX_RELATIONS, too_complex, too_deep};
use crate::logical::{Builder, ColumnId, ColumnSet};
use crate::{Context, Origin, Parameter};
use cte::{Cte, Shared};
use scope::{Level, Read};

pub use changelog::parse_size;
pub use dashboard::Cap;
pub use open::Open;
pub use settings::Settings;
pub use types::{check_collation, resolve_type};

pub enum Parameters<'a> {
    Values(&'a [Parameter]),
    /// The statement is only being described. `Unknown` stands for a type that is still to be inferred.
    Types(Vec<SqlType>),
    Open(Open),
}

/// Binds one statement.
pub struct Binder<'a> {
    context: &'a Context<'a>,
    /// The session's, or that of the plain view being expanded.
    env: Env,
    operators: &'a [(usize, String)],
    pub parameters: Parameters<'a>,
    /// In a procedure's body, the column that stands for each parameter, and its value.
    arguments: Vec<(ColumnId, Expr)>,
    builder: Builder,
    /// The queries that enclose what is being bound, the innermost last.
    levels: Vec<Level>,
    ctes: Vec<Cte>,
    /// Every column reference so far.
    reads: Vec<Read>,
    /// The ordinals of functions in `FROM` that nobody asked for. They keep an array's order through
    /// `unnest` and back, but are not worth a sort.
    incidental_order: ColumnSet,
    /// What the query is for, if it must give the same rows whenever it sees the same input.
    maintained_for: Option<&'static str>,
    /// The past epoch that the query reads.
    as_of: Option<u64>,
    /// The plain view or the function being expanded.
    view: Option<Arc<Relation>>,
    /// Whether expressions must carry their time zone, because it may not be the plan's.
    pins_zone: bool,
    /// Which column of which relation each column is. Kept only while describing.
    origins: HashMap<ColumnId, (RelationId, usize)>,
    pub result_origins: Vec<Origin>,
    expanded_views: HashMap<(RelationId, bool), Shared>,
    /// The relations that the statement itself names.
    references: Vec<Reference>,
    depth: usize,
    relation_count: usize,
    copied_nodes: usize,
}

fn error(state: SqlState, message: impl Into<String>) -> SqlError {
    SqlError::new(state, message)
}

fn unsupported(what: &str) -> SqlError {
    SqlError::unsupported(format!("{what} is not supported"))
}

/// Refuses the first of the constructs that is present.
fn refuse(constructs: &[(bool, &str)]) -> SqlResult<()> {
    constructs.iter().find(|(present, _)| *present).map_or(Ok(()), |(_, what)| Err(unsupported(what)))
}

fn text_literal(text: impl Into<String>) -> Expr {
    Expr::literal(Datum::text(text), SqlType::Text)
}

fn int_literal(value: i64, ty: SqlType) -> Expr {
    Expr::literal(Datum::Int(value), ty)
}

trait Located {
    /// Gives an error the position, unless it has one. Position 0 is unknown.
    fn located(self, position: impl FnOnce() -> usize) -> Self;
}

impl<T> Located for SqlResult<T> {
    fn located(self, position: impl FnOnce() -> usize) -> Self {
        self.map_err(|mut error| {
            // Finding a position walks the tree, which a statement past the limits makes costly.
            if error.position.is_none_or(|known| known == 0) && error.state != SqlState::StatementTooComplex {
                error.position = Some(position()).filter(|&position| position > 0);
            }
            error
        })
    }
}

impl<'a> Binder<'a> {
    pub fn new(context: &'a Context<'a>, operators: &'a [(usize, String)], parameters: Parameters<'a>) -> Self {
        Self {
            context,
            env: context.env.clone(),
            operators,
            parameters,
            arguments: Vec::new(),
            builder: Builder::default(),
            levels: Vec::new(),
            ctes: Vec::new(),
            reads: Vec::new(),
            incidental_order: ColumnSet::new(),
            maintained_for: None,
            as_of: None,
            view: None,
            pins_zone: false,
            origins: HashMap::new(),
            result_origins: Vec::new(),
            expanded_views: HashMap::new(),
            references: Vec::new(),
            depth: 0,
            relation_count: 0,
            copied_nodes: 0,
        }
    }

    fn describing(&self) -> bool {
        matches!(self.parameters, Parameters::Types(_))
    }

    /// Every recursion of the binder passes through here.
    fn nested<T>(&mut self, bind: impl FnOnce(&mut Self) -> SqlResult<T>) -> SqlResult<T> {
        if self.depth == MAX_DEPTH {
            return Err(too_deep());
        }
        self.depth += 1;
        let result = bind(self);
        self.depth -= 1;
        result
    }

    fn count_relation(&mut self) -> SqlResult<()> {
        self.relation_count += 1;
        if self.relation_count > MAX_RELATIONS {
            return Err(too_complex(format!("A statement may have {MAX_RELATIONS} tables, subqueries and windows.")));
        }
        Ok(())
    }

    fn copy(&mut self, expr: &Expr) -> SqlResult<Expr> {
        expr.visit(&mut |_| self.copied_nodes += 1);
        if self.copied_nodes > MAX_COPIED_NODES {
            return Err(too_complex("Its operands are repeated too often.".to_owned()));
        }
        Ok(expr.clone())
    }

    fn parameter(&mut self, name: &str) -> SqlResult<Expr> {
        let missing = || error(SqlState::UndefinedParameter, format!("there is no parameter {name}"));
        let number = name.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok());
        let index = number.filter(|number| (1..=MAX_PARAMETERS).contains(number)).ok_or_else(missing)? - 1;
        if self.levels.first().is_some_and(|level| level.clause == function::BODY) {
            return self.function_parameter(index).ok_or_else(missing);
        }
        match &mut self.parameters {
            Parameters::Values(values) => {
                let (value, ty) = values.get(index).ok_or_else(missing)?;
                Ok(Expr::literal(value.clone(), ty.clone()))
            }
            Parameters::Open(open) => {
                Ok(Expr { kind: ExprKind::Parameter(index), ty: open.types.get(index).ok_or_else(missing)?.clone() })
            }
            Parameters::Types(types) => {
                if types.len() <= index {
                    types.resize(index + 1, SqlType::Unknown);
                }
                Ok(Expr { kind: ExprKind::Parameter(index), ty: types[index].clone() })
            }
        }
    }

    /// Completes an expression that resolution has just made.
    fn resolved(&mut self, mut expr: Expr) -> Expr {
        if let Parameters::Types(types) = &mut self.parameters
            && !types.is_empty()
        {
            expr.visit(&mut |node| match node.kind {
                ExprKind::Parameter(index) if types[index] == SqlType::Unknown => {
                    types[index] = node.ty.unconstrained()
                }
                _ => {}
            });
        }
        if self.pins_zone {
            pin_zone(&mut expr, &self.env.zone.to_string());
        }
        expr
    }

    fn cast(&mut self, value: Expr, to: &SqlType, context: CastContext) -> SqlResult<Expr> {
        resolve::cast(value, to, context, &self.env).map(|expr| self.resolved(expr))
    }

    fn call(&mut self, name: &str, args: Vec<Expr>) -> SqlResult<Expr> {
        resolve::call(name, args, &self.env).map(|expr| self.resolved(expr))
    }

    fn operator(&mut self, symbol: &str, args: Vec<Expr>) -> SqlResult<Expr> {
        resolve::operator(symbol, args, &self.env).map(|expr| self.resolved(expr))
    }

    fn unify(&mut self, values: Vec<Expr>, construct: &str) -> SqlResult<(Vec<Expr>, SqlType)> {
        let (values, ty) = resolve::unify(values, construct, &self.env)?;
        Ok((values.into_iter().map(|value| self.resolved(value)).collect(), ty))
    }

    /// A value that nothing has given a type is text.
    fn typed(&mut self, value: Expr) -> SqlResult<Expr> {
        if value.ty == SqlType::Unknown { self.cast(value, &SqlType::Text, CastContext::Implicit) } else { Ok(value) }
    }

    /// Converts the argument of a clause or construct that takes one type.
    fn coerce(&mut self, value: Expr, to: &SqlType, construct: &str) -> SqlResult<Expr> {
        if value.ty != SqlType::Unknown && !resolve::can_cast(&value.ty, to, CastContext::Assignment) {
            let message = format!("argument of {construct} must be type {to}, not type {}", value.ty);
            return Err(error(SqlState::DatatypeMismatch, message));
        }
        self.cast(value, to, CastContext::Assignment)
    }

    /// The value of an expression that reads no column. While describing, `stand_in` takes its place.
    fn constant(&self, expr: &Expr, stand_in: Datum) -> SqlResult<Option<Datum>> {
        match expr.as_literal() {
            Some(value) => Ok(Some(value.clone())),
            None if !expr.columns().is_empty() => Ok(None),
            None if self.describing() => Ok(Some(stand_in)),
            None => {
                self.note_evaluated(expr);
                evaluate_constant(expr, &self.env).map(Some)
            }
        }
    }
}

fn pin_zone(expr: &mut Expr, zone: &str) {
    fn zoned(ty: &SqlType) -> bool {
        matches!(ty, SqlType::TimestampTz(_)) || matches!(ty, SqlType::Array(element) if zoned(element))
    }
    let reads_zone = match &expr.kind {
        ExprKind::Call { name, .. } if name == IN_TIME_ZONE => return,
        ExprKind::Call { args, .. } => args.is_empty() || zoned(&expr.ty) || args.iter().any(|arg| zoned(&arg.ty)),
        ExprKind::Cast { value, .. } => zoned(&expr.ty) || zoned(&value.ty),
        _ => false,
    };
    if reads_zone {
        let inner = std::mem::replace(expr, Expr::null(expr.ty.clone()));
        expr.kind = ExprKind::Call { name: IN_TIME_ZONE.to_owned(), args: vec![text_literal(zone), inner] };
    } else {
        expr.children_mut().into_iter().for_each(|child| pin_zone(child, zone));
    }
}
