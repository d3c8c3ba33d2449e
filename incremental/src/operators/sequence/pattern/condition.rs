//! Decides whether a partial match can take a row for a variable.
//!
//! The parts that read one row were computed with their batch. What is left relates several rows, and
//! is interpreted on single values.

use std::borrow::Cow;

use arrow::buffer::BooleanBuffer;
use millrace_scalar::{Comparison, Datum, Env, Evaluator, Expr, ExprKind, SqlResult, SqlType, Volatility};

use super::arithmetic::{Shortcut, compare, shortcut};
use super::registers::{Registers, Taken};
use super::values::{Cell, Values};

pub(super) struct Condition {
    /// In the order in which they were written.
    conjuncts: Vec<Conjunct>,
}

struct Conjunct {
    node: Node,
    /// Where it is true in the batch, if it reads only its own row and never failed.
    truth: Option<BooleanBuffer>,
}

enum Node {
    Constant(Cell),
    Value(usize),
    Register(usize),
    Compare(Comparison, Box<[Node; 2]>),
    /// `OR` if the value that decides is true, and `AND` if it is false.
    Connective(bool, Vec<Node>),
    Not(Box<Node>),
    IsNull(Box<Node>),
    Coalesce(Vec<Node>),
    Case(Vec<(Node, Node)>, Box<Node>),
    Apply(Box<Application>),
}

struct Application {
    operands: Vec<(Node, SqlType)>,
    shortcut: Option<Shortcut>,
    /// Takes the operands as a batch of one row.
    general: Evaluator,
}

#[derive(Clone, Copy)]
struct Scope<'a> {
    registers: &'a Registers,
    cells: &'a [Cell],
    taken: Taken<'a>,
}

impl Condition {
    pub fn new(condition: &Expr, variable: usize, registers: &Registers, env: &Env) -> SqlResult<Self> {
        let compile = |expr: &Expr| Node::new(expr, &|register| registers.as_value(register, variable), env);
        let nodes = match &condition.kind {
            ExprKind::And(conjuncts) => conjuncts.iter().map(compile).collect::<SqlResult<_>>()?,
            _ if *condition == Expr::bool(true) => Vec::new(),
            _ => vec![compile(condition)?],
        };
        Ok(Self { conjuncts: nodes.into_iter().map(|node| Conjunct { node, truth: None }).collect() })
    }

    pub fn prepare(&mut self, values: &Values) {
        for conjunct in &mut self.conjuncts {
            if let Node::Value(value) = conjunct.node {
                conjunct.truth = values.truth(value);
            }
        }
    }

