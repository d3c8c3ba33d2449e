//! Orders each block of inner joins so that no cross product is built where a predicate connects its inputs.
//!
//! There are no statistics, since a view's inputs may all be empty when it is planned. Starting from
//! the most filtered input, each step joins the neighbour that looks least likely to multiply rows.
//! A step scans the predicates once.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::mem::take;

use millrace_incremental::plan::JoinKind;
use millrace_scalar::Expr;

use crate::logical::predicates::{Split, is_harmless, is_volatile};
use crate::logical::{Builder, ColumnSet, Facts, Rel};

pub(super) fn order_joins(builder: &Builder, rel: &mut Rel) {
    match rel {
        Rel::Join { kind: JoinKind::Inner, .. } => order(builder, rel, &|input| order_joins(builder, input)),
        _ => rel.inputs_mut().into_iter().for_each(|input| order_joins(builder, input)),
    }
}

/// Orders only the joins at the top of `rel`.
pub(super) fn order_block(builder: &Builder, rel: &mut Rel) {
    order(builder, rel, &|_| {});
}

fn order(builder: &Builder, rel: &mut Rel, prepare_input: &dyn Fn(&mut Rel)) {
    let (mut inputs, mut predicates) = (Vec::new(), Vec::new());
    flatten(take(rel), &mut inputs, &mut predicates);
    if inputs.is_empty() {
        inputs.push(Rel::default());
    }
    inputs.iter_mut().for_each(prepare_input);
    let mut pending = conditions(predicates, &inputs);
    let part = |(index, rel): (usize, Rel)| {
        let inputs = Inputs::from([index]);
        Part::new(builder, rel.filter_all(take_ready(&mut pending, &inputs)), inputs)
    };
    let mut parts: Vec<Part> = inputs.into_iter().enumerate().map(part).collect();
    for weakest in [Link::Key, Link::Condition, Link::None] {
        parts = merge_linked(parts, &mut pending, weakest);
    }
    *rel = parts.remove(0).rel;
}

/// Lists predicates in the order in which they were to be evaluated.
fn flatten(rel: Rel, inputs: &mut Vec<Rel>, predicates: &mut Vec<Expr>) {
    match rel {
        Rel::Join { kind: JoinKind::Inner, left, right, on } => {
            flatten(*left, inputs, predicates);
            flatten(*right, inputs, predicates);
            predicates.extend(on);
        }
        Rel::Filter { input, predicates: own } => {
            flatten(*input, inputs, predicates);
            predicates.extend(own);
        }
        Rel::Values { columns, rows } if columns.is_empty() && rows.len() == 1 => {}
        _ => inputs.push(rel),
    }
}

/// Positions among a block's inputs.
type Inputs = BTreeSet<usize>;

struct Condition {
    predicate: Expr,
    /// What must be joined before the predicate is evaluated.
    needs: Inputs,
}

/// A predicate that can fail also waits for the inputs that earlier ones tie to its own, since those
/// may reject the row that it would fail on. As in PostgreSQL, a join's key does not wait.
fn conditions(predicates: Vec<Expr>, inputs: &[Rel]) -> Vec<Condition> {
    let columns: Vec<ColumnSet> = inputs.iter().map(Rel::columns).collect();
    let owner: HashMap<_, _> =
        (0..).zip(&columns).flat_map(|(index, set)| set.iter().map(move |c| (*c, index))).collect();
    let mut group: Vec<usize> = (0..inputs.len()).collect();
    let condition = |predicate: Expr| {
        let mut read: Inputs = predicate.columns().iter().filter_map(|column| owner.get(column).copied()).collect();
        if is_volatile(&predicate) || (read.is_empty() && predicate.can_fail()) {
            read = (0..inputs.len()).collect();
        }
        let groups: Inputs = read.iter().map(|&input| group[input]).collect();
        let tied: Inputs = (0..inputs.len()).filter(|&input| groups.contains(&group[input])).collect();
        tied.iter().for_each(|&input| group[input] = tied.first().copied().unwrap_or(input));
        let is_key = read.len() > 1 && read.iter().any(|&input| Split::equality(&predicate, &columns[input]).is_some());
        Condition { needs: if is_key || is_harmless(&predicate) { read } else { tied }, predicate }
    };
    predicates.into_iter().map(condition).collect()
}

