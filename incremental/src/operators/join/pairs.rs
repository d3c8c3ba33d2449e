//! Joins that look at every pair of rows with one key.
//!
//! Algebra: Δ(L ⋈ R) = ΔL ⋈ R + (L + ΔL) ⋈ ΔR, a batch at a time: each probes the other input and
//!          is then stored, so every pair is counted once. Weights multiply. Outer, semi and anti
//!          joins also show a row alone, depending on whether the weight of its matches is zero.
//! State:   both inputs, by key. A row leaves when its weight reaches zero, or when it expires.
//!          A lookup keeps no left rows, so a later change on the right finds nothing to revise.
//! Cost:    per changed row, one insert and one step for each row of the other input with its key.
//!          Without a key, inequalities narrow those rows down through an index.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::buffer::BooleanBuffer;
use hashbrown::HashMap;
use millrace_scalar::row::Rows;
use millrace_scalar::{Env, Evaluator, SqlResult};

use super::networks::Networks;
use super::ranges::Ranges;
use super::rows::{Home, List, RowId, RowStore};
use super::{KeyColumns, LEFT, RIGHT};
use crate::changes::take_columns;
use crate::operators::isolate::satisfying;
use crate::operators::{Operator, Output, Thresholds, multiply};
use crate::plan::{Join, JoinKind, Node};
use crate::spill::Scratch;
use crate::state::{KeyHash, Keyed, Size, Slot, Timetable, Writer, unpack};
use crate::time::{earliest, time_values};
use crate::{BATCH_ROWS, Changes, Times, Weight};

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
    is_lookup: bool,
    networks: Option<Networks>,
}

/// Rows of the incoming batch, each with a stored row of its key.
#[derive(Default)]
struct Candidates {
    incoming: Vec<u32>,
    stored: Vec<RowId>,
}

impl PairJoin {
    pub fn new(join: &Join, inputs: [&Node; 2], thresholds: Thresholds, env: &Env) -> SqlResult<Self> {
        let alone = match join.kind {
            JoinKind::Inner => [Alone::Never, Alone::Never],
            JoinKind::Left | JoinKind::Anti => [Alone::Unmatched, Alone::Never],
            JoinKind::Right => [Alone::Never, Alone::Unmatched],
            JoinKind::Full => [Alone::Unmatched, Alone::Unmatched],
            JoinKind::Semi => [Alone::Matched, Alone::Never],
        };
        let side = |port: usize| Side {
            keys: KeyColumns::of(&join.keys, port),
            alone: alone[port],
            store: RowStore::new(inputs[port], thresholds.expiry[port].clone()),
        };
        let mut sides = [LEFT, RIGHT].map(side);
        for (side, ends) in sides.iter_mut().zip(join.ranges(inputs[LEFT].types.len()).iter().flatten()) {
            side.store.ranges = Some(Ranges::new(ends, env)?);
        }
        Ok(Self {
            sides,
            lists: Keyed::default(),
            residual: join.residual.as_ref().map(|residual| Evaluator::new(residual, env)).transpose()?,
            shows_pairs: !matches!(join.kind, JoinKind::Semi | JoinKind::Anti),
            is_lookup: join.lookup.is_some(),
            networks: join.lookup.as_ref().and_then(|lookup| lookup.containment).map(Networks::new),
        })
    }

    /// Joins rows with the other input's rows in the given slots. Returns the weight of each one's matches.
    fn probe(
        &mut self,
        port: usize,
        changes: &Changes,
        slots: impl Iterator<Item = (usize, Slot)>,
        output: &mut dyn Output,
    ) -> Vec<Weight> {
        let mut matches = vec![0; changes.len()];
        let mut pairs = Candidates::default();
        let spans = self.sides[port].store.ranges.as_ref().map(|ranges| ranges.spans(changes));
        let mut found = Vec::new();
        for (row, slot) in slots {
            let other = &self.sides[1 - port].store;
            match other.ranges.as_ref().zip(spans.as_ref()) {
                Some((ranges, spans)) => ranges.overlapping(&spans[row], &mut found),
                None => found.extend(other.iter(self.lists[slot][1 - port])),
            }
            for id in found.drain(..) {
                pairs.incoming.push(row as u32);
                pairs.stored.push(id);
                if pairs.stored.len() == BATCH_ROWS {
                    self.resolve(port, changes, std::mem::take(&mut pairs), &mut matches, output);
                }
            }
        }
        if !pairs.stored.is_empty() {
            self.resolve(port, changes, pairs, &mut matches, output);
        }
        let alone = self.sides[port].alone;
        if alone != Alone::Never {
            self.emit_alone(
                port,
                changes.filter(&matches.iter().map(|&count| Some(alone.shows(count))).collect()),
                output,
            );
        }
        matches
    }

    fn intern(&mut self, changes: &Changes, keys: &Rows) -> Vec<Slot> {
        match &mut self.networks {
            Some(networks) => networks.index(changes, keys, |key| self.lists.intern(key)),
            None => self.lists.intern_all(keys),
        }
    }

