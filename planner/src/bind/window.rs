//! Window functions, their definitions and their frames.

use millrace_incremental::plan::{
    Frame, FrameBound, FrameExclusion, FrameUnit, Ranking, SortKey, WindowCall, WindowFunction,
};
use millrace_scalar::row::Order;
use millrace_scalar::{CastContext, Datum, Decimal, Expr, SqlError, SqlResult, SqlState, SqlType, resolve};
use sqlparser::ast::{self, NamedWindowExpr, WindowFrameBound, WindowFrameUnits, WindowSpec, WindowType};

use super::aggregate::is_aggregate;
use super::call::{Call, undefined_function};
use super::naming::start;
use super::scope::Clause;
use super::steps::{Step, apply, misplaced_set_function, only_where};
use super::types::check_comparable;
use super::{Binder, Located, error, refuse, unsupported};
use crate::logical::{ColumnId, Rel};
use crate::syntax::position;
use crate::syntax::respell::split_window_name;

/// The windows of one query.
#[derive(Default)]
pub(super) struct Windows {
    definitions: Vec<(String, Definition)>,
    /// What their arguments and keys need.
    pub steps: Vec<Step>,
    groups: Vec<(Keys, Vec<(ColumnId, Windowed)>)>,
    /// How many calls have been bound.
    pub uses: usize,
}

/// A window as written, with what it takes from the one that it builds on.
#[derive(Clone)]
struct Definition {
    partition: Vec<ast::Expr>,
    order: Vec<ast::OrderByExpr>,
    frame: Option<ast::WindowFrame>,
    exclusion: FrameExclusion,
}

#[derive(Clone, PartialEq)]
struct Keys {
    partition: Vec<Expr>,
    order: Vec<(Expr, Order)>,
}

#[derive(PartialEq)]
struct Windowed {
    function: WindowFunction,
    args: Vec<Expr>,
    filter: Option<Expr>,
    frame: Frame,
}

const DEFAULT_FRAME: Frame = Frame {
    unit: FrameUnit::Range,
    start: FrameBound::Unbounded,
    end: FrameBound::Offset(0),
    exclusion: FrameExclusion::NoOthers,
};

const FUNCTIONS: &str =
    "cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank row_number";

pub(super) fn is_window_function(name: &str) -> bool {
    FUNCTIONS.split(' ').any(|known| known == name)
}

fn windowing_error(message: impl Into<String>) -> SqlError {
    error(SqlState::WindowingError, message)
}

/// Numbers the rows of `rel` in `order`, in the `bigint` column `number`.
pub(super) fn numbered(rel: Rel, order: Vec<SortKey>, number: ColumnId) -> Rel {
    let function = WindowFunction::Rank(Ranking::RowNumber);
    rel.window(
        Vec::new(),
        order,
        vec![(number, WindowCall { function, args: Vec::new(), filter: None, frame: DEFAULT_FRAME })],
    )
}

impl Windows {
    pub fn define(&mut self, definitions: &[ast::NamedWindowDefinition]) -> SqlResult<()> {
        for ast::NamedWindowDefinition(name, window) in definitions {
            let definition = match window {
                _ if self.named(&name.value).is_ok() => {
                    Err(windowing_error(format!("window \"{}\" is already defined", name.value)))
                }
                NamedWindowExpr::WindowSpec(spec) => self.definition(spec),
                NamedWindowExpr::NamedWindow(other) => self.named(&other.value).cloned(),
            };
            self.definitions.push((name.value.clone(), definition.located(|| position(name))?));
        }
        Ok(())
    }

    fn named(&self, name: &str) -> SqlResult<&Definition> {
        let found = self.definitions.iter().find(|(known, _)| known == name).map(|(_, definition)| definition);
        found.ok_or_else(|| error(SqlState::UndefinedObject, format!("window \"{name}\" does not exist")))
    }

    fn definition(&self, spec: &WindowSpec) -> SqlResult<Definition> {
        let (base, exclusion) = split_window_name(spec.window_name.as_ref());
        let (partition, order, frame) = (spec.partition_by.clone(), spec.order_by.clone(), spec.window_frame.clone());
        let own = Definition { partition, order, frame, exclusion };
        let Some(name) = base else { return Ok(own) };
        let base = self.named(name)?;
        if !own.partition.is_empty() {
            Err(windowing_error(format!("cannot override PARTITION BY clause of window \"{name}\"")))
        } else if !own.order.is_empty() && !base.order.is_empty() {
            Err(windowing_error(format!("cannot override ORDER BY clause of window \"{name}\"")))
        } else if base.frame.is_some() {
            Err(windowing_error(format!("cannot copy window \"{name}\" because it has a frame clause")))
        } else {
            Ok(Definition { partition: base.partition.clone(), order: [own.order, base.order.clone()].concat(), ..own })
        }
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.groups.iter_mut().flat_map(|(keys, calls)| {
            let operands = calls.iter_mut().flat_map(|(_, call)| call.args.iter_mut().chain(&mut call.filter));
            keys.partition.iter_mut().chain(keys.order.iter_mut().map(|(key, _)| key)).chain(operands)
        })
    }
}

