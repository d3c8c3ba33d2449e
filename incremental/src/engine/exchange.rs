//! Batches between workers: split by key, and serialised where workers share no memory.

use std::cell::OnceCell;

use millrace_scalar::row::Rows;
use timely::Accountable;
use timely::communication::Push;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::channels::{ContainerBytes, Message};
use timely::progress::Stamp;

use crate::state::owner_of;
use crate::{Changes, wire};

/// A batch on an edge. Timely asks for its length in bytes before it asks for the bytes, so those are kept.
#[derive(Clone, Default)]
pub(super) struct Parcel(pub Changes, OnceCell<Vec<u8>>);

impl From<Changes> for Parcel {
    fn from(changes: Changes) -> Self {
        Self(changes, OnceCell::new())
    }
}

/// Sends each row to the worker that owns its key.
pub(super) struct ByKey(pub Vec<usize>);

impl Distributor<Parcel> for ByKey {
    fn partition<T: Clone, P: Push<Message<T, Parcel>>>(
        &mut self,
        parcel: &mut Parcel,
        stamp: &Stamp<T>,
        workers: &mut [P],
    ) {
        if self.0.is_empty() {
            return Message::push_at(parcel, stamp.clone(), &mut workers[owner_of(&[], workers.len())]);
        }
        let changes = &parcel.0;
        let keys = Rows::keys(self.0.iter().map(|&column| &changes.columns()[column]), changes.len());
        let mut shares = vec![Vec::new(); workers.len()];
        for (row, key) in keys.iter().enumerate() {
            shares[owner_of(key, workers.len())].push(row as u32);
        }
        for (rows, worker) in shares.into_iter().zip(workers).filter(|(rows, _)| !rows.is_empty()) {
            let share = if rows.len() == changes.len() { changes.clone() } else { changes.take(rows) };
            Message::push_at(&mut share.into(), stamp.clone(), worker);
        }
    }

    fn flush<T: Clone, P: Push<Message<T, Parcel>>>(&mut self, _: &Stamp<T>, _: &mut [P]) {}
}

impl Accountable for Parcel {
    fn record_count(&self) -> i64 {
        self.0.len() as i64
    }
}

impl Parcel {
    fn bytes(&self) -> &[u8] {
        self.1.get_or_init(|| wire::encode(&self.0))
    }
}

impl ContainerBytes for Parcel {
    fn from_bytes(bytes: timely::bytes::arc::Bytes) -> Self {
        wire::decode(&bytes).into()
    }

    fn length_in_bytes(&self) -> usize {
        self.bytes().len()
    }

    fn into_bytes<W: std::io::Write>(&self, writer: &mut W) {
        writer.write_all(self.bytes()).expect("timely has made room for the batch");
    }
}
