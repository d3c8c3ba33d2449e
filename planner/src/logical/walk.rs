//! The inputs, expressions and columns of each kind of [`Rel`].

use millrace_incremental::plan::{AggregateCall, JoinKey, JoinKind, SortKey};
use millrace_scalar::Expr;

use super::{ColumnId, ColumnSet, Dependence, Rel};

/// Lists the same parts of a node whether it is borrowed mutably or not.
macro_rules! accessors {
    ($inputs:ident, $expressions:ident, $operands:ident, $defined:ident, $iter:ident $(, $mutable:tt)?) => {
        pub(crate) fn $inputs(&$($mutable)? self) -> Vec<&$($mutable)? Rel> {
            match self {
                Rel::Scan { .. } | Rel::Values { .. } | Rel::Shared { .. } | Rel::WorkingTable { .. } => Vec::new(),
                Rel::Map { input, .. }
                | Rel::Filter { input, .. }
                | Rel::Expand { input, .. }
                | Rel::Repeat { input, .. }
                | Rel::Aggregate { input, .. }
                | Rel::TopN { input, .. }
                | Rel::Sessions { input, .. }
                | Rel::Sequence { input, .. }
                | Rel::ClockFilter { input, .. }
                | Rel::Window { input, .. } => vec![input],
                Rel::Union { inputs, .. } => inputs.$iter().map(|input| &$($mutable)? input.rel).collect(),
                Rel::Join { left, right, .. } | Rel::AsOf { left, right, .. } | Rel::Lookup { left, right, .. } => {
                    vec![left, right]
                }
                Rel::Dependent { input, subquery, .. } => vec![input, subquery],
                Rel::Recursive(recursive) => {
                    vec![&$($mutable)? recursive.base.rel, &$($mutable)? recursive.step.rel]
                }
            }
        }

        /// The expressions of this node alone.
        pub(crate) fn $expressions(&$($mutable)? self) -> Vec<&$($mutable)? Expr> {
            match self {
                Rel::Values { rows, .. } => rows.$iter().flatten().collect(),
                Rel::Map { columns, .. } => columns.$iter().map(|(_, expr)| expr).collect(),
                Rel::Filter { predicates: all, .. } | Rel::Join { on: all, .. } | Rel::Lookup { on: all, .. } => {
                    all.$iter().collect()
                }
                Rel::Expand { calls, .. } => calls.$iter().flat_map(|call| call.args.$iter()).collect(),
                Rel::Dependent { kind, guard, .. } => match kind {
                    Dependence::Lateral { on, .. } => on.$iter().chain(guard).collect(),
                    Dependence::Any { test, .. } => guard.$iter().chain([test]).collect(),
                    Dependence::Scalar { .. } | Dependence::Exists { .. } => guard.$iter().collect(),
                },
                _ => Vec::new(),
            }
        }

        /// The columns that this node reads outside its expressions.
        pub(crate) fn $operands(&$($mutable)? self) -> Vec<&$($mutable)? ColumnId> {
            fn sorted(order: &$($mutable)? [SortKey]) -> impl Iterator<Item = &$($mutable)? ColumnId> {
                order.$iter().map(|key| &$($mutable)? key.column)
            }
            fn aggregated(
                (_, call): &$($mutable)? (ColumnId, AggregateCall),
            ) -> impl Iterator<Item = &$($mutable)? ColumnId> {
                call.args.$iter().chain(call.filter.$iter()).chain(sorted(&$($mutable)? call.order))
            }
            match self {
                Rel::Repeat { count, .. } => vec![count],
                Rel::Union { inputs, .. } => inputs.$iter().flat_map(|input| input.columns.$iter()).collect(),
                Rel::Dependent { kind: Dependence::Scalar { columns }, .. } => columns.$iter().collect(),
                Rel::Aggregate { keys, calls, .. } => keys.$iter().chain(calls.$iter().flat_map(aggregated)).collect(),
                Rel::Sessions { partition, time, calls, .. } => {
                    partition.$iter().chain([time]).chain(calls.$iter().flatten().flat_map(aggregated)).collect()
                }
                Rel::Sequence { reads, .. } => reads.$iter().collect(),
                Rel::AsOf { keys, times, .. } => {
                    keys.$iter().flat_map(|JoinKey { left, right, .. }| [left, right]).chain(times).collect()
                }
                Rel::ClockFilter { from, until, .. } => from.$iter().chain(until).collect(),
                Rel::TopN { top, .. } => top.partition.$iter().chain(sorted(&$($mutable)? top.order)).collect(),
                Rel::Window { partition, order, calls, .. } => {
                    let read = calls.$iter().flat_map(|(_, call)| call.args.$iter().chain(call.filter.$iter()));
                    partition.$iter().chain(sorted(order)).chain(read).collect()
                }
                Rel::Recursive(recursive) => {
                    recursive.base.columns.$iter().chain(recursive.step.columns.$iter()).collect()
                }
                _ => Vec::new(),
            }
        }

        /// The columns that this node makes, rather than passes on.
        pub(crate) fn $defined(&$($mutable)? self) -> Vec<&$($mutable)? ColumnId> {
            match self {
                Rel::Scan { columns, .. } | Rel::Shared { columns, .. } => columns.$iter().map(|(_, id)| id).collect(),
                Rel::Values { columns, .. } | Rel::WorkingTable { columns, .. } | Rel::Union { columns, .. } => {
                    columns.$iter().collect()
                }
                Rel::Map { columns, .. } => columns.$iter().map(|(id, _)| id).collect(),
                Rel::Expand { columns, ordinality, .. } => columns.$iter().chain(ordinality).collect(),
                Rel::Dependent { kind: Dependence::Exists { output } | Dependence::Any { output, .. }, .. } => {
                    vec![output]
                }
                Rel::Aggregate { calls, .. } => calls.$iter().map(|(id, _)| id).collect(),
                Rel::TopN { top, .. } => top.rank.$iter().collect(),
                Rel::Window { calls, .. } => calls.$iter().map(|(id, _)| id).collect(),
                Rel::Recursive(recursive) => recursive.columns.$iter().collect(),
                Rel::Sequence { columns, .. } => columns.$iter().collect(),
                Rel::Sessions { start, end, calls, .. } => {
                    [start, end].into_iter().chain(calls.$iter().flatten().map(|(id, _)| id)).collect()
                }
                _ => Vec::new(),
            }
        }
    };
}

