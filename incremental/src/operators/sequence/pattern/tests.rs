//! Patterns against a plain backtracking matcher, which reads the rows themselves.

use std::sync::Arc;

use millrace_scalar::{Comparison, Datum, Expr, SqlType};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::plan::{Op, Pattern, Plan, Program, Register, Regular, RelationId, Sequence, Skip, Update, Variable};
use crate::testing::{Subject, WATERMARKED, append_only, bigints, expiring, plan};
use crate::{Changes, Input, Times, Watermark};

/// A key, a time and a value.
type Row = [i64; 3];

const VARIABLES: [usize; 3] = [0, 1, 2];
/// The values of every pattern here are a row's columns, and then the value of the row before.
const TIME: usize = 1;
const VALUE: usize = 2;
const PREVIOUS_VALUE: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Test {
    Any,
    Below(i64),
    Above(i64),
    Rises,
    NotBelowLastOf(usize),
    DiffersFromOwnPrevious,
    DiffersFromSecondRow,
    AtMostTwice,
    SumBelow(i64),
}

#[derive(Clone, Copy, Debug)]
enum Resume {
    PastLastRow,
    NextRow,
    At { variable: usize, first: bool },
}

#[derive(Debug)]
struct Case {
    expression: Regular,
    tests: [Test; 3],
    resume: Resume,
    within: Option<i64>,
}

/// What is repeated takes at least one row.
fn expression(depth: usize, random: &mut StdRng) -> Regular {
    let parts = |random: &mut StdRng| (0..random.random_range(2..4)).map(|_| expression(depth - 1, random)).collect();
    match random.random_range(0..if depth == 0 { 1 } else { 6 }) {
        0 => Regular::Variable(random.random_range(0..VARIABLES.len())),
        1 | 2 => Regular::Sequence(parts(random)),
        3 => Regular::Choice(parts(random)),
        _ => {
            let bounds = [(0, None), (1, None), (2, None), (0, Some(1)), (1, Some(3)), (2, Some(2))];
            let (min, max) = *bounds.choose(random).unwrap();
            Regular::Repeat { body: Box::new(required(depth - 1, random)), min, max, greedy: random.random_ratio(2, 3) }
        }
    }
}

fn required(depth: usize, random: &mut StdRng) -> Regular {
    std::iter::repeat_with(|| expression(depth, random)).find(|expression| expression.min_rows() > 0).unwrap()
}

impl Case {
    fn new(random: &mut StdRng) -> Self {
        use Test::*;
        let (variable, first) = (random.random_range(0..VARIABLES.len()), random.random());
        let simple = [Any, Below(3), Below(4), Above(1), Above(2), Rises];
        let related =
            [NotBelowLastOf(variable), DiffersFromOwnPrevious, DiffersFromSecondRow, AtMostTwice, SumBelow(12)];
        let tests = if random.random() { simple.to_vec() } else { [&simple[..], &related].concat() };
        let resumes = [Resume::PastLastRow, Resume::PastLastRow, Resume::NextRow, Resume::At { variable, first }];
        Self {
            expression: Regular::Sequence(vec![expression(2, random), required(2, random)]),
            tests: VARIABLES.map(|_| *tests.choose(random).unwrap()),
            resume: *resumes.choose(random).unwrap(),
            within: random.random::<bool>().then(|| random.random_range(2..12)),
        }
    }

