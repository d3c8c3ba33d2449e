//! The growing list of a plan's nodes, and the clean-up that makes a plan of it.

use std::collections::HashMap;

use millrace_incremental::plan::{Node, NodeId, Op};
use millrace_scalar::{Expr, ExprKind};

use crate::logical::predicates::is_volatile;

#[derive(Default)]
pub(super) struct Nodes {
    list: Vec<Node>,
    known: HashMap<Node, NodeId>,
}

impl Nodes {
    pub fn all(&self) -> &[Node] {
        &self.list
    }

    /// Returns an earlier node if that gives the same rows.
    pub fn add(&mut self, node: Node) -> NodeId {
        if let Op::Project(exprs) = &node.op
            && is_identity(exprs, &self.list[node.inputs[0]])
        {
            return node.inputs[0];
        }
        if let Some(&id) = self.known.get(&node) {
            return id;
        }
        if !calls_volatile(&node.op) {
            self.known.insert(node.clone(), self.list.len());
        }
        self.list.push(node);
        self.list.len() - 1
    }
}

fn is_identity(exprs: &[Expr], input: &Node) -> bool {
    let passes = |(index, expr): (usize, &Expr)| expr.as_column() == Some(index) && expr.ty == input.types[index];
    exprs.len() == input.types.len() && exprs.iter().enumerate().all(passes)
}

fn calls_volatile(op: &Op) -> bool {
    match op {
        Op::Project(exprs) => exprs.iter().any(is_volatile),
        Op::Filter(predicate) => is_volatile(predicate),
        Op::Join(join) => join.residual.iter().any(is_volatile),
        Op::Expand { calls, .. } => calls.iter().flat_map(|call| &call.args).any(is_volatile),
        Op::Recursive(recursive) => recursive.step.nodes.iter().any(|node| calls_volatile(&node.op)),
        _ => false,
    }
}

/// The nodes that the last one needs, with adjacent projections made one.
pub(super) fn tidy(nodes: &[Node]) -> Vec<Node> {
    let mut nodes = nodes.to_vec();
    let readers = count_readers(&nodes);
    for id in 0..nodes.len() {
        let [input] = nodes[id].inputs[..] else { continue };
        if let (Op::Project(upper), Op::Project(lower)) = (&nodes[id].op, &nodes[input].op)
            && let Some(fused) = fuse(upper, lower, readers[input])
        {
            nodes[id].op = Op::Project(fused);
            nodes[id].inputs = nodes[input].inputs.clone();
        }
    }
    let readers = count_readers(&nodes);
    let (mut kept, mut new_ids) = (Nodes::default(), vec![0; nodes.len()]);
    for (id, mut node) in nodes.into_iter().enumerate().filter(|(id, _)| readers[*id] > 0) {
        node.inputs.iter_mut().for_each(|input| *input = new_ids[*input]);
        new_ids[id] = kept.add(node);
    }
    kept.list.truncate(new_ids[new_ids.len() - 1] + 1);
    kept.list
}

/// Counts only readers that the result needs, and one for the result itself.
fn count_readers(nodes: &[Node]) -> Vec<usize> {
    let mut readers = vec![0; nodes.len()];
    readers[nodes.len() - 1] = 1;
    for (id, node) in nodes.iter().enumerate().rev() {
        if readers[id] > 0 {
            node.inputs.iter().for_each(|&input| readers[input] += 1);
        }
    }
    readers
}

/// One projection for two, if each expression of `lower` is still evaluated once on every row.
fn fuse(upper: &[Expr], lower: &[Expr], lower_readers: usize) -> Option<Vec<Expr>> {
    let mut reads = vec![0; lower.len()];
    upper.iter().flat_map(Expr::columns).for_each(|column| reads[column] += 1);
    let survives = |(index, expr): (usize, &Expr)| {
        matches!(expr.kind, ExprKind::Column(_) | ExprKind::Literal(_))
            || (lower_readers == 1 && reads[index] == 1 && upper.iter().any(|expr| expr.as_column() == Some(index)))
    };
    lower.iter().enumerate().all(survives).then(|| {
        let mut fused = upper.to_vec();
        for expr in &mut fused {
            expr.rewrite(&mut |expr| {
                if let Some(column) = expr.as_column() {
                    expr.kind = lower[column].kind.clone();
                }
            });
        }
        fused
    })
}
