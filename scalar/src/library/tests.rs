//! Every overload, called on awkward values: none may panic, and a row's result may not depend on its batch.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::registry::{Param, Registry};
use crate::{Datum, Env, Evaluator, Expr, SqlResult, SqlType, Volatility, Zone, resolve, text};

const ROWS: usize = 100;

/// Separated by `;`.
fn samples(ty: &SqlType) -> &'static str {
    match ty {
        SqlType::Bool => "t;f",
        SqlType::Int4 => "0;1;1;2;3;-1;-2;30;2147483647;-2147483648",
        SqlType::Int8 => "0;1;-1;9;9223372036854775807;-9223372036854775808",
        SqlType::Float4 | SqlType::Float8 => "0;-0.5;59.9999999;1e30;NaN;-Infinity",
        SqlType::Numeric(_) => "0;-0.005;999.995;12345678901234567890",
        SqlType::Date => "2024-02-29;4714-11-24 BC;5874897-12-31;infinity;-infinity",
        SqlType::Time => "00:00;12:34:56.789;24:00",
        SqlType::Timestamp(_) | SqlType::TimestampTz(_) => {
            "2024-03-10 02:30;4714-11-26 BC;294246-12-30;1969-12-31 23:59:59.5;infinity;-infinity"
        }
        SqlType::Interval => "0;1 mon -1 day;-90 min;2147483647 mons 2147483647 days 9223372036854775807 us",
        SqlType::Json | SqlType::Jsonb => {
            r#" null;"a";1.50;[];{};[1, "a", [null]];{"a" : {"a": "a long text, with \"é\""}, "0": [1]}"#
        }
        SqlType::Inet | SqlType::Cidr => "0.0.0.0/0;10.0.0.0/8;255.255.255.255;::/0;ffff::1",
        SqlType::Bytea => r";\x00;\xff00ff;a text of more than twelve bytes",
        SqlType::Array(element) if **element == SqlType::Int4 => "{};{2};{NULL};{-1,0,NULL}",
        SqlType::Array(_) => "{};{a};{a,a};{0,-1};{NULL,é}",
        _ => {
            r#";a;é;\;%;_é%;g;i;0;(a|é*)?;[^a];%2$-3s %L;hour;epoch;julian;week;century;Asia/Tokyo;hex;base64;escape;utf8;S0,9.9PR;9V9EEEE;FMRNth;YYYY-DDD "é" Month HH:MI:SS.US TZ;IYYY IW J OF;2024-366;a long text, é, with a longer tail"#
        }
    }
}

fn concrete(param: Param) -> SqlType {
    param.concrete().unwrap_or(if param == Param::AnyArray { SqlType::Text.array_of() } else { SqlType::Text })
}

fn evaluate(evaluator: &Evaluator, rows: &[Vec<Datum>], types: &[SqlType]) -> SqlResult<Vec<Datum>> {
    let column = |(index, ty)| Datum::to_array(rows.iter().map(|row: &Vec<Datum>| &row[index]), ty);
    let result = evaluator.evaluate(&types.iter().enumerate().map(column).collect::<Vec<_>>(), rows.len())?;
    result.to_data().validate_full().unwrap();
    Ok((0..rows.len()).map(|row| Datum::from_array(&result, row)).collect())
}

#[test]
fn a_row_has_the_same_result_alone_and_in_a_batch() {
    let env = Env::new(Zone::parse("America/New_York").unwrap(), 0);
    let mut registry = Registry::default();
    super::register(&mut registry);
    // The operator of these two is always a literal.
    for (name, overload) in registry.all().filter(|(name, _)| !matches!(*name, "array_any" | "array_all")) {
        let mut random = StdRng::seed_from_u64(1);
        let types: Vec<SqlType> = overload.params.iter().copied().map(concrete).collect();
        let args = types.iter().enumerate().map(|(index, ty)| Expr::column(index, ty.clone())).collect();
        let call = resolve::call(name, args, &env).unwrap_or_else(|error| panic!("{name}{types:?}: {error}"));
        if call.volatility() == Volatility::Volatile {
            continue;
        }
        let evaluator = Evaluator::new(&call, &env).unwrap();
        let mut value = |ty| {
            let sample = *samples(ty).split(';').collect::<Vec<_>>().choose(&mut random).unwrap();
            if random.random_ratio(1, 10) { Datum::Null } else { text::parse(sample, ty, &env).unwrap() }
        };
        let (mut rows, mut alone) = (Vec::new(), Vec::new());
        for _ in 0..ROWS {
            let row = vec![types.iter().map(&mut value).collect::<Vec<_>>()];
            match evaluate(&evaluator, &row, &types) {
                Ok(result) => {
                    rows.extend(row);
                    alone.extend(result);
                }
                Err(error) => assert!(call.can_fail() && error.state.code() != "XX000", "{name}{row:?}: {error}"),
            }
        }
        if !rows.is_empty() {
            assert_eq!(evaluate(&evaluator, &rows, &types), Ok(alone), "{name}{rows:?}");
        }
    }
}

#[test]
fn no_text_makes_a_parser_panic() {
    let pieces: Vec<&str> = r#"1 02 2024 99999999999 - - : : . / + T P é { } [ ] " \ \u d83d , e Jan pm BC J day ago z"#
        .split(' ')
        .chain([" "; 4])
        .collect();
    let types =
        [SqlType::Date, SqlType::Time, SqlType::TimestampTz(None), SqlType::Interval, SqlType::Jsonb, SqlType::Cidr];
    let mut random = StdRng::seed_from_u64(1);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let input: String = (0..random.random_range(0..9)).map(|_| *pieces.choose(&mut random).unwrap()).collect();
        for ty in types.iter().chain([&SqlType::Text.array_of()]) {
            if let Ok(value) = text::parse(&input, ty, &Env::default()) {
                let printed = text::format_datum(&value, ty, &Env::default()).unwrap();
                assert_eq!(text::parse(&printed, ty, &Env::default()), Ok(value), "{input} as {ty}");
                accepted += 1;
            }
        }
    }
    assert!(accepted > 100);
}
