//! Joins that look at every pair of rows with one key.
//!
//! Algebra: Δ(L ⋈ R) = ΔL ⋈ R + (L + ΔL) ⋈ ΔR, a batch at a time: each probes the other input and
//!          is then stored, so every pair is counted once. Weights multiply. Outer, semi and anti
//!          joins also show a row alone, depending on whether the weight of its matches is zero.
//! State:   both inputs, by key. A row leaves when its weight reaches zero.
//! Cost:    per changed row, one insert and one step for each row of the other input with its key.

use arrow::array::{ArrayRef, new_null_array};
use arrow::buffer::BooleanBuffer;
use hashbrown::HashMap;
use millrace_scalar::row::Rows;
use millrace_scalar::{Env, Evaluator, SqlResult};

use super::rows::{List, RowId, RowStore};
use super::{KeyColumns, LEFT, RIGHT};
use crate::changes::take_columns;
use crate::operators::isolate::satisfying;
use crate::operators::{Operator, Output, multiply};
use crate::plan::{Join, JoinKind, Node};
use crate::state::{Keyed, Size};
use crate::{BATCH_ROWS, Changes, Weight};

/// When an input's row shows on its own.
#[derive(Clone, Copy, PartialEq)]
enum Alone {
    Never,
    Unmatched,
    Matched,
}

impl Alone {
    fn shows(self, matches: Weight) -> bool {
        self == if matches == 0 { Self::Unmatched } else { Self::Matched }
    }
}

struct Side {
    keys: KeyColumns,
    alone: Alone,
    store: RowStore,
}

pub(super) struct PairJoin {
    sides: [Side; 2],
    lists: Keyed<[List; 2]>,
    residual: Option<Evaluator>,
    /// False for semi and anti joins, which show only left rows.
    shows_pairs: bool,
}

/// Rows of the incoming batch, each with a stored row of its key.
#[derive(Default)]
struct Candidates {
    incoming: Vec<u32>,
    stored: Vec<RowId>,
}

impl PairJoin {
    pub fn new(join: &Join, inputs: [&Node; 2], env: &Env) -> SqlResult<Self> {
        let alone = match join.kind {
            JoinKind::Inner => [Alone::Never, Alone::Never],
            JoinKind::Left | JoinKind::Anti => [Alone::Unmatched, Alone::Never],
            JoinKind::Right => [Alone::Never, Alone::Unmatched],
            JoinKind::Full => [Alone::Unmatched, Alone::Unmatched],
            JoinKind::Semi => [Alone::Matched, Alone::Never],
        };
        let side =
            |port| Side { keys: KeyColumns::of(join, port), alone: alone[port], store: RowStore::new(inputs[port]) };
        Ok(Self {
            sides: [LEFT, RIGHT].map(side),
            lists: Keyed::default(),
            residual: join.residual.as_ref().map(|residual| Evaluator::new(residual, env)).transpose()?,
            shows_pairs: !matches!(join.kind, JoinKind::Semi | JoinKind::Anti),
        })
    }

    /// Emits the candidates that match, and counts them for the rows on both sides.
    fn resolve(
        &mut self,
        port: usize,
        changes: &Changes,
        pairs: Candidates,
        matches: &mut [Weight],
        output: &mut dyn Output,
    ) {
        let other = &self.sides[1 - port];
        let weight_of = |(&row, &id): (&u32, &RowId)| {
            multiply(changes.weights()[row as usize], other.store.rows[id as usize].weight, output)
        };
        let weights: Vec<Weight> = pairs.incoming.iter().zip(&pairs.stored).map(weight_of).collect();
        let incoming = take_columns(changes.columns(), pairs.incoming.clone());
        let joined = Changes::new(in_order(port, incoming, decode_each_once(&other.store, &pairs.stored)), weights);
        let matching = match &self.residual {
            Some(residual) => satisfying(residual, &joined, output),
            None => BooleanBuffer::new_set(joined.len()),
        };
        if self.shows_pairs {
            output.emit(joined.filter(&matching.clone().into()));
        }
        if self.sides.iter().all(|side| side.alone == Alone::Never) {
            return;
        }

        let other = &mut self.sides[1 - port];
        let (mut flipped, mut weights) = (Vec::new(), Vec::new());
        for pair in matching.set_indices() {
            let (row, id) = (pairs.incoming[pair] as usize, pairs.stored[pair]);
            let stored = &mut other.store.rows[id as usize];
            matches[row] += stored.weight;
            let showed = other.alone.shows(stored.matches);
            stored.matches += changes.weights()[row];
            if showed != other.alone.shows(stored.matches) {
                flipped.push(id);
                weights.push(if showed { -stored.weight } else { stored.weight });
            }
        }
        let flipped = Changes::new(other.store.decode(&flipped), weights);
        self.emit_alone(1 - port, flipped, output);
    }

