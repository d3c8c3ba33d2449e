//! The first rows of each partition: `LIMIT`, `DISTINCT ON`, and a bound on a ranking function.

mod append_only;
mod retracting;
#[cfg(test)]
mod tests;

use super::sorted::Sorter;
use super::{Operator, Thresholds};
use crate::plan::{Node, Ranking, TopN};

/// The most rows that a partition keeps in a plain list, which each change shifts and each epoch walks.
const LIST_ROWS: u64 = 128;

pub(super) fn build(top_n: &TopN, input: &Node, thresholds: Thresholds) -> Box<dyn Operator> {
    let [expiry, _] = thresholds.expiry;
    let sorter = Sorter { order: top_n.order.clone(), types: input.types.clone() };
    let kept = top_n.limit.map(|limit| limit.saturating_add(top_n.offset));
    match kept {
        Some(kept @ 1..=LIST_ROWS) if input.facts.append_only && top_n.ranking == Ranking::RowNumber => {
            Box::new(append_only::AppendOnlyTopN::new(top_n, sorter, kept as usize, expiry))
        }
        _ => Box::new(retracting::RetractingTopN::new(top_n, sorter, input.facts.append_only, expiry)),
    }
}
