//! Scalar expressions and subqueries.

use super::types::Type::{self, *};
use super::{Generator, Value, list};

/// What an expression may use.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub local: &'a [Value],
    /// The columns of enclosing queries.
    pub outer: &'a [Value],
    /// The size allowed to a subquery, or zero for none.
    pub size: usize,
}

impl<'a> Scope<'a> {
    pub fn of(local: &'a [Value]) -> Self {
        Self { local, outer: &[], size: 0 }
    }

    pub fn all(&self) -> Vec<Value> {
        [self.outer, self.local].concat()
    }
}

const COMPARISONS: [&str; 7] = ["=", "=", "<>", "<", "<=", ">", ">="];

impl Generator<'_> {
    /// One of `values`, converted if none has the type.
    pub(super) fn column(&mut self, ty: Type, values: &[Value]) -> String {
        let typed: Vec<Value> = values.iter().filter(|value| value.ty == ty).cloned().collect();
        self.pick(if typed.is_empty() { values } else { &typed }).converted(ty)
    }

    pub(super) fn expression(&mut self, ty: Type, scope: Scope) -> String {
        self.nested(ty, scope, 2)
    }

    pub(super) fn condition(&mut self, scope: Scope) -> String {
        self.part_or(|this| this.predicate(scope, 1), |this| this.link(scope.local, &scope.all()))
    }

    /// A comparison of a value from each side.
    pub(super) fn link(&mut self, left: &[Value], right: &[Value]) -> String {
        let operator = match self.below(10) {
            0..6 => "=",
            6 => "IS NOT DISTINCT FROM",
            _ => self.pick(&COMPARISONS),
        };
        self.compare_sides(left, operator, right)
    }

    pub(super) fn compare_sides(&mut self, left: &[Value], operator: &str, right: &[Value]) -> String {
        // Values that had to be converted would seldom be equal.
        let has_peer = |value: &&Value| right.iter().any(|other| other.ty == value.ty);
        let matched: Vec<Value> = left.iter().filter(has_peer).cloned().collect();
        let left = self.pick(if matched.is_empty() { left } else { &matched });
        let ty = if left.ty.is_number() && self.chance(0.3) { self.pick(&[Int, Big, Numeric, Float]) } else { left.ty };
        format!("({} {operator} {})", left.sql, self.column(ty, right))
    }

    fn nested(&mut self, ty: Type, scope: Scope, height: usize) -> String {
        if height == 0 || self.chance(0.55) {
            return self.leaf(ty, scope);
        }
        self.part_or(|this| this.compound(ty, scope, height - 1), |this| this.leaf(ty, scope))
    }

    fn leaf(&mut self, ty: Type, scope: Scope) -> String {
        match self.below(10) {
            0 => self.literal(ty),
            1 | 2 if !scope.outer.is_empty() => self.column(ty, scope.outer),
            _ => self.column(ty, scope.local),
        }
    }

    fn compound(&mut self, ty: Type, scope: Scope, height: usize) -> String {
        if scope.size > 0 && ty != Bool && self.chance(0.4) {
            return self.scalar_subquery(ty, scope);
        }
        let template = match ty {
            _ if self.chance(0.3) => self.pick(&[
                "coalesce($, $)",
                "nullif($, $)",
                "CASE WHEN ? THEN $ ELSE $ END",
                "CASE WHEN ? THEN $ END",
                "CASE # WHEN 1 THEN $ WHEN 2 THEN $ END",
                "greatest($, $)",
                "least($, $)",
            ]),
            Bool => return self.predicate(scope, height),
            Int | Big => self.pick(&["($ + #)", "($ - $)", "($ * # % 7)", "($ / nullif(#, 0))", "abs($)", "(- $)"]),
            Numeric => self.pick(&["($ + #)", "($ - $)", "round($ * 1.5, 2)", "round($ / nullif(#, 0), 2)", "abs($)"]),
            Float => self.pick(&["($ + #)", "($ - $)", "($ * 2)", "floor($)", "abs($)"]),
            Text => self.pick(&[
                "($ || $)",
                "upper($)",
                "substr($, 2)",
                "left($, #)",
                "concat($, #)",
                "replace($, 'a', 'b')",
            ]),
            Date => self.pick(&["($ + # % 9)", "($ - 1)", "date_trunc('month', $)::date"]),
            Timestamp => self.pick(&["($ + INTERVAL '12 hours')", "($ - INTERVAL '1 month')", "date_trunc('day', $)"]),
            Interval => self.pick(&["($ + $)", "($ * 2)", "(- $)"]),
            IntArray => self.pick(&["ARRAY[#, #]", "($ || $)", "array_append($, #)", "array_remove($, #)"]),
        };
        self.fill(template, ty, scope, height)
    }

    /// Puts an expression of type `ty` for each `$`, an integer for `#`, and a condition for `?`.
    fn fill(&mut self, template: &str, ty: Type, scope: Scope, height: usize) -> String {
        let pieces = template.chars().map(|letter| match letter {
            '$' => self.nested(ty, scope, height),
            '#' => self.nested(Int, scope, height),
            '?' => self.part_or(|this| this.predicate(scope, height.saturating_sub(1)), |_| "true".to_string()),
            '@' => self.literal(ty),
            '~' => self.pick(&COMPARISONS).to_string(),
            other => other.to_string(),
        });
        pieces.collect()
    }

    fn predicate(&mut self, scope: Scope, height: usize) -> String {
        if height > 0 && self.chance(0.35) {
            let template =
                self.pick(&["(? AND ?)", "(? OR ?)", "(? OR ?)", "(NOT ?)", "(? IS NOT TRUE)", "(? IS NULL)"]);
            return self.fill(template, Bool, scope, height);
        }
        if scope.size > 0 && self.chance(0.6) {
            return self.subquery_test(scope);
        }
        let ty = self.pick(scope.local).ty;
        let template = match self.below(12) {
            0 if ty == Text => "($ LIKE 'a%')",
            0..5 => "($ ~ @)",
            5 | 6 => self.pick(&["($ <= $)", "($ >= $)", "($ ~ $)"]),
            7 => self.pick(&["($ IS NULL)", "($ IS NOT NULL)", "($ IS NOT NULL)"]),
            8 => "($ IS DISTINCT FROM @)",
            9 => self.pick(&["($ IN (@, @, $))", "($ NOT IN (@, @))"]),
            10 => self.pick(&["($ BETWEEN @ AND $)", "($ NOT BETWEEN $ AND @)"]),
            _ => self.pick(&["((#, $) ~ (#, @))", "(# ~ ANY (ARRAY[#, 2]))"]),
        };
        self.fill(template, ty, scope, height)
    }

    fn subquery_test(&mut self, scope: Scope) -> String {
        let values = self.some_of(scope.local, 2);
        let types: Vec<Type> = values.iter().map(|value| value.ty).collect();
        let outer = if self.chance(0.7) { scope.all() } else { Vec::new() };
        let not = self.pick(&["", "NOT "]);
        match self.below(4) {
            0 | 1 => format!("({not}EXISTS ({}))", self.query(&types, &outer, scope.size)),
            2 => {
                let row = list(values.iter().map(|value| &value.sql));
                format!("(({row}) {not}IN ({}))", self.query(&types, &outer, scope.size))
            }
            _ => {
                let (operator, quantifier) = (self.pick(&COMPARISONS), self.pick(&["ANY", "ALL"]));
                format!("({} {operator} {quantifier} ({}))", values[0].sql, self.query(&types[..1], &outer, scope.size))
            }
        }
    }

    fn scalar_subquery(&mut self, ty: Type, scope: Scope) -> String {
        let outer = if self.chance(0.8) { scope.all() } else { Vec::new() };
        let direction = self.direction();
        match self.below(3) {
            0 if ty == IntArray => format!("ARRAY({} ORDER BY 1{direction})", self.body(&[Int], &outer, scope.size)),
            0 => format!("({} ORDER BY 1{direction} LIMIT 1)", self.body(&[ty], &outer, scope.size)),
            _ => format!("({})", self.deeper(|this| this.total(&[ty], &outer, scope.size))),
        }
    }
}
