//! Lowers the algebra to a plan, whose columns are positions and whose identical nodes are one.
//!
//! An operator with state is given only the columns that it or its readers use, in the order of
//! their numbers, which does not depend on the order of the joins below it.

mod join;
mod nodes;
mod recursion;
mod time;

use std::collections::HashMap;

use millrace_incremental::plan::{self, NodeId, Op, Plan, SortKey};
use millrace_scalar::{Env, Expr};

use self::nodes::Nodes;
use super::read_indexes::index_read;
use super::{Forest, Purpose};
use crate::logical::{Builder, ColumnId, ColumnSet, Facts, Query, Rel, SharedId};

pub(super) fn lower(forest: &Forest, purpose: Purpose, env: &Env) -> Plan {
    let mut lowering = Lowering {
        builder: &forest.builder,
        aging: &forest.aging,
        purpose,
        env,
        nodes: Nodes::default(),
        shared: HashMap::new(),
        working_tables: HashMap::new(),
    };
    let result = lowering.query(&forest.result);
    lowering.plan(&lowering.nodes.all()[..=result.node])
}

struct Lowering<'a> {
    builder: &'a Builder,
    aging: &'a ColumnSet,
    purpose: Purpose,
    env: &'a Env,
    nodes: Nodes,
    shared: HashMap<SharedId, Lowered>,
    working_tables: HashMap<usize, NodeId>,
}

/// A node, and the column that each of its positions holds.
#[derive(Clone)]
struct Lowered {
    node: NodeId,
    layout: Vec<ColumnId>,
    facts: Facts,
}

impl Lowered {
    fn position(&self, column: ColumnId) -> usize {
        position(&self.layout, column)
    }

    fn positions(&self, columns: &[ColumnId]) -> Vec<usize> {
        columns.iter().map(|&column| self.position(column)).collect()
    }

    fn sort_keys(&self, order: &[SortKey]) -> Vec<SortKey> {
        order.iter().map(|key| SortKey { column: self.position(key.column), ..*key }).collect()
    }

    fn aggregate_calls(&self, calls: &[(ColumnId, plan::AggregateCall)]) -> Vec<plan::AggregateCall> {
        let lower = |(_, call): &(ColumnId, plan::AggregateCall)| plan::AggregateCall {
            args: self.positions(&call.args),
            filter: call.filter.map(|filter| self.position(filter)),
            order: self.sort_keys(&call.order),
            ..call.clone()
        };
        calls.iter().map(lower).collect()
    }

    fn expr(&self, expr: &Expr) -> Expr {
        positional(expr, &self.layout)
    }
}

fn position(layout: &[ColumnId], column: ColumnId) -> usize {
    layout.iter().position(|&held| held == column).expect("a decorrelated node reads only its input")
}

fn positional(expr: &Expr, layout: &[ColumnId]) -> Expr {
    let mut expr = expr.clone();
    expr.renumber_columns(&|column| position(layout, column));
    expr
}