impl Rel {
    accessors!(inputs, expressions, operands, defined, iter);
    accessors!(inputs_mut, expressions_mut, operands_mut, defined_mut, iter_mut, mut);

    /// This node and all below it, parents first.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Rel> {
        let mut pending = vec![self];
        std::iter::from_fn(move || pending.pop().inspect(|rel| pending.extend(rel.inputs())))
    }

    /// Visits this node and all below it, parents first.
    pub(crate) fn visit_mut(&mut self, visitor: &mut dyn FnMut(&mut Rel)) {
        let mut pending = vec![self];
        while let Some(rel) = pending.pop() {
            visitor(rel);
            pending.extend(rel.inputs_mut());
        }
    }

    pub(crate) fn replace(&mut self, replacement: impl FnOnce(Rel) -> Rel) {
        *self = replacement(std::mem::take(self));
    }

    /// The columns that this gives.
    pub fn columns(&self) -> ColumnSet {
        let mut columns = ColumnSet::new();
        let mut pending = vec![self];
        while let Some(rel) = pending.pop() {
            columns.extend(rel.defined());
            match rel {
                Rel::Union { .. } | Rel::Recursive(_) | Rel::Sequence { .. } => {}
                Rel::Aggregate { keys, .. } | Rel::Sessions { partition: keys, calls: Some(_), .. } => {
                    columns.extend(keys)
                }
                Rel::Join { kind: JoinKind::Semi | JoinKind::Anti, left, .. } => pending.push(left),
                Rel::Dependent { input, kind, .. } if !matches!(kind, Dependence::Lateral { .. }) => {
                    columns.extend(rel.operands());
                    pending.push(input);
                }
                _ => pending.extend(rel.inputs()),
            }
        }
        columns
    }

    /// The columns that this node alone reads.
    pub(crate) fn columns_read(&self) -> ColumnSet {
        let in_expressions = self.expressions().into_iter().flat_map(Expr::columns);
        self.operands().into_iter().copied().chain(in_expressions).collect()
    }

    /// The columns of enclosing queries that are read here or below.
    pub fn outer_columns(&self) -> ColumnSet {
        let defined: ColumnSet = self.nodes().flat_map(Rel::defined).copied().collect();
        self.nodes().flat_map(Rel::columns_read).filter(|column| !defined.contains(column)).collect()
    }

    /// Renumbers the columns that this node alone reads.
    pub(crate) fn renumber_reads(&mut self, renumber: &dyn Fn(ColumnId) -> ColumnId) {
        self.expressions_mut().into_iter().for_each(|expr| expr.renumber_columns(renumber));
        self.operands_mut().into_iter().for_each(|column| *column = renumber(*column));
    }

    /// Renumbers every column that is made or read here or below.
    pub(crate) fn renumber(&mut self, renumber: &dyn Fn(ColumnId) -> ColumnId) {
        self.visit_mut(&mut |rel| {
            rel.renumber_reads(renumber);
            rel.defined_mut().into_iter().for_each(|column| *column = renumber(*column));
        });
    }

    /// Whether this reads the working table of a recursion that encloses it.
    pub(crate) fn reads_outer_working_table(&self) -> bool {
        let mut own = Vec::new();
        self.nodes().any(|rel| match rel {
            Rel::Recursive(recursive) => {
                own.push(recursive.id);
                false
            }
            Rel::WorkingTable { id, .. } => !own.contains(id),
            _ => false,
        })
    }
}
