//! Aggregate functions.

use serde::{Deserialize, Serialize};

use crate::Float;

/// The aggregates that operators know. The planner writes the others in terms of these: `avg` as a
/// sum over a count, `bool_and` as `Min`, `json_agg` as a conversion of `ArrayAgg`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AggregateFunction {
    /// With no argument, counts rows.
    Count,
    /// Exact, then rounded once to the result's type.
    Sum,
    /// Of values that compare equal, such as `1 mon` and `30 days`, the row encoding decides.
    Min,
    Max,
    Spread(Spread),
    /// Takes a value and a separator.
    StringAgg,
    ArrayAgg,
    /// Takes a key and a value that is already of the result's type, `json` or `jsonb`.
    JsonObjectAgg,
    PercentileCont {
        fraction: Float,
        descending: bool,
    },
    PercentileDisc {
        fraction: Float,
        descending: bool,
    },
    Mode {
        descending: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Spread {
    VarPop,
    VarSamp,
    StddevPop,
    StddevSamp,
}
