use millrace_incremental::Changes;
use millrace_scalar::{Datum, SqlType};
use rand::prelude::*;
use serde_json::Value;

use crate::testing::{decode, definition, rows_and_faults};

const JSON: &[(&str, &str)] = &[("format", "json")];

fn random_string(random: &mut StdRng) -> String {
    let pieces =
        ["a", "xyz", "0123456789abcdef", " ", "é", "😀", "!", "\\\"", "\\\\", "\\n", "\\u00e9", "\\ud83d\\ude00", "}"];
    let text: String = (0..random.random_range(0..6)).map(|_| *pieces.choose(random).unwrap()).collect();
    format!("\"{text}\"")
}

fn random_integer(random: &mut StdRng) -> String {
    (random.random::<i64>() >> random.random_range(0..64)).to_string()
}

fn random_value(random: &mut StdRng, depth: usize) -> String {
    let list = |random: &mut StdRng, prefix: &str| -> Vec<String> {
        (0..random.random_range(0..3)).map(|_| format!("{prefix}{}", random_value(random, depth + 1))).collect()
    };
    match random.random_range(0..if depth < 3 { 5 } else { 3 }) {
        0 => random_string(random),
        1 => random_integer(random),
        2 => (*["true", "false", "null", "-0.5", "1e5", "2.5E-3"].choose(random).unwrap()).to_owned(),
        3 => format!("[{}]", list(random, "").join(", ")),
        _ => format!("{{{}}}", list(random, "\"n\" :").join(",")),
    }
}

/// Mostly in one shape, so that predictions are made and then fail; one line in four is damaged.
fn random_line(random: &mut StdRng) -> Vec<u8> {
    let mut members = vec![
        format!("\"n\":{}", random_integer(random)),
        format!("\"other\":{}", random_value(random, 0)),
        format!("\"a_name_that_is_too_long_to_be_predicted\":{}", random_string(random)),
        format!("\"s\":{}", random_string(random)),
    ];
    match random.random_range(0..8) {
        0 => members.shuffle(random),
        1 => drop(members.remove(random.random_range(0..4))),
        2 => members.push(format!("\"\\u0073\" : {}", random_string(random))),
        3 => members[0] = "\"n\": null ".to_owned(),
        _ => {}
    }
    let mut line = format!("{{{}}}", members.join(if random.random_bool(0.9) { "," } else { " ,\t" })).into_bytes();
    let (at, byte) = (random.random_range(1..line.len()), *b"\"\\{}[],: 0-.e\t\x01\xff".choose(random).unwrap());
    match random.random_range(0..16) {
        0 => line.truncate(at),
        1 => drop(line.remove(at)),
        2 => line.insert(at, byte),
        3 => line[at] = byte,
        _ => {}
    }
    line
}

/// What serde_json makes of a line: a row, or nothing. The outer `None` is for lines on which it cannot judge.
fn oracle(line: &[u8]) -> Option<Option<Vec<Datum>>> {
    let is_valid = str::from_utf8(line).is_ok_and(|line| serde_json::from_str::<serde::de::IgnoredAny>(line).is_ok());
    if !is_valid {
        return Some(None);
    }
    let object: Value = serde_json::from_slice(line).ok()?;
    let integer = match &object["n"] {
        Value::Null => Datum::Null,
        value => Datum::Int(value.as_i64()?),
    };
    let text = match &object["s"] {
        Value::Null => Datum::Null,
        value => Datum::text(value.as_str()?),
    };
    // It does not look at a value that a later member of the same name replaces.
    let is_repeated = |name: &[u8]| line.windows(name.len()).any(|window| window == name);
    let surrogates = |half: &[u8]| line.windows(6).filter(|window| *window == half).count();
    (!is_repeated(b"u0073") || surrogates(b"\\ud83d") == surrogates(b"\\ude00")).then_some(Some(vec![integer, text]))
}

#[test]
fn agrees_with_serde_json() {
    let source = definition(&[("n", SqlType::Int8), ("s", SqlType::Text)], JSON);
    for seed in 0..20 {
        let random = &mut StdRng::seed_from_u64(seed);
        let cases = (0..500).map(|_| random_line(random)).filter_map(|line| Some((oracle(&line)?, line)));
        let (expected, lines): (Vec<_>, Vec<_>) = cases.unzip();
        let input = lines.join(&b'\n');
        let decoded = decode(&source, &input, true);
        assert_eq!(decode(&source, &input, false).spans, decoded.spans, "seed {seed}: unused columns are validated");
        assert_eq!(decoded.malformed.len(), expected.iter().filter(|row| row.is_none()).count(), "seed {seed}");
        let rows = Changes::inserts(decoded.columns, decoded.spans.len()).to_rows().into_iter().map(|row| row.0);
        assert_eq!(rows.collect::<Vec<_>>(), expected.into_iter().flatten().collect::<Vec<_>>(), "seed {seed}");
    }
}

#[test]
fn values_are_converted_to_their_columns() {
    let columns =
        [("n", SqlType::Int2), ("s", SqlType::Varchar(Some(3))), ("j", SqlType::Json), ("a", SqlType::Int4.array_of())];
    let (rows, faults) = rows_and_faults(
        &definition(&columns, JSON),
        r#"{"N": "12", "S": 345, "j": {"k": [1]}, "a": [1, null, "3"]}

           {"n": 7.0, "s": "ééé", "j": "x", "a": "{4}"}
           {"n": -32768, "a": []}
           {}
           {"n": 32768}
           {"n": 1.5}
           {"n": 1, "s": "long"}
           {"s": "\u0000"}
           {"s": "\ud800"}
           {"a": [[1]]}
           [1]"#,
    );
    assert_eq!(
        rows,
        [r#"12|345|{"k": [1]}|{1,NULL,3}"#, r#"7|ééé|"x"|{4}"#, "-32768|NULL|NULL|{}", "NULL|NULL|NULL|NULL"]
    );
    assert_eq!(
        faults,
        [
            r#"column "n": value "32768" is out of range for type smallint"#,
            r#"column "n": invalid input syntax for type smallint: "1.5""#,
            r#"column "s": value too long for type character varying(3)"#,
            r#"column "s": \u0000 cannot be converted to text"#,
            r#"column "s": a Unicode surrogate has no partner"#,
            r#"column "a": an array has only one dimension"#,
            "invalid JSON: expected one object on each line at `[1]`",
        ]
    );
}

#[test]
fn deep_nesting_and_endless_names_are_skipped() {
    let names: String = (0..5000).map(|name| format!("\"k{name}\":0,")).collect();
    let line = format!("{{\"deep\":{}{},{names}\"n\":1}}\n", "[".repeat(200_000), "]".repeat(200_000));
    assert_eq!(rows_and_faults(&definition(&[("n", SqlType::Int4)], JSON), line.repeat(2)).0, ["1", "1"]);
}
