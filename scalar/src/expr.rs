//! Typed expressions, as plain data.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::script::Script;
use crate::{Datum, SqlError, SqlType};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Expr {
    pub kind: ExprKind,
    pub ty: SqlType,
}

/// Operands already have the types that their operator needs: every conversion is a `Cast`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ExprKind {
    /// In a plan, a position in the input. Inside the planner, a number unique in the statement.
    Column(usize),
    Literal(Datum),
    /// `$1` is 0. Only a statement that is being described has these.
    Parameter(usize),
    /// A function or operator, found by its name and the types of its arguments.
    Call {
        name: String,
        args: Vec<Expr>,
    },
    /// A function in JavaScript, whose value follows from its arguments.
    Script {
        script: Arc<Script>,
        args: Vec<Expr>,
    },
    Cast {
        value: Box<Expr>,
        context: CastContext,
    },
    /// Both sides have the same Arrow type.
    Compare {
        op: Comparison,
        left: Box<Expr>,
        right: Box<Expr>,
    },
    /// A later operand raises no error on a row that an earlier one decided.
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    InList {
        value: Box<Expr>,
        list: Vec<Expr>,
    },
    /// A branch raises no error on a row that does not take it.
    Case {
        branches: Vec<(Expr, Expr)>,
        otherwise: Box<Expr>,
    },
    Coalesce(Vec<Expr>),
    /// Fails on every row that reaches it.
    Raise(SqlError),
}

/// Where a conversion happens. Each context allows the casts of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CastContext {
    Implicit,
    Assignment,
    Explicit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Comparison {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
    Distinct,
    NotDistinct,
}

macro_rules! children {
    ($kind:expr, $iter:ident $(, $mutable:tt)?) => {
        match $kind {
            ExprKind::Column(_) | ExprKind::Literal(_) | ExprKind::Parameter(_) | ExprKind::Raise(_) => Vec::new(),
            ExprKind::Call { args, .. } | ExprKind::And(args) | ExprKind::Or(args) | ExprKind::Coalesce(args) => {
                args.$iter().collect()
            }
            ExprKind::Script { args, .. } => args.$iter().collect(),
            ExprKind::Cast { value, .. } | ExprKind::Not(value) | ExprKind::IsNull(value) => vec![value],
            ExprKind::Compare { left, right, .. } => vec![left, right],
            ExprKind::InList { value, list } => std::iter::once(&$($mutable)? **value).chain(list).collect(),
            ExprKind::Case { branches, otherwise } => branches
                .$iter()
                .flat_map(|(condition, result)| [condition, result])
                .chain([&$($mutable)? **otherwise])
                .collect(),
        }
    };
}

impl Expr {
    pub fn column(index: usize, ty: SqlType) -> Self {
        Self { kind: ExprKind::Column(index), ty }
    }

    pub fn literal(value: Datum, ty: SqlType) -> Self {
        Self { kind: ExprKind::Literal(value), ty }
    }

    pub fn null(ty: SqlType) -> Self {
        Self::literal(Datum::Null, ty)
    }

    pub fn bool(value: bool) -> Self {
        Self::literal(Datum::Bool(value), SqlType::Bool)
    }

    pub fn compare(op: Comparison, left: Expr, right: Expr) -> Self {
        Self { kind: ExprKind::Compare { op, left: Box::new(left), right: Box::new(right) }, ty: SqlType::Bool }
    }

    pub fn and(mut operands: Vec<Expr>) -> Self {
        match operands.len() {
            0 => Self::bool(true),
            1 => operands.remove(0),
            _ => Self { kind: ExprKind::And(operands), ty: SqlType::Bool },
        }
    }

    pub fn or(mut operands: Vec<Expr>) -> Self {
        match operands.len() {
            0 => Self::bool(false),
            1 => operands.remove(0),
            _ => Self { kind: ExprKind::Or(operands), ty: SqlType::Bool },
        }
    }

    pub fn negated(self) -> Self {
        Self { kind: ExprKind::Not(Box::new(self)), ty: SqlType::Bool }
    }

    pub fn null_test(self) -> Self {
        Self { kind: ExprKind::IsNull(Box::new(self)), ty: SqlType::Bool }
    }

    pub fn case(branches: Vec<(Expr, Expr)>, otherwise: Expr) -> Self {
        Self { ty: otherwise.ty.clone(), kind: ExprKind::Case { branches, otherwise: Box::new(otherwise) } }
    }

    pub fn as_column(&self) -> Option<usize> {
        match self.kind {
            ExprKind::Column(index) => Some(index),
            _ => None,
        }
    }

    pub fn as_literal(&self) -> Option<&Datum> {
        match &self.kind {
            ExprKind::Literal(value) => Some(value),
            _ => None,
        }
    }

    pub fn children(&self) -> Vec<&Expr> {
        children!(&self.kind, iter)
    }

    pub fn children_mut(&mut self) -> Vec<&mut Expr> {
        children!(&mut self.kind, iter_mut, mut)
    }

    /// Visits this expression and all below it, parents first.
    pub fn visit(&self, visitor: &mut dyn FnMut(&Expr)) {
        visitor(self);
        self.children().into_iter().for_each(|child| child.visit(visitor));
    }

    /// Rewrites this expression and all below it, children first.
    pub fn rewrite(&mut self, rewriter: &mut dyn FnMut(&mut Expr)) {
        self.children_mut().into_iter().for_each(|child| child.rewrite(rewriter));
        rewriter(self);
    }

    /// The columns read, in ascending order.
    pub fn columns(&self) -> Vec<usize> {
        let mut columns = Vec::new();
        self.visit(&mut |expr| columns.extend(expr.as_column()));
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    pub fn renumber_columns(&mut self, renumber: &dyn Fn(usize) -> usize) {
        self.rewrite(&mut |expr| {
            if let ExprKind::Column(index) = &mut expr.kind {
                *index = renumber(*index);
            }
        });
    }
}
