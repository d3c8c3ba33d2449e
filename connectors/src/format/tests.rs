use millrace_incremental::Changes;
use millrace_scalar::{Datum, Env, SqlType, Zone, text};
use rand::prelude::*;

use super::Format;
use super::numbers::short_integer;
use super::timestamps::IsoTimestamps;
use crate::options::Options;
use crate::schema::Schema;
use crate::testing::{definition, rows_and_faults};

fn csv(options: &[(&str, &str)], bytes: impl AsRef<[u8]>) -> (Vec<String>, Vec<String>) {
    let options = [&[("format", "csv")], options].concat();
    rows_and_faults(&definition(&[("id", SqlType::Int4), ("full_name", SqlType::Text)], &options), bytes)
}

#[test]
fn csv_dialects_give_the_same_rows() {
    let utf16 = |to_bytes: fn(u16) -> [u8; 2], text: &str| text.encode_utf16().flat_map(to_bytes).collect::<Vec<_>>();
    let files: [&[u8]; 12] = [
        "id,full_name\n1,José\n2,\n".as_bytes(),
        "\u{feff}ID;Full Name\r\n1;José\r\n\r\n2;".as_bytes(),
        "full_name\tunused\tid\nJosé\tx\t1\n\ty\t2\n".as_bytes(),
        "\"id\"|\"full_name\"\r\n\"1\"|\"José\"\r\n\"2\"|\r\n".as_bytes(),
        "id,full_name\r1,José\r2,\r".as_bytes(),
        "id, full_name,\n 1 , \"José\" ,\n2.0,,\n".as_bytes(),
        "\n\n\"unused\nheading\",id,full_name\n,1,José\n,2,\n".as_bytes(),
        "sep=;\r\nid;full_name\r\n1;José\r\n2;\r\n".as_bytes(),
        b"id,full_name\n1,Jos\xe9\n2,\n",
        &utf16(u16::to_le_bytes, "\u{feff}id,full_name\r\n1,José\r\n2,\r\n"),
        &utf16(u16::to_be_bytes, "\u{feff}id,full_name\n1,José\n2,\n"),
        &utf16(u16::to_le_bytes, "id,full_name\n1,José\n2,\n"),
    ];
    for (index, file) in files.into_iter().enumerate() {
        assert_eq!(csv(&[], file), (vec!["1|José".to_owned(), "2|NULL".to_owned()], Vec::new()), "file {index}");
    }
}

#[test]
fn csv_options_override_detection() {
    assert_eq!(csv(&[("header", "false")], "1;a,b,c\n").0, ["1|a,b,c"]);
    assert_eq!(csv(&[("delimiter", ":")], "id:full_name\n1:a\n").0, ["1|a"]);
    assert_eq!(csv(&[("encoding", "WIN1251")], b"id,full_name\n1,\xdf\n").0, ["1|Я"]);
    assert_eq!(csv(&[("encoding", "utf8")], b"id,full_name\n1,\xdf\n2,b\n").0, ["2|b"]);
    assert_eq!(
        csv(&[("null", "NA"), ("keep_empty_rows", "on")], "id,full_name\nNA,NA\n ,\n3,\"NA\"\n").0,
        ["NULL|NULL", "NULL|", "3|NA"]
    );
}

#[test]
fn a_bad_csv_record_costs_only_itself() {
    let file = "Staff\nid,full_name\n1,\"two\n\"\"lines\"\"\"\n2\n3,a,b\nx,a\n4,\"open\n5,\"b\"\n6,a\0\n7,5\" nail\n8,\"open\n9,\"\"z";
    let (rows, faults) = csv(&[], file);
    assert_eq!(rows, ["1|two\n\"lines\"", "5|b", "7|5\" nail"]);
    assert_eq!(
        faults,
        [
            "the line comes before the header",
            "expected 2 fields, found 1",
            "expected 2 fields, found 3",
            "column \"id\": invalid input syntax for type integer: \"x\"",
            "a quoted field does not end with its quote",
            "invalid byte sequence for the file's encoding, or a NUL",
            "a quoted field does not end with its quote",
            "a quoted field does not end with its quote",
        ]
    );
}

