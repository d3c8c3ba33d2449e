//! `FROM`: relations, subqueries, table functions and joins.

use super::expression::Scope;
use super::query::MAX_DEPTH;
use super::types::Type;
use super::{Generator, Relation, Value, column_names, columns_of, list};

pub(super) struct Source {
    pub sql: String,
    pub columns: Vec<Value>,
}

const JOINS: [&str; 6] = ["JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"];

impl Generator<'_> {
    pub(super) fn source(&mut self, outer: &[Value], size: usize) -> Source {
        if size > 1 && self.chance(0.85) {
            return self.part_or(|this| this.join(outer, size), |this| this.named(1));
        }
        let source = match self.below(20) {
            0 => self.values(),
            1..7 if self.depth < MAX_DEPTH => {
                let types = self.types(3);
                self.derived(&types, outer, size)
            }
            _ => self.named(size),
        };
        let expanded = self.maybe(0.05, |this| this.table_function(&source));
        expanded.unwrap_or(source)
    }

    pub(super) fn named(&mut self, size: usize) -> Source {
        let fitting: Vec<Relation> = self.relations.iter().filter(|relation| relation.size <= size).cloned().collect();
        let (relation, alias) = (self.pick(&fitting), self.alias('a'));
        Source { sql: format!("{} {alias}", relation.name), columns: columns_of(&alias, &relation.types) }
    }

    pub(super) fn derived(&mut self, types: &[Type], outer: &[Value], size: usize) -> Source {
        let query = self.query(types, outer, size);
        self.aliased(&query, types)
    }

    pub(super) fn aliased(&mut self, query: &str, types: &[Type]) -> Source {
        let alias = self.alias('s');
        Source { sql: format!("({query}) {alias} ({})", column_names(types.len())), columns: columns_of(&alias, types) }
    }

    fn values(&mut self) -> Source {
        let types = self.types(2);
        let rows = (0..=self.below(3)).map(|_| format!("({})", list(types.iter().map(|&ty| self.literal(ty)))));
        let query = format!("VALUES {}", list(rows));
        self.aliased(&query, &types)
    }

    fn table_function(&mut self, left: &Source) -> Source {
        let call = match self.chance(0.5) {
            true => format!("generate_series(1, {} % 4)", self.column(Type::Int, &left.columns)),
            false => format!("unnest(({})[1:3])", self.column(Type::IntArray, &left.columns)),
        };
        let (alias, join) = (self.alias('f'), self.pick(&["JOIN", "LEFT JOIN"]));
        Source {
            sql: format!("({} {join} {call} WITH ORDINALITY {alias} (c0, c1) ON true)", left.sql),
            columns: [left.columns.clone(), columns_of(&alias, &[Type::Int, Type::Big])].concat(),
        }
    }

    fn join(&mut self, outer: &[Value], size: usize) -> Source {
        let left_size = 1 + self.below(size - 1);
        let form = if self.depth < MAX_DEPTH { self.below(12) } else { 11 };
        if form == 0 {
            return self.join_by_name(outer, [left_size, size - left_size]);
        }
        let left = self.source(outer, left_size);
        let (join, right) = if form < 3 {
            let types = self.types(2);
            let right = self.derived(&types, &[outer, &left.columns].concat(), size - left_size);
            (self.pick(&["JOIN LATERAL", "LEFT JOIN LATERAL"]), right)
        } else {
            (self.pick(&JOINS), self.source(outer, size - left_size))
        };
        let columns = [left.columns.as_slice(), &right.columns].concat();
        let link = match join {
            // PostgreSQL needs an equality here.
            "FULL JOIN" => self.compare_sides(&left.columns, "=", &right.columns),
            _ if self.chance(if form < 3 { 0.7 } else { 0.1 }) => "true".to_string(),
            _ => self.link(&left.columns, &right.columns),
        };
        let subquery_size = usize::from(self.depth < MAX_DEPTH && size < 4 && self.chance(0.2));
        // A subquery in the condition of a full join is refused if it reads both sides.
        let local = if join == "FULL JOIN" && subquery_size > 0 { &left.columns } else { &columns };
        let rest =
            self.clause(0.35, |this| format!(" AND {}", this.condition(Scope { local, outer, size: subquery_size })));
        Source { sql: format!("({} {join} {} ON {link}{rest})", left.sql, right.sql), columns }
    }

    /// `USING` or `NATURAL`.
    fn join_by_name(&mut self, outer: &[Value], sizes: [usize; 2]) -> Source {
        let key = Value { sql: self.alias('k'), ty: self.any_type() };
        let mut columns = vec![key.clone()];
        let [left, right] = sizes.map(|size| {
            let (alias, own) = (self.alias('s'), Value { sql: self.alias('u'), ty: self.any_type() });
            let query = self.query(&[key.ty, own.ty], outer, size);
            let sql = format!("({query}) {alias} ({}, {})", key.sql, own.sql);
            columns.extend([own, Value { sql: format!("{alias}.{}", key.sql), ty: key.ty }]);
            sql
        });
        let sql = match (self.pick(&JOINS), self.chance(0.5)) {
            (join, true) => format!("({left} NATURAL {join} {right})"),
            (join, false) => format!("({left} {join} {right} USING ({}))", key.sql),
        };
        Source { sql, columns }
    }
}
