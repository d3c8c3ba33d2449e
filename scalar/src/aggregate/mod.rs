//! Aggregate functions.

mod compute;
mod exact;
mod moments;
pub(crate) mod sketch;
mod sum;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use compute::{compute, interpolate};
pub use moments::Moments;
pub use sketch::Cells;
pub use sum::{FloatSum, Sum};

use crate::{Decimal, Float, SqlType};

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
    /// The number of distinct results of `approx_cell`. Outside a window, the call is `DISTINCT`.
    CountCells,
}

impl AggregateFunction {
    /// `None` if the function does not take exactly these types.
    pub fn result_type(&self, args: &[SqlType]) -> Option<SqlType> {
        use SqlType::*;
        let widest = |scale| Numeric(Some(Decimal { precision: Decimal::MAX_PRECISION, scale }));
        Some(match (self, args) {
            (Self::Count, [] | [_]) | (Self::CountCells, [Int4]) => Int8,
            (Self::Sum, [Int2 | Int4]) => Int8,
            (Self::Sum, [Int8]) => widest(0),
            (Self::Sum, [Numeric(Some(decimal))]) => widest(decimal.scale),
            (Self::Sum, [ty @ (Numeric(None) | Float4 | Float8 | Interval)]) => ty.clone(),
            (Self::Min | Self::Max, [Varchar(_)]) => Text,
            (Self::Min | Self::Max | Self::PercentileDisc { .. } | Self::Mode { .. }, [ty]) => ty.clone(),
            (Self::Spread(_), [Int2 | Int4 | Int8 | Numeric(_)]) => Numeric(None),
            (Self::Spread(_), [Float4 | Float8]) => Float8,
            (Self::StringAgg, [Text | Varchar(_), Text | Varchar(_)]) => Text,
            (Self::StringAgg, [Bytea, Bytea]) => Bytea,
            (Self::ArrayAgg, [ty]) if !matches!(ty, Array(_)) && !ty.is_composite() => ty.clone().array_of(),
            (Self::JsonObjectAgg, [_, ty @ (Json | Jsonb)]) => ty.clone(),
            (Self::PercentileCont { .. }, [ty @ (Float8 | Interval)]) => ty.clone(),
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Spread {
    VarPop,
    VarSamp,
    StddevPop,
    StddevSamp,
}
