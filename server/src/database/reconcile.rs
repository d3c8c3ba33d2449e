//! Turns what a reader says of a source's rows into changes against the rows that are stored.
//!
//! The result is that of applying the records one by one, so it does not depend on where slices end.
//! Cost: one look-up for each key in the slice or, without a key, for each row that is retracted.

use std::collections::HashMap;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use millrace_incremental::source::{Reason, Rejected, Slice, Unchanged};
use millrace_incremental::{Changes, Weight};
use millrace_planner::catalog::{Definition, Kind};
use millrace_scalar::json::RowWriter;
use millrace_scalar::row::Rows;
use millrace_scalar::{Env, SqlError, SqlResult};
use millrace_storage::{Overlay, RowSet, Writes};

const MAX_QUOTED_BYTES: usize = 4096;

/// Adds to the slice's rejected records those that need a row that is not there.
pub fn reconcile(definition: &Definition, stored: &RowSet, slice: &mut Slice) -> SqlResult<RowSet> {
    let Kind::Source(source) = &definition.kind else { unreachable!("only a source has slices") };
    if source.is_append_only() {
        return Ok(stored.encode(&slice.changes));
    }
    let base = if slice.truncates { stored.emptied() } else { stored.clone() };
    let rows = if slice.changes.is_empty() { Changes::empty(base.types()) } else { Changes::concat(&slice.changes) };
    let names_whole_rows = source.options.get("envelope").is_some_and(|envelope| envelope == "retract");
    let (mut changes, missing) = match &source.primary_key {
        Some(key) => by_key(&base, &key.columns, &rows, &slice.unchanged, names_whole_rows)?,
        None => by_weight(&base, &rows),
    };
    if !missing.is_empty() {
        let partition = slice.extents.last().map_or("", |extent| &extent.partition);
        let object = RowWriter::new(&definition.columns);
        slice.rejected.extend(missing.into_iter().map(|row| {
            let mut raw = String::new();
            object.write(rows.columns(), row, &Env::default(), &mut raw);
            raw.truncate(raw.floor_char_boundary(MAX_QUOTED_BYTES));
            let detail = "it changes a row that the source does not hold".to_owned();
            Rejected { position: partition.to_owned(), reason: Reason::Malformed, detail, raw }
        }));
    }
    if slice.truncates {
        changes.add(&stored.negated());
    }
    Ok(changes)
}

/// Also gives the rows that were left out, because they keep a value of a row that is not there.
fn by_key(
    base: &RowSet,
    key: &[usize],
    rows: &Changes,
    unchanged: &[Unchanged],
    names_whole_rows: bool,
) -> SqlResult<(RowSet, Vec<usize>)> {
    let keys = Rows::keys(rows.project(key).columns(), rows.len());
    let (mut slot_by_key, mut firsts) = (HashMap::with_capacity(rows.len()), Vec::new());
    let slot = |(row, key)| {
        *slot_by_key.entry(key).or_insert_with(|| {
            firsts.push(row);
            firsts.len() - 1
        })
    };
    let slots: Vec<usize> = (0..).zip(keys.iter()).map(slot).collect();
    let distinct = rows.project(key).take(firsts);
    let found = Overlay::from(base.clone()).lookup(key, distinct.columns(), distinct.len());
    let found = found.and_then(Result::ok).ok_or_else(|| SqlError::internal("a keyed source has lost its index"))?;

    // From here on a row is its position in `pool`: the slice's rows, and then the stored ones.
    let pool = Changes::concat(&[rows.clone(), found.rows.clone()]);
    let exact = names_whole_rows.then(|| Rows::exact(pool.columns(), pool.len()));
    let mut current: Vec<Option<u32>> = vec![None; distinct.len()];
    (rows.len() as u32..).zip(&found.probes).for_each(|(row, &slot)| current[slot as usize] = Some(row));
    let (mut replaced, mut missing) = (Vec::with_capacity(rows.len()), Vec::new());
    // For each column, the rows whose value is that of another row.
    let mut origins: Vec<HashMap<u32, u32>> = vec![HashMap::new(); pool.columns().len()];
    let mut unchanged = unchanged.iter().peekable();
    for ((row, &slot), &weight) in (0..).zip(&slots).zip(rows.weights()) {
        replaced.push(current[slot]);
        let mut is_whole = true;
        while let Some(&Unchanged { column, predecessor, .. }) = unchanged.next_if(|it| it.row == row as usize) {
            let origin = replaced[predecessor].map(|earlier| *origins[column].get(&earlier).unwrap_or(&earlier));
            origins[column].extend(origin.map(|origin| (row, origin)));
            is_whole &= origin.is_some();
        }
        let is_named = |held: u32| exact.as_ref().is_none_or(|it| it.row(held as usize) == it.row(row as usize));
        if !is_whole {
            missing.push(row as usize);
        } else if weight > 0 {
            current[slot] = Some(row);
        } else if weight < 0 {
            current[slot].take_if(|held| is_named(*held));
        }
    }

    let kept: Vec<u32> = current.into_iter().flatten().collect();
    let gather = |(column, origins): (&ArrayRef, &HashMap<u32, u32>)| {
        let rows = UInt32Array::from_iter_values(kept.iter().map(|row| *origins.get(row).unwrap_or(row)));
        take(column, &rows, None)
    };
    let columns = pool.columns().iter().zip(&origins).map(gather).collect::<Result<_, _>>()?;
    Ok((base.encode(&[found.rows.negated(), Changes::inserts(columns, kept.len())]), missing))
}

/// Also gives the rows that were left out, because they would have made a count negative.
fn by_weight(base: &RowSet, rows: &Changes) -> (RowSet, Vec<usize>) {
    let demand = base.encode(&[deepest_retractions(rows)]);
    if Writes::from(demand).commit(base).is_ok() {
        return (base.encode(std::slice::from_ref(rows)), Vec::new());
    }
    let mut writes = Writes::from(base.emptied());
    let missing = (0..rows.len()).filter(|&row| writes.stage(base, &rows.slice(row, 1)).is_err()).collect();
    (writes.changes().clone(), missing)
}

/// Each row whose running total goes below zero, weighted by the least that it reaches.
fn deepest_retractions(rows: &Changes) -> Changes {
    if rows.weights().iter().all(|weight| *weight >= 0) {
        return rows.slice(0, 0);
    }
    let encoded = Rows::exact(rows.columns(), rows.len());
    let mut totals: HashMap<&[u8], (usize, Weight)> = HashMap::with_capacity(rows.len());
    let mut least = vec![0; rows.len()];
    for (row, (bytes, &weight)) in encoded.iter().zip(rows.weights()).enumerate() {
        let (first, total) = totals.entry(bytes).or_insert((row, 0));
        *total = total.saturating_add(weight);
        least[*first] = least[*first].min(*total);
    }
    rows.with_weights(least).without_zeros()
}
