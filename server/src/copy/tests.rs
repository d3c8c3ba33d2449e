use millrace_incremental::Changes;
use millrace_planner::statement::{CopyFormat, CopyHeader, CopyOptions};
use millrace_scalar::{Column, Datum, Env, SqlResult, SqlType};
use rand::prelude::*;

use super::{Decoder, Encoder};

fn options(format: CopyFormat) -> CopyOptions {
    let csv = format == CopyFormat::Csv;
    CopyOptions {
        format,
        delimiter: if csv { b',' } else { b'\t' },
        null: if csv { "" } else { "\\N" }.to_owned(),
        header: CopyHeader::Absent,
        quote: b'"',
        escape: b'"',
        force_quote: Vec::new(),
        force_not_null: Vec::new(),
        force_null: Vec::new(),
        detects: false,
        encoding: None,
        spelling: Default::default(),
    }
}

fn columns() -> Vec<Column> {
    vec![Column::new("a", SqlType::Text), Column::new("b", SqlType::Text)]
}

fn decode_in_pieces(options: &CopyOptions, data: &[u8], piece: usize) -> SqlResult<Vec<Vec<Datum>>> {
    let env = Env::default();
    let mut decoder = Decoder::new("t", columns(), options, &env)?;
    data.chunks(piece).try_for_each(|piece| decoder.push(piece))?;
    decoder.finish()?;
    Ok(decoder.take_batches().iter().flat_map(Changes::to_rows).map(|(row, _)| row).collect())
}

/// The rows as `a|b;a|b`, or the error. How the data is cut must not matter.
fn decode(options: &CopyOptions, data: impl AsRef<[u8]>) -> String {
    let whole = decode_in_pieces(options, data.as_ref(), usize::MAX);
    assert_eq!(whole, decode_in_pieces(options, data.as_ref(), 1));
    let value = |value: &Datum| if let Datum::Text(text) = value { text.clone() } else { "NULL".to_owned() };
    match whole {
        Ok(rows) => {
            rows.iter().map(|row| format!("{}|{}", value(&row[0]), value(&row[1]))).collect::<Vec<_>>().join(";")
        }
        Err(error) => format!("{error} ({})", error.context.as_deref().unwrap_or_default()),
    }
}

#[test]
fn text_escapes_are_undone() {
    let text = options(CopyFormat::Text);
    assert_eq!(decode(&text, "\\N\t\\\\N\n\\101\\x42\\xg\ta\\\tb\\\nc\n\\.\n"), "NULL|\\N;ABxg|a\tb\nc");
    assert_eq!(decode(&text, "a\t\\377"), "invalid byte sequence for encoding \"UTF8\": 0xff (COPY t, line 1)");
}

#[test]
fn csv_tells_null_from_empty() {
    let mut csv = options(CopyFormat::Csv);
    assert_eq!(decode(&csv, ",\"\"\n\"a\"\"b\",x\"y,\"z"), "NULL|;a\"b|xy,z");
    (csv.force_not_null, csv.force_null) = (vec![0], vec![1]);
    assert_eq!(decode(&csv, ",\"\""), "|NULL");
}

#[test]
fn every_kind_of_line_ending_is_read() {
    let csv = options(CopyFormat::Csv);
    for data in ["a,b\r\nc,d\r\n", "a,b\rc,d\r", "\u{feff}a,b\nc,d", "a,b\r\nc,d\n"] {
        assert_eq!(decode(&csv, data), "a|b;c|d");
    }
    assert_eq!(decode(&csv, "a,b\nc,d\re,f\n"), "unquoted carriage return found in data (COPY t, line 2)");
}

#[test]
fn errors_name_the_line_in_the_file() {
    let mut csv = options(CopyFormat::Csv);
    assert_eq!(decode(&csv, "\"a\nb\",c\nd\n"), "missing data for column \"b\" (COPY t, line 3: \"d\")");
    assert_eq!(decode(&csv, "a,b,c"), "extra data after last expected column (COPY t, line 1: \"a,b,c\")");
    assert_eq!(decode(&csv, "a,b\nc,\"d\n"), "unterminated CSV quoted field (COPY t, line 2)");
    assert_eq!(decode(&csv, "\\.\na,b\n"), "data follows the end-of-copy marker (COPY t, line 2)");
    csv.header = CopyHeader::Match;
    assert_eq!(decode(&csv, "\"a\",b\n1,2"), "1|2");
    assert!(decode(&csv, "b,a\n1,2").starts_with("column name mismatch in header line field 1"));
}

