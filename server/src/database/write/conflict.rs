//! `ON CONFLICT`: decides a batch at a time what PostgreSQL decides row by row.

use arrow::array::{Array, AsArray};
use hashbrown::HashSet;
use millrace_connectors::{EventTime, machine_clock};
use millrace_incremental::Changes;
use millrace_planner::catalog::Relation;
use millrace_planner::statement::{ConflictUpdate, OnConflict};
use millrace_scalar::row::Rows;
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::constraints::Constraints;
use super::{evaluate, evaluate_all};
use crate::database::staged::{own_env, rules};
use crate::database::{Context, Matches, Transaction};

/// A key on which rows conflict.
struct Key {
    columns: Vec<usize>,
    /// The values of the rows that this statement has written.
    written: HashSet<Vec<u8>>,
}

impl Key {
    /// Each row's value, or `None` where it holds a NULL and so conflicts with nothing.
    fn values(&self, rows: &Changes) -> Vec<Option<Vec<u8>>> {
        let key = rows.project(&self.columns);
        let is_whole = |row| key.columns().iter().all(|column| column.is_valid(row));
        let encoded = Rows::keys(key.columns(), key.len());
        encoded.iter().enumerate().map(|(row, value)| is_whole(row).then(|| value.to_vec())).collect()
    }

    fn lookup(&self, transaction: &Transaction, table: &Relation, rows: &Changes) -> SqlResult<Matches> {
        transaction.lookup(table.id, &self.columns, rows.project(&self.columns).columns(), rows.len())
    }
}

pub(super) struct Arbiter<'a> {
    table: &'a Relation,
    /// `DO UPDATE` has exactly one.
    keys: Vec<Key>,
    update: Option<&'a ConflictUpdate>,
}

impl<'a> Arbiter<'a> {
    pub fn new(table: &'a Relation, clause: &'a OnConflict, transaction: &Transaction) -> Self {
        let keys = match &clause.key {
            Some(columns) => vec![columns.clone()],
            None => transaction.snapshot.catalog.unique_keys(table),
        };
        let keys = keys.into_iter().map(|columns| Key { columns, written: HashSet::new() }).collect();
        Self { table, keys, update: clause.update.as_ref() }
    }

    /// Stages what the proposed rows lead to, and gives the rows inserted or updated, in their order.
    pub fn store(
        &mut self,
        transaction: &mut Transaction,
        proposed: &Changes,
        constraints: &Constraints,
        context: &Context,
    ) -> SqlResult<Changes> {
        match self.update {
            Some(update) => self.upsert(transaction, update, proposed, constraints, context),
            None => {
                let fresh = self.without_conflicts(transaction, proposed)?;
                transaction.stage(self.table.id, &fresh, context)
            }
        }
    }

    fn without_conflicts(&mut self, transaction: &Transaction, proposed: &Changes) -> SqlResult<Changes> {
        let mut conflicts = vec![false; proposed.len()];
        let mut values = Vec::new();
        for key in &mut self.keys {
            // Earlier batches are staged, so the lookup finds them.
            key.written.clear();
            key.lookup(transaction, self.table, proposed)?
                .probes
                .iter()
                .for_each(|&row| conflicts[row as usize] = true);
            values.push(key.values(proposed));
        }
        let mut choose = |is_accepted: &mut dyn FnMut(usize) -> bool| {
            let mut fresh = Vec::new();
            for row in (0..proposed.len()).filter(|&row| !conflicts[row]) {
                let is_taken = |(key, values): (&Key, &Vec<Option<Vec<u8>>>)| {
                    values[row].as_ref().is_some_and(|value| key.written.contains(value))
                };
                if self.keys.iter().zip(&values).any(is_taken) {
                    continue;
                }
                fresh.push(row as u32);
                // A row that staging will reject for its event time leaves its keys to the rows after it.
                if is_accepted(row) {
                    let keys = self.keys.iter_mut().zip(&mut values);
                    keys.for_each(|(key, values)| key.written.extend(values[row].take()));
                }
            }
            proposed.take(fresh)
        };
        let Some(rule) = &rules(self.table).watermark else { return Ok(choose(&mut |_| true)) };
        let (time, watermark) = (EventTime::new(rule, &own_env(self.table)?)?, transaction.watermark(self.table.id)?);
        Ok(time.judge_chosen(proposed, watermark, machine_clock(), choose))
    }

    fn upsert(
        &mut self,
        transaction: &mut Transaction,
        update: &ConflictUpdate,
        proposed: &Changes,
        constraints: &Constraints,
        context: &Context,
    ) -> SqlResult<Changes> {
        let key = &mut self.keys[0];
        let Matches { probes, rows: existing } = key.lookup(transaction, self.table, proposed)?;
        // For each proposed row, its result: a position among the proposed rows and then the updated ones.
        let mut results: Vec<Option<u32>> = (0..proposed.len() as u32).map(Some).collect();
        probes.iter().for_each(|&row| results[row as usize] = None);
        let (mut candidates, mut changes) = (vec![proposed.clone()], Vec::new());
        if !probes.is_empty() {
            let pairs = existing.with_columns([existing.columns(), proposed.take(probes.clone()).columns()].concat());
            let chosen: Vec<u32> = match &update.filter {
                Some(filter) => {
                    let holds = evaluate(filter, &pairs, &context.env)?;
                    (0..).zip(holds.as_boolean()).filter(|(_, holds)| *holds == Some(true)).map(|pair| pair.0).collect()
                }
                None => (0..pairs.len() as u32).collect(),
            };
            for (position, &pair) in (proposed.len() as u32..).zip(&chosen) {
                results[probes[pair as usize] as usize] = Some(position);
            }
            let updated = evaluate_all(&update.row, &pairs.take(chosen.clone()), &context.env)?;
            constraints.check(&updated)?;
            candidates.push(updated);
            changes.push(existing.take(chosen).negated());
        }
        for (value, result) in key.values(proposed).into_iter().zip(&results) {
            let Some(value) = value else { continue };
            if key.written.contains(&value) {
                return Err(affected_twice());
            }
            key.written.extend(result.map(|_| value));
        }
        let stored = Changes::concat(&candidates).take(results.into_iter().flatten().collect());
        changes.push(stored.clone());
        transaction.stage(self.table.id, &Changes::concat(&changes), context)?;
        Ok(stored)
    }
}

fn affected_twice() -> SqlError {
    SqlError::new(SqlState::CardinalityViolation, "ON CONFLICT DO UPDATE command cannot affect row a second time")
        .hint("Two proposed rows have the same key; keep one of them, for example with DISTINCT ON.")
}
