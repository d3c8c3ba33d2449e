//! Rows encoded so that their bytes sort by an ordering, and then by the whole row.
//!
//! An entry is the sort key, the exact row, and the sort key's length.

use std::ops::Range;

use arrow::array::ArrayRef;
use millrace_scalar::row::{Form, Rows, decode};
use millrace_scalar::{Datum, SqlType};

use super::Output;
use crate::changes::take_columns;
use crate::plan::SortKey;
use crate::state::{Bag, Bytes, warm};
use crate::time::{leading_time, time_values};
use crate::{BATCH_ROWS, Changes, Weight};

const LENGTH_BYTES: usize = size_of::<u32>();

pub(super) struct Sorter {
    pub order: Vec<SortKey>,
    pub types: Vec<SqlType>,
}

impl Sorter {
    pub fn sort_keys(&self, columns: &[ArrayRef], len: usize) -> Rows {
        let forms: Vec<_> = self.order.iter().map(|key| (&columns[key.column], Form::Key(key.order))).collect();
        Rows::encode(&forms, len)
    }

    pub fn entries(&self, changes: &Changes) -> Vec<Bytes> {
        let keys = self.sort_keys(changes.columns(), changes.len());
        entries(keys.iter(), &Rows::exact(changes.columns(), changes.len()))
    }

    pub fn decode<'a>(&self, entries: impl IntoIterator<Item = &'a Bytes>) -> Vec<ArrayRef> {
        decode(entries.into_iter().map(|entry| &entry[sort_key(entry).len()..]), &self.types)
    }

    /// The time in each entry of a bag that has one.
    pub fn times<S>(&self, rows: &Bag<S>, column: usize) -> std::vec::IntoIter<i64> {
        let mut entries = Vec::new();
        rows.for_each_entry(|entry| entries.push(&entry.bytes));
        Vec::from_iter(time_values(&self.decode(entries)[column]).iter().flatten()).into_iter()
    }

    /// Emits entries with their weights and, if `with_rank`, their ranks as a last column.
    pub fn emit(&self, rows: &[Ranked], with_rank: bool, output: &mut dyn Output) {
        for rows in rows.chunks(BATCH_ROWS) {
            let mut columns = self.decode_each_once(rows);
            if with_rank {
                let ranks = arrow::array::Int64Array::from_iter_values(rows.iter().map(|row| row.rank));
                columns.push(std::sync::Arc::new(ranks));
            }
            output.emit(Changes::new(columns, rows.iter().map(|row| row.weight).collect::<Vec<_>>()));
        }
    }

    /// A row whose rank moves is listed twice running.
    fn decode_each_once(&self, rows: &[Ranked]) -> Vec<ArrayRef> {
        let (mut entries, mut places) = (Vec::with_capacity(rows.len()), Vec::with_capacity(rows.len()));
        for same in rows.chunk_by(|left, right| std::ptr::eq(&*left.entry, &*right.entry)) {
            places.extend(std::iter::repeat_n(entries.len() as u32, same.len()));
            entries.push(&same[0].entry);
        }
        warm(entries.iter().map(|entry| (0..4).fold(0, |all, part| all ^ entry[(entry.len() - 1) * part / 3])));
        let columns = self.decode(entries.iter().copied());
        if entries.len() == rows.len() { columns } else { take_columns(&columns, places) }
    }
}

/// A change to a ranked row, waiting to be decoded with others.
pub(super) struct Ranked {
    pub entry: Bytes,
    pub rank: i64,
    pub weight: Weight,
}

pub(super) fn entries<'a>(sort_keys: impl Iterator<Item = &'a [u8]>, rows: &Rows) -> Vec<Bytes> {
    let mut entry = Vec::new();
    let join = |(key, row): (&[u8], &[u8])| {
        entry.clear();
        entry.extend_from_slice(key);
        entry.extend_from_slice(row);
        entry.extend_from_slice(&(key.len() as u32).to_le_bytes());
        Bytes::new(&entry)
    };
    sort_keys.zip(rows.iter()).map(join).collect()
}

#[inline]
pub(super) fn sort_key(entry: &[u8]) -> &[u8] {
    let length = entry.last_chunk::<LENGTH_BYTES>().expect("an entry ends with a length");
    &entry[..u32::from_le_bytes(*length) as usize]
}

/// The positions of the rows with this sort key, or an empty range where they would be.
pub(super) fn peers<S>(rows: &Bag<S>, key: &[u8]) -> Range<Weight> {
    rows.position(|entry| sort_key(entry) < key)..rows.position(|entry| sort_key(entry) <= key)
}

/// A time as the sort key of an ascending column.
pub(super) fn time_key(time: i64, ty: &SqlType) -> Vec<u8> {
    let time = if *ty == SqlType::Date { time.clamp(i32::MIN.into(), i32::MAX.into()) } else { time };
    Rows::keys([&Datum::to_array([&Datum::Int(time)], ty)], 1).row(0).to_vec()
}

/// The time in an entry that is sorted by one ascending timestamp, which is not NULL.
#[inline]
pub(super) fn key_time(entry: &[u8]) -> i64 {
    leading_time(&entry[1..])
}
