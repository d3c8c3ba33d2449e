//! Batches between workers: split by key, and serialised where workers share no memory.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use millrace_scalar::row::Rows;
use timely::Accountable;
use timely::communication::Push;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::channels::{ContainerBytes, Message};
use timely::progress::Stamp;

use crate::Changes;
use crate::state::owner_of;

/// Sends each row to the worker that owns its key.
pub(super) struct ByKey(pub Vec<usize>);

impl Distributor<Changes> for ByKey {
    fn partition<T: Clone, P: Push<Message<T, Changes>>>(
        &mut self,
        changes: &mut Changes,
        stamp: &Stamp<T>,
        workers: &mut [P],
    ) {
        if self.0.is_empty() {
            return Message::push_at(changes, stamp.clone(), &mut workers[owner_of(&[], workers.len())]);
        }
        let keys = Rows::keys(self.0.iter().map(|&column| &changes.columns()[column]), changes.len());
        let mut shares = vec![Vec::new(); workers.len()];
        for (row, key) in keys.iter().enumerate() {
            shares[owner_of(key, workers.len())].push(row as u32);
        }
        for (rows, worker) in shares.into_iter().zip(workers).filter(|(rows, _)| !rows.is_empty()) {
            let mut share = if rows.len() == changes.len() { changes.clone() } else { changes.take(rows) };
            Message::push_at(&mut share, stamp.clone(), worker);
        }
    }

    fn flush<T: Clone, P: Push<Message<T, Changes>>>(&mut self, _: &Stamp<T>, _: &mut [P]) {}
}

impl Accountable for Changes {
    fn record_count(&self) -> i64 {
        self.len() as i64
    }
}

/// An Arrow IPC stream of one batch, whose last column is the weights.
impl ContainerBytes for Changes {
    fn from_bytes(bytes: timely::bytes::arc::Bytes) -> Self {
        let batch = StreamReader::try_new(&bytes[..], None).ok().and_then(|mut reader| reader.next()?.ok());
        let batch = batch.expect("written by into_bytes");
        let (weights, columns) = batch.columns().split_last().expect("the weights are a column");
        Self::new(columns.to_vec(), weights.as_primitive::<Int64Type>().values().clone())
    }

    fn length_in_bytes(&self) -> usize {
        let mut bytes = Vec::new();
        self.into_bytes(&mut bytes);
        bytes.len()
    }

    fn into_bytes<W: std::io::Write>(&self, writer: &mut W) {
        let weights: ArrayRef = Arc::new(Int64Array::from(self.weights().to_vec()));
        let columns = self.columns().iter().cloned().chain([weights]).map(|column| ("", column));
        RecordBatch::try_from_iter(columns)
            .and_then(|batch| {
                let mut stream = StreamWriter::try_new(writer, &batch.schema())?;
                stream.write(&batch).and_then(|()| stream.finish())
            })
            .expect("timely has made room for the batch");
    }
}

#[cfg(test)]
mod tests {
    use millrace_scalar::{Datum, SqlType};

    use super::*;

    #[test]
    fn a_batch_survives_serialisation() {
        let rows = [(vec![Datum::Int(1), Datum::text("one")], 2), (vec![Datum::Null, Datum::Null], -1)];
        let mut bytes = Vec::new();
        Changes::from_rows(&rows, &[SqlType::Int4, SqlType::Text]).into_bytes(&mut bytes);
        assert_eq!(Changes::from_bytes(timely::bytes::arc::BytesMut::from(bytes).freeze()).to_rows(), rows);
    }
}