    fn store(&mut self, port: usize, changes: &Changes, keys: &Rows, slots: Vec<Slot>, matches: &[Weight]) {
        let store = &mut self.sides[port].store;
        let rows = Rows::exact(changes.columns(), changes.len());
        let times = store.expiry.as_ref().map(|expiry| time_values(&changes.columns()[expiry.column()]));
        let spans = store.ranges.as_ref().map(|ranges| ranges.spans(changes));
        for (row, (&slot, &weight)) in slots.iter().zip(changes.weights()).enumerate() {
            let home =
                Home { list: &mut self.lists[slot][port], slot, hash: of_side(KeyHash::of(keys.row(row)), port) };
            let added = store.add(home, rows.row(row), weight, matches[row]);
            if let (Some(id), Some(ranges), Some(spans)) = (added, &mut store.ranges, &spans) {
                ranges.insert(id, &spans[row]);
            }
            if let (Some(id), Some(expiry), Some(times)) = (added, &mut store.expiry, &times) {
                expiry.extend_one(id, times.is_valid(row).then(|| times.value(row)));
            }
        }
        if store.can_retract() {
            store.tidy();
            self.remove_if_empty(slots);
        }
    }

    fn store_loaded(&mut self, port: usize) {
        let (changes, matches) = self.sides[port].store.take_loaded();
        if !changes.is_empty() {
            let keys = self.sides[port].keys.encode(&changes);
            let slots = self.intern(&changes, &keys);
            self.store(port, &changes, &keys, slots, &matches);
        }
    }

    fn remove_if_empty(&mut self, slots: Vec<Slot>) {
        self.lists.remove_if(slots, |lists| lists.iter().all(|list| list.is_empty()));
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
        let weight_of =
            |(&row, &id): (&u32, &RowId)| multiply(changes.weights()[row as usize], other.store.row(id).weight, output);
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
            let (weight, matches_before) = (other.store.row(id).weight, other.store.matches(id));
            matches[row] += weight;
            other.store.add_matches(id, changes.weights()[row]);
            let showed = other.alone.shows(matches_before);
            if showed != other.alone.shows(other.store.matches(id)) {
                flipped.push(id);
                weights.push(if showed { -weight } else { weight });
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

fn of_side(key: KeyHash, port: usize) -> KeyHash {
    if port == LEFT { key } else { key.part(&[]) }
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
        let (changes, unmatchable) = self.sides[port].keys.split_off_nulls(changes);
        if self.sides[port].alone == Alone::Unmatched {
            self.emit_alone(port, unmatchable, output);
        }
        let keys = self.sides[port].keys.encode(&changes);
        if self.is_lookup && port == LEFT {
            let mut slots = Vec::new();
            let mut find = |row: usize, key: &[u8]| slots.extend(self.lists.find(key).map(|slot| (row, slot)));
            match &self.networks {
                Some(networks) => networks.for_each_candidate(&changes, &keys, find),
                None => keys.iter().enumerate().for_each(|(row, key)| find(row, key)),
            }
            self.probe(port, &changes, slots.into_iter(), output);
            return;
        }
        let slots = self.intern(&changes, &keys);
        let matches = self.probe(port, &changes, slots.iter().copied().enumerate(), output);
        self.store(port, &changes, &keys, slots, &matches);
    }

    fn advance(&mut self, times: &Times, _: &mut dyn Output) -> Option<i64> {
        let mut slots = Vec::new();
        for (port, Side { store, .. }) in self.sides.iter_mut().enumerate() {
            for id in store.expiry.as_mut().map_or_else(Vec::new, |expiry| expiry.take_due(times)) {
                let slot = store.row(id).slot;
                let list = &mut self.lists[slot][port];
                store.remove(list, id);
                slots.extend(list.is_empty().then_some(slot));
            }
            store.tidy();
        }
        self.remove_if_empty(slots);
        earliest(self.sides.iter().map(|side| side.store.expiry.as_ref()?.alarm(times)))
    }

    fn save(&mut self, out: &mut Writer<'_>) {
        self.sides.iter_mut().enumerate().for_each(|(port, side)| side.store.save(&mut out.table(port)));
    }

    fn load(&mut self, mut record: &[u8], weight: Weight) {
        let port: usize = unpack(&mut record);
        if self.sides[port].store.load(record, weight) {
            self.store_loaded(port);
        }
    }

    fn resume(&mut self, _: &Times) {
        [LEFT, RIGHT].into_iter().for_each(|port| self.store_loaded(port));
    }

    fn can_spill(&self) -> bool {
        self.networks.is_none()
    }

    /// A row is stored without a look at its own side, so a hot key's rows stay on disk until they are probed.
    /// Copies of a row must agree on their matches, though, to cancel each other there.
    fn needs(&self, port: usize, _: &Changes, keys: Vec<KeyHash>) -> Vec<KeyHash> {
        let counts_matches = self.sides.iter().any(|side| side.alone != Alone::Never);
        let own = (counts_matches && self.sides[port].store.can_retract()).then_some(port);
        own.into_iter().chain([1 - port]).flat_map(|port| keys.iter().map(move |&key| of_side(key, port))).collect()
    }

    fn list_timers(&self, out: &mut Timetable<'_>) {
        self.sides.iter().for_each(|side| side.store.list_timers(out));
    }

    fn state_size(&self) -> Size {
        self.lists.size(|_| Size::default()) + self.sides.iter().map(|side| side.store.size()).sum()
    }

    fn use_scratch(&mut self, scratch: &Arc<dyn Scratch>) {
        self.sides.iter_mut().for_each(|side| side.store.use_scratch(scratch));
    }

    fn spilled_bytes(&self) -> u64 {
        self.sides.iter().map(|side| side.store.spilled_bytes()).sum()
    }
}
