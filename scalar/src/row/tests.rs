use arrow::datatypes::i256;

use super::*;
use crate::{Datum, Decimal, Interval, SqlType};

fn interval(months: i32, days: i32, micros: i64) -> Datum {
    Datum::Interval(Interval { months, days, micros })
}

/// Distinct values of each kind of type in ascending order, NULL last.
fn ascending() -> Vec<(SqlType, Vec<Datum>)> {
    let ints = |values: &[i64]| values.iter().copied().map(Datum::Int).collect::<Vec<_>>();
    let decimals = [-100, -1, 0, 7].map(|digits| Datum::Decimal(i256::from_i128(digits))).to_vec();
    let floats = [f64::NEG_INFINITY, -1.5, 0.0, 0.25, f64::INFINITY, f64::NAN].map(Datum::float).to_vec();
    let texts = ["", "a", "a longer text than fits inline", "ab", "é"].map(Datum::text).to_vec();
    let bytes = [&b""[..], b"\0", b"\0\0", b"\0\xff", b"\x01", b"\xff\0"].map(|value| Datum::Bytes(value.to_vec()));
    let arrays = [vec![], vec![Datum::text("")], vec![Datum::text(""), Datum::Null], vec![Datum::Null]];
    let mut cases = vec![
        (SqlType::Bool, vec![Datum::Bool(false), Datum::Bool(true)]),
        (SqlType::Int2, ints(&[-32768, -1, 0, 32767])),
        (SqlType::Date, ints(&[-1, 0, 256])),
        (SqlType::Int8, ints(&[i64::MIN, -1, 0, 255, 256, i64::MAX])),
        (SqlType::Float4, floats.clone()),
        (SqlType::Float8, floats),
        (SqlType::Numeric(Some(Decimal { precision: 5, scale: 2 })), decimals.clone()),
        (SqlType::Numeric(None), decimals),
        (SqlType::Text, texts),
        (SqlType::Bytea, bytes.to_vec()),
        (SqlType::Interval, vec![interval(0, -1, 5), interval(0, 29, 0), interval(1, 0, 0), interval(0, 31, -1)]),
        (SqlType::Text.array_of(), arrays.map(Datum::Array).to_vec()),
    ];
    cases.iter_mut().for_each(|(_, values)| values.push(Datum::Null));
    cases
}

#[test]
fn rows_decode_to_their_values_also_from_a_slice() {
    for (ty, values) in ascending() {
        let column = Datum::to_array(&values, &ty).slice(1, values.len() - 1);
        let rows = Rows::exact([&column, &column], column.len());
        for decoded in decode(rows.iter(), &[ty.clone(), ty.clone()]) {
            let decoded: Vec<_> = (0..decoded.len()).map(|row| Datum::from_array(&decoded, row)).collect();
            assert_eq!(decoded, values[1..], "{ty}");
        }
    }
}

#[test]
fn keys_sort_like_their_values_in_both_directions() {
    for (ty, values) in ascending() {
        let column = Datum::to_array(&values, &ty);
        assert!(Rows::keys([&column], column.len()).iter().is_sorted_by(|a, b| a < b), "{ty}");
        let reversed = Form::Key(Order { descending: true, nulls_first: true });
        assert!(Rows::encode(&[(&column, reversed)], column.len()).iter().is_sorted_by(|a, b| a > b), "{ty}");
    }
}

#[test]
fn equal_values_share_a_key_but_not_a_row() {
    let pairs = [
        (SqlType::Float8, [Datum::float(-0.0), Datum::float(0.0)]),
        (SqlType::Interval, [interval(1, 0, 0), interval(0, 30, 0)]),
    ];
    for (ty, pair) in pairs {
        let column = Datum::to_array(&pair, &ty);
        let (keys, rows) = (Rows::keys([&column], 2), Rows::exact([&column], 2));
        assert_eq!(keys.row(0), keys.row(1));
        assert_ne!(rows.row(0), rows.row(1));
    }
}
