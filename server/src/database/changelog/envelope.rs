//! One epoch's changes as the rows of a changelog.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, StringViewArray, UInt32Array, new_null_array};
use arrow::compute::take;
use hashbrown::HashMap;
use millrace_batch::Batches;
use millrace_incremental::plan::{Changelog, Envelope, Pane};
use millrace_incremental::{Changes, Epoch};
use millrace_scalar::row::Rows;
use millrace_scalar::{Env, Evaluator, Expr, ExprKind, SqlError, SqlResult, SqlState, SqlType, resolve};
use millrace_storage::{RowSet, Sign};

/// Rows with the columns of [`Changelog::columns`], each of weight one. What leaves comes first.
pub fn wrap(changelog: &Changelog, epoch: Epoch, changes: &RowSet) -> SqlResult<Batches> {
    let pane = changelog.pane;
    let changes = if pane == Pane::Hidden { without_pane(changes) } else { changes.clone() };
    if changes.is_empty() {
        return Ok(Box::new(std::iter::empty()));
    }
    let batches = changes.batches(Sign::Negative).chain(changes.batches(Sign::Positive));
    let whole = |batches: &mut dyn Iterator<Item = Changes>| Changes::concat(&batches.collect::<Vec<_>>());
    let rows = match &changelog.envelope {
        Envelope::Retract => {
            return Ok(Box::new(batches.map(move |rows| Ok(frame(epoch, Some(diffs(&rows)), &rows, pane)))));
        }
        Envelope::Upsert { key } => {
            let rows = upserts(&whole(&mut { batches }), key)?;
            frame(epoch, Some(operations(&rows)), &rows, pane)
        }
        Envelope::Delta { sums } => {
            frame(epoch, None, &deltas(&whole(&mut { batches }), changes.types(), sums, pane)?, pane)
        }
    };
    Ok(Box::new(rows.chunks().map(Ok).collect::<Vec<_>>().into_iter()))
}

/// The row that says that `epoch` is complete. `types` are the relation's, without its pane.
pub fn progress(changelog: &Changelog, epoch: Epoch, types: &[SqlType]) -> Changes {
    let pane = (changelog.pane == Pane::Shown).then_some(&SqlType::Text);
    let nulls = types.iter().chain(pane).map(|ty| new_null_array(&ty.arrow_type(), 1));
    let row = Changes::new(nulls.collect(), vec![0]);
    let operation = match changelog.envelope {
        Envelope::Retract => Some(diffs(&row)),
        Envelope::Upsert { .. } => Some(operations(&row)),
        Envelope::Delta { .. } => None,
    };
    frame(epoch, operation, &row, changelog.pane)
}

fn without_pane(changes: &RowSet) -> RowSet {
    let visible: Vec<usize> = (0..changes.types().len() - 1).collect();
    let batches: Vec<Changes> = changes.batches(Sign::Any).map(|batch| batch.project(&visible)).collect();
    RowSet::new(&changes.types()[..visible.len()]).encode(&batches)
}

fn frame(epoch: Epoch, operation: Option<ArrayRef>, rows: &Changes, pane: Pane) -> Changes {
    let epochs: ArrayRef = Arc::new(Int64Array::from_value(epoch as i64, rows.len()));
    let mut columns = rows.columns().to_vec();
    columns.rotate_right(usize::from(pane == Pane::Shown));
    Changes::inserts([epochs].into_iter().chain(operation).chain(columns).collect(), rows.len())
}

fn diffs(rows: &Changes) -> ArrayRef {
    Arc::new(Int64Array::from(rows.weights().to_vec()))
}

fn operations(rows: &Changes) -> ArrayRef {
    let name = |weight: &i64| ["delete", "progress", "upsert"][(weight.signum() + 1) as usize];
    Arc::new(StringViewArray::from_iter_values(rows.weights().iter().map(name)))
}

/// The rows of one key that leave and arrive.
#[derive(Clone, Copy, Default)]
pub struct Replacement {
    pub old: Option<u32>,
    pub new: Option<u32>,
}

/// One for each key. Keys that only leave come first.
pub fn replacements(changes: &Changes, key: &[usize]) -> SqlResult<Vec<Replacement>> {
    let keys = Rows::keys(changes.project(key).columns(), changes.len());
    let (mut positions, mut all) = (HashMap::new(), Vec::<Replacement>::new());
    for (row, (key, &weight)) in (0..).zip(keys.iter().zip(changes.weights())) {
        let position = *positions.entry(key).or_insert_with(|| {
            all.push(Replacement::default());
            all.len() - 1
        });
        let side = if weight < 0 { &mut all[position].old } else { &mut all[position].new };
        if side.replace(row).is_some() || weight.abs() > 1 {
            return Err(SqlError::new(SqlState::CardinalityViolation, "more than one row has the same key")
                .hint("Name a key that is unique, or use the retract envelope."));
        }
    }
    all.sort_by_key(|replacement| replacement.new.is_some());
    Ok(all)
}

/// Each key's new row, or its old one if there is none.
fn latest(changes: &Changes, replacements: &[Replacement]) -> Changes {
    changes.take(replacements.iter().filter_map(|replacement| replacement.new.or(replacement.old)).collect())
}

fn upserts(changes: &Changes, key: &[usize]) -> SqlResult<Changes> {
    Ok(latest(changes, &replacements(changes, key)?))
}

/// New minus old, so a group that goes takes back its total, and the deltas always add up to the view.
fn deltas(changes: &Changes, types: &[SqlType], sums: &[usize], pane: Pane) -> SqlResult<Changes> {
    let width = types.len() - usize::from(pane == Pane::Shown);
    let key: Vec<usize> = (0..width).filter(|column| !sums.contains(column)).collect();
    let replacements = replacements(changes, &key)?;
    let rows = latest(changes, &replacements);
    let old: UInt32Array = replacements.iter().map(|replacement| replacement.old).collect();
    let new: UInt32Array = replacements.iter().map(|replacement| replacement.new).collect();
    let mut columns = rows.columns().to_vec();
    for &column in sums {
        let values = changes.columns()[column].as_ref();
        columns[column] = difference(take(values, &new, None)?, take(values, &old, None)?, &types[column])?;
    }
    Ok(rows.with_columns(columns))
}

/// A NULL counts as zero, unless both are NULL.
fn difference(new: ArrayRef, old: ArrayRef, ty: &SqlType) -> SqlResult<ArrayRef> {
    let env = Env::default();
    let [minuend, subtrahend] = [0, 1].map(|column| Expr::column(column, ty.clone()));
    let minus = |operands| {
        let difference = resolve::operator("-", operands, &env)?;
        resolve::cast(difference, ty, millrace_scalar::CastContext::Assignment, &env)
    };
    let choices = vec![minus(vec![minuend.clone(), subtrahend.clone()])?, minuend, minus(vec![subtrahend])?];
    let len = new.len();
    Evaluator::new(&Expr { kind: ExprKind::Coalesce(choices), ty: ty.clone() }, &env)?.evaluate(&[new, old], len)
}
