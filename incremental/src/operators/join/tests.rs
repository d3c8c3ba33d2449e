use millrace_scalar::{Comparison, Datum, Expr, SqlType};

use crate::plan::{Join, JoinKey, JoinKind, Lookup, Op, Plan, RelationId};
use crate::testing::{
    Subject, append_only, bigints, check, check_against, check_against_recomputation, expiring, plan,
};
use crate::{Changes, Input, Times};

const ON_FIRST: JoinKey = JoinKey { left: 0, right: 0, nulls_match: false };

fn join(kind: JoinKind, key: Option<JoinKey>, residual: Option<Expr>) -> Plan {
    let width = if matches!(kind, JoinKind::Semi | JoinKind::Anti) { 2 } else { 4 };
    plan(Op::Join(Join { kind, keys: Vec::from_iter(key), residual, lookup: None }), 2, 2, bigints(width))
}

fn left_is_less() -> Option<Expr> {
    Some(Expr::compare(Comparison::Lt, Expr::column(1, SqlType::Int8), Expr::column(3, SqlType::Int8)))
}

#[test]
fn an_inner_join_multiplies_copies() {
    let changelog = "
        +(1, 5) +(1, 5) r+(1, 7)    =>  +(1, 5, 1, 7) +(1, 5, 1, 7)
        +(null, 0) r+(null, 0)      =>                                  # NULL matches nothing
        -(1, 5) r-(1, 7) r+(1, 8)   =>  -(1, 5, 1, 7) -(1, 5, 1, 7) +(1, 5, 1, 8)";
    check(join(JoinKind::Inner, Some(ON_FIRST), None), changelog);
}

#[test]
fn an_outer_join_pads_a_row_until_its_first_match_and_after_its_last() {
    let changelog = "
        +(1, 5) r+(1, 3)    =>  +(1, 5, null, null) +(null, null, 1, 3)   # the residual fails
        r+(1, 7) r+(1, 8)   =>  -(1, 5, null, null) +(1, 5, 1, 7) +(1, 5, 1, 8)
        r-(1, 7)            =>  -(1, 5, 1, 7)
        r-(1, 8)            =>  -(1, 5, 1, 8) +(1, 5, null, null)";
    check(join(JoinKind::Full, Some(ON_FIRST), left_is_less()), changelog);
}

#[test]
fn an_anti_join_shows_rows_without_a_match() {
    let changelog = "
        +(1, 5) +(null, 6)  =>  +(1, 5) +(null, 6)
        r+(1, 0) r+(1, 1)   =>  -(1, 5)
        r-(1, 0)            =>
        r-(1, 1)            =>  +(1, 5)";
    check(join(JoinKind::Anti, Some(ON_FIRST), None), changelog);
}

#[test]
fn every_join_equals_its_recomputation() {
    use JoinKind::{Anti, Full, Inner, Left, Right, Semi};
    let mut seeds = 0..;
    for kind in [Inner, Left, Right, Full, Semi, Anti] {
        for key in [Some(ON_FIRST), Some(JoinKey { left: 1, right: 1, nulls_match: true }), None] {
            for plan in [join(kind, key, None), join(kind, key, left_is_less())] {
                let seed = seeds.next().unwrap();
                check_against_recomputation(&if seed % 5 == 0 { append_only(plan) } else { plan }, seed);
            }
        }
    }
}

#[test]
fn a_join_on_time_frees_what_the_watermark_has_passed() {
    use JoinKind::{Anti, Full, Inner, Left, Semi};
    let on_time = JoinKey { left: 1, right: 1, nulls_match: false };
    let residual = Expr::compare(Comparison::LtEq, Expr::column(0, SqlType::Int8), Expr::column(2, SqlType::Int8));
    for (kind, seed) in [Inner, Left, Full, Semi, Anti].into_iter().zip(0..) {
        check_against_recomputation(&expiring(join(kind, Some(on_time), None)), seed);
        check_against_recomputation(&expiring(append_only(join(kind, Some(on_time), Some(residual.clone())))), seed);
    }
}

#[test]
fn a_lookup_is_never_revised() {
    let lookup = Some(Lookup { containment: None });
    let changelog = "
        +(1, 5) +(2, 6) r+(1, 7)   =>  +(1, 5, 1, 7) +(2, 6, null, null)
        r-(1, 7) r+(1, 8) r+(2, 9) =>
        +(1, 5)                    =>  +(1, 5, 1, 8)";
    let join = Join { kind: JoinKind::Left, keys: vec![ON_FIRST], residual: None, lookup };
    check(plan(Op::Join(join), 2, 2, bigints(4)), changelog);
}

#[test]
fn an_index_of_ranges_finds_the_same_pairs_as_comparing_them_all() {
    let column = |index| Expr::column(index, SqlType::Int8);
    let between = Expr::and(vec![
        Expr::compare(Comparison::GtEq, column(3), column(0)),
        Expr::compare(Comparison::Lt, column(3), column(1)),
    ]);
    for (kind, seed) in [JoinKind::Inner, JoinKind::Full, JoinKind::Anti].into_iter().zip(0..) {
        let [indexed, plain] =
            [between.clone(), between.clone().negated().negated()].map(|on| join(kind, None, Some(on)));
        assert!(matches!(&indexed.result().op, Op::Join(join) if join.ranges(2).is_some()));
        check_against(&indexed, &plain, seed);
    }
}

#[test]
fn a_threshold_shows_the_same_rows_as_comparing_every_pair() {
    let mut seeds = 0..;
    for op in [Comparison::Lt, Comparison::LtEq, Comparison::Gt, Comparison::GtEq] {
        let on = Expr::compare(op, Expr::column(3, SqlType::Int8), Expr::column(1, SqlType::Int8));
        for (kind, key) in [(JoinKind::Semi, None), (JoinKind::Anti, Some(ON_FIRST))] {
            let [ordered, plain] = [on.clone(), on.clone().negated().negated()].map(|on| join(kind, key, Some(on)));
            check_against(&ordered, &plain, seeds.next().unwrap());
        }
    }
}

#[test]
fn a_few_rows_that_stay_do_not_pin_the_bytes_of_those_that_left() {
    for kind in [JoinKind::Inner, JoinKind::Semi] {
        let mut subject = Subject::start(&join(kind, Some(ON_FIRST), None), 1);
        let mut bytes_after = |values: Vec<i64>, weight| {
            let rows = Vec::from_iter(values.into_iter().map(|value| (vec![Datum::Int(0), Datum::Int(value)], weight)));
            let changes = vec![Changes::from_rows(&rows, &bigints(2))];
            subject.run_epoch(vec![Input { relation: RelationId(0), changes }], &Times::default());
            subject.engine.state_sizes().iter().map(|size| size.bytes).sum::<usize>()
        };
        let full = bytes_after((0..900).collect(), 1);
        let thinned = bytes_after((0..900).filter(|value| value % 3 != 0).collect(), -1);
        assert!(thinned < full, "{kind:?}: {thinned} of {full} bytes");
    }
}