impl Binder<'_> {
    pub(super) fn window_call(&mut self, call: &Call) -> SqlResult<Expr> {
        let name = &call.name;
        let Some(over) = call.over else {
            refuse(&[(!call.within_group.is_empty(), &format!("{name}() WITHIN GROUP"))])?;
            return Err(error(SqlState::WrongObjectType, format!("window function {name} requires an OVER clause")));
        };
        let clause = self.level().clause;
        if clause != Clause::Select {
            return Err(windowing_error(format!("window functions are not allowed in {}", clause.name())));
        }
        let definition = match over {
            WindowType::NamedWindow(name) => {
                self.level().windows.named(&name.value).cloned().located(|| position(name))?
            }
            WindowType::WindowSpec(spec) => self.level().windows.definition(spec)?,
        };
        let ((keys, frame), key_steps) = self.in_clause(Clause::Window, |this| this.window(&definition))?;
        let uses = self.level().windows.uses;
        let (value, steps) = if is_aggregate(name) {
            let (inputs, steps) = self.aggregate_inputs(call)?;
            let filter = inputs.filter.clone();
            let value = self.compose_aggregate(call, inputs, &|this, function, args, ty| {
                let function = WindowFunction::Aggregate(function);
                this.add_window(&keys, Windowed { function, args, filter: filter.clone(), frame: frame.clone() }, ty)
            })?;
            (value, steps)
        } else {
            self.in_clause(clause, |this| this.window_function(call, &keys, frame))?
        };
        let windows = &mut self.level().windows;
        if windows.uses > uses {
            return Err(windowing_error("window function calls cannot be nested"));
        } else if steps.iter().any(|step| matches!(step, Step::Expand { .. })) {
            return Err(misplaced_set_function("window function calls"));
        }
        windows.uses += 1;
        windows.steps.extend(key_steps.into_iter().chain(steps));
        Ok(value)
    }

    fn window_function(&mut self, call: &Call, keys: &Keys, frame: Frame) -> SqlResult<Expr> {
        use WindowFunction as F;
        refuse(&[
            (call.filter.is_some(), "FILTER for a window function that is not an aggregate"),
            (!call.named.is_empty(), "a named argument of a window function"),
        ])?;
        call.check_plain()?;
        let name = call.name.as_str();
        let mut is_null = false;
        let mut count = |this: &mut Self, arg| {
            let value = this.constant_argument(arg, &SqlType::Int4, name)?;
            is_null = value.is_null();
            SqlResult::Ok(if let Datum::Int(count) = value { count } else { 1 })
        };
        let positive = |count: i64, state| {
            let invalid = || error(state, format!("argument of {name} must be greater than zero"));
            u64::try_from(count).ok().filter(|&count| count > 0).ok_or_else(invalid)
        };
        let (function, values, ty) = match (name, call.positional().as_slice()) {
            ("row_number", []) => (F::Rank(Ranking::RowNumber), vec![], Some(SqlType::Int8)),
            ("rank", []) => (F::Rank(Ranking::Rank), vec![], Some(SqlType::Int8)),
            ("dense_rank", []) => (F::Rank(Ranking::DenseRank), vec![], Some(SqlType::Int8)),
            ("percent_rank", []) => (F::PercentRank, vec![], Some(SqlType::Float8)),
            ("cume_dist", []) => (F::CumeDist, vec![], Some(SqlType::Float8)),
            ("ntile", [buckets]) => {
                let buckets = positive(count(self, buckets)?, SqlState::InvalidArgumentForNtile)?;
                (F::Ntile(buckets), vec![], Some(SqlType::Int4))
            }
            ("lag" | "lead", [value, rest @ ..]) if rest.len() <= 2 => {
                let distance = rest.first().map_or(Ok(1), |distance| count(self, distance))?;
                let values = self.exprs([*value].into_iter().chain(rest.get(1).copied()))?;
                (F::Shift(if name == "lag" { -distance } else { distance }), values, None)
            }
            ("first_value", [value]) => (F::NthValue(1), vec![self.expr(value)?], None),
            ("last_value", [value]) => (F::LastValue, vec![self.expr(value)?], None),
            ("nth_value", [value, nth]) => {
                let nth = positive(count(self, nth)?, SqlState::InvalidArgumentForNthValue)?;
                (F::NthValue(nth), vec![self.expr(value)?], None)
            }
            (_, args) => return Err(undefined_function(name, &self.exprs(args.iter().copied())?)),
        };
        let (args, ty) = match ty {
            Some(ty) => (values, ty),
            None => {
                let undefined = undefined_function(name, &values);
                self.unify(values, name)
                    .map_err(|error| if error.state == SqlState::DatatypeMismatch { undefined } else { error })?
            }
        };
        let frame = if matches!(function, F::NthValue(_) | F::LastValue) { frame } else { DEFAULT_FRAME };
        let value = self.add_window(keys, Windowed { function, args, filter: None, frame }, ty)?;
        Ok(if is_null { only_where(Expr::bool(false), value) } else { value })
    }

    fn add_window(&mut self, keys: &Keys, call: Windowed, ty: SqlType) -> SqlResult<Expr> {
        if self.level().windows.groups.iter().all(|(known, _)| known != keys) {
            self.count_relation()?;
            self.level().windows.groups.push((keys.clone(), Vec::new()));
        }
        let fresh = self.builder.new_column(ty);
        let (_, calls) = self.level().windows.groups.iter_mut().find(|(known, _)| known == keys).expect("just added");
        let column = calls.iter().find(|(_, known)| *known == call).map_or(fresh, |(column, _)| *column);
        if column == fresh {
            calls.push((fresh, call));
        }
        Ok(self.builder.read(column))
    }

    fn window(&mut self, definition: &Definition) -> SqlResult<(Keys, Frame)> {
        let mut partition = Vec::new();
        for key in &definition.partition {
            let value = self.expr(key).and_then(|value| self.typed(value))?;
            check_comparable(&value.ty, "equality").located(|| start(key))?;
            partition.push(value);
        }
        let mut order = self.sort_expressions(&definition.order)?;
        let frame = match &definition.frame {
            Some(frame) => self.frame(frame, definition.exclusion, &mut order)?,
            None => DEFAULT_FRAME,
        };
        Ok((Keys { partition, order }, frame))
    }

    fn frame(
        &mut self,
        frame: &ast::WindowFrame,
        exclusion: FrameExclusion,
        order: &mut [(Expr, Order)],
    ) -> SqlResult<Frame> {
        use WindowFrameBound::{CurrentRow, Following, Preceding};
        let (first, last) = (&frame.start_bound, frame.end_bound.as_ref().unwrap_or(&CurrentRow));
        let fault = match (first, last) {
            (Following(None), _) => Some("frame start cannot be UNBOUNDED FOLLOWING"),
            (_, Preceding(None)) => Some("frame end cannot be UNBOUNDED PRECEDING"),
            (CurrentRow, Preceding(_)) => Some("frame starting from current row cannot have preceding rows"),
            (Following(_), Preceding(_) | CurrentRow) => {
                Some("frame starting from following row cannot have preceding rows")
            }
            _ if frame.units == WindowFrameUnits::Groups && order.is_empty() => {
                Some("GROUPS mode requires an ORDER BY clause")
            }
            _ => None,
        };
        if let Some(fault) = fault {
            return Err(windowing_error(fault));
        }
        let unit = match frame.units {
            WindowFrameUnits::Rows => FrameUnit::Rows,
            WindowFrameUnits::Range => FrameUnit::Range,
            WindowFrameUnits::Groups => FrameUnit::Groups,
        };
        // Either offset may widen the sort key, so both are bound before a bound is built on it.
        let mut offsets = Vec::new();
        for bound in [first, last] {
            if let Preceding(Some(offset)) | Following(Some(offset)) = bound {
                offsets.push(self.frame_offset(offset, unit, order).located(|| start(&**offset))?);
            }
        }
        let mut bound = |bound: &WindowFrameBound| match bound {
            CurrentRow => Ok(FrameBound::Offset(0)),
            Preceding(None) | Following(None) => Ok(FrameBound::Unbounded),
            Preceding(Some(_)) | Following(Some(_)) => {
                let (offset, before) = (offsets.remove(0), matches!(bound, Preceding(_)));
                match (unit, offset.as_literal()) {
                    (FrameUnit::Range, _) => {
                        let (key, Order { descending, .. }) = &order[0];
                        let symbol = if before != *descending { "-" } else { "+" };
                        let value = self.operator(symbol, vec![Expr::column(0, key.ty.clone()), offset])?;
                        self.cast(value, &key.ty, CastContext::Assignment).map(FrameBound::Value)
                    }
                    (_, Some(&Datum::Int(rows))) => Ok(FrameBound::Offset(if before { -rows } else { rows })),
                    _ => Ok(FrameBound::Offset(0)),
                }
            }
        };
        Ok(Frame { unit, start: bound(first)?, end: bound(last)?, exclusion })
    }

    /// Gives a literal that is not negative.
    fn frame_offset(&mut self, written: &ast::Expr, unit: FrameUnit, order: &mut [(Expr, Order)]) -> SqlResult<Expr> {
        let offset = match written {
            // `sqlparser` takes any quoted offset for an interval.
            ast::Expr::Interval(ast::Interval { value, leading_field: None, .. }) => self.expr(value)?,
            _ => self.expr(written)?,
        };
        let offset = match (unit, order) {
            (FrameUnit::Rows, _) => self.coerce(offset, &SqlType::Int8, "ROWS")?,
            (FrameUnit::Groups, _) => self.coerce(offset, &SqlType::Int8, "GROUPS")?,
            (FrameUnit::Range, [(key, _)]) => {
                let (key_type, offset_type) = range_types(&key.ty, &offset.ty).ok_or_else(|| {
                    unsupported(&format!("RANGE with an offset of type {} for a column of type {}", offset.ty, key.ty))
                })?;
                *key = self.cast(key.clone(), &key_type, CastContext::Assignment)?;
                self.cast(offset, &offset_type, CastContext::Implicit)?
            }
            (FrameUnit::Range, _) => {
                return Err(windowing_error(
                    "RANGE with offset PRECEDING/FOLLOWING requires exactly one ORDER BY column",
                ));
            }
        };
        let varies = || error(SqlState::InvalidColumnReference, "a frame offset must not contain variables");
        let negative = self.operator("<", vec![offset.clone(), Expr::literal(Datum::text("0"), SqlType::Unknown)])?;
        match self.constant(&negative, Datum::Bool(false))?.ok_or_else(varies)? {
            Datum::Null => Err(error(SqlState::NullValueNotAllowed, "frame offset must not be null")),
            Datum::Bool(true) => {
                Err(error(SqlState::InvalidPrecedingOrFollowingSize, "frame offset must not be negative"))
            }
            _ => Ok(Expr::literal(self.constant(&offset, Datum::Null)?.ok_or_else(varies)?, offset.ty)),
        }
    }

    pub(super) fn apply_windows(&mut self, rel: Rel, windows: Windows) -> Rel {
        let mut rel = apply(rel, windows.steps);
        for (keys, calls) in windows.groups {
            let partition = self.builder.compute_all(&mut rel, keys.partition);
            let order = self.sort_keys(&mut rel, keys.order);
            let lower = |(column, call): (ColumnId, Windowed)| {
                let args = self.builder.compute_all(&mut rel, call.args);
                let filter = call.filter.map(|filter| self.builder.compute(&mut rel, filter));
                (column, WindowCall { function: call.function, args, filter, frame: call.frame })
            };
            let calls = calls.into_iter().map(lower).collect();
            rel = rel.window(partition, order, calls);
        }
        rel
    }
}