    #[inline]
    pub fn holds(&self, registers: &Registers, cells: &[Cell], taken: Taken) -> SqlResult<bool> {
        for conjunct in &self.conjuncts {
            let holds = match &conjunct.truth {
                Some(truth) => truth.value(taken.row),
                None => conjunct.node.truth(Scope { registers, cells, taken })? == Some(true),
            };
            if !holds {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Node {
    fn new(expr: &Expr, as_value: &dyn Fn(usize) -> Option<usize>, env: &Env) -> SqlResult<Self> {
        let one = |expr: &Expr| Self::new(expr, as_value, env);
        let all = |exprs: &[Expr]| exprs.iter().map(one).collect::<SqlResult<Vec<_>>>();
        let read = |register: usize| as_value(register).map_or(Self::Register(register), Self::Value);
        let columns = expr.columns();
        Ok(match &expr.kind {
            _ if columns.is_empty() && expr.volatility() != Volatility::Volatile => {
                Self::Constant(millrace_scalar::evaluate_constant(expr, env))
            }
            ExprKind::Column(register) => read(*register),
            ExprKind::Compare { op, left, right } => Self::Compare(*op, Box::new([one(left)?, one(right)?])),
            ExprKind::And(operands) => Self::Connective(false, all(operands)?),
            ExprKind::Or(operands) => Self::Connective(true, all(operands)?),
            ExprKind::Not(operand) => Self::Not(Box::new(one(operand)?)),
            ExprKind::IsNull(operand) => Self::IsNull(Box::new(one(operand)?)),
            ExprKind::Coalesce(operands) => Self::Coalesce(all(operands)?),
            ExprKind::Case { branches, otherwise } => {
                let branches = branches.iter().map(|(condition, result)| Ok((one(condition)?, one(result)?)));
                Self::Case(branches.collect::<SqlResult<_>>()?, Box::new(one(otherwise)?))
            }
            _ => {
                let (shortcut, mut general, mut operands) = (shortcut(expr), expr.clone(), Vec::new());
                if shortcut.is_some() {
                    for (index, child) in general.children_mut().into_iter().enumerate() {
                        operands.push((one(child)?, child.ty.clone()));
                        child.kind = ExprKind::Column(index);
                    }
                } else {
                    general.rewrite(&mut |leaf| {
                        if let ExprKind::Column(column) = &mut leaf.kind {
                            operands.push((read(std::mem::replace(column, operands.len())), leaf.ty.clone()));
                        }
                    });
                }
                Self::Apply(Box::new(Application { operands, shortcut, general: Evaluator::new(&general, env)? }))
            }
        })
    }

    fn truth(&self, scope: Scope) -> SqlResult<Option<bool>> {
        Ok(match self {
            Self::Compare(op, sides) => {
                let (left, right) = (sides[0].value(scope)?, sides[1].value(scope)?);
                let order = compare(&left, &right);
                match op {
                    Comparison::Distinct => Some(order.is_ne()),
                    Comparison::NotDistinct => Some(order.is_eq()),
                    _ if left.is_null() || right.is_null() => None,
                    Comparison::Eq => Some(order.is_eq()),
                    Comparison::NotEq => Some(order.is_ne()),
                    Comparison::Lt => Some(order.is_lt()),
                    Comparison::LtEq => Some(order.is_le()),
                    Comparison::Gt => Some(order.is_gt()),
                    Comparison::GtEq => Some(order.is_ge()),
                }
            }
            Self::Connective(decisive, operands) => {
                let mut result = Some(!decisive);
                for operand in operands {
                    match operand.truth(scope)? {
                        Some(value) if value == *decisive => return Ok(Some(value)),
                        Some(_) => {}
                        None => result = None,
                    }
                }
                result
            }
            Self::Not(operand) => operand.truth(scope)?.map(|value| !value),
            Self::IsNull(operand) => Some(operand.value(scope)?.is_null()),
            _ => match *self.value(scope)? {
                Datum::Bool(value) => Some(value),
                _ => None,
            },
        })
    }

    fn value<'a>(&'a self, scope: Scope<'a>) -> SqlResult<Cow<'a, Datum>> {
        let borrowed = |cell: &'a Cell| cell.as_ref().map(Cow::Borrowed).map_err(Clone::clone);
        match self {
            Self::Constant(cell) => borrowed(cell),
            Self::Value(value) => scope.taken.values.get(*value, scope.taken.row).map(Cow::Owned),
            Self::Register(register) => match scope.registers.peek(scope.cells, *register, scope.taken) {
                Cow::Borrowed(cell) => borrowed(cell),
                Cow::Owned(cell) => cell.map(Cow::Owned),
            },
            Self::Coalesce(operands) => {
                let mut values = operands.iter().map(|operand| operand.value(scope));
                values.find(|value| !value.as_ref().is_ok_and(|it| it.is_null())).unwrap_or(Ok(Cow::Owned(Datum::Null)))
            }
            Self::Case(branches, otherwise) => {
                for (condition, result) in branches {
                    if condition.truth(scope)? == Some(true) {
                        return result.value(scope);
                    }
                }
                otherwise.value(scope)
            }
            Self::Apply(application) => application.value(scope).map(Cow::Owned),
            _ => Ok(Cow::Owned(self.truth(scope)?.map_or(Datum::Null, Datum::Bool))),
        }
    }
}

impl Application {
    fn value(&self, scope: Scope) -> Cell {
        let operands = self.operands.iter().map(|(operand, _)| operand.value(scope));
        let operands = operands.collect::<SqlResult<smallvec::SmallVec<[_; 2]>>>()?;
        if let Some(shortcut) = &self.shortcut {
            if operands.iter().any(|operand| operand.is_null()) {
                return Ok(Datum::Null);
            } else if let Some(value) = shortcut(&operands[0], &operands[operands.len() - 1]) {
                return Ok(value);
            }
        }
        let columns = operands.iter().zip(&self.operands).map(|(value, (_, ty))| Datum::to_array([&**value], ty));
        Ok(Datum::from_array(&self.general.evaluate(&columns.collect::<Vec<_>>(), 1)?, 0))
    }
}
