//! Copying a stored relation's rows into another shape, for a new index or new columns, while writes go on.
//!
//! The session copies a snapshot, and then what changed meanwhile, until little is left. The coordinator adds that.

use std::convert::Infallible;
use std::sync::Arc;

use millrace_incremental::Changes;
use millrace_incremental::plan::RelationId;
use millrace_planner::catalog::{Definition, Kind, Relation};
use millrace_scalar::{Datum, Env, SqlError, SqlResult, SqlState, Volatility};
use millrace_storage::{Conflict, RowSet, Sign, Writes};

use super::staged::format_key;
use super::{Context, Database, Snapshot};

/// How many batches are sorted and added at a time.
const PORTION_BATCHES: usize = 64;
/// Changes to this many rows are few enough for the coordinator.
const FEW_ROWS: usize = 10_000;
/// Writers that are faster than the copy then have to wait for it.
const MAX_ROUNDS: usize = 8;

pub struct Rebuild {
    relation: Arc<Relation>,
    /// The new index, or the relation with its new columns.
    goal: Definition,
    env: Env,
    /// The version of the relation that `rows` is a copy of.
    base: Arc<RowSet>,
    rows: RowSet,
}

impl Rebuild {
    /// `shape` has no rows.
    pub fn new(relation: Arc<Relation>, goal: &Definition, shape: RowSet, env: &Env) -> Self {
        Self { relation, goal: goal.clone(), env: env.clone(), base: Arc::new(RowSet::new([])), rows: shape }
    }

    /// The relation, and its rows at the snapshot in their new shape.
    pub fn finish(mut self, snapshot: &Snapshot) -> SqlResult<(RelationId, RowSet)> {
        self.catch_up(snapshot)?;
        Ok((self.relation.id, self.rows))
    }

    fn present(&self, snapshot: &Snapshot) -> SqlResult<Arc<RowSet>> {
        snapshot.check_same_shape(&self.relation)?;
        Ok(snapshot.rows[&self.relation.id].clone())
    }

    /// Counts the rows that had changed.
    fn catch_up(&mut self, snapshot: &Snapshot) -> SqlResult<usize> {
        let present = self.present(snapshot)?;
        let changes: Vec<Changes> = changes_since(&present, &self.base).batches(Sign::Any).collect();
        let count = changes.iter().map(Changes::len).sum();
        self.base = present;
        self.add(changes).map(|()| count)
    }

    fn add(&mut self, changes: Vec<Changes>) -> SqlResult<()> {
        let widened = changes.iter().map(|batch| widened(batch, &self.goal)).collect::<SqlResult<Vec<_>>>()?;
        let changes = self.rows.encode(&widened);
        if !matches!(&self.goal.kind, Kind::Index(index) if index.unique) {
            self.rows.add(&changes);
            return Ok(());
        }
        self.rows = Writes::from(changes).commit(&self.rows).map_err(|conflict| match conflict {
            Conflict::Duplicate { columns, row } => {
                let message = format!("could not create unique index \"{}\"", self.goal.name.name);
                let key = format_key(&self.relation, &columns, &row, &self.env);
                SqlError::new(SqlState::UniqueViolation, message).detail(format!("Key {key} is duplicated."))
            }
            Conflict::Missing => SqlError::internal("the copy of a table lacks one of its rows"),
        })?;
        Ok(())
    }
}

impl Database {
    pub(super) fn rebuild(&self, mut rebuild: Rebuild, context: &Context) -> SqlResult<Rebuild> {
        rebuild.base = rebuild.present(&self.snapshot())?;
        let progress = self.backfills.begin(Some(&rebuild.goal), rebuild.base.total() as u64);
        let mut batches = rebuild.base.batches(Sign::Any).peekable();
        while batches.peek().is_some() {
            context.interrupt.check()?;
            let portion: Vec<Changes> = batches.by_ref().take(PORTION_BATCHES).collect();
            progress.advance(&portion);
            rebuild.add(portion)?;
            self.memory.relieve_rows(&mut rebuild.rows);
        }
        for _ in 0..MAX_ROUNDS {
            context.interrupt.check()?;
            if rebuild.catch_up(&self.snapshot())? <= FEW_ROWS {
                break;
            }
        }
        Ok(rebuild)
    }
}

/// What a set has gained and lost since an earlier version of it.
pub fn changes_since(present: &RowSet, earlier: &RowSet) -> RowSet {
    let (mut changes, mut packed) = (RowSet::new(present.types()), Vec::new());
    let Ok(()) = present.try_for_each_since::<Infallible>(earlier, |row, weight| {
        RowSet::pack_row(&mut packed, row, weight);
        Ok(())
    });
    changes.add_packed(&packed);
    changes
}

/// The value of an added column in the rows that are older than it, if it can have one.
pub fn fill(definition: &Definition, column: usize) -> SqlResult<Datum> {
    let Kind::Table(table) = &definition.kind else { return Ok(Datum::Null) };
    let (rules, name) = (&table.rules[column], &definition.columns[column].name);
    rules.fill.clone().ok_or_else(|| {
        match rules.serial || rules.default.as_ref().is_some_and(|it| it.volatility() == Volatility::Volatile) {
            true => SqlError::unsupported(format!("cannot add column \"{name}\" to a table that has rows"))
                .detail("Its default would give each of them another value.")
                .hint("Add the column without a default, and fill it by an UPDATE."),
            false => {
                let message =
                    format!("column \"{name}\" of relation \"{}\" contains null values", definition.name.name);
                SqlError::new(SqlState::NotNullViolation, message)
            }
        }
    })
}

/// Gives rows the columns that have been added since they were made.
pub fn widened(rows: &Changes, definition: &Definition) -> SqlResult<Changes> {
    let mut columns = rows.columns().to_vec();
    for (position, column) in definition.columns.iter().enumerate().skip(columns.len()) {
        let value = fill(definition, position)?;
        columns.push(Datum::to_array(std::iter::repeat_n(&value, rows.len()), &column.ty));
    }
    Ok(rows.with_columns(columns))
}

/// The same for a whole set, which takes the types and indexes of `shape`.
pub fn widened_set(rows: &RowSet, definition: &Definition, shape: &RowSet) -> SqlResult<RowSet> {
    let batches = rows.batches(Sign::Any).map(|batch| widened(&batch, definition));
    Ok(shape.encode(&batches.collect::<SqlResult<Vec<_>>>()?))
}

/// The rows with only their first columns.
pub fn narrowed(rows: &RowSet, width: usize) -> RowSet {
    if rows.types().len() == width {
        return rows.clone();
    }
    let columns: Vec<usize> = (0..width).collect();
    let batches: Vec<Changes> = rows.batches(Sign::Any).map(|batch| batch.project(&columns)).collect();
    RowSet::new(&rows.types()[..width]).encode(&batches)
}
