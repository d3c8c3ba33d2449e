//! Parquet files. A chunk is a run of rows within one row group.

mod convert;
mod input;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef, Schema as ArrowSchema, TimeUnit};
use arrow::record_batch::RecordBatch;
use millrace_scalar::{Column, SqlError, SqlResult, SqlState};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type as PhysicalType;

use self::convert::{Conversion, natural_type};
pub(crate) use self::input::ParquetInput;
use super::{Decoded, Origin};
use crate::schema::Schema;

const CHUNK_ROWS: u64 = 1 << 16;
/// Wide rows make shorter chunks.
const CHUNK_BYTES: u64 = 16 << 20;

/// What a file's footer says, and how its columns become the source's.
pub(crate) struct ParquetFile {
    metadata: ArrowReaderMetadata,
    /// The rows before each row group, and then all of them.
    boundaries: Vec<u64>,
    /// In the file's order: its column, the source's column, and the way between them.
    columns: Vec<(usize, usize, Conversion)>,
}

impl ParquetFile {
    /// From a file's last eight bytes, which it counts.
    pub fn footer_len(end: &[u8]) -> u64 {
        8_u64
            + end
                .strip_suffix(b"PAR1")
                .and_then(<[u8]>::first_chunk)
                .map_or(0, |len| u64::from(u32::from_le_bytes(*len)))
    }

    /// Those that can be read.
    pub fn columns(footer: &ParquetInput) -> SqlResult<Vec<Column>> {
        let fields = metadata(footer)?.schema().fields().clone();
        Ok(fields
            .iter()
            .filter_map(|field| Some(Column::new(field.name(), natural_type(field.data_type())?)))
            .collect())
    }

    pub fn open(footer: &ParquetInput, schema: &Schema) -> SqlResult<Self> {
        let metadata = metadata(footer)?;
        let mut boundaries = vec![0];
        for group in metadata.metadata().row_groups() {
            boundaries.push(boundaries[boundaries.len() - 1] + u64::try_from(group.num_rows()).map_err(damaged)?);
        }
        let fields: Vec<_> = schema.fields().collect();
        let mut columns = Vec::new();
        for (index, stored) in metadata.schema().fields().iter().enumerate() {
            let Some((position, column)) = schema.field_named(stored.name()).map(|field| fields[field]) else {
                continue;
            };
            if columns.iter().any(|(_, earlier, _)| *earlier == position) {
                return Err(damaged(format_args!("two of its columns are named \"{}\"", column.name)));
            }
            columns.push((index, position, Conversion::new(stored.data_type(), column, &schema.env)?));
        }
        if columns.is_empty() {
            let names: Vec<&str> = metadata.schema().fields().iter().map(|stored| stored.name().as_str()).collect();
            return Err(damaged("it has none of the source's columns").detail(format!("It has {}.", names.join(", "))));
        }
        Ok(Self { metadata, boundaries, columns })
    }

    pub fn rows(&self) -> u64 {
        self.boundaries[self.boundaries.len() - 1]
    }

    fn group_of(&self, row: u64) -> usize {
        self.boundaries.partition_point(|&boundary| boundary <= row) - 1
    }

    /// Where in the file the group of a row is.
    pub fn bytes_around(&self, row: u64) -> Range<u64> {
        let columns = self.metadata.metadata().row_group(self.group_of(row)).columns();
        let ranges = columns.iter().map(|column| column.byte_range()).map(|(start, len)| start..start + len);
        ranges.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end)).unwrap_or_default()
    }

    /// The chunk that starts at a row, and about how many bytes it takes in memory.
    pub fn chunk_at(&self, start: u64) -> (Range<u64>, usize) {
        let group = self.group_of(start);
        let (first, last) = (self.boundaries[group], self.boundaries[group + 1]);
        let bytes = self.metadata.metadata().row_group(group).total_byte_size().max(0) as u64;
        let row_bytes = (bytes / (last - first)).clamp(1, CHUNK_BYTES);
        let rows = CHUNK_ROWS.min(CHUNK_BYTES / row_bytes).min(last - start);
        (start..start + rows, (rows * row_bytes) as usize)
    }

    /// `rows` came from [`Self::chunk_at`]. A column that is not wanted is read only if a value could be wrong.
    pub fn decode(&self, file: ParquetInput, rows: Range<u64>, schema: &Schema, wanted: &[bool]) -> SqlResult<Decoded> {
        let (group, len) = (self.group_of(rows.start), (rows.end - rows.start) as usize);
        let needed: Vec<_> =
            self.columns.iter().filter(|(_, position, way)| wanted[*position] || way.can_fail()).collect();
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), needed.iter().map(|column| column.0));
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.metadata.clone())
            .with_row_groups(vec![group])
            .with_projection(mask)
            .with_offset((rows.start - self.boundaries[group]) as usize)
            .with_limit(len)
            .with_batch_size(len);
        let batch: Option<RecordBatch> = reader.build().map_err(damaged)?.next().transpose().map_err(damaged)?;
        let batch =
            batch.filter(|batch| batch.num_rows() == len).ok_or_else(|| damaged("it lacks some of its rows"))?;

        let mut columns = vec![Arc::new(NullArray::new(len)) as ArrayRef; schema.columns.len()];
        for (position, column) in schema.fields().filter(|(position, _)| wanted[*position]) {
            if self.columns.iter().all(|stored| stored.1 != position) {
                columns[position] = new_null_array(&column.ty.arrow_type(), len);
            }
        }
        let mut faults = Vec::new();
        for ((_, position, conversion), stored) in needed.into_iter().zip(batch.columns()) {
            let (values, failures) = conversion.apply(stored)?;
            let name = &schema.columns[*position].name;
            faults.extend(failures.into_iter().map(|(row, cause)| (row, format!("column \"{name}\": {cause}"))));
            columns[*position] = values;
        }
        let spans = (0..len as u32).map(|row| row..row).collect();
        Ok(Decoded { origin: Origin::Rows, lines: len, columns, spans, faults, malformed: Vec::new() })
    }
}

/// The library would read the `INT96` timestamps of Spark and Hive as nanoseconds, which wrap around outside the years
/// 1677 to 2262.
fn metadata(footer: &ParquetInput) -> SqlResult<ArrowReaderMetadata> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let found = ArrowReaderMetadata::load(footer, options).map_err(damaged)?;
    let leaves = found.parquet_schema();
    let is_int96 = |leaf: &usize| leaves.column(*leaf).physical_type() == PhysicalType::INT96;
    let roots: Vec<usize> =
        (0..leaves.num_columns()).filter(is_int96).map(|it| leaves.get_column_root_idx(it)).collect();
    if roots.is_empty() {
        return Ok(found);
    }
    let mut fields = found.schema().fields().to_vec();
    for root in roots {
        fields[root] = in_microseconds(&fields[root]);
    }
    let options = ArrowReaderOptions::new().with_schema(Arc::new(ArrowSchema::new(fields)));
    ArrowReaderMetadata::try_new(found.metadata().clone(), options).map_err(damaged)
}

fn in_microseconds(field: &Field) -> FieldRef {
    let ty = match field.data_type() {
        DataType::Timestamp(..) => DataType::Timestamp(TimeUnit::Microsecond, None),
        DataType::List(element) => DataType::List(in_microseconds(element)),
        other => other.clone(),
    };
    Arc::new(field.clone().with_data_type(ty))
}

fn damaged(cause: impl ToString) -> SqlError {
    SqlError::new(SqlState::BadCopyFileFormat, cause.to_string())
}
