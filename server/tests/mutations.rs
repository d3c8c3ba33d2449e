//! Runs the targets of `fuzz/` on their seeds and on random mutations of those, with no instrumented build.

#[path = "../../fuzz/src/lib.rs"]
mod targets;

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, panic};

use rand::prelude::*;

/// Mutations of each target's seeds, unless `MILLRACE_FUZZ_SECONDS` asks for more.
const ROUNDS: u64 = 150;
const EDGES: [&[u8]; 12] = [
    b"0",
    b"-1",
    b"2147483648",
    b"9223372036854775807",
    b"-9223372036854775808",
    b"1e400",
    b"NULL",
    b"''",
    b"\\",
    b"\xc3\xa9",
    b"\xff\xff\xff\xff",
    b"\x7f\xff\xff\xff",
];

fn mutated(seeds: &[Vec<u8>], random: &mut StdRng) -> Vec<u8> {
    let mut input = seeds.choose(random).unwrap().clone();
    for _ in 0..random.random_range(1..=2 + input.len() / 100) {
        let (place, donor) = (piece(&input, random), seeds.choose(random).unwrap());
        let replacement = match random.random_range(0..8) {
            0 => Vec::new(),
            1 => vec![random.random()],
            2 | 3 => EDGES.choose(random).unwrap().to_vec(),
            4 => input[place.clone()].repeat(random.random_range(2..5)),
            _ => donor[piece(donor, random)].to_vec(),
        };
        input.splice(place, replacement);
    }
    input
}

/// Mostly a whole word or a few, since most inputs are text.
fn piece(bytes: &[u8], random: &mut StdRng) -> std::ops::Range<usize> {
    let at = random.random_range(0..=bytes.len());
    if random.random_ratio(1, 4) {
        return at..bytes.len().min(at + random.random_range(0..3));
    }
    let is_gap = |byte: &u8| !byte.is_ascii_alphanumeric() && *byte != b'_';
    let start = bytes[..at].iter().rposition(is_gap).map_or(0, |gap| gap + 1);
    let words = if random.random() { 0 } else { random.random_range(0..8) };
    start..(at..bytes.len()).filter(|&index| is_gap(&bytes[index])).nth(words).unwrap_or(bytes.len())
}

fn check(name: &str, target: fn(&[u8])) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/corpus").join(name);
    let mut seeds: Vec<_> = fs::read_dir(corpus).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
    seeds.sort();
    let number = |variable| env::var(variable).map_or(0, |value| value.parse::<u64>().unwrap());
    let (first, end) =
        (number("MILLRACE_FUZZ_SEED"), Instant::now() + Duration::from_secs(number("MILLRACE_FUZZ_SECONDS")));
    let rounds = (first..).take_while(|round| round - first < ROUNDS || Instant::now() < end);
    let mutations = rounds.map(|round| mutated(&seeds, &mut StdRng::seed_from_u64(round)));
    let inputs = seeds.iter().cloned().chain([Vec::new()]).chain(mutations);
    let failures = inputs.filter(|input| panic::catch_unwind(|| target(input)).is_err()).take(5);
    let failures: Vec<String> = failures.map(|input| input.escape_ascii().to_string()).collect();
    assert!(failures.is_empty(), "{name} fails on:\n{}", failures.join("\n\n"));
}

macro_rules! tests {
    ($($target:ident),*) => {
        $(#[test]
        fn $target() {
            check(stringify!($target), targets::$target);
        })*
    };
}

tests!(copy, json, messages, records, statements, stored, values);
