//! Files and values as people save them.

use std::fs;

use millrace_scalar::{Env, SqlType, text};
use tempfile::TempDir;

use super::Spelling;
use crate::testing::{definition, rows_and_faults};
use crate::{FileAccess, infer_columns};

/// The value as SQL prints it, or the error's message.
fn read(value: &str, ty: &SqlType, options: &[(&str, &str)], delimiter: u8) -> String {
    let spelling = Spelling::new(&definition(&[], options).options).unwrap().with_delimiter(delimiter);
    match spelling.parse(value, ty, &Env::default()) {
        Ok(value) => text::format_datum(&value, ty, &Env::default()).unwrap(),
        Err(error) => error.message.clone(),
    }
}

#[test]
fn the_spellings_of_a_time_agree() {
    let moment = |value, options: &[(&str, &str)]| read(value, &SqlType::TimestampTz(None), options, b',');
    for value in [
        "2024-03-25T10:15:00Z",
        "2024/03/25 10:15",
        "25/03/2024 10:15",
        "3/25/2024, 10:15:00\u{202f}AM",
        "25.3.2024 10:15:00",
        "Mon, 25 Mar 2024 11:15:00 +0100",
        "[25/Mar/2024:03:15:00 -0700]",
        "2024-03-25 10:15:00,000",
        "20240325101500",
        "1711361700",
        "1711361700.0",
        "1711361700000",
        "1711361700000000",
        "1711361700000000000",
    ] {
        assert_eq!(moment(value, &[]), "2024-03-25 10:15:00+00", "{value}");
    }
    assert_eq!(moment("03.04.2024", &[]), "2024-04-03 00:00:00+00");
    assert_eq!(moment("03/04/24", &[("date_order", "ymd")]), "2003-04-24 00:00:00+00");
    assert_eq!(moment("45376.4270833333", &[("epoch_unit", "spreadsheet")]), "2024-03-25 10:15:00+00");
    assert_eq!(moment("-1.5", &[("epoch_unit", "seconds")]), "1969-12-31 23:59:58.5+00");
    assert_eq!(read("20240325", &SqlType::Date, &[], b','), "2024-03-25");
    assert_eq!(
        moment("03/04/2024 10:15", &[]),
        "the date \"03/04/2024\" is ambiguous; set date_order to 'dmy' or 'mdy'"
    );
    for (value, cause) in [
        ("25/03/24", "date_order"),
        ("45376", "epoch_unit"),
        ("240325", "epoch_unit"),
        ("today", "depends on the day"),
        ("9223372036854775807", "epoch_unit"),
    ] {
        assert!(moment(value, &[]).contains(cause), "{value}");
    }
    assert!(moment("25/03/2024", &[("date_order", "mdy")]).contains("out of range: \"25/03/2024\""));
    assert!(moment("9223372036854775807", &[("epoch_unit", "spreadsheet")]).contains("out of range"));
}

#[test]
fn the_spellings_of_a_number_agree() {
    let number = |value, options: &[(&str, &str)], delimiter| read(value, &SqlType::Float8, options, delimiter);
    for value in ["-1234.5", "-1,234.5", "-1.234,5", "−1\u{a0}234,5", "(1'234.50)", "1234,5-", "-1,2345E3"] {
        assert_eq!([b',', b';'].map(|delimiter| number(value, &[], delimiter)), ["-1234.5"; 2], "{value}");
    }
    assert_eq!(number("1,234", &[], b','), "\"1,234\" could be 1234 or 1.234; set decimal_separator to '.' or ','");
    assert!(number("1.234", &[], b';').contains("decimal_separator"));
    assert_eq!(number("1.234", &[], b','), "1.234");
    assert_eq!(number("0,125", &[], b';'), "0.125");
    assert_eq!(number("1.234", &[("decimal_separator", ",")], b','), "1234");
    assert!(number("1.5", &[("decimal_separator", ",")], b',').contains("decimal_separator"));
    for value in ["1,2,3", "12 kg", "$5", "1.2.3", "-", ""] {
        assert!(number(value, &[], b',').starts_with("invalid input syntax"), "{value}");
    }
    assert_eq!(["1,200,000", "1.2e6", "1200000.0"].map(|value| read(value, &SqlType::Int4, &[], b',')), ["1200000"; 3]);
}

