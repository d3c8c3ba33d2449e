//! The keyed state that every operator is built on.
//!
//! A key belongs to one of 256 key groups, and a worker owns a range of groups. [`Keyed`] maps the
//! keys of one worker to dense slots; what an operator keeps for a key is the slot's value, or
//! lies in vectors indexed by slot. Either way a [`Ledger`] knows what has changed since it was saved.

mod bag;
mod bytes;
mod chunked;
mod deadlines;
mod hash;
mod keyed;
mod ledger;
mod pages;
mod records;
mod table;
mod timers;
mod touched;
mod value;
mod wake_ups;

use std::iter::Sum;
use std::ops::Add;

pub(crate) use self::bag::{Bag, Entry, Summariser};
pub(crate) use self::bytes::{Bytes, Key};
pub(crate) use self::chunked::Chunked;
pub(crate) use self::deadlines::Deadlines;
pub use self::hash::KEY_GROUPS;
pub(crate) use self::hash::{KeyHash, owner_of};
pub(crate) use self::keyed::{Keyed, Slot};
pub(crate) use self::ledger::{Image, Ledger, Part};
pub(crate) use self::pages::{Pages, Peeked, Place};
pub use self::records::Records;
pub(crate) use self::records::{Extent, Writer, pack, pack_bytes, unpack};
pub(crate) use self::table::{WARM_LOOKUPS, home, scramble, warm};
pub(crate) use self::timers::Timers;
pub(crate) use self::touched::Touched;
pub(crate) use self::value::{Plain, Value};
pub(crate) use self::wake_ups::{Timetable, WakeUps};

/// Which worker an operator runs on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placement {
    pub worker: usize,
    pub workers: usize,
}

impl Placement {
    pub const ALONE: Self = Self { worker: 0, workers: 1 };

    /// Whether this worker gets the rows that have no key, and emits those that need no input.
    pub fn owns_empty_key(self) -> bool {
        owner_of(&[], self.workers) == self.worker
    }
}

/// How much state there is. The bytes are an estimate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Size {
    pub rows: usize,
    pub bytes: usize,
}

impl Size {
    pub fn of_vec<T>(values: &Vec<T>) -> Self {
        Self { rows: 0, bytes: values.capacity() * size_of::<T>() }
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { rows: self.rows + other.rows, bytes: self.bytes + other.bytes }
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), Self::add)
    }
}
