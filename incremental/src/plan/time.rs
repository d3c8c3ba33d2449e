//! Time in a plan: how far a column has come, and the operators that wait for it.
//!
//! Every time column is a `timestamp`, a `timestamptz` or a `date`.

use millrace_scalar::Expr;
use serde::{Deserialize, Serialize};

use super::{AggregateCall, JoinKey, RelationId};

/// A time that only moves forward, computed from watermarks and the clock.
///
/// Computed from the relations' horizons, it bounds a column: no later change, insertion or
/// retraction, has a smaller value there (it may have NULL). Computed from their watermarks, it is
/// the column's own watermark, and a window is closed when its column is below it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Frontier {
    /// A table or source with a watermark, which the plan may read through other views.
    Relation(RelationId),
    Clock,
    /// An expression of column 0 that never decreases as that grows.
    Map {
        of: Box<Frontier>,
        by: Expr,
    },
    Least(Vec<Frontier>),
    Greatest(Vec<Frontier>),
}

impl Frontier {
    /// Visits each `Relation` and `Clock`.
    pub fn for_each_leaf(&self, visit: &mut dyn FnMut(&Self)) {
        match self {
            Self::Relation(_) | Self::Clock => visit(self),
            Self::Map { of, .. } => of.for_each_leaf(visit),
            Self::Least(all) | Self::Greatest(all) => all.iter().for_each(|each| each.for_each_leaf(visit)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ColumnFrontier {
    pub column: usize,
    pub frontier: Frontier,
}

/// When a node shows its results and frees its state. Columns are those of its inputs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Timing {
    /// Shows a result only once this column is below the frontier's watermark.
    ///
    /// - `Aggregate`: one of its keys.
    /// - `Sessions`: its time column, and it is a session's end that is compared.
    /// - `Emit`: the window's column.
    pub gate: Option<ColumnFrontier>,
    /// For each input, frees the state in which this column is below the frontier's horizon.
    ///
    /// - `Aggregate`, `Emit`: a key. With a gate, it is the gate's column.
    /// - `TopN`: a partition goes when all its rows have expired.
    /// - `Window`: a partition column, or else the first and ascending sort column. Then no call may
    ///   look ahead or need the partition's size, and one whose frame has no start must be a count,
    ///   sum, spread, `min` or `max`.
    /// - `Join`: each row. Semi and anti joins without a residual need a key column of both inputs.
    /// - `AsOfJoin`: the time columns. The last version below its frontier stays.
    /// - `Sessions`: its time column, and it is a session's end that is compared.
    /// - `Sequence`: its time column. The rows below the horizon are those that its program sees.
    pub expiry: [Option<ColumnFrontier>; 2],
}

impl Timing {
    pub fn frontiers(&self) -> impl Iterator<Item = &Frontier> {
        [&self.gate].into_iter().chain(&self.expiry).flatten().map(|column| &column.frontier)
    }
}

/// Groups each partition's rows into sessions: runs in which no two neighbours are more than `gap`
/// microseconds apart. A session ends one gap after its last row. Rows without a time are left out.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sessions {
    pub partition: Vec<usize>,
    pub time: usize,
    pub gap: i64,
    /// Without calls, gives each input row and then its session's start and end.
    ///
    /// With them, gives a row for each session: the partition, the start, the end and the calls. The
    /// input must be append-only, the partition's keys exact, and each call a count, sum, spread,
    /// `min` or `max` without `DISTINCT`.
    pub calls: Option<Vec<AggregateCall>>,
}

/// Gives each left row, and then the right row with its key and the latest time at or before its own,
/// or NULLs. Of right rows with one time, the last in the order of whole rows counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AsOfJoin {
    pub keys: Vec<JoinKey>,
    /// A column of each input, both of one Arrow type.
    pub times: [usize; 2],
}

/// Makes an inner or left join meet each row of its append-only left input with the right input as it
/// is at the end of that row's epoch, and never again.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lookup {
    /// A left address and a right network that the residual requires to contain it, for an index.
    pub containment: Option<[usize; 2]>,
}

/// Shows each row while `from <= clock < until`, which are `timestamptz` columns. NULL hides it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClockFilter {
    pub from: Option<usize>,
    pub until: Option<usize>,
}

/// Holds changes back until a delay passes or, with a gate, their window closes. Gives the input's
/// columns and then the pane as `text`: `early`, `on_time` or `late`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Emit {
    /// Rows that agree on these have one timer and one pane. Unless `sessions` is set, they include
    /// the gate's column.
    pub key: Vec<usize>,
    /// The start and end of windows that merge. A merged one takes over the timers and panes of its parts.
    pub sessions: Option<[usize; 2]>,
    pub delay: Option<Delay>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Delay {
    /// More than zero.
    pub micros: i64,
    /// Fires at the next multiple of the delay.
    pub aligned: bool,
}