    fn emit_alone(&self, port: usize, changes: Changes, output: &mut dyn Output) {
        if !self.shows_pairs || changes.is_empty() {
            return output.emit(changes);
        }
        let nulls = self.sides[1 - port].store.types.iter().map(|ty| new_null_array(&ty.arrow_type(), changes.len()));
        output.emit(changes.with_columns(in_order(port, changes.columns().to_vec(), nulls.collect())));
    }
}

/// The left input's columns, then the right's.
fn in_order(port: usize, own: Vec<ArrayRef>, other: Vec<ArrayRef>) -> Vec<ArrayRef> {
    if port == LEFT { [own, other] } else { [other, own] }.concat()
}

/// Many incoming rows often meet the same stored one, and decoding costs more than copying.
fn decode_each_once(store: &RowStore, ids: &[RowId]) -> Vec<ArrayRef> {
    let (mut distinct, mut places) = (Vec::new(), HashMap::with_capacity(ids.len() / 4));
    let mut place_of = |&id| {
        *places.entry(id).or_insert_with(|| {
            distinct.push(id);
            distinct.len() as u32 - 1
        })
    };
    let places: Vec<u32> = ids.iter().map(&mut place_of).collect();
    let columns = store.decode(&distinct);
    if distinct.len() == ids.len() { columns } else { take_columns(&columns, places) }
}

impl Operator for PairJoin {
    fn push(&mut self, port: usize, changes: Changes, output: &mut dyn Output) {
        let alone = self.sides[port].alone;
        let (changes, unmatchable) = self.sides[port].keys.split_off_nulls(changes);
        if alone == Alone::Unmatched {
            self.emit_alone(port, unmatchable, output);
        }
        let mut slots = self.lists.intern_all(&self.sides[port].keys.encode(&changes));

        let mut matches = vec![0; changes.len()];
        let mut pairs = Candidates::default();
        for (row, &slot) in slots.iter().enumerate() {
            let mut next = self.lists[slot][1 - port].first();
            while let Some(id) = next {
                next = self.sides[1 - port].store.rows[id as usize].next();
                pairs.incoming.push(row as u32);
                pairs.stored.push(id);
                if pairs.stored.len() == BATCH_ROWS {
                    self.resolve(port, &changes, std::mem::take(&mut pairs), &mut matches, output);
                }
            }
        }
        if !pairs.stored.is_empty() {
            self.resolve(port, &changes, pairs, &mut matches, output);
        }
        if alone != Alone::Never {
            self.emit_alone(
                port,
                changes.filter(&matches.iter().map(|&count| Some(alone.shows(count))).collect()),
                output,
            );
        }

        let rows = Rows::exact(changes.columns(), changes.len());
        for (row, (&slot, &weight)) in slots.iter().zip(changes.weights()).enumerate() {
            self.sides[port].store.add(&mut self.lists[slot][port], rows.row(row), weight, matches[row]);
        }
        slots.retain(|&slot| self.lists[slot].iter().all(|list| list.is_empty()));
        slots.sort_unstable();
        slots.dedup();
        slots.into_iter().for_each(|slot| self.lists.remove(slot));
    }

    fn state_size(&self) -> Size {
        self.lists.size(|_| Size::default()) + self.sides.iter().map(|side| side.store.size()).sum()
    }
}
