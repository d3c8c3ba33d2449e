//! Runs many calls of a procedure a column at a time, with the result of running them one after another.
//!
//! Algebra: a call's wave is one past that of the last earlier call with which it shares a key. Calls in one wave
//!          touch different rows, so each statement runs for all of them at once.
//! State:   the rows that the batch names, which are read once before it and written once after it.
//! Cost:    a sort of the keys; for each wave, one pass of each statement. Calls that all share a key take one each.

mod shape;
mod slots;

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use millrace_incremental::Changes;
use millrace_planner::catalog::Relation;
use millrace_scalar::row::Rows;
use millrace_scalar::{Env, Evaluator, SqlResult};
use millrace_storage::Conflict;
pub use shape::Shape;
use shape::{Action, IfPresent, Link, Step};
use slots::{NO_SLOT, Slots, Version};

use super::calls::{Aborts, compile, holds, numbers, project};
use crate::database::staged::conflict_error;
use crate::database::write::{Constraints, fill_serials};
use crate::database::{Context, Transaction};

/// A batch ends before the call that would need more waves than this, which bounds its time.
const MAX_WAVES: u32 = 4096;

/// Stages the effects of `calls`, which hold their numbers and arguments. Gives the number of the first call that
/// is left for another batch, if there is one. After an error, the transaction must be dropped.
pub fn run(
    shape: &Shape,
    calls: &Changes,
    transaction: &mut Transaction,
    aborts: &mut Aborts,
    context: &Context,
) -> SqlResult<Option<u32>> {
    let Some(&last) = numbers(calls).last() else { return Ok(None) };
    let env = &context.env;
    let mut run = Run {
        shape,
        slots: vec![Vec::new(); shape.steps.len()],
        tables: Vec::new(),
        keyed_rules: shape.keyed.iter().map(|(table, _)| Constraints::new(table, env)).collect::<SqlResult<_>>()?,
        appended_rules: shape.appended.iter().map(|table| Constraints::new(table, env)).collect::<SqlResult<_>>()?,
        appended: vec![Vec::new(); shape.steps.len()],
        undo: Vec::new(),
        offset: calls.columns().len(),
        aborts,
        transaction,
        env,
    };
    run.load(calls, last as usize + 1)?;
    let (waves, rest) = run.schedule(numbers(calls));
    let compiled = shape.steps.iter().map(|step| Compiled::new(step, env)).collect::<SqlResult<Vec<_>>>()?;
    for wave in waves {
        context.interrupt.check()?;
        run.wave(calls.take(wave), &compiled)?;
    }
    run.stage(context).map(|()| rest)
}

/// A step's expressions, ready to run.
struct Compiled {
    row: Vec<Evaluator>,
    links: Vec<CompiledLink>,
}

enum CompiledLink {
    Filter(Evaluator),
    Project(Vec<Evaluator>),
}

impl Compiled {
    fn new(step: &Step, env: &Env) -> SqlResult<Self> {
        let (row, links): (&[_], &[_]) = match step {
            Step::Keyed { action: Action::Update { links, .. } | Action::Delete { links, .. }, .. } => (&[], links),
            Step::Keyed { action: Action::Insert { row, if_present: IfPresent::Update(links) }, .. } => (row, links),
            Step::Keyed { action: Action::Insert { row, .. }, .. } | Step::Append { row, .. } => (row, &[]),
        };
        let links = links.iter().map(|link| match link {
            Link::Filter(condition) => Evaluator::new(condition, env).map(CompiledLink::Filter),
            Link::Project(exprs) => compile(exprs, env).map(CompiledLink::Project),
        });
        Ok(Self { row: compile(row, env)?, links: links.collect::<SqlResult<_>>()? })
    }

    fn follow(&self, rows: &Changes, offset: usize) -> SqlResult<Changes> {
        self.links.iter().try_fold(rows.clone(), |rows, link| match link {
            CompiledLink::Filter(condition) => Ok(rows.filter(&holds(&rows, condition)?)),
            CompiledLink::Project(values) => project(&rows, offset, values),
        })
    }
}

struct Run<'a> {
    shape: &'a Shape,
    /// For each step by key, each call's slot.
    slots: Vec<Vec<u32>>,
    tables: Vec<Slots>,
    keyed_rules: Vec<Constraints<'a>>,
    appended_rules: Vec<Constraints<'a>>,
    /// For each step that appends, its rows so far, after their calls.
    appended: Vec<Vec<Changes>>,
    /// The changes of this wave: the call, the table, the slot, and what that held.
    undo: Vec<(u32, usize, u32, Version)>,
    /// How many columns a call takes.
    offset: usize,
    aborts: &'a mut Aborts,
    transaction: &'a mut Transaction,
    env: &'a Env,
}