    /// Gives the key, the first and the last time, and each variable's sum of times.
    fn plan(&self) -> Plan {
        let mut registers = Vec::new();
        let mut add = |variables: &[usize], update| {
            registers.push(Register { variables: variables.to_vec(), update });
            registers.len() - 1
        };
        let [key, last_time, value] = [0, TIME, VALUE].map(|it| add(&VARIABLES, Update::Last(it)));
        let counter = add(&VARIABLES, Update::Count { value: None, cap: 2 });
        let first_time = add(&VARIABLES, Update::First { value: TIME, counter, offset: 0 });
        let sums = VARIABLES.map(|variable| add(&[variable], Update::Sum(TIME)));
        let read = |register| Expr::column(register, SqlType::Int8);
        let number = |number| Expr::literal(Datum::Int(number), SqlType::Int8);
        let mut define = |own: usize| {
            let (op, left, right) = match self.tests[own] {
                Test::Any => return Expr::bool(true),
                Test::Below(bound) => (Comparison::Lt, value, number(bound)),
                Test::Above(bound) => (Comparison::Gt, value, number(bound)),
                Test::Rises => (Comparison::Lt, add(&[own], Update::Last(PREVIOUS_VALUE)), read(value)),
                Test::NotBelowLastOf(other) => (Comparison::GtEq, value, read(add(&[other], Update::Last(VALUE)))),
                Test::DiffersFromOwnPrevious => {
                    let last = add(&[own], Update::Last(VALUE));
                    (Comparison::Distinct, value, read(add(&[own], Update::Previous(last))))
                }
                Test::DiffersFromSecondRow => (
                    Comparison::Distinct,
                    value,
                    read(add(&VARIABLES, Update::First { value: VALUE, counter, offset: 1 })),
                ),
                Test::AtMostTwice => (Comparison::LtEq, add(&[own], Update::Count { value: None, cap: 9 }), number(2)),
                Test::SumBelow(bound) => (Comparison::Lt, add(&VARIABLES, Update::Sum(VALUE)), number(bound)),
            };
            Expr::compare(op, read(left), right)
        };
        let variables = VARIABLES.map(|own| Variable { name: own.to_string(), condition: define(own) }).to_vec();
        let skip = match self.resume {
            Resume::PastLastRow => Skip::PastLastRow,
            Resume::NextRow => Skip::ToNextRow,
            Resume::At { variable, first } => Skip::To(add(&[variable], Update::Position { first })),
        };
        let values = [0, TIME, VALUE, 3 + VALUE].map(read).to_vec();
        let outputs = [[key, first_time, last_time], sums].concat();
        let (expression, within, types) = (self.expression.clone(), self.within, bigints(outputs.len()));
        let program = Program::Pattern(Pattern { expression, variables, values, registers, outputs, skip, within });
        let sequence = Sequence { partition: vec![0], time: TIME, ties: Vec::new(), program };
        expiring(append_only(plan(Op::Sequence(Arc::new(sequence)), 1, 3, types)))
    }

    /// Whether the last of `taken`, the variables of the rows from `start` on, is right for its row.
    fn holds(&self, rows: &[Row], start: usize, taken: &[usize]) -> bool {
        let (index, own) = (start + taken.len() - 1, taken[taken.len() - 1]);
        let Some(&[_, time, value]) = rows.get(index) else { return false };
        let values = rows[start..=index].iter().map(|row| row[VALUE]);
        let of = |variable| values.clone().zip(taken).filter(move |(_, it)| **it == variable).map(|(value, _)| value);
        self.within.is_none_or(|within| time - rows[start][TIME] < within)
            && match self.tests[own] {
                Test::Any => true,
                Test::Below(bound) => value < bound,
                Test::Above(bound) => value > bound,
                Test::Rises => index > 0 && value > rows[index - 1][VALUE],
                Test::NotBelowLastOf(other) => of(other).next_back().is_some_and(|last| value >= last),
                Test::DiffersFromOwnPrevious => of(own).nth_back(1) != Some(value),
                Test::DiffersFromSecondRow => values.clone().nth(1) != Some(value),
                Test::AtMostTwice => of(own).count() <= 2,
                Test::SumBelow(bound) => values.clone().sum::<i64>() < bound,
            }
    }

    /// Matches `rest`, whose last part comes first. On failure, `taken` is as it was.
    fn backtrack(&self, rows: &[Row], start: usize, rest: &[Regular], taken: &mut Vec<usize>) -> bool {
        let Some((next, rest)) = rest.split_last() else { return true };
        let mut then = |parts: &[Regular]| {
            self.backtrack(rows, start, &rest.iter().chain(parts.iter().rev()).cloned().collect::<Vec<_>>(), taken)
        };
        match next {
            Regular::Sequence(parts) => then(parts),
            Regular::Choice(parts) => parts.chunks(1).any(then),
            Regular::Repeat { max: Some(0), .. } => then(&[]),
            &Regular::Repeat { ref body, min, max, greedy } => {
                let (fewer, most) = (min.saturating_sub(1), max.map(|max| max - 1));
                let again = [(**body).clone(), Regular::Repeat { body: body.clone(), min: fewer, max: most, greedy }];
                match (min, greedy) {
                    (0, true) => then(&again) || then(&[]),
                    (0, false) => then(&[]) || then(&again),
                    _ => then(&again),
                }
            }
            Regular::Variable(variable) => {
                taken.push(*variable);
                let matches = self.holds(rows, start, taken) && self.backtrack(rows, start, rest, taken);
                taken.truncate(taken.len() - usize::from(!matches));
                matches
            }
        }
    }

