//! `EMIT`, as the last operator of a plan.

use millrace_incremental::plan::{self, Facts, Node, Op, Timing};
use millrace_scalar::{Datum, Expr, SqlError, SqlResult, SqlType};

use super::derive::{Known, window_column};
use crate::logical::{ColumnId, Emit, Query, Rel};

pub(super) struct Emission {
    pub clause: Emit,
    /// The result's later columns only tell its windows apart.
    visible: usize,
    sessions: Option<SessionColumns>,
}

struct SessionColumns {
    partition: Vec<usize>,
    bounds: [usize; 2],
}

impl Emission {
    /// Adds to `result` the keys and session bounds that its select list leaves out.
    pub fn prepare(clause: Emit, result: &mut Query) -> Self {
        let (visible, given) = (result.columns.len(), result.rel.columns());
        let mut position = |column: &ColumnId| {
            if !result.columns.contains(column) {
                result.columns.push(*column);
            }
            result.columns.iter().position(|listed| listed == column).unwrap_or_default()
        };
        let mut top = &result.rel;
        while let Rel::Map { input, .. } | Rel::Filter { input, .. } = top {
            top = input;
        }
        if let Rel::Aggregate { keys, .. } = top {
            keys.iter().for_each(|key| _ = position(key));
        }
        let sessions = result.rel.nodes().find_map(|rel| match rel {
            Rel::Sessions { partition, start, end, .. }
                if partition.iter().chain([start, end]).all(|c| given.contains(c)) =>
            {
                Some(SessionColumns {
                    partition: partition.iter().map(&mut position).collect(),
                    bounds: [start, end].map(&mut position),
                })
            }
            _ => None,
        });
        Self { clause, visible, sessions }
    }

    /// `result` is what is known of the last of `nodes`. `is_final` says that a closed window never changes.
    pub fn append(&self, nodes: &mut Vec<Node>, result: &Known, is_final: bool) -> SqlResult<()> {
        let input = &nodes[nodes.len() - 1];
        let (width, mut types, mut facts) = (input.types.len(), input.types.clone(), input.facts.clone());
        let named = window_column(&result.columns, 0..self.visible).filter(|(_, window)| window.windows > 0);
        let window = match &self.sessions {
            Some(sessions) => window_column(&result.columns, [sessions.bounds[1]]),
            None => named.or_else(|| window_column(&result.columns, 0..width)),
        };
        let gate = if self.clause.after_watermark { Some(window.ok_or_else(no_watermark)?) } else { None };
        let mut pane = Expr::literal(Datum::text("on_time"), SqlType::Text);
        if !(facts.append_only && gate.is_some_and(|(_, gate)| gate.is_closed)) {
            let window = window.filter(|(_, window)| gate.is_some() || window.windows > 0);
            let is_bound = |&column: &usize| {
                result.columns[column].as_ref().zip(window).is_some_and(|(own, (_, window))| own.base == window.base)
            };
            let bounds: Vec<usize> = (0..width).filter(is_bound).collect();
            let key = match &self.sessions {
                Some(sessions) => sessions.partition.clone(),
                None if window.is_some() => bounds.clone(),
                None => facts.unique_keys.first().cloned().unwrap_or_default(),
            };
            // Rows with different timers are reported apart, so only a key that picks one timer stays unique.
            let timer: Vec<usize> = key.iter().chain(self.sessions.iter().flat_map(|s| &s.bounds)).copied().collect();
            facts.unique_keys.retain(|unique| {
                timer.is_empty()
                    || if window.is_some() {
                        unique.iter().any(|c| timer.contains(c))
                    } else {
                        *unique == key || self.sessions.is_some()
                    }
            });
            let is_held_to_gate = |column: usize| {
                gate.zip(result.columns[column].as_ref())
                    .is_some_and(|((_, gate), own)| own.base == gate.base && own.offset <= gate.offset)
            };
            facts.frontiers.retain(|bound| is_held_to_gate(bound.column));
            facts.append_only = is_final && gate.is_some_and(|(_, gate)| !gate.is_padded);

            let sessions = self.sessions.as_ref().map(|sessions| sessions.bounds);
            let op = Op::Emit(plan::Emit { key, sessions, delay: self.clause.delay });
            let gate = gate.map(|(column, gate)| gate.at(column));
            let timing = Timing { gate: gate.clone(), expiry: [gate, None] };
            types.push(SqlType::Text);
            nodes.push(Node { op, inputs: vec![nodes.len() - 1], types: types.clone(), facts: facts.clone(), timing });
            if self.visible == width {
                return Ok(());
            }
            pane = Expr::column(width, SqlType::Text);
        }
        nodes.push(self.visible_columns(nodes.len() - 1, &types, facts, pane));
        Ok(())
    }

    fn visible_columns(&self, input: usize, types: &[SqlType], mut facts: Facts, pane: Expr) -> Node {
        facts.unique_keys.retain(|key| key.iter().all(|&column| column < self.visible));
        facts.frontiers.retain(|bound| bound.column < self.visible);
        let exprs: Vec<Expr> = (0..self.visible).map(|at| Expr::column(at, types[at].clone())).chain([pane]).collect();
        let types = exprs.iter().map(|expr| expr.ty.clone()).collect();
        Node { op: Op::Project(exprs), inputs: vec![input], types, facts, timing: Timing::default() }
    }
}

fn no_watermark() -> SqlError {
    SqlError::unsupported("EMIT AFTER WATERMARK has no watermark in reach")
        .detail(
            "No column of the result is a window over a column with a watermark. A join loses the watermark \
             unless both inputs have one and its condition ties their times together.",
        )
        .hint("Declare WATERMARK FOR the time column, and select the window's start or end.")
}
