//! Short ways to declare a source and to look at what it gives.

use arrow::array::RecordBatch;
use millrace_incremental::Changes;
use millrace_scalar::{Column, Env, SqlType, text};
use parquet::arrow::ArrowWriter;

use crate::SourceDefinition;
use crate::format::{Decoded, Format};
use crate::options::Options;
use crate::schema::Schema;

pub fn definition(columns: &[(&str, SqlType)], options: &[(&str, &str)]) -> SourceDefinition {
    SourceDefinition {
        columns: columns.iter().map(|(name, ty)| Column::new(*name, ty.clone())).collect(),
        generated: Vec::new(),
        not_null: Vec::new(),
        key: Vec::new(),
        metadata: Vec::new(),
        watermark: None,
        options: options.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect(),
    }
}

/// Decodes a whole file.
pub fn decode(definition: &SourceDefinition, bytes: &[u8], wanted: bool) -> Decoded {
    let schema = Schema::new(definition, &Env::default()).unwrap();
    let format = Format::new(Options(&definition.options), &schema).unwrap();
    let layout = format.layout(bytes, true, &schema).unwrap().unwrap();
    layout.decode(bytes.to_vec(), true, &schema, &vec![wanted; schema.columns.len()])
}

/// Each row as its values' text, joined by bars.
pub fn show(batch: &Changes, definition: &SourceDefinition) -> Vec<String> {
    let value = |(value, column): (_, &Column)| {
        text::format_datum(value, &column.ty, &Env::default()).unwrap_or_else(|| "NULL".to_owned())
    };
    let rows = batch.to_rows();
    rows.iter().map(|(row, _)| row.iter().zip(&definition.columns).map(value).collect::<Vec<_>>().join("|")).collect()
}

/// The rows of a whole file, and what is wrong with its other records.
pub fn rows_and_faults(definition: &SourceDefinition, bytes: impl AsRef<[u8]>) -> (Vec<String>, Vec<String>) {
    let Decoded { columns, spans, malformed, .. } = decode(definition, bytes.as_ref(), true);
    (show(&Changes::inserts(columns, spans.len()), definition), malformed.into_iter().map(|fault| fault.1).collect())
}

pub fn parquet_bytes(batch: &RecordBatch, group_rows: usize) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    for start in (0..batch.num_rows()).step_by(group_rows) {
        writer.write(&batch.slice(start, group_rows.min(batch.num_rows() - start))).unwrap();
        writer.flush().unwrap();
    }
    writer.into_inner().unwrap()
}
