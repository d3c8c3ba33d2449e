//! Aggregates and grouping.

use super::expression::Scope;
use super::types::Type::{self, *};
use super::{Generator, Value, list, sql_list};

impl Generator<'_> {
    /// Exactly one row.
    pub(super) fn total(&mut self, types: &[Type], outer: &[Value], size: usize) -> String {
        let (source, _) = self.filtered(outer, size);
        format!("SELECT {} FROM {}", list(types.iter().map(|&ty| self.aggregate(ty, &source.columns))), source.sql)
    }

    pub(super) fn grouped(&mut self, types: &[Type], outer: &[Value], size: usize) -> String {
        let (source, size) = self.filtered(outer, size);
        let keys = self.some_of(&source.columns, 3);
        let sets = self.maybe(0.3, |this| this.grouping_sets(&keys));
        let select = list(types.iter().map(|&ty| match self.below(10) {
            0 if ty == Int && sets.is_some() => format!("grouping({})", sql_list(&keys)),
            0..4 => self.expression(ty, Scope { local: &keys, outer, size }),
            _ => self.aggregate(ty, &source.columns),
        }));
        let having = self.clause(0.25, |this| {
            let ty = this.any_type();
            let aggregate = Value { sql: this.aggregate(ty, &source.columns), ty };
            format!(" HAVING {}", this.condition(Scope { local: &[aggregate, keys[0].clone()], outer, size: 0 }))
        });
        format!("SELECT {select} FROM {} GROUP BY {}{having}", source.sql, sets.unwrap_or_else(|| sql_list(&keys)))
    }

    fn grouping_sets(&mut self, keys: &[Value]) -> String {
        let all = sql_list(keys);
        match self.below(4) {
            0 => format!("ROLLUP ({all})"),
            1 => format!("CUBE ({all})"),
            2 => format!("{}, ROLLUP ({all})", keys[0].sql),
            _ => format!("GROUPING SETS (({all}), ({}), ())", sql_list(&self.some_of(keys, 2))),
        }
    }

    /// Its arguments read only `columns`: one that read only outer columns would belong to their query.
    fn aggregate(&mut self, ty: Type, columns: &[Value]) -> String {
        let filter = self.aggregate_filter(columns);
        let direction = self.direction();
        let distinct = self.clause(0.25, |_| "DISTINCT ".to_string());
        let argument = self.expression(if ty == IntArray { Int } else { ty }, Scope::of(columns));
        let mut order = format!("ORDER BY {argument}{direction}");
        if distinct.is_empty() && self.chance(0.5) {
            order = format!("ORDER BY {}{direction}, {argument}", self.pick(columns).sql);
        }
        let (fraction, sorted) = (self.pick(&["0", "0.25", "0.5", "1"]), self.column(ty, columns));
        let within = format!("WITHIN GROUP (ORDER BY {sorted}{direction}){filter}");
        match (ty, self.below(12)) {
            (_, 0) => format!("percentile_disc({fraction}) {within}"),
            (_, 1) => format!("mode() {within}"),
            (Float, 2 | 3) => format!("floor(percentile_cont({fraction}) {within})"),
            (IntArray, 2..10) => format!("array_agg({distinct}{argument} {order}){filter}"),
            (Text, 2..7) => format!("string_agg({distinct}{argument}, ',' {order}){filter}"),
            (Text, 7) => format!("(jsonb_agg({distinct}{argument} {order}){filter})::text"),
            _ => self.unordered_aggregate(ty, columns, &distinct, &filter),
        }
    }

    pub(super) fn aggregate_filter(&mut self, columns: &[Value]) -> String {
        self.clause(0.15, |this| format!(" FILTER (WHERE {})", this.condition(Scope::of(columns))))
    }

    /// An aggregate that the order of its rows does not affect. `suffix` follows its arguments.
    pub(super) fn unordered_aggregate(&mut self, ty: Type, columns: &[Value], distinct: &str, suffix: &str) -> String {
        let spread = self.pick(&["var_pop", "var_samp", "stddev_pop", "stddev_samp"]);
        let (exact, any) = (self.pick(&[Int, Big, Numeric]), self.any_type());
        let (function, argument, template) = match (ty, self.below(8)) {
            (Int, 0) => return format!("(count(*){suffix})::int"),
            (Big, 0 | 1) => return format!("count(*){suffix}"),
            (Int, 1 | 2) => ("count", any, "($)::int"),
            (Int, 3..5) => ("sum", Int, "($ % 100)::int"),
            (Big, 2 | 3) => ("count", any, "$"),
            (Big, 4..7) => ("sum", Int, "$"),
            (Numeric, 0) => ("sum", Big, "$"),
            (Numeric | Float | Interval, 0..3) => ("sum", ty, "$"),
            (Numeric, 3 | 4) => ("avg", exact, "round($, 2)"),
            (Numeric, 5) => (spread, exact, "round($, 2)"),
            (Float, 3 | 4) => ("avg", Float, "floor($)"),
            (Float, 5) => (spread, Float, "floor($ * 4 + 0.001)"),
            (Bool, _) => (self.pick(&["bool_and", "bool_or"]), Bool, "$"),
            _ => (self.pick(&["min", "max"]), ty, "$"),
        };
        let argument = self.expression(argument, Scope::of(columns));
        template.replace('$', &format!("{function}({distinct}{argument}){suffix}"))
    }
}
