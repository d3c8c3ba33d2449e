//! Turns a view's comparisons with `now()` into the span of time in which each row is shown.

use std::mem::take;

use millrace_incremental::plan::JoinKind;
use millrace_scalar::{
    CastContext, Comparison, Datum, Env, Expr, ExprKind, Interval, SqlError, SqlResult, SqlType, resolve,
};

use super::Forest;
use crate::logical::predicates::{mirrored, reads_clock, reads_only};
use crate::logical::{Builder, Rel};

pub(super) fn filter_by_clock(forest: &mut Forest, env: &Env) -> SqlResult<()> {
    let mut is_maintainable = true;
    forest.rewrite_each(|builder, rel| {
        rewrite(builder, rel, env);
        is_maintainable &= !rel.nodes().flat_map(Rel::expressions).any(reads_clock);
    });
    if is_maintainable {
        return Ok(());
    }
    Err(SqlError::unsupported("cannot maintain this use of the current time")
        .detail("The result would change at every moment.")
        .hint("Compare a column with it in WHERE, as in ts > now() - INTERVAL '1 hour', joined to other conditions by AND. \
             Add an interval whose length varies, such as a month, or a day where clocks change, to the column: \
             ts + INTERVAL '1 month' > now()."))
}

fn rewrite(builder: &mut Builder, rel: &mut Rel, env: &Env) {
    rel.inputs_mut().into_iter().for_each(|input| rewrite(builder, input, env));
    let mut filter = |rel: &mut Rel, spans: Spans| spans.filter(builder, rel);
    let own = match rel {
        Rel::Filter { input, predicates } => {
            let spans = Spans::take(predicates, None, env);
            *rel = take(&mut **input).filter_all(take(predicates));
            spans
        }
        Rel::Join { kind, left, right, on } if *kind != JoinKind::Full => {
            if matches!(kind, JoinKind::Inner | JoinKind::Semi) {
                let spans = Spans::take(on, Some(left), env);
                filter(left, spans);
            }
            let spans = Spans::take(on, Some(right), env);
            filter(right, spans);
            if *kind == JoinKind::Inner { Spans::take(on, None, env) } else { return }
        }
        _ => return,
    };
    filter(rel, own);
}

/// A row is shown once the clock has reached all of `from`, and until it reaches one of `until`.
#[derive(Default)]
struct Spans {
    from: Vec<Expr>,
    until: Vec<Expr>,
}

impl Spans {
    /// Takes the predicates that bound the clock, and read only `within` if that is given.
    fn take(predicates: &mut Vec<Expr>, within: Option<&Rel>, env: &Env) -> Self {
        let mut spans = Self::default();
        predicates.retain(|predicate| {
            let fits = reads_clock(predicate) && within.is_none_or(|rel| reads_only(predicate, &rel.columns()));
            !fits || spans.add(predicate, env).is_none()
        });
        spans
    }

    fn add(&mut self, predicate: &Expr, env: &Env) -> Option<()> {
        let ExprKind::Compare { op, left, right } = &predicate.kind else { return None };
        let (clock, op, value) = match (reads_clock(left), reads_clock(right)) {
            (true, false) => (left, *op, right),
            (false, true) => (right, mirrored(*op), left),
            _ => return None,
        };
        let when = |strictly| first_moment(clock, (**value).clone(), strictly, env);
        let (from, until) = match op {
            Comparison::Gt | Comparison::GtEq => (Some(when(op == Comparison::Gt)?), None),
            Comparison::Lt | Comparison::LtEq => (None, Some(when(op == Comparison::LtEq)?)),
            Comparison::Eq => (Some(when(false)?), Some(when(true)?)),
            _ => return None,
        };
        self.from.extend(from);
        self.until.extend(until);
        Some(())
    }

    fn filter(mut self, builder: &mut Builder, rel: &mut Rel) {
        while !(self.from.is_empty() && self.until.is_empty()) {
            let [from, until] = [self.from.pop(), self.until.pop()].map(|at| at.map(|at| builder.compute(rel, at)));
            rel.replace(|input| Rel::ClockFilter { input: Box::new(input), from, until });
        }
    }
}

