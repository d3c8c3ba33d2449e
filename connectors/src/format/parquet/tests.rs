use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Date32Array, Decimal128Array, Int64Array, ListArray, RecordBatch, StringArray,
    Time64MicrosecondArray, TimestampMicrosecondArray, TimestampMillisecondArray,
};
use arrow::datatypes::Int64Type;
use millrace_incremental::source::{Extent, Slice};
use millrace_scalar::{Decimal, Env, SqlType};
use parquet::data_type::{Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::{ParquetFile, ParquetInput};
use crate::chunk::Chunk;
use crate::schema::Schema;
use crate::testing::{definition, parquet_bytes, show};

#[test]
fn columns_are_cast_and_a_bad_value_costs_its_row() {
    let lists = [Some(vec![Some(1), None]), None, None, None, None, Some(vec![])];
    let stored: [(&str, ArrayRef); 7] = [
        ("unused", Arc::new(Int64Array::from(vec![0; 6]))),
        ("N", Arc::new(Int64Array::from(vec![Some(1), Some(1 << 40), Some(3), Some(4), Some(5), None]))),
        (
            "day",
            Arc::new(StringArray::from(vec!["2024-02-29", "2024-01-01", "soon", "2024-01-01", "2024-01-01", "epoch"])),
        ),
        ("name", Arc::new(BinaryArray::from_vec(vec![b"a", b"b", b"c", b"\xff", b"\0", b""]))),
        ("at", Arc::new(TimestampMillisecondArray::from(vec![1500; 6]).with_timezone("UTC"))),
        ("price", Arc::new(Decimal128Array::from(vec![12_345; 6]).with_precision_and_scale(9, 3).unwrap())),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))),
    ];
    let columns = [
        ("absent", SqlType::Bool),
        ("list", SqlType::Int4.array_of()),
        ("price", SqlType::Numeric(Some(Decimal { precision: 5, scale: 2 }))),
        ("at", SqlType::TimestampTz(None)),
        ("name", SqlType::Text),
        ("day", SqlType::Date),
        ("n", SqlType::Int4),
    ];
    let source = definition(&columns, &[]);
    let schema = Schema::new(&source, &Env::default()).unwrap();
    let mut file = tempfile::tempfile().unwrap();
    std::io::Write::write_all(&mut file, &parquet_bytes(&RecordBatch::try_from_iter(stored).unwrap(), 6)).unwrap();
    let parquet = ParquetFile::open(&ParquetInput::File(file.try_clone().unwrap()), &schema).unwrap();
    let read = |wanted| {
        let (decoded, mut slice) = (
            parquet.decode(ParquetInput::File(file.try_clone().unwrap()), 0..6, &schema, &[wanted; 7]),
            Slice::default(),
        );
        Chunk::new(decoded.unwrap(), &schema).accept(&Extent::default(), &schema, &mut slice);
        slice
    };
    let slice = read(true);
    assert_eq!(
        show(&slice.changes[0], &source),
        [
            "NULL|{1,NULL}|12.35|1970-01-01 00:00:01.5+00|a|2024-02-29|1",
            "NULL|{}|12.35|1970-01-01 00:00:01.5+00||1970-01-01|NULL"
        ]
    );
    assert_eq!(slice.rejected.iter().map(|record| &record.position).collect::<Vec<_>>(), [":2", ":3", ":4", ":5"]);
    assert_eq!(read(false).rejected, slice.rejected, "unused columns are validated");
}

/// The rows that a file gives, and how many it has rejected.
fn read_all(bytes: Vec<u8>, columns: &[(&str, SqlType)]) -> (Vec<String>, usize) {
    let (source, file_len, bytes) = (definition(columns, &[]), bytes.len() as u64, bytes::Bytes::from(bytes));
    let input = || ParquetInput::Part { start: 0, bytes: bytes.clone(), file_len };
    let schema = Schema::new(&source, &Env::default()).unwrap();
    let (file, mut slice) = (ParquetFile::open(&input(), &schema).unwrap(), Slice::default());
    let decoded = file.decode(input(), 0..file.rows(), &schema, &vec![true; columns.len()]).unwrap();
    Chunk::new(decoded, &schema).accept(&Extent::default(), &schema, &mut slice);
    (show(&slice.changes[0], &source), slice.rejected.len())
}

#[test]
fn an_int96_timestamp_may_be_in_any_year() {
    let layout = Arc::new(parse_message_type("message spark { required int96 at; }").unwrap());
    // Two words of nanoseconds, and the Julian day.
    let values = [vec![0, 0, 1_721_426], vec![1000, 0, 2_440_588], vec![0, 0, 5_373_484]].map(Int96::from);
    let mut writer = SerializedFileWriter::new(Vec::new(), layout, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<Int96Type>().write_batch(&values, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let (rows, _) = read_all(writer.into_inner().unwrap(), &[("at", SqlType::Timestamp(None))]);
    assert_eq!(rows, ["0001-01-01 00:00:00", "1970-01-01 00:00:00.000001", "9999-12-31 00:00:00"]);
}

#[test]
fn a_date_or_a_time_that_sql_lacks_costs_its_row() {
    let stored: [(&str, ArrayRef); 3] = [
        ("day", Arc::new(Date32Array::from(vec![i32::MAX, i32::MIN + 1, 0, 0]))),
        ("time", Arc::new(Time64MicrosecondArray::from(vec![86_400_000_000, 0, -1, 0]))),
        ("at", Arc::new(TimestampMicrosecondArray::from(vec![i64::MIN, 0, 0, i64::MIN + 1]))),
    ];
    let bytes = parquet_bytes(&RecordBatch::try_from_iter(stored).unwrap(), 4);
    let columns = [("day", SqlType::Date), ("time", SqlType::Time), ("at", SqlType::Timestamp(None))];
    assert_eq!(read_all(bytes, &columns), (vec!["infinity|24:00:00|-infinity".to_owned()], 3));
}
