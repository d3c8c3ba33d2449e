//! `UNION` in a recursion: a row belongs to the least round that derives it, and to no later one.

use std::sync::Arc;

use arrow::array::Int64Array;
use millrace_scalar::SqlType;
use millrace_scalar::row::{Rows, decode};
use serde::{Deserialize, Serialize};

use super::rounds::{Pending, Round};
use crate::state::{Bytes, Keyed, Plain, Size, Slot, Touched};
use crate::{Changes, Weight};

pub(super) struct Support {
    types: Vec<SqlType>,
    pub rows: Keyed<Row>,
    touched: Touched,
}

/// A round, and a row's exact bytes in it. Rows that are not distinct can differ, as −0 and 0 do.
type Derivation = (i64, Bytes);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Row {
    /// In order. Until the epoch closes, those of rounds that have not run yet may be out of date.
    derivations: Vec<(Derivation, Weight)>,
    /// How the working table holds the row.
    shown: Option<Derivation>,
}

impl Plain for Row {}

impl Row {
    fn add(&mut self, derivation: Derivation, weight: Weight) {
        match self.derivations.binary_search_by(|(other, _)| other.cmp(&derivation)) {
            Err(at) => self.derivations.insert(at, (derivation, weight)),
            Ok(at) if self.derivations[at].1 == -weight => drop(self.derivations.remove(at)),
            Ok(at) => self.derivations[at].1 += weight,
        }
    }
}

impl Support {
    pub fn new(types: Vec<SqlType>) -> Self {
        Self { types, rows: Keyed::default(), touched: Touched::default() }
    }

    /// Makes a round final. Returns the changes to the working table, with their round column.
    pub fn apply(&mut self, round: Round, pending: &mut Pending) -> Option<Changes> {
        for changes in round.changes.iter().map(Changes::without_zeros) {
            let slots = self.rows.intern_all(&Rows::keys(changes.columns(), changes.len()));
            let exact = Rows::exact(changes.columns(), changes.len());
            for ((slot, bytes), &weight) in slots.into_iter().zip(exact.iter()).zip(changes.weights()) {
                self.rows[slot].add((round.number, Bytes::new(bytes)), weight);
                self.touched.insert(slot);
            }
        }
        for key in &round.rechecks {
            self.touched.insert(self.rows.intern(key));
        }
        let mut moves = Vec::new();
        for slot in self.touched.take() {
            self.place(slot, round.number, &mut moves, pending);
        }
        (!moves.is_empty()).then(|| {
            let mut columns = decode(moves.iter().map(|((_, bytes), _)| &**bytes), &self.types);
            columns.push(Arc::new(Int64Array::from_iter_values(moves.iter().map(|((round, _), _)| *round))));
            Changes::new(columns, moves.iter().map(|(_, weight)| *weight).collect::<Vec<_>>())
        })
    }

    /// A row whose least derivation is in a later round stays out until that round confirms it.
    fn place(&mut self, slot: Slot, round: i64, moves: &mut Vec<(Derivation, Weight)>, pending: &mut Pending) {
        let row = &mut self.rows[slot];
        let least = row.derivations.first().map(|(derivation, _)| derivation.clone());
        let shown = least.clone().filter(|(least, _)| *least <= round);
        if row.shown != shown {
            moves.extend(row.shown.take().map(|old| (old, -1)));
            moves.extend(shown.clone().map(|new| (new, 1)));
            row.shown = shown;
        }
        match least {
            None => self.rows.remove(slot),
            Some((later, _)) if later > round => pending.round(later).rechecks.push(Bytes::new(self.rows.key(slot))),
            Some(_) => {}
        }
    }

    pub fn size(&self) -> Size {
        self.rows.size(|row| {
            let bytes = row.derivations.iter().map(|((_, bytes), _)| bytes.heap_bytes()).sum();
            Size::of_vec(&row.derivations) + Size { rows: row.derivations.len(), bytes }
        })
    }
}
