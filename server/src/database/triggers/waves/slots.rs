//! The rows of one table that a batch of calls may touch, each in a slot, while the calls change them.

use std::ops::Range;

use arrow::array::Array;
use millrace_incremental::Changes;
use millrace_planner::catalog::Relation;
use millrace_scalar::row::{Rows, decode};
use millrace_scalar::{SqlResult, SqlType};

use crate::database::catalog::column_types;
use crate::database::{Matches, Transaction};

/// For a key with a NULL, which names no row.
pub const NO_SLOT: u32 = u32::MAX;

/// Where an encoded row is in [`Slots::bytes`]. An empty one means that there is no row.
pub type Version = Range<usize>;

pub struct Slots {
    types: Vec<SqlType>,
    /// Every version of every row, so that undoing a change copies nothing.
    bytes: Vec<u8>,
    stored: Vec<Version>,
    current: Vec<Version>,
}

impl Slots {
    /// Reads the rows that have these keys. Also gives each key's slot; slots are in the order of the keys.
    pub fn load(
        transaction: &Transaction,
        table: &Relation,
        key_columns: &[usize],
        keys: &Changes,
    ) -> SqlResult<(Self, Vec<u32>)> {
        let encoded = Rows::keys(keys.columns(), keys.len());
        let key = |row: u32| encoded.row(row as usize);
        let is_whole = |row: &u32| keys.columns().iter().all(|column| column.is_valid(*row as usize));
        let mut order: Vec<_> = (0..keys.len() as u32).filter(is_whole).map(|row| (head(key(row)), row)).collect();
        order.sort_unstable_by(|left, right| left.0.cmp(&right.0).then_with(|| key(left.1).cmp(key(right.1))));
        let (mut slots, mut distinct) = (vec![NO_SLOT; keys.len()], Vec::new());
        for run in order.chunk_by(|left, right| left.0 == right.0 && key(left.1) == key(right.1)) {
            run.iter().for_each(|&(_, row)| slots[row as usize] = distinct.len() as u32);
            distinct.push(run[0].1);
        }
        let distinct = keys.take(distinct);
        let Matches { probes, rows } = transaction.lookup(table.id, key_columns, distinct.columns(), distinct.len())?;
        let current = vec![0..0; distinct.len()];
        let mut loaded = Self { types: column_types(table), bytes: Vec::new(), stored: Vec::new(), current };
        for (slot, row) in probes.into_iter().zip(Rows::exact(rows.columns(), rows.len()).iter()) {
            loaded.replace(slot, row);
        }
        loaded.stored = loaded.current.clone();
        Ok((loaded, slots))
    }

    pub fn count(&self) -> usize {
        self.current.len()
    }

    pub fn has_row(&self, slot: u32) -> bool {
        self.current.get(slot as usize).is_some_and(|version| !version.is_empty())
    }

    /// Each of the slots has a row.
    pub fn rows(&self, slots: impl Iterator<Item = u32>) -> Changes {
        self.decoded(slots.map(|slot| &self.current[slot as usize]))
    }

    /// Gives the version that the slot had. No bytes mean no row.
    pub fn replace(&mut self, slot: u32, row: &[u8]) -> Version {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(row);
        std::mem::replace(&mut self.current[slot as usize], start..self.bytes.len())
    }

    pub fn restore(&mut self, slot: u32, version: Version) {
        self.current[slot as usize] = version;
    }

    /// The rows that leave the table, and those that arrive.
    pub fn changes(&self) -> [Changes; 2] {
        let differs = |slot: &usize| self.bytes[self.stored[*slot].clone()] != self.bytes[self.current[*slot].clone()];
        let changed: Vec<usize> = (0..self.count()).filter(differs).collect();
        let [old, new] = [&self.stored, &self.current].map(|versions| {
            self.decoded(changed.iter().map(|&slot| &versions[slot]).filter(|version| !version.is_empty()))
        });
        [old.negated(), new]
    }

    fn decoded<'a>(&self, versions: impl Iterator<Item = &'a Version>) -> Changes {
        let rows: Vec<&[u8]> = versions.map(|version| &self.bytes[version.clone()]).collect();
        let len = rows.len();
        Changes::inserts(decode(rows, &self.types), len)
    }
}

/// The first bytes of a key as a number, which settles most comparisons.
fn head(key: &[u8]) -> u128 {
    let (mut bytes, len) = ([0; 16], key.len().min(16));
    bytes[..len].copy_from_slice(&key[..len]);
    u128::from_be_bytes(bytes)
}
