use num_bigint::BigInt;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::decimal::big_power_of_ten;
use super::text::parse_numeric;
use super::{Number, real};
use crate::{Datum, SqlType};

fn number(text: &str) -> Number {
    Number::from_datum(&Datum::Decimal(parse_numeric(text, None).unwrap()), &SqlType::Numeric(None)).unwrap()
}

fn shown(number: Number) -> String {
    let mut out = Vec::new();
    number.write(&mut out);
    String::from_utf8(out).unwrap()
}

/// Has no zero at either end, so it prints as it is written.
fn random_text(rng: &mut StdRng) -> String {
    let (whole, fraction) = (rng.random_range(0..38), rng.random_range(0..38));
    let mut digits = |count| (0..count).map(|_| b"0012599"[rng.random_range(0..7)] as char).collect::<String>();
    let (whole, fraction) = (digits(whole), digits(fraction));
    let sign = if rng.random() { "-" } else { "" };
    match rng.random_range(0..3) {
        0 => format!("{sign}9{whole}"),
        1 => format!("{sign}0.{fraction}5"),
        _ => format!("{sign}1{whole}.{fraction}2"),
    }
}

#[test]
fn arithmetic_agrees_with_big_integers_at_every_size() {
    let rng = &mut StdRng::seed_from_u64(1);
    let at_full_scale = |number: Number| number.big() * big_power_of_ten(38 - number.scale);
    for _ in 0..1000 {
        let texts = [random_text(rng), random_text(rng)];
        let [x, y] = texts.each_ref().map(|text| number(text));
        assert_eq!([x, y].map(shown), texts);
        let (big_x, big_y, unit) = (at_full_scale(x), at_full_scale(y), big_power_of_ten(38));
        assert_eq!(x.cmp(&y), big_x.cmp(&big_y), "{texts:?}");
        assert_eq!(x.plus(y), Number::from_ratio(&big_x + &big_y, &BigInt::from(1), 38), "{texts:?}");
        assert_eq!(x.times(y), Number::from_ratio(&big_x * &big_y, &unit, 38), "{texts:?}");
        let scale = x.divided_by(y).map_or(0, |quotient| quotient.scale);
        assert_eq!(x.divided_by(y), Number::from_ratio(big_x * big_power_of_ten(scale), &big_y, scale), "{texts:?}");
    }
}

#[test]
fn inexact_results_have_the_digits_that_postgresql_gives() {
    let cases = [
        (number("1").divided_by(number("3")), "0.33333333333333333333"),
        (number("20").divided_by(number("3")), "6.6666666666666667"),
        (real::sqrt(number("2")), "1.414213562373095"),
        (real::exp(number("1")), "2.7182818284590452"),
        (real::ln(number("2")), "0.6931471805599453"),
        (real::log(number("2"), number("1024")), "10.0000000000000000"),
        (real::power(number("2"), number("0.5")), "1.4142135623730950"),
    ];
    for (result, expected) in cases {
        assert_eq!(shown(result.unwrap()), expected);
    }
}
