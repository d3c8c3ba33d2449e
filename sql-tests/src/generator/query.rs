//! Whole queries, made to order: given the types of their columns.

use super::expression::Scope;
use super::from::Source;
use super::types::Type;
use super::{Generator, Relation, Value, column_names, columns_of, list};

/// Queries this deep are plain selects from tables.
pub(super) const MAX_DEPTH: usize = 3;

impl Generator<'_> {
    /// `outer` are the columns that it may be correlated with. `size` bounds how many tables it
    /// multiplies together, and so its cost.
    pub(super) fn query(&mut self, types: &[Type], outer: &[Value], size: usize) -> String {
        if self.chance(0.06) {
            return self.part_or(|this| this.distinct_on(types, outer, size), |this| this.simplest(types, outer));
        }
        self.body(types, outer, size) + &self.clause(0.17, |this| this.limit(types.len()))
    }

    /// A query that may be followed by `ORDER BY`.
    pub(super) fn body(&mut self, types: &[Type], outer: &[Value], size: usize) -> String {
        let generate = |this: &mut Self| match this.below(20) {
            _ if this.depth >= MAX_DEPTH => this.select(types, outer, 1),
            0..4 => this.grouped(types, outer, size),
            4 => this.total(types, outer, size),
            5..8 => this.windowed(types, outer, size),
            8 => this.top_of_each(types, outer, size),
            9..11 => this.set_operation(types, outer, size),
            11 => this.with(types, outer, size),
            12 => this.recursive(types, outer, size),
            _ => this.select(types, outer, size),
        };
        self.part_or(|this| this.deeper(generate), |this| this.simplest(types, outer))
    }

    pub(super) fn deeper<T>(&mut self, generate: impl FnOnce(&mut Self) -> T) -> T {
        self.depth += 1;
        let result = generate(self);
        self.depth -= 1;
        result
    }

    fn simplest(&mut self, types: &[Type], outer: &[Value]) -> String {
        let source = self.named(1);
        let columns = list(types.iter().map(|&ty| self.column(ty, &source.columns)));
        let correlation = self.correlation(&source, outer).map(|link| format!(" WHERE {link}"));
        format!("SELECT {columns} FROM {}{}", source.sql, correlation.unwrap_or_default())
    }

    fn correlation(&mut self, source: &Source, outer: &[Value]) -> Option<String> {
        self.maybe(if outer.is_empty() { 0.0 } else { 0.7 }, |this| this.link(&source.columns, outer))
    }

    /// `FROM` and `WHERE`, and the size that is left for subqueries.
    pub(super) fn filtered(&mut self, outer: &[Value], size: usize) -> (Source, usize) {
        let subquery_size = if self.depth < MAX_DEPTH && self.chance(0.6) { self.below(size) } else { 0 };
        let mut source = self.source(outer, size - subquery_size);
        let scope = Scope { local: &source.columns, outer, size: subquery_size };
        let condition = self.maybe(if subquery_size > 0 { 0.7 } else { 0.3 }, |this| this.condition(scope));
        let conditions: Vec<String> = self.correlation(&source, outer).into_iter().chain(condition).collect();
        if !conditions.is_empty() {
            source.sql += &format!(" WHERE {}", conditions.join(" AND "));
        }
        (source, subquery_size)
    }

    fn select(&mut self, types: &[Type], outer: &[Value], size: usize) -> String {
        let distinct = self.clause(0.15, |_| "DISTINCT ".to_string());
        format!("SELECT {distinct}{}", self.select_list_and_source(types, outer, size))
    }

    fn select_list_and_source(&mut self, types: &[Type], outer: &[Value], size: usize) -> String {
        let (source, size) = self.filtered(outer, size);
        let scope = Scope { local: &source.columns, outer, size };
        format!("{} FROM {}", list(types.iter().map(|&ty| self.expression(ty, scope))), source.sql)
    }

    fn distinct_on(&mut self, types: &[Type], outer: &[Value], size: usize) -> String {
        let keys = list(1..=1 + self.below(types.len().min(2)));
        let rest = self.deeper(|this| this.select_list_and_source(types, outer, size));
        format!("SELECT DISTINCT ON ({keys}) {rest} ORDER BY {}", self.positions(types.len(), 0))
    }

    /// All positions in the select list, starting from `first`.
    fn positions(&mut self, count: usize, first: usize) -> String {
        list((0..count).map(|position| format!("{}{}", (first + position) % count + 1, self.direction())))
    }

    fn limit(&mut self, width: usize) -> String {
        let (first, count, offset) = (self.below(width), self.pick(&[0, 1, 1, 1, 2, 2, 2, 3, 3, 5]), 1 + self.below(2));
        match self.below(7) {
            0 | 1 => format!(" ORDER BY {}{} FETCH FIRST {count} ROWS WITH TIES", first + 1, self.direction()),
            2 => format!(" ORDER BY {} OFFSET {offset}", self.positions(width, first)),
            3 => format!(" ORDER BY {} LIMIT {count} OFFSET {offset}", self.positions(width, first)),
            _ => format!(" ORDER BY {} LIMIT {count}", self.positions(width, first)),
        }
    }

    fn set_operation(&mut self, types: &[Type], outer: &[Value], size: usize) -> String {
        let (operator, all) = (self.pick(&["UNION", "UNION", "INTERSECT", "EXCEPT"]), self.pick(&["", " ALL"]));
        let [left, right] = [(); 2].map(|()| self.query(types, outer, size.div_ceil(2)));
        format!("({left}) {operator}{all} ({right})")
    }

    fn with(&mut self, types: &[Type], outer: &[Value], size: usize) -> String {
        let cte = Relation { name: self.alias('w'), types: self.types(3), size: size.div_ceil(2) };
        let definition = self.query(&cte.types, outer, cte.size);
        let head = format!("WITH {} ({}) AS ({definition})", cte.name, column_names(cte.types.len()));
        // Listed often, so that it is likely to be read, and more than once.
        let known = self.relations.len();
        self.relations.extend(std::iter::repeat_n(cte, 2 * known));
        let select = self.select(types, outer, size);
        self.relations.truncate(known);
        format!("{head} {select}")
    }

    /// A walk over edges. Under `UNION` it ends because there are few values, and under `UNION ALL`
    /// because it counts its steps.
    fn recursive(&mut self, types: &[Type], outer: &[Value], size: usize) -> String {
        let (name, node) = (self.alias('r'), self.any_type());
        let base = self.query(&[node, Type::Int], outer, 1);
        let edges = self.derived(&[node, node], &[], size.min(2));
        let (from, to) = (&edges.columns[0].sql, &edges.columns[1].sql);
        let (union, label, bound) = match self.below(4) {
            0 => ("UNION", format!("{name}.c1"), String::new()),
            1 => ("UNION", format!("({name}.c1 + 1) % 3"), String::new()),
            2 => ("UNION", format!("{name}.c1 + 1"), format!(" WHERE {name}.c1 BETWEEN 0 AND 4")),
            _ => ("UNION ALL", format!("{name}.c1 + 1"), format!(" WHERE {name}.c1 BETWEEN 1 AND 2")),
        };
        let join = self.pick(&["JOIN", "JOIN", "LEFT JOIN"]);
        // The two terms must agree in type modifiers too.
        let cast = node.name();
        let base = format!("SELECT c0::{cast}, c1 FROM ({base}) AS base (c0, c1)");
        let step =
            format!("SELECT {to}::{cast}, {label} FROM {name} {join} {} ON {name}.c0 = {from}{bound}", edges.sql);
        let columns = columns_of(&name, &[node, Type::Int]);
        let select = list(types.iter().map(|&ty| self.expression(ty, Scope::of(&columns))));
        format!("WITH RECURSIVE {name} (c0, c1) AS ({base} {union} {step}) SELECT {select} FROM {name}")
    }
}
