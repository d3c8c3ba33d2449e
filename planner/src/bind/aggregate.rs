//! Aggregate calls, written in terms of the few aggregates that operators know.

use millrace_scalar::aggregate::{AggregateFunction, Spread};
use millrace_scalar::row::Order;
use millrace_scalar::{CastContext, Datum, Expr, Float, SqlResult, SqlState, SqlType, resolve};
use sqlparser::ast;

use super::call::{Call, undefined_function};
use super::comparison::row_fields;
use super::expr::multidimensional;
use super::scope::Clause;
use super::steps::{Step, misplaced_set_function, only_where};
use super::types::{check_comparable, is_comparable};
use super::{Binder, error, refuse, text_literal, unsupported};
use crate::logical::ColumnId;
use crate::syntax::syntax_error;

/// The aggregates of one query.
#[derive(Default)]
pub(super) struct Aggregation {
    /// What their arguments need.
    pub steps: Vec<Step>,
    pub calls: Vec<(ColumnId, Aggregate)>,
    /// Each `GROUPING(…)`, with its position.
    pub groupings: Vec<(ColumnId, Vec<Expr>, usize)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Aggregate {
    pub function: AggregateFunction,
    pub args: Vec<Expr>,
    pub distinct: bool,
    pub filter: Option<Expr>,
    pub order: Vec<(Expr, Order)>,
}

/// The bound arguments and clauses of an aggregate call.
pub(super) struct Inputs {
    args: Vec<Expr>,
    /// The arguments before any conversion to JSON.
    originals: Vec<Expr>,
    pub filter: Option<Expr>,
    order: Vec<(Expr, Order)>,
}

/// Registers one underlying aggregate, whose result has the given type, and gives that result.
type Emit<'e, 'a> = &'e dyn Fn(&mut Binder<'a>, AggregateFunction, Vec<Expr>, SqlType) -> SqlResult<Expr>;

const ORDERED_SET: &[&str] = &["percentile_cont", "percentile_disc", "mode"];

const PLAIN: &str = "any_value approx_count_distinct approx_percentile array_agg avg bool_and bool_or count every \
    json_agg json_object_agg jsonb_agg jsonb_object_agg max min stddev stddev_pop stddev_samp string_agg sum var_pop \
    var_samp variance";

pub(super) fn is_aggregate(name: &str) -> bool {
    PLAIN.split(' ').any(|known| known == name) || ORDERED_SET.contains(&name)
}

/// Refuses PostgreSQL's other aggregates.
pub(super) fn refuse_unbuilt(name: &str) -> SqlResult<()> {
    let known = ["bit_and", "bit_or", "bit_xor", "corr", "covar_pop", "covar_samp", "range_agg", "xmlagg"];
    if known.contains(&name) || name.starts_with("regr_") {
        return Err(unsupported(&format!("aggregate function {name}()")));
    }
    Ok(())
}

impl<'a> Binder<'a> {
    pub(super) fn aggregate_call(&mut self, call: &Call) -> SqlResult<Expr> {
        use AggregateFunction as F;
        let (first_read, windows) = (self.reads.len(), self.level().windows.uses);
        let (inputs, steps) = self.aggregate_inputs(call)?;
        if self.level().windows.uses > windows {
            return Err(error(
                SqlState::GroupingError,
                "aggregate function calls cannot contain window function calls",
            ));
        }
        let owner = self.owning_level(first_read, "aggregate functions")?;
        self.levels[owner].aggregation.steps.extend(steps);
        let mut order = inputs.order.clone();
        if call.distinct {
            inputs.originals.iter().try_for_each(|arg| check_comparable(&arg.ty, "equality"))?;
            if !order.iter().all(|(key, _)| inputs.originals.contains(key)) {
                let message = "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list";
                return Err(error(SqlState::InvalidColumnReference, message));
            }
        } else if order.is_empty() {
            order.extend(self.levels[owner].input_order.iter().map(|key| (self.builder.read(key.column), key.order)));
        }
        if inputs.originals != inputs.args {
            let ties = inputs.originals.iter().filter(|arg| is_comparable(&arg.ty));
            let ties: Vec<_> = ties.filter(|arg| order.iter().all(|(key, _)| key != *arg)).cloned().collect();
            order.extend(ties.into_iter().map(|arg| (arg, Order::default())));
        }
        let filter = inputs.filter.clone();
        self.compose_aggregate(call, inputs, &|this, function, args, ty| {
            let lists_input = matches!(function, F::StringAgg | F::ArrayAgg | F::JsonObjectAgg);
            let order = if lists_input { order.clone() } else { Vec::new() };
            let distinct = function == F::CountCells || call.distinct && !matches!(function, F::Min | F::Max);
            let aggregate = Aggregate { function, args, distinct, filter: filter.clone(), order };
            let calls = &mut this.levels[owner].aggregation.calls;
            let column = calls.iter().find(|(_, known)| *known == aggregate).map(|(column, _)| *column);
            let column = column.unwrap_or_else(|| {
                let column = this.builder.new_column(ty);
                calls.push((column, aggregate));
                column
            });
            Ok(this.read(owner, column, call.position))
        })
    }