impl Lowering<'_> {
    /// The plan of the last of `nodes`.
    fn plan(&self, nodes: &[plan::Node]) -> Plan {
        Plan::new(nodes::tidy(nodes), self.env.zone.to_string())
    }

    fn query(&mut self, query: &Query) -> Lowered {
        let lowered = self.rel(&query.rel, &query.columns.iter().copied().collect());
        self.project(&lowered, query.columns.clone(), &[])
    }

    /// Gives at least those of `needed` that `rel` has.
    fn rel(&mut self, rel: &Rel, needed: &ColumnSet) -> Lowered {
        let read = || needed | &rel.columns_read();
        match rel {
            Rel::Scan { .. } => self.scan(rel, &[]),
            Rel::Values { columns, rows } => {
                let literal = |expr: &Expr| expr.as_literal().expect("other values are computed by a map").clone();
                let op = Op::Values(rows.iter().map(|row| row.iter().map(literal).collect()).collect());
                self.node(rel, op, Vec::new(), columns.clone())
            }
            Rel::Shared { id, columns } => self.shared(*id, columns),
            Rel::WorkingTable { id, columns } => self.working_table(*id, columns),
            Rel::Map { input, columns } => {
                let mut input = self.rel(input, &read());
                input.facts = self.builder.node_facts(rel, vec![input.facts]);
                let kept = input.layout.iter().copied().filter(|column| needed.contains(column)).collect();
                self.project(&input, kept, columns)
            }
            Rel::Filter { input, predicates } => self.filter(rel, input, predicates, needed),
            Rel::Expand { input, calls, columns, ordinality } => {
                let input = self.narrowed(input, &read());
                let mut calls = calls.clone();
                calls.iter_mut().flat_map(|call| &mut call.args).for_each(|arg| *arg = input.expr(arg));
                let layout = input.layout.iter().chain(columns).chain(ordinality).copied().collect();
                self.node(rel, Op::Expand { calls, ordinality: ordinality.is_some() }, vec![input], layout)
            }
            Rel::Repeat { input, count } => {
                let input = self.narrowed(input, &read());
                self.node(rel, Op::Repeat { count: input.position(*count) }, vec![input.clone()], input.layout)
            }
            Rel::Union { inputs, columns } => {
                let inputs = inputs.iter().map(|input| self.query(input)).collect();
                self.node(rel, Op::Union, inputs, columns.clone())
            }
            Rel::Join { kind, left, right, on } => self.join(rel, *kind, [left, right], on, &(needed | self.aging)),
            Rel::Lookup { kind, left, right, on } => self.join(rel, *kind, [left, right], on, needed),
            Rel::Sessions { .. } | Rel::AsOf { .. } | Rel::ClockFilter { .. } => self.timed(rel, &read()),
            Rel::Sequence { input, reads, sequence, columns } => {
                let input = self.rel(input, &rel.columns_read());
                let input = self.project(&input, reads.clone(), &[]);
                self.node(rel, Op::Sequence(sequence.clone()), vec![input], columns.clone())
            }
            Rel::Aggregate { input, keys, calls } => {
                let input = self.narrowed(input, &rel.columns_read());
                let op = plan::Aggregate { keys: input.positions(keys), calls: input.aggregate_calls(calls) };
                let layout = keys.iter().chain(rel.defined()).copied().collect();
                self.node(rel, Op::Aggregate(op), vec![input], layout)
            }
            Rel::TopN { input, top } => {
                let input = self.narrowed(input, &(&read() | self.aging));
                let op = plan::TopN {
                    partition: input.positions(&top.partition),
                    order: input.sort_keys(&top.order),
                    ranking: top.ranking,
                    offset: top.offset,
                    limit: top.limit,
                    with_rank: top.rank.is_some(),
                };
                let layout = input.layout.iter().copied().chain(top.rank).collect();
                self.node(rel, Op::TopN(op), vec![input], layout)
            }
            Rel::Window { input, partition, order, calls } => {
                let input = self.narrowed(input, &read());
                let lower_call = |(_, call): &(ColumnId, plan::WindowCall)| plan::WindowCall {
                    args: input.positions(&call.args),
                    filter: call.filter.map(|filter| input.position(filter)),
                    ..call.clone()
                };
                let calls = calls.iter().map(lower_call).collect();
                let op = plan::Window { partition: input.positions(partition), order: input.sort_keys(order), calls };
                let layout = input.layout.iter().chain(rel.defined()).copied().collect();
                self.node(rel, Op::Window(op), vec![input], layout)
            }
            Rel::Recursive(recursive) => self.recursive(rel, recursive),
            Rel::Dependent { .. } => unreachable!("decorrelation leaves no dependent join"),
        }
    }

    /// Gives exactly those of `needed` that `rel` has.
    fn narrowed(&mut self, rel: &Rel, needed: &ColumnSet) -> Lowered {
        let lowered = self.rel(rel, needed);
        let kept: ColumnSet = lowered.layout.iter().copied().filter(|column| needed.contains(column)).collect();
        self.project(&lowered, kept.into_iter().collect(), &[])
    }

    /// `predicates` are those of the filter just above.
    fn scan(&mut self, rel: &Rel, predicates: &[Expr]) -> Lowered {
        let Rel::Scan { relation, columns } = rel else { unreachable!("called for a scan") };
        let index = (self.purpose == Purpose::OneOff).then(|| index_read(relation, columns, predicates, self.env));
        let (columns, layout) = columns.iter().copied().unzip();
        let scan =
            plan::Scan { relation: relation.id, columns, index: index.flatten(), changes: relation.changes.clone() };
        self.node(rel, Op::Scan(scan), Vec::new(), layout)
    }

    fn filter(&mut self, rel: &Rel, input: &Rel, predicates: &[Expr], needed: &ColumnSet) -> Lowered {
        let rejects_all = |predicate: &Expr| predicate.as_literal().is_some() && *predicate != Expr::bool(true);
        if self.purpose == Purpose::OneOff && predicates.iter().any(rejects_all) {
            let columns = input.columns().intersection(needed).copied().collect();
            return self.rel(&Rel::Values { columns, rows: Vec::new() }, needed);
        }
        let input = match input {
            Rel::Scan { .. } => self.scan(input, predicates),
            _ => self.narrowed(input, &(needed | &rel.columns_read())),
        };
        let op = Op::Filter(input.expr(&Expr::and(predicates.to_vec())));
        self.node(rel, op, vec![input.clone()], input.layout)
    }

    fn shared(&mut self, id: SharedId, columns: &[(ColumnId, ColumnId)]) -> Lowered {
        let definition = self.shared.get(&id).cloned().unwrap_or_else(|| self.query(&self.builder.shared[id]));
        let (sources, layout) = columns.iter().copied().unzip();
        let read = self.project(&definition, sources, &[]);
        self.shared.insert(id, definition);
        Lowered { node: read.node, layout, facts: read.facts.renamed(columns) }
    }

    /// Gives the `kept` columns of `input`, and then the `computed` ones.
    fn project(&mut self, input: &Lowered, mut kept: Vec<ColumnId>, computed: &[(ColumnId, Expr)]) -> Lowered {
        if computed.is_empty() && kept == input.layout {
            return input.clone();
        }
        let passed = kept.iter().map(|&column| input.expr(&self.builder.read(column)));
        let exprs = passed.chain(computed.iter().map(|(_, expr)| input.expr(expr))).collect();
        kept.extend(computed.iter().map(|(column, _)| column));
        self.add(Op::Project(exprs), vec![input.node], kept, input.facts.clone())
    }

    /// Adds the node that does the work of `rel`.
    fn node(&mut self, rel: &Rel, op: Op, inputs: Vec<Lowered>, layout: Vec<ColumnId>) -> Lowered {
        let (nodes, facts) = inputs.into_iter().map(|input| (input.node, input.facts)).unzip();
        self.add(op, nodes, layout, self.builder.node_facts(rel, facts))
    }

    fn add(&mut self, op: Op, inputs: Vec<NodeId>, layout: Vec<ColumnId>, facts: Facts) -> Lowered {
        let types = layout.iter().map(|&column| self.builder.type_of(column).clone()).collect();
        let node = self.nodes.add(plan::Node {
            op,
            inputs,
            types,
            facts: plan_facts(&facts, &layout),
            timing: Default::default(),
        });
        Lowered { node, layout, facts }
    }
}

fn plan_facts(facts: &Facts, layout: &[ColumnId]) -> plan::Facts {
    let positions: Vec<_> = layout.iter().copied().zip(0..).collect();
    let unique_keys = facts.renamed(&positions).keys.into_iter().map(Vec::from_iter).collect();
    plan::Facts { append_only: facts.append_only, unique_keys, frontiers: Vec::new() }
}
