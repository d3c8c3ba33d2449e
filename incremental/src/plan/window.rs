//! Window functions in a plan.

use millrace_scalar::Expr;
use millrace_scalar::aggregate::AggregateFunction;
use serde::{Deserialize, Serialize};

use super::{Ranking, SortKey};

/// Gives the input's columns and then one for each call.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Window {
    pub partition: Vec<usize>,
    pub order: Vec<SortKey>,
    pub calls: Vec<WindowCall>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WindowCall {
    pub function: WindowFunction,
    pub args: Vec<usize>,
    /// A boolean column, for an aggregate's `FILTER`.
    pub filter: Option<usize>,
    pub frame: Frame,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WindowFunction {
    Rank(Ranking),
    PercentRank,
    CumeDist,
    /// Gives an `integer`.
    Ntile(u64),
    /// `lead`, or `lag` when negative. Takes the value and, optionally, a default.
    Shift(i64),
    /// Counts from 1, so `first_value` is `NthValue(1)`.
    NthValue(u64),
    LastValue,
    Aggregate(AggregateFunction),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub unit: FrameUnit,
    pub start: FrameBound,
    pub end: FrameBound,
    pub exclusion: FrameExclusion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FrameUnit {
    Rows,
    Range,
    Groups,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FrameBound {
    /// The partition's first row as a start, and its last as an end.
    Unbounded,
    /// Rows or peer groups from the current one, negative before it. Under `Range` it is only 0.
    Offset(i64),
    /// Under `Range`, the value at which the frame starts or ends, such as `#0 - '1 day'`. It is
    /// computed from the one sort column, which it reads as column 0, and has that column's type.
    Value(Expr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FrameExclusion {
    NoOthers,
    CurrentRow,
    Group,
    Ties,
}
