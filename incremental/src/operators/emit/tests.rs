use millrace_scalar::SqlType;

use crate::Times;
use crate::plan::{Delay, Emit, Op, Plan};
use crate::testing::{bigints, check, expiring, gated, plan};

const TEN: Option<Delay> = Some(Delay { micros: 10, aligned: false });

/// Over rows of a value and a window's end or, for sessions, its end and its start.
fn emit(delay: Option<Delay>, sessions: bool) -> Plan {
    let (key, width) = if sessions { (vec![], 3) } else { (vec![1], 2) };
    let emit = Emit { key, sessions: sessions.then_some([2, 1]), delay };
    plan(Op::Emit(emit), 1, width, [bigints(width), vec![SqlType::Text]].concat())
}

#[test]
fn a_delay_counts_from_the_first_unreported_change() {
    let changelog = "
        clock(3) +(1, 60)            =>
        clock(12) -(1, 60) +(2, 60)  =>
        clock(13)                    =>  +(2, 60, early)
        clock(99)                    =>";
    check(emit(TEN, false), changelog);
}

#[test]
fn an_aligned_delay_fires_at_its_next_multiple() {
    let changelog = "
        clock(3) +(1, 60)  =>
        clock(10)          =>  +(1, 60, early)";
    check(emit(Some(Delay { micros: 10, aligned: true }), false), changelog);
}

#[test]
fn a_window_has_early_panes_then_one_on_time_then_late_ones() {
    let changelog = "
        +(1, 60)           =>
        clock(10)          =>  +(1, 60, early)
        watermark(61, 0)   =>  -(1, 60, early) +(1, 60, on_time)
        -(1, 60) +(2, 60)  =>  -(1, 60, on_time) +(2, 60, late)
        +(5, 30)           =>  +(5, 30, late)   # its first row is late, so it has no on-time pane";
    check(gated(expiring(emit(TEN, false))), changelog);
}

#[test]
fn a_merged_session_keeps_the_earliest_timer_and_retracts_its_parts() {
    let changelog = "
        +(1, 20, 10)                                     =>
        clock(10) +(2, 40, 30)                           =>  +(1, 20, 10, early)
        clock(15) -(1, 20, 10) -(2, 40, 30) +(7, 40, 10) =>
        clock(20)                                        =>  -(1, 20, 10, early) +(7, 40, 10, early)";
    check(gated(expiring(emit(TEN, true))), changelog);
}

#[test]
fn a_closed_session_that_merges_into_an_open_one_leaves_at_once() {
    let changelog = "
        +(1, 20, 10) +(2, 40, 30) watermark(25, 0)  =>  +(1, 20, 10, on_time)
        -(1, 20, 10) -(2, 40, 30) +(7, 40, 10)      =>  -(1, 20, 10, on_time)
        watermark(41, 0)                            =>  +(7, 40, 10, on_time)";
    check(gated(expiring(emit(None, true))), changelog);
}

/// `check` also spills after each epoch, as a backfill may between its portions.
#[test]
fn rows_that_are_gathered_while_the_clock_is_still_arrive_when_it_starts() {
    let still = Times::STILL;
    let changelog = format!(
        "clock({still}) +(1, 60) +(2, 90) +(3, 95)  =>
        -(3, 95) +(4, 90) watermark(61, 61)         =>
        clock(5)                                    =>  +(1, 60, on_time)
        clock(15)                                   =>  +(2, 90, early) +(4, 90, early)"
    );
    check(gated(expiring(emit(TEN, false))), &changelog);
    let changelog = format!(
        "clock({still}) +(1, 60)  =>
        clock(5)                  =>
        clock(15)                 =>  +(1, 60, early)"
    );
    check(emit(TEN, false), &changelog);
}
