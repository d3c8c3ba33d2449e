//! A transaction's writes to one table, and the rules that they must pass.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, TimestampMicrosecondArray};
use arrow::datatypes::TimestampMicrosecondType;
use imbl::Vector;
use millrace_connectors::{EventTime, Refusal, WatermarkRule, machine_clock};
use millrace_incremental::Changes;
use millrace_incremental::source::Rejected;
use millrace_planner::catalog::{Kind, Relation, Table};
use millrace_scalar::{Datum, Env, SqlError, SqlResult, SqlState, Zone, text};
use millrace_storage::{Conflict, RowSet, Sign, Writes};

use super::Snapshot;
use super::record::keep_newest;

/// How many characters of a rejected row are listed.
const RAW_LIMIT: usize = 1024;

#[derive(Clone)]
pub struct Staged {
    pub writes: Writes,
    /// Where these rows take the table's watermark.
    pub watermark: Option<i64>,
    /// The least event time among them.
    earliest: Option<i64>,
    /// The newest of the `rows_rejected` rows.
    pub rejected: Vec<Rejected>,
    pub rows_rejected: u64,
    /// After `RESTART IDENTITY`, counters that replace the table's at commit.
    pub serials: Option<BTreeMap<usize, i64>>,
    /// How many rows the statement has offered, to number the rejected ones.
    pub offered: usize,
    /// The rows in the order in which they came, if the table has had a trigger all along.
    arrived: Vector<Changes>,
    /// The rows that the writes are known to fit, and what they make of them.
    applied: Option<(Arc<RowSet>, RowSet)>,
}

impl Staged {
    pub fn new(table: &RowSet) -> Self {
        let writes = table.emptied().into();
        Self {
            writes,
            watermark: None,
            earliest: None,
            rejected: Vec::new(),
            rows_rejected: 0,
            serials: None,
            offered: 0,
            arrived: Vector::new(),
            applied: None,
        }
    }

    /// For changes that the caller has made sure fit the table, which is not append-only.
    pub fn checked(table: &Arc<RowSet>, changes: &[Changes]) -> Self {
        let (changes, mut rows) = (table.encode(changes), RowSet::clone(table));
        rows.add(&changes);
        Self { writes: changes.into(), applied: Some((table.clone(), rows)), ..Self::new(table) }
    }

    /// `base` with the writes applied, if they fit it.
    pub fn commit(&mut self, base: &RowSet) -> Result<RowSet, Conflict> {
        match self.applied.take() {
            Some((known, rows)) if std::ptr::eq(&*known, base) => Ok(rows),
            _ => self.writes.commit(base),
        }
    }

    /// The rows of an append-only table, in the order in which they came if that is known.
    pub fn in_order(&self) -> Vec<Changes> {
        let fitting = self.arrived.iter().filter(|batch| batch.columns().len() == self.changes().types().len());
        match fitting.flat_map(Changes::weights).sum::<i64>() == self.changes().total() {
            true => self.arrived.iter().cloned().collect(),
            false => self.changes().batches(Sign::Any).collect(),
        }
    }

    /// Replaces the rows of an append-only table with some that [`Self::in_order`] has led to.
    fn rewrite(&mut self, rows: Vec<Changes>) {
        self.writes = self.changes().encode(&rows).into();
        self.arrived = rows.into();
    }

    pub fn changes(&self) -> &RowSet {
        self.writes.changes()
    }

    /// Adds all the changes that are not late, and gives those back. After an error nothing has changed.
    pub fn add(&mut self, table: &Relation, changes: &Changes, snapshot: &Snapshot, env: &Env) -> SqlResult<Changes> {
        let rules = rules(table);
        if rules.append_only && changes.weights().iter().any(|&weight| weight < 0) {
            return Err(SqlError::new(SqlState::WrongObjectType, format!("table \"{}\" is append-only", table.name)));
        }
        let mut watermark = self.watermark.max(snapshot.table(table.id)?.watermark);
        let (accepted, rejected) = match &rules.watermark {
            Some(clause) => judge(table, clause, changes, &mut watermark, Some(self.offered))?,
            None => (changes.clone(), Vec::new()),
        };
        let staged = self.writes.stage(snapshot.stored(table.id)?, &accepted);
        staged.map_err(|conflict| conflict_error(conflict, table, snapshot, env))?;
        (self.watermark, self.applied) = (watermark, None);
        if !accepted.is_empty() && snapshot.triggers_on(table.id).next().is_some() {
            self.arrived.push_back(accepted.clone());
        }
        self.offered += changes.len();
        self.note(table, &accepted, rejected);
        Ok(accepted)
    }

    /// Gives the table's `proctime()` column, if it has one, the clock of the rows' epoch.
    pub fn stamp(&mut self, table: &Relation, clock: i64) {
        let Some(column) = rules(table).proctime else { return };
        let stamp = |batch: Changes| {
            let mut columns = batch.columns().to_vec();
            columns[column] = Arc::new(TimestampMicrosecondArray::from_value(clock, batch.len()));
            batch.with_columns(columns)
        };
        self.rewrite(self.in_order().into_iter().map(stamp).collect());
    }

    /// The sum of two commits in one epoch.
    pub fn followed_by(mut self, later: Self) -> Self {
        let mut changes = self.changes().clone();
        changes.add(later.changes());
        self.writes = changes.into();
        self.watermark = self.watermark.max(later.watermark);
        self.arrived.append(later.arrived);
        self.rejected.extend(later.rejected);
        self.rows_rejected += later.rows_rejected;
        self.serials = later.serials.or(self.serials);
        self
    }

