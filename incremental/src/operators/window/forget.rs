//! Freeing the oldest rows of a partition that is ordered by time.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{Functions, Partition, Site};
use crate::Weight;
use crate::operators::aggregate::partial::Partial;
use crate::operators::sorted::sort_key;
use crate::plan::{FrameBound, WindowFunction};
use crate::state::Summariser;

/// What ranks and running aggregates still need of the rows that are gone.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Forgotten {
    pub rows: Weight,
    pub groups: Weight,
    pub partials: Vec<Partial>,
}

impl Functions {
    /// Drops the rows that no row at or after `horizon`, a sort key, can look back to.
    pub fn forget_before(&self, partition: &mut Partition, horizon: &[u8]) {
        // No later row looks further back than the last settled one does.
        let position = partition.rows.position(|entry| sort_key(entry) < horizon) - 1;
        let Some(entry) = partition.rows.at(position) else { return };
        let site = Site { partition, position, entry };
        let looks_back_to = self.calls.iter().map(|call| match call.spec.function {
            WindowFunction::Rank(_) => position,
            WindowFunction::Shift(offset) => position.saturating_add(offset),
            _ => {
                let frame = self.frames(call, &[site], &mut [None]).remove(0);
                if call.spec.frame.start == FrameBound::Unbounded { frame.end - 1 } else { frame.start }
            }
        });
        let Some(first_kept) = partition.rows.at(looks_back_to.fold(position, Weight::min)).cloned() else { return };

        let rows = partition.rows.take_leading(|entry| sort_key(entry) < sort_key(&first_kept));
        let groups = partition.groups.take_leading(|key| key < sort_key(&first_kept));
        if !rows.is_empty() {
            let nothing = || Rc::new(Forgotten { rows: 0, groups: 0, partials: self.summarise(&[]) });
            let forgotten = Rc::make_mut(partition.forgotten.get_or_insert_with(nothing));
            forgotten.rows += rows.iter().map(|row| row.weight).sum::<Weight>();
            forgotten.groups += groups.len() as Weight;
            self.merge(&mut forgotten.partials, &self.summarise(&rows));
        }
    }
}
