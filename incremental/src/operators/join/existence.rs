//! Semi and anti join on keys alone.
//!
//! Algebra: a left row shows while its key has right rows (semi), or while it has none (anti).
//! State:   the left rows by key, and for each key the number of right rows.
//! Cost:    per changed row, one lookup. A key's left rows are read only when its answer flips.

use millrace_scalar::row::Rows;

use super::rows::{List, RowId, RowStore};
use super::{KeyColumns, LEFT, RIGHT};
use crate::operators::{Operator, Output, Thresholds};
use crate::plan::{Join, JoinKind, Node};
use crate::state::{Deadlines, Keyed, Size, Touched};
use crate::{BATCH_ROWS, Changes, Times, Weight};

#[derive(Default)]
struct Group {
    left: List,
    right_rows: Weight,
    /// Whether there were right rows when the last epoch closed, which is what the output reflects.
    matched: bool,
}

pub(super) struct ExistenceJoin {
    keys: [KeyColumns; 2],
    shows_matched: bool,
    groups: Keyed<Group>,
    left: RowStore,
    touched: Touched,
    /// A key goes once neither input can change it. Each input names the time in its own columns.
    expiry: Option<(Deadlines, [usize; 2])>,
}

impl ExistenceJoin {
    pub fn new(join: &Join, left: &Node, thresholds: Thresholds) -> Self {
        let [left_expiry, right_expiry] = thresholds.expiry;
        let expiry = left_expiry.zip(right_expiry).map(|(left, right)| {
            let columns = [left.column, right.column];
            (Deadlines::new(left.least(&right)), columns)
        });
        Self {
            keys: [LEFT, RIGHT].map(|port| KeyColumns::of(&join.keys, port)),
            shows_matched: join.kind == JoinKind::Semi,
            groups: Keyed::default(),
            left: RowStore::new(left, None),
            touched: Touched::default(),
            expiry,
        }
    }
}

impl Operator for ExistenceJoin {
    fn push(&mut self, port: usize, changes: Changes, output: &mut dyn Output) {
        let (changes, unmatchable) = self.keys[port].split_off_nulls(changes);
        let slots = self.groups.intern_all(&self.keys[port].encode(&changes));
        slots.iter().for_each(|&slot| _ = self.touched.insert(slot));
        if let Some((expiry, columns)) = &mut self.expiry {
            expiry.extend_by(&slots, &changes.columns()[columns[port]]);
        }
        if port == RIGHT {
            slots.iter().zip(changes.weights()).for_each(|(&slot, weight)| self.groups[slot].right_rows += weight);
            return;
        }
        let rows = Rows::exact(changes.columns(), changes.len());
        let mut shown = Vec::new();
        for (index, (&slot, &weight)) in slots.iter().zip(changes.weights()).enumerate() {
            let group = &mut self.groups[slot];
            _ = self.left.add(&mut group.left, rows.row(index), weight, 0);
            if group.matched == self.shows_matched {
                shown.push(index as u32);
            }
        }
        output.emit(changes.take(shown));
        if !self.shows_matched {
            output.emit(unmatchable);
        }
    }

    fn close(&mut self, output: &mut dyn Output) {
        let (mut ids, mut weights): (Vec<RowId>, Vec<Weight>) = Default::default();
        for slot in self.touched.take() {
            let group = &mut self.groups[slot];
            if group.matched != (group.right_rows != 0) {
                group.matched = !group.matched;
                let sign = if group.matched == self.shows_matched { 1 } else { -1 };
                for id in self.left.iter(group.left) {
                    ids.push(id);
                    weights.push(sign * self.left.rows[id as usize].weight);
                }
            }
            if group.left.is_empty() && !group.matched {
                self.expiry.iter_mut().for_each(|(expiry, _)| expiry.cancel(slot));
                self.groups.remove(slot);
            }
        }
        for (ids, weights) in ids.chunks(BATCH_ROWS).zip(weights.chunks(BATCH_ROWS)) {
            output.emit(Changes::new(self.left.decode(ids), weights.to_vec()));
        }
    }

    fn advance(&mut self, times: &Times, _: &mut dyn Output) -> Option<i64> {
        let (expiry, _) = self.expiry.as_mut()?;
        for slot in expiry.take_due(times) {
            while let Some(id) = self.groups[slot].left.first() {
                self.left.remove(&mut self.groups[slot].left, id);
            }
            self.groups.remove(slot);
        }
        expiry.alarm(times)
    }

    fn emits_on_close(&self) -> bool {
        true
    }

    fn state_size(&self) -> Size {
        self.groups.size(|group| Size { rows: group.matched.into(), bytes: 0 }) + self.left.size()
    }
}