    /// The matches of one key's sorted rows, and how many of them skip to nowhere.
    fn matches(&self, rows: &[Row]) -> (Vec<Vec<Datum>>, i64) {
        let (mut matches, mut errors, mut start) = (Vec::new(), 0, 0);
        while start < rows.len() {
            let mut taken = Vec::new();
            if !self.backtrack(rows, start, std::slice::from_ref(&self.expression), &mut taken) {
                start += 1;
                continue;
            }
            let offsets = |variable| (0..taken.len()).filter(|&offset| taken[offset] == variable).collect::<Vec<_>>();
            let time = |offset: usize| rows[start + offset][TIME];
            let sums = VARIABLES.map(|variable| offsets(variable).into_iter().map(time).reduce(|a, b| a + b));
            let row = [rows[start][0], time(0), time(taken.len() - 1)].map(Some).into_iter().chain(sums);
            matches.push(row.map(|cell| cell.map_or(Datum::Null, Datum::Int)).collect());
            let skipped = match self.resume {
                Resume::PastLastRow => taken.len(),
                Resume::NextRow => 1,
                Resume::At { variable, first: true } => offsets(variable).first().copied().unwrap_or(0),
                Resume::At { variable, first: false } => offsets(variable).pop().unwrap_or(0),
            };
            errors += i64::from(skipped == 0);
            start += skipped.max(1);
        }
        (matches, errors)
    }
}

/// Rows come out of order and in copies, while the state is saved, spilled and moved between workers.
#[test]
fn patterns_match_as_backtracking_does() {
    const EPOCHS: usize = 6;
    let mut found = 0;
    for seed in 0..200 {
        let random = &mut StdRng::seed_from_u64(seed);
        let case = Case::new(random);
        let mut subject = Subject::start(&case.plan(), random.random_range(1..4));
        let (mut all, mut actual, mut errors, mut horizon) = (Vec::<Row>::new(), Vec::new(), 0, 0);
        for epoch in 1..=EPOCHS {
            let count = random.random_range(0..8);
            let row = |_| [0..2, horizon..horizon + 6, 0..6].map(|range| random.random_range(range));
            let rows: Vec<Row> = (0..count).map(row).collect();
            all.extend(&rows);
            let rows: Vec<_> = rows.iter().map(|row| (row.map(Datum::Int).to_vec(), 1)).collect();
            let changes = rows.chunks(3).map(|rows| Changes::from_rows(rows, &bigints(3)).consolidated()).collect();
            horizon = if epoch == EPOCHS { i64::MAX } else { horizon + random.random_range(0..6) };
            let times =
                Times { clock: 0, watermarks: [(WATERMARKED, Watermark { watermark: horizon, horizon })].into() };
            let outcome = subject.run_epoch(vec![Input { relation: RelationId(0), changes }], &times);
            for (row, weight) in outcome.changes.iter().flat_map(Changes::to_rows) {
                actual.extend(vec![row; usize::try_from(weight).unwrap()]);
            }
            errors += outcome.errors.into_iter().map(|(_, weight)| weight).sum::<i64>();
            match random.random_range(0..6) {
                0 => subject.restart(random.random_range(1..4)),
                1 => subject.spill(),
                2 => subject.save(),
                _ => {}
            }
        }
        all.sort_unstable();
        let (matches, failures): (Vec<_>, Vec<_>) =
            all.chunk_by(|a, b| a[0] == b[0]).map(|rows| case.matches(rows)).unzip();
        let mut expected = matches.concat();
        [&mut actual, &mut expected].into_iter().for_each(|rows| rows.sort_by_key(|row| format!("{row:?}")));
        assert_eq!((&actual, errors), (&expected, failures.iter().sum()), "seed {seed}: {case:?} over {all:?}");
        found += expected.len();
    }
    assert!(found > 300, "only {found} matches were compared");
}
