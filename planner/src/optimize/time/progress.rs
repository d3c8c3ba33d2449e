//! How far a column has come, and what the expressions that never decrease make of that.

use millrace_incremental::plan::{ColumnFrontier, Frontier};
use millrace_scalar::{Datum, Expr, ExprKind, Interval, SqlType};

/// A chain of joins can double a frontier at each step, so one of more watermarks than this is dropped.
const MAX_LEAVES: usize = 64;
const DAY: i64 = 86_400_000_000;

/// A column's frontier, as another one plus some microseconds. The bounds of one window share a base.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Progress {
    pub base: Frontier,
    pub offset: i64,
    ty: SqlType,
    /// How many times the column has been rounded to a window, so the greatest is the outermost window.
    pub windows: usize,
    /// Whether a row appears only once the watermark has passed this column.
    pub is_closed: bool,
    /// Whether an outer join may have put a NULL here.
    pub is_padded: bool,
}

/// What is known of each column of a node.
pub(super) type Columns = Vec<Option<Progress>>;

impl Progress {
    pub fn of(frontier: &Frontier, ty: &SqlType, is_padded: bool) -> Self {
        let (base, offset) = match frontier {
            Frontier::Map { of, by } => shift_of(by, false).map_or((frontier, 0), |(_, offset)| (of, offset)),
            _ => (frontier, 0),
        };
        Self { base: base.clone(), offset, ty: ty.clone(), windows: count_windows(base), is_closed: false, is_padded }
    }

    pub fn frontier(&self) -> Frontier {
        if self.offset == 0 {
            return self.base.clone();
        }
        let interval = Datum::Interval(Interval { micros: self.offset, ..Interval::default() });
        let args = vec![Expr::column(0, self.ty.clone()), Expr::literal(interval, SqlType::Interval)];
        let by = Expr { kind: ExprKind::Call { name: "+".into(), args }, ty: self.ty.clone() };
        Frontier::Map { of: Box::new(self.base.clone()), by }
    }

    pub fn at(&self, column: usize) -> ColumnFrontier {
        ColumnFrontier { column, frontier: self.frontier() }
    }

    pub fn shifted(&self, micros: i64) -> Option<Self> {
        let offset = self.offset.checked_add(micros).filter(|_| micros == 0 || self.ty != SqlType::Date)?;
        Some(Self { offset, ..self.clone() })
    }

    pub fn has_frontier_of(&self, other: &Self) -> bool {
        (&self.base, self.offset) == (&other.base, other.offset)
    }

    /// The progress of a column whose changes come from either of two.
    pub fn least(&self, other: &Self) -> Option<Self> {
        let offset = self.offset.min(other.offset);
        let mut parts = Vec::new();
        for side in [self, other] {
            let listed = match side.shifted(offset.checked_neg()?)?.frontier() {
                Frontier::Least(nested) => nested,
                frontier => vec![frontier],
            };
            parts.extend(listed.into_iter().filter(|part| !parts.contains(part)).collect::<Vec<_>>());
        }
        let base = if self.base == other.base { self.base.clone() } else { Frontier::Least(parts) };
        let mut leaves = 0;
        base.for_each_leaf(&mut |_| leaves += 1);
        let (windows, is_padded) = (self.windows.max(other.windows), self.is_padded || other.is_padded);
        (leaves <= MAX_LEAVES).then(|| Self { base, offset, ty: self.ty.clone(), windows, is_closed: false, is_padded })
    }

    /// The progress of `expr`. `is_utc` says that a day is always 24 hours.
    pub fn of_expr(expr: &Expr, input: &Columns, is_utc: bool) -> Option<Self> {
        if let Some(column) = expr.as_column() {
            return input[column].clone();
        }
        if let Some((time, micros)) = shift_of(expr, is_utc) {
            return Self::of_expr(time, input, is_utc)?.shifted(micros);
        }
        let position = monotone_argument(expr, is_utc)?;
        let argument = Self::of_expr(expr.children()[position], input, is_utc)?;
        let mut by = expr.clone();
        let slot = by.children_mut().remove(position);
        *slot = Expr::column(0, slot.ty.clone());
        let windows = argument.windows + usize::from(rounds(&by));
        let base = Frontier::Map { of: Box::new(argument.frontier()), by };
        Some(Self { base, offset: 0, ty: expr.ty.clone(), windows, is_closed: false, is_padded: argument.is_padded })
    }
}

/// The microseconds of an interval literal that always has the same length when added to `ty`.
pub(super) fn fixed_length(interval: &Expr, ty: &SqlType, is_utc: bool) -> Option<i64> {
    let &Datum::Interval(Interval { months: 0, days, micros }) = interval.as_literal()? else { return None };
    match ty {
        SqlType::TimestampTz(_) if days != 0 && !is_utc => None,
        SqlType::Timestamp(_) | SqlType::TimestampTz(_) => i64::from(days).checked_mul(DAY)?.checked_add(micros),
        _ => None,
    }
}

/// `expr` as a time plus some microseconds.
pub(super) fn shift_of(expr: &Expr, is_utc: bool) -> Option<(&Expr, i64)> {
    let length = |interval, time: &Expr| fixed_length(interval, &time.ty, is_utc);
    match &expr.kind {
        ExprKind::Call { name, args } => match (name.as_str(), &args[..]) {
            ("+", [a, b]) => length(b, a).map(|micros| (a, micros)).or_else(|| Some((b, length(a, b)?))),
            ("-", [time, interval]) => Some((time, length(interval, time)?.checked_neg()?)),
            _ => None,
        },
        ExprKind::Cast { value, .. } => match (&value.ty, &expr.ty) {
            (SqlType::Timestamp(_), SqlType::Timestamp(None))
            | (SqlType::TimestampTz(_), SqlType::TimestampTz(None)) => Some((value, 0)),
            _ => None,
        },
        _ => None,
    }
}

/// The one child that is not a constant, if `expr` never decreases as that grows.
fn monotone_argument(expr: &Expr, is_utc: bool) -> Option<usize> {
    use SqlType::{Date, Timestamp, TimestampTz};
    let position = match &expr.kind {
        ExprKind::Call { name, .. } => match name.as_str() {
            "date_bin" | "date_trunc" => 1,
            "wall_clock_at" | "instant_at_wall_clock" => 0,
            _ => return None,
        },
        ExprKind::Cast { value, .. } => match (&value.ty, &expr.ty) {
            (Timestamp(_) | TimestampTz(_), Date) | (Date, Timestamp(_) | TimestampTz(_)) => 0,
            // Local time runs backwards once a year.
            (Timestamp(_) | TimestampTz(_), Timestamp(_) | TimestampTz(_)) if is_utc => 0,
            _ => return None,
        },
        _ => return None,
    };
    let is_constant =
        |(index, child): (usize, &Expr)| index == position || child.as_literal().is_some_and(|v| !v.is_null());
    expr.children().into_iter().enumerate().all(is_constant).then_some(position)
}

fn rounds(by: &Expr) -> bool {
    by.ty == SqlType::Date
        || matches!(&by.kind, ExprKind::Call { name, .. } if name == "date_bin" || name == "date_trunc")
}

fn count_windows(frontier: &Frontier) -> usize {
    match frontier {
        Frontier::Relation(_) | Frontier::Clock => 0,
        Frontier::Map { of, by } => count_windows(of) + usize::from(rounds(by)),
        Frontier::Least(all) | Frontier::Greatest(all) => all.iter().map(count_windows).max().unwrap_or(0),
    }
}
