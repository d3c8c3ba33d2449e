//! The types of columns, each with few values so that rows often match.

use super::{Generator, Value};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Type {
    Int,
    Big,
    Numeric,
    Float,
    Text,
    Bool,
    Date,
    Timestamp,
    Interval,
    IntArray,
}

use Type::*;

impl Type {
    pub fn name(self) -> &'static str {
        match self {
            Int => "int",
            Big => "bigint",
            Numeric => "numeric(18,2)",
            Float => "float8",
            Text => "text",
            Bool => "boolean",
            Date => "date",
            Timestamp => "timestamp",
            Interval => "interval",
            IntArray => "int[]",
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Int | Big | Numeric | Float)
    }
}

impl Value {
    /// A value of type `ty` that depends on this one.
    pub fn converted(&self, ty: Type) -> String {
        let sql = &self.sql;
        let int = match self.ty {
            _ if self.ty == ty => return sql.clone(),
            Int => sql.clone(),
            Big | Numeric | Float | Bool => format!("({sql})::int"),
            Text => format!("length({sql})"),
            Date => format!("({sql} - DATE '2024-02-27')"),
            Timestamp => format!("extract(day FROM {sql})::int"),
            Interval => format!("extract(hour FROM {sql})::int"),
            IntArray => format!("({sql})[1]"),
        };
        match ty {
            Int => int,
            Big | Numeric | Float | Text => format!("({int})::{}", ty.name()),
            Bool => format!("({int} > 1)"),
            Date => format!("(DATE '2024-02-27' + {int} % 100)"),
            Timestamp => format!("(TIMESTAMP '2024-02-28' + {int} % 100 * INTERVAL '12 hours')"),
            Interval => format!("({int} % 100 * INTERVAL '1 hour')"),
            IntArray => format!("ARRAY[{int}]"),
        }
    }
}

impl Generator<'_> {
    pub(super) fn any_type(&mut self) -> Type {
        match self.chance(0.45) {
            true => Int,
            false => {
                self.pick(&[Big, Big, Numeric, Numeric, Float, Text, Text, Bool, Date, Timestamp, Interval, IntArray])
            }
        }
    }

    /// From one to `most`.
    pub(super) fn types(&mut self, most: usize) -> Vec<Type> {
        (0..=self.below(most)).map(|_| self.any_type()).collect()
    }

    pub(super) fn literal(&mut self, ty: Type) -> String {
        if self.chance(0.1) {
            return format!("NULL::{}", ty.name());
        }
        // No two intervals are equal and yet written differently: either could stand for a group.
        let text = match ty {
            Int => return self.pick(&["0", "1", "1", "2", "2", "3", "4", "(-1)"]).to_string(),
            Numeric => return self.pick(&["0.00", "1.00", "1.50", "2.00", "2.25", "(-0.50)"]).to_string(),
            Bool => return self.pick(&["true", "false"]).to_string(),
            Big => self.pick(&["0", "1", "2", "3", "-2"]),
            Float => self.pick(&["0", "-0", "1", "2", "0.25", "2.5", "-1.5"]),
            Text => self.pick(&["", "a", "a", "b", "ab", "B", "1", "a text too long to be held inline"]),
            Date => self.pick(&["2024-02-27", "2024-02-28", "2024-02-29", "2024-03-01"]),
            Timestamp => self.pick(&["2024-02-28", "2024-02-28 12:00", "2024-02-29", "2024-03-01 00:00:01.5"]),
            Interval => self.pick(&["0", "1 hour", "2 hours", "90 minutes", "-1 hour"]),
            IntArray => self.pick(&["{}", "{1}", "{1,2}", "{2,NULL}", "{3,1,1}"]),
        };
        format!("'{text}'::{}", ty.name())
    }
}
