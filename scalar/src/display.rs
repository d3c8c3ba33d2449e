//! Expressions as SQL, for `EXPLAIN` and messages.

use std::fmt::{self, Display, Formatter};

use crate::resolve::is_operator;
use crate::{Comparison, Datum, Env, Expr, ExprKind, SqlType, text};

/// Of a longer `IN` list, only this many members are shown.
const SHOWN_MEMBERS: usize = 20;

impl Comparison {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Eq => "=",
            Self::NotEq => "<>",
            Self::Lt => "<",
            Self::LtEq => "<=",
            Self::Gt => ">",
            Self::GtEq => ">=",
            Self::Distinct => "IS DISTINCT FROM",
            Self::NotDistinct => "IS NOT DISTINCT FROM",
        }
    }
}

impl Expr {
    /// Like `Display`, with a name for each column in place of `#0`.
    pub fn display_with(&self, column_name: &dyn Fn(usize) -> String) -> String {
        Shown { expr: self, column_name, context: Binding::Loosest }.to_string()
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.display_with(&|index| format!("#{index}")))
    }
}

/// How tightly a form holds together.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binding {
    Loosest,
    Connective,
    Not,
    Predicate,
    Operator,
    Atom,
}

struct Shown<'a> {
    expr: &'a Expr,
    column_name: &'a dyn Fn(usize) -> String,
    /// A form that binds no tighter than this needs parentheses.
    context: Binding,
}

impl<'a> Shown<'a> {
    fn child(&self, expr: &'a Expr, context: Binding) -> Self {
        Self { expr, context, column_name: self.column_name }
    }

    fn list(&self, exprs: &'a [Expr], separator: &'a str, context: Binding) -> impl Display {
        fmt::from_fn(move |f| {
            exprs.iter().enumerate().try_for_each(|(index, expr)| {
                write!(f, "{}{}", if index == 0 { "" } else { separator }, self.child(expr, context))
            })
        })
    }

    fn binding(&self) -> Binding {
        match &self.expr.kind {
            ExprKind::And(_) | ExprKind::Or(_) => Binding::Connective,
            ExprKind::Not(_) => Binding::Not,
            ExprKind::Compare { .. } | ExprKind::IsNull(_) | ExprKind::InList { .. } => Binding::Predicate,
            ExprKind::Call { name, .. } if is_operator(name) => Binding::Operator,
            _ => Binding::Atom,
        }
    }

    fn bare(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let binding = self.binding();
        let (inner, loose) = (|expr| self.child(expr, binding), |expr| self.child(expr, Binding::Loosest));
        let commas = |exprs| self.list(exprs, ", ", Binding::Loosest);
        match &self.expr.kind {
            ExprKind::Column(index) => f.write_str(&(self.column_name)(*index)),
            ExprKind::Literal(value) => f.write_str(&literal(value, &self.expr.ty)),
            ExprKind::Parameter(index) => write!(f, "${}", index + 1),
            ExprKind::Call { name, args } => match args.as_slice() {
                [value] if is_operator(name) => write!(f, "{name} {}", inner(value)),
                [left, right] if is_operator(name) => write!(f, "{} {name} {}", inner(left), inner(right)),
                _ => write!(f, "{name}({})", commas(args)),
            },
            ExprKind::Script { script, args } => write!(f, "{}({})", script.name, commas(args)),
            ExprKind::Cast { value, .. } => write!(f, "{}::{:#}", self.child(value, Binding::Operator), self.expr.ty),
            ExprKind::Compare { op, left, right } => write!(f, "{} {} {}", inner(left), op.symbol(), inner(right)),
            ExprKind::And(operands) => self.list(operands, " AND ", binding).fmt(f),
            ExprKind::Or(operands) => self.list(operands, " OR ", binding).fmt(f),
            ExprKind::Not(value) => match &value.kind {
                ExprKind::IsNull(value) => write!(f, "{} IS NOT NULL", self.child(value, Binding::Predicate)),
                _ => write!(f, "NOT {}", self.child(value, Binding::Predicate)),
            },
            ExprKind::IsNull(value) => write!(f, "{} IS NULL", inner(value)),
            ExprKind::InList { value, list } => match list.split_at_checked(SHOWN_MEMBERS) {
                Some((shown, rest @ [_, ..])) => {
                    write!(f, "{} IN ({}, … {} more)", inner(value), commas(shown), rest.len())
                }
                _ => write!(f, "{} IN ({})", inner(value), commas(list)),
            },
            ExprKind::Case { branches, otherwise } => {
                f.write_str("CASE")?;
                for (condition, result) in branches {
                    write!(f, " WHEN {} THEN {}", loose(condition), loose(result))?;
                }
                write!(f, " ELSE {} END", loose(otherwise))
            }
            ExprKind::Coalesce(operands) => write!(f, "coalesce({})", commas(operands)),
            ExprKind::Raise(error) => write!(f, "error({})", quoted(&error.message)),
        }
    }
}

impl Display for Shown<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.binding() > self.context { self.bare(f) } else { write!(f, "({})", fmt::from_fn(|f| self.bare(f))) }
    }
}

fn literal(value: &Datum, ty: &SqlType) -> String {
    let Some(text) = text::format_datum(value, ty, &Env::default()) else { return "NULL".to_owned() };
    match (value, ty) {
        (Datum::Bool(value), _) => value.to_string(),
        (Datum::Float(value), _) if value.get().is_finite() => text,
        (_, SqlType::Int2 | SqlType::Int4 | SqlType::Int8 | SqlType::Numeric(_)) => text,
        (_, SqlType::Text | SqlType::Varchar(_) | SqlType::Unknown) => quoted(&text),
        _ => format!("{}::{ty}", quoted(&text)),
    }
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