#[test]
fn a_file_of_another_shape_gets_a_hint() {
    let (csv, env) = (CopyOptions { header: CopyHeader::Present, ..options(CopyFormat::Csv) }, Env::default());
    let hint = |data: &str| decode_in_pieces(&csv, data.as_bytes(), 1).unwrap_err().hint.clone().unwrap_or_default();
    assert_eq!(hint("a;b\n1;2\n"), "The line would fit with DELIMITER ';'.");
    assert!(hint("a,b\n1,2\n\n").starts_with("The line is blank"));
    let mut decoder = Decoder::new("t", columns(), &csv, &env).unwrap();
    decoder.push(b"B,a\n").unwrap();
    assert!(decoder.warnings[0].hint.as_ref().unwrap().ends_with("(b, a)."));
}

#[test]
fn a_file_with_a_header_is_read_as_people_save_it() {
    let csv = CopyOptions { header: CopyHeader::Present, detects: true, ..options(CopyFormat::Csv) };
    let utf16: Vec<u8> = "\u{feff}a\tb\r\né\tx, y\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [&[u8]; 8] = [
        "\u{feff}A;B\r\n\r\né;x, y\r\n  \r\n".as_bytes(),
        "Report,,\n,,\nb,unused,a\n\"x, y\",1,é\n".as_bytes(),
        "sep=|\na|b|\né|x, y|\n".as_bytes(),
        "a, b\né, \"x, y\"\n".as_bytes(),
        "first;second\né;\"x, y\"".as_bytes(),
        "whatever\né,\"x, y\"\n\\.\n".as_bytes(),
        b"a,b\r\xe9,\"x, y\"\r",
        &utf16,
    ];
    for file in files {
        assert_eq!(decode(&csv, file), "é|x, y", "{}", file.escape_ascii());
    }
    assert_eq!(decode(&csv, b"\x1f\x8b\x08"), "the data is compressed with gzip, not text ()");
    let named = CopyOptions { encoding: Some("WIN1251".to_owned()), ..options(CopyFormat::Text) };
    assert_eq!(decode(&named, b"\xdf\tb\n"), "Я|b");
}

#[test]
fn what_is_written_is_read_back() {
    let mut random = StdRng::seed_from_u64(1);
    let pieces = ["\\", "N", ".", "\"", "'", ",", "\t", "\n", "\r", "é", "x", "\u{feff}"];
    let custom = CopyOptions { quote: b'\'', escape: b'\\', null: "N".to_owned(), ..options(CopyFormat::Csv) };
    let mut value = || match random.random_range(0..6) {
        5 => Datum::Null,
        len => Datum::Text((0..len).map(|_| *pieces.choose(&mut random).unwrap()).collect()),
    };
    let mut rows = vec![(vec![Datum::text("first"), Datum::Null], 1)];
    rows.extend((0..500).map(|_| (vec![value(), value()], 1)));
    let (batch, columns, env) = (Changes::from_rows(&rows, &[SqlType::Text, SqlType::Text]), columns(), Env::default());
    let expected: Vec<_> = rows.into_iter().map(|(row, _)| row).collect();
    for options in [options(CopyFormat::Text), options(CopyFormat::Csv), options(CopyFormat::Binary), custom] {
        let (mut encoder, mut data) = (Encoder::new(&columns, &options, &env), Vec::new());
        encoder.header(&mut data);
        (0..batch.len()).for_each(|row| encoder.row(&batch, row, &mut data));
        encoder.trailer(&mut data);
        for piece in [1, 7, data.len()] {
            assert_eq!(decode_in_pieces(&options, &data, piece).unwrap(), expected, "{options:?}");
        }
    }
}
