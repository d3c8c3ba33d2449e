//! Operator tests as changelogs.

use millrace_scalar::{Datum, SqlType};

use super::subject::Subject;
use super::{WATERMARKED, bigints};
use crate::plan::{Plan, RelationId};
use crate::{Changes, Input, Times, Watermark};

/// Each line is an epoch: its input, `=>`, and its net output, retractions first. A change is a sign
/// and a row, such as `+(7, null)`; an `r` before it sends it to the second input. An error shows as a
/// sign and its SQLSTATE. `clock(t)` and `watermark(t, horizon)` move time. The result must be
/// the same when the operator is restored from its saved state after every epoch.
pub(crate) fn check(plan: Plan, changelog: &str) {
    check_once(&plan, changelog, |_| {});
    check_once(&plan, changelog, |subject| subject.restart(2));
    check_once(&plan, changelog, Subject::spill);
}

fn check_once(plan: &Plan, changelog: &str, after_epoch: impl Fn(&mut Subject)) {
    let mut subject = Subject::start(plan, 1);
    let mut times = Times::default();
    for line in changelog.lines().filter_map(|line| line.split('#').next()).filter(|line| !line.trim().is_empty()) {
        let (input, expected) = line.split_once("=>").unwrap();
        let inputs = input.trim().split_terminator(')').filter_map(|change| parse(change, &mut times)).collect();
        let outcome = subject.run_epoch(inputs, &times);
        after_epoch(&mut subject);

        let net = Changes::concat(&[outcome.changes, vec![Changes::empty(&plan.result().types)]].concat());
        let rows = net.consolidated().to_rows().into_iter().map(|(row, weight)| (weight, format(&row)));
        let errors = outcome.errors.iter().map(|(error, weight)| (*weight, error.state.code().to_owned()));
        let mut changes: Vec<_> = rows.chain(errors).collect();
        changes.sort_by_key(|(weight, row)| (*weight > 0, row.clone()));
        let copies = changes.iter().flat_map(|(weight, row)| {
            vec![format!("{}{row}", if *weight > 0 { '+' } else { '-' }); weight.unsigned_abs() as usize]
        });
        assert_eq!(copies.collect::<Vec<_>>().join(" "), expected.trim(), "after {}", input.trim());
    }
}

fn parse(change: &str, times: &mut Times) -> Option<Input> {
    let (head, values) = change.trim().split_once('(').unwrap();
    let row: Vec<Datum> = values.split(',').map(|value| value.trim().parse().map_or(Datum::Null, Datum::Int)).collect();
    match (head, &row[..]) {
        ("clock", &[Datum::Int(clock)]) => times.clock = clock,
        ("watermark", &[Datum::Int(watermark), Datum::Int(horizon)]) => {
            times.watermarks.insert(WATERMARKED, Watermark { watermark, horizon });
        }
        _ => return Some(change_to(head, row)),
    }
    None
}

fn change_to(head: &str, row: Vec<Datum>) -> Input {
    let types: Vec<SqlType> = bigints(row.len());
    let changes = Changes::from_rows(&[(row, if head.ends_with('+') { 1 } else { -1 })], &types);
    Input { relation: RelationId(head.starts_with('r').into()), changes: vec![changes] }
}

fn format(row: &[Datum]) -> String {
    let value = |value: &Datum| match value {
        Datum::Null => "null".to_owned(),
        Datum::Int(value) => value.to_string(),
        Datum::Decimal(digits) => digits.to_string(),
        Datum::Text(text) => text.clone(),
        Datum::Array(values) => format(values),
        other => format!("{other:?}"),
    };
    format!("({})", row.iter().map(value).collect::<Vec<_>>().join(", "))
}