    /// Whether other writers have moved the watermark so far that some of these rows are late after all.
    pub fn is_overtaken(&self, table: &Relation, watermark: Option<i64>) -> bool {
        let horizon = rules(table).watermark.as_ref().zip(watermark);
        let horizon = horizon.map(|(clause, watermark)| watermark.saturating_sub(clause.allowed_lateness));
        self.earliest.is_some() && self.earliest < horizon
    }

    /// Rejects the rows that are late by `watermark`, and counts them.
    pub fn reject_overtaken(&mut self, table: &Relation, mut watermark: Option<i64>) -> SqlResult<u64> {
        let Some(clause) = rules(table).watermark.as_ref().filter(|_| self.is_overtaken(table, watermark)) else {
            return Ok(0);
        };
        let fixed = WatermarkRule { expr: None, ..clause.clone() };
        let (before, mut kept) = (self.changes().total(), Vec::new());
        self.earliest = None;
        for batch in self.in_order() {
            let (accepted, rejected) = judge(table, &fixed, &batch, &mut watermark, None)?;
            self.note(table, &accepted, rejected);
            kept.push(accepted);
        }
        self.rewrite(kept);
        Ok(before.abs_diff(self.changes().total()))
    }

    fn note(&mut self, table: &Relation, accepted: &Changes, rejected: Vec<Rejected>) {
        if let Some(clause) = &rules(table).watermark {
            let times = accepted.columns()[clause.column].as_primitive::<TimestampMicrosecondType>();
            self.earliest = self.earliest.into_iter().chain(arrow::compute::min(times)).min();
            self.rows_rejected += rejected.len() as u64;
            self.rejected.extend(rejected);
            keep_newest(&mut self.rejected);
        }
    }
}

pub fn rules(table: &Relation) -> &Table {
    let Kind::Table(rules) = &table.kind else { unreachable!("{} is not a table", table.name) };
    rules
}

/// A table's expressions keep the time zone of its creation.
pub fn own_env(table: &Relation) -> SqlResult<Env> {
    Ok(Env::new(Zone::parse(&rules(table).time_zone)?, 0))
}

/// Splits rows into the accepted and the rejected. `earlier` is how many the statement offered before these.
fn judge(
    table: &Relation,
    rule: &WatermarkRule,
    rows: &Changes,
    watermark: &mut Option<i64>,
    earlier: Option<usize>,
) -> SqlResult<(Changes, Vec<Rejected>)> {
    let env = own_env(table)?;
    let refusals = EventTime::new(rule, &env)?.judge(rows.columns(), rows.len(), watermark, machine_clock());
    let (mut keep, mut rejected) = (vec![true; rows.len()], Vec::new());
    for Refusal { row, reason, detail } in refusals {
        let raw = format_row(table, rows.columns(), row, &env);
        if rules(table).watermark.as_ref().is_some_and(|clause| clause.fail_on_late) {
            let message = format!("new row for relation \"{}\" is rejected as {}: {detail}", table.name, reason.name());
            return Err(SqlError::new(SqlState::CheckViolation, message).detail(format!("Failing row contains {raw}.")));
        }
        keep[row] = false;
        let position = earlier.map_or_else(|| "commit".to_owned(), |earlier| format!("row {}", earlier + row + 1));
        rejected.extend(std::iter::repeat_n(Rejected { position, reason, detail, raw }, rows.weights()[row] as usize));
    }
    Ok((rows.filter(&BooleanArray::from(keep)), rejected))
}

pub fn conflict_error(conflict: Conflict, table: &Relation, snapshot: &Snapshot, env: &Env) -> SqlError {
    let Conflict::Duplicate { columns, row } = conflict else { return lost_row(table) };
    let mut keys = snapshot.catalog.keys(table).into_iter();
    let name =
        keys.find(|(key, unique)| *unique && key.columns == columns).map(|(key, _)| key.name).unwrap_or_default();
    SqlError::new(SqlState::UniqueViolation, format!("duplicate key value violates unique constraint \"{name}\""))
        .detail(format!("Key {} already exists.", format_key(table, &columns, &row, env)))
}

pub fn lost_row(table: &Relation) -> SqlError {
    SqlError::new(SqlState::SerializationFailure, "could not serialize access due to concurrent update")
        .detail(format!("Another transaction has changed a row of table \"{}\" that this one changed.", table.name))
        .hint("Run the transaction again.")
}

/// As `millrace.rejected` shows it.
pub fn format_row(relation: &Relation, arrays: &[ArrayRef], row: usize, env: &Env) -> String {
    let values = format_values(relation, arrays, row, 0..relation.columns.len(), env);
    format!("({values})").chars().take(RAW_LIMIT).collect()
}

/// As in `(a, b)=(1, x)`.
pub fn format_key(table: &Relation, key: &[usize], row: &[ArrayRef], env: &Env) -> String {
    let names: Vec<&str> = key.iter().map(|&column| table.columns[column].name.as_str()).collect();
    format!("({})=({})", names.join(", "), format_values(table, row, 0, key.iter().copied(), env))
}

fn format_values(
    table: &Relation,
    arrays: &[ArrayRef],
    row: usize,
    columns: impl Iterator<Item = usize>,
    env: &Env,
) -> String {
    let value = |column: usize| {
        let value = text::format_datum(&Datum::from_array(&arrays[column], row), &table.columns[column].ty, env);
        value.unwrap_or_else(|| "null".to_owned())
    };
    columns.map(value).collect::<Vec<_>>().join(", ")
}
