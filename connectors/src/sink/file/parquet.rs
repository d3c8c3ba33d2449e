//! Rows as Parquet.

use std::io;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit, TimestampMicrosecondType};
use millrace_incremental::Changes;
use millrace_scalar::{CastContext, Column, Env, Evaluator, Expr, SqlType, resolve};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use super::{Appender, Encoder};

/// A row group is held in memory until it is written.
const ROW_GROUP_BYTES: usize = 64 << 20;

struct Parquet {
    /// Makes each column one of [`stored_type`].
    conversions: Vec<Evaluator>,
    schema: SchemaRef,
    writer: ArrowWriter<Appender>,
}

pub(super) fn encoder(columns: &[Column], out: Appender) -> io::Result<Box<dyn Encoder>> {
    let env = &Env::default();
    let (mut conversions, mut fields) = (Vec::new(), Vec::new());
    for (index, Column { name, ty }) in columns.iter().enumerate() {
        let stored = stored_type(ty);
        let conversion = resolve::cast(Expr::column(index, ty.clone()), &stored, CastContext::Assignment, env);
        conversions.push(conversion.and_then(|expr| Evaluator::new(&expr, env)).map_err(io::Error::other)?);
        fields.push(Field::new(name, arrow_type(&stored), true));
    }
    let schema = Arc::new(Schema::new(fields));
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    // Arrow's own schema would name view types, which many readers do not know.
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let writer = ArrowWriter::try_new_with_options(out, schema.clone(), options).map_err(cause)?;
    Ok(Box::new(Parquet { conversions, schema, writer }))
}

/// Text stands in where Parquet has no type that holds every value, or none that readers agree on.
fn stored_type(ty: &SqlType) -> SqlType {
    match ty {
        SqlType::Interval | SqlType::Uuid | SqlType::Inet | SqlType::Cidr => SqlType::Text,
        SqlType::Array(element) => stored_type(element).array_of(),
        other => other.clone(),
    }
}

fn arrow_type(ty: &SqlType) -> DataType {
    match ty {
        SqlType::TimestampTz(_) => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
        SqlType::Array(element) => DataType::new_list(arrow_type(element), true),
        other => other.arrow_type(),
    }
}

/// Keeps the kind of a failure of the disk.
fn cause(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |cause| *cause),
        other => io::Error::other(other),
    }
}

impl Encoder for Parquet {
    fn write(&mut self, rows: &Changes) -> io::Result<()> {
        let mut arrays = Vec::new();
        for (conversion, field) in self.conversions.iter().zip(self.schema.fields()) {
            let array = conversion.evaluate(rows.columns(), rows.len()).map_err(io::Error::other)?;
            arrays.push(relabel(array, field.data_type()));
        }
        let batch = RecordBatch::try_new(self.schema.clone(), arrays).map_err(io::Error::other)?;
        self.writer.write(&batch).map_err(cause)?;
        if self.writer.memory_size() >= ROW_GROUP_BYTES {
            self.writer.flush().map_err(cause)?;
        }
        Ok(())
    }

    fn bytes(&self) -> u64 {
        (self.writer.bytes_written() + self.writer.in_progress_size()) as u64
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        self.writer.into_inner().map(drop).map_err(cause)
    }
}

/// Marks instants as being in UTC, without touching their values.
fn relabel(array: ArrayRef, ty: &DataType) -> ArrayRef {
    match ty {
        DataType::Timestamp(..) => {
            Arc::new(array.as_primitive::<TimestampMicrosecondType>().clone().with_data_type(ty.clone()))
        }
        DataType::List(field) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::new(field.clone(), offsets, relabel(values, field.data_type()), nulls))
        }
        _ => array,
    }
}
