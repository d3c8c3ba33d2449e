use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::*;
use crate::{Datum, SqlState};

fn sum_of(terms: &[f64]) -> FloatSum {
    let mut sum = FloatSum::default();
    terms.iter().for_each(|&term| sum.add(term, 1));
    sum
}

/// Subnormal, huge and everything between.
fn any_finite(rng: &mut SmallRng) -> f64 {
    std::iter::repeat_with(|| f64::from_bits(rng.random())).find(|value| value.is_finite()).unwrap()
}

/// One addition in hardware is rounded correctly, so it is the answer once all else is taken back.
#[test]
fn a_float_sum_forgets_what_is_taken_back_in_any_order() {
    let mut rng = SmallRng::seed_from_u64(1);
    for _ in 0..2000 {
        let first = any_finite(&mut rng) / 4.0;
        let second = first * rng.random_range(-2.0..2.0) * 0.5_f64.powi(rng.random_range(0..140));
        let mut terms = vec![(first, 1), (second, 1)];
        for _ in 0..rng.random_range(0..5) {
            let (noise, weight) = (any_finite(&mut rng), rng.random_range(1..i64::MAX));
            terms.extend([(noise, weight), (noise, -weight)]);
        }
        terms.shuffle(&mut rng);
        let mut halves = [FloatSum::default(), FloatSum::default()];
        terms.iter().for_each(|&(term, weight)| halves[rng.random_range(0..2)].add(term, weight));
        let [mut sum, other] = halves;
        sum.merge(&other);
        assert_eq!(sum.value(), Ok(first + second), "{terms:?}");
    }
}

#[test]
fn a_tiny_term_breaks_a_tie() {
    let half_step = f64::EPSILON / 2.0;
    assert_eq!(sum_of(&[1.0, half_step]).value(), Ok(1.0));
    assert_eq!(sum_of(&[1.0, half_step, 1e-300]).value(), Ok(1.0 + f64::EPSILON));
    assert_eq!(sum_of(&[1.0, f64::from(f32::EPSILON) / 2.0, 1e-30]).real(), Ok(1.0 + f32::EPSILON));
    assert_eq!(sum_of(&[5e-324, 5e-324, 1.0, -1.0]).value(), Ok(1e-323));
}

#[test]
fn a_sum_recovers_from_nan_infinity_and_overflow() {
    let mut sum = sum_of(&[f64::MAX, f64::MAX, f64::INFINITY, f64::NEG_INFINITY]);
    assert!(sum.value().unwrap().is_nan());
    sum.add(f64::INFINITY, -1);
    assert_eq!(sum.value(), Ok(f64::NEG_INFINITY));
    sum.add(f64::NEG_INFINITY, -1);
    assert_eq!(sum.value().unwrap_err().state, SqlState::NumericValueOutOfRange);
    sum.add(f64::MAX, -1);
    assert_eq!(sum.value(), Ok(f64::MAX));
}

#[test]
fn a_spread_forgets_an_outlier() {
    let ty = SqlType::Float8;
    let (mut moments, mut other) = (Moments::default(), Moments::default());
    for value in [0.1, 1e200, f64::NAN] {
        moments.add(&Datum::float(value), &ty, 2);
    }
    for value in [1e200, f64::NAN] {
        other.add(&Datum::float(value), &ty, -2);
    }
    moments.merge(&other);
    assert_eq!(moments.spread(Spread::VarSamp, &ty), Ok(Datum::float(0.0)));
    moments.add(&Datum::float(0.1), &ty, -1);
    assert_eq!(moments.spread(Spread::VarSamp, &ty), Ok(Datum::Null));
    assert_eq!(moments.spread(Spread::StddevPop, &ty), Ok(Datum::float(0.0)));
}
