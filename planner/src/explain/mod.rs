//! `EXPLAIN`: a plan as text.

mod operators;
mod sequence;
mod state;

use std::collections::HashMap;

use millrace_incremental::plan::{Node, NodeId, Op, Plan, RelationId};

use self::operators::{Describer, Description};
use crate::catalog::Catalog;
use crate::optimize::Purpose;

/// What a stored relation and its columns are called.
#[derive(Clone, Debug, Default)]
pub struct RelationNames {
    pub name: String,
    pub columns: Vec<String>,
}

impl RelationNames {
    pub fn of(catalog: &dyn Catalog, id: RelationId) -> Self {
        catalog.get(id).map_or_else(Self::default, |relation| Self {
            name: relation.name.to_string(),
            columns: relation.columns.iter().map(|column| column.name.clone()).collect(),
        })
    }
}

/// What [`explain`] says of each node of a maintained plan, in the plan's order.
pub fn operator_lines(plan: &Plan, names: &dyn Fn(RelationId) -> RelationNames) -> Vec<String> {
    let mut printer =
        Printer { purpose: Purpose::Maintained, describer: Describer::new(plan, names), lines: Vec::new(), labels: 0 };
    let descriptions = printer.describer.describe(plan, &[]);
    (0..plan.nodes.len()).map(|id| printer.node_text(plan, id, &descriptions)).collect()
}

/// One line for each operator, with its inputs indented below it.
///
/// A maintained plan also shows where rows change workers, what each operator keeps, and in brackets
/// what is known of its rows wherever that changes.
pub fn explain(plan: &Plan, purpose: Purpose, names: &dyn Fn(RelationId) -> RelationNames) -> Vec<String> {
    let mut printer = Printer { purpose, describer: Describer::new(plan, names), lines: Vec::new(), labels: 0 };
    printer.print(plan, &[], 0);
    printer.lines
}

struct Printer<'a> {
    purpose: Purpose,
    describer: Describer<'a>,
    lines: Vec<String>,
    labels: usize,
}

enum Item {
    Node(NodeId),
    Exchange(String, NodeId),
    Step(NodeId),
}

impl Printer<'_> {
    /// `step_inputs` names the columns of each input, if `plan` is a recursive step.
    fn print(&mut self, plan: &Plan, step_inputs: &[Vec<String>], depth: usize) {
        let descriptions = self.describer.describe(plan, step_inputs);
        let result = plan.nodes.len() - 1;
        let shown = |mut id: NodeId| {
            while id != result && only_selects(&plan.nodes[id]) {
                id = plan.nodes[id].inputs[0];
            }
            id
        };
        let mut readers = vec![0; plan.nodes.len()];
        let shown_nodes = plan.nodes.iter().enumerate().filter(|(id, _)| shown(*id) == *id);
        shown_nodes.flat_map(|(_, node)| &node.inputs).for_each(|&input| readers[shown(input)] += 1);

        let mut labels = HashMap::new();
        let mut pending = vec![(Item::Node(result), depth)];
        while let Some((item, depth)) = pending.pop() {
            match item {
                Item::Exchange(text, id) => {
                    self.line(depth, text);
                    pending.push((Item::Node(id), depth + 1));
                }
                Item::Step(id) => self.print_step(&plan.nodes[id], &descriptions, depth),
                Item::Node(id) if labels.contains_key(&id) => self.line(depth, format!("Reuse #{}", labels[&id])),
                Item::Node(id) => {
                    let node = &plan.nodes[id];
                    let mut text = self.node_text(plan, id, &descriptions);
                    if readers[id] > 1 && !node.inputs.is_empty() {
                        self.labels += 1;
                        labels.insert(id, self.labels);
                        text = format!("#{} {text}", self.labels);
                    }
                    self.line(depth, text);
                    if matches!(node.op, Op::Recursive(_)) {
                        pending.push((Item::Step(id), depth + 1));
                    }
                    for (port, &input) in node.inputs.iter().enumerate().rev() {
                        let is_exchanged = self.purpose == Purpose::Maintained && step_inputs.is_empty();
                        let item = match state::exchange(&node.op, port, &descriptions[input].columns) {
                            Some(text) if is_exchanged => Item::Exchange(text, shown(input)),
                            _ => Item::Node(shown(input)),
                        };
                        pending.push((item, depth + 1));
                    }
                }
            }
        }
    }

    fn print_step(&mut self, node: &Node, descriptions: &[Description], depth: usize) {
        let Op::Recursive(recursive) = &node.op else { return };
        let mut inputs: Vec<_> = node.inputs.iter().map(|&input| descriptions[input].columns.clone()).collect();
        inputs[0] = (1..=inputs[0].len()).map(|number| format!("working.column{number}")).collect();
        inputs[0].push("round".into());
        self.line(depth, "Step".into());
        self.print(&recursive.step, &inputs, depth + 1);
    }

    fn node_text(&self, plan: &Plan, id: NodeId, descriptions: &[Description]) -> String {
        let node = &plan.nodes[id];
        let mut parts = vec![descriptions[id].text.clone()];
        if self.purpose == Purpose::Maintained {
            let facts = |id: NodeId| state::facts(&plan.nodes[id], &descriptions[id].columns);
            parts.extend(facts(id).filter(|own| node.inputs.iter().all(|&input| facts(input).as_ref() != Some(own))));
            let inputs: Vec<_> = node.inputs.iter().map(|&id| (&plan.nodes[id], &*descriptions[id].columns)).collect();
            parts.extend(state::kept(&node.op, &inputs).map(|kept| format!("keeps: {kept}")));
            parts.extend(state::timing(&node.timing, &inputs));
        }
        parts.extend(state::keyless_cost(plan, node).map(|cost| format!("no key: {cost}")));
        parts.join("    ")
    }

    fn line(&mut self, depth: usize, text: String) {
        self.lines.push("  ".repeat(depth) + &text);
    }
}

fn only_selects(node: &Node) -> bool {
    matches!(&node.op, Op::Project(exprs) if exprs.iter().all(|expr| expr.as_column().is_some()))
}

fn list(columns: &[usize], names: &[String]) -> String {
    columns.iter().map(|&column| names[column].as_str()).collect::<Vec<_>>().join(", ")
}

fn rows(count: u64) -> String {
    if count == 1 { "1 row".into() } else { format!("{count} rows") }
}
