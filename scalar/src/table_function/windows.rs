//! The overlapping windows that a time lies in, as `HOP` and `CUMULATE` need them.
//!
//! The arguments are the time, the step, the size and a time at which a window starts. The planner has checked
//! that both intervals are positive and have only microseconds.

use super::Expansion;
use crate::datetime::{check_timestamp, is_finite};
use crate::registry::{Args, Output};
use crate::{Interval, SqlError, SqlResult, SqlState};

/// All the windows of a batch are held in memory at once.
const MAX_WINDOWS: usize = 20_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Overlap {
    /// Windows of one size, which start a step apart.
    Hop,
    /// Windows with one start, which end a step apart.
    Cumulate,
}

pub(super) fn expand(args: &Args, overlap: Overlap) -> SqlResult<Expansion> {
    let (times, origins) = (args.reader::<Option<i64>>(0), args.reader::<i64>(3));
    let (steps, sizes) = (args.reader::<Interval>(1), args.reader::<Interval>(2));
    let (mut counts, mut starts, mut ends) = (vec![0; args.len], Vec::<i64>::new(), Vec::<i64>::new());
    for (row, count) in counts.iter_mut().enumerate() {
        let Some(time) = times.get(row).filter(|time| is_finite(*time)) else { continue };
        let (step, size) = (steps.get(row).micros, sizes.get(row).micros);
        let floor = |length: i64| time.saturating_sub(time.saturating_sub(origins.get(row)).rem_euclid(length));
        let mut start = floor(if overlap == Overlap::Hop { step } else { size });
        let mut end = start.saturating_add(size);
        while end > time {
            check_timestamp(start).push(&mut starts)?;
            check_timestamp(end).push(&mut ends)?;
            *count += 1;
            end = end.saturating_sub(step);
            if overlap == Overlap::Hop {
                start = start.saturating_sub(step);
            }
        }
        if starts.len() > MAX_WINDOWS {
            let message = format!("a batch of rows cannot lie in more than {MAX_WINDOWS} windows");
            return Err(SqlError::new(SqlState::ProgramLimitExceeded, message));
        }
    }
    let ty = &args.types[3];
    Ok(Expansion { counts, columns: vec![i64::finish(starts, None, ty), i64::finish(ends, None, ty)] })
}
