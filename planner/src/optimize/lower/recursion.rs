//! Makes a nested plan of the part of a recursive step that depends on the working table.
//!
//! Whatever else the step reads is computed once, outside it, and becomes an input.

use std::collections::HashMap;

use millrace_incremental::plan::{self, Node, NodeId, Op};

use super::{Lowered, Lowering};
use crate::logical::{ColumnId, Facts, Recursive, Rel};

impl Lowering<'_> {
    /// Adds a placeholder, told apart from those of enclosing recursions by its id.
    pub(super) fn working_table(&mut self, id: usize, columns: &[ColumnId]) -> Lowered {
        let placeholder = self.add(Op::StepInput(id), Vec::new(), columns.to_vec(), Facts::default());
        let node = *self.working_tables.entry(id).or_insert(placeholder.node);
        Lowered { node, ..placeholder }
    }

    pub(super) fn recursive(&mut self, rel: &Rel, recursive: &Recursive) -> Lowered {
        let base = self.query(&recursive.base);
        let result = self.query(&recursive.step).node;
        let working = self.working_tables.get(&recursive.id).copied();
        let all = self.nodes.all();
        let (mut inputs, mut step) = (vec![base.node], Vec::new());
        let mut in_step: HashMap<NodeId, NodeId> = HashMap::new();
        let leaf = |input, node: &Node| Node { op: Op::StepInput(input), inputs: Vec::new(), ..node.clone() };
        let dependent = dependent_nodes(all, working, result);
        for id in (0..=result).filter(|&id| dependent[id]) {
            let mut node = if Some(id) == working { leaf(0, &all[id]) } else { all[id].clone() };
            for input in &mut node.inputs {
                let outer = *input;
                *input = *in_step.entry(outer).or_insert_with(|| {
                    step.push(leaf(inputs.len(), &all[outer]));
                    inputs.push(outer);
                    step.len() - 1
                });
            }
            in_step.insert(id, step.len());
            step.push(node);
        }
        if step.is_empty() {
            // A step that was proved to give nothing.
            step.push(leaf(1, &all[result]));
            inputs.push(result);
        }
        let op = Op::Recursive(plan::Recursive { step: self.plan(&step), distinct: recursive.distinct });
        self.add(op, inputs, recursive.columns.clone(), self.builder.node_facts(rel, Vec::new()))
    }
}

/// Marks the nodes on a path from `working` to `result`.
fn dependent_nodes(nodes: &[Node], working: Option<NodeId>, result: NodeId) -> Vec<bool> {
    let mut reached = vec![false; result + 1];
    for id in 0..=result {
        reached[id] = Some(id) == working || nodes[id].inputs.iter().any(|&input| reached[input]);
    }
    let mut on_path = vec![false; result + 1];
    on_path[result] = reached[result];
    for id in (0..=result).rev() {
        if on_path[id] {
            nodes[id].inputs.iter().for_each(|&input| on_path[input] = reached[input]);
        }
    }
    on_path
}