    /// An aggregate belongs to the innermost query whose columns it reads, from `first_read` on.
    pub(super) fn owning_level(&mut self, first_read: usize, what: &str) -> SqlResult<usize> {
        let current = self.levels.len() - 1;
        let reads = self.reads.split_off(first_read);
        let owner = reads.iter().map(|read| read.level).filter(|&level| level <= current).max().unwrap_or(current);
        let Aggregation { calls, groupings, .. } = &self.levels[owner].aggregation;
        let is_result =
            |column| calls.iter().any(|call| call.0 == column) || groupings.iter().any(|call| call.0 == column);
        if let Some(inner) = reads.iter().find(|read| is_result(read.column)) {
            return Err(error(SqlState::GroupingError, "aggregate function calls cannot be nested").at(inner.position));
        }
        self.reads.extend(reads.into_iter().filter(|read| read.level < owner));
        match self.levels[owner].clause {
            Clause::Select | Clause::Having | Clause::Window => Ok(owner),
            clause => Err(error(SqlState::GroupingError, format!("{what} are not allowed in {}", clause.name()))),
        }
    }

    pub(super) fn aggregate_inputs(&mut self, call: &Call) -> SqlResult<(Inputs, Vec<Step>)> {
        check_clauses(call)?;
        // Unlike the select list, a plain aggregate reads the rows before grouping.
        let repeatable = call.over.is_none().then(|| std::mem::take(&mut self.level().repeatable));
        let clause = self.level().clause;
        let filter = |this: &mut Self| call.filter.map(|filter| this.condition(filter, "FILTER")).transpose();
        let (filter, mut steps) = self.in_clause(clause, filter)?;
        let (mut inputs, mut filtered_steps) = self.in_clause(clause, |this| this.aggregate_arguments(call))?;
        self.level().repeatable.extend(repeatable.into_iter().flatten());
        if steps.iter().chain(&filtered_steps).any(|step| matches!(step, Step::Expand { .. })) {
            return Err(misplaced_set_function("aggregate function calls"));
        }
        if let Some(filter) = &filter {
            self.guard(&mut filtered_steps, filter, "FILTER")?;
            let keys = inputs.order.iter_mut().map(|(key, _)| key);
            for value in
                inputs.args.iter_mut().chain(&mut inputs.originals).chain(keys).filter(|value| value.can_fail())
            {
                *value = only_where(self.copy(filter)?, value.clone());
            }
        }
        steps.extend(filtered_steps);
        Ok((Inputs { filter, ..inputs }, steps))
    }

    fn aggregate_arguments(&mut self, call: &Call) -> SqlResult<Inputs> {
        let written = call.positional();
        let mut originals = None;
        let order = self.sort_expressions(if call.within_group.is_empty() { call.order } else { call.within_group })?;
        let json_type = if call.name.starts_with("jsonb") { SqlType::Jsonb } else { SqlType::Json };
        let args = match (call.name.as_str(), written.as_slice()) {
            (name, _) if ORDERED_SET.contains(&name) => order.iter().map(|(key, _)| key.clone()).collect(),
            ("count", [arg]) => vec![self.counted(arg, call.distinct)?],
            ("approx_count_distinct", [arg]) => vec![self.counted(arg, true)?],
            ("json_agg" | "jsonb_agg", [arg]) => {
                let (json, value) = self.json_of(arg, json_type)?;
                originals = Some(value.into_iter().collect());
                vec![json]
            }
            ("json_object_agg" | "jsonb_object_agg", [key, value]) => {
                let key = self.expr(key).and_then(|key| self.cast(key, &SqlType::Text, CastContext::Explicit))?;
                vec![key, self.json_of(value, json_type)?.0]
            }
            _ => self.exprs(written)?,
        };
        Ok(Inputs { originals: originals.unwrap_or_else(|| args.clone()), args, filter: None, order })
    }

    /// The argument of `count`. A row stands as a value that is equal when the rows are.
    fn counted(&mut self, arg: &ast::Expr, distinct: bool) -> SqlResult<Expr> {
        let (fields, present) = match (self.whole_row(arg)?, row_fields(arg)) {
            (Some(row), _) => (row.fields.iter().map(|(_, field)| field.clone()).collect(), row.present()?),
            (None, Some(fields)) => (self.exprs(fields)?, Expr::bool(true)),
            (None, None) => return self.expr(arg),
        };
        let value = if distinct { self.call("jsonb_build_array", fields)? } else { Expr::bool(true) };
        Ok(only_where(present, value))
    }

