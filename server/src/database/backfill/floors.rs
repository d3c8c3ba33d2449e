//! What is known of the event times in the part of a source's history that a backfill has yet to feed.

use std::collections::{BTreeMap, VecDeque};

use millrace_incremental::source::{Extent, Offset};

/// With no extents it never claims anything.
#[derive(Default)]
pub struct Floors {
    /// Those that have rows left.
    partitions: BTreeMap<String, Partition>,
    lateness: i64,
    /// No row that is still to come is earlier.
    pub horizon: Option<i64>,
}

struct Partition {
    /// The end of each extent that is left, and the least floor of all after it.
    left: VecDeque<(Offset, i64)>,
    /// The least watermark by which one of the rows that are left was accepted.
    least: i64,
}

impl Floors {
    /// `watermark` is where the source stands after all of `extents`.
    pub fn new(extents: Vec<Extent>, watermark: Option<i64>, lateness: i64) -> Self {
        let mut partitions = BTreeMap::new();
        for extent in extents.into_iter().rev().filter(|extent| extent.start != extent.end) {
            let last = || Partition { left: VecDeque::new(), least: watermark.unwrap_or(i64::MIN) };
            let partition = partitions.entry(extent.partition).or_insert_with(last);
            partition.left.push_front((extent.end, partition.least));
            partition.least = partition.least.min(extent.floor.unwrap_or(i64::MIN));
        }
        Self { partitions, lateness, horizon: None }
    }

    /// Notes that these extents, or first parts of extents, have been fed.
    pub fn pass(&mut self, fed: &[Extent]) {
        for extent in fed.iter().filter(|extent| extent.start != extent.end) {
            let Some(partition) = self.partitions.get_mut(&extent.partition) else { continue };
            match partition.left.pop_front_if(|(end, _)| *end == extent.end) {
                Some(_) if partition.left.is_empty() => drop(self.partitions.remove(&extent.partition)),
                Some((_, later)) => partition.least = later,
                None => partition.least = partition.left[0].1.min(extent.watermark.unwrap_or(i64::MIN)),
            }
        }
        let least = self.partitions.values().map(|partition| partition.least).min().filter(|least| *least > i64::MIN);
        self.horizon = self.horizon.max(least.map(|least| least.saturating_sub(self.lateness)));
    }
}
