//! Turns an expression into nodes, working out its constant parts on the way.
//!
//! A constant part that fails is not an error yet: it fails the rows that reach it.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::{is_null, not};

use super::membership::Members;
use super::shared::Slots;
use super::{Batch, IN_TIME_ZONE, Node, Operation, compare};
use crate::registry::{Call, Kernel, Operand};
use crate::resolve::overload_of;
use crate::script::Callable;
use crate::{Datum, Env, Expr, ExprKind, SqlError, SqlResult, SqlState, SqlType, Volatility, Zone, cast};

pub(super) fn compile(expr: &Expr, slots: &Slots, env: &Env) -> SqlResult<Node> {
    match &expr.kind {
        ExprKind::InList { value, list } => return compile_in_list(value, list, slots, env),
        ExprKind::Call { name, args } if name == IN_TIME_ZONE => return compile_in_zone(args, env),
        _ => {}
    }
    let mut operands = Vec::new();
    for child in expr.children() {
        operands.push(compile(child, slots, env)?);
    }
    compile_node(expr, operands, env).map(|node| node.shared(slots.get(&std::ptr::from_ref(expr))))
}

/// Kept apart from the recursion, whose frames must be small.
#[inline(never)]
fn compile_node(expr: &Expr, mut operands: Vec<Node>, env: &Env) -> SqlResult<Node> {
    let ty = &expr.ty;
    let node = match &expr.kind {
        ExprKind::Column(index) => return Ok(Node::leaf(Operation::Column(*index), ty)),
        ExprKind::Literal(value) => return Ok(Node::constant(value, ty)),
        ExprKind::Raise(error) => return Ok(Node::raise(error.clone(), ty)),
        ExprKind::Parameter(index) => {
            return Err(SqlError::new(SqlState::UndefinedParameter, format!("there is no parameter ${}", index + 1)));
        }
        ExprKind::Call { name, args } => return compile_call(name, args, operands, ty, env),
        ExprKind::Script { script, .. } => {
            let callable = Callable::new(script.clone());
            Node::applying(Box::new(move |args| callable.map(args)), operands, ty, false)
        }
        // A kernel reads its node's type as that of its result, so that type has to stay.
        ExprKind::Cast { value, .. }
            if cast::is_identity(&value.ty, ty) && !matches!(operands[0].operation, Operation::Apply { .. }) =>
        {
            return Ok(Node { ty: ty.clone(), ..operands.remove(0) });
        }
        &ExprKind::Cast { ref value, context } => {
            let cheap = !cast::can_fail(&value.ty, ty, context) && is_fixed_width(&value.ty) && is_fixed_width(ty);
            Node::applying(Box::new(move |args| cast::cast(args, context)), operands, ty, cheap)
        }
        &ExprKind::Compare { op, .. } => {
            let kernel: Kernel =
                Box::new(move |args| Ok(Arc::new(compare(op, &args.operands[0], &args.operands[1], args.len)?)));
            Node::applying(kernel, operands, ty, true)
        }
        ExprKind::Not(_) => {
            let kernel: Kernel =
                Box::new(|args| Ok(Arc::new(not(args.operands[0].broadcast(args.len)?.as_boolean())?)));
            Node::applying(kernel, operands, ty, true)
        }
        ExprKind::IsNull(_) => {
            let kernel: Kernel = Box::new(|args| Ok(Arc::new(is_null(&args.operands[0].broadcast(args.len)?)?)));
            Node::applying(kernel, operands, ty, true)
        }
        ExprKind::And(_) => Node::new(Operation::Connective { decisive: false }, operands, ty, true),
        ExprKind::Or(_) => Node::new(Operation::Connective { decisive: true }, operands, ty, true),
        ExprKind::Case { .. } => Node::new(Operation::Case, operands, ty, true),
        ExprKind::Coalesce(_) => Node::new(Operation::Coalesce, operands, ty, true),
        ExprKind::InList { .. } => unreachable!("a list is compiled without a node for each constant"),
    };
    Ok(node.folded(env))
}

