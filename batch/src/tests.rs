//! How much is read, and when a query stops. Answers are tested over the wire.

use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::Int64Array;
use millrace_incremental::plan::{Facts, Join, JoinKey, JoinKind, Node, Ranking, RelationId, TopN};
use millrace_scalar::{Comparison, Expr, ExprKind, SqlState, SqlType};

use super::*;

/// Relation `n` has `n` batches of the numbers from zero, and counts those that are read.
#[derive(Default)]
struct Numbers {
    batches_read: Arc<AtomicUsize>,
}

impl Relations for Numbers {
    fn scan(&self, scan: &Scan) -> SqlResult<Batches> {
        let batches_read = self.batches_read.clone();
        Ok(Box::new((0..scan.relation.0 as i64).map(move |batch| {
            batches_read.fetch_add(1, Ordering::Relaxed);
            let values =
                Int64Array::from_iter_values((0..BATCH_ROWS as i64).map(|row| batch * BATCH_ROWS as i64 + row));
            Ok(Changes::inserts(vec![Arc::new(values)], BATCH_ROWS))
        })))
    }
}

impl Numbers {
    /// The rows of the result, if it takes no more than `patience` checks for an interrupt.
    fn count(&self, nodes: Vec<Node>, patience: usize) -> SqlResult<usize> {
        let checks = AtomicUsize::new(0);
        let interrupt = Arc::new(move || match checks.fetch_add(1, Ordering::Relaxed) < patience {
            true => Ok(()),
            false => Err(SqlError::new(SqlState::QueryCanceled, "canceled")),
        });
        execute(&Plan::new(nodes, "UTC"), &[], &Env::default(), self, interrupt, &crate::Budget::default())?
            .map(|batch| Ok(batch?.len()))
            .sum()
    }

    fn batches_read(&self) -> usize {
        self.batches_read.load(Ordering::Relaxed)
    }
}

fn node(op: Op, inputs: &[usize], width: usize) -> Node {
    Node {
        op,
        inputs: inputs.to_vec(),
        types: vec![SqlType::Int8; width],
        facts: Facts::default(),
        timing: Default::default(),
    }
}

fn scan(batches: u64) -> Node {
    node(Op::Scan(Scan { relation: RelationId(batches), columns: vec![0], index: None, changes: None }), &[], 1)
}

fn equi_join(kind: JoinKind, residual: Option<Expr>) -> Op {
    Op::Join(Join { kind, keys: vec![JoinKey { left: 0, right: 0, nulls_match: false }], residual, lookup: None })
}

fn limit(rows: u64) -> Op {
    let ranking = Ranking::RowNumber;
    Op::TopN(TopN { partition: vec![], order: vec![], ranking, offset: 0, limit: Some(rows), with_rank: false })
}

#[test]
fn a_limit_stops_the_scan() {
    let numbers = Numbers::default();
    assert_eq!(numbers.count(vec![scan(1000), node(limit(5), &[0], 1)], usize::MAX), Ok(5));
    assert_eq!(numbers.batches_read(), 1);
}

#[test]
fn a_join_streams_its_larger_side() {
    for inputs in [[0, 1], [1, 0]] {
        let numbers = Numbers::default();
        let join = node(equi_join(JoinKind::Inner, None), &inputs, 2);
        assert_eq!(numbers.count(vec![scan(1000), scan(2), join, node(limit(5), &[2], 2)], usize::MAX), Ok(5));
        assert!(numbers.batches_read() < 10);
    }
}

#[test]
fn a_shared_node_is_computed_once() {
    let numbers = Numbers::default();
    let nodes = vec![scan(3), node(equi_join(JoinKind::Full, None), &[0, 0], 2)];
    assert_eq!(numbers.count(nodes, usize::MAX), Ok(3 * BATCH_ROWS));
    assert_eq!(numbers.batches_read(), 3);
}

#[test]
fn a_join_that_gives_no_row_still_notices_an_interrupt() {
    let column = |index| Expr::column(index, SqlType::Int8);
    let never = [Comparison::Lt, Comparison::Gt].map(|op| Expr::compare(op, column(0), column(1)));
    let join = Join { kind: JoinKind::Inner, keys: vec![], residual: Some(Expr::and(never.to_vec())), lookup: None };
    let result = Numbers::default().count(vec![scan(1), node(Op::Join(join), &[0, 0], 2)], 100);
    assert_eq!(result.unwrap_err().state, SqlState::QueryCanceled);
}

#[test]
fn an_error_comes_through_datafusion_whole() {
    let error = SqlError::new(SqlState::DivisionByZero, "division by zero").hint("Do not.");
    let fails = Expr { kind: ExprKind::Raise(error.clone()), ty: SqlType::Bool };
    let failing = node(equi_join(JoinKind::Semi, Some(fails)), &[0, 0], 1);
    let nodes = vec![scan(1), failing, node(equi_join(JoinKind::Left, None), &[0, 1], 2)];
    assert_eq!(Numbers::default().count(nodes, usize::MAX), Err(error));
}

#[test]
fn a_deep_plan_does_not_overflow_the_stack() {
    let mut nodes = vec![scan(1), node(limit(1), &[0], 1)];
    nodes.extend((1..3000).map(|input| node(equi_join(JoinKind::Semi, None), &[input, 1], 1)));
    assert_eq!(Numbers::default().count(nodes, usize::MAX), Ok(1));
}
