//! Things that wait for a time.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use super::Size;

/// Holds each batch of timers as one sorted run. Times arrive nearly in order, so a timer costs
/// little more than a push and a pop.
pub(crate) struct Timers<T> {
    runs: BinaryHeap<Run<T>>,
}

/// Not empty, with the earliest last.
struct Run<T>(Vec<(i64, T)>);

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self { runs: BinaryHeap::new() }
    }
}

impl<T> Timers<T> {
    pub fn schedule(&mut self, mut timers: Vec<(i64, T)>) {
        if !timers.is_empty() {
            timers.sort_by_key(|&(time, _)| time);
            timers.reverse();
            timers.shrink_to_fit();
            self.runs.push(Run(timers));
        }
    }

    pub fn earliest(&self) -> Option<i64> {
        self.runs.peek().map(Run::earliest)
    }

    /// Removes the timers before `time`, and gives them in no particular order.
    pub fn take_before(&mut self, time: i64) -> Vec<(i64, T)> {
        let mut due = Vec::new();
        while self.earliest().is_some_and(|earliest| earliest < time)
            && let Some(Run(mut timers)) = self.runs.pop()
        {
            due.extend(timers.drain(timers.partition_point(|timer| timer.0 >= time)..).rev());
            if timers.len() < timers.capacity() / 4 {
                timers.shrink_to_fit();
            }
            self.runs.extend((!timers.is_empty()).then_some(Run(timers)));
        }
        due
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &(i64, T)> {
        self.runs.iter().flat_map(|run| &run.0)
    }

    pub fn size(&self) -> Size {
        self.runs.iter().map(|run| Size::of_vec(&run.0)).sum()
    }
}

impl<T> Run<T> {
    fn earliest(&self) -> i64 {
        self.0[self.0.len() - 1].0
    }
}

/// The heap's greatest run is the one that is due first.
impl<T> Ord for Run<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.earliest().cmp(&self.earliest())
    }
}

impl<T> PartialOrd for Run<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Run<T> {
    fn eq(&self, other: &Self) -> bool {
        self.earliest() == other.earliest()
    }
}

impl<T> Eq for Run<T> {}
