//! Semi and anti join on keys alone.
//!
//! Algebra: a left row shows while its key has right rows (semi), or while it has none (anti).
//! State:   the left rows by key, and for each key the number of right rows.
//! Cost:    per changed row, one lookup. A key's left rows are read only when its answer flips.

use millrace_scalar::row::Rows;

use super::rows::{Home, List, RowId, RowStore};
use super::{KeyColumns, LEFT, RIGHT};
use crate::operators::{Operator, Output, Thresholds};
use crate::plan::{Join, JoinKind, Node};
use crate::state::{Image, KeyHash, Keyed, Part, Size, Slot, Timetable, Touched, Value, Writer, pack, unpack};
use crate::{BATCH_ROWS, Changes, Times, Weight};

#[derive(Default)]
struct Group {
    left: List,
    right_rows: Weight,
    /// Whether there were right rows when the last epoch closed, which is what the output reflects.
    matched: bool,
}

/// The left rows are saved by their store.
impl Value for Group {
    type Summary = ();

    fn save(&self, image: &mut Image) {
        pack(&self.right_rows, &mut image.head);
    }

    fn load(&mut self, part: Part<'_>) {
        if let Part::Head(mut head) = part {
            self.right_rows = unpack(&mut head);
            self.matched = self.right_rows != 0;
        }
    }
}

pub(super) struct ExistenceJoin {
    keys: [KeyColumns; 2],
    shows_matched: bool,
    groups: Keyed<Group>,
    left: RowStore,
    touched: Touched,
    /// A key goes once neither input can change it. Each input names the time in its own columns.
    times: Option<[usize; 2]>,
}

impl ExistenceJoin {
    pub fn new(join: &Join, left: &Node, thresholds: Thresholds) -> Self {
        let [left_expiry, right_expiry] = thresholds.expiry;
        let expiry = left_expiry.zip(right_expiry);
        Self {
            keys: [LEFT, RIGHT].map(|port| KeyColumns::of(&join.keys, port)),
            shows_matched: join.kind == JoinKind::Semi,
            times: expiry.as_ref().map(|(left, right)| [left.column, right.column]),
            groups: Keyed::expiring(expiry.map(|(left, right)| left.least(&right))),
            left: RowStore::new(left, None),
            touched: Touched::default(),
        }
    }

    /// Returns the rows' slots.
    fn store_left(&mut self, changes: &Changes) -> Vec<Slot> {
        let (keys, rows) = (self.keys[LEFT].encode(changes), Rows::exact(changes.columns(), changes.len()));
        let slots = self.groups.intern_all(&keys);
        for (row, (&slot, &weight)) in slots.iter().zip(changes.weights()).enumerate() {
            let home = Home { list: &mut self.groups[slot].left, slot, hash: KeyHash::of(keys.row(row)) };
            self.left.add(home, rows.row(row), weight, 0);
        }
        slots
    }

    fn store_loaded(&mut self) {
        let (changes, _) = self.left.take_loaded();
        self.store_left(&changes);
    }
}

impl Operator for ExistenceJoin {
    fn push(&mut self, port: usize, changes: Changes, output: &mut dyn Output) {
        let (changes, unmatchable) = self.keys[port].split_off_nulls(changes);
        let slots = if port == LEFT {
            self.store_left(&changes)
        } else {
            self.groups.intern_all(&self.keys[port].encode(&changes))
        };
        slots.iter().for_each(|&slot| _ = self.touched.insert(slot));
        if let Some(times) = self.times {
            self.groups.note_times_in(&slots, &changes.columns()[times[port]]);
        }
        if port == RIGHT {
            slots.iter().zip(changes.weights()).for_each(|(&slot, weight)| self.groups[slot].right_rows += weight);
            return;
        }
        output.emit(
            changes.filter(&slots.iter().map(|&slot| Some(self.groups[slot].matched == self.shows_matched)).collect()),
        );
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
                    weights.push(sign * self.left.row(id).weight);
                }
            }
            if group.left.is_empty() && !group.matched {
                self.groups.remove(slot);
            }
        }
        for (ids, weights) in ids.chunks(BATCH_ROWS).zip(weights.chunks(BATCH_ROWS)) {
            output.emit(Changes::new(self.left.decode(ids), weights.to_vec()));
        }
    }

    fn advance(&mut self, times: &Times, _: &mut dyn Output) -> Option<i64> {
        for slot in self.groups.take_due(times) {
            while let Some(id) = self.groups[slot].left.first() {
                self.left.remove(&mut self.groups[slot].left, id);
            }
            self.groups.remove(slot);
        }
        self.left.tidy();
        self.groups.alarm(times)
    }

    fn emits_on_close(&self) -> bool {
        true
    }

    fn save(&mut self, out: &mut Writer<'_>) {
        self.left.save(&mut out.table(LEFT));
        self.groups.save(&mut out.table(RIGHT));
    }

    fn load(&mut self, mut record: &[u8], weight: Weight) {
        if unpack::<usize>(&mut record) == RIGHT {
            self.groups.load(record, weight);
        } else if self.left.load(record, weight) {
            self.store_loaded();
        }
    }

    fn resume(&mut self, _: &Times) {
        self.store_loaded();
    }

    fn can_spill(&self) -> bool {
        true
    }

    fn list_timers(&self, out: &mut Timetable<'_>) {
        self.groups.list_timers(out);
    }

    fn state_size(&self) -> Size {
        self.groups.size(|group| Size { rows: group.matched.into(), bytes: 0 }) + self.left.size()
    }
}
