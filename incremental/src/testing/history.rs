//! Operator tests against recomputation, over seeded histories.

use std::collections::HashMap;

use millrace_scalar::{Datum, SqlError};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::subject::Subject;
use super::{TIME, WATERMARKED};
use crate::graph::Graph;
use crate::operators::Output;
use crate::plan::{Node, Op, Plan, RelationId, Timing};
use crate::state::Placement;
use crate::{Changes, Input, Times, Watermark, Weight};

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
/// one worker and on four add up to a fresh run over the surviving rows. Twice, the state moves to a different
/// number of workers. The same holds on two workers that keep spilling their state. At the end, none is left.
///
/// If the plan has timing, a watermark moves through the rows. Behind a gate, nothing may be retracted,
/// and the results must agree once the input has ended.
pub(crate) fn check_against_recomputation(plan: &Plan, seed: u64) {
    check_against(plan, plan, seed);
}

/// The same, where the fresh runs are of another plan.
pub(crate) fn check_against(plan: &Plan, reference: &Plan, seed: u64) {
    const EPOCHS: usize = 14;
    const SPILLING: usize = 2;
    let random = &mut StdRng::seed_from_u64(seed);
    let (scans, timing) = (&plan.nodes[..plan.scans().count()], &plan.result().timing);
    let is_timed = *timing != Timing::default();

    let mut views = [1, 4, 2].map(|workers| (Subject::start(plan, workers), Contents::default()));
    let (mut tables, mut horizon) = (vec![Vec::new(); scans.len()], is_timed.then_some(0));
    for epoch in 0..EPOCHS {
        let is_last = epoch + 1 == EPOCHS;
        let mut inputs = Vec::new();
        for (index, (scan, table)) in scans.iter().zip(&mut tables).enumerate() {
            let count = [0, 2, 20].get(epoch).copied().unwrap_or(random.random_range(0..4));
            let changes = match is_last && !is_timed && !scan.facts.append_only {
                true => table.drain(..).map(|row| (row, -1)).collect(),
                false => change(table, scan, count, horizon, random),
            };
            let changes = changes.chunks(3).map(|rows| Changes::from_rows(rows, &scan.types)).collect();
            inputs.push(Input { relation: RelationId(index as u64), changes });
        }
        horizon = horizon.map(|horizon| if is_last { i64::MAX } else { horizon + random.random_range(0..4) });
        let watermarks = horizon.map(|horizon| (WATERMARKED, Watermark { watermark: horizon, horizon }));
        let times = Times { clock: 0, watermarks: watermarks.into_iter().collect() };

        let expected = recompute(reference, &tables);
        for (nth, (subject, contents)) in views.iter_mut().enumerate() {
            let outcome = subject.run_epoch(inputs.clone(), &times);
            if nth == SPILLING && random.random_ratio(2, 3) {
                subject.spill();
            }
            match epoch {
                6 | 10 => subject.restart(subject.engine.pool().workers() % 3 + 1),
                _ if is_last || random.random_ratio(1, 3) => subject.save(),
                _ => {}
            }
            assert!(
                timing.gate.is_none() || outcome.changes.iter().flat_map(Changes::weights).all(|&weight| weight > 0)
            );
            outcome.changes.into_iter().for_each(|changes| contents.emit(changes));
            outcome.errors.into_iter().for_each(|(error, weight)| contents.fail(error, weight));
            if timing.gate.is_none() || is_last {
                assert_eq!(*contents, expected, "seed {seed}, epoch {epoch} of {:?}", plan.result().op);
            }
        }
    }
    if tables.iter().all(Vec::is_empty) || timing.expiry[0].is_some() {
        let state_rows: usize = views[1].0.engine.state_sizes().iter().map(|size| size.rows).sum();
        // An aggregate without keys keeps its row, and some operators the latest few rows of each key.
        let allowed = if matches!(plan.result().op, Op::Window(_) | Op::AsOfJoin(_)) && is_timed { 30 } else { 1 };
        assert!(state_rows <= allowed, "{state_rows} rows of state are left in {:?}", plan.result().op);
        assert!(views[1].0.saved.len() <= 2 * allowed, "records outlive their state in {:?}", plan.result().op);
        assert!(views[SPILLING].0.saved.len() <= 2 * allowed, "spilled records are left in {:?}", plan.result().op);
    }
}

/// It takes none of the shortcuts that facts and timing allow, so it checks them too.
fn recompute(plan: &Plan, tables: &[Vec<Row>]) -> Contents {
    let mut plain = plan.clone();
    plain.nodes.iter_mut().for_each(|node| (node.facts, node.timing) = Default::default());
    let whole = |(table, scan): (&Vec<Row>, &Node)| {
        [Changes::from_rows(&table.iter().map(|row| (row.clone(), 1)).collect::<Vec<_>>(), &scan.types)]
    };
    let whole: Vec<_> = tables.iter().zip(&plan.nodes).map(whole).collect();
    let mut contents = Contents::default();
    Graph::build(&plain, Placement::ALONE).unwrap().run_epoch(&|scan| &whole[scan], &mut contents);
    contents
}

/// Changes the table, and lists how in any order, so a retraction may come before its insertion.
fn change(
    table: &mut Vec<Row>,
    scan: &Node,
    count: usize,
    horizon: Option<i64>,
    random: &mut StdRng,
) -> Vec<(Row, Weight)> {
    let mut changes = Vec::new();
    for _ in 0..count {
        let (deletes, inserts) = [(false, true), (false, true), (true, true), (true, false)][random.random_range(0..4)];
        if deletes && !scan.facts.append_only && !table.is_empty() {
            let victim = random.random_range(0..table.len());
            if horizon.is_none_or(|horizon| matches!(table[victim][TIME], Datum::Int(time) if time >= horizon)) {
                changes.push((table.swap_remove(victim), -1));
            }
        }
        if inserts {
            // Each column has more values than the one before it, so the first makes a good key.
            let mut value = |column: usize| match (random.random_range(0..2 + 5 * column as i64), horizon) {
                (value, Some(horizon)) if column == TIME => Datum::Int(horizon + value),
                _ if random.random_ratio(1, 8) => Datum::Null,
                (value, _) => Datum::Int(value),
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