fn compile_call(name: &str, args: &[Expr], operands: Vec<Node>, ty: &SqlType, env: &Env) -> SqlResult<Node> {
    let overload = overload_of(name, args)?;
    let constants: Vec<_> = operands.iter().map(Node::constant_value).collect();
    if overload.strict && constants.contains(&Some(Datum::Null)) {
        return Ok(Node::constant(&Datum::Null, ty));
    }
    let types: Vec<_> = args.iter().map(|arg| arg.ty.clone()).collect();
    let kernel = match overload.prepare(&Call { types: &types, constants: &constants, result: ty, env }) {
        Ok(kernel) => kernel,
        Err(error) => return Ok(Node::raise(error, ty)),
    };
    let cheap = (overload.infallible)(args) && types.iter().chain([ty]).all(is_fixed_width);
    let node = Node::applying(kernel, operands, ty, cheap);
    Ok(if overload.volatility == Volatility::Volatile { node } else { node.folded(env) })
}

fn compile_in_list(value: &Expr, list: &[Expr], slots: &Slots, env: &Env) -> SqlResult<Node> {
    let (mut operands, mut constants) = (vec![compile(value, slots, env)?], Vec::new());
    for member in list {
        if let Some(constant) = member.as_literal() {
            constants.push(constant.clone());
            continue;
        }
        let member = compile(member, slots, env)?;
        match member.constant_value() {
            Some(constant) => constants.push(constant),
            None => operands.push(member),
        }
    }
    let members = Members::new(&constants, &value.ty);
    Ok(Node::applying(Box::new(move |args| members.test(args)), operands, &SqlType::Bool, true).folded(env))
}

fn compile_in_zone(args: &[Expr], env: &Env) -> SqlResult<Node> {
    let [Expr { kind: ExprKind::Literal(Datum::Text(zone)), .. }, value] = args else {
        return Err(SqlError::internal(format!("{IN_TIME_ZONE} takes a literal zone and a value")));
    };
    let env = env.in_zone(Zone::parse(zone)?);
    Ok(Node::new(Operation::Within(env.clone()), vec![compile(value, &Slots::new(), &env)?], &value.ty, true)
        .folded(&env))
}

fn is_fixed_width(ty: &SqlType) -> bool {
    *ty == SqlType::Bool || ty.arrow_type().is_primitive()
}

impl Node {
    /// `cheap` is what `eager` says of the operation alone.
    fn new(operation: Operation, operands: Vec<Node>, ty: &SqlType, cheap: bool) -> Self {
        Self { eager: cheap && operands.iter().all(|operand| operand.eager), operation, operands, ty: ty.clone() }
    }

    fn leaf(operation: Operation, ty: &SqlType) -> Self {
        Self::new(operation, Vec::new(), ty, true)
    }

    fn constant(value: &Datum, ty: &SqlType) -> Self {
        Self::leaf(Operation::Constant(Operand::constant(value, ty)), ty)
    }

    fn raise(error: SqlError, ty: &SqlType) -> Self {
        Self::new(Operation::Raise(error), Vec::new(), ty, false)
    }

    fn applying(kernel: Kernel, operands: Vec<Node>, ty: &SqlType, cheap: bool) -> Self {
        let types = operands.iter().map(|operand| operand.ty.clone()).collect();
        Self::new(Operation::Apply { kernel, types }, operands, ty, cheap)
    }

    fn constant_value(&self) -> Option<Datum> {
        match &self.operation {
            Operation::Constant(value) => Some(value.datum(0)),
            _ => None,
        }
    }

    fn shared(self, slot: Option<&usize>) -> Self {
        match (slot, &self.operation) {
            (Some(slot), Operation::Apply { .. }) => {
                let ty = self.ty.clone();
                Self::new(Operation::Shared(*slot), vec![self], &ty, true)
            }
            _ => self,
        }
    }

    fn folded(self, env: &Env) -> Self {
        if !self
            .operands
            .iter()
            .all(|operand| matches!(operand.operation, Operation::Constant(_) | Operation::Raise(_)))
        {
            return self;
        }
        match self.evaluate(&Batch { columns: &[], shared: &[], selection: None, len: 1, env }) {
            Ok(value) => Self::leaf(Operation::Constant(Operand { constant: true, ..value }), &self.ty),
            Err(error) => Self::raise(error, &self.ty),
        }
    }
}
