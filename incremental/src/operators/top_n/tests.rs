use crate::plan::{Op, Plan, Ranking, TopN};
use crate::testing::{append_only, bigints, check, check_against_recomputation, descending, expiring, plan};

/// The greatest second columns for each first column.
fn top(width: usize, ranking: Ranking, offset: u64, limit: Option<u64>, with_rank: bool) -> Plan {
    let top_n = TopN { partition: vec![0], order: vec![descending(1)], ranking, offset, limit, with_rank };
    plan(Op::TopN(top_n), 1, width, bigints(width + usize::from(with_rank)))
}

#[test]
fn a_row_moves_up_when_one_above_it_leaves() {
    let changelog = "
        +(1, 5) +(1, 7) +(1, 3)  =>  +(1, 5, 2) +(1, 7, 1)
        +(1, 4)                  =>
        -(1, 7)                  =>  -(1, 5, 2) -(1, 7, 1) +(1, 4, 2) +(1, 5, 1)";
    check(top(2, Ranking::RowNumber, 0, Some(2), true), changelog);
}

#[test]
fn ties_break_on_the_whole_row() {
    let changelog = "
        +(1, 5, 2)  =>  +(1, 5, 2)
        +(1, 5, 3)  =>
        +(1, 5, 1)  =>  -(1, 5, 2) +(1, 5, 1)";
    check(append_only(top(3, Ranking::RowNumber, 0, Some(1), false)), changelog);
}

#[test]
fn a_rank_keeps_the_peers_of_its_last_row() {
    let changelog = "
        +(1, 9) +(1, 5) +(1, 5) +(1, 3)  =>  +(1, 5) +(1, 5) +(1, 9)
        +(1, 8)                          =>  -(1, 5) -(1, 5) +(1, 8)";
    check(top(2, Ranking::Rank, 0, Some(2), false), changelog);
}

#[test]
fn every_top_n_equals_its_recomputation() {
    let mut seeds = 0..;
    for ranking in [Ranking::RowNumber, Ranking::Rank, Ranking::DenseRank] {
        for (offset, limit) in [(0, Some(1)), (0, Some(4)), (2, Some(3)), (3, None), (1, Some(0))] {
            for with_rank in [false, true] {
                let plan = top(3, ranking, offset, limit, with_rank);
                check_against_recomputation(&plan, seeds.next().unwrap());
                check_against_recomputation(&append_only(plan), seeds.next().unwrap());
            }
        }
    }
}

#[test]
fn partitions_by_time_are_freed() {
    let top_n = TopN {
        partition: vec![1],
        order: vec![descending(0)],
        ranking: Ranking::RowNumber,
        offset: 0,
        limit: Some(2),
        with_rank: true,
    };
    let plan = expiring(plan(Op::TopN(top_n), 1, 2, bigints(3)));
    check_against_recomputation(&plan, 0);
    check_against_recomputation(&append_only(plan), 1);
}