#[test]
fn any_bytes_give_the_same_records_wherever_a_chunk_ends() {
    let pieces: [&[u8]; 14] =
        [b"1", b"x", b",", b",", b"\"", b"\n", b"\n", b"\r", b" ", b"\xc3\xa9", b"\xff", b"{\"a\":", b"}", b"\\"];
    let random = &mut StdRng::seed_from_u64(0);
    for format in ["csv", "json"] {
        let source = definition(&[("a", SqlType::Text), ("b", SqlType::Text)], &[("format", format)]);
        let schema = Schema::new(&source, &Env::default()).unwrap();
        let format = Format::new(Options(&source.options), &schema).unwrap();
        let layout = format.layout(b"a,b\n", false, &schema).unwrap().unwrap();
        let decode = |bytes: &[u8]| {
            let decoded = layout.decode(bytes.to_vec(), false, &schema, &[true, true]);
            (Changes::inserts(decoded.columns, decoded.spans.len()).to_rows(), decoded.malformed.len())
        };
        for _ in 0..2000 {
            let bytes: Vec<u8> = (0..40).flat_map(|_| pieces.choose(random).unwrap().iter().copied()).collect();
            let (first, second) = bytes.split_at(layout.whole_records(&bytes[..random.random_range(0..bytes.len())]));
            let (first, second) = (decode(first), decode(second));
            assert_eq!(([first.0, second.0].concat(), first.1 + second.1), decode(&bytes), "{}", bytes.escape_ascii());
        }
    }
}

#[test]
fn text_gives_each_line() {
    let source = definition(&[("line", SqlType::Text)], &[("format", "text")]);
    let (rows, faults) = rows_and_faults(&source, b"a, \"b\"\r\n\n\xff\nlast");
    assert_eq!(rows, ["a, \"b\"", "", "last"]);
    assert_eq!(faults.len(), 1);
}

#[test]
fn short_integers_of_every_length() {
    for digits in 1..=17 {
        for (sign, after) in [("", ","), ("-", ":"), ("", "/"), ("-", "é")] {
            let number = format!("{sign}{}", &"90817263544536271"[..digits]);
            let expected = (digits <= 15).then(|| (number.parse().unwrap(), number.len()));
            assert_eq!(short_integer(format!("{number}{after}1234567890123456").as_bytes(), 0), expected);
        }
    }
}

#[test]
fn the_fast_path_for_timestamps_agrees_with_the_general_parser() {
    let random = &mut StdRng::seed_from_u64(0);
    let mut taken = 0;
    for ty in [SqlType::Timestamp(None), SqlType::Timestamp(Some(3)), SqlType::TimestampTz(None)] {
        for env in [Env::default(), Env::new(Zone::parse("America/New_York").unwrap(), 0)] {
            let mut fast = IsoTimestamps::new(&ty, &env).unwrap();
            for _ in 0..1000 {
                let [year, month, day, hour, minute, second] =
                    [3000, 14, 33, 25, 61, 61].map(|end| random.random_range(0..end));
                let fraction = ["", ".", ".5", ".123", ".1235", ".999999", ".1234567"].choose(random).unwrap();
                let offset = ["", "", "Z", "+02", "-03:30", "+16:00", "+0530", " UTC"].choose(random).unwrap();
                let written =
                    format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{fraction}{offset}");
                if let Some((micros, _)) =
                    fast.parse_prefix(written.as_bytes()).filter(|(_, len)| *len == written.len())
                {
                    assert_eq!(text::parse(&written, &ty, &env), Ok(Datum::Int(micros)), "{written} as {ty:#}");
                    taken += 1;
                }
            }
        }
    }
    assert!(taken > 1000, "the fast path took only {taken}");
}
