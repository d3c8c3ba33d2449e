//! Batches and bytes as they travel between machines.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use serde::de::{DeserializeOwned, Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Changes;

/// The name of the last column, which is left out where every weight is one. The others have no name.
const WEIGHTS: &str = "weight";

pub fn to_bytes(message: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(message).expect("a message is plain data")
}

/// Nodes have proved to each other that they run one version, so a message that does not parse is a bug.
pub fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> T {
    postcard::from_bytes(bytes).expect("written by `to_bytes`")
}

/// Bytes that are copied whole, where serde would visit those of a `Vec` one by one.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Blob(#[serde(with = "whole")] pub Vec<u8>);

/// Has a field travel as a [`Blob`].
pub mod whole {
    pub fn serialize<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytes)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        deserializer.deserialize_bytes(super::FromBytes(<[u8]>::to_vec))
    }
}

impl Serialize for Changes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&encode(self))
    }
}

impl<'de> Deserialize<'de> for Changes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(FromBytes(decode))
    }
}

struct FromBytes<T>(fn(&[u8]) -> T);

impl<T> Visitor<'_> for FromBytes<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("bytes")
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<T, E> {
        Ok(self.0(bytes))
    }
}

/// An Arrow IPC stream of one batch.
pub(crate) fn encode(changes: &Changes) -> Vec<u8> {
    let mut columns: Vec<_> = changes.columns().iter().map(|column| ("", compacted(column))).collect();
    if changes.weights().iter().any(|&weight| weight != 1) {
        columns.push((WEIGHTS, Arc::new(Int64Array::from(changes.weights().to_vec()))));
    }
    let fields = columns.iter().map(|(name, column)| Field::new(*name, column.data_type().clone(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let size: usize = columns.iter().map(|(_, column)| column.get_buffer_memory_size().min(128 * changes.len())).sum();
    let options = RecordBatchOptions::new().with_row_count(Some(changes.len()));
    RecordBatch::try_new_with_options(schema.clone(), columns.into_iter().map(|(_, column)| column).collect(), &options)
        .and_then(|batch| {
            let mut stream = StreamWriter::try_new(Vec::with_capacity(size + 4096), &schema)?;
            stream.write(&batch)?;
            stream.into_inner()
        })
        .expect("every column type has a form in IPC")
}

pub(crate) fn decode(bytes: &[u8]) -> Changes {
    let batch = StreamDecoder::new().decode(&mut Buffer::from(bytes));
    let batch = batch.ok().flatten().expect("written by `encode`");
    match (batch.columns().split_last(), batch.schema_ref().fields().last()) {
        (Some((weights, columns)), Some(field)) if field.name() == WEIGHTS => {
            Changes::new(columns.to_vec(), weights.as_primitive::<Int64Type>().values().clone())
        }
        _ => Changes::inserts(batch.columns().to_vec(), batch.num_rows()),
    }
}

/// Strings point into all the input that they were decoded from, which IPC would send along.
fn compacted(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()),
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        DataType::List(field) => {
            let list = column.as_list::<i32>();
            let (first, last) = (list.offsets()[0] as usize, list.offsets()[list.len()] as usize);
            let offsets = OffsetBuffer::from_lengths(list.offsets().lengths());
            let values = compacted(&list.values().slice(first, last - first));
            Arc::new(ListArray::new(field.clone(), offsets, values, list.nulls().cloned()))
        }
        _ => column.clone(),
    }
}

#[cfg(test)]
mod tests {
    use millrace_scalar::{Datum, SqlType};

    use super::*;

    #[test]
    fn a_batch_survives_the_journey() {
        let rows = [(vec![Datum::Int(1), Datum::text("one")], 2), (vec![Datum::Null, Datum::Null], -1)];
        let weighted = Changes::from_rows(&rows, &[SqlType::Int4, SqlType::Text]);
        for changes in [weighted.with_weights(vec![1, 1]), weighted.project(&[]), Changes::inserts(vec![], 3), weighted]
        {
            assert_eq!(from_bytes::<Changes>(&to_bytes(&changes)).to_rows(), changes.to_rows());
        }
    }

    #[test]
    fn a_part_of_a_batch_leaves_the_strings_of_the_rest_behind() {
        let rows: Vec<_> = (0..1000).map(|row| (vec![Datum::Text(format!("{row:0100}"))], 1)).collect();
        let part = Changes::from_rows(&rows, &[SqlType::Text]).slice(500, 2);
        assert_eq!(decode(&encode(&part)).to_rows(), rows[500..502]);
        assert!(encode(&part).len() < 2000);
    }
}
