//! `DISTINCT` inside aggregates. Calls over the same arguments share one table, whatever their filters.

mod append_only;
mod retracting;
mod set;

use std::borrow::Cow;

use arrow::array::ArrayRef;
use millrace_scalar::row::Rows;

use self::append_only::FirstSeen;
use self::retracting::Counted;
use crate::state::{KeyHash, Size, Slot, Timetable, Writer};
use crate::time::Threshold;
use crate::{Times, Weight};

pub(super) struct Distinct {
    args: Vec<usize>,
    calls: Vec<usize>,
    pub values: Box<dyn Values>,
}

/// A batch of input, with each row's group as a key and as the aggregate's slot.
#[derive(Clone, Copy)]
pub(super) struct Grouped<'a> {
    pub columns: &'a [ArrayRef],
    pub keys: &'a Rows,
    pub slots: &'a [Slot],
}

/// The values of all groups. They expire with their groups, and each is a record of its own.
pub(super) trait Values {
    /// Given each call's weights, gives +1 where a value appears, −1 where it disappears, otherwise 0.
    fn keep_first_and_last(&mut self, rows: Grouped<'_>, args: &Rows, weights: &[&[Weight]]) -> Vec<Vec<Weight>>;

    /// The aggregate may give the slot to another group.
    fn forget_slot(&mut self, _slot: Slot) {}

    fn expire(&mut self, times: &Times);
    fn save(&mut self, out: &mut Writer<'_>);
    fn load(&mut self, record: &[u8], weight: Weight);
    fn list_timers(&self, out: &mut Timetable<'_>);
    fn size(&self) -> Size;
}

impl Distinct {
    pub fn new(args: Vec<usize>, call: usize, is_append_only: bool, expiry: Option<Threshold>) -> Self {
        let values: Box<dyn Values> =
            if is_append_only { Box::new(FirstSeen::new(expiry)) } else { Box::new(Counted::new(expiry)) };
        Self { args, calls: vec![call], values }
    }

    /// Returns whether the call can share this table.
    pub fn admit(&mut self, args: &[usize], call: usize) -> bool {
        let can_share = self.args == args && self.calls.len() < set::Marks::BITS as usize;
        self.calls.extend(can_share.then_some(call));
        can_share
    }

    /// Rewrites the weights of its calls, among those of all.
    pub fn keep_first_and_last(&mut self, rows: Grouped<'_>, weights: &mut [Cow<'_, [Weight]>]) {
        let own: Vec<&[Weight]> = self.calls.iter().map(|&call| &*weights[call]).collect();
        let kept = self.values.keep_first_and_last(rows, &self.encode(rows.columns, rows.slots.len()), &own);
        self.calls.iter().zip(kept).for_each(|(&call, kept)| weights[call] = kept.into());
    }

    /// Where each row's value is filed, given where its group is.
    pub fn hashes(&self, columns: &[ArrayRef], groups: &[KeyHash]) -> Vec<KeyHash> {
        groups.iter().zip(self.encode(columns, groups.len()).iter()).map(|(group, args)| group.part(args)).collect()
    }

    fn encode(&self, columns: &[ArrayRef], len: usize) -> Rows {
        Rows::keys(self.args.iter().map(|&arg| &columns[arg]), len)
    }
}