fn rows(options: &[(&str, &str)], file: &str) -> (Vec<String>, Vec<String>) {
    rows_and_faults(&definition(&[("id", SqlType::Int4), ("name", SqlType::Text)], options), file)
}

#[test]
fn the_layouts_of_a_file_agree() {
    for (format, file) in [
        ("csv", "id, name\n1, \"a, [b]\"\n2, c\n"),
        ("csv", ",\nid,name\n1,\"a, [b]\"\n,\n2,c\n,\n"),
        ("json", r#"[{"id":1,"name":"a, [b]"},{"id":2,"name":"c"}]"#),
        (
            "json",
            "\u{feff}[\r\n  {\r\n    \"id\": 1,\r\n    \"name\": \"a, [b]\"\r\n  },\r\n  {\"id\": 2, \"name\": \"c\", \"x\": [\"\\\"\"]}\r\n]",
        ),
        ("json", "{\n \"id\": 1,\n \"name\": \"a, [b]\"\n}\n{\n \"id\": 2, \"name\": \"c\"\n}"),
        ("json", "{\"id\":1,\"name\":\"a, [b]\"}\r{\"id\":2,\"name\":\"c\"}\r"),
        ("json", "{\"id\":1,\"name\":\"a, [b]\"},\n{\"id\":2,\"name\":\"c\"},\n"),
    ] {
        assert_eq!(
            rows(&[("format", format)], file),
            (vec!["1|a, [b]".to_owned(), "2|c".to_owned()], vec![]),
            "{file}"
        );
    }
    let lines = definition(&[("line", SqlType::Text)], &[("format", "text")]);
    assert_eq!(rows_and_faults(&lines, "a\rb\r").0, ["a", "b"]);
    assert_eq!(rows(&[("format", "csv"), ("keep_empty_rows", "true")], "id,name\n,\n").0, ["NULL|NULL"]);
    assert!(rows(&[("format", "csv")], "id,name\nNA,a\n").1[0].ends_with("set null to 'NA'"));
    let (good, bad) = rows(&[("format", "json")], "[{\"id\":1},\n{\"name\":\"open},\n7,{\"id\":2}]");
    assert_eq!((good, bad.len()), (vec!["1|NULL".to_owned(), "2|NULL".to_owned()], 2));
}

fn inferred(options: &[(&str, &str)], file: &str) -> String {
    let root = TempDir::new().unwrap();
    fs::write(root.path().join("in"), file).unwrap();
    fs::create_dir(root.path().join("data")).unwrap();
    let access = FileAccess::new(&[root.path().to_owned()], &root.path().join("data")).unwrap();
    let options = definition(&[], &[&[("connector", "file"), ("path", "in")], options].concat()).options;
    match infer_columns(&options, &access) {
        Ok(found) => found.columns.iter().map(|it| format!("{} {}", it.name, it.ty)).collect::<Vec<_>>().join(", "),
        Err(error) => error.message.clone(),
    }
}

#[test]
fn inferred_types_lose_nothing() {
    let csv = [("format", "csv")];
    assert_eq!(
        inferred(
            &csv,
            "Sales;;;;;\n\nID;Unit Price;zip;day;ok;version\n1;2,5;01234;25.03.2024;TRUE;1.2.3\n2;3;99999;;false;1.2.4\n"
        ),
        "id bigint, unit_price double precision, zip text, day date, ok boolean, version text"
    );
    assert_eq!(
        inferred(
            &[("format", "json")],
            r#"{"z": 1, "At": "2024-03-25T10:15:00Z", "tags": [], "user": {"id": 1}, "code": "12", "mixed": 1}
               not json
               {"z": 1.5, "at": null, "tags": ["a"], "items": [{"n": 1}], "mixed": "one", "big": 99999999999999999999}"#
        ),
        "z double precision, at timestamp with time zone, tags text[], user jsonb, code text, mixed text, \
         items jsonb, big numeric"
    );
    assert_eq!(inferred(&[("format", "csv"), ("header", "false")], "1,a\n2,b\n"), "column1 bigint, column2 text");
    assert_eq!(inferred(&[("format", "text")], "a\n"), "line text");
    assert!(inferred(&csv, "1,a\n2,b\n").contains("looks like data"));
    assert!(inferred(&csv, "day\n03/04/2024\n").ends_with("set date_order to 'dmy' or 'mdy'"));
    assert_eq!(inferred(&[("format", "csv"), ("date_order", "dmy")], "day\n03/04/2024\n"), "day date");
}
