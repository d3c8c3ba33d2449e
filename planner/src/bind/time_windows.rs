//! `TUMBLE`, `HOP`, `CUMULATE` and `SESSION`: a relation's rows, each with the windows that its time lies in.

use millrace_incremental::plan::TableCall;
use millrace_scalar::{Datum, Expr, Interval, SqlError, SqlResult, SqlState, SqlType, Zone, resolve};
use sqlparser::ast::{self, TableAlias};

use super::call::{Call, plain_arguments};
use super::from::{Input, aliased};
use super::naming::{start, unparenthesized};
use super::scope::Clause;
use super::types::check_comparable;
use super::{Binder, Located, error, int_literal, text_literal};
use crate::limits::MAX_WINDOWS_PER_ROW;
use crate::logical::{ColumnId, Rel};
use crate::syntax::respell::{PARTITION_BY, is_marker};
use crate::syntax::{position, syntax_error};

const ADDED_COLUMNS: [&str; 3] = ["window_start", "window_end", "window_time"];

/// The parameters of each function. All before `offset` are required.
const SIGNATURES: [(&str, &[&str]); 4] = [
    ("tumble", &["data", "timecol", "size", "offset", "time_zone"]),
    ("hop", &["data", "timecol", "slide", "size", "offset", "time_zone"]),
    ("cumulate", &["data", "timecol", "step", "size", "offset", "time_zone"]),
    ("session", &["data", "timecol", "gap"]),
];

fn parameters(function: &str) -> Option<&'static [&'static str]> {
    SIGNATURES.iter().find(|(name, _)| *name == function).map(|(_, parameters)| *parameters)
}

pub(super) fn is_time_window(function: &str) -> bool {
    parameters(function).is_some()
}

fn interval(micros: i64) -> Expr {
    Expr::literal(Datum::Interval(Interval { months: 0, days: 0, micros }), SqlType::Interval)
}

fn invalid(message: impl Into<String>) -> SqlError {
    error(SqlState::InvalidParameterValue, message)
}

fn greatest_common_divisor(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// The arguments of a call, by the names of their parameters.
struct Arguments<'e> {
    given: Vec<(&'static str, &'e ast::Expr)>,
    partition: Vec<&'e ast::Expr>,
}

impl<'e> Arguments<'e> {
    fn new(call: &Call<'e>, parameters: &'static [&'static str]) -> SqlResult<Self> {
        let required = &parameters[..parameters.iter().position(|name| *name == "offset").unwrap_or(parameters.len())];
        let misused = |message: String| {
            let (function, rest) = (call.name.to_uppercase(), required[2..].join(", "));
            error(SqlState::UndefinedFunction, message)
                .hint(format!("Write {function}(relation, time column, {rest})."))
        };
        let (mut positional, mut partition) = (call.args.clone(), Vec::new());
        if matches!(positional.get(1), Some(ast::Expr::Identifier(name)) if is_marker(name, PARTITION_BY)) {
            if call.name != "session" {
                return Err(syntax_error("only SESSION takes PARTITION BY")).located(|| start(positional[1]));
            }
            let after_keys = (positional.len() + call.named.len()).saturating_sub(2).clamp(2, positional.len());
            for key in positional.drain(1..after_keys).skip(1) {
                match key {
                    ast::Expr::Tuple(keys) => partition.extend(keys),
                    key => partition.push(key),
                }
            }
        }
        if positional.len() > parameters.len() {
            return Err(misused(format!("too many arguments for {}", call.name.to_uppercase())));
        }
        let mut arguments = Self { given: parameters.iter().copied().zip(positional).collect(), partition };
        for (name, value) in &call.named {
            let free = parameters.iter().find(|known| **known == name.value && arguments.get(known).is_none());
            let unknown = || misused(format!("unknown or repeated argument \"{}\"", name.value)).at(position(name));
            arguments.given.push((free.ok_or_else(unknown)?, value));
        }
        match required.iter().find(|name| arguments.get(name).is_none()) {
            Some(name) => Err(misused(format!("argument \"{name}\" of {} is missing", call.name.to_uppercase()))),
            None => Ok(arguments),
        }
    }

    fn get(&self, name: &str) -> Option<&'e ast::Expr> {
        self.given.iter().find(|(given, _)| *given == name).map(|(_, value)| *value)
    }

    fn required(&self, name: &str) -> &'e ast::Expr {
        self.get(name).expect("required arguments were checked")
    }
}

