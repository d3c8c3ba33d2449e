//! The rows that a live query shows, in order. Each is written as JSON once, when it arrives.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::Write;

use millrace_incremental::plan::SortKey;
use millrace_incremental::{Changes, Epoch, Weight};
use millrace_planner::dashboard::{LivePlan, Retained};
use millrace_scalar::row::{Form, Rows};
use millrace_scalar::{Column, Env};
use millrace_storage::{RowSet, Sign};

use crate::json;

/// A result is cut short at this size too.
const MAX_BYTES: usize = 2 << 20;

pub(super) struct Sheet {
    columns: Vec<Column>,
    order: Vec<SortKey>,
    retained: Retained,
    only_grows: bool,
    limit: usize,
    marks_changes: bool,
    /// By bytes that sort as the rows are shown. There are at most one more than the limit.
    rows: BTreeMap<Vec<u8>, Row>,
    /// What has left since the last rendering.
    retracted: Vec<String>,
    is_first: bool,
}

struct Row {
    json: String,
    copies: Weight,
    /// Those that have come since the last rendering.
    new_copies: Weight,
}

impl Sheet {
    pub fn new(
        LivePlan { columns, order, retained, only_grows, .. }: LivePlan,
        limit: usize,
        marks_changes: bool,
    ) -> Self {
        let (rows, retracted) = Default::default();
        Self { columns, order, retained, only_grows, limit, marks_changes, rows, retracted, is_first: true }
    }

    /// Whether the epochs, taken together, change anything.
    pub fn apply(&mut self, epochs: Vec<(Epoch, RowSet)>) -> bool {
        let mut epochs = epochs.into_iter().filter(|(_, changes)| !changes.is_empty());
        if self.retained == Retained::All {
            let Some((_, mut sum)) = epochs.next() else { return false };
            epochs.for_each(|(_, changes)| sum.add(&changes));
            sum.batches(Sign::Any).for_each(|batch| self.add(&[], &batch));
            return !sum.is_empty();
        }
        let mut room = self.limit + 1;
        let batches = epochs.rev().flat_map(|(epoch, rows)| rows.batches(Sign::Positive).map(move |it| (epoch, it)));
        for (epoch, batch) in batches {
            let batch = batch.slice(0, batch.len().min(room));
            self.add(&(!epoch).to_be_bytes(), &batch);
            room -= batch.len();
            if room == 0 {
                break;
            }
        }
        while self.rows.len() > self.limit + 1 {
            self.rows.pop_last();
        }
        room <= self.limit
    }

    fn add(&mut self, prefix: &[u8], batch: &Changes) {
        let keys = self.order.iter().map(|key| (&batch.columns()[key.column], Form::Key(key.order)));
        let forms: Vec<_> = keys.chain(batch.columns().iter().map(|column| (column, Form::Row))).collect();
        let (env, is_marked) = (Env::default(), self.marks_changes && !self.only_grows);
        for (index, (key, &weight)) in Rows::encode(&forms, batch.len()).iter().zip(batch.weights()).enumerate() {
            let mut entry = match self.rows.entry([prefix, key].concat()) {
                Entry::Occupied(entry) => entry,
                Entry::Vacant(entry) => {
                    let json = json::text_row(batch, index, &self.columns, &env);
                    entry.insert_entry(Row { json, copies: 0, new_copies: 0 })
                }
            };
            let row = entry.get_mut();
            (row.copies, row.new_copies) = (row.copies + weight, (row.new_copies + weight).max(0));
            if is_marked {
                let room = self.limit - self.retracted.len();
                self.retracted.extend((weight..0).take(room).map(|_| row.json.clone()));
            }
            if row.copies <= 0 {
                entry.remove();
            }
        }
    }

    /// The members of a result, and how many rows it has.
    pub fn render(&mut self) -> (String, usize) {
        let mut text = format!("\"columns\":{},\"rows\":[", json::columns(&self.columns));
        let (mut count, mut is_truncated, mut inserted) = (0, false, Vec::new());
        for row in self.rows.values_mut() {
            let new_copies = std::mem::take(&mut row.new_copies);
            for copy in 0..row.copies {
                is_truncated |= count == self.limit || text.len() + row.json.len() > MAX_BYTES;
                if is_truncated {
                    break;
                }
                text.extend([if count == 0 { "" } else { "," }, &row.json]);
                inserted.extend((copy < new_copies && !self.is_first).then_some(count));
                count += 1;
            }
        }
        write!(text, "],\"truncated\":{is_truncated}").expect("a string takes any text");
        if self.marks_changes {
            let mut bytes = 0;
            self.retracted.retain(|row| {
                bytes += row.len();
                bytes <= MAX_BYTES
            });
            let retracted = std::mem::take(&mut self.retracted).join(",");
            write!(text, ",\"inserted\":{inserted:?},\"retracted\":[{retracted}]").expect("a string takes any text");
        }
        self.is_first = false;
        (text, count)
    }
}
