//! Session windows: runs of rows with no gap in time longer than a given one.

mod rows;
#[cfg(test)]
mod tests;
mod totals;

use arrow::array::ArrayRef;
use millrace_scalar::{SqlResult, SqlType};
use serde::{Deserialize, Serialize};

use super::{Operator, Thresholds};
use crate::Changes;
use crate::plan::{Node, Sessions};

pub(super) fn build(
    sessions: &Sessions,
    input: &Node,
    types: &[SqlType],
    thresholds: Thresholds,
) -> SqlResult<Box<dyn Operator>> {
    Ok(match &sessions.calls {
        Some(calls) => Box::new(totals::SessionTotals::new(sessions, calls, input, types, thresholds)?),
        None => Box::new(rows::SessionRows::new(sessions, input, thresholds)),
    })
}

/// The times of a session's first and last rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Extent {
    first: i64,
    last: i64,
}

impl Extent {
    /// Stays short of the end of time, so that the end of the input closes every session.
    fn end(self, gap: i64) -> i64 {
        self.last.saturating_add(gap).min(i64::MAX - 1)
    }
}

fn rows_with_a_time(changes: Changes, time: usize) -> Changes {
    match changes.columns()[time].nulls() {
        Some(nulls) => changes.filter(&nulls.inner().clone().into()),
        None => changes,
    }
}

/// The `window_start` and `window_end` of each session.
fn window_columns(extents: impl Iterator<Item = Extent> + Clone, gap: i64) -> [ArrayRef; 2] {
    let times = |time: &dyn Fn(Extent) -> i64| -> ArrayRef {
        std::sync::Arc::new(arrow::array::TimestampMicrosecondArray::from_iter_values(extents.clone().map(time)))
    };
    [times(&|extent| extent.first), times(&|extent| extent.last.saturating_add(gap))]
}