impl Binder<'_> {
    /// The added columns hide any of the same names, such as those of a window below.
    pub(super) fn time_windows(&mut self, call: &Call, alias: Option<&TableAlias>) -> SqlResult<Input> {
        call.check_plain()?;
        let arguments = Arguments::new(call, parameters(&call.name).expect("the caller checked the name"))?;
        let Input { rel, items, .. } = self.windowed_relation(arguments.required("data"))?;
        let ((time, partition), mut items) = self.with_scope(items, |this| {
            let partition = arguments.partition.iter().map(|key| this.partition_key(key));
            let partition = partition.collect::<SqlResult<Vec<_>>>()?;
            Ok((this.time_column(arguments.required("timecol"))?, partition))
        })?;
        let mut rel = rel.filter(resolve::call("isfinite", vec![time.clone()], &self.env)?);
        let [start, end] = match arguments.get("gap") {
            Some(gap) => self.sessions(&mut rel, time, partition, gap)?,
            None => self.aligned_windows(&mut rel, &call.name, time, &arguments)?,
        };
        let last = resolve::operator("-", vec![self.builder.read(end), interval(1000)], &self.env)?;
        let added = [start, end, self.builder.compute(&mut rel, last)];
        let item = &mut items[0];
        item.primary_key = None;
        item.columns.retain(|(name, _)| !ADDED_COLUMNS.contains(&name.as_str()));
        item.columns.extend(ADDED_COLUMNS.map(str::to_owned).into_iter().zip(added));
        aliased(Input { rel, items, order: Vec::new() }, alias)
    }

    fn windowed_relation(&mut self, written: &ast::Expr) -> SqlResult<Input> {
        match written {
            ast::Expr::Identifier(name) => self.named_input(std::slice::from_ref(name), None),
            ast::Expr::CompoundIdentifier(path) => self.named_input(path, None),
            ast::Expr::Subquery(query) => {
                let (bound, _) = self.with_scope(Vec::new(), |this| this.query(query))?;
                self.derived_input(bound, None)
            }
            _ => Err(syntax_error("a window function takes a relation's name or a subquery first"))
                .located(|| start(written)),
        }
    }

    /// A value of the row alone, where `what` is written.
    pub(super) fn row_value(&mut self, written: &ast::Expr, what: &'static str) -> SqlResult<Expr> {
        let (value, steps) = self.in_clause(Clause::Row(what), |this| this.expr(written))?;
        if steps.is_empty() { Ok(value) } else { Err(super::unsupported(&format!("this expression in {what}"))) }
    }

    fn partition_key(&mut self, written: &ast::Expr) -> SqlResult<Expr> {
        let key = self.row_value(written, "PARTITION BY").and_then(|key| self.typed(key))?;
        check_comparable(&key.ty, "equality").map(|()| key).located(|| start(written))
    }

    fn time_column(&mut self, written: &ast::Expr) -> SqlResult<Expr> {
        let described = match unparenthesized(written) {
            ast::Expr::Function(function) => plain_arguments(function, "descriptor").filter(|args| args.len() == 1),
            _ => None,
        };
        let time = self.row_value(described.map_or(written, |args| args[0]), "a window's time")?;
        let problem = match time.ty {
            _ if time.as_column().is_none() => syntax_error("a window's time must be a column")
                .hint("Compute it in a subquery. For processing time, declare a column AS proctime()."),
            SqlType::Timestamp(_) | SqlType::TimestampTz(_) => return Ok(time),
            ty => error(SqlState::DatatypeMismatch, format!("a window's time must be a timestamp, not type {ty}")),
        };
        Err(problem).located(|| start(written))
    }

    /// In microseconds, with 24 hours to a day.
    fn fixed_duration(&mut self, written: &ast::Expr, what: &'static str) -> SqlResult<i64> {
        let stand_in = Datum::Interval(Interval { months: 0, days: 1, micros: 0 });
        let micros = match self.fixed_value(written, &SqlType::Interval, what, stand_in)? {
            Datum::Interval(interval) if interval.months == 0 => {
                interval.span().try_into().map_err(|_| invalid(format!("{what} is too long")))
            }
            Datum::Interval(_) => Err(SqlError::unsupported(format!("{what} cannot have months or years"))
                .hint("Give it in days, or group by date_trunc('month', …).")),
            _ => Err(invalid(format!("{what} must not be null"))),
        };
        micros.located(|| start(written))
    }

    pub(super) fn positive_duration(&mut self, written: &ast::Expr, what: &'static str) -> SqlResult<i64> {
        match self.fixed_duration(written, what)? {
            micros @ 1.. => Ok(micros),
            _ => Err(invalid(format!("{what} must be greater than zero"))).located(|| start(written)),
        }
    }

    fn sessions(
        &mut self,
        rel: &mut Rel,
        time: Expr,
        partition: Vec<Expr>,
        gap: &ast::Expr,
    ) -> SqlResult<[ColumnId; 2]> {
        self.check_not_recursive(rel, "SESSION")?;
        let gap = self.positive_duration(gap, "a session's gap")?;
        let [start, end] = [(); 2].map(|()| self.builder.new_column(time.ty.unconstrained()));
        let partition = crate::logical::without_repeats(self.builder.compute_all(rel, partition));
        let time = self.builder.compute(rel, time);
        *rel = Rel::Sessions { input: Box::new(std::mem::take(rel)), partition, time, gap, start, end, calls: None };
        Ok([start, end])
    }

    /// Rows fall into slices that no window divides, so that an aggregate can combine a slice's rows first.
    fn aligned_windows(
        &mut self,
        rel: &mut Rel,
        function: &str,
        mut time: Expr,
        arguments: &Arguments,
    ) -> SqlResult<[ColumnId; 2]> {
        let (step, size) = self.step_and_size(function, arguments)?;
        let offset =
            arguments.get("offset").map_or(Ok(0), |offset| self.fixed_duration(offset, "a window's offset"))?;
        let ty = time.ty.unconstrained();
        let origin = int_literal(offset % if function == "hop" { step } else { size }, ty.clone());
        let zone = arguments.get("time_zone").map(|zone| self.window_zone(zone)).transpose()?;
        let env = self.env.clone();
        if let Some(zone) = &zone {
            time = resolve::call("wall_clock_at", vec![time, zone.clone()], &env)?;
        }
        let binned = vec![interval(greatest_common_divisor(size, step)), time, origin.clone()];
        let slice = self.builder.compute(rel, resolve::call("date_bin", binned, &env)?);
        let bounds = if step == size {
            let end = resolve::operator("+", vec![self.builder.read(slice), interval(size)], &env)?;
            [slice, self.builder.compute(rel, end)]
        } else {
            let bounds = [(); 2].map(|()| self.builder.new_column(ty.clone()));
            let args = vec![self.builder.read(slice), interval(step), interval(size), origin];
            let call = TableCall::built_in(format!("{function}_windows"), args);
            *rel = std::mem::take(rel).expand(vec![call], bounds.to_vec(), None);
            bounds
        };
        let Some(zone) = zone else { return Ok(bounds) };
        let instant = |local| resolve::call("instant_at_wall_clock", vec![local, zone.clone()], &env);
        let [start, end] = bounds.map(|bound| self.builder.read(bound));
        if function == "cumulate" {
            // A step that the clocks skip would give the window before it a second time.
            let previous = resolve::operator("-", vec![end.clone(), interval(step)], &env)?;
            *rel = std::mem::take(rel).filter(resolve::operator(
                "<>",
                vec![instant(previous)?, instant(end.clone())?],
                &env,
            )?);
        }
        Ok([self.builder.compute(rel, instant(start)?), self.builder.compute(rel, instant(end)?)])
    }

    fn step_and_size(&mut self, function: &str, arguments: &Arguments) -> SqlResult<(i64, i64)> {
        let size = self.positive_duration(arguments.required("size"), "a window's size")?;
        let Some(written) = arguments.get("slide").or(arguments.get("step")) else { return Ok((size, size)) };
        let step = self.positive_duration(written, "a window's step")?;
        let problem = if self.describing() {
            return Ok((size, size));
        } else if function == "cumulate" && size % step != 0 {
            invalid("the size of CUMULATE must be a multiple of its step").hint("The step comes first, then the size.")
        } else if (size - 1) / step >= MAX_WINDOWS_PER_ROW {
            error(SqlState::ProgramLimitExceeded, format!("a row can lie in at most {MAX_WINDOWS_PER_ROW} windows"))
                .hint("Take longer steps.")
        } else {
            return Ok((step, size));
        };
        Err(problem).located(|| start(written))
    }

    fn window_zone(&mut self, written: &ast::Expr) -> SqlResult<Expr> {
        let zone = match self.fixed_value(written, &SqlType::Text, "a window's time zone", Datum::text("UTC"))? {
            Datum::Text(name) => Zone::parse_argument(&name).map(|_| text_literal(name)),
            _ => Err(invalid("a window's time zone must not be null")),
        };
        zone.located(|| start(written))
    }
}