/// The first reading of the clock at which `clock`, an expression that grows with it, reaches `value`
/// or, if `strictly`, passes it.
fn first_moment(clock: &Expr, value: Expr, strictly: bool, env: &Env) -> Option<Expr> {
    let apply = |op, left, right| resolve::operator(op, vec![left, right], env).ok();
    let cast = |value, ty: &SqlType| resolve::cast(value, ty, CastContext::Explicit, env).ok();
    let interval =
        |days, micros| Expr::literal(Datum::Interval(Interval { months: 0, days, micros }), SqlType::Interval);
    // The first day that reaches or passes `value`.
    let day = |value: Expr| {
        let time = cast(value, &SqlType::Timestamp(None))?;
        let passed = if strictly { time } else { apply("-", time, interval(0, 1))? };
        apply("+", cast(passed, &SqlType::Date)?, interval(1, 0))
    };
    let is_steady = keeps_offset(env);
    let days_are_even = is_steady || !matches!(clock.ty, SqlType::TimestampTz(_));
    let is_invertible = |operand: &Expr| {
        !reads_clock(operand) && (operand.ty != SqlType::Interval || has_fixed_length(operand, days_are_even))
    };
    match &clock.kind {
        ExprKind::Call { name, args } => match (name.as_str(), &args[..]) {
            // Local time runs backwards when the clocks do.
            ("localtimestamp", []) if !is_steady => None,
            ("now" | "transaction_timestamp" | "statement_timestamp" | "current_timestamp" | "localtimestamp", []) => {
                let moment = cast(value, &SqlType::TimestampTz(None))?;
                if strictly { apply("+", moment, interval(0, 1)) } else { Some(moment) }
            }
            ("current_date", []) => cast(day(value)?, &SqlType::TimestampTz(None)),
            ("-", [inner, other]) if is_invertible(other) => {
                let value = if value.ty == SqlType::Interval { as_elapsed(value)? } else { value };
                first_moment(inner, apply("+", value, other.clone())?, strictly, env)
            }
            ("+", [inner, other] | [other, inner]) if is_invertible(other) => {
                first_moment(inner, apply("-", value, other.clone())?, strictly, env)
            }
            ("date_trunc", [unit, inner]) => {
                let Datum::Text(name) = unit.as_literal()? else { return None };
                let one = Expr::literal(Datum::text(format!("1 {name}")), SqlType::Unknown);
                let passed = if strictly { value } else { apply("-", value, interval(0, 1))? };
                let floor = resolve::call("date_trunc", vec![unit.clone(), passed], env).ok()?;
                first_moment(inner, apply("+", floor, cast(one, &SqlType::Interval)?)?, false, env)
            }
            _ => None,
        },
        ExprKind::Cast { value: inner, .. } => match (&inner.ty, &clock.ty) {
            (SqlType::Timestamp(_) | SqlType::TimestampTz(_), SqlType::Date) => {
                first_moment(inner, day(value)?, false, env)
            }
            (SqlType::TimestampTz(_), SqlType::Timestamp(_)) if !is_steady => None,
            (SqlType::Date, SqlType::Timestamp(None) | SqlType::TimestampTz(None)) => {
                first_moment(inner, cast(day(value)?, &SqlType::Date)?, false, env)
            }
            (
                SqlType::Timestamp(_) | SqlType::TimestampTz(_),
                SqlType::Timestamp(None) | SqlType::TimestampTz(None),
            ) => first_moment(inner, cast(value, &inner.ty.unconstrained())?, strictly, env),
            _ => None,
        },
        _ => None,
    }
}

/// Whether the zone's clocks stay as they are for the next two years.
fn keeps_offset(env: &Env) -> bool {
    const WEEK: i64 = 7 * 86_400_000_000;
    let offset = |week: i64| env.zone.offset_at(env.now.saturating_add(week * WEEK));
    (1..=104).all(|week| offset(week) == offset(0))
}

/// Whether adding `interval` moves every time by the same amount.
fn has_fixed_length(interval: &Expr, days_are_even: bool) -> bool {
    match &interval.kind {
        ExprKind::Literal(Datum::Interval(length)) => length.months == 0 && (length.days == 0 || days_are_even),
        ExprKind::Call { name, args } if name == "*" => {
            args.iter().all(|arg| arg.ty != SqlType::Interval || has_fixed_length(arg, days_are_even))
        }
        _ => false,
    }
}

/// `interval` as the time by which it compares with others, where a month is 30 days and a day 24 hours.
fn as_elapsed(interval: Expr) -> Option<Expr> {
    if let Some(Datum::Interval(length)) = interval.as_literal() {
        let micros = i64::try_from(length.span()).ok()?;
        return Some(Expr::literal(Datum::Interval(Interval { months: 0, days: 0, micros }), SqlType::Interval));
    }
    has_fixed_length(&interval, false).then_some(interval)
}
