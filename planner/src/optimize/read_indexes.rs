//! Finds the key or index that lets a one-off query skip the most rows.
//!
//! The filter is still applied afterwards, so a read may cover too much but never too little.

use std::collections::HashSet;
use std::ops::Bound;

use millrace_incremental::plan::IndexRead;
use millrace_scalar::row::Rows;
use millrace_scalar::{CastContext, Comparison, Datum, Env, Expr, ExprKind, SqlType, evaluate_constant};

use crate::logical::predicates::Split;
use crate::logical::{ColumnId, ColumnSet, StoredRelation};

/// Lists on further columns multiply the ranges to read, and are left to the filter past this many.
const MAX_COMBINED_RANGES: usize = 10_000;
/// Every integer of smaller magnitude is a `float8` that no other integer rounds to.
const EXACT_FLOAT_INTEGERS: f64 = (1u64 << 53) as f64;

pub(super) fn index_read(
    relation: &StoredRelation,
    columns: &[(usize, ColumnId)],
    predicates: &[Expr],
    env: &Env,
) -> Option<IndexRead> {
    let column_at = |position: usize| {
        let &(_, id) = columns.iter().find(|pair| pair.0 == position)?;
        Some(IndexedColumn { id, ty: &relation.types[position], env })
    };
    let read = |index: &Vec<usize>| {
        let (lower, upper) = (Bound::Unbounded, Bound::Unbounded);
        let mut read = IndexRead { columns: index.clone(), equal: vec![Vec::new()], lower, upper };
        let mut fixed = 0;
        for column in index.iter().map_while(|&position| column_at(position)) {
            let fits = |points: &Vec<Datum>| {
                read.equal.len() * points.len() <= MAX_COMBINED_RANGES.max(read.equal.len()).max(points.len())
            };
            let Some(points) = predicates.iter().filter_map(|p| column.points(p)).min_by_key(Vec::len).filter(fits)
            else {
                predicates.iter().for_each(|predicate| column.narrow(predicate, &mut read));
                break;
            };
            let points = without_equal(points, column.ty);
            let extend = |prefix: &Vec<Datum>, point: &Datum| prefix.iter().chain([point]).cloned().collect();
            read.equal = read.equal.iter().flat_map(|prefix| points.iter().map(|p| extend(prefix, p))).collect();
            fixed += 1;
        }
        let is_unique = relation.unique_keys.iter().any(|key| key.iter().all(|c| index[..fixed].contains(c)));
        let bounds = [&read.lower, &read.upper].into_iter().filter(|bound| **bound != Bound::Unbounded).count();
        (fixed + bounds > 0).then_some(((is_unique, fixed, bounds), read))
    };
    relation.indexes.iter().rev().filter_map(read).max_by_key(|(merit, _)| *merit).map(|(_, read)| read)
}

/// Keeps one of each group of values that SQL holds equal.
fn without_equal(points: Vec<Datum>, ty: &SqlType) -> Vec<Datum> {
    if points.len() < 2 {
        return points;
    }
    let keys = Rows::keys([&Datum::to_array(&points, ty)], points.len());
    let mut seen = HashSet::new();
    points.into_iter().zip(keys.iter()).filter(|(_, key)| seen.insert(*key)).map(|(point, _)| point).collect()
}

struct IndexedColumn<'a> {
    id: ColumnId,
    ty: &'a SqlType,
    env: &'a Env,
}

impl IndexedColumn<'_> {
    /// The only values of this column on which `predicate` can be true.
    fn points(&self, predicate: &Expr) -> Option<Vec<Datum>> {
        match &predicate.kind {
            ExprKind::Or(operands) => {
                Some(operands.iter().map(|operand| self.points(operand)).collect::<Option<Vec<_>>>()?.concat())
            }
            ExprKind::And(operands) => operands.iter().find_map(|operand| self.points(operand)),
            ExprKind::InList { value, list } => {
                let present = list.iter().filter(|item| item.as_literal() != Some(&Datum::Null));
                present.map(|item| self.nearest(value, item)).collect::<Option<_>>().filter(|_| self.is_read_by(value))
            }
            _ => {
                let split = Split::equality(predicate, &ColumnSet::from([self.id]))?;
                Some(vec![self.nearest(split.own, split.other)?])
            }
        }
    }

    fn narrow(&self, predicate: &Expr, read: &mut IndexRead) {
        let Some(split) = Split::of(predicate, &ColumnSet::from([self.id])) else { return };
        let Some(value) = self.nearest(split.own, split.other) else { return };
        let strict = matches!(split.op, Comparison::Lt | Comparison::Gt) && split.own.as_column().is_some();
        let bound = if strict { Bound::Excluded(value) } else { Bound::Included(value) };
        match split.op {
            Comparison::Gt | Comparison::GtEq => read.lower = bound,
            Comparison::Lt | Comparison::LtEq => read.upper = bound,
            _ => {}
        }
    }

    /// Whether `expr` is this column, or a cast of it that keeps different values apart and in order.
    fn is_read_by(&self, expr: &Expr) -> bool {
        use SqlType::{Date, Float4, Float8, Int2, Int4, Int8, Numeric, Text, Timestamp, TimestampTz, Varchar};
        let ExprKind::Cast { value, .. } = &expr.kind else { return expr.as_column() == Some(self.id) };
        value.as_column() == Some(self.id)
            && match (self.ty, &expr.ty) {
                (Numeric(Some(from)), Numeric(Some(to))) => from.scale <= to.scale,
                (Int2 | Int4 | Int8, Int4 | Int8 | Numeric(_) | Float8)
                | (Numeric(_), Numeric(None))
                | (Float4, Float8)
                | (Text | Varchar(_), Text | Varchar(None))
                | (Date | Timestamp(_), Timestamp(None))
                | (TimestampTz(_), TimestampTz(None)) => true,
                _ => false,
            }
    }

    /// The value of this column's type that equals `literal` or, if none does, is next to it.
    fn nearest(&self, compared: &Expr, literal: &Expr) -> Option<Datum> {
        let value = literal.as_literal().filter(|value| !value.is_null() && self.is_read_by(compared))?;
        match value {
            _ if literal.ty.arrow_type() == self.ty.arrow_type() => Some(value.clone()),
            Datum::Float(float) if *self.ty == SqlType::Int8 && float.get().abs() >= EXACT_FLOAT_INTEGERS => None,
            _ => {
                let kind = ExprKind::Cast { value: Box::new(literal.clone()), context: CastContext::Explicit };
                evaluate_constant(&Expr { kind, ty: self.ty.clone() }, self.env).ok()
            }
        }
    }
}