impl Run<'_> {
    fn load(&mut self, calls: &Changes, call_count: usize) -> SqlResult<()> {
        for (position, (table, columns)) in self.shape.keyed.iter().enumerate() {
            let (mut steps, mut keys) = (Vec::new(), Vec::new());
            for (index, step) in self.shape.steps.iter().enumerate() {
                if let Step::Keyed { table, key, .. } = step
                    && *table == position
                {
                    steps.push(index);
                    keys.push(project(calls, 0, &compile(key, self.env)?)?);
                }
            }
            let (loaded, slots) = Slots::load(self.transaction, table, columns, &Changes::concat(&keys))?;
            self.tables.push(loaded);
            for (step, slots) in steps.into_iter().zip(slots.chunks(calls.len())) {
                self.slots[step] = vec![NO_SLOT; call_count];
                numbers(calls).iter().zip(slots).for_each(|(&call, &slot)| self.slots[step][call as usize] = slot);
            }
        }
        Ok(())
    }

    /// The positions of each wave's calls, and the first call that has no wave.
    fn schedule(&self, calls: &[u32]) -> (Vec<Vec<u32>>, Option<u32>) {
        let mut free_from: Vec<Vec<u32>> = self.tables.iter().map(|table| vec![0; table.count()]).collect();
        let mut waves: Vec<Vec<u32>> = Vec::new();
        for (position, &call) in (0..).zip(calls) {
            let touched = self.shape.steps.iter().zip(&self.slots).filter_map(|(step, slots)| match step {
                Step::Keyed { table, .. } if slots[call as usize] != NO_SLOT => {
                    Some((*table, slots[call as usize] as usize))
                }
                _ => None,
            });
            let wave = touched.clone().map(|(table, slot)| free_from[table][slot]).max().unwrap_or(0);
            if wave == MAX_WAVES {
                return (waves, Some(call));
            }
            touched.for_each(|(table, slot)| free_from[table][slot] = wave + 1);
            waves.resize_with(waves.len().max(wave as usize + 1), Vec::new);
            waves[wave as usize].push(position);
        }
        (waves, None)
    }

    fn wave(&mut self, mut calls: Changes, compiled: &[Compiled]) -> SqlResult<()> {
        let (shape, offset, aborted_before) = (self.shape, self.offset, self.aborts.0.len());
        for (index, (step, compiled)) in shape.steps.iter().zip(compiled).enumerate() {
            let aborted = self.aborts.0.len();
            match step {
                Step::Keyed { table, action, .. } => self.act(index, *table, action, compiled, &calls)?,
                Step::Append { table, .. } => {
                    let rows = self.aborts.survivors(&calls, |calls| project(calls, offset, &compiled.row))?;
                    check(&self.appended_rules[*table], &rows, offset, self.aborts)?;
                    self.appended[index].push(rows);
                }
            }
            if self.aborts.0.len() > aborted {
                calls = select(&calls, |call| !self.aborts.contains(call));
            }
        }
        if self.aborts.0.len() > aborted_before {
            for (_, table, slot, version) in self.undo.drain(..).rev().filter(|change| self.aborts.contains(change.0)) {
                self.tables[table].restore(slot, version);
            }
        }
        self.undo.clear();
        Ok(())
    }

    fn act(
        &mut self,
        step: usize,
        table: usize,
        action: &Action,
        compiled: &Compiled,
        calls: &Changes,
    ) -> SqlResult<()> {
        let offset = self.offset;
        let follow = |rows: &Changes| compiled.follow(rows, offset);
        let if_present = match action {
            Action::Update { scanned, .. } | Action::Delete { scanned, .. } => {
                let (found, old) = self.present(step, table, calls);
                let rows = self.aborts.survivors(&beside(&found, old.project(scanned).columns()), follow)?;
                if matches!(action, Action::Update { .. }) {
                    check(&self.keyed_rules[table], &rows, offset, self.aborts)?;
                    self.write(step, table, &rows);
                } else {
                    numbers(&rows).iter().for_each(|&call| self.replace(step, table, call, &[]));
                }
                return Ok(());
            }
            Action::Insert { if_present, .. } => if_present,
        };
        let proposed = self.aborts.survivors(calls, |calls| project(calls, offset, &compiled.row))?;
        check(&self.keyed_rules[table], &proposed, offset, self.aborts)?;
        let proposed = select(&proposed, |call| !self.aborts.contains(call));
        let (clashing, existing) = self.present(step, table, &proposed);
        self.write(
            step,
            table,
            &select(&proposed, |call| !self.tables[table].has_row(self.slots[step][call as usize])),
        );
        match if_present {
            IfPresent::Skip => Ok(()),
            IfPresent::Fail => {
                let ((relation, columns), snapshot) = (&self.shape.keyed[table], self.transaction.snapshot());
                numbers(&clashing).iter().enumerate().try_for_each(|(position, &call)| {
                    let row = clashing.slice(position, 1).columns()[offset..].to_vec();
                    let conflict = Conflict::Duplicate { columns: columns.clone(), row };
                    self.aborts.add(call, conflict_error(conflict, relation, &snapshot, self.env))
                })
            }
            IfPresent::Update(_) => {
                let (call, proposed) = clashing.columns().split_at(offset);
                let pairs = clashing.with_columns([call, existing.columns(), proposed].concat());
                let rows = self.aborts.survivors(&pairs, follow)?;
                check(&self.keyed_rules[table], &rows, offset, self.aborts)?;
                self.write(step, table, &rows);
                Ok(())
            }
        }
    }

    /// Those of `calls` whose slot has a row, and these rows.
    fn present(&self, step: usize, table: usize, calls: &Changes) -> (Changes, Changes) {
        let (table, slot) = (&self.tables[table], |call: u32| self.slots[step][call as usize]);
        let found = select(calls, |call| table.has_row(slot(call)));
        let rows = table.rows(numbers(&found).iter().copied().map(slot));
        (found, rows)
    }

    fn write(&mut self, step: usize, table: usize, rows: &Changes) {
        let encoded = Rows::exact(&rows.columns()[self.offset..], rows.len());
        numbers(rows).iter().zip(encoded.iter()).for_each(|(&call, row)| self.replace(step, table, call, row));
    }

    fn replace(&mut self, step: usize, table: usize, call: u32, row: &[u8]) {
        let slot = self.slots[step][call as usize];
        self.undo.push((call, table, slot, self.tables[table].replace(slot, row)));
    }

    fn stage(mut self, context: &Context) -> SqlResult<()> {
        for ((table, _), slots) in self.shape.keyed.iter().zip(&self.tables) {
            self.transaction.stage_checked(table.id, &slots.changes())?;
        }
        for (position, table) in self.shape.appended.iter().enumerate() {
            self.stage_appended(position, table, context)?;
        }
        Ok(())
    }

    /// Puts the rows in the order of their calls, which serial numbers and triggers on the table follow.
    fn stage_appended(&mut self, position: usize, relation: &Relation, context: &Context) -> SqlResult<()> {
        let mut steps = Vec::new();
        for (step, batches) in self.shape.steps.iter().zip(&self.appended) {
            if let Step::Append { table, serials, .. } = step
                && *table == position
            {
                steps.push((serials, select(&Changes::concat(batches), |call| !self.aborts.contains(call))));
            }
        }
        let mut generated: Vec<usize> = steps.iter().flat_map(|(serials, _)| serials.iter().copied()).collect();
        generated.sort_unstable();
        generated.dedup();
        let flagged = steps.iter().map(|(serials, rows)| {
            let flag =
                |column| -> ArrayRef { Arc::new(BooleanArray::from(vec![serials.contains(column); rows.len()])) };
            beside(rows, &generated.iter().map(flag).collect::<Vec<_>>())
        });
        let rows = Changes::concat(&flagged.collect::<Vec<_>>());
        let (calls, mut order): (_, Vec<u32>) = (numbers(&rows), (0..rows.len() as u32).collect());
        order.sort_by_key(|&row| calls[row as usize]);
        let rows = rows.with_columns(rows.columns()[self.offset..].to_vec()).take(order);
        let rows = fill_serials(self.transaction, relation, &generated, &rows)?;
        self.transaction.stage(relation.id, &rows, context).map(drop)
    }
}

/// Aborts the calls whose rows break a constraint.
fn check(rules: &Constraints, rows: &Changes, offset: usize, aborts: &mut Aborts) -> SqlResult<()> {
    let violations = aborts.isolate(rows, |rows| {
        let own = rows.with_columns(rows.columns()[offset..].to_vec());
        Ok(rules.violations(&own)?.map(|(row, error)| (numbers(rows)[row], error)).collect::<Vec<_>>())
    })?;
    violations.into_iter().flatten().try_for_each(|(call, error)| aborts.add(call, error))
}

fn select(calls: &Changes, keep: impl Fn(u32) -> bool) -> Changes {
    let kept: Vec<u32> = (0..).zip(numbers(calls)).filter(|(_, call)| keep(**call)).map(|(row, _)| row).collect();
    if kept.len() == calls.len() { calls.clone() } else { calls.take(kept) }
}

fn beside(rows: &Changes, more: &[ArrayRef]) -> Changes {
    rows.with_columns([rows.columns(), more].concat())
}