fn take_ready(pending: &mut Vec<Condition>, joined: &Inputs) -> Vec<Expr> {
    pending.extract_if(.., |condition| condition.needs.is_subset(joined)).map(|condition| condition.predicate).collect()
}

/// How few of its rows an input is likely to keep; the fewest is greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Narrowing {
    None,
    Filter,
    Equality,
    OneRow,
}

/// What ties two parts together; the strongest is greatest.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Link {
    #[default]
    None,
    /// A predicate that needs a third part too.
    Partial,
    Condition,
    Key,
}

/// Inputs that are already joined.
struct Part {
    rel: Rel,
    inputs: Inputs,
    columns: ColumnSet,
    facts: Facts,
    narrowing: Narrowing,
}

impl Part {
    fn new(builder: &Builder, rel: Rel, inputs: Inputs) -> Self {
        let (facts, columns) = (builder.facts(&rel), rel.columns());
        let narrowing = match &rel {
            _ if facts.at_most_one_row() => Narrowing::OneRow,
            Rel::Filter { predicates, .. } if predicates.iter().any(|p| Split::equality(p, &columns).is_some()) => {
                Narrowing::Equality
            }
            Rel::Filter { .. } | Rel::Join { kind: JoinKind::Semi, .. } => Narrowing::Filter,
            _ => Narrowing::None,
        };
        Self { rel, inputs, columns, facts, narrowing }
    }

    fn absorb(&mut self, other: Part, pending: &mut Vec<Condition>) {
        self.inputs.extend(other.inputs);
        self.columns.extend(other.columns);
        self.facts = Facts::default();
        self.rel.replace(|rel| rel.join(JoinKind::Inner, other.rel, take_ready(pending, &self.inputs)));
    }
}

/// Joins all parts that have at least the `weakest` link between them.
fn merge_linked(mut parts: Vec<Part>, pending: &mut Vec<Condition>, weakest: Link) -> Vec<Part> {
    parts.sort_by_key(|part| Reverse(part.narrowing));
    let mut merged = Vec::new();
    while !parts.is_empty() {
        let mut current = parts.remove(0);
        while let Some(next) = best_neighbour(&current, &parts, pending, weakest) {
            current.absorb(parts.remove(next), pending);
        }
        merged.push(current);
    }
    merged
}

fn best_neighbour(current: &Part, parts: &[Part], pending: &[Condition], weakest: Link) -> Option<usize> {
    let part_of: HashMap<usize, usize> =
        (0..).zip(parts).flat_map(|(index, part)| part.inputs.iter().map(move |&input| (input, index))).collect();
    let mut links = vec![(Link::None, ColumnSet::new()); parts.len()];
    for Condition { predicate, needs } in pending.iter().filter(|c| !c.needs.is_disjoint(&current.inputs)) {
        let missing: Inputs = needs - &current.inputs;
        for &index in missing.iter().filter_map(|input| part_of.get(input)) {
            let (link, key) = &mut links[index];
            let equality = Split::equality(predicate, &parts[index].columns).filter(|s| !s.other.columns().is_empty());
            *link = (*link).max(match equality {
                _ if !missing.is_subset(&parts[index].inputs) => Link::Partial,
                Some(split) => {
                    key.extend(split.own.as_column());
                    Link::Key
                }
                None => Link::Condition,
            });
        }
    }
    let merit = |&index: &usize| {
        let (link, key) = &links[index];
        (*link, parts[index].facts.is_unique_on(key), parts[index].narrowing, Reverse(index))
    };
    (0..parts.len()).filter(|&index| links[index].0 >= weakest).max_by_key(merit)
}
