use std::collections::{BTreeMap, BTreeSet};

use millrace_scalar::{Datum, Expr, ExprKind, SqlError, SqlState, SqlType};
use proptest::prelude::*;

use super::*;
use crate::Weight;
use crate::plan::{Facts, Join, JoinKey, JoinKind, Plan};
use crate::testing::seeded;

/// The nodes that can be reached from the base along edges `(from, to)`.
struct Reachable {
    operator: Fixpoint,
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    rows: BTreeMap<i64, Weight>,
    emitted: usize,
    aborted: Option<SqlError>,
}

impl Output for Seen {
    fn emit(&mut self, changes: Changes) {
        for (row, weight) in changes.to_rows() {
            let [Datum::Int(node)] = row[..] else { panic!("{row:?} is not a node") };
            *self.rows.entry(node).or_default() += weight;
            self.emitted += 1;
        }
        self.rows.retain(|_, weight| *weight != 0);
    }

    fn fail(&mut self, error: SqlError, _weight: Weight) {
        panic!("{error}");
    }

    fn abort(&mut self, error: SqlError) {
        self.aborted = Some(error);
    }
}

impl Reachable {
    fn new(distinct: bool) -> Self {
        let node = |op, inputs, width| Node {
            op,
            inputs,
            types: vec![SqlType::Int8; width],
            facts: Facts::default(),
            timing: Default::default(),
        };
        let column = |index| Expr::column(index, SqlType::Int8);
        let args = vec![column(1), Expr::literal(Datum::Int(1), SqlType::Int8)];
        let next_round = Expr { kind: ExprKind::Call { name: "+".into(), args }, ty: SqlType::Int8 };
        let keys = vec![JoinKey { left: 0, right: 0, nulls_match: false }];
        let step = vec![
            node(Op::StepInput(0), vec![], 2),
            node(Op::StepInput(1), vec![], 2),
            node(Op::Join(Join { kind: JoinKind::Inner, keys, residual: None, lookup: None }), vec![0, 1], 4),
            node(Op::Project(vec![column(3), next_round]), vec![2], 2),
        ];
        let recursive = Recursive { step: Plan::new(step, "UTC"), distinct };
        let node = node(Op::Recursive(recursive.clone()), vec![0, 1], 1);
        Self { operator: Fixpoint::new(&recursive, &node, Placement::ALONE).unwrap(), seen: Seen::default() }
    }

    /// A row of one value changes the base, and one of two the edges.
    fn epoch(&mut self, changes: &[(Vec<i64>, Weight)]) {
        for (row, weight) in changes {
            let rows = [(row.iter().copied().map(Datum::Int).collect(), *weight)];
            let changes = Changes::from_rows(&rows, &vec![SqlType::Int8; row.len()]);
            self.operator.push(row.len() - 1, changes, &mut self.seen);
        }
        self.seen.emitted = 0;
        self.operator.close(&mut self.seen);
    }
}

fn recompute(input: &BTreeSet<Vec<i64>>, distinct: bool) -> BTreeMap<i64, Weight> {
    let mut result = BTreeMap::new();
    let mut pending: Vec<i64> = input.iter().filter(|row| row.len() == 1).map(|row| row[0]).collect();
    while let Some(node) = pending.pop() {
        if !(distinct && result.contains_key(&node)) {
            *result.entry(node).or_default() += 1;
            pending.extend(input.iter().filter(|row| row.len() == 2 && row[0] == node).map(|edge| edge[1]));
        }
    }
    result
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn equals_recomputation(
        distinct: bool,
        epochs in prop::collection::vec(prop::collection::vec(prop::collection::vec(0..6i64, 1..=2), 0..6), 1..16),
    ) {
        let (mut reachable, mut input) = (Reachable::new(distinct), BTreeSet::new());
        for toggled in epochs {
            // Without UNION, only a graph without cycles has an end.
            let allowed = toggled.into_iter().filter(|row| distinct || row.is_sorted_by(|from, to| from < to));
            let toggle = |row: Vec<i64>| (row.clone(), if input.remove(&row) { -1 } else { input.insert(row).into() });
            reachable.epoch(&allowed.map(toggle).collect::<Vec<_>>());
            prop_assert_eq!(&reachable.seen.rows, &recompute(&input, distinct));
        }
        reachable.epoch(&input.into_iter().map(|row| (row, -1)).collect::<Vec<_>>());
        prop_assert_eq!(reachable.operator.state_size().rows, 0);
    }
}

#[test]
fn rows_that_only_change_rounds_are_not_emitted() {
    let mut reachable = Reachable::new(true);
    reachable.epoch(&[(vec![0], 1), (vec![0, 1], 1), (vec![1, 2], 1), (vec![2, 3], 1), (vec![0, 2], 1)]);
    reachable.epoch(&[(vec![0, 2], -1)]);
    assert_eq!((reachable.seen.rows.len(), reachable.seen.emitted), (4, 0));
}

#[test]
fn endless_growth_aborts_and_emits_nothing() {
    let mut reachable = Reachable::new(false);
    reachable.epoch(&[(vec![0], 1), (vec![0, 0], 2)]);
    assert_eq!(reachable.seen.aborted.map(|error| error.state), Some(SqlState::ProgramLimitExceeded));
    assert!(reachable.seen.rows.is_empty());
}