    pub(super) fn compose_aggregate(&mut self, call: &Call, inputs: Inputs, emit: Emit<'_, 'a>) -> SqlResult<Expr> {
        use AggregateFunction as F;
        use SqlType as T;
        let name = call.name.as_str();
        let undefined = undefined_function(name, &inputs.args);
        let apply = |this: &mut Self, function: F, args: Vec<Expr>| {
            let types: Vec<_> = args.iter().map(|arg| arg.ty.clone()).collect();
            let ty = function.result_type(&types).ok_or_else(|| undefined.clone())?;
            emit(this, function, args, ty)
        };
        let convert = |this: &mut Self, arg: &Expr, ty: T| {
            if arg.ty != T::Unknown && !resolve::can_cast(&arg.ty, &ty, CastContext::Implicit) {
                return Err(undefined.clone());
            }
            this.cast(arg.clone(), &ty, CastContext::Implicit)
        };
        let descending = inputs.order.first().is_some_and(|(_, order)| order.descending);
        let (function, args) = match (name, inputs.args.as_slice()) {
            ("count", []) if call.star => (F::Count, Vec::new()),
            ("count", []) => return Err(error(SqlState::WrongObjectType, "count(*) must be used to count rows")),
            ("sum" | "avg" | "array_agg", [Expr { ty: T::Unknown, .. }]) => {
                return Err(error(SqlState::AmbiguousFunction, format!("function {name}(unknown) is not unique"))
                    .hint("Cast the argument to the type that you mean."));
            }
            ("count", [arg]) => (F::Count, vec![self.typed(arg.clone())?]),
            ("sum", [arg]) if arg.ty == T::Time => (F::Sum, vec![convert(self, arg, T::Interval)?]),
            ("sum", [arg]) => (F::Sum, vec![arg.clone()]),
            ("avg", [arg]) => {
                let arg = match arg.ty {
                    T::Float4 => convert(self, arg, T::Float8)?,
                    T::Time => convert(self, arg, T::Interval)?,
                    _ => self.copy(arg)?,
                };
                let (mut sum, count) = (apply(self, F::Sum, vec![arg.clone()])?, apply(self, F::Count, vec![arg])?);
                if sum.ty == T::Int8 {
                    sum = self.cast(sum, &T::Numeric(None), CastContext::Explicit)?;
                }
                return self.operator("/", vec![sum, count]);
            }
            ("min" | "max", [Expr { ty: T::Bool | T::Bytea | T::Uuid | T::Json | T::Jsonb, .. }]) => {
                return Err(undefined);
            }
            ("min" | "any_value", [arg]) => (F::Min, vec![self.typed(arg.clone())?]),
            ("max", [arg]) => (F::Max, vec![self.typed(arg.clone())?]),
            ("bool_and" | "every", [arg]) => (F::Min, vec![convert(self, arg, T::Bool)?]),
            ("bool_or", [arg]) => (F::Max, vec![convert(self, arg, T::Bool)?]),
            ("variance" | "var_samp" | "var_pop" | "stddev" | "stddev_samp" | "stddev_pop", [arg]) => {
                let spread = match name {
                    "var_pop" => Spread::VarPop,
                    "stddev_pop" => Spread::StddevPop,
                    "variance" | "var_samp" => Spread::VarSamp,
                    _ => Spread::StddevSamp,
                };
                (
                    F::Spread(spread),
                    vec![if arg.ty == T::Unknown { convert(self, arg, T::Float8)? } else { arg.clone() }],
                )
            }
            ("string_agg", [value, separator]) => {
                let ty = if value.ty == T::Bytea || separator.ty == T::Bytea { T::Bytea } else { T::Text };
                (F::StringAgg, vec![convert(self, value, ty.clone())?, convert(self, separator, ty)?])
            }
            ("array_agg", [Expr { ty: T::Array(_), .. }]) => return Err(multidimensional()),
            ("array_agg", [arg]) => (F::ArrayAgg, vec![arg.clone()]),
            ("json_agg" | "jsonb_agg", [json]) => {
                let structured = inputs.originals.iter().all(|arg| matches!(arg.ty, T::Array(_)));
                let args = vec![self.json_text(json.clone())?, text_literal(if structured { ", \n " } else { ", " })];
                let elements = apply(self, F::StringAgg, args)?;
                let opened = self.operator("||", vec![text_literal("["), elements])?;
                let closed = self.operator("||", vec![opened, text_literal("]")])?;
                return self.cast(closed, &json.ty, CastContext::Explicit);
            }
            ("json_object_agg" | "jsonb_object_agg", [_, _]) => (F::JsonObjectAgg, inputs.args),
            ("approx_count_distinct", [arg]) => {
                check_comparable(&arg.ty, "equality")?;
                let cell = self.call("approx_cell", vec![arg.clone()])?;
                let cells = apply(self, F::CountCells, vec![cell])?;
                return self.call("approx_estimate", vec![cells]);
            }
            ("approx_percentile", [_, _]) if call.distinct => return Err(unsupported("DISTINCT in approx_percentile")),
            ("approx_percentile", [arg, fractions]) => {
                let arg = convert(self, arg, T::Float8)?;
                let rounded = self.call("approx_round", vec![arg])?;
                return self.percentiles(name, fractions.clone(), &|this, fraction| {
                    apply(this, F::PercentileDisc { fraction, descending: false }, vec![rounded.clone()])
                });
            }
            ("mode", [arg]) if call.args.is_empty() => (F::Mode { descending }, vec![arg.clone()]),
            ("percentile_cont" | "percentile_disc", [arg]) if call.args.len() == 1 => {
                let continuous = name == "percentile_cont";
                let arg =
                    if continuous && arg.ty != T::Interval { convert(self, arg, T::Float8)? } else { arg.clone() };
                let fractions = self.expr(call.args[0])?;
                return self.percentiles(name, fractions, &|this, fraction| {
                    let function = match continuous {
                        true => F::PercentileCont { fraction, descending },
                        false => F::PercentileDisc { fraction, descending },
                    };
                    apply(this, function, vec![arg.clone()])
                });
            }
            _ => return Err(undefined),
        };
        apply(self, function, args)
    }

