//! Operator tests against recomputation, over seeded histories.

use std::collections::HashMap;

use millrace_scalar::{Datum, SqlError};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::graph::Graph;
use crate::operators::Output;
use crate::plan::{Node, Plan, RelationId};
use crate::state::Placement;
use crate::{Changes, Delivery, Engine, Input, Weight};

type Row = Vec<Datum>;

/// Rows and errors, with their total weights.
#[derive(Debug, Default, PartialEq)]
struct Contents(HashMap<Result<Row, SqlError>, Weight>);

impl Contents {
    fn add(&mut self, item: Result<Row, SqlError>, weight: Weight) {
        let total = self.0.remove(&item).unwrap_or(0) + weight;
        self.0.extend((total != 0).then_some((item, total)));
    }
}

impl Output for Contents {
    fn emit(&mut self, changes: Changes) {
        changes.to_rows().into_iter().for_each(|(row, weight)| self.add(Ok(row), weight));
    }

    fn fail(&mut self, error: SqlError, weight: Weight) {
        self.add(Err(error), weight);
    }

    fn abort(&mut self, error: SqlError) {
        panic!("{error}");
    }
}

/// After every epoch of inserts, updates and deletes, with NULLs and duplicates, the plan's changes on
/// one worker and on four add up to a fresh run over the surviving rows. At the end, no state is left.
pub(crate) fn check_against_recomputation(plan: &Plan, seed: u64) {
    let random = &mut StdRng::seed_from_u64(seed);
    let scans = &plan.nodes[..plan.scans().count()];
    // The fresh run never takes the shortcuts for append-only input, so it checks them too.
    let mut general = plan.clone();
    general.nodes.iter_mut().for_each(|node| node.facts.append_only = false);

    let view = RelationId(9);
    let mut views = [1, 4].map(|workers| (Engine::start(workers), Contents::default()));
    views.iter_mut().for_each(|(engine, _)| engine.create(view, plan, Delivery::Collect).unwrap());
    let mut tables = vec![Vec::new(); scans.len()];
    const EPOCHS: usize = 14;
    for epoch in 0..EPOCHS {
        let mut inputs = Vec::new();
        for (index, (scan, table)) in scans.iter().zip(&mut tables).enumerate() {
            let changes = match epoch {
                _ if epoch + 1 == EPOCHS && !scan.facts.append_only => table.drain(..).map(|row| (row, -1)).collect(),
                _ => change(table, scan, [0, 2, 20].get(epoch).copied().unwrap_or(random.random_range(0..4)), random),
            };
            let changes = changes.chunks(3).map(|rows| Changes::from_rows(rows, &scan.types)).collect();
            inputs.push(Input { relation: RelationId(index as u64), changes });
        }
        let whole = |(table, scan): (&Vec<Row>, &Node)| {
            [Changes::from_rows(&table.iter().map(|row| (row.clone(), 1)).collect::<Vec<_>>(), &scan.types)]
        };
        let whole: Vec<_> = tables.iter().zip(scans).map(whole).collect();
        let mut expected = Contents::default();
        Graph::build(&general, Placement::ALONE).unwrap().run_epoch(&|scan| &whole[scan], &mut expected);

        for (engine, contents) in &mut views {
            let outcome = engine.catch_up(view, inputs.clone());
            assert_eq!(outcome.failure, None);
            outcome.changes.into_iter().for_each(|changes| contents.emit(changes));
            outcome.errors.into_iter().for_each(|(error, weight)| contents.fail(error, weight));
            assert_eq!(*contents, expected, "seed {seed}, epoch {epoch} of {:?}", plan.result().op);
        }
    }
    if tables.iter().all(Vec::is_empty) {
        let state_rows: usize = views[1].0.state_sizes().iter().map(|size| size.rows).sum();
        assert!(state_rows <= views[1].1.0.len(), "state outlives its rows in {:?}", plan.result().op);
    }
}

/// Changes the table, and lists how in any order, so a retraction may come before its insertion.
fn change(table: &mut Vec<Row>, scan: &Node, count: usize, random: &mut StdRng) -> Vec<(Row, Weight)> {
    let mut changes = Vec::new();
    for _ in 0..count {
        let (deletes, inserts) = [(false, true), (false, true), (true, true), (true, false)][random.random_range(0..4)];
        if deletes && !scan.facts.append_only && !table.is_empty() {
            changes.push((table.swap_remove(random.random_range(0..table.len())), -1));
        }
        if inserts {
            // Each column has more values than the one before it, so the first makes a good key.
            let mut value = |column: usize| match random.random_range(0..2 + 5 * column as i64) {
                _ if random.random_ratio(1, 8) => Datum::Null,
                value => Datum::Int(value),
            };
            let row: Row = (0..scan.types.len()).map(&mut value).collect();
            let copies = random.random_range(1..3);
            table.extend(vec![row.clone(); copies]);
            changes.push((row, copies as Weight));
        }
    }
    changes.shuffle(random);
    changes
}
