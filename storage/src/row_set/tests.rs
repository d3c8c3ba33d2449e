use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use millrace_incremental::plan::IndexRead;
use millrace_incremental::spill::{InMemory, Scratch};
use millrace_incremental::{Changes, Weight};
use millrace_scalar::{Datum, SqlType};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Conflict, Index, Overlay, RowSet, Sign, Writes};

const TYPES: [SqlType; 2] = [SqlType::Int8, SqlType::Int8];
type Model = BTreeMap<(i64, i64), Weight>;

fn batch(rows: impl IntoIterator<Item = ((i64, i64), Weight)>) -> Changes {
    let rows: Vec<_> = rows.into_iter().map(|((a, b), weight)| (vec![Datum::Int(a), Datum::Int(b)], weight)).collect();
    Changes::from_rows(&rows, &TYPES)
}

fn read(batches: impl Iterator<Item = Changes>) -> Model {
    let mut model = Model::new();
    for (row, weight) in batches.flat_map(|batch| batch.to_rows()) {
        let [Datum::Int(a), Datum::Int(b)] = row[..] else { panic!("{row:?}") };
        assert!(model.insert((a, b), weight).is_none());
    }
    model
}

#[test]
fn every_version_matches_a_map_as_it_grows_and_shrinks() {
    check_versions(|_, _| {});
}

#[test]
fn so_does_one_that_is_partly_on_disk() {
    check_versions(|round, set| {
        if round % 2 == 0 {
            spill(set);
        }
    });
}

fn spill(set: &mut RowSet) {
    set.spill(&(Arc::new(InMemory) as Arc<dyn Scratch>));
}

fn check_versions(after_round: impl Fn(usize, &mut RowSet)) {
    let mut random = StdRng::seed_from_u64(1);
    let mut set = RowSet::new(TYPES).with_indexes(&[Index::default(), Index { columns: vec![1], unique: false }]);
    let (mut model, mut versions) = (Model::new(), Vec::new());
    for round in 0..24 {
        let size = [1, 40, 3000][round % 3];
        let changes: Vec<_> = if round == 8 || round == 11 {
            (0..size).map(|nth| ((9000 * round as i64 + nth, 0), 1)).collect()
        } else if round < 15 {
            (0..size).map(|_| ((random.random_range(0..9000), random.random_range(0..3)), 1)).collect()
        } else {
            model.iter().filter(|_| random.random_bool(0.6)).map(|(&row, &weight)| (row, -weight)).collect()
        };
        changes.iter().for_each(|&(row, weight)| *model.entry(row).or_default() += weight);
        model.retain(|_, weight| *weight != 0);
        set.add(&set.encode(&[batch(changes)]));
        after_round(round, &mut set);
        versions.push((set.clone(), model.clone()));
    }
    for (set, model) in [&versions[14], &versions[19], &versions[23]] {
        let sorted = set.with_indexes(&[Index { columns: vec![1, 0], unique: true }]);
        assert_eq!((&read(sorted.batches(Sign::Any)), set.is_empty()), (model, model.is_empty()));
        let mut nothing = set.clone();
        nothing.add(&set.negated());
        assert!(nothing.is_empty());
    }
    for pair in versions.windows(2) {
        let (mut rebuilt, mut packed) = (pair[0].0.clone(), Vec::new());
        let Ok(()) = pair[1].0.try_for_each_since(&pair[0].0, |row, weight| {
            RowSet::pack_row(&mut packed, row, weight);
            Ok::<_, Infallible>(())
        });
        rebuilt.add_packed(&packed);
        assert_eq!(read(rebuilt.batches(Sign::Any)), pair[1].1);
    }
    for (set, mut model) in versions {
        assert_eq!((read(set.batches(Sign::Any)), set.total()), (model.clone(), model.values().sum()));
        let mut bound = || {
            let value = random.random_range(0..3);
            [Bound::Unbounded, Bound::Included(value), Bound::Excluded(value)][random.random_range(0..3)]
        };
        let range = (bound(), bound());
        let (lower, upper) = (range.0.map(Datum::Int), range.1.map(Datum::Int));
        let by_index = IndexRead { columns: vec![1], equal: vec![vec![]], lower, upper };
        model.retain(|row, _| range.contains(&row.1));
        assert_eq!(read(Overlay::from(set).scan(&[true, true], Some(&by_index))), model, "{range:?}");
    }
}

#[test]
fn changes_that_no_longer_fit_are_conflicts() {
    let mut base = RowSet::new(TYPES).with_indexes(&[Index { columns: vec![0], unique: true }]);
    base.add(&base.encode(&[batch([((1, 10), 1)])]));
    spill(&mut base);
    let stage = |rows: &[_]| {
        let mut writes = Writes::from(base.emptied());
        writes.stage(&base, &batch(rows.to_vec())).map(|()| writes)
    };
    assert!(matches!(stage(&[((1, 11), 1)]), Err(Conflict::Duplicate { .. })));
    assert!(matches!(stage(&[((2, 20), 2)]), Err(Conflict::Duplicate { .. })));

    let (update, insert) = (stage(&[((1, 10), -1), ((1, 11), 1)]).unwrap(), stage(&[((2, 20), 1)]).unwrap());
    let updated = update.commit(&base).unwrap();
    assert!(matches!(update.commit(&updated), Err(Conflict::Missing)));
    let to_same_values = stage(&[((1, 10), -1), ((1, 10), 1)]).unwrap();
    assert!(to_same_values.commit(&base).is_ok());
    assert!(matches!(to_same_values.commit(&updated), Err(Conflict::Missing)));
    let both = insert.commit(&updated).unwrap();
    assert!(matches!(insert.commit(&both), Err(Conflict::Duplicate { .. })));
    assert_eq!(read(both.batches(Sign::Any)), Model::from([((1, 11), 1), ((2, 20), 1)]));
}

#[test]
fn packed_changes_add_up() {
    let mut set = RowSet::new(TYPES);
    let packed = [batch([((1, 1), 2), ((2, 2), 1)]), batch([((2, 2), -1)])].map(|batch| set.encode(&[batch]).pack());
    set.add_packed(&packed.concat());
    assert_eq!(read(set.batches(Sign::Any)), Model::from([((1, 1), 2)]));
}