/// The types of a `RANGE` frame's sort key and offset. The key is widened so that no bound overflows it.
fn range_types(key: &SqlType, offset: &SqlType) -> Option<(SqlType, SqlType)> {
    use SqlType as T;
    let widest = |scale| T::Numeric(Some(Decimal { precision: Decimal::MAX_PRECISION, scale }));
    let types = match (key, offset) {
        (T::Int2 | T::Int4, T::Int2 | T::Int4 | T::Unknown) => (T::Int8, T::Int8),
        (T::Int2 | T::Int4 | T::Int8, _) => (widest(0), T::Int8),
        (T::Numeric(Some(key)), T::Int2 | T::Int4 | T::Int8) => (widest(key.scale), T::Int8),
        (T::Numeric(_), _) => (T::Numeric(None), T::Numeric(None)),
        (T::Float4 | T::Float8, _) => (T::Float8, T::Float8),
        (T::Date | T::Timestamp(_), _) => (T::Timestamp(None), T::Interval),
        (T::TimestampTz(_), _) => (T::TimestampTz(None), T::Interval),
        (T::Time | T::Interval, _) => (T::Interval, T::Interval),
        _ => return None,
    };
    (*offset == T::Unknown || resolve::can_cast(offset, &types.1, CastContext::Implicit)).then_some(types)
}