    /// One percentile, or an array of them.
    fn percentiles(
        &mut self,
        name: &str,
        fractions: Expr,
        percentile: &dyn Fn(&mut Self, Float) -> SqlResult<Expr>,
    ) -> SqlResult<Expr> {
        let is_array = matches!(fractions.ty, SqlType::Array(_));
        let fractions =
            self.coerce(fractions, &if is_array { SqlType::Float8.array_of() } else { SqlType::Float8 }, name)?;
        let fractions =
            self.constant(&fractions, Datum::Null)?.ok_or_else(|| unsupported("a percentile that varies by group"))?;
        let one = |this: &mut Self, fraction: &Datum| match fraction {
            Datum::Float(fraction) if (0.0..=1.0).contains(&fraction.get()) => percentile(this, *fraction),
            Datum::Float(fraction) => {
                let message = format!("percentile value {} is not between 0 and 1", fraction.get());
                Err(error(SqlState::NumericValueOutOfRange, message))
            }
            // The call must still make its query an aggregation.
            _ => percentile(this, Float::default()).map(|value| only_where(Expr::bool(false), value)),
        };
        if !is_array {
            return one(self, &fractions);
        }
        let least = percentile(self, Float::default())?;
        let array = match &fractions {
            _ if matches!(least.ty, SqlType::Array(_)) => return Err(multidimensional()),
            Datum::Array(fractions) if !fractions.is_empty() => {
                let values = fractions.iter().map(|fraction| one(self, fraction)).collect::<SqlResult<_>>()?;
                self.call("array_construct", values)?
            }
            _ => Expr::literal(fractions, least.ty.clone().array_of()),
        };
        Ok(only_where(least.null_test().negated(), array))
    }
}

fn check_clauses(call: &Call) -> SqlResult<()> {
    let name = &call.name;
    let wrong = |message: String| Err(error(SqlState::WrongObjectType, message));
    match (ORDERED_SET.contains(&name.as_str()), call.within_group.is_empty()) {
        (true, true) => return wrong(format!("WITHIN GROUP is required for ordered-set aggregate {name}")),
        (false, false) => {
            return wrong(format!("{name} is not an ordered-set aggregate, so it cannot have WITHIN GROUP"));
        }
        (true, false) if call.distinct || !call.order.is_empty() => {
            return Err(syntax_error("cannot use DISTINCT or ORDER BY with WITHIN GROUP"));
        }
        _ => {}
    }
    refuse(&[
        (!call.named.is_empty(), "a named argument of an aggregate"),
        (call.over.is_some() && !call.within_group.is_empty(), "OVER for an ordered-set aggregate"),
        (call.over.is_some() && call.distinct, "DISTINCT in a window function"),
        (call.over.is_some() && !call.order.is_empty(), "aggregate ORDER BY in a window function"),
    ])
}
