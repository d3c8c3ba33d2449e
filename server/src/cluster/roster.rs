//! What node 0 remembers of the others from one generation to the next.

use std::collections::BTreeMap;
use std::time::Duration;

use millrace_connectors::machine_clock;
use serde::{Deserialize, Serialize};

/// A node may be lost this often before it has to wait to come back.
const FREE_LOSSES: u32 = 3;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// A loss counts with the last one only if it follows within this time.
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Recollection(pub(super) BTreeMap<usize, Acquaintance>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Acquaintance {
    pub address: String,
    /// Whether the next generation waits for it.
    pub is_expected: bool,
    pub last_heard: Option<i64>,
    losses: u32,
    lost_at: i64,
}

impl Acquaintance {
    pub fn expected_at(address: &str) -> Self {
        Self { address: address.to_owned(), is_expected: true, ..Self::default() }
    }

    pub fn lose(&mut self) {
        let now = machine_clock();
        self.losses = if now - self.lost_at < MEMORY.as_micros() as i64 { self.losses + 1 } else { 1 };
        (self.is_expected, self.lost_at) = (false, now);
    }

    /// Each return stops the whole cluster for a moment, so a node that keeps failing waits longer and longer.
    pub fn is_resting_at(&self, now: i64) -> bool {
        let wait = self.losses.checked_sub(FREE_LOSSES + 1).map(|extra| Duration::from_secs(1 << extra.min(8)));
        wait.is_some_and(|wait| (0..wait.min(LONGEST_WAIT).as_micros() as i64).contains(&(now - self.lost_at)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_keeps_failing_waits_longer_each_time_up_to_a_minute() {
        let mut node = Acquaintance::expected_at("127.0.0.1:1");
        let waits = [(); 12].map(|()| {
            node.lose();
            (0..).find(|seconds| !node.is_resting_at(node.lost_at + seconds * 1_000_000)).unwrap()
        });
        assert_eq!(waits, [0, 0, 0, 1, 2, 4, 8, 16, 32, 60, 60, 60]);
    }
}
