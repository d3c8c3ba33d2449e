//! Window functions.

use super::expression::Scope;
use super::types::Type::{self, *};
use super::{Generator, Value, list, sql_list};

impl Generator<'_> {
    pub(super) fn windowed(&mut self, types: &[Type], outer: &[Value], size: usize) -> String {
        let (source, _) = self.filtered(outer, size);
        // Functions that tell identical rows apart share one window, so they all do it the same way.
        let total = self.total_window(&source.columns);
        let select = list(types.iter().enumerate().map(|(position, &ty)| {
            let call = self.maybe(if position == 0 { 0.9 } else { 0.5 }, |this| match this.chance(0.5) {
                true => this.positional_call(ty, &source.columns, &total),
                false => this.peer_call(ty, &source.columns),
            });
            call.unwrap_or_else(|| self.column(ty, &source.columns))
        }));
        format!("SELECT {select} FROM {}", source.sql)
    }

    /// The first rows of each partition, as a filter on their rank.
    pub(super) fn top_of_each(&mut self, types: &[Type], outer: &[Value], size: usize) -> String {
        let (source, _) = self.filtered(outer, size);
        let call = match self.pick(&["row_number", "row_number", "rank", "dense_rank"]) {
            "row_number" => format!("row_number() OVER ({})", self.total_window(&source.columns)),
            ranking => {
                let (partition, order) = (self.partition(&source.columns), self.some_of(&source.columns, 2));
                format!("{ranking}() OVER ({partition}{})", self.order_by(&order))
            }
        };
        let ranked_types: Vec<Type> = [Big].into_iter().chain(source.columns.iter().map(|column| column.ty)).collect();
        let ranked = format!("SELECT {call}, {} FROM {}", sql_list(&source.columns), source.sql);
        let ranked = self.aliased(&ranked, &ranked_types);
        let select = list(types.iter().map(|&ty| self.column(ty, &ranked.columns)));
        let test = self.pick(&["= 1", "= 1", "<= 2", "< 4", "= 2", "BETWEEN 2 AND 3"]);
        format!("SELECT {select} FROM {} WHERE {} {test}", ranked.sql, ranked.columns[0].sql)
    }

    fn partition(&mut self, columns: &[Value]) -> String {
        self.clause(0.6, |this| format!("PARTITION BY {} ", sql_list(&this.some_of(columns, 2))))
    }

    fn order_by(&mut self, columns: &[Value]) -> String {
        format!("ORDER BY {}", list(columns.iter().map(|column| format!("{}{}", column.sql, self.direction()))))
    }

    /// A window in which only identical rows are peers.
    fn total_window(&mut self, columns: &[Value]) -> String {
        let mut order = columns.to_vec();
        order.rotate_left(self.below(columns.len()));
        self.partition(columns) + &self.order_by(&order)
    }

    /// A call whose result depends on the order among peers.
    fn positional_call(&mut self, ty: Type, columns: &[Value], window: &str) -> String {
        let unit = self.pick(&["ROWS", "ROWS", "ROWS", "GROUPS"]);
        let framed = format!(" OVER ({window}{})", self.clause(0.8, |this| this.frame(unit, &["0", "1", "2"])));
        let (value, count) = (self.column(ty, columns), self.below(3));
        let shift = self.pick(&["lag", "lead"]);
        match (ty, self.below(12)) {
            (Int | Big, 0) => Value { sql: format!("row_number() OVER ({window})"), ty: Big }.converted(ty),
            (Int, 1) => format!("ntile({}) OVER ({window})", count + 1),
            (Text, 0..3) => format!("string_agg({value}, ','){framed}"),
            (IntArray, 0..3) => format!("array_agg({}){framed}", self.column(Int, columns)),
            (_, 0..3) => format!("{shift}({value}) OVER ({window})"),
            (_, 3) => format!("{shift}({value}, {count}, {}) OVER ({window})", self.expression(ty, Scope::of(columns))),
            (_, 4) => format!("first_value({value}){framed}"),
            (_, 5) => format!("last_value({value}){framed}"),
            (_, 6) => format!("nth_value({value}, {}){framed}", count + 1),
            _ => {
                let suffix = self.aggregate_filter(columns) + &framed;
                self.unordered_aggregate(ty, columns, "", &suffix)
            }
        }
    }

    /// A call that any order among peers gives the same result.
    fn peer_call(&mut self, ty: Type, columns: &[Value]) -> String {
        let (partition, order) = (self.partition(columns), self.some_of(columns, 2));
        let window = partition.clone() + &self.order_by(&order);
        let range_offsets: &[&str] = match order[..] {
            [Value { ty: Int | Big, .. }] => &["0", "1", "2"],
            [Value { ty: Numeric | Float, .. }] => &["0", "0.5", "1.25"],
            [Value { ty: Date | Timestamp | Interval, .. }] => &["'1 hour'", "'1 day'", "'36 hours'"],
            _ => &[],
        };
        let window = match (ty, self.below(8)) {
            (Int | Big, 0 | 1) => {
                let sql = format!("{}() OVER ({window})", self.pick(&["rank", "dense_rank"]));
                return Value { sql, ty: Big }.converted(ty);
            }
            (Float, 0 | 1) => {
                return format!("floor({}() OVER ({window}) * 64)", self.pick(&["percent_rank", "cume_dist"]));
            }
            (_, 2) => partition,
            (_, 3 | 4) => window + &self.clause(1.0, |this| this.frame("GROUPS", &["0", "1", "2"])),
            _ => window + &self.clause(0.8, |this| this.frame("RANGE", range_offsets)),
        };
        let suffix = format!("{} OVER ({window})", self.aggregate_filter(columns));
        self.unordered_aggregate(ty, columns, "", &suffix)
    }

    fn frame(&mut self, unit: &str, offsets: &[&str]) -> String {
        let mut bounds =
            vec!["UNBOUNDED PRECEDING", "$ PRECEDING", "CURRENT ROW", "$ FOLLOWING", "UNBOUNDED FOLLOWING"];
        bounds.retain(|bound| !offsets.is_empty() || !bound.starts_with('$'));
        let start = self.below(bounds.len() - 1);
        let end = self.pick(&bounds[start.max(1)..]);
        let [start, end] = [bounds[start], end].map(|bound| match bound.strip_prefix('$') {
            Some(side) => format!("{}{side}", self.pick(offsets)),
            None => bound.to_string(),
        });
        let exclusion = self.clause(0.3, |this| format!(" EXCLUDE {}", this.pick(&["CURRENT ROW", "GROUP", "TIES"])));
        format!(" {unit} BETWEEN {start} AND {end}{exclusion}")
    }
}
